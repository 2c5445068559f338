"""The order of the steps: screen, fit, see what is identifiable, then let in structure and drift."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.bursts import bursts_of
from hwnoise.calibration.fit.likelihood import Fit, maximize
from hwnoise.calibration.fit.signal_error import deconvolved
from hwnoise.calibration.fit.start import SLOTS, Slot, first_fit, identifiable
from hwnoise.calibration.screening.screen import Screened, screen
from hwnoise.calibration.structure.search import Search, with_drive_noise
from hwnoise.calibration.timing.sample import Sample
from hwnoise.calibration.timing.wander import TimeBehaviour, time_behaviour
from hwnoise.core.recording import Recording

TOTALS = ("additive", "multiplicative")
_MOST_ROUNDS = 3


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
    resolved: bool
    """Whether the readings show any noise that can be measured."""


def analyse(recordings: Sequence[Recording], absent: frozenset[str]) -> Analysis:
    first = recordings[0]
    slots = [slot for name, slot in SLOTS.items() if name not in absent]
    totals_only = first.channels == 1 or not first.simultaneous
    fit, screened = screen(bursts_of(recordings), _private(slots) if totals_only else slots, first.interval_s)
    cells = fit.cells
    if not totals_only and cells.usable.any(axis=0).sum() < 2:
        totals_only, fit = True, first_fit(cells, _private(slots))
    sample = Sample(cells)
    if screened.unresolved_share == 1 or not cells.variance[cells.usable].any():
        return Analysis(fit, screened, sample, TimeBehaviour.white(fit), absent, totals_only, frozenset(), False)

    fit, unknown = identifiable(maximize(cells, fit.model))
    fit, more = identifiable(deconvolved(fit))
    unknown |= more
    unknown_totals = identifiable(first_fit(fit.cells, _private(slots)))[1] if unknown else set()
    fit = with_drive_noise(fit, screened.response, not totals_only)

    grid = (1, 1, *(first.grid or (first.channels,)))[-2:]
    fit, behaviour = _with_structure(fit, sample, (grid[0], grid[1]), not totals_only)
    if fit.model.profiles and _one_level_each(fit):
        # Channels that differ anyway say nothing of how the noise grows with the signal.
        unknown_totals = set(_private(slots))
        unknown |= unknown_totals
        if len(fit.model.private) > 1:
            fit = first_fit(fit.cells, [_private(slots)[0], *(slot for slot in slots if slot[1])])
            fit, behaviour = _with_structure(fit, sample, (grid[0], grid[1]), not totals_only)
    confounded = {name for name, slot in SLOTS.items() if slot in unknown}
    confounded |= {
        name for name in TOTALS if any(carrier == name for carrier, _ in unknown) and (name, False) in unknown_totals
    }
    return Analysis(fit, screened, sample, behaviour, absent, totals_only, frozenset(confounded), True)


def _private(slots: Collection[Slot]) -> list[Slot]:
    return list(dict.fromkeys((carrier, False) for carrier, _ in slots))


def _one_level_each(fit: Fit) -> bool:
    cells = fit.cells
    size = np.abs(cells.signal)
    lowest, highest = np.where(cells.usable, size, np.inf).min(axis=0), (size * cells.usable).max(axis=0)
    return bool(np.mean(lowest > 0.8 * highest) > 0.5)


def _with_structure(fit: Fit, sample: Sample, grid: tuple[int, int], simultaneous: bool) -> tuple[Fit, TimeBehaviour]:
    """Drift fakes structure, and a missing shared source fakes drift in each channel. So the two take turns."""
    weighted = Search(grid, simultaneous, 1.0).with_profiles(fit)
    behaviour = time_behaviour(weighted, sample)
    if behaviour.private_inflation == 1:
        fit = weighted
    for _ in range(_MOST_ROUNDS):
        assumed = behaviour.private_inflation
        fit = Search(grid, simultaneous, assumed).run(fit)
        if fit is weighted:
            break
        weighted = fit = maximize(fit.cells, fit.model)
        behaviour = time_behaviour(fit, sample)
        if behaviour.private_inflation > assumed / 1.5:
            break
    return fit, behaviour
