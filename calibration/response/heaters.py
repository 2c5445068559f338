"""Crosstalk before the response: each channel follows a weighted sum of the drives' powers, as heaters do."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hwnoise.calibration.response.functions import (
    CROSSTALK_SD,
    Formula,
    FormulaFit,
    fit_formula,
    resonance,
    resonance_starts,
)
from hwnoise.calibration.response.shapes import Basis
from hwnoise.calibration.response.smoothers import TINY, Points, Smoother
from hwnoise.core.arrays import BoolArray, FloatArray, IntArray

# The shares of the nearest neighbour, and the factors from one neighbour to the next, from which the search starts.
_NEAREST, _FALLS = (0.02, 0.045, 0.08, 0.13), (0.0, 0.5, 1.0)
_COARSE, _FINE = Basis(24, splines=True), Basis(48, splines=True)
_STEPS, _FIRST_STEPS = 12, 8
_RESTARTS, _SPREADS = 3, (0.0, 0.4, 0.8)
_LEAST_ALIKE = 5
_STUCK = 4.0  # times the χ² of the better rings


def normalized(shares: FloatArray) -> FloatArray:
    """With rows that add up to 1, so that each channel's heat stays within 0..1."""
    return np.asarray(shares / np.maximum(shares.sum(axis=1, keepdims=True), 0.1))


def first_shares(channels: int) -> list[FloatArray]:
    distance = _distances(channels)
    patterns = [np.where(distance > 0, fall ** np.maximum(distance - 1.0, 0.0), 0.0) for fall in _FALLS]
    return [np.eye(channels) + share * pattern for pattern in patterns for share in _NEAREST]


def _heated(points: Points, shares: FloatArray) -> Points:
    return replace(points, drive=np.clip(normalized(shares) @ points.drive, 0.0, 1.0))


def fit_shares(points: Points) -> tuple[FloatArray, FloatArray]:
    """The shares (to, from), with ones on the diagonal, for curves of any shape; and the leverage that they add.

    `points.drive` holds each drive's power. Each channel starts from the usual pattern of leaks that suits it best, and
    then takes Gauss-Newton steps, with its curve fitted anew after each.
    """
    channels = len(points)
    starts = np.array([np.eye(channels), *first_shares(channels)])
    costs = [_cost(points, start, _COARSE)[0] for start in starts]
    shares, others = starts[np.argmin(costs, axis=0), np.arange(channels)], 1 - np.eye(channels)
    for basis in (_COARSE, _FINE):
        reach = np.ones((channels, 1))
        least, smoother = _cost(points, shares, basis)
        for _ in range(_STEPS):
            heat, coefficients = _heated(points, shares).drive, smoother.coefficients(points.signal)[..., None]
            ends = np.clip([heat - 1e-4, heat + 1e-4], 0.0, 1.0)
            slope = ((basis(ends[1]) - basis(ends[0])) @ coefficients)[..., 0] / (ends[1] - ends[0])
            design = (slope / shares.sum(axis=1)[:, None])[..., None] * (points.drive.T - heat[..., None])
            design = (design - smoother.fitted(design)) * others[:, None]
            prior = np.maximum(least / np.maximum(points.counts, 1), points.least_dispersion) / CROSSTALK_SD**2
            steps = Smoother(design, points.weight, prior[:, None, None] * np.eye(channels))
            residual = points.signal - smoother.fitted(points.signal)
            trial = shares + reach * steps.coefficients(residual)
            cost, _ = _cost(points, trial, basis)
            better = (cost < least) & (trial.sum(axis=1) > 0.5)
            gain = float(np.max(1 - cost / (least + TINY), where=better, initial=0.0))
            shares, reach = np.where(better[:, None], trial, shares), np.where(better[:, None], 1.0, reach / 3)
            least, smoother = _cost(points, shares, basis)
            if gain < 0.02 and not np.any((reach < 1) & (reach > 0.05)):
                break
    return shares, steps.leverage


def _cost(points: Points, shares: FloatArray, basis: Basis) -> tuple[FloatArray, Smoother]:
    """Each channel's χ² by generalized cross-validation."""
    smoother = basis.smoother(_heated(points, shares))
    free = 1 - smoother.leverage.sum(axis=1) / np.maximum(points.counts, 1)
    return points.misfit(smoother.fitted(points.signal)) / np.maximum(free, 0.05) ** 2, smoother


def best_formula(formula: Formula, points: Points, starts: list[tuple[FloatArray, FloatArray | None]]) -> FormulaFit:
    """A few steps from each start (parameters, shares), and then on from each channel's best."""
    fits = [fit_formula(formula, points, *start, steps=_FIRST_STEPS) for start in starts]
    best, channels = np.argmin([fit.misfit for fit in fits], axis=0), np.arange(len(points))
    shares = None if starts[0][1] is None else np.array([fit.shares for fit in fits])[best, channels]
    return fit_formula(formula, points, np.array([fit.parameters for fit in fits])[best, channels], shares)


def best_resonances(points: Points, shares: FloatArray | None) -> FormulaFit:
    """With `shares`, the crosstalk is fitted too. Rings that do not fit at first start again from their neighbours'."""

    def starts(first: FloatArray | None) -> list[tuple[FloatArray, FloatArray | None]]:
        heat = points.drive if first is None else first @ points.drive
        return [(parameters, first) for parameters in resonance_starts(heat, points)]

    if shares is None:
        return best_formula(resonance, points, starts(None))
    firsts = [shares, *first_shares(len(points))[1::2]]
    fit = best_formula(resonance, points, [start for first in firsts for start in starts(first)])
    rng, distance = np.random.default_rng(0), _distances(len(points))
    for _ in range(_RESTARTS):
        misfit = fit.misfit / np.maximum(points.counts, 1)
        good = misfit < _STUCK * max(np.quantile(misfit, 0.25), points.least_dispersion)
        if good.all():
            break
        usual = _by_distance(fit.shares, good, np.median)
        firsts = [
            np.where(distance, usual * rng.uniform(1 - spread, 1 + spread, usual.shape), 1.0) for spread in _SPREADS
        ]
        again = [start for first in firsts for start in starts(first)[::2]]
        typical = np.median(fit.parameters[good], axis=0) * [1, 1, 0, 1, 1]
        again += [(typical + start * [0, 0, 1, 0, 0], first) for start, first in again]
        fit = best_formula(resonance, points, [(fit.parameters, fit.shares), *again])
    return _with_usual_shares(fit, points) if good.all() and len(points) > _LEAST_ALIKE else fit


def _with_usual_shares(fit: FormulaFit, points: Points) -> FormulaFit:
    """Few patterns fall on the flank of a narrow ring. So pairs that are equally far apart share what they know.

    The prior is as wide as such pairs are seen to differ (empirical Bayes).
    """
    rows = np.ones(len(points), bool)
    for _ in range(2):
        doubt = np.einsum("cjj->cj", fit.linearized.covariance)[:, -len(points) :] * points.least_dispersion
        usual = _by_distance(fit.shares, rows, np.mean)
        spread = np.sqrt(_by_distance((fit.shares - usual) ** 2 + doubt / 4, rows, np.mean))
        fit = fit_formula(resonance, points, fit.parameters, fit.shares, usual=(usual, spread + TINY))
    return fit


def _distances(channels: int) -> IntArray:
    return np.abs(np.arange(channels) - np.arange(channels)[:, None])


def _by_distance(values: FloatArray, rows: BoolArray, summary: Callable[[FloatArray], float]) -> FloatArray:
    """For each pair (to, from), a summary of the pairs in `rows` that are as far apart. The farthest are one group."""
    groups = np.minimum(_distances(len(values)), max(len(values) - _LEAST_ALIKE + 1, 1))
    members = [values[rows][groups[rows] == group] for group in range(groups.max() + 1)]
    return np.asarray(np.array([summary(each) if each.size else 0.0 for each in members])[groups])
