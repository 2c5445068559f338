"""What a calibration missed on patterns that it had not fitted, as noise that lasts for one setting of the drives."""

import functools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import model_validator

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.core.noise.terms import Term
from hwnoise.core.settings import Floats, Settings

_POOL = 1 << 16


class Miss(Settings):
    """A Gaussian error of the signal x_i, with the standard deviation `sd`_i · `shape`(x_i).

    `shape` runs in straight lines between evenly spaced signals, from each channel's first end to its second.
    """

    sd: Floats
    """For each channel, in the device's units."""
    ends: Floats
    """As (2, channel)."""
    shape: Floats
    loadings: Floats | None = None
    """As (channel, source): the errors of two channels correlate by the product of their rows."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.sd.ndim != 1 or self.ends.shape != (2, self.sd.size) or self.shape.ndim != 1 or self.shape.size < 2:
            raise InputError("a miss needs sd as (channel,), ends as (2, channel), and a shape of two or more values")
        if self.sd.min() < 0 or self.shape.min() < 0 or np.any(self.ends[0] >= self.ends[1]):
            raise InputError("a miss needs rising ends, and its sd and shape cannot be negative")
        shared = np.zeros((self.channels, 1)) if self.loadings is None else self.loadings
        if shared.ndim != 2 or len(shared) != self.channels or (shared**2).sum(axis=1).max() > 1 + 1e-9:
            raise InputError("a miss needs loadings as (channel, source), with rows no longer than 1")
        return self

    @property
    def channels(self) -> int:
        return self.sd.size

    def sd_at(self, signal: FloatArray) -> FloatArray:
        """For the signals (..., channel) of the first channels."""
        from hwnoise.core.noise.interpolation import look_up_evenly

        count = signal.shape[-1]
        rows = np.require(signal, np.result_type(signal, np.float32), ["C", "W", "E"]).reshape(-1, count)
        out = np.empty_like(rows)
        low, high = self.ends[:, :count]
        look_up_evenly(rows, low.copy(), high - low, self.shape.copy(), self.sd[:count].copy(), out)
        return out.reshape(signal.shape)

    def scaled(self, factor: float) -> "Miss":
        """With `factor` times the variance."""
        return self.replace(sd=self.sd * math.sqrt(factor))


@dataclass(frozen=True, eq=False, kw_only=True)
class SettingError(Term):
    """A miss that is new each time the drives are set, as with hysteresis."""

    miss: Miss
    gaussian = exact = held = True

    @property
    def shared(self) -> bool:
        return self.miss.loadings is not None

    def _shares(self, channels: int) -> tuple[FloatArray, FloatArray]:
        """Each channel's loading on its own source, and on the shared ones."""
        shared = np.empty((channels, 0)) if self.miss.loadings is None else self.miss.loadings[:channels]
        return np.sqrt(np.maximum(1 - (shared**2).sum(axis=1), 0.0)), shared

    def sources(self, channels: int) -> int:
        return channels + int(self._shares(channels)[1].shape[1])

    def sample(self, signal: FloatArray, draws: FloatArray) -> FloatArray:
        channels, sd = signal.shape[-1], self.miss.sd_at(signal)
        if not self.shared:
            return np.multiply(sd, draws, out=sd)
        own, shared = (part.astype(draws.dtype) for part in self._shares(channels))
        unit = draws[..., :channels] * own
        # Not a matrix product: the rounding of BLAS depends on how many rows come at once.
        unit += np.einsum("...k,kc->...c", draws[..., channels:], np.ascontiguousarray(shared.T))
        return np.multiply(sd, unit, out=sd)

    def variance(self, signal: FloatArray) -> FloatArray:
        return self.miss.sd_at(signal) ** 2

    def loadings(self, signal: FloatArray, weights: FloatArray) -> FloatArray:
        own, shared = self._shares(signal.shape[-1])
        reached = self.miss.sd_at(signal)[..., None] * weights
        return np.concatenate([own[:, None] * reached, shared.T @ reached], axis=-2)

    def scaled(self, factor: float) -> Miss | None:
        return self.miss.scaled(factor) if factor else None


class PatternError(SettingError):
    """A miss that is the same whenever the same pattern is set, as with crosstalk that the model lacks.

    Its size is known but not its value, so each pattern's bits pick its draws.
    """

    def sample(self, signal: FloatArray, draws: FloatArray) -> FloatArray:
        odd, pool = _fixed_draws(signal.shape[-1])
        bits = np.ascontiguousarray(signal, np.float32).view(np.uint32)
        key = np.einsum("...c,c->...", bits, odd)[..., None]
        key = (key ^ key >> np.uint64(29)) * odd[0]
        first, stride = (key >> np.uint64(48)).astype(np.uint16), (key >> np.uint64(32)).astype(np.uint16) | 1
        picked = first + stride * np.arange(draws.shape[-1]).astype(np.uint16)  # wraps around the pool
        return super().sample(signal, pool.take(picked).astype(draws.dtype, copy=False))


@functools.lru_cache(maxsize=8)
def _fixed_draws(channels: int) -> tuple[np.ndarray, FloatArray]:
    """An odd multiplier for each channel, and a pool of unit Gaussians with a mean of exactly zero."""
    rng = np.random.default_rng(0)
    half = rng.standard_normal(_POOL // 2)
    pool = rng.permutation(np.concatenate([half, -half]) / np.sqrt(np.mean(half**2))).astype(np.float32)
    return rng.integers(1 << 64, size=channels, dtype=np.uint64) | np.uint64(1), pool
