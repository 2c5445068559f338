"""What a calibration keeps of its recordings, so that a report needs only the calibration."""

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.settings import Floats, Integers, Settings


def is_swept_by_ratio(signals: FloatArray) -> bool:
    """Whether most signals are far below the largest, as in a sweep in decibels."""
    lit = signals[signals > 0]
    return bool(lit.size >= 4 and np.median(lit) < lit.max() / 8)


class VarianceCurve(Settings):
    """The mean variance of one reading at each level of signal above dark."""

    signal: Floats
    measured: Floats
    fitted: Floats | None = None
    relative_error: Floats | None = None


class Correlation(Settings):
    """The measured correlation between some channels, pooled over the patterns."""

    channels: Integers
    matrix: Floats


class Timing(Settings):
    """How the noise behaves in time, pooled over patterns and channels. Times are in readings."""

    averaged_readings: Integers
    allan_deviation: Floats
    """Overlapping, of one channel."""
    allan_deviation_of_mean: Floats | None = None
    """Of the mean over the channels, which brings out shared noise."""
    cycles_per_reading: Floats
    spectrum: Floats
    """White noise is flat at its variance."""
    best_averaging_readings: int
    """Where the Allan deviation is least. If that is the last of `averaged_readings`, longer may be better still."""
    best_averaging_s: float | None = None
    holds_readings: float | None = None
    """The duration over which the estimates hold. Slower drift could not be seen."""
    holds_s: float | None = None


class ResponsePoints(Settings):
    """The mean signal at each drive, as (pattern, channel), for a few channels and with the crosstalk undone."""

    channels: Integers
    drive: Floats
    signal: Floats


class Evidence(Settings):
    """A part is None where the recordings could not give it."""

    variance: VarianceCurve | None = None
    saturated: VarianceCurve | None = None
    """The readings that were left out as saturated."""
    correlation: Correlation | None = None
    response: ResponsePoints | None = None
    settling: Floats | None = None
    """The share of a step that each reading after it still has to go."""


class TimeSplit(Settings):
    """An estimate's two parts. Averaging n readings divides only the white one by n."""

    slow: float
    white: float


class RunSpread(Settings):
    """One estimate from each run alone, with the standard deviation between the runs and within one."""

    values: Floats
    errors: Floats
    between: float
    within: float
