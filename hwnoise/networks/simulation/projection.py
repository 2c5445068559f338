"""Linear layers as one matrix, and the noise of an analog layer as that matrix passes it on."""

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from hwnoise.core.arrays import FloatArray
from hwnoise.core.blocks import cut
from hwnoise.core.noise.terms import OwnGain, SharedGain
from hwnoise.networks.execute import backpropagate, execute
from hwnoise.networks.layers.base import Analog, Dense, Layer, Shape
from hwnoise.networks.network import widest
from hwnoise.networks.sites.analog_step import AnalogStep


def affine_end(layers: Sequence[Layer], start: int, sites: Container[int]) -> int:
    """The index of the first layer from `start` on that is one of the `sites`, or is not affine."""
    bends = (i for i in range(start, len(layers)) if i in sites or not (layers[i].affine or type(layers[i]) is Analog))
    return next(bends, len(layers))


def collapse(layers: Sequence[Layer], shapes: Sequence[Shape], start: int, stop: int) -> Dense:
    """The affine layers start..stop as one, on flattened samples and in float64."""
    outputs = math.prod(shapes[stop])
    matrix = np.empty((math.prod(shapes[start]), outputs))
    for block in cut(outputs, widest(shapes[start : stop + 1])):
        rows = block.stop - block.start
        values = [np.zeros((rows, *shape)) for shape in shapes[start : stop + 1]]
        gradient: FloatArray | None = np.eye(rows, outputs, block.start).reshape(rows, *shapes[stop])
        for _, found in backpropagate(layers[start:stop], values, np.asarray(gradient)):
            gradient = found.inputs
        matrix[:, block] = np.reshape(np.asarray(gradient), (rows, -1)).T
    return Dense(matrix, execute(layers, np.zeros((1, *shapes[start])), start, stop).ravel())


class Mixture(NamedTuple):
    """Given each tile's gain g_t, a Gaussian with the mean `mean` + Σ (g_t − 1) `signals`_t and the covariance
    `steady` + Σ g_t² `growing`_t. Covariances hold the pairs of outputs of their `Projection` along the last axis.
    """

    mean: FloatArray
    signals: FloatArray | None
    """(sample, tile, output)."""
    steady: FloatArray
    """(sample, pair), or (1, pair) if it is the same for all."""
    growing: FloatArray | None
    """(sample, tile, pair)."""


class Projection:
    """The noise of `step` in the outputs of `readout`, for each pair in the lower triangle or only on the diagonal.

    It is as exact as the terms' moments are, and leaves out the detector's clipping and quantization.
    """

    def __init__(self, step: AnalogStep, readout: Dense, dtype: type[np.floating], *, diagonal: bool = False) -> None:
        self._moments, self._matrix, self._diagonal = step.moments, readout.w, diagonal
        self._shift = np.asarray(step.placement.shift, dtype) if np.any(step.placement.shift) else None
        self._readout = readout.with_parameters(*(array.astype(dtype) for array in readout.parameters.values()))
        self.outputs = outputs = readout.w.shape[1]
        self.pairs = rows, columns = (np.arange(outputs),) * 2 if diagonal else np.tril_indices(outputs)
        products = np.take(readout.w, rows, 1) * np.take(readout.w, columns, 1)
        moments, tiled = step.moments, step.moments.by_tile(readout.w)
        self._constant, self._products = np.zeros((1, len(rows))), products.astype(dtype)
        self._gain, self._tiled, self._growing = None, tiled.astype(dtype), None
        self._own, self._shared = [], []
        for term in moments.terms:
            if type(term) is SharedGain:
                self._gain = term
            elif term.power == 0 and moments.correlates(term):
                self._constant += self._paired(moments.loadings(term, moments.unit_signal, readout.w))
            elif moments.correlates(term):
                self._shared.append(term)
            elif term.power is None:
                self._own.append((term, self._products))
            elif term.power == 0:
                self._constant += moments.variance(moments.unit_signal, [term]) @ products
            else:
                weighted = moments.variance(moments.unit_signal, [term]).T * products
                if type(term) is OwnGain:
                    self._growing = moments.by_tile(weighted / (1 + moments.gain_deviation**2)).astype(dtype)
                else:
                    self._own.append((term, weighted.astype(dtype)))
        self.values_per_sample = max(len(tiled) * len(rows), tiled.size if self._shared else len(products))

    def _per_tile(self, values: FloatArray, weights: FloatArray) -> FloatArray:
        return (self._moments.by_tile(values.T).swapaxes(1, 2) @ weights).swapaxes(0, 1)

    def _paired(self, loadings: FloatArray) -> FloatArray:
        """The covariance (sample, pair) that independent unit sources give through (sample, source, output)."""
        if self._diagonal:
            return np.asarray(np.einsum("sij,sij->sj", loadings, loadings))
        return np.asarray((loadings.swapaxes(1, 2) @ loadings)[:, *self.pairs])

    def mixture(self, activations: FloatArray) -> Mixture:
        """For activations (sample, neuron) that are within range."""
        x, steady = activations if self._shift is None else activations + self._shift, self._constant
        for term, weights in self._own:
            sizes = self._moments.variance(activations, [term]) if term.power is None else np.abs(x) ** term.power
            steady = steady + sizes @ weights
        for term in self._shared:
            steady = steady + self._paired(self._moments.loadings(term, activations, self._matrix))
        signals = None if self._gain is None else self._per_tile(x, self._tiled)
        if signals is None or self._shift is not None:
            mean = self._readout.forward(activations)
        else:
            mean = signals.sum(axis=1) + (0.0 if self._readout.b is None else self._readout.b)
        return Mixture(mean, signals, steady, None if self._growing is None else self._per_tile(x * x, self._growing))

    def covariance(self, mixture: Mixture) -> FloatArray:
        """(sample, pair), over all gains."""
        gain_variance = self._moments.gain_deviation**2
        total = mixture.steady + np.zeros((len(mixture.mean), 1))
        if mixture.signals is not None and self._gain is not None:
            total += gain_variance * self._paired(self._moments.in_time(self._gain, mixture.signals[:, :, None]))
        if mixture.growing is not None:
            total += (1 + gain_variance) * mixture.growing.sum(axis=1)
        return total


def roots(triangles: FloatArray, size: int) -> FloatArray:
    """Matrices U (..., size, size) with U'U = the covariances, which come as lower triangles and may be singular."""
    out = np.zeros((*triangles.shape[:-1], size, size))
    packed = np.ascontiguousarray(triangles, np.float64).reshape(-1, triangles.shape[-1])
    _cholesky(packed, out.reshape(-1, size, size))
    return out.swapaxes(-1, -2)


@njit(cache=True, nogil=True, error_model="numpy")
def _cholesky(triangles: FloatArray, out: FloatArray) -> None:
    for index in range(len(out)):
        entry = 0
        for row in range(out.shape[1]):
            diagonal = left = triangles[index, entry + row]
            for column in range(row):
                rest = triangles[index, entry + column]
                for inner in range(column):
                    rest -= out[index, row, inner] * out[index, column, inner]
                if out[index, column, column] > 0:
                    # Rounding in a singular matrix must not hand out more variance than the row has.
                    most = np.sqrt(max(left, 0.0))
                    out[index, row, column] = min(max(rest / out[index, column, column], -most), most)
                    left -= out[index, row, column] ** 2
            out[index, row, row] = np.sqrt(left) if left > 1e-12 * diagonal else 0.0
            entry += row + 1
