"""Telegraph noise: channels that jump between two levels, which lie well apart and last for many readings.

Jumps that are smaller, or rarer than one a pattern, are left to count as drift of the same variance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hwnoise.calibration.data.bursts import Patch, Repeats
from hwnoise.calibration.data.cells import Cells, Moments
from hwnoise.calibration.shapes.spike_terms import follows_signal
from hwnoise.core.arrays import BoolArray, FloatArray, IntArray
from hwnoise.core.noise.drift import Drift, Wander
from hwnoise.core.noise.events import Telegraph

_LEAST_REPEATS = 50
_SLOW = 2.0  # variance over that of steps. White noise gives 1, and two levels that are 4.5 σ apart up to 6.
_APART = 4.5  # deviations within a level. Any one Gaussian splits into 2.7, a ramp into 3.5, and a sine wave into 4.1.
_ABRUPT = 0.7  # of the distance between the levels, which one step must cover. Drift passes through the middle.
_MOSTLY = 0.7  # of a channel's slow cells have two levels
_LEAST_JUMPS = 10  # which give the memory to a third
_SAME_SOURCE = 0.7  # correlation of two channels' levels
_MOST_CHANNELS, _MOST_VALUES = 256, 1 << 22
_TRIED_FIRST = 2  # bursts


@dataclass(frozen=True)
class _Levels:
    """Of some channels in one burst."""

    high: BoolArray
    """As (repeat, channel)."""
    gap: FloatArray
    clear: BoolArray


def _two_levels(values: FloatArray, step: FloatArray) -> _Levels:
    middle = (values.max(axis=0) + values.min(axis=0)) / 2
    for _ in range(4):
        high = values > middle
        upper, lower = (np.sum(values, axis=0, where=side) / np.maximum(side.sum(axis=0), 1) for side in (high, ~high))
        middle, gap = (upper + lower) / 2, upper - lower
    # A reading near the middle goes with its neighbours.
    near = np.abs(values - middle)[1:-1] < gap / 4
    high[1:-1] = np.where(near & (high[:-2] == high[2:]), high[2:], high[1:-1])
    jumps = high[1:] != high[:-1]
    covered = np.sum(np.abs(np.diff(values, axis=0)), axis=0, where=jumps) / np.maximum(jumps.sum(axis=0), 1)
    within = (values - high * gap).std(axis=0)
    return _Levels(high, gap, (gap > _APART * within + 2 * step) & (covered > _ABRUPT * gap))


def find_telegraph(cells: Cells, moments: Moments, step: FloatArray) -> tuple[list[Telegraph], Sequence[Repeats]]:
    """The terms, and the bursts without their jumps."""
    long = cells.usable & (cells.repeats >= _LEAST_REPEATS)[:, None]
    slow = long & (cells.variance > _SLOW * moments.step_variance)
    most = int(np.clip(_MOST_VALUES // cells.repeats.sum(), 1, _MOST_CHANNELS))
    channels = np.flatnonzero(3 * slow.sum(axis=0) > long.sum(axis=0))[:most]
    rows = np.flatnonzero(slow[:, channels].any(axis=1)).tolist()

    def levels_in(row: int) -> _Levels:
        found = _two_levels(np.where(slow[row, channels], cells.bursts[row].take(channels), 0.0), step[channels])
        return replace(found, clear=found.clear & slow[row, channels])

    fullest = sorted(rows, key=lambda row: -slow[row, channels].sum())[:_TRIED_FIRST]
    if not any(levels_in(row).clear.any() for row in fullest):
        return [], cells.bursts
    levels = [levels_in(row) for row in rows]
    clear, gaps = np.array([each.clear for each in levels]), np.array([each.gap for each in levels])
    seen = np.concatenate([np.broadcast_to(each.clear, each.high.shape) for each in levels])
    high = np.concatenate([each.high for each in levels]) & seen
    jumps = sum(((each.high[1:] != each.high[:-1]) & each.clear).sum(axis=0) for each in levels)
    picked = np.flatnonzero((clear.sum(axis=0) >= _MOSTLY * slow[:, channels].sum(axis=0)) & (jumps >= _LEAST_JUMPS))
    if not picked.size:
        return [], cells.bursts
    shares = high.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
    signal, sources = cells.signal[rows][:, channels], []
    for column in picked.tolist():
        sizes, at = gaps[clear[:, column], column], signal[clear[:, column], column]
        relative = follows_signal(sizes, at, 0.0)
        # Cells without a jump count as time too, unless they are too dim to show one.
        exposed = long[:, channels[column]] & (np.abs(cells.signal[:, channels[column]]) >= relative * np.abs(at).min())
        share, rate = shares[column], np.asarray(jumps)[column] / (cells.dof @ exposed)
        # A level is drawn afresh with the chance 1 - exp(-1 / memory), and is then the other one with 2 p (1 - p).
        memory = -1 / np.log1p(-min(rate / (2 * share * (1 - share)), 0.9))
        size = float(np.median(sizes / at if relative else sizes))
        sources.append(_Source(channels[column], size, share, memory, relative))
    bursts = list(cells.bursts)
    for row, each in zip(rows, levels, strict=True):
        offsets = (each.high - shares) * each.gap * slow[row, channels]
        bursts[row] = _less(bursts[row], channels[picked], offsets[:, picked])
    return _terms(sources, ((high - shares) * seen)[:, picked], cells.channels), bursts


@dataclass(frozen=True)
class _Source:
    channel: int
    size: float
    high_share: float
    memory: float
    relative: bool


def _less(burst: Repeats, channels: IntArray, offsets: FloatArray) -> Repeats:
    readings = burst.take()
    readings[:, channels] -= offsets
    patch = burst.patch and Patch(
        burst.patch.repeats, burst.patch.channels, readings[burst.patch.repeats, burst.patch.channels]
    )
    return replace(burst, readings=readings, patch=patch)


def _terms(sources: Sequence[_Source], series: FloatArray, channels: int) -> list[Telegraph]:
    """A term for each group of channels that jump together, and one for all that jump alone."""
    correlation = np.atleast_2d(np.corrcoef(series.T))
    first_alike = (np.abs(correlation) > _SAME_SOURCE).argmax(axis=0)
    groups: dict[tuple[int, bool], list[int]] = {}
    for index, source in enumerate(sources):
        shared = np.sum(first_alike == first_alike[index]) > 1
        groups.setdefault((int(first_alike[index]) if shared else -1, source.relative), []).append(index)
    terms = []
    for (first, relative), members in groups.items():
        shares = np.array([sources[index].high_share for index in members])
        # Each channel is turned so that they agree on which level is the upper one: alone, that is the rarer one.
        signs = np.where(shares > 0.5, -1.0, 1.0) if first < 0 else np.sign(correlation[first, members])
        share = float(np.where(signs > 0, shares, 1 - shares).mean())
        sizes = (
            signs * [sources[index].size for index in members] * np.sqrt(shares * (1 - shares) / (share * (1 - share)))
        )
        reach, size = np.zeros(channels), float(np.abs(sizes).max())
        reach[[sources[index].channel for index in members]] = sizes / size
        memory = float(np.exp(np.mean([np.log(sources[index].memory) for index in members])))
        drift = Drift(wanders=[Wander(fraction=1.0, memory_readings=memory)])
        terms.append(
            Telegraph(size=size, high_share=share, drift=drift, follows_signal=relative, shared=first >= 0, reach=reach)
        )
    return terms
