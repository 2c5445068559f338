"""What the studies ask of their digit classifiers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.calibration import Hardware
from hwnoise.networks import Network, place, simulate
from hwnoise.networks.sites.selection import Picks
from hwnoise.report.page import PageTable, Section
from hwnoise.studies.wording import percent, percent_interval

Networks = Mapping[str, Network]

_REPEATS = 10


def clean_accuracy(net: Network, images: FloatArray, labels: IntArray) -> float:
    return float(np.mean(net(images).argmax(axis=1) == labels))


def under_calibration(
    nets: Networks,
    noise: Hardware,
    train_images: FloatArray,
    images: FloatArray,
    labels: IntArray,
    seed: int,
    analog: Picks = None,
) -> tuple[Section, Any]:
    """Each network is placed on `train_images`, and tested on `images`."""
    rows, numbers = [], {}
    for name, net in nets.items():
        outputs = simulate(place(net, train_images, noise, analog=analog), images, noise, _REPEATS, rng=seed)
        clean, found = clean_accuracy(net, images, labels), outputs.accuracy(labels)
        rows.append([name, percent(clean), percent_interval(found), f"{100 * outputs.clipped:.2g}"])
        numbers[name] = {"clean": clean, "simulated": found.value, "low": found.low, "high": found.high}
    caption = f"In percent, on {len(labels):,} test images, with the analog layers on the device's span and channels."
    table = PageTable(caption, ["Network", "Accuracy without noise", "Simulated (95%)", "Values clipped"], rows)
    return Section("Under your calibration", [table]), numbers
