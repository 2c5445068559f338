"""How the values of a column move from row to row. Noise does none of these."""

import math
from itertools import pairwise

import numpy as np

from hwnoise.core.arrays import FloatArray, IntArray

_SHORTEST_STEP = 5
_FEWEST_ROWS = 8  # noise puts this many values in order once in 20,000 times


def is_even(values: FloatArray) -> bool:
    """Whether it rises in equal steps."""
    with np.errstate(all="ignore"):
        steps = np.diff(values)
        return steps.size > 1 and bool(steps[0] > 0 and np.abs(steps / steps[0] - 1).max() < 0.01)


def is_ramp(values: FloatArray) -> bool:
    """Whether it keeps rising, keeps falling, or goes up and down in equal steps. It may start again now and then."""
    if len(values) < _FEWEST_ROWS:
        return False
    with np.errstate(all="ignore"):
        steps = np.diff(values)
        if max(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)) > 0.95 * steps.size:
            return True
        return bool(steps[0] and np.count_nonzero(np.abs(np.diff(steps) / steps[0]) < 0.01) > 0.9 * steps.size)


def period_of(values: FloatArray) -> int:
    """The number of rows after which it repeats itself exactly, as the inner loop of a sweep does; or 0."""
    if len(values) < _FEWEST_ROWS or values[0] == values[1]:
        return 0
    again = np.flatnonzero((values[1:-1] == values[0]) & (values[2:] == values[1])) + 1
    period = int(again[0]) if again.size else len(values)
    enough = len(values) - period >= max(period, _FEWEST_ROWS)
    return period if enough and np.array_equal(values[period:], values[:-period]) else 0


def step_ends(values: FloatArray) -> IntArray:
    """Empty unless it holds each value for some rows, as the outer loop of a sweep does. The last may be cut short."""
    rows = np.flatnonzero(np.isfinite(values))
    values = values[rows]
    ends = np.append(np.flatnonzero(values[1:] != values[:-1]) + 1, len(values))
    lengths = np.diff(ends, prepend=0)[: max(len(ends) - 1, 1)]
    stairs = len(ends) > 3 and lengths[0] > 1 and (lengths == lengths[0]).all() and (values[1:] >= values[:-1]).all()
    return rows[ends - 1] + 1 if stairs or lengths.min() >= _SHORTEST_STEP else ends[:0]


def is_jitter(values: FloatArray) -> bool:
    """Coarse noise repeats its values too, but wanders among them and seldom reaches the outermost."""
    counts = np.unique(values, return_counts=True)[1]
    return len(counts) > 2 and 2 * (counts[0] + counts[-1] + 2) < counts.max() and not step_ends(values).size


def is_plainly_noise(values: FloatArray) -> bool:
    """A quick look at the first rows, which spares most columns the tests above."""
    first = values[:12].tolist()
    if len(set(first)) < 12 or not math.isfinite(sum(first)):
        return False
    steps = [after - before for before, after in pairwise(first)]
    return 2 < sum(step > 0 for step in steps) < 9 and len({f"{step:.1e}" for step in steps}) > 6
