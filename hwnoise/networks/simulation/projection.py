"""Linear layers as one matrix, and the noise of an analog layer as that matrix passes it on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from hwnoise.core.arrays import FloatArray
from hwnoise.core.blocks import cut
from hwnoise.networks.layers.base import Dense, Layer, Shape
from hwnoise.networks.network import forward, widest
from hwnoise.networks.sites.analog_step import AnalogStep

MAX_ENTRIES = 1 << 24
"""Of any matrix that is built here."""


def affine_end(layers: Sequence[Layer], start: int) -> int:
    """The index of the first layer from `start` on that is not affine."""
    return next((index for index in range(start, len(layers)) if not layers[index].affine), len(layers))


def collapse(layers: Sequence[Layer], shapes: Sequence[Shape], start: int, stop: int) -> Dense:
    """The affine layers start..stop as one, on flattened samples and in float64."""
    outputs = math.prod(shapes[stop])
    matrix = np.empty((math.prod(shapes[start]), outputs))
    for block in cut(outputs, widest(shapes[start : stop + 1])):
        rows = block.stop - block.start
        gradient: FloatArray = np.eye(rows, outputs, block.start).reshape(rows, *shapes[stop])
        for index in reversed(range(start, stop)):
            found = layers[index].backward(np.zeros((rows, *shapes[index])), gradient, gradient).inputs
            assert found is not None
            gradient = found
        matrix[:, block] = gradient.reshape(rows, -1).T
    return Dense(matrix, forward(layers[start:stop], np.zeros((1, *shapes[start]))).ravel())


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

    It is exact but for drive noise, which enters to first order, and for the detector's clipping and quantization.
    """

    def __init__(self, step: AnalogStep, readout: Dense, dtype: type[np.floating], *, diagonal: bool = False) -> None:
        self.step, self._matrix, self._diagonal = step, readout.w, diagonal
        self._readout = readout.with_parameters(*(array.astype(dtype) for array in readout.parameters.values()))
        self.outputs = outputs = readout.w.shape[1]
        self.pairs = rows, columns = (np.arange(outputs),) * 2 if diagonal else np.tril_indices(outputs)
        products = np.take(readout.w, rows, 1) * np.take(readout.w, columns, 1)
        additive, multiplicative, shot = step.private
        tiled = self._by_tile(readout.w)
        self._constant = additive @ products + self._paired(step.offset_deviation * tiled.sum(axis=1)[None])
        for follows_signal, mixing in step.structure:
            if not follows_signal:
                self._constant += self._paired((mixing.T @ readout.w)[None])
        self._tiled = tiled.astype(dtype) if step.gain_deviation else None
        self._shot = (shot[:, None] * products).astype(dtype) if shot.any() else None
        self._growing = (
            self._by_tile(multiplicative[:, None] * products).astype(dtype) if multiplicative.any() else None
        )
        mixed = step.noise.drive_noise or any(follows_signal for follows_signal, _ in step.structure)
        self.values_per_sample = max(len(tiled) * len(rows), tiled.size if mixed else len(products))
        if step.noise.drive_noise:
            self.values_per_sample = max(self.values_per_sample, step.placement.channels * outputs)

    def _by_tile(self, values: FloatArray) -> FloatArray:
        """(neuron, column) as (tile, channel, column), with zeros for idle channels."""
        tiles = self.step.placement.tiles
        if tiles > 1 and (idle := -len(values) % self.step.placement.channels):
            values = np.pad(values, ((0, idle), (0, 0)))
        return values.reshape(tiles, -1, values.shape[1])

    def _per_tile(self, values: FloatArray, weights: FloatArray) -> FloatArray:
        return (self._by_tile(values.T).swapaxes(1, 2) @ weights).swapaxes(0, 1)

    def _paired(self, loadings: FloatArray) -> FloatArray:
        """The covariance (sample, pair) that independent unit sources give through (sample, source, output)."""
        if self._diagonal:
            return np.asarray(np.einsum("sij,sij->sj", loadings, loadings))
        return np.asarray((loadings.swapaxes(1, 2) @ loadings)[:, *self.pairs])

    def mixture(self, activations: FloatArray) -> Mixture:
        """For activations (sample, neuron) that are within range."""
        step = self.step
        x = activations + step.placement.shift if step.placement.shift else activations
        steady = self._constant if self._shot is None else self._constant + np.abs(x) @ self._shot
        for follows_signal, mixing in step.structure:
            if follows_signal:
                loadings = mixing.T @ (x.T[:, :, None] * self._matrix[:, None]).reshape(x.shape[1], -1)
                steady = steady + self._paired(loadings.reshape(-1, len(x), self.outputs).swapaxes(0, 1))
        if step.noise.drive_noise:
            steady = steady + self._paired(step.drive_loadings(activations, self._matrix))
        return Mixture(
            self._readout.forward(activations),
            None if self._tiled is None else self._per_tile(x, self._tiled),
            steady,
            None if self._growing is None else self._per_tile(x * x, self._growing),
        )

    def covariance(self, mixture: Mixture) -> FloatArray:
        """(sample, pair), over all gains."""
        gain_variance = self.step.gain_deviation**2
        total = mixture.steady + np.zeros((len(mixture.mean), 1))
        if mixture.signals is not None:
            total += gain_variance * self._paired(mixture.signals)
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
