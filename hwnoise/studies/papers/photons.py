"""How few photons does an optical multiplication need, before a network of them stops reading digits?"""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from hwnoise.core import MatrixModel
from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.io.mnist import Mnist
from hwnoise.networks import Dense, Network, ReLU, random_dense, simulate, train
from hwnoise.networks.sites.selection import multiplies
from hwnoise.report.page import PageTable, Plot, Section
from hwnoise.studies.classifiers import Networks, clean_accuracy, under_calibration
from hwnoise.studies.points import Point
from hwnoise.studies.study import Findings, Setup
from hwnoise.studies.wording import describe_digits, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PHOTONS = (0.01, 0.03, 0.1, 0.3, 0.64, 1.0, 3.2, 10.0, 30.0)
_PAPER = {0.64: 90.0, 3.2: 99.0}  # Wang et al. 2022, measured accuracy in percent
_WIDTH, _EPOCHS, _REPEATS, _TRAINED_AT = 100, 8, 4, 1.0
_INTENSITY = MatrixModel.intensity()
_CASES = {
    "offset": (_INTENSITY, "plain"),
    "offset, trained under shot noise": (_INTENSITY, "trained under shot noise"),
    "differential": (_INTENSITY.replace(encoding="differential"), "plain"),
    "homodyne": (MatrixModel.homodyne(), "plain"),
}


def _networks(digits: Mnist, seed: int, progress: bool | None) -> Networks:
    rng, data = np.random.default_rng(seed), (digits.train_images, digits.train_labels)
    first, second, last = (random_dense(*size, rng=rng) for size in ((784, _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, 10)))
    plain = train(Network([first, ReLU(), second, ReLU(), last]), *data, epochs=_EPOCHS, rng=rng, progress=progress)
    dim = _INTENSITY.replace(photons_per_multiply=_TRAINED_AT)
    hardened = train(plain, *data, dim, epochs=_EPOCHS // 2, rng=rng, progress=progress)
    return {"plain": plain, "trained under shot noise": hardened}


def _accuracies(nets: Networks, images: FloatArray, labels: IntArray, point: Point) -> dict[str, float]:
    def accuracy(model: MatrixModel, net: str) -> float:
        lit = model.replace(photons_per_multiply=point["photons"])
        return simulate(nets[net], images, lit, _REPEATS, rng=point.rng).accuracy(labels).value

    return {name: accuracy(*case) for name, case in _CASES.items()}


def study(setup: Setup) -> Findings:
    digits = setup.digits().flat()
    nets, test = _networks(digits, setup.seed, setup.progress), (digits.test_images, digits.test_labels)
    found = setup.sweep(functools.partial(_accuracies, nets, *test), axes={"photons": _PHOTONS}).squeeze("seed")
    curves = {name: found[name].to_numpy() for name in _CASES}
    clean = {name: clean_accuracy(net, *test) for name, net in nets.items()}
    weights = sum(layer.w.size for layer in nets["plain"].layers if isinstance(layer, Dense))

    def draw(ax: "Axes") -> None:
        for name, curve in curves.items():
            ax.plot(_PHOTONS, 100 * curve, ".-", label=name)
        ax.plot(list(_PAPER), list(_PAPER.values()), "k*", markersize=9, label="measured by Wang et al.")
        ax.set(xscale="log", xlabel="detected photons for each multiplication", ylabel="accuracy (%)")
        ax.legend()

    method = (
        "After Wang et al. 2022, who did every product of a digit classifier with incoherent light through a mask. "
        f"Ours is a 784-{_WIDTH}-{_WIDTH}-10 network of {weights:,} multiplications, with shot noise alone. "
        "Their weights are shifted to be positive, as in our offset encoding, so most of the light carries the shift. "
        "A differential pair passes only the light of the weight itself. Homodyne detection follows Hamerly et al. "
        f"2019. One network is trained further at {_TRAINED_AT:g} photon for each multiplication. Our networks are not "
        f"theirs: without noise they reach {' and '.join(percent(value) for value in clean.values())}%."
    )
    rows = [
        [
            f"{photons:g}",
            f"{photons * _INTENSITY.photon_energy_j:.2g}",
            *(percent(curve[index]) for curve in curves.values()),
            f"about {_PAPER[photons]:g}" if photons in _PAPER else "",
        ]
        for index, photons in enumerate(_PHOTONS)
    ]
    header = ["Photons", "Joules at 525 nm", *map(str.capitalize, _CASES), "Paper"]
    table = PageTable("Test accuracy in percent, by the light detected for each multiplication.", header, rows)
    sections = [
        Section("Method", [*setup.cautions("By default a sample of MNIST."), method, describe_digits(digits)]),
        Section("Accuracy against photons", [Plot("Accuracy as the light is dimmed.", draw), table]),
    ]
    numbers: dict[str, Any] = {"clean": clean, "photons": list(_PHOTONS), "paper_percent": list(_PAPER.items())}
    numbers["accuracy"] = {name: curve.tolist() for name, curve in curves.items()}
    if (noise := setup.calibration) is not None:
        hidden = None if multiplies(noise) else ReLU
        section, numbers["calibration"] = under_calibration(nets, noise, digits.train_images, *test, setup.seed, hidden)
        sections.insert(1, section)
    return Findings("Photons for each multiplication", sections, numbers)
