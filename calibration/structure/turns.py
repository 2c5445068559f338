"""Structure and drift, found in turns, and then held against the data."""

from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.fit.likelihood import Fit, refined
from hwnoise.calibration.fit.start import SLOTS, index_of
from hwnoise.calibration.structure.agreement import Disagreement, disagreement
from hwnoise.calibration.structure.profiles import shared_inflation
from hwnoise.calibration.structure.search import Search
from hwnoise.calibration.timing.bends import BEND_INFLATION, bends_of
from hwnoise.calibration.timing.sample import Sample
from hwnoise.calibration.timing.wander import TimeBehaviour, time_behaviour
from hwnoise.core.estimate import Z_95

_MOST_ROUNDS = 3
_NOTABLE_INFLATION = 1.5
_CLEAR = 4.0  # standard errors


@dataclass(frozen=True)
class Found:
    fit: Fit
    behaviour: TimeBehaviour
    bounds: dict[str, float]
    """The terms that were set to zero since drift can fake them, with their upper bounds."""
    miss: Disagreement | None
    """Where even the plainest model lacks the data's variances or leading correlations."""


def find_structure(fit: Fit, sample: Sample, search: Search) -> Found:
    fit, behaviour = _in_turns(fit, sample, search)
    if (plain := search.under(behaviour.private_inflation).without_idle_drives(fit)) is not fit:
        fit, behaviour = _in_turns(refined(plain), sample, search)
    if bounds := _faked_by_drift(fit, behaviour, search):
        terms = [index for name in bounds if (index := index_of(fit.model, SLOTS[name])) is not None]
        fit = search.under(behaviour.private_inflation).without(fit, terms)
        behaviour = time_behaviour(fit, sample)

    def miss_of(trial: Fit) -> Disagreement | None:
        return disagreement(trial, sample, behaviour.private_inflation, search.simultaneous)

    if miss := miss_of(fit):
        plain = refined(search.plainer(fit, lambda trial: not miss_of(trial)))
        if not (left := miss_of(plain)) or left.size < miss.size / 2:
            return Found(plain, time_behaviour(plain, sample), bounds, left)
    return Found(fit, behaviour, bounds, miss)


def _in_turns(fit: Fit, sample: Sample, search: Search) -> tuple[Fit, TimeBehaviour]:
    """Drift fakes structure, and a missing shared source fakes drift in each channel. So the two take turns."""
    weighted = search.with_profiles(fit)
    behaviour = time_behaviour(weighted, sample)
    if behaviour.private_inflation == 1:
        fit = weighted
    bends, shared = None, fit
    for tried in bends_of(weighted, behaviour):
        trial = search.under(behaviour.private_inflation, tried).with_sources_of_bends(fit)
        found_source = len(trial.model.columns) > len(fit.model.columns)
        if bends is None or found_source:
            bends, shared = tried, trial
        if found_source:
            break
    if shared is not fit:
        weighted = fit = refined(shared)
        behaviour = time_behaviour(fit, sample)
    for _ in range(_MOST_ROUNDS):
        assumed = behaviour.private_inflation
        fit = search.under(assumed, bends).run(fit)
        if fit is weighted:
            break
        weighted = fit = refined(fit)
        behaviour = time_behaviour(fit, sample)
        if behaviour.private_inflation > assumed / _NOTABLE_INFLATION:
            break
    return fit, behaviour


def _faked_by_drift(fit: Fit, behaviour: TimeBehaviour, search: Search) -> dict[str, float]:
    """The correlated terms that drift in single channels explains, each with the upper bound of its D."""
    if behaviour.private_inflation < _NOTABLE_INFLATION:
        return {}
    inflation = behaviour.inflation * np.append(np.ones(len(fit.model.private)), shared_inflation(fit))
    values, errors = fit.model.variances / behaviour.kept, fit.errors * np.sqrt(inflation) / behaviour.kept
    shared = {
        name: index for name, slot in SLOTS.items() if slot[1] and (index := index_of(fit.model, slot)) is not None
    }
    # A real source that itself drifts has a wide error too. But it is far above what the channels' drift could fake.
    fakeable = 3 * errors * np.sqrt(np.minimum(1, 4 * behaviour.private_inflation / behaviour.inflation))
    doubtful = values < fakeable
    for bends in bends_of(fit, behaviour):
        if not doubtful[list(shared.values())].any() or not (
            of_bends := search.under(1.0, bends).fit_to_bends(fit.model)
        ):
            break
        inflation = BEND_INFLATION * np.append(np.ones(len(fit.model.private)), shared_inflation(of_bends))
        doubtful &= of_bends.model.variances < _CLEAR * of_bends.errors * np.sqrt(inflation)
    return {name: (values[i] + Z_95 * errors[i]) / 2 for name, i in shared.items() if doubtful[i]}
