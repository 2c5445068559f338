"""How a detector shapes the terms that follow the signal: it counts photons, is balanced, or compresses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from hwnoise.core.arrays import FloatArray
from hwnoise.core.noise.drift import Fraction
from hwnoise.core.noise.terms import OwnOffset, ShotNoise, Term
from hwnoise.core.settings import Positive, Settings


class Counting(Settings):
    """Shot noise as whole photons. It changes the shape of the noise, and none of its variance.

    A reading holds a Poisson number of photons. Each adds `shot / excess` on average, with a gamma-distributed gain.

    Parameters
    ----------
    excess
        The excess noise factor F = ⟨gain²⟩ / ⟨gain⟩²: 1 for a photon counter, 2 for an EMCCD.
    dark_share
        The share of `additive_uncorrelated` that is dark counts. The rest is Gaussian read noise.
    sign
        -1 where a photon lowers the reading.

    Examples
    --------
    >>> import hwnoise as hn
    >>> counter = hn.Emulator(1, hn.NoiseModel(shot=1, counting=hn.Counting()), rng=0)
    >>> bool((counter.measure([[0.05]], 1000) < 0.5).mean() > 0.9)
    True
    """

    excess: Annotated[float, Field(ge=1, le=10)] = 1.0
    dark_share: Fraction = 0.0
    sign: Literal[1, -1] = 1

    @property
    def skew(self) -> float:
        """The third cumulant of the shot noise over that of Poisson noise with the same `shot`."""
        return 2 - 1 / self.excess


class Balanced(Settings):
    """A balanced detector. Its signal x is the difference of two arms, but its shot noise follows their sum.

    That noise has the variance shot · (light + slope · x), and never under shot · |x|.

    Parameters
    ----------
    light
        The sum of both arms at x = 0, in the units of the signal.
    slope
        0 where a modulator splits constant light; 1 or -1 where one arm is a fixed reference.

    Examples
    --------
    >>> import hwnoise as hn
    >>> hn.NoiseModel(shot=1, balanced=hn.Balanced(light=1000)).variance([0, 500]).tolist()
    [1000.0, 1000.0]
    """

    light: Positive
    slope: float = 0.0

    def light_at(self, signal: FloatArray) -> FloatArray:
        return np.asarray(np.maximum(self.light + self.slope * signal, np.abs(signal)))


class Compression(Settings):
    """A detector that saturates gradually: for the light x it reads m = x / (1 + |x / limit|^p)^(1/p) (Rapp's curve).

    The model's signal is m, so its `response` holds the bend of the mean. This says that the bend comes after the shot
    and multiplicative noise, and so flattens them by its slope. Additive noise comes after the bend.

    Parameters
    ----------
    limit
        The signal that endless light would give.
    sharpness
        p: 1 sets in from the start, 2 is much like tanh, and a large one is a knee.

    Examples
    --------
    >>> import hwnoise as hn
    >>> hn.NoiseModel(multiplicative_uncorrelated=0.5, compression=hn.Compression(limit=2)).variance([1]).tolist()
    [0.25]
    """

    limit: Positive
    sharpness: Positive = 1.0

    def headroom(self, signal: FloatArray) -> FloatArray:
        """d ln m / d ln x: the share of a small change of gain that is left in the reading."""
        return np.asarray(1 - np.minimum(np.abs(signal) / self.limit, 1) ** self.sharpness)

    def gain_carrier(self, signal: FloatArray) -> FloatArray:
        """x dm/dx, which multiplicative noise multiplies."""
        return signal * self.headroom(signal)

    def shot_carrier(self, signal: FloatArray) -> FloatArray:
        """|x| (dm/dx)², which `shot` multiplies."""
        return np.asarray(np.abs(signal) * self.headroom(signal) ** (2 + 1 / self.sharpness))


@dataclass(frozen=True, eq=False, kw_only=True)
class Wrapped(Term):
    """A Gaussian term in another form, under the same name and on the same random stream."""

    plain: Term
    exact = True

    @classmethod
    def around(cls, plain: Term, **details: Any) -> Term:
        return cls(plain.name, plain.intensity, drift=plain.drift, stream=plain.stream, plain=plain, **details)

    def scaled(self, factor: float) -> Any:
        return self.plain.scaled(factor)


@dataclass(frozen=True, eq=False, kw_only=True)
class Carried(Wrapped):
    """A term that follows `carrier(signal)` in place of the signal."""

    carrier: Callable[[FloatArray], FloatArray]
    gaussian = True

    @property
    def shared(self) -> bool:
        return self.plain.shared

    def sources(self, channels: int) -> int:
        return self.plain.sources(channels)

    def sample(self, signal: FloatArray, draws: FloatArray) -> FloatArray:
        if self.shared:
            return self.plain.sample(self.carrier(signal), draws)
        return super().sample(signal, draws)

    def variance(self, signal: FloatArray) -> FloatArray:
        return self.plain.variance(self.carrier(signal))

    def loadings(self, signal: FloatArray, weights: FloatArray) -> FloatArray:
        return self.plain.loadings(self.carrier(signal), weights)


class BalancedShot(Carried):
    """It is there at a signal of zero, but not in the dark."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Photons(Wrapped):
    """`share` of the variance comes as photons, and the rest stays Gaussian. `shot` sets their size."""

    shot: ShotNoise
    counting: Counting
    share: float

    @property
    def power(self) -> int | None:
        return self.plain.power

    @property
    def _parts(self) -> int:
        """One Gaussian picks the count. One more gives the photons' gain, and one the Gaussian rest, where needed."""
        return 1 + (self.counting.excess > 1) + (self.share < 1)

    def sources(self, channels: int) -> int:
        return self._parts * channels

    def variance(self, signal: FloatArray) -> FloatArray:
        return self.plain.variance(signal)

    def sample(self, signal: FloatArray, draws: FloatArray) -> FloatArray:
        from hwnoise.core.noise.shape_kernels import fill_photon_noise

        channels, excess = signal.shape[-1], self.counting.excess
        sizes = self.counting.sign * self.shot.level(channels) / excess
        variance = np.ascontiguousarray(self.variance(signal), np.float64).reshape(-1, channels)
        parts = np.ascontiguousarray(draws, np.float32).reshape(-1, self._parts, channels)
        out = np.empty_like(variance)
        fill_photon_noise(variance, self.share, sizes, excess, parts, out)
        return out.reshape(signal.shape)


def as_detected(
    terms: list[Term], counting: Counting | None, balanced: Balanced | None, compression: Compression | None
) -> list[Term]:
    """The Gaussian terms in the form that this detector gives them."""
    shot = next((term for term in terms if isinstance(term, ShotNoise) and term.intensity), None)

    def detected(term: Term) -> Term:
        is_shot = term is shot
        if balanced and is_shot:
            return BalancedShot.around(term, carrier=balanced.light_at)
        if compression and term.power:
            term = Carried.around(term, carrier=compression.shot_carrier if is_shot else compression.gain_carrier)
        if counting and shot and (share := 1.0 if is_shot else counting.dark_share * isinstance(term, OwnOffset)):
            term = Photons.around(term, shot=shot, counting=counting, share=share)
        return term

    return [detected(term) for term in terms]
