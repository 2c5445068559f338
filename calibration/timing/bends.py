"""The readings with their drift made nearly white, to judge what the channels share.

A slow drift swings only a few times in a recording. So channels that drift on their own often correlate by chance, and
a true correlation proves little. But the drift takes many small turns, and those agree only if it is shared. They are
the second differences of short means: bends.
"""

from collections.abc import Iterator

import numpy as np

from hwnoise.calibration.data.cells import Cells
from hwnoise.calibration.fit.derived import cells_of_contrasts
from hwnoise.calibration.fit.likelihood import Fit
from hwnoise.calibration.timing.allan import octaves
from hwnoise.calibration.timing.wander import TimeBehaviour
from hwnoise.core.arrays import FloatArray
from hwnoise.core.noise.drift import Drift

BEND_INFLATION = 2.0
"""The sum of the squared correlations of bends is 1.94 for white noise, and less for any drift."""
_LEAST_INFLATION, _SHORTER = 3.0, 8
_LEAST_MEANS, _LEAST_BENDS, _MOST_VALUES = 5, 24, 1 << 23


def _bend_variance(drift: Drift, readings: int) -> float:
    """Over that of white noise of the same variance."""
    one, two, three = (count**2 * drift.left_in_mean(count * readings) for count in (1, 2, 3))
    return (15 * one - 6 * two + three) * readings / 6


def bends_of(fit: Fit, behaviour: TimeBehaviour) -> Iterator[Cells]:
    """Of ever shorter means, which are more but hold less drift. Nothing if the channels' own noise hardly drifts."""
    cells = fit.cells
    drifting = [term for term in behaviour.wandering if term < len(fit.model.private)]
    if behaviour.private_inflation < _LEAST_INFLATION or not drifting:
        return
    drift = behaviour.drifts[max(drifting, key=lambda term: behaviour.inflation[term])]
    longest = int(
        min(np.median(cells.repeats) / _LEAST_MEANS, cells.repeats.sum() / (_LEAST_BENDS + 2 * len(cells.bursts)))
    )
    # The shortest means in which the drift has twice the variance of the white noise.
    lengths = octaves(longest).tolist()
    length = next((n for n in lengths if _bend_variance(drift, n) > 3 * (1 - drift.slow_fraction)), lengths[-1])
    for shorter in dict.fromkeys([length, max(length // _SHORTER, 1), 1]):
        rows = [row for row, burst in enumerate(cells.bursts) if len(burst) >= _LEAST_MEANS * shorter]
        if cells.usable[rows].any():
            yield cells_of_contrasts(cells, rows, [_bends(cells, row, shorter) for row in rows], cells.usable[rows])


def _bends(cells: Cells, row: int, length: int) -> FloatArray:
    most = max(_MOST_VALUES // (cells.channels * len(cells.bursts) * length), _LEAST_MEANS)
    readings = cells.bursts[row].take(repeats=min(len(cells.bursts[row]) // length, most) * length)
    means = np.where(cells.usable[row], readings, 0.0).reshape(-1, length, cells.channels).mean(axis=1)
    return np.asarray(np.diff(means, 2, axis=0) * np.sqrt(length / 6))
