"""Fits how cells age, from their conductances read over time."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, finite_array, float_array
from hwnoise.core.display import Grid, Tabulated
from hwnoise.core.errors import InputError
from hwnoise.core.estimate import Estimate
from hwnoise.core.noise.ageing import Ageing
from hwnoise.core.noise.by_weight import at_weight

_LEAST_CELLS, _CELLS_PER_GROUP, _MOST_GROUPS = 16, 400, 8
_LAW_ERROR = 0.03  # no law holds better than this, however many cells there are
_WORTH_A_NUMBER = 6.0  # in χ²
_JACKKNIFE, _T_95 = 8, 2.365
_POINTS = 33
_SHOWN_AGES = {"1 hour": 3600.0, "1 day": 86_400.0, "1 year": 3.156e7}


class _Law(NamedTuple):
    ageing: Ageing
    read_variance: float
    """Of the difference of two readings."""

    def change(self, weights: FloatArray, age_s: float) -> tuple[float, float]:
        """The mean and the standard deviation of the change, over cells that first held these weights."""
        law, log_time = self.ageing, math.log1p(age_s / self.ageing.reference_s)
        log_variance = (at_weight(law.exponent_sd, weights) * log_time) ** 2
        held = weights * np.exp(log_variance / 2 - at_weight(law.exponent, weights) * log_time)
        means = held - weights + at_weight(law.shift, weights) * log_time * np.where(weights < 0, -1, 1)
        within = held**2 * np.expm1(log_variance) + at_weight(law.walk_sd, weights) ** 2 * log_time
        return float(means.mean()), math.sqrt(within.mean() + means.var() + self.read_variance * (age_s > 0))


@dataclass(frozen=True, repr=False)
class AgeingFit(Tabulated):
    """`ageing` goes into a `MatrixModel`. The methods answer in the units of the conductances."""

    largest: float
    """The conductance that stands for a weight of 1."""
    _laws: tuple[_Law, ...]
    """From all cells, and then without each part of them."""
    _weights: FloatArray
    _measured: dict[float, tuple[float, float]]

    @property
    def ageing(self) -> Ageing:
        return self._laws[0].ageing

    def mean_change(self, age_s: float) -> Estimate:
        """Of the cells' conductances, `age_s` after their first reading."""
        return self._estimate(age_s, 0)

    def spread(self, age_s: float) -> Estimate:
        """The standard deviation of that change. Its interval holds the choice of cells, and takes the law as true."""
        return self._estimate(age_s, 1)

    def _estimate(self, age_s: float, which: int) -> Estimate:
        if (age := float(finite_array(age_s, "age_s", []))) < 0:
            raise InputError(f"age_s cannot be negative, but is {age_s}")
        value, *others = (self.largest * law.change(self._weights, age)[which] for law in self._laws)
        reach = _T_95 * math.sqrt((len(others) - 1) * np.var(others))
        return Estimate(value, max(value - reach, 0.0) if which else value - reach, value + reach)

    def tables(self) -> list[Grid]:
        ages = {f"{age:g} s": age for age in self._measured}
        ages |= {name: age for name, age in _SHOWN_AGES.items() if age > max(self._measured)}
        rows = []
        for name, age in ages.items():
            mean, spread = (f"{each:.3g}" for each in self._measured[age]) if age in self._measured else ("", "")
            rows.append([name, mean, str(self.mean_change(age)), spread, str(self.spread(age))])
        law = "a power law" if self.ageing.exponent else "a random walk in log t"
        header = ["Age", "Mean, measured", "Mean, fitted", "Spread, measured", "Spread, fitted"]
        return [Grid(f"The change since the first reading, fitted by {law}", header, rows)]


def fit_ageing(conductances: ArrayLike, times_s: ArrayLike, *, largest: float | None = None) -> AgeingFit:
    """Fit a power law, as of phase-change memory, or a random walk in log t, as of resistive memory: the better one.

    Parameters
    ----------
    conductances
        As (cell, time), in any unit. NaN where a cell was not read.
    times_s
        When each column was read. Ages count from the first.
    largest
        The conductance that stands for a weight of 1. By default, the top of the first readings.

    Examples
    --------
    >>> import numpy as np, hwnoise as hn
    >>> times = np.array([20.0, 200, 2000, 20_000])
    >>> fit = hn.fit_ageing(np.linspace(5, 25, 100)[:, None] * (times / 20) ** -0.05, times)
    >>> chip = hn.MatrixModel(ageing=fit.ageing, age_s=86_400)
    """
    values, ages = _checked(conductances, times_s)
    top = float(np.quantile(np.abs(values[:, 0]), 0.999) if largest is None else finite_array(largest, "largest", []))
    if not top > 0:
        raise InputError(f"the largest conductance must be above 0, not {top:g}")
    changes = values[:, 1:] - values[:, :1]
    measured = {float(age): (np.nanmean(each), np.nanstd(each)) for age, each in zip(ages, changes.T, strict=True)}
    weights, changes = values[:, 0] / top, changes / top
    count = min(max(int(np.isfinite(changes).sum(axis=0).min()) // _CELLS_PER_GROUP, 1), _MOST_GROUPS)
    edges = np.unique(np.quantile(np.abs(weights), np.arange(1, count) / count))
    groups = _Groups(weights, changes, ages, edges)
    forms = [(power, noisy) for power in (False, True) for noisy in (False, True)[: 1 + (len(ages) > 2)]]
    form = min(forms, key=lambda form: groups.best(*form)[0] + _WORTH_A_NUMBER * form[1])
    parts = (np.arange(len(weights)) % _JACKKNIFE != part for part in range(_JACKKNIFE))
    laws = [each.best(*form)[1] for each in (groups, *(_Groups(weights[p], changes[p], ages, edges) for p in parts))]
    return AgeingFit(top, tuple(laws), np.quantile(weights, (np.arange(200) + 0.5) / 200), measured)


def _checked(conductances: ArrayLike, times_s: ArrayLike) -> tuple[FloatArray, FloatArray]:
    """The cells that have a first reading, in the order of time, and the ages of the later readings."""
    values = float_array(conductances, "conductances", ["cell", "time"]).astype(np.float64)
    times = finite_array(times_s, "times_s", ["time"]).astype(np.float64)
    if len(times) not in values.shape:
        raise InputError(
            f"there are {len(times)} times, but the conductances (cell, time) have the shape {values.shape}"
        )
    if len(np.unique(times)) < len(times):
        raise InputError("times_s holds a time twice: give each reading its own")
    order = np.argsort(times)
    values = (values if values.shape[1] == len(times) else values.T)[:, order]
    values = np.where(np.isfinite(values), values, np.nan)[np.isfinite(values[:, 0])]
    read = np.isfinite(values).sum(axis=0) >= _LEAST_CELLS
    if read.sum() < 3:
        raise InputError(f"a law of ageing needs at least {_LEAST_CELLS} cells, each read at 3 times or more")
    return values[:, read], times[order][read][1:] - times.min()


class _Groups:
    """The mean and the variance of the change, as (group, age), in groups of cells of like first weights."""

    def __init__(self, weights: FloatArray, changes: FloatArray, ages: FloatArray, edges: FloatArray) -> None:
        labels = np.searchsorted(edges, np.abs(weights))
        members = labels == np.unique(labels)[:, None]
        read, sizes = np.isfinite(changes), np.abs(weights)[:, None]
        outward = np.nan_to_num(changes) * np.where(weights < 0, -1, 1)[:, None]
        counts = members @ read.astype(np.float64)

        def mean(values: FloatArray) -> FloatArray:
            return np.asarray(members @ (values * read) / np.maximum(counts, 1))

        own = np.searchsorted(np.unique(labels), labels)
        self.ages, self.centres = ages, members @ sizes[:, 0] / members.sum(axis=1)
        self.first, self.first_power, self.means = mean(sizes) + 1e-12, mean(sizes**2) + 1e-24, mean(outward)
        self.counts = np.where(counts >= 4, counts, 0.0)
        self.moments = {}
        for power in (False, True):
            # Under a power law, each cell's mean change is in proportion to its own weight.
            left = outward - (self.means[own] * sizes / self.first[own] if power else self.means[own])
            variances = mean(left**2) * counts / np.maximum(counts - 1, 1)
            errors = np.maximum(mean(left**4) - variances**2, variances**2) / np.maximum(counts, 1)
            self.moments[power] = variances, (self.counts > 0) / (errors + (_LAW_ERROR * variances) ** 2 + 1e-40)

    def best(self, power: bool, noisy: bool) -> tuple[float, _Law]:
        """The χ² and the law of this form, with or without noise in the readings, at its best reference time."""
        references = self.ages[0] * 10 ** np.arange(-4, 3, 0.02)
        fits = [self._fit(np.log1p(self.ages / reference), power, noisy) for reference in references]
        chi_square, rates, scatters, noise = fits[best := int(np.argmin([fit[0] for fit in fits]))]

        def by_weight(values: FloatArray) -> FloatArray:
            return np.interp(np.linspace(0, 1, _POINTS if len(values) > 1 else 1), self.centres, values)

        names = ("exponent", "exponent_sd") if power else ("shift", "walk_sd")
        fields = dict(zip(names, (by_weight(rates), np.sqrt(by_weight(scatters))), strict=True))
        return chi_square, _Law(Ageing(reference_s=references[best], **fields), noise)

    def _fit(self, log_time: FloatArray, power: bool, noisy: bool) -> tuple[float, FloatArray, FloatArray, float]:
        """The χ², each group's rate and variance in log t, and the mean variance that is there from the start."""
        variances, sureness = self.moments[power]
        mean_sureness = self.counts / (self.moments[True][0] + self.counts * (_LAW_ERROR * self.means) ** 2 + 1e-30)

        def slope(x: FloatArray, y: FloatArray, weights: FloatArray) -> FloatArray:
            return np.asarray((weights * x * y).sum(axis=1) / ((weights * x**2).sum(axis=1) + 1e-300))[:, None]

        kept = np.maximum(1 + self.means / self.first, 1e-3)
        rates = (
            np.maximum(slope(log_time, -np.log(kept), mean_sureness), 0)
            if power
            else slope(log_time, self.means, mean_sureness)
        )
        means = self.first * np.expm1(-rates * log_time) if power else rates * log_time
        growth = self.first_power * (kept * log_time) ** 2 if power else log_time + np.zeros_like(kept)
        noise, ones = np.zeros((len(kept), 1)), np.ones_like(kept)
        if noisy:
            centred = growth - slope(ones, growth, sureness)
            rise = np.maximum(slope(centred, variances, sureness), 0)
            noise = np.maximum(slope(ones, variances - rise * growth, sureness), 0)
        scatters = np.maximum(slope(growth, variances - noise, sureness), 0)
        misses = mean_sureness * (self.means - means) ** 2 + sureness * (variances - noise - scatters * growth) ** 2
        if power:  # the mean of a log-normal lies above its median
            rates = rates + scatters * slope(log_time, log_time**2 / 2, mean_sureness)
        return float(misses.sum() / len(kept)), rates[:, 0], scatters[:, 0], float(noise.mean())
