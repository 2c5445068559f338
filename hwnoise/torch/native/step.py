"""An `AnalogStep` on tensors. It lists what it supports, and leaves all else to the general sampler, on the host."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.signal_path import AddDark, ClipToRails, Digitize
from hwnoise.core.noise.terms import OwnGain, SharedGain
from hwnoise.emulator.sampling.streams import Schedule
from hwnoise.networks.sites.analog_step import AnalogStep
from hwnoise.torch.native import path
from hwnoise.torch.native.constants import Constants
from hwnoise.torch.native.terms import NativeTerms


class NativeStep:
    """`noise` is the model that `step` was built from: that of one reading."""

    def __init__(self, step: AnalogStep, noise: NoiseModel) -> None:
        self._step, self._placement, self.constant = step, step.placement, Constants()
        on_drive = any(term.on_drive for term in noise.terms)
        singly = on_drive or not step.is_linear or not all(term.gaussian for term in noise.terms)
        self._noise = noise = noise if singly else step.noise
        self._readings = self._placement.shots if singly else 1
        self._beyond_ends = bool(self._placement.range) and step.reach is None
        through_path = on_drive or self._beyond_ends or step.physical is not None
        self._channels = self._placement.channels if through_path else step.moments.channels
        schedule = Schedule(self._placement.tiles, self._readings, noise.settling_readings, endless=False)
        self._terms = NativeTerms(noise, schedule, self._channels)
        self._path = path.NativePath(noise.path, self._channels)
        self._curves = step.physical and path.NativePath(step.physical.model.path, self._channels)
        self.covers_the_model = (
            all(map(self._terms.supports, noise.terms))
            and all(type(one) in (AddDark, ClipToRails, Digitize) for one in noise.path.to_reading)
            and all(type(one) in path.STEPS for one in noise.path.to_signal)
            and (not through_path or self._channels <= path.MOST_CHANNELS)
        )

    def forward(self, rows: torch.Tensor, generator: torch.Generator | None) -> tuple[torch.Tensor, Any]:
        """The noisy rows (row, neuron), and how many values were clipped."""
        driven, beyond = self.driven(rows)
        outputs, clipped = self.detected(self.noisy(driven, generator))
        if self._readings > 1:
            outputs, clipped = torch.unflatten(outputs, 0, (len(rows), -1)).mean(1), clipped // self._readings
        return outputs, beyond + clipped

    def driven(self, rows: torch.Tensor) -> tuple[torch.Tensor, Any]:
        """What the device puts out without noise, and how many values it falls short of."""
        step, ends = self._step, self._placement.range
        if step.physical and self._curves:
            low, high = step.physical.range or (0.0, 1.0)
            drive = self._tiled(((held := rows.clamp(low, high)) - low) / (high - low))
            return self._by_neuron(self._curves.signal(drive)) / (step.physical.scale or 1.0), (held != rows).sum()
        if ends is None:
            return rows, 0
        if not self._beyond_ends:
            held = rows.clamp(*self.constant("reach", rows, lambda: step.reach))
            return held, ((held - rows).abs() > 1e-5 * (ends[1] - ends[0])).sum()
        held = rows.clamp(*ends)
        signal = self._signals(held.detach())
        held = held + self._as_activations(self._path.signal(self._path.drive_for(signal)) - signal)
        return held, ((held - rows).abs() > 1e-3 * (ends[1] - ends[0])).sum()

    def noisy(self, driven: torch.Tensor, generator: torch.Generator | None) -> torch.Tensor:
        """As (row × reading, neuron), before the detector's limits."""
        clean = self._signals(driven)[:, None]
        signal, terms = clean.expand(-1, self._readings, -1, -1), self._noise.terms
        total = by_gain = torch.zeros_like(signal)
        if on_drive := [self._terms.change(term, signal, generator) for term in terms if term.on_drive]:
            drive = self._path.drive_for(clean.detach())
            total = self._path.signal(drive, sum(on_drive)) - self._path.signal(drive)
            signal = signal + total
        # Each channel's own gain multiplies the shared one, so that comes first.
        for term in sorted((term for term in terms if not term.on_drive), key=lambda term: isinstance(term, OwnGain)):
            change = self._terms.change(term, signal + by_gain if isinstance(term, OwnGain) else signal, generator)
            total, by_gain = total + change, change if isinstance(term, SharedGain) else by_gain
        return (driven[:, None] + self._as_activations(total)).flatten(0, 1)

    def detected(self, outputs: torch.Tensor) -> tuple[torch.Tensor, Any]:
        if self._noise.clip is None:
            return outputs, 0
        low, high = self.constant("readable", outputs, lambda: self._step.readable)
        read = outputs.clamp(low, high)
        clipped = (read != outputs).sum()
        if self._noise.adc_bits:
            size = (high - low) / (2**self._noise.adc_bits - 1)
            read = read + (low + size * ((read - low) / size).round() - read).detach()
        return read, clipped

    def _tiled(self, rows: torch.Tensor, idle: float = 0.0) -> torch.Tensor:
        spare = self._placement.tiles * self._channels - rows.shape[1]
        return (functional.pad(rows, (0, spare), value=idle) if spare else rows).reshape(len(rows), -1, self._channels)

    def _by_neuron(self, tiles: torch.Tensor) -> torch.Tensor:
        return tiles.flatten(-2)[..., : self._placement.neurons]

    def _of_channels(self, name: str, like: torch.Tensor) -> torch.Tensor:
        return self.constant(name, like, lambda: np.atleast_1d(getattr(self._placement, name))[: self._channels])

    def _signals(self, rows: torch.Tensor) -> torch.Tensor:
        tiles = self._tiled(rows, self._placement.range[0] if self._placement.range else 0.0)
        return (tiles + self._of_channels("channel_shift", rows)) * self._of_channels("channel_scale", rows)

    def _as_activations(self, changes: torch.Tensor) -> torch.Tensor:
        return self._by_neuron(changes / self._of_channels("channel_scale", changes))
