"""How near `predict` comes to `run`, and what training through a device wins back. It times nothing."""

import functools

import numpy as np

import hwnoise as hn
from hwnoise.io.mnist import mnist_sample
from hwnoise.networks import random_dense

from support.markdown import print_table

FOUR = ("additive_uncorrelated", "additive_correlated", "multiplicative_uncorrelated", "multiplicative_correlated")


def photonic(channels=8, seed=0, **changes):
    """A sin² response, a dark offset, uneven gains and strong correlated noise."""
    rng = np.random.default_rng(seed)
    return hn.NoiseModel(
        **dict(zip(FOUR, (2e-3, 1e-2, 2e-3, 2e-2), strict=True)),
        response=hn.MachZehnder(half_wave_drive=0.9),
        gain=rng.uniform(0.8, 1.3, channels),
        dark_offset=rng.uniform(0.1, 0.3, channels),
    ).replace(**changes)


@functools.cache
def digits():
    return mnist_sample().flat()


@functools.cache
def classifier(seed=0):
    rng = np.random.default_rng(seed)
    net = hn.Network([random_dense(784, 20, rng=rng), hn.Sigmoid(), hn.Analog(), random_dense(20, 10, rng=rng)])
    return hn.train(net, digits().train_images, digits().train_labels, epochs=10, learning_rate=3e-3, rng=rng)


def measured(channels, seed):
    """Acquire, calibrate and run."""
    device = hn.Emulator(channels, photonic(channels, seed), rng=seed)
    return hn.run(classifier(seed), digits().test_images, device, hn.calibrate(hn.acquire(device)), repeats=20)


def won_back(seed, learning_rate=3e-3):
    """Accuracies of a 784-20-10 network on a device with errors that its calibration does not know."""
    rng, data, net = np.random.default_rng([seed, 1]), digits(), classifier(seed)
    known = hn.NoiseModel(**dict.fromkeys(FOUR, 0.01)).on_device(20)
    truth = known.replace(gain=1 + 0.1 * rng.normal(size=20), dark_offset=0.3 * rng.normal(size=20), crosstalk=0.1)
    device = hn.Emulator(noise=truth, rng=rng)

    def accuracy(network, on=device):
        return hn.run(network, data.test_images, on, known).accuracy(data.test_labels).value

    def retrained(**through):
        options = {"epochs": 3, "learning_rate": learning_rate, "rng": seed}
        return hn.train(net, data.train_images, data.train_labels, known, **options, **through)

    return {
        "clean": float(np.mean(net(data.test_images).argmax(axis=1) == data.test_labels)),
        "as calibrated": accuracy(net, hn.Emulator(noise=known, rng=rng)),
        "on the device": accuracy(net),
        "through the device": accuracy(retrained(device=device)),
        "with noise alone": accuracy(retrained()),
    }


def share(accuracies, way):
    """Of all that the device loses against the clean network, its noise included."""
    return (accuracies[way] - accuracies["on the device"]) / (accuracies["clean"] - accuracies["on the device"])


if __name__ == "__main__":
    rows = []
    for seed, channels in enumerate((4, 8, 16)):
        result = measured(channels, seed)
        accuracies = (f"{100 * each.accuracy(digits().test_labels).value:.2f}" for each in (result, result.predicted))
        rows.append([channels, *accuracies, f"{result.predicted.variance.mean() / result.variance.mean():.3f}"])
    print_table(["Channels", "Measured (%)", "Predicted (%)", "Variance, predicted / measured"], rows)

    rows, ways = [], ("through the device", "with noise alone")
    for rate in (3e-3, 1e-3):
        for seed in range(3):
            found = won_back(seed, rate)
            shares = (f"{share(found, way):.0%}" for way in ways)
            rows.append([rate, seed, *(f"{100 * value:.1f}" for value in found.values()), *shares])
    print_table(["Learning rate", "Seed", *found, *(f"won back {way}" for way in ways)], rows)
