"""What a network puts out under noise."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, IntArray, finite_array, real_array
from hwnoise.core.errors import InputError
from hwnoise.core.estimate import Z_95, Estimate
from hwnoise.networks.sites.selection import Selection
from hwnoise.networks.uncertainty import Case, Variants, reach

Method = Literal["exact", "moments", "sampled", "measured"]
_PASSES = 2  # of the run that an interval is for. A longer one averages more of a drift, but lets it grow further


class Votes(NamedTuple):
    shares: FloatArray
    """How often each output is the largest, as (sample, output)."""
    shots: int
    """For each sample."""
    samples: slice = slice(None)
    """Which samples were taken."""

    def standard_error(self, right: FloatArray) -> float:
        """Of the mean of `right`, which holds one share for each sample."""
        # One shot cannot show which samples are in doubt, so all count as equally so.
        spread = (
            np.mean(right * (1 - right)) / (self.shots - 1) if self.shots > 1 else right.mean() * (1 - right.mean())
        )
        return math.sqrt(spread / len(right))

    def right(self, classes: IntArray) -> FloatArray:
        return np.asarray(self.shares[np.arange(len(self.shares)), classes[self.samples]])


@dataclass(frozen=True)
class Distribution:
    """The outputs under models whose terms are all known."""

    mean: FloatArray
    variance: FloatArray | None
    votes: Callable[[], Votes]
    method: Method
    clipped: float
    repeats: float = math.inf
    """How many shots `mean` and `variance` come from."""

    def __post_init__(self) -> None:
        if not all(np.isfinite(part).all() for part in (self.mean, self.variance) if part is not None):
            raise InputError("the outputs overflow: the weights, x or the noise are far too large")

    def known_variance(self) -> FloatArray:
        if self.variance is None:
            raise InputError("one repeat gives no variance: ask for at least 2")
        return self.variance

    def squared_errors(self, wanted: FloatArray) -> FloatArray:
        """Each sample's mean over shots and outputs."""
        # A sampled mean is itself noisy, so it already holds one shot's share of the variance.
        share = 1 - 1 / self.repeats
        return np.asarray(
            np.mean((self.mean - wanted) ** 2 + (share * self.known_variance() if share else 0.0), axis=1)
        )


class Reruns(NamedTuple):
    """The same job under other models, by site. All meet the same random numbers, so their differences are precise."""

    variance: Callable[[Mapping[str, Any]], FloatArray]
    votes: Callable[[Mapping[str, Any]], Votes]
    readings: int = 0
    """How many readings one pass over the samples takes on a device. 0: one for each sample."""


class Bounds(NamedTuple):
    low: FloatArray
    high: FloatArray


class Outputs:
    """The result of `predict` and `simulate`.

    `reruns` are made only when an interval is asked for, and only for a `Calibration` or an unknown split.
    """

    def __init__(self, distribution: Distribution | None, selection: Selection, reruns: Reruns | None = None) -> None:
        self._given, self._reruns, self._variants = distribution, reruns, Variants(selection.hardware if reruns else {})
        self._hardware = selection.hardware
        self.sites, self.left_clean = tuple(selection.hardware), selection.left_clean
        """The names of the sites that were analog, and of the marked ones that were not."""

    @property
    def _distribution(self) -> Distribution:
        assert self._given is not None
        return self._given

    @functools.cached_property
    def _votes(self) -> Votes:
        return self._distribution.votes()

    @property
    def mean(self) -> FloatArray:
        """(sample, output)."""
        return self._distribution.mean

    @property
    def variance(self) -> FloatArray:
        """Of one shot, as (sample, output); with ddof=1 where it was sampled."""
        return self._distribution.known_variance()

    @property
    def method(self) -> Method:
        return self._distribution.method

    @property
    def clipped(self) -> float:
        """The fraction of analog values that met an end of the span or of the detector's range."""
        return self._distribution.clipped

    @property
    def exact(self) -> bool:
        """Whether `mean` and `variance` are the model's closed form, with nothing approximated, sampled or unknown."""
        return self.method == "exact" and len(self._variants.cases) < 2

    @functools.cached_property
    def _variances(self) -> list[Case[FloatArray]]:
        return self._variants.measured(self._reruns.variance) if self._reruns else []

    @functools.cached_property
    def _other_votes(self) -> list[Case[Votes]]:
        if self._reruns is None:
            return []
        readings = _PASSES * (self._reruns.readings or len(self._votes.shares))
        return Variants(self._hardware, readings).measured(self._reruns.votes)

    def variance_bounds(self) -> Bounds:
        """How far the calibration's 95% uncertainty and an unknown split let `variance` move."""
        below, above = reach(self._variances, np.asarray, 0.0)
        return Bounds(np.maximum(self.variance - below, 0.0), self.variance + above)

    def accuracy(self, labels: ArrayLike) -> Estimate:
        """The fraction of shots whose largest output is the label, on these samples.

        The interval holds the error of sampling, the calibration's uncertainty, whatever else the data leave open,
        and how slow drift differs from run to run.
        """
        classes = checked_labels(labels, *self._votes.shares.shape)
        right = self._votes.right(classes)
        value = float(right.mean())
        error = max(Z_95 * self._votes.standard_error(right), 3 / (self._votes.shots * len(right)))
        below, above = reach(self._other_votes, lambda votes: votes.right(classes).mean(keepdims=True), error)
        return Estimate(value, max(value - below.item(), 0.0), min(value + above.item(), 1.0))

    def rms_error(self, wanted: ArrayLike) -> float:
        """Of one shot against `wanted` (sample, output), such as the outputs without noise. It includes any bias."""
        reference = finite_array(wanted, "wanted")
        if reference.shape[:1] != self.mean.shape[:1] or reference.size != self.mean.size:
            raise InputError(f"wanted must have the outputs' shape {self.mean.shape}, not {reference.shape}")
        return math.sqrt(self._distribution.squared_errors(reference.reshape(self.mean.shape)).mean())

    def __repr__(self) -> str:
        notes = [f"{len(self.mean)} samples × {self.mean.shape[1]} outputs", self.method]
        notes += [f"{100 * self.clipped:.2g}% of analog values clipped"] if self.clipped else []
        notes += [f"left clean: {', '.join(self.left_clean)}"] if self.left_clean else []
        return f"Outputs({', '.join(notes)})"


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


def checked_error(standard_error: float | None) -> float | None:
    if standard_error is not None and not 1e-5 <= finite_array(standard_error, "standard_error", []) <= 0.1:
        raise InputError(
            "the standard error is a fraction from 0.00001 to 0.1, such as 0.001 for a tenth of a point, "
            f"not {standard_error}"
        )
    return standard_error
