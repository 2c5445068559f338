"""One programming of a layer's weights, and its noisy products."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.blocks import cut
from hwnoise.emulator.sampling.cells import hold
from hwnoise.emulator.sampling.kernels import fill_normals
from hwnoise.emulator.sampling.product_kernels import column_norms
from hwnoise.emulator.sampling.readout import OutputReader, ProductNoise, read_sums, sums_of, white_variance
from hwnoise.emulator.sampling.streams import Schedule, new_key
from hwnoise.networks.layers.base import Layer, Weighted
from hwnoise.networks.layers.convolution import Conv2d

if TYPE_CHECKING:
    from hwnoise.networks.products.step import Product

Multiplied = tuple[FloatArray, int]
"""The outputs, and how many inputs and sums were clipped."""
_PATCH_VALUES = 1 << 18  # unfolded at once: they stay in the second-level cache


def peaks_of(batch: FloatArray) -> FloatArray:
    """Each sample's largest size, or 1 for 0, in a shape that divides the batch."""
    flat = batch.reshape(len(batch), -1)
    peaks = np.maximum(flat.max(axis=1), -flat.min(axis=1))
    return np.where(peaks > 0, peaks, 1).reshape(-1, *[1] * (batch.ndim - 1))


def rows_of(layer: Layer, batch: FloatArray) -> FloatArray:
    """The vectors that a layer multiplies, as (sample × position, input)."""
    return layer.patches(batch).swapaxes(1, 2).reshape(-1, layer.w[0].size) if isinstance(layer, Conv2d) else batch


def batch_of(layer: Layer, batch: FloatArray, outputs: FloatArray) -> FloatArray:
    """What `rows_of` that batch gave, (sample × position, output), in the shape of the layer's outputs."""
    by_output = outputs.reshape(len(batch), -1, outputs.shape[1]).swapaxes(1, 2)
    return np.ascontiguousarray(by_output).reshape(len(batch), *layer.output_shape(batch.shape[1:]))


def with_bias(layer: Layer, outputs: FloatArray) -> FloatArray:
    """In place. The bias is added digitally."""
    assert isinstance(layer, Weighted)
    if layer.b is not None:
        outputs += layer.b.reshape(-1, *[1] * (outputs.ndim - 2)).astype(outputs.dtype, copy=False)
    return outputs


def in_range(product: "Product", batch: FloatArray, multiply: Callable[[FloatArray], Multiplied]) -> Multiplied:
    """`multiply(batch)`, with each sample scaled to its own range if the model says so."""
    if product.model.ranges != "per_sample":
        return multiply(batch)
    outputs, clipped = multiply(batch / (peaks := peaks_of(batch)))
    outputs *= peaks
    return outputs, clipped


class Chip:
    """A row's noise depends on the seed and on the row's number alone, and threads may multiply at the same time."""

    def __init__(self, product: "Product", key: int, dtype: np.dtype[Any]) -> None:
        self._product, self._key, self._dtype, model = product, key, dtype, product.model
        known = np.ascontiguousarray(product.layout.known, dtype)
        self.held = hold(model, known, new_key([key, 0]), new_key([key, 1]), model.age_s)
        self._noise = ProductNoise.of(model, self.held, product.ranges.shot)
        self._white = white_variance(model.output)

    @property
    def effective(self) -> FloatArray:
        """The weights (input, output) as they were programmed, in the layer's units."""
        return self._product.layout.weights_of(self.held.weights * self.held.compensation)

    def forward(self, layer: Layer, batch: FloatArray, first_sample: int) -> Multiplied:
        """What the `Dense` or `Conv2d` layer of these weights puts out, with its bias."""
        if isinstance(layer, Conv2d):
            outputs, clipped = self.convolve(batch, layer, first_sample)
        else:
            outputs, clipped = self.multiply(batch, first_sample)
        return with_bias(layer, outputs), clipped

    def multiply(self, rows: FloatArray, first_row: int) -> Multiplied:
        """(row, output) for inputs (row, input), which take the numbers from `first_row` on. Without any bias."""
        return in_range(self._product, rows, functools.partial(self.in_layer_range, first_row=first_row))

    def convolve(self, images: FloatArray, layer: Conv2d, first_sample: int) -> Multiplied:
        """Like `multiply`, for images (sample, channel, height, width). `layer` gives the geometry."""
        return in_range(self._product, images, functools.partial(self._convolve, layer, first_sample))

    def in_layer_range(self, rows: FloatArray, first_row: int) -> Multiplied:
        """`multiply`, for rows that need no range of their own."""
        product = self._product
        passes, clipped = product.passes(rows, self._dtype)
        total, sums = np.empty((2, len(rows), product.layout.columns), self._dtype)
        for number, each in enumerate(passes):
            for index, part in enumerate(product.layout.parts):
                np.matmul(each.seen[:, part], self.held.weights[part], out=sums)
                by_value = self._noise.by_value(each.seen[:, part], part)
                clipped += self._read(sums, each.norms[index], by_value, 2 * index + number, first_row, total)
        return product.outputs_of(total, [each.seen for each in passes]), clipped

    def _convolve(self, layer: Conv2d, first_sample: int, images: FloatArray) -> Multiplied:
        """Pixels are rounded before they are unfolded, and the sums stay as (sample, column, position)."""
        product, layout, shape = self._product, self._product.layout, layer.output_shape(images.shape[1:])
        positions, out = math.prod(shape[1:]), np.empty((len(images), *shape), self._dtype)
        at_once = max(1, _PATCH_VALUES // (max(layout.inputs, 2 * layout.columns) * positions))
        blocks, clipped = [slice(start, start + at_once) for start in range(0, len(images), at_once)], 0
        if self._white is None or product.is_curved:
            for block in blocks:
                outputs, count = self.in_layer_range(
                    rows_of(layer, images[block]), (first_sample + block.start) * positions
                )
                out[block], clipped = batch_of(layer, images[block], outputs), clipped + count
            return out, clipped
        passes, clipped = product.passes(images.reshape(len(images), -1), self._dtype)
        flat, room = out.reshape(len(out), -1, positions), np.empty((2, at_once, layout.columns, positions), out.dtype)
        all_norms, filters = np.empty((at_once, positions), out.dtype), self._filters
        for block in blocks:
            inputs = [layer.patches(each.seen[block].reshape(-1, *images.shape[1:])) for each in passes]
            count, in_place = len(inputs[0]), layout.columns == layout.outputs
            sums, total, norms = room[0, :count], flat[block] if in_place else room[1, :count], all_norms[:count]
            for number, patches in enumerate(inputs):
                for index, part in enumerate(layout.parts):
                    np.matmul(filters[:, part], patches[:, part], out=sums)
                    column_norms(patches, part.start, part.stop if self._noise.by_norm else part.start, norms)
                    by_value = self._noise.by_value(patches[:, part], part, patches=True)
                    clipped += self._read(sums, norms, by_value, 2 * index + number, first_sample + block.start, total)
            if (outputs := product.outputs_of(total, inputs)) is not total or not in_place:
                flat[block] = outputs
        return out, clipped

    @functools.cached_property
    def _filters(self) -> FloatArray:
        return np.ascontiguousarray(self.held.weights.T)

    def _read(
        self, sums: FloatArray, norms: FloatArray, by_value: FloatArray | None, turn: int, first: int, total: FloatArray
    ) -> int:
        """Adds one tile's sums to `total`. `turn` is twice the part, plus 1 for the negative inputs."""
        product, averages = self._product, self._product.model.averages
        factor, variance = (1 - 2 * (turn % 2)) * product.unit, self._noise.by_norm * norms + (self._white or 0.0)
        if self._white is None:
            variance = variance[:, None] + (0 if by_value is None else by_value)
            readings, clipped = self._through_readout(sums, variance, (turn << 32) + first)
            total[:] = factor * readings + (total if turn else 0)
            return clipped // averages
        if averages > 1 and math.isinf(product.converter.high):  # the mean of Gaussians is one
            variance, by_value, averages = variance / averages, None if by_value is None else by_value / averages, 1
        clipped, factor = 0, factor * self.held.compensation / averages
        draws = np.empty(sums.size, np.float32)
        for reading in range(averages):
            fill_normals(self._key, turn + (reading << 16), first * (sums.size // len(sums)), draws)
            afresh = not (turn or reading)
            clipped += read_sums(
                sums, variance, by_value, draws, product.converter, total, factor=factor, afresh=afresh
            )
        return clipped // averages

    @functools.cached_property
    def _readout(self) -> tuple[OutputReader, int]:
        model, layout = self._product.model, self._product.layout
        assert model.output is not None
        channels = model.output.width or min(layout.shape[1], layout.columns)
        return OutputReader(
            model, channels, Schedule(layout.across, model.averages, endless=False), self._key
        ), channels

    def _through_readout(self, sums: FloatArray, variance: FloatArray, first: int) -> Multiplied:
        (readout, channels), layout, averages = self._readout, self._product.layout, self._product.model.averages
        across, channel = np.divmod(np.arange(layout.columns), layout.usable)
        place, out, clipped = across * channels + channel, np.empty_like(sums), 0
        for block in cut(len(sums), averages * layout.across * channels):
            both = np.zeros((2, block.stop - block.start, layout.across * channels), sums.dtype)
            both[0][:, place], both[1][:, place] = sums[block], variance[block]
            settings = self._product.converter, averages, (first + block.start) * averages, self.held.compensation
            readings, count = readout.read(both[0], both[1], *settings)
            found = sums_of(readout.output, readings).reshape(both.shape[1], averages, -1)
            out[block], clipped = found[..., place].mean(axis=1), clipped + count
        return out, clipped
