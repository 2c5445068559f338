"""A real optical product, calibrated on one file and judged on another. `optical_encoder.txt` credits the data."""

from dataclasses import dataclass
from importlib.resources import as_file, files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.calibration import calibrate
from hwnoise.core.arrays import FloatArray, IntArray, Seed
from hwnoise.core.calibration import Calibration
from hwnoise.core.display import Grid, Tabulated
from hwnoise.core.products.measured import Products
from hwnoise.io.native.npz import read_npz

CREDIT = (
    'Data: Wang, Sohoni, Wright et al., "Image sensing with multilayer, nonlinear optical neural networks" (2023), '
    "CC BY 4.0, repacked."
)
_REPEATS = 400


@dataclass(frozen=True, repr=False)
class EncoderResult(Tabulated):
    """Each figure is (predicted, measured), on the test file."""

    calibration: Calibration
    accuracy: tuple[float, float]
    flipped: tuple[float, float]
    """The share of decisions that differ from those of the fitted map without noise."""
    samples: int

    def tables(self) -> list[Grid]:
        figures = {"Accuracy": self.accuracy, "Decisions that noise flips": self.flipped}
        rows = [[name, *(f"{share:.1%}" for share in shares)] for name, shares in figures.items()]
        caption = f"A real optical product, on {self.samples} images that the calibration did not see"
        return [Grid(caption, ["", "Predicted", "Measured"], rows)]


def _shipped(name: str) -> dict[str, NDArray[Any]]:
    with as_file(files("hwnoise.studies") / name) as path:
        return read_npz(path)


def optical_encoder(*, rng: Seed = None) -> EncoderResult:
    arrays, test = _shipped("optical_encoder.npz"), _shipped("optical_encoder_test.npz")
    known: dict[str, Any] = {"inputs": arrays["inputs"], "weights": arrays["weights"]}
    cal = calibrate(Products(arrays["measured"], **known, units="counts", notes=(CREDIT,)))
    assert cal.products is not None

    def classes(outputs: FloatArray) -> IntArray:
        return np.asarray((outputs @ test["decoder_w"] + test["decoder_b"]).argmax(axis=-1))

    decisions = classes(cal.sample(test["inputs"], _REPEATS, rng=rng)), classes(test["measured"][:, None])

    def share_of(wanted: IntArray) -> tuple[float, float]:
        predicted, measured = (float(np.mean(each == wanted[:, None])) for each in decisions)
        return predicted, measured

    kept = share_of(classes(cal.products.mean(test["inputs"])))
    return EncoderResult(cal, share_of(test["labels"]), (1 - kept[0], 1 - kept[1]), len(test["labels"]))
