"""The reservoir's neurons under a noise model."""

import numpy as np

from hwnoise.core.arrays import Seed
from hwnoise.core.noise.model import TERMS, NoiseModel
from hwnoise.emulator.sampling.sampler import Sampler
from hwnoise.networks.layers.base import Analog
from hwnoise.networks.models.reservoir.recurrence import Rows
from hwnoise.networks.sites.analog_step import AnalogStep

# All that tanh can give. It needs no data, and a closed loop that strays is not clipped into looking stable.
_LAYER = Analog(range=(-1.0, 1.0))


def drifts(noise: NoiseModel) -> bool:
    parts = [*noise.drift.values(), *(part.drift for part in noise.structure)]
    return any(drift is not None and drift.slow_fraction > 0 for drift in parts)


class NoisyNeurons:
    """Noise that is new at each row, so that rows can come in any order, and again."""

    def __init__(self, neurons: int, noise: NoiseModel, rng: Seed) -> None:
        self._step = None if noise == NoiseModel() else AnalogStep(_LAYER, neurons, noise, rng=rng)

    def __call__(self, clean: Rows, first_row: int) -> Rows:
        return clean if self._step is None else np.asarray(self._step.forward(clean, first_row).outputs, np.float32)


class DriftingNeurons:
    """Noise with the model's drift, which a reservoir answers differently from white noise. Rows must come in the
    order of time. Each tile of each step is one reading.
    """

    def __init__(self, neurons: int, noise: NoiseModel, rng: Seed) -> None:
        only_drive = noise.replace(**dict.fromkeys(TERMS, 0.0), structure=(), drift={}, clip=None, adc_bits=None)
        streams = np.random.default_rng(rng)
        self._drive = AnalogStep(_LAYER, neurons, only_drive, rng=streams)
        self._sampler = Sampler(noise, self._drive.placement.channels, rng=streams)
        self._dark = 0.0 if noise.dark_offset is None else noise.dark_offset

    def __call__(self, clean: Rows, first_row: int) -> Rows:
        placement = self._drive.placement
        signals = placement.to_signals(self._drive.forward(clean, first_row).outputs)
        noisy = self._sampler.sample(signals.reshape(-1, placement.channels), 1, first_row * placement.tiles)
        readings = self._sampler.read_out(noisy).reshape(signals.shape)
        return placement.to_activations(readings - self._dark).astype(np.float32)
