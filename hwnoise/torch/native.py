"""An `AnalogStep` in torch's own operations, so that tensors on a GPU stay there."""

import functools
from typing import Any

import numpy as np
import torch
from scipy.sparse import coo_array

from hwnoise.core.noise.signal_path import INVERTIBLE, Clip, Digitize
from hwnoise.core.noise.terms import FIVE_TERMS, Structured
from hwnoise.networks.sites.analog_step import AnalogStep


def is_native(rows: torch.Tensor) -> bool:
    """On the CPU, the emulator's kernels are several times as fast."""
    return rows.device.type != "cpu"


class NativeStep:
    def __init__(self, step: AnalogStep) -> None:
        self._step = step
        self._tensors: dict[tuple[torch.device, torch.dtype], dict[str, Any]] = {}

    @functools.cached_property
    def covers_the_model(self) -> bool:
        """All else is left to the general sampler, on the host."""
        step = self._step
        terms = step.noise.is_made_of(*FIVE_TERMS, Structured, *INVERTIBLE, Clip, Digitize)
        if not terms or any(map(step.moments.joins_tiles, step.noise.terms)):
            return False
        return (step.is_linear or step.placement.shots == 1) and (not step.placement.range or step.reach is not None)

    def _constants(self, rows: torch.Tensor) -> dict[str, Any]:
        if (key := (rows.device, rows.dtype)) not in self._tensors:
            step = self._step

            def tensor(array: Any, dtype: torch.dtype = rows.dtype) -> torch.Tensor:
                return torch.tensor(array, dtype=dtype, device=rows.device)

            with torch.inference_mode(False):  # they may serve training later
                channels = step.moments.channels
                entries = [
                    (term.power, coo_array(term.mixing(channels)))
                    for term in step.noise.terms
                    if isinstance(term, Structured)
                ]
                self._tensors[key] = {
                    "own": tensor(step.sampler.merged),
                    "tile": tensor(step.placement.tile_of, torch.int64),
                    "reach": None if step.placement.range is None else tensor(step.reach),
                    "readable": None if step.readable is None else tensor(step.readable),
                    "structure": [
                        (power, part.shape[1], *tensor(np.array(part.coords), torch.int64), tensor(part.data))
                        for power, part in entries
                    ],
                }
        return self._tensors[key]

    def forward(self, rows: torch.Tensor, generator: torch.Generator | None) -> tuple[torch.Tensor, int | torch.Tensor]:
        """The noisy rows (row, neuron), and how many values were clipped."""
        step, placement, constants = self._step, self._step.placement, self._constants(rows)

        def normals(width: int) -> torch.Tensor:
            return torch.randn(len(rows), width, generator=generator, dtype=rows.dtype, device=rows.device)

        held = rows if placement.range is None else rows.clamp(*constants["reach"])
        clipped: int | torch.Tensor = 0 if placement.range is None else (held != rows).sum()
        x, (additive, shot, multiplicative) = held + placement.shift, constants["own"]
        excess = step.moments.gain_deviation * normals(placement.tiles)[:, constants["tile"]]
        offset = step.moments.offset_deviation * normals(placement.tiles)[:, constants["tile"]]
        variance = additive + multiplicative * ((1 + excess) * x) ** 2 + shot * x.abs()
        deviation = variance.clamp(min=torch.finfo(rows.dtype).tiny).sqrt()  # the root has no slope at 0
        outputs = held + (excess * x + offset + deviation * normals(placement.neurons))
        for power, sources, channel, source, weight in constants["structure"]:
            draws = normals(placement.tiles * sources).reshape(len(rows), placement.tiles, sources)
            shared = rows.new_zeros(len(rows), placement.tiles, step.moments.channels)
            shared = shared.index_add_(2, channel, draws[..., source] * weight).flatten(1)[:, : placement.neurons]
            outputs = outputs + (shared * x if power else shared / placement.scale)
        if constants["readable"] is None:
            return outputs, clipped
        low, high = constants["readable"]
        read = outputs.clamp(low, high)
        clipped = clipped + (read != outputs).sum()
        if step.noise.adc_bits:
            size = (high - low) / (2**step.noise.adc_bits - 1)
            read = read + (low + size * ((read - low) / size).round() - read).detach()
        return read, clipped
