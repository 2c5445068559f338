"""Does a feed-forward network that is trained with its noise stand that noise better?"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from hwnoise.core import Calibration, MachZehnder, NoiseModel
from hwnoise.core.calibration import noise_of
from hwnoise.io.mnist import Mnist
from hwnoise.networks import Analog, Network, Physical, Sigmoid, place, random_dense, simulate, train
from hwnoise.networks.training.trainer import Epoch
from hwnoise.report.page import PageTable, Plot, Section
from hwnoise.studies.points import KINDS, Point, with_intensity
from hwnoise.studies.study import Findings, Setup
from hwnoise.studies.wording import describe_digits, listed, percent, spoken

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PAPER = "Internal noise in hardware deep and recurrent neural networks helps with learning"
_TRAINED_AT = (0.0, 0.01, 0.1, 0.5)
_TESTED_AT = (0.0, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5)
_IN_TABLE = (0.0, 0.1, 0.5)
_REPEATS = 20
MODULATORS = NoiseModel(
    response=MachZehnder(half_wave_drive=0.8), additive_uncorrelated=1e-4, multiplicative_correlated=1e-3
)
"""The physical neurons of a study that has no calibration."""
# For the network trained at D = 0.5: its accuracy at that D, and with less noise.
_PAPER_ACCURACY = {"additive_uncorrelated": (0.35, 0.60), "multiplicative_uncorrelated": (0.65, 0.80)}
_PAPER_VERDICT = dict(zip(KINDS, ("helps", "helps", "makes immune", "no gain"), strict=True))


def study(setup: Setup) -> Findings:
    digits, seeds = setup.digits().flat(), 3 if setup.full else 1
    found = setup.sweep(functools.partial(_train_and_test, digits), _TRAINED_AT, seeds=seeds)
    method = (
        f"After “{PAPER}”. A 784-20-10 network with biases has noise on its 20 sigmoids. It is trained for 10 epochs "
        "by Adam (rate 0.001, batches of 32), from the same weights under every noise. Test accuracy is that of one "
        f"shot, averaged over {_REPEATS} repeats. Seeds: {seeds}; ± is half of the range over them."
    )
    sections = [
        Section(
            "Method", [*setup.cautions("One seed, and by default a sample of MNIST."), method, describe_digits(digits)]
        ),
        Section("Beside the paper", [_beside_paper(found), _differences(found), _accuracies(found)]),
        *(Section(f"{spoken(kind).capitalize()} noise", _plots(found.sel(kind=kind))) for kind in KINDS),
    ]
    numbers: dict[str, Any] = {
        "accuracy": [
            {
                "kind": kind,
                "trained_at": trained,
                "tested_at": tested,
                "seeds": listed(_at(found, kind, trained, tested)),
            }
            for kind in KINDS
            for trained in _TRAINED_AT
            for tested in _TESTED_AT
        ]
    }
    section, numbers["physical"] = _physical(setup, digits, seeds)
    sections.append(section)
    if setup.calibration is not None:
        section, numbers["calibration"] = _calibrated(setup, setup.calibration, digits, seeds)
        sections.insert(1, section)
    return Findings("Training with noise", sections, numbers)


def _trained(digits: Mnist, noise: NoiseModel | Calibration | None, seed: int, **options: Any) -> Network:
    rng = np.random.default_rng(seed)
    net = Network([random_dense(784, 20, rng=rng), Sigmoid(), Analog(), random_dense(20, 10, rng=rng)])
    return train(net, digits.train_images, digits.train_labels, noise, rng=rng, progress=False, **options)


def _accuracy(net: Network, digits: Mnist, noise: NoiseModel | Calibration, point: Point) -> float:
    return simulate(net, digits.test_images, noise, _REPEATS, rng=point.rng).accuracy(digits.test_labels).value


def _train_and_test(digits: Mnist, point: Point) -> dict[str, xr.DataArray]:
    epochs: list[Epoch] = []
    net = _trained(digits, point.noise if point["intensity"] else None, point["seed"], after_epoch=epochs.append)
    tests = [_accuracy(net, digits, with_intensity(NoiseModel(), point["kind"], at), point) for at in _TESTED_AT]
    return {
        "training": xr.DataArray([epoch.accuracy for epoch in epochs], {"epoch": [epoch.number for epoch in epochs]}),
        "test": xr.DataArray(tests, {"tested_at": list(_TESTED_AT)}),
    }


def _at(found: xr.Dataset, kind: str, trained: float, tested: float) -> xr.DataArray:
    return found["test"].sel(kind=kind, intensity=trained, tested_at=tested)


def _verdict(found: xr.Dataset, kind: str) -> str:
    """At D = 0.5. Less than a point counts as no change."""
    before, after, quiet = (float(_at(found, kind, *at).mean()) for at in ((0.0, 0.5), (0.5, 0.5), (0.5, 0.0)))
    if np.isnan(before + after):
        return "diverged"
    if after - before < 0.01:
        return "no gain"
    return "makes immune" if quiet - after < 0.01 else "helps"


def _beside_paper(found: xr.Dataset) -> PageTable:
    rows = []
    for kind in KINDS:
        paper = [f"about {100 * value:.0f}" for value in _PAPER_ACCURACY.get(kind, ())] or ["not given"] * 2
        ours = [percent(_at(found, kind, 0.5, tested)) for tested in (0.5, 0.0)]
        rows.append([spoken(kind), _verdict(found, kind), _PAPER_VERDICT[kind], ours[0], paper[0], ours[1], paper[1]])
    header = ["Noise", "Training with it", "Paper", "Tested at 0.5", "Paper", "Without noise", "Paper"]
    return PageTable(
        "Networks trained at D = 0.5. Accuracy in percent; under one point counts as no change.", header, rows
    )


def _differences(found: xr.Dataset) -> str:
    unlike = [spoken(kind) for kind in KINDS if _verdict(found, kind) != _PAPER_VERDICT[kind]]
    gaps = [
        f"{gap:+.0f} points under {spoken(kind)} noise"
        for kind, (paper, _) in _PAPER_ACCURACY.items()
        if np.isfinite(gap := 100 * (float(_at(found, kind, 0.5, 0.5).mean()) - paper))
    ]
    verdict = (
        f"differs from the paper's for {' and '.join(unlike)} noise" if unlike else "is the paper's for each noise"
    )
    return (
        f"Our verdict {verdict}. Trained and tested at D = 0.5, our accuracy less the paper's is {' and '.join(gaps)}. "
        "The paper's equations have no biases, and its text gives no optimizer settings, so its networks may be "
        "less well trained than these."
    )


def _accuracies(found: xr.Dataset) -> PageTable:
    rows = [
        [spoken(kind), f"{trained:g}", *(percent(_at(found, kind, trained, tested)) for tested in _IN_TABLE)]
        for kind in KINDS
        for trained in _TRAINED_AT
    ]
    return PageTable(
        "Test accuracy in percent.", ["Noise", "Trained at D", *(f"Tested at {at:g}" for at in _IN_TABLE)], rows
    )


def _plots(found: xr.Dataset) -> list[Plot]:
    def draw(name: str, axis: str, label: str, ax: "Axes") -> None:
        for trained in _TRAINED_AT:
            curve = found[name].sel(intensity=trained).mean("seed")
            ax.plot(curve[axis], 100 * curve, ".-", label=f"trained at D = {trained:g}")
        ax.set(xlabel=label, ylabel=f"{name} accuracy (%)")
        ax.legend()

    return [
        Plot("During training, with the noise on.", functools.partial(draw, "training", "epoch", "epoch")),
        Plot("After training, as the noise is varied.", functools.partial(draw, "test", "tested_at", "D in the test")),
    ]


def _on_device(digits: Mnist, noise: NoiseModel | Calibration, point: Point) -> list[float]:
    net = _trained(digits, noise if point["trained"] == "with_noise" else None, point["seed"])
    return [_accuracy(place(net, digits.train_images, noise), digits, used, point) for used in (NoiseModel(), noise)]


def _calibrated(setup: Setup, noise: NoiseModel | Calibration, digits: Mnist, seeds: int) -> tuple[Section, Any]:
    table, numbers = _both_ways(setup, functools.partial(_on_device, digits, noise), seeds)
    return Section("Under your calibration", [table]), numbers


def _both_ways(setup: Setup, job: Callable[[Point], list[float]], seeds: int) -> tuple[PageTable, Any]:
    ways = ["without_noise", "with_noise"]
    found = setup.sweep(job, axes={"trained": ways}, seeds=seeds)["value"]
    rows = [[spoken(way), *map(percent, found.sel(trained=way).values.T)] for way in ways]
    table = PageTable(
        "Test accuracy in percent.", ["Trained", "Tested without noise", "Tested on the device's noise"], rows
    )
    numbers = {f"trained_{way}": listed(found.sel(trained=way)[:, 1]) for way in ways}
    return table, numbers


def physical_device(setup: Setup) -> tuple[NoiseModel, str]:
    """The model whose response is taken as the activation, and its description."""
    if setup.calibration is not None and (noise := noise_of(setup.calibration)).span:
        return noise, "your device's own curves"
    return MODULATORS, "a sin² modulator with D_A^U = 0.0001 and D_M^C = 0.001"


def _with_physical_neurons(digits: Mnist, noise: NoiseModel, point: Point) -> list[float]:
    rng = np.random.default_rng(point["seed"])
    net = Network([random_dense(784, 20, rng=rng), Physical(range=(-4, 4)), random_dense(20, 10, rng=rng)])
    models = {"without_noise": noise.scaled(0.0), "with_noise": noise}
    net = train(net, digits.train_images, digits.train_labels, models[point["trained"]], rng=rng, progress=False)
    return [_accuracy(net, digits, model, point) for model in models.values()]


def _physical(setup: Setup, digits: Mnist, seeds: int) -> tuple[Section, Any]:
    noise, name = physical_device(setup)
    table, numbers = _both_ways(setup, functools.partial(_with_physical_neurons, digits, noise), seeds)
    return Section("Physical neurons", [f"The same network, with {name} in place of the sigmoids.", table]), numbers
