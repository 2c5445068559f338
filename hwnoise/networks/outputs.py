"""What a network puts out under noise."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, IntArray, finite_array, real_array
from hwnoise.core.calibration import Calibration, noise_of
from hwnoise.core.errors import InputError
from hwnoise.core.estimate import Z_95, Estimate
from hwnoise.core.noise.model import NoiseModel

Method = Literal["exact", "moments", "sampled", "measured"]


class Votes(NamedTuple):
    shares: FloatArray
    """How often each output is the largest, as (sample, output)."""
    shots: float
    """How many independent shots for each sample the shares are worth."""


@dataclass(frozen=True)
class Distribution:
    """The outputs under one noise model whose terms are all known."""

    mean: FloatArray
    variance: FloatArray | None
    votes: Callable[[], Votes]
    method: Method
    clipped: float

    def known_variance(self) -> FloatArray:
        if self.variance is None:
            raise InputError("one repeat gives no variance: ask for at least 2")
        return self.variance

    def squared_errors(self, wanted: FloatArray) -> FloatArray:
        """Each sample's mean over shots and outputs."""
        # A sampled mean is itself noisy, so it already holds one shot's share of the variance.
        share = 1 - 1 / self.votes().shots if self.method in ("sampled", "measured") else 1.0
        return np.asarray(
            np.mean((self.mean - wanted) ** 2 + (share * self.known_variance() if share else 0.0), axis=1)
        )


class Reruns(NamedTuple):
    """The same job under another model. All models meet the same random numbers, so their differences are precise."""

    variance: Callable[[NoiseModel], FloatArray]
    votes: Callable[[NoiseModel], Votes]


class Bounds(NamedTuple):
    low: FloatArray
    high: FloatArray


class Outputs:
    """The result of `predict` and `simulate`.

    `reruns` are made only when an interval is asked for, and only for a `Calibration` or an unknown split.
    """

    def __init__(
        self,
        distribution: Distribution,
        noise: NoiseModel | Calibration | None = None,
        reruns: Reruns | None = None,
    ) -> None:
        if not all(np.isfinite(part).all() for part in (distribution.mean, distribution.variance) if part is not None):
            raise InputError("the outputs overflow: the weights, x or the noise are far too large")
        self._distribution, self._noise = distribution, noise
        self._reruns = Reruns(functools.cache(reruns.variance), functools.cache(reruns.votes)) if reruns else None
        self.mean = distribution.mean
        """(sample, output)."""
        self.method = distribution.method
        self.clipped = distribution.clipped
        """The fraction of analog values that met an end of the span or of the detector's range."""

    @property
    def exact(self) -> bool:
        """Whether `mean` and `variance` are the model's closed form, with nothing approximated, sampled or unknown."""
        return self.method == "exact" and (self._noise is None or noise_of(self._noise).split_known)

    @property
    def variance(self) -> FloatArray:
        """Of one shot, as (sample, output); with ddof=1 where it was sampled."""
        return self._distribution.known_variance()

    def variance_bounds(self) -> Bounds:
        """How far the calibration's 95% uncertainty and an unknown split let `variance` move."""
        below, above = self._reach(lambda reruns, model: reruns.variance(model), 0.0)
        return Bounds(np.maximum(self.variance - below, 0.0), self.variance + above)

    def accuracy(self, labels: ArrayLike) -> Estimate:
        """The fraction of shots whose largest output is the label, on these samples.

        The interval holds the error of sampling or integration, the calibration's uncertainty, and an unknown split.
        """
        chosen = (np.arange(len(self.mean)), checked_labels(labels, *self.mean.shape))
        shares, shots = self._distribution.votes()
        right = shares[chosen]
        value = float(right.mean())
        # One shot cannot show which samples are in doubt, so all count as equally so.
        spread = np.mean(right * (1 - right)) / (shots - 1) if shots > 1 else value * (1 - value)
        error = max(Z_95 * math.sqrt(spread / len(right)), 3 / (shots * len(right)))
        below, above = self._reach(lambda reruns, model: reruns.votes(model).shares[chosen].mean(keepdims=True), error)
        return Estimate(value, max(value - below.item(), 0.0), min(value + above.item(), 1.0))

    def rms_error(self, wanted: ArrayLike) -> float:
        """Of one shot against `wanted` (sample, output), such as the outputs without noise. It includes any bias."""
        reference = finite_array(wanted, "wanted")
        if reference.shape[:1] != self.mean.shape[:1] or reference.size != self.mean.size:
            raise InputError(f"wanted must have the outputs' shape {self.mean.shape}, not {reference.shape}")
        return math.sqrt(self._distribution.squared_errors(reference.reshape(self.mean.shape)).mean())

    def _reach(
        self, measure: Callable[[Reruns, NoiseModel], FloatArray], error: float
    ) -> tuple[FloatArray, FloatArray]:
        """How far below and above its value the interval of a measure ends."""
        noise, reruns = self._noise, self._reruns
        axes = noise.error_axes() if isinstance(noise, Calibration) else []
        if noise is None or reruns is None or (not axes and noise_of(noise).split_known):
            return np.array(error), np.array(error)
        extremes = noise_of(noise).extremes()
        centre = measure(reruns, extremes[0])
        belows, aboves = [], []
        for index, extreme in enumerate(extremes):
            value = measure(reruns, extreme)
            below = above = np.full_like(value, error**2)
            for ends in axes:
                changes = np.array([measure(reruns, end.extremes()[index]) - value for end in ends])
                below, above = below + changes.min(axis=0, initial=0) ** 2, above + changes.max(axis=0, initial=0) ** 2
            belows.append(centre - value + np.sqrt(below))
            aboves.append(value - centre + np.sqrt(above))
        return np.max(belows, axis=0), np.max(aboves, axis=0)

    def __repr__(self) -> str:
        clipped = f", {100 * self.clipped:.2g}% of analog values clipped" if self.clipped else ""
        return f"Outputs({len(self.mean)} samples × {self.mean.shape[1]} outputs, {self.method}{clipped})"


def percent(fraction: Estimate) -> Estimate:
    return Estimate(100 * fraction.value, 100 * fraction.low, 100 * fraction.high, "%")


def checked_labels(labels: ArrayLike, samples: int, outputs: int) -> IntArray:
    """One class number for each sample."""
    given = real_array(labels, "labels", ["sample"])
    if len(given) != samples:
        raise InputError(f"there are {len(given)} labels for {samples} samples")
    if outputs < 2:
        raise InputError("classes need one output each, but the network has only one")
    known = np.isin(given, np.arange(outputs))
    if not known.all():
        raise InputError(f"labels must be whole numbers from 0 to {outputs - 1}, not {given[~known][0]}")
    return given.astype(np.int64)


class Tally:
    """Running statistics of shots, in memory that does not grow with them. Threads may add different samples."""

    def __init__(self, samples: int, outputs: int) -> None:
        self._shots = np.zeros((samples, 1))
        self._mean, self._scatter, self._wins = np.zeros((3, samples, outputs))
        self._parts = self._shots, self._mean, self._scatter, self._wins

    def add(self, samples: slice, shots: FloatArray) -> None:
        """Shots as (sample, repeat, output)."""
        _count(np.ascontiguousarray(shots), *(part[samples] for part in self._parts))

    def votes(self) -> Votes:
        return Votes(self._wins / self._shots, float(self._shots.min()))

    def distribution(self, clipped: float) -> Distribution:
        variance = np.maximum(self._scatter, 0.0) / (self._shots - 1) if self._shots.min() > 1 else None
        return Distribution(self._mean, variance, self.votes, "sampled", clipped)


@njit(cache=True, nogil=True, error_model="numpy")
def _count(shots: FloatArray, counts: FloatArray, mean: FloatArray, scatter: FloatArray, wins: FloatArray) -> None:
    """Sums are taken about the first shot, so that faint noise on a large output is not lost in rounding."""
    samples, repeats, outputs = shots.shape
    sums, squares = np.empty(outputs), np.empty(outputs)
    for sample in range(samples):
        rows = shots[sample]
        for output in range(outputs):
            sums[output] = squares[output] = 0.0
        for repeat in range(repeats):
            winner, top = 0, rows[repeat, 0]
            for output in range(outputs):
                value = rows[repeat, output]
                winner, top = (output if value > top else winner), (value if value > top else top)
                change = np.float64(value - rows[0, output])
                sums[output] += change
                squares[output] += change * change
            wins[sample, winner] += 1
        earlier = counts[sample, 0]
        share = repeats / (earlier + repeats)
        for output in range(outputs):
            drift = sums[output] / repeats
            step = rows[0, output] + drift - mean[sample, output]
            scatter[sample, output] += squares[output] - repeats * drift * drift + step * step * earlier * share
            mean[sample, output] += step * share
        counts[sample, 0] += repeats
