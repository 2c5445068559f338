"""From raw bursts to a first fit of the readings that can be trusted."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hwnoise.calibration.data.bursts import Repeats
from hwnoise.calibration.data.cells import Cells, Moments, cells_of, moments_of
from hwnoise.calibration.data.dark_levels import DarkLevels
from hwnoise.calibration.fit.likelihood import Fit, maximize
from hwnoise.calibration.fit.start import Slot, first_fit
from hwnoise.calibration.response.curves import Response, fit_response
from hwnoise.calibration.screening import copies, patches, resolution, saturation
from hwnoise.calibration.screening.dark import above_dimmest, dark_is_clipped
from hwnoise.calibration.screening.probes import screened_probes
from hwnoise.calibration.screening.settling import Settling, without_unsettled
from hwnoise.calibration.screening.spikes import Hits, find_spikes, spikes_problem, without_spikes
from hwnoise.calibration.screening.survey import Survey, survey
from hwnoise.calibration.shapes.balanced import balanced_problem, with_balance
from hwnoise.calibration.shapes.compression import with_compression
from hwnoise.calibration.shapes.photons import are_sparse, find_counting, fourth_cumulant
from hwnoise.calibration.shapes.spike_terms import spike_terms
from hwnoise.calibration.shapes.telegraph import find_telegraph
from hwnoise.core.arrays import BoolArray, FloatArray
from hwnoise.core.calibration import Problem
from hwnoise.core.errors import InputError
from hwnoise.core.noise.detector import Counting
from hwnoise.core.noise.events import Spikes, Telegraph

Respond = Callable[..., Response | None]
"""Fits the response to a fit, given each cell's dark level and, where there are any, the probes' cells."""

_LARGEST = 1e45  # the sixth power of more would overflow
_SPIKE_PASSES = 3  # huge spikes move the dark level and the peers' curve, and so hide smaller ones
_REDRAWS = 3  # each leaves at most `MOST_MISSING` of the bias that the medians gave


@dataclass(frozen=True)
class Screened:
    dark: FloatArray
    dark_levels: DarkLevels
    """For probes. `dark` holds the same for the bursts."""
    step: FloatArray
    whole_counts: bool
    """Whether the readings are photon counts. `step` is then a photon, and no rounding."""
    rails: saturation.Rails
    saturated: BoolArray
    dead: BoolArray
    unresolved_share: float
    """If 1, no noise is resolved, and the fit is to the readings as they are."""
    unresolved_dark: bool
    probes: Cells | None
    """Without spikes, but with any telegraph jumps."""
    response: Response | None
    settling: Settling | None
    counting: Counting | None
    spikes: list[Spikes]
    telegraph: list[Telegraph]
    problems: list[Problem]


def screen(
    bursts: Sequence[Repeats],
    slots: Collection[Slot],
    interval_s: float | None,
    respond: Respond = fit_response,
    probes: Sequence[Repeats] = (),
) -> tuple[Fit, Screened]:
    moments = moments_of(bursts)
    if (largest := np.abs(moments.mean).max()) > _LARGEST:
        raise InputError(f"readings of {largest:.2g} are too large to compute with: use a larger unit")
    bursts, moments, settling, not_settled = without_unsettled(bursts, moments, interval_s)
    bursts, moments, gaps = patches.without_gaps(bursts, moments, interval_s)
    look, hits, telegraph = _without_events(survey(bursts, moments))
    bursts = look.cells.bursts
    del moments

    fit = first_fit(look.cells, slots, rough=True)
    if not look.counts and dark_is_clipped(fit, look.step):
        look = survey(bursts, look.moments, look, noisy_dark=True)
        fit = first_fit(look.cells, slots, rough=True)
    dark = look.dark_levels.of(bursts)
    if not (fit.cells.is_dark.any() or look.counts) and (shifted := above_dimmest(fit, slots)):
        fit, dark = shifted
    fit, moments = _redrawn(fit, look, dark)
    fit, counting = (
        _with_photons(fit, slots, moments, dark) if not look.counts else (fit, find_counting(fit, whole_counts=True))
    )

    between, probe_hits = screened_probes(probes, look, settling, dark) if probes else (None, [])

    def fitted_response(fit: Fit) -> Response | None:
        return respond(fit, dark) if between is None else respond(fit, dark, between)

    saturated = look.saturated
    if look.rails:
        # Chosen by the model's deviation: choosing by a cell's own would keep the quieter ones.
        saturated = saturated | (look.rails.near(fit.cells.mean, np.sqrt(fit.total_variance)) & fit.cells.usable)
    fit, response = _with_response(fit, saturated, look, fitted_response)
    fit = with_balance(fit)
    # A gradual curve can mimic a knee, with the wrong terms. So one that the means do not follow is tried last.
    compressed, compresses = with_compression(fit, by_means_only=True)
    if np.isfinite(limit := saturation.soft_limit(compressed, moments)):
        saturated = saturated | ((np.abs(fit.cells.signal) >= limit) & fit.cells.usable)
        between = between and between.without(np.abs(between.signal) >= limit)
        fit, response = _with_response(fit, saturated, look, fitted_response)
    if np.isfinite(limit) or not compresses:
        compressed, compresses = with_compression(fit)
    fit, cells = compressed, compressed.cells

    counted = cells.usable | look.unresolved  # saturation skews the readings, so what looks like a spike there is none
    # Probes are too short to show the smaller spikes, so theirs count only where the patterns had none.
    spiked = (probe_hits, between, between.usable) if between and not (hits or settling) else (hits, cells, counted)
    overloaded = bool((saturated & ~moments.finite).any())
    problems = [
        not_settled,
        *gaps,
        saturation.saturation_problem(cells, saturated, look.rails, limit, overloaded) if saturated.any() else None,
        compresses,
        cells.balanced and balanced_problem(cells.balanced),
        spikes_problem(*spiked),
        resolution.dead_problem(look.dead, look.stuck),
        copies.copies_problem(look.computed) if look.computed.any() else None,
    ]
    return fit, Screened(
        dark=dark,
        dark_levels=look.dark_levels,
        step=look.step,
        whole_counts=look.counts,
        rails=look.rails,
        saturated=saturated,
        dead=look.dead,
        unresolved_share=look.unresolved_share,
        unresolved_dark=bool(look.unresolved[cells.is_dark].any()),
        probes=between,
        response=response,
        settling=settling,
        counting=counting,
        spikes=spike_terms(*spiked),
        telegraph=telegraph,
        problems=[problem for problem in problems if problem],
    )


def _without_events(look: Survey) -> tuple[Survey, list[Hits], list[Telegraph]]:
    """The survey without spikes and telegraph jumps, and those. Either can hide the other, so they take turns."""
    hits: list[Hits] = []
    telegraph: list[Telegraph] = []
    for _ in range(_SPIKE_PASSES):
        if not telegraph:
            telegraph, bursts = find_telegraph(look.cells, look.moments, look.step)
            look = survey(bursts, moments_of(bursts), look) if telegraph else look
        # A huge spike can make a channel seem dead, and one in a quiet cell still reaches a network.
        tested = look.cells.usable | look.unresolved | (look.dead & look.moments.finite & (look.cells.dof > 0)[:, None])
        if not (found := find_spikes(replace(look.cells, usable=tested), look.moments, look.step)):
            break
        hits, bursts = hits + found, without_spikes(look.cells.bursts, found)
        look = survey(bursts, moments_of(bursts), look)
    return look, hits, telegraph


def _measured_again(cells: Cells, moments: Moments, dark: FloatArray) -> Cells:
    fresh = cells_of(cells.bursts, moments, dark, few_photons=cells.few_photons)
    counted = None if cells.counted is None else cells.counted + fresh.mean - cells.mean
    return replace(cells, counted=counted, mean=fresh.mean, variance=fresh.variance, signal=fresh.signal)


def _redrawn(fit: Fit, look: Survey, dark: FloatArray) -> tuple[Fit, Moments]:
    """Medians in place of readings would lower the variances and the correlations, so draws from the fit go there."""
    moments = look.moments
    rng = np.random.default_rng(0)  # fixed, so that one recording always gives one calibration
    for _ in range(_REDRAWS * any(burst.patch for burst in fit.cells.bursts)):
        bursts = patches.redraw(fit, look.step, rng)
        moments = moments_of(bursts)
        fit = maximize(_measured_again(replace(fit.cells, bursts=bursts), moments, dark), fit.model, rough=True)
    return fit, moments


def _with_photons(fit: Fit, slots: Collection[Slot], moments: Moments, dark: FloatArray) -> tuple[Fit, Counting | None]:
    """For photons that each get a gain of their own, so that the readings are not whole counts."""

    def few() -> Cells:
        return _measured_again(replace(fit.cells, few_photons=True), moments, dark)

    trial = fit
    if ("shot", False) in slots and are_sparse(fit.cells):
        # A few large photons raise a cell's variance more than its mean, which a first fit takes for a noisy gain.
        trial = first_fit(few(), [slot for slot in slots if slot[0] != "multiplicative"], rough=True)
    if not (counting := find_counting(trial, whole_counts=False)):
        return fit, None
    cells = replace(few(), photon_skew=counting.skew, fourth_cumulant=fourth_cumulant(trial, counting))
    return first_fit(cells, slots, rough=True), counting


def _with_response(
    fit: Fit, saturated: BoolArray, look: Survey, respond: Callable[[Fit], Response | None]
) -> tuple[Fit, Response | None]:
    if (saturated & fit.cells.usable).any():
        fit = maximize(saturation.without_saturated(fit.cells, saturated), fit.model, rough=True)
    cells = fit.cells
    if look.unresolved.any():  # a cell whose noise is under a step still has a mean
        cells = replace(cells, usable=cells.usable | (look.unresolved & ~saturated))
    if cells.few_photons:  # weighted by their own means, the cells that caught fewest would pull the response down
        cells = replace(cells, counted=np.broadcast_to(cells.light(slice(None)).mean(axis=0), cells.mean.shape))
    response = respond(fit if cells is fit.cells else replace(fit, cells=cells))
    if response is None:
        return fit, None
    return replace(fit, cells=response.added_to(fit.cells)), response
