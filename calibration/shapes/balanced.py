"""A balanced detector: its signal passes through zero, and its shot noise does not."""

import numpy as np

from hwnoise.calibration.fit.likelihood import Fit
from hwnoise.calibration.shapes.rivals import lead_of, under
from hwnoise.core.calibration import Problem
from hwnoise.core.noise.detector import Balanced

_BOTH_SIGNS = 0.1  # of the largest signal, which it must reach on the other side of zero
_CLEARLY_BETTER = 12.0  # in log-likelihood: 5 standard errors
_NO_WORSE = 3.0  # than drive noise, which gives the same variances where the response is straight


def with_balance(fit: Fit) -> Fit:
    """The fit with shot noise that follows the light on both arms, if the data call for it."""
    cells = fit.cells
    lit, dark = cells.usable & ~cells.is_dark[:, None], cells.usable & cells.is_dark[:, None]
    ends = np.array([cells.signal.min(where=lit, initial=0.0), cells.signal.max(where=lit, initial=0.0)])
    if (
        fit.model.private_index("shot") is None
        or not dark.any()
        or min(-ends[0], ends[1]) <= _BOTH_SIGNS * np.ptp(ends)
    ):
        return fit
    scale = np.abs(ends).max()
    x, excess = cells.signal[lit] / scale, cells.variance[lit] - cells.variance[dark].mean()
    weight = 1 / np.maximum(fit.total_variance[lit], np.median(fit.total_variance[lit]))
    design = np.stack([np.ones_like(x), x, x**2], axis=1)
    at_zero, rise, _ = np.linalg.lstsq(design * weight[:, None], excess * weight)[0]
    # The data give only shot × light. The least light that fits leaves one arm dark at an end of the range.
    shot = np.min((at_zero + rise * ends / scale) / np.abs(ends))
    if shot <= 0:
        return fit
    balanced = under(fit, balanced=Balanced(light=at_zero / shot, slope=rise / scale / shot))
    if lead_of(balanced, fit) < _CLEARLY_BETTER or lead_of(balanced, under(fit, with_drives=True)) < -_NO_WORSE:
        return fit
    return balanced


def balanced_problem(balanced: Balanced) -> Problem:
    return Problem(
        code="not_identifiable",
        message="The signal passes through zero, and there the noise is far above the dark's, as on a balanced "
        f"detector. It is modelled as shot noise on both arms' light, {balanced.light:.3g} at a signal of zero. That "
        "takes one arm to go dark at an end of the range: if neither does, shot is too high, though the predictions "
        "hold. Block one arm to measure shot itself.",
    )
