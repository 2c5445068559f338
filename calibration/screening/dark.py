"""Dark readings that are clipped, partly missing or absent."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from hwnoise.calibration.data.cells import Cells
from hwnoise.calibration.fit.likelihood import Fit
from hwnoise.calibration.fit.start import Slot, first_fit
from hwnoise.core.arrays import BoolArray, FloatArray

_CLEARLY_BETTER = 25.0  # in log-likelihood: 7 standard errors, since a wrong offset moves every term
_CLEAR, _PRESENT = 4.0, 2.0  # standard errors: to call a dark clipped, and to believe an additive term
_LEVELS_APART = 5.0  # deviations of a reading. Means that differ by less may be one level that drifts.
_UNEQUAL = 4.0  # the variance of the channels' dark levels over that of a reading: they then differ by 2 σ


def dark_is_clipped(fit: Fit, step: FloatArray) -> bool:
    """Whether dark readings are constant although the lit ones show additive noise of more than a step."""
    cells, index = fit.cells, fit.model.private_index("additive")
    constant = (cells.variance[cells.is_dark] == 0) & (cells.dof[cells.is_dark] > 0)[:, None] & cells.live & (step > 0)
    if index is None or not constant.any():
        return False
    return bool(fit.model.variances[index] - _CLEAR * fit.errors[index] > np.median(step) ** 2)


def unknown_dark(cells: Cells) -> BoolArray:
    """The channels with no dark reading, if the others' dark levels differ too much to stand in."""
    usable = cells.usable[cells.is_dark]
    unknown = ~usable.any(axis=0)
    if usable.any() and unknown.any() and cells.usable[:, ~unknown][~cells.is_dark].any():
        row = np.flatnonzero(cells.is_dark)[np.argmax(usable.sum(axis=1))]
        if cells.mean[row, cells.usable[row]].var() > _UNEQUAL * cells.variance[row, cells.usable[row]].mean():
            return np.asarray(unknown)
    return np.zeros(cells.channels, bool)


def above_dimmest(fit: Fit, slots: Collection[Slot]) -> tuple[Fit, FloatArray] | None:
    """Without dark readings zero stands in for dark, unless the noise shows that the readings sit on an offset."""
    cells, additive = fit.cells, fit.model.private_index("additive")
    if len(cells.bursts) < 3 or additive is None:
        return None
    if np.ptp(cells.mean[cells.usable]) < _LEVELS_APART * np.sqrt(np.median(cells.variance[cells.usable])):
        return None
    below_zero = cells.mean[cells.usable].min() < 0
    if not below_zero and fit.model.variances[additive] > _PRESENT * fit.errors[additive]:
        return None
    dark = np.full((1, 1), np.quantile(cells.mean[cells.usable], 0.5 / len(cells.bursts)))
    shifted = first_fit(replace(cells, signal=(cells.mean - dark) * cells.usable), slots, rough=True)
    if shifted.peak < fit.peak + _CLEARLY_BETTER:
        return None
    return shifted, np.broadcast_to(dark, cells.mean.shape)
