"""Convolution of images, which come as (sample, channel, height, width)."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hwnoise.core.arrays import FloatArray, whole_number
from hwnoise.core.errors import InputError
from hwnoise.networks.layers.base import Gradients, Shape, Weighted

Pair = int | tuple[int, int]


def pair_of(value: Pair, name: str, least: int = 1) -> tuple[int, int]:
    sizes = value if isinstance(value, tuple | list) else (value, value)
    if len(sizes) != 2:
        raise InputError(f"{name} must be one number, or (height, width), not {value!r}")
    return whole_number(sizes[0], name, least), whole_number(sizes[1], name, least)


def require_image(shape: Shape, least: Shape) -> None:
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
        return *pair_of(self.stride, "Conv2d's stride"), *pair_of(self.padding, "Conv2d's padding", 0)

    def output_shape(self, shape: Shape) -> Shape:
        down, across, top, left = self._steps()
        filters, channels, height, width = self.w.shape
        require_image(shape, (height - 2 * top, width - 2 * left))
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
