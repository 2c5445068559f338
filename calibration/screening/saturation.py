"""Readings at a rail, and soft saturation, where the variance falls before any reading reaches one."""

from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.data.cells import Cells, Moments
from hwnoise.calibration.data.levels import Levels
from hwnoise.calibration.fit.likelihood import Fit, normalized
from hwnoise.calibration.fit.start import variance_curve
from hwnoise.calibration.results.wording import percent
from hwnoise.core.arrays import BoolArray, FloatArray
from hwnoise.core.calibration import Problem
from hwnoise.core.errors import InputError

_CLEARANCE = 3.5  # standard deviations from a rail, at which clipping takes 0.04% of the variance
_DEVIATION_PER_MEAN_DEVIATION = 1.6  # 1.25 for a Gaussian, and more to make up for what a rail cuts off
_LEAST_LEVELS = 4
_HOLD_VALUES, _HOLD_BURSTS, _HOLD_SHOTS = 1 << 14, 5, 256
_LEAST_CHANGES = 5  # of which equal spacing is no chance

_FALSE_RAILS = 1e-4  # the share of clean recordings that show a rail, for each side and each way to find it
_BULK = 5.6  # mean deviations, which is 4.5 σ
_FLOAT_TIES = 1e-4  # that a cell may have without any converter
_TIE_MARGIN = 1.5  # on the ties that a Gaussian would give, for skewed noise and uneven codes

_LEVEL_MARGIN = 1.5  # on the variance of a level's error, since successive steps share a reading
_LEVEL_TRUST = 0.02  # no level is trusted to better, so that a slight misfit in precise data is not called saturation
_TOP_LEVELS, _SUSPECT = 3, 2.0  # one of the top levels must lie so many errors under the curve, for a knee to be sought
_DROPPED_LEVEL_COST = 5.0  # in χ²: what leaving out a level must gain
_CLEAR, _MOST_LEFT = 4.5, 0.85  # a knee takes a level so many errors under the curve, and to this share of it
_SURE_MEANS = 0.02  # their error over the top signal


@dataclass(frozen=True)
class Rails:
    """Each channel's lowest and highest possible reading; infinite where it was never reached."""

    low: FloatArray
    high: FloatArray

    def __bool__(self) -> bool:
        return bool(np.isfinite(self.low).any() or np.isfinite(self.high).any())

    def near(self, mean: FloatArray, deviation: FloatArray) -> BoolArray:
        reach = _CLEARANCE * deviation
        return (mean + reach >= self.high) | (mean - reach <= self.low)

    def touched(self, moments: Moments) -> BoolArray:
        """The cells whose bulk reaches a rail. A lone spike that does is no saturation."""
        reached = (moments.highest >= self.high) | (moments.lowest <= self.low)
        return reached & self.near(moments.mean, _DEVIATION_PER_MEAN_DEVIATION * moments.mean_deviation)


def find_rails(cells: Cells, moments: Moments, step: FloatArray, *, noisy_dark: bool, has_floor: bool) -> Rails:
    """A constant dark is at a rail only if the detector is known to have a `noisy_dark`. Counts have no floor."""
    held = _hold(cells)
    low = _rail(cells, moments, step, -1, held, noisy_dark) if has_floor else np.full(cells.channels, -np.inf)
    return Rails(low, _rail(cells, moments, step, 1, held, noisy_dark))


def without_saturated(cells: Cells, saturated: BoolArray) -> Cells:
    cells = cells.without(saturated)
    if not cells.usable.any():
        raise InputError("every pattern is saturated on every channel: lower the light, or change the range or offset")
    return cells


def _hold(cells: Cells) -> int:
    """How often each shot comes in a row, as when an instrument is read faster than it updates."""
    channels, holds = cells.some_channels(_HOLD_VALUES), []
    for burst in cells.bursts[:: -(-len(cells.bursts) // _HOLD_BURSTS)]:
        changes = np.flatnonzero(((shots := burst.take(channels, _HOLD_SHOTS))[1:] != shots[:-1]).any(axis=1))
        if changes.size >= _LEAST_CHANGES:
            runs = np.diff(changes)
            # Under coarse rounding, runs are as often short as long.
            holds.append(runs.max() if runs.max() <= runs.min() + 1 else 1)
    return int(np.median(holds)) if holds else 1


def _rail(cells: Cells, moments: Moments, step: FloatArray, side: int, held: int, noisy_dark: bool) -> FloatArray:
    """Where far more readings pile up on the most extreme value than the noise and the step explain."""
    from scipy.special import gammainc

    extremes = moments.highest if side > 0 else moments.lowest
    edge = side * np.where(cells.usable, side * extremes, -np.inf).max(axis=0)
    ties, chance = np.zeros((2, cells.channels))
    noisiest = np.sqrt(cells.variance.max(axis=0))
    for index in np.flatnonzero(((extremes == edge) & cells.usable).any(axis=1)).tolist():
        count = -(-moments.ties[index, max(side, 0)] // held) * (extremes[index] == edge)
        deviation, distance = np.sqrt(cells.variance[index]), np.abs(edge - cells.mean[index])
        # Far from the bulk, a repeated value is a glitch. And a noiseless dark is no rail.
        counted = (
            (count > 0) & cells.usable[index] & (distance <= _BULK * moments.mean_deviation[index]) & (noisiest > 0)
        )
        counted &= (deviation > 0) | (cells.signal[index] != 0) | noisy_dark
        deviation = np.where(deviation > 0, deviation, np.where(counted, noisiest / 2, 1.0))
        density = np.exp(-0.5 * (np.maximum(distance - step / 2, 0) / deviation) ** 2) / (
            np.sqrt(2 * np.pi) * deviation
        )
        ties += counted * (count - 1)
        chance += counted * (_FLOAT_TIES + np.minimum(_TIE_MARGIN * step * density, 1.0) * cells.dof[index])

    def surprising(count: FloatArray, expected: FloatArray, rarity: float) -> BoolArray:
        return np.asarray((count >= 2) & (gammainc(np.maximum(count, 1), expected) < rarity))

    own = surprising(ties, chance, _FALSE_RAILS / cells.channels)
    outermost = side * (side * edge).max()
    at_outermost = edge == outermost
    common = (own & at_outermost).any() or surprising(
        ties[at_outermost].sum(), chance[at_outermost].sum(), _FALSE_RAILS
    )
    return np.where(own, edge, outermost if common else side * np.inf)


def soft_limit(fit: Fit, moments: Moments) -> float:
    """The signal from which the variance falls below any curve that the model can take, or infinity.

    It works on the variance of steps between readings, which drift hardly touches.
    """
    levels = Levels(fit.cells, fit.cells.usable)
    if levels.count < _LEAST_LEVELS + 1:
        return np.inf
    x, variance = levels.mean(np.abs(fit.cells.signal)), levels.mean(moments.step_variance)
    gain_carrier = fit.cells.signal * fit.cells.headroom(slice(None))
    bases = [np.ones_like(x), levels.mean(fit.cells.light(slice(None))), levels.mean(gain_carrier, squared=True)]
    if fit.cells.slope is not None:
        # Large drive noise blurs the slope, which leaves a floor that the dark does not have.
        lit = np.broadcast_to(~fit.cells.is_dark[:, None], fit.cells.slope.shape)
        bases += [levels.mean(fit.cells.slope, squared=True), levels.mean(lit.astype(np.float32))]
    design = np.array(bases)
    weight = 1 / (_LEVEL_MARGIN * levels.relative_variance(fit, moments.step_variance) + _LEVEL_TRUST**2)

    def curve(kept: int) -> tuple[FloatArray, float]:
        fitted = variance_curve(design[:, :kept], variance[:kept], weight[:kept]) @ design + fit.cells.jitter.min()
        return fitted, float((weight * (variance / fitted - 1) ** 2)[:kept].sum())

    whole, misfit = curve(levels.count)
    if ((variance / whole - 1) * np.sqrt(weight))[-_TOP_LEVELS:].min() > -_SUSPECT:
        return np.inf
    # A quarter of the levels, at least, must be left to give the curve.
    choices = {kept: curve(kept) for kept in range(max(_LEAST_LEVELS, levels.count // 4), levels.count)}
    kept = min(choices, key=lambda kept: choices[kept][1] - _DROPPED_LEVEL_COST * kept)
    fitted, misfit = choices[kept]
    relative = design / fitted
    matrix, scale = normalized((relative * weight)[:, :kept] @ relative[:, :kept].T)
    leverage = np.einsum("jl,jl->l", relative / scale[:, None], np.linalg.solve(matrix, relative / scale[:, None]))
    # However uncertain the extrapolation, the variance cannot fall.
    # The cube root makes a variance's error Gaussian, so that a collapse counts for more than a halving.
    shortfall = 3 * (1 - np.cbrt(variance / fitted[kept - 1])) / np.sqrt(1 / weight + leverage[kept - 1])
    # It can seem to level off, where the highest means are high only by their own noise.
    if np.sqrt(variance.max() / np.median(fit.cells.repeats)) < _SURE_MEANS * x[-1]:
        shortfall = np.maximum(shortfall, (1 - variance / fitted) / np.sqrt(1 / weight + leverage))
    shortfall /= np.sqrt(max(1.0, misfit / max(kept - len(design), 1)))
    if ((shortfall > _CLEAR) & (variance < _MOST_LEFT * fitted))[kept:].any():
        return float(levels.floors[max(kept - 1, _LEAST_LEVELS)])  # the onset is gradual, so one more level goes
    return np.inf


def saturation_problem(cells: Cells, saturated: BoolArray, rails: Rails, limit: float, overloaded: bool) -> Problem:
    findings = []
    if np.isfinite(limit):
        findings.append(f"the variance falls off from about {limit:.3g} above dark")
    for name, rail in (("top", rails.high), ("bottom", rails.low)):
        if np.isfinite(rail).any():
            findings.append(f"readings are clipped at the {name}, at {np.median(rail[np.isfinite(rail)]):.6g}")
    if overloaded:
        findings.append("the instrument marked overloads")
    share = float(cells.repeats @ saturated.mean(axis=1) / cells.repeats.sum())
    advice = "Lower the light or choose a wider range"
    if np.isfinite(rails.low).any() and len(findings) == 1:
        advice = "Set the range and offset so that the noise fits between the rails"
    return Problem(
        code="saturation",
        message=f"The detector saturates: {'; '.join(findings)}. "
        f"So {percent(share)} of the readings were left out. {advice}.",
    )
