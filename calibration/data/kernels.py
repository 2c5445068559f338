"""The loops that pass over raw readings, each on one block (repeat, channel)."""

import numpy as np
from numba import njit

from hwnoise.core.arrays import BoolArray, FloatArray, IntArray


@njit(cache=True, nogil=True)
def add_extent(block: FloatArray, total: FloatArray, lowest: FloatArray, highest: FloatArray) -> None:
    for row in block:
        for channel in range(row.size):
            value = row[channel]
            total[channel] += value
            lowest[channel] = value if value < lowest[channel] else lowest[channel]
            highest[channel] = value if value > highest[channel] else highest[channel]


@njit(cache=True, nogil=True)
def add_spread(
    block: FloatArray, mean: FloatArray, ends: FloatArray, previous: FloatArray, sums: FloatArray, ties: IntArray
) -> None:
    """Adds to the rows of `sums` squared deviations, absolute deviations and squared steps; and to each row of `ties`,
    how often that row of `ends` comes."""
    squares, absolutes, steps = sums[0], sums[1], sums[2]
    for row in block:
        for channel in range(row.size):
            deviation = row[channel] - mean[channel]
            squares[channel] += deviation * deviation
            absolutes[channel] += abs(deviation)
        for channel in range(row.size):
            step = row[channel] - previous[channel]
            steps[channel] += step * step
            previous[channel] = row[channel]
        for side in range(2):
            end, count = ends[side], ties[side]
            for channel in range(row.size):
                count[channel] += row[channel] == end[channel]


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def project(
    block: FloatArray,
    mean: FloatArray,
    usable: BoolArray,
    vectors: FloatArray,
    series: FloatArray,
    products: FloatArray,
    rows: FloatArray,
) -> None:
    """With r the block less its mean: series = r vectors', and products += series' r. One pass, four rows at a time.

    `series` may have fewer rows than the block. `rows` is scratch space, as (4, channel).
    """
    repeats, channels = block.shape
    r0, r1, r2, r3 = rows[0], rows[1], rows[2], rows[3]
    for first in range(0, repeats, 4):
        count = min(4, repeats - first)
        for index in range(4):
            source, target, present = block[min(first + index, repeats - 1)], rows[index], index < count
            for channel in range(channels):
                deviation = source[channel] - mean[channel]
                target[channel] = deviation if usable[channel] & present else 0.0
        for column in range(len(vectors)):
            vector, product = vectors[column], products[column]
            s0 = s1 = s2 = s3 = 0.0
            for channel in range(channels):
                s0 += r0[channel] * vector[channel]
                s1 += r1[channel] * vector[channel]
                s2 += r2[channel] * vector[channel]
                s3 += r3[channel] * vector[channel]
            for channel in range(channels):
                product[channel] += s0 * r0[channel] + s1 * r1[channel] + s2 * r2[channel] + s3 * r3[channel]
            sums = (s0, s1, s2, s3)
            for index in range(min(count, len(series) - first)):
                series[first + index, column] = sums[index]


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def add_allan(values: FloatArray, factors: IntArray, squares: FloatArray) -> None:
    """Adds to squares (series, factor) the squared differences of adjacent sums of `factor` values (series, time)."""
    length = values.shape[1]
    running = np.zeros(length + 1)
    for series in range(len(values)):
        mean, total = values[series].mean(), 0.0
        for index in range(length):
            total += values[series, index] - mean
            running[index + 1] = total
        for column, factor in enumerate(factors):
            early, middle, late = running, running[factor:], running[2 * factor :]
            total = 0.0
            for index in range(late.size):
                difference = late[index] - 2 * middle[index] + early[index]
                total += difference * difference
            squares[series, column] += total
