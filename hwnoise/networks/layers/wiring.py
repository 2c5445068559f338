"""Fixed layers around an analog one: they lead neurons to channels and back, and take out a tile's shared noise.

Their numbers are settings, not parameters, so training leaves them alone.
"""

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from hwnoise.core.arrays import FloatArray, finite_array, whole_number
from hwnoise.core.errors import InputError
from hwnoise.networks.layers.base import Gradients, Layer, Shape

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_LEAST_GAIN = 0.2  # dividing by less would blow up the other noise


@dataclass(frozen=True, eq=False, repr=False)
class Fixed(Layer, abstract=True):
    def with_parameters(self, *arrays: FloatArray) -> Self:
        return self

    def _require_size(self, shape: Shape, size: int) -> None:
        if math.prod(shape) != size:
            raise InputError(f"takes samples of {size} values, not of shape {shape}")


@dataclass(frozen=True, eq=False, repr=False)
class Wiring(Fixed):
    """Flat output `targets[k]` is its entry of `levels`, plus `weights[k]` times flat input `sources[k]` for each k."""

    size: int
    shape: Shape
    sources: tuple[int, ...]
    targets: tuple[int, ...]
    weights: tuple[float, ...]
    levels: tuple[float, ...]

    affine = True

    def __post_init__(self) -> None:
        if len(self._levels) != math.prod(self.shape) or not len(self.sources) == len(self.targets) == len(
            self.weights
        ):
            raise InputError("a Wiring needs a level for each output, and a source and a target for each weight")
        finite_array(self.weights, "Wiring's weights", ["wire"])
        for ends, count in ((self.sources, whole_number(self.size, "size")), (self.targets, len(self.levels))):
            if min(ends) < 0 or max(ends) >= count:
                raise InputError(f"a Wiring's ends must lie from 0 to {count - 1}")

    @functools.cached_property
    def _levels(self) -> FloatArray:
        return finite_array(self.levels, "Wiring's levels", ["output"])

    @functools.cached_property
    def matrix(self) -> "csr_array[np.float64]":
        """(output, input)."""
        from scipy.sparse import csr_array

        ends = np.array(self.targets, np.int64), np.array(self.sources, np.int64)
        return csr_array((np.array(self.weights, np.float64), ends), shape=(len(self.levels), self.size))

    def output_shape(self, shape: Shape) -> Shape:
        self._require_size(shape, self.size)
        return self.shape

    def forward(self, inputs: FloatArray) -> FloatArray:
        columns = self.matrix.astype(inputs.dtype, copy=False) @ inputs.reshape(len(inputs), -1).T
        outputs: FloatArray = np.add(columns.T, self._levels, dtype=inputs.dtype, order="C")
        return outputs.reshape(len(inputs), *self.shape)

    def backward(
        self, inputs: FloatArray, outputs: FloatArray, gradient: FloatArray, *, to_inputs: bool = True
    ) -> Gradients:
        columns = self.matrix.T @ gradient.reshape(len(gradient), -1).T
        return Gradients(np.ascontiguousarray(columns.T, gradient.dtype).reshape(inputs.shape))

    def __repr__(self) -> str:
        return f"Wiring({self.size} to {'×'.join(map(str, self.shape))})"


@dataclass(frozen=True, eq=False, repr=False)
class TileCorrection(Fixed, abstract=True):
    """Each tile of `channels` has an estimate of its shared noise: the sum of `weights` · (input − `level`) over it."""

    channels: int
    weights: tuple[float, ...]
    level: float

    def __post_init__(self) -> None:
        whole_number(self.channels, "channels")
        finite_array([self.level, *self._weights], "level")

    @functools.cached_property
    def _weights(self) -> FloatArray:
        return finite_array(self.weights, "weights", ["channel"])

    def output_shape(self, shape: Shape) -> Shape:
        if shape != (len(self.weights),):
            raise InputError(f"takes samples of shape ({len(self.weights)},), not {shape}")
        return shape

    def _tile_sums(self, values: FloatArray) -> FloatArray:
        """Each value's tile's sum."""
        sums = np.add.reduceat(values, np.arange(0, values.shape[1], self.channels), axis=1)
        return np.take(sums, np.arange(values.shape[1]) // self.channels, axis=1)

    def _estimate(self, inputs: FloatArray) -> FloatArray:
        return self._tile_sums((inputs - self.level) * self._weights.astype(inputs.dtype))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(from {np.count_nonzero(self._weights)} of {len(self.weights)} channels)"


@dataclass(frozen=True, eq=False, repr=False)
class SubtractOffset(TileCorrection):
    """Subtracts the offset that a tile's ghost channels show."""

    affine = True

    def forward(self, inputs: FloatArray) -> FloatArray:
        return inputs - self._estimate(inputs)

    def backward(
        self, inputs: FloatArray, outputs: FloatArray, gradient: FloatArray, *, to_inputs: bool = True
    ) -> Gradients:
        return Gradients(gradient - self._weights.astype(gradient.dtype) * self._tile_sums(gradient))


@dataclass(frozen=True, eq=False, repr=False)
class DivideByGain(TileCorrection):
    """Divides by the gain that a tile's reference channels show. `dark` is the input that has no signal."""

    dark: float = 0.0

    def forward(self, inputs: FloatArray) -> FloatArray:
        return np.asarray((inputs - self.dark) / np.maximum(1 + self._estimate(inputs), _LEAST_GAIN) + self.dark)

    def backward(
        self, inputs: FloatArray, outputs: FloatArray, gradient: FloatArray, *, to_inputs: bool = True
    ) -> Gradients:
        gain = 1 + self._estimate(inputs)
        direct = gradient / np.maximum(gain, _LEAST_GAIN)
        through_gain = self._tile_sums(direct * (outputs - self.dark)) * (gain > _LEAST_GAIN)
        return Gradients(direct - self._weights.astype(gradient.dtype) * through_gain)
