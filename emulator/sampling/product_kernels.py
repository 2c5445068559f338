"""The kernels on both sides of a tile's matrix product. They write to the arrays whose names end in `out`."""

import numpy as np
from numba import njit
from numpy import int32, uint64

from hwnoise.core.arrays import FloatArray, IntArray


@njit(cache=True, nogil=True, fastmath={"reassoc", "nsz", "contract"}, error_model="numpy")
def convert_inputs(
    rows: FloatArray,
    factor: np.floating,
    converter: FloatArray,
    edges: IntArray,
    out: FloatArray,
    norms_out: FloatArray,
) -> int:
    """The rows times `factor`, clipped and rounded. `converter` is (low, high, steps to 1 or 0, lowest unclipped).

    `norms_out` (tile, row) gets the sums of squares between the `edges`. Returns how many values were clipped.
    """
    low, high, steps, least = converter[0], converter[1], converter[2], converter[3]
    kind, clipped = out.dtype.type, 0
    step, most = kind(1) / max(steps, kind(1)), high * kind(1.00001)
    for row in range(len(rows)):
        source, target = rows[row], out[row]
        for tile in range(len(edges) - 1):
            norm, count = kind(0), int32(0)
            for j in range(uint64(edges[tile]), uint64(edges[tile + 1])):
                value = kind(source[j]) * factor
                count = int32(count + int32((value > most) | (value < least)))
                value = low if value < low else value
                value = high if value > high else value
                value = np.rint(value * steps) * step if steps > 0 else value
                target[j] = value
                norm += value * value
            norms_out[tile, row] = norm
            clipped += int(count)
    return clipped


@njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def column_norms(patches: FloatArray, first: int, last: int, out: FloatArray) -> None:
    """The sums of squares (sample, position) over the rows first..last of patches (sample, row, position)."""
    for sample in range(len(patches)):
        total = out[sample]
        total[:] = 0
        for row in range(first, last):
            line = patches[sample, row]
            for j in range(uint64(len(line))):
                total[j] += line[j] * line[j]


@njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def add_readings(
    sums: FloatArray,
    by_line: FloatArray,
    by_place: FloatArray,
    by_value: FloatArray,
    draws: FloatArray,
    converter: FloatArray,
    factor: np.floating,
    afresh: bool,
    out: FloatArray,
) -> int:
    """Adds `factor` times one noisy, clipped and rounded reading of `sums` (block, line, place) to `out`, or to 0.

    The variance is `by_line` (block, line) or `by_place` (block, place), whichever is not empty, plus `by_value` if
    that is not empty. `converter` is (low, high, step or 0). Returns how many values went past the full scale.
    """
    blocks, lines, places = sums.shape
    low, high, step = converter[0], converter[1], converter[2]
    kind, clipped = out.dtype.type, 0
    per_step = kind(1) / step
    sizes, none = np.ones(places, out.dtype), np.zeros(places, out.dtype)
    for block in range(blocks):
        shared = by_place[block] if len(by_place) else none
        if len(by_place) and not len(by_value):
            for j in range(uint64(places)):
                sizes[j] = np.sqrt(shared[j])
        for line in range(lines):
            own = by_line[block, line] if len(by_line) else kind(0)
            size, count = np.sqrt(own) if len(by_line) and not len(by_value) else kind(1), int32(0)
            if len(by_value):
                for j in range(uint64(places)):
                    sizes[j] = np.sqrt(abs(by_value[block, line, j]) + shared[j] + own)
            for j in range(uint64(places)):
                value = sums[block, line, j] + size * sizes[j] * draws[block, line, j]
                count = int32(count + int32(abs(value) > high))
                value = low if value < low else value
                value = high if value > high else value
                value = np.rint(value * per_step) * step if step > 0 else value
                out[block, line, j] = factor * value + (kind(0) if afresh else out[block, line, j])
            clipped += int(count)
    return clipped
