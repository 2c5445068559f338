"""Each channel's curve from drive to signal: the simplest that the data allow."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hwnoise.calibration.data.cells import shrunk
from hwnoise.calibration.response.smoothers import (
    TINY,
    Points,
    Polynomials,
    Smoother,
    Splines,
    polynomial_basis,
    spline_basis,
)
from hwnoise.core.arrays import FloatArray
from hwnoise.core.blocks import cut

Shape = Callable[[FloatArray], FloatArray]

_USUAL_TERMS, _MOST_TERMS = 10, 32
_LEVELS_FOR_SPLINES, _MOST_KNOTS = 24, 96
_SAMPLED_CHANNELS, _POOLED_CHANNELS = 128, 48
_WORTH_SPLINES = 0.85  # of the best polynomial's squared residual: they take ten times as long
FITS = 1.5
"""The χ² per degree of freedom up to which nothing richer is tried."""
# In χ²: what each further term must gain, and each step from a line to a curve to a curve for each channel. With these,
# chance takes such a step about once in 200 calibrations.
_TERM_COST, _STEP_COST = 3.0, 10.0
_ODD_CHANNEL = 60.0  # in χ²: from here on, one channel's misfit counts in full, however many others fit


@dataclass(frozen=True)
class Curves:
    at: Shape
    """The signals (channel, point) at drives (channel or 1, point)."""
    fitted: FloatArray
    leverage: FloatArray
    shape: Shape | None = None
    """If the channels differ only in `gain`."""
    gain: FloatArray | None = None

    def slope(self, drive: FloatArray) -> FloatArray:
        low, high = np.maximum(drive - 1e-4, 0.0), np.minimum(drive + 1e-4, 1.0)
        return np.asarray((self.at(high) - self.at(low)) / np.maximum(high - low, 1e-4))


def line(drive: FloatArray) -> FloatArray:
    return drive


@dataclass(frozen=True)
class Basis:
    terms: int
    splines: bool = False

    def __call__(self, drive: FloatArray) -> FloatArray:
        return (spline_basis if self.splines else polynomial_basis)(drive, self.terms)

    def smoother(self, points: Points) -> Smoother:
        return (Splines if self.splines else Polynomials)(points, self.terms)

    def fit(self, points: Points) -> Curves:
        """A curve for each channel."""
        coefficients = np.empty((len(points), self.terms))
        fitted, leverage = np.empty_like(points.signal), np.empty_like(points.signal)
        for block in cut(len(points), 1 + (points.signal.shape[1] + self.terms) * self.terms // 8):
            smoother = self.smoother(part := points.of(block))
            coefficients[block], leverage[block] = smoother.coefficients(part.signal), smoother.leverage
            fitted[block] = (smoother.design @ coefficients[block, :, None])[..., 0]

        def at(drive: FloatArray) -> FloatArray:
            if len(drive) == 1:
                return np.asarray(coefficients @ self(drive[0]).T)
            return np.asarray(self(drive) @ coefficients[..., None])[..., 0]

        return Curves(at, fitted, leverage)


@dataclass(frozen=True)
class Family:
    """The kind of curve that a sample of channels calls for."""

    basis: Basis
    roomy: Basis
    """One that is sure to leave none of the curve in the residual."""
    shape: Shape | None = None
    """If all channels have the same."""

    def fit(self, points: Points) -> Curves:
        if (shape := self.shape) is None:
            return self.basis.fit(points)
        values = shape(points.drive)
        pull = points.weight * values
        total = (pull * values).sum(axis=1)
        seen, total = total > 0, total + TINY
        gain = (pull * points.signal).sum(axis=1) / total
        if seen.any():
            scatter = np.median((points.misfit(gain[:, None] * values) / np.maximum(points.counts - 1, 1))[seen])
            dispersion = max(points.least_dispersion, scatter * (points.counts.max() > _LEVELS_FOR_SPLINES))
            doubt = np.where(seen, (1 - points.shared) * dispersion / total, 0.0)
            gain = seen * np.clip(shrunk(gain, doubt, seen), gain - 2 * np.sqrt(doubt), gain + 2 * np.sqrt(doubt))
        fitted, leverage = gain[:, None] * values, pull * values / total[:, None]
        return Curves(lambda drive: gain[:, None] * shape(drive), fitted, leverage, shape, gain)


def spline_terms(points: Points) -> int:
    return int(np.clip(0.9 * _levels(points), _LEVELS_FOR_SPLINES, _MOST_KNOTS))


def choose_family(points: Points) -> Family:
    """A line through the dark level; or one curve with a gain for each channel; or a curve for each."""
    points = points.some(_SAMPLED_CHANNELS)
    options, dispersion, residual = _options(points)
    alike = _alike(points, residual)
    basis, own = min(
        options.items(), key=lambda option: _cost(option[1][0], option[1][1], dispersion, _TERM_COST).mean()
    )
    roomy = (
        basis if basis.splines else Basis(min(basis.terms + 4, max(each.terms for each in options if not each.splines)))
    )

    def cost(shape: Shape, dof: float) -> FloatArray:
        return _cost(_scaled(points, shape(points.drive))[2], 1 + alike * dof, dispersion, _TERM_COST)

    costs = {Family(Basis(1), roomy, line): cost(line, 0.0)}
    if basis.terms > 1:
        shape, dof = _common_shape(points.some(_POOLED_CHANNELS), basis, list(options), dispersion, alike)
        costs[Family(basis, roomy, shape)] = cost(shape, dof - 1) + alike * _STEP_COST
        costs[Family(basis, roomy)] = _cost(*own, dispersion, _TERM_COST) + (1 + alike) * _STEP_COST
    best = np.min(list(costs.values()), axis=0)
    return min(costs, key=lambda family: costs[family].mean() + max((costs[family] - best).max() - _ODD_CHANNEL, 0.0))


def _cost(misfit: FloatArray, dof: FloatArray | float, dispersion: float, term_cost: float) -> FloatArray:
    return np.asarray(misfit / dispersion + term_cost * dof)


def _levels(points: Points) -> int:
    """How many distinct drives a typical channel was measured at."""
    ordered = np.sort(np.where(points.weight > 0, points.drive, np.inf), axis=1)
    return int(np.median(1 + (np.isfinite(ordered[:, 1:]) & (ordered[:, 1:] != ordered[:, :-1])).sum(axis=1)))


def _options(points: Points) -> tuple[dict[Basis, tuple[FloatArray, float]], float, FloatArray]:
    """Each basis with its χ² for each channel and its terms; and the richest one's dispersion and residual."""
    levels, patterns = _levels(points), points.counts.mean()
    # Between even levels, a polynomial of more than about 2√levels terms swings.
    most = min(int(np.clip(2 * np.sqrt(levels), _USUAL_TERMS, _MOST_TERMS)), levels, max(2, points.signal.shape[1] - 2))
    bases = [Basis(min(most, _USUAL_TERMS)), *[Basis(most)] * (most > _USUAL_TERMS)]
    bases += [Basis(spline_terms(points), splines=True)] * (levels >= _LEVELS_FOR_SPLINES)
    options: dict[Basis, tuple[FloatArray, float]] = {}
    dispersion = np.inf
    for basis in bases:
        smoother = basis.smoother(points)
        fitted = smoother.fitted(points.signal)
        if isinstance(smoother, Polynomials):
            options |= {Basis(terms): (misfit, terms) for terms, misfit in enumerate(smoother.misfits(points).T, 1)}
        else:
            misfit, terms = points.misfit(fitted), float(smoother.leverage.sum(axis=1).mean())
            if misfit.mean() / max(patterns - terms, 1.0) > _WORTH_SPLINES * dispersion:
                break
            options[basis] = misfit, terms
        misfit, terms = options[basis]
        dispersion = min(dispersion, misfit.mean() / (patterns - terms) if patterns - terms >= 2 else 0.0)
        if dispersion < FITS * points.least_dispersion:
            break
    return options, max(dispersion, points.least_dispersion), points.signal - fitted


def _alike(points: Points, residual: FloatArray) -> float:
    """The share of one channel's error variance that the mean over the channels keeps."""
    errors = residual * np.sqrt(points.weight)
    seen = np.sum(errors.mean(axis=0) ** 2) / (np.sum(errors**2) / len(points) + TINY)
    shared = float(points.shared.mean())
    return max(float(seen), shared + (1 - shared) / len(points))


def _scaled(points: Points, values: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Each channel's gain on `values`, the error of its dark level, and its χ²."""
    known_dark = points.dark_error > 0
    penalty = np.zeros((len(points), 2, 2))
    penalty[:, 1, 1] = 1 / np.where(known_dark, points.dark_error, 1.0) * points.least_dispersion
    design = np.stack([values, np.broadcast_to(known_dark[:, None], values.shape)], axis=-1)
    gain, offset = Smoother(design, points.weight, penalty).coefficients(points.signal).T
    return gain, offset, points.misfit(gain[:, None] * values + offset[:, None]) + penalty[:, 1, 1] * offset**2


def _common_shape(
    points: Points, own: Basis, bases: list[Basis], dispersion: float, alike: float
) -> tuple[Shape, float]:
    """One curve through the points of all channels, with a peak of 1, and its number of terms."""
    measured = points.drive[points.weight > 0]
    grid = np.linspace(measured.min(), measured.max(), 257)
    drives = np.where(points.weight > 0, points.drive, np.nan)
    widths = np.nanmax(drives, axis=1) - np.nanmin(drives, axis=1)
    covering = widths >= 0.99 * widths.max()
    first = np.linalg.svd(own.fit(points.of(np.flatnonzero(covering))).at(grid[None]), full_matrices=False)[2][0]
    gain, offset, _ = _scaled(points, np.interp(points.drive, grid, first))
    gain = np.where(gain == 0, TINY, gain)[:, None]
    pooled = replace(
        points.of(slice(1)),
        drive=points.drive.reshape(1, -1),
        signal=((points.signal - offset[:, None] + offset.mean()) / gain).reshape(1, -1),
        weight=(points.weight * gain**2).reshape(1, -1),
        error=(points.error / gain**2).reshape(1, -1),
    )
    most = max(basis.terms for basis in bases if not basis.splines)
    misfits = Polynomials(pooled, most).misfits(pooled)[0]
    options = {Basis(terms): (misfit, float(terms)) for terms, misfit in enumerate(misfits, 1)}
    if bases[-1].splines:
        curves = (splines := Basis(_MOST_KNOTS, splines=True)).fit(pooled)
        options[splines] = pooled.misfit(curves.fitted)[0], float(curves.leverage.sum())
    term_cost = _TERM_COST * alike * len(points)
    basis = min(options, key=lambda each: float(_cost(*options[each], dispersion, term_cost)))
    coefficients = basis.smoother(pooled).coefficients(pooled.signal)[0]
    values = basis(grid) @ coefficients
    coefficients /= values[np.argmax(np.abs(values))] or 1.0

    def shape(drive: FloatArray) -> FloatArray:
        found = np.empty(drive.shape)
        for block in cut(len(drive), 1 + drive.shape[1] * basis.terms // 8):
            found[block] = basis(np.clip(drive[block], grid[0], grid[-1])) @ coefficients
        return found

    return shape, options[basis][1]
