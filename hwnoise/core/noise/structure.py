"""Noise that some channels share, beyond the offset and the gain that all of them share.

Each kind is a mixing matrix L, as (channel, source). With independent unit Gaussians z, new at each shot, it adds
L z to the readings, or x · (L z) if it follows the signal x.
"""

import math
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from hwnoise.core.errors import InputError
from hwnoise.core.noise.drift import Drift
from hwnoise.core.settings import Floats, Integers, NonNegative, Settings

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class SharedNoise(Settings):
    follows_signal: bool = False
    drift: Drift | None = None

    @property
    def channels(self) -> int:
        raise NotImplementedError

    def mixing(self, channels: int | None = None) -> "csr_array[np.float64]":
        """L, or its rows for the first `channels`."""
        raise NotImplementedError

    def scaled(self, factor: float) -> Self:
        """With `factor` times the variance."""
        return self.replace(**{name: factor * value for name, value in self if name in ("intensity", "intensities")})


class Mode(SharedNoise):
    """One source of intensity D that reaches each channel through its loading: Cov = 2 D l l'."""

    kind: Literal["mode"] = "mode"
    intensity: NonNegative
    loadings: Floats

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.loadings.ndim != 1:
            raise InputError(f"loadings must have the shape (channel,), not {self.loadings.shape}")
        return self

    @property
    def channels(self) -> int:
        return self.loadings.size

    def mixing(self, channels: int | None = None) -> "csr_array[np.float64]":
        from scipy.sparse import csr_array

        return csr_array(np.asarray(math.sqrt(2 * self.intensity) * self.loadings[:channels, None], np.float64))


class Groups(SharedNoise):
    """One source for each group. `labels` gives each channel's group, or -1; `intensities` gives each group's D."""

    kind: Literal["groups"] = "groups"
    labels: Integers
    intensities: Floats

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.intensities.shape != (self.labels.max() + 1,) or self.labels.min() < -1:
            raise InputError("labels must count groups from 0 (-1 for none), with one of the intensities for each")
        if self.intensities.min() < 0:
            raise InputError("the intensities of groups cannot be negative")
        return self

    @property
    def channels(self) -> int:
        return self.labels.size

    def mixing(self, channels: int | None = None) -> "csr_array[np.float64]":
        from scipy.sparse import csr_array

        labels = self.labels[:channels]
        members = np.flatnonzero(labels >= 0)
        weights = np.sqrt(2 * self.intensities[labels[members]], dtype=np.float64)
        return csr_array((weights, (members, labels[members])), shape=(labels.size, self.intensities.size))


class Neighbours(SharedNoise):
    """White noise blurred by `kernel` over a line or a 2-D `grid` of channels, and scaled to intensity D in each."""

    kind: Literal["neighbours"] = "neighbours"
    intensity: NonNegative
    grid: tuple[PositiveInt, ...]
    kernel: Floats

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.grid) not in (1, 2) or self.kernel.ndim != len(self.grid):
            raise InputError(f"grid {self.grid} and kernel {self.kernel.shape} must both have one axis, or both two")
        if not self.kernel.any():
            raise InputError("the kernel is all zero")
        return self

    @property
    def channels(self) -> int:
        return math.prod(self.grid)

    def mixing(self, channels: int | None = None) -> "csr_array[np.float64]":
        from scipy.sparse import csr_array

        # Sources reach past the edges, so that edge channels are as noisy as the rest.
        padded, count = np.add(self.grid, self.kernel.shape) - 1, min(channels or self.channels, self.channels)
        corners = np.ravel_multi_index(np.unravel_index(np.arange(count), self.grid), padded)
        taps = np.nonzero(self.kernel)
        weights = self.kernel[taps].astype(np.float64) * math.sqrt(2 * self.intensity) / np.linalg.norm(self.kernel)
        columns = np.add.outer(corners, np.ravel_multi_index(taps, padded))
        entries = (np.tile(weights, count), columns.ravel(), np.arange(count + 1) * weights.size)
        return csr_array(entries, shape=(count, int(padded.prod())))


Structure = Annotated[Mode | Groups | Neighbours, Field(discriminator="kind")]
