"""The problems and findings of a calibration of measured products."""

from collections.abc import Iterator, Mapping

import numpy as np

from hwnoise.calibration.products.linear_map import LinearMap
from hwnoise.calibration.products.shape import excess_kurtosis
from hwnoise.calibration.products.table_fit import TableFit
from hwnoise.core.arrays import BoolArray, FloatArray
from hwnoise.core.calibration import Problem
from hwnoise.core.estimate import Estimate
from hwnoise.core.products.scatter import GrowthName

_FEW_ROWS = 5  # for each input. With that many, the fit's own error adds a quarter to the variance.
_UNRELATED = 0.9
_GROWTH: dict[GrowthName, str] = {
    "shot": "each output's variance follows its signal, as shot noise does",
    "own_gain": "each output's gain fluctuates",
    "shared_gain": "a gain that all outputs share fluctuates",
    "read": "the variance follows the sum of the squared inputs, as read noise does",
    "light": "the variance follows the sum of the inputs, as photon noise does",
    "all_with_signal": "the whole covariance follows the mean signal",
    "all_with_power": "the whole covariance follows the mean squared signal",
}


def some_of(mask: BoolArray, name: str) -> str:
    """Such as "3 rows (4, 17, 20)", counted from 0."""
    found = np.flatnonzero(mask)
    return f"{len(found):,} {name}{'s' * (len(found) > 1)} ({', '.join(map(str, found[:5]))}{', …' * (len(found) > 5)})"


def table_problems(fit: TableFit, estimates: Mapping[str, Estimate | None]) -> list[Problem]:
    found = (*_of_the_data(fit), *_of_the_fit(fit), *_of_what_is_unknown(fit, estimates))
    return [Problem(code=code, message=message) for code, message in found]


def _of_the_data(fit: TableFit) -> Iterator[tuple[str, str]]:
    if not fit.usable.all():
        yield (
            "missing_readings",
            f"{some_of(~fit.usable, 'row')} with NaN or infinity took no part. If those are overloads, the errors are "
            "too small: measure again with less signal.",
        )
    if fit.constant.any():
        yield (
            "constant_inputs",
            f"{some_of(fit.constant, 'input' if fit.takes_inputs else 'ideal output')} stayed constant. The weights of "
            f"such an input are taken as {'0' if fit.intended is None else 'intended'}. Vary it, if it will be used.",
        )
    if (dead := fit.map.moments.yy <= 0).any():
        yield (
            "dead_channels",
            f"{some_of(dead, 'output')} stayed constant. That makes the mean errors look small. Check the detector.",
        )
    if rails := [f"{rail:g}" for rail in fit.model.clip if rail is not None]:
        yield (
            "saturation",
            f"Readings pile up at {' and at '.join(rails)}. The errors include this clipping, and `correct` cannot "
            "undo it. Measure again with less signal, or with a wider range of the ADC.",
        )


def _of_the_fit(fit: TableFit) -> Iterator[tuple[str, str]]:
    rows, inputs = len(fit.y), int((~fit.constant).sum())
    residual, total = (float(np.sqrt(each.mean() / fit.variance)) for each in (fit.squares, fit.totals))
    if fit.gross.any():
        gross = np.zeros(len(fit.usable), bool)
        gross[fit.usable] = fit.gross
        without = np.sqrt(fit.squares[~fit.gross].mean() / fit.variance)
        yield (
            "outliers",
            f"Most of the error is in {some_of(gross, 'row')}. The map was fitted to the rest, whose residual error is "
            f"{without:.2%}; the estimates and `sample` include all rows. Remove any that are lost frames.",
        )
    if rows < _FEW_ROWS * inputs:
        yield (
            "few_rows",
            f"There are only {rows:,} rows for {inputs:,} inputs. The residual error includes the error of the fitted "
            f"map, and so overstates the noise. Measure {10 * inputs:,} rows or more.",
        )
    if residual > _UNRELATED:
        yield (
            "unrelated",
            "The readings hardly follow the inputs, so nearly all of them counts as noise. Check that both tables "
            "have their rows in the same order.",
        )
    elif fit.intended is not None and total > max(0.5, 3 * residual):
        square = fit.takes_inputs and fit.intended.shape[0] == fit.intended.shape[1]
        turned = LinearMap(fit.map.moments, fit.intended.T) if square else None
        closer = turned and np.std(turned.weights - turned.scaled_intended) < np.std(fit.map.weights) / 2
        advice = "Their transpose fits: give them as (input, output)." if closer else "Check the order of the columns."
        yield (
            "wrong_weights",
            f"The readings follow a linear map, but not the intended one. The total error of {total:.0%} is then no "
            f"measure of the hardware. {advice}",
        )


def _of_what_is_unknown(fit: TableFit, estimates: Mapping[str, Estimate | None]) -> Iterator[tuple[str, str]]:
    unknown = ", ".join(name for name, estimate in estimates.items() if estimate is None)
    if fit.intended is None:
        yield "no_weights", f"The intended weights are not given. These need them: {unknown}. Add them if you can."
    elif not fit.takes_inputs:
        yield "no_inputs", f"Only the ideal outputs are known. These need the inputs and the weights: {unknown}."
    elif unknown:
        yield "not_identifiable", f"These rows cannot give {unknown}. Vary both the size and the shape of the inputs."


def growth_finding(growth: Mapping[GrowthName, float]) -> list[str]:
    return [f"The noise grows with the signal: {'; '.join(_GROWTH[name] for name in growth)}."] * bool(growth)


def table_findings(fit: TableFit, residuals: FloatArray) -> list[str]:
    model, scatter = fit.model, fit.model.scatter
    findings = growth_finding(scatter.growth)
    if model.bend:
        share = 1 - np.diag(fit.covariance).mean() / fit.squares.mean()
        findings.append(
            f"The outputs are not quite linear: a curve for each takes {share:.0%} of the residual variance."
        )
    if model.batch_offsets is not None:
        size = np.sqrt((model.batch_offsets**2).mean() / fit.variance)
        findings.append(f"Offsets of {size:.2%} rms repeat every {len(model.batch_offsets):,} rows.")
    if scatter.tails:
        findings.append(
            f"The tails are heavy: the residual's excess kurtosis is {excess_kurtosis(residuals).mean():.1f}."
        )
    if scatter.slow:
        slow = sum(
            part.drift.slow_fraction * ((part.direction @ scatter.whitening.back) ** 2).sum() for part in scatter.slow
        )
        findings.append(
            f"Neighbouring rows share {slow / np.trace(scatter.covariance):.0%} of the residual variance. That is "
            "drift; or, if the rows are sorted, an error that depends on the kind of input."
        )
    return findings
