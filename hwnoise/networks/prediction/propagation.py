"""The moments of a network's outputs, without sampling any neuron."""

import itertools
import math

import numpy as np
from numpy.polynomial.legendre import leggauss

from hwnoise.core.arrays import FloatArray
from hwnoise.core.blocks import cut, map_blocks
from hwnoise.emulator.sampling.streams import normals
from hwnoise.networks.layers.activations import Activation
from hwnoise.networks.layers.base import Flatten
from hwnoise.networks.layers.pooling import MaxPool
from hwnoise.networks.network import forward
from hwnoise.networks.outputs import Tally, Votes
from hwnoise.networks.prediction.moments import (
    MAX_CORRELATED,
    Gaussian,
    OutOfReachError,
    require_narrow,
    stages,
    through_analog,
    through_detector,
    unpacked,
)
from hwnoise.networks.scenario import Scenario
from hwnoise.networks.simulation.projection import MAX_ENTRIES, Projection, affine_end, collapse, roots

_GOLDEN = (math.sqrt(5) - 1) / 2
_TYPICAL_SAMPLES = 8


class Propagation:
    """A way from the first analog layer's activations to the outputs. Building one may raise `OutOfReachError`."""

    closed_form = False
    trusted = False
    """Whether its error is known to be small, so that it needs no check against sampling."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.values_per_sample = scenario, scenario.clean_values

    @property
    def exact(self) -> bool:
        return self.closed_form and not any(step.drift_joins_tiles for step in self.scenario.steps.values())

    def block_moments(self, activations: FloatArray) -> tuple[FloatArray, FloatArray]:
        raise NotImplementedError

    def moments(self) -> tuple[FloatArray, FloatArray, float]:
        """The mean, the variance, and the fraction of analog values that the first layer's range clips."""
        scenario = self.scenario
        mean, variance = np.empty((2, len(scenario.inputs), scenario.sizes[-1]))

        def run(block: slice) -> int:
            activations, clipped = scenario.activations(block, np.float64)
            mean[block], variance[block] = self.block_moments(activations)
            return clipped

        clipped = sum(map_blocks(run, len(scenario.inputs), max(self.values_per_sample, scenario.clean_values)))
        return mean, np.maximum(variance, 0.0), clipped / scenario.analog_values

    def _allow_for_covariances(self, start: int) -> None:
        widest = max((size for size in self.scenario.sizes[start:] if size <= MAX_CORRELATED), default=1)
        self.values_per_sample = max(self.values_per_sample, 4 * widest**2, 32 * widest)


def is_linear(scenario: Scenario, *, clips: bool) -> bool:
    return not clips and affine_end(scenario.net.layers, scenario.first + 1) == len(scenario.net.layers)


def propagation(scenario: Scenario, *, clips: bool) -> Propagation:
    """The best way for this network. `clips`: whether the first analog layer's detector changes any value."""
    layers, start, noise, step = scenario.net.layers, scenario.first + 1, scenario.noise, scenario.step
    if is_linear(scenario, clips=clips):
        return ClosedForm(scenario)
    following = next((layer for layer in layers[start:] if not isinstance(layer, Flatten)), None)
    shared = step.placement.tiles > 1 and (noise.additive_correlated or noise.multiplicative_correlated)
    if (clips or isinstance(following, Activation | MaxPool)) and not (shared or step.structure or noise.drive_noise):
        return Conditional(scenario, clips=clips)
    return Joint(scenario, clips=clips)


class ClosedForm(Propagation):
    """One analog layer with only linear layers after it: the closed form."""

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        layers, start = scenario.net.layers, scenario.first + 1
        if scenario.sizes[start] * scenario.sizes[-1] > MAX_ENTRIES:
            raise OutOfReachError(f"{scenario.sizes[start]} neurons to {scenario.sizes[-1]} outputs are too many")
        readout = collapse(layers, scenario.shapes, start, len(layers))
        self._projection = Projection(scenario.step, readout, np.float64, diagonal=True)
        self.values_per_sample = self._projection.values_per_sample
        self.closed_form = self.trusted = not scenario.noise.drive_noise

    def block_moments(self, activations: FloatArray) -> tuple[FloatArray, FloatArray]:
        mixture = self._projection.mixture(activations)
        return mixture.mean, self._projection.covariance(mixture)


class Joint(Propagation):
    """Carries the full covariance, from the first narrow layer on."""

    def __init__(self, scenario: Scenario, *, clips: bool) -> None:
        super().__init__(scenario)
        layers, step, noise = scenario.net.layers, scenario.step, scenario.noise
        start = scenario.first + 1
        stop = start if clips else affine_end(layers, start)
        require_narrow(scenario, stop)
        self._projection = None
        if scenario.sizes[start] <= scenario.sizes[stop] or stop == start:
            entry = [through_analog(step), *(through_detector(step) if clips else [])]
            self._stages = entry + stages(scenario, start, independent=False)
        elif scenario.sizes[start] * scenario.sizes[stop] ** 2 > 2 * MAX_ENTRIES:
            raise OutOfReachError(f"layer {start}, {layers[start]}, is too large")
        else:
            self._projection = Projection(step, collapse(layers, scenario.shapes, start, stop), np.float64)
            self._stages = stages(scenario, stop, independent=False)
            self.values_per_sample = self._projection.values_per_sample
        self._allow_for_covariances(start if self._projection is None else stop)
        linear = all(layers[index].affine or index in scenario.steps for index in range(start, len(layers)))
        self.closed_form = self.trusted = linear and not (noise.span or noise.clip or noise.shot or noise.drive_noise)

    def block_moments(self, activations: FloatArray) -> tuple[FloatArray, FloatArray]:
        if (projection := self._projection) is None:
            state = Gaussian(activations, np.zeros_like(activations))
        else:
            mixture = projection.mixture(activations)
            state = Gaussian(mixture.mean, unpacked(projection.covariance(mixture), projection.outputs))
        for stage in self._stages:
            state = stage(state)
        return state.mean, state.variance


class Conditional(Propagation):
    """Given the shared gain and offset, the neurons are independent Gaussians. This integrates over those two."""

    def __init__(self, scenario: Scenario, *, clips: bool) -> None:
        super().__init__(scenario)
        layers, step, start = scenario.net.layers, scenario.step, scenario.first + 1
        self._stages = (through_detector(step) if clips else []) + stages(scenario, start, independent=True)
        local = list(
            itertools.takewhile(lambda layer: isinstance(layer, Activation | MaxPool | Flatten), layers[start:])
        )
        stop = start + len(local)
        self.shallow = stop < affine_end(layers, stop) == len(layers)
        """Whether the outputs are sums over independent neurons, and so nearly Gaussian given gain and offset."""
        bends = [layer for layer in local if not layer.affine]
        self.trusted = self.shallow and not clips and len(bends) == 1 and isinstance(bends[0], MaxPool)
        self._sums_from = stop
        self._offset_deviation, self._offset_loadings = step.offset_deviation, np.zeros(scenario.sizes[-1])
        if self.trusted:  # an offset passes through a maximum unchanged
            readout = collapse(layers, scenario.shapes, stop, len(layers))
            self._offset_deviation, self._offset_loadings = 0.0, step.offset_deviation * readout.w.sum(axis=0)
        self.values_per_sample = scenario.sizes[start] * (4 if self.trusted else 16)
        self._allow_for_covariances(stop)
        # The order of the neurons turns over where the gain changes sign, and a ReLU at rest bends at zero offset.
        gain, strong = step.gain_deviation, step.gain_deviation > 0.1
        gains = _split_rule(-1 / gain, 3, 6 if strong else 3) if gain else [(0.0, 1.0)]
        offsets = _split_rule(0.0, 3, 3) if self._offset_deviation else [(0.0, 1.0)]
        self._nodes = [(u, v, share * other) for (u, share), (v, other) in itertools.product(gains, offsets)]

    def summands(self) -> float:
        """How many equal pools would make a sum as nearly Gaussian as a typical output is. Only if `trusted`."""
        scenario, stop = self.scenario.thinned(_TYPICAL_SAMPLES), self._sums_from
        layers, start, step = scenario.net.layers, scenario.first + 1, scenario.step
        own = step.private_variance(scenario.activations(slice(None), np.float64)[0] + step.placement.shift, 1.0)
        pooled = forward(layers[start:stop], own.reshape(-1, *scenario.shapes[start])).reshape(len(own), -1)
        squares = collapse(layers, scenario.shapes, stop, len(layers)).w ** 2
        pooled, squares = (each / (each.max() or 1.0) for each in (pooled, squares))
        peaks = pooled**2 @ squares**2
        noisy = peaks > 0
        return float(np.median((pooled @ squares)[noisy] ** 2 / peaks[noisy])) if noisy.any() else math.inf

    def _given(self, activations: FloatArray, u: float | FloatArray, v: float | FloatArray) -> Gaussian:
        """The outputs when gain and offset lie u and v deviations from their means."""
        step = self.scenario.step
        x, excess = activations + step.placement.shift, step.gain_deviation * u
        state = Gaussian(activations + (excess * x + self._offset_deviation * v), step.private_variance(x, 1 + excess))
        for stage in self._stages:
            state = stage(state)
        return state

    def block_moments(self, activations: FloatArray) -> tuple[FloatArray, FloatArray]:
        states = (self._given(activations, u, v) for u, v, _ in self._nodes)
        means, variances = np.array([(state.mean, state.variance) for state in states]).swapaxes(0, 1)
        weights = np.array([weight for *_, weight in self._nodes])
        weights /= weights.sum()
        mean = np.tensordot(weights, means, 1)
        return mean, np.tensordot(weights, variances + (means - mean) ** 2, 1) + self._offset_loadings**2

    def votes(self, shots: int) -> Votes:
        """From about `shots` draws of the outputs in all. Only for a `shallow` network.

        Accuracy jumps where the gain changes sign, so nodes of equal probability stand in for Gaussian quadrature.
        Each sample shifts them at random, which leaves no bias.
        """
        from scipy.special import ndtri

        scenario, size = self.scenario, self.scenario.sizes[-1]
        samples, shared = len(scenario.inputs), len(self._nodes) > 1
        nodes = max(4, math.ceil(shots / 8 / samples)) if shared else 1
        draws = max(2, math.ceil(shots / (samples * nodes)))
        shifts = np.random.default_rng(scenario.key).uniform(1e-9, 1 - 1e-9, (2, samples))
        offset, pairs, tally = np.outer(*[self._offset_loadings] * 2), np.tril_indices(size), Tally(samples, size)

        def run(block: slice) -> None:
            activations = scenario.activations(block, np.float64)[0]
            for chunk in cut(nodes, self.values_per_sample):
                index = np.arange(chunk.start, chunk.stop)
                u = ndtri((index + shifts[0, block, None]) / nodes).reshape(-1, 1)
                v = ndtri(np.maximum((index * _GOLDEN + shifts[1, block, None]) % 1, 1e-12)).reshape(-1, 1)
                state = self._given(np.repeat(activations, len(index), axis=0), u, v)
                root = roots((state.covariance + offset)[:, *pairs], size)
                unit = normals(scenario.key, 0, (block.start * nodes + chunk.start) * draws, len(root) * draws, size)
                outputs = state.mean[:, None] + unit.reshape(len(root), draws, size) @ root
                tally.add(block, outputs.reshape(len(activations), -1, size))

        map_blocks(run, samples, max(scenario.clean_values, nodes * max(self.values_per_sample, draws * size)))
        return Votes(tally.votes().shares, nodes if shared else draws)


def _split_rule(kink: float, below: int, above: int) -> list[tuple[float, float]]:
    """Gaussian quadrature for a unit Gaussian, with a rule of its own on each side of a kink: (node, weight)."""
    grid, grid_weights = leggauss(96)
    rule: list[tuple[float, float]] = []
    for low, high, count in ((-9.0, kink, below), (kink, 9.0, above)) if kink > -5.5 else ((-9.0, 9.0, above),):
        points = low + (high - low) * (grid + 1) / 2
        masses = grid_weights * (high - low) / 2 * np.exp(-(points**2) / 2) / math.sqrt(2 * math.pi)
        # Golub and Welsch: the nodes are the eigenvalues of multiplication by z among orthonormal polynomials.
        basis = np.linalg.qr(np.sqrt(masses)[:, None] * np.vander(points, count, increasing=True))[0]
        nodes, vectors = np.linalg.eigh(basis.T @ (points[:, None] * basis))
        rule += zip(nodes.tolist(), (masses.sum() * vectors[0] ** 2).tolist(), strict=True)
    return rule
