"""The order of the steps: screen, fit, see what is identifiable, then let in structure and drift."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hwnoise.calibration.data.bursts import bursts_of, probe_bursts
from hwnoise.calibration.fit.likelihood import Fit, maximize, refined
from hwnoise.calibration.fit.signal_error import deconvolved, without_trust_in_faint_signals
from hwnoise.calibration.fit.start import SLOTS, Slot, confounded, first_fit, identifiable, index_of
from hwnoise.calibration.response.curves import fit_response
from hwnoise.calibration.screening.screen import Screened, screen
from hwnoise.calibration.structure.agreement import Disagreement
from hwnoise.calibration.structure.search import Search, with_drive_noise
from hwnoise.calibration.structure.turns import find_structure
from hwnoise.calibration.timing.returns import Returns
from hwnoise.calibration.timing.sample import Sample
from hwnoise.calibration.timing.wander import TimeBehaviour, with_returns
from hwnoise.core.recording import Recording

TOTALS = ("additive", "multiplicative")


@dataclass(frozen=True)
class Analysis:
    fit: Fit
    screened: Screened
    sample: Sample
    behaviour: TimeBehaviour
    absent: frozenset[str]
    totals_only: bool
    """With one channel, or channels read in turn, the private terms stand for the totals."""
    confounded: frozenset[str]
    """The terms and totals that the levels measured cannot tell apart."""
    bounds: dict[str, float]
    """The terms that were set to zero since drift can fake them, with their upper bounds."""
    resolved: bool = True
    """Whether the readings show any noise that can be measured."""
    miss: Disagreement | None = None
    """Where even the plainest model lacks the data's variances or leading correlations."""


def analyse(
    recordings: Sequence[Recording], absent: frozenset[str], feeds: object = None, function: object = None
) -> Analysis:
    """`feeds` and `function` are what the user knows of the response."""
    first = recordings[0]
    slots = [slot for name, slot in SLOTS.items() if name not in absent]
    totals_only = first.channels == 1 or not first.simultaneous
    respond = functools.partial(fit_response, recordings=recordings, feeds=feeds, function=function)
    probes = [burst for run, recording in enumerate(recordings) for burst in probe_bursts(recording, run)]
    fit, screened = screen(
        bursts_of(recordings), _private(slots) if totals_only else slots, first.interval_s, respond, probes
    )
    if not totals_only and fit.cells.live.sum() < 2:
        totals_only, fit = True, first_fit(fit.cells, _private(slots))
    sample = Sample(fit.cells)
    if screened.unresolved_share == 1 or not fit.cells.variance.any(where=fit.cells.usable):
        return Analysis(fit, screened, sample, TimeBehaviour.white(fit), absent, totals_only, frozenset(), {}, False)

    *_, rows, columns = 1, *(first.grid or (first.channels,))
    search = Search((rows, columns), not totals_only)
    if fit.model.profiles:  # the gains are far apart, and the corrections for noisy means take the channels as equal
        fit, unknown = identifiable(refined(fit))
        fit = refined(search.without(fit, []))
    else:
        fit, unknown = identifiable(refined(without_trust_in_faint_signals(fit)))
        fit, more = identifiable(deconvolved(fit))
        unknown |= more
    unknown_totals = identifiable(first_fit(fit.cells, _private(slots)))[1] if unknown else set()
    if fit.model.columns and (fit.private_share * fit.cells.usable)[fit.cells.variance > 0].max() < 1e-6:
        fit = maximize(fit.cells, fit.model.without(range(len(fit.model.private))))  # what is left is rounding
    fit = with_drive_noise(fit, screened.response, not totals_only)

    with_drives: set[Slot] = set()
    if fit.model.has_drive_noise:
        doubtful = confounded(fit)
        with_drives = {slot for slot in slots if (index := index_of(fit.model, slot)) is not None and doubtful[index]}
    else:
        fit = replace(fit, cells=replace(fit.cells, slope=None, crosstalk=None))  # as large as any other array

    found = find_structure(fit, sample, search)
    if found.fit.model.has_drive_noise:
        unknown, unknown_totals = unknown | with_drives, unknown_totals | with_drives
    if found.fit.model.profiles and _one_level_each(found.fit):
        # Channels that differ anyway say nothing of how the noise grows with the signal.
        unknown_totals = set(_private(slots))
        unknown |= unknown_totals
        if len(found.fit.model.private) > 1:
            kept = [_private(slots)[0], *(slot for slot in slots if slot[1])]
            found = find_structure(first_fit(fit.cells, kept), sample, search)
    fit, behaviour = found.fit, found.behaviour
    returns = Returns(recordings, fit, screened.settling.unsettled if screened.settling else 0)
    behaviour = with_returns(behaviour, fit, returns).read_every(first.interval_s)
    names = {name for name, slot in SLOTS.items() if slot in unknown}
    names |= {carrier for carrier, _ in unknown if carrier in TOTALS and (carrier, False) in unknown_totals}
    return Analysis(
        fit, screened, sample, behaviour, absent, totals_only, frozenset(names), found.bounds, miss=found.miss
    )


def _private(slots: Collection[Slot]) -> list[Slot]:
    return list(dict.fromkeys((carrier, False) for carrier, _ in slots))


def _one_level_each(fit: Fit) -> bool:
    cells = fit.cells
    size = np.abs(cells.signal)
    lowest, highest = np.where(cells.usable, size, np.inf).min(axis=0), (size * cells.usable).max(axis=0)
    return bool(np.mean(lowest > 0.8 * highest) > 0.5)
