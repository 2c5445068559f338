"""What a driver is: a `Source` or a `Detector`. Its fields are the keys of its table in a bench file."""

import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from hwnoise.core.arrays import BoolArray, FloatArray, IntArray
from hwnoise.core.device import Instrument
from hwnoise.core.errors import InputError, LimitError
from hwnoise.core.settings import Floats, Positive, Settings
from hwnoise.drivers.links import Links, Port


def _plain_text(text: str) -> str:
    if ";" in text or not text.isprintable():
        raise InputError(f"{text!r} holds a terminator or a separator")
    return text


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not ends[0] < ends[1]:
        raise InputError(f"must be [low, high] with low < high, not {list(ends)}")
    return ends


def _holds(kind: type, value: Any) -> bool:
    return any(_holds(kind, item) for item in value) if isinstance(value, list) else isinstance(value, kind)


def _unquoted(value: Any) -> Any:
    if _holds(str, value):
        raise InputError(f"write a number, without quotes or a unit, not {value!r:.40}")
    return value


Text = Annotated[str, AfterValidator(_plain_text)]
Span = Annotated[tuple[float, float], AfterValidator(_rising)]
Levels = Annotated[Floats, BeforeValidator(_unquoted)]
Wait = Annotated[float, Field(ge=0, le=86_400)]
ANY_CASE = BeforeValidator(lambda word: word.strip(" ").lower().replace("-", "_") if isinstance(word, str) else word)
LONGEST_BURST_S = 2.0
"""For a burst that cannot be interrupted, and so holds back Ctrl-C and the next run."""
_MAX_RAMP_STEPS = 1_000_000
_SINGLE_READINGS_PER_CHECK = 200


class Part(Settings):
    """One table of a bench file. Building it does no I/O."""

    driver: ClassVar[str]

    @model_validator(mode="before")
    @classmethod
    def _refuse_flags_as_numbers(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Otherwise `compliance = true` would mean 1 A."""
        for name, field in cls.model_fields.items():
            if _holds(bool, fields.get(name)) and "bool" not in str(field.annotation):
                raise InputError(f"{name} cannot be true or false")
        return fields

    @property
    @abstractmethod
    def width(self) -> int:
        """How many channels it has."""

    @property
    @abstractmethod
    def unit(self) -> str | None: ...

    @property
    def label(self) -> str:
        return self.driver

    @property
    def channel_names(self) -> list[str]:
        return [str(index) for index in range(self.width)]

    def connect(self, links: Links) -> None:
        """Open the connection and check the identity. Changes nothing on the instrument."""

    def prepare(self) -> None:
        """Apply the settings. It is called again after a fault."""

    def check(self) -> None:
        """Raise if the instrument has an error or has lost its settings."""

    def release(self) -> None:
        """Leave the instrument usable by hand."""

    def abort(self) -> None:
        """In place of `release` after a fault or Ctrl-C: end what it is doing, without waiting for a reply."""

    def check_beside(self, others: "list[Part]") -> None:
        """Raise `InputError` if it cannot work on a bench with these."""

    def describe(self) -> Instrument:
        """Everything that a resumed run must find unchanged."""
        hidden = {*Port.model_fields, *(name for name, value in self if callable(value))}
        settings: dict[str, JsonValue] = self.model_dump(mode="json", exclude=hidden, exclude_none=True)
        return Instrument(driver=self.driver, settings=settings)


class Source(Part):
    """Outputs. The bench keeps them within `limits`; a driver only reads and writes them.

    Each level is in the instrument's unit, and is one number or one for each channel.
    """

    limits: Levels | None = None
    """[low, high], which drive 0..1 spans. Only a held or scanned source may leave it out."""
    safe: Levels
    dark: Levels | None = None
    hold: Levels | None = None
    scan: Levels | None = None
    """The positions of a switch. The detectors are read at each in turn."""
    bits: Annotated[int, Field(ge=1, le=32)] | None = None
    """Its limits hold 2**bits even levels, and each drive is rounded to the nearest."""
    max_step: Levels | None = None
    step_s: Wait = 0.01
    """The pause after each step of a ramp."""
    settle_s: Wait = 0.02

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        for name in ("safe", "dark", "hold", "max_step"):
            if (value := getattr(self, name)) is not None and value.shape not in ((), (self.width,)):
                raise InputError(f"{name} must be one number, or one for each of the {self.width} channels")
        if self.scan is not None and (self.scan.ndim != 1 or self.width != 1 or self.hold is not None):
            raise InputError("scan must be a list of levels, on a source with one channel and no hold")
        if self.limits is None and self.is_driven:
            raise InputError("limits is missing, and has no default")
        if self.limits is not None:
            if self.limits.shape not in ((2,), (self.width, 2)):
                raise InputError(f"limits must be [low, high], or one such pair for each of the {self.width} channels")
            if not np.all(self.limits[..., 0] < self.limits[..., 1]):
                raise InputError(f"limits must be [low, high] with low < high, not {self.limits.tolist()!s:.80}")
        low, high = self.bounds()
        for name in ("safe", "dark", "hold", "scan"):
            if (value := getattr(self, name)) is not None and not np.all((low <= value) & (value <= high)):
                raise LimitError(
                    f"{name} = {value.tolist()!s:.80} is outside the limits {np.c_[low, high].tolist()!s:.80}"
                )
        if self.max_step is not None:
            if not np.all((self.max_step > 0) & (self.max_step >= (high - low) / _MAX_RAMP_STEPS)):
                raise InputError(f"max_step must be positive, and cross the limits in at most {_MAX_RAMP_STEPS} steps")
            if not self.reads_back:
                raise InputError("max_step needs read: a ramp starts from a level that was read back")
        if (reach := self.reach()) and not reach[0] <= low.min() <= high.max() <= reach[1]:
            raise LimitError(
                f"limits run from {low.min():g} to {high.max():g}, "
                f"but this output reaches only {reach[0]:g} to {reach[1]:g} {self.unit}"
            )
        return self

    @property
    def is_driven(self) -> bool:
        return self.hold is None and self.scan is None

    def per_channel(self, levels: FloatArray) -> FloatArray:
        return np.broadcast_to(levels, self.width)

    def bounds(self) -> tuple[FloatArray, FloatArray]:
        """The lowest and the highest level of each channel."""
        if self.limits is not None:
            return self.per_channel(self.limits[..., 0]), self.per_channel(self.limits[..., 1])
        named = [self.safe, self.dark, self.hold, *([] if self.scan is None else self.scan)]
        levels = np.stack([self.per_channel(level) for level in named if level is not None])
        return levels.min(axis=0), levels.max(axis=0)

    def reach(self) -> tuple[float, float] | None:
        """What the instrument can put out."""
        return None

    @property
    def reads_back(self) -> bool:
        return True

    @property
    def level_tolerance(self) -> float:
        """How far a level that is read back may lie from the one that was written."""
        low, high = self.bounds()
        return 1e-3 * float(max(np.abs(low).max(), np.abs(high).max()))

    @property
    def off_level(self) -> float | None:
        """What an output gives when switched off. None if there is no switch."""
        return None

    @abstractmethod
    def read_levels(self) -> FloatArray:
        """The level to which each channel is set."""

    @abstractmethod
    def write_levels(self, levels: FloatArray, changed: IntArray) -> None:
        """Set the channels at the indices `changed` to their entries in `levels`."""

    def write_blind(self, levels: FloatArray) -> None:
        """Set all channels without waiting for a reply, if the instrument can be reached that way."""

    def check_compliance(self) -> None:
        """Raise if an output falls short of the level to which it is set."""

    def read_enabled(self) -> BoolArray:
        return np.ones(self.width, bool)

    def switch(self, index: int, on: bool) -> None:
        """Only called if there is an `off_level`."""
        raise NotImplementedError


class Player(Source):
    """A source that can also play a waveform on its one channel. `write_blind` must end the waveform."""

    @property
    def loops(self) -> bool:
        """Whether a waveform repeats until the next. If not, it is played again for each capture."""
        return True

    def period_slots(self, slots: int, slot_s: float | None) -> float:
        """After how many slots a waveform of so many repeats. Raises `InputError` if it cannot be played."""
        return slots

    @abstractmethod
    def play(self, levels: FloatArray, slot_s: float | None) -> None:
        """Put out one level in each slot. They all lie within the limits."""

    def swing(self) -> tuple[float, float]:
        """The middle of the limits, and half their width."""
        low, high = (float(ends[0]) for ends in self.bounds())
        return (low + high) / 2, (high - low) / 2


class Burst(NamedTuple):
    readings: FloatArray
    """As (repeat, channel), with ±inf for an overload."""
    times_s: FloatArray
    """Of each repeat, on the clock of `now_s`."""

    @classmethod
    def evenly(cls, readings: FloatArray, started_s: float, interval_s: float) -> "Burst":
        return cls(readings, started_s + interval_s * np.arange(len(readings)))

    @classmethod
    def one_by_one(cls, read: Callable[[], FloatArray], most: int) -> "Burst":
        """For an instrument with no burst mode."""
        stamped = [(now_s(), read())]
        while len(stamped) < min(most, _SINGLE_READINGS_PER_CHECK) and now_s() - stamped[0][0] < LONGEST_BURST_S:
            stamped.append((now_s(), read()))
        return cls(np.array([reading for _, reading in stamped]), np.array([time_s for time_s, _ in stamped]))


_ORIGIN_S = time.perf_counter()


def now_s() -> float:
    """A steady clock whose numbers are small enough to resolve a nanosecond."""
    return time.perf_counter() - _ORIGIN_S


class Detector(Part):
    bandwidth_hz: Positive | None = None
    """That of the whole path, if a photodiode or a filter makes it narrower than the instrument's."""

    @property
    def reads_at_once(self) -> bool:
        """Whether its channels are read at the same instant."""
        return self.width == 1

    @property
    def integration_s(self) -> float | None:
        return None

    @property
    def own_bandwidth_hz(self) -> float | None:
        """The instrument's nominal bandwidth. By default, the noise bandwidth of its integration."""
        return 0.5 / self.integration_s if self.integration_s else None

    @property
    def can_retry(self) -> bool:
        """Whether a burst that is taken after a `LinkError` can be trusted."""
        return False

    @abstractmethod
    def burst(self, most: int) -> Burst:
        """At least one new reading, and at most `most`."""

    @abstractmethod
    def duration_s(self, repeats: int) -> float:
        """Roughly how long that many readings take. Does no I/O."""


class Recorder(Detector):
    """A detector that can capture a waveform."""

    least_samples_per_slot: ClassVar[float] = 1.0

    def for_waveform(self, slot_s: float | None, slots: int, period_slots: float) -> Self:
        """A copy whose records hold a whole waveform. What the user has set is kept."""
        return self

    @abstractmethod
    def trace(self, slot_s: float | None) -> tuple[FloatArray, float]:
        """A new record of its one channel, and how many samples a slot has in it."""


def mark_overloads(values: FloatArray, low: float, high: float) -> FloatArray:
    """Values at or beyond the ends become ±inf."""
    return np.where(values >= high, np.inf, np.where(values <= low, -np.inf, values))
