"""The two loops that a run spends its own time in."""

import numpy as np
from numba import njit
from numpy import uint64

from hwnoise.core.arrays import FloatArray

_CHUNK = 1024


@njit(cache=True, nogil=True, error_model="numpy")
def look_up(signals: FloatArray, factors: FloatArray, levels: FloatArray, drives: FloatArray, out: FloatArray) -> None:
    """Straight lines through (`levels`, `drives`), at `signals` (pattern, channel) times each channel's factor.

    The tables are (1 or channel, point), with levels that never fall. Signals beyond the ends get the end's drive,
    and NaN stays NaN. Many searches step together, since a single one waits on each of its loads.
    """
    channels, (rows, points) = signals.shape[1], levels.shape
    knots, values, wanted, found = levels.ravel(), drives.ravel(), signals.ravel(), out.ravel()
    together = max(1, _CHUNK // channels) * channels
    channel = np.arange(together) % channels
    factor, first = factors[channel], (channel % rows * points).astype(np.uint32)
    signal, left = np.empty(together), np.empty(together, np.uint32)
    for start in range(0, len(wanted), together):
        part, result, size = wanted[start : start + together], found[start : start + together], points - 1
        for i in range(len(part)):
            signal[i], left[i] = part[i] * factor[i], first[i]
        while size > 1:
            half = np.uint32(size // 2)
            for i in range(len(part)):
                left[i] += half * np.uint32(knots[np.uint32(left[i] + half)] <= signal[i])
            size -= half
        for i in range(len(part)):
            low, high = left[i], np.uint32(left[i] + 1)
            share = (signal[i] - knots[low]) / (knots[high] - knots[low] + 1e-300)
            drive = values[low] + (0.0 if share < 0 else share) * (values[high] - values[low])
            result[i] = values[high] if share >= 1 or drive > values[high] else drive


@njit(cache=True, nogil=True)
def convert(
    readings: FloatArray, lead_in: int, zero: FloatArray, factor: float, low: float, high: float, out: FloatArray
) -> int:
    """Joins the tiles of each shot into a row of `out`. Returns how many readings are not strictly within low..high."""
    channels, neurons, repeats = readings.shape[2], out.shape[1], readings.shape[1] - lead_in
    tiles, outside = (neurons + channels - 1) // channels, 0
    for row in range(uint64(len(out) // repeats)):
        for tile in range(uint64(tiles)):
            pattern, first = row * uint64(tiles) + tile, tile * uint64(channels)
            for repeat in range(uint64(repeats)):
                shot, taken = row * uint64(repeats) + repeat, repeat + uint64(lead_in)
                for channel in range(min(uint64(channels), uint64(neurons) - first)):
                    reading = readings[pattern, taken, channel]
                    outside += not (reading > low) & (reading < high)
                    out[shot, first + channel] = (reading - zero[channel]) * factor
    return outside
