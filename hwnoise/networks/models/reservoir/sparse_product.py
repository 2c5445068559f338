"""Several rows times a sparse matrix, with each weight applied to 16 rows in one vector instruction."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import uint64
from numpy.typing import NDArray

_WIDTH = 16


@intrinsic
def _weighted_sum(typing: Any, tile: Any, sources: Any, weights: Any, start: Any, stop: Any, sums: Any, to: Any) -> Any:
    """sums[to] = Σ weights[k] · tile[sources[k]] for k in start..stop. A plain loop keeps the sum in memory, not in a
    register, and takes three times as long.
    """

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), _WIDTH)

        def data(argument: int) -> Any:
            return context.make_array(signature.args[argument])(context, builder, values[argument]).data

        def row(argument: int, index: Any) -> Any:
            return builder.gep(builder.bitcast(data(argument), vector.as_pointer()), [index])

        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, values[4], start=values[3], intp=values[3].type) as loop:
            source, weight = (builder.load(builder.gep(data(argument), [loop.index])) for argument in (1, 2))
            first = builder.insert_element(vector(None), weight, ir.IntType(32)(0))
            spread = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _WIDTH)(None))
            term = builder.fmul(spread, builder.load(row(0, source), align=4), flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        builder.store(builder.load(total), row(5, values[6]), align=4)

    return types.void(tile, sources, weights, start, stop, sums, to), build


@njit(cache=True, nogil=True)
def sparse_product(
    state: NDArray[np.float32],
    further: NDArray[np.float32],
    starts: NDArray[np.int64],
    sources: NDArray[np.int64],
    weights: NDArray[np.float32],
) -> NDArray[np.float32]:
    """[state, further] @ a matrix that is given by its compressed columns."""
    rows, neurons = state.shape
    out = np.empty((rows, neurons), np.float32)
    tile, sums = np.zeros((neurons + further.shape[1], _WIDTH), np.float32), np.empty((neurons, _WIDTH), np.float32)
    for first in range(0, rows, _WIDTH):
        count = min(_WIDTH, rows - first)
        _transpose(state[first : first + count], tile)
        _transpose(further[first : first + count], tile[neurons:])
        for neuron in range(neurons):
            start, stop = starts[neuron], starts[neuron + 1]
            _weighted_sum(tile, sources, weights, start, stop, sums, neuron)  # type: ignore[call-arg]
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
