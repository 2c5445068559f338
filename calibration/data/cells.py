"""Summaries of each cell: one channel in one burst. Arrays are (burst, channel)."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hwnoise.calibration.data.bursts import Repeats, for_each
from hwnoise.calibration.data.kernels import add_extent, add_spread, project
from hwnoise.core.arrays import BoolArray, FloatArray, IntArray
from hwnoise.core.noise.detector import Balanced, Compression

if TYPE_CHECKING:
    from scipy.sparse import csr_array


_KEPT_SHOTS, _LEAST_KEPT_SHOTS = 1 << 21, 1 << 12
_NOTABLE_TAILS = 0.1  # of a variance's error
_MOST_SHRUNK = 2.5  # standard errors
_UNLIT = 3.0  # the squared signal over its squared error, under which most of it is error
_LEAST_FOR_UNLIT = 8  # repeats, from which a burst knows its own error


@dataclass(frozen=True)
class Moments:
    """A cell that holds NaN or infinity is not `finite`, and has 0 for its mean and spreads."""

    mean: FloatArray
    variance: FloatArray
    step_variance: FloatArray
    """Half the mean squared difference of successive readings: the variance without slow drift."""
    mean_deviation: FloatArray
    lowest: FloatArray
    highest: FloatArray
    ties: IntArray
    """How often the lowest and the highest reading come, as (burst, 2, channel)."""
    finite: BoolArray


def moments_of(bursts: Sequence[Repeats]) -> Moments:
    shape = (len(bursts), bursts[0].readings.shape[1])
    mean, variance, step_variance, mean_deviation = (np.zeros(shape) for _ in range(4))
    lowest, highest, finite = np.full(shape, np.inf), np.full(shape, -np.inf), np.empty(shape, bool)

    ties = np.zeros((shape[0], 2, shape[1]), np.int32)

    def summarize(index: int, burst: Repeats) -> None:
        for _, block in burst.blocks():
            add_extent(block, mean[index], lowest[index], highest[index])
        finite[index] = np.isfinite(mean[index])
        # Rounding in the sum must not give a constant cell a variance.
        mean[index] = np.where(finite[index], np.clip(mean[index] / len(burst), lowest[index], highest[index]), 0.0)
        sums, ends = np.zeros((3, shape[1])), np.array([lowest[index], highest[index]])
        for first, block in burst.blocks():
            if not first:
                previous = block[0].astype(np.float64)
            add_spread(block, mean[index], ends, previous, sums, ties[index])
        sums[:, ~finite[index]] = 0.0
        dof = max(len(burst) - 1, 1)
        variance[index], mean_deviation[index], step_variance[index] = sums / [[dof], [len(burst)], [2 * dof]]

    for_each(bursts, summarize)
    return Moments(mean, variance, step_variance, mean_deviation, lowest, highest, ties, finite)


@dataclass(frozen=True)
class Cells:
    """What the likelihood needs."""

    bursts: Sequence[Repeats]
    mean: FloatArray
    variance: FloatArray
    signal: FloatArray
    """The clean signal above dark."""
    usable: BoolArray
    signal_doubt: FloatArray | None = None
    """Where `signal` is a posterior mean, the posterior variance."""
    gain_loading: FloatArray | None = None
    """There too, what the shared gain multiplies, given the measured mean."""
    gain_residue: FloatArray | None = None
    """And what that leaves of the squared signal."""
    slope: FloatArray | None = None
    """Of the response, at the cell's drive."""
    crosstalk: "csr_array[np.float64] | None" = None
    """As (to, from). It takes a drive's noise to other channels."""
    lit_jitter: float = 0.0
    """Added to `jitter` outside the dark."""
    dark_jitter: float = 0.0
    """And in it."""
    balanced: Balanced | None = None
    compression: Compression | None = None
    few_photons: bool = False
    """Whether photons are so few that a cell's variance rises with the error of its mean, as with its signal."""
    counted: FloatArray | None = None
    """Where readings are photon counts: each cell's mean with its dark counts. That is then the `light`, which
    makes the cell's expected variance exact, given its mean."""
    photon_skew: float = 1.0
    """With `few_photons`: κ₃ over shot · κ₂, which is how much faster the variance rises with that error."""
    fourth_cumulant: tuple[float, float] = (0.0, 0.0)
    """As a + b · variance. It makes a cell's variance less sure than a Gaussian's."""

    @property
    def exact_means(self) -> bool:
        """Whether the noise in a cell's mean does not simply blur its signal, as the usual corrections assume."""
        return self.few_photons or self.balanced is not None

    def light(self, rows: slice) -> FloatArray:
        """What the shot term multiplies: |signal|, unless the detector counts, is balanced or compresses."""
        if self.balanced:
            return self.balanced.light_at(self.signal[rows]) * ~self.is_dark[rows, None]
        size = np.abs((self.signal if self.counted is None else self.counted)[rows])
        return self.compression.shot_carrier(size) if self.compression else size

    def headroom(self, rows: slice) -> FloatArray | float:
        """The factor by which compression flattens multiplicative noise."""
        return self.compression.headroom(self.signal[rows]) if self.compression else 1.0

    @property
    def channels(self) -> int:
        return int(self.mean.shape[1])

    @cached_property
    def repeats(self) -> FloatArray:
        return np.array([len(burst) for burst in self.bursts], np.float64)

    @cached_property
    def dof(self) -> FloatArray:
        return self.repeats - 1

    @cached_property
    def is_dark(self) -> BoolArray:
        return np.array([burst.is_dark for burst in self.bursts])

    @cached_property
    def live(self) -> BoolArray:
        """The channels that are usable in some burst."""
        return np.asarray(self.usable.any(axis=0))

    @cached_property
    def jitter(self) -> FloatArray:
        """A tiny variance (burst, 1) added to both model and data, so that a term can be exactly zero.

        It is large where tails are heavy, to give a burst the weight that its variance deserves.
        """
        typical = np.einsum("bc,bc->b", self.variance, self.usable) / np.maximum(self.usable.sum(axis=1), 1)
        least = typical[typical > 0].min() if typical.any() else 1.0
        # A variance v errs by (2 v² + κ₄) / n, and the likelihood takes that to be 2 (v + jitter)² / n.
        heavy = np.sqrt(typical**2 + (self.fourth_cumulant[0] + self.fourth_cumulant[1] * typical) / 2) - typical
        heavy *= heavy > _NOTABLE_TAILS * typical
        added = heavy + np.where(self.is_dark, self.dark_jitter, self.lit_jitter)
        return np.asarray(1e-8 * np.maximum(typical, least) + added)[:, None]

    @property
    def kept_shots(self) -> int:
        """How many of each burst's first shots are kept as series in time."""
        return max(_KEPT_SHOTS // len(self.bursts), _LEAST_KEPT_SHOTS)

    def without(self, excluded: BoolArray) -> "Cells":
        return replace(self, usable=self.usable & ~excluded)

    def some_channels(self, values: int) -> IntArray:
        """Usable channels, spread evenly, that hold about this many readings."""
        live = np.flatnonzero(self.live)
        count = int(np.clip(values // self.repeats.sum(), 8, None))
        return live if count >= live.size else live[np.linspace(0, live.size - 1, count).astype(np.int64)]

    def narrowed(self, channels: IntArray) -> "Cells":
        """A copy that holds only these channels; or these cells themselves, if the copy would be large."""
        if len(channels) == self.channels or self.repeats.max() > self.kept_shots:
            return self
        bursts = [replace(burst, readings=burst.take(channels), patch=None) for burst in self.bursts]
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        taken: dict[str, Any] = {
            name: array.take(channels, axis=1) for name, array in arrays.items() if isinstance(array, np.ndarray)
        }
        return replace(self, bursts=bursts, **taken)

    def scatter_times(self, rows: slice, vectors: FloatArray, shots: int) -> tuple[list[FloatArray], FloatArray]:
        """For vectors (burst, column, channel): the first shots' projections (shot, column), and scatter times them."""
        bursts, mean, usable = self.bursts[rows], self.mean[rows], self.usable[rows]
        vectors = np.ascontiguousarray(vectors)
        series: list[FloatArray] = [np.empty((min(len(burst), shots), vectors.shape[1])) for burst in bursts]
        products = np.zeros_like(vectors)

        def apply(index: int, burst: Repeats) -> None:
            scratch = np.empty((4, self.channels))  # for a camera, allocating it takes longer than a block does
            for first, block in burst.blocks():
                kept = series[index][first:]
                project(block, mean[index], usable[index], vectors[index], kept, products[index], scratch)

        if vectors.shape[1]:
            for_each(bursts, apply, vectors.shape[1])
        products /= np.maximum(self.dof[rows], 1)[:, None, None]
        return series, products


def shrunk(values: FloatArray, error_variance: FloatArray, known: BoolArray) -> FloatArray:
    """Each channel's value, moved to the common one as far as the spread between channels is only noise."""
    measured, errors = values[known], error_variance[known]
    # Weighted by precision (DerSimonian and Laird), or one noisy channel would set the level of all the quiet ones.
    weights = errors.min() / errors if errors.all() else np.ones(errors.size)
    common, total = np.average(measured, weights=weights), weights.sum()
    excess = weights @ ((measured - common) ** 2 - errors * (1 - weights / total))
    spread = max(excess, 0.0) / max(total - weights @ weights / total, np.finfo(np.float64).tiny ** 0.25)
    trust = np.divide(spread, spread + error_variance, out=np.ones_like(error_variance), where=error_variance > 0)
    # A channel that is truly far off moves no further than its own error allows (Efron and Morris).
    reach = _MOST_SHRUNK * np.sqrt(error_variance)
    return np.where(known, np.clip(common + trust * (values - common), values - reach, values + reach), common)


def cells_of(bursts: Sequence[Repeats], moments: Moments, dark: FloatArray, *, few_photons: bool = False) -> Cells:
    signal = moments.mean - dark
    signal[~moments.finite] = 0.0
    repeats = np.array([len(burst) for burst in bursts])
    # A burst that cannot be told from dark is dark: noise in its mean would pass for signal.
    error = moments.variance.sum(axis=1) / repeats
    dark_error = max((error[index] for index, burst in enumerate(bursts) if burst.is_dark), default=0.0)
    unlit = np.einsum("bc,bc->b", signal, signal) < _UNLIT * (error + dark_error)
    unlit &= (repeats >= _LEAST_FOR_UNLIT) & (not few_photons)
    signal[unlit | [burst.is_dark for burst in bursts]] = 0.0
    usable = moments.finite & (repeats > 1)[:, None]
    return Cells(bursts, moments.mean, moments.variance, signal, usable, few_photons=few_photons)
