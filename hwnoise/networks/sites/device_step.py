"""One analog layer on a device: from activations to drives, and from readings back to activations."""

import math

import numpy as np
from numpy.typing import DTypeLike

from hwnoise.core.arrays import FloatArray
from hwnoise.core.device import Device
from hwnoise.core.errors import DeviceError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.signal_path import AddDark, ClipToRails, Digitize
from hwnoise.networks.layers.base import Analog
from hwnoise.networks.sites.analog_step import AnalogStep, Passed
from hwnoise.networks.sites.device_kernels import convert


class DeviceStep:
    """Like `AnalogStep`, with the device in the place of the model. `noise` comes from `model_for`."""

    def __init__(self, layer: Analog, neurons: int, noise: NoiseModel, device: Device) -> None:
        self.noise, self.device, self.model = noise, device, AnalogStep(layer, neurons, noise, rng=0)
        self.placement = placement = self.model.placement
        self.lead_in, self._path = noise.settling_readings, noise.path
        assert noise.span is not None
        dark = np.full(placement.channels, 0.0 if noise.dark_offset is None else noise.dark_offset)
        self._overloads = noise.clip or np.array(noise.span)[:, None] + dark
        self._zero = dark + placement.channel_scale * placement.channel_shift
        self._factor = np.full(placement.channels, 1 / placement.channel_scale)
        self._bends = not all(type(step) in (AddDark, ClipToRails, Digitize) for step in self._path.to_reading)
        self._dark = dark

    def readings_for(self, repeats: int) -> int:
        """How many readings of a pattern give this many values."""
        return self.lead_in + repeats * self.placement.shots

    def drives(self, activations: FloatArray) -> tuple[FloatArray, int]:
        """The drives (row × tile, drive) for activations (row, neuron), and how many values are out of reach."""
        placement, noise = self.placement, self.noise
        if physical := self.model.physical:
            drive = physical.drives(activations, placement.channels)
        else:
            drive = self._path.drive_for(placement.to_signals(np.clip(activations, *np.array(placement.range))))
        drive = drive.reshape(-1, placement.channels).astype(activations.dtype, copy=False)
        if noise.feeds is not None or self.device.drives > placement.channels:
            by_channel, drive = drive, np.zeros((len(drive), self.device.drives), drive.dtype)
            drive[:, noise.drive_of_channel(placement.channels)] = by_channel
        return drive, self.model.driven(activations)[1]

    def activations(self, readings: FloatArray, dtype: DTypeLike) -> tuple[FloatArray, int]:
        """Readings (row × tile, repeat, channel) as activations (row × repeat, neuron), and how many were clipped.

        An overload counts as the end of the detector's range, or else of the span.
        """
        placement = self.placement
        low, high = self.noise.clip or (-math.inf, math.inf)
        readings = np.require(readings, np.result_type(readings, np.float32), ["C", "W", "E"])
        # A reading at an end of the range may have been rounded inwards, as 0.9 is in float32.
        if self.noise.clip:
            slack = 2 * float(np.finfo(readings.dtype).eps)
            low, high = low + slack * abs(low), high - slack * abs(high)
        shots = len(readings) // placement.tiles * (readings.shape[1] - self.lead_in)
        out = np.empty((shots, placement.neurons), dtype)
        clipped = convert(readings, self.lead_in, self._zero, self._factor, low, high, out)
        if self._bends or (clipped and not np.isfinite(out).all()):
            if np.isnan(out).any():
                raise DeviceError("the device returned NaN")
            below, above = self._overloads
            held = np.where(np.isinf(readings), np.where(readings > 0, above, below), readings)
            held = self._path.signal_for(held) + self._dark if self._bends else held
            convert(held, self.lead_in, self._zero, self._factor, low, high, out)
        if placement.shots > 1:
            out = out.reshape(-1, placement.shots, placement.neurons).mean(axis=1)
        return out, math.ceil(clipped / placement.shots)

    def forward(self, activations: FloatArray, first_shot: int = 0, *, slopes: bool = False) -> Passed:
        """One shot of each tile of each row. Behind the inverse response, the model's slope is 1 within the range."""
        rows = activations.reshape(len(activations), -1)
        drive, beyond = self.drives(rows)
        outputs, clipped = self.activations(self.device.measure(drive, self.readings_for(1)), rows.dtype)
        gradient = None
        if slopes:
            gradient = np.ones(activations.shape, rows.dtype)
            self.model.driven(rows, gradient.reshape(rows.shape))
        return Passed(outputs.reshape(activations.shape), gradient, beyond + clipped)
