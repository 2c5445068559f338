"""The calibration of products that a lab already has."""

import math
from dataclasses import replace

import numpy as np

from hwnoise.calibration.products import estimates as shared
from hwnoise.calibration.products.table_fit import TableFit
from hwnoise.calibration.products.wording import table_findings, table_problems
from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Calibration
from hwnoise.core.estimate import Estimate
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.products.measured import Products
from hwnoise.core.products.model import ProductEvidence
from hwnoise.core.provenance import Provenance

_SHOWN_ROWS, _SHOWN_OUTPUTS = 1000, 4


def calibrate_table(products: Products) -> Calibration:
    fit = TableFit(products)
    residuals, scale = fit.residuals[fit.studied], _largest_weight(fit)
    estimates = shared.error_split(None if fit.intended is None else fit.totals, fit.squares, fit.variance) | {
        "programming_sd": _programming_sd(fit),
        "read_sd": _read_sd(fit, scale),
        "output_correlation": shared.output_correlation(residuals),
    }
    if products.outputs == 1:
        del estimates["output_correlation"]
    span = (float(fit.load.signal.min()), float(fit.load.signal.max()))
    matrix = _matrix(fit, estimates["programming_sd"], scale)
    noise = (matrix and matrix.output) or shared.readout_noise(fit.growth, fit.load, apart=()).replace(
        span=span if span[0] < span[1] else None
    )
    spread = shared.mean_of(fit.squares)
    return Calibration(
        noise=noise,
        matrix=matrix,
        products=fit.model,
        estimates=estimates,
        problems=table_problems(fit, estimates),
        term_covariance=shared.term_covariance(noise, (spread.high - spread.value) / 2 / (spread.value or 1.0)),
        findings=table_findings(fit, residuals),
        product_evidence=_evidence(fit),
        provenance=Provenance(
            units=products.units,
            patterns=products.rows,
            repeats=1,
            notes=products.notes,
            **shared.origin_of(products.measured),
        ),
    )


def _full_scales(fit: TableFit) -> FloatArray | None:
    """What each output reads for an input of 1 on the largest intended weight. None if those are not known."""
    if not fit.takes_inputs or fit.intended is None or fit.map.gains is None or not fit.map.gains.any():
        return None
    return np.asarray(fit.map.gains * np.abs(fit.intended).max())


def _largest_weight(fit: TableFit) -> float:
    scales = _full_scales(fit)
    return float(np.abs(fit.map.weights).max() if scales is None else np.sqrt(np.mean(scales[scales != 0] ** 2)))


def _programming_sd(fit: TableFit) -> Estimate | None:
    """The spread of the weights about the intended ones, less what the noise of the fit adds.

    Along an axis of the inputs with the eigenvalue λ, an output's fitted error has the variance sd² + noise / λ. Each
    counts by how well it is known, also for the output's gain, so collinear inputs do no harm.
    """
    scales, values = _full_scales(fit), fit.map.eigenvalues
    seen = values > 1e-10 * values[-1]
    if scales is None or fit.intended is None or seen.sum() < 2:
        return None
    live, values, axes = scales != 0, values[seen, None], fit.map.axes[:, seen]
    intended = axes.T @ fit.intended[:, live] / np.abs(fit.intended).max()
    fitted = intended + fit.map.projections[seen][:, live] / values / scales[live]
    noise = np.diag(fit.covariance)[live] * (1 - seen.sum() / len(fit.y)) / scales[live] ** 2 / values + 1e-100
    variance, gains = float(np.mean((fitted - intended) ** 2)), np.ones(live.sum())
    for _ in range(30):
        expected = max(variance, 0.0) + noise / gains**2
        power = (intended**2 / expected).sum(axis=0)
        gains = (intended * fitted / expected).sum(axis=0) / power
        kept = 1 - intended**2 / expected / power  # the gain takes up the rest
        excess = (fitted / gains - intended) ** 2 - kept * noise / gains**2
        weights = 1 / expected**2 / (kept / expected**2).sum()
        variance = float((weights * excess).sum())
    by_theory, by_axes = (
        2 * ((weights * expected) ** 2 * kept).sum(),
        (weights * (excess - variance * kept)).sum(axis=1),
    )
    error = math.sqrt(max(by_theory, by_axes @ by_axes) + 4 * variance**2 * np.mean(1 / power) / len(power))
    return shared.root_of(shared.skewed(shared.bounded(variance, error), error / max(variance, error, 1e-300)))


def _read_sd(fit: TableFit, scale: float) -> Estimate | None:
    """Other terms grow much as read noise does. If it did not stand out beside them, it may be 0."""
    if not (size := fit.growth.sizes.get("read")) or not scale:
        return None
    found = shared.root_of(shared.bounded(*size), scale)
    return found if "read" in fit.growth.scatter.growth else replace(found, low=0.0)


def _matrix(fit: TableFit, programming_sd: Estimate | None, scale: float) -> MatrixModel | None:
    """The same hardware with other weights: they err as these did, and the outputs are as noisy."""
    if programming_sd is None or fit.intended is None or (scales := _full_scales(fit)) is None:
        return None
    # A `MatrixModel`'s drives end at 1, so the largest input stands for that.
    largest_input = max(float(fit.x.max()), -float(fit.x.min()))
    output = shared.readout_noise(fit.growth, fit.load, apart=["read"])
    signed = bool(fit.intended.min() < 0)
    return MatrixModel(
        inputs=fit.x.shape[1],
        outputs=fit.y.shape[1],
        encoding="signed" if signed else "differential" if fit.y.shape[1] > 1 else "offset",
        balanced=signed,
        signed_inputs=bool(fit.x.min() < 0),
        programming_sd=programming_sd.value,
        read_sd=math.sqrt(fit.growth.scatter.growth.get("read", 0.0)) / scale,
        output=output.replace(gain=np.where(scales != 0, scales, scale) * largest_input),
    )


def _evidence(fit: TableFit) -> ProductEvidence:
    rows, outputs = fit.studied[:: -(-len(fit.studied) // _SHOWN_ROWS)], slice(_SHOWN_OUTPUTS)
    centred, mean = fit.x[rows] - fit.map.moments.mean_x, fit.map.moments.mean_y[outputs]
    scales, wrong = _full_scales(fit), fit.map.weights - fit.map.scaled_intended
    return ProductEvidence(
        measured=fit.y[rows, outputs],
        fitted=centred @ fit.map.weights[:, outputs] + mean,
        ideal=None if fit.intended is None else centred @ fit.map.scaled_intended[:, outputs] + mean,
        correlation=shared.shown_correlation(fit.covariance),
        cell_errors=None if scales is None else (wrong / np.where(scales != 0, scales, np.inf)).round(5),
    )
