"""The fitted variances as totals per reading, with honest errors."""

from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.analysis import Analysis
from hwnoise.calibration.chi_square import sigmas
from hwnoise.calibration.fit.likelihood import Fit
from hwnoise.calibration.fit.signal_error import corrected_variances, excess_scatter, shared_error_covariance
from hwnoise.core.arrays import FloatArray


@dataclass(frozen=True)
class Variances:
    """One entry for each term of the model."""

    values: FloatArray
    covariance: FloatArray
    dof: FloatArray
    """Of the χ² distribution that gives an error its skew."""
    widening: FloatArray
    """How much larger the errors are than for white Gaussian noise."""
    withheld: FloatArray
    """What was set to zero, since drift in single channels explains it. It still counts toward the upper bound."""


def variances_of(analysis: Analysis) -> Variances:
    fit, behaviour = analysis.fit, analysis.behaviour
    model, private = fit.model, len(fit.model.private)
    inflation = behaviour.inflation * np.append(_private_inflation(fit), np.ones(len(model.columns)))
    widening = np.sqrt(inflation) / behaviour.kept
    from_means = shared_error_covariance(fit)
    alone = np.diag(fit.information)
    dof = 2 * fit.expected.sum(axis=0) ** 2 / np.where(alone > 0, alone, 1.0) / behaviour.inflation

    # Where the bursts clearly disagree by more than all this explains, their own scatter sets the error.
    scatter, scatter_dof = _scatter_between_bursts(fit)
    excess = scatter / (fit.errors**2 * inflation + np.diag(from_means))
    disagree = (sigmas(excess, scatter_dof) > 3.5) & (scatter_dof >= 1)
    widening = widening * np.where(disagree, np.sqrt(excess), 1.0)
    covariance = fit.covariance * np.outer(widening, widening) + from_means

    values = corrected_variances(fit) / behaviour.kept
    withheld = np.zeros_like(values)
    if behaviour.private_inflation > 1.5:
        faked = np.flatnonzero((values < 3 * np.sqrt(np.diag(covariance)))[private:]) + private
        withheld[faked] = values[faked]
        values = np.maximum(values - fit.covariance[:, faked] @ (values / fit.errors**2)[faked], 0.0)
        values[faked] = 0.0
    return Variances(values, covariance, np.maximum(dof, 1.0), widening, withheld)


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


def _scatter_between_bursts(fit: Fit) -> tuple[FloatArray, FloatArray]:
    """The sandwich estimate of each variance's squared error, and its degrees of freedom."""
    centred = fit.scores - fit.informations @ (fit.covariance @ fit.score)
    shares = np.einsum("jk,bkl,lj->bj", fit.covariance, fit.informations, fit.covariance).clip(0)
    bursts = shares.sum(axis=0) ** 2 / np.maximum((shares**2).sum(axis=0), np.finfo(np.float64).tiny)
    dof = np.maximum(bursts - 1, 0.5)
    return ((centred @ fit.covariance) ** 2).sum(axis=0) * bursts / dof, dof
