"""A layer's product in torch's own operations, so that tensors on a GPU stay there. It follows `Chip`."""

import itertools
import math
from typing import Any

import numpy as np
import torch

from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.emulator.sampling.cells import steps_to_one
from hwnoise.emulator.sampling.readout import Converter, gain_of, white_variance
from hwnoise.networks.layers.base import Analog
from hwnoise.networks.products.ranges import ProductRanges, has_signed_sums, needs_range, takes_sign
from hwnoise.networks.sites.analog_step import AnalogStep
from hwnoise.torch.native import NativeStep
from hwnoise.torch.products.cells import Written, at_weight
from hwnoise.torch.products.geometry import Vectors, peaks_of


class NativeProduct:
    def __init__(self, model: MatrixModel, ranges: ProductRanges, outputs: int) -> None:
        self._model, self._ranges = model, ranges
        self._converter = Converter.of(model, ranges.outputs, signed=has_signed_sums(model, ranges))
        self._white, self._readout = white_variance(model.output), None
        self.covers_the_model = model.input_response.kind == "linear"
        """All else is left to `Chip`, on the host."""
        if self._white is None and (output := model.output) is not None:
            columns = outputs * model.channels_per_weight
            width = output.width or min(model.outputs or columns, columns)
            noise = output.replace(span=None, channel_spans=None, gain=None, channels=width)
            self._readout = NativeStep(AnalogStep(Analog(), columns, noise, rng=0), noise)
            self._gain = np.resize(np.broadcast_to(gain_of(output), width), columns)
            self.covers_the_model &= self._readout.covers_the_model and output.crosstalk is None
            self.covers_the_model &= model.averages == 1 or all(term.white and not term.held for term in noise.terms)

    def forward(
        self, x: torch.Tensor, geometry: Vectors, copies: list[Written], generator: torch.Generator | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The outputs without any bias, and how many inputs and sums were clipped."""
        model, ranges, inputs = self._model, self._ranges, len(copies[0].cells)
        unit: Any = peaks_of(x) * ranges.inputs if model.ranges == "per_sample" else ranges.inputs
        bipolar, high = ranges.signed and takes_sign(model), 1.0 if needs_range(model) else math.inf
        low = -high if bipolar or (math.isinf(high) and not ranges.signed) else 0.0
        wanted, steps = x / unit, steps_to_one(model.input_bits, signed=bipolar)
        clipped = ((wanted > 1.00001 * high) | (wanted < 1.00001 * (-high if ranges.signed else low))).sum()
        count = math.ceil(inputs / (model.inputs or inputs))
        parts = [slice(*ends) for ends in itertools.pairwise(part * inputs // count for part in range(count + 1))]
        outputs: Any = 0.0
        for sign in (1, -1)[: 1 + (ranges.signed and not bipolar)]:
            drives = (sign * wanted).clamp(low, high)
            drives = (drives * steps).round() / steps if steps else drives
            totals = None
            if model.encoding == "offset":
                totals = _sum_by_output(geometry, drives, inputs, slice(0, inputs), copies[0].cells.shape[1])
            for weights in copies:
                read = [self._read(drives, geometry, weights, part, generator) for part in parts]
                outputs = outputs + sign * weights.combined(model, sum(sums for sums, _ in read), totals)  # type: ignore[arg-type]
                clipped = clipped + sum(count for _, count in read)
        return geometry.arranged(outputs) * (unit / len(copies)), clipped

    def _read(
        self, drives: torch.Tensor, geometry: Vectors, weights: Written, part: slice, generator: torch.Generator | None
    ) -> tuple[torch.Tensor, Any]:
        model, (low, high, step), shot = self._model, self._converter, self._ranges.shot
        sums, read = geometry.product(drives, weights.cells, part), at_weight(model.read_sd, weights.cells) ** 2
        variance: Any = self._white or 0.0
        by_norm = shot * (model.detection == "homodyne") + (0.0 if isinstance(read, torch.Tensor) else read)
        if by_norm:
            variance += by_norm * _sum_by_output(geometry, drives.square(), len(weights.cells), part, sums.shape[-1])
        if isinstance(read, torch.Tensor):
            variance = variance + geometry.product(drives.square(), read, part)
        if shot and model.detection != "homodyne":
            variance = variance + shot * geometry.product(drives.abs(), weights.light, part)
        deviation, total, clipped = abs(variance) ** 0.5, torch.zeros_like(sums), torch.zeros((), device=sums.device)
        for _ in range(model.averages):
            reading = sums + deviation * torch.empty_like(sums).normal_(generator=generator)
            if self._readout is not None:
                gain = self._readout.constant("gain", sums, lambda: self._gain)
                reading = self._readout.noisy((reading * gain).flatten(0, -2), generator).reshape(sums.shape) / gain
            if math.isfinite(high):
                clipped, reading = clipped + (reading.abs() > high).sum(), reading.clamp(low, high)
                reading = (reading / step).round() * step if step else reading
            if self._readout is not None:
                factor = gain * weights.compensation
                rows, count = self._readout.detected((reading * factor).flatten(0, -2))
                reading, clipped = rows.reshape(sums.shape) / factor, clipped + count
            total += reading
        return total / model.averages, (clipped / model.averages).long()


def _sum_by_output(geometry: Vectors, values: torch.Tensor, inputs: int, part: slice, columns: int) -> torch.Tensor:
    """The sum of the values that each column gets, in a shape that broadcasts to (..., column)."""
    sums = geometry.product(values, values.new_ones(inputs, geometry.groups), part)
    return sums if geometry.groups == 1 else sums.repeat_interleave(columns // geometry.groups, -1)
