"""The mean signal of each pattern and probe, with its error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.calibration.data.bursts import Repeats
from hwnoise.calibration.data.cells import Cells
from hwnoise.calibration.fit.likelihood import Fit
from hwnoise.calibration.response.smoothers import TINY, Points
from hwnoise.core.arrays import BoolArray, FloatArray, IntArray
from hwnoise.core.noise.response import interpolate
from hwnoise.core.probes import Role
from hwnoise.core.recording import Recording

PATTERN = -1
"""The role of a row that is no probe."""
_LEAST_SET_AGAIN = 24


@dataclass(frozen=True)
class Observations:
    """Arrays are (row,) or (row, channel). The rows are the lit patterns, then the lit probes."""

    drive: FloatArray
    """As (row, drive)."""
    signal: FloatArray
    error: FloatArray
    """The variance of `signal`, if the noise is white."""
    usable: BoolArray
    half_step: FloatArray
    """Only for the probes: half of the mean of the later readings less that of the earlier ones."""
    role: IntArray
    run: IntArray
    first_reading: IntArray
    dark_error: FloatArray
    shared: FloatArray
    """These two are as in `Points`."""
    probe_repeats: int = 0

    @property
    def patterns(self) -> int:
        return len(self.drive) - len(self.half_step)

    @cached_property
    def distinct(self) -> IntArray:
        """Each row's number among the distinct patterns."""
        numbers: dict[bytes, int] = {}
        return np.array([numbers.setdefault(drive.tobytes(), len(numbers)) for drive in self.drive])

    @cached_property
    def distinct_drive(self) -> FloatArray:
        return np.asarray(self.drive[np.unique(self.distinct, return_index=True)[1]])

    @cached_property
    def distinct_is_random(self) -> BoolArray:
        return np.asarray(np.bincount(self.distinct, self.role == Role.RANDOM) > 0)

    def _unsteadiness(self, merged: FloatArray, counts: FloatArray) -> FloatArray | float:
        """The variance that each setting adds, as hysteresis and drift do. No curve could take it away."""
        again = self.usable & (counts[self.distinct] > 1) & (self.role == Role.RANDOM)[:, None]
        if again.sum() < _LEAST_SET_AGAIN:
            return 0.0
        size, times = np.ptp(merged, axis=0) ** 2, np.maximum(counts[self.distinct], 2)
        squares = (self.signal - merged[self.distinct]) ** 2 * times / (times - 1)
        seen, white = (float(np.sum(each, where=again)) for each in (squares, self.error))
        return np.asarray(size * (seen - white) / (np.sum(again * size) + TINY)) if seen > 2 * white else 0.0

    def points(self, feeds: IntArray) -> Points:
        """Rows of one pattern are merged, so that none of them vouches for another."""
        from scipy.sparse import csr_array

        rows = np.arange(len(self.drive))
        merge = csr_array((np.ones(rows.size), (self.distinct, rows)))
        counts = merge @ self.usable.astype(np.float64)
        divisor = np.maximum(counts, 1.0)
        signal = merge @ (self.signal * self.usable) / divisor
        unsteadiness = self._unsteadiness(signal, counts)
        error = merge @ ((self.error + unsteadiness) * self.usable) / divisor**2
        # No mean is trusted to better than 1e-5 of the range, and a dark one not far better than a bright one.
        error += (
            1e-2 * error.mean(axis=0)
            + (1e-5 * np.maximum(peaks := np.abs(signal).max(axis=0), 1e-6 * peaks.max())) ** 2
        )
        arrays = (self.distinct_drive[:, feeds], signal, (counts > 0) / error, error)
        drive, signal, weight, error = (np.ascontiguousarray(array.T) for array in arrays)
        # What moves from one setting to the next has moved the dark too, though that is longer than a probe.
        return Points(
            drive, signal, weight, error, self.dark_error + (self.dark_error > 0) * unsteadiness / 4, self.shared
        )


def observations_of(
    fit: Fit, dark: FloatArray | None, probes: Cells | None, recordings: Sequence[Recording]
) -> Observations | None:
    """None without drives, or without any signal."""
    cells, lit = fit.cells, ~fit.cells.is_dark
    bursts = [burst for burst in cells.bursts if not burst.is_dark]
    if len({None if burst.drive is None else burst.drive.size for burst in bursts}) > 1 or bursts[0].drive is None:
        return None
    drive, signal, usable = (
        np.array([burst.drive for burst in bursts], np.float64),
        cells.signal[lit],
        cells.usable[lit],
    )
    if not (drive.any() and (signal * usable).any()):
        return None
    # A pattern that counts as dark was given no signal. But it shows the dark level's error like any other.
    unlit = ~signal.any(axis=1)
    if dark is not None:
        signal[unlit] = (cells.mean[lit][unlit] - dark[np.flatnonzero(lit)[unlit]]) * usable[unlit]
    variance, dark_error = fit.total_variance[lit], np.zeros(cells.channels)
    if cells.is_dark.any():
        dark_error = fit.total_variance[cells.is_dark].mean(axis=0) / cells.repeats[cells.is_dark].sum()
    found = Observations(
        drive,
        signal,
        variance / cells.repeats[lit, None],
        usable,
        np.empty((0, cells.channels)),
        np.full(len(drive), PATTERN),
        np.array([burst.run for burst in bursts]),
        np.array([burst.start for burst in bursts]),
        dark_error,
        np.clip(1 - fit.private_share[lit].mean(axis=0, dtype=np.float64), 0.0, 1.0),
    )
    return found if probes is None else _with_probes(found, variance, probes, recordings)


def _with_probes(
    found: Observations, variance: FloatArray, probes: Cells, recordings: Sequence[Recording]
) -> Observations:
    """The probes borrow their noise level from the patterns, whose `variance` was fitted."""
    lit = np.flatnonzero(~probes.is_dark & probes.usable.any(axis=1))
    bursts = [probes.bursts[row] for row in lit.tolist()]
    signal, usable = probes.signal[lit], probes.usable[lit] & found.usable.any(axis=0)
    drive = np.array([burst.drive for burst in bursts], np.float64)
    if not lit.size or not recordings or _were_rescaled(found, drive, signal * usable):
        return found
    order = np.argsort(found.signal, axis=0)
    knots, levels = (np.ascontiguousarray(np.take_along_axis(each, order, 0).T) for each in (found.signal, variance))
    expected = interpolate(signal, np.ones(len(knots)), knots, levels)
    # Beyond the usable patterns, on a side where one had to be left out, the detector saturates.
    for sign in (1, -1):
        limit = np.where(found.usable, sign * found.signal, -np.inf).max(axis=0)
        usable &= ~((sign * signal > limit) & (sign * found.signal > limit).any(axis=0))
    starts = [recording.first_readings()[1] for recording in recordings]
    roles = [np.empty(0) if recording.probes is None else recording.probes.role for recording in recordings]
    added: dict[str, ArrayLike] = {
        "drive": drive,
        "signal": signal * usable,
        # A steep slope can make a probe noisier than any pattern of the same signal.
        "error": np.maximum(expected, probes.variance[lit] / 2) / probes.repeats[lit, None],
        "usable": usable,
        "half_step": np.where(usable, [_half_step(burst) for burst in bursts], 0.0),
        "role": [roles[burst.run][np.searchsorted(starts[burst.run], burst.start, "right") - 1] for burst in bursts],
        "run": [burst.run for burst in bursts],
        "first_reading": [burst.start for burst in bursts],
    }
    joined: dict[str, Any] = {name: np.concatenate([getattr(found, name), more]) for name, more in added.items()}
    return replace(found, **joined, probe_repeats=int(np.median(probes.repeats[lit])))


def _were_rescaled(patterns: Observations, drive: FloatArray, signal: FloatArray) -> bool:
    """Whether the probes reach far more or less than the patterns, as when only those were put into another unit."""
    ratio = np.abs(signal).max() / np.abs(patterns.signal).max(where=patterns.usable, initial=TINY)
    return not (0.2 < ratio < 50 or drive.max() > 2 * patterns.drive.max())


def _half_step(burst: Repeats) -> FloatArray:
    readings, half = burst.take(), len(burst) // 2
    with np.errstate(invalid="ignore"):
        return np.asarray((readings[-half:].mean(axis=0) - readings[:half].mean(axis=0)) / 2)
