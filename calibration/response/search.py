"""The search for the steps from drive to signal. A step is kept only if it predicts left-out patterns better."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hwnoise.calibration.response.crosstalk import Leaks, continued, find_crosstalk
from hwnoise.calibration.response.functions import Formula, FormulaFit, UserFunction, resonance
from hwnoise.calibration.response.heaters import best_formula, best_resonances, fit_shares, normalized, pooled
from hwnoise.calibration.response.rounding import likeliest_rounding
from hwnoise.calibration.response.shapes import FITS, Basis, Curves, Family, choose_family, line
from hwnoise.calibration.response.smoothers import TINY, Points, Smoother
from hwnoise.core.arrays import FloatArray
from hwnoise.core.noise.signal_path import MixDrives, RoundDrive

_MOST_LEVERAGE = 0.98  # a point with more lies alone at an edge, and its left-out residual says nothing about the rest
_CLEARLY_BETTER = 0.85
_SUPPLE = 0.2  # terms for each point: so free a curve is worth replacing by a formula
_MOST_HEATERS, _MOST_RESONANCES = 64, 256
_LEAST_SPARE_PATTERNS = 24
_BENT = 0.15
_USER_STARTS = 24


@dataclass(frozen=True)
class Scope:
    """What the patterns can show."""

    uneven: bool
    random: int
    """How many random patterns there are."""
    own_drives: bool
    """Whether each channel has a drive of its own."""
    whole: bool
    """False if the points are only a window of the channels."""


@dataclass(frozen=True)
class Path:
    """Steps from drive to signal, fitted to `points`."""

    points: Points
    curves: Curves
    family: Family
    rounding: RoundDrive | None = None
    mixing: MixDrives | None = None
    leaks: Leaks | None = None
    mixing_leverage: FloatArray | float = 0.0
    formula: FormulaFit | None = None

    @cached_property
    def set_drive(self) -> FloatArray:
        return self.rounding(self.points.drive) if self.rounding else self.points.drive

    @cached_property
    def heat(self) -> FloatArray:
        """What the curves are a function of."""
        return np.clip(self.mixing(self.set_drive.T).T, 0.0, 1.0) if self.mixing else self.set_drive

    @cached_property
    def fitted(self) -> FloatArray:
        if self.leaks is None:
            return self.curves.fitted
        return self.leaks.mixed(continued(replace(self.points, drive=self.heat), self.curves.fitted))

    @cached_property
    def held_out(self) -> FloatArray:
        """Each point's residual in a fit without it."""
        leverage = self.curves.leverage + self.mixing_leverage + (self.leaks.leverage if self.leaks else 0.0)
        residual = (self.points.signal - self.fitted) * (self.points.weight > 0)
        return np.asarray(residual / (1 - np.minimum(leverage, _MOST_LEVERAGE)))

    @cached_property
    def excess(self) -> float:
        """The mean squared held-out residual, over what noise alone gives."""
        return float(np.sum(self.held_out**2 / self.points.error) / self.points.counts.sum())

    @cached_property
    def weighted(self) -> Points:
        """The points as the curves see them, with weights that allow for what this path misses."""
        return replace(self.points.allowing_for(self.points.signal - self.fitted), drive=self.heat)

    def beats(self, other: "Path") -> bool:
        """By the mean over the channels of the log of the squared residual, so that no single one decides."""
        live, error = self.points.counts > 0, self.points.error
        own, others = ((path.held_out**2 / (error + error.mean(axis=1)[:, None])).sum(axis=1) for path in (self, other))
        return bool(np.mean(np.log((own[live] + TINY) / (others[live] + TINY))) < np.log(_CLEARLY_BETTER))

    def refitted(self, points: Points | None = None, family: Family | None = None) -> "Path":
        """With curves chosen anew, for its other steps as they are."""
        path = replace(self, points=points or self.points, formula=None)
        own = replace(path.points.allowing_for(path.points.signal - self.fitted), drive=path.heat)
        if self.leaks:
            own = replace(own, signal=self.leaks.unmixed(own, self.fitted))
        family = family or choose_family(own)
        return replace(path, family=family, curves=family.fit(own))


def first_path(points: Points, rounding: RoundDrive | None) -> Path:
    own = replace(points, drive=rounding(points.drive)) if rounding else points
    family = choose_family(own)
    return Path(points, family.fit(own), family, rounding)


def as_matrix(points: Points) -> Path | None:
    """Each channel as a weighted sum of all drives. None if the weights cannot be undone."""
    smoother = Smoother(np.broadcast_to(points.drive.T, (len(points), *points.drive.T.shape)), points.weight)
    weights = smoother.coefficients(points.signal)
    if not np.linalg.cond(weights) < 1e9:
        return None
    family, gain = Family(Basis(1), Basis(1), line), np.full(len(points), np.abs(weights).max())
    curves = Curves(lambda drive: gain[:, None] * drive, gain[:, None] * points.drive, smoother.leverage, line, gain)
    return Path(points, curves, family, leaks=Leaks(weights / gain, np.zeros(())))


def find_path(path: Path, scope: Scope) -> Path:
    channels, searched = len(path.points), scope.random >= _LEAST_SPARE_PATTERNS
    # Beside a large miss with another cause, some rounding always seems to help a little. A true one shows again later.
    if searched and (rounded := _with_rounding(path)).excess < path.excess / 3:
        path = rounded
    plain = path
    if scope.uneven and channels > 1:
        path = _with_leaks(path, scope)
    heaters = scope.own_drives and 1 < channels <= _MOST_HEATERS
    if searched and path.excess > FITS:
        if _has_peaks(plain) and scope.whole and channels <= _MOST_RESONANCES:
            path = _best(path, *(_as_resonances(plain, power, None) for power in (1, 2)))
        if heaters and path.excess > FITS and (heated := _with_heaters(plain)).beats(path):
            path = heated
            if path.excess > FITS:
                path = _best(path, _with_leaks(path, scope))
    if searched and path.rounding is None and (rounded := _with_rounding(path)) is not path:
        return find_path(first_path(path.points, rounded.rounding), scope)
    return path.refitted() if path.excess > FITS and path.formula is None else path


def _best(first: Path, *others: Path) -> Path:
    for other in others:
        first = other if other.beats(first) else first
    return first


def _is_straight(path: Path) -> bool:
    """For a straight response, crosstalk on the drives themselves is the same as crosstalk after it."""
    return path.family.shape is line or (path.family.basis.terms <= 2 and path.excess < 100)


def _has_peaks(path: Path) -> bool:
    """Whether a straight line leaves much of many channels' signals: only then is a resonance worth trying."""
    points = path.points.some(_MOST_HEATERS)
    points = replace(points, weight=1.0 * (points.weight > 0))
    mean = (points.weight * points.signal).sum(axis=1, keepdims=True) / points.counts[:, None]
    return bool(np.mean(points.misfit(Basis(2).fit(points).fitted) > _BENT * points.misfit(mean)) > 0.25)


def _with_rounding(path: Path) -> Path:
    if path.rounding or path.excess < FITS:
        return path
    points, drive = path.weighted, path.points.drive
    slope = path.curves.slope(path.heat)
    if path.mixing:
        slope = slope * path.mixing.own_slope(drive.T).T
    found = [likeliest_rounding(points, drive, points.signal - path.fitted, slope)]
    if path.family.basis.terms > 6 and not path.mixing:  # a supple curve follows the steps of a very coarse drive
        some = points.some(16)
        stiff = Basis(6).fit(some)
        found.append(likeliest_rounding(some, some.drive, some.signal - stiff.fitted, stiff.slope(some.drive)))
    trials = [replace(path, rounding=rounding).refitted().refitted() for rounding in found if rounding]
    return _best(path, *trials)


def _with_leaks(path: Path, scope: Scope) -> Path:
    """Unmodelled crosstalk hides a curve's finer shape, and the other way round. So the two take turns."""
    found = path
    for _ in range(3):
        points, before = found.weighted, found.excess
        leaks = find_crosstalk(points, found.family.roomy.smoother(points), neighbours_only=not scope.whole)
        if leaks is None:
            return path
        found = replace(found, leaks=leaks, curves=replace(found.curves, fitted=leaks.unmixed(points, found.fitted)))
        found = found.refitted(family=Family(found.family.roomy, found.family.roomy)).refitted()
        if found.excess < FITS or found.excess > before / 2:
            break
    # Without random patterns, each leak rests on one pattern, which cannot be left out.
    return found if found.excess < 1.05 * path.excess or not scope.random else path


def _powers(path: Path, power: int) -> Points:
    """With even weights: until a sharp curve is found, noise is the least of what a fit misses."""
    points = path.points
    weight = (points.weight > 0) / (points.error + points.error.mean(axis=1, keepdims=True))
    return replace(points, drive=path.set_drive**power, weight=weight)


def _with_heaters(plain: Path) -> Path:
    trials = []
    for power in (2,) if _is_straight(plain) else (2, 1):
        shares, leverage = fit_shares(_powers(plain, power), power)
        mixed = replace(plain, mixing=MixDrives(power, normalized(shares)), mixing_leverage=leverage)
        trials.append(free := mixed.refitted().refitted())
        if _has_peaks(plain) and (free.excess > FITS or free.curves.leverage.mean() > _SUPPLE):
            trials.append(_as_resonances(plain, power, shares))
        if min(trial.excess for trial in trials) < FITS:
            break
    return min(trials, key=lambda trial: trial.excess)


def _as_resonances(plain: Path, power: int, shares: FloatArray | None) -> Path:
    """A ring's own formula has far fewer unknowns than a free curve, and the few points on a resonance fix them."""
    return _from_formula(plain, resonance, power, best_resonances(_powers(plain, power), shares))


def _from_formula(path: Path, formula: Formula, power: int, fit: FormulaFit) -> Path:
    mixing = MixDrives(power, normalized(fit.shares)) if fit.shares.size else None
    live = path.points.counts[:, None] > 0

    def at(heat: FloatArray) -> FloatArray:
        with np.errstate(all="ignore"):
            own = heat**power * (np.maximum(fit.shares.sum(axis=1, keepdims=True), 0.1) if mixing else 1.0)
            return np.asarray(np.nan_to_num(formula(own, fit.parameters) * live, posinf=0.0, neginf=0.0))

    curves = Curves(at, np.nan_to_num(fit.fitted) * live, fit.linearized.leverage)
    return replace(path, curves=curves, mixing=mixing, mixing_leverage=0.0, formula=fit)


def with_function(path: Path, function: UserFunction) -> Path:
    """The user's formula in place of the curves. The other steps stay, and crosstalk before it is fitted again."""
    power = path.mixing.power if path.mixing else 1
    points = replace(path.points, drive=path.set_drive**power)
    if path.leaks:
        points = replace(points, signal=path.leaks.unmixed(points, path.fitted))
    shares = path.mixing.shares / np.diag(path.mixing.shares)[:, None] if path.mixing else None
    heated = points if shares is None else replace(points, drive=shares @ points.drive)
    formula = function.formula(power)
    fit = best_formula(formula, heated, [(start, None) for start in function.starts(len(points), _USER_STARTS)])
    if shares is not None:
        fit = pooled(formula, best_formula(formula, points, [(fit.parameters, shares)]), points)
    return _from_formula(path, formula, power, fit)
