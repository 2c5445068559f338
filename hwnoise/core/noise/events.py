"""Noise that comes as events: spikes that last one reading, and telegraph jumps between two levels."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.core.noise.drift import Drift
from hwnoise.core.noise.terms import Term
from hwnoise.core.settings import Floats, Settings


class Events(Settings):
    follows_signal: bool = False
    """Whether a size is a share of the signal, and not in its units."""
    shared: bool = False
    """Whether an event comes to all channels at once."""
    reach: Floats | None = None
    """Each channel's factor on the sizes."""

    @property
    def channels(self) -> int | None:
        return next((len(value) for name, value in self if name != "sizes" and np.ndim(value) == 1), None)

    @model_validator(mode="after")
    def _check_channels(self) -> Self:
        shapes = {value.shape for name, value in self if name != "sizes" and isinstance(value, np.ndarray)} - {()}
        if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
            raise InputError(f"give one number, or one for each channel, not arrays of the shapes {sorted(shapes)}")
        return self


class Spikes(Events):
    """Single readings that lie far off: interference, cosmic rays, dropouts, or the far tails of the noise.

    Parameters
    ----------
    rate
        The chance that a reading has one; or that of each channel.
    sizes
        What a spike adds. Each is equally likely. Their mean is not taken off, so spikes of one sign shift the mean.
    follows_signal
        Whether a size is a share of the signal: -1 is then a dropout.
    shared
        Whether a spike hits all channels at once.
    reach
        Each channel's factor on the sizes.

    Examples
    --------
    >>> import hwnoise as hn
    >>> hn.NoiseModel(spikes=[hn.Spikes(rate=0.01, sizes=[-10, 10])]).variance([0.5]).tolist()
    [1.0]
    """

    rate: Floats
    sizes: Floats

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.rate.min() < 0 or self.rate.max() > 1 or (self.shared and self.rate.ndim):
            raise InputError("rate must lie in 0..1, and be one number for shared spikes")
        if self.sizes.ndim > 1:
            raise InputError(f"sizes must be a number or a list of them, not of shape {self.sizes.shape}")
        return self

    def scaled(self, factor: float) -> Self:
        return self.replace(sizes=self.sizes * factor**0.5)


class Telegraph(Events):
    """Random telegraph noise: jumps between two levels, about a mean of zero.

    Parameters
    ----------
    size
        The distance between the levels.
    high_share
        The share of the time that is spent on the upper one.
    drift
        Its correlation in time. With mean dwell times of a and b readings, that is one `Wander` with the fraction 1 and
        the memory 1 / (1/a + 1/b). None: each reading picks its level afresh.
    follows_signal, shared, reach
        As for `Spikes`.

    Examples
    --------
    >>> import hwnoise as hn
    >>> dwell = hn.Drift(wanders=[hn.Wander(fraction=1, memory_readings=25)])
    >>> hn.NoiseModel(telegraph=[hn.Telegraph(size=2, drift=dwell)]).variance([0.5]).tolist()
    [1.0]
    """

    size: float
    high_share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    drift: Drift | None = None

    def scaled(self, factor: float) -> Self:
        return self.replace(size=self.size * factor**0.5)


@dataclass(frozen=True, eq=False, kw_only=True)
class EventTerm(Term):
    part: Events

    @property
    def shared(self) -> bool:
        return self.part.shared

    @property
    def power(self) -> int:
        return 2 * self.part.follows_signal

    def sources(self, channels: int) -> int:
        return 1 if self.shared else channels

    def _events(self, draws: FloatArray) -> FloatArray:
        """The size of each source's event, for unit Gaussians (..., source)."""
        raise NotImplementedError

    def _event_variance(self, channels: int) -> FloatArray | float:
        raise NotImplementedError

    def _carrier(self, signal: FloatArray) -> FloatArray:
        reach = np.ones(1, signal.dtype) if self.part.reach is None else np.atleast_1d(self.part.reach)
        return reach[: signal.shape[-1]] * signal if self.power else reach[: signal.shape[-1]]

    def sample(self, signal: FloatArray, draws: FloatArray) -> FloatArray:
        return np.broadcast_to(self._events(draws) * self._carrier(signal), signal.shape)

    def variance(self, signal: FloatArray) -> FloatArray:
        return np.asarray(self._event_variance(signal.shape[-1]) * self._carrier(signal) ** 2 + np.zeros_like(signal))

    def loadings(self, signal: FloatArray, weights: FloatArray) -> FloatArray:
        each = (np.sqrt(self._event_variance(signal.shape[-1])) * self._carrier(signal))[..., None] * weights
        return np.asarray(each.sum(axis=-2, keepdims=True) if self.shared else each)


@dataclass(frozen=True, eq=False, kw_only=True)
class SpikeTerm(EventTerm):
    part: Spikes

    def _rates(self, sources: int) -> FloatArray:
        return self.part.rate[:sources] if self.part.rate.ndim else np.full(sources, self.part.rate)

    def _events(self, draws: FloatArray) -> FloatArray:
        from hwnoise.core.noise.shape_kernels import fill_spikes

        rates, rows = self._rates(draws.shape[-1]), np.ascontiguousarray(draws, np.float32).reshape(-1, draws.shape[-1])
        least = -NormalDist().inv_cdf(np.clip(rates.max(), 1e-300, 1 - 1e-16))
        out = np.zeros_like(rows)
        fill_spikes(rows, least, rates.copy(), np.atleast_1d(self.part.sizes).copy(), out)
        return out.reshape(draws.shape)

    def _event_variance(self, channels: int) -> FloatArray:
        rates, sizes = self._rates(channels), self.part.sizes
        return np.asarray(rates * np.mean(sizes**2) - (rates * sizes.mean()) ** 2)

    def scaled(self, factor: float) -> Spikes:
        return self.part.scaled(factor)


@dataclass(frozen=True, eq=False, kw_only=True)
class TelegraphTerm(EventTerm):
    """Its Gaussians must hold their value between jumps (`hold`). The level is then a Markov chain."""

    part: Telegraph
    exact = True

    def _events(self, draws: FloatArray) -> FloatArray:
        share, number = self.part.high_share, draws.dtype.type
        high = draws > number(-NormalDist().inv_cdf(share))
        return np.asarray((high - number(share)) * number(self.part.size))

    def _event_variance(self, channels: int) -> float:
        return self.part.size**2 * self.part.high_share * (1 - self.part.high_share)

    def scaled(self, factor: float) -> Telegraph:
        return self.part.scaled(factor)


def event_terms(spikes: tuple[Spikes, ...], telegraph: tuple[Telegraph, ...]) -> list[EventTerm]:
    return [
        *(SpikeTerm(f"spikes[{index}]", 1.0, part=part) for index, part in enumerate(spikes)),
        *(TelegraphTerm(f"telegraph[{i}]", 1.0, drift=part.drift, part=part) for i, part in enumerate(telegraph)),
    ]
