"""The noise budget: what each source and each analog layer does alone, and what they only do together."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray
from hwnoise.core.display import Grid, Tabulated
from hwnoise.core.noise.model import NoiseModel
from hwnoise.networks.analysis.workload import NetworkWorkload, Workload, accuracy_of, scaled
from hwnoise.networks.network import Network
from hwnoise.networks.outputs import Distribution, checked_error, checked_labels
from hwnoise.networks.scenario import scenario_of
from hwnoise.networks.sites.selection import Noise, Picks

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

    @property
    def sites(self) -> tuple[str, ...]:
        return tuple(self.layers)[:-1]

    def tables(self) -> list[Grid]:
        def rows(shares: dict[str, Share]) -> list[list[str]]:
            return [
                self._row(name.replace("_", " ") if shares is self.sources else name, share)
                for name, share in (*shares.items(), ("total", self.total))
            ]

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
        return [name, f"{variance:.3g}", f"{fraction:z.1%}", *lost]


def noise_budget(
    net: Network,
    x: ArrayLike,
    noise: Noise | None = None,
    labels: ArrayLike | None = None,
    *,
    analog: Picks = None,
    standard_error: float | None = None,
) -> Budget:
    """Each source's and each analog layer's share of the outputs' variance and, with labels, of the lost accuracy.

    The source "limits" is what clipping and quantization add. Totals whose split is unknown count as uncorrelated.
    """
    return budget_of(NetworkWorkload(scenario_of(net, x, noise, analog), checked_error(standard_error)), labels)


def budget_of(job: Workload, labels: ArrayLike | None) -> Budget:
    clean, models = job.clean_outputs(), job.models
    classes = None if labels is None else checked_labels(labels, *clean.shape)
    ideal = 0.0 if classes is None else float(np.mean(clean.argmax(axis=1) == classes))

    def effect(others: Mapping[str, NoiseModel]) -> FloatArray:
        return harm(job.trial(others))

    def harm(found: Distribution) -> FloatArray:
        return np.array(
            [found.known_variance().mean(), 0.0 if classes is None else ideal - accuracy_of(found, classes)]
        )

    def shares(parts: Mapping[str, FloatArray]) -> dict[str, Share]:
        parts = {**parts, "interactions": total - sum(parts.values())}
        return {name: share(part) for name, part in parts.items()}

    def share(part: FloatArray) -> Share:
        return Share(float(part[0]), None if classes is None else float(part[1]))

    everything = job.trial(models)
    total = harm(everything)
    unlimited = {name: model.without_limits() for name, model in models.items()}
    silent, limited = effect(scaled(unlimited, 0.0)), unlimited != models
    terms = dict.fromkeys(term.name for model in models.values() for term in model.terms)
    by_source: dict[str, FloatArray] = {name: effect(scaled(unlimited, {name: 1.0})) - silent for name in terms}
    if limited or everything.clipped:
        by_source["limits"] = silent + (total - effect(unlimited) if limited else 0.0)
    by_layer = {name: effect({name: model}) if len(models) > 1 else total for name, model in models.items()}
    bits = {name: _site_bits(job, name) for name in models}
    bits["outputs"] = _bits(float(np.ptp(clean)), float(everything.squared_errors(clean).mean()))
    return Budget(share(total), shares(by_source), shares(by_layer), bits, everything.method == "exact")


def _site_bits(job: Workload, name: str) -> float | None:
    step, clean = job.site(name, _BITS_VALUES)
    repeats = max(1, _BITS_VALUES // clean.size)
    errors = step.forward(clean, 0, repeats=repeats).outputs - np.repeat(clean, repeats, axis=0)
    return _bits(float(np.ptp(step.placement.range or clean)), float(np.mean(errors**2)))


def _bits(full_scale: float, squared_error: float) -> float | None:
    if not full_scale or squared_error <= (1e-14 * full_scale) ** 2:
        return None
    return math.log2(full_scale / math.sqrt(12 * squared_error))
