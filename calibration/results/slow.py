"""Drift and spectral lines, in words."""

import numpy as np

from hwnoise.calibration.fit.model import Model
from hwnoise.calibration.results.estimates import Estimates
from hwnoise.calibration.results.wording import channel_list, duration, listed, percent
from hwnoise.core.calibration import Problem

_MAINS_HZ = (50, 60)
_NOTABLE_FRACTION = 0.02


def _source(model: Model, index: int) -> str:
    if index < len(model.private):
        return f"each channel's own {model.private[index]} noise"
    column = model.columns[index - len(model.private)]
    if column.kind == "group" and column.loadings is not None:
        return f"the {column.carrier} noise of {channel_list(np.flatnonzero(column.loadings))}"
    return f"the correlated {column.carrier} noise" if column.kind == "all" else f"a shared {column.carrier} mode"


def drift_problem(estimates: Estimates, interval_s: float | None) -> Problem | None:
    model, behaviour = estimates.analysis.fit.model, estimates.analysis.behaviour
    found = []
    shares = {index: sum(wander.fraction for wander in drift.wanders) for index, drift in behaviour.drifts.items()}
    for index, share in sorted(shares.items(), key=lambda item: -item[1]):
        if share and estimates.variances.values[index]:
            drift = behaviour.drifts[index]
            memory = max(drift.wanders, key=lambda wander: wander.fraction).memory_readings
            found.append(f"{percent(share)} of {_source(model, index)}, over about {duration(memory, interval_s)}")
    if not found:
        return None
    named = "; ".join(found[:3]) + f"; and {len(found) - 3} more sources" * (len(found) > 3)
    growing = [
        drift.holds_readings or 0.0
        for drift in behaviour.drifts.values()
        if any(wander.growing and wander.fraction > _NOTABLE_FRACTION for wander in drift.wanders)
    ]
    unbounded = (
        f" Some of it is still growing, so they hold for about {duration(min(growing, default=0), interval_s)}. "
        "Over a longer time the noise is larger: measure for as long as the device is to run."
    ) * bool(growing)
    return Problem(
        code="drift",
        message=f"Noise drifts: {named}. The estimates include the slow part, and their "
        f"intervals allow for it, but averaging will not remove it.{unbounded} Let the bench warm up, stabilize the "
        "source and the temperature, or divide by a reference channel. If the memory is a few readings, read more "
        "slowly.",
    )


def hum_problem(estimates: Estimates, interval_s: float | None) -> Problem | None:
    model, resolution = estimates.analysis.fit.model, 1 / max(estimates.analysis.sample.stretches.window, 1)
    found = [
        f"{_frequency(line.cycles_per_reading, interval_s, resolution)} "
        f"({percent(line.fraction)} of {_source(model, index)})"
        for index, drift in estimates.analysis.behaviour.drifts.items()
        for line in drift.lines
    ]
    if not found:
        return None
    return Problem(
        code="hum",
        message=f"The spectrum has lines at {listed(found[:4])}. The estimates include them. Break ground loops, "
        "shield the detectors from room light, or integrate over whole mains periods.",
    )


def _frequency(cycles_per_reading: float, interval_s: float | None, resolution: float) -> str:
    if interval_s is None:
        return f"{cycles_per_reading:.3g} cycles per reading"
    for harmonic in (1, 2, 3):
        for mains_hz in _MAINS_HZ:
            cycles = harmonic * mains_hz * interval_s
            # The mains are within 0.2% of their nominal frequency. Sampled very slowly, they could land anywhere.
            if cycles < 5 and abs(abs(cycles - round(cycles)) - cycles_per_reading) < resolution + 0.002 * cycles:
                origin = f"{mains_hz} Hz mains" if harmonic == 1 else f"harmonic {harmonic} of {mains_hz} Hz mains"
                return f"{cycles_per_reading / interval_s:.3g} Hz {'aliased ' * (cycles > 0.5)}from {origin}"
    return f"{cycles_per_reading / interval_s:.3g} Hz"
