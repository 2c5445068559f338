"""One analog layer on a device: from activations to drives, and from readings back to activations."""

import functools
import math

import numpy as np
from numba import njit
from numpy import uint64
from numpy.typing import DTypeLike

from hwnoise.core.arrays import FloatArray
from hwnoise.core.device import Device
from hwnoise.core.errors import DeviceError
from hwnoise.core.noise import NoiseModel
from hwnoise.networks.analog import Passed
from hwnoise.networks.layers import Analog
from hwnoise.networks.placement import Placement

_SETTLED_AFTER = 7  # time constants, which leave a thousandth of a step
_REACHED_WITHIN = 1e-3  # of the span


class DeviceStep:
    """Like `AnalogStep`, with the device in the place of the model. `noise` comes from `model_for`."""

    def __init__(self, layer: Analog, neurons: int, noise: NoiseModel, device: Device) -> None:
        self.layer, self.noise, self.device = layer, noise, device
        self.placement = placement = Placement.of(layer, neurons, noise)
        self.lead_in = math.ceil(_SETTLED_AFTER * (noise.settle_readings or 0))
        """How many readings of each pattern pass before it has settled."""
        assert noise.span is not None
        self._span = np.array(noise.span)
        self._dark = np.full(placement.channels, 0.0 if noise.dark_offset is None else noise.dark_offset)
        self._zero = self._dark + placement.scale * placement.shift

    def readings_for(self, repeats: int) -> int:
        """How many readings of a pattern give this many values."""
        return self.lead_in + repeats * self.placement.shots

    def drives(self, activations: FloatArray) -> tuple[FloatArray, int]:
        """The drives (row × tile, drive) for activations (row, neuron), and how many values are out of reach."""
        placement, noise = self.placement, self.noise
        held, clipped = placement.within_range(activations)
        signals = placement.to_signals(held).reshape(-1, placement.channels)
        drive = noise.drive_for(signals)
        if noise.feeds is not None or self.device.drives > placement.channels:
            by_channel, drive = drive, np.zeros((len(drive), self.device.drives))
            drive[:, noise.drive_of_channel(placement.channels)] = by_channel
        if not self._reaches_everything:
            missed = self._missed(drive if noise.feeds is not None else drive[:, : placement.channels], signals)
            clipped += int(np.count_nonzero(missed.reshape(len(held), -1)[:, : placement.neurons]))
        return drive.astype(activations.dtype, copy=False), clipped

    def _missed(self, drive: FloatArray, signals: FloatArray) -> np.typing.NDArray[np.bool_]:
        return np.abs(self.noise.signal(drive) - signals) > _REACHED_WITHIN * np.ptp(self._span)

    @functools.cached_property
    def _reaches_everything(self) -> bool:
        if self.noise.crosstalk is not None or self.noise.feeds is not None:
            return False
        ends = np.repeat(self._span[:, None], self.placement.channels, axis=1)
        return not self._missed(self.noise.drive_for(ends), ends).any()

    def activations(self, readings: FloatArray, dtype: DTypeLike) -> tuple[FloatArray, int]:
        """Readings (row × tile, repeat, channel) as activations (row × repeat, neuron), and how many were clipped.

        An overload counts as the end of the detector's range, or else of the span.
        """
        placement = self.placement
        low, high = self.noise.clip or (-math.inf, math.inf)
        readings = np.require(readings, np.result_type(readings, np.float32), ["C", "W", "E"])
        shots = len(readings) // placement.tiles * (readings.shape[1] - self.lead_in)
        out = np.empty((shots, placement.neurons), dtype)
        clipped = _convert(readings, self.lead_in, self._zero, 1 / placement.scale, low, high, out)
        if clipped and not np.isfinite(out).all():
            if np.isnan(out).any():
                raise DeviceError("the device returned NaN")
            below, above = self.noise.clip or self._span[:, None] + self._dark
            held = np.where(np.isinf(readings), np.where(readings > 0, above, below), readings)
            _convert(held, self.lead_in, self._zero, 1 / placement.scale, low, high, out)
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
            gradient = (self.placement.within_range(rows)[0] == rows).astype(rows.dtype).reshape(activations.shape)
        return Passed(outputs.reshape(activations.shape), gradient, beyond + clipped)


@njit(cache=True, nogil=True)
def _convert(
    readings: FloatArray, lead_in: int, zero: FloatArray, factor: float, low: float, high: float, out: FloatArray
) -> int:
    """Joins the tiles of each shot into a row of `out`. Returns how many readings are not strictly within low..high."""
    channels, neurons, repeats = readings.shape[2], out.shape[1], readings.shape[1] - lead_in
    tiles, outside = (neurons + channels - 1) // channels, 0
    for row in range(uint64(len(out) // repeats)):
        for tile in range(uint64(tiles)):
            pattern, first = row * uint64(tiles) + tile, tile * uint64(channels)
            for repeat in range(uint64(repeats)):
                shot, taken = row * uint64(repeats) + repeat, repeat + uint64(lead_in)
                for channel in range(min(uint64(channels), uint64(neurons) - first)):
                    reading = readings[pattern, taken, channel]
                    outside += not (reading > low) & (reading < high)
                    out[shot, first + channel] = (reading - zero[channel]) * factor
    return outside
