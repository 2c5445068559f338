"""The Mackey-Glass series, the usual task for a reservoir."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from hwnoise.core.arrays import whole_number
from hwnoise.core.errors import InputError
from hwnoise.core.settings import NonNegative, Positive, Settings

_TICKS_PER_DECAY = 100  # integration steps in the time 1 / gamma or 1 / beta, whichever is shorter
_MAX_TICKS = 10**9


class _Equation(Settings):
    interval: Positive
    discard: NonNegative
    delay: Positive
    beta: Positive
    gamma: Positive
    power: Positive
    history: NonNegative


def mackey_glass(
    points: int,
    *,
    interval: float = 1.0,
    discard: float = 1000.0,
    delay: float = 17.0,
    beta: float = 0.2,
    gamma: float = 0.1,
    power: float = 10.0,
    history: float = 1.2,
) -> NDArray[np.float64]:
    """u at the times discard, discard + interval, ..., where u = history up to time 0 and then

        du/dt = beta u(t - delay) / (1 + u(t - delay)^power) - gamma u(t).

    The defaults are chaotic. The integration is of fourth order, with a step that does not depend on `interval`.
    """
    _Equation(interval=interval, discard=discard, delay=delay, beta=beta, gamma=gamma, power=power, history=history)
    times = discard + interval * np.arange(whole_number(points, "points"), dtype=np.float64)
    # A whole number of ticks to the delay puts the solution's kinks on the grid.
    lag = max(2.0, np.ceil(delay * max(beta, gamma) * _TICKS_PER_DECAY))
    ticks = times * lag / delay
    if max(ticks[-1], lag) > _MAX_TICKS:
        raise InputError(f"a series up to time {times[-1]:g} needs more than the limit of {_MAX_TICKS:,} steps")
    out = np.empty(points)
    _integrate(ticks, int(lag), delay / lag, float(beta), float(gamma), float(power), float(history), out)
    return out


@njit(cache=True, nogil=True)
def _between(left: float, right: float, left_rise: float, right_rise: float, part: float) -> float:
    """The cubic with these values and these rises per tick at its ends."""
    bend = (1 - part) * (left_rise - right + left) - part * (right_rise - right + left)
    return left + part * (right - left + (1 - part) * bend)


@njit(cache=True, nogil=True)
def _integrate(
    wanted: NDArray[np.float64],
    lag: int,
    tick: float,
    beta: float,
    gamma: float,
    power: float,
    history: float,
    out: NDArray[np.float64],
) -> None:
    """Runge-Kutta steps. Two rings hold the feedback that the middle and the end of each step will give later."""
    feedback = beta * history / (1 + history**power)
    middles, ends = np.full(lag, feedback), np.full(lag, feedback)
    value, point = history, 0
    for step in range(math.floor(wanted[-1]) + 1):
        middle, end = middles[step % lag], ends[step % lag]
        first = tick * (feedback - gamma * value)
        second = tick * (middle - gamma * (value + first / 2))
        third = tick * (middle - gamma * (value + second / 2))
        following = value + (first + 2 * second + 2 * third + tick * (end - gamma * (value + third))) / 6
        last = tick * (end - gamma * following)
        while point < wanted.size and wanted[point] < step + 1:
            out[point] = _between(value, following, first, last, wanted[point] - step)
            point += 1
        halfway = _between(value, following, first, last, 0.5)
        middles[step % lag] = beta * halfway / (1 + halfway**power)
        ends[step % lag] = beta * following / (1 + following**power)
        value, feedback = following, end
