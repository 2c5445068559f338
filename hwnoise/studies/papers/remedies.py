"""How much of what noise takes from a network can be won back, and at what cost?"""

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from hwnoise.core import NoiseModel
from hwnoise.emulator import Emulator
from hwnoise.io.mnist import Mnist
from hwnoise.networks import Analog, Network, Remedy, Sigmoid, noise_budget, place, predict, rank_remedies, run, train
from hwnoise.networks.layers.random_weights import random_dense
from hwnoise.report.network import remedy_items
from hwnoise.report.page import PageTable, Plot, Section
from hwnoise.studies.points import Point
from hwnoise.studies.study import Findings, Setup
from hwnoise.studies.wording import describe_digits, listed, percent, spoken

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PAPER = "Noise mitigation strategies in physical feedforward neural networks"
_MEASURES = ["predicted_gain", "measured_gain", "accuracy", "channels", "shots"]
_REPEATS = 5
_SOLVED = Remedy(solve_readout=True)


class NoiseCase(NamedTuple):
    description: str
    noise: NoiseModel
    remedies: list[Remedy]


_CASES = {
    "equal_noises": NoiseCase(
        "Both additive D are 0.05, and the emulator is as wide as the network needs.",
        NoiseModel(additive_uncorrelated=0.05, additive_correlated=0.05),
        [
            *(_SOLVED, Remedy(retrain=True), _SOLVED.replace(retrain=True), Remedy(ghosts=10), Remedy(shots=4)),
            *(Remedy(copies=4), Remedy(copies=4, ghosts=40), _SOLVED.replace(copies=4), _SOLVED.replace(copies=8)),
            _SOLVED.replace(copies=8, inverted=True),
        ],
    ),
    "mostly_uncorrelated": NoiseCase(
        "The uncorrelated additive D is 0.1 and the correlated one 0.01. A ghost is then noisier than what it shows, "
        "so only a small share of it is subtracted.",
        NoiseModel(additive_uncorrelated=0.1, additive_correlated=0.01),
        [Remedy(ghosts=1), Remedy(ghosts=10), _SOLVED, Remedy(copies=4), _SOLVED.replace(copies=8, inverted=True)],
    ),
    "uneven_device": NoiseCase(
        "32 channels with additive D of 0.001, three of them 60 times as noisy, and a shared gain with D = 0.03.",
        NoiseModel(
            additive_uncorrelated=0.001,
            additive_correlated=0.001,
            multiplicative_correlated=0.03,
            additive_profile=np.repeat([1.0, 60.0], [29, 3]),
        ),
        [
            *(Remedy(avoid=3), Remedy(stretch=True), Remedy(references=2, avoid=3), _SOLVED),
            _SOLVED.replace(avoid=3, stretch=True, ghosts=2, references=2),
        ],
    ),
}


def study(setup: Setup) -> Findings:
    digits, seeds = setup.digits().flat(), 3 if setup.full else 1
    found = setup.sweep(functools.partial(_try_all, digits), seeds=seeds)
    method = (
        f"After “{PAPER}” by Semenova and Brunner, whose abstract reports 4 times the output signal-to-noise ratio, "
        "and accuracy on MNIST lifted from 92.07% to 97.49%. Our network and noise are not theirs. A 784-100-10 "
        f"network with noise on its sigmoids reaches {percent(found['clean'])}% without it. Each remedy is fitted on "
        "the training images. Its gain is the factor by which the rms error against the original clean logits falls "
        f"on the test images: as predicted, and as run measures it on an emulator in {_REPEATS} repeats. "
        f"Seeds: {seeds}; ranges and ± are over them."
    )
    cautions = setup.cautions("One seed, and by default a sample of MNIST.")
    sections = [Section("Method", [*cautions, method, describe_digits(digits)])]
    numbers: dict[str, Any] = {"clean_accuracy": listed(found["clean"])}
    for name, case in _CASES.items():
        names = [str(remedy) for remedy in (Remedy(), *case.remedies)]
        rows = dict(zip(names, found[name].transpose(..., "measure", "seed").values, strict=True))
        sections.append(Section(spoken(name).capitalize(), [case.description, _table(rows)]))
        numbers[name] = {key: dict(zip(_MEASURES, map(listed, row), strict=True)) for key, row in rows.items()}
    sections.append(
        Section("Predicted beside measured", [Plot("Every remedy in the tables.", functools.partial(_draw, found))])
    )
    if (noise := setup.calibration) is not None:
        job = _trained(digits, setup.seed), digits.test_images, noise, digits.test_labels
        ranking = rank_remedies(*job)
        budget = [PageTable(*table) for table in noise_budget(*job).tables()]
        sections.insert(1, Section("Under your calibration", [*budget, *remedy_items(ranking)]))
        numbers["calibration"] = {
            str(tried.remedy): {"gain": tried.gain, "accuracy": tried.accuracy, "recommended": tried.recommended}
            for tried in (ranking.baseline, *ranking.remedies)
        }
    return Findings("Remedies for noise", sections, numbers)


def _trained(digits: Mnist, seed: int) -> Network:
    rng = np.random.default_rng(seed)
    net = Network([random_dense(784, 100, rng=rng), Sigmoid(), Analog(), random_dense(100, 10, rng=rng)])
    return train(net, digits.train_images, digits.train_labels, rng=rng, progress=False)


def _try_all(digits: Mnist, point: Point) -> dict[str, xr.DataArray | float]:
    net, x, labels = _trained(digits, point["seed"]), digits.test_images, digits.test_labels
    clean = net(x)
    found: dict[str, xr.DataArray | float] = {"clean": float(np.mean(clean.argmax(axis=1) == labels))}
    for name, case in _CASES.items():
        noise, rows = case.noise.on_device(case.noise.width) if case.noise.width else case.noise, []
        placed = place(net, digits.train_images, noise)
        for remedy in (Remedy(), *case.remedies):
            changed = remedy.apply(placed, digits.train_images, noise, rng=point.rng)
            channels, tiles = remedy.needs(100, noise.width)
            device = Emulator(noise.width or channels, noise, rng=point.rng)
            measured = run(changed, x, device, device.noise, _REPEATS, progress=False)
            errors = predict(changed, x, noise).rms_error(clean), measured.rms_error(clean)
            rows.append([*errors, measured.accuracy(labels).value, channels, tiles * remedy.shots])
        table = np.array(rows)
        table[:, :2] = table[0, :2] / table[:, :2]
        found[name] = xr.DataArray(table, dims=[f"{name}_remedy", "measure"])
    return found


def _table(rows: dict[str, Any]) -> PageTable:
    def spread(values: Any) -> str:
        return " to ".join(dict.fromkeys(f"{end:.2f}" for end in (values.min(), values.max())))

    cells = [
        [name, f"{channels[0]:.0f}", f"{shots[0]:.0f}", spread(predicted), spread(measured), percent(accuracy)]
        for name, (predicted, measured, accuracy, channels, shots) in rows.items()
    ]
    header = ["Remedy", "Channels", "Shots", "Predicted gain", "Measured gain", "Measured accuracy (%)"]
    return PageTable("Channels and shots are for one image.", header, cells)


def _draw(found: xr.Dataset, ax: "Axes") -> None:
    for name in _CASES:
        ax.plot(*(found[name].isel(measure=column).values.ravel() for column in (0, 1)), "o", label=spoken(name))
    ax.axline((1, 1), slope=1, color="#555555", linestyle=":")
    ax.set(xlabel="predicted gain", ylabel="gain measured on the emulator")
    ax.legend()
