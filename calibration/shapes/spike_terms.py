"""The spikes that screening found, as terms of the model."""

from collections.abc import Sequence

import numpy as np

from hwnoise.calibration.data.cells import Cells, shrunk
from hwnoise.calibration.fit.chi_square import sigmas
from hwnoise.calibration.screening.spikes import Hits
from hwnoise.core.arrays import BoolArray, FloatArray, IntArray
from hwnoise.core.noise.events import Spikes

_MOST_SIZES = 64
_UNEQUAL = 3.0  # standard errors, by which the channels' counts must differ to get rates of their own
_MOSTLY_LIT, _LEAST_EVENTS = 0.9, 3
_FAINT = 0.02  # of the largest signal: a share of less is mostly the error of that signal


def spike_terms(found: Sequence[Hits], cells: Cells, counted: BoolArray) -> list[Spikes]:
    """One term for spikes on single channels, and one for glitches on all. Only those in `counted` cells enter."""
    if not found:
        return []
    rows = np.concatenate([np.full(hits.sizes.size, hits.row) for hits in found])
    repeats, channels, sizes, shared = (
        np.concatenate([getattr(hits, name) for hits in found]) for name in ("repeats", "channels", "sizes", "shared")
    )
    signal, kept = cells.signal[rows, channels], counted[rows, channels]
    least = _FAINT * np.abs(cells.signal).max()
    terms = []
    for together in (False, True):
        if not (part := kept & (shared == together)).any():
            continue
        relative = follows_signal(sizes[part], signal[part], least)
        exposed = counted & (np.abs(cells.signal) > least) if relative else counted
        part &= exposed[rows, channels]
        each = sizes[part] / signal[part] if relative else sizes[part]
        rate: FloatArray | float
        if together:
            _, shot = np.unique(rows[part] * int(cells.repeats.max()) + repeats[part], return_inverse=True)
            each = np.bincount(shot, each) / np.bincount(shot)
            rate = each.size / float(cells.repeats @ exposed.any(axis=1))
        else:
            rate = channel_rates(np.bincount(channels[part], minlength=cells.channels), cells.repeats @ exposed)
        terms.append(Spikes(rate=rate, sizes=_condensed(each), follows_signal=relative, shared=together))
    return terms


def follows_signal(sizes: FloatArray, signal: FloatArray, least: float) -> bool:
    """Whether events are more alike as shares of the signal than they are in its units."""
    lit = (np.abs(signal) > least) & (sizes != 0)
    if lit.mean() < _MOSTLY_LIT or lit.sum() < _LEAST_EVENTS:  # they come in the dark too, or are too few to tell
        return False
    logs = np.log(np.abs(sizes[lit]))
    return bool(np.var(logs - np.log(np.abs(signal[lit]))) < np.var(logs))


def channel_rates(counts: IntArray, readings: FloatArray) -> FloatArray | float:
    """Of events, for each reading. It is one number, unless the channels clearly differ."""
    seen, common = readings > 0, float(counts.sum() / readings.sum())
    expected, dof = common * readings[seen], int(seen.sum()) - 1
    if not (common and dof):
        return common
    # Pearson's χ² has the further variance 1 / expected in each channel, which matters where spikes are few.
    misfit = np.sum((counts[seen] - expected) ** 2 / expected) / dof
    if sigmas(misfit, dof / (1 + np.mean(0.5 / expected))) < _UNEQUAL:
        return common
    own = counts / np.maximum(readings, 1)
    return shrunk(own, common / np.maximum(readings, 1), seen)


def _condensed(sizes: FloatArray) -> FloatArray:
    """Equally likely sizes with the same mean square, which is what a few very large ones carry."""
    if sizes.size <= _MOST_SIZES:
        return np.sort(sizes)
    parts = np.array_split(np.sort(sizes), _MOST_SIZES)
    found = np.array([np.copysign(np.sqrt(np.mean(part**2)), part.mean()) for part in parts])
    return np.asarray(found * np.sqrt(np.mean(sizes**2) / np.mean(found**2)))
