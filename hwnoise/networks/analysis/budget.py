"""The noise budget: what each source and each analog layer does alone, and what they only do together."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Calibration
from hwnoise.core.display import Grid, Tabulated
from hwnoise.core.noise.model import NoiseModel
from hwnoise.networks.analysis.common_draws import accuracy_of, classes_of, trial
from hwnoise.networks.network import Network
from hwnoise.networks.outputs import Distribution
from hwnoise.networks.prediction.predicting import scenario_of
from hwnoise.networks.scenario import Scenario
from hwnoise.networks.sites.averaging import scaled, sources

_SHOTS = 1 << 17
_BITS_VALUES = 1 << 18


@dataclass(frozen=True)
class Share:
    variance: float
    """Of the outputs, as the mean over samples and outputs."""
    lost_accuracy: float | None
    """As a fraction of the samples. None without labels."""


@dataclass(frozen=True, repr=False)
class Budget(Tabulated):
    """The shares of `sources` add up to `total`, and so do those of `layers`. Each ends with "interactions"."""

    total: Share
    sources: dict[str, Share]
    layers: dict[str, Share]
    effective_bits: dict[str, float | None]
    """Of each analog layer, and of the outputs: log2(range / (√12 · rms error)). None where there is no error."""
    exact: bool
    """Whether the variances are the closed form. If not, "interactions" may also hold their error."""

    def tables(self) -> list[Grid]:
        def rows(shares: dict[str, Share]) -> list[list[str]]:
            return [self._row(name, share) for name, share in (*shares.items(), ("total", self.total))]

        header = ["Variance", "Share", *(["Points lost"] if self.total.lost_accuracy is not None else [])]
        bits = [[name, "no error" if value is None else f"{value:.1f}"] for name, value in self.effective_bits.items()]
        tables = [Grid("Noise budget: each source alone.", ["Source", *header], rows(self.sources))]
        if len(self.layers) > 2:
            tables.append(Grid("Noise budget: each analog layer alone.", ["Layer", *header], rows(self.layers)))
        return [*tables, Grid("The ideal converter that would err as much.", ["Where", "Effective bits"], bits)]

    def _row(self, name: str, share: Share) -> list[str]:
        fraction = share.variance / self.total.variance if self.total.variance else 0.0
        variance = share.variance if abs(fraction) > 1e-9 else 0.0
        lost = [] if share.lost_accuracy is None else [f"{100 * share.lost_accuracy:z.2f}"]
        return [name.replace("_", " "), f"{variance:.3g}", f"{fraction:z.1%}", *lost]


def noise_budget(
    net: Network, x: ArrayLike, noise: NoiseModel | Calibration, labels: ArrayLike | None = None
) -> Budget:
    """Each source's and each analog layer's share of the outputs' variance and, with labels, of the lost accuracy.

    The source "limits" is what clipping and quantization add. Totals whose split is unknown count as uncorrelated.
    """
    whole = scenario_of(net, x, noise)
    scenario, model = whole.shortened(), whole.noise
    classes = None if labels is None else classes_of(scenario, labels)
    clean = scenario.clean_outputs()
    ideal = 0.0 if classes is None else float(np.mean(clean.argmax(axis=1) == classes))

    def effect(job: Scenario) -> FloatArray:
        return harm(trial(job, _SHOTS))

    def harm(found: Distribution) -> FloatArray:
        return np.array(
            [found.known_variance().mean(), 0.0 if classes is None else ideal - accuracy_of(found, classes)]
        )

    def shares(parts: Mapping[str, FloatArray]) -> dict[str, Share]:
        parts = {**parts, "interactions": total - sum(parts.values())}
        return {name: share(part) for name, part in parts.items()}

    def share(part: FloatArray) -> Share:
        return Share(float(part[0]), None if classes is None else float(part[1]))

    everything = trial(scenario, _SHOTS)
    total = harm(everything)
    unlimited = model.replace(clip=None, adc_bits=None)
    silent = effect(scenario.under(scaled(unlimited, 0.0)))
    by_source: dict[str, FloatArray] = {
        name: effect(scenario.under(scaled(unlimited, {name: 1.0}))) - silent for name in sources(model)
    }
    if model.clip or everything.clipped:
        by_source["limits"] = silent + (total - effect(scenario.under(unlimited)) if model.clip else 0.0)
    names = {index: f"layer {own}" for index, own in zip(scenario.steps, whole.steps, strict=True)}
    by_layer = {name: effect(_alone(scenario, index)) if len(names) > 1 else total for index, name in names.items()}
    bits = {name: _layer_bits(scenario, index) for index, name in names.items()}
    bits["outputs"] = _bits(float(np.ptp(clean)), float(everything.squared_errors(clean).mean()))
    return Budget(share(total), shares(by_source), shares(by_layer), bits, everything.method == "exact")


def _alone(scenario: Scenario, index: int) -> Scenario:
    kept = (layer for at, layer in enumerate(scenario.net.layers) if at == index or at not in scenario.steps)
    return Scenario(Network(kept), scenario.inputs, scenario.noise, scenario.key)


def _layer_bits(scenario: Scenario, index: int) -> float | None:
    step = scenario.steps[index]
    rows = max(1, _BITS_VALUES // step.placement.neurons)
    clean = scenario.thinned(rows).reaching(index)
    repeats = max(1, rows // len(clean))
    errors = step.forward(clean, 0, repeats=repeats).outputs - np.repeat(clean, repeats, axis=0)
    return _bits(float(np.ptp(step.placement.range or clean)), float(np.mean(errors**2)))


def _bits(full_scale: float, squared_error: float) -> float | None:
    if not full_scale or squared_error <= (1e-14 * full_scale) ** 2:
        return None
    return math.log2(full_scale / math.sqrt(12 * squared_error))
