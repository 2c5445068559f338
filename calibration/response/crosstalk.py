"""How much of the other channels' signals each channel reads."""

from collections.abc import Callable

import numpy as np

from hwnoise.calibration.response.polynomials import Polynomials
from hwnoise.core.arrays import FloatArray
from hwnoise.core.noise.model import NoiseModel

_MOST_MATRIX_CHANNELS = 32
_SIGMAS, _LEAST = 4.5, 0.002
_ROUNDS = 6


def leaked(crosstalk: FloatArray | float, own: FloatArray) -> FloatArray:
    """What the other channels add to each, for their own signals (channel, pattern)."""
    return np.asarray(NoiseModel(crosstalk=np.asarray(crosstalk)).mix(own.T).T - own)


def find_crosstalk(
    polynomials: Polynomials, signal: FloatArray, variance_of_sum: Callable[[FloatArray], float]
) -> FloatArray | None:
    """One share for all neighbours; or the whole matrix, where the patterns determine it and it differs from that.

    `variance_of_sum(weights)` is the variance of the weighted sum of the signals.
    """
    weight = polynomials.weight

    def smooth(values: FloatArray) -> FloatArray:
        return polynomials.fitted(values[..., None])[..., 0]

    own = smooth(signal)
    residual = signal - own
    for _ in range(_ROUNDS):
        neighbours = leaked(1.0, own)
        telling = neighbours - smooth(neighbours)
        evidence = float((weight * telling**2).sum())
        if evidence <= 1e-6 * (weight * neighbours**2).sum():
            return None
        share = float((weight * telling * residual).sum()) / evidence
        dof = max(int((weight > 0).sum()) - polynomials.basis.shape[0] * polynomials.basis.shape[2], 1)
        dispersion = max(1.0, float((weight * (residual - share * telling) ** 2).sum()) / dof)
        if abs(share) < max(_SIGMAS * np.sqrt(dispersion * variance_of_sum(weight * telling / evidence)), _LEAST):
            share = 0.0
            break
        own = smooth(signal - share * neighbours)
    if len(signal) <= _MOST_MATRIX_CHANNELS and (matrix := _matrix(polynomials, signal, own, share)) is not None:
        return matrix
    return np.asarray(share) if share else None


def _matrix(polynomials: Polynomials, signal: FloatArray, own: FloatArray, share: float) -> FloatArray | None:
    channels, weight = len(signal), polynomials.weight
    identity = np.eye(channels)
    residual = signal[..., None] - polynomials.fitted(signal[..., None])
    for round_ in range(_ROUNDS):
        others = own.T * (1 - identity)[:, None]
        telling = others - polynomials.fitted(others)
        weighted = (telling * weight[..., None]).mT
        normal = weighted @ telling
        scale = np.einsum("cjj->c", normal)[:, None, None]
        normal += identity[:, None] * identity[:, :, None] * scale
        eigenvalues = np.linalg.eigvalsh(normal)
        if np.any(eigenvalues[:, 0] <= 1e-6 * eigenvalues[:, -1]):
            return None
        covariance = np.linalg.inv(normal)
        matrix = identity + (covariance @ weighted @ residual)[..., 0]
        if not round_:
            left = residual - telling @ (matrix - identity)[..., None]
            dof = max(int((weight > 0).sum()) - channels * (polynomials.basis.shape[2] + channels - 1), 1)
            errors = np.sqrt(max(1.0, (weight * left[..., 0] ** 2).sum() / dof) * np.einsum("cjj->cj", covariance))
            if np.all(np.abs(matrix - identity - leaked(share, identity)) < np.maximum(_SIGMAS * errors, _LEAST)):
                return None
        own = polynomials.fitted((signal - leaked(matrix, own))[..., None])[..., 0]
    return np.asarray(matrix)
