"""Builds a `Network` from another library's operations, one after the other."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, finite_array
from hwnoise.core.errors import InputError
from hwnoise.networks.layers.activations import Elementwise
from hwnoise.networks.layers.base import Analog, Dense, Layer, Weighted
from hwnoise.networks.layers.convolution import Conv2d
from hwnoise.networks.layers.imported import Classes, Rescale
from hwnoise.networks.layers.pooling import Pool
from hwnoise.networks.network import Network

MAX_WEIGHTS = 1 << 27
THROUGH_TORCH = (
    "Give the PyTorch module itself to predict, simulate or noise_budget, as in "
    "hn.simulate(module, x, calibration, analog=torch.nn.Linear); hwnoise.torch takes any model"
)
Names = str | int | Iterable[str | int] | None


def names_in(names: str | int | Iterable[str | int]) -> list[str]:
    return [str(name) for name in ([names] if isinstance(names, str | int) else names)]


class Chain:
    """`analog` names the places that are physical. None: each activation that has weights after it."""

    def __init__(self, analog: Names) -> None:
        self.layers: list[Layer] = []
        self.classes: tuple[int | float | str, ...] | None = None
        self._wanted = None if analog is None else names_in(analog)
        self._places: dict[str, None] = {}

    def add(self, layer: Layer) -> None:
        """Folds a `Rescale` into the weights before it. An `Analog` between them keeps them apart."""
        last = self.layers[-1] if self.layers else None
        if isinstance(layer, Rescale) and isinstance(last, Dense | Conv2d) and (folded := _folded(last, layer)):
            self.layers[-1] = folded
        else:
            self.layers.append(layer)

    def reached(self, names: Sequence[str], marker: Analog | None = None) -> None:
        """The values so far go by these names. `marker` makes them analog unless the user names others."""
        self._places |= dict.fromkeys(filter(None, names))
        known = [name for name in names if name]
        if known and self.layers and self.layers[-1].name is None:
            self.layers[-1] = replace(self.layers[-1], name=known[0])
        asked = [name for name in known if name in (self._wanted or ())]
        if asked or (marker and self._wanted is None):
            marker = marker or Analog()
            self.layers.append(replace(marker, name=next(iter(asked or ([marker.name] if marker.name else known)))))

    def network(self, *, mark_hidden: bool = True) -> Network:
        if unknown := [name for name in self._wanted or [] if name not in self._places]:
            raise InputError(f"analog names {unknown[0]!r}, but the model's places are {list(self._places)!r:.2000}")
        marks = mark_hidden and self._wanted is None
        last = max((index for index, layer in enumerate(self.layers) if isinstance(layer, Weighted)), default=0)
        layers: list[Layer] = []
        if self.classes is not None and self.classes != tuple(range(len(self.classes))):
            layers.append(Classes(self.classes))
        for index, layer in enumerate(self.layers):
            layers.append(layer)
            if marks and isinstance(layer, Elementwise) and index < last:
                layers.append(Analog(name=layer.name))
        return Network(layers)


def _folded(layer: Dense | Conv2d, rescale: Rescale) -> Layer | None:
    dense = isinstance(layer, Dense)
    outputs = layer.w.shape[1 if dense else 0]
    for array in (rescale.scale, rescale.shift):
        if array.size > 1 and array.shape != ((outputs,) if dense else (outputs, 1, 1)):
            return None
    scale, shift = (np.broadcast_to(array.ravel(), outputs) for array in (rescale.scale, rescale.shift))
    w = layer.w if np.all(scale == 1) else layer.w * (scale if dense else scale[:, None, None, None])
    b = shift if layer.b is None else layer.b * scale + shift
    return replace(layer, w=w.astype(layer.w.dtype, copy=False), b=b.astype(layer.w.dtype))


def batch_normalization(
    gain: ArrayLike, bias: ArrayLike, mean: ArrayLike, variance: ArrayLike, epsilon: float, axes: int
) -> Rescale:
    """For samples with this many axes, of which the first is normalized."""
    parts = [finite_array(part, "a statistic", ["channel"]).astype(np.float64) for part in (gain, bias, mean, variance)]
    if len({len(part) for part in parts}) > 1 or not parts[3].min() + epsilon > 0:
        raise InputError("its statistics have different lengths, or a variance that is not positive")
    scale, shape = parts[0] / np.sqrt(parts[3] + epsilon), (-1, *[1] * (axes - 1))
    return Rescale(scale.reshape(shape), (parts[1] - parts[2] * scale).reshape(shape))


def convolution(
    w: FloatArray, b: FloatArray | None, strides: Sequence[int], pads: Sequence[int], gaps: Sequence[int], groups: int
) -> Conv2d:
    """`pads` is (top, left, bottom, right). Dilation (`gaps`) and `groups` become zeros among plain weights."""
    if w.ndim != 4 or (len(strides), len(pads), len(gaps)) != (2, 4, 2):
        raise InputError("only convolutions over two axes are supported")
    if tuple(pads[:2]) != tuple(pads[2:]):
        raise InputError(f"its padding {list(pads)} differs between opposite sides")
    if min(*gaps, groups) < 1 or len(w) % groups:
        raise InputError(f"it has the dilation {list(gaps)} and {groups} groups for {len(w)} filters")
    if max(*gaps, groups) > 1:
        filters, channels = len(w) // groups, w.shape[1]
        sides = [(side - 1) * gap + 1 for side, gap in zip(w.shape[2:], gaps, strict=True)]
        if math.prod(shape := (len(w), channels * groups, *sides)) > MAX_WEIGHTS:
            raise InputError(f"without groups and dilation it has over the limit of {MAX_WEIGHTS:,} weights")
        given, w = w, np.zeros(shape, w.dtype)
        for group in range(groups):
            rows, columns = (slice(group * size, (group + 1) * size) for size in (filters, channels))
            w[rows, columns, :: gaps[0], :: gaps[1]] = given[rows]
    return Conv2d(w, b, stride=(strides[0], strides[1]), padding=(pads[0], pads[1]))


def pooling(kind: type[Pool], size: Sequence[int], strides: Sequence[int], *, plain: bool) -> Pool:
    """`plain`: whether it has no padding, no dilation and no partial windows."""
    if len(size) != 2 or list(size) != list(strides) or not plain:
        raise InputError(
            "only pooling over two axes is supported, with strides equal to its window, "
            "and without padding, dilation or ceil_mode"
        )
    return kind((size[0], size[1]))
