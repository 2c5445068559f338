"""Activations that exporters spell as several operators, such as x · sigmoid(x). They are known by their values."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.networks.layers.activations import GELU, SiLU, Softplus
from hwnoise.networks.layers.base import Layer

_MOST_NODES = 24
_PROBES = np.concatenate([np.linspace(-6, 6, 49), [-40, -15, 15, 25, 40]])
_KNOWN = (GELU(), GELU(approximate="tanh"), SiLU(), Softplus())


def _erf(values: Any) -> Any:
    from scipy.special import erf

    return erf(values)


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Greater": np.greater,
    "Where": np.where,
    "Tanh": np.tanh,
    "Erf": _erf,
    "Sigmoid": lambda values: 1 / (1 + np.exp(-values)),
    "Softplus": lambda values: np.logaddexp(values, 0),
}


def uses_of(nodes: Sequence[Any]) -> Counter[str]:
    """How often elementwise operators take each tensor."""
    return Counter(name for node in nodes if node.op_type in ELEMENTWISE for name in node.input)


def fused(
    nodes: Sequence[Any],
    source: str,
    uses: Counter[str],
    constant: Callable[[str], NDArray[Any]],
    read: Callable[[Any], None],
) -> tuple[Layer, int] | None:
    """The layer that the first of `nodes` make of the tensor `source`, and how many of them it takes.

    `read` is called for each node among them that only makes a constant.
    """
    values, left = {source: _PROBES}, Counter(uses)
    for count, node in enumerate(nodes[:_MOST_NODES], 1):
        if values.keys().isdisjoint(node.input):
            read(node)
            continue
        if node.op_type not in ELEMENTWISE or node.attribute:
            return None
        arguments = [values[name] if name in values else constant(name) for name in node.input]
        if any(name not in values and value.size != 1 for name, value in zip(node.input, arguments, strict=True)):
            return None
        left.subtract(node.input)
        result = ELEMENTWISE[node.op_type](*(value.ravel() for value in arguments))
        if not any(left[name] > 0 for name in values):
            for layer in _KNOWN:
                if np.allclose(result, layer.forward(_PROBES), rtol=1e-6, atol=1e-6):
                    return layer, count
        values[node.output[0]] = result
    return None
