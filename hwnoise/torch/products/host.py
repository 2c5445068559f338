"""A layer's product on the CPU or on a device, by the same code as a `Network`'s."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from hwnoise.core.arrays import FloatArray
from hwnoise.core.blocks import BLOCK_VALUES, map_blocks
from hwnoise.core.errors import InputError
from hwnoise.networks.layers.convolution import Conv2d
from hwnoise.networks.products.chip import Chip, Multiplied
from hwnoise.networks.products.step import Product
from hwnoise.torch.products.geometry import Patches, Vectors, matrix_of, peaks_of
from hwnoise.torch.site import on_host

_BLOCK_ROWS = 256  # BLAS needs a few hundred, however wide they are


class HostProduct:
    """One programming of one set of weights."""

    def __init__(self, weight: torch.Tensor, build: Callable[[FloatArray], Product], number: int) -> None:
        self.weight, self.number = weight.detach().clone(), number
        matrix = on_host(matrix_of(self.weight))
        if not np.isfinite([matrix.min(), matrix.max()]).all():
            raise InputError("the weights hold NaN or infinity, so they cannot be written")
        self.product, self._dtype = build(matrix), matrix.dtype

    def holds(self, weight: torch.Tensor) -> bool:
        """By value: a change through `.data`, or a weight that is computed for each call, leaves no other trace."""
        ours = self.weight
        return (ours.device, ours.dtype) == (weight.device, weight.dtype) and torch.equal(ours, weight)

    @functools.cached_property
    def chip(self) -> Chip:
        return self.product.programmed(self.number, self._dtype)

    @functools.cached_property
    def effective(self) -> torch.Tensor:
        """The weights as they were programmed."""
        with torch.inference_mode(False):  # they may serve training later
            return torch.from_numpy(self.chip.effective).T.reshape(self.weight.shape).to(self.weight)

    def sampled(self, x: torch.Tensor, geometry: Vectors, take: Callable[[int, int], int]) -> Multiplied:
        """`take` gives the first of so many numbers, for each of which it is told the draws."""
        chip, layout = self.chip, self.product.layout
        if isinstance(geometry, Patches) and (layer := self._as_network_layer(geometry)) is not None:
            images = np.ascontiguousarray(on_host(x))
            out = np.empty((len(images), *layer.output_shape(images.shape[1:])), self._dtype)
            first = take(len(images), out[0].size * layout.columns)

            def convolve(block: slice) -> int:
                out[block], clipped = chip.convolve(images[block], layer, first + block.start)
                return clipped

            return out, sum(map_blocks(convolve, len(images), max(images[0].size, out[0].size)))

        def multiply(rows: FloatArray) -> Multiplied:
            out, first = np.empty((len(rows), layout.outputs), self._dtype), take(len(rows), layout.columns)

            def fill(block: slice) -> int:
                out[block], clipped = chip.in_layer_range(rows[block], first + block.start)
                return clipped

            each = min(max(rows.shape[1], layout.columns), BLOCK_VALUES // _BLOCK_ROWS)
            return out, fill(slice(0, len(rows))) if len(rows) * each <= BLOCK_VALUES else sum(
                map_blocks(fill, len(rows), each)
            )

        return self.by_rows(x, geometry, multiply)

    def by_rows(self, x: torch.Tensor, geometry: Vectors, multiply: Callable[[FloatArray], Multiplied]) -> Multiplied:
        """For any geometry. Each group is multiplied by all the weights, and keeps its own outputs."""
        peaks = peaks_of(x) if self.product.model.ranges == "per_sample" else None
        patches = geometry.patches(x if peaks is None else x / peaks)
        parts, clipped, each = [], 0, self.product.layout.outputs // geometry.groups
        for group, own in enumerate(patches.chunk(geometry.groups, 3)):
            outputs, count = multiply(on_host(own.reshape(-1, self.product.layout.inputs)))
            parts.append(torch.from_numpy(outputs)[:, group * each : (group + 1) * each])
            clipped += count // geometry.groups
        joined = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        if isinstance(geometry, Patches):
            joined = geometry.arranged(joined.reshape(*patches.shape[:3], -1))
        return (joined if peaks is None else joined.mul_(peaks.cpu())).numpy(), clipped

    def _as_network_layer(self, geometry: Patches) -> Any:
        """For its quick unfolding, if a `Network` has this geometry."""
        if geometry.groups > 1 or geometry.dilation != (1, 1):
            return None
        if "_layer" not in vars(self):
            self._layer = Conv2d(
                on_host(self.weight), stride=(geometry.stride[0], geometry.stride[1]), padding=geometry.padding
            )
        return self._layer
