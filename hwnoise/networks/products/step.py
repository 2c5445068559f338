"""One layer's product on a device that multiplies: from activations to drives, and from sums back to activations."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from hwnoise.core.arrays import FloatArray, Seed
from hwnoise.core.noise.by_weight import at_weight
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.emulator.sampling.cells import Held, steps_to_one
from hwnoise.emulator.sampling.product_kernels import convert_inputs
from hwnoise.emulator.sampling.readout import Converter, ProductNoise, readout_variance
from hwnoise.emulator.sampling.streams import new_key
from hwnoise.emulator.sampling.tile import seen_inputs
from hwnoise.networks.layers.base import Layer, Weighted
from hwnoise.networks.layers.convolution import Conv2d
from hwnoise.networks.products.chip import Chip, peaks_of
from hwnoise.networks.products.layout import Layout
from hwnoise.networks.products.ranges import (
    ProductRanges,
    has_signed_sums,
    needs_range,
    ranges_for,
    takes_sign,
)

_TYPICAL_VALUES = 1 << 18  # of a convolution's patches, to choose its ranges from


class Pass(NamedTuple):
    """The inputs; or on a device that takes no sign, their positive or their negative part."""

    sign: int
    drives: FloatArray
    seen: FloatArray
    """What the cells multiply."""
    norms: FloatArray
    """The sums of the squares of `seen`, as (part, row)."""


def matrix_of(layer: Layer) -> FloatArray:
    """A `Dense` or `Conv2d` layer's weights as (input, output)."""
    assert isinstance(layer, Weighted)
    return layer.w.reshape(len(layer.w), -1).T if isinstance(layer, Conv2d) else layer.w


def typical_rows(layer: Layer, batch: FloatArray) -> FloatArray:
    """The vectors (sample, position, input) that a layer multiplies; of a convolution some, with the largest."""
    if not isinstance(layer, Conv2d):
        return batch[:, None]
    positions, inputs = math.prod(layer.output_shape(batch.shape[1:])[1:]), layer.w[0].size
    batch = batch[:: math.ceil(len(batch) * inputs * positions / (16 * _TYPICAL_VALUES))]
    patches, kept = layer.patches(batch), min(positions, max(2, _TYPICAL_VALUES // (len(batch) * inputs)))
    if kept == positions:
        return patches.swapaxes(1, 2)
    chosen = np.random.default_rng(0).integers(positions, size=(len(batch), kept))
    chosen[:, 0] = np.abs(patches).reshape(len(batch), -1).argmax(axis=1) % positions
    return patches[np.arange(len(batch))[:, None], :, chosen]


class Product:
    """Weights (input, output) on the tiles of `model`. `programmed` writes them.

    `typical` holds inputs as (row, input) or (sample, position, input), from which the ranges and the light are chosen;
    or it is those ranges themselves. Products that are built with equal seeds draw the same Gaussians.
    """

    def __init__(
        self, weights: FloatArray, model: MatrixModel, typical: FloatArray | ProductRanges | None, *, rng: Seed = None
    ) -> None:
        self.model, self.layout, self.key = model, Layout(weights, model), new_key(rng)
        if isinstance(typical, np.ndarray):
            rows = typical / peaks_of(typical) if model.ranges == "per_sample" else typical
            typical = ranges_for(self.layout, rows.reshape(-1, len(weights)))
        self.ranges = ranges = typical or ProductRanges(outputs=model.output_range, shot=model.shot)
        self.converter = Converter.of(model, ranges.outputs, signed=has_signed_sums(model, ranges))
        self.is_curved, self._floor, self._swing = model.input_response.kind != "linear", 0.0, 1.0
        if self.is_curved and model.undo:
            ends = np.sort(model.input_response(model.input_response.branch()), axis=0)
            self._floor, self._swing = float(ends[0].max()), float(ends[1].min() - ends[0].max())
        self.unit = ranges.inputs / self._swing * self.layout.common_scale
        """The factor on sums that `outputs_of` expects."""

    def programmed(self, number: int, dtype: DTypeLike = np.float32) -> Chip:
        """Programming `number`, on a chip of its own. One seed and number give the same errors."""
        return Chip(self, new_key([self.key, number]), np.dtype(dtype))

    def passes(self, rows: FloatArray, dtype: DTypeLike, *, for_device: bool = False) -> tuple[list[Pass], int]:
        """Inputs (row, input) as the tiles get them, and how many were clipped. Longer rows count as one part."""
        model, ranges, layout = self.model, self.ranges, self.layout
        bipolar = ranges.signed and takes_sign(model) and not for_device
        high = 1.0 if for_device or needs_range(model) else math.inf
        low = -high if bipolar or (math.isinf(high) and not ranges.signed) else 0.0
        steps = 0 if self.is_curved else steps_to_one(model.input_bits, signed=bipolar)
        least = -math.inf if ranges.signed and not bipolar else 1.00001 * low
        converter, rows = np.array([low, high, steps, least], dtype), np.require(rows, requirements=["C", "W"])
        edges = layout.edges if rows.shape[1] == layout.inputs else np.array([0, rows.shape[1]])
        found, clipped = [], 0
        for sign in (1, -1)[: 1 + (ranges.signed and not bipolar)]:
            drives, norms = np.empty(rows.shape, dtype), np.empty((len(edges) - 1, len(rows)), dtype)
            factor = drives.dtype.type(sign / ranges.inputs)
            clipped += convert_inputs(rows, factor, converter, edges, drives, norms)
            found.append(self._through_curve(sign, drives) if self.is_curved else Pass(sign, drives, drives, norms))
        return found, clipped

    def _through_curve(self, sign: int, wanted: FloatArray) -> Pass:
        model, layout = self.model, self.layout
        drives, seen = np.empty_like(wanted), np.empty_like(wanted)
        for part in layout.parts:
            used = slice(part.stop - part.start)
            whole: FloatArray = np.zeros((len(wanted), layout.shape[0]))
            whole[:, used] = wanted[:, part]
            whole = model.input_response.inverse(self._floor + self._swing * whole) if model.undo else whole
            drives[:, part], seen[:, part] = whole[:, used], seen_inputs(model, whole)[:, used]
        return Pass(sign, drives, seen, np.stack([np.sum(seen[:, part] ** 2, axis=1) for part in layout.parts]))

    def outputs_of(self, sums: FloatArray, inputs: list[FloatArray]) -> FloatArray:
        """From `unit` times the sums (row, column, ...) over all parts and passes, and what the passes saw."""
        layout, floor, totals = self.layout, self._floor * (len(inputs) == 1), None
        if floor:  # the light that passes at an input of 0; between two passes it cancels
            sums -= self.unit * floor * layout.known.sum(axis=0)
        if self.model.encoding == "offset":
            plus, *minus = (each.sum(axis=1, keepdims=True) for each in inputs)
            totals = (plus - sum(minus) - floor * layout.inputs) * (self.ranges.inputs / self._swing)
        return layout.combined(sums, totals)

    def mean(self, rows: FloatArray) -> tuple[FloatArray, int]:
        """The outputs (row, output) without random errors and the ADC, and how many inputs were clipped."""
        passes, clipped = self.passes(rows, np.float64)
        sums = sum(each.sign * self.unit * each.seen for each in passes) @ self.layout.known
        return self.outputs_of(sums, [each.seen for each in passes]), clipped

    def variance(self, rows: FloatArray, *, programming: bool = False) -> FloatArray:
        """Of the outputs (row, output) from reading to reading; with `programming`, also between programmings.

        Rounding counts as a twelfth of the squared step. Clipping, ageing and unknown flaws of cells are left out.
        """
        model, layout, passes = self.model, self.layout, self.passes(rows, np.float64)[0]
        noise, total = ProductNoise.of(model, Held(layout.known), self.ranges.shot), np.zeros((1, layout.columns))
        channel = np.arange(layout.columns) % layout.usable
        for each in passes:
            for part, norms in zip(layout.parts, each.norms, strict=True):
                seen, by_value = each.seen[:, part], noise.by_value(each.seen[:, part], part)
                total = total + noise.by_norm * norms[:, None] + (0 if by_value is None else by_value)
                if model.output is not None:
                    sums = np.zeros((len(rows), layout.across, layout.shape[1]))
                    place = slice(None), np.arange(layout.columns) // layout.usable, channel
                    sums[place] = seen @ layout.known[part]
                    total += readout_variance(model, sums)[place]
        total = (total + len(passes) * len(layout.parts) * self.converter.step**2 / 12) / model.averages
        if programming and model.programming_sd:
            spread = np.broadcast_to(at_weight(model.programming_sd, layout.known), layout.known.shape)
            total += np.square(sum(each.sign * each.seen for each in passes)) @ np.square(spread, dtype=np.float64)
        return layout.combined_variance(total) * (self.ranges.inputs / self._swing) ** 2
