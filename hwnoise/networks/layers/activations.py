"""Functions of one neuron, and what they make of a Gaussian."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermevander

from hwnoise.core.arrays import FloatArray, finite_array
from hwnoise.core.errors import InputError
from hwnoise.networks.layers.base import Gradients, Layer, Shape

_GELU_SLOPE, _GELU_CUBIC = math.sqrt(8 / math.pi), 0.044715  # Hendrycks and Gimpel, 2016
_ORDERS = 4
_NORMS = np.sqrt([math.factorial(order) for order in range(1, _ORDERS + 1)])


class Expansion(NamedTuple):
    """f(m + s z) for a unit Gaussian z. Two such, whose z correlate by r, have the covariance Σ_k c_k c'_k r^k."""

    mean: FloatArray
    variance: FloatArray
    coefficients: FloatArray
    """c_1, c_2, ... along the first axis: the weights of the orthonormal Hermite polynomials of z."""


@dataclass(frozen=True, eq=False, repr=False)
class Elementwise(Layer, abstract=True):
    """A function of each neuron alone. Moments are carried only through those that rise: see `Activation`."""

    def cost_ns(self, shape: Shape) -> float:
        return 5.0 * math.prod(shape)


@dataclass(frozen=True, eq=False, repr=False)
class Activation(Elementwise, abstract=True):
    """A function that never falls, so that its slope follows from its output."""

    def cost_ns(self, shape: Shape) -> float:
        return 1.0 * math.prod(shape)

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
class LeakyReLU(Activation):
    """x above 0, and `negative_slope` · x below."""

    negative_slope: float = 0.01

    def __post_init__(self) -> None:
        if not 0 <= finite_array(self.negative_slope, "LeakyReLU's negative_slope", []) <= 1:
            raise InputError(f"LeakyReLU's negative_slope must be from 0 to 1, not {self.negative_slope}")

    def forward(self, inputs: FloatArray) -> FloatArray:
        return np.asarray(np.maximum(inputs, float(self.negative_slope) * inputs))

    def slope(self, outputs: FloatArray) -> FloatArray:
        return np.where(outputs > 0, 1.0, self.negative_slope).astype(outputs.dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Softplus(Activation):
    """log(1 + exp(x))."""

    def forward(self, inputs: FloatArray) -> FloatArray:
        return np.asarray(np.maximum(inputs, 0.0) + np.log1p(np.exp(-np.abs(inputs))))

    def slope(self, outputs: FloatArray) -> FloatArray:
        return -np.expm1(-outputs)


@dataclass(frozen=True, eq=False, repr=False)
class Clip(Activation):
    """Clips to `low`..`high`. None leaves that side open."""

    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        for name in ("low", "high"):
            if (end := getattr(self, name)) is not None:
                object.__setattr__(self, name, float(finite_array(end, f"Clip's {name}", [])))
        if not self._ends[0] < self._ends[1]:
            raise InputError(f"Clip needs low < high, not {self.low} and {self.high}")

    @property
    def _ends(self) -> tuple[float, float]:
        return -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high

    def forward(self, inputs: FloatArray) -> FloatArray:
        return np.clip(inputs, *self._ends)

    def slope(self, outputs: FloatArray) -> FloatArray:
        return ((outputs > self._ends[0]) & (outputs < self._ends[1])).astype(outputs.dtype)

    def expand(self, mean: FloatArray, deviation: FloatArray) -> Expansion:
        return expand_clipped(mean, deviation, *self._ends)


@dataclass(frozen=True, eq=False, repr=False)
class Gated(Elementwise, abstract=True):
    """x times a gate that rises from 0 to 1."""

    def gate(self, inputs: FloatArray) -> FloatArray:
        raise NotImplementedError

    def gate_slope(self, inputs: FloatArray, gate: FloatArray) -> FloatArray:
        raise NotImplementedError

    def forward(self, inputs: FloatArray) -> FloatArray:
        return inputs * self.gate(inputs)

    def backward(
        self, inputs: FloatArray, outputs: FloatArray, gradient: FloatArray, *, to_inputs: bool = True
    ) -> Gradients:
        gate = self.gate(inputs)
        return Gradients(gradient * (gate + inputs * self.gate_slope(inputs, gate)))


@dataclass(frozen=True, eq=False, repr=False)
class SiLU(Gated):
    """x · sigmoid(x)."""

    def gate(self, inputs: FloatArray) -> FloatArray:
        return Sigmoid().forward(inputs)

    def gate_slope(self, inputs: FloatArray, gate: FloatArray) -> FloatArray:
        return gate * (1 - gate)


@dataclass(frozen=True, eq=False, repr=False)
class GELU(Gated):
    """x · Φ(x), with Φ the normal distribution function; or with `approximate="tanh"`, its usual approximation."""

    approximate: Literal["none", "tanh"] = "none"

    def __post_init__(self) -> None:
        if self.approximate not in ("none", "tanh"):
            raise InputError(f"GELU's approximate must be 'none' or 'tanh', not {self.approximate!r:.60}")

    def gate(self, inputs: FloatArray) -> FloatArray:
        from scipy.special import ndtr

        if self.approximate == "none":
            return np.asarray(ndtr(inputs))
        return Sigmoid().forward(_GELU_SLOPE * inputs * (1 + _GELU_CUBIC * inputs * inputs))

    def gate_slope(self, inputs: FloatArray, gate: FloatArray) -> FloatArray:
        if self.approximate == "none":
            return np.asarray(np.exp(-inputs * inputs / 2) / math.sqrt(2 * math.pi))
        return np.asarray(gate * (1 - gate) * _GELU_SLOPE * (1 + 3 * _GELU_CUBIC * inputs * inputs))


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
