"""Networks on devices that multiply: runs beside predictions, retraining, and ageing beside aihwkit.

    products.py multipliers|training|ageing [--mnist FOLDER] [--images 2000] [--aihwkit PYTHON]

aihwkit needs a torch of its own, so `--aihwkit` names the interpreter that has it.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import hwnoise as hn
from hwnoise.io.mnist import load_mnist, mnist_sample

from support.markdown import print_table
from support.multipliers import Crossbar, LiquidCrystalMask

AGES_S = {"1 s": 1, "1 hour": 3600, "1 day": 86_400, "1 month": 2_592_000, "1 year": 31_536_000}


def accuracy(outputs, labels):
    return 100 * outputs.accuracy(labels).value


def multipliers(net, x, labels, digits, options):
    devices = {f"mask, {photons:g} photons": LiquidCrystalMask(photons=photons) for photons in (2000, 30, 5, 2, 1)}
    for sd in (0.01, 0.05, 0.1, 0.2, 0.3):
        devices[f"crossbar, programming error {sd:g}"] = Crossbar(programming_sd=sd)
    devices["signed crossbar, 6-bit ADC"] = Crossbar(signed=True, output_bits=6)
    for name, device in devices.items():
        cal = hn.calibrate(hn.acquire(device, progress=False))
        runs = [accuracy(hn.run(net, x, device, cal, 1, progress=False), labels) for _ in range(options.runs)]
        predicted = hn.predict(net, x, cal, progress=False).accuracy(labels)
        interval = f"{100 * predicted.value:.1f} ({100 * predicted.low:.1f} to {100 * predicted.high:.1f})"
        yield [name, interval, f"{np.mean(runs):.1f} ({min(runs):.1f} to {max(runs):.1f})"]


def training(net, x, labels, digits, options):
    clean = 100 * np.mean(net(x).argmax(axis=1) == labels)
    most = hn.noise_tolerance(net, x, hn.MatrixModel(), labels, clean / 100 - 0.1).limits["programming_sd"]
    chip = hn.MatrixModel(inputs=256, outputs=256, programming_sd=most)
    before = accuracy(hn.simulate(net, x, chip, 40, rng=1), labels)
    for epochs in (1, 3, 10):
        trained = hn.train(net, digits.train_images, digits.train_labels, chip, epochs=epochs, rng=0, progress=False)
        after = accuracy(hn.simulate(trained, x, chip, 40, rng=1), labels)
        yield [f"{most:.3f}", epochs, f"{before:.1f}", f"{after:.1f}", f"{(after - before) / (clean - before):.0%}"]


def ageing(net, x, labels, digits, options):
    """A conductance range that is 5 times as noisy is tried too, since the network hardly feels the real one."""
    with tempfile.TemporaryDirectory() as folder:
        file, dense = Path(folder) / "job.npz", [layer for layer in net.layers if isinstance(layer, hn.Dense)]
        arrays = {f"{name}{index}": getattr(layer, name) for index, layer in enumerate(dense) for name in "wb"}
        for scale in (1, 5):
            np.savez(file, x=x, labels=labels, ages_s=list(AGES_S.values()), scale=scale, runs=options.runs, **arrays)
            subprocess.run([options.aihwkit, Path(__file__).with_name("aihwkit_ageing.py"), file], check=True)
            theirs, chip = np.load(file.with_suffix(".npy")), hn.MatrixModel.phase_change()
            chip = chip.replace(
                programming_sd=scale * np.array(chip.programming_sd),
                ageing=chip.ageing.replace(flicker=scale * np.array(chip.ageing.flicker)),
            )
            for (name, age_s), (their_accuracy, their_error) in zip(AGES_S.items(), theirs, strict=True):
                ours = hn.simulate(net, x, chip, options.runs, age_s=age_s, rng=0, progress=False)
                figures = accuracy(ours, labels), their_accuracy, ours.rms_error(net(x)), their_error
                yield [scale, name, *(f"{figure:.3f}" for figure in figures)]


JOBS = {
    "multipliers": (multipliers, ["Device", "Predicted (95%)", "Runs"]),
    "training": (training, ["Programming error", "Epochs", "Before", "After", "Won back"]),
    "ageing": (ageing, ["Noise factor", "Age", "Accuracy", "aihwkit", "Rms error", "aihwkit"]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--mnist")
    parser.add_argument("--aihwkit", default="python")
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--runs", type=int, default=10)
    options = parser.parse_args()
    digits = (load_mnist(options.mnist) if options.mnist else mnist_sample()).flat()
    start = hn.Network([hn.random_dense(784, 64, rng=0), hn.ReLU(), hn.random_dense(64, 10, rng=1)])
    net = hn.train(start, digits.train_images, digits.train_labels, epochs=5, rng=0, progress=False)
    x, labels = digits.test_images[: options.images], digits.test_labels[: options.images]
    print(f"Without noise: {100 * np.mean(net(x).argmax(axis=1) == labels):.2f}% of {len(x):,} images\n")
    job, header = JOBS[options.job]
    print_table(header, list(job(net, x, labels, digits, options)))
