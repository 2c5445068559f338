"""The reservoir's neurons under a noise model."""

import numpy as np

from hwnoise.core.arrays import Seed
from hwnoise.core.noise.model import NoiseModel
from hwnoise.networks.layers.base import Analog
from hwnoise.networks.models.reservoir.recurrence import Rows
from hwnoise.networks.sites.analog_step import AnalogStep

# All that tanh can give. It needs no data, and a closed loop that strays is not clipped into looking stable.
_LAYER = Analog(range=(-1.0, 1.0))


def drifts(noise: NoiseModel) -> bool:
    return not all(term.white for term in noise.terms)


class NoisyNeurons:
    """A reservoir answers drift differently from white noise, so drift runs on from step to step, with a reading for
    each tile. Rows must then come in the order of time. Under white noise they can come in any order, and again.
    """

    def __init__(self, neurons: int, noise: NoiseModel, rng: Seed) -> None:
        self._step = None if noise == NoiseModel() else AnalogStep(_LAYER, neurons, noise, rng=rng, endless=True)

    def __call__(self, clean: Rows, first_row: int) -> Rows:
        return clean if self._step is None else np.asarray(self._step.forward(clean, first_row).outputs, np.float32)
