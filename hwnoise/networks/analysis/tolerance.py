"""The inverse question: how strong may the noise be, if the network is to keep an accuracy?"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import finite_array
from hwnoise.core.calibration import Model
from hwnoise.core.display import Grid, Tabulated
from hwnoise.core.errors import InputError
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.noise.model import TERMS
from hwnoise.networks.analysis.crossing import MOST_STEPS, largest
from hwnoise.networks.analysis.product_limits import product_limits, product_rows
from hwnoise.networks.analysis.workload import Workload, accuracy_of
from hwnoise.networks.modules import for_modules, is_module
from hwnoise.networks.network import Network
from hwnoise.networks.outputs import checked_labels
from hwnoise.networks.products.scenario import takes_products
from hwnoise.networks.products.workload import workload_for
from hwnoise.networks.sites.selection import Noise, Picks

Models = Mapping[str, Any]
_FIRST_TRY = 0.01  # of the signal's mean square


@dataclass(frozen=True, repr=False)
class Tolerance(Tabulated):
    """The strongest noise that keeps `accuracy`. Infinity: the network stands even noise far above its signals."""

    accuracy: float
    intensities: dict[str, float]
    """The largest value of each of the five terms, with all other noise off, in the units of the model.
    Empty for a device that multiplies."""
    factor: float
    """The largest factor on the variance of all of the model's noise at once."""
    noise: Model
    """Of the first site."""
    sites: tuple[str, ...] = ()
    score: str = "accuracy"
    """What `accuracy` is a value of."""
    limits: dict[str, float | None] = field(default_factory=dict)
    """For a device that multiplies, how far each field may go while the others stay as they are: the fewest
    `input_bits`, `weight_bits`, `output_bits`, `photons_per_multiply` and `joules_per_multiply`, and the largest
    `programming_sd`, `read_sd` and `age_s`. None where no value will do, since the rest errs too much."""

    def tables(self) -> list[Grid]:
        def shown(value: float) -> str:
            return f"{value:.3g}" if math.isfinite(value) else "any"

        rows = [
            [term.replace("_", " "), shown(most), shown(getattr(self.noise, term))]
            for term, most in self.intensities.items()
        ]
        kept = f"{100 * self.accuracy:.4g}% {self.score}"
        kept = kept if self.score in ("accuracy", "agreement") else f"the metric at {self.accuracy:.4g}"
        if isinstance(self.noise, MatrixModel):
            rows = [
                *product_rows(self.limits, self.noise),
                ["factor on all noise", f"at most {shown(self.factor)}", "1"],
            ]
            return [Grid(f"What keeps {kept}, changing one setting at a time.", ["Setting", "Needs", "Now"], rows)]
        rows.append(["factor on all of the noise", shown(self.factor), "1"])
        return [Grid(f"The strongest noise that keeps {kept}, one term at a time.", ["Term", "At most", "Now"], rows)]


def noise_tolerance(
    net: "Network | Any",
    x: "ArrayLike | Any",
    noise: Noise | None,
    labels: "ArrayLike | Any",
    accuracy: float,
    *,
    analog: Picks = None,
    age_s: float | None = None,
    ranges: str | None = None,
    metric: Callable[..., Any] | None = None,
    standard_error: float | None = None,
) -> Tolerance:
    """The largest D of each kind that keeps an accuracy; or for products the fewest bits and photons, and the like.

    Parameters
    ----------
    net, x, analog, age_s, ranges, metric
        As for `simulate`.
    noise
        The device, which gives the span, the tiles and the limits. With `NoiseModel()`, D acts on the activations as
        they are.
    labels
        A class number for each sample.
    accuracy
        The fraction to keep.
    standard_error
        Of the accuracy in each trial. By default the trials' cost sets it.

    Examples
    --------
    >>> import hwnoise as hn
    >>> net, x = hn.Network([hn.Dense([[1.0, 0.0], [0.0, 1.0]])]), [[1.0, 0.9], [0.9, 1.0]]
    >>> hn.noise_tolerance(net, x, hn.MatrixModel(), [0, 1], 0.99, ranges="min_max").limits["input_bits"]
    3
    """
    options: dict[str, Any] = {"ranges": ranges, "age_s": age_s, "analog": analog, "standard_error": standard_error}
    if is_module(net):
        return for_modules().noise_tolerance(net, x, noise, labels, accuracy, metric=metric, **options)  # type: ignore[no-any-return]
    takes_products(noise, analog, metric)
    return tolerance_of(workload_for(net, x, noise, **options), labels, accuracy)


def tolerance_of(job: Workload, labels: ArrayLike, accuracy: float) -> Tolerance:
    wanted = float(finite_array(accuracy, "accuracy", []))
    if not 0 < wanted <= 1:
        raise InputError(f"accuracy must be a fraction from 0 to 1, such as 0.95, not {accuracy}")
    classes = checked_labels(labels, *job.clean_outputs().shape)

    def margin(others: Models) -> float:
        # A hair above, so that an accuracy that is met exactly is not taken for the crossing.
        return accuracy_of(job.trial(others, anew=True), classes) - wanted + 1e-9

    flawless = {
        name: model.without_limits() if isinstance(model, MatrixModel) else model
        for name, model in _scaled(job.models, 0.0).items()
    }
    if (best := margin(flawless)) < 0:
        raise InputError(f"even without noise the accuracy is {wanted + best:.2%}, below the {wanted:.2%} asked for")
    return limits_of(job, margin, wanted)


def limits_of(job: Workload, margin: Callable[[Models], float], wanted: float) -> Tolerance:
    """For any score: `margin` is by how much it beats `wanted` under some models."""
    models: Models = job.models
    factor = 0.0
    if margin(silent := _scaled(models, 0.0)) > 0:
        noisy = any(model.terms for model in models.values())
        factor = largest(lambda value: margin(_scaled(models, value)), 1.0, MOST_STEPS * 3) if noisy else math.inf
    if products := [model for model in models.values() if isinstance(model, MatrixModel)]:
        return Tolerance(wanted, {}, factor, products[0], tuple(models), limits=product_limits(models, margin))

    def with_term(term: str, value: float) -> float:
        return margin({name: model.replace(**{term: value}) for name, model in silent.items()})

    step, reaching = job.site(next(iter(models)), 1 << 16)
    signals = step.placement.scale * (step.intended(reaching) + step.placement.shift)
    power = float(np.mean(signals**2)) or 1.0
    intensities = {}
    for term in TERMS:
        unit = math.sqrt(power) if term == "shot" else power if term.startswith("additive") else 1.0
        intensities[str(term)] = largest(functools.partial(with_term, term), _FIRST_TRY * unit)
    return Tolerance(wanted, intensities, factor, next(iter(models.values())), tuple(models))


def _scaled(models: Models, factor: float) -> Models:
    return {name: model.scaled(factor) for name, model in models.items()}
