"""Drift between patterns, from the bursts that return to the same drives: the dark, and a reference pattern.

The means of a pattern's returns are turned into cosine contrasts over time. Scaled by the root of the burst's length,
a contrast of white noise has the covariance of one reading. So the noise model can be fitted to the contrasts as if
they were readings, and a term that comes out larger there drifts. The slowest contrasts are fitted apart from the rest,
since a random walk has most of its variance in them.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hwnoise.calibration.data.bursts import Repeats, probe_bursts
from hwnoise.calibration.data.cells import Cells
from hwnoise.calibration.fit.chi_square import sigmas
from hwnoise.calibration.fit.derived import cells_of_contrasts
from hwnoise.calibration.fit.likelihood import Fit, evaluate, non_negative_step
from hwnoise.calibration.timing.memories import ScaleVariances
from hwnoise.calibration.timing.stretches import covariance_of_means
from hwnoise.core.arrays import BoolArray, FloatArray
from hwnoise.core.recording import Recording

_LEAST_RETURNS, _MOST_GROUPS = 3, 16
_BANDS = (slice(0, 2), slice(2, None))
_SIGMAS = 3.7  # over four terms and three tests, chance reaches it once in 1,000 recordings
_SPIKE = 6.0  # deviations from a burst's median
_MOST_STEPS = 12


@dataclass(frozen=True)
class _Group:
    """The returns to one pattern."""

    row: int
    """The burst of the fit that is most like them."""
    starts: FloatArray
    """In intervals."""
    means: FloatArray
    usable: BoolArray

    @property
    def cosines(self) -> FloatArray:
        """Orthonormal contrasts (contrast, return), the slowest first."""
        count = len(self.starts)
        angles = np.pi * np.outer(np.arange(1, count), np.arange(count) + 0.5) / count
        return np.asarray(np.sqrt(2 / count) * np.cos(angles))


def _starts(bursts: Sequence[Repeats], interval_s: float | None) -> FloatArray:
    """By the device's clock if it has one that runs on from burst to burst; else by the count of readings."""
    counted = np.array([burst.start for burst in bursts], np.float64)
    if interval_s is None or any(burst.times is None for burst in bursts):
        return counted
    timed = np.array([burst.times[0] for burst in bursts if burst.times is not None]) / interval_s
    return timed if np.all(np.diff(timed) > np.diff(counted) / 2) else counted


def _repeated(recordings: Sequence[Recording], cells: Cells, unsettled: int) -> list[list[Repeats]]:
    """The probes with the same drives; or else such patterns, whose differing pasts make them second best."""
    groups: dict[object, list[Repeats]] = {}
    for run, recording in enumerate(recordings):
        if (probes := recording.probes) is not None:
            settled = min(unsettled, probes.repeats * 3 // 4)
            for burst, drive, is_random in zip(
                probe_bursts(recording, run), probes.drive, probes.is_random, strict=True
            ):
                if not is_random:
                    groups.setdefault((run, burst.is_dark, drive.tobytes()), []).append(burst.after(settled))
    if not groups:
        for burst in cells.bursts:
            if burst.drive is not None:
                groups.setdefault((burst.run, burst.drive.tobytes()), []).append(burst)
    return sorted((group for group in groups.values() if len(group) >= _LEAST_RETURNS), key=len)[-_MOST_GROUPS:]


class Returns:
    """False if no pattern was returned to. `unsettled` readings are left out at the start of each probe."""

    def __init__(self, recordings: Sequence[Recording], fit: Fit, unsettled: int) -> None:
        repeated = _repeated(recordings, fit.cells, unsettled)
        self._fit = fit
        self.length = min((len(burst) for group in repeated for burst in group), default=0)
        """Of each return, in readings."""
        groups = (self._group(bursts, recordings[bursts[0].run].interval_s) for bursts in repeated)
        self._groups = [group for group in groups if group.usable.any()]
        self.duration = 0.0
        """Of a recording, in intervals."""
        for bursts in repeated:
            run = [burst for burst in fit.cells.bursts if burst.run == bursts[0].run]
            counted, timed = (_starts(bursts, clock) for clock in (None, recordings[bursts[0].run].interval_s))
            readings = max(burst.start + len(burst) for burst in (*run, *bursts))
            self.duration = max(self.duration, readings * float(np.ptp(timed) / np.ptp(counted)))

    def __bool__(self) -> bool:
        return bool(self._groups)

    def _group(self, bursts: list[Repeats], interval_s: float | None) -> _Group:
        cells = self._fit.cells
        means, usable = np.empty((len(bursts), cells.channels)), np.ones(cells.channels, bool)
        for index, burst in enumerate(bursts):
            readings = burst.take(repeats=self.length)
            finite = np.isfinite(readings)
            usable &= finite.mean(axis=0) > 0.5
            ordered = np.sort(np.where(finite, readings, np.inf), axis=0)
            centre = ordered[finite.sum(axis=0) // 2, np.arange(cells.channels)]
            centre[~np.isfinite(centre)] = 0.0
            if not index:
                alike = [(other.run, other.is_dark) == (burst.run, burst.is_dark) for other in cells.bursts]
                distance = np.abs(cells.mean - centre) @ usable
                row = int(np.argmin(np.where(alike, distance, np.inf)))
            finite &= np.abs(readings - centre) <= _SPIKE * np.sqrt(self._fit.total_variance[row])
            means[index] = readings.sum(axis=0, where=finite) / np.maximum(finite.sum(axis=0), 1)
        return _Group(row, _starts(bursts, interval_s), means, usable & cells.usable[row])

    def _cells(self, band: slice) -> Cells | None:
        cells, groups = self._fit.cells, [group for group in self._groups if len(group.cosines[band])]
        if not groups:
            return None
        contrasts = [np.sqrt(self.length) * group.cosines[band] @ group.means for group in groups]
        usable = np.array([group.usable for group in groups])
        return cells_of_contrasts(cells, [group.row for group in groups], contrasts, usable)

    def expected(self, memories: FloatArray) -> FloatArray:
        """The variance of a contrast (band, memory), for wanders of unit variance."""
        each = []
        for group in self._groups:
            covariance = covariance_of_means(memories, np.abs(group.starts[:, None] - group.starts), self.length)
            each.append(self.length * np.einsum("ck,klm,cl->cm", group.cosines, covariance, group.cosines))
        bands = (np.concatenate([contrasts[band] for contrasts in each]) for band in _BANDS)
        return np.array([band.mean(axis=0) for band in bands if len(band)])

    @property
    def shares(self) -> FloatArray:
        """Of the contrasts, in each band."""
        counts = np.array([sum(len(group.cosines[band]) for group in self._groups) for band in _BANDS])
        return np.asarray(counts[counts > 0] / counts.sum())

    def curves(self, steady: FloatArray, drifting: Collection[int], hints: FloatArray) -> dict[int, ScaleVariances]:
        """Those of the `drifting` terms, and of all that are clearly above the variances that they have if `steady`.

        `hints` is the evidence from within the bursts, as Gaussian deviates. 1/f noise may show only in both together.
        """
        model = replace(self._fit.model, variances=steady)
        bands = [evaluate(cells, model) for cells in map(self._cells, _BANDS) if cells is not None]
        can_drift = np.isin(model.carriers, ["additive", "multiplicative"])
        free = [term for term in drifting if bands[0].expected[:, term].any()]
        while True:
            bands = [_refitted(band, free, steady) for band in bands]
            score, expected, information = np.array(
                [(band.score, band.expected.sum(axis=0), np.diag(band.information)) for band in bands]
            ).swapaxes(0, 1)
            # The slowest band alone, and then all.
            seen = (expected[0] > 0) & (information[0] > 0)
            score, expected, information = (np.where(seen, each, 1.0) for each in (score, expected, information))
            ratios = np.maximum(1 + score.cumsum(axis=0) / expected.cumsum(axis=0), 0.0)
            surprise = sigmas(ratios, 2 * expected.cumsum(axis=0) ** 2 / information.cumsum(axis=0))
            clear = np.maximum(surprise.max(axis=0), (surprise[-1] + np.minimum(hints, _SIGMAS)) / np.sqrt(2)) > _SIGMAS
            # A large excess in one term shows in the scores of all. It shows most in its own.
            clarity = (score.cumsum(axis=0) / np.sqrt(information.cumsum(axis=0))).max(axis=0)
            clarity *= clear & seen & can_drift & ~np.isin(np.arange(len(steady)), free)
            if clarity.max() <= 0:
                break
            free.append(int(np.argmax(clarity)))
        information = np.maximum(information, np.finfo(np.float64).tiny ** 0.5)
        values = np.array([band.model.variances for band in bands])
        floors, dof = np.maximum(expected / information - values, 0.0), 2 * expected**2 / information
        values += score / information
        return {term: ScaleVariances(values[:, term], floors[:, term], dof[:, term], self.expected) for term in free}


def _refitted(fit: Fit, free: list[int], steady: FloatArray) -> Fit:
    """Fisher scoring of the `free` terms. None falls below its steady variance, where a few contrasts could take it."""
    for _ in range(_MOST_STEPS if free else 0):
        variances, information = fit.model.variances.copy(), fit.information[np.ix_(free, free)]
        variances[free] = steady[free] + non_negative_step((variances - steady)[free], fit.score[free], information)
        step = (variances - fit.model.variances)[free]
        if step @ information @ step < 0.01:
            break
        fit = evaluate(fit.cells, replace(fit.model, variances=variances))
    return fit
