"""Finds which terms drift, and how. A term's variance is the one that it had over the recording."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from hwnoise.calibration.fit.chi_square import sigmas
from hwnoise.calibration.fit.likelihood import Fit
from hwnoise.calibration.timing.lines import find_lines
from hwnoise.calibration.timing.memories import Memories, ScaleVariances, fit_memories
from hwnoise.calibration.timing.returns import Returns
from hwnoise.calibration.timing.sample import Sample
from hwnoise.calibration.timing.stretches import Stretches, variance_of_mean
from hwnoise.calibration.timing.sums import LEAST_EFFECT, SIGMAS, Sums
from hwnoise.core.arrays import FloatArray
from hwnoise.core.noise.drift import Drift, Line, Wander

_LEAST_FRACTION = 1e-3
_FEW_BURSTS = 4
_LEVELLED_OFF, _LEVELLED_OFF_BETWEEN = 12, 30  # memories in a burst, and in a recording, of which few points are seen
_NOTABLE_SHARE, _MATCHING_STEPS = 0.15, 6


@dataclass(frozen=True)
class Between:
    """The variance that a term had between the patterns, with its standard error."""

    variance: float
    error: float


@dataclass(frozen=True)
class _Scales:
    """What the bursts show of all terms at each time scale, with the lines taken out."""

    sums: Sums
    stretches: Stretches
    steady: FloatArray
    excess: FloatArray
    hints: FloatArray
    """How surprising each term's variance is at the longest scales, as a Gaussian deviate."""

    def curves(self, terms: list[int]) -> dict[int, ScaleVariances]:
        """If these are the terms that drift."""
        sums, curves = self.sums, {}
        for term, change in zip(terms, sums.changes(self.excess, terms), strict=True):
            seen = sums.information[term, term]  # none for a gain, if only the dark is long enough to study
            floor = max(sums.total[term] / seen - self.steady[term], 0.0) if seen > 0 else 0.0
            dof = sums.dof[term] * self.stretches.scale_dof()
            curves[term] = ScaleVariances(
                self.steady[term] + change, np.full_like(dof, floor), dof, self.stretches.expected_scales
            )
        return curves


@dataclass(frozen=True)
class TimeBehaviour:
    """Arrays have one value for each term of the model."""

    drifts: dict[int, Drift]
    kept: FloatArray
    """The share of a term's variance that shows as scatter about a burst's own mean. 1 where `between` has the rest."""
    inflation: FloatArray
    """The factor by which drift widens the variance of a term's estimate."""
    private_inflation: float
    holds: float = 0.0
    """The longest time, in intervals, over which drift could be seen."""
    between: dict[int, Between] = field(default_factory=dict)
    scales: _Scales | None = None

    @classmethod
    def white(cls, fit: Fit) -> "TimeBehaviour":
        return cls({}, np.ones_like(fit.model.variances), np.ones_like(fit.model.variances), 1.0)

    def read_every(self, interval_s: float | None) -> "TimeBehaviour":
        return replace(self, drifts={term: drift.replace(interval_s=interval_s) for term, drift in self.drifts.items()})

    @property
    def wandering(self) -> list[int]:
        return [term for term, drift in self.drifts.items() if drift.wanders]


def time_behaviour(fit: Fit, sample: Sample) -> TimeBehaviour:
    """As far as the bursts show it, each within itself."""
    variances, stretches = fit.model.variances, sample.stretches
    if not stretches.rows:
        return TimeBehaviour.white(fit)
    fit = sample.matching(fit)
    sums = Sums(fit, sample)
    lines = find_lines(sums, stretches, variances)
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
    # Two adjacent scales correlate by about a half.
    scales = _Scales(sums, stretches, steady, excess, surprise[:, 1:][:, -2:].sum(axis=1) / np.sqrt(3))
    drifts = {term: Drift(lines=found) for term, found in lines.items()}
    kept = np.ones_like(variances)
    if np.any((surprise > SIGMAS + bool(lines)) & (np.abs(excess) > LEAST_EFFECT * sums.total[:, None])):
        errors = sums.total[:, None] * np.sqrt(2 / dof_of_change)
        # The data bound a long memory only if there are many bursts.
        longest = max(stretches.duration / (3 if len(stretches.rows) >= _FEW_BURSTS else 8), 1.0)
        terms = list(sums.attribute(excess, errors, steady > 0))
        for term, curve in scales.curves(terms).items() if terms else ():
            if (memories := fit_memories(curve, longest)) and memories.sizes.size:
                memories = _with_scatter(memories, steady[term], curve.floors[0], sample.whole)
                drifts[term], kept[term] = _within(memories, lines.get(term, []), sample.whole)
    drifts = dict(sorted(drifts.items()))
    inflation, private_inflation = _inflation(fit, sums, sample.whole, drifts, kept)
    return TimeBehaviour(drifts, kept, inflation, private_inflation, sample.whole.duration, scales=scales)


def _drift(found: Memories, had: FloatArray, total: float, lines: list[Line], holds: float, levels_off: float) -> Drift:
    """Each wander `had` this share of its variance over the recording. `total` is what the lines leave of the term's.

    The slowest wander is still growing if its memory is above `levels_off`.
    """
    total = max(total, float(found.sizes @ had)) / max(1 - sum(line.fraction for line in lines), _LEAST_FRACTION**2)
    wanders = [
        Wander(fraction=1.0, memory_readings=memory, smooth=bool(smooth)).grown(share, total / size)
        for size, memory, smooth, share in zip(found.sizes, found.memories, found.smooth, had, strict=True)
        if size * share > _LEAST_FRACTION * total
    ]
    if wanders and found.memories.max() > levels_off:
        slowest = max(wanders, key=lambda wander: wander.memory_readings)
        wanders = [wander.replace(growing=wander is slowest) for wander in wanders]
    return Drift(wanders=wanders, lines=lines, holds_readings=holds)


def _with_scatter(found: Memories, scatter: float, floor: float, stretches: Stretches) -> Memories:
    """The wanders, with the variance that the bursts had, but with their steps as they were measured.

    Most of a slow drift lies beyond the longest scale, and shows only in the `scatter`. Any more of it is a trend.
    `floor` is what other terms add to the scatter's error.
    """

    def shown(wanders: Memories) -> FloatArray:
        return wanders.sizes * (1 - wanders.each(stretches.mean_correlation))

    missing = scatter - found.white - shown(found).sum()
    if abs(missing) < _NOTABLE_SHARE * (scatter + floor):
        return found
    too_little = missing > 0
    if too_little and not np.any(found.smooth & (found.memories > stretches.duration / 2)):
        sizes, memories = np.append(found.sizes, missing), np.append(found.memories, 2 * stretches.duration / 3)
        found = replace(found, sizes=sizes, memories=memories, smooth=np.append(found.smooth, True))
        missing -= shown(found)[-1]
    slowest = int(np.argmax(found.memories * (found.smooth if too_little else 1)))
    wanted = max(shown(found)[slowest] + missing, shown(found)[slowest] / 10)
    for _ in range(_MATCHING_STEPS):
        factors = np.where(np.arange(len(found.sizes)) == slowest, wanted / shown(found)[slowest], 1.0)
        found = replace(
            found, sizes=found.sizes * factors, memories=found.memories * np.where(found.smooth, 1, factors)
        )
    return found


def _within(found: Memories, lines: list[Line], stretches: Stretches) -> tuple[Drift, float]:
    """The drift, and the share of its variance that the scatter within a burst keeps."""
    repeats, bursts = stretches.length * stretches.count, len(stretches.rows)
    hidden = (found.each(stretches.mean_correlation) * repeats - 1) / (repeats - 1)
    # The means of a few bursts scatter less about their own mean, and that of one burst not at all.
    had = 1 - hidden / bursts
    total = found.white + float(found.sizes @ had)
    drift = _drift(found, had, total, lines, stretches.duration, stretches.duration / _LEVELLED_OFF)
    in_means = float(found.sizes @ hidden) * (1 - 1 / bursts) / total
    return drift, 1 - (1 - sum(line.fraction for line in lines)) * in_means


def with_returns(behaviour: TimeBehaviour, fit: Fit, returns: Returns) -> TimeBehaviour:
    """With the drift between the patterns too."""
    if not returns or behaviour.scales is None:
        return behaviour
    scales, length, duration = behaviour.scales, returns.length, returns.duration
    variances, steady = fit.model.variances, np.maximum(scales.steady, 0.0)
    hum = np.zeros_like(variances)
    for term, drift in behaviour.drifts.items():
        if term in behaviour.wandering:
            steady[term] *= max(1 - drift.slow_fraction, 0.1)
        for line in drift.lines:
            alone = Drift(lines=[line.replace(fraction=1.0)])
            hum[term] += line.fraction * variances[term] * length * alone.left_in_mean(length)
    across = returns.curves(steady + hum, behaviour.wandering, scales.hints)
    drifts, kept, between = dict(behaviour.drifts), behaviour.kept.copy(), {}
    inside = scales.curves(sorted({*across, *behaviour.wandering})) if across else {}
    for term, curve in across.items():
        curve = replace(curve, values=curve.values - hum[term], floors=curve.floors + hum[term])
        held = np.append(np.zeros_like(inside[term].values), np.ones_like(curve.values))
        found = fit_memories(inside[term].joined(curve), duration, held)
        if found is None:
            continue
        slow = found.memories > scales.stretches.duration / 3
        if term in behaviour.wandering and not slow.any() and not any(each.growing for each in drifts[term].wanders):
            continue
        # What a slow wander really did can be far from what it does on average. The returns tell which.
        each = returns.shares @ found.each(returns.expected) * found.sizes
        measured = returns.shares @ curve.values - found.white - found.held - each[~slow].sum()
        in_return, in_recording = (found.each(partial(variance_of_mean, count=n)) for n in (length, int(duration)))
        in_burst = 1 - found.each(scales.stretches.mean_correlation)
        had = 1 - in_return + (in_return - in_recording) * np.where(slow, measured / (each[slow].sum() or 1.0), 1.0)
        had = np.maximum(had, in_burst)
        hidden = float(found.sizes @ (had - in_burst))
        if not (total := variances[term] + hidden):
            continue
        lines = [
            line.replace(fraction=line.fraction * variances[term] / total) for line in drifts.get(term, Drift()).lines
        ]
        rest = total * max(1 - sum(line.fraction for line in lines), _LEAST_FRACTION)
        drift = _drift(found, had, rest, lines, duration, duration / _LEVELLED_OFF_BETWEEN)
        if drift.wanders:
            error = np.linalg.norm(returns.shares * (curve.values + curve.floors) * np.sqrt(2 / curve.dof)) / length
            drifts[term], kept[term], between[term] = drift, 1.0, Between(hidden, float(error))
    for term in drifts.keys() - between.keys():  # the returns show that these have levelled off
        wanders = [wander.replace(growing=term not in across and wander.growing) for wander in drifts[term].wanders]
        drifts[term] = drifts[term].replace(wanders=wanders)
    return replace(behaviour, drifts=drifts, kept=kept, between=between, holds=duration)


def _inflation(
    fit: Fit, sums: Sums, stretches: Stretches, drifts: dict[int, Drift], kept: FloatArray
) -> tuple[FloatArray, float]:
    """That of each term, and the largest among the private terms that matter."""
    variances, private = fit.model.variances, len(fit.model.private)
    terms = np.array([term for term, drift in drifts.items() for _ in drift.wanders], np.int64)
    if not terms.size:
        return np.ones_like(variances), 1.0
    wanders = [wander for drift in drifts.values() for wander in drift.wanders]
    fractions, memories = np.array([(w.fraction, w.memory_readings * (1.5 if w.smooth else 1)) for w in wanders]).T
    # The variance of a variance grows with the sum of the squared correlations of the series behind it.
    joint = 1 / (1 / memories[:, None] + 1 / memories)
    overlap = stretches.mean_correlation(joint.ravel()).reshape(joint.shape) * stretches.length * stretches.count - 1
    seen = sums.information[:, terms] * (variances / kept)[terms] * fractions
    shares = seen / np.maximum(sums.total, seen.sum(axis=1))[:, None]
    inflation = 1 + np.einsum("ja,ab,jb->j", shares, overlap, shares)
    noticeable = variances[:private] * fit.expected.sum(axis=0)[:private] > 0.01 * fit.expected.sum(axis=0) @ variances
    private_drifts = any(term < private for term in terms)
    return inflation, float(inflation[:private][noticeable].max(initial=1.0)) if private_drifts else 1.0
