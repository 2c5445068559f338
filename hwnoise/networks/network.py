"""A feed-forward network: layers in a row."""

import functools
import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hwnoise.core.arrays import FloatArray, finite_array
from hwnoise.core.blocks import map_blocks
from hwnoise.core.errors import InputError
from hwnoise.io.atomic import PathLike
from hwnoise.networks.execute import execute
from hwnoise.networks.layers.base import Analog, Layer, Shape


class Network:
    """A chain of layers that ends in logits. Calling it gives the outputs without noise, which is never stored with it.

    Parameters
    ----------
    layers
        Such as `Dense`, `Conv2d` and `ReLU`. `Analog` and `Physical` mark where the hardware is.

    Examples
    --------
    >>> import hwnoise as hn
    >>> hn.Network([hn.Dense([[1.0, -1.0]]), hn.ReLU(), hn.Analog()])([[2.0]]).tolist()
    [[2.0, 0.0]]
    """

    def __init__(self, layers: Iterable[Layer]) -> None:
        if not isinstance(layers, Iterable):
            raise InputError(f"a Network takes a list of layers, not {layers!r}")
        self.layers = tuple(layers)
        if not self.layers:
            raise InputError("a Network needs at least one layer")
        for index, layer in enumerate(self.layers):
            if not isinstance(layer, Layer):
                raise InputError(f"layer {index} must be a layer such as Dense(w) or Sigmoid(), not {layer!r:.60}")

    @functools.cached_property
    def analog(self) -> dict[int, Analog]:
        """The `Analog` layers, by their index."""
        return {index: layer for index, layer in enumerate(self.layers) if isinstance(layer, Analog)}

    @property
    def names(self) -> list[str]:
        """Each layer's own name, or else "layer" and its index."""
        return [f"layer {index}" if layer.name is None else layer.name for index, layer in enumerate(self.layers)]

    def shapes(self, shape: Shape) -> list[Shape]:
        """One sample's shape before each layer, and after the last. A shape that does not fit names its layer."""
        shapes = [shape]
        for index, layer in enumerate(self.layers):
            try:
                shapes.append(layer.output_shape(shapes[-1]))
            except InputError as error:
                raise InputError(f"layer {index}, {layer}, {error}") from None
        return shapes

    def checked_inputs(self, x: ArrayLike) -> FloatArray:
        """`x` as finite floats (sample, ...) that fit the layers."""
        inputs = finite_array(x, "x")
        if inputs.ndim < 2:
            raise InputError(
                f"x must hold samples along its first axis, but has the shape {inputs.shape}, which layer 0, "
                f"{self.layers[0]}, cannot take: for one sample, pass x[None]"
            )
        self.shapes(inputs.shape[1:])
        return inputs

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> "Network":
        """With parameters of this float type."""
        return Network(
            layer.with_parameters(*(array.astype(dtype) for array in layer.parameters.values()))
            if any(copy or array.dtype != dtype for array in layer.parameters.values())
            else layer
            for layer in self.layers
        )

    def __call__(self, x: ArrayLike) -> FloatArray:
        """The outputs without noise: float32 if `x` is so, else float64."""
        inputs = self.checked_inputs(x)
        layers, values = self.astype(inputs.dtype, copy=False).layers, widest(self.shapes(inputs.shape[1:]))
        return np.concatenate(map_blocks(lambda block: execute(layers, inputs[block]), len(inputs), values))

    def save(self, path: PathLike) -> None:
        """Write the layers and their ranges as a versioned `.npz` of plain arrays."""
        from hwnoise.networks.formats.native import write_network

        write_network(self, path)

    def __repr__(self) -> str:
        return f"Network([{', '.join(map(repr, self.layers))}])"


def network_of(net: Network) -> Network:
    if not isinstance(net, Network):
        raise InputError(f"net must be a Network, not {type(net).__name__}")
    return net


def widest(shapes: Iterable[Shape]) -> int:
    return max(map(math.prod, shapes))
