"""Which activations fill a device's span: one range for a layer, for each channel, or for each sample or token."""

import itertools
import math
from typing import Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.networks.sites.ranges import Seen, range_of

Ranges = Literal["least_error", "min_max", "per_channel", "per_sample", "per_token"]
FROM_EACH_CALL = ("per_sample", "per_token")
_KEPT_VALUES = 1 << 18


def checked_ranges(ranges: str | None) -> Ranges:
    if ranges is None:
        return "least_error"
    if ranges not in get_args(Ranges):
        raise InputError(f"ranges must be one of {', '.join(map(repr, get_args(Ranges)))}, not {ranges!r:.60}")
    return ranges  # type: ignore[return-value]


def own_ends(values: torch.Tensor, first_axis: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The lowest and the highest value, and zero, over the axes from `first_axis` on."""
    axes, values = tuple(range(first_axis, values.dim())), values.detach()
    return values.amin(axes, keepdim=True).clamp(max=0), values.amax(axes, keepdim=True).clamp(min=0)


def within(values: torch.Tensor, low: torch.Tensor, high: torch.Tensor) -> torch.Tensor:
    """With 0 for `low` and 1 for `high`."""
    return (values - low) / torch.where(high > low, high - low, 1.0)


class Sightings:
    """What passes a site, batch after batch, in bounded memory. Values come as (sample, channel, place)."""

    def __init__(self) -> None:
        self._ends: list[FloatArray] = []
        self._some: list[FloatArray] = []
        self._norms: list[FloatArray] = []
        self._samples = self._values = 0

    def add(self, values: FloatArray) -> None:
        """What is kept of a sample depends on its number alone, so any batches give the same ranges."""
        samples, channels, places = values.shape
        numbers, self._samples = self._samples + np.arange(samples), self._samples + samples
        self._values += samples * places
        affordable = 1 << max(_KEPT_VALUES // (self._samples * channels), 1).bit_length() - 1
        kept = min([places, affordable, *(part.shape[2] for part in self._some[:1])])
        if self._some and kept < self._some[0].shape[2]:
            self._some = [part[..., :kept].copy() for part in self._some]
        # Steps of about the golden ratio meet every place once, and follow no row or column of an image.
        step = next(step for step in itertools.count(round(0.618034 * places)) if math.gcd(step, places) == 1)
        chosen = (numbers[:, None] * (places // 7 + 1) + np.arange(kept) * step) % places
        self._some.append(np.take_along_axis(values, chosen[:, None], axis=2))
        self._ends.append(np.stack([values.min(axis=2), values.max(axis=2)], axis=2))
        self._norms.append(np.sqrt(np.einsum("ijk,ijk->i", values, values)))

    def extremes(self) -> FloatArray:
        """As (2, channel), with zero between them."""
        ends = np.concatenate(self._ends)
        return np.array([ends.min(axis=(0, 2), initial=0), ends.max(axis=(0, 2), initial=0)])

    def ranges(self, model: NoiseModel | None, shots: int = 1) -> FloatArray:
        """As (2, channel): those that err least on `model`, or without one from the minimum to the maximum."""
        ends, some = np.concatenate(self._ends), np.concatenate(self._some)
        if not np.isfinite(ends).all():
            raise InputError("the activations on x hold NaN or infinity, so they have no range")
        norms, channels, each = np.concatenate(self._norms), ends.shape[1], self._values // self._samples
        if channels == 1:
            return np.array(range_of([Seen(ends[:, 0], some[:, 0], norms, each)], model, shots))[:, None]
        # A channel alone has too few values to show its tail. So all are brought to one width, and share a range.
        typical = ends[is_usual(norms)] if model else ends
        widths = typical.max(axis=(0, 2), initial=0) - typical.min(axis=(0, 2), initial=0)
        silent = widths == 0
        widths = np.where(silent, 1.0 if silent.all() else np.median(widths[~silent]), widths)[:, None]
        pooled = (ends / widths).reshape(len(ends), -1)
        pooled = np.column_stack([pooled.min(axis=1), pooled.max(axis=1)])
        seen = Seen(pooled, (some / widths).reshape(len(some), -1), norms, channels * each)
        low, high = np.outer(range_of([seen], model, shots), widths)
        own = self.extremes().clip(low, high)
        return np.where(own[1] > own[0], own, [low, high]).astype(np.float64)


def is_usual(sizes: FloatArray) -> NDArray[np.bool_]:
    """Which samples are not far brighter than the others."""
    return sizes <= 2 * np.quantile(sizes, 0.9)
