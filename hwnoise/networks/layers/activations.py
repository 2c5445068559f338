"""Rising functions of one neuron, and what they make of a Gaussian."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermevander

from hwnoise.core.arrays import FloatArray, finite_array
from hwnoise.networks.layers.base import Gradients, Layer

_ORDERS = 4
_NORMS = np.sqrt([math.factorial(order) for order in range(1, _ORDERS + 1)])


class Expansion(NamedTuple):
    """f(m + s z) for a unit Gaussian z. Two such, whose z correlate by r, have the covariance Σ_k c_k c'_k r^k."""

    mean: FloatArray
    variance: FloatArray
    coefficients: FloatArray
    """c_1, c_2, ... along the first axis: the weights of the orthonormal Hermite polynomials of z."""


@dataclass(frozen=True, eq=False, repr=False)
class Activation(Layer, abstract=True):
    def slope(self, outputs: FloatArray) -> FloatArray:
        raise NotImplementedError

    def backward(
        self, inputs: FloatArray, outputs: FloatArray, gradient: FloatArray, *, to_inputs: bool = True
    ) -> Gradients:
        return Gradients(gradient * self.slope(outputs))

    def expand(self, mean: FloatArray, deviation: FloatArray) -> Expansion:
        """By the trapezoid rule, which converges fast once its steps resolve both the Gaussian and the function."""
        step = min(1.0, max(0.05, 0.7 / max(float(deviation.max()), 1e-9)))
        nodes = step * np.arange(-round(6 / step), round(6 / step) + 1)
        weights = np.exp(-(nodes**2) / 2)
        weights /= weights.sum()
        centre = self.forward(mean)
        changes = self.forward(mean + np.multiply.outer(nodes, deviation)) - centre
        shift = np.tensordot(weights, changes, 1)
        changes -= shift
        coefficients = np.tensordot(weights * (hermevander(nodes, _ORDERS)[:, 1:] / _NORMS).T, changes, 1)
        return Expansion(centre + shift, np.tensordot(weights, changes**2, 1), coefficients)


@dataclass(frozen=True, eq=False, repr=False)
class Sigmoid(Activation):
    """1 / (1 + exp(-x))."""

    def forward(self, inputs: FloatArray) -> FloatArray:
        values: FloatArray = np.maximum(inputs, -80.0)  # keeps exp finite in float32
        np.exp(np.negative(values, out=values), out=values)
        values += 1
        return np.reciprocal(values, out=values)

    def slope(self, outputs: FloatArray) -> FloatArray:
        return outputs * (1 - outputs)


@dataclass(frozen=True, eq=False, repr=False)
class Tanh(Activation):
    def forward(self, inputs: FloatArray) -> FloatArray:
        return np.tanh(inputs)

    def slope(self, outputs: FloatArray) -> FloatArray:
        return 1 - outputs * outputs


@dataclass(frozen=True, eq=False, repr=False)
class ReLU(Activation):
    """max(x, 0)."""

    def forward(self, inputs: FloatArray) -> FloatArray:
        return np.maximum(inputs, 0.0)

    def slope(self, outputs: FloatArray) -> FloatArray:
        return (outputs > 0).astype(outputs.dtype)

    def expand(self, mean: FloatArray, deviation: FloatArray) -> Expansion:
        return expand_clipped(mean, deviation, 0.0, math.inf)


@dataclass(frozen=True, eq=False, repr=False)
class Threshold(Activation):
    """1 above `level`, else 0. It passes no gradient, so training changes only the layers after it."""

    level: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "level", float(finite_array(self.level, "Threshold's level", [])))

    def forward(self, inputs: FloatArray) -> FloatArray:
        return (inputs > self.level).astype(inputs.dtype)

    def slope(self, outputs: FloatArray) -> FloatArray:
        return np.zeros_like(outputs)

    def expand(self, mean: FloatArray, deviation: FloatArray) -> Expansion:
        from scipy.special import ndtr

        gap = np.clip((self.level - mean) / np.maximum(deviation, 1e-150), -40.0, 40.0)
        gap = np.where((deviation == 0) & (gap == 0), 40.0, gap)
        density = np.exp(-(gap**2) / 2) / math.sqrt(2 * math.pi)
        coefficients = np.moveaxis(hermevander(gap, _ORDERS - 1) / _NORMS, -1, 0) * density
        return Expansion(ndtr(-gap), ndtr(-gap) * ndtr(gap), coefficients)


def expand_clipped(
    mean: FloatArray, deviation: FloatArray, low: float | FloatArray, high: float | FloatArray
) -> Expansion:
    """The closed form for a Gaussian that is clipped to low..high."""
    from scipy.special import ndtr

    # Past 9 sigma nothing changes. Holding the ends there keeps the sums below free of cancellation.
    left, right = (np.clip((end - mean) / np.maximum(deviation, 1e-150), -9.0, 9.0) for end in (low, high))
    below, above = ndtr(left), ndtr(-right)
    at_left, at_right = (np.exp(-(end**2) / 2) / math.sqrt(2 * math.pi) for end in (left, right))
    inside = 1 - below - above
    first = left * below + right * above + at_left - at_right
    second = left**2 * below + right**2 * above + inside + left * at_left - right * at_right
    terms = [
        inside,
        at_left - at_right,
        left * at_left - right * at_right,
        (left**2 - 1) * at_left - (right**2 - 1) * at_right,
    ]
    return Expansion(
        np.clip(mean, low, high) + deviation * (first - np.clip(0.0, left, right)),
        deviation**2 * np.maximum(second - first**2, 0.0),
        np.stack([deviation * term / norm for term, norm in zip(terms, _NORMS, strict=True)]),
    )
