"""Drives that take only a few levels."""

import numpy as np

from hwnoise.calibration.response.smoothers import Points
from hwnoise.core.arrays import FloatArray
from hwnoise.core.noise.signal_path import RoundDrive

_STEPS = sorted(
    {*range(1, 65), 100, 200, 250, 500, 1000, *(2**bits - less for bits in range(7, 11) for less in (0, 1))}
)
_CLEAR = 40.0  # in χ²: chance gains as much with one of the candidates less than once in a million
_MOST_CHANNELS = 16


def likeliest_rounding(points: Points, drive: FloatArray, residual: FloatArray, slope: FloatArray) -> RoundDrive | None:
    """The rounding whose sawtooth, times the slope with respect to `drive`, best explains the residual."""
    channels = np.argsort(-points.counts, kind="stable")[:_MOST_CHANNELS]
    weight, drive, residual, slope = (each[channels] for each in (points.weight, drive, residual, slope))
    dispersion = max(points.least_dispersion, float((weight * residual**2).sum() / np.count_nonzero(weight)))

    def gain(rounding: RoundDrive) -> float:
        sawtooth = slope * (rounding(drive) - drive + rounding.down / 2 / (rounding.levels - 1))
        return float(np.sum(weight * sawtooth * (2 * residual - sawtooth)))

    best = max((RoundDrive(down, steps + 1) for steps in _STEPS for down in (False, True)), key=gain)
    return best if gain(best) > min(_CLEAR, np.count_nonzero(weight) / 3) * dispersion else None
