"""The fitted variances as totals per reading, with honest errors."""

from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.analysis import Analysis
from hwnoise.calibration.fit.chi_square import sigmas
from hwnoise.calibration.fit.likelihood import Fit
from hwnoise.calibration.fit.signal_error import corrected_variances, excess_scatter, shared_error_covariance
from hwnoise.calibration.structure.profiles import plain_means, shared_inflation
from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.estimate import Z_95

_LEAST_DOF_BETWEEN = 4.0  # the drift within the bursts also bounds that between them


@dataclass(frozen=True)
class Variances:
    """One entry for each term of the model."""

    values: FloatArray
    covariance: FloatArray
    dof: FloatArray
    """Of the χ² distribution that gives an error its skew."""


def variances_of(analysis: Analysis) -> Variances:
    fit, behaviour = analysis.fit, analysis.behaviour
    inflation = behaviour.inflation * np.append(_private_inflation(fit), shared_inflation(fit))
    from_means = shared_error_covariance(fit)
    alone = np.diag(fit.information)
    dof = 2 * fit.expected.sum(axis=0) ** 2 / np.where(alone > 0, alone, 1.0) / behaviour.inflation

    # Where the bursts, or the runs, clearly disagree by more than all this explains, their scatter sets the error.
    explained = fit.errors**2 * inflation + np.diag(from_means)
    runs = np.array([burst.run for burst in fit.cells.bursts])
    excess = np.maximum(*(_disagreement(fit, parts, explained) for parts in (np.arange(runs.size), runs)))
    # Once for what the means hid, and once since that share is itself estimated, and errs together with the variance.
    widening = np.sqrt(inflation * excess) / behaviour.kept**2
    covariance = fit.covariance * np.outer(widening, widening) + from_means
    values, dof = plain_means(fit, corrected_variances(fit)) / behaviour.kept, np.maximum(dof, 1.0)
    for term, between in behaviour.between.items():
        values[term] += between.variance
        parts = np.array([covariance[term, term], between.error**2])
        own_dof = max(2 * between.variance**2 / parts[1], _LEAST_DOF_BETWEEN) if parts[1] else 1.0
        covariance[term, term], dof[term] = parts.sum(), skew_of_sum(parts, np.array([dof[term], own_dof]))
    return Variances(values, covariance, dof)


def skew_of_sum(variances: FloatArray, dof: FloatArray) -> float:
    """The degrees of freedom of the χ² distribution that is as skewed as a sum of errors with these."""
    if not variances.any():
        return 1.0
    return float(((variances / variances.sum()) ** 1.5 / np.sqrt(dof)).sum() ** -2)


def _private_inflation(fit: Fit) -> FloatArray:
    model = fit.model
    inflation = np.ones(len(model.private))
    for index, carrier in enumerate(model.private):
        if carrier == "multiplicative":
            inflation[index] *= excess_scatter(fit)
        if carrier in model.profiles:
            inflation[index] *= np.mean(model.profiles[carrier] ** 2)
        if (part := model.stationary.get(carrier)) and model.variances[index]:
            squares = (part.near**2).sum() + part.along_rows**2 * part.grid[1] + part.along_columns**2 * part.grid[0]
            inflation[index] *= 1 + squares / model.variances[index] ** 2
    return inflation


def _disagreement(fit: Fit, parts: IntArray, explained: FloatArray) -> FloatArray:
    """The sandwich estimate of each squared error over the `explained` one, where that is clearly above 1; else 1."""
    from scipy.special import stdtrit

    pulls = (fit.scores - fit.informations @ (fit.covariance @ fit.score)) @ fit.covariance
    shares = np.einsum("bjl,lj->bj", fit.covariance @ fit.informations, fit.covariance).clip(0)
    firsts = np.flatnonzero(np.diff(parts, prepend=-1))
    pulls, shares = np.add.reduceat(pulls, firsts), np.add.reduceat(shares, firsts)
    count = shares.sum(axis=0) ** 2 / np.maximum((shares**2).sum(axis=0), np.finfo(np.float64).tiny)
    dof = np.maximum(count - 1, 1.0)
    excess = (pulls**2).sum(axis=0) * count / dof / explained
    clear = (sigmas(excess, dof) > 3.5) & (count > 1.5)
    return np.where(clear, excess * (stdtrit(dof, 0.975) / Z_95) ** 2, 1.0)
