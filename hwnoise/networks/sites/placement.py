"""Puts analog layers on a device: activations into its span, and neurons onto its channels."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.blocks import map_blocks
from hwnoise.core.calibration import Calibration, noise_of
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.networks.layers.base import Analog
from hwnoise.networks.network import Network, network_of, widest


def place(net: Network, x: ArrayLike, noise: NoiseModel | Calibration) -> Network:
    """The network with each `Analog` layer's range set to what its clean activations cover on `x`, and zero.

    The range fills the span of whichever model the network is then used with. Later activations outside it are clipped.
    """
    noise_of(noise)
    return _with_ranges(net, network_of(net).checked_inputs(x), net.analog)


def placed(net: Network, inputs: FloatArray, noise: NoiseModel) -> Network:
    """Places those layers that have no range, if the model has a span and so needs one."""
    if not net.analog:
        raise InputError(
            "the network has no Analog() layer, so no noise would enter: put one after the physical neurons"
        )
    unplaced = {index: layer for index, layer in net.analog.items() if layer.range is None}
    return _with_ranges(net, inputs, unplaced) if noise.span else net


def _with_ranges(net: Network, inputs: FloatArray, analog: dict[int, Analog]) -> Network:
    if not analog:
        return net
    needed = net.astype(inputs.dtype).layers[: max(analog) + 1]

    def extremes(block: slice) -> list[tuple[float, float]]:
        batch, found = inputs[block], []
        for index, layer in enumerate(needed):
            batch = layer.forward(batch)
            if index in analog:
                found.append((batch.min(initial=0.0), batch.max(initial=0.0)))
        return found

    ends = np.array(map_blocks(extremes, len(inputs), widest(net.shapes(inputs.shape[1:]))))
    layers = list(net.layers)
    for index, low, high in zip(analog, ends[..., 0].min(axis=0), ends[..., 1].max(axis=0), strict=True):
        layers[index] = replace(analog[index], range=(low, high if high > low else 1.0))
    return Network(layers)


@dataclass(frozen=True)
class Placement:
    """One analog layer on one device. An activation a becomes the signal above dark `scale` · (a + `shift`).

    Neuron j of the flattened layer is channel j % `channels` of tile j // `channels`. Each tile is a shot of its own.
    """

    neurons: int
    channels: int
    scale: float = 1.0
    shift: float = 0.0
    range: tuple[float, float] | None = None
    """The activations that the span holds. None: the model has no span, and takes any."""
    shots: int = 1
    """How many consecutive readings of each tile are averaged."""

    @classmethod
    def of(cls, layer: Analog, neurons: int, noise: NoiseModel) -> "Placement":
        channels = noise.width or neurons
        if noise.span is None:
            return cls(neurons, channels, shots=layer.shots)
        if layer.range is None:
            raise InputError("the noise model has a span, so the network must be placed: see place")
        low, high = layer.range
        start, stop = sorted(noise.span, key=abs)  # the low end goes nearest to dark, where noise is least
        scale = (stop - start) / (high - low)
        return cls(neurons, channels, scale, start / scale - low, layer.range, layer.shots)

    @property
    def tiles(self) -> int:
        return math.ceil(self.neurons / self.channels)

    @property
    def channel_of(self) -> IntArray:
        return np.arange(self.neurons) % self.channels

    @property
    def tile_of(self) -> IntArray:
        return np.arange(self.neurons) // self.channels

    def within_range(self, activations: FloatArray) -> tuple[FloatArray, int]:
        """The activations that the device can be driven to, and how many were beyond it by more than rounding."""
        if self.range is None:
            return activations, 0
        low, high = self.range
        if low <= activations.min() and activations.max() <= high:
            return activations, 0
        held = np.clip(activations, low, high)
        return held, int(np.count_nonzero(np.abs(activations - held) > 1e-5 * (high - low)))

    def to_signals(self, activations: FloatArray) -> FloatArray:
        """(row, neuron) to signals above dark (row, tile, channel). Idle channels rest at the range's low end."""
        padded = np.full((len(activations), self.tiles * self.channels), self.range[0] if self.range else 0.0)
        padded[:, : self.neurons] = activations
        return np.asarray(self.scale * (padded + self.shift)).reshape(-1, self.tiles, self.channels)

    def to_activations(self, signals: FloatArray) -> FloatArray:
        """The inverse of `to_signals`."""
        return np.asarray(signals.reshape(len(signals), -1)[:, : self.neurons] / self.scale - self.shift)
