"""Covariance matrices: their checks, and their largest components."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, finite_array
from hwnoise.core.errors import InputError

_ROUNDING = 1e-5  # of the trace; covariances are often computed in float32
_LANCZOS_FROM, _LANCZOS_SHARE = 256, 1 / 12  # for smaller matrices or more components, a direct method is quicker


def square(values: ArrayLike, name: str) -> FloatArray:
    matrix = finite_array(values, f"the {name} covariance", ["row", "column"]).astype(np.float64, copy=False)
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"the {name} covariance must be square, not of shape {matrix.shape}")
    return matrix


def covariance(values: ArrayLike, name: str) -> FloatArray:
    from scipy.linalg import issymmetric

    matrix = square(values, name)
    slack = _ROUNDING * max(np.abs(matrix.diagonal()).sum(), 1e-300)
    symmetric = issymmetric(matrix) or np.abs(matrix - matrix.T).max() <= slack
    if not (symmetric and _eigenvalues_above(matrix.copy(), -slack)):
        raise InputError(f"the {name} covariance must be symmetric, with no negative eigenvalue")
    return matrix


def largest_eigenpairs(matrix: Any, count: int) -> tuple[FloatArray, FloatArray]:
    """Eigenvalues in rising order, and their vectors as columns."""
    from scipy.linalg import eigh
    from scipy.linalg.blas import dsymv
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

    size = len(matrix)
    if size >= _LANCZOS_FROM and count <= _LANCZOS_SHARE * size and (unit := np.trace(matrix)) > 0:
        columns, start = np.asfortranarray(matrix.T), np.random.default_rng(0).standard_normal(size)
        operator = LinearOperator(matrix.shape, lambda vector: dsymv(1 / unit, columns, vector), dtype=np.float64)
        try:
            shares, vectors = eigsh(operator, count, which="LA", v0=start, tol=1e-12, maxiter=20)
        except ArpackError:
            pass
        else:
            # Lanczos can miss a repeated eigenvalue. Then what is left has one above the least that it found.
            values = unit * shares
            negated_rest = (vectors * values) @ vectors.T
            negated_rest -= matrix
            if _eigenvalues_above(negated_rest, -values[0] - 1e-12 * unit):
                return values, vectors
    return eigh(matrix, subset_by_index=(size - count, size - 1))


def _eigenvalues_above(scratch: Any, floor: float) -> bool:
    """By whether Cholesky's method succeeds. It overwrites the matrix."""
    from scipy.linalg.lapack import dpotrf

    scratch.flat[:: len(scratch) + 1] -= floor
    return not dpotrf(scratch.T, lower=True, overwrite_a=True, clean=False)[1]
