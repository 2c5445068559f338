"""Published devices, as the fields of a `MatrixModel`. Weights are shares of the largest conductance."""

import math
from typing import Any

import numpy as np

from hwnoise.core.noise.ageing import Ageing
from hwnoise.core.noise.model import NoiseModel

_PHASE_CHANGE_US, _RESISTIVE_US = 25.0, 39.26  # the largest conductances
_LEAST = 1e-7  # stands for a weight of 0 under a logarithm


def phase_change() -> dict[str, Any]:
    def log(weight: float) -> float:
        return math.log(max(weight, _LEAST))

    return {
        "inputs": 512,
        "outputs": 512,
        "programming_sd": lambda weight: (0.26348 + 1.9650 * weight - 1.1731 * weight**2) / _PHASE_CHANGE_US,
        "read_sd": lambda weight: 0.0175 * math.sqrt(weight),
        "errors_by_cell": True,
        "input_bits": 8,
        "output_bits": 8,
        "ranges": "per_sample",
        "column_scales": True,
        "output": NoiseModel(additive_uncorrelated=0.04**2 / 2),
        "ageing": Ageing(
            exponent=lambda weight: np.clip(0.0244 - 0.0155 * log(weight), 0.049, 0.1),
            exponent_sd=lambda weight: np.clip(-0.0059 - 0.0125 * log(weight), 0.008, 0.045),
            flicker=lambda weight: min(0.2, 0.0088 / max(weight**0.65, 0.001)),
        ),
    }


def resistive() -> dict[str, Any]:
    def programming_sd(weight: float) -> float:
        return float(np.polyval([1.536e-4, -0.01167, 0.2374, 1.053], _RESISTIVE_US * weight)) / _RESISTIVE_US

    return {"inputs": 256, "outputs": 256, "programming_sd": programming_sd, "errors_by_cell": True}


def intensity() -> dict[str, Any]:
    return {"encoding": "offset", "signed_inputs": False, "photons_per_multiply": 3.2, "wavelength_m": 525e-9}


def homodyne() -> dict[str, Any]:
    return {"encoding": "signed", "detection": "homodyne", "photons_per_multiply": 10.0}
