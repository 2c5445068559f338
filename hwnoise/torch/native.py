"""An `AnalogStep` in torch's own operations, so that tensors on a GPU stay there."""

import functools
from typing import Any

import numpy as np
import torch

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
        """What needs the response or the crosstalk, or single readings within a mean, is left to the host."""
        noise, placement = self._step.noise, self._step.placement
        if noise.drive_noise or (noise.span and noise.crosstalk is not None) or (noise.clip and placement.shots > 1):
            return False
        return not (placement.range and self._step.driven(np.outer(placement.range, np.ones(placement.neurons)))[1])

    def _constants(self, rows: torch.Tensor) -> dict[str, Any]:
        if (key := (rows.device, rows.dtype)) not in self._tensors:
            step = self._step

            def tensor(array: Any, dtype: torch.dtype = rows.dtype) -> torch.Tensor:
                return torch.tensor(array, dtype=dtype, device=rows.device)

            with torch.inference_mode(False):  # they may serve training later
                entries = [(follows, mixing.tocoo()) for follows, mixing in step.structure]
                self._tensors[key] = {
                    "private": tensor(step.private),
                    "tile": tensor(step.placement.tile_of, torch.int64),
                    "readable": None if step.readable is None else tensor(step.readable),
                    "structure": [
                        (follows, part.shape[1], *tensor(np.array(part.coords), torch.int64), tensor(part.data))
                        for follows, part in entries
                    ],
                }
        return self._tensors[key]

    def forward(self, rows: torch.Tensor, generator: torch.Generator | None) -> tuple[torch.Tensor, int | torch.Tensor]:
        """The noisy rows (row, neuron), and how many values were clipped."""
        step, placement, constants = self._step, self._step.placement, self._constants(rows)

        def normals(width: int) -> torch.Tensor:
            return torch.randn(len(rows), width, generator=generator, dtype=rows.dtype, device=rows.device)

        held = rows if placement.range is None else rows.clamp(*placement.range)
        clipped: int | torch.Tensor = 0 if placement.range is None else (held != rows).sum()
        x, (additive, multiplicative, shot) = held + placement.shift, constants["private"]
        excess = step.gain_deviation * normals(placement.tiles)[:, constants["tile"]]
        offset = step.offset_deviation * normals(placement.tiles)[:, constants["tile"]]
        variance = additive + multiplicative * ((1 + excess) * x) ** 2 + shot * x.abs()
        deviation = variance.clamp(min=torch.finfo(rows.dtype).tiny).sqrt()  # the root has no slope at 0
        outputs = held + (excess * x + offset + deviation * normals(placement.neurons))
        for follows_signal, sources, neuron, source, weight in constants["structure"]:
            shared = torch.zeros_like(rows).index_add_(1, neuron, normals(sources)[:, source] * weight)
            outputs = outputs + (shared * x if follows_signal else shared)
        if constants["readable"] is None:
            return outputs, clipped
        low, high = constants["readable"]
        read = outputs.clamp(low, high)
        clipped = clipped + (read != outputs).sum()
        if step.noise.adc_bits:
            size = (high - low) / (2**step.noise.adc_bits - 1)
            read = read + (low + size * ((read - low) / size).round() - read).detach()
        return read, clipped
