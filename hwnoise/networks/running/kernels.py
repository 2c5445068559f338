"""The two loops that a run spends its own time in."""

import numpy as np
from numba import njit
from numpy import uint64

from hwnoise.core.arrays import FloatArray


@njit(cache=True, nogil=True, error_model="numpy")
def look_up(signals: FloatArray, levels: FloatArray, drives: FloatArray, out: FloatArray) -> None:
    """Straight lines through (`levels`, `drives`), each as (channel, point) with levels that never fall.

    `signals` (pattern, channel) beyond the ends get the end's drive, and NaN stays NaN.
    """
    last = levels.shape[1] - 1
    for pattern in range(uint64(len(signals))):
        for channel in range(uint64(signals.shape[1])):
            signal, left, size = signals[pattern, channel], uint64(0), uint64(last)
            while size > 1:  # without a branch to mispredict
                half = size >> uint64(1)
                left += half * uint64(levels[channel, left + half] <= signal)
                size -= half
            right = left + uint64(1)
            share = (signal - levels[channel, left]) / max(levels[channel, right] - levels[channel, left], 1e-300)
            share = np.minimum(np.maximum(share, 0.0), 1.0)
            drive = drives[channel, left] + share * (drives[channel, right] - drives[channel, left])
            out[pattern, channel] = np.minimum(drive, drives[channel, right])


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
