"""How the covariance of the outputs grows with the signal and with the inputs.

The covariance of a row is a free floor plus Σ θ_k B_k, where each B_k is known from the row's `Load`. θ is the weighted
least-squares fit of that to r r', in the inner product <A, B> = tr(P A P B), with P near the inverse covariance. So
noise in a quiet direction counts as much as noise in a loud one, and the fit is unbiased whatever the tails.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.products.shape import excess_kurtosis
from hwnoise.core.arrays import BoolArray, FloatArray
from hwnoise.core.products.scatter import GrowthName, Load, Scatter, Whitening

_SIGNIFICANT = 3.0  # standard errors
_QUIETEST = 0.03  # of the mean variance: no row counts as quieter, so that a few rows never decide the fit
_GROUPS = 64  # of consecutive rows, which are taken as independent
_LEAST_VARIATION = 1e-6  # of a term from row to row, below which it cannot be told from the floor


def factors_of(covariance: FloatArray, rows: float) -> tuple[FloatArray, FloatArray]:
    """Each output's own variance, and the shared sources (source, output) that stand out from chance."""
    whitening, outputs = Whitening(covariance), len(covariance)
    values, chance = whitening.eigenvalues, (1 + (np.sqrt(outputs) + 3.5) / np.sqrt(rows)) ** 2
    rest = np.cumsum(values[::-1])[::-1] / np.arange(outputs, 0, -1)
    count = int(np.argmax(values <= chance * rest))
    shared = (whitening.axes[:, :count] * np.sqrt(values[:count] - rest[count])).T * whitening.deviations
    return np.maximum(np.diag(covariance) - (shared**2).sum(axis=0), 1e-12 * np.diag(covariance)), shared


@dataclass(frozen=True)
class Growth:
    scatter: Scatter
    """With the terms that stand out from chance."""
    sizes: dict[GrowthName, tuple[float, float]]
    """Each term's size and its standard error, if it is fitted beside those. It may be negative."""
    floor: FloatArray
    """As it was fitted: unbiased, but perhaps with negative variances."""
    seen_under: FloatArray
    """Each output's whole variance in the rows that tell most of the floor. It sets the floor's error."""
    rows: float
    """How many those are."""
    floor_variance: tuple[float, float] | None = None
    """The mean of the floor's diagonal, with its standard error."""
    floor_covariance: tuple[float, float] | None = None
    """The same of its other entries."""
    gain_variance: tuple[float, float] | None = None
    """The same of the own and the shared gain together."""


class _Terms:
    """The matrices B_k of all rows, which are never formed: only their inner products are."""

    def __init__(self, load: Load, covariance: FloatArray, residuals: FloatArray) -> None:
        # Whatever P takes over from chance in these rows would count the loud ones less, and so bias the sizes down.
        rows = 2 * len(residuals) / max(float(np.median(excess_kurtosis(residuals))) + 2, 2.0)
        own, shared = factors_of(covariance, rows)
        logs = np.log(own[own > 0])
        own[own > 0] = np.exp(logs.mean() + (logs - logs.mean()) * max(1 - 4 / rows / (logs.var() + 1e-300), 0.0))
        self.outline = np.diag(own) + shared.T @ shared
        whiten = Whitening(self.outline).forward * (np.diag(covariance) > 0)[:, None]
        self.precision, self._load = whiten @ whiten.T, load
        self.names: list[GrowthName] = [*load.own, "shared_gain", *load.together]
        self._signal = load.signal @ self.precision

    def against_outer(self, vectors: FloatArray) -> FloatArray:
        """<B_k, v v'> as (row, term), given P v for each row."""
        squares, whole = vectors**2, _dots(vectors @ self.outline, vectors)
        own = [_dots(each, squares) for each in self._load.own.values()]
        together = [each * whole for each in self._load.together.values()]
        return np.stack([*own, _dots(vectors, self._load.signal) ** 2, *together], axis=1)

    def against(self, matrix: FloatArray) -> FloatArray:
        """<B_k, matrix> as (row, term)."""
        return self.sums(self.precision @ matrix @ self.precision)

    def against_each_other(self) -> FloatArray:
        """<B_k, B_l> as (row, term, term)."""
        own, whole = list(self._load.own.values()), self.against(self.outline)
        inner = np.empty((len(whole), len(self.names), len(self.names)))
        for index, each in enumerate(own):
            spread = each @ self.precision**2
            inner[:, index, : len(own)] = np.stack([_dots(spread, other) for other in own], axis=1)
        others = [self.against_outer(self._signal), *(each[:, None] * whole for each in self._load.together.values())]
        for index, each in enumerate(others, len(own)):
            inner[:, index] = inner[:, :, index] = each
        return inner

    def sums(self, mask: FloatArray) -> FloatArray:
        """Σ mask ∘ B_k as (row, term)."""
        own = [each @ np.diag(mask) for each in self._load.own.values()]
        together = [each * (mask * self.outline).sum() for each in self._load.together.values()]
        return np.stack([*own, _dots(self._load.signal @ mask, self._load.signal), *together], axis=1)

    def means(self, weights: FloatArray) -> FloatArray:
        """The weighted mean of each B_k, as (term, output, output)."""
        own = [np.diag(weights @ each) for each in self._load.own.values()]
        together = [weights @ each * self.outline for each in self._load.together.values()]
        return np.stack([*own, _mean_outer(self._load.signal, weights), *together])


def _dots(left: FloatArray, right: FloatArray) -> FloatArray:
    return np.asarray(np.einsum("ij,ij->i", left, right))


def _mean_outer(rows: FloatArray, weights: FloatArray) -> FloatArray:
    scaled = rows * np.sqrt(weights)[:, None]
    return np.asarray(scaled.T @ scaled)


class _Fit:
    """The normal equations under one set of row weights, with the floor eliminated."""

    def __init__(self, terms: _Terms, residuals: FloatArray, seen: FloatArray, inner: FloatArray, weights: FloatArray):
        self.weights = weights = weights / weights.sum()
        self.means, self.observed = terms.means(weights), _mean_outer(residuals, weights)
        matrices = terms.precision @ np.concatenate([self.means, self.observed[None]])
        between = np.tensordot(matrices, matrices, ([1, 2], [2, 1]))
        whole = np.tensordot(weights, inner, 1)
        self.information, self.score = whole - between[:-1, :-1], weights @ seen - between[:-1, -1]
        self.varies = np.diag(self.information) > _LEAST_VARIATION * np.diag(whole)

    def inverse(self, active: BoolArray) -> FloatArray:
        """Of the information of the active terms, with zeros for the others."""
        scale = np.where(active, 1 / np.sqrt(np.where(active, np.diag(self.information), 1.0)), 0.0)
        scales = np.outer(scale, scale)
        return np.asarray(np.linalg.pinv(self.information * scales, 1e-9, hermitian=True) * scales)

    def sizes(self, active: BoolArray) -> FloatArray:
        return np.asarray(self.inverse(active) @ self.score)

    def best_positive(self) -> BoolArray:
        """The terms of the best fit with no negative size. There are few enough to try every set."""
        count = len(self.score)
        sets = np.unique((np.arange(1 << count)[:, None] >> np.arange(count) & 1).astype(bool) & self.varies, axis=0)
        gains = [sizes @ self.score if (sizes := self.sizes(active)).min() >= 0 else -1.0 for active in sets]
        return np.asarray(sets[np.argmax(gains)])

    def floor(self, sizes: FloatArray) -> FloatArray:
        return np.asarray(self.observed - np.tensordot(sizes, self.means, 1))


def fit_growth(residuals: FloatArray, load: Load, covariance: FloatArray) -> Growth:
    """From some rows' residuals (row, output), in their order, and the mean covariance of all rows."""
    rows, outputs = residuals.shape
    if not covariance.any():
        return Growth(Scatter(covariance=covariance), {}, covariance, np.diag(covariance), rows)
    terms = _Terms(load, covariance, residuals)
    pulled = residuals @ terms.precision
    seen, inner = terms.against_outer(pulled), terms.against_each_other()
    loudness = terms.against(terms.outline)
    weights = np.ones(rows)
    for _ in range(4):
        fit = _Fit(terms, residuals, seen, inner, weights)
        sizes = fit.sizes(active := fit.best_positive())
        level = np.maximum((terms.precision * fit.floor(sizes)).sum() + loudness @ sizes, 0.0) / outputs
        weights, before = 1 / np.maximum(level, _QUIETEST) ** 2, weights
        if np.std(np.log(weights / before)) < 0.1:
            break

    # Each row's pull on the normal equations, <r r' - its covariance, B_k - mean B_k>, gives the standard errors.
    floor = fit.floor(sizes)
    pulls = seen - terms.against(floor) - inner @ sizes
    floor_seen = terms.precision @ floor @ terms.precision
    for index, mean in enumerate(fit.means):
        pulls[:, index] -= _dots(pulled @ mean, pulled) - (floor_seen * mean).sum() - terms.against(mean) @ sizes
    starts = np.unique(np.arange(_GROUPS) * rows // _GROUPS)
    groups = np.add.reduceat(fit.weights[:, None] * pulls, starts)

    def errors(active: BoolArray) -> FloatArray:
        return np.asarray(np.sqrt(((groups @ fit.inverse(active)) ** 2).sum(axis=0)))

    active = _significant(fit, errors, active)

    def sum_of(*names: GrowthName) -> tuple[float, float] | None:
        chosen = np.isin(terms.names, names) & fit.varies
        inverse = fit.inverse(active | chosen) @ chosen
        return (float(inverse @ fit.score), float(np.linalg.norm(groups @ inverse))) if chosen.any() else None

    def mean_of_floor(mask: FloatArray) -> tuple[float, float]:
        each, sizes = terms.sums(mask), fit.sizes(active)
        left = _dots(residuals @ mask, residuals) - each @ sizes
        value = float(fit.weights @ left)
        own = np.add.reduceat(fit.weights * (left - value), starts)
        return value, float(np.linalg.norm(own - groups @ fit.inverse(active) @ (fit.weights @ each)))

    return Growth(
        _scatter(terms, fit, active, covariance),
        {name: size for name in terms.names if (size := sum_of(name))},
        *((fit.floor(fit.sizes(active)), np.diag(fit.observed)) if active.any() else (covariance, np.diag(covariance))),
        1 / float(fit.weights @ fit.weights) if active.any() else rows,
        mean_of_floor(np.eye(outputs) / outputs),
        mean_of_floor((1 - np.eye(outputs)) / max(outputs * (outputs - 1), 1)),
        sum_of("own_gain", "shared_gain"),
    )


def _significant(fit: _Fit, errors: Callable[[BoolArray], FloatArray], active: BoolArray) -> BoolArray:
    """Drops the least sure term until all stand out. Like terms hide each other, so each then gets a try alone."""

    def sureness(terms: BoolArray) -> FloatArray:
        return np.where(terms, fit.sizes(terms) / np.maximum(errors(terms), 1e-300), np.inf)

    singles, active = np.eye(len(active), dtype=bool)[fit.varies], active.copy()
    while (found := sureness(active)).min() < _SIGNIFICANT:
        active[found.argmin()] = False
    sure = [active, *(single for single in singles if sureness(single).min() >= _SIGNIFICANT)]
    return max(sure, key=lambda terms: float(fit.sizes(terms) @ fit.score))


def _scatter(terms: _Terms, fit: _Fit, active: BoolArray, covariance: FloatArray) -> Scatter:
    if not active.any():
        return Scatter(covariance=covariance)
    sizes, whitening = fit.sizes(active), Whitening(covariance)
    values, axes = np.linalg.eigh(whitening.forward.T @ fit.floor(sizes) @ whitening.forward)
    # Chance leaves a small floor with negative variances. They go, and the others shrink so that the sum stays.
    kept = np.maximum(values, 0.0)
    root = (axes * np.sqrt(kept * max(values.sum(), 0.0) / (kept.sum() or 1.0))).T @ whitening.back
    growth = {name: float(size) for name, size, on in zip(terms.names, sizes, active, strict=True) if on}
    outline = terms.outline if any(name.startswith("all_") for name in growth) else None
    return Scatter(covariance=covariance, floor=root.T @ root, outline=outline, growth=growth)
