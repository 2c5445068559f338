"""Fits of the same terms under another kind of detector, to be set against each other."""

from dataclasses import replace
from typing import Any

import numpy as np

from hwnoise.calibration.fit.likelihood import Fit, maximize
from hwnoise.calibration.fit.model import SharedColumn

_MEDIAN_SQUARE = 0.455  # of a unit Gaussian


def under(fit: Fit, *, with_drives: bool = False, **detector: Any) -> Fit:
    """`with_drives` adds drive noise, which follows the response's slope and so can pass for a detector's doing."""
    model = fit.model
    if with_drives and fit.cells.slope is not None:
        model = model.with_private("drive")
        if model.columns:
            model = model.with_columns([SharedColumn("all", "drive")], [0.0])
    return maximize(replace(fit.cells, **detector), model, rough=True)


def lead_of(fit: Fit, rival: Fit) -> float:
    """Its log-likelihood over the rival's. Drift is not yet in either, and is allowed for by the bursts' scatter."""
    information = np.einsum("bjj->bj", fit.informations)
    telling = information > 0.1 * information.mean(axis=0)
    squares = np.divide(fit.scores**2, information, out=np.zeros_like(information), where=telling)
    used = np.flatnonzero((fit.model.variances > 2 * fit.errors) & telling.any(axis=0))
    scatter = max((np.median(squares[telling[:, term], term]) / _MEDIAN_SQUARE for term in used), default=1.0)
    return float((fit.peak - rival.peak) / max(scatter, 1.0))
