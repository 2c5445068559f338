"""The moments of a network's outputs, without sampling any neuron."""

import itertools
import math

import numpy as np
from numpy.polynomial.legendre import leggauss

from hwnoise.core.arrays import FloatArray
from hwnoise.core.blocks import map_blocks
from hwnoise.core.noise.signal_path import INVERTIBLE, ClipToRails, Digitize
from hwnoise.core.noise.terms import FIVE_TERMS, OwnGain, SharedGain, SharedOffset
from hwnoise.networks.layers.activations import Activation
from hwnoise.networks.layers.base import Analog, Flatten
from hwnoise.networks.layers.pooling import MaxPool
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
from hwnoise.networks.simulation.projection import Projection, affine_end, collapse
from hwnoise.networks.sites.analog_step import AnalogStep
from hwnoise.networks.sites.noise_moments import MAX_ENTRIES

_EXPANSION_NS, _MAXIMUM_NS, _COVARIANCE_NS = 100.0, 15.0, 30.0  # for each neuron, and for each pair of them


class Propagation:
    """A way from the first analog layer's activations to the outputs. Building one may raise `OutOfReachError`."""

    closed_form = False
    trusted = False
    """Whether its error is known to be small, so that it needs no check against sampling."""
    sample_ns = 0.0
    """Roughly what one sample takes."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.values_per_sample = scenario, scenario.clean_values

    @property
    def exact(self) -> bool:
        return self.closed_form and all(step.moments.exact for step in self.scenario.steps.values())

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
        self.sample_ns += _COVARIANCE_NS * sum(size**2 for size in self.scenario.sizes[start:] if size <= widest)


def is_linear(scenario: Scenario) -> bool:
    layers = scenario.net.layers
    return affine_end(layers, scenario.first + 1, scenario.sites) == len(layers) and not scenario.detector_acts


def propagation(scenario: Scenario, *, clips: bool) -> Propagation:
    """The best way for this network. `clips`: whether the first analog layer's detector changes any value."""
    layers, start = scenario.net.layers, scenario.first + 1
    if not clips and affine_end(layers, start, scenario.sites) == len(layers):
        return ClosedForm(scenario)
    following = next((layer for layer in layers[start:] if not isinstance(layer, Flatten)), None)
    if (clips or isinstance(following, Activation | MaxPool)) and Conditional.supports(scenario.step):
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
        self.closed_form = self.trusted = all(term.exact for term in scenario.step.moments.terms)

    def block_moments(self, activations: FloatArray) -> tuple[FloatArray, FloatArray]:
        mixture = self._projection.mixture(activations)
        return mixture.mean, self._projection.covariance(mixture)


class Joint(Propagation):
    """Carries the full covariance, from the first narrow layer on."""

    def __init__(self, scenario: Scenario, *, clips: bool) -> None:
        super().__init__(scenario)
        layers, step = scenario.net.layers, scenario.step
        start = scenario.first + 1
        stop = start if clips else affine_end(layers, start, scenario.sites)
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
        self.sample_ns += scenario.sizes[start] * scenario.sizes[stop] ** 2 / 20
        linear = all(layer.affine or type(layer) is Analog for layer in layers[start:])
        self.closed_form = self.trusted = linear and all(
            step.is_linear
            and not step.placement.range
            and all(t.exact and t.power in (0, 2) for t in step.moments.terms)
            for step in scenario.steps.values()
        )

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

    @staticmethod
    def supports(step: AnalogStep) -> bool:
        correlating = {type(term) for term in step.moments.terms if step.moments.correlates(term)}
        integrated = {SharedGain, SharedOffset} if step.placement.tiles == 1 else set()
        plain = step.noise.is_made_of(*FIVE_TERMS, *INVERTIBLE, ClipToRails, Digitize)
        return correlating <= integrated and plain and step.placement.is_even

    def __init__(self, scenario: Scenario, *, clips: bool) -> None:
        super().__init__(scenario)
        layers, step, start = scenario.net.layers, scenario.step, scenario.first + 1
        self._stages = (through_detector(step) if clips else []) + stages(scenario, start, independent=True)
        local = list(
            itertools.takewhile(lambda layer: isinstance(layer, Activation | MaxPool | Flatten), layers[start:])
        )
        stop = start + len(local)
        shallow, moments = stop < affine_end(layers, stop, scenario.sites) == len(layers), step.moments
        bends = [layer for layer in local if not layer.affine]
        self.trusted = shallow and not clips and len(bends) == 1 and isinstance(bends[0], MaxPool)
        self._offset_deviation, self._offset_loadings = moments.offset_deviation, np.zeros(scenario.sizes[-1])
        if self.trusted:  # an offset passes through a maximum unchanged
            readout = collapse(layers, scenario.shapes, stop, len(layers))
            self._offset_deviation, self._offset_loadings = 0.0, moments.offset_deviation * readout.w.sum(axis=0)
        self.values_per_sample = scenario.sizes[start] * (4 if self.trusted else 16)
        self._allow_for_covariances(stop)
        # The order of the neurons turns over where the gain changes sign, and a ReLU at rest bends at zero offset.
        gain, strong = moments.gain_deviation, moments.gain_deviation > 0.1
        gains = _split_rule(-1 / gain, 3, 6 if strong else 3) if gain else [(0.0, 1.0)]
        offsets = _split_rule(0.0, 3, 3) if self._offset_deviation else [(0.0, 1.0)]
        self._nodes = [(u, v, share * other) for (u, share), (v, other) in itertools.product(gains, offsets)]
        each_ns = scenario.sizes[start] * (_MAXIMUM_NS if self.trusted else _EXPANSION_NS)
        self.sample_ns = len(self._nodes) * (self.sample_ns + each_ns)
        own = [term for term in moments.terms if not term.shared]
        self._levels = [(term, moments.variance(moments.unit_signal, [term])) for term in own]

    def _given(self, activations: FloatArray, u: float, v: float) -> Gaussian:
        """The outputs when gain and offset lie u and v deviations from their means."""
        deviation, x = self.scenario.step.moments.gain_deviation, activations + self.scenario.step.placement.shift
        variance, squared_gain = np.zeros_like(x), (1 + deviation * u) ** 2 / (1 + deviation**2)
        for term, level in self._levels:
            variance += (squared_gain * level if type(term) is OwnGain else level) * np.abs(x) ** (term.power or 0)
        state = Gaussian(activations + (deviation * u * x + self._offset_deviation * v), variance)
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
