"""The Red Pitaya STEMlab 125-14, through its SCPI server."""

import logging
import math
import re
import time
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import PrivateAttr, StrictBool, model_validator

from hwnoise.core.arrays import BoolArray, FloatArray, IntArray
from hwnoise.core.device import Instrument
from hwnoise.core.errors import DeviceError, InputError
from hwnoise.core.settings import Positive
from hwnoise.drivers.instruments.digitizer import Digitizer
from hwnoise.drivers.links import Dialect
from hwnoise.drivers.parts import ANY_CASE, Part, Player, mark_overloads
from hwnoise.drivers.wired import Channels, Scpi, ScpiOutputs, scpi_number

_log = logging.getLogger(__name__)
_CLOCKS_HZ = {"125": 125e6, "122": 122.88e6, "250": 250e6, "65": 62.5e6}  # by the first number in the board's name
_ANALOG_HZ = 60e6
_DECIMATIONS = [1 << power for power in range(17)]
# Up to OS 2.05 each connection gets a new server, which shows these whatever the output is doing.
_FORGOTTEN = ("SINE", 0.8, 0.0)
_BUFFER = 16_384
_INPUT_V = {"lv": 1.0, "hv": 20.0}


class _RedPitaya(Scpi):
    driver: ClassVar[str] = "red_pitaya"

    channels: Channels

    @property
    def dialect(self) -> Dialect:
        return Dialect(terminator="\r\n", identity=r"^REDPITAYA\s*,")

    def ask(self, query: str) -> str:
        # OS 2.04-35 puts a line `None` before some replies.
        return self.link.query_lines(query, 1, skip="None")[0]


class RedPitayaSource(_RedPitaya, ScpiOutputs, Player):
    outputs: Annotated[Literal["fast", "slow"], ANY_CASE]
    """The SMA outputs 1 and 2, or the header pins AOUT0 to AOUT3."""
    _written: dict[int, float] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _check_outputs(self) -> Self:
        known = [1, 2] if self.outputs == "fast" else [0, 1, 2, 3]
        if not set(self.channels) <= set(known):
            raise InputError(f"channels = {list(self.channels)}, but the {self.outputs} outputs are {known}")
        return self

    @property
    def unit(self) -> str:
        return "V"

    @property
    def off_level(self) -> float | None:
        return 0.0 if self.outputs == "fast" else None

    @property
    def level_tolerance(self) -> float:
        return 1e-3 if self.outputs == "fast" else 0.015  # the slow outputs have about 156 steps

    def reach(self) -> tuple[float, float]:
        return (-1.0, 1.0) if self.outputs == "fast" else (0.0, 1.8)

    def shares_outputs(self, other: Part) -> bool:
        return isinstance(other, RedPitayaSource) and other.outputs == self.outputs and super().shares_outputs(other)

    def configure(self) -> None:
        if self.outputs == "slow":
            return
        for index, (channel, on) in enumerate(zip(self.channels, self.read_enabled(), strict=True)):
            # The load setting L50 doubles the output, but not the offset that is read back.
            load = self.link.query_if_known(f"SOUR{channel}:LOAD?")
            self.read_errors()  # a board without that setting complains
            doubled = load is not None and load.upper() != "INF"
            if on:
                self._make_steady(index, doubled)
            if doubled:
                # Leaving L50 doubles the stored values, which must stay within the output's range.
                self.command(f"SOUR{channel}:VOLT 0", f"SOUR{channel}:VOLT:OFFS 0", f"SOUR{channel}:LOAD INF")
            if load is not None:
                self.watch(f"load_{channel}", f"SOUR{channel}:LOAD?", reads="INF")
            self.fix(f"amplitude_v_{channel}", f"SOUR{channel}:VOLT", 0, reads=0)
            self.fix(f"function_{channel}", f"SOUR{channel}:FUNC", "DC", reads="DC")
            self.fix(f"mode_{channel}", f"SOUR{channel}:BURS:STAT", "CONTINUOUS", reads="CONTINUOUS")
            self.fix(f"trigger_{channel}", f"SOUR{channel}:TRIG:SOUR", "INT", reads="INT")
            self.fix_if_known(f"sweep_{channel}", f"SOUR{channel}:SWEEP:STATE", "OFF", reads="OFF|0")

    def _make_steady(self, index: int, doubled: bool) -> None:
        """Leaves an output that was found on either at its offset alone, or off. The amplitude would add to it."""
        channel, (low, high) = self.channels[index], self.bounds()
        source = f"SOUR{channel}"
        shape, amplitude, offset = found = (
            self.ask(f"{source}:FUNC?").upper(),
            self.number(f"{source}:VOLT?"),
            self.number(f"{source}:VOLT:OFFS?"),
        )
        waits = (self.ask(f"{source}:BURS:STAT?").upper(), self.ask(f"{source}:TRIG:SOUR?").upper())
        if doubled or waits != ("CONTINUOUS", "INT"):
            self.stop_other_use(index, "is not set by its offset alone")
        elif found == _FORGOTTEN:
            level = self._written.get(channel, float(self.per_channel(self.safe)[index]))
            if self.max_step is not None:
                _log.warning(
                    "%s cannot tell the level of channel %d. Its ramp starts at %g", self.label, channel, level
                )
            self.command(f"{source}:VOLT 0", self.level_command(channel, level))
        elif amplitude and self.max_step is None and low[index] <= offset <= high[index]:
            self.command(f"{source}:VOLT 0")
        elif amplitude:
            self.stop_other_use(index, f"gives {shape} with an amplitude")

    def write_levels(self, levels: FloatArray, changed: IntArray) -> None:
        self._written = dict(zip(self.channels, levels.tolist(), strict=True))
        super().write_levels(levels, changed)

    def write_blind(self, levels: FloatArray) -> None:
        self._written = dict(zip(self.channels, levels.tolist(), strict=True))
        if self.outputs == "fast":
            self.link.send_blind([f"SOUR{channel}:VOLT 0" for channel in self.channels])
        super().write_blind(levels)

    def period_slots(self, slots: int, slot_s: float | None) -> float:
        if self.outputs != "fast" or slot_s is None:
            raise InputError(f'to play a waveform, {self.label} needs slot_s and outputs = "fast"')
        if slots > _BUFFER:
            raise InputError(f"{self.label} holds {_BUFFER} points, but the waveform has {slots}: use fewer slots")
        return _BUFFER / (_BUFFER // slots)

    def play(self, levels: FloatArray, slot_s: float | None) -> None:
        assert slot_s is not None
        (channel,), (middle, half) = self.channels, self.swing()
        # One period is always the whole buffer. Each slot gets the same number of points, and the last the rest.
        points = np.repeat((levels - middle) / half, _BUFFER // len(levels))
        points = np.pad(points, (0, _BUFFER - len(points)), mode="edge")
        source = f"SOUR{channel}"
        self.command(f"{source}:VOLT 0", f"{source}:TRAC:DATA:DATA " + ",".join(map("{:.5f}".format, points.tolist())))
        for name, header, value in (
            (f"function_{channel}", "FUNC", "ARBITRARY"),
            ("frequency_hz", "FREQ:FIX", 1 / (slot_s * self.period_slots(len(levels), slot_s))),
            ("offset_v", "VOLT:OFFS", middle),
            (f"amplitude_v_{channel}", "VOLT", half),
        ):
            self.fix_for_now(name, f"{source}:{header}", value)
        self.command(f"{source}:TRIG:INT")

    def level_command(self, channel: int, level: float) -> str:
        header = f"SOUR{channel}:VOLT:OFFS " if self.outputs == "fast" else f"ANALOG:PIN AOUT{channel},"
        return header + scpi_number(level)

    def read_levels(self) -> FloatArray:
        query = "SOUR{}:VOLT:OFFS?" if self.outputs == "fast" else "ANALOG:PIN? AOUT{}"
        return np.array([self.number(query.format(channel)) for channel in self.channels])

    def read_enabled(self) -> BoolArray:
        return np.array([self.outputs == "slow" or self.flag(f"OUTPUT{channel}:STATE?") for channel in self.channels])

    def switch(self, index: int, on: bool) -> None:
        channel = self.channels[index]
        self.command(
            *([f"OUTPUT{channel}:STATE ON", f"SOUR{channel}:TRIG:INT"] if on else [f"OUTPUT{channel}:STATE OFF"])
        )


class RedPitayaDetector(_RedPitaya, Digitizer):
    known_channels = range(1, 5)

    jumpers: Annotated[Literal["lv", "hv"], ANY_CASE] = "lv"
    decimation: int | None = None
    """None: 64, or with `record_s` the least that gives so long a record."""
    record_s: Positive | None = None
    average: StrictBool = False
    """Whether a reading is the mean of the samples that decimation skips."""
    _clock_hz: float = PrivateAttr(_CLOCKS_HZ["125"])

    @model_validator(mode="after")
    def _check_decimation(self) -> Self:
        if self.decimation not in (None, *_DECIMATIONS):
            raise InputError(f"decimation must be a power of two from 1 to 65536, not {self.decimation}")
        return self

    def for_waveform(self, slot_s: float | None, slots: int, period_slots: float) -> Self:
        # Its buffer is short, so a trigger is used to spend it on one waveform, with a tenth more for the delay.
        needed = slots + period_slots if self.trigger is None else 1.1 * slots
        return self.with_defaults(record_s=needed * (slot_s or 1.0), average=True)

    @property
    def _decimation(self) -> int:
        if self.decimation or self.record_s is None:
            return self.decimation or 64
        least = self.record_s * self._clock_hz / _BUFFER
        return next((factor for factor in _DECIMATIONS if factor >= least), _DECIMATIONS[-1])

    @property
    def _interval_s(self) -> float:
        return self._decimation / self._clock_hz

    def _read_clock_hz(self) -> float:
        """Boards with one identity have different clocks. The decimation must be 1."""
        rate, name = self.link.query_if_known("ACQ:SRAT?"), self.link.query_if_known("SYST:BRD:Name?")
        self.read_errors()  # a system without either query complains
        if rate and (number := re.fullmatch(r" *([1-9]\d{7,8})(\.\d*)? *(Hz)?", rate)):
            return float(number[1])
        if name and (model := re.search(r"(\d+)-1\d", name)) and model[1] in _CLOCKS_HZ:
            return _CLOCKS_HZ[model[1]]
        raise DeviceError(f"{self.label} tells neither its sample rate nor a known name ({name}): update its system")

    @property
    def integration_s(self) -> float | None:
        return self._interval_s if self.average else None

    @property
    def own_bandwidth_hz(self) -> float:
        return min(super().own_bandwidth_hz or _ANALOG_HZ, _ANALOG_HZ)

    def configure(self) -> None:
        self.command("ACQ:RST", "ACQ:DEC 1")
        self._clock_hz = self._read_clock_hz()
        self.fix("decimation", "ACQ:DEC", self._decimation, reads=self._decimation)
        self.fix("average", "ACQ:AVG", "ON" if self.average else "OFF", reads="ON" if self.average else "OFF")
        for channel in self.channels:
            self.fix(f"gain_{channel}", f"ACQ:SOUR{channel}:GAIN", self.jumpers.upper(), reads=self.jumpers)
            if self._clock_hz == _CLOCKS_HZ["250"]:  # the only board that can be AC coupled
                self.fix(f"coupling_{channel}", f"ACQ:SOUR{channel}:COUP", "DC", reads="DC")
        if isinstance(self.trigger, int):
            self.fix("trigger_v", "ACQ:TRIG:LEV", self.trigger_v)
        self.fix("units", "ACQ:DATA:UNITS", "VOLTS", reads="VOLTS")
        self.command("ACQ:DATA:FORMAT ASCII")
        # With less delay, part of the buffer would predate the trigger.
        self.fix("trigger_delay", "ACQ:TRIG:DLY", _BUFFER // 2, reads=_BUFFER // 2)

    def describe(self) -> Instrument:
        described = super().describe()
        return described.replace(settings=described.settings | {"clock_hz": self._clock_hz})

    def capture(self) -> tuple[list[FloatArray], float]:
        buffer_s = _BUFFER * self._interval_s
        self.command("ACQ:START")
        time.sleep(buffer_s)
        sources: dict[object, str] = {None: "NOW", "external": "EXT_PE", "generator": "AWG_PE"}
        self.command(f"ACQ:TRIG {sources.get(self.trigger, f'CH{self.trigger}_PE')}")
        self.poll("the trigger", lambda: self.ask("ACQ:TRIG:STAT?") == "TD", 2 * buffer_s)
        self.poll("filling the buffer", lambda: self.flag("ACQ:TRIG:FILL?"), 2 * buffer_s)
        return [self._record(channel) for channel in self.channels], self._interval_s

    def duration_s(self, repeats: int) -> float:
        return math.ceil(repeats / _BUFFER) * (2 * _BUFFER * self._interval_s + 0.2 * self.width)

    def _record(self, channel: int) -> FloatArray:
        reply = self.link.query(f"ACQ:SOUR{channel}:DATA?", reply_bytes=16 * _BUFFER)
        if not (reply.startswith("{") and reply.endswith("}")):
            raise self.link.distrust(f"{reply!r:.40} is not a record in braces")
        limit_v = 0.99 * _INPUT_V[self.jumpers]  # a board's own calibration moves the point where it clips
        return mark_overloads(self.numbers(reply[1:-1], _BUFFER), -limit_v, limit_v)
