"""Finds where a score that falls with some setting meets its goal."""

import functools
import math
from collections.abc import Callable

_STEP = math.log(8)
MOST_STEPS = 8


def largest(margin: Callable[[float], float], start: float, steps: int = MOST_STEPS) -> float:
    """Where the margin falls through zero. All trials share their draws, so it is a smooth enough function.

    Infinity if it is still above zero after `steps` factors of 8, and 0 if it never gets there.
    """
    from scipy.optimize import brentq

    at = functools.cache(lambda log: margin(start * math.exp(log)))
    rising = at(0.0) > 0
    for count in range(steps if rising else 3 * MOST_STEPS):
        near, far = (side * (_STEP if rising else -_STEP) for side in (count, count + 1))
        if (at(far) > 0) != rising:
            return start * math.exp(brentq(at, near, far, xtol=0.01))
    return math.inf if rising else 0.0
