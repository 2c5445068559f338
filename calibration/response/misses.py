"""What the response misses on random patterns that it was not fitted to, as terms of the model.

The two halves of a probe share its miss, but not their white noise. So the product of their errors estimates the
squared miss, with no model of that noise. Only drift that the model already holds has to be taken off.
"""

from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.response.curves import Response
from hwnoise.calibration.response.smoothers import TINY
from hwnoise.core.arrays import BoolArray, FloatArray, IntArray
from hwnoise.core.noise.miss import Miss
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.terms import Term
from hwnoise.core.probes import Role

LEAST_PATTERNS = 12
_SIGMAS = 3.0
_NEGLIGIBLE = 0.02  # of the variance of one reading
_KNOTS, _MOST_SOURCES = 6, 4
_ONE_KIND = 0.25  # a smaller share of either kind of miss is not worth a term of its own


@dataclass(frozen=True)
class ProbeErrors:
    """The random probes, as (probe, channel)."""

    rows: IntArray
    signal: FloatArray
    """As predicted."""
    error: FloatArray
    half_step: FloatArray
    usable: BoolArray
    ends: FloatArray
    """Each channel's lowest and highest signal."""
    slow: dict[Term, float]
    """The share of each drifting term's variance that both halves of a probe have in common."""

    @classmethod
    def of(cls, response: Response, noise: NoiseModel) -> "ProbeErrors | None":
        seen = response.seen
        rows = np.flatnonzero((seen.role == Role.RANDOM) & seen.usable.any(axis=1))
        if rows.size < LEAST_PATTERNS:
            return None
        signal, usable = response.predicted[rows], seen.usable[rows]
        low, high = (extreme(np.where(seen.usable, response.predicted, 0.0), axis=0) for extreme in (np.min, np.max))
        ends = np.array([low, np.maximum(high, low + 1e-3 * (high - low).max() + TINY)])
        half = max(seen.probe_repeats // 2, 1)
        slow = {
            term: max(2 * term.drift.left_in_mean(2 * half) - term.drift.left_in_mean(half), 0.0)
            for term in noise.terms
            if term.drift and not term.white
        }
        return cls(
            rows,
            signal,
            (seen.signal[rows] - signal) * usable,
            seen.half_step[rows - seen.patterns],
            usable,
            ends,
            slow,
        )

    def squares(self) -> FloatArray:
        """An unbiased estimate of each squared miss, which can be negative."""
        slow = sum(share * term.variance(self.signal) for term, share in self.slow.items())
        return np.asarray((self.error**2 - self.half_step**2 - slow) * self.usable)

    def along(self, vectors: FloatArray, scale: FloatArray) -> FloatArray:
        """The sum of `squares`, of the errors times `scale` when projected on vectors (channel, vector)."""
        total = (((self.error * scale) @ vectors) ** 2 - ((self.half_step * scale) @ vectors) ** 2).sum(axis=0)
        for term, share in self.slow.items():
            if term.shared:
                total -= share * (term.loadings(self.signal, scale[..., None] * vectors) ** 2).sum(axis=(0, 1))
            else:
                total -= share * ((term.variance(self.signal) * scale**2) @ vectors**2).sum(axis=0)
        return np.asarray(total)


def find_miss(errors: ProbeErrors, noise: NoiseModel) -> Miss | None:
    """None if the miss is within chance, or lost in the noise of one reading."""
    squares, usable = errors.squares(), errors.usable
    counts, live = np.maximum(usable.sum(axis=0), 1), usable.sum(axis=0) > 0
    noise_variance = np.mean(noise.variance(errors.signal), axis=0) + (1e-4 * np.ptp(errors.ends, axis=0)) ** 2
    # Each pattern counts once, since its channels may share their noise.
    by_pattern = (squares / noise_variance).sum(axis=1) / usable.sum(axis=1)
    own = squares.sum(axis=0) / counts
    doubt = (usable * (squares - own) ** 2).sum(axis=0) / counts**2
    everywhere = by_pattern.mean() > _NEGLIGIBLE and _is_clear(by_pattern)
    somewhere = (own > 10 * _NEGLIGIBLE * noise_variance) & (own**2 > (_SIGMAS**2 + np.log(live.size)) * doubt)
    if not (everywhere or somewhere.any()):
        return None
    variance = _pooled(own, doubt, np.ptp(errors.ends, axis=0) ** 2, live) if everywhere else own * somewhere

    place = np.clip((errors.signal - errors.ends[0]) / np.ptp(errors.ends, axis=0), 0, 1) * (_KNOTS - 1)
    weight = usable * variance / (variance + noise_variance / 10) ** 2
    shape = np.ones(_KNOTS)
    for knot in range(_KNOTS):
        near = np.maximum(1 - np.abs(place - knot), 0.0) * weight
        # A few points' worth of the mean steadies a knot with little near it.
        prior = 0.02 * np.sum(weight * variance) / _KNOTS + TINY
        shape[knot] = np.sqrt(max(np.sum(near * squares) + prior, 0.0) / (np.sum(near * variance) + prior))
    miss = Miss(sd=np.sqrt(variance), ends=errors.ends, shape=shape)
    miss = miss.scaled(np.sum(weight * variance) / (np.sum(weight * miss.sd_at(errors.signal) ** 2) + TINY))
    return miss.replace(loadings=_loadings(errors, miss))


def _is_clear(values: FloatArray) -> bool:
    """Whether values with a mean of zero and a symmetric spread would rarely be as positive. Few large ones may do."""
    ranks = np.abs(values).argsort().argsort() + 1.0
    tests = (values, np.sign(values) * ranks)
    return any(each.sum() > _SIGMAS * np.linalg.norm(each) for each in tests)


def _pooled(own: FloatArray, doubt: FloatArray, size: FloatArray, live: BoolArray) -> FloatArray:
    """Each channel's variance, moved towards that of a typical channel of its size as far as it is in doubt."""
    relative, relative_doubt = own[live] / size[live], doubt[live] / size[live] ** 2
    typical = max(float(np.median(relative)), float(np.sum(own[live]) / np.sum(size[live])) / 2, 0.0)
    spread = max(float(np.mean((relative - typical) ** 2 - relative_doubt)), 0.1 * typical**2)
    pooled = np.zeros(own.size)
    pooled[live] = np.maximum(typical + (relative - typical) * spread / (spread + np.median(relative_doubt) + TINY), 0)
    return np.asarray(pooled * size)


def _loadings(errors: ProbeErrors, miss: Miss) -> FloatArray | None:
    """The leading correlations between the channels' misses, where they stand out from chance.

    The directions come from one half of the probes and are weighed on the other, since any direction that is fitted
    looks stronger than it is.
    """
    sd = miss.sd_at(errors.signal)
    scale = errors.usable * (sd > 0) / np.maximum(sd, 0.3 * miss.sd + TINY)
    scaled, (patterns, channels) = errors.error * scale, errors.error.shape
    count = min(_MOST_SOURCES, channels // 2)
    if not count:
        return None

    def directions(rows: slice) -> FloatArray:
        return np.asarray(np.linalg.svd(scaled[rows], full_matrices=False)[2][:count].T)

    strengths = np.zeros(count)
    for first in (0, 1):
        other = scale * (np.arange(patterns) % 2 != first)[:, None]
        strengths += errors.along(directions(slice(first, None, 2)), other) / patterns
    vectors = directions(slice(None))
    level = np.mean((sd * scale) ** 2, where=scale > 0) + TINY
    chance = _SIGMAS * np.sqrt(2 / patterns) * np.mean(scaled**2) / level
    clear = strengths / level > 1 + chance
    if not clear.any():
        return None
    strengths = (strengths + errors.along(vectors, scale) / patterns)[clear] / 2 / level
    rest = max(np.count_nonzero(miss.sd) - strengths.sum(), 0.0) / max(np.count_nonzero(miss.sd) - clear.sum(), 1)
    loadings = vectors[:, clear] * np.sqrt(np.maximum(strengths - rest, 0.0))
    return np.asarray(loadings / np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), 1.0))


def changing_share(errors: ProbeErrors, miss: Miss, pattern_numbers: IntArray) -> float:
    """The share of the miss's variance that is new when a pattern is set again. 1 if none was."""
    numbers = pattern_numbers[errors.rows]
    order = np.argsort(numbers, kind="stable")
    again = np.flatnonzero(np.diff(numbers[order]) == 0)
    if not again.size:
        return 1.0
    first, second = order[again], order[again + 1]
    weight = (errors.usable[first] & errors.usable[second]) / (miss.sd**2 + 1e-3 * np.mean(miss.sd**2) + TINY)
    white = errors.half_step[first] ** 2 + errors.half_step[second] ** 2
    changed = np.sum(weight * ((errors.error[first] - errors.error[second]) ** 2 - white)) / 2
    kept = np.sum(weight * errors.error[first] * errors.error[second])
    share = max(changed, 0.0) / (max(changed, 0.0) + max(kept, 0.0) + TINY)
    return float(share if _ONE_KIND < share < 1 - _ONE_KIND else round(share))
