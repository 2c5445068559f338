"""The inverse question: how strong may the noise be, if the network is to keep an accuracy?"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import finite_array
from hwnoise.core.calibration import Calibration
from hwnoise.core.display import Grid, Tabulated
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import TERMS, NoiseModel
from hwnoise.networks.analysis.common_draws import accuracy_of, classes_of, trial
from hwnoise.networks.network import Network
from hwnoise.networks.prediction.predicting import scenario_of
from hwnoise.networks.sites.averaging import scaled, sources

_SHOTS = 1 << 17  # the standard error is then 0.14 points at most
_STEP = math.log(8)
_MOST_STEPS = 8
_FIRST_TRY = 0.01  # of the signal's mean square


@dataclass(frozen=True, repr=False)
class Tolerance(Tabulated):
    """The strongest noise that keeps `accuracy`. Infinity: the network stands even noise far above its signals."""

    accuracy: float
    intensities: dict[str, float]
    """The largest value of each of the five terms, with all other noise off, in the units of the model."""
    factor: float
    """The largest factor on all of the model's noise at once."""
    noise: NoiseModel

    def tables(self) -> list[Grid]:
        def shown(value: float) -> str:
            return f"{value:.3g}" if math.isfinite(value) else "any"

        rows = [
            [term.replace("_", " "), shown(most), shown(getattr(self.noise, term))]
            for term, most in self.intensities.items()
        ]
        rows.append(["factor on all of the noise", shown(self.factor), "1"])
        caption = f"The strongest noise that keeps {100 * self.accuracy:.4g}% accuracy, one term at a time."
        return [Grid(caption, ["Term", "At most", "Now"], rows)]


def noise_tolerance(
    net: Network, x: ArrayLike, noise: NoiseModel | Calibration, labels: ArrayLike, accuracy: float
) -> Tolerance:
    """The largest D of each kind that keeps `accuracy`, a fraction, on the device that `noise` describes.

    The device gives the span, the tiles and the limits. With `NoiseModel()`, D acts on the activations as they are.
    """
    wanted = float(finite_array(accuracy, "accuracy", []))
    if not 0 < wanted <= 1:
        raise InputError(f"accuracy must be a fraction from 0 to 1, such as 0.95, not {accuracy}")
    scenario = scenario_of(net, x, noise).shortened()
    model, classes, silent = scenario.noise, classes_of(scenario, labels), scaled(scenario.noise, 0.0)

    def margin(other: NoiseModel) -> float:
        # A hair above, so that an accuracy that is met exactly is not taken for the crossing.
        return accuracy_of(trial(scenario.under(other), _SHOTS), classes) - wanted + 1e-9

    if (best := margin(silent)) < 0:
        raise InputError(f"even without noise the accuracy is {wanted + best:.2%}, below the {wanted:.2%} asked for")
    placement = scenario.step.placement
    signals = placement.scale * (scenario.thinned(64).reaching(scenario.first) + placement.shift)
    power = float(np.mean(signals**2)) or 1.0
    intensities = {}
    for term in TERMS:
        unit = math.sqrt(power) if term == "shot" else power if term.startswith("additive") else 1.0
        with_term = functools.partial(_with_term, silent, term)
        intensities[str(term)] = _largest(margin, with_term, _FIRST_TRY * unit)
    factor = _largest(margin, functools.partial(scaled, model), 1.0, _MOST_STEPS * 3) if sources(model) else math.inf
    return Tolerance(wanted, intensities, factor, model)


def _with_term(noise: NoiseModel, term: str, value: float) -> NoiseModel:
    return noise.replace(**{term: value})


def _largest(
    margin: Callable[[NoiseModel], float],
    model_at: Callable[[float], NoiseModel],
    start: float,
    steps: int = _MOST_STEPS,
) -> float:
    """Where the margin falls through zero. All trials share their draws, so it is a smooth enough function."""
    from scipy.optimize import brentq

    at = functools.cache(lambda log: margin(model_at(start * math.exp(log))))
    rising = at(0.0) > 0
    for count in range(steps if rising else 3 * _MOST_STEPS):
        near, far = (side * (_STEP if rising else -_STEP) for side in (count, count + 1))
        if (at(far) > 0) != rising:
            return start * math.exp(brentq(at, near, far, xtol=0.003))
    return math.inf if rising else 0.0
