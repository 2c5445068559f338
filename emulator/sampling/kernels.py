"""The sampler's kernels. They share one file because numba's cache misses edits to callees in other files.

A stream is an endless row of unit Gaussians, fixed by a 64-bit key and a stream number. Draw n comes from
Philox4x32-10 (Salmon et al., SC 2011) at a counter that depends on n alone, so no result depends on threads or calls.
"""

import math

import numpy as np
from numba import njit
from numpy import float32, int32, uint32, uint64
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray, IntArray

_LANES = 64
_BLOCK = 4 * _LANES
_CHUNK = 4096  # draws made at once: they stay in the first-level cache
TIED_REACH = 8.0  # beyond any draw

Words = tuple[uint32, uint32, uint32, uint32]


@njit(inline="always")
def _round(words: Words, key0: uint32, key1: uint32) -> Words:
    first = uint64(words[0]) * uint64(0xD2511F53)
    second = uint64(words[2]) * uint64(0xCD9E8D57)
    return (
        uint32(uint32(second >> uint64(32)) ^ words[1] ^ key0),
        uint32(second),
        uint32(uint32(first >> uint64(32)) ^ words[3] ^ key1),
        uint32(first),
    )


@njit(cache=True, forceinline=True)
def philox(words: Words, key0: uint32, key1: uint32) -> Words:
    for step in range(10):
        words = _round(words, uint32(key0 + step * 0x9E3779B9), uint32(key1 + step * 0xBB67AE85))
    return words


@njit(cache=True, forceinline=True, fastmath={"contract"}, error_model="numpy")
def box_muller(radial: uint32, angular: uint32) -> tuple[float32, float32]:
    """Two unit Gaussians, out to 6.7 sigma. Series stand in for log, sin and cos, and nothing branches."""
    bits = float32(float32(radial) + float32(0.5)).view(int32)
    exponent = int32(int32(bits - int32(0x3F3504F3)) >> int32(23))  # leaves a mantissa between √½ and √2
    mantissa = int32(bits - int32(exponent << int32(23))).view(float32)
    ratio = (mantissa - float32(1)) / (mantissa + float32(1))
    square = ratio * ratio
    atanh = ratio * (float32(1) + square * (float32(1 / 3) + square * (float32(1 / 5) + square * float32(1 / 7))))
    radius = np.sqrt(abs(float32(int32(32 - exponent)) * float32(2 * math.log(2)) - float32(4) * atanh))

    # The angle covers half a turn; its lowest bit picks which half.
    angle = float32(int32(angular | uint32(1))) * float32(math.pi / 2**32)
    square = angle * angle
    sine = float32(1 / 362880) - square * float32(1 / 39916800)
    sine = float32(1) + square * (
        float32(-1 / 6) + square * (float32(1 / 120) + square * (float32(-1 / 5040) + square * sine))
    )
    cosine = float32(1 / 40320) + square * (float32(-1 / 3628800) + square * float32(1 / 479001600))
    cosine = float32(1) + square * (
        float32(-1 / 2) + square * (float32(1 / 24) + square * (float32(-1 / 720) + square * cosine))
    )
    radius = uint32(float32(radius).view(uint32) ^ uint32(angular << uint32(31))).view(float32)
    return radius * angle * sine, radius * cosine


@njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def _draw(key: int, stream: int, first: int, count: int, scratch: NDArray[float32]) -> NDArray[float32]:
    """Draws first..first+count of a stream, as a view of `scratch`, which needs two blocks to spare."""
    key0, key1 = uint32(key), uint32(key >> 32)
    skipped = first % _BLOCK
    for block in range((skipped + count + _BLOCK - 1) // _BLOCK):
        counter = (first // _BLOCK + block) * _LANES
        out = scratch[block * _BLOCK :]
        for lane in range(_LANES):
            words = philox((uint32(counter + lane), uint32(counter >> 32), uint32(stream), uint32(0)), key0, key1)
            out[lane], out[_LANES + lane] = box_muller(words[0], words[1])
            out[2 * _LANES + lane], out[3 * _LANES + lane] = box_muller(words[2], words[3])
    return scratch[skipped : skipped + count]


@njit(cache=True, nogil=True)
def fill_normals(key: int, stream: int, first: int, out: NDArray[float32]) -> None:
    scratch = np.empty(_CHUNK + 2 * _BLOCK, float32)
    for start in range(0, out.size, _CHUNK):
        part = out[start : start + _CHUNK]
        draws = _draw(key, stream, first + start, part.size, scratch)
        for index in range(part.size):
            part[index] = draws[index]


@njit(cache=True, nogil=True, error_model="numpy")
def fill_readings(
    key: int,
    stream: int,
    first_shot: int,
    signal: FloatArray,
    repeats: int,
    first_row: int,
    gains: FloatArray,
    offsets: FloatArray,
    private: FloatArray,
    out: FloatArray,
) -> None:
    """Shots first_row.. of signal (pattern, channel), given each shot's shared gain and offset.

    `private` holds the three rows of `PrivateVariances`. Given the gain they add up to one Gaussian, so each value
    needs one draw. No fastmath: vector and scalar loops must round alike.
    """
    shots, channels = out.shape
    additive, multiplicative, shot = private[0], private[1], private[2]
    shots_at_once = max(1, _CHUNK // channels)
    scratch = np.empty(shots_at_once * channels + 2 * _BLOCK, float32)
    pattern, repeat = divmod(first_row, repeats)
    for start in range(0, shots, shots_at_once):
        count = min(shots_at_once, shots - start)
        draws = _draw(key, stream, (first_shot + start) * channels, count * channels, scratch)
        for step in range(count):
            # Unsigned indices spare the test for negative ones, which would stop vectorization.
            row, source, base = uint64(start + step), uint64(pattern), uint64(step * channels)
            gain, offset = gains[row], offsets[row]
            for channel in range(uint64(channels)):
                clean = signal[source, channel]
                scaled = clean * gain
                variance = additive[channel] + multiplicative[channel] * scaled * scaled + shot[channel] * abs(clean)
                out[row, channel] = scaled + offset + np.sqrt(variance) * draws[base + channel]
            repeat += 1
            if repeat == repeats:
                pattern, repeat = pattern + 1, 0


@njit(cache=True, nogil=True)
def relax(level: FloatArray, decay: float, weight: float, inputs: FloatArray, out: FloatArray) -> None:
    """out[t] = level = decay · level + weight · inputs[t], for each column. `level` carries over to the next call."""
    for step in range(inputs.shape[0]):
        for column in range(inputs.shape[1]):
            level[column] = decay * level[column] + weight * inputs[step, column]
            out[step, column] = level[column]


@njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def fill_maxima(
    key: int,
    stream: int,
    first_shot: int,
    signal: NDArray[float32],
    members: IntArray,
    tile_of: IntArray,
    gains: NDArray[float32],
    offsets: NDArray[float32],
    private: NDArray[float32],
    tied: NDArray[float32],
    reach: float,
    out: NDArray[float32],
) -> None:
    """The largest noisy signal in each window of `members` (place, window), as (window, sample × repeat).

    `gains` and `offsets` are (sample, tile, repeat). Most draws can be spared: a neuron that lies `reach` deviations
    below another cannot win, and equal neurons need one draw, which `tied` turns into their maximum. That table
    holds a value and a rise for each of its even steps over ±`TIED_REACH`.
    """
    samples, tiles, repeats = gains.shape
    places, windows = members.shape
    scratch = np.empty(_CHUNK + repeats + 2 * _BLOCK, float32)
    least, most = np.empty(tiles, float32), np.empty(tiles, float32)
    lanes, density = uint64(repeats), float32(tied.shape[1] / (2 * TIED_REACH))
    for sample in range(samples):
        clean, gain, offset, base = signal[sample], gains[sample], offsets[sample], uint64(sample * repeats)
        for tile in range(tiles):
            least[tile] = most[tile] = gain[tile, 0]
            for lane in range(lanes):
                least[tile], most[tile] = min(least[tile], gain[tile, lane]), max(most[tile], gain[tile, lane])
        position, draws, used = (first_shot + sample * repeats) * signal.shape[1], scratch[:0], 0
        for window in range(uint64(windows)):
            leader, equal = members[0, window], True
            for place in range(1, places):
                other = members[place, window]
                equal &= clean[other] == clean[leader] and tile_of[other] == tile_of[leader]
                for term in range(3):
                    equal &= private[term, other] == private[term, leader]
                leader = other if clean[other] > clean[leader] else leader
            for lane in range(lanes):
                out[window, base + lane] = -np.inf
            for place in range(1 if equal else places):
                neuron = members[place, window]
                x, top, home = clean[neuron], clean[leader], tile_of[neuron]
                steady, growing = private[0, neuron] + private[2, neuron] * abs(x), private[1, neuron] * x * x
                both = steady + private[0, leader] + private[2, leader] * abs(top)
                both += (growing + private[1, leader] * top * top) * most[home] * most[home]
                if home == tile_of[leader] and least[home] > 0 and least[home] * (top - x) > reach * np.sqrt(both):
                    continue
                if used + repeats > len(draws):
                    position += used
                    draws, used = _draw(key, stream, position, max(_CHUNK, repeats), scratch), 0
                start = uint64(used)
                used += repeats
                if equal:
                    for lane in range(lanes):
                        at = (draws[start + lane] + float32(TIED_REACH)) * density
                        knot = uint32(at)
                        draws[start + lane] = tied[0, knot] + (at - float32(knot)) * tied[1, knot]
                for lane in range(lanes):
                    g = gain[home, lane]
                    value = g * x + offset[home, lane] + np.sqrt(steady + growing * g * g) * draws[start + lane]
                    out[window, base + lane] = max(out[window, base + lane], value)
