"""What a virtual lab is built from."""

from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np
from pydantic import Field, model_validator

from hwnoise.core.errors import InputError
from hwnoise.core.settings import Floats, NonNegative, Positive, Settings

Channel: TypeAlias = int | str


class Span(NamedTuple):
    """A source channel's limits, and its dark level or NaN."""

    low: float
    high: float
    dark: float


class TwinSpec(Settings):
    """One `[[source]]` or `[[detector]]` table. Tables with one address are one instrument."""

    driver: str
    role: Literal["source", "detector"]
    address: str
    """Only a name: nothing connects to it."""
    channels: tuple[Channel, ...] = Field(default=(1,), min_length=1)
    """As the instrument numbers them. A Red Pitaya's slow pins are "AOUT0" to "AOUT3" and "AIN0" to "AIN3"."""
    limits: Floats | None = None
    """(low, high) in the instrument's unit, or one such pair for each channel."""
    hold: Floats | None = None
    dark: Floats | None = None
    lowest_weight: Literal[0, -1] | None = None
    """For a source that sets weights: the one that its low limit stands for. Its high limit stands for 1."""
    model: str | None = None
    """Which of the driver's models the twin is. None: the first."""
    load_ohms: Positive | None = None
    """What the outputs really drive: see `Conditions`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.role == "detector":
            return self
        if self.limits is None:
            raise InputError(f"the source at {self.address!r} needs limits")
        count = len(self.channels)
        if self.limits.shape not in ((2,), (count, 2)):
            raise InputError(f"limits must be [low, high], or one such pair for each of the {count} channels")
        if self.dark is not None and self.dark.shape not in ((), (count,)):
            raise InputError(f"dark must be one level, or one for each of the {count} channels")
        if any(span.low > span.high or (span.low == span.high and self.hold is None) for span in self.spans()):
            raise InputError(f"limits must have low < high, not {self.limits.tolist()}")
        return self

    def spans(self) -> list[Span]:
        assert self.limits is not None
        table = np.empty((len(self.channels), 3))
        table[:, :2], table[:, 2] = self.limits, np.nan if self.dark is None else self.dark
        return [Span(*row) for row in table.tolist()]


class Fixtures(Settings):
    """What is true of an instrument that no command can change."""

    load_ohms: Positive | None = None
    """The resistor on each output. None: an ideal load, which draws no current and drops no voltage."""
    trigger_signal: bool = False
    """Whether triggers come by themselves as soon as the instrument waits for one."""
    sensor_attached: bool = True
    """Whether a Thorlabs meter has its head."""
    serial_terminator: Literal["\r", "\n", "\r\n", "\n\r"] = "\r"
    """The front-panel choice that ends a Keithley's replies over RS-232."""
    stray_none_lines: bool = False
    """Whether a Red Pitaya sends `None` before its replies to `SOUR<n>:FUNC?` and `SOUR<n>:VOLT?`, as OS 2.04 does."""
    sense_leads: bool = False
    """Whether a Keithley's sense leads are connected to the load."""
    has_load_setting: bool = True
    """Whether a Red Pitaya knows `SOUR<n>:LOAD`. Older systems and boards do not."""
    forks: bool = False
    """Whether a Red Pitaya shows each new connection its default generator settings, as up to OS 2.05."""
    knows_sample_rate: bool = True
    """Whether a Red Pitaya answers `ACQ:SRAT?`."""
    uptime_s: NonNegative = 0.0
    """What a Keithley's clock shows, until it is reset."""
    odd_overload: bool = False
    """Whether an overload reads 9.91E37 on a Keithley, and INFINITY on a Thorlabs meter."""
    bursts_take_time: bool = False
    """Whether a multimeter's burst lasts as long as a real one. While `*OPC?` waits for it, the meter is deaf."""
