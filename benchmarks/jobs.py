"""The noise models and devices that several benchmarks time."""

import numpy as np

import hwnoise as hn

FOUR = ("additive_uncorrelated", "additive_correlated", "multiplicative_uncorrelated", "multiplicative_correlated")
TERMS, TYPICAL = (*FOUR, "shot"), (1e-4, 2e-5, 1e-3, 3e-4, 0.0)


def photonic(channels=8):
    """Each channel has its own gain and dark level behind a sin² modulator."""
    gains, darks = np.random.default_rng(0).uniform((0.8, 0.1), (1.3, 0.3), (channels, 2)).T
    intensities = dict(zip(TERMS, TYPICAL, strict=True))
    return hn.NoiseModel(**intensities, response=hn.MachZehnder(half_wave_drive=0.9), gain=gains, dark_offset=darks)


def calibrated(noise, channels):
    with hn.Emulator(channels, noise, rng=0) as device:
        return hn.calibrate(hn.acquire(device))


def lenet():
    """LeNet-5 with four analog layers, trained for two epochs on the digits that ship with hwnoise."""
    rng, relu, digits = np.random.default_rng(0), [hn.ReLU(), hn.Analog()], hn.mnist_sample()
    layers = [hn.random_conv2d(1, 6, 5, padding=2, rng=rng), *relu, hn.MaxPool(2), hn.random_conv2d(6, 16, 5, rng=rng)]
    layers += [*relu, hn.MaxPool(2), hn.Flatten(), hn.random_dense(400, 120, rng=rng), *relu]
    layers += [hn.random_dense(120, 84, rng=rng), *relu, hn.random_dense(84, 10, rng=rng)]
    return hn.train(hn.Network(layers), digits.train_images, digits.train_labels, epochs=2, rng=rng)
