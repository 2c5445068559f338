"""Puts analog layers on a device: activations into its span, and neurons onto its channels."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.blocks import map_blocks
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.networks.execute import execute
from hwnoise.networks.layers.base import Analog
from hwnoise.networks.layers.physical import Physical
from hwnoise.networks.network import Network, widest
from hwnoise.networks.sites.ranges import Ranges, Seen, checked_ranges, range_of
from hwnoise.networks.sites.selection import Noise, Picks, Selection, select

_SAMPLED_VALUES = 1 << 16  # of each site, besides each sample's extremes


def place(
    net: Network, x: ArrayLike, noise: Noise | None = None, *, analog: Picks = None, ranges: Ranges = "least_error"
) -> Network:
    """Fix which activations fill the device's span at each site. Later activations outside that range are clipped.

    Parameters
    ----------
    net, x
        The network, and typical inputs.
    noise
        A model or a calibration; or a dictionary of them, by site.
    analog
        The sites, by name, glob, class or index. A picked layer gets an `Analog` layer after it, which holds the range.
    ranges
        "least_error" clips rare values where that costs less than the noise does. "min_max" clips none of `x`.

    Examples
    --------
    >>> import hwnoise as hn
    >>> hn.place(hn.Network([hn.Analog()]), [[0.5, 2.0]], hn.NoiseModel(span=(0, 4000)))
    Network([Analog(range=(0.0, 2.0))])
    """
    selection = select(net, noise, analog)
    return with_ranges(selection.net, net.checked_inputs(x), _models(selection), ranges)


def placed(selection: Selection, inputs: FloatArray, ranges: Ranges = "least_error") -> Selection:
    """Places those sites that have no range, if their model has a span and so needs one. `Physical` gets its curves."""
    marks = selection.net.analog
    unplaced = {
        index: model
        for index, model in _models(selection).items()
        if isinstance(marks[index], Physical) or (model.span and marks[index].range is None)
    }
    net, seen = _place(selection.net, inputs, unplaced, ranges)
    by_name = {selection.sites[index].name: each for index, each in seen.items() if ranges == "least_error"}
    fields: dict[str, Any] = vars(selection) | {"net": net, "seen": by_name}
    return PlacedSelection(**fields)


@dataclass(frozen=True)
class PlacedSelection(Selection):
    seen: dict[str, list[Seen]] = field(default_factory=dict)
    """What passed the sites whose range was chosen for their noise, by name."""


def placed_anew(selection: Selection) -> Selection:
    """After its models were changed: with the ranges that `placed` would have chosen for the new ones."""
    layers, seen = list(selection.net.layers), selection.seen if isinstance(selection, PlacedSelection) else {}
    for index, model in _models(selection).items():
        if (name := selection.sites[index].name) in seen:
            layer = selection.net.analog[index]
            layers[index] = replace(layer, range=range_of(seen[name], model, layer.shots))
    return replace(selection, net=Network(layers))


def _models(selection: Selection) -> dict[int, NoiseModel]:
    return {index: site.model for index, site in selection.sites.items() if index in selection.net.analog}


def with_ranges(
    net: Network,
    inputs: FloatArray,
    models: Mapping[int, NoiseModel | None],
    ranges: Ranges = "least_error",
) -> Network:
    """Places the marked layers at these indices, each for its model. `Physical` keeps any range that it has."""
    return _place(net, inputs, models, ranges)[0]


def _place(
    net: Network, inputs: FloatArray, models: Mapping[int, NoiseModel | None], ranges: Ranges
) -> tuple[Network, dict[int, list[Seen]]]:
    least_error, layers, waiting = checked_ranges(ranges) == "least_error", list(net.layers), list[int]()
    for index in sorted(models):
        layer, model = net.analog[index], models[index]
        if not isinstance(layer, Physical):
            waiting.append(index)
        elif model is not None:
            # Its range and its curves change all that follows, so they come first.
            ends = layer.range or range_of(_seen(Network(layers), inputs, [index])[index], None)
            layers[index] = replace(layer, range=ends).on(model)
    found = _seen(Network(layers), inputs, waiting)
    for index, seen in found.items():
        layer = net.analog[index]
        layers[index] = replace(layer, range=range_of(seen, models[index] if least_error else None, layer.shots))
    return Network(layers) if models else net, found


def _seen(net: Network, inputs: FloatArray, indices: list[int]) -> dict[int, list[Seen]]:
    if not indices:
        return {}
    needed, kept = net.astype(inputs.dtype, copy=False).layers[: max(indices) + 1], -(-_SAMPLED_VALUES // len(inputs))

    def watch(block: slice) -> dict[int, Seen]:
        found = {}

        def note(index: int, batch: FloatArray) -> FloatArray:
            found[index] = Seen.of(batch, kept)
            return batch

        execute(needed, inputs[block], at=dict.fromkeys(indices, note))
        return found

    blocks = map_blocks(watch, len(inputs), widest(net.shapes(inputs.shape[1:])))
    return {index: [block[index] for block in blocks] for index in indices}


@dataclass(frozen=True, eq=False)
class Placement:
    """One analog layer on one device. An activation a becomes the signal above dark `scale` · (a + `shift`).

    Neuron j of the flattened layer is channel j % `channels` of tile j // `channels`. Each tile is a shot of its own.
    """

    neurons: int
    channels: int
    channel_scale: float | FloatArray = 1.0
    """One number; or one for each channel, where each has a span of its own. So is the next."""
    channel_shift: float | FloatArray = 0.0
    range: tuple[float, float] | None = None
    """The activations that the span holds. None: the layer is not placed on a span, and takes any."""
    shots: int = 1
    """How many consecutive readings of each tile are averaged."""

    @classmethod
    def of(cls, layer: Analog, neurons: int, noise: NoiseModel) -> "Placement":
        channels = noise.width or neurons
        if noise.span and layer.range is None:
            raise InputError("the noise model has a span, so the network must be placed: see place")
        if isinstance(layer, Physical):
            return cls(neurons, channels, layer.scale or 1.0, shots=layer.shots)
        if noise.span is None or layer.range is None:
            return cls(neurons, channels, shots=layer.shots)
        (low, high), ends = layer.range, noise.span_ends()
        near, far = ends.tolist() if ends.ndim == 1 else ends  # the low end goes nearest to dark, where noise is least
        scale = (far - near) / (high - low)
        return cls(neurons, channels, scale, near / scale - low, layer.range, layer.shots)

    @property
    def is_even(self) -> bool:
        """Whether `scale` and `shift` are single numbers."""
        return not np.ndim(self.channel_scale)

    @functools.cached_property
    def scale(self) -> Any:
        """One number, or one for each neuron. So is the next."""
        return self.channel_scale if self.is_even else np.take(self.channel_scale, self.channel_of)

    @functools.cached_property
    def shift(self) -> Any:
        return self.channel_shift if self.is_even else np.take(self.channel_shift, self.channel_of)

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
        signals = padded.reshape(-1, self.tiles, channels)
        signals += np.atleast_1d(self.channel_shift)[:channels]
        signals *= np.atleast_1d(self.channel_scale)[:channels]
        return signals

    def to_activations(self, signals: FloatArray) -> FloatArray:
        """The inverse of `to_signals`."""
        return np.asarray(signals.reshape(len(signals), -1)[:, : self.neurons] / self.scale - self.shift)
