"""The kernels that turn unit Gaussians into noise of other shapes. Each keeps the order of its Gaussians."""

import math

import numpy as np
from numba import njit

from hwnoise.core.arrays import FloatArray

_MANY_PHOTONS = 10.0  # from this mean on, the expansion of the quantile has the variance right to 0.1%
_MOST_COUNTED = 64  # beyond any quantile that a float32 Gaussian reaches at a mean of `_MANY_PHOTONS`


@njit(cache=True, forceinline=True)
def _above(deviate: float) -> float:
    """The chance that a unit Gaussian lies above this."""
    return 0.5 * math.erfc(deviate * math.sqrt(0.5))


@njit(cache=True, forceinline=True, error_model="numpy")
def _poisson(mean: float, deviate: float) -> float:
    """The count that has the same quantile as the Gaussian `deviate`."""
    if not mean < _MANY_PHOTONS:
        root = math.sqrt(mean)  # the Cornish-Fisher expansion
        quantile = mean + root * deviate + (2 + deviate**2) / 6 - deviate * (2 + deviate**2) / (72 * root)
        return max(math.floor(quantile), 0) if math.isfinite(quantile) else mean
    if mean < 0.5 and deviate < 0.25:  # the count is then 0, since e^-0.5 > Φ(0.25)
        return 0.0
    chance, count = math.exp(-mean), 0
    left = _above(-deviate) - chance
    while left > 0 and count < _MOST_COUNTED:
        count += 1
        chance *= mean / count
        left -= chance
    return 1.0 * count


@njit(cache=True, forceinline=True, error_model="numpy")
def _gamma_deviate(shape: float, deviate: float) -> float:
    """A gamma variable as the cube of a Gaussian (Wilson and Hilferty), scaled to exactly zero mean and variance 1."""
    spread = 1 / (9 * shape)
    centre = 1 - spread
    step = math.sqrt(spread) * deviate
    cube = 3 * centre**2 * step + 3 * centre * (step**2 - spread) + step**3
    return cube / math.sqrt(spread * (9 * centre**4 + 36 * centre**2 * spread + 15 * spread**2))


@njit(cache=True, nogil=True, error_model="numpy")
def fill_photon_noise(
    variance: FloatArray, share: float, sizes: FloatArray, excess: float, draws: FloatArray, out: FloatArray
) -> None:
    """Noise (row, channel) with this variance, `share` of it from photons. `draws` is (row, part, channel)."""
    per_variance = share / (excess * sizes**2)
    for row in range(len(out)):
        for channel in range(out.shape[1]):
            noise = 0.0
            if sizes[channel]:
                mean = variance[row, channel] * per_variance[channel]
                count = _poisson(mean, draws[row, 0, channel])
                if excess > 1 and count > 0:
                    gain = _gamma_deviate(count / (excess - 1), draws[row, 1, channel])
                    count += math.sqrt(count * (excess - 1)) * gain
                noise = (count - mean) * sizes[channel]
            if share < 1 or not sizes[channel]:
                gaussian_share = 1 - share if sizes[channel] else 1.0
                noise += math.sqrt(gaussian_share * variance[row, channel]) * draws[row, draws.shape[1] - 1, channel]
            out[row, channel] = noise


@njit(cache=True, nogil=True)
def fill_spikes(draws: FloatArray, least: float, rates: FloatArray, sizes: FloatArray, out: FloatArray) -> None:
    """The top `rates` of the draws (row, source), which all lie above `least`, are spikes. Their rank picks a size."""
    for row in range(len(draws)):
        for source in range(draws.shape[1]):
            if draws[row, source] > least:
                chance = _above(draws[row, source])
                if chance < rates[source]:
                    out[row, source] = sizes[min(int(chance / rates[source] * len(sizes)), len(sizes) - 1)]


@njit(cache=True, error_model="numpy")
def _deviate_with(chance: float) -> float:
    """The inverse of `_above`, by Newton's method on its logarithm, which converges from any start."""
    deviate = 0.0
    for _ in range(8):
        above = _above(deviate)
        step = math.log(above / chance) * above * math.sqrt(2 * math.pi) * math.exp(deviate**2 / 2)
        deviate += min(step, 3.0)
    return deviate


@njit(cache=True, nogil=True)
def hold(
    levels: FloatArray, decays: FloatArray, weights: FloatArray, inputs: FloatArray, size: float, out: FloatArray
) -> None:
    """As `relax`, but a level keeps its value with the chance decays[t], and is otherwise drawn afresh.

    That gives the same Gaussian values and the same correlation, and any function of them has that correlation too.
    """
    least = -np.inf
    for step in range(inputs.shape[1]):
        renewal = 1 - decays[step]
        if step == 0 or decays[step] != decays[step - 1]:
            least = _deviate_with(min(max(renewal, 1e-12), 0.5)) - 0.01 if renewal < 0.5 else -np.inf
        for run in range(len(inputs)):
            for column in range(inputs.shape[2]):
                if inputs[run, step, column] > least:
                    chance = _above(inputs[run, step, column])
                    if chance < renewal:
                        levels[run, column] = _deviate_with(max(chance / renewal, 1e-12))
                out[run, step, column] += size * levels[run, column]
