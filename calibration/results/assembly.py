"""The fitted model as a `NoiseModel`."""

from typing import Any

import numpy as np

from hwnoise.calibration.analysis import Analysis
from hwnoise.calibration.results.estimates import Estimates
from hwnoise.calibration.structure.modes import CARRIERS
from hwnoise.core.noise.drift import Drift
from hwnoise.core.noise.model import TERMS, NoiseModel
from hwnoise.core.noise.response import Table
from hwnoise.core.noise.structure import Groups, Mode, SharedNoise

_NO_RAIL = 1e30  # beyond any reading, and within float32


def noise_model(estimates: Estimates) -> NoiseModel:
    analysis = estimates.analysis
    fields = _signal_path(analysis) | {"channels": analysis.fit.cells.channels}
    if not analysis.resolved:
        return NoiseModel(**fields)
    model, values, drifts = analysis.fit.model, estimates.variances.values, analysis.behaviour.drifts
    fields |= {term: max(estimates.value(term), 0.0) for term in TERMS}
    indices = {term: int(np.argmax(estimates.weights[term])) for term in TERMS if fields[term]}
    fields["drift"] = {term: drifts[index] for term, index in indices.items() if index in drifts}
    for index, carrier in enumerate(model.private):
        if carrier in model.profiles:
            blur = estimates.blurs.get(carrier)
            whole = model.profiles[carrier] * values[index]
            own = np.maximum(whole - (blur.variance if blur else 0.0), whole / 20)
            fields[f"{carrier}_profile"] = own / own.mean() if own.any() else None
    for column in model.columns:
        if column.kind == "all":
            fields[f"{column.carrier}_loadings"] = column.loadings
    from_drives = [value for value, carrier in zip(values, model.carriers, strict=True) if carrier == "drive"]
    fields["drive_noise"] = float(np.mean(from_drives)) / 2 if from_drives else 0.0
    return NoiseModel(**fields, structure=_structure(estimates), split_known=not estimates.unsplit)


def _structure(estimates: Estimates) -> list[SharedNoise]:
    model, values = estimates.analysis.fit.model, estimates.variances.values
    drifts = estimates.analysis.behaviour.drifts
    parts: list[SharedNoise] = []
    for carrier in CARRIERS:
        follows_signal = carrier == "multiplicative"
        groups: dict[Drift | None, list[int]] = {}
        for index, column in enumerate(model.columns, len(model.private)):
            if column.carrier != carrier or not values[index]:
                continue
            common = {"follows_signal": follows_signal, "drift": drifts.get(index)}
            if column.kind == "mode":
                parts.append(Mode(intensity=values[index] / 2, loadings=column.loadings, **common))
            elif column.kind == "group":
                groups.setdefault(drifts.get(index), []).append(index)
        for drift, indices in groups.items():
            members = np.array([model.columns[index - len(model.private)].loadings for index in indices]) > 0
            order = np.argsort(members.argmax(axis=1))
            labels = np.where(members.any(axis=0), members[order].argmax(axis=0), -1)
            intensities = values[indices][order] / 2
            parts.append(Groups(labels=labels, intensities=intensities, follows_signal=follows_signal, drift=drift))
        if blur := estimates.blurs.get(carrier):
            parts += blur.parts(follows_signal, drifts.get(model.private.index(carrier)))
    return parts


def _signal_path(analysis: Analysis) -> dict[str, Any]:
    screened, cells = analysis.screened, analysis.fit.cells
    fields: dict[str, Any] = {}
    if screened.response:
        fields = dict(screened.response.fields)
    else:
        # Without drives, the twin's drive runs evenly over the signals that were seen.
        low, high = cells.signal.min(where=cells.usable, initial=0.0), cells.signal.max(where=cells.usable, initial=0.0)
        low = low if -low > 0.05 * high else 0.0
        if high > low:
            curve = {"response": Table(drive=[0, 1], signal=[low, high])} if low else {"gain": high}
            fields = {"span": (low, high), **curve}
    dark = screened.dark[0] if screened.dark.strides[0] == 0 else screened.dark.mean(axis=0)
    if dark.any():
        fields["dark_offset"] = dark if np.ptp(dark) else dark[0]
    if screened.rails:
        ends = [rail[np.isfinite(rail)] for rail in (screened.rails.low, screened.rails.high)]
        low, high = ends[0].min(initial=np.inf), ends[1].max(initial=-np.inf)
        clip = (low if ends[0].size else -_NO_RAIL, high if ends[1].size else _NO_RAIL)
        fields["clip"] = clip if clip[0] < clip[1] else None
    if screened.settling and screened.settling.remaining[0] > 0:
        fields["settle_readings"] = screened.settling.time_constant
    return fields
