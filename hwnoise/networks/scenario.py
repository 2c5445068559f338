"""A placed network, its inputs and one noise model: what `simulate` and `predict` both start from."""

import math

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.blocks import map_blocks
from hwnoise.core.noise.model import NoiseModel
from hwnoise.emulator.sampling.streams import normals
from hwnoise.networks.network import Network, forward, widest
from hwnoise.networks.sites.analog_step import AnalogStep


class Scenario:
    def __init__(self, net: Network, inputs: FloatArray, noise: NoiseModel, key: int) -> None:
        self.net, self.inputs, self.noise, self.key = net, inputs, noise, key
        self.shapes = net.shapes(inputs.shape[1:])
        self.sizes = [math.prod(shape) for shape in self.shapes]
        self.steps = {i: AnalogStep(layer, self.sizes[i], noise, rng=[key, i]) for i, layer in net.analog.items()}
        self.first = min(self.steps)
        """The index of the first analog layer. All before it is clean."""
        self.step = self.steps[self.first]
        self.clean_values = widest(self.shapes[: self.first + 1])
        self.analog_values = len(inputs) * sum(self.sizes[index] for index in self.steps)

    def under(self, noise: NoiseModel) -> "Scenario":
        return Scenario(self.net, self.inputs, noise, self.key)

    def thinned(self, samples: int) -> "Scenario":
        """At most this many of the samples, evenly spaced."""
        return Scenario(self.net, self.inputs[:: math.ceil(len(self.inputs) / samples)], self.noise, self.key)

    def shortened(self) -> "Scenario":
        """From the first analog layer on, for jobs that are repeated; unless its inputs would take far more memory."""
        if not self.first or self.sizes[self.first] > 2 * self.sizes[0]:
            return self
        inputs = Network(self.net.layers[: self.first])(self.inputs)
        return Scenario(Network(self.net.layers[self.first :]), inputs, self.noise, self.key)

    def repeats_for(self, shots: int) -> int:
        """The repeats that make about this many shots over all samples."""
        return max(2, math.ceil(shots / len(self.inputs)))

    def activations(self, block: slice, dtype: type[np.floating]) -> tuple[FloatArray, int]:
        """The first analog layer's values without noise (sample, neuron); and how many were out of its reach."""
        batch = forward(self.net.layers[: self.first], self.inputs[block].astype(dtype, copy=False))
        return self.step.driven(batch.reshape(len(batch), -1))

    def reaching(self, index: int) -> FloatArray:
        """What reaches a layer without noise, as (sample, value) in float64."""
        inputs = self.inputs.astype(np.float64, copy=False)
        return (Network(self.net.layers[:index])(inputs) if index else inputs).reshape(len(inputs), -1)

    def clean_outputs(self) -> FloatArray:
        return self.reaching(len(self.net.layers))

    def detector_acts(self) -> bool:
        """Whether the first analog layer's detector rounds its values, or noise can take one to an end of its range."""
        if self.noise.clip is None or self.noise.adc_bits:
            return self.noise.clip is not None
        return any(
            map_blocks(
                lambda block: self.step.may_clip(self.activations(block, np.float64)[0]),
                len(self.inputs),
                self.clean_values,
            )
        )

    def sampling_type(self) -> type[np.floating]:
        """float32, unless its rounding or its range would show in the noise."""
        few: FloatArray = self.inputs[:: math.ceil(len(self.inputs) / 8)].astype(np.float64)
        dark = 0.0 if self.noise.dark_offset is None else np.abs(self.noise.dark_offset).max()
        few = stirred = forward(self.net.layers[: self.first], few)
        for index, layer in enumerate(self.net.layers[self.first :], self.first):
            few, stirred = layer.forward(few), layer.forward(stirred)
            if step := self.steps.get(index):
                rows, placement = few.reshape(len(few), -1), step.placement
                largest = np.abs(rows).max() + abs(placement.shift) + dark / abs(placement.scale)
                deviation = step.deviation(rows)
                if not max(1e-4 * largest, 1e-12) < deviation.max() < 1e12:
                    return np.float64
                stirred = stirred + (deviation * normals(0, 0, 0, *rows.shape)).reshape(few.shape)
        # A large bias, as of a regression in its own units, can hide the noise at the outputs too.
        return np.float32 if np.abs(stirred - few).max() > 1e-5 * np.abs(few).max() else np.float64
