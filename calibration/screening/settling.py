"""Readings taken before the signal had reached its new level."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.data.bursts import Repeats
from hwnoise.calibration.data.cells import Moments, moments_of
from hwnoise.calibration.results.wording import duration
from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Problem

_CHANNELS, _LEAST_REPEATS, _MOST_REPEATS = 32, 4, 4096
_SHORT = 16  # repeats
_TINY = 1e-9  # of a step, which stands in for the noise of noiseless readings
# The first reading's lag must be so many times its error. That error is itself estimated, so a term over its degrees of
# freedom is added, as for Student's t.
_CLEAR, _CLEAR_IF_SHORT, _PER_DOF = 5.0, 7.0, 200.0
_AGREED = 3.0  # times the bursts' disagreement about the lag
_LEAST_LAG = 1e-4  # of a step
_VISIBLE = 4.0  # errors, down to which the decay is followed
_DECAY_RANGE = 20.0  # and by this factor at most, beyond which a second time constant may show
_NEGLIGIBLE = 10.0  # a reading has settled once its lag is under the error by this factor
_MOST_STRETCH = 1.5  # of the fitted time constant over that from the ends
_FEW_STEPS = 3


@dataclass(frozen=True)
class Settling:
    remaining: FloatArray
    """The share of the step from the previous pattern that each repeat still has to go."""
    time_constant: float
    """In readings."""
    unsettled: int


def without_unsettled(
    bursts: Sequence[Repeats], moments: Moments, interval_s: float | None
) -> tuple[Sequence[Repeats], Moments, Settling | None, Problem | None]:
    if not (settling := find_settling(bursts, moments)):
        return bursts, moments, None, None
    dropped = min(settling.unsettled, *(_spare(burst) for burst in bursts if not burst.is_dark))
    bursts = [settled(burst, dropped) for burst in bursts]
    return bursts, moments_of(bursts), settling, _problem(settling, dropped, interval_s)


def settled(burst: Repeats, unsettled: int) -> Repeats:
    return burst.after(min(unsettled, _spare(burst)))


def _spare(burst: Repeats) -> int:
    """How many readings can go: a quarter of them must stay, and at least two."""
    return max(min(len(burst) * 3 // 4, len(burst) - 2), 0)


def find_settling(bursts: Sequence[Repeats], moments: Moments) -> Settling | None:
    follows = [i for i in range(1, len(bursts)) if bursts[i].run == bursts[i - 1].run and not bursts[i].is_dark]
    repeats = min([_MOST_REPEATS, *(len(bursts[index]) for index in follows)])
    if not follows or repeats < _LEAST_REPEATS:
        return None
    channels = np.unique(np.linspace(0, moments.mean.shape[1] - 1, _CHANNELS).astype(np.int64))
    finite = moments.finite[:, channels]
    sample = np.array([np.where(finite[index], bursts[index].take(channels, repeats), 0.0) for index in follows])
    settled = moments.mean[:, channels]
    late = sample[:, repeats // 2 :]
    settled[follows] = late.mean(axis=1)
    before = np.where(finite, settled, np.nan)[np.array(follows) - 1]
    for row, index in enumerate(follows):
        if probe := bursts[index].previous:
            last = probe.readings[len(probe) // 2 :, channels]
            before[row] = np.where(np.isfinite(last), last, np.nan).mean(axis=0)
    step = np.nan_to_num(before - settled[follows]) * finite[follows]
    variance = late.var(axis=1)
    weight = step / (variance + variance.mean() + _TINY**2 * np.mean(step**2) + np.finfo(np.float64).tiny)
    if not (weight * step).any():
        return None
    lagging = np.einsum("brc,bc->br", sample - settled[follows][:, None], weight) / (weight * step).sum()
    remaining = lagging.sum(axis=0)
    # Drift also moves the first readings off the level, but with either sign. So the bursts must agree.
    shares = (weight * step).sum(axis=1) / (weight * step).sum()
    disagreement = np.linalg.norm(lagging[:, 0] - shares * remaining[0])
    noise, margin = np.std(remaining[repeats // 2 :], ddof=1) + _TINY, _CLEAR + _PER_DOF / repeats
    if repeats < _SHORT:  # too few late readings, so each burst gives its own
        noise = np.sqrt(lagging[:, repeats // 2 :].var(axis=1, ddof=1).sum()) + _TINY
        margin = _CLEAR_IF_SHORT + _PER_DOF * (shares @ shares) / (late.shape[1] - 1)
    if abs(remaining[0]) < max(margin * noise, _AGREED * disagreement, _LEAST_LAG):
        return None
    # The envelope, since the signal may overshoot or ring.
    left = np.maximum.accumulate(np.abs(remaining[: repeats // 2 + 1])[::-1])[::-1]
    floor = max(_VISIBLE * noise, left[0] / _DECAY_RANGE)
    clear = max(int((left > floor).sum()), 1)
    time_constant = clear / np.log(left[0] / max(min(left[min(clear, len(left) - 1)], floor), noise))
    if clear > 1 and (rate := -np.polyfit(np.arange(clear), np.log(left[:clear]), 1, w=left[:clear])[0]) > 0:
        time_constant = min(1 / rate, _MOST_STRETCH * time_constant)  # a stale reading is a plateau, not a slow decay
    unsettled = max(clear, int(np.ceil(time_constant * np.log(_NEGLIGIBLE * left[0] / noise))))
    if clear < len(left) and left[clear] < min(_VISIBLE * noise, left[clear - 1] / _NEGLIGIBLE):
        unsettled = clear
    if unsettled > repeats / 4 and shares @ shares > 1 / _FEW_STEPS:
        return None  # so slow a change, seen after so few steps, may as well be drift
    return Settling(remaining[: 2 * unsettled + 4], float(time_constant), unsettled)


def _problem(settling: Settling, dropped: int, interval_s: float | None) -> Problem:
    time_constant = duration(settling.time_constant, interval_s)
    found = f"After each new pattern the signal settles with a time constant of {time_constant}."
    done = f"The first {dropped} readings of each pattern were" if dropped > 1 else "Each pattern's first reading was"
    done += " left out"
    done += "." if dropped == settling.unsettled else ", which is not enough: the estimates are too high."
    advice = f"Wait at least {duration(settling.unsettled, interval_s)} longer before reading (settle_s)."
    return Problem(code="not_settled", message=f"{found} {done} {advice}")
