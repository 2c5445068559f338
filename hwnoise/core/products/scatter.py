"""How measured products scatter about their linear map: covariance, growth with the signal, tails and drift."""

import functools
import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.core.noise.drift import Drift
from hwnoise.core.settings import Floats, NonNegative, Settings

GrowthName = Literal["shot", "own_gain", "read", "light", "shared_gain", "all_with_signal", "all_with_power"]
TAIL_SCALES = 2.0 ** (np.arange(-12, 15) / 2)
_LEAST_EIGENVALUE = 1e-12  # of a correlation matrix: below it there is only rounding


@dataclass(frozen=True)
class Load:
    """What the noise of each row can grow with. Each term adds its size times one of these to the covariance."""

    signal: FloatArray
    """As (row, output). The term "shared_gain" adds its outer product."""
    own: dict[GrowthName, FloatArray]
    """As (row, output): on the diagonal."""
    together: dict[GrowthName, FloatArray]
    """As (row,): a factor on the outline."""

    @classmethod
    def of(cls, signal: FloatArray, inputs: FloatArray | None) -> "Load":
        size, power = np.abs(signal), signal**2
        own: dict[GrowthName, FloatArray] = {"shot": size, "own_gain": power}
        if inputs is not None:
            own["read"] = np.broadcast_to(np.einsum("ij,ij->i", inputs, inputs)[:, None], signal.shape)
            own["light"] = np.broadcast_to(np.abs(inputs).sum(axis=1, keepdims=True), signal.shape)
        return cls(signal, own, {"all_with_signal": size.mean(axis=1), "all_with_power": power.mean(axis=1)})


class Whitening:
    """The linear map that gives noise of this covariance unit variance and no correlation, and turns it least."""

    def __init__(self, covariance: FloatArray) -> None:
        variances = np.diag(covariance)
        self.deviations = np.sqrt(np.where(variances > 0, variances, variances.max() or 1.0))
        values, axes = np.linalg.eigh(covariance / np.outer(self.deviations, self.deviations))
        self.eigenvalues, self.axes = np.maximum(values[::-1], _LEAST_EIGENVALUE), axes[:, ::-1]
        """Of the correlation matrix, from the largest down."""
        self.forward = (self.axes / np.sqrt(self.eigenvalues)) @ self.axes.T / self.deviations[:, None]
        self.back = (self.axes * np.sqrt(self.eigenvalues)) @ self.axes.T * self.deviations


class Tails(Settings):
    """Heavy tails, as Gaussian noise whose size is itself drawn for each row, from `TAIL_SCALES`."""

    shares: Floats
    """How often each direction has each size, as (direction, size)."""
    principal: bool
    """Whether the directions are the principal axes. If not, they are the whitened outputs."""
    shared: bool
    """Whether all directions of a row are large together."""

    @property
    def scales(self) -> FloatArray:
        """As (direction, size), so that each direction keeps its variance."""
        return np.asarray(TAIL_SCALES / np.sqrt(self.shares @ TAIL_SCALES**2)[:, None])

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> FloatArray:
        """Factors as (*shape, direction)."""
        common = rng.random(shape)
        factors = [
            scales[np.searchsorted(np.cumsum(shares)[:-1], common if self.shared else rng.random(shape))]
            for scales, shares in zip(self.scales, self.shares, strict=True)
        ]
        return np.stack(factors, axis=-1)


class SlowDirection(Settings):
    """A unit vector among the whitened outputs, and how the noise along it drifts from row to row."""

    direction: Floats
    drift: Drift


class Scatter(Settings):
    """The noise of a row with the signal y and the inputs x. Its covariance is

        floor + (all_with_signal · mean|y| + all_with_power · mean y²) · outline + shared_gain · y y'
              + diag(shot |y| + own_gain y² + read Σ x² + light Σ |x|)

    with the sizes in `growth`. `tails` and `slow` change its shape and its course in time, and keep its variance.
    """

    covariance: Floats
    """Between the outputs, as the mean over the calibration's rows."""
    floor: Floats | None = None
    """None: the noise does not grow, and this is `covariance`."""
    outline: Floats | None = None
    """`covariance` without what chance put into it. None unless the noise grows as a whole."""
    growth: dict[GrowthName, NonNegative] = Field(default_factory=dict)
    tails: Tails | None = None
    slow: tuple[SlowDirection, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        outputs = len(np.atleast_1d(self.covariance))
        fits = [
            self.covariance.shape == self.steady.shape == self._outline.shape == (outputs, outputs),
            self.tails is None or self.tails.shares.shape == (outputs, TAIL_SCALES.size),
            *(part.direction.shape == (outputs,) for part in self.slow),
        ]
        if not all(fits):
            raise InputError(f"the parts of the scatter do not all have {outputs} outputs")
        return self

    @property
    def steady(self) -> FloatArray:
        return self.covariance if self.floor is None else self.floor

    @property
    def _outline(self) -> FloatArray:
        return self.covariance if self.outline is None else self.outline

    @property
    def whitening(self) -> Whitening:
        return self._whitening

    @functools.cached_property
    def _whitening(self) -> Whitening:
        return Whitening(self.covariance)

    def _sizes(self, load: Load) -> tuple[FloatArray, FloatArray]:
        """The variance (row, output) of each output's own noise, and the factor (row,) on the outline."""
        own, together = (
            sum((self.growth[name] * each for name, each in terms.items() if name in self.growth), np.zeros(shape))
            for terms, shape in ((load.own, load.signal.shape), (load.together, len(load.signal)))
        )
        return own, together

    def variance_along(self, directions: FloatArray, load: Load) -> FloatArray:
        """The variance (row, direction) of noise @ directions."""
        own, together = self._sizes(load)
        steady, mean = (((each @ directions) * directions).sum(axis=0) for each in (self.steady, self._outline))
        shared = self.growth.get("shared_gain", 0.0) * (load.signal @ directions) ** 2
        return np.asarray(np.maximum(steady + np.outer(together, mean) + own @ directions**2 + shared, 0.0))

    def draw(self, load: Load, repeats: int, rng: np.random.Generator) -> FloatArray:
        """Noise as (row, repeat, output). Each repeat is a pass of its own over the rows, in their order."""
        rows, outputs = load.signal.shape
        own, together = self._sizes(load)

        def correlated(colouring: FloatArray) -> FloatArray:
            return (rng.standard_normal((rows * repeats, outputs)) @ colouring).reshape(rows, repeats, outputs)

        noise = correlated(Whitening(self.steady).back * (np.diag(self.steady) > 0))
        if together.any():
            noise += np.sqrt(together)[:, None, None] * correlated(Whitening(self._outline).back)
        if own.any():
            noise += np.sqrt(own)[:, None] * rng.standard_normal(noise.shape)
        if gain := self.growth.get("shared_gain"):
            noise += math.sqrt(gain) * load.signal[:, None] * rng.standard_normal((rows, repeats, 1))
        if self.slow or self.tails:
            white = noise.reshape(-1, outputs) @ self.whitening.forward
            self._add_drift(white, load, rng)
            noise = (self._with_tails(white, rng) @ self.whitening.back).reshape(noise.shape)
        return np.asarray(noise * (np.diag(self.covariance) > 0))

    def _with_tails(self, white: FloatArray, rng: np.random.Generator) -> FloatArray:
        if self.tails is None:
            return white
        factors, axes = self.tails.draw((len(white),), rng), self.whitening.axes
        return np.asarray((white @ axes * factors) @ axes.T if self.tails.principal else white * factors)

    def _add_drift(self, white: FloatArray, load: Load, rng: np.random.Generator) -> None:
        """Makes a share of the noise along each slow direction an Ornstein-Uhlenbeck process."""
        from scipy.signal import lfilter

        if not self.slow:
            return
        directions = np.stack([part.direction for part in self.slow], axis=1)
        deviations = np.sqrt(self.variance_along(self.whitening.forward @ directions, load))
        along = (white @ directions).reshape(len(deviations), -1, len(self.slow))
        # The tails' factors are new for each row, and so weaken the correlation in time by their squared mean.
        kept = float(np.mean((self.tails.shares * self.tails.scales).sum(axis=1))) ** 2 if self.tails else 1.0
        for index, part in enumerate(self.slow):
            boost = 1 / max(kept, part.drift.slow_fraction)
            along[..., index] *= math.sqrt(max(1 - boost * part.drift.slow_fraction, 0.0)) - 1
            for wander in part.drift.wanders:
                decay, kicks = math.exp(-1 / wander.memory_readings), rng.standard_normal(along.shape[:2])
                kicks[1:] *= math.sqrt(1 - decay**2)
                path = lfilter([1.0], [1.0, -decay], kicks, axis=0)
                along[..., index] += math.sqrt(boost * wander.fraction) * deviations[:, index, None] * path
        white += along.reshape(len(white), -1) @ directions.T
