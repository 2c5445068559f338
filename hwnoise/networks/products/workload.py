"""What the budget, the tolerance, the remedies and the report need of a network with products on a device."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Model
from hwnoise.networks.analysis.workload import NetworkWorkload
from hwnoise.networks.network import Network
from hwnoise.networks.outputs import Distribution, checked_error
from hwnoise.networks.products.predicting import closed_form
from hwnoise.networks.products.sampling import ProductSampling
from hwnoise.networks.products.scenario import ProductScenario, product_scenario_of, takes_products
from hwnoise.networks.scenario import scenario_of
from hwnoise.networks.sites.analog_step import AnalogStep
from hwnoise.networks.sites.selection import Noise, Picks

_TRIAL_S = 0.1  # of one core: an analysis takes up to a hundred trials
_FEWEST_REPEATS, _MOST_REPEATS = 6, 64
_JUDGED_VALUES = 1 << 18


def workload_for(
    net: Network,
    x: ArrayLike,
    noise: Noise | None,
    analog: Picks = None,
    standard_error: float | None = None,
    *,
    ranges: str | None = None,
    age_s: float | None = None,
) -> Any:
    """A `ProductWorkload` if any model multiplies, and else a `NetworkWorkload`."""
    error = checked_error(standard_error)
    if takes_products(noise, analog, age_s=age_s):
        return ProductWorkload(product_scenario_of(net, x, noise, analog, ranges=ranges, age_s=age_s), error)
    return NetworkWorkload(scenario_of(net, x, noise, analog, ranges=ranges), error)


class ProductWorkload:
    """A `Workload` in which each shot has a fresh programming, and each model gets the ranges that suit it."""

    def __init__(self, scenario: ProductScenario, standard_error: float | None = None) -> None:
        self.scenario, self.models = scenario, scenario.models
        self._repeats = min(max(round(_TRIAL_S / scenario.seconds), _FEWEST_REPEATS), _MOST_REPEATS)
        if standard_error is not None:
            self._repeats = max(self._repeats, math.ceil(0.25 / standard_error**2 / len(scenario.inputs)))

    def clean_outputs(self) -> FloatArray:
        return self.scenario.clean_outputs()

    def trial(self, models: Mapping[str, Model], *, anew: bool = False) -> Distribution:
        scenario = self.scenario.under(models)

        def sampled() -> Distribution:
            noisy = any(model.terms for model in models.values())
            return ProductSampling(scenario).run(self._repeats if noisy else 2)

        if (found := closed_form(scenario)) is None:
            return sampled()
        mean, variance, clipped, exact = found
        return Distribution(mean, variance, lambda: sampled().votes(), "exact" if exact else "moments", clipped)

    def site(self, name: str, values: int) -> tuple[AnalogStep, FloatArray]:
        """Only for a site with a `NoiseModel`."""
        scenario = self.scenario
        index = next(index for index, site in scenario.selection.sites.items() if site.name == name)
        reaching = scenario.thinned(max(1, values // scenario.sizes[index])).reaching(index)
        return scenario.steps[index], reaching.reshape(len(reaching), -1)

    def product_error(self, name: str) -> tuple[float, float]:
        """The range of one product's clean outputs, and their mean squared error when it alone is analog."""
        scenario = self.scenario
        index = next(index for index, site in scenario.selection.products.items() if site.name == name)
        batch = scenario.thinned(max(1, _JUDGED_VALUES // max(scenario.sizes[index : index + 2]))).reaching(index)
        layer, chips = scenario.net.layers[index], (scenario.products[index].programmed(n, float) for n in range(4))
        clean = layer.forward(batch)
        errors = [np.mean((chip.forward(layer, batch, 0)[0] - clean) ** 2) for chip in chips]
        return float(np.ptp(clean)), float(np.mean(errors))
