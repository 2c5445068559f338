"""The sources of noise. Each is defined here once: how to sample it, how to scale it, and its moments.

Signals are above dark, in the device's units, as (..., channel). A layer that is narrower than the device passes only
the first channels. To add a term, write its class, give `NoiseModel` a keyword for it, and list it in
`NoiseModel.terms`. Every sampler and every prediction then holds it, by the general route until a fast one lists it.
"""

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

import numpy as np

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.noise.drift import Drift
from hwnoise.core.noise.signal_path import SignalPath
from hwnoise.core.noise.structure import Structure

_DENSE_BELOW = 32  # entries for each one that is not zero: up to there, BLAS beats a sparse product


@dataclass(frozen=True, eq=False)
class Term:
    """One source of noise. `name` is its keyword in `NoiseModel`, and `intensity` that keyword's value."""

    name: str
    intensity: float
    _: KW_ONLY
    drift: Drift | None = None
    stream: int | None = None
    """The number of its random stream. None: the stream is keyed by `name`."""

    gaussian: ClassVar[bool] = False
    """Whether it is Gaussian, given the signal and the shared gain."""
    exact: ClassVar[bool] = False
    """Whether its mean is zero, and `variance` and `loadings` are its true second moments."""
    held: ClassVar[bool] = False
    """Whether it is drawn once for each setting of the drives, and not for each reading. Averaging then leaves it."""
    on_drive: ClassVar[bool] = False
    """Whether it is added to each channel's drive, and not to its signal."""

    @property
    def white(self) -> bool:
        return self.drift is None or not self.drift.slow_fraction

    @property
    def shared(self) -> bool:
        """Whether it correlates channels."""
        return False

    @property
    def power(self) -> int | None:
        """Its variance is proportional to this power of the signal's size. None: to no power."""
        return None

    def sources(self, channels: int) -> int:
        """How many unit Gaussians one reading takes."""
        return channels

    def sample(self, signal: FloatArray, draws: FloatArray) -> FloatArray:
        """What it adds, for unit Gaussians (..., source) that already have its drift."""
        return np.sqrt(self.variance(signal)) * draws

    def variance(self, signal: FloatArray) -> FloatArray:
        raise NotImplementedError

    def loadings(self, signal: FloatArray, weights: FloatArray) -> FloatArray:
        """What one deviation of each source adds to `signal @ weights`, as (..., source, output)."""
        return np.sqrt(self.variance(signal))[..., None] * weights

    def scaled(self, factor: float) -> Any:
        """The value of its keyword that gives `factor` times the variance."""
        return factor * self.intensity


@dataclass(frozen=True, eq=False)
class OwnNoise(Term):
    """Gaussian noise that each channel has for itself. `profile` holds each channel's factor on the variance."""

    profile: FloatArray | None = None
    gaussian = exact = True
    variance_per_intensity: ClassVar[float] = 2.0

    def level(self, channels: int) -> FloatArray:
        """Each channel's variance at a signal of 1, given a shared gain of 1."""
        profile = np.ones(()) if self.profile is None else self.profile
        variance = self.variance_per_intensity * self.intensity
        return np.full(channels, variance * (profile[:channels] if profile.ndim else profile))

    def variance(self, signal: FloatArray) -> FloatArray:
        return np.asarray(self.level(signal.shape[-1]) * np.abs(signal) ** (self.power or 0))


class OwnOffset(OwnNoise):
    """√(2 D_A^U) v_i."""

    power = 0


class ShotNoise(OwnNoise):
    """√(shot |x_i|) w_i: Poisson noise, where the counts are many."""

    power, variance_per_intensity = 1, 1.0


@dataclass(frozen=True, eq=False)
class OwnGain(OwnNoise):
    """x_i g √(2 D_M^U) u_i. It multiplies the shared gain g, so `sample` takes x_i g as its signal."""

    shared_gain_variance: float | FloatArray = 0.0
    power = 2

    def sample(self, signal: FloatArray, draws: FloatArray) -> FloatArray:
        return np.sqrt(self.level(signal.shape[-1])) * signal * draws

    def variance(self, signal: FloatArray) -> FloatArray:
        shared = np.atleast_1d(self.shared_gain_variance)[: signal.shape[-1]]
        return np.asarray((1 + shared) * super().variance(signal))


@dataclass(frozen=True, eq=False)
class Mixed(Term):
    """Gaussian sources z that reach the channels through a matrix L. It adds L z, or x · (L z) if `power` is 2."""

    by_channel: FloatArray | None = None
    """The loadings of its one source. None: 1 in each channel."""
    gaussian = exact = shared = True
    _matrices: dict[int, Any] = field(default_factory=dict, init=False, repr=False)

    def _mixing(self, channels: int) -> Any:
        """L as (channel, source), dense or sparse."""
        return math.sqrt(2 * self.intensity) * self.reach(channels)[:, None]

    def reach(self, channels: int) -> FloatArray:
        return np.ones(channels) if self.by_channel is None else self.by_channel[:channels]

    def mixing(self, channels: int) -> Any:
        if channels not in self._matrices:
            self._matrices[channels] = self._mixing(channels)
        return self._matrices[channels]

    def sources(self, channels: int) -> int:
        return int(self.mixing(channels).shape[1])

    def sample(self, signal: FloatArray, draws: FloatArray) -> FloatArray:
        mixing = self.mixing(signal.shape[-1]).astype(draws.dtype, copy=False)
        mixed = (draws.reshape(-1, draws.shape[-1]) @ mixing.T).reshape(*draws.shape[:-1], -1)
        return np.asarray(mixed * signal if self.power else mixed)

    def variance(self, signal: FloatArray) -> FloatArray:
        return np.asarray((self.mixing(signal.shape[-1]) ** 2).sum(axis=1) * signal ** (self.power or 0))

    def loadings(self, signal: FloatArray, weights: FloatArray) -> FloatArray:
        reached = np.moveaxis(signal[..., None] * weights if self.power else weights, -2, 0)
        found = self.mixing(len(reached)).T @ reached.reshape(len(reached), -1)
        return np.moveaxis(np.asarray(found).reshape(-1, *reached.shape[1:]), 0, -2)


class SharedOffset(Mixed):
    """√(2 D_A^C) v, the same in all channels."""

    power = 0


class SharedGain(Mixed):
    """x_i √(2 D_M^C) u, the same factor in all channels."""

    power = 2


class UnevenOffset(SharedOffset):
    """A shared offset that reaches each channel through its own loading."""


class UnevenGain(SharedGain):
    """A shared gain that reaches each channel through its own loading."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Structured(Mixed):
    """One entry of `NoiseModel.structure`."""

    part: Structure

    @property
    def power(self) -> int:
        return 2 * self.part.follows_signal

    def _mixing(self, channels: int) -> Any:
        matrix = self.part.mixing(channels)
        if channels < self.part.channels:
            matrix = matrix[:, np.union1d(matrix.indices, [0])]
        # Where a channel sums several sources, the rounding of BLAS would depend on how many shots come at once.
        dense = matrix.nnz <= channels and math.prod(matrix.shape) < _DENSE_BELOW * matrix.nnz
        return matrix.toarray() if dense else matrix

    def scaled(self, factor: float) -> Structure:
        return self.part.scaled(factor)


@dataclass(frozen=True, eq=False, kw_only=True)
class DriveNoise(Term):
    """√(2 D) z on each drive. It passes through the response, so its moments hold only to first order."""

    path: SignalPath
    feeds: IntArray | None
    on_drive = True

    @property
    def shared(self) -> bool:
        return self.path.mixes or (self.feeds is not None and len(np.unique(self.feeds)) < len(self.feeds))

    def sources(self, channels: int) -> int:
        return channels if self.feeds is None else int(self.feeds.max()) + 1

    def sample(self, signal: FloatArray, draws: FloatArray) -> FloatArray:
        return math.sqrt(2 * self.intensity) * (draws if self.feeds is None else draws[..., self.feeds])

    def _by_channel(self, signal: FloatArray, weights: FloatArray) -> FloatArray:
        return math.sqrt(2 * self.intensity) * self.path.pull(self.path.drive_for(signal), weights)

    def variance(self, signal: FloatArray) -> FloatArray:
        if not self.path.mixes:
            return self._by_channel(signal, np.ones((signal.shape[-1], 1)))[..., 0] ** 2
        rows, identity = signal.reshape(-1, signal.shape[-1]), np.eye(signal.shape[-1])
        return np.reshape([(self.loadings(row, identity) ** 2).sum(axis=0) for row in rows], signal.shape)

    def loadings(self, signal: FloatArray, weights: FloatArray) -> FloatArray:
        by_channel = self._by_channel(signal, weights)
        if self.feeds is None:
            return by_channel
        by_drive = np.zeros((*by_channel.shape[:-2], self.sources(len(self.feeds)), weights.shape[-1]))
        for channel, drive in enumerate(self.feeds):
            by_drive[..., drive, :] += by_channel[..., channel, :]
        return by_drive


FIVE_TERMS = (OwnOffset, SharedOffset, OwnGain, SharedGain, ShotNoise)
