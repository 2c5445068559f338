"""Fits again what drifts: each channel's dark level, its gain, and where its curve lies."""

from datetime import UTC, datetime

import numpy as np

from hwnoise.calibration.response.functions import Formula, FormulaFit
from hwnoise.calibration.response.heaters import best_formula
from hwnoise.calibration.response.reach import with_reach
from hwnoise.calibration.response.smoothers import TINY, Points
from hwnoise.calibration.results.wording import percent
from hwnoise.calibration.upkeep.sampling import model_to_test, patterns_within, settled_readings, spans_of
from hwnoise.core.arrays import FloatArray, Seed
from hwnoise.core.calibration import Calibration, Problem
from hwnoise.core.device import Device
from hwnoise.core.errors import DeviceError
from hwnoise.core.held_out import GROWN
from hwnoise.core.noise.drift import Drift
from hwnoise.core.noise.miss import Miss
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.response import Table

PATTERNS, REPEATS, DARK_REPEATS = 24, 12, 48
_FIRST_SHIFTS = (0.0, -0.04, 0.04, -0.12, 0.12)
_SIGMAS = 4.0
_NOTE = "Refreshed at "


def refresh(cal: Calibration, device: Device, *, rng: Seed = None) -> Calibration:
    """The noise terms, the crosstalk and each curve's shape stay. If that is not enough, a problem says so."""
    noise, generator = model_to_test(cal, device), np.random.default_rng(rng)
    if device.has_dark and cal.provenance.dark_repeats:
        noise = _with_new_dark(noise, device)
    drive = patterns_within(noise, device.drives, PATTERNS, generator)
    readings = noise.path.signal_for(settled_readings(device, noise, drive, REPEATS))
    points = _points(noise, drive, readings)
    noise, fit, moved = _refitted(noise, points)
    problems = cal.problems
    if (miss := _left_over(noise, points, fit)) is not None:
        size = percent(float(np.linalg.norm(miss.sd) / np.linalg.norm(np.ptp(spans_of(noise), axis=0))))
        message = (
            f"After a refresh, the response still misses by {size} of the span (rms). The twin and predictions hold "
            "this error. More has changed than dark levels, gains and the curves' places: calibrate again."
        )
        noise = noise.replace(setting_error=miss)
        others = (problem for problem in problems if problem.code != "response_misses")
        problems = (Problem(code="response_misses", message=message), *others)
    note = f"{_NOTE}{datetime.now(UTC):%Y-%m-%d %H:%M} UTC from {PATTERNS} patterns. {moved}"
    notes = (*(each for each in cal.provenance.notes if not each.startswith(_NOTE)), note)
    return cal.replace(
        noise=noise,
        alternatives=tuple(_on_same_path(other, noise, cal.noise) for other in cal.alternatives),
        problems=problems,
        findings=(*(each for each in cal.findings if not each.startswith(_NOTE)), note),
        provenance=cal.provenance.replace(notes=notes),
        response_parameters={},
        evidence=cal.evidence.replace(response=None) if cal.held_out else cal.evidence,
    )


def _on_same_path(other: NoiseModel, new: NoiseModel, old: NoiseModel) -> NoiseModel:
    """`other` with the fields that the refresh changed."""
    before, after = old.model_dump(), new.model_dump()
    return other.replace(**{name: getattr(new, name) for name in after if after[name] != before[name]})


def _variance_of_mean(noise: NoiseModel, signal: FloatArray, repeats: int) -> FloatArray:
    shares = (1.0 if term.held else (term.drift or Drift()).left_in_mean(repeats) for term in noise.terms)
    variances = (share * term.variance(signal) for share, term in zip(shares, noise.terms, strict=True))
    return sum(variances, (1e-4 * np.ptp(spans_of(noise), axis=0).max()) ** 2 + np.zeros(signal.shape))


def _mean(readings: FloatArray, deviation: FloatArray) -> FloatArray:
    """Over the repeats, with spikes cut back. NaN where most readings are missing or overloaded."""
    usable = np.isfinite(readings).mean(axis=-2) > 0.9
    readings = np.where(np.isfinite(readings), readings, np.nan)
    readings = np.where(usable[..., None, :], readings, 0.0)
    middle, reach = np.nanmedian(readings, axis=-2, keepdims=True), 6 * deviation[..., None, :]
    return np.where(usable, np.nanmean(np.clip(readings, middle - reach, middle + reach), axis=-2), np.nan)


def _with_new_dark(noise: NoiseModel, device: Device) -> NoiseModel:
    """Each dark level moves as far as its change stands out from the noise."""
    zero, lead_in = np.zeros(device.channels), noise.settling_readings
    readings = noise.path.signal_for(np.asarray(device.measure_dark(lead_in + DARK_REPEATS), np.float64)[lead_in:])
    change = np.nan_to_num(_mean(readings, np.sqrt(noise.variance(zero))))
    scores = change**2 / _variance_of_mean(noise, zero, DARK_REPEATS)
    if not (clear := (scores > _SIGMAS**2) | (scores.mean() > _SIGMAS)).any():
        return noise
    return noise.replace(dark_offset=(0.0 if noise.dark_offset is None else noise.dark_offset) + change * clear)


def _points(noise: NoiseModel, drive: FloatArray, readings: FloatArray) -> Points:
    """Each channel's own signal, against what its curve is a function of."""
    expected = noise.signal(drive)
    mean = _mean(readings, np.sqrt(noise.variance(expected)) + np.ptp(spans_of(noise), axis=0) / 100)
    usable = np.isfinite(mean) & (np.ptp(spans_of(noise), axis=0) > 0)
    if noise.clip:
        ends = noise.path.signal_for(np.array(noise.clip)[:, None] + np.zeros(mean.shape[1]))
        usable &= ((readings > ends[0]) & (readings < ends[1])).mean(axis=1) > 0.5
    if not usable.any():
        raise DeviceError("every reading was overloaded or NaN, so nothing can be refreshed")
    error = _variance_of_mean(noise, expected, REPEATS).T
    heat = noise.path.at_response(drive[:, noise.drive_of_channel(mean.shape[1])])
    unknown = np.zeros(mean.shape[1])
    return Points(heat.T, noise.unmix(np.where(usable, mean, expected)).T, usable.T / error, error, unknown, unknown)


def _shifted(table: Table, channels: int, power: int) -> Formula:
    """Each curve times a gain, at drive ^ `power` plus a shift. The parameters are (gain, 1 + shift).

    Cubic, since straight lines would blunt a peak a little more at each refresh. Past its ends it is straight.
    """
    from scipy.interpolate import CubicSpline

    knots = table.drive
    terms = np.broadcast_to(CubicSpline(knots, np.atleast_2d(table.signal).T).c, (4, knots.size - 1, channels))

    def signal(heat: FloatArray, parameters: FloatArray) -> FloatArray:
        moved = heat**power + parameters[:, 1:] - 1
        drive = np.sign(moved) * np.abs(moved) ** (1 / power)
        inside = np.clip(drive, knots[0], knots[-1])
        piece = np.clip(np.searchsorted(knots, inside) - 1, 0, knots.size - 2)
        (a, b, c, d), t = terms[:, piece, np.arange(channels)[:, None]], inside - knots[piece]
        value = ((a * t + b) * t + c) * t + d + (drive - inside) * ((3 * a * t + 2 * b) * t + c)
        return np.asarray(parameters[:, :1] * value)

    return signal


def _refitted(noise: NoiseModel, points: Points) -> tuple[NoiseModel, FloatArray, str]:
    """The model, what it now fits, and in words what moved."""
    channels, curve, live = len(points), noise.response, points.counts > 0
    gain = np.ones(channels) * (1.0 if noise.gain is None else noise.gain)
    before = gain[:, None] * curve(points.drive.T).T
    pull = points.weight * before
    ratio: FloatArray = np.where(live, (pull * points.signal).sum(axis=1) / ((pull * before).sum(axis=1) + TINY), 1.0)
    ratio = np.where(_is_clear(points.misfit(before), points.misfit(ratio[:, None] * before), points), ratio, 1.0)
    fitted: FloatArray = ratio[:, None] * before
    moved = f"The gains moved by up to {percent(float(np.abs(ratio - 1).max()))}"
    if not isinstance(curve, Table):
        spans = np.sort(spans_of(noise) * ratio, axis=0)
        span = np.array(noise.span) * ratio[live].min()
        same = noise.channel_spans is None and np.ptp(ratio[live]) < 0.03
        return (
            noise.replace(gain=gain * ratio, span=tuple(np.sort(span)), channel_spans=None if same else spans),
            fitted,
            f"{moved}.",
        )

    # Without crosstalk before it, nothing has shown yet whether a curve moves with the drive or with its square.
    fits: dict[Formula, FormulaFit] = {}
    for power in (1, 2) if noise.drive_crosstalk is None else (noise.drive_power,):
        formula = _shifted(curve, channels, power)
        starts = [(np.stack([gain, np.full(channels, 1 + shift)], axis=1), None) for shift in _FIRST_SHIFTS]
        fits[formula] = best_formula(formula, points, [*starts])
    formula, fit = min(fits.items(), key=lambda each: each[1].misfit.sum())
    model = noise.replace(gain=gain * ratio, response=curve.replace(within=None))
    if (shifts := _is_clear(points.misfit(fitted), fit.misfit, points) & live).any():
        parameters = np.where(shifts[:, None], fit.parameters, np.stack([gain * ratio, np.ones(channels)], axis=1))
        model = model.replace(
            gain=None, response=Table(drive=curve.drive, signal=formula(curve.drive[None], parameters))
        )
        fitted, ratio = formula(points.drive, parameters), parameters[live, 0] / gain[live]
        moved = (
            f"The gains moved by up to {percent(float(np.abs(ratio - 1).max()))}, and the curves by up to "
            f"{percent(float(np.abs(parameters[:, 1] - 1).max()))} of the drive's range"
        )
    alive = np.ptp(spans_of(noise), axis=0) > 0
    return with_reach(model, curve.drive[[0, -1], None] * alive), fitted, f"{moved}."


def _is_clear(before: FloatArray, after: FloatArray, points: Points) -> np.ndarray:
    """The channels where one more parameter lowers χ² beyond chance; or all, if it does so on average."""
    live = points.counts > 0
    gains = (before - after) / max(1.0, float(after.sum() / points.counts.sum()))
    return np.asarray((gains > _SIGMAS**2) | (gains[live].mean() > 1 + _SIGMAS * np.sqrt(2 / live.sum())))


def _left_over(noise: NoiseModel, points: Points, fitted: FloatArray) -> Miss | None:
    """The new `setting_error`, if the error of one reading is still clearly above what it was."""
    used = points.weight > 0
    counts = np.maximum(points.counts, 1)
    excess = (used * ((points.signal - fitted) ** 2 - 3 * points.error)).sum(axis=1) / counts
    single = noise.variance(noise.mix(fitted.T)).mean(axis=0) + points.error.mean(axis=1)
    if not np.any(excess > (GROWN**2 - 1) * single):
        return None
    low, high = spans_of(noise)
    old = 0.0 if noise.setting_error is None else noise.setting_error.sd**2
    ends = [low, np.where(high > low, high, low + (high - low).max())]
    return Miss(sd=np.sqrt(np.maximum(excess, 0.0) + old), ends=ends, shape=[1.0, 1.0])
