"""What instruments that capture one record at a time have in common."""

import math
from abc import abstractmethod
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PrivateAttr, StrictInt

from hwnoise.core.arrays import FloatArray
from hwnoise.core.settings import Positive
from hwnoise.drivers.parts import ANY_CASE, Burst, Recorder, Span, now_s
from hwnoise.drivers.wired import Channels, Scpi

# Fresh records with this many samples off their usual code are equal by chance less than once in 1e12.
_TELLTALE_SAMPLES = 20
SAMPLES_PER_SLOT = 8
_TRIGGER_V_PER_DIVISION = 1.0  # shows a logic pulse


class Digitizer(Scpi, Recorder):
    least_samples_per_slot = 2.0  # with fewer, a slot may hold no sample that is clear of its edges

    trigger: Annotated[Literal["external", "generator"] | Annotated[StrictInt, Field(ge=1, le=4)] | None, ANY_CASE] = (
        None
    )
    """The input whose rising edge starts a record. None: it starts at once."""
    trigger_v: float = 0.5
    _last_record: FloatArray | None = PrivateAttr(None)

    @property
    def unit(self) -> str:
        return "V"

    @property
    def reads_at_once(self) -> bool:
        return True

    @abstractmethod
    def capture(self) -> tuple[list[FloatArray], float]:
        """A new record of each channel, and its sample interval."""

    def burst(self, most: int) -> Burst:
        started_s = now_s()
        record, interval_s = self._new_record()
        return Burst.evenly(record[:most], started_s, interval_s)

    def trace(self, slot_s: float | None) -> tuple[FloatArray, float]:
        assert slot_s is not None
        record, interval_s = self._new_record()
        return record[:, 0], slot_s / interval_s

    def with_defaults(self, **settings: object) -> Self:
        """A copy with these settings, but for those that the user has given."""
        return type(self)(**settings | {name: getattr(self, name) for name in self.model_fields_set})

    def _new_record(self) -> tuple[FloatArray, float]:
        columns, interval_s = self.capture()
        if len({len(column) for column in columns}) > 1 or not len(columns[0]):
            raise self.link.distrust(f"the channels' records have {[len(column) for column in columns]} samples")
        record = np.stack(columns, axis=1)
        last, self._last_record = self._last_record, record
        if last is not None and np.array_equal(record, last) and np.sum(record[1:] != record[:-1]) >= _TELLTALE_SAMPLES:
            raise self.link.distrust("the record is that of the previous capture")
        return record, interval_s


class Preamble(NamedTuple):
    format: float
    type: float
    points: float
    averages: float
    x_increment: float
    x_origin: float
    x_reference: float
    y_increment: float
    y_origin: float
    y_reference: float


class Oscilloscope(Digitizer):
    channels: Channels
    known_channels = range(1, 5)

    range_v: Span = (-0.2, 1.4)
    """From the bottom of the screen to its top."""
    probe: Positive = 1.0
    """The probe's attenuation: 1 for a plain cable."""

    @property
    def shown(self) -> set[int]:
        return {*self.channels, self.trigger} if isinstance(self.trigger, int) else set(self.channels)

    def set_trigger(self) -> None:
        if self.trigger is None:
            return
        source = f"CHAN{self.trigger}" if isinstance(self.trigger, int) else "EXT"
        if self.shown != set(self.channels):
            settings = ("PROB 1", "COUP DC", "INV 0", f"SCAL {_TRIGGER_V_PER_DIVISION}", "OFFS 0")
            self.command(*(f":{source}:{setting}" for setting in settings))
        self.command(":TRIG:MODE EDGE")
        self.fix("trigger", ":TRIG:EDGE:SOUR", source, reads=source)
        self.fix("trigger_slope", ":TRIG:EDGE:SLOP", "POS", reads="POS")
        self.fix("trigger_v", ":TRIG:EDGE:LEV", self.trigger_v)

    def show_channels(self, inputs: int, offset_v: float) -> None:
        for channel in range(1, inputs + 1):
            shown = int(channel in self.shown)
            self.fix(f"display_{channel}", f":CHAN{channel}:DISP", shown, reads=shown)
        for channel in self.channels:
            self.fix(f"unit_{channel}", f":CHAN{channel}:UNIT", "VOLT", reads="VOLT.*")
            self.fix(f"probe_{channel}", f":CHAN{channel}:PROB", self.probe, reads=self.probe)
            self.fix(f"coupling_{channel}", f":CHAN{channel}:COUP", "DC", reads="DC")
            self.fix(f"invert_{channel}", f":CHAN{channel}:INV", 0, reads=0)
            self.fix(f"bandwidth_limit_{channel}", f":CHAN{channel}:BWL", "OFF", reads="0|OFF")
            self.fix(f"scale_v_{channel}", f":CHAN{channel}:SCAL", (self.range_v[1] - self.range_v[0]) / 8)
            self.fix(f"offset_v_{channel}", f":CHAN{channel}:OFFS", offset_v)

    def preamble(self, channel: int, data_format: int) -> Preamble:
        self.link.write(f":WAV:SOUR CHAN{channel}")
        preamble = Preamble(*self.numbers(self.ask(":WAV:PRE?"), len(Preamble._fields)).tolist())
        if preamble.format != data_format or min(preamble.points, preamble.x_increment, preamble.y_increment) <= 0:
            raise self.link.distrust(f"channel {channel} has no record in the format that was set: {preamble}")
        return preamble

    def records_s(self, repeats: int, points: int, record_s: float) -> float:
        return math.ceil(repeats / points) * (record_s + 0.2 + self.width * (0.05 + 2e-6 * points))
