"""From raw bursts to a first fit of the readings that can be trusted."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hwnoise.calibration.bursts import Burst
from hwnoise.calibration.cells import Cells, Moments, cells_of, dark_level, moments_of
from hwnoise.calibration.fit.likelihood import Fit, maximize
from hwnoise.calibration.fit.start import Slot, first_fit
from hwnoise.calibration.response.curves import Response, fit_response
from hwnoise.calibration.screening import outliers, resolution, saturation
from hwnoise.calibration.screening.settling import Settling, find_settling
from hwnoise.calibration.wording import duration, percent
from hwnoise.core.arrays import BoolArray, FloatArray
from hwnoise.core.calibration import Problem
from hwnoise.core.errors import InputError

_LARGEST = 1e45
_CLEARLY_BETTER = 25.0  # in log-likelihood


@dataclass(frozen=True)
class Screened:
    dark: FloatArray
    step: FloatArray
    rails: saturation.Rails
    saturated: BoolArray
    dead: BoolArray
    unresolved_share: float
    """If 1, no noise is resolved, and the fit is to the readings as they are."""
    response: Response | None
    settling: Settling | None
    problems: list[Problem]


@dataclass(frozen=True)
class _Pass:
    """One look at the readings, repeated after each repair."""

    moments: Moments
    fit: Fit
    dark: FloatArray
    step: FloatArray
    rails: saturation.Rails
    saturated: BoolArray
    dead: BoolArray
    stuck: BoolArray
    gross: BoolArray
    unresolved_share: float


def _look(bursts: Sequence[Burst], moments: Moments, slots: Collection[Slot], *, noisy_dark: bool = False) -> _Pass:
    dark = dark_level(bursts, moments)
    cells = cells_of(bursts, moments, dark)
    overloaded = ((moments.highest == np.inf) | (moments.lowest == -np.inf)) & ~np.isnan(moments.highest)
    if not cells.usable[~cells.is_dark].any():
        cause = f"over {percent(outliers.MOST_MISSING)} NaN"
        cause = "overloads: choose a wider range" if overloaded.any() else cause
        raise InputError(f"no pattern can be used on any channel, since they all hold {cause}")
    step = resolution.adc_step(cells)
    dead = resolution.dead_channels(cells, step) & cells.live
    cells = cells.without(dead | _unknown_dark(cells))
    rails = saturation.find_rails(cells, moments, step, noisy_dark=noisy_dark)
    saturated = overloaded
    if rails:
        touched = (moments.highest >= rails.high) | (moments.lowest <= rails.low)
        saturated = saturated | (touched & rails.near(cells.mean, 1.6 * moments.mean_deviation) & cells.usable)
        cells = _without_saturated(cells, saturated)
    stuck = resolution.stuck(cells, step)
    stuck &= (cells.usable & ~stuck).any()  # if nothing else is left, the readings are simply constant
    cells = cells.without(stuck)
    unresolved = resolution.unresolved(cells, step)
    share = float(cells.repeats @ unresolved.sum(axis=1) / (cells.repeats @ cells.usable.sum(axis=1)))
    if share < 1:
        cells = cells.without(unresolved)
    gross = outliers.gross_cells(cells, moments, dark, step)
    cells = cells.without(gross)
    fit = first_fit(cells, slots, rough=True)
    if not noisy_dark and _dark_is_clipped(fit, step):
        return _look(bursts, moments, slots, noisy_dark=True)
    if not cells.is_dark.any() and (shifted := _above_dimmest(fit, slots)):
        fit, dark = shifted
    return _Pass(moments, fit, dark, step, rails, saturated, dead, stuck, gross, share)


def _dark_is_clipped(fit: Fit, step: FloatArray) -> bool:
    """Whether dark readings are constant although the lit ones show additive noise of more than a step."""
    cells, index = fit.cells, fit.model.private_index("additive")
    constant = (cells.variance[cells.is_dark] == 0) & (cells.dof[cells.is_dark] > 0)[:, None] & cells.live & (step > 0)
    if index is None or not constant.any():
        return False
    return bool(fit.model.variances[index] - 4 * fit.errors[index] > np.median(step) ** 2)


def _unknown_dark(cells: Cells) -> BoolArray:
    """The channels with no dark reading, if the others' dark levels differ too much to stand in."""
    usable = cells.usable[cells.is_dark]
    unknown = ~usable.any(axis=0)
    if usable.any() and unknown.any() and cells.usable[:, ~unknown][~cells.is_dark].any():
        row = np.flatnonzero(cells.is_dark)[np.argmax(usable.sum(axis=1))]
        if cells.mean[row, cells.usable[row]].var() > 4 * cells.variance[row, cells.usable[row]].mean():
            return np.asarray(unknown)
    return np.zeros(cells.channels, bool)


def _above_dimmest(fit: Fit, slots: Collection[Slot]) -> tuple[Fit, FloatArray] | None:
    """Without dark readings zero stands in for dark, unless the noise shows that the readings sit on an offset."""
    cells, additive = fit.cells, fit.model.private_index("additive")
    if len(cells.bursts) < 3 or additive is None:
        return None
    below_zero = cells.mean[cells.usable].min() < 0
    if not below_zero and fit.model.variances[additive] > 2 * fit.errors[additive]:
        return None
    dark = np.full((1, 1), np.quantile(cells.mean[cells.usable], 0.5 / len(cells.bursts)))
    shifted = first_fit(replace(cells, signal=(cells.mean - dark) * cells.usable), slots, rough=True)
    if shifted.peak < fit.peak + _CLEARLY_BETTER:
        return None
    return shifted, np.broadcast_to(dark, cells.mean.shape)


def _without_saturated(cells: Cells, saturated: BoolArray) -> Cells:
    cells = cells.without(saturated)
    if not cells.usable.any():
        raise InputError("every pattern is saturated on every channel: lower the light, or change the range or offset")
    return cells


def screen(bursts: Sequence[Burst], slots: Collection[Slot], interval_s: float | None) -> tuple[Fit, Screened]:
    problems = []
    moments = moments_of(bursts)
    if (largest := np.abs(moments.mean).max()) > _LARGEST:
        raise InputError(f"readings of {largest:.2g} are too large to compute with: use a larger unit")
    if settling := find_settling(bursts, moments):
        dropped = min(settling.unsettled, *(_spare(burst) for burst in bursts if not burst.is_dark))
        bursts = [burst.after(min(dropped, _spare(burst))) for burst in bursts]
        moments = moments_of(bursts)
        problems.append(_settling_problem(settling, dropped, interval_s))
    total = sum(burst.readings.size for burst in bursts)
    bursts, empty = outliers.without_empty_shots(bursts, moments)
    moments = moments_of(bursts) if empty else moments
    bursts, missing = outliers.fill_missing(bursts, moments)
    if missing := missing + empty:
        found = (
            f"{missing:,} readings ({percent(missing / total)}) are NaN, and were left out. So was the rest of a "
            f"channel's pattern where over {percent(outliers.MOST_MISSING)} are missing."
        )
        problems.append(
            Problem(code="missing", message=f"{found} Find out why the instrument or the export drops them.")
        )
    filled, only_filled = outliers.patched_count(bursts), bursts
    look = _look(bursts, moments_of(bursts) if filled else moments, slots)
    del moments

    bursts = outliers.flatten_spikes(look.fit, look.moments, look.step)
    if outliers.patched_count(bursts) > filled:
        del look  # for a camera, two of them at once take gigabytes
        look = _look(bursts, moments_of(bursts), slots)
    fit, spiked = _without_wild(look)
    for _ in range(2):
        if spiked[fit.cells.repeats > 2].any():
            bursts = outliers.flatten_cells(fit.cells, spiked)
            del look, fit
            look = _look(bursts, moments_of(bursts), slots)
            fit, spiked = _without_wild(look)
    rng = np.random.default_rng(0)  # fixed, so that one recording always gives one calibration
    for _ in range(3 if outliers.patched_count(bursts) else 0):
        bursts = outliers.redraw(fit, rng)
        del look, fit
        look = _look(bursts, moments_of(bursts), slots)
        fit, spiked = _without_wild(look)

    saturated = look.saturated
    if look.rails:
        # Chosen by the model's deviation: choosing by a cell's own would keep the quieter ones.
        saturated = saturated | (look.rails.near(fit.cells.mean, np.sqrt(fit.total_variance)) & fit.cells.usable)
    fit, response = _with_response(fit, saturated)
    limit = saturation.soft_limit(fit, look.moments)
    if np.isfinite(limit):
        saturated = saturated | ((np.abs(fit.cells.signal) >= limit) & fit.cells.usable)
        fit, response = _with_response(fit, saturated)
    if saturated.any():
        overloaded = bool((saturated & ~look.moments.finite).any())
        problems.append(saturation.saturation_problem(fit.cells, saturated, look.rails, limit, overloaded))
    # Saturation skews the readings, so what looks like a spike there is none.
    spikes = outliers.patched_count(bursts, ~saturated) - outliers.patched_count(only_filled, ~saturated)
    if spikes := spikes + int((spiked & ~saturated).sum()):
        found = f"Isolated spikes were left out: {spikes:,} ({percent(spikes / total)} of the readings)."
        advice = "The estimates do not include them. Look for interference, loose contacts or dropped triggers."
        problems.append(Problem(code="outliers", message=f"{found} {advice}"))
    if problem := resolution.dead_problem(look.dead, look.stuck):
        problems.append(problem)
    return fit, Screened(
        look.dark, look.step, look.rails, saturated, look.dead, look.unresolved_share, response, settling, problems
    )


def _without_wild(look: _Pass) -> tuple[Fit, BoolArray]:
    """The fit without the cells of short bursts that hold a spike, and those cells."""
    fit, spiked = look.fit, look.gross
    for _ in range(4):
        wild = outliers.wild_cells(fit, look.moments, look.step)
        if not wild.any():
            break
        spiked = spiked | wild
        fit = maximize(fit.cells.without(wild), fit.model, rough=True)
    return fit, spiked


def _with_response(fit: Fit, saturated: BoolArray) -> tuple[Fit, Response | None]:
    if (saturated & fit.cells.usable).any():
        fit = maximize(_without_saturated(fit.cells, saturated), fit.model, rough=True)
    response = fit_response(fit)
    if response is None:
        return fit, None
    return replace(fit, cells=response.added_to(fit.cells)), response


def _spare(burst: Burst) -> int:
    return max(min(len(burst) * 3 // 4, len(burst) - 2), 0)


def _settling_problem(settling: Settling, dropped: int, interval_s: float | None) -> Problem:
    time_constant = duration(settling.time_constant, interval_s)
    found = f"After each new pattern the signal settles with a time constant of {time_constant}."
    done = f"The first {dropped} readings of each pattern were" if dropped > 1 else "Each pattern's first reading was"
    done += " left out"
    done += "." if dropped == settling.unsettled else ", which is not enough: the estimates are too high."
    advice = f"Wait at least {duration(settling.unsettled, interval_s)} longer before reading (settle_s)."
    return Problem(code="not_settled", message=f"{found} {done} {advice}")
