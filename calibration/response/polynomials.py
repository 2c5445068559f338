"""A weighted polynomial fit of signal to drive, for each channel at once."""

import numpy as np

from hwnoise.core.arrays import FloatArray


def polynomial_basis(drive: FloatArray, terms: int) -> FloatArray:
    """The drive, a constant, then Legendre polynomials, on a new last axis. One term is a line through zero."""
    basis = np.polynomial.legendre.legvander(2 * drive - 1, max(terms - 1, 1))
    basis[..., 0], basis[..., 1] = drive, 1.0
    return np.asarray(basis[..., :terms])


class Polynomials:
    """Drives, weights and signals are (channel, pattern)."""

    def __init__(self, drive: FloatArray, weight: FloatArray, terms: int) -> None:
        self.weight, self.basis = weight, polynomial_basis(drive, terms)
        self._weighted = (self.basis * weight[..., None]).mT
        normal = self._weighted @ self.basis
        # The ridge settles a channel with too few levels on the lowest degree.
        ridge = (
            1e-12 * np.arange(1, terms + 1) ** 3 * np.einsum("ctt->c", normal)[:, None]
            + np.finfo(np.float64).tiny ** 0.5
        )
        self._root = np.linalg.cholesky(normal + ridge[:, None] * np.eye(terms))

    def _components(self, signals: FloatArray) -> FloatArray:
        return np.linalg.solve(self._root, self._weighted @ signals)

    def coefficients(self, signal: FloatArray) -> FloatArray:
        return np.linalg.solve(self._root.mT, self._components(signal[..., None]))[..., 0]

    def fitted(self, signals: FloatArray) -> FloatArray:
        """For several signals, as (channel, pattern, signal)."""
        return np.asarray(self.basis @ np.linalg.solve(self._root.mT, self._components(signals)))

    def misfits(self, signal: FloatArray) -> FloatArray:
        """The mean χ² of a channel with 1, 2, ... terms."""
        gains = (self._components(signal[..., None])[..., 0] ** 2).mean(axis=0)
        residual = signal - self.fitted(signal[..., None])[..., 0]
        return np.asarray((self.weight * residual**2).sum(axis=1).mean() + np.cumsum(gains[::-1])[::-1] - gains)
