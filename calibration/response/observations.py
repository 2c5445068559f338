"""The mean signal of each pattern and probe, with its error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.calibration.fit.likelihood import Fit
from hwnoise.calibration.response.smoothers import Points
from hwnoise.core.arrays import BoolArray, FloatArray, IntArray
from hwnoise.core.noise.response import interpolate
from hwnoise.core.probes import Role
from hwnoise.core.recording import Recording

PATTERN = -1
"""The role of a row that is no probe."""
_SPIKE_SIGMAS = 6.0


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

    def points(self, feeds: IntArray) -> Points:
        """Rows of one pattern are merged, so that none of them vouches for another."""
        from scipy.sparse import csr_array

        rows = np.arange(len(self.drive))
        merge = csr_array((np.ones(rows.size), (self.distinct, rows)))
        counts = merge @ self.usable.astype(np.float64)
        divisor = np.maximum(counts, 1.0)
        signal = merge @ (self.signal * self.usable) / divisor
        error = merge @ (self.error * self.usable) / divisor**2
        # No mean is trusted to better than 1e-5 of the range, and a dark one not far better than a bright one.
        error += 1e-2 * error.mean(axis=0) + (1e-5 * np.abs(signal).max()) ** 2
        arrays = (self.distinct_drive[:, feeds], signal, (counts > 0) / error, error)
        drive, signal, weight, error = (np.ascontiguousarray(array.T) for array in arrays)
        return Points(drive, signal, weight, error, self.dark_error, self.shared)


def observations_of(fit: Fit, dark: FloatArray | None, recordings: Sequence[Recording]) -> Observations | None:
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
    # A pattern that counts as dark has no signal for the noise's fit. But it shows the dark level's error like any other.
    unlit = ~signal.any(axis=1)
    if dark is not None:
        signal[unlit] = ((cells.mean[lit][unlit] - dark[np.flatnonzero(lit)[unlit]]) * usable[unlit])
    variance, dark_error = fit.total_variance[lit], np.zeros(cells.channels)
    if cells.is_dark.any():
        dark_error = fit.total_variance[cells.is_dark].mean(axis=0) / cells.repeats[cells.is_dark].sum()
    runs = np.array([burst.run for burst in bursts])
    found = Observations(
        drive,
        signal,
        variance / cells.repeats[lit, None],
        usable,
        np.empty((0, cells.channels)),
        np.full(len(drive), PATTERN),
        runs,
        np.cumsum(cells.repeats[lit]).astype(np.int64),
        dark_error,
        np.clip(1 - fit.private_share[lit].mean(axis=0, dtype=np.float64), 0.0, 1.0),
    )
    for run, recording in enumerate(recordings):
        rows = np.flatnonzero(runs == run)
        if recording.probes is not None and dark is not None and rows.size == recording.patterns:
            unsettled = recording.repeats - max(len(bursts[row]) for row in rows)
            found = _with_probes(found, rows, variance[rows], dark[np.flatnonzero(lit)[rows]], recording, unsettled)
    return found


def _with_probes(
    found: Observations, rows: IntArray, variance: FloatArray, dark: FloatArray, recording: Recording, unsettled: int
) -> Observations:
    """`rows` are the recording's patterns. The probes borrow their noise level, dark level and saturation from them."""
    probes = recording.probes
    assert probes is not None
    lit = np.flatnonzero(~probes.is_dark & (probes.before < rows.size))
    if (repeats := probes.repeats - unsettled) < 2 or not lit.size:
        return found
    signal, usable = found.signal[rows], found.usable[rows]
    order = np.argsort(signal, axis=0)
    knots, levels = (np.ascontiguousarray(np.take_along_axis(each, order, 0).T) for each in (signal, variance))
    shape = (lit.size, recording.channels)
    mean, half_step, error = np.empty(shape), np.empty(shape), np.empty(shape)
    for row, probe in enumerate(lit):
        readings = probes.readings[probe, unsettled:] - dark[probes.before[probe]]
        with np.errstate(invalid="ignore"):
            expected = interpolate(np.nan_to_num(readings.mean(axis=0)), np.ones(len(knots)), knots, levels)
        mean[row], half_step[row], own = _summary(readings, expected)
        error[row] = np.maximum(expected, own / 2) / repeats

    # Beyond the usable patterns, on a side where one had to be left out, the detector saturates.
    trusted = np.isfinite(mean) & usable.any(axis=0)
    for sign in (1, -1):
        limit = np.where(usable, sign * signal, -np.inf).max(axis=0)
        trusted &= ~((sign * mean > limit) & (sign * signal > limit).any(axis=0))
    if not _agrees(probes.drive[lit], mean, trusted, found.drive[rows], signal, usable):
        return found
    first_of_pattern, first_of_probe = recording.first_readings()
    first_reading = found.first_reading.copy()
    first_reading[rows] = first_of_pattern
    found = replace(found, first_reading=first_reading, probe_repeats=repeats)
    added: dict[str, NDArray[Any]] = {
        "drive": probes.drive[lit],
        "signal": np.where(trusted, mean, 0.0),
        "error": np.where(trusted, error, 1.0),
        "usable": trusted,
        "half_step": np.where(trusted, half_step, 0.0),
        "role": probes.role[lit],
        "run": np.full(lit.size, found.run[rows[0]]),
        "first_reading": first_of_probe[lit],
    }
    joined: dict[str, Any] = {name: np.concatenate([getattr(found, name), more]) for name, more in added.items()}
    return replace(found, **joined)


def _agrees(
    drive: FloatArray, mean: FloatArray, trusted: BoolArray, patterns: FloatArray, signal: FloatArray, usable: BoolArray
) -> bool:
    """False if the probes span far more or less than the patterns: one of the two was rescaled after measuring."""
    ratio = np.abs(mean).max(where=trusted, initial=0.0) / np.abs(signal).max(where=usable, initial=1e-300)
    return bool(0.2 < ratio < 50 or drive.max() > 2 * patterns.max())


def _summary(readings: FloatArray, expected: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The mean, the half step and the variance of readings (repeat, channel), without spikes. NaN if unusable."""
    with np.errstate(invalid="ignore"):
        suspect = ~(np.abs(readings - readings.mean(axis=0)).max(axis=0) <= (_SPIKE_SIGMAS - 1) * np.sqrt(expected))
    if suspect.any():
        some = readings[:, suspect]
        finite = np.isfinite(some)
        count = finite.sum(axis=0)
        ordered = np.sort(np.where(finite, some, np.inf), axis=0)
        middle = np.where(count > 0.9 * len(some), ordered[count // 2 - (count == 0), np.arange(count.size)], np.nan)
        distance = np.abs(np.where(finite, some, np.nan) - middle)
        spread = np.maximum(1.5 * np.sort(distance, axis=0)[len(some) // 2], np.sqrt(expected[suspect]))
        # Sparse counts lie many deviations apart, and are no spikes. So two of the smallest steps are always allowed.
        step = np.min(distance, axis=0, where=distance > 0, initial=np.inf)
        readings[:, suspect] = np.where(distance <= _SPIKE_SIGMAS * spread + 2 * step, some, middle)
    half = len(readings) // 2
    half_step = (readings[-half:].mean(axis=0) - readings[:half].mean(axis=0)) / 2
    return readings.mean(axis=0), half_step, readings.var(axis=0, ddof=1)
