"""The noise budget: what each source and each analog layer does alone, and what they only do together."""

import math
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.display import Grid, Tabulated
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.patience import patient_bar
from hwnoise.networks.analysis.workload import Workload, accuracy_of, scaled
from hwnoise.networks.modules import for_modules, is_module
from hwnoise.networks.outputs import Distribution, checked_labels
from hwnoise.networks.products.scenario import takes_products
from hwnoise.networks.products.workload import ProductWorkload, workload_for
from hwnoise.networks.sites.selection import Noise, Picks
from hwnoise.networks.uncertainty import Models

_BITS_VALUES = 1 << 18


@dataclass(frozen=True)
class Share:
    variance: float | None
    """Of the outputs, as the mean over samples and outputs. None for a layer of a costly PyTorch model."""
    lost_accuracy: float | None
    """As a fraction of the samples. None without labels."""
    squared_error: float
    """Against the clean outputs, as the mean over samples and outputs. Unlike the variance, it counts clipping."""
    metric_change: float | None = None
    """The user's metric, less its value without noise."""

    def __add__(self, other: "Share") -> "Share":
        return self._with(other, 1)

    def __sub__(self, other: "Share") -> "Share":
        return self._with(other, -1)

    def _with(self, other: "Share", sign: int) -> "Share":
        pairs = zip(astuple(self), astuple(other), strict=True)
        parts: list[Any] = [None if ours is None or theirs is None else ours + sign * theirs for ours, theirs in pairs]
        return Share(*parts)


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

    @property
    def ranking(self) -> tuple[str, ...]:
        """The layers by their squared error, the worst first."""
        return tuple(sorted(self.sites, key=lambda name: -self.layers[name].squared_error))

    def tables(self) -> list[Grid]:
        total = self.total
        header = ["Squared error", "Share", "Variance"]
        header += ["Points lost"] * (total.lost_accuracy is not None) + ["Metric"] * (total.metric_change is not None)
        sources = [
            self._row(name.replace("_", " "), share) for name, share in (*self.sources.items(), ("total", total))
        ]
        tables = [Grid("Noise budget: each source alone.", ["Source", *header], sources)]
        if len(self.sites) > 1:
            layers = [self._row(name, self.layers[name]) for name in (*self.ranking, "interactions")]
            caption = "Noise budget: each analog layer alone, the worst first."
            tables.append(Grid(caption, ["Layer", *header], [*layers, self._row("total", total)]))
        bits = [[name, "no error" if value is None else f"{value:.1f}"] for name, value in self.effective_bits.items()]
        return [*tables, Grid("The ideal converter that would err as much.", ["Where", "Effective bits"], bits)]

    def _row(self, name: str, share: Share) -> list[str]:
        total = self.total

        def size(value: float | None) -> str:
            return "" if value is None else f"{value if abs(value) > 1e-9 * total.squared_error else 0.0:.3g}"

        fraction = share.squared_error / total.squared_error if total.squared_error else 0.0
        cells = [name, size(share.squared_error), f"{fraction:z.1%}", size(share.variance)]
        if total.lost_accuracy is not None:
            cells.append("" if share.lost_accuracy is None else f"{100 * share.lost_accuracy:z.2f}")
        if total.metric_change is not None:
            cells.append("" if share.metric_change is None else f"{share.metric_change:+z.3g}")
        return cells


def noise_budget(
    net: Any,
    x: Any,
    noise: Noise | None = None,
    labels: ArrayLike | None = None,
    *,
    analog: Picks = None,
    standard_error: float | None = None,
    metric: Callable[..., Any] | None = None,
    ranges: Any = None,
    age_s: float | None = None,
    progress: bool | None = None,
) -> Budget:
    """Each source's and each analog layer's share of the outputs' error and, with labels, of the lost accuracy.

    The source "limits" is what clipping and quantization add. Totals whose split is unknown count as uncorrelated.

    Parameters
    ----------
    net, x
        A `Network` and its inputs; or a PyTorch module and a tensor, a dict or a DataLoader.
    noise
        A `NoiseModel`, a `MatrixModel` or a `Calibration`; or a dictionary of them, by site.
    labels
        One class for each sample.
    analog
        The sites, by name, glob, class or index.
    standard_error
        Of each accuracy, as a fraction. By default the cost of the network sets it.
    metric
        For a PyTorch module: a function of its outputs and the batch, whose change each share then holds.
    ranges
        How activations fill the device's span: see `place`, or `hwnoise.torch.insert`.
    age_s
        For a device that multiplies: the time since its weights were written.
    progress
        Whether to show a bar. By default a long job does so in a terminal or a notebook.

    Examples
    --------
    >>> import hwnoise as hn
    >>> net = hn.Network([hn.Analog(name="first"), hn.Dense(3 * np.eye(2)), hn.Analog(name="second")])
    >>> budget = hn.noise_budget(net, [[1.0, 2.0]], hn.NoiseModel(additive_uncorrelated=0.005))
    >>> budget.ranking, round(budget.layers["first"].squared_error, 2)
    (('first', 'second'), 0.09)
    """
    if is_module(net):
        options = {"metric": metric, "ranges": ranges, "age_s": age_s, "progress": progress}
        found = for_modules().noise_budget(
            net, x, noise, labels, analog=analog, standard_error=standard_error, **options
        )
        return cast(Budget, found)
    takes_products(noise, analog, metric)
    return budget_of(workload_for(net, x, noise, analog, standard_error, ranges=ranges, age_s=age_s), labels, progress)


def budget_of(job: Workload, labels: ArrayLike | None, progress: bool | None = None) -> Budget:
    clean, models = job.clean_outputs(), job.models
    classes = None if labels is None else checked_labels(labels, *clean.shape)
    ideal = 0.0 if classes is None else float(np.mean(clean.argmax(axis=1) == classes))

    def harm(found: Distribution) -> Share:
        lost = None if classes is None else ideal - accuracy_of(found, classes)
        advance(1)
        return Share(float(found.known_variance().mean()), lost, float(found.squared_errors(clean).mean()))

    with patient_bar("Noise budget", trials_for_sources(models) + len(models), progress) as advance:
        total = harm(everything := job.trial(models))
        sources = by_source(models, lambda others: harm(job.trial(others)), total, clips=bool(everything.clipped))
        layers = {name: harm(job.trial({name: model})) if len(models) > 1 else total for name, model in models.items()}
    bits = {name: effective_bits(*_site_error(job, name)) for name in models}
    bits["outputs"] = effective_bits(float(np.ptp(clean)), total.squared_error)
    return Budget(total, sources, with_interactions(layers, total), bits, everything.method == "exact")


def _source_names(models: Models) -> tuple[list[str], list[str]]:
    """The terms, and the limits of devices that multiply."""
    terms = (term.name for model in models.values() for term in model.terms)
    limits = (name for model in models.values() if isinstance(model, MatrixModel) for name in model.limits)
    return list(dict.fromkeys(terms)), list(dict.fromkeys(limits))


def trials_for_sources(models: Models) -> int:
    return 2 + sum(map(len, _source_names(models)))


def by_source(models: Models, effect: Callable[[Models], Share], total: Share, *, clips: bool) -> dict[str, Share]:
    def keeping(limit: str) -> Models:
        return {
            name: model.without_limits([limit]) if isinstance(model, MatrixModel) else unlimited[name]
            for name, model in models.items()
        }

    unlimited, (terms, limits) = {name: model.without_limits() for name, model in models.items()}, _source_names(models)
    silent, alone = effect(scaled(unlimited, 0.0)), len(terms) == 1 and unlimited == models
    found = {name: (total if alone else effect(scaled(unlimited, {name: 1.0}))) - silent for name in terms}
    found |= {name: effect(scaled(keeping(name), 0.0)) - silent for name in limits}
    detectors = {name: unlimited[name] if isinstance(model, MatrixModel) else model for name, model in models.items()}
    if detectors != unlimited:
        found["limits"] = silent + (total if detectors == models else effect(detectors)) - effect(unlimited)
    elif clips:
        found["limits"] = silent
    return with_interactions(found, total)


def with_interactions(shares: dict[str, Share], total: Share) -> dict[str, Share]:
    return {**shares, "interactions": total - sum(shares.values(), Share(0.0, 0.0, 0.0, 0.0))}


def _site_error(job: Workload, name: str) -> tuple[float, float]:
    """A site's full scale, and its own mean squared error."""
    if isinstance(job, ProductWorkload) and isinstance(job.models[name], MatrixModel):
        return job.product_error(name)
    step, reaching = job.site(name, _BITS_VALUES)
    repeats, wanted = max(1, _BITS_VALUES // reaching.size), step.intended(reaching)
    errors = step.forward(reaching, 0, repeats=repeats).outputs - np.repeat(wanted, repeats, axis=0)
    return float(np.ptp(step.placement.range or wanted)), float(np.mean(errors**2))


def effective_bits(full_scale: float, squared_error: float) -> float | None:
    if not full_scale or squared_error <= (1e-14 * full_scale) ** 2:
        return None
    return math.log2(full_scale / math.sqrt(12 * squared_error))
