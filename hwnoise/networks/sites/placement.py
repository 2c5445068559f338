"""Puts analog layers on a device: activations into its span, and neurons onto its channels."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.blocks import map_blocks
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.networks.execute import execute
from hwnoise.networks.layers.base import Analog
from hwnoise.networks.network import Network, widest
from hwnoise.networks.sites.selection import Noise, Picks, Selection, select


def place(net: Network, x: ArrayLike, noise: Noise | None = None, *, analog: Picks = None) -> Network:
    """The network with each site's range set to what its clean activations cover on `x`, and zero.

    The range fills the span of whichever model the network is then used with. Later activations outside it are clipped.
    A layer that `analog` picks gets an `Analog` layer after it, which holds the range.
    """
    selection = select(net, noise, analog)
    return with_ranges(selection.net, net.checked_inputs(x), selection.sites)


def placed(selection: Selection, inputs: FloatArray) -> Selection:
    """Places those sites that have no range, if their model has a span and so needs one."""
    net, sites = selection.net, selection.sites.items()
    unplaced = [index for index, site in sites if site.model.span and net.analog[index].range is None]
    return replace(selection, net=with_ranges(net, inputs, unplaced))


def with_ranges(net: Network, inputs: FloatArray, indices: Collection[int]) -> Network:
    if not indices:
        return net
    needed = net.astype(inputs.dtype, copy=False).layers[: max(indices) + 1]

    def extremes(block: slice) -> list[tuple[float, float]]:
        found = []

        def note(index: int, batch: FloatArray) -> FloatArray:
            found.append((batch.min(initial=0.0), batch.max(initial=0.0)))
            return batch

        execute(needed, inputs[block], at=dict.fromkeys(indices, note))
        return found

    ends = np.array(map_blocks(extremes, len(inputs), widest(net.shapes(inputs.shape[1:]))))
    layers = list(net.layers)
    for index, low, high in zip(sorted(indices), ends[..., 0].min(axis=0), ends[..., 1].max(axis=0), strict=True):
        layers[index] = replace(net.analog[index], range=(low, high if high > low else 1.0))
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

    def to_signals(self, activations: FloatArray, channels: int | None = None) -> FloatArray:
        """(row, neuron) to signals above dark (row, tile, channel). Idle channels rest at the range's low end."""
        channels = channels or self.channels
        padded = np.empty((len(activations), self.tiles * channels))
        padded[:, : self.neurons], padded[:, self.neurons :] = activations, self.range[0] if self.range else 0.0
        padded += self.shift
        padded *= self.scale
        return padded.reshape(-1, self.tiles, channels)

    def to_activations(self, signals: FloatArray) -> FloatArray:
        """The inverse of `to_signals`."""
        return np.asarray(signals.reshape(len(signals), -1)[:, : self.neurons] / self.scale - self.shift)
