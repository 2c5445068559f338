"""From raw bursts to a first fit of the readings that can be trusted."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hwnoise.calibration.data.bursts import Repeats
from hwnoise.calibration.data.cells import Cells, Moments, cells_of, moments_of
from hwnoise.calibration.data.dark_levels import DarkLevels
from hwnoise.calibration.fit.likelihood import Fit, maximize
from hwnoise.calibration.fit.start import Slot, first_fit
from hwnoise.calibration.response.curves import Response, fit_response
from hwnoise.calibration.results.wording import percent
from hwnoise.calibration.screening import copies, outliers, patches, resolution, saturation
from hwnoise.calibration.screening.dark import above_dimmest, dark_is_clipped, unknown_dark
from hwnoise.calibration.screening.settling import Settling, find_settling, settling_problem
from hwnoise.core.arrays import BoolArray, FloatArray
from hwnoise.core.calibration import Problem
from hwnoise.core.errors import InputError

_LARGEST = 1e45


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
    dark_levels: DarkLevels
    """For probes. `dark` holds the same for the bursts."""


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
    computed: BoolArray
    stuck: BoolArray
    gross: BoolArray
    unresolved_share: float


def _look(bursts: Sequence[Repeats], moments: Moments, slots: Collection[Slot], *, noisy_dark: bool = False) -> _Pass:
    dark = DarkLevels(bursts, moments).of(bursts)
    cells = cells_of(bursts, moments, dark)
    overloaded = ((moments.highest == np.inf) | (moments.lowest == -np.inf)) & ~np.isnan(moments.highest)
    if not cells.usable[~cells.is_dark].any():
        cause = f"over {percent(patches.MOST_MISSING)} NaN"
        cause = "overloads: choose a wider range" if overloaded.any() else cause
        raise InputError(f"no pattern can be used on any channel, since they all hold {cause}")
    step = resolution.adc_step(cells)
    dead = resolution.dead_channels(cells, moments.step_variance, step) & cells.live
    cells = cells.without(dead | unknown_dark(cells))
    rails = saturation.find_rails(cells, moments, step, noisy_dark=noisy_dark)
    saturated = overloaded
    if rails:
        touched = (moments.highest >= rails.high) | (moments.lowest <= rails.low)
        saturated = saturated | (touched & rails.near(cells.mean, 1.6 * moments.mean_deviation) & cells.usable)
        cells = _without_saturated(cells, saturated)
    stuck = resolution.stuck(cells, step)
    stuck &= (cells.usable & ~stuck).any()  # if nothing else is left, the readings are simply constant
    cells = cells.without(stuck)
    computed = copies.computed_channels(cells)
    cells = cells.without(computed)
    unresolved = resolution.unresolved(cells, step)
    share = float(cells.repeats @ unresolved.sum(axis=1) / (cells.repeats @ cells.usable.sum(axis=1)))
    if share < 1:
        cells = cells.without(unresolved)
    gross = outliers.gross_cells(cells, moments, dark, step)
    cells = cells.without(gross)
    fit = first_fit(cells, slots, rough=True)
    if not noisy_dark and dark_is_clipped(fit, step):
        return _look(bursts, moments, slots, noisy_dark=True)
    if not cells.is_dark.any() and (shifted := above_dimmest(fit, slots)):
        fit, dark = shifted
    return _Pass(moments, fit, dark, step, rails, saturated, dead, computed, stuck, gross, share)


def _without_saturated(cells: Cells, saturated: BoolArray) -> Cells:
    cells = cells.without(saturated)
    if not cells.usable.any():
        raise InputError("every pattern is saturated on every channel: lower the light, or change the range or offset")
    return cells


def screen(bursts: Sequence[Repeats], slots: Collection[Slot], interval_s: float | None) -> tuple[Fit, Screened]:
    problems = []
    moments = moments_of(bursts)
    if (largest := np.abs(moments.mean).max()) > _LARGEST:
        raise InputError(f"readings of {largest:.2g} are too large to compute with: use a larger unit")
    if settling := find_settling(bursts, moments):
        dropped = min(settling.unsettled, *(_spare(burst) for burst in bursts if not burst.is_dark))
        bursts = [burst.after(min(dropped, _spare(burst))) for burst in bursts]
        moments = moments_of(bursts)
        problems.append(settling_problem(settling, dropped, interval_s))
    total = sum(burst.readings.size for burst in bursts)
    bursts, empty = patches.without_empty_shots(bursts, moments, interval_s)
    moments = moments_of(bursts) if empty else moments
    bursts, missing = patches.fill_missing(bursts, moments)
    if missing := missing + empty:
        found = (
            f"{missing:,} readings ({percent(missing / total)}) are NaN, and were left out. So was the rest of a "
            f"channel's pattern where over {percent(patches.MOST_MISSING)} are missing."
        )
        problems.append(
            Problem(code="missing", message=f"{found} Find out why the instrument or the export drops them.")
        )
    filled, only_filled = patches.patched_count(bursts), bursts
    look = _look(bursts, moments_of(bursts) if filled else moments, slots)
    del moments

    bursts = outliers.flatten_spikes(look.fit, look.moments, look.step)
    if patches.patched_count(bursts) > filled:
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
    for _ in range(3 if patches.patched_count(bursts) else 0):
        bursts = patches.redraw(fit, rng)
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
    spikes = patches.patched_count(bursts, ~saturated) - patches.patched_count(only_filled, ~saturated)
    if spikes := spikes + int((spiked & ~saturated).sum()):
        found = f"Isolated spikes were left out: {spikes:,} ({percent(spikes / total)} of the readings)."
        advice = "The estimates do not include them. Look for interference, loose contacts or dropped triggers."
        problems.append(Problem(code="outliers", message=f"{found} {advice}"))
    if problem := resolution.dead_problem(look.dead, look.stuck):
        problems.append(problem)
    if look.computed.any():
        problems.append(copies.copies_problem(look.computed))
    return fit, Screened(
        look.dark,
        look.step,
        look.rails,
        saturated,
        look.dead,
        look.unresolved_share,
        response,
        settling,
        problems,
        DarkLevels(bursts, look.moments),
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


def _spare(burst: Repeats) -> int:
    return max(min(len(burst) * 3 // 4, len(burst) - 2), 0)
