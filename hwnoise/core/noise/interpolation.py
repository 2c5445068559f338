"""The kernel behind a measured response and its inverse. numpy would take thirty times as long."""

import numpy as np
from numba import njit

from hwnoise.core.arrays import FloatArray

_CHUNK = 1024


@njit(cache=True, nogil=True, error_model="numpy")
def look_up(at: FloatArray, signs: FloatArray, knots: FloatArray, values: FloatArray, out: FloatArray) -> None:
    """Straight lines through (`knots`, `values`), at `at` (row, channel) times each table's sign.

    The tables are (1 or channel, point), with knots that never fall. Beyond the ends the end's value holds, and NaN
    stays NaN. Many searches step together, since a single one waits on each of its loads.
    """
    channels, (rows, points) = at.shape[1], knots.shape
    xs, ys, wanted, found = knots.ravel(), values.ravel(), at.ravel(), out.ravel()
    together = max(1, min(_CHUNK // channels, len(at))) * channels
    table = np.arange(together) % channels % rows
    sign, first = signs[table], (table * points).astype(np.uint32)
    x, left = np.empty(together), np.empty(together, np.uint32)
    for start in range(0, len(wanted), together):
        part, result, size = wanted[start : start + together], found[start : start + together], points - 1
        for i in range(len(part)):
            x[i], left[i] = part[i] * sign[i], first[i]
        while size > 1:
            half = np.uint32(size // 2)
            for i in range(len(part)):
                left[i] += half * np.uint32(xs[np.uint32(left[i] + half)] <= x[i])
            size -= half
        for i in range(len(part)):
            low, high = left[i], np.uint32(left[i] + 1)
            share = (x[i] - xs[low]) / (xs[high] - xs[low] + 1e-300)
            y = ys[low] + (0.0 if share < 0 else share) * (ys[high] - ys[low])
            result[i] = ys[high] if share >= 1 or y > max(ys[low], ys[high]) else y


@njit(cache=True, nogil=True, error_model="numpy")
def look_up_evenly(
    at: FloatArray, low: FloatArray, width: FloatArray, values: FloatArray, factor: FloatArray, out: FloatArray
) -> None:
    """Straight lines through `values`, which each channel spreads evenly over its `width`, times its `factor`."""
    last = len(values) - 1
    per_unit = last / width
    for row in range(len(at)):
        for channel in range(at.shape[1]):
            place = (at[row, channel] - low[channel]) * per_unit[channel]
            place = min(place, last) if place > 0 else 0.0
            left = min(int(place), last - 1)
            out[row, channel] = factor[channel] * (values[left] + (place - left) * (values[left + 1] - values[left]))
