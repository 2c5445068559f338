"""The sampler's kernels. They share one file because numba's cache misses edits to callees in other files.

A stream is an endless row of unit Gaussians, fixed by a 64-bit key and a stream number. Draw n comes from
Philox4x32-10 (Salmon et al., SC 2011) at a counter that depends on n alone, so no result depends on threads or calls.
"""

import math
from typing import Any

import numpy as np
from numba import njit
from numpy import float32, int32, uint32, uint64
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray, IntArray

_LANES = 64
_BLOCK = 4 * _LANES
_CHUNK = 2048  # draws made at once: they stay in the first-level cache
_WIDE = 16  # channels from which a loop over one tile beats laying tiles end to end
_VECTOR = 16  # float32 values in the widest register
_SHIFT, _GAIN, _OFFSET = 3, 4, 5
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


@njit(cache=True, forceinline=True)
def _spread(by_tile: FloatArray, first: int, count: int, channels: int, neurons: int, out: FloatArray) -> None:
    """Gives each neuron of `count` rows its tile's value. The next tile overwrites any excess, so `out` needs
    `channels` + `_VECTOR` values to spare.
    """
    for row in range(count):
        for tile in range(by_tile.shape[1]):
            value, start = by_tile[uint64(first + row), uint64(tile)], row * neurons + tile * channels
            for at in range(start, start + channels, _VECTOR):
                for lane in range(_VECTOR):
                    out[uint64(at + lane)] = value


@njit(cache=True, forceinline=True, error_model="numpy")
def _gain(excess: Any, each: Any, j: Any) -> Any:
    return float32(1) + excess * each[_GAIN, j]


@njit(cache=True, forceinline=True, error_model="numpy")
def _reading(value: Any, excess: Any, offset: Any, each: Any, j: Any, draw: Any) -> Any:
    x = value + each[_SHIFT, j]
    scaled = x * _gain(excess, each, j)
    variance = each[0, j] + each[2, j] * scaled * scaled + each[1, j] * abs(x)
    return scaled + offset * each[_OFFSET, j] + np.sqrt(variance) * draw - each[_SHIFT, j]


@njit(cache=True, nogil=True, error_model="numpy")
def fill_readings(
    key: int,
    stream: int,
    first_shot: int,
    values: FloatArray,
    repeats: int,
    first_row: int,
    channels: int,
    excesses: FloatArray,
    offsets: FloatArray,
    by_neuron: FloatArray,
    out: FloatArray,
    slopes: FloatArray,
) -> None:
    """Shots first_row.. of `values` (row, neuron), given the gain less 1 and the offset of each (shot, tile).

    `by_neuron` holds `Sampler.merged`, then the shift, and the factors on gain and offset. `slopes` may be empty.
    Narrow tiles are laid end to end, so that the loop fills its vectors. No fastmath: vector and scalar loops must
    round alike.
    """
    shots, neurons = out.shape
    at_once = max(1, min(_CHUNK // neurons, shots))
    size, flat, flat_out, flat_slopes = at_once * neurons, values.ravel(), out.ravel(), slopes.ravel()
    scratch = np.empty(size + 2 * _BLOCK, float32)
    if channels >= _WIDE and not len(slopes):
        for start in range(0, shots, at_once):
            count = min(at_once, shots - start)
            draws = _draw(key, stream, (first_shot + start) * neurons, count * neurons, scratch)
            for step in range(count):
                at, source = uint64(start + step), uint64((first_row + start + step) // repeats)
                for tile in range(offsets.shape[1]):
                    u, v, base = excesses[at, tile], offsets[at, tile], uint64(step * neurons)
                    for j in range(uint64(tile * channels), uint64(min(tile * channels + channels, neurons))):
                        out[at, j] = _reading(values[source, j], u, v, by_neuron, j, draws[base + j])
        return
    room = np.empty((3, size + channels + _VECTOR), out.dtype)
    excess, offset, repeated, each = room[0], room[1], room[2], by_neuron
    if at_once > 1:
        each = np.empty((len(by_neuron), size), out.dtype)
        for part in range(len(each)):
            for step in range(at_once):
                for j in range(neurons):
                    each[part, uint64(step * neurons + j)] = by_neuron[part, j]
    held = -1  # the row that fills all of `repeated`, if one does
    for start in range(0, shots, at_once):
        count = min(at_once, shots - start)
        draws = _draw(key, stream, (first_shot + start) * neurons, count * neurons, scratch)
        _spread(excesses, start, count, channels, neurons, excess)
        _spread(offsets, start, count, channels, neurons, offset)
        (row, repeat), last = divmod(first_row + start, repeats), (first_row + start + count - 1) // repeats
        clean = flat[row * neurons :] if repeats == 1 or count == 1 else repeated
        if repeats > 1 and count > 1 and not held == row == last:
            held = row if row == last else -1
            for step in range(count):
                for j in range(neurons):
                    repeated[uint64(step * neurons + j)] = flat[uint64(row * neurons + j)]
                row, repeat = (row + 1, 0) if repeat + 1 == repeats else (row, repeat + 1)
        noisy = flat_out[start * neurons :]
        for j in range(count * neurons):
            noisy[j] = _reading(clean[j], excess[j], offset[j], each, j, draws[j])
        if len(slopes):
            slope = flat_slopes[start * neurons :]
            for j in range(count * neurons):
                x, gain = clean[j] + each[_SHIFT, j], _gain(excess[j], each, j)
                relative = each[2, j] * gain * gain
                deviation = np.sqrt(each[0, j] + relative * x * x + each[1, j] * abs(x))
                growth = relative * x + float32(0.5) * each[1, j] * np.sign(x)
                slope[j] = gain + draws[j] * growth / (deviation + float32(1e-30))


@njit(cache=True, nogil=True, error_model="numpy")
def clip_and_round(values: FloatArray, limits: FloatArray, slack: np.floating, slopes: FloatArray) -> int:
    """In place, as (shot, neuron). Counts those that were clipped by over `slack`; their `slopes`, if any, become 0.

    `limits` holds each neuron's lowest value, its highest, and the ADC's step or 0.
    """
    lows, highs, steps = limits[0], limits[1], limits[2]
    clipped, neurons = 0, uint64(values.shape[1])
    for shot in range(len(values)):
        held, count = values[shot], int32(0)
        if len(slopes):
            for j in range(neurons):
                slopes[shot, j] *= (lows[j] <= held[j]) & (held[j] <= highs[j])
        for j in range(neurons):
            value, low, high = held[j], lows[j], highs[j]
            inside = low if value < low else value
            held[j] = inside = high if inside > high else inside
            count = int32(count + (abs(inside - value) > slack))
        clipped += int(count)
        if steps[0] > 0:
            for j in range(neurons):
                held[j] = lows[j] + steps[j] * np.rint((held[j] - lows[j]) / steps[j])
    return clipped


@njit(cache=True, nogil=True)
def relax(
    levels: FloatArray, decays: FloatArray, weights: FloatArray, inputs: FloatArray, size: float, out: FloatArray
) -> None:
    """level = decays[t] · level + weights[t] · inputs[t], and out[t] += size · level, for series (run, t, column).

    `levels` (run, column) carries over to the next call.
    """
    for step in range(inputs.shape[1]):
        decay, weight = decays[step], weights[step]
        for run in range(len(inputs)):
            for column in range(inputs.shape[2]):
                levels[run, column] = decay * levels[run, column] + weight * inputs[run, step, column]
                out[run, step, column] += size * levels[run, column]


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
    own: NDArray[float32],
    tied: NDArray[float32],
    reach: float,
    out: NDArray[float32],
) -> None:
    """The largest noisy signal in each window of `members` (place, window), as (window, sample × repeat).

    `gains` and `offsets` are (sample, tile, repeat), and `own` is `Sampler.merged`.

    Most draws can be spared: a neuron that lies `reach` deviations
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
                    equal &= own[term, other] == own[term, leader]
                leader = other if clean[other] > clean[leader] else leader
            for lane in range(lanes):
                out[window, base + lane] = -np.inf
            for place in range(1 if equal else places):
                neuron = members[place, window]
                x, top, home = clean[neuron], clean[leader], tile_of[neuron]
                steady, growing = own[0, neuron] + own[1, neuron] * abs(x), own[2, neuron] * x * x
                both = steady + own[0, leader] + own[1, leader] * abs(top)
                both += (growing + own[2, leader] * top * top) * most[home] * most[home]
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
