"""Tries remedies and their mixtures, and ranks them by what they gain for what they cost."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, IntArray, finite_array, generator
from hwnoise.core.display import Grid, Tabulated
from hwnoise.core.errors import InputError
from hwnoise.networks.analysis.remedies.assignment import channel_errors
from hwnoise.networks.analysis.remedies.remedy import Remedy
from hwnoise.networks.analysis.workload import NetworkWorkload, accuracy_of
from hwnoise.networks.layers.base import MAX_SHOTS
from hwnoise.networks.modules import for_modules, is_module
from hwnoise.networks.network import Network
from hwnoise.networks.outputs import checked_error, checked_labels
from hwnoise.networks.products.scenario import takes_products
from hwnoise.networks.scenario import Scenario, scenario_of
from hwnoise.networks.sites.selection import Noise, Picks
from hwnoise.networks.training.trainer import DivergedError
from hwnoise.networks.uncertainty import Variants

LEAST_SAMPLES, _MOST_SAMPLES = 8, 10_000
_LEAST_GAIN = 1.02
_ACCURACY_SLACK = 0.001  # what sampling and the luck of the samples can move
_STANDARD_ERRORS = 3
_MOST_COPIES = 16


@dataclass(frozen=True)
class Tried:
    """A remedy, and what it should do on samples that it was not fitted on."""

    remedy: Remedy
    network: Network = field(repr=False)
    rms_error: float
    """Of one result, against the original network's clean outputs."""
    gain: float
    """The rms error without the remedy, over that with it."""
    accuracy: float | None
    channels: int
    """The values that go through the device for one sample."""
    shots: int
    """The device's readings for one sample."""
    cost: float
    """Readings, over those without the remedy. For a model with no channel count, channels times readings."""
    recommended: bool

    @property
    def merit(self) -> float:
        """Gain over √cost. Averaging white noise has a merit of 1."""
        return self.gain / math.sqrt(self.cost)


@dataclass(frozen=True, repr=False)
class Ranking(Tabulated):
    baseline: Tried
    remedies: tuple[Tried, ...]
    """The recommended ones first, each by falling merit."""
    clean_accuracy: float | None
    samples: int
    """How many samples the figures are for."""
    sites: tuple[str, ...] = ()

    def best(self, max_cost: float = math.inf) -> Tried:
        """The recommended remedy with the least error within this cost; or `baseline`, if none helps."""
        fitting = (tried for tried in self.remedies if tried.recommended and tried.cost <= max_cost)
        return max(fitting, key=lambda tried: tried.gain, default=self.baseline)

    def tables(self) -> list[Grid]:
        def row(rank: str, tried: Tried) -> list[str]:
            accuracy = [] if tried.accuracy is None else [f"{tried.accuracy:.2%}"]
            costs = [f"{tried.channels:,}", f"{tried.shots:,}", f"{tried.merit:.2f}"]
            verdict = "" if tried is self.baseline else "yes" if tried.recommended else "no"
            return [
                f"{rank}{tried.remedy}",
                f"{tried.rms_error:.3g}",
                f"{tried.gain:.2f}",
                *accuracy,
                *costs,
                verdict,
            ]

        known = self.clean_accuracy is not None
        header = ["Remedy", "Rms error", "Gain", *["Accuracy"] * known, "Channels", "Readings", "Merit", "Advised"]
        rows = [row("", self.baseline), *(row(f"#{rank}: ", tried) for rank, tried in enumerate(self.remedies, 1))]
        clean = f" Without noise the accuracy there is {self.clean_accuracy:.2%}." if known else ""
        return [Grid(f"Remedies by merit (gain / √cost), on {self.samples:,} held-out samples.{clean}", header, rows)]


def rank_remedies(
    net: Network,
    x: ArrayLike,
    noise: Noise | None = None,
    labels: ArrayLike | None = None,
    *,
    max_cost: float = 8,
    analog: Picks = None,
    standard_error: float | None = None,
    metric: Any = None,
    ranges: Any = None,
) -> Ranking:
    """Each remedy that suits the noise, and good mixtures, up to `max_cost` times the device's present work.

    Remedies are fitted on one half of `x` and judged on the other. One is recommended only if it lowers the error
    beyond doubt and does not lower the accuracy; where the noise's split is unknown, under each of its extremes.

    Parameters
    ----------
    net, x, noise, labels, analog, standard_error, metric, ranges
        As for `noise_budget`.
    max_cost
        The most readings that a remedy may take, over those without it.

    Examples
    --------
    >>> import numpy as np, hwnoise as hn
    >>> weights, x = np.random.default_rng(0).normal(size=(2, 16, 16))
    >>> net = hn.Network([hn.Dense(weights), hn.Tanh(), hn.Analog(), hn.Dense(weights)])
    >>> hn.rank_remedies(net, x, hn.NoiseModel(additive_correlated=1e-3)).best().gain > 2
    True
    """
    if not 1 <= (most := float(finite_array(max_cost, "max_cost", []))) <= MAX_SHOTS:
        raise InputError(f"max_cost must be from 1, for no extra work, to {MAX_SHOTS:,}, not {max_cost}")
    if is_module(net):
        options = {"analog": analog, "standard_error": standard_error, "metric": metric, "ranges": ranges}
        return cast(Ranking, for_modules().rank_remedies(net, x, noise, labels, max_cost=max_cost, **options))
    if takes_products(noise, analog, metric):
        from hwnoise.networks.analysis.product_remedies import rank_product_remedies

        return rank_product_remedies(
            net, x, noise, labels, max_cost=most, analog=analog, standard_error=standard_error, ranges=ranges
        )
    scenario = scenario_of(net, x, noise, analog, ranges=ranges)
    if len(scenario.inputs) < LEAST_SAMPLES:
        raise InputError(f"remedies are fitted and judged on different samples, so x needs at least {LEAST_SAMPLES}")
    classes = None if labels is None else checked_labels(labels, len(scenario.inputs), scenario.sizes[-1])
    judge = _Judge(scenario, classes, most, checked_error(standard_error))

    mixture = judge.baseline
    for change in _cheap_changes(scenario, most):
        judge.tried(Remedy(**change))
        both = judge.tried(mixture.remedy.replace(**change))
        if both and both.recommended and both.merit > _LEAST_GAIN * mixture.merit:
            mixture = both
    for base in (Remedy(), mixture.remedy):
        judge.tried(base.replace(retrain=True))
    for alone in judge.repetitions(Remedy(), min(4.0, most)):
        judge.tried(alone)
    for cost in sorted({1.0, min(2.0, most), min(4.0, most), most}):
        judge.keep_best(list(judge.repetitions(mixture.remedy, cost)))
    ranked = sorted(judge.kept(), key=lambda tried: (not tried.recommended, -tried.merit))
    return Ranking(judge.baseline, tuple(ranked), judge.clean_accuracy, len(judge.clean), tuple(scenario.models))


def _cheap_changes(scenario: Scenario, max_cost: float) -> Iterator[dict[str, int]]:
    """The remedies that need few further channels or none, as far as they suit the noise."""
    noise, placement = scenario.sites[scenario.first].model, scenario.step.placement
    if scenario.step.physical:
        return
    if noise.width:
        errors = np.sort(channel_errors(noise, placement.range, scenario.thinned(256).reaching(scenario.first)))
        kept = np.arange(1, noise.width + 1)
        tiles = np.ceil(placement.neurons / kept)
        merits = (tiles <= max_cost * placement.tiles) / ((np.cumsum(errors) / kept + 1e-300) * tiles)
        if avoid := int(np.argmax(merits[::-1] > (1 - 1e-6) * merits.max())):
            yield {"avoid": avoid}
    if noise.span:
        yield {"stretch": True}
    yield {"solve_readout": True}
    few = math.ceil(min(placement.channels, placement.neurons) / 16)
    if noise.additive_correlated:
        yield {"ghosts": few}
    if noise.multiplicative_correlated:
        yield {"references": few}


class _Judge:
    """Fits remedies on one half of the samples, and measures them on the other."""

    def __init__(self, scenario: Scenario, classes: IntArray | None, max_cost: float, error: float | None) -> None:
        order = generator(scenario.key).permutation(len(scenario.inputs))[:_MOST_SAMPLES]
        fitting, judging = np.sort(order[::2]), np.sort(order[1::2])
        self._fitting, self._max_cost, self._error = scenario.inputs[fitting], max_cost, error
        self._scenario = scenario.on(scenario.inputs[judging])
        self._classes = None if classes is None else classes[judging]
        self.clean = self._scenario.clean_outputs()
        self.clean_accuracy = None if classes is None else float(np.mean(self.clean.argmax(axis=1) == self._classes))
        self._before = self._measure(scenario.net)
        self.baseline = self._verdict(Remedy(), scenario.net, self._before)
        self._found: dict[Remedy, Tried | None] = {}

    def kept(self) -> list[Tried]:
        return [tried for tried in self._found.values() if tried]

    def tried(self, remedy: Remedy) -> Tried | None:
        """None if it costs too much, or does not fit the network or the device."""
        if remedy not in self._found:
            self._found[remedy] = self._try(remedy)
        return self._found[remedy]

    def keep_best(self, remedies: list[Remedy]) -> None:
        """Of alternatives with about the same cost."""
        found = [
            self._found.get(remedy) or self._try(remedy) or self._try(remedy.replace(solve_readout=False))
            for remedy in remedies
        ]
        if best := max(filter(None, found), key=lambda tried: (tried.recommended, tried.gain), default=None):
            self._found[best.remedy] = best

    def repetitions(self, base: Remedy, cost: float) -> Iterator[Remedy]:
        """The most shots, copies and inverted pairs that fit this cost."""
        if (shots := int(cost / self._cost(base))) > 1:
            yield base.replace(shots=shots)
        pairs = base.replace(copies=2, inverted=True, ghosts=0)
        for start, stride in ((base, 1), (pairs, 2)):
            options = (start.replace(copies=copies) for copies in range(_MOST_COPIES, 1, -stride))
            if fitting := next((remedy for remedy in options if self._cost(remedy) <= cost), None):
                yield fitting

    def _needs(self, remedy: Remedy) -> tuple[int, int, int]:
        """Channels, shots, and the work that counts as cost."""
        total = np.zeros(3, np.int64)
        for step in self._scenario.steps.values():
            channels, tiles = remedy.needs(step.placement.neurons, width := step.noise.width)
            readings = step.placement.shots * remedy.shots
            total += (channels, tiles * readings, (tiles if width else channels) * readings)
        return int(total[0]), int(total[1]), int(total[2])

    def _cost(self, remedy: Remedy) -> float:
        try:
            return self._needs(remedy)[2] / self._needs(Remedy())[2]
        except InputError:
            return math.inf

    def _try(self, remedy: Remedy) -> Tried | None:
        if self._cost(remedy) > self._max_cost:
            return None
        try:
            network = remedy.apply(
                self._scenario.net, self._fitting, self._scenario.selection.again, rng=self._scenario.key
            )
        except (InputError, DivergedError):
            return None
        return self._verdict(remedy, network, self._measure(network))

    def _measure(self, network: Network) -> list[tuple[FloatArray, float | None]]:
        """Each sample's squared error, and the accuracy, under each extreme of the noise."""
        job = NetworkWorkload(scenario_of(network, self._scenario.inputs, self._scenario.selection.again), self._error)
        found = [job.trial(case.centre) for case in Variants(job.models).cases] or [job.trial(job.models)]
        return [
            (each.squared_errors(self.clean), None if self._classes is None else accuracy_of(each, self._classes))
            for each in found
        ]

    def _verdict(self, remedy: Remedy, network: Network, after: list[tuple[FloatArray, float | None]]) -> Tried:
        helps, rounding = True, 1e-24 * float(np.mean(self.clean**2)) + 1e-300
        for (old_errors, old_accuracy), (errors, accuracy) in zip(self._before, after, strict=True):
            saved = old_errors - _LEAST_GAIN**2 * errors
            helps &= bool(saved.mean() > _STANDARD_ERRORS * saved.std(ddof=1) / math.sqrt(len(saved)) + rounding)
            if accuracy is not None and old_accuracy is not None and self.clean_accuracy is not None:
                helps &= accuracy >= min(old_accuracy, self.clean_accuracy) - _ACCURACY_SLACK
        before, error = float(self._before[0][0].mean()), float(after[0][0].mean())
        gain = math.sqrt((before + rounding) / (error + rounding))
        channels, shots, _ = self._needs(remedy)
        return Tried(remedy, network, math.sqrt(error), gain, after[0][1], channels, shots, self._cost(remedy), helps)
