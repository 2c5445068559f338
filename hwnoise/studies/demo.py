"""The whole path on the emulator: acquire, calibrate, train, predict, report. And a real optical product."""

import logging
from pathlib import Path

import numpy as np

from hwnoise.calibration import acquire, calibrate
from hwnoise.core import Calibration, NoiseModel
from hwnoise.emulator import Emulator
from hwnoise.io.mnist import mnist_sample
from hwnoise.networks import Analog, Flatten, Network, Sigmoid, train
from hwnoise.networks.layers.random_weights import random_dense
from hwnoise.report.calibration import write_report
from hwnoise.report.page import PageTable, Section, write_page
from hwnoise.report.products import product_sections
from hwnoise.studies.optical_encoder import CREDIT, EncoderResult, optical_encoder

TRUTH = NoiseModel(
    additive_uncorrelated=2e-3,
    additive_correlated=1e-3,
    multiplicative_uncorrelated=6e-3,
    multiplicative_correlated=3e-3,
    shot=4e-3,
)
_CHANNELS = 32
_log = logging.getLogger(__name__)


def run_demo(folder: Path, seed: int) -> Calibration:
    """Writes `report.html` and `calibration.json`."""
    device_rng, weight_rng, training_rng = np.random.default_rng(seed).spawn(3)
    _log.info("Calibrating an emulator of %d channels. The first run also compiles.", _CHANNELS)
    with Emulator(_CHANNELS, TRUTH, rng=device_rng) as device:
        cal = calibrate(acquire(device, progress=False))
    cal.save(folder / "calibration.json")
    _log.info("Training a 784-%d-10 network on the MNIST sample.", _CHANNELS)
    mnist = mnist_sample()
    hidden, readout = random_dense(784, _CHANNELS, rng=weight_rng), random_dense(_CHANNELS, 10, rng=weight_rng)
    net = Network([Flatten(), hidden, Sigmoid(), Analog(), readout])
    net = train(
        net, mnist.train_images, mnist.train_labels, epochs=6, learning_rate=4e-3, rng=training_rng, progress=False
    )
    write_report(
        cal, folder / "report.html", network=net, inputs=mnist.test_images, labels=mnist.test_labels, truth=TRUTH
    )
    return cal


def run_optical_demo(folder: Path, seed: int) -> EncoderResult:
    """Writes `optical-product.html` and `optical-product.json`."""
    _log.info("Calibrating a real optical product from its measured data.")
    result = optical_encoder(rng=seed)
    result.calibration.save(folder / "optical-product.json")
    about = (
        "Light does a product of 36 inputs and 4 outputs, and a digital layer turns those into one of 10 classes. "
        "The calibration has 3,000 products, each read once, and predicts the decisions on other images."
    )
    opening = Section("Predicted beside measured", [about, *(PageTable(*each) for each in result.tables()), CREDIT])
    write_page(
        folder / "optical-product.html", "A real optical product", [opening, *product_sections(result.calibration)]
    )
    return result
