"""The loop that a run spends its own time in."""

from numba import njit
from numpy import uint64

from hwnoise.core.arrays import FloatArray


@njit(cache=True, nogil=True)
def convert(
    readings: FloatArray, lead_in: int, zero: FloatArray, factor: FloatArray, low: float, high: float, out: FloatArray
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
                    out[shot, first + channel] = (reading - zero[channel]) * factor[channel]
    return outside
