"""Bursts cut at their gaps into unbroken stretches, and the statistics of series measured over them."""

from collections.abc import Sequence

import numpy as np

from hwnoise.calibration.data.bursts import Repeats
from hwnoise.calibration.timing.allan import allan_sums, octaves
from hwnoise.core.arrays import FloatArray, IntArray

LEAST_REPEATS = 8
_GAP, _JITTER = 3.0, 0.3  # intervals
_LEAST_FILLED, _FEW_GAPS = 0.25, 8
_LONGEST_WINDOW, _MOST_STARTS = 1 << 13, 64


def _stretches(burst: Repeats) -> tuple[IntArray, FloatArray]:
    """The first repeat of each stretch, and its time in intervals."""
    if burst.times is None or len(burst) < 2:
        return np.zeros(1, np.int64), np.zeros(1)
    steps = np.abs(np.diff(burst.times))
    interval = np.median(steps)
    if not interval:
        return np.zeros(1, np.int64), np.zeros(1)
    firsts = np.concatenate([[0], np.flatnonzero(steps > _GAP * interval) + 1])
    if len(firsts) > _FEW_GAPS and steps.sum() < 2 * len(burst) * interval:  # dropped rows, and not separate captures
        firsts = firsts[:1]
    return firsts, np.abs(burst.times[firsts] - burst.times[0]) / interval


def _places(times: FloatArray) -> IntArray:
    """Each reading's place on an even grid of intervals. Rows that were dropped leave theirs empty."""
    steps = np.abs(np.diff(times))
    steps = np.minimum(steps / (np.median(steps) or np.inf), len(times))
    # A clock's jitter would add up if the steps were left as they are, and uneven readings would if they were rounded.
    regular = np.abs(steps - steps.round()).max() < _JITTER
    return np.append(0, np.cumsum(steps.round() if regular else steps).round().astype(np.int64))


class Stretches:
    """The layout in time of the bursts that are long enough to study. Times are in readings."""

    def __init__(self, bursts: Sequence[Repeats]) -> None:
        usual = np.median([len(burst) for burst in bursts])
        self.rows = [index for index, burst in enumerate(bursts) if len(burst) >= max(usual / 2, LEAST_REPEATS)]
        self._bounds, self._places = {}, {}
        starts: FloatArray = np.zeros(1)
        for row in self.rows:
            firsts, times = _stretches(bursts[row])
            if np.median(np.diff(firsts, append=len(bursts[row]))) < LEAST_REPEATS:  # uneven rather than broken
                firsts, times = firsts[:1], times[:1]
            self._bounds[row] = [*firsts, len(bursts[row])]
            if (clock := bursts[row].times) is not None:
                places = [
                    _places(part) if len(part) > 1 else np.zeros(1, np.int64) for part in np.split(clock, firsts[1:])
                ]
                filled = len(clock) / sum(part[-1] + 1 for part in places)
                if _LEAST_FILLED < filled < 1:
                    self._places[row] = places
            starts = times if len(times) > len(starts) else starts
        self.repeats = min((len(bursts[row]) for row in self.rows), default=0)
        self.length = int(min((np.median(np.diff(bounds)) for bounds in self._bounds.values()), default=0))
        self.factors = octaves(self.length // 4)
        self._starts = starts[np.unique(np.linspace(0, len(starts) - 1, _MOST_STARTS).astype(np.int64))]
        self.count = len(starts)
        self.duration = float(starts[-1] + self.length)
        self.window = min(self.length, _LONGEST_WINDOW)
        self.frequencies = np.fft.rfftfreq(max(self.window, 1))
        self._taper = np.hanning(self.window + 1)[:-1]

    def _parts(self, row: int, series: FloatArray) -> list[FloatArray]:
        return np.split(series, self._bounds[row][1:-1], axis=1)

    def scales(self, row: int, series: FloatArray) -> FloatArray:
        """For series (series, repeat): the variance seen at each time scale, in units that make white noise flat.

        That is factor × Allan variance, and last, if there are gaps, the same for the means of the stretches.
        """
        parts = self._parts(row, series)
        sums, counts = zip(*(allan_sums(part, self.factors) for part in parts), strict=True)
        within = sum(sums) / sum(counts) * self.factors
        if self.count == 1:
            return np.asarray(within)
        if len(parts) == 1:  # a burst without gaps says nothing of them
            return np.column_stack([within, series.var(axis=1, ddof=1)])
        means = np.array([part.mean(axis=1) for part in parts]) - series.mean(axis=1)
        return np.column_stack([within, np.array([part.shape[1] for part in parts]) @ means**2 / (len(parts) - 1)])

    def scale_dof(self) -> FloatArray:
        """The degrees of freedom of each scale, for each reading of white noise."""
        m, n = self.factors, self.length
        within = (1.5 * (n - 1) / m - 2 * (n - 2) / n) * 4 * m**2 / (4 * m**2 + 5) / (n - 1)
        if self.count == 1:
            return np.asarray(within)
        # Pauses that come by chance give each burst another count of gaps.
        gaps = 1 / np.mean([1 / (len(bounds) - 2) for bounds in self._bounds.values() if len(bounds) > 2])
        return np.append(within, gaps / max(self.count * n, self.repeats))

    def spectrum(self, row: int, series: FloatArray) -> tuple[FloatArray, int]:
        """The mean periodogram (series, frequency), flat at the variance for white noise, and its count of windows."""
        from scipy.fft import rfft

        parts = self._parts(row, np.vstack([series, np.ones(series.shape[1])]))  # the last row counts the readings
        for index, places in enumerate(self._places.get(row, [])):
            spread = np.zeros((places[-1] + 1, len(parts[index])))
            np.add.at(spread, places, parts[index].T)
            parts[index] = spread.T
        whole = [part[:, : part.shape[1] // self.window * self.window] for part in parts]
        windows = np.concatenate(whole, axis=1).reshape(len(series) + 1, -1, self.window)
        windows, counts = windows[:-1], windows[-1]
        means = windows.sum(axis=2, keepdims=True) / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        transformed = rfft((windows - means * counts) * self._taper)
        return (transformed.real**2 + transformed.imag**2).sum(axis=1) / np.sum(counts @ self._taper**2), len(counts)

    @property
    def filled(self) -> float:
        """The share of the even grid that has a reading. A line keeps only that share of its power in its peak."""
        shares = [sum(map(len, parts)) / sum(part[-1] + 1 for part in parts) for parts in self._places.values()]
        return float(1 - sum(1 - share for share in shares) / len(self.rows))

    # What noise of unit variance gives, if its correlation falls as exp(-lag / memory). Memories are (memory,).

    def expected_scales(self, memories: FloatArray) -> FloatArray:
        m = self.factors[:, None]
        within = 2 * m * (variance_of_mean(memories, m) - variance_of_mean(memories, 2 * m))
        if self.count == 1:
            return np.asarray(within)
        between = (
            (variance_of_mean(memories, self.length) - self.mean_correlation(memories)) * self.count / (self.count - 1)
        )
        return np.vstack([within, self.length * between])

    def mean_correlation(self, memories: FloatArray) -> FloatArray:
        """Over all pairs of a burst's readings. It is the share of the variance that goes into the burst's mean."""
        own = variance_of_mean(memories, self.length)
        if self.count == 1:
            return own
        apart = np.abs(self._starts[:, None] - self._starts)[np.triu_indices(len(self._starts), 1)]
        across = covariance_of_means(memories, np.maximum(apart, self.length), self.length).mean(axis=0)
        return np.asarray((own + (self.count - 1) * across) / self.count)


def variance_of_mean(memories: FloatArray, count: int | IntArray) -> FloatArray:
    """The variance of the mean of `count` successive readings."""
    decay, rest = np.exp(-1 / memories), -np.expm1(-1 / memories)
    return np.asarray(((1 + decay) / rest + 2 * decay * np.expm1(-count / memories) / (count * rest**2)) / count)


def covariance_of_means(memories: FloatArray, apart: FloatArray, count: int) -> FloatArray:
    """Of two such means that start so far apart, as (..., memory). They are the same one, or do not overlap."""
    own = variance_of_mean(memories, count)
    adjacent = np.minimum((memories / count * -np.expm1(-count / memories)) ** 2, own)
    return np.where(apart[..., None] > 0, adjacent * np.exp(-np.maximum(apart[..., None] - count, 0) / memories), own)
