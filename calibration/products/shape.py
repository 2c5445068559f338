"""The shape of what a linear map leaves: a bend in the outputs, readings at a rail, and heavy tails."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray
from hwnoise.core.products.model import Bend
from hwnoise.core.products.scatter import TAIL_SCALES, Load, Scatter, Tails

_LEAST_BEND = 0.05  # of the residual's variance
_PILE = 4  # a rail holds this many times the readings of the values next to it
_TAIL_BINS = np.concatenate([[0.0], 2.0 ** (np.arange(-28, 33) / 4)])


def fit_bend(signal: FloatArray, residuals: FloatArray) -> Bend | None:
    """A cubic in each output's signal, if it predicts every other row's residual from the rest."""
    flat = Bend(ends=[signal.min(axis=0), signal.max(axis=0)], coefficients=np.zeros((4, signal.shape[1])))
    powers = np.polynomial.polynomial.polyvander(flat.scaled(signal).T, 3)

    def fitted(rows: slice) -> FloatArray:
        basis = powers[:, rows].transpose(0, 2, 1)
        return np.asarray(np.linalg.pinv(basis @ powers[:, rows]) @ (basis @ residuals.T[:, rows, None]))

    even, odd = slice(0, None, 2), slice(1, None, 2)
    left = sum(
        ((residuals.T[:, scored] - (powers[:, scored] @ fitted(other))[..., 0]) ** 2).sum()
        for scored, other in ((even, odd), (odd, even))
    )
    # By chance, a cubic takes at most some twenty rows' worth of variance.
    if left >= (1 - max(_LEAST_BEND, 20 / len(signal))) * (residuals**2).sum():
        return None
    return flat.replace(coefficients=fitted(slice(None))[..., 0].T)


def rails_of(readings: NDArray[Any]) -> tuple[float | None, float | None]:
    """The lowest and the highest reading, each only if readings pile up there as they do at the end of an ADC."""
    values, counts = np.unique(readings[np.isfinite(readings)], return_counts=True)

    def rail(end: int, beside: slice) -> float | None:
        return float(values[end]) if len(values) > 8 and counts[end] > _PILE * (counts[beside].mean() + 1) else None

    return rail(0, slice(1, 4)), rail(-1, slice(-4, -1))


def excess_kurtosis(values: FloatArray) -> FloatArray:
    """Of each column, about 0. A column of zeros gets 0."""
    squares = values**2
    power = squares.mean(axis=0) ** 2
    return np.asarray(np.divide((squares**2).mean(axis=0), power, out=np.full(len(power), 3.0), where=power > 0) - 3)


def fit_tails(residuals: FloatArray, load: Load, scatter: Scatter) -> Tails | None:
    """The tails that are left once each row is scaled by its own noise, along the axes where they are heaviest."""

    def standardized(directions: FloatArray) -> FloatArray:
        if not scatter.growth:
            return residuals @ directions
        variances = scatter.variance_along(directions, load)
        return np.asarray(residuals @ directions / np.sqrt(np.maximum(variances, 0.01)))

    whitening = scatter.whitening
    candidates = [standardized(whitening.forward), standardized(whitening.forward @ whitening.axes)]
    kurtoses = [excess_kurtosis(each) for each in candidates]
    principal = bool(kurtoses[1].mean() > kurtoses[0].mean())
    values, kurtosis, chance = candidates[principal], kurtoses[principal], np.sqrt(24 / len(residuals))
    if kurtosis.mean() < max(0.2, 5 * chance / np.sqrt(len(kurtosis))) and kurtosis.max() < max(1.0, 10 * chance):
        return None
    sizes = np.abs(values) / np.maximum(np.sqrt((values**2).mean(axis=0)), 1e-150)
    # If one factor scaled a whole row, two directions' sizes would covary by 2/π (1 - (mean factor)²).
    if_shared = max(2 / np.pi - sizes.mean() ** 2, 0.0)
    across = (sizes.sum(axis=1).var() - sizes.var(axis=0).sum()) / max(len(kurtosis) * (len(kurtosis) - 1), 1)
    return Tails(shares=_mixture(sizes), principal=principal, shared=bool(across > if_shared / 2))


def _mixture(sizes: FloatArray) -> FloatArray:
    """The likeliest shares (direction, size) of Gaussians of `TAIL_SCALES`, by expectation-maximization."""
    from scipy.special import erfc

    counts = np.array([np.histogram(np.minimum(each, _TAIL_BINS[-1]), _TAIL_BINS)[0] for each in sizes.T]) / len(sizes)
    chances = -np.diff(erfc(_TAIL_BINS / TAIL_SCALES[:, None] / np.sqrt(2)))
    shares = np.tile(1 / (TAIL_SCALES + 1 / TAIL_SCALES) ** 2, (len(counts), 1))
    for _ in range(300):
        shares *= (counts / np.maximum(shares @ chances, 1e-300)) @ chances.T
    shares = shares.round(9)
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))
