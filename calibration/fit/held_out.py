"""Goodness of fit: each burst, and each level of signal, is predicted by the fit to all the others.

The covariance is linear in its variances, so one scoring step gives each of those fits.
"""

from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.data.levels import Levels
from hwnoise.calibration.fit.chi_square import rarest, sigmas
from hwnoise.calibration.fit.likelihood import Fit, normalized
from hwnoise.calibration.fit.model import power
from hwnoise.calibration.fit.signal_error import own_curves
from hwnoise.core.arrays import BoolArray, FloatArray

_LEAST_EFFECT = 0.1


@dataclass(frozen=True)
class Misfit:
    ratio: float
    """The measured variance over the predicted."""
    burst: int | None = None
    signal: float | None = None
    shared: bool = False


def worst_misfit(fit: Fit, levels: Levels, inflation: FloatArray) -> Misfit | None:
    """The clearest miss of 10% or more that chance does not explain. `inflation` widens each term's variance."""
    cells, private = fit.cells, len(fit.model.private)
    free = fit.model.variances > 0  # a term at zero cannot go lower to explain a miss
    blur = _mean_error(fit, levels)
    bursts = len(cells.bursts)
    burst_blur = np.bincount(levels.where[0], blur, bursts) / np.maximum(np.bincount(levels.where[0], None, bursts), 1)
    shift, gain = _without_each(fit.scores, fit.informations, free)
    excess = fit.scores + np.einsum("bjk,bk->bj", fit.informations, shift)
    variance = np.einsum("bjj->bj", fit.informations + fit.informations @ gain @ fit.informations) * inflation
    ratios, surprise = _surprise(excess, variance, fit.expected, burst_blur[:, None])
    burst, term = np.unravel_index(np.argmax(surprise), surprise.shape)
    candidates = [
        (surprise[burst, term], Misfit(float(ratios[burst, term]), burst=int(burst), shared=int(term) >= private))
    ]
    trials = surprise.size + levels.count

    if private:
        slopes = _slopes(fit, levels)
        deviation = fit.ratio[levels.where] - 1.0
        sums = np.array([levels.sum(slope) for slope in slopes]).T / 2
        scores = np.array([levels.sum(slope * deviation) for slope in slopes]).T / 2
        informations = np.array([[levels.sum(a * b) for a in slopes] for b in slopes]).T / 2
        shift, gain = _without_each(scores, informations, free[:private])
        excess = levels.sum(deviation) / 2 + np.einsum("lj,lj->l", sums, shift)
        variance = levels.dof / 2 + np.einsum("lj,ljk,lk->l", sums, gain, sums)
        # Given all the others, few channels have nearly the same residual.
        crowding = 1 + 2 / cells.channels + 4 * fit.model.gain_variance
        variance *= crowding * inflation[:private].max()
        ratios, surprise = _surprise(excess, variance, levels.dof / 2, levels.sum(blur) / levels.dof)
        level = int(np.argmax(surprise))
        signal = float(levels.mean(np.abs(cells.signal))[level])
        candidates.append((surprise[level], Misfit(float(ratios[level]), signal=signal)))
    clearest, misfit = max(candidates, key=lambda candidate: candidate[0])
    return misfit if clearest > rarest(2 * trials, 2e-3) else None


def _mean_error(fit: Fit, levels: Levels) -> FloatArray:
    """The squared relative error of each sampled cell's modelled variance that comes from the noise in its mean."""
    additive, shot, multiplicative = own_curves(fit.model, fit.cells.channels)[:, levels.where[1]]
    cells, rows = fit.cells, levels.where[0]
    x = np.abs(cells.signal[levels.where])
    slope = (shot + 2 * multiplicative * x) / (additive + shot * x + multiplicative * x**2 + cells.jitter[rows, 0])
    # Twice the mean's own error: the dark level is as noisy.
    error = 2 * slope**2 * fit.total_variance[levels.where] / cells.repeats[rows] * ~cells.is_dark[rows]
    # The faintest signals are lost in shared noise altogether. So is any miss in their own.
    return np.asarray(error + (1e-3 / fit.private_share[levels.where].astype(np.float64)) ** 2)


def _slopes(fit: Fit, levels: Levels) -> list[FloatArray]:
    """How each sampled cell's log variance changes with each private term."""
    model, precision = fit.model, fit.precision[levels.where]
    slopes = []
    for carrier in model.private:
        profile = model.profiles[carrier][levels.where[1]] if carrier in model.profiles else 1.0
        slopes.append(power(fit.cells, carrier, slice(None))[levels.where] * profile * precision)
    return slopes


def _without_each(scores: FloatArray, informations: FloatArray, free: BoolArray) -> tuple[FloatArray, FloatArray]:
    """For each part of the data: how far the fit falls without it, and the covariance of that fit."""
    informations = informations * np.outer(free, free)
    matrix, scale = normalized(informations.sum(axis=0))
    scales = np.outer(scale, scale)
    covariance = (
        np.linalg.inv(matrix - informations / scales + 1e-9 * np.eye(len(scale))) / scales * np.outer(free, free)
    )
    return np.einsum("gjk,gk->gj", covariance, scores - scores.sum(axis=0)), covariance


def _surprise(
    excess: FloatArray, variance: FloatArray, expected: FloatArray, blur: FloatArray
) -> tuple[FloatArray, FloatArray]:
    seen = (expected > 0) & (variance > 0)
    expected = np.where(seen, expected, 1.0)
    ratios = np.maximum(1 + seen * excess / expected, 0.0)
    dof = 2 / (np.where(seen, variance, 1.0) / expected**2 + blur)
    # The error of a prediction is Gaussian and that of a variance is skewed, so a miss must be unlikely under both.
    surprise = np.minimum(np.abs(sigmas(ratios, dof)), np.abs(ratios - 1) * np.sqrt(dof / 2))
    return ratios, surprise * (np.abs(ratios - 1) > _LEAST_EFFECT) * (dof > 4)
