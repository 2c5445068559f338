"""Crosstalk before the response: each channel follows a weighted sum of the drives' powers, as heaters do."""

from dataclasses import replace

import numpy as np

from hwnoise.calibration.response.functions import Formula, FormulaFit, fit_formula, resonance, resonance_starts
from hwnoise.calibration.response.pooling import distances, usual_shares
from hwnoise.calibration.response.shapes import Basis
from hwnoise.calibration.response.smoothers import TINY, Points, Smoother
from hwnoise.core.arrays import FloatArray

Start = tuple[FloatArray, FloatArray | None]
"""Parameters, and shares if those are fitted too."""

# The shares of the nearest neighbour, and the factors from one neighbour to the next, from which the search starts.
_NEAREST, _FALLS = (0.02, 0.045, 0.08, 0.13), (0.0, 0.5, 1.0)
_COARSE, _FINE = Basis(16, splines=True), Basis(36, splines=True)
_STEPS, _FIRST_STEPS = 10, 8
_RESTARTS, _SPREADS = 3, (0.0, 0.4, 0.8)
_STUCK = 4.0  # times the χ² of the better rings
_LEAST_POOLED = 5


def normalized(shares: FloatArray) -> FloatArray:
    """With rows that add up to 1, so that each channel's effective drive stays within 0..1."""
    return np.asarray(shares / np.maximum(shares.sum(axis=1, keepdims=True), 0.1))


def _first_shares(channels: int) -> list[FloatArray]:
    distance = distances(channels)
    patterns = [np.where(distance > 0, fall ** np.maximum(distance - 1.0, 0.0), 0.0) for fall in _FALLS]
    return [np.eye(channels) + share * pattern for pattern in patterns for share in _NEAREST]


def fit_shares(points: Points, power: int) -> tuple[FloatArray, FloatArray]:
    """The shares (to, from), with ones on the diagonal, for curves of any shape; and the leverage that they add.

    `points.drive` holds each drive to that `power`. The search starts from the usual pattern of leaks that suits the
    channels best, and then takes Gauss-Newton steps, with the curves fitted anew after each.
    """
    channels, live = len(points), points.counts > 0
    others = 1 - np.eye(channels)

    def tried(shares: FloatArray, basis: Basis) -> tuple[FloatArray, Points, Smoother]:
        """Each channel's dispersion, its points, and its curve."""
        heated = replace(points, drive=np.clip(normalized(shares) @ points.drive, 0.0, 1.0) ** (1 / power))
        smoother = basis.smoother(heated)
        dof = np.maximum(points.counts - smoother.leverage.sum(axis=1), 1.0)
        return points.misfit(smoother.fitted(points.signal)) / dof + TINY, heated, smoother

    shares = min(
        [np.eye(channels), *_first_shares(channels)], key=lambda each: np.log(tried(each, _COARSE)[0][live]).sum()
    )
    for basis in (_COARSE, _FINE):
        dispersion, heated, smoother = tried(shares, basis)
        for _ in range(_STEPS):
            heat = heated.drive**power
            ends = np.clip([heat - 1e-4, heat + 1e-4], 0.0, 1.0)
            rise = (basis(ends[1] ** (1 / power)) - basis(ends[0] ** (1 / power))) @ smoother.coefficients(
                points.signal
            )[..., None]
            slope = rise[..., 0] / (ends[1] - ends[0]) / shares.sum(axis=1)[:, None]
            design = slope[..., None] * (points.drive.T - heat[..., None]) * others[:, None]
            weight = points.weight / np.maximum(dispersion, points.least_dispersion / 2)[:, None]
            step, leverage = _pooled_step(
                design - smoother.fitted(design), weight, points.signal - smoother.fitted(points.signal), shares
            )
            before = dispersion
            for _ in range(3):  # a channel that a whole step harms takes a part of it
                harmed = (tried(shares + step, basis)[0] > 1.3 * before) | ((shares + step).sum(axis=1) < 0.5)
                if not harmed.any():
                    break
                step[harmed] /= 4
            shares = shares + step
            dispersion, heated, smoother = tried(shares, basis)
            if np.max(1 - dispersion / before) < 0.1:
                break
        if np.mean(dispersion[live]) < points.least_dispersion * 1.5:
            break
    return shares, leverage


def _pooled_step(
    design: FloatArray, weight: FloatArray, residual: FloatArray, shares: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The step to the most probable shares, and their leverage. The weights are inverse variances."""
    steps, others = Smoother(design, weight), 1 - np.eye(len(shares))
    pull = np.einsum("cpj,cp->cj", design, weight * residual)
    mean, spread = usual_shares(steps.normal, pull, shares)
    steps.penalty = (1 / spread**2)[:, None] * np.eye(len(shares))
    step = (steps.covariance @ (pull + (mean - shares) * others / spread**2)[..., None])[..., 0]
    return step * others, steps.leverage


def best_formula(formula: Formula, points: Points, starts: list[Start]) -> FormulaFit:
    """A few steps from each start, and then on from each channel's best."""
    fits = [fit_formula(formula, points, *start, steps=_FIRST_STEPS) for start in starts]
    best, channels = np.argmin([fit.misfit for fit in fits], axis=0), np.arange(len(points))
    shares = None if starts[0][1] is None else np.array([fit.shares for fit in fits])[best, channels]
    return fit_formula(formula, points, np.array([fit.parameters for fit in fits])[best, channels], shares)


def best_resonances(points: Points, shares: FloatArray | None) -> FormulaFit:
    """With `shares`, the crosstalk is fitted too. Rings that do not fit at first start again from their neighbours'."""

    def starts(first: FloatArray | None) -> list[Start]:
        heat = points.drive if first is None else first @ points.drive
        return [(parameters, first) for parameters in resonance_starts(heat, points)]

    if shares is None:
        return best_formula(resonance, points, starts(None))
    firsts = [shares, *_first_shares(len(points))[2::4]]
    fit = best_formula(resonance, points, [start for first in firsts for start in starts(first)])
    rng, distance = np.random.default_rng(0), distances(len(points))
    for _ in range(_RESTARTS):
        misfit = fit.misfit / np.maximum(points.counts, 1)
        good = misfit < _STUCK * max(np.quantile(misfit, 0.25), points.least_dispersion)
        if good.all():
            break
        alike = [fit.shares[good][distance[good] == apart] for apart in range(len(points))]
        usual = np.array([np.median(each) if each.size else 0.0 for each in alike])[distance]
        firsts = [np.where(distance, usual * rng.uniform(1 - each, 1 + each, usual.shape), 1.0) for each in _SPREADS]
        again = [start for first in firsts for start in starts(first)[::2]]
        # The typical ring, at the centre that each start found.
        typical = np.median(fit.parameters[good], axis=0) * [1, 1, 0, 1, 1]
        again += [(typical + start * [0, 0, 1, 0, 0], first) for start, first in again]
        fit = best_formula(resonance, points, [(fit.parameters, fit.shares), *again])
    return pooled(resonance, fit, points)


def pooled(formula: Formula, fit: FormulaFit, points: Points) -> FormulaFit:
    """With a prior on the shares from all pairs: few patterns fall on the flank of a narrow ring."""
    if len(points) < _LEAST_POOLED:
        return fit
    count, counts = fit.parameters.shape[1], np.maximum(points.counts, 1)
    dispersion = np.maximum(
        fit.misfit / np.maximum(counts - fit.linearized.leverage.sum(axis=1), 1), points.least_dispersion
    )
    points = replace(points, weight=points.weight / dispersion[:, None])
    design = fit.linearized.design[..., count:]
    design = design - Smoother(fit.linearized.design[..., :count], points.weight).fitted(design)
    pull = np.einsum("cpj,cp->cj", design, points.weight * np.nan_to_num(points.signal - fit.fitted))
    mean, spread = usual_shares(Smoother(design, points.weight).normal, pull, fit.shares)
    return fit_formula(formula, points, fit.parameters, fit.shares, usual=(mean, spread))
