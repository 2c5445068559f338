"""One data set under many noise models or networks, measured so that the results can be compared."""

import functools
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import IntArray
from hwnoise.networks.outputs import Distribution, checked_labels
from hwnoise.networks.prediction.moments import OutOfReachError
from hwnoise.networks.prediction.propagation import ClosedForm, is_linear
from hwnoise.networks.scenario import Scenario
from hwnoise.networks.simulation.simulating import sample

_MOST_DRAWS = 1 << 27


def trial(scenario: Scenario, shots: int) -> Distribution:
    """Moments from the closed form where there is one. The rest is sampled, with the same draws under any model."""
    affordable = _MOST_DRAWS * len(scenario.inputs) // scenario.analog_values
    repeats = scenario.repeats_for(min(shots, affordable))
    sampled = functools.cache(lambda: sample(scenario, repeats, aligned=True, in_output_space=True))
    with suppress(OutOfReachError):
        if is_linear(scenario, clips=scenario.detector_acts()) and (way := ClosedForm(scenario)).closed_form:
            mean, variance, clipped = way.moments()
            return Distribution(mean, variance, lambda: sampled().votes(), "exact" if way.exact else "moments", clipped)
    return sampled()


def classes_of(scenario: Scenario, labels: ArrayLike) -> IntArray:
    return checked_labels(labels, len(scenario.inputs), scenario.sizes[-1])


def accuracy_of(distribution: Distribution, classes: IntArray) -> float:
    return float(distribution.votes().shares[np.arange(len(classes)), classes].mean())
