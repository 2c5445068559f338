"""Convolution of images, which come as (sample, channel, height, width)."""

import functools
import math
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numba import njit
from numpy import uint64

from hwnoise.core.arrays import FloatArray, whole_number
from hwnoise.core.errors import InputError
from hwnoise.networks.layers.base import Gradients, Shape, Weighted

Pair = int | tuple[int, int]
_VECTOR = 16  # float32 values in the widest register
_PATCH_VALUES = 1 << 17  # unfolded at once: they stay in the second-level cache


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
    """Cross-correlation of images (sample, channel, height, width), as in PyTorch.

    Parameters
    ----------
    w
        The filters, as (out, in, height, width).
    b
        The bias, as (out,).
    stride, padding
        One number, or (height, width). The padding adds zeros on every side.

    Examples
    --------
    >>> import numpy as np
    >>> import hwnoise as hn
    >>> hn.Network([hn.Conv2d(np.ones((5, 1, 3, 3)))])(np.ones((2, 1, 8, 8))).shape
    (2, 5, 6, 6)
    """

    _: KW_ONLY
    stride: Pair = 1
    padding: Pair = 0

    def __post_init__(self) -> None:
        self._check_arrays(("out", "in", "height", "width"))
        _ = self._steps

    @functools.cached_property
    def _steps(self) -> tuple[int, int, int, int]:
        return *pair_of(self.stride, "Conv2d's stride"), *pair_of(self.padding, "Conv2d's padding", 0)

    def output_shape(self, shape: Shape) -> Shape:
        down, across, top, left = self._steps
        filters, channels, height, width = self.w.shape
        require_image(shape, (height - 2 * top, width - 2 * left))
        if shape[0] != channels:
            raise InputError(f"takes samples of shape ({channels}, height, width), not {shape}")
        return filters, (shape[1] + 2 * top - height) // down + 1, (shape[2] + 2 * left - width) // across + 1

    def cost_ns(self, shape: Shape) -> float:
        return super().cost_ns(shape) + 0.2 * math.prod(self.w.shape[1:]) * math.prod(self.output_shape(shape)[1:])

    def patches(self, inputs: FloatArray) -> FloatArray:
        """(sample, weight of a filter, position)."""
        (down, across, top, left), sample_shape = self._steps, inputs.shape[1:]
        if top or left:
            padded = np.zeros(np.add(inputs.shape, (0, 0, 2 * top, 2 * left)), inputs.dtype)
            padded[:, :, top : top + sample_shape[1], left : left + sample_shape[2]], inputs = inputs, padded
        shape = (len(inputs), *self.w.shape[1:], *self.output_shape(sample_shape)[1:])
        patches = np.empty(math.prod(shape) + _VECTOR, inputs.dtype)
        _unfold(np.require(inputs, requirements=["C", "W"]), shape, down, across, patches)
        return patches[:-_VECTOR].reshape(len(inputs), self.w[0].size, -1)

    def _filters(self, like: FloatArray) -> FloatArray:
        return self.w.reshape(len(self.w), -1).astype(like.dtype, copy=False)

    def forward(self, inputs: FloatArray) -> FloatArray:
        shape, filters = self.output_shape(inputs.shape[1:]), self._filters(inputs)
        outputs = np.empty((len(inputs), shape[0], shape[1] * shape[2]), inputs.dtype)
        at_once = max(1, _PATCH_VALUES // (filters.shape[1] * outputs.shape[2]))
        for start in range(0, len(inputs), at_once):
            np.matmul(filters, self.patches(inputs[start : start + at_once]), out=outputs[start : start + at_once])
        if self.b is not None:
            outputs += self.b[:, None].astype(inputs.dtype, copy=False)
        return outputs.reshape(len(inputs), *shape)

    def backward(
        self, inputs: FloatArray, outputs: FloatArray, gradient: FloatArray, *, to_inputs: bool = True
    ) -> Gradients:
        maps = gradient.reshape(len(gradient), len(self.w), -1)
        at_weights = (maps @ self.patches(inputs).swapaxes(1, 2)).sum(axis=0).reshape(self.w.shape)
        at_parameters = (at_weights,) if self.b is None else (at_weights, maps.sum(axis=0).sum(axis=1))
        if not to_inputs:
            return Gradients(None, at_parameters)
        down, across, top, left = self._steps
        samples, channels, height, width = inputs.shape
        rows, columns = gradient.shape[2:]
        patches = (self._filters(gradient).T @ maps).reshape(samples, *self.w.shape[1:], rows, columns)
        padded = np.zeros((samples, channels, height + 2 * top, width + 2 * left), gradient.dtype)
        for row, column in np.ndindex(self.w.shape[2:]):
            padded[:, :, row::down, column::across][:, :, :rows, :columns] += patches[:, :, row, column]
        return Gradients(padded[:, :, top : top + height, left : left + width], at_parameters)


@njit(cache=True, nogil=True)
def _unfold(images: FloatArray, shape: Shape, down: int, across: int, out: FloatArray) -> None:
    """The pixel that each weight meets at each position, in `shape`: (sample, channel, height, width, row, column).

    Whole vectors are copied and the next row overwrites the excess, so `out` needs one vector to spare.
    """
    samples, channels, height, width, rows, columns = shape
    pixels, line, at = images.ravel(), images.shape[3], 0
    for plane in range(samples * channels):
        for tap in range(height * width):
            corner = (plane * images.shape[2] + tap // width) * line + tap % width
            whole_vectors = across == 1 and corner + (rows - 1) * down * line + columns + _VECTOR <= len(pixels)
            for row in range(rows):
                start = corner + row * down * line
                if whole_vectors:
                    for part in range(0, columns, _VECTOR):
                        _copy_vector(pixels, start + part, out, at + part)
                else:
                    for column in range(columns):
                        out[uint64(at + column)] = pixels[uint64(start + column * across)]
                at += columns


@njit(cache=True, forceinline=True)
def _copy_vector(source: FloatArray, start: int, out: FloatArray, at: int) -> None:
    """Eight loads come before their stores, since only then may the compiler join them into one instruction."""
    for half in range(0, _VECTOR, 8):
        s, t = uint64(start + half), uint64(at + half)
        a, b, c, d = source[s], source[s + uint64(1)], source[s + uint64(2)], source[s + uint64(3)]
        e, f, g, h = source[s + uint64(4)], source[s + uint64(5)], source[s + uint64(6)], source[s + uint64(7)]
        out[t], out[t + uint64(1)], out[t + uint64(2)], out[t + uint64(3)] = a, b, c, d
        out[t + uint64(4)], out[t + uint64(5)], out[t + uint64(6)], out[t + uint64(7)] = e, f, g, h
