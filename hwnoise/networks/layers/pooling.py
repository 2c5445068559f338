"""Pooling of images, which come as (sample, channel, height, width)."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy import uint64

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.networks.layers.base import Gradients, Layer, Shape
from hwnoise.networks.layers.convolution import Pair, pair_of, require_image


@dataclass(frozen=True, eq=False, repr=False)
class Pool(Layer, abstract=True):
    """Reduces windows that do not overlap. Rows and columns that fill no window are dropped, as in PyTorch."""

    size: Pair = 2

    def __post_init__(self) -> None:
        self._window()

    def _window(self) -> tuple[int, int]:
        return pair_of(self.size, f"{type(self).__name__}'s size")

    def output_shape(self, shape: Shape) -> Shape:
        height, width = self._window()
        require_image(shape, (height, width))
        return shape[0], shape[1] // height, shape[2] // width

    def members(self, shape: Shape) -> IntArray:
        """Where each window's neurons lie in a flattened sample, as (place in the window, window)."""
        return _members(self._window(), shape, self.output_shape(shape))

    def forward(self, inputs: FloatArray) -> FloatArray:
        outputs = np.empty((len(inputs), *self.output_shape(inputs.shape[1:])), inputs.dtype)
        members, height = self.members(inputs.shape[1:]), self._window()[0]
        _pool(_rows(inputs), members[: len(members) // height], height, inputs.shape[3], self.affine, _rows(outputs))
        return outputs

    def backward(
        self, inputs: FloatArray, outputs: FloatArray, gradient: FloatArray, *, to_inputs: bool = True
    ) -> Gradients:
        at_inputs = np.zeros(inputs.shape, gradient.dtype)
        _unpool(_rows(inputs), self.members(inputs.shape[1:]), self.affine, _rows(gradient), _rows(at_inputs))
        return Gradients(at_inputs)


@dataclass(frozen=True, eq=False, repr=False)
class MaxPool(Pool):
    """The largest value of each window. In a tie the first one takes the gradient."""


@dataclass(frozen=True, eq=False, repr=False)
class MeanPool(Pool):
    """The mean of each window."""

    affine = True


@functools.lru_cache(32)
def _members(window: tuple[int, int], shape: Shape, pooled: Shape) -> IntArray:
    (height, width), (channels, rows, columns) = window, pooled
    index = np.arange(math.prod(shape), dtype=np.uint32).reshape(shape)[:, : rows * height, : columns * width]
    windows = index.reshape(channels, rows, height, columns, width).transpose(2, 4, 0, 1, 3)
    return np.ascontiguousarray(windows.reshape(height * width, -1))


def _rows(batch: FloatArray) -> FloatArray:
    return np.require(batch, requirements=["C", "W"]).reshape(len(batch), -1)


@njit(cache=True, nogil=True, error_model="numpy")
def _pool(inputs: FloatArray, tops: IntArray, height: int, line: int, mean: bool, out: FloatArray) -> None:
    """Every pixel is first joined with those below it, which vectorizes. `tops` are each window's top pixels."""
    width, windows = tops.shape
    columns = np.empty(inputs.shape[1] - (height - 1) * line, inputs.dtype)
    for sample in range(len(inputs)):
        values, pooled = inputs[sample], out[sample]
        for pixel in range(len(columns)):
            columns[pixel] = values[pixel]
        for row in range(1, height):
            below = values[row * line :]
            for pixel in range(len(columns)):
                columns[pixel] = _join(columns[pixel], below[pixel], mean)
        for window in range(windows):
            pooled[window] = columns[tops[0, window]]
        for place in range(1, width):
            for window in range(windows):
                pooled[window] = _join(pooled[window], columns[tops[place, window]], mean)
        if mean:
            for window in range(windows):
                pooled[window] /= height * width


@njit(cache=True, forceinline=True)
def _join(one: float, other: float, add: bool) -> float:
    """The sum, or else the larger. NaN wins."""
    return one + other if add else one if (one > other) | (one != one) else other


@njit(cache=True, nogil=True, error_model="numpy")
def _unpool(inputs: FloatArray, members: IntArray, mean: bool, gradient: FloatArray, out: FloatArray) -> None:
    places, windows = members.shape
    for sample in range(len(inputs)):
        values, spread = inputs[sample], out[sample]
        for window in range(uint64(windows)):
            if mean:
                for place in range(places):
                    spread[members[place, window]] = gradient[sample, window] / places
                continue
            winner = members[0, window]
            largest = values[winner]
            for place in range(1, places):
                member = members[place, window]
                winner = member if values[member] > largest else winner
                largest = max(largest, values[member])
            spread[winner] = gradient[sample, window]
