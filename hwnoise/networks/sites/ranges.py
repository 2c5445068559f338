"""Which activations fill a device's span: a wide range is noisy, and a narrow one clips."""

from typing import Literal, NamedTuple, get_args

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel

Ranges = Literal["least_error", "min_max"]

_LEVELS, _BINS, _CANDIDATES = 9, 256, 49
_NARROWEST = 1e-3  # of the range from the minimum to the maximum
_LEAST_GAIN = 0.9  # clipping errs the same way in every shot and neuron, and so does more harm than its square says
_MOST_CLIPPED = 0.01  # of the values. Clipping more can lower the squared error, but only by discarding the signal
_BRIGHT, _USUAL_SHARE = 2.0, 0.9  # a sample counts in full up to twice the norm that nine in ten stay under


def checked_ranges(ranges: str) -> Ranges:
    if ranges not in get_args(Ranges):
        raise InputError(f"ranges must be 'least_error' or 'min_max', not {ranges!r:.60}")
    return ranges  # type: ignore[return-value]


class Seen(NamedTuple):
    """What a batch of samples put through a site: each one's extremes, a few of its other values, and its norm."""

    ends: FloatArray
    some: FloatArray
    norms: FloatArray
    values_per_sample: int

    @classmethod
    def of(cls, batch: FloatArray, kept_per_sample: int) -> "Seen":
        rows = batch.reshape(len(batch), -1)
        count, size = min(kept_per_sample, rows.shape[1]), rows.shape[1]
        # Steps of the golden ratio meet every neuron, and follow no row or column of an image.
        places = (np.arange(len(rows) * count) * 0.6180339887 % 1 * size).astype(np.int64).reshape(-1, count)
        some = rows if count == size else np.take_along_axis(rows, places, axis=1)
        return cls(
            np.column_stack([rows.min(axis=1), rows.max(axis=1)]),
            np.array(some),
            np.sqrt(np.einsum("ij,ij->i", rows, rows)),
            size,
        )


def range_of(seen: list[Seen], model: NoiseModel | None, shots: int = 1) -> tuple[float, float]:
    """The range that errs least on `model`; or without one, from the minimum to the maximum.

    A sample that is far brighter than the others counts the less the brighter it is, so it cannot set their range.
    """
    ends, some, norms = (np.concatenate([part[index] for part in seen]) for index in range(3))
    if model is None or not np.isfinite(norms).all():
        return _whole(ends)
    usual = _BRIGHT * float(np.quantile(norms, _USUAL_SHARE)) or 1.0
    weight, each = (usual / np.maximum(norms[:, None], usual)) ** 4, seen[0].values_per_sample / some.shape[1]
    beyond = (ends < some.min()) | (ends > some.max())  # the rest are among those that `some` stands for
    weights = weight * np.hstack([np.full(some.shape, each), beyond])
    return least_error_range(np.hstack([some, ends]).ravel(), model, weights.ravel(), shots)


def least_error_range(
    values: FloatArray, model: NoiseModel, weights: FloatArray | None = None, shots: int = 1
) -> tuple[float, float]:
    """The range, zero included, with the least mean square of noise plus clipping for a sample of activations."""
    low, high = _whole(values)
    if model.span is None or not np.isfinite([low, high]).all():
        return low, high
    levels, variances = _noise_over_span(model)
    # The bins are even in the root of the size, so that the bulk is resolved beside a far tail.
    roots = np.sign(values) * np.sqrt(np.abs(values) / max(high, -low))
    bins = ((roots + 1) * (_BINS / 2)).astype(np.int64)
    weights = np.ones(len(values)) if weights is None else weights
    mass, sums = np.bincount(bins, weights), np.bincount(bins, weights * values)
    centres, mass = sums[mass > 0] / mass[mass > 0], mass[mass > 0]

    def errors(lows: FloatArray, highs: FloatArray) -> FloatArray:
        held = np.clip(centres, lows[:, None], highs[:, None])
        widths = np.maximum(highs - lows, 1e-300)[:, None]
        noise = np.interp((held - lows[:, None]) / widths, levels, variances) / shots * widths**2
        rare = (np.abs(held - centres) > 1e-9 * (high - low)) @ mass <= _MOST_CLIPPED * mass.sum()
        return np.where(rare, ((held - centres) ** 2 + noise) @ mass, np.inf)

    shares, same = _NARROWEST ** (np.linspace(0, 1, _CANDIDATES) ** 2), np.ones(_CANDIDATES)
    best = whole = np.array([low, high])
    for end in (1, 0, 1):
        tried = np.array([whole[side] * shares if side == end else best[side] * same for side in (0, 1)])
        best = tried[:, np.argmin(errors(*tried))]
    chosen, unclipped = errors(*np.column_stack([best, whole]))
    return (float(best[0]), float(best[1])) if chosen < _LEAST_GAIN * unclipped else (low, high)


def _whole(values: FloatArray) -> tuple[float, float]:
    low, high = float(values.min(initial=0.0)), float(values.max(initial=0.0))
    return low, high if high != low else 1.0


def _noise_over_span(model: NoiseModel) -> tuple[FloatArray, FloatArray]:
    """Shares of the span from its dark end, and the mean variance there in units of the squared span."""
    near, far = model.span_ends()
    levels = np.linspace(0, 1, _LEVELS)
    signals = near + levels[:, None] * (far - near) + np.zeros(model.width or 1)
    rounding = (np.ptp(model.clip) / (2**model.adc_bits - 1)) ** 2 / 12 if model.clip and model.adc_bits else 0.0
    return levels, np.median((model.variance(signals) + rounding) / (far - near) ** 2, axis=1)
