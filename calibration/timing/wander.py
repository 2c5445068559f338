"""Finds which terms drift, and how.

The likelihood's score is a sum of squares of filtered residuals. Taken at one time scale or one frequency instead of
over all, the same sums give each term's variance there.
"""

from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.fit.chi_square import rarest, sigmas
from hwnoise.calibration.fit.likelihood import Fit, Inverse, non_negative_step, normalized
from hwnoise.calibration.timing.sample import Sample
from hwnoise.calibration.timing.stretches import Stretches
from hwnoise.core.arrays import FloatArray
from hwnoise.core.noise.drift import Drift, Line, Wander

_SIGMAS, _LEAST_EFFECT = 4.0, 0.05
_WHITE = 1e-2  # a memory this short is white noise
_MEDIAN_REACH, _MOST_LINES = 8, 6


@dataclass(frozen=True)
class TimeBehaviour:
    """Arrays have one value for each term of the model."""

    drifts: dict[int, Drift]
    kept: FloatArray
    """The share of a term's variance that shows as scatter about a burst's own mean."""
    inflation: FloatArray
    """The factor by which drift widens the variance of a term's estimate."""
    private_inflation: float

    @classmethod
    def white(cls, fit: Fit) -> "TimeBehaviour":
        return cls({}, np.ones_like(fit.model.variances), np.ones_like(fit.model.variances), 1.0)


class _Sums:
    """The sums of squares behind each term's score: in all, at each time scale, and at each frequency."""

    def __init__(self, fit: Fit, sample: Sample) -> None:
        stretches, channels = sample.stretches, sample.channels
        cells, model, rows = fit.cells, fit.model, stretches.rows
        private, terms = len(model.private), len(model.variances)
        self.information, expected = fit.informations[rows].sum(axis=0), fit.expected[rows].sum(axis=0)
        self.total, self.scales, self.spectrum = np.zeros(terms), np.zeros((terms, 1)), np.zeros((terms, 1))
        sampled, squares, windows = np.zeros(terms), np.zeros(terms), 0.0
        for chunk in model.chunks(cells):
            inverse = Inverse(cells, model, chunk)
            for local, row in enumerate(range(len(cells.bursts))[chunk]):
                if row not in rows:
                    continue
                whitened = (
                    inverse.weight[local, channels, None] * sample.deviations[row]
                    - inverse.leak[local][:, channels].T @ fit.series[row].T
                )
                series = np.concatenate([whitened, fit.series[row].T])
                weights = np.zeros((terms, len(series)))
                weights[:private, : channels.size] = inverse.bases[local][:, channels]
                weights[private:, channels.size :] = np.eye(terms - private)
                variances = np.einsum("sr,sr->s", series, series) / cells.dof[row]
                squares += weights**2 @ variances**2 * cells.dof[row] / 2
                weights *= cells.dof[row] / 2
                spectrum, count = stretches.spectrum(row, series)
                sampled += weights @ variances
                self.scales = self.scales + weights @ stretches.scales(row, series)
                self.spectrum = self.spectrum + weights @ spectrum
                windows += count
        # The private sums came from a sample of the channels.
        self.total = np.maximum(expected + fit.scores[rows].sum(axis=0), np.finfo(np.float64).tiny)
        factor = np.divide(self.total, sampled, out=np.zeros(terms), where=sampled > 0)[:, None]
        self.scales = np.where(factor, self.scales * factor, self.total[:, None])
        self.spectrum = self.spectrum * factor
        self.dof = np.divide(2 * sampled**2, squares, out=np.ones(terms), where=squares > 0)
        # With the shared noise taken out, few channels have nearly the same residual.
        alone = np.diag(self.information)
        self.dof = np.minimum(self.dof, np.divide(2 * expected**2, alone, out=np.ones(terms), where=alone > 0))
        self.spectrum_dof = self.dof * 2 * windows / cells.dof[rows].sum()

    def attribute(self, excess: FloatArray, errors: FloatArray, candidates: np.ndarray) -> dict[int, FloatArray]:
        """The fewest terms whose changes (term: point) explain an excess (term, point) in the sums."""
        matrix, scale = normalized(self.information)
        excess, errors = excess / scale[:, None], errors / scale[:, None]
        chosen: list[int] = []
        left, freedom, changes = excess, np.ones(len(matrix)), excess[:0]
        # After the first, errors grow with the excess, which is itself noisy.
        widened = errors * np.maximum(1, 1 + excess * (scale / self.total)[:, None])
        while True:
            clarity = (np.abs(left) / (widened if chosen else errors)).max(axis=1) / np.sqrt(np.maximum(freedom, 1e-2))
            clarity[chosen] = 0.0
            clarity *= candidates & (np.abs(left).max(axis=1) * scale > _LEAST_EFFECT * self.total)
            if clarity.max() <= (_SIGMAS if chosen else 0.0):
                return {term: change / scale[term] for term, change in zip(chosen, changes, strict=True)}
            chosen.append(int(np.argmax(clarity)))
            inner = np.linalg.inv(matrix[np.ix_(chosen, chosen)])
            changes = inner @ excess[chosen]
            left = excess - matrix[:, chosen] @ changes
            freedom = 1 - np.einsum("jk,kl,jl->j", matrix[:, chosen], inner, matrix[:, chosen])


def time_behaviour(fit: Fit, sample: Sample) -> TimeBehaviour:
    variances, stretches = fit.model.variances, sample.stretches
    if not stretches.rows:
        return TimeBehaviour.white(fit)
    fit = sample.matching(fit)
    sums = _Sums(fit, sample)
    lines = _find_lines(sums, stretches, variances)
    # Lines are taken out first: at some time scales they look like drift.
    steady = variances.copy()
    excess = sums.scales - sums.total[:, None]
    for term, found in lines.items():
        for line in found:
            turn = np.pi * line.cycles_per_reading
            shape = np.zeros(excess.shape[1])
            shape[: stretches.factors.size] = (
                2 * np.sin(turn * stretches.factors) ** 4 / (stretches.factors * np.sin(turn) ** 2)
            )
            excess -= np.outer(sums.information[:, term], line.fraction * variances[term] * (shape - 1))
            steady[term] -= line.fraction * variances[term]
    dof = sums.dof[:, None] * stretches.scale_dof()
    dof_of_change = 1 / np.maximum(1 / dof - 1 / sums.dof[:, None], 1 / (3 * dof))
    surprise = sigmas(np.maximum(1 + excess / sums.total[:, None], 0), dof_of_change)
    surprise[:, 0] *= -1  # drift makes neighbouring readings alike, and long means unlike
    wanders: dict[int, tuple[Wander, ...]] = {}
    if np.any((surprise > _SIGMAS + bool(lines)) & (np.abs(excess) > _LEAST_EFFECT * sums.total[:, None])):
        errors = sums.total[:, None] * np.sqrt(2 / dof_of_change)
        for term, change in sums.attribute(excess, errors, steady > 0).items():
            floor = max(sums.total[term] / sums.information[term, term] - steady[term], 0.0)
            if found_wanders := _fit_wanders(steady[term] + change, floor, dof[term], stretches):
                wanders[term] = found_wanders
    return _behaviour(fit, sums, sample.whole, wanders, lines)


def _find_lines(sums: _Sums, stretches: Stretches, variances: FloatArray) -> dict[int, list[Line]]:
    bins = sums.spectrum.shape[1]
    if bins < 3 * _MEDIAN_REACH:
        return {}
    around = np.pad(sums.spectrum, ((0, 0), (_MEDIAN_REACH, _MEDIAN_REACH)), mode="edge")
    around[:, :_MEDIAN_REACH] = sums.spectrum[:, :4].max(axis=1, keepdims=True)
    around[:, -_MEDIAN_REACH:] = sums.spectrum[:, -2 : -2 - _MEDIAN_REACH : -1]
    windows = np.lib.stride_tricks.sliding_window_view(around, 2 * _MEDIAN_REACH + 1, axis=1)
    dof = sums.spectrum_dof[:, None]
    background = (
        np.sort(windows)[..., _MEDIAN_REACH] / (1 - 2 / (9 * np.maximum(dof, 1))) ** 3 + np.finfo(np.float64).tiny
    )
    surprise = sigmas(sums.spectrum / background, dof / 1.5).max(axis=0)  # the background is uncertain too
    surprise[:3] = surprise[-1] = 0.0
    found: dict[int, list[Line]] = {}
    for _ in range(_MOST_LINES):
        peak = int(np.argmax(surprise))
        if surprise[peak] < rarest(sums.spectrum.size):
            break
        band = slice(peak - 2, peak + 3)
        surprise[max(peak - 4, 0) : peak + 5] = 0.0
        heights = np.maximum(sums.spectrum[:, band] - background[:, band], 0.0) * 2 / stretches.window
        excess = heights.sum(axis=1, keepdims=True)
        errors = background[:, peak, None] * 2 / stretches.window * np.sqrt(20 / dof)
        errors = np.sqrt(errors**2 + errors * excess * np.sqrt(1 / dof))
        # Scaled up, since even a line with 1% of the variance is worth naming.
        for term, change in sums.attribute(5 * excess, 5 * errors, variances > 0).items():
            room = 1 - sum(line.fraction for line in found.get(term, []))
            if (fraction := min(float(change[0]) / 5 / variances[term], room)) > 0.01:
                frequency = float(
                    np.average(stretches.frequencies[band], weights=heights[term] + np.finfo(np.float64).tiny)
                )
                found.setdefault(term, []).append(Line(fraction=fraction, cycles_per_reading=frequency))
    return found


def _fit_wanders(curve: FloatArray, floor: float, dof: FloatArray, stretches: Stretches) -> tuple[Wander, ...]:
    """One memory if that fits a term's variance at each time scale; else several, a factor of four apart.

    `floor` is what other terms add to the error. The data bound a long memory only if there are many bursts.
    """
    longest = max(stretches.duration / (3 if len(stretches.rows) >= 4 else 8), 1.0)

    def solve(memories: FloatArray) -> tuple[float, FloatArray]:
        shapes = stretches.expected_scales(np.append(_WHITE, memories)).T
        fitted = np.maximum(curve, curve.max() * 1e-4)
        for _ in range(3):
            weighted = shapes * dof / (2 * (fitted + floor) ** 2)
            sizes = non_negative_step(np.zeros(len(shapes)), weighted @ curve, weighted @ shapes.T)
            fitted = sizes @ shapes + curve.max() * 1e-9
        ratio = np.maximum((curve + floor) / (fitted + floor), 1e-6)
        return float(dof @ (ratio - 1 - np.log(ratio))), sizes

    if curve.max() <= 0:
        return ()
    singles = np.geomspace(0.3, longest, 2 + int(5 * np.log(longest / 0.3)))[:, None]
    misfit, sizes, memories = min(((*solve(memory), memory) for memory in singles), key=lambda result: result[0])
    ladder = longest / 4.0 ** np.arange(1 + int(np.log(2 * longest) / np.log(4)))
    ladder_misfit, ladder_sizes = solve(ladder)
    if ladder_misfit + 20 < misfit:
        sizes, memories = ladder_sizes, ladder
    fractions = sizes[1:] / sizes.sum() if sizes.any() else sizes[1:]
    return tuple(Wander(fraction=f, memory_readings=m) for f, m in zip(fractions, memories, strict=True) if f > 1e-3)


def _behaviour(
    fit: Fit, sums: _Sums, stretches: Stretches, wanders: dict[int, tuple[Wander, ...]], lines: dict[int, list[Line]]
) -> TimeBehaviour:
    variances, private = fit.model.variances, len(fit.model.private)
    repeats = stretches.length * stretches.count
    drifts, kept = {}, np.ones_like(variances)
    for term in sorted(wanders.keys() | lines.keys()):
        rest = max(1 - sum(line.fraction for line in lines.get(term, [])), 0.0)
        own = [wander.replace(fraction=wander.fraction * rest) for wander in wanders.get(term, ())]
        drifts[term] = Drift(wanders=tuple(own), lines=tuple(lines.get(term, ())))
    terms = np.array([term for term, drift in drifts.items() for _ in drift.wanders], np.int64)
    if not terms.size:
        return TimeBehaviour(drifts, kept, np.ones_like(variances), 1.0)
    fractions, memories = np.array([(w.fraction, w.memory_readings) for d in drifts.values() for w in d.wanders]).T
    np.subtract.at(kept, terms, fractions * (stretches.mean_correlation(memories) * repeats - 1) / (repeats - 1))
    # The variance of a variance grows with the sum of the squared correlations of the series behind it.
    joint = 1 / (1 / memories[:, None] + 1 / memories)
    overlap = stretches.mean_correlation(joint.ravel()).reshape(joint.shape) * repeats - 1
    seen = sums.information[:, terms] * (variances / kept)[terms] * fractions
    shares = seen / np.maximum(sums.total, seen.sum(axis=1))[:, None]
    inflation = 1 + np.einsum("ja,ab,jb->j", shares, overlap, shares)
    noticeable = variances[:private] * fit.expected.sum(axis=0)[:private] > 0.01 * fit.expected.sum(axis=0) @ variances
    private_drifts = any(term < private for term in terms)
    return TimeBehaviour(
        drifts, kept, inflation, float(inflation[:private][noticeable].max(initial=1.0)) if private_drifts else 1.0
    )
