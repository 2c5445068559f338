"""Stands in for single readings that are missing or wild, with draws from the model given the rest of their shot."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hwnoise.calibration.data.bursts import Patch, Repeats
from hwnoise.calibration.data.cells import Moments, moments_of
from hwnoise.calibration.fit.likelihood import Fit, Inverse
from hwnoise.calibration.results.wording import percent
from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.calibration import Problem

MOST_MISSING = 0.2
"""Of a cell's readings. With more, it would be made mostly of the model's own draws."""
_FEW_OVERLOADS, _RARE_OVERLOADS = 2, 0.005  # a count and a share. With more, the noise is cut off at the range's end.


def patched(burst: Repeats, repeats: IntArray, channels: IntArray, values: FloatArray) -> Repeats:
    if not repeats.size:
        return burst
    parts: list[tuple[IntArray, IntArray, FloatArray]] = [(repeats, channels, values)]
    if burst.patch:
        old, width = burst.patch, burst.readings.shape[1]
        kept = ~np.isin(old.repeats * width + old.channels, repeats * width + channels)
        parts.append((old.repeats[kept], old.channels[kept], old.values[kept]))
    return replace(burst, patch=Patch(*(np.concatenate(part) for part in zip(*parts, strict=True))))


def _without_empty_shots(
    bursts: Sequence[Repeats], moments: Moments, interval_s: float | None
) -> tuple[list[Repeats], int]:
    """The bursts less the shots that are NaN on all channels, and the count of those NaN."""
    kept = list(bursts)
    for index in np.flatnonzero(~moments.finite.any(axis=1)).tolist():
        burst = bursts[index]
        present = np.concatenate([~np.isnan(block).all(axis=1) for block in burst.stored_blocks()])
        if present.any() and not present.all():
            # With their times, the shots that are left keep their true places in a spectrum.
            times = (burst.start + np.arange(len(burst))) * (interval_s or 1.0) if burst.times is None else burst.times
            kept[index] = replace(burst, readings=burst.readings[present], times=times[present])
    return kept, sum(old.readings.size - new.readings.size for old, new in zip(bursts, kept, strict=True))


def _filled(bursts: Sequence[Repeats], moments: Moments) -> tuple[list[Repeats], int, int]:
    """The bursts with each cell's few NaN and overloads set to its median; all NaN, and those overloads, as counts."""
    filled, missing, overloads = list(bursts), 0, 0
    for index in np.flatnonzero(~moments.finite.all(axis=1)).tolist():
        channels = np.flatnonzero(~moments.finite[index])
        values = bursts[index].take(channels)
        absent, overloaded = ~np.isfinite(values), np.isinf(values).sum(axis=0)
        few = absent.mean(axis=0) <= MOST_MISSING
        few &= overloaded <= max(_FEW_OVERLOADS, _RARE_OVERLOADS * len(values))
        missing, overloads = missing + int(np.isnan(values).sum()), overloads + int(overloaded[few].sum())
        # A reading stands for the median, so that the converter's step stays as it is.
        middle = (len(values) - absent.sum(axis=0)) // 2
        medians = np.take_along_axis(np.sort(np.where(absent, np.nan, values), axis=0), middle[None], axis=0)[0]
        repeats, columns = np.nonzero(absent & few)
        filled[index] = patched(bursts[index], repeats, channels[columns], medians[columns])
    return filled, missing, overloads


def without_gaps(
    bursts: Sequence[Repeats], moments: Moments, interval_s: float | None
) -> tuple[Sequence[Repeats], Moments, list[Problem]]:
    """The bursts with something in place of NaN and of single overloads, their moments, and what was found."""
    if moments.finite.all():
        return bursts, moments, []
    total, problems = sum(burst.readings.size for burst in bursts), []
    bursts, empty = _without_empty_shots(bursts, moments, interval_s)
    bursts, missing, overloads = _filled(bursts, moments_of(bursts) if empty else moments)
    if missing := missing + empty:
        message = (
            f"{missing:,} readings ({percent(missing / total)}) are NaN. They do not enter the estimates, nor does the "
            f"rest of a channel's pattern where over {percent(MOST_MISSING)} are missing. Find out why the instrument "
            "or the export drops them."
        )
        problems.append(Problem(code="missing", message=message))
    if overloads:
        message = (
            f"The instrument marked {overloads:,} of {total:,} readings as single overloads. They enter neither the "
            "estimates nor the predictions. Look for interference or automatic ranging, or choose a wider range."
        )
        problems.append(Problem(code="saturation", message=message))
    return bursts, moments_of(bursts), problems


def redraw(fit: Fit, step: FloatArray, rng: np.random.Generator) -> list[Repeats]:
    """The bursts with each patched reading drawn from the model, given the other channels of its shot."""
    cells, bursts = fit.cells, list(fit.cells.bursts)
    for index, burst in enumerate(bursts):
        if burst.patch is None:
            continue
        repeats, channels, values = burst.patch.repeats, burst.patch.channels, burst.patch.values
        if cells.counted is not None:  # counts must stay whole
            counted, unit = cells.counted[index, channels], np.where(step[channels], step[channels], 1.0)
            drawn = cells.mean[index, channels] - counted + unit * rng.poisson(np.maximum(counted, 0.0) / unit)
            bursts[index] = replace(burst, patch=Patch(repeats, channels, drawn))
            continue
        inverse = Inverse(cells, fit.model, slice(index, index + 1))
        series = fit.series[index]
        if len(series) < len(burst):
            (series,), _ = cells.scatter_times(inverse.rows, inverse.filters, len(burst))
        shared = np.einsum("nk,kn->n", series[repeats], inverse.leak[0][:, channels])
        whitened = inverse.weight[0, channels] * (values - cells.mean[index, channels]) - shared
        precision = fit.precision[index, channels]
        variance = np.divide(1, precision, out=np.zeros_like(precision), where=precision > 0)
        drawn = values - whitened * variance + np.sqrt(variance) * rng.standard_normal(values.size)
        bursts[index] = replace(burst, patch=Patch(repeats, channels, drawn))
    return bursts
