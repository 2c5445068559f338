"""A reservoir's recurrent weights, as (from, to): drawn at random or given, and scaled to a spectral radius."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.arrays import finite_array
from hwnoise.core.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Weights: TypeAlias = "NDArray[np.float32] | csr_array[np.float32]"

MAX_WEIGHTS = 1 << 30
_SPARSE_BELOW = 0.1  # at higher densities the dense product is the faster one
_EXACT_UP_TO = 200  # neurons for which all eigenvalues are computed
_POWER = 24


def random_weights(neurons: int, density: float, rng: np.random.Generator) -> Weights:
    """Gaussian weights, with a spectral radius near 1."""
    from scipy.sparse import csr_array

    count = max(1, round(density * neurons**2))
    if count > MAX_WEIGHTS:
        raise InputError(
            f"{neurons} neurons at density {density:g} have more than the limit of {MAX_WEIGHTS:,} weights"
        )
    values = rng.standard_normal(count, np.float32) * np.float32((neurons / count) ** 0.5)
    if count == neurons**2:
        return values.reshape(neurons, neurons)
    places = np.divmod(rng.choice(neurons**2, count, replace=False, shuffle=False), neurons)
    return checked_weights(csr_array((values, places), shape=(neurons, neurons)))


def checked_weights(weights: Any) -> Weights:
    """A float32 copy, sparse or dense as suits its density."""
    from scipy.sparse import csr_array, issparse

    sparse = bool(issparse(weights))
    if sparse:
        matrix: Any = csr_array(weights)
        finite_array(np.append(matrix.data, 0), "weights")
    else:
        matrix = finite_array(weights, "weights", ["from", "to"])
    if matrix.shape[0] != matrix.shape[-1] or matrix.ndim != 2:
        raise InputError(f"a reservoir's weights must be square, not of shape {matrix.shape}")
    matrix = matrix.astype(np.float32)
    if (matrix != 0).sum() < _SPARSE_BELOW * matrix.shape[0] ** 2:
        return csr_array(matrix)
    return np.asarray(matrix.toarray() if sparse else matrix)


def scaled_to(weights: Weights, spectral_radius: float) -> Weights:
    if not (radius := _spectral_radius(weights)) > 0:
        raise InputError("the reservoir's weights form no loop, so they have no spectral radius: raise the density")
    return weights * np.float32(spectral_radius / radius)


def _spectral_radius(weights: Any) -> float:
    from scipy.sparse.csgraph import connected_components

    if isinstance(weights, np.ndarray):
        return _radius_of_loop(weights)
    # The eigenvalues are those of the groups that feed back on themselves. The rest would only stall the search.
    _, group = connected_components(weights, connection="strong")
    loops = (np.flatnonzero(group == label) for label in np.flatnonzero(np.bincount(group) > 1))
    radii = [_radius_of_loop(weights[members][:, members]) for members in loops]
    alone = np.bincount(group)[group] == 1
    return max([*radii, float(np.abs(weights.diagonal()[alone]).max(initial=0.0))])


def _radius_of_loop(weights: Any) -> float:
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigs

    neurons = weights.shape[0]
    size = float(np.sqrt((weights * weights).sum() / neurons))

    def powered(vector: NDArray[Any]) -> NDArray[Any]:
        for _ in range(_POWER):
            vector = weights @ vector / size
        return vector

    if neurons > _EXACT_UP_TO and size > 0:
        # Many eigenvalues lie near the rim of the disc. A power of the matrix pulls them apart.
        start = np.random.default_rng(0).standard_normal(neurons, np.float32)
        operator = LinearOperator(weights.shape, powered, dtype=np.float32)
        try:
            with np.errstate(over="raise", invalid="raise"):
                largest = eigs(operator, k=4, ncv=40, v0=start, tol=1e-4, maxiter=30, return_eigenvectors=False)
            return float(np.abs(largest).max() ** (1 / _POWER)) * size
        except (ArpackError, FloatingPointError):
            pass  # such as a ring, whose eigenvalues all lie on the rim
    dense = weights if isinstance(weights, np.ndarray) else weights.toarray()
    return float(np.abs(np.linalg.eigvals(dense.astype(np.float64))).max())
