"""How a noise term is spread over time. Its variance per reading stays what the model says."""

from typing import Annotated, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.core.settings import Positive, Settings

Fraction = Annotated[float, Field(ge=0, le=1)]


class Wander(Settings):
    """A share of the variance whose correlation falls as exp(-lag / memory_readings)."""

    fraction: Fraction
    memory_readings: Positive


class Line(Settings):
    """A share of the variance in one sine wave, such as mains hum."""

    fraction: Fraction
    cycles_per_reading: Positive


class Drift(Settings):
    """The slow shares of one term. The rest is white. Wanders a decade apart add up to 1/f noise."""

    wanders: tuple[Wander, ...] = ()
    lines: tuple[Line, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.slow_fraction > 1 + 1e-9:
            raise InputError(f"the fractions of a drift add up to {self.slow_fraction:g}, which is more than 1")
        return self

    @property
    def slow_fraction(self) -> float:
        return sum(wander.fraction for wander in self.wanders) + sum(line.fraction for line in self.lines)

    def correlation(self, lag_readings: ArrayLike) -> FloatArray:
        lag = np.abs(np.asarray(lag_readings, np.float64))
        total = (1 - self.slow_fraction) * (lag == 0)
        for wander in self.wanders:
            total = total + wander.fraction * np.exp(-lag / wander.memory_readings)
        for line in self.lines:
            total = total + line.fraction * np.cos(2 * np.pi * line.cycles_per_reading * lag)
        return np.asarray(total)
