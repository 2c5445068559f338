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

    def left_in_mean(self, readings: int, *others: "Drift") -> float:
        """The share of the variance that the mean of consecutive readings keeps. With `others`, of their product."""
        lags = np.arange(1, readings)
        correlation = np.prod([drift.correlation(lags) for drift in (self, *others)], axis=0)
        return max(float(1 + 2 * (1 - lags / readings) @ correlation) / readings, 0.0)

    def of_means(self, readings: int, period: int) -> "Drift":
        """The drift of a series of means, each over `readings` readings, that start `period` readings apart.

        A wander's means are no longer exactly of first order. They are taken to be so, with their true variance and
        their true correlation between neighbours.
        """
        if not (total := self.left_in_mean(readings)):
            return Drift()

        def share(part: Wander | Line, kind: str) -> float:
            alone = Drift(**{kind: [part.replace(fraction=1.0)]})
            return min(part.fraction * alone.left_in_mean(readings) / total, 1.0)

        wanders = []
        for wander in self.wanders:
            alone = Drift(wanders=[wander.replace(fraction=1.0)])
            lags = np.arange(1 - readings, readings)
            across = float((readings - np.abs(lags)) @ alone.correlation(period + lags)) / readings**2
            decay = np.clip(across / alone.left_in_mean(readings), 1e-300, 1 - 1e-15)
            wanders.append(Wander(fraction=share(wander, "wanders"), memory_readings=-1 / np.log(decay)))
        lines = [
            Line(fraction=share(line, "lines"), cycles_per_reading=line.cycles_per_reading * period)
            for line in self.lines
        ]
        return Drift(wanders=wanders, lines=lines)
