"""Layers that imported models bring with them."""

import math
from dataclasses import dataclass

import numpy as np

from hwnoise.core.arrays import FloatArray, finite_array, whole_number
from hwnoise.core.errors import InputError
from hwnoise.networks.layers.base import Gradients, Layer, Shape


@dataclass(frozen=True, eq=False, repr=False)
class Classes(Layer):
    """Names the class of each output, where that is not its number. It stands first, and changes no value."""

    names: tuple[int | float | str, ...]

    affine = True

    def __post_init__(self) -> None:
        if not all(isinstance(name, int | float | str) for name in self.names):
            raise InputError(f"classes must be numbers or text, not {self.names!r:.60}")

    def forward(self, inputs: FloatArray) -> FloatArray:
        return inputs

    def backward(
        self, inputs: FloatArray, outputs: FloatArray, gradient: FloatArray, *, to_inputs: bool = True
    ) -> Gradients:
        return Gradients(gradient)


@dataclass(frozen=True, eq=False, repr=False)
class Rescale(Layer):
    """inputs · scale + shift, such as a scaler or a batch normalization. Training leaves it as it is."""

    scale: FloatArray
    shift: FloatArray

    affine = True

    def __post_init__(self) -> None:
        for name in ("scale", "shift"):
            object.__setattr__(self, name, np.atleast_1d(finite_array(getattr(self, name), f"Rescale's {name}")))

    def output_shape(self, shape: Shape) -> Shape:
        for array in (self.scale, self.shift):
            pairs = zip(array.shape[::-1], shape[::-1], strict=False)
            if array.ndim > len(shape) or any(side not in (1, wanted) for side, wanted in pairs):
                raise InputError(f"takes samples that the shape {array.shape} spreads over, not {shape}")
        return shape

    def forward(self, inputs: FloatArray) -> FloatArray:
        outputs = inputs * self.scale.astype(inputs.dtype, copy=False)
        outputs += self.shift
        return outputs

    def backward(
        self, inputs: FloatArray, outputs: FloatArray, gradient: FloatArray, *, to_inputs: bool = True
    ) -> Gradients:
        fixed = tuple(np.zeros(array.shape, gradient.dtype) for array in (self.scale, self.shift))
        return Gradients(gradient * self.scale.astype(gradient.dtype, copy=False), fixed)


@dataclass(frozen=True, eq=False, repr=False)
class Reshape(Layer):
    """Gives each sample this shape."""

    shape: Shape

    affine = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(whole_number(side, "a side of Reshape") for side in self.shape))

    def output_shape(self, shape: Shape) -> Shape:
        if math.prod(shape) != math.prod(self.shape):
            raise InputError(f"takes samples of {math.prod(self.shape)} values, not {shape}")
        return self.shape

    def forward(self, inputs: FloatArray) -> FloatArray:
        return inputs.reshape(len(inputs), *self.shape)

    def backward(
        self, inputs: FloatArray, outputs: FloatArray, gradient: FloatArray, *, to_inputs: bool = True
    ) -> Gradients:
        return Gradients(gradient.reshape(inputs.shape))


@dataclass(frozen=True, eq=False, repr=False)
class GlobalMeanPool(Layer):
    """The mean of each channel of an image, as (channel, 1, 1)."""

    affine = True

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 3:
            raise InputError(f"takes samples of shape (channel, height, width), not {shape}")
        return shape[0], 1, 1

    def forward(self, inputs: FloatArray) -> FloatArray:
        return np.asarray(inputs.mean(axis=(2, 3), keepdims=True))

    def backward(
        self, inputs: FloatArray, outputs: FloatArray, gradient: FloatArray, *, to_inputs: bool = True
    ) -> Gradients:
        return Gradients(gradient * np.full(inputs.shape[2:], 1 / math.prod(inputs.shape[2:]), gradient.dtype))
