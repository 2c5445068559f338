"""Goodness of fit: each burst, and each level of signal, is predicted by the fit to all the others.

The covariance is linear in its variances, so one scoring step gives each of those fits.
"""

from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.chi_square import rarest, sigmas
from hwnoise.calibration.fit.likelihood import Fit, normalized
from hwnoise.calibration.fit.model import power
from hwnoise.calibration.fit.signal_error import relative_error
from hwnoise.calibration.levels import Levels
from hwnoise.core.arrays import FloatArray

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
    # The mean of a burst is noisy too, and all its channels share a part of that error.
    blur = (relative_error(fit) + fit.model.gain_variance / np.median(cells.repeats)) * 4
    shift, gain = _without_each(fit.scores, fit.informations)
    excess = fit.scores + np.einsum("bjk,bk->bj", fit.informations, shift)
    variance = np.einsum("bjj->bj", fit.informations + fit.informations @ gain @ fit.informations) * inflation
    ratios, surprise = _surprise(excess, variance, fit.expected, blur)
    burst, term = np.unravel_index(np.argmax(surprise), surprise.shape)
    candidates = [(surprise[burst, term], Misfit(float(ratios[burst, term]), burst=int(burst), shared=term >= private))]
    trials = surprise.size + levels.count

    if private:
        slopes = _slopes(fit, levels)
        deviation = fit.ratio[levels.where] - 1.0
        sums = np.array([levels.sum(slope) for slope in slopes]).T / 2
        scores = np.array([levels.sum(slope * deviation) for slope in slopes]).T / 2
        shift, gain = _without_each(scores, np.array([[levels.sum(a * b) for a in slopes] for b in slopes]).T / 2)
        excess = levels.sum(deviation) / 2 + np.einsum("lj,lj->l", sums, shift)
        variance = levels.dof / 2 + np.einsum("lj,ljk,lk->l", sums, gain, sums)
        # Given all the others, few channels have nearly the same residual.
        crowding = 1 + 2 / cells.channels + 4 * fit.model.gain_variance
        ratios, surprise = _surprise(excess, variance * crowding * inflation[:private].max(), levels.dof / 2, blur)
        level = int(np.argmax(surprise))
        signal = float(levels.mean(np.abs(cells.signal))[level])
        candidates.append((surprise[level], Misfit(float(ratios[level]), signal=signal)))
    clearest, misfit = max(candidates, key=lambda candidate: candidate[0])
    return misfit if clearest > rarest(2 * trials, 2e-3) else None


def _slopes(fit: Fit, levels: Levels) -> list[FloatArray]:
    """How each sampled cell's log variance changes with each private term."""
    model, precision = fit.model, fit.precision[levels.where]
    slopes = []
    for carrier in model.private:
        profile = model.profiles[carrier][levels.where[1]] if carrier in model.profiles else 1.0
        slopes.append(power(fit.cells, carrier, slice(None))[levels.where] * profile * precision)
    return slopes


def _without_each(scores: FloatArray, informations: FloatArray) -> tuple[FloatArray, FloatArray]:
    """For each part of the data: how far the fit falls without it, and the covariance of that fit."""
    matrix, scale = normalized(informations.sum(axis=0))
    scales = np.outer(scale, scale)
    covariance = np.linalg.inv(matrix - informations / scales + 1e-9 * np.eye(len(scale))) / scales
    return np.einsum("gjk,gk->gj", covariance, scores - scores.sum(axis=0)), covariance


def _surprise(
    excess: FloatArray, variance: FloatArray, expected: FloatArray, blur: float
) -> tuple[FloatArray, FloatArray]:
    seen = (expected > 0) & (variance > 0)
    expected = np.where(seen, expected, 1.0)
    ratios = np.maximum(1 + seen * excess / expected, 0.0)
    dof = 2 / (np.where(seen, variance, 1.0) / expected**2 + blur)
    return ratios, np.abs(sigmas(ratios, dof)) * (np.abs(ratios - 1) > _LEAST_EFFECT) * (dof > 4)
