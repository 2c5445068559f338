"""Ways to draw from the first analog layer. Its clean activations are the same at each repeat, which saves work."""

import functools
import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.emulator.sampling.kernels import TIED_REACH, fill_maxima
from hwnoise.emulator.sampling.streams import normals
from hwnoise.networks.layers.base import Dense, Shape
from hwnoise.networks.layers.pooling import MaxPool
from hwnoise.networks.simulation.projection import Projection, roots
from hwnoise.networks.sites.analog_step import AnalogStep

_GAIN_STREAM, _STEADY_STREAM, _GROWING_STREAM = range(3)

Draw = Callable[[slice, int, int], tuple[FloatArray, int]]
"""From samples, first shot and repeats to noisy rows (sample × repeat, value) and a count of clipped values."""


class Route(Protocol):
    resume: int
    """The index of the layer that takes the rows."""
    values_per_sample: int
    values_per_shot: int

    def prepare(self, activations: FloatArray) -> Draw:
        """For activations (sample, neuron) that are within range."""


class EveryNeuron:
    """Draws each neuron. It works for any model."""

    def __init__(self, step: AnalogStep, resume: int) -> None:
        self._step, self.resume = step, resume
        self.values_per_sample = self.values_per_shot = 2 * step.placement.neurons * step.placement.shots

    def prepare(self, activations: FloatArray) -> Draw:
        def draw(samples: slice, first_shot: int, repeats: int) -> tuple[FloatArray, int]:
            passed = self._step.read(activations[samples], first_shot, repeats)
            return passed.outputs, passed.clipped

        return draw


class OutputSpace:
    """Draws the outputs of the linear layers that follow. Given the gains they are Gaussian, so this is exact."""

    def __init__(self, step: AnalogStep, readout: Dense, resume: int, dtype: type[np.floating]) -> None:
        self._step, self._projection, self.resume = step, Projection(step, readout, dtype), resume
        self.values_per_sample = self._projection.values_per_sample
        self.values_per_shot = (step.placement.tiles + 3) * self._projection.outputs

    def prepare(self, activations: FloatArray) -> Draw:
        step, size, dtype = self._step, self._projection.outputs, activations.dtype
        mean, signals, steady, growing = self._projection.mixture(activations)
        tiles = step.placement.tiles
        steady = np.broadcast_to(np.ascontiguousarray(roots(steady, size), dtype), (len(mean), size, size))
        if growing is not None:
            growing = np.ascontiguousarray(roots(growing, size), dtype).reshape(len(mean), -1, size)

        def draw(samples: slice, first_shot: int, repeats: int) -> tuple[FloatArray, int]:
            count = samples.stop - samples.start

            def unit(stream: int, width: int) -> FloatArray:
                draws = normals(step.key, stream, first_shot, count * repeats, width)
                return draws.astype(dtype, copy=False).reshape(count, repeats, width)

            shots = unit(_STEADY_STREAM, size) @ steady[samples]
            if signals is not None:
                excess = step.gain_deviation * unit(_GAIN_STREAM, tiles)
                shots += excess * signals[samples] if tiles == 1 else excess @ signals[samples]
            if growing is not None:
                draws = unit(_GROWING_STREAM, tiles * size)
                if signals is not None:
                    draws *= np.repeat(1 + excess, size, axis=2)
                shots += draws @ growing[samples]
            shots += mean[samples, None]
            return shots.reshape(-1, size), 0

        return draw


class Maxima:
    """Draws the maxima of a pool that follows, without storing the neurons. Only float32, and no `structure`.

    With `aligned`, no neuron is skipped, so that the same draw meets the same neuron under any model.
    """

    def __init__(self, step: AnalogStep, pool: MaxPool, shape: Shape, resume: int, *, aligned: bool) -> None:
        self._step, self._members, self.resume = step, pool.members(shape), resume
        self._tile_of, self._private = step.placement.tile_of.astype(np.uint32), step.private.astype(np.float32)
        self._reach = math.inf if aligned else 6.0  # a skipped neuron would have won once in a billion shots
        self.values_per_sample = step.placement.neurons
        self.values_per_shot = self._members.shape[1] + 4 * step.placement.tiles

    def prepare(self, activations: FloatArray) -> Draw:
        step, shift, tiles = self._step, self._step.placement.shift, self._step.placement.tiles
        signal, tied = np.ascontiguousarray(activations + shift), maximum_of_equals(len(self._members))

        def draw(samples: slice, first_shot: int, repeats: int) -> tuple[FloatArray, int]:
            shots = (samples.stop - samples.start) * repeats
            shared = normals(step.key, _GAIN_STREAM, first_shot, shots, 2 * tiles).reshape(-1, repeats, 2, tiles)
            gains, offsets = np.ascontiguousarray(shared.transpose(2, 0, 3, 1))
            out = np.empty((self._members.shape[1], shots), np.float32)
            fill_maxima(
                step.key,
                _STEADY_STREAM,
                first_shot,
                signal[samples],
                self._members,
                self._tile_of,
                1 + step.gain_deviation * gains,
                step.offset_deviation * offsets - shift,
                self._private,
                tied,
                self._reach,
                out,
            )
            return out.T, 0

        return draw


@functools.cache
def maximum_of_equals(count: int) -> FloatArray:
    """The table that gives one unit Gaussian the distribution of the largest of `count`, to about 1e-6."""
    from scipy.special import log_ndtr, ndtri_exp

    quantiles = ndtri_exp(log_ndtr(np.linspace(-TIED_REACH, TIED_REACH, 1025)) / count)
    return np.array([quantiles[:-1], np.diff(quantiles)], np.float32)
