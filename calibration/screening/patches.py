"""Stands in for single readings that are missing or wild, with draws from the model given the rest of their shot."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hwnoise.calibration.data.bursts import Patch, Repeats
from hwnoise.calibration.data.cells import Moments
from hwnoise.calibration.fit.likelihood import Fit, Inverse
from hwnoise.core.arrays import BoolArray, FloatArray, IntArray

MOST_MISSING = 0.2


def patched(burst: Repeats, channels: IntArray, wild: BoolArray, centre: FloatArray) -> Repeats:
    repeats, columns = np.nonzero(wild)
    if not repeats.size:
        return burst
    parts: list[tuple[IntArray, IntArray, FloatArray]] = [(repeats, channels[columns], centre[columns])]
    if burst.patch:
        old, width = burst.patch, burst.readings.shape[1]
        kept = ~np.isin(old.repeats * width + old.channels, repeats * width + channels[columns])
        parts.append((old.repeats[kept], old.channels[kept], old.values[kept]))
    return replace(burst, patch=Patch(*(np.concatenate(part) for part in zip(*parts, strict=True))))


def patched_count(bursts: Sequence[Repeats], cells: BoolArray | None = None) -> int:
    """In all cells, or in these."""
    patches = [(row, burst.patch.channels) for row, burst in enumerate(bursts) if burst.patch]
    return sum(channels.size if cells is None else int(cells[row, channels].sum()) for row, channels in patches)


def without_empty_shots(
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


def fill_missing(bursts: Sequence[Repeats], moments: Moments) -> tuple[list[Repeats], int]:
    """The bursts with each cell's few NaN set to its median, and the count of all NaN."""
    filled, count = list(bursts), 0
    for index in np.flatnonzero(~moments.finite.all(axis=1)).tolist():
        channels = np.flatnonzero(~moments.finite[index])
        values = bursts[index].take(channels)
        missing = np.isnan(values)
        count += int(missing.sum())
        few = (missing.mean(axis=0) <= MOST_MISSING) & ~np.isinf(values).any(axis=0)
        if few.any():
            filled[index] = patched(bursts[index], channels[few], missing[:, few], np.nanmedian(values[:, few], axis=0))
    return filled, count


def redraw(fit: Fit, rng: np.random.Generator) -> list[Repeats]:
    """The bursts with each patched reading drawn from the model, given the other channels of its shot."""
    cells, bursts = fit.cells, list(fit.cells.bursts)
    for index, burst in enumerate(bursts):
        if burst.patch is None:
            continue
        inverse = Inverse(cells, fit.model, slice(index, index + 1))
        repeats, channels, values = burst.patch.repeats, burst.patch.channels, burst.patch.values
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
