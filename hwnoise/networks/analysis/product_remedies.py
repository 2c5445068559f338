"""Remedies for a device that multiplies. Most change how the device is used, and so its model, and not the network."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Hardware, model_of
from hwnoise.core.errors import InputError
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.networks.analysis.remedies.ranking import LEAST_SAMPLES, Ranking, Tried
from hwnoise.networks.analysis.remedies.remedy import Remedy
from hwnoise.networks.analysis.workload import accuracy_of
from hwnoise.networks.network import Network
from hwnoise.networks.outputs import checked_error, checked_labels
from hwnoise.networks.products.scenario import ProductScenario, changed, product_scenario_of
from hwnoise.networks.products.workload import ProductWorkload
from hwnoise.networks.sites.selection import Noise, Picks, select
from hwnoise.networks.training.trainer import DivergedError, train

_MOST_SAMPLES, _MOST_COPIES, _MOST_SHOTS = 2000, 16, 256
_LEAST_GAIN = 1.05  # beyond what a few programmings can show by luck
_ACCURACY_SLACK = 0.003
_RETRAINING_STEPS, _BATCH = 300, 32


class ProductRemedy(Remedy):
    """`shots` readings are averaged, and each weight is written `copies` times. `retrain` changes the network."""

    column_scales: bool = False
    """Scale each output's weights to fill the cells' range."""
    differential: bool = False
    """Give each weight a pair of cells, in place of the offset encoding."""

    def on(self, hardware: Hardware) -> Hardware:
        """The model or the calibration, with the device used in this way."""
        if not isinstance(model := model_of(hardware), MatrixModel):
            return hardware
        fields: dict[str, Any] = {"averages": model.averages * self.shots, "copies": model.copies * self.copies}
        if self.differential and model.encoding == "offset":
            fields |= {"encoding": "differential", "balanced": False}
        return changed(hardware, column_scales=model.column_scales or self.column_scales, **fields)

    def apply(self, *_: Any, **__: Any) -> Network:
        raise InputError("a remedy for products changes the model: use the `network` and the `noise` beside it")

    def __str__(self) -> str:
        own = ["a scale for each column"] * self.column_scales + ["differential pairs"] * self.differential
        return " + ".join(own + [super().__str__()] * (self.shots * self.copies > 1 or self.retrain or not own))


@dataclass(frozen=True)
class ProductTried(Tried):
    noise: Noise | None = field(default=None, repr=False)
    """What to simulate and run `network` with."""


def rank_product_remedies(
    net: Network,
    x: ArrayLike,
    noise: Noise | None,
    labels: ArrayLike | None,
    *,
    max_cost: float,
    analog: Picks,
    standard_error: float | None,
    ranges: str | None,
) -> Ranking:
    """`rank_remedies`, where a device multiplies."""
    whole = product_scenario_of(net, x, noise, analog, ranges=ranges)
    if len(whole.inputs) < LEAST_SAMPLES:
        raise InputError(f"remedies are fitted and judged on different samples, so x needs at least {LEAST_SAMPLES}")
    order = np.random.default_rng(0).permutation(len(whole.inputs))
    judged, fitted = (part[:_MOST_SAMPLES] for part in np.array_split(order, 2))
    classes = None if labels is None else checked_labels(labels, len(order), whole.sizes[-1])[judged]
    inputs, hardware, error = whole.inputs[judged], whole.selection.hardware, checked_error(standard_error)
    clean = whole.net(inputs).reshape(len(inputs), -1)
    by_default = not isinstance(whole.selection.again, Mapping)

    def tried(remedy: ProductRemedy, baseline: ProductTried | None) -> ProductTried | None:
        by_site = {name: remedy.on(each) for name, each in hardware.items()}
        network, given = whole.net, next(iter(by_site.values())) if by_default else by_site
        scenario = ProductScenario(select(network, given), inputs, whole.key, whole.typical)
        channels, shots, work = _needs(scenario)
        cost = work / base_work if baseline else 1.0
        if cost > max_cost:
            return None
        if remedy.retrain:
            if (retrained := _retrained(whole, whole.inputs[fitted], given)) is None:
                return None
            network = retrained
        job = ProductWorkload(product_scenario_of(network, inputs, given) if remedy.retrain else scenario, error)
        found = job.trial(job.models)
        rms_error = math.sqrt(found.squared_errors(clean).mean())
        accuracy = None if classes is None else accuracy_of(found, classes)
        result = ProductTried(remedy, network, rms_error, 1.0, accuracy, channels, shots, cost, False, given)
        if baseline is None:
            return result
        gain = baseline.rms_error / rms_error if rms_error else 1.0
        as_accurate = (accuracy or 0.0) >= (baseline.accuracy or 0.0) - _ACCURACY_SLACK
        visible = baseline.rms_error > 1e-6 * np.ptp(clean)
        return replace(result, gain=gain, recommended=bool(gain > _LEAST_GAIN and as_accurate and visible))

    base_work, baseline = _needs(whole)[2], tried(ProductRemedy(), None)
    assert baseline is not None
    found: dict[Remedy, ProductTried | None] = {}

    def once(remedy: ProductRemedy) -> ProductTried | None:
        return found[remedy] if remedy in found else found.setdefault(remedy, tried(remedy, baseline))

    mixture, merit = ProductRemedy(), 1.0
    for change in _changes([site.matrix for site in whole.selection.products.values()]):
        once(ProductRemedy(**change))
        if (both := once(mixture.replace(**change))) and both.recommended and both.merit > merit:
            mixture, merit = mixture.replace(**change), both.merit
    once(mixture.replace(retrain=True))
    for count in sorted({2, 4, int(max_cost)} - {1}):
        for base in {ProductRemedy(), mixture} if count == 4 else [mixture]:
            once(base.replace(shots=min(count, _MOST_SHOTS)))
            once(base.replace(copies=min(count, _MOST_COPIES)))
    ranked = sorted(filter(None, found.values()), key=lambda each: (not each.recommended, -each.merit))
    ideal = None if classes is None else float(np.mean(clean.argmax(axis=1) == classes))
    return Ranking(baseline, tuple(ranked), ideal, len(clean), tuple(hardware))


def _changes(models: list[MatrixModel]) -> Iterator[dict[str, bool]]:
    if not all(model.column_scales for model in models):
        yield {"column_scales": True}
    if any(model.encoding == "offset" for model in models) and all(model.outputs != 1 for model in models):
        yield {"differential": True}


def _needs(scenario: ProductScenario) -> tuple[int, int, int]:
    """For one sample: the sums that are read, the device's shots, and its work."""
    channels = shots = work = 0
    for index, product in scenario.products.items():
        layout, model = product.layout, product.model
        vectors = scenario.sizes[index + 1] // layout.outputs * len(layout.parts)
        channels, shots = channels + vectors * layout.columns, shots + vectors * layout.across * model.averages
        work += vectors * model.averages * (layout.across * layout.shape[1])
    return channels, shots, work


def _retrained(whole: ProductScenario, inputs: FloatArray, noise: Noise) -> Network | None:
    """Toward the network's own clean outputs. None if that diverges."""
    epochs = min(math.ceil(_RETRAINING_STEPS * _BATCH / len(inputs)), _RETRAINING_STEPS // 3)
    try:
        return train(
            whole.net, inputs, whole.net(inputs), noise, loss="squared_error", epochs=epochs, rng=0, progress=False
        )
    except DivergedError:
        return None
