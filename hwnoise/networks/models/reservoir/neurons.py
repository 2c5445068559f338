"""The reservoir's neurons under a noise model."""

from dataclasses import replace

import numpy as np

from hwnoise.core.arrays import Seed
from hwnoise.core.noise.model import NoiseModel
from hwnoise.networks.layers.base import Analog
from hwnoise.networks.layers.physical import Physical
from hwnoise.networks.models.reservoir.recurrence import Rows
from hwnoise.networks.sites.analog_step import AnalogStep

# All that tanh can give. It needs no data, and a closed loop that strays is not clipped into looking stable.
TANH_LAYER = Analog(range=(-1.0, 1.0))


def physical_on(layer: Physical, noise: NoiseModel) -> Physical:
    """The default range gives the curves a steepest slope of about 1, as tanh has."""
    bound = layer.on(noise)
    if layer.range is not None:
        return bound
    drive = np.linspace(0, 1, 65)[:, None] + np.zeros(bound.model.width or 1)
    steepest = float(np.median(np.abs(bound.slopes(drive)).max(axis=0))) or 1.0
    return replace(bound, range=(-steepest / 2, steepest / 2))


def drifts(noise: NoiseModel) -> bool:
    return not all(term.white for term in noise.terms)


class NoisyNeurons:
    """A reservoir answers drift differently from white noise, so drift runs on from step to step, with a reading for
    each tile. Rows must then come in the order of time. Under white noise they can come in any order, and again.
    """

    def __init__(self, layer: Analog, neurons: int, noise: NoiseModel, rng: Seed) -> None:
        self._step = (
            None
            if noise == NoiseModel() and layer is TANH_LAYER
            else AnalogStep(layer, neurons, noise, rng=rng, endless=True)
        )

    def __call__(self, clean: Rows, first_row: int) -> Rows:
        return clean if self._step is None else np.asarray(self._step.forward(clean, first_row).outputs, np.float32)
