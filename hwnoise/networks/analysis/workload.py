"""What the budget, the tolerance, the remedies and the report need of a network and its data."""

import functools
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Protocol

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.networks.outputs import Distribution
from hwnoise.networks.prediction.moments import OutOfReachError
from hwnoise.networks.prediction.propagation import ClosedForm, is_linear
from hwnoise.networks.scenario import Scenario
from hwnoise.networks.simulation.simulating import Sampling, affordable_shots
from hwnoise.networks.sites.analog_step import AnalogStep
from hwnoise.networks.sites.placement import placed_anew
from hwnoise.networks.uncertainty import Models

_SHOTS = 1 << 17  # the accuracy's standard error is then 0.14 points at most
_TRIAL_S = 0.1  # of one core: an analysis takes up to a hundred trials


class Workload(Protocol):
    """One data set under many models. All meet the same random numbers, so their results can be compared."""

    @property
    def models(self) -> Models:
        """By the names of the sites, in order."""

    def clean_outputs(self) -> FloatArray:
        """(sample, output)."""

    def trial(self, models: Models, *, anew: bool = False) -> Distribution:
        """The outputs with these models at the sites that they name, and the other sites clean.

        With `anew`, ranges that were chosen for the noise are chosen again for these models.
        """

    def site(self, name: str, values: int) -> tuple[AnalogStep, FloatArray]:
        """A site's step, and what reaches it without noise (row, neuron): about this many values, evenly spaced."""


class NetworkWorkload:
    """With `standard_error`, trials take the shots that any accuracy needs for it. Else their cost sets a limit."""

    def __init__(self, scenario: Scenario, standard_error: float | None = None) -> None:
        self._scenario, self.models = scenario.shortened(), scenario.models
        shots = (
            affordable_shots(self._scenario, _SHOTS, _TRIAL_S) if standard_error is None else 0.25 / standard_error**2
        )
        self._repeats = scenario.repeats_for(shots)

    def clean_outputs(self) -> FloatArray:
        return self._scenario.clean_outputs()

    def trial(self, models: Models, *, anew: bool = False) -> Distribution:
        """Moments come from the closed form where there is one."""
        scenario = self._scenario.under(models)
        if anew:
            scenario = Scenario(placed_anew(scenario.selection), scenario.inputs, scenario.key)
        sampled = functools.cache(lambda: Sampling(scenario, self._repeats, aligned=True).run())
        with suppress(OutOfReachError):
            if is_linear(scenario) and (way := ClosedForm(scenario)).closed_form:
                mean, variance, clipped = way.moments()
                return Distribution(
                    mean, variance, lambda: sampled().votes(), "exact" if way.exact else "moments", clipped
                )
        return sampled()

    def site(self, name: str, values: int) -> tuple[AnalogStep, FloatArray]:
        scenario = self._scenario
        index = next(index for index, site in scenario.sites.items() if site.name == name)
        return scenario.steps[index], scenario.thinned(max(1, values // scenario.sizes[index])).reaching(index)


def scaled(models: Models, factors: float | Mapping[str, float]) -> dict[str, Any]:
    return {name: model.scaled(factors) for name, model in models.items()}


def accuracy_of(distribution: Distribution, classes: IntArray) -> float:
    return float(distribution.votes().right(classes).mean())
