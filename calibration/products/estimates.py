"""Estimates with intervals, and the model of the outputs' noise, for both kinds of calibration of products."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.calibration.products.growth import Growth, factors_of
from hwnoise.core.arrays import FloatArray
from hwnoise.core.estimate import Estimate
from hwnoise.core.noise.model import TERMS, NoiseModel
from hwnoise.core.noise.structure import Mode
from hwnoise.core.products.scatter import GrowthName, Load
from hwnoise.core.version import VERSION

_STRETCHES = 20
_REACH = 2.0  # standard errors in a 95% interval, where those come from some 60 groups of rows
_SHOWN_OUTPUTS = 64


def bounded(value: float, error: float, reach: float = _REACH, units: str = "") -> Estimate:
    """A size that cannot be negative. One that came out so keeps the reach of its interval above 0."""
    size = max(value, 0.0)
    return Estimate(size, max(value - reach * error, 0.0), size + reach * error, units)


def skewed(variance: Estimate, relative_error: float) -> Estimate:
    """A variance that came out low also has too low an error. This raises the upper end as a χ² distribution would."""
    reach = min(variance.high - variance.value, 2 * variance.value * relative_error)
    return replace(variance, high=variance.high + 2 * relative_error * reach)


def root_of(variance: Estimate, scale: float = 1.0) -> Estimate:
    value, low, high = (math.sqrt(each) / scale for each in (variance.value, variance.low, variance.high))
    return Estimate(value, low, high)


def mean_of(squares: FloatArray) -> Estimate:
    """The mean of rows in their order. Its interval comes from long stretches of them, and so allows for drift."""
    from scipy.special import stdtrit

    means = np.array([part.mean() for part in np.array_split(squares, min(_STRETCHES, len(squares)))])
    error = float(means.std(ddof=1)) / math.sqrt(len(means))
    return bounded(float(squares.mean()), error, float(stdtrit(len(means) - 1, 0.975)))


def error_split(totals: FloatArray | None, residuals: FloatArray, variance: float) -> dict[str, Estimate | None]:
    """From each row's mean squared error, after the gains and offsets and after the best linear map."""
    parts = {"total_error": totals, "linear_error": None if totals is None else totals - residuals}
    return {
        name: None if squares is None else root_of(mean_of(squares), math.sqrt(variance))
        for name, squares in (parts | {"residual_error": residuals}).items()
    }


def correlation_of(covariance: FloatArray) -> FloatArray:
    deviations = np.sqrt(np.diag(covariance))
    return np.asarray(covariance / np.maximum(np.outer(deviations, deviations), 1e-300))


def shown_correlation(covariance: FloatArray) -> FloatArray | None:
    return correlation_of(covariance[:_SHOWN_OUTPUTS, :_SHOWN_OUTPUTS]) if len(covariance) > 1 else None


def output_correlation(residuals: FloatArray) -> Estimate | None:
    """The mean over all pairs of outputs that have noise. Its interval comes from long stretches of rows."""
    live = residuals[:, residuals.any(axis=0)]
    if (outputs := live.shape[1]) < 2:
        return None
    unit = live / np.sqrt((live**2).mean(axis=0))
    own = (unit**2).mean(axis=1)
    pairs = (unit.sum(axis=1) ** 2 / outputs - own) / (outputs - 1)
    value = float(pairs.mean())
    pulls = np.array([part.sum() for part in np.array_split(pairs - value * own, _STRETCHES)]) / len(unit)
    reach = 2.1 * math.sqrt((pulls**2).sum() * _STRETCHES / (_STRETCHES - 1))
    return Estimate(value, max(value - reach, min(value, -1.0)), min(value + reach, max(value, 1.0)))


def readout_noise(growth: Growth, load: Load, apart: Iterable[GrowthName]) -> NoiseModel:
    """The scatter as a `NoiseModel`, without the terms in `apart`. Other terms that it lacks enter with their mean."""
    scatter = growth.scatter
    sizes, held = scatter.growth, {"shot", "own_gain", *apart}
    factor = sum(sizes.get(name, 0.0) * each.mean() for name, each in load.together.items())
    own = sum(sizes.get(name, 0.0) * each.mean(axis=0) for name, each in load.own.items() if name not in held)
    additive = (
        growth.floor + np.eye(len(growth.floor)) * own + (0 if scatter.outline is None else factor * scatter.outline)
    )
    # A shared source must stand out from the whole noise under which it was seen, and not only from the floor.
    whole, rows = np.maximum(growth.seen_under, np.diag(additive)), growth.rows
    shared = factors_of(additive + np.diag(whole - np.diag(additive)), rows)[1]
    variances = np.diag(additive) - (shared**2).sum(axis=0)
    mean, variances = max(float(variances.mean()), 0.0), np.maximum(variances, 0.0)
    uneven = mean > 0 and variances.std() > 2 * math.sqrt(2 / rows) * whole.mean()
    modes = [Mode(intensity=(each**2).mean() / 2, loadings=each / np.sqrt((each**2).mean())) for each in shared]
    # A source that reaches all outputs alike is the papers' correlated additive noise.
    common = len(shared) == 1 and shared[0].std() < 3 * math.sqrt(whole.mean() / rows)
    return NoiseModel(
        additive_uncorrelated=mean / 2,
        additive_profile=variances / variances.mean() if uneven else None,
        additive_correlated=modes[0].intensity if common else 0.0,
        structure=() if common else modes,
        multiplicative_uncorrelated=sizes.get("own_gain", 0.0) / 2,
        multiplicative_correlated=sizes.get("shared_gain", 0.0) / 2,
        shot=sizes.get("shot", 0.0),
        channels=len(additive),
    )


def term_covariance(noise: NoiseModel, relative_error: float) -> FloatArray:
    """The five terms trade off against each other, but their sum is well known. So they err together, as it does."""
    errors = relative_error * np.array([getattr(noise, term) for term in TERMS])
    return np.outer(errors, errors)


def origin_of(*arrays: NDArray[Any]) -> dict[str, Any]:
    """The fields of a `Provenance` that identify the data and the code."""
    import scipy
    import xxhash

    digest = xxhash.xxh3_128()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    versions = {"hwnoise": VERSION, "numpy": np.__version__, "scipy": scipy.__version__}
    return {"data_hash": digest.hexdigest(), "versions": versions}
