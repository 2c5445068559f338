"""The second moments of one analog layer's noise, in units of activations. They all come from the terms."""

import functools
import math
from collections.abc import Iterable

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.terms import OwnGain, SharedGain, SharedOffset, Term
from hwnoise.networks.sites.placement import Placement

MAX_ENTRIES = 1 << 24
"""Of any matrix that is built for moments."""


class NoiseMoments:
    """For the model of a tile's mean, whose drift is counted in tiles, on the device's first `channels`."""

    def __init__(self, noise: NoiseModel, placement: Placement, channels: int) -> None:
        self.terms, self._placement, self.channels = noise.terms, placement, channels
        self.gain_deviation = self._deviation_of(SharedGain)
        self.offset_deviation = self._deviation_of(SharedOffset) / float(np.mean(np.abs(placement.scale)))
        """Of terms that reach all channels alike. The offset's holds only where the placement is even."""
        self._roots: dict[Term, FloatArray] = {}

    def _deviation_of(self, kind: type[Term]) -> float:
        return math.sqrt(2 * sum(term.intensity for term in self.terms if type(term) is kind))

    def joins_tiles(self, term: Term) -> bool:
        return not term.white and self._placement.tiles > 1

    def correlates(self, term: Term) -> bool:
        """Whether it correlates neurons: within a tile, or through its drift from tile to tile."""
        return term.shared or self.joins_tiles(term)

    @property
    def exact(self) -> bool:
        """Where it drifts, the product of the two gains and the means of several readings are approximated."""
        return all(term.exact and not self.joins_tiles(term) for term in self.terms)

    def by_tile(self, values: FloatArray) -> FloatArray:
        """(neuron, column) as (tile, channel, column), with zeros for idle channels."""
        idle = self._placement.tiles * self.channels - len(values)
        return (np.pad(values, ((0, idle), (0, 0))) if idle else values).reshape(-1, self.channels, values.shape[1])

    def _signals(self, activations: FloatArray) -> FloatArray:
        return self._placement.to_signals(activations, self.channels)

    @property
    def unit_signal(self) -> FloatArray:
        """The activations (1, neuron) at which activation + shift is 1."""
        return np.full((1, self._placement.neurons), 1 - self._placement.shift)

    def variance(self, activations: FloatArray, terms: Iterable[Term]) -> FloatArray:
        """Of these terms together, for activations (row, neuron)."""
        signals = self._signals(activations)
        total = sum((term.variance(signals) for term in terms), np.zeros_like(signals))
        return np.asarray(total.reshape(len(signals), -1)[:, : self._placement.neurons] / self._placement.scale**2)

    @functools.cached_property
    def _levels(self) -> dict[int, FloatArray]:
        powers = {term.power for term in self.terms if term.power is not None}
        return {n: self.variance(self.unit_signal, (term for term in self.terms if term.power == n)) for n in powers}

    def deviation(self, activations: FloatArray, *, tails: bool = False) -> FloatArray:
        """Of each value (row, neuron). With `tails`, too high rather than too low where the shared gain is large."""
        x, others = np.abs(activations + self._placement.shift), [term for term in self.terms if term.power is None]
        total = self.variance(activations, others) if others else np.zeros(activations.shape)
        for power, level in self._levels.items():
            total += level * x**power
        if tails and (own := [term for term in self.terms if type(term) is OwnGain]):
            total += 6 * self.gain_deviation * (1 + self.gain_deviation) * self.variance(self.unit_signal, own) * x**2
        return np.sqrt(total)

    def in_time(self, term: Term, loadings: FloatArray) -> FloatArray:
        """Loadings (row, tile, source, output) on a term's drifting draws, as loadings on independent ones."""
        if term.drift is not None and self.joins_tiles(term):
            if term not in self._roots:
                tiles = np.arange(self._placement.tiles)
                correlation = term.drift.correlation(tiles)[np.abs(tiles[:, None] - tiles)]
                self._roots[term] = np.linalg.cholesky(correlation + 1e-9 * np.eye(len(tiles))).T
            by_tile = np.moveaxis(loadings, 1, 0)
            loadings = np.moveaxis(np.tensordot(self._roots[term], by_tile, 1), 0, 1)
        return loadings.reshape(len(loadings), -1, loadings.shape[-1])

    def loadings(self, term: Term, activations: FloatArray, matrix: FloatArray) -> FloatArray:
        """What independent unit sources add to `activations @ matrix` through a term, as (row, source, output)."""
        found = term.loadings(self._signals(activations), self.by_tile((matrix.T / self._placement.scale).T))
        return self.in_time(
            term, found if found.ndim == 4 else np.broadcast_to(found, (len(activations), *found.shape))
        )

    def covariances(self, activations: FloatArray, terms: Iterable[Term]) -> FloatArray:
        """Of these terms together, as (row, neuron, neuron)."""
        neurons, terms = self._placement.neurons, list(terms)
        total = np.zeros((len(activations), neurons, neurons))
        np.einsum("sii->si", total)[...] = self.variance(activations, (t for t in terms if not self.correlates(t)))
        for term in filter(self.correlates, terms):
            loadings = self.loadings(term, activations, np.eye(neurons))
            total += loadings.swapaxes(1, 2) @ loadings
        return total

    def steady_and_relative(self) -> tuple[FloatArray, FloatArray, list[Term]]:
        """A and B (neuron, neuron) of the covariance A + B · x x', and the terms that it leaves out."""
        steady, relative = (
            self.covariances(self.unit_signal, (term for term in self.terms if term.power == power))[0]
            for power in (0, 2)
        )
        return steady, relative, [term for term in self.terms if term.power not in (0, 2)]

    def covariance(self, activations: FloatArray) -> FloatArray:
        """(neuron, neuron), as the mean over activations (row, neuron)."""
        (total, relative, others), x = self.steady_and_relative(), activations + self._placement.shift
        if relative.any():
            total += relative * (x.T @ x / len(x))
        own, shared = ([term for term in others if self.correlates(term) == wanted] for wanted in (False, True))
        if own:
            total.flat[:: len(total) + 1] += self.variance(activations, own).mean(axis=0)
        if shared:
            step = math.ceil(len(x) * max(len(total), self.channels) * len(total) / MAX_ENTRIES)
            total += self.covariances(activations[::step], shared).mean(axis=0)
        return total
