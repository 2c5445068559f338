"""From what calibrations leave open, to the interval of a result."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Calibration, Hardware, Model, model_of
from hwnoise.core.noise.model import NoiseModel
from hwnoise.networks.between_runs import run_axes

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
            if isinstance(model := model_of(each), NoiseModel):
                axes += [(each, ends) for ends in run_axes(model, self._run_readings)]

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
