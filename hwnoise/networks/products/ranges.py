"""The input range, the ADC range and the light of a layer on tiles. A wide range is coarse, and a narrow one clips."""

from typing import NamedTuple

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.noise.by_weight import rms
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.emulator.sampling.cells import steps_to_one
from hwnoise.emulator.sampling.readout import gain_of, readout_variance, sums_of
from hwnoise.emulator.sampling.streams import normals
from hwnoise.networks.products.layout import Layout

_CANDIDATES = 2.0 ** (np.arange(-72, 145) / 12)  # times the largest value seen
_SUMS, _FEWEST_ROWS = 1 << 16, 32  # that the ADC's range is chosen from
_GROUPS, _TAIL = 200, 16
_LEAST_COST = 1e-12  # so that of ranges that all err next to nothing, the narrowest is chosen


class ProductRanges(NamedTuple):
    inputs: float = 1.0
    """The size of the input that takes a full drive."""
    signed: bool = True
    """Whether inputs can be negative."""
    outputs: float | None = None
    """The ADC's full scale, in units of sums."""
    shot: float = 0.0
    """The variance for each unit of light."""


class _Sizes:
    """A sample of values, in groups by size that are single values at the top, where clipping acts."""

    def __init__(self, values: FloatArray) -> None:
        falling = np.sort(np.abs(values), axis=None)[::-1]
        self.largest, self._count = float(falling[0]) or 1.0, len(falling)
        starts = np.unique(np.geomspace(1, len(falling), _GROUPS).astype(np.intp)) - 1
        counts = np.diff(starts, append=len(falling))
        self._means, self._shares = np.add.reduceat(falling, starts).astype(np.float64) / counts, counts / len(falling)
        top = falling[: min(_TAIL, len(falling) // 4) + 1].astype(np.float64)
        self._beyond = float(np.mean(top - top[-1])) + 1e-9 * self.largest
        self.share_not_zero = float(self._shares @ (self._means > 0))

    def clipping(self, bounds: FloatArray) -> FloatArray:
        """The mean squared error of clipping. Data beyond the sample are taken to have an exponential tail."""
        seen = np.maximum(self._means - bounds[:, None], 0) ** 2 @ self._shares
        short, beyond = np.maximum(self.largest - bounds, 0), self._beyond
        unseen = (short**2 + 2 * short * beyond + 2 * beyond**2) * np.exp(np.minimum(self.largest - bounds, 0) / beyond)
        return np.asarray(seen + unseen / self._count)


def _rounding(bits: int | None, *, signed: bool) -> float:
    """The variance of a converter whose full scale is 1."""
    return 1 / (12 * steps_to_one(bits, signed=signed) ** 2) if bits else 0.0


def takes_sign(model: MatrixModel) -> bool:
    return model.signed_inputs and model.input_response.kind == "linear"


def has_signed_sums(model: MatrixModel, ranges: ProductRanges) -> bool:
    return model.signed_weights or (ranges.signed and takes_sign(model))


def _fixed_full_scale(model: MatrixModel) -> float | None:
    ends = [] if model.output_range is None else [model.output_range]
    if model.output is not None and model.output.clip is not None:
        both = np.abs(sums_of(model.output, np.outer(model.output.clip, np.ones(model.output.width or 1))))
        ends.append(float((both if model.signed_weights else both.max(axis=0)).min()))
    return min(ends, default=None)


def needs_range(model: MatrixModel) -> bool:
    """If not, nothing depends on the inputs' scale, and so none need be clipped."""
    curved = model.input_response.kind != "linear"
    return bool(model.input_bits or model.output_range or model.shot or model.output is not None or curved)


def ranges_for(layout: Layout, rows: FloatArray) -> ProductRanges:
    """From typical inputs (row, input). Under "per_sample" they come scaled already."""
    model, parts, signed = layout.model, layout.parts, bool(rows.min() < 0)
    sizes = _Sizes(rows)
    rows, known = (rows / sizes.largest).astype(np.float32, copy=False), layout.known.astype(np.float32, copy=False)
    if signed and not takes_sign(model):
        passes, rows = 2, np.concatenate([np.maximum(rows, 0), np.maximum(-rows, 0)])
    else:
        passes = 1
    full_scale, homodyne = _fixed_full_scale(model), model.detection == "homodyne"
    # All below is for a range of the largest input. `light` is one sum's mean.
    norms = np.stack([np.einsum("ij,ij->i", rows[:, part], rows[:, part]) for part in parts])
    # Of the rows in the order of their size, evenly spaced ones from the largest on.
    every = max(1, len(rows) // max(_FEWEST_ROWS, _SUMS // (len(parts) * layout.columns)))
    some = np.argsort(-norms.sum(axis=0))[::every]
    sums = np.stack([rows[some, part] @ known[part] for part in parts]) if full_scale or model.output_bits else None
    light = 0.0
    if model.shot or model.photons_per_multiply:
        light = float(norms.mean() if homodyne else np.abs(rows).mean(axis=0) @ np.abs(known).mean(axis=1) / len(parts))
    steady = float(np.median(readout_variance(model, np.zeros((model.output and model.output.width) or 1))))

    factor = 1.0
    if model.ranges == "least_error":
        factors, signed_sums = _CANDIDATES, has_signed_sums(model, ProductRanges(signed=signed))
        passed_on = float(np.vdot(known, known)) / layout.columns
        step = sizes.share_not_zero * _rounding(model.input_bits, signed=signed and passes == 1) + _LEAST_COST
        errors = passed_on * (sizes.clipping(factors * sizes.largest) / sizes.largest**2 + step * factors**2)
        own = steady + (model.output_range or 0.0) ** 2 * _rounding(model.output_bits, signed=signed_sums)
        shot = model.shot + (model.output.shot / float(np.median(np.abs(gain_of(model.output)))) if model.output else 0)
        level = light or float(np.abs(rows.mean(axis=0) @ known).mean() / len(parts))
        reading = (own * factors**2 + shot * level * (1 if homodyne else factors)) / (model.averages * model.copies)
        if full_scale and sums is not None:
            reading = reading + _Sizes(sums).clipping(factors * full_scale)
        factor = float(factors[np.argmin(errors + passes * len(parts) * reading)])
    elif model.ranges == "per_sample":
        factor = 1 / sizes.largest

    found = ProductRanges(factor * sizes.largest, signed, model.output_range, model.shot)
    light /= factor**2 if homodyne else factor
    if photons := model.photons_per_multiply:
        each = float(np.vdot(known, known)) / known.size if homodyne else passes * light * len(parts) / layout.inputs
        found = found._replace(shot=each * model.channels_per_weight / photons)
    if sums is None or not model.output_bits or model.output_range:
        return found
    variance = (rms(model.programming_sd) ** 2 + rms(model.read_sd) ** 2) * norms[:, some, None] / factor**2
    noise = np.sqrt(variance + found.shot * light + steady) * normals(0, 0, 0, 1, sums.size).reshape(sums.shape)
    sizes = _Sizes(sums / factor + noise)
    bounds = sizes.largest * _CANDIDATES
    errors = sizes.clipping(bounds) + bounds**2 * _rounding(model.output_bits, signed=has_signed_sums(model, found))
    return found._replace(outputs=sizes.largest if model.ranges == "min_max" else float(bounds[np.argmin(errors)]))
