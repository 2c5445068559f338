"""Whether the response differs between calibrations: the curves, gains, wiring and crosstalk together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.measuring.probing import random_patterns
from hwnoise.calibration.results.wording import channel_list, percent
from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Calibration
from hwnoise.core.noise.drift import Drift

_PATTERNS = 64
# In standard errors of one level's mean. A fitted curve is better than that, so chance rarely gets this far.
_ALL_CHANNELS, _ONE_CHANNEL = 3.5, 5.5
_LEAST = 1e-3  # of the range
_MISS_KEPT = 0.2  # of a miss's variance: about as much of it ends up in the fitted curves


@dataclass(frozen=True)
class ResponseChange:
    changed: bool
    message: str
    difference: float
    """The rms difference of the signals for the same random patterns, over their range."""
    channels: tuple[int, ...]
    """Those that clearly changed by themselves."""


def response_change(cals: Sequence[Calibration], labels: Sequence[str]) -> ResponseChange | None:
    """The largest difference from the first calibration. None unless all have a response, of one size."""
    if any(cal.matrix or cal.product_evidence or not (cal.evidence.response or cal.held_out) for cal in cals):
        return None
    sizes = {
        (cal.noise.width, int(cal.noise.drive_of_channel(cal.noise.width or 1).max()) + 1 + cal.noise.idle_drives)
        for cal in cals
    }
    ends = np.array(
        [
            (0.0, 1.0) if cal.held_out or not (seen := cal.evidence.response) else (seen.drive.min(), seen.drive.max())
            for cal in cals
        ]
    )
    low, high = ends[:, 0].max(), ends[:, 1].min()
    if len(sizes) > 1 or low > high:
        return None
    drive = low + (high - low) * random_patterns(_PATTERNS, sizes.pop()[1], np.random.default_rng(0))
    if not all(cal.held_out for cal in cals):  # only even patterns are sure to have been measured
        drive = np.repeat(drive[:, :1], drive.shape[1], axis=1)
    first = cals[0].noise.signal(drive)
    size = np.abs(first).max(axis=0)
    floor = (_LEAST * np.maximum(size, size.max() / 10)) ** 2 + np.finfo(np.float64).tiny
    found = []
    for cal, label in zip(cals[1:], labels[1:], strict=True):
        signal = cal.noise.signal(drive)
        squares = np.mean((signal - first) ** 2, axis=0)
        scores = squares / (_doubt(cals[0], first) + _doubt(cal, signal) + floor)
        moved = np.flatnonzero(scores > _ONE_CHANNEL**2)
        difference = float(np.sqrt(squares.sum() / (np.sum(size**2) + floor.sum())))
        message = f"the same drives give signals {percent(difference)} of the range apart (rms)"
        message += f" in {label}" * (len(cals) > 2)
        if 0 < moved.size < scores.size:
            message += f", most on {channel_list(moved)}"
        changed = bool(moved.size or scores.mean() > _ALL_CHANNELS**2)
        found.append(ResponseChange(changed, message, difference, tuple(moved.tolist())))
    return max(found, key=lambda change: (change.changed, change.difference))


def _doubt(cal: Calibration, signal: FloatArray) -> FloatArray:
    """Each channel's variance of one level's mean above the dark. Drift that is still growing counts in full."""
    repeats, darks = max(cal.provenance.repeats, 2), cal.provenance.dark_repeats
    total = np.zeros(signal.shape[1])
    for term in cal.noise.terms:
        factor, drift = (term.drift or Drift()).lasting(repeats)
        lit, dark = term.variance(signal).mean(axis=0), term.variance(np.zeros(signal.shape[1]))
        if term.held:
            total += _MISS_KEPT * lit
        else:
            total += factor * (lit * drift.left_in_mean(repeats) + dark * bool(darks) * drift.left_in_mean(darks or 1))
    return total
