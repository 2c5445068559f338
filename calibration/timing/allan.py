"""The overlapping Allan deviation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.calibration.data.kernels import add_allan
from hwnoise.core.arrays import FloatArray, IntArray, finite_array, real_array
from hwnoise.core.errors import InputError
from hwnoise.core.threads import split_over_threads


@dataclass(frozen=True)
class AllanDeviation:
    factors: IntArray
    """How many readings are averaged."""
    deviation: FloatArray
    """As (factor,), or (factor, channel)."""


def octaves(longest: int) -> IntArray:
    return 1 << np.arange(max(longest, 1).bit_length())


def allan_sums(series: FloatArray, factors: IntArray) -> tuple[FloatArray, FloatArray]:
    """For unbroken series (series, time): sums (series, factor), which over counts (factor,) give Allan variances."""
    series, factors = np.ascontiguousarray(series, np.float64), np.ascontiguousarray(factors, np.int64)
    squares = np.zeros((len(series), factors.size))
    work = series.shape[1] * factors.size // 8
    split_over_threads(
        lambda start, stop: add_allan(series[start:stop], factors, squares[start:stop]), len(series), work
    )
    return squares / (2.0 * factors**2), np.maximum(series.shape[1] + 1.0 - 2 * factors, 0.0)


def allan_deviation(values: ArrayLike, factors: ArrayLike | None = None) -> AllanDeviation:
    """The overlapping Allan deviation: the rms change between adjacent means of several readings, over √2.

    Parameters
    ----------
    values
        Evenly spaced readings, as (repeat,) or (repeat, channel).
    factors
        How many readings each mean takes. By default 1, 2, 4, ...

    Examples
    --------
    >>> import hwnoise as hn
    >>> hn.allan_deviation([0.0, 2.0] * 8, factors=[1, 2]).deviation.round(3).ravel().tolist()
    [1.414, 0.0]
    """
    readings = finite_array(values, "values")
    if readings.ndim not in (1, 2) or len(readings) < 2:
        raise InputError(f"values must be (repeat,) or (repeat, channel) with 2 repeats or more, not {readings.shape}")
    chosen = octaves(len(readings) // 2) if factors is None else real_array(factors, "factors", ["factor"])
    if not np.all((chosen % 1 == 0) & (chosen >= 1) & (2 * chosen <= len(readings))):
        raise InputError(f"factors must be whole numbers from 1 to {len(readings) // 2}, half the readings")
    chosen = chosen.astype(np.int64)
    sums, counts = allan_sums(readings.reshape(len(readings), -1).T, chosen)
    return AllanDeviation(chosen, np.sqrt(sums / counts).T.reshape(-1, *readings.shape[1:]))
