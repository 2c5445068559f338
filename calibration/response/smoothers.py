"""Weighted least squares for all channels at once. Drives, signals and weights are (channel, pattern)."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from hwnoise.core.arrays import FloatArray, IntArray

TINY = float(np.finfo(np.float64).tiny) ** 0.5
_STIFFNESSES = np.geomspace(1e-7, 1e7, 43)
_UNPENALIZED = 3  # a spline's penalty leaves a parabola free


@dataclass(frozen=True)
class Points:
    """Mean signals at distinct patterns."""

    drive: FloatArray
    """What each channel's curve is a function of, in 0..1."""
    signal: FloatArray
    weight: FloatArray
    error: FloatArray
    """The variance that noise gives each mean. The weights also allow for what the fit so far misses."""
    dark_error: FloatArray
    """The variance of each channel's dark level, which shifts all its signals alike."""
    shared: FloatArray
    """The share of each channel's noise variance that it has in common with others."""

    def __len__(self) -> int:
        return len(self.signal)

    def of(self, channels: IntArray | slice) -> "Points":
        return Points(**{field.name: getattr(self, field.name)[channels] for field in fields(self)})

    def some(self, count: int) -> "Points":
        """Of live channels that are spread evenly."""
        live = np.flatnonzero(self.weight.any(axis=1))
        return self.of(live[np.unique(np.linspace(0, live.size - 1, count).astype(np.int64))])

    @cached_property
    def counts(self) -> IntArray:
        return np.asarray(np.count_nonzero(self.weight, axis=1))

    @cached_property
    def least_dispersion(self) -> float:
        """The χ² per degree of freedom that noise alone gives."""
        return float((self.weight * self.error).sum() / max(self.counts.sum(), 1))

    def misfit(self, fitted: FloatArray) -> FloatArray:
        """Each channel's χ²."""
        return np.asarray((self.weight * (self.signal - fitted) ** 2).sum(axis=1))

    def allowing_for(self, residual: FloatArray) -> "Points":
        """With weights that do not trust a quiet mean further than the fit's own miss."""
        used = self.weight > 0
        excess = np.maximum((used * (residual**2 - 1.5 * self.error)).sum(axis=1), 0.0) / np.maximum(self.counts, 1)
        return replace(self, weight=used / (self.error + excess[:, None]))


class Smoother:
    """A linear fit with the design (channel, pattern, term), and a penalty on its coefficients."""

    def __init__(self, design: FloatArray, weight: FloatArray, penalty: FloatArray | float = 0.0) -> None:
        self.design, self.weight = design, weight
        self._weighted = (design * weight[..., None]).mT
        self.normal = self._weighted @ design
        self.penalty = penalty

    @cached_property
    def _whiten(self) -> FloatArray:
        """The inverse of the normal matrix's Cholesky factor."""
        matrix = self.normal + self.penalty
        ridge = 1e-12 * np.einsum("ctt->ct", matrix) + TINY
        return np.linalg.inv(np.linalg.cholesky(matrix + ridge[:, None] * np.eye(ridge.shape[1])))

    @property
    def covariance(self) -> FloatArray:
        return np.asarray(self._whiten.mT @ self._whiten)

    def _components(self, signals: FloatArray) -> FloatArray:
        return np.asarray(self._whiten @ (self._weighted @ signals))

    def coefficients(self, signal: FloatArray) -> FloatArray:
        return np.asarray(self._whiten.mT @ self._components(signal[..., None]))[..., 0]

    def fitted(self, signals: FloatArray) -> FloatArray:
        """For one signal (channel, pattern), or for several along a last axis."""
        several = np.atleast_3d(signals)
        return np.asarray(self.design @ (self._whiten.mT @ self._components(several))).reshape(signals.shape)

    @cached_property
    def leverage(self) -> FloatArray:
        """The share that each point has in its own fitted value. Its residual over 1 - leverage is that without it."""
        whitened = self.design @ self._whiten.mT
        return np.asarray(self.weight * np.einsum("cpt,cpt->cp", whitened, whitened))


def polynomial_basis(drive: FloatArray, terms: int) -> FloatArray:
    """The drive, a constant, then Legendre polynomials, on a new last axis. One term is a line through zero."""
    basis = np.polynomial.legendre.legvander(2 * drive - 1, max(terms - 1, 1))
    basis[..., 0], basis[..., 1] = drive, 1.0
    return np.ascontiguousarray(basis[..., :terms])


class Polynomials(Smoother):
    def __init__(self, points: Points, terms: int) -> None:
        super().__init__(polynomial_basis(points.drive, terms), points.weight)
        # The ridge settles a channel with too few levels on the lowest degree.
        size = np.einsum("ctt->c", self.normal)[:, None, None]
        self.penalty = 1e-12 * size * np.diag(np.arange(1.0, terms + 1) ** 3)

    def misfits(self, points: Points) -> FloatArray:
        """The χ² (channel, term) with 1, 2, ... terms."""
        gains = self._components(points.signal[..., None])[..., 0] ** 2
        later = np.cumsum(gains[:, ::-1], axis=1)[:, ::-1] - gains
        return np.asarray(points.misfit(self.fitted(points.signal))[:, None] + later)


def spline_basis(drive: FloatArray, terms: int) -> FloatArray:
    """Cubic B-splines on even knots, on a new last axis."""
    place = np.clip(drive, 0.0, 1.0) * (terms - 3)
    first = np.minimum(place.astype(np.int64), terms - 4)
    t = place - first
    values = [(1 - t) ** 3, (3 * t - 6) * t**2 + 4, ((3 - 3 * t) * t + 3) * t + 1, t**3]
    basis = np.zeros((*drive.shape, terms))
    np.put_along_axis(basis, first[..., None] + np.arange(4), np.stack(values, axis=-1) / 6, axis=-1)
    return basis


class Splines(Smoother):
    """Penalized splines (Eilers and Marx, 1996). Restricted maximum likelihood sets each channel's stiffness."""

    def __init__(self, points: Points, terms: int) -> None:
        super().__init__(spline_basis(points.drive, terms), points.weight)
        differences = np.diff(np.eye(terms), _UNPENALIZED, axis=0)
        self.penalty = (np.einsum("ctt->c", self.normal) / terms + TINY)[:, None, None] * (differences.T @ differences)
        # In these axes the normal matrix is diag(free), and the penalty is diag(1 - free).
        free, axes = np.linalg.eigh(self._whiten @ self.normal @ self._whiten.mT)
        free = np.clip(free, 0.0, 1.0)[:, None]
        components = (axes.mT @ self._components(points.signal[..., None])).mT
        precision = free + _STIFFNESSES[:, None] * (1 - free)
        total = points.misfit(np.zeros(()))[:, None]
        dof = np.maximum(points.counts - _UNPENALIZED, 1)[:, None]
        left = np.maximum(total - (components**2 / precision).sum(axis=2), 1e-12 * total + TINY)
        dispersion = np.maximum(left / dof, points.least_dispersion)
        cost = left / dispersion + dof * np.log(dispersion) + np.log(precision).sum(axis=2)
        cost -= (terms - _UNPENALIZED) * np.log(_STIFFNESSES)
        self.penalty = self.penalty * _STIFFNESSES[cost.argmin(axis=1), None, None]
        del self._whiten
