"""Layers on images, which come as (sample, channel, height, width)."""

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numba import njit
from numpy import uint64
from numpy.lib.stride_tricks import sliding_window_view

from hwnoise.core.arrays import FloatArray, IntArray, whole_number
from hwnoise.core.errors import InputError
from hwnoise.networks.layers import Gradients, Layer, Shape, Weighted

Pair = int | tuple[int, int]


def _pair(value: Pair, name: str, least: int = 1) -> tuple[int, int]:
    sizes = value if isinstance(value, tuple | list) else (value, value)
    if len(sizes) != 2:
        raise InputError(f"{name} must be one number, or (height, width), not {value!r}")
    return whole_number(sizes[0], name, least), whole_number(sizes[1], name, least)


def _require_image(shape: Shape, least: Shape) -> None:
    if len(shape) != 3:
        raise InputError(f"takes samples of shape (channel, height, width), not {shape}")
    if shape[1] < least[0] or shape[2] < least[1]:
        raise InputError(f"takes images of at least {least[0]}×{least[1]}, not {shape[1]}×{shape[2]}")


@dataclass(frozen=True, eq=False, repr=False)
class Conv2d(Weighted):
    """Cross-correlation, as in PyTorch, with w as (out, in, height, width). `padding` adds zeros on every side."""

    _: KW_ONLY
    stride: Pair = 1
    padding: Pair = 0

    def __post_init__(self) -> None:
        self._check_arrays(("out", "in", "height", "width"))
        self._steps()

    def _steps(self) -> tuple[int, int, int, int]:
        return *_pair(self.stride, "Conv2d's stride"), *_pair(self.padding, "Conv2d's padding", 0)

    def output_shape(self, shape: Shape) -> Shape:
        down, across, top, left = self._steps()
        filters, channels, height, width = self.w.shape
        _require_image(shape, (height - 2 * top, width - 2 * left))
        if shape[0] != channels:
            raise InputError(f"takes samples of shape ({channels}, height, width), not {shape}")
        return filters, (shape[1] + 2 * top - height) // down + 1, (shape[2] + 2 * left - width) // across + 1

    def _patches(self, inputs: FloatArray) -> FloatArray:
        """(sample, weight of a filter, position)."""
        down, across, top, left = self._steps()
        if top or left:
            inputs = np.pad(inputs, ((0, 0), (0, 0), (top, top), (left, left)))
        windows = sliding_window_view(inputs, self.w.shape[2:], axis=(2, 3))
        windows = windows[:, :, ::down, ::across].transpose(0, 1, 4, 5, 2, 3)
        return np.ascontiguousarray(windows).reshape(len(inputs), self.w[0].size, -1)

    def _filters(self, like: FloatArray) -> FloatArray:
        return self.w.reshape(len(self.w), -1).astype(like.dtype, copy=False)

    def forward(self, inputs: FloatArray) -> FloatArray:
        outputs = self._filters(inputs) @ self._patches(inputs)
        if self.b is not None:
            outputs += self.b[:, None].astype(inputs.dtype, copy=False)
        return outputs.reshape(len(inputs), *self.output_shape(inputs.shape[1:]))

    def backward(
        self, inputs: FloatArray, outputs: FloatArray, gradient: FloatArray, *, to_inputs: bool = True
    ) -> Gradients:
        maps = gradient.reshape(len(gradient), len(self.w), -1)
        at_weights = (maps @ self._patches(inputs).swapaxes(1, 2)).sum(axis=0).reshape(self.w.shape)
        at_parameters = (at_weights,) if self.b is None else (at_weights, maps.sum(axis=0).sum(axis=1))
        if not to_inputs:
            return Gradients(None, at_parameters)
        down, across, top, left = self._steps()
        samples, channels, height, width = inputs.shape
        rows, columns = gradient.shape[2:]
        patches = (self._filters(gradient).T @ maps).reshape(samples, *self.w.shape[1:], rows, columns)
        padded = np.zeros((samples, channels, height + 2 * top, width + 2 * left), gradient.dtype)
        for row, column in np.ndindex(self.w.shape[2:]):
            padded[:, :, row::down, column::across][:, :, :rows, :columns] += patches[:, :, row, column]
        return Gradients(padded[:, :, top : top + height, left : left + width], at_parameters)


@dataclass(frozen=True, eq=False, repr=False)
class Pool(Layer, abstract=True):
    """Reduces windows that do not overlap. Rows and columns that fill no window are dropped, as in PyTorch."""

    size: Pair = 2

    def __post_init__(self) -> None:
        self._window()

    def _window(self) -> tuple[int, int]:
        return _pair(self.size, f"{type(self).__name__}'s size")

    def output_shape(self, shape: Shape) -> Shape:
        height, width = self._window()
        _require_image(shape, (height, width))
        return shape[0], shape[1] // height, shape[2] // width

    def members(self, shape: Shape) -> IntArray:
        """Where each window's neurons lie in a flattened sample, as (place in the window, window)."""
        (height, width), (channels, rows, columns) = self._window(), self.output_shape(shape)
        index = np.arange(math.prod(shape), dtype=np.uint32).reshape(shape)[:, : rows * height, : columns * width]
        windows = index.reshape(channels, rows, height, columns, width).transpose(2, 4, 0, 1, 3)
        return np.ascontiguousarray(windows.reshape(height * width, -1))

    def forward(self, inputs: FloatArray) -> FloatArray:
        outputs = np.empty((len(inputs), *self.output_shape(inputs.shape[1:])), inputs.dtype)
        _pool(_rows(inputs), self.members(inputs.shape[1:]), self.affine, _rows(outputs))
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


def _rows(batch: FloatArray) -> FloatArray:
    return np.require(batch, requirements=["C", "W"]).reshape(len(batch), -1)


@njit(cache=True, nogil=True, error_model="numpy")
def _pool(inputs: FloatArray, members: IntArray, mean: bool, out: FloatArray) -> None:
    places, windows = members.shape
    for sample in range(len(inputs)):
        values, pooled = inputs[sample], out[sample]
        for window in range(windows):
            pooled[window] = values[members[0, window]]
        for place in range(1, places):
            for window in range(windows):
                value = values[members[place, window]]
                pooled[window] = pooled[window] + value if mean else np.maximum(pooled[window], value)
        if mean:
            for window in range(windows):
                pooled[window] /= places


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
