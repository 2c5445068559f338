"""Ways to draw from the first analog layer. Its clean activations are the same at each repeat, which saves work."""

import functools
import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.noise.signal_path import INVERTIBLE, AddDark, ClipToRails
from hwnoise.core.noise.terms import FIVE_TERMS, OwnGain, SharedGain
from hwnoise.emulator.sampling.kernels import TIED_REACH, fill_maxima
from hwnoise.emulator.sampling.streams import normals
from hwnoise.networks.layers.pooling import MaxPool
from hwnoise.networks.scenario import Scenario
from hwnoise.networks.simulation.projection import Projection, affine_end, collapse, roots
from hwnoise.networks.sites.noise_moments import MAX_ENTRIES

_STEADY_STREAM, _GROWING_STREAM = 1 << 15, 1 + (1 << 15)  # beyond those of the terms
_PRODUCT_NS, _SMALL_PRODUCT_NS = 0.04, 0.15  # a multiplication in a large matrix product, and in a small one
_WIDE_TILES = 64  # channels from which most pooling windows lie within one tile

Draw = Callable[[slice, int, int], tuple[FloatArray, int]]
"""From samples, first shot and repeats to noisy rows (sample × repeat, value) and a count of clipped values."""


class Route(Protocol):
    resume: int
    """The index of the layer that takes the rows."""
    values_per_shot: int

    @property
    def values_per_sample(self) -> int: ...

    def cost_ns(self, repeats: int) -> float:
        """Roughly what one shot takes."""

    def prepare(self, activations: FloatArray) -> Draw:
        """For activations (sample, neuron) that are within range."""


def quickest_route(scenario: Scenario, repeats: int, *, aligned: bool) -> Route:
    """All give the same distribution. A fast one must not be used where the detector clips: see `detector_acts`."""
    layers, start, every_neuron = scenario.net.layers, scenario.first + 1, EveryNeuron(scenario)
    if start < len(layers) and isinstance(layers[start], MaxPool):
        return Maxima(scenario, aligned=aligned) if repeats >= 16 and Maxima.supports(scenario) else every_neuron
    stop = affine_end(layers, start, scenario.sites)
    if stop == start or not OutputSpace.supports(scenario, stop):
        return every_neuron
    direct = every_neuron.cost_ns(repeats) + sum(layers[i].cost_ns(scenario.shapes[i]) for i in range(start, stop))
    return route if (route := OutputSpace(scenario, stop)).cost_ns(repeats) < direct else every_neuron


class EveryNeuron:
    """Draws each neuron. It works for any model."""

    def __init__(self, scenario: Scenario) -> None:
        self._step, self.resume = scenario.step, scenario.first + 1
        self.values_per_sample = self.values_per_shot = self._step.values_per_shot

    def cost_ns(self, repeats: int) -> float:
        return self._step.cost_ns

    def prepare(self, activations: FloatArray) -> Draw:
        def draw(samples: slice, first_shot: int, repeats: int) -> tuple[FloatArray, int]:
            passed = self._step.read(activations[samples], first_shot, repeats)
            return passed.outputs, passed.clipped

        return draw


class OutputSpace:
    """Draws the outputs of the linear layers that follow. Given the gains they are Gaussian, so this is exact."""

    @staticmethod
    def supports(scenario: Scenario, stop: int) -> bool:
        step, outputs = scenario.step, scenario.sizes[stop]
        fits = step.placement.neurons * outputs * (outputs + 1) // 2 <= MAX_ENTRIES
        single = step.placement.shots == 1 or step.is_linear
        gaussian = all(term.gaussian and term.exact for term in step.noise.terms)
        return (
            fits
            and single
            and gaussian
            and {type(part) for part in step.noise.path.to_reading} <= {AddDark, ClipToRails}
        )

    def __init__(self, scenario: Scenario, stop: int) -> None:
        self._scenario, self._step, self.resume, self._size = scenario, scenario.step, stop, scenario.sizes[stop]
        self.values_per_shot = (self._step.placement.tiles + 3) * self._size

    @functools.cached_property
    def _projection(self) -> Projection:
        scenario = self._scenario
        readout = collapse(scenario.net.layers, scenario.shapes, scenario.first + 1, self.resume)
        return Projection(self._step, readout, scenario.sampling_type)

    @property
    def values_per_sample(self) -> int:
        return self._projection.values_per_sample

    def cost_ns(self, repeats: int) -> float:
        moments, size, tiles = self._step.moments, self._size, self._step.placement.tiles
        neurons, kinds = self._step.placement.neurons, [type(term) for term in moments.terms]
        varying = [term for term in moments.terms if term.power != 0 and type(term) is not SharedGain]
        roots = 1 + tiles * (OwnGain in kinds)
        once = _PRODUCT_NS * neurons * size * (size / 2 + 1) * (1 + len(varying)) + roots * size**2 * (3 + size / 3)
        for term in filter(moments.correlates, varying):
            once += neurons * size * (5 + _SMALL_PRODUCT_NS * size + _PRODUCT_NS * tiles * moments.joins_tiles(term))
        return once / repeats + (roots * size + tiles) * (1.5 + _SMALL_PRODUCT_NS * size)

    def prepare(self, activations: FloatArray) -> Draw:
        step, size, dtype, tiles = self._step, self._size, activations.dtype, self._step.placement.tiles
        mean, signals, steady, growing = self._projection.mixture(activations)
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
                excess = step.sampler.shared(step.sampler.gain_term, first_shot, count * repeats, dtype)
                excess = excess.reshape(count, repeats, tiles)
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
    """Draws the maxima of a pool that follows, without storing the neurons.

    With `aligned`, no neuron is skipped, so that the same draw meets the same neuron under any model.
    """

    @staticmethod
    def supports(scenario: Scenario) -> bool:
        step, placement = scenario.step, scenario.step.placement
        wide = placement.tiles == 1 or placement.channels >= _WIDE_TILES
        plain = step.noise.is_made_of(*FIVE_TERMS, *INVERTIBLE, ClipToRails) and not step.sampler.others
        single = placement.shots == 1 or step.is_linear
        return wide and plain and single and placement.is_even and scenario.sampling_type is np.float32

    def __init__(self, scenario: Scenario, *, aligned: bool) -> None:
        step, pool, self.resume = scenario.step, scenario.net.layers[scenario.first + 1], scenario.first + 2
        assert isinstance(pool, MaxPool)
        self._step, self._members = step, pool.members(scenario.shapes[scenario.first])
        self._tile_of, self._own = step.placement.tile_of.astype(np.uint32), step.sampler.merged.astype(np.float32)
        self._reach = math.inf if aligned else 6.0  # a skipped neuron would have won once in a billion shots
        self.values_per_sample = step.placement.neurons
        self.values_per_shot = self._members.shape[1] + 4 * step.placement.tiles

    def cost_ns(self, repeats: int) -> float:
        return 0.7 * self._step.placement.neurons

    def prepare(self, activations: FloatArray) -> Draw:
        sampler, shift = self._step.sampler, self._step.placement.shift
        signal, tied = np.ascontiguousarray(activations + shift), maximum_of_equals(len(self._members))

        def draw(samples: slice, first_shot: int, repeats: int) -> tuple[FloatArray, int]:
            count = samples.stop - samples.start
            excess, offsets = (
                sampler.shared(term, first_shot, count * repeats, signal.dtype).reshape(count, repeats, -1).mT.copy()
                for term in (sampler.gain_term, sampler.offset_term)
            )
            out = np.empty((self._members.shape[1], count * repeats), np.float32)
            windows, noise = (self._members, self._tile_of), (1 + excess, offsets - shift, self._own)
            fill_maxima(
                sampler.key, _STEADY_STREAM, first_shot, signal[samples], *windows, *noise, tied, self._reach, out
            )
            return out.T, 0

        return draw


@functools.cache
def maximum_of_equals(count: int) -> FloatArray:
    """The table that gives one unit Gaussian the distribution of the largest of `count`, to about 1e-6."""
    from scipy.special import log_ndtr, ndtri_exp

    quantiles = ndtri_exp(log_ndtr(np.linspace(-TIED_REACH, TIED_REACH, 1025)) / count)
    return np.array([quantiles[:-1], np.diff(quantiles)], np.float32)
