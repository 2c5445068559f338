"""The measured curves that a calibration keeps for its report."""

import numpy as np

from hwnoise.calibration.analysis import Analysis
from hwnoise.calibration.data.levels import Levels
from hwnoise.core.evidence import Correlation, Evidence, ResponsePoints, Timing, VarianceCurve, is_swept_by_ratio

_MATRIX_CHANNELS, _CURVE_CHANNELS, _CURVE_PATTERNS, _FREQUENCIES = 64, 6, 200, 400


def evidence_of(analysis: Analysis, levels: Levels) -> Evidence:
    fit, screened = analysis.fit, analysis.screened
    cells, size = fit.cells, np.abs(fit.cells.signal)
    if is_swept_by_ratio(size.mean(axis=1)):
        levels = Levels(cells, cells.usable, by_ratio=True)
    variance = VarianceCurve(
        signal=levels.mean(size),
        measured=levels.mean(cells.variance),
        fitted=levels.mean(fit.total_variance),
        relative_error=np.sqrt(levels.relative_variance(fit, cells.variance)),
    )
    saturated = None
    if (left_out := Levels(cells, screened.saturated & (size > 0) & (cells.dof > 0)[:, None])).count:
        saturated = VarianceCurve(signal=left_out.mean(size), measured=left_out.mean(cells.variance))
    return Evidence(
        variance=variance,
        saturated=saturated,
        correlation=_correlation(analysis) if analysis.resolved and not analysis.totals_only else None,
        response=_response(analysis),
        settling=screened.settling.remaining if screened.settling else None,
    )


def _evenly(count: int, most: int) -> slice:
    return slice(None, None, -(-count // most))


def _correlation(analysis: Analysis) -> Correlation:
    sample = analysis.sample
    # Readings that were left out would pass for a lack of correlation.
    counts = analysis.fit.cells.usable[:, sample.channels].sum(axis=0)
    whole = np.flatnonzero(counts >= 0.9 * np.sort(counts)[-2])
    shown = whole[_evenly(whole.size, _MATRIX_CHANNELS)]
    scatter = np.sum([deviations[shown] @ deviations[shown].T for deviations in sample.deviations], axis=0)
    scale = np.sqrt(np.where(np.diag(scatter) > 0, np.diag(scatter), 1.0))
    return Correlation(channels=sample.channels[shown], matrix=(scatter / np.outer(scale, scale)).round(4))


def _response(analysis: Analysis) -> ResponsePoints | None:
    response, cells = analysis.screened.response, analysis.fit.cells
    if response is None:
        return None
    channels = analysis.sample.channels[_evenly(analysis.sample.channels.size, _CURVE_CHANNELS)]
    lit = np.flatnonzero(~cells.is_dark)
    measured = np.flatnonzero(
        cells.mean[np.ix_(lit, channels)].all(axis=1) | cells.usable[np.ix_(lit, channels)].all(axis=1)
    )
    if not measured.size:
        return None
    shown = measured[_evenly(measured.size, _CURVE_PATTERNS)]
    signal = response.path.unmix(cells.signal[lit[shown]])[:, channels]
    return ResponsePoints(channels=channels, drive=response.drive_of(cells)[np.ix_(shown, channels)], signal=signal)


def timing_of(analysis: Analysis, interval_s: float | None) -> Timing | None:
    sample, cells = analysis.sample, analysis.fit.cells
    stretches = sample.stretches
    usable = cells.usable[:, sample.channels].sum(axis=1)
    rows = [row for row in stretches.rows if usable[row]]
    rows = [row for row in rows if not cells.is_dark[row]] or rows
    if not rows or not analysis.resolved:
        return None
    factors = stretches.factors
    own, of_mean, spectrum = np.zeros(factors.size), np.zeros(factors.size), np.zeros(stretches.frequencies.size)
    for row in rows:
        series = sample.deviations[row]
        scales = stretches.scales(row, np.vstack([series, series.sum(axis=0) / usable[row]]))[:, : factors.size]
        own += scales[:-1].sum(axis=0) / usable[row]
        of_mean += scales[-1]
        spectrum += stretches.spectrum(row, series)[0].sum(axis=0) / usable[row]
    firsts = np.unique(np.geomspace(1, spectrum.size - 1, _FREQUENCIES).astype(np.int64))
    widths = np.diff(firsts, append=spectrum.size)
    best = int(factors[np.argmin(own / factors)])
    return Timing(
        averaged_readings=factors,
        allan_deviation=np.sqrt(own / factors / len(rows)),
        allan_deviation_of_mean=None if analysis.totals_only else np.sqrt(of_mean / factors / len(rows)),
        cycles_per_reading=np.add.reduceat(stretches.frequencies, firsts) / widths,
        spectrum=np.add.reduceat(spectrum, firsts) / widths / len(rows),
        best_averaging_readings=best,
        best_averaging_s=None if interval_s is None else best * interval_s,
        holds_readings=analysis.behaviour.holds,
        holds_s=None if interval_s is None else analysis.behaviour.holds * interval_s,
    )
