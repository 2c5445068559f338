"""Several rows times a sparse matrix. The rows lie side by side, so that each weight meets many in one instruction."""

import numpy as np
from numba import njit
from numpy import uint64
from numpy.typing import NDArray

_WIDTH = 64


@njit(cache=True, nogil=True, fastmath={"contract"})
def sparse_product(
    state: NDArray[np.float32],
    further: NDArray[np.float32],
    starts: NDArray[np.int64],
    sources: NDArray[np.int64],
    weights: NDArray[np.float32],
) -> NDArray[np.float32]:
    """[state, further] @ a matrix that is given by its compressed columns."""
    rows, neurons = state.shape
    out, width = np.empty((rows, neurons), np.float32), min(rows, _WIDTH)
    tile, sums = np.zeros((neurons + further.shape[1], width), np.float32), np.empty((neurons, width), np.float32)
    for first in range(0, rows, width):
        count = min(width, rows - first)
        _transpose(state[first : first + count], tile)
        _transpose(further[first : first + count], tile[neurons:])
        sums[:] = 0
        for neuron in range(uint64(neurons)):
            start, stop = starts[neuron], starts[neuron + uint64(1)]
            for k in range(start, stop - 3, 4):  # four weights for each load and store of the sum
                a, b, c, d = uint64(sources[k]), uint64(sources[k + 1]), uint64(sources[k + 2]), uint64(sources[k + 3])
                p, q, r, s = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
                for row in range(uint64(width)):
                    sums[neuron, row] += p * tile[a, row] + q * tile[b, row] + r * tile[c, row] + s * tile[d, row]
            for k in range(stop - (stop - start) % 4, stop):
                a, p = uint64(sources[k]), weights[k]
                for row in range(uint64(width)):
                    sums[neuron, row] += p * tile[a, row]
        _transpose(sums[:, :count], out[first:])
    return out


@njit(cache=True, nogil=True)
def _transpose(matrix: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    """Into the leading corner of `out`, four rows at a time."""
    rows, columns = matrix.shape
    for row in range(0, rows - 3, 4):
        a, b, c, d = uint64(row), uint64(row + 1), uint64(row + 2), uint64(row + 3)
        for column in range(uint64(columns)):
            out[column, a], out[column, b] = matrix[a, column], matrix[b, column]
            out[column, c], out[column, d] = matrix[c, column], matrix[d, column]
    for row in range(rows - rows % 4, rows):
        for column in range(columns):
            out[column, row] = matrix[row, column]
