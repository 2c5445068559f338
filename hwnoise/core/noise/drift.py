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
    growing: bool = False
    """Whether it had not levelled off by the end of the measurement, as a random walk and 1/f noise never do."""
    smooth: bool = False
    """Whether it has a slope, as a temperature does. Its correlation is then 2 r - r², with r = exp(-lag / memory)."""

    def correlation(self, lag_readings: FloatArray) -> FloatArray:
        decay = np.exp(-lag_readings / self.memory_readings)
        return np.asarray(decay * (2 - decay) if self.smooth else decay)

    def grown(self, factor: float, total: float = 1.0) -> "Wander":
        """With `factor` times the variance, as a share of `total`, and the same steps from reading to reading."""
        memory = self.memory_readings * (factor**0.5 if self.smooth else factor)
        return self.replace(fraction=min(self.fraction * factor / total, 1.0), memory_readings=memory)


class Line(Settings):
    """A share of the variance in one sine wave, such as mains hum."""

    fraction: Fraction
    cycles_per_reading: Positive


class Drift(Settings):
    """The slow shares of one term. The rest is white. Wanders a decade apart add up to 1/f noise."""

    wanders: tuple[Wander, ...] = ()
    lines: tuple[Line, ...] = ()
    interval_s: Positive | None = None
    """The time from one reading to the next, if it is known."""
    holds_readings: Positive | None = None
    """The duration over which the term has its stated variance. Only `growing` wanders depend on it: see `lasting`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.slow_fraction > 1 + 1e-9:
            raise InputError(f"the fractions of a drift add up to {self.slow_fraction:g}, which is more than 1")
        return self

    @property
    def slow_fraction(self) -> float:
        return sum(wander.fraction for wander in self.wanders) + sum(line.fraction for line in self.lines)

    @property
    def memories_s(self) -> tuple[float, ...] | None:
        """Each wander's memory in seconds, or None without `interval_s`."""
        interval_s = self.interval_s
        return None if interval_s is None else tuple(wander.memory_readings * interval_s for wander in self.wanders)

    def read_every(self, interval_s: float) -> "Drift":
        """The same drift in seconds, for a device that is read at another interval."""
        if self.interval_s is None:
            raise InputError("this drift is known only in readings: give it the interval_s at which it was measured")
        ratio = self.interval_s / interval_s
        return Drift(
            wanders=[wander.replace(memory_readings=wander.memory_readings * ratio) for wander in self.wanders],
            lines=[line.replace(cycles_per_reading=line.cycles_per_reading / ratio) for line in self.lines],
            interval_s=interval_s,
            holds_readings=self.holds_readings and self.holds_readings * ratio,
        )

    def lasting(self, readings: float) -> tuple[float, "Drift"]:
        """The factor on the term's variance, and its drift, in a run of so many readings that follows the measurement.

        A `growing` wander is continued as a random walk, which outgrows 1/f noise. A walk that had the variance V over
        T readings is, over the next R, at a mean squared distance of V (2 + 3 R / T) from its earlier mean.
        """
        if self.holds_readings is None or not any(wander.growing for wander in self.wanders):
            return 1.0, self
        growth = 2 + 3 * readings / self.holds_readings
        growths = [growth if wander.growing else 1.0 for wander in self.wanders]
        factor = 1 + sum(wander.fraction * (each - 1) for wander, each in zip(self.wanders, growths, strict=True))
        wanders = [wander.grown(each, factor) for wander, each in zip(self.wanders, growths, strict=True)]
        lines = [line.replace(fraction=line.fraction / factor) for line in self.lines]
        return factor, Drift(wanders=wanders, lines=lines, interval_s=self.interval_s)

    def correlation(self, lag_readings: ArrayLike) -> FloatArray:
        lag = np.abs(np.asarray(lag_readings, np.float64))
        total = (1 - self.slow_fraction) * (lag == 0)
        for wander in self.wanders:
            total = total + wander.fraction * wander.correlation(lag)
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

        A wander's means are no longer exactly of its kind. They are taken to be so, with their true variance and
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
            decay = min(across / alone.left_in_mean(readings), 1.0)
            decay = np.clip(1 - np.sqrt(1 - decay) if wander.smooth else decay, 1e-300, 1 - 1e-15)
            wanders.append(wander.replace(fraction=share(wander, "wanders"), memory_readings=-1 / np.log(decay)))
        lines = [
            Line(fraction=share(line, "lines"), cycles_per_reading=line.cycles_per_reading * period)
            for line in self.lines
        ]
        return Drift(wanders=wanders, lines=lines, interval_s=self.interval_s and self.interval_s * period)
