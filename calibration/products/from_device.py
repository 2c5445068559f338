"""The calibration of a device that multiplies, from what `acquire` measured on it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from hwnoise.calibration.products import estimates as shared
from hwnoise.calibration.products.cells import WeightCells, fit_cells, mean_over_cells
from hwnoise.calibration.products.growth import Growth
from hwnoise.calibration.products.reading_noise import HeldOutProducts, converter_of, fit_reading_noise
from hwnoise.calibration.products.wording import growth_finding
from hwnoise.calibration.products.writes import Writes
from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Calibration, Problem
from hwnoise.core.estimate import Estimate
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.noise.response import Linear, Table
from hwnoise.core.products.recording import MatrixRecording
from hwnoise.core.products.scatter import GrowthName
from hwnoise.core.provenance import Conditions, Provenance
from hwnoise.emulator.sampling.cells import reach, respond

_WEIGHT_BINS, _WEIGHT_POINTS = 6, 33
_LEAST_IN_BIN = 20


def calibrate_device(recording: MatrixRecording) -> Calibration:
    writes = Writes(recording)
    cells = fit_cells(writes)
    scale, modelled = abs(cells.scale), respond(cells.model, recording.weights)
    noise, held_out = fit_reading_noise(writes, modelled * cells.scale), HeldOutProducts(writes)
    growth, (missed, missed_by_power) = noise.growth, held_out.missed(noise.growth)
    output = shared.readout_noise(growth, noise.load, apart=["read", "light"])
    mean_variance = float(np.mean(noise.residuals**2))
    clip, bits = converter_of(writes, 2 * output.additive_uncorrelated, mean_variance)
    additive = max(output.additive_uncorrelated + (missed - bool(bits) * writes.step**2 / 12) / 2, 0.0)
    output = output.replace(
        additive_uncorrelated=additive, gain=cells.scale, dark_offset=writes.dark, clip=clip, adc_bits=bits or None
    )
    matrix = cells.model.replace(
        programming_sd=_programming_by_weight(cells),
        read_sd=math.sqrt(growth.scatter.growth.get("read", 0.0) + missed_by_power) / scale,
        shot=growth.scatter.growth.get("light", 0.0) / scale,
        input_bits=writes.curve.bits,
        input_response=writes.curve.response,
        output=output,
    )
    read, snapshot = growth.sizes.get("read"), recording.snapshot
    estimates = held_out.errors() | {
        "programming_sd": shared.root_of(cells.programming),
        "read_sd": _read_sd(read[0], read[1] / math.sqrt(noise.independent), cells) if read else _unseen(growth),
        **_readout_estimates(growth, recording),
    }
    if recording.channels > 1 and recording.simultaneous and (found := shared.output_correlation(noise.residuals)):
        estimates["output_correlation"] = found
    missed_share = (missed + missed_by_power * recording.drives / 5) / float(held_out.measured.var(axis=0).mean())
    largest = reach(cells.model, (recording.drives, recording.channels))[1]
    return Calibration(
        noise=output,
        matrix=matrix,
        estimates=estimates,
        problems=[Problem(code=code, message=text) for code, text in _problems(writes, cells, estimates, missed_share)],
        term_covariance=shared.term_covariance(output, math.sqrt(2 / noise.residuals.size)),
        findings=[*_findings(matrix, cells), *growth_finding(growth.scatter.growth)],
        product_evidence=held_out.evidence(shared.shown_correlation(growth.scatter.covariance), (largest - 1).round(5)),
        provenance=Provenance(
            **{name: getattr(snapshot, name, None) for name in Conditions.model_fields},
            patterns=recording.writes * len(recording.inputs),
            repeats=writes.repeats,
            simultaneous=recording.simultaneous,
            started_utc=recording.started_utc,
            snapshot=snapshot,
            notes=[
                f"The weights were written {recording.writes} times, and read with {len(recording.inputs)} vectors."
            ],
            **shared.origin_of(recording.readings),
        ),
    )


def _read_sd(variance: float, error: float, cells: WeightCells) -> Estimate:
    error = math.hypot(error, 2 * variance * cells.scale_error)
    return shared.root_of(shared.bounded(variance, error), abs(cells.scale))


def _unseen(growth: Growth) -> Estimate | None:
    """For a term that could not be fitted: 0 if there is no noise at all."""
    return None if growth.scatter.covariance.any() else Estimate(0.0, 0.0, 0.0)


def _readout_estimates(growth: Growth, recording: MatrixRecording) -> dict[str, Estimate | None]:
    """D_A and D_M, each as its total and its correlated part, and the photon noise."""
    units = (recording.snapshot and recording.snapshot.units) or ""
    squared = units and f"{units}²"

    def half(size: tuple[float, float] | None, units: str = "") -> Estimate | None:
        return shared.bounded(size[0] / 2, size[1] / 2, units=units) if size else _unseen(growth)

    light: GrowthName = "light" if recording.signed_weights else "shot"
    found = {
        "additive": half(growth.floor_variance, squared),
        "additive_correlated": half(growth.floor_covariance, squared),
        "multiplicative": half(growth.gain_variance),
        "multiplicative_correlated": half(growth.sizes.get("shared_gain")),
        "shot": shared.bounded(*growth.sizes[light], units=units) if light in growth.sizes else _unseen(growth),
    }
    together = recording.channels > 1 and recording.simultaneous
    return {name: estimate for name, estimate in found.items() if together or not name.endswith("_correlated")}


def _programming_by_weight(cells: WeightCells) -> float | FloatArray:
    """What held-out writes differ from the model by: one number, or a list by weight if they clearly depend on it."""
    from scipy.special import chdtri

    settings, working = cells.scored_settings, np.broadcast_to(~cells.stuck, cells.misses.shape)
    sizes, overall = np.abs(respond(cells.model, settings)), mean_over_cells(cells.misses, working).value
    inner = working & ~np.isin(settings, (0, 1))
    edges = np.quantile(sizes[inner if inner.any() else working], np.linspace(0, 1, _WEIGHT_BINS + 1)[1:-1])
    bins = np.select([settings == 0, settings == 1], [-1, -2], np.searchsorted(edges, sizes))
    groups = [each for number in np.unique(bins) if (each := working & (bins == number)).sum() >= _LEAST_IN_BIN]
    if len(groups) < 2:
        return math.sqrt(overall)
    points = [(sizes[each].mean(), cells.misses[each].mean(), cells.misses[each].var() / each.sum()) for each in groups]
    at, variances, errors = np.array(sorted(points)).T
    # Each matrix was written twice, so what the model misses counts twice.
    if ((variances - overall) ** 2 / (2 * errors + 1e-300)).sum() < chdtri(len(groups) - 1, 1e-3):
        return math.sqrt(overall)
    return np.sqrt(np.interp(np.linspace(0, 1, _WEIGHT_POINTS), at, np.maximum(variances, 0.0)))


def _problems(
    writes: Writes, cells: WeightCells, estimates: dict[str, Any], missed_share: float
) -> Iterator[tuple[str, str]]:
    if left := writes.recording.unfinished_writes:
        yield "interrupted", f"The run stopped with {left} writes to go. The estimates are less sure. Resume it."
    if (lost := 1 - (writes.usable | writes.spikes).mean()) > 0.01:
        yield (
            "saturation",
            f"{lost:.0%} of the vectors overloaded an output, or lack a reading. They took no part, so the errors are "
            "those of dimmer products. Lower the light or the gain if your inputs are as bright.",
        )
    if writes.spikes.any():
        yield (
            "outliers",
            f"{writes.spikes.sum():,} vectors had a spike, and took no part in the weights' fits. Spikes among the "
            "repeats count as noise, so its estimates are rough. Look for interference.",
        )
    if cells.stuck.any():
        yield (
            "stuck_cells",
            f"{cells.stuck.sum():,} of {cells.stuck.size:,} cells do not follow their setting. The model holds them, "
            "and predictions include them. The report's map shows where they are.",
        )
    if cells.misses_much:
        yield (
            "cells_misfit",
            f"Random matrices differ from the cells' curves by {math.sqrt(cells.missed.value):.1%} of the largest "
            "weight, beyond the programming error. Predictions count that as programming error. Look for crosstalk "
            "or hysteresis between the cells; for sharp curves, acquire with writes=300.",
        )
    if missed_share > 0.02**2:
        yield (
            "products_misfit",
            f"Held-out products miss the model by {math.sqrt(missed_share):.1%} of their spread, beyond the noise of "
            "repeats. Predictions count that as noise. Look for drift, a nonlinear readout, or resistive wires.",
        )
    if unknown := ", ".join(name for name, estimate in estimates.items() if estimate is None):
        yield "not_identifiable", f"These readings cannot give {unknown}. Lower the light, so that more vectors count."


def _findings(matrix: MatrixModel, cells: WeightCells) -> Iterator[str]:
    if isinstance(curve := matrix.cell_response, Table):
        whose = "Each cell has a curve of its own" if curve.signal.ndim == 2 else "The cells share a curved response"
        yield f"{whose}, which `run` undoes."
    if matrix.cell_crosstalk is not None:
        share = (matrix.cell_crosstalk / matrix.cell_crosstalk.diagonal()[:, None] - np.eye(cells.stuck.size)).max()
        yield f"A cell gets up to {share:.1%} of another's heat."
    for name, values in (("gains", matrix.cell_gain), ("offsets", matrix.cell_offset)):
        if values is not None and (spread := values[~cells.stuck].std()) > 5e-4:
            yield f"The cells' {name} spread by {spread:.1%} of the largest weight."
    if isinstance(matrix.programming_sd, tuple):
        low, high = min(matrix.programming_sd), max(matrix.programming_sd)
        yield f"The error of a write depends on the weight, from {low:.2%} to {high:.2%} of the largest."
    if not isinstance(matrix.input_response, Linear):
        yield f"The inputs have a curve, and pass {matrix.input_response(np.zeros(1))[0]:.2%} at a drive of 0."
    bits = {"inputs": matrix.input_bits, "weights": matrix.weight_bits}
    yield from (f"The {name} have {count} bits." for name, count in bits.items() if count)
    if matrix.output and matrix.output.adc_bits:
        yield "The ADC's steps matter. The additive estimate includes its rounding."
