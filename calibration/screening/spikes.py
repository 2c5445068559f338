"""The one test for spikes: a reading lies further from its cell's median than Student's t allows.

The spread comes from the cell's own bulk, and in a short burst from its peers too. The limit allows for the skew of
photon counts and of noisy gains, and is set so that few clean recordings show any spike at all.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.data.bursts import Repeats
from hwnoise.calibration.data.cells import Cells, Moments
from hwnoise.calibration.fit.chi_square import rarest
from hwnoise.calibration.results.wording import percent
from hwnoise.calibration.screening.patches import patched
from hwnoise.calibration.screening.spread import LEAST_FOR_OWN, Peers, bulk_dof, bulk_of, peers_of
from hwnoise.core.arrays import BoolArray, FloatArray, IntArray
from hwnoise.core.blocks import cut
from hwnoise.core.calibration import Problem

FALSE_ALARMS = 1e-3
"""The share of clean recordings in which the test finds a spike: half in the patterns, and half in the probes."""
_LONG = 30  # repeats: from here on, a cell's own spread is sure enough
_GATE = 0.6  # of the limit, in mean deviations. Spikes in up to 5% of a cell's readings widen those by less.
_NEIGHBOURS = 4  # on each side in time. What outlasts them is drift or a jump.
_STANDS_OUT = 0.7  # of the limit, by which a spike also differs from its neighbours; they are noisy too
_GLITCH_SHARE = 0.25  # of a shot's channels. Independent spikes hardly ever hit so many at once.
_LEAST_GLITCH = 4  # channels, or all that there are


@dataclass(frozen=True)
class Hits:
    """The spikes of one burst. Arrays are (spike,)."""

    row: int
    repeats: IntArray
    channels: IntArray
    sizes: FloatArray
    """How far each lies from its cell's median."""
    shared: BoolArray
    """Whether it is part of a glitch that hit all channels."""


def find_spikes(cells: Cells, moments: Moments, step: FloatArray) -> list[Hits]:
    deviates = rarest(2 * cells.repeats.sum() * cells.channels, FALSE_ALARMS / 2)
    short = cells.repeats < _LONG
    peers = peers_of(cells, moments, step) if short.any() else None
    # Only cells that can fail the test are loaded. Spikes widen the mean deviation far less than the variance.
    gate = np.where(short, deviates - 1, np.maximum(_GATE * _student(bulk_dof(cells.repeats), deviates), deviates - 1))
    found = []
    for rows in cut(len(short), cells.channels):
        least = np.sqrt(np.pi / 2) * moments.mean_deviation[rows]
        if peers:
            np.minimum(least, np.sqrt(peers.variance(cells.signal[rows], rows)), out=least, where=short[rows, None])
        farthest = np.maximum(moments.highest[rows] - cells.mean[rows], cells.mean[rows] - moments.lowest[rows])
        farthest *= np.sqrt(1 + 1 / np.maximum(cells.dof[rows, None], 1))
        suspects = cells.usable[rows] & (farthest > gate[rows, None] * least + step)
        for row in np.flatnonzero(suspects.any(axis=1)).tolist():
            peers, channels = peers or peers_of(cells, moments, step), np.flatnonzero(suspects[row])
            if hits := _test(cells, rows.start + row, channels, step[channels], peers, deviates):
                found.append(hits)
    return found


def _student(dof: FloatArray | float, deviates: float) -> FloatArray:
    """The t that is as rare as this Gaussian deviate."""
    from scipy.special import ndtr, stdtrit

    return np.asarray(-stdtrit(np.maximum(dof, 1.0), float(ndtr(-deviates))))


def _test(cells: Cells, row: int, channels: IntArray, step: FloatArray, peers: Peers, deviates: float) -> Hits | None:
    values = cells.bursts[row].take(channels)
    repeats, (centre, own) = len(values), bulk_of(values, step)
    own_dof = float(bulk_dof(cells.repeats[row])) * (repeats >= LEAST_FOR_OWN)
    peer_dof = peers.dof * (repeats < _LONG)
    if not (dof := own_dof + peer_dof):
        return None
    dark = cells.mean[row, channels] - cells.signal[row, channels]
    if repeats == 2:  # neither is the odd one out, so the one nearer to dark stands for the cell
        centre = np.take_along_axis(values, np.abs(values - dark).argmin(axis=0)[None], axis=0)[0]
    # A spike pulls the mean, but noise does not take it to twice the centre's signal, or far out of the dark.
    most = 2 * np.abs(centre - dark) + deviates * np.sqrt(peers.curve[0]) + deviates**2 * peers.photon
    signal, variance = np.minimum(np.abs(cells.signal[row, channels]), most), own * own_dof / dof
    if peer_dof:
        variance += peer_dof / dof * peers.variance(signal, row) * peers.channel_factor(cells, channels)
    deviation = np.sqrt(np.maximum(variance, own * bool(own_dof)) * (1 + 1 / (repeats - 1)) + step**2 / 12)
    limit = _student(dof, deviates) / deviates * peers.reach(deviates, deviation, signal) + step
    times, columns = np.nonzero(np.abs(values - centre) > limit)
    if repeats > 2 * _NEIGHBOURS:
        around = np.clip(times, _NEIGHBOURS, repeats - 1 - _NEIGHBOURS)[:, None] + np.arange(
            -_NEIGHBOURS, _NEIGHBOURS + 1
        )
        local = np.median(values[around, columns[:, None]], axis=1)
        alone = np.abs(values[times, columns] - local) > _STANDS_OUT * limit[columns]
        times, columns = times[alone], columns[alone]
    if not times.size:
        return None
    hits = Hits(row, times, channels[columns], values[times, columns] - centre[columns], np.zeros(times.size, bool))
    return _with_whole_glitches(hits, cells) if repeats > 2 else hits


def _with_whole_glitches(hits: Hits, cells: Cells) -> Hits:
    """What hit so many channels of a shot hit them all, also where it stayed under the limit."""
    live = np.flatnonzero(cells.usable[hits.row])
    least = max(_GLITCH_SHARE * live.size, min(_LEAST_GLITCH, max(live.size, 2)))
    glitches = np.flatnonzero(np.bincount(hits.repeats) >= least)
    if not glitches.size:
        return hits
    values, own = cells.bursts[hits.row].take(live), ~np.isin(hits.repeats, glitches)
    sizes = (values[glitches] - np.median(values, axis=0)).ravel()
    return Hits(
        hits.row,
        np.append(hits.repeats[own], np.repeat(glitches, live.size)),
        np.append(hits.channels[own], np.tile(live, glitches.size)),
        np.append(hits.sizes[own], sizes),
        np.arange(own.sum() + sizes.size) >= own.sum(),
    )


def without_spikes(bursts: Sequence[Repeats], found: Sequence[Hits]) -> list[Repeats]:
    """The bursts with each spike set to its cell's median."""
    flattened = list(bursts)
    for hits in found:
        burst, (channels, columns) = flattened[hits.row], np.unique(hits.channels, return_inverse=True)
        values = burst.take(channels)[hits.repeats, columns] - hits.sizes
        flattened[hits.row] = patched(burst, hits.repeats, hits.channels, values)
    return flattened


def spikes_problem(found: Sequence[Hits], cells: Cells, counted: BoolArray) -> Problem | None:
    if not (spikes := sum(int(counted[hits.row, hits.channels].sum()) for hits in found)):
        return None
    readings = float(cells.repeats @ counted.sum(axis=1))
    return Problem(
        code="outliers",
        message=f"There are isolated spikes: {spikes:,} ({percent(spikes / readings)} of the readings). The five terms "
        "leave them out; the twin and the predictions hold them. Look for interference, loose contacts or dropped "
        "triggers.",
    )
