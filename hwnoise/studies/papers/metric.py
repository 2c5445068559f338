"""Does a network whose weights are computed from exemplars work untrained, and then learn faster?"""

import functools
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.io.mnist import Mnist
from hwnoise.networks import Dense, Exemplars, Network, random_dense, simulate, train
from hwnoise.networks.training.trainer import Epoch
from hwnoise.report.page import PageTable, Plot, Section
from hwnoise.studies.classifiers import Networks, clean_accuracy, under_calibration
from hwnoise.studies.points import KINDS, Point
from hwnoise.studies.study import Findings, Setup
from hwnoise.studies.wording import describe_digits, percent, spoken

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PER_CLASS, _EPOCHS, _RANDOM_SETS = 3, 3, 5
_INTENSITIES, _REPEATS, _NOISY_IMAGES = (1e-3, 1e-2), 10, 500
# The paper's test accuracy after each epoch, and its minutes of training.
_PAPER = {"computed": ((62.72, 91.45, 92.82, 94.49), 329), "random": ((None, 88.94, 91.16, 92.56), 499)}


class Training(NamedTuple):
    network: Network
    accuracies: list[float]
    """On the test set, before training and after each epoch."""
    seconds: float


def trainings(exemplars: Exemplars, digits: Mnist, seed: int, progress: bool | None = None) -> dict[str, Training]:
    """From the computed weights, and from random ones of the same shape."""
    computed, rng, found = exemplars.network(), np.random.default_rng(seed), {}
    random = Network(random_dense(*one.w.shape, rng=rng) if isinstance(one, Dense) else one for one in computed.layers)
    for name, net in (("computed", computed), ("random", random)):
        epochs: list[Epoch] = []
        start, data = time.perf_counter(), (digits.train_images, digits.train_labels)
        trained = train(net, *data, epochs=_EPOCHS, rng=seed, progress=progress, after_epoch=epochs.append)
        seconds, nets = time.perf_counter() - start, [net, *(epoch.network for epoch in epochs)]
        found[name] = Training(trained, [_on_test_set(each, digits) for each in nets], seconds)
    return found


def _on_test_set(net: Network, digits: Mnist) -> float:
    return clean_accuracy(net, digits.test_images, digits.test_labels)


def study(setup: Setup) -> Findings:
    digits = setup.digits()
    exemplars = Exemplars.choose(digits.train_images, digits.train_labels, _PER_CLASS, rng=setup.seed)
    trained = trainings(exemplars, digits, setup.seed, setup.progress)
    nets = {"thresholds": exemplars.network("threshold"), "sigmoids": exemplars.network()}
    untrained = {name: _on_test_set(net, digits) for name, net in nets.items()}
    nets |= {f"trained from {name} weights": each.network for name, each in trained.items()}
    by_chance = _random_exemplars(digits, np.random.default_rng(setup.seed))
    every = 1 if setup.full else max(1, len(digits.test_labels) // _NOISY_IMAGES)
    images, labels = digits.test_images[::every], digits.test_labels[::every]
    noisy = setup.sweep(functools.partial(_under_noise, nets, images, labels), _INTENSITIES).squeeze("seed")

    method = (
        f"After a paper on neural networks that implement metric recognition. {_PER_CLASS} exemplars of each digit fix "
        "the weights of a 784-870-30-10 network. The paper picks its exemplars by eye from the test set; ours come "
        "from the training set. Its 784 further inputs, the inverse of the image, are folded into our biases. It "
        "trains on wrong answers only, by plain gradient descent; we use Adam (rate 0.001, batches of 32). It draws "
        "random weights from ±0.5; we follow Glorot and Bengio."
    )
    rows = [
        ["chosen, thresholds", percent(untrained["thresholds"]), "62.7"],
        ["chosen, sigmoids", percent(untrained["sigmoids"]), "62"],
        [
            f"{_RANDOM_SETS} random sets, sigmoids",
            f"{percent(min(by_chance))} to {percent(max(by_chance))}",
            "not given",
        ],
    ]
    noise_rows = [["none", "0", *(percent(clean_accuracy(net, images, labels)) for net in nets.values())]]
    noise_rows += [
        [spoken(kind), f"{at:g}", *(percent(noisy[name].sel(kind=kind, intensity=at)) for name in nets)]
        for kind in KINDS
        for at in _INTENSITIES
    ]
    caption = f"Accuracy in percent on {len(labels):,} images, with noise on both hidden layers."
    sections = [
        Section("Method", [*setup.cautions("By default a sample of MNIST."), method, describe_digits(digits)]),
        Section("Untrained", [PageTable("Test accuracy in percent.", ["Exemplars", "Ours", "Paper"], rows)]),
        Section("Trained", [_training_table(trained), _lead(trained), _curves(trained), _pictures(exemplars)]),
        Section("Under noise", [PageTable(caption, ["Noise", "D", *map(str.capitalize, nets)], noise_rows)]),
    ]
    numbers: dict[str, Any] = {
        "untrained": untrained | {"random_exemplars": by_chance},
        "trained": {name: {"accuracy": each.accuracies, "seconds": each.seconds} for name, each in trained.items()},
        "noise": noisy[list(nets)].drop_vars("seed").to_dataframe().reset_index().to_dict("records"),
    }
    if (noise := setup.calibration) is not None:
        section, numbers["calibration"] = under_calibration(
            nets, noise, digits.train_images, images, labels, setup.seed
        )
        sections.insert(1, section)
    return Findings("The metric network", sections, numbers)


def _random_exemplars(digits: Mnist, rng: np.random.Generator) -> list[float]:
    classes, found = [np.flatnonzero(digits.train_labels == label) for label in np.unique(digits.train_labels)], []
    for _ in range(_RANDOM_SETS):
        chosen = np.concatenate([rng.choice(members, _PER_CLASS, replace=False) for members in classes])
        found.append(
            _on_test_set(Exemplars(digits.train_images[chosen], digits.train_labels[chosen]).network(), digits)
        )
    return found


def _under_noise(nets: Networks, images: FloatArray, labels: IntArray, point: Point) -> dict[str, float]:
    return {
        name: simulate(net, images, point.noise, _REPEATS, rng=point.rng).accuracy(labels).value
        for name, net in nets.items()
    }


def _training_table(trained: Mapping[str, Training]) -> PageTable:
    rows = []
    for name, (paper, minutes) in _PAPER.items():
        rows.append([f"{name} weights", *map(percent, trained[name].accuracies), f"{trained[name].seconds:.1f} s"])
        rows.append(["in the paper", *(f"{value:.1f}" if value else "not given" for value in paper), f"{minutes} min"])
    header = ["From", "Untrained", *(f"Epoch {number + 1}" for number in range(_EPOCHS)), "Time"]
    return PageTable("Test accuracy in percent. The times are from different computers.", header, rows)


def _lead(trained: Mapping[str, Training]) -> str:
    ours = 100 * np.subtract(trained["computed"].accuracies, trained["random"].accuracies)
    return (
        f"Computed weights less random ones: {ours[1]:+.1f} points after one epoch, and {ours[-1]:+.1f} after three. "
        "The paper has +2.5 and +1.9."
    )


def _curves(trained: Mapping[str, Training]) -> Plot:
    def draw(ax: "Axes") -> None:
        epochs = range(1, _EPOCHS + 1)
        for index, (name, (paper, _)) in enumerate(_PAPER.items()):
            ax.plot(epochs, 100 * np.array(trained[name].accuracies[1:]), f"C{index}.-", label=f"{name} weights")
            ax.plot(epochs, np.array(paper[1:]), f"C{index}.:", label="in the paper")
        ax.set(xlabel="epoch", ylabel="test accuracy (%)", xticks=epochs)
        ax.legend()

    return Plot("Training from computed and from random weights.", draw)


def _pictures(exemplars: Exemplars) -> Plot:
    def draw(ax: "Axes") -> None:
        lit = exemplars.images > exemplars.level
        ax.imshow(np.block([list(lit[row::_PER_CLASS]) for row in range(_PER_CLASS)]), cmap="gray_r")
        ax.set_axis_off()

    return Plot("The chosen exemplars.", draw)
