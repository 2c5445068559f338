"""The inverse question: how strong may the noise be, if the network is to keep an accuracy?"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import finite_array
from hwnoise.core.display import Grid, Tabulated
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import TERMS, NoiseModel
from hwnoise.networks.analysis.workload import NetworkWorkload, Workload, accuracy_of, scaled
from hwnoise.networks.network import Network
from hwnoise.networks.outputs import checked_error, checked_labels
from hwnoise.networks.scenario import scenario_of
from hwnoise.networks.sites.selection import Noise, Picks

Models = Mapping[str, NoiseModel]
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
    """Of the first site."""
    sites: tuple[str, ...] = ()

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
    net: Network,
    x: ArrayLike,
    noise: Noise | None,
    labels: ArrayLike,
    accuracy: float,
    *,
    analog: Picks = None,
    standard_error: float | None = None,
) -> Tolerance:
    """The largest D of each kind that keeps `accuracy`, a fraction, on the device that `noise` describes.

    The device gives the span, the tiles and the limits. With `NoiseModel()`, D acts on the activations as they are.
    """
    job = NetworkWorkload(scenario_of(net, x, noise, analog), checked_error(standard_error))
    return tolerance_of(job, labels, accuracy)


def tolerance_of(job: Workload, labels: ArrayLike, accuracy: float) -> Tolerance:
    wanted = float(finite_array(accuracy, "accuracy", []))
    if not 0 < wanted <= 1:
        raise InputError(f"accuracy must be a fraction from 0 to 1, such as 0.95, not {accuracy}")
    models, classes, silent = job.models, checked_labels(labels, *job.clean_outputs().shape), scaled(job.models, 0.0)

    def margin(others: Models) -> float:
        # A hair above, so that an accuracy that is met exactly is not taken for the crossing.
        return accuracy_of(job.trial(others), classes) - wanted + 1e-9

    if (best := margin(silent)) < 0:
        raise InputError(f"even without noise the accuracy is {wanted + best:.2%}, below the {wanted:.2%} asked for")
    step, reaching = job.site(next(iter(models)), 1 << 16)
    signals = step.placement.scale * (reaching + step.placement.shift)
    power = float(np.mean(signals**2)) or 1.0
    intensities = {}
    for term in TERMS:
        unit = math.sqrt(power) if term == "shot" else power if term.startswith("additive") else 1.0
        with_term = functools.partial(_with_term, silent, term)
        intensities[str(term)] = _largest(margin, with_term, _FIRST_TRY * unit)
    noisy = any(model.terms for model in models.values())
    factor = _largest(margin, functools.partial(scaled, models), 1.0, _MOST_STEPS * 3) if noisy else math.inf
    return Tolerance(wanted, intensities, factor, next(iter(models.values())), tuple(models))


def _with_term(models: Models, term: str, value: float) -> Models:
    return {name: model.replace(**{term: value}) for name, model in models.items()}


def _largest(
    margin: Callable[[Models], float],
    model_at: Callable[[float], Models],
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
            return start * math.exp(brentq(at, near, far, xtol=0.02))
    return math.inf if rising else 0.0
