"""Linear codes y = (x − mean) @ encoder + e, where x has the covariance S and the noise e the covariance R."""

import functools
import math
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, finite_array
from hwnoise.core.errors import InputError
from hwnoise.core.threads import one_blas_thread
from hwnoise.networks.layers.base import Analog, Dense
from hwnoise.networks.models.linear.matrices import covariance, largest_eigenpairs, square
from hwnoise.networks.network import Network

_QUIETEST = 1e-16  # of the loudest noise or signal; with none at all, any gain above zero would be best


@dataclass(frozen=True, eq=False, repr=False)
class LinearCode:
    """Any `encoder` (input, channel), with S as `signal` (input, input) and R as `noise` (channel, channel)."""

    encoder: FloatArray
    signal: FloatArray
    noise: FloatArray
    _: KW_ONLY
    mean: FloatArray | None = None
    range: tuple[float, float] | None = None
    """The values of the code that fill a device's span."""

    def __post_init__(self) -> None:
        encoder = finite_array(self.encoder, "encoder", ["input", "channel"]).astype(np.float64)
        signal, noise = covariance(self.signal, "signal"), covariance(self.noise, "noise")
        mean = np.zeros(len(encoder)) if self.mean is None else finite_array(self.mean, "mean", ["input"])
        if encoder.shape != (len(signal), len(noise)) or len(mean) != len(signal):
            raise InputError(
                f"an encoder (input, channel) of shape {encoder.shape} does not fit a signal of {len(signal)} inputs, "
                f"a mean of {len(mean)} and noise on {len(noise)} channels"
            )
        vars(self).update(encoder=encoder, signal=signal, noise=noise, mean=mean)

    @functools.cached_property
    def _cross(self) -> FloatArray:
        """The covariance of x with y."""
        return self.signal @ self.encoder

    @functools.cached_property
    def _whitener(self) -> FloatArray:
        """Takes y to independent unit variables, leaving out what never varies."""
        total = self.encoder.T @ self._cross + self.noise
        scale = np.sqrt(np.where(total.diagonal() > 0, total.diagonal(), 1.0))[:, None]
        variances, axes = np.linalg.eigh(total / scale / scale.T)
        varies = variances > 1e-14 * len(total)
        return np.asarray(axes[:, varies] / np.sqrt(variances[varies]) / scale)

    @property
    def decoder(self) -> FloatArray:
        """(channel, input): the linear map from y to x − mean with the least squared error."""
        return self._whitener @ (self._cross @ self._whitener).T

    @property
    def error_covariance(self) -> FloatArray:
        return self.signal - self._cross @ self.decoder

    @property
    def error(self) -> float:
        """The mean squared error, summed over the inputs: the trace of `error_covariance`."""
        return max(float(np.trace(self.signal) - np.sum((self._cross @ self._whitener) ** 2)), 0.0)

    @property
    def information_bits(self) -> float:
        """The mutual information of x and y if both are Gaussian. It is infinite if some signal meets no noise."""
        noise_shares = np.linalg.eigvalsh(self._whitener.T @ self.noise @ self._whitener)
        return math.inf if (noise_shares < 1e-14).any() else max(float(-np.log2(noise_shares).sum() / 2), 0.0)

    @property
    def power(self) -> float:
        """The variance of the clean code, summed over the channels."""
        return float(np.vdot(self.encoder, self._cross))

    @property
    def weight(self) -> float:
        """The sum of the encoder's squared weights."""
        return float(np.vdot(self.encoder, self.encoder))

    @property
    def network(self) -> Network:
        """The encoder, its analog neurons and the decoder. Its outputs estimate its inputs."""
        assert self.mean is not None
        encode = Dense(self.encoder, -self.mean @ self.encoder)
        return Network([encode, Analog(range=self.range), Dense(self.decoder, self.mean)])

    def __repr__(self) -> str:
        inputs, channels = self.encoder.shape
        return f"LinearCode({inputs} inputs on {channels} channels, error {self.error:.4g}, power {self.power:.4g})"


@one_blas_thread()  # numpy and scipy each have a pool of threads, and the two fight
def best_code(
    signal: ArrayLike, noise: ArrayLike, *, power: float | None = None, weight: float | None = None
) -> LinearCode:
    """The code with the least error under a bound on its `power` or on its `weight`, for the covariances S and R."""
    checked = covariance(noise, "noise")
    return Components(signal, len(checked)).best(checked, power, weight)


@one_blas_thread()
def pca_code(
    signal: ArrayLike, noise: ArrayLike, *, power: float | None = None, weight: float | None = None
) -> LinearCode:
    """One principal component on each channel, with one gain for all that meets the bound, and the best decoder."""
    checked = covariance(noise, "noise")
    return Components(signal, len(checked)).plain(checked, power, weight)


class Components:
    """The principal components of `signal` that `channels` can carry, largest first."""

    def __init__(self, signal: ArrayLike, channels: int) -> None:
        # The code that is built from it checks the rest.
        self._signal, self._channels = square(signal, "signal"), channels
        variances, axes = largest_eigenpairs(self._signal, min(channels, len(self._signal)))
        if not variances[-1] > 0:
            raise InputError("the signal does not vary, so there is nothing to encode")
        present = np.flatnonzero(variances > 1e-14 * variances[-1])[::-1]
        self._variances, self._axes = variances[present], axes[:, present]

    def _bound(self, power: float | None, weight: float | None) -> tuple[float, FloatArray]:
        """Its value, and how much of it each component takes for a unit of squared gain."""
        given = {name: value for name, value in (("power", power), ("weight", weight)) if value is not None}
        if len(given) != 1:
            raise InputError("give either power or weight: with no bound, a larger encoder is always better")
        ((name, value),) = given.items()
        if not (budget := float(finite_array(value, name, []))) > 0:
            raise InputError(f"{name} must be above 0, not {value}")
        return budget, self._variances if name == "power" else np.ones_like(self._variances)

    def plain(self, noise: FloatArray, power: float | None, weight: float | None) -> LinearCode:
        budget, costs = self._bound(power, weight)
        encoder = math.sqrt(budget / costs.sum()) * self._axes @ np.eye(len(costs), self._channels)
        return LinearCode(encoder, self._signal, noise)

    def best(self, noise: FloatArray, power: float | None, weight: float | None) -> LinearCode:
        """The largest component goes along the quietest axis of R, and so on down.

        With variance λ, noise r and squared gain g, its error is λ r / (λ g + r). Under Σ cost · g = budget, the sum
        is least for g = level · √(r / cost) − r / λ, or 0 where that is negative: water-filling.
        """
        budget, costs = self._bound(power, weight)
        levels, quiet_axes = np.linalg.eigh(noise)
        loudest = max(levels[-1], budget * self._variances[0] / costs[0])
        levels = np.maximum(levels[: len(costs)], _QUIETEST * loudest)
        slopes, floors = np.sqrt(levels / costs), levels / self._variances
        water = (budget + np.cumsum(costs * floors)) / np.cumsum(costs * slopes)
        gains = np.maximum(water.min() * slopes - floors, 0.0)
        if not gains.any():  # a budget that rounding loses beside the noise
            gains[0] = 1.0
        gains *= budget / (costs @ gains)
        return LinearCode((self._axes * np.sqrt(gains)) @ quiet_axes[:, : len(costs)].T, self._signal, noise)
