"""From what calibrations leave open, to the interval of a result."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Calibration, Hardware, Model, model_of
from hwnoise.core.noise.drift import Drift
from hwnoise.core.noise.model import NoiseModel

_LAGS = 200
_LEAST_SPREAD = 0.05  # of a term's variance
Value = TypeVar("Value")
Models = Mapping[str, Any]
"""A `NoiseModel` or a `MatrixModel` for each site's name."""


@dataclass(frozen=True)
class Case(Generic[Value]):
    """One extreme that the data allow, and both 95% ends of each independent direction of error around it."""

    centre: Value
    axes: list[list[Value]]


class Variants:
    """The models, by site, under which a job must be run again to find its interval."""

    def __init__(self, hardware: Mapping[str, Hardware], run_readings: int = 0) -> None:
        self._hardware, self._run_readings = hardware, run_readings

    @functools.cached_property
    def cases(self) -> list[Case[Models]]:
        hardware = self._hardware
        calibrations = {id(each): each for each in hardware.values() if isinstance(each, Calibration)}.values()
        axes: list[tuple[Hardware, tuple[Model, Model]]] = [
            (calibration, ends) for calibration in calibrations for ends in calibration.error_axes()
        ]
        for each in {id(each): each for each in hardware.values()}.values() if self._run_readings else ():
            if isinstance(model := model_of(each), NoiseModel) and (luck := between_runs(model, self._run_readings)):
                axes.append((each, luck))

        def case(number: int) -> Case[Models]:
            def extreme(model: Model) -> Model:
                return (extremes := model.extremes())[number % len(extremes)]

            def moved(calibration: Hardware, end: Model) -> Models:
                return centre | {name: extreme(end) for name, each in hardware.items() if each is calibration}

            centre = {name: extreme(model_of(each)) for name, each in hardware.items()}
            return Case(centre, [[moved(calibration, end) for end in ends] for calibration, ends in axes])

        count = max((len(model_of(each).extremes()) for each in hardware.values()), default=0)
        cases = [case(number) for number in range(count)]
        for calibration in calibrations:
            sites = [name for name, each in hardware.items() if each is calibration]
            cases += [
                Case({**cases[0].centre, **dict.fromkeys(sites, other)}, []) for other in calibration.alternatives
            ]
        return cases if axes or len(cases) > 1 else []

    def measured(self, measure: Callable[[Models], Value]) -> list[Case[Value]]:
        return [Case(measure(case.centre), [list(map(measure, ends)) for ends in case.axes]) for case in self.cases]


def between_runs(noise: NoiseModel, readings: int) -> tuple[NoiseModel, NoiseModel] | None:
    """The models that a lucky and an unlucky run of this length meet, 95% apart. None if runs hardly differ.

    A run sees few swings of a slow drift, so the variance that it meets is a chi-square of few degrees of freedom.
    A drift that was still growing when it was measured may have grown further.
    """
    from scipy.special import chdtri

    lags = np.unique(np.geomspace(1, max(readings, 2), _LAGS).round())
    lucky, unlucky = ({term.name: 1.0 for term in noise.terms} for _ in range(2))
    drifts = {term.name: term.drift for term in noise.terms}
    for term in noise.terms:
        if term.drift is None or not term.drift.wanders:
            continue
        growth, drifts[term.name] = term.drift.lasting(readings)
        for factors, factor, drift, tail in (
            (lucky, 1.0, term.drift, 0.975),
            (unlucky, growth, drifts[term.name], 0.025),
        ):
            assert drift is not None
            slow = Drift(wanders=drift.wanders)
            # Satterthwaite's rule, from the mean squared correlation over all pairs of readings.
            squared = 2 * np.trapezoid((1 - lags / lags[-1]) * slow.correlation(lags) ** 2, lags) / lags[-1]
            freedom = max(slow.slow_fraction**2 / max(squared, 1e-12), 1.0) * term.sources(noise.width or 1)
            factors[term.name] = factor * (1 + slow.slow_fraction * (float(chdtri(freedom, tail)) / freedom - 1))
    if all(unlucky[name] - lucky[name] < _LEAST_SPREAD for name in lucky):
        return None
    return noise.scaled(lucky), noise.scaled(unlucky, drifts)


def reach(
    cases: list[Case[Value]], figure: Callable[[Value], FloatArray], error: float
) -> tuple[FloatArray, FloatArray]:
    """How far below and above its value the interval of a figure ends. Errors add in quadrature, around each case."""
    if not cases:
        return np.array(error), np.array(error)
    first, belows, aboves = figure(cases[0].centre), [], []
    for case in cases:
        value = figure(case.centre)
        below = above = np.full_like(value, error**2)
        for ends in case.axes:
            changes = np.array([figure(end) - value for end in ends])
            below, above = below + changes.min(axis=0, initial=0) ** 2, above + changes.max(axis=0, initial=0) ** 2
        belows.append(first - value + np.sqrt(below))
        aboves.append(value - first + np.sqrt(above))
    return np.max(belows, axis=0), np.max(aboves, axis=0)
