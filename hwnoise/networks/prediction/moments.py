"""Carries a mean and a covariance through layers, taking the neurons before each one to be Gaussian."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.noise.signal_path import AddDark, ClipToRails, Digitize
from hwnoise.networks.layers.activations import Activation, Expansion, expand_clipped
from hwnoise.networks.layers.base import Analog, Dense, Flatten
from hwnoise.networks.layers.pooling import MaxPool
from hwnoise.networks.prediction.maxima import pooled_moments
from hwnoise.networks.scenario import Scenario
from hwnoise.networks.simulation.projection import affine_end, collapse
from hwnoise.networks.sites.analog_step import AnalogStep
from hwnoise.networks.sites.noise_moments import MAX_ENTRIES

_DETECTOR = {AddDark, ClipToRails, Digitize}
MAX_CORRELATED = 256
"""The widest layer whose full covariance is carried. Past it, sampling is far quicker."""


class Gaussian(NamedTuple):
    mean: FloatArray
    """(sample, neuron)."""
    spread: FloatArray
    """The covariance (sample, neuron, neuron); or the variance (sample, neuron) while the neurons are independent."""

    @property
    def variance(self) -> FloatArray:
        return self.spread if self.spread.ndim == 2 else _diagonal(self.spread)

    @property
    def covariance(self) -> FloatArray:
        return self.spread if self.spread.ndim == 3 else self.spread[:, :, None] * np.eye(self.mean.shape[1])


Stage = Callable[[Gaussian], Gaussian]


class OutOfReachError(Exception):
    """Moments cannot be carried through this network. The message says why."""


def require_narrow(scenario: Scenario, index: int) -> None:
    if scenario.sizes[index] > MAX_CORRELATED:
        raise OutOfReachError(
            f"layer {index - 1}, {scenario.net.layers[index - 1]}, has {scenario.sizes[index]} correlated neurons, "
            f"and the limit is {MAX_CORRELATED}"
        )


def stages(scenario: Scenario, start: int, *, independent: bool) -> list[Stage]:
    """The layers from `start` on. `independent` says whether the neurons that reach them are."""
    layers, shapes, found = scenario.net.layers, scenario.shapes, []
    index, activations = start, []
    while index < len(layers):
        layer, stop = layers[index], index + 1
        if isinstance(layer, Activation):
            # A rising function commutes with a maximum, and the maximum's moments are exact only for Gaussians.
            activations.append(through_function(layer.expand))
        elif isinstance(layer, MaxPool) and independent:
            found.append(_through_pool(layer.members(shapes[index])))
        elif index in scenario.sites or not isinstance(layer, Flatten | Analog):
            found, activations, independent = found + activations, [], False
            if index in scenario.steps:
                if scenario.steps[index].physical:
                    raise OutOfReachError("a Physical layer takes noisy inputs")
                require_narrow(scenario, stop)
                found += [through_analog(scenario.steps[index]), *through_detector(scenario.steps[index])]
            elif layer.affine:
                stop = affine_end(layers, index, scenario.sites)
                require_narrow(scenario, stop)
                if scenario.sizes[index] * scenario.sizes[stop] ** 2 > 2 * MAX_ENTRIES:
                    raise OutOfReachError(f"layer {index}, {layer}, is too large")
                found.append(_through_matrix(collapse(layers, shapes, index, stop)))
            else:
                raise OutOfReachError(f"layer {index}, {layer}, takes correlated neurons")
        index = stop
    return found + activations


def _diagonal(covariance: FloatArray) -> FloatArray:
    """A view that can be written to."""
    return np.einsum("sii->si", covariance)  # type: ignore[no-any-return]


def unpacked(triangles: FloatArray, size: int) -> FloatArray:
    """Symmetric matrices from their lower triangles (sample, pair)."""
    rows, columns = np.indices((size, size))
    low, high = np.minimum(rows, columns), np.maximum(rows, columns)
    return np.asarray(np.take(triangles, high * (high + 1) // 2 + low, axis=1))


def _through_matrix(layer: Dense) -> Stage:
    rows, columns = np.tril_indices(layer.w.shape[1])
    products = np.take(layer.w, rows, 1) * np.take(layer.w, columns, 1)

    def stage(state: Gaussian) -> Gaussian:
        if state.spread.ndim == 2:
            return Gaussian(layer.forward(state.mean), unpacked(state.spread @ products, layer.w.shape[1]))
        return Gaussian(layer.forward(state.mean), layer.w.T @ (state.spread @ layer.w))

    return stage


def _through_pool(members: IntArray) -> Stage:
    return lambda state: Gaussian(*pooled_moments(state.mean, state.spread, members))


def through_function(expand: Callable[[FloatArray, FloatArray], Expansion]) -> Stage:
    def stage(state: Gaussian) -> Gaussian:
        deviation = np.sqrt(np.maximum(state.variance, 0.0))
        mean, variance, coefficients = expand(state.mean, deviation)
        if state.spread.ndim == 2:
            return Gaussian(mean, variance)
        inverse = 1 / np.maximum(deviation, 1e-150)
        correlation = np.clip(state.spread * _outer(inverse), -1.0, 1.0)
        covariance = np.zeros_like(correlation)
        for coefficient in coefficients[::-1]:
            covariance += _outer(coefficient)
            covariance *= correlation
        _diagonal(covariance)[...] = variance
        return Gaussian(mean, covariance)

    return stage


def _outer(rows: FloatArray) -> FloatArray:
    return rows[:, :, None] * rows[:, None, :]


def through_analog(step: AnalogStep) -> Stage:
    """Noise that follows the signal takes E[x x'], so it also acts on the noise of earlier layers."""
    shift, (steady, relative, others) = step.placement.shift, step.moments.steady_and_relative()

    def stage(state: Gaussian) -> Gaussian:
        x, earlier = state.mean + shift, state.covariance
        covariance = earlier + steady + relative * (earlier + _outer(x))
        if others:  # at the mean of the signal's size, which is exact for shot noise
            positive = expand_clipped(x, np.sqrt(np.maximum(state.variance, 0.0)), 0.0, np.inf).mean
            covariance += step.moments.covariances(np.copysign(2 * positive - x, x) - shift, others)
        return Gaussian(state.mean, covariance)

    return stage


def through_detector(step: AnalogStep) -> list[Stage]:
    """Quantization as a white error of a twelfth of the squared step, then clipping."""
    if step.is_linear:
        return []
    if (ends := step.readable) is None or not {type(part) for part in step.noise.path.to_reading} <= _DETECTOR:
        raise OutOfReachError("the detector does more than clip and round")
    if step.placement.shots > 1:
        raise OutOfReachError("the detector clips or rounds each of the readings that are averaged")
    rounding = step.adc_step**2 / 12

    def quantize(state: Gaussian) -> Gaussian:
        return Gaussian(state.mean, state.spread + (rounding if state.spread.ndim == 2 else np.diag(rounding)))

    return [quantize, through_function(lambda mean, deviation: expand_clipped(mean, deviation, ends[0], ends[1]))]
