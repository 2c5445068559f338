"""Whether a fitted model has the variances and the leading correlations of the data.

The search for structure asks of each term whether the data call for it. This asks of the whole model whether it is
what was measured, and so catches any way in which the search can go astray.
"""

from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.fit.chi_square import rarest, sigmas
from hwnoise.calibration.fit.likelihood import Fit
from hwnoise.calibration.timing.sample import Sample
from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.calibration import Problem

_MOST_CHANNELS, _LEADING = 64, 2
_LEAST_RATIO = 2.0  # smaller misses are for the search and the held-out test to find
_FALSE_ALARMS = 1e-5
_LEAST_SWINGS = 30.0  # however slow a drift is, a model should have about the variance that each channel showed
_NEARLY_ALL, _LEAST_FOR_ALL = 0.9, 5  # so large a share of the variance of so many channels is one source


@dataclass(frozen=True)
class Disagreement:
    ratio: float
    """The measured variance over the model's."""
    channel: int | None
    """None: that of a leading combination of the channels."""

    @property
    def size(self) -> float:
        return abs(float(np.log(self.ratio)))


def disagreement(fit: Fit, sample: Sample, inflation: float, simultaneous: bool) -> Disagreement | None:
    """The largest that chance does not explain. `inflation` is that of a covariance's variance, from drift."""
    cells = fit.cells
    picked = np.arange(sample.channels.size)[:: -(-sample.channels.size // _MOST_CHANNELS)]
    channels = sample.channels[picked]
    # Where the jitter counts, the model is not meant to have the readings' variance.
    usable = cells.usable[:, channels] & (fit.total_variance[:, channels] > 10 * cells.jitter)
    scales = usable / np.sqrt(fit.total_variance[:, channels])
    shots = np.array([deviations.shape[1] for deviations in sample.deviations])
    dof = (shots - 1.0) @ usable
    if (shots < cells.repeats).any() or not dof.any():  # the start of a long burst need not have its whole variance
        return None
    series = np.hstack([each[picked] * scale[:, None] for each, scale in zip(sample.deviations, scales, strict=True)])
    scatter = series @ series.T
    ratios = np.diag(scatter) / np.maximum(dof, 1)
    if inflation > _LEAST_RATIO and shots.min() > _LEAST_SWINGS:
        # Drift blinds the search to a quiet channel, and a mean of ratios would be set by the levels that fit.
        each = np.where(usable, cells.variance[:, channels] * scales**2, 1.0)
        ratios = np.exp((shots - 1) @ np.log(np.maximum(each, 1e-6)) / np.maximum(dof, 1)) * (ratios > 0)
    found = [_of_channels(series, ratios, dof, inflation, channels)]
    if simultaneous and (dof > 0).sum() > 2:
        found.append(_of_combinations(fit, scatter, scales, channels, dof, inflation))
    return max(filter(None, found), key=lambda each: each.size, default=None)


def _of_channels(
    series: FloatArray, ratios: FloatArray, dof: FloatArray, inflation: float, channels: IntArray
) -> Disagreement | None:
    seen = ratios > 0
    if not seen.any():
        return None
    ratios, squared = ratios[seen], series[seen] ** 2
    # Heavy tails leave fewer readings that count.
    counted = np.minimum(dof[seen], 3 * squared.sum(axis=1) ** 2 / np.einsum("cs,cs->c", squared, squared))
    slow = np.einsum("cs,cs->c", series[seen, 1:], series[seen, :-1]) / squared.sum(axis=1)  # of each one's variance
    counted = np.maximum(counted / (1 + slow**2 * (inflation - 1)), np.minimum(counted, _LEAST_SWINGS))
    sizes = np.abs(np.log(ratios)) * (np.abs(sigmas(ratios, counted)) > rarest(2 * seen.sum(), _FALSE_ALARMS))
    worst = int(np.argmax(sizes))
    return (
        Disagreement(float(ratios[worst]), int(channels[seen][worst])) if sizes[worst] > np.log(_LEAST_RATIO) else None
    )


def _of_combinations(
    fit: Fit, scatter: FloatArray, scales: FloatArray, channels: IntArray, dof: FloatArray, inflation: float
) -> Disagreement | None:
    cells, model, count = fit.cells, fit.model, int((dof > 0).sum())
    sizes = np.sqrt(np.where(np.diag(scatter) > 0, np.diag(scatter), 1.0))
    measured, directions = np.linalg.eigh(scatter / np.outer(sizes, sizes))
    measured, directions = measured[-_LEADING:], directions[:, -_LEADING:].T / np.sqrt(np.maximum(dof, 1))
    modelled = np.zeros(_LEADING)
    for rows in model.chunks(cells, _LEADING):
        vectors = scales[rows, None] * directions
        variances = np.einsum("bvc,bc->bv", vectors**2, model.diagonal(cells, rows)[:, channels])
        variances += (vectors @ model.loadings(cells, rows)[..., channels].mT) ** 2 @ model.shared
        if model.subtracts:
            whole = np.zeros((len(vectors), _LEADING, cells.channels))
            whole[..., channels] = vectors
            variances += np.einsum("bvc,bvc->bv", whole, model.subtracted_times(cells, rows, whole))
        modelled += cells.dof[rows] @ variances
    ratios = np.maximum(measured, 1e-3) / np.maximum(modelled, 1e-3)
    # The largest eigenvalue of independent channels (Marchenko and Pastur), with five deviations to spare.
    swings = np.median(dof[dof > 0]) / inflation
    chance = max((1 + np.sqrt(count / swings) + 5 / np.sqrt(2 * swings)) ** 2, _LEAST_RATIO)
    if count >= _LEAST_FOR_ALL and measured[-1] > _NEARLY_ALL * count and np.median(dof) > _LEAST_SWINGS:
        chance = min(chance, 1 + count / 2)
    if ratios.max() > chance:
        return Disagreement(float(ratios.max()), None)
    # The data's leading directions were picked for their variance, so chance seldom leaves them below the model.
    return Disagreement(float(ratios.min()), None) if ratios.min() < 1 / (2 * chance) else None


def miss_problem(miss: Disagreement | None) -> Problem | None:
    if miss is None:
        return None
    what = "What the channels share" if miss.channel is None else f"Channel {miss.channel}"
    return Problem(
        code="poor_fit",
        message=f"{what} has {miss.ratio:.2g} times the variance that the model gives it, and no plainer model does "
        "better. Predictions are off by as much there. Look for noise that changed during the run, or that follows "
        "something other than the signal, and measure again.",
    )
