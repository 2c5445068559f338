"""The problems that show only once the fit is done. Each says what to change on the bench."""

import numpy as np

from hwnoise.calibration.analysis import Analysis
from hwnoise.calibration.data.levels import Levels
from hwnoise.calibration.fit.chi_square import sigmas
from hwnoise.calibration.fit.held_out import worst_misfit
from hwnoise.calibration.fit.likelihood import Fit
from hwnoise.calibration.fit.signal_error import relative_error
from hwnoise.calibration.results.estimates import Estimates
from hwnoise.calibration.results.slow import drift_problem, hum_problem
from hwnoise.calibration.results.wording import listed, percent
from hwnoise.calibration.screening.resolution import quantization_problem, quiet_dark_problem
from hwnoise.calibration.structure.agreement import miss_problem
from hwnoise.calibration.structure.search import most_columns
from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Problem
from hwnoise.core.evidence import RunSpread

_LEAST_SHOTS = 30


def diagnose(
    estimates: Estimates, levels: Levels, spreads: dict[str, RunSpread], interval_s: float | None
) -> list[Problem]:
    analysis = estimates.analysis
    if not analysis.resolved:
        return [*analysis.screened.problems, _unresolved(analysis)]
    found = [
        drift_problem(estimates, interval_s),
        hum_problem(estimates, interval_s),
        _quantization(analysis, levels),
        _no_dark(estimates),
        _not_identifiable(estimates),
        _weak_data(estimates),
        _not_repeatable(spreads)
        or _too_many_sources(analysis.fit)
        or miss_problem(analysis.miss)
        or _poor_fit(estimates, levels),
    ]
    return [*analysis.screened.problems, *filter(None, found)]


def _unresolved(analysis: Analysis) -> Problem:
    cells = analysis.fit.cells
    if cells.variance[cells.usable].any():
        problem = quantization_problem(1.0, 0.0, float(analysis.screened.step.max()))
        assert problem is not None
        return problem
    return Problem(
        code="not_identifiable",
        message="The readings are constant from repeat to repeat, so they show no noise. Check that each repeat is a "
        "new measurement, not a held or averaged value, and that the range is narrow enough to resolve the noise.",
    )


def _quantization(analysis: Analysis, levels: Levels) -> Problem | None:
    screened = analysis.screened
    if screened.whole_counts:
        return None
    step = float(np.median(screened.step))
    quietest = levels.mean(analysis.fit.cells.variance * analysis.fit.private_share).min() if step else 0.0
    rounding_share = step**2 / 12 / quietest if quietest else 0.0
    return quantization_problem(screened.unresolved_share, rounding_share, step or float(screened.step.max()))


def _no_dark(estimates: Estimates) -> Problem | None:
    cells, dark = estimates.analysis.fit.cells, estimates.analysis.screened.dark
    if estimates.named["dark_variance"] is not None:
        return None
    if estimates.analysis.screened.unresolved_dark:
        return quiet_dark_problem(float(np.median(estimates.analysis.screened.step)))
    if cells.is_dark.any():
        found = "The dark readings give the dark level but not its variance: they are too few, clipped or constant."
        return Problem(code="no_dark", message=f"{found} Take at least two that lie clear of the rails and show noise.")
    assumed = f"the dimmest readings, near {dark[0, 0]:.4g}, were" if dark.any() else "zero was"
    return Problem(
        code="no_dark",
        message=f"There are no dark readings, so {assumed} taken as the dark level. If the true level differs, noise "
        "is moved between the additive, shot and multiplicative terms. Record some readings with the light off.",
    )


def _not_identifiable(estimates: Estimates) -> Problem | None:
    analysis, messages = estimates.analysis, []
    if estimates.unsplit:
        one = analysis.fit.cells.live.sum() < 2
        cause = "there is only one channel" if one else "the channels are read in turn"
        messages.append(
            f"Correlated and uncorrelated noise cannot be told apart, since {cause}: only their totals are known. "
            "Read at least two channels at the same instant."
        )
    if confounded := [name for name in estimates.named if name in analysis.confounded - analysis.absent]:
        messages.append(
            f"The signal levels measured do not determine {listed(confounded)}. Measure the dark and at least three "
            "well separated levels on each channel, or fix a term that you know to be absent at zero."
        )
    return Problem(code="not_identifiable", message=" ".join(messages)) if messages else None


def _weak_data(estimates: Estimates) -> Problem | None:
    fit = estimates.analysis.fit
    cells, repeats = fit.cells, float(np.median(fit.cells.repeats))
    shots, gain = int(cells.dof[cells.usable.any(axis=1)].sum()), estimates.named["multiplicative_correlated"]
    signal_error = relative_error(fit) * (1.0 if cells.signal_doubt is None else 0.1)
    if shots < _LEAST_SHOTS and cells.channels < 1000:
        cause = f"all patterns together have only {shots} repeats beyond their first"
    elif (gain and 2 * gain.high / repeats > 0.008) or signal_error > 0.008:
        cause = f"{repeats:.0f} repeats leave each pattern's mean too noisy to serve as its signal"
    else:
        return None
    message = (
        f"The data are too weak: {cause}. Estimates can be biased by 5% or more. Take more repeats of each pattern."
    )
    return Problem(code="weak_data", message=message)


def _not_repeatable(spreads: dict[str, RunSpread]) -> Problem | None:
    differing = []
    for name, spread in spreads.items():
        weights = 1 / np.maximum(spread.errors, np.finfo(np.float64).tiny ** 0.25) ** 2
        mean, dof = np.average(spread.values, weights=weights), len(weights) - 1
        if sigmas(weights @ (spread.values - mean) ** 2 / dof, dof) > 3.5 and spread.between > 0.05 * abs(mean):
            differing.append(f"{name} ({spread.between / spread.within:.1f} times)")
    if not differing:
        return None
    return Problem(
        code="not_repeatable",
        message=f"The runs differ by more than the spread within them explains, in {listed(differing)}. The estimates "
        "are their average. Find what changed between the runs, or calibrate each alone.",
    )


def _too_many_sources(fit: Fit) -> Problem | None:
    learnt = sum(column.kind != "all" and column.carrier != "drive" for column in fit.model.columns)
    if not learnt or len(fit.model.columns) < most_columns(int(fit.cells.live.sum())):
        return None
    return Problem(
        code="poor_fit",
        message=f"The model is full with {learnt} shared sources. Any further ones are counted as uncorrelated noise. "
        "Calibrate fewer channels at a time, and give the grid if they are pixels.",
    )


def _opposed(fit: Fit, inflation: FloatArray) -> Problem | None:
    """Two channels are too few for a mode. If they move against each other, a correlated term pulls below zero."""
    if fit.cells.live.sum() != 2:
        return None
    shared = slice(len(fit.model.private), None)
    score, error = fit.score[shared], np.sqrt(np.diag(fit.information) * inflation)[shared]
    if not np.any((score < -4 * error) & (score < -0.05 * fit.expected.sum(axis=0)[shared])):
        return None
    return Problem(
        code="poor_fit",
        message="The two channels move against each other, which no term describes, so that noise is counted as "
        "uncorrelated. If they are the outputs of one splitter or interferometer, stabilize its ratio or phase.",
    )


def _poor_fit(estimates: Estimates, levels: Levels) -> Problem | None:
    fit, behaviour = estimates.analysis.fit, estimates.analysis.behaviour
    # Fitted loadings and neighbours leave errors of their own in each burst.
    inflation = behaviour.inflation * (1 + 4 * fit.model.gain_variance) * (3.0 if fit.model.subtracts else 1.0)
    inflation[list(behaviour.drifts)] *= 2  # the memory of a drift is only roughly known
    misfit = worst_misfit(fit, levels, inflation)
    if misfit is None:
        return _opposed(fit, inflation)
    if misfit.burst is None:
        where = f"At a signal of about {misfit.signal:.3g}"
    else:
        burst = fit.cells.bursts[misfit.burst]
        pattern = sum(other.run == burst.run and not other.is_dark for other in fit.cells.bursts[: misfit.burst])
        where = "In the dark" if burst.is_dark else f"In pattern {pattern}"
        where += f" of run {burst.run}" if fit.cells.bursts[-1].run else ""
    miss = (
        f"{misfit.ratio:.2g} times"
        if misfit.ratio > 2
        else f"{percent(abs(misfit.ratio - 1))} {'above' if misfit.ratio > 1 else 'below'}"
    )
    return Problem(
        code="poor_fit",
        message=f"{where}, the {'shared' if misfit.shared else 'uncorrelated'} variance is {miss} what the rest of the "
        "data predict, so the model does not describe this device well. Look for automatic ranging, a nonlinear "
        "detector or a disturbance during the run, and measure again with fixed settings.",
    )
