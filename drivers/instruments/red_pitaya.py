"""The Red Pitaya STEMlab 125-14, through its SCPI server."""

import math
import time
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import StrictBool, model_validator

from hwnoise.core.arrays import BoolArray, FloatArray
from hwnoise.core.errors import InputError
from hwnoise.drivers.instruments.digitizer import Digitizer
from hwnoise.drivers.links import Dialect
from hwnoise.drivers.parts import ANY_CASE, Part, mark_overloads
from hwnoise.drivers.wired import Channels, Scpi, ScpiOutputs, scpi_number

_CLOCK_HZ, _ANALOG_HZ = 125e6, 60e6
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


class RedPitayaSource(_RedPitaya, ScpiOutputs):
    outputs: Annotated[Literal["fast", "slow"], ANY_CASE]
    """The SMA outputs 1 and 2, or the header pins AOUT0 to AOUT3."""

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
            # The level is amplitude plus offset, and the amplitude starts at 1 V. Here it is 0.
            if on and (
                doubled or self.ask(f"SOUR{channel}:FUNC?").upper() != "DC" or self.number(f"SOUR{channel}:VOLT?")
            ):
                self.stop_other_use(index, "is not set by its offset alone")
            if doubled:
                # Leaving L50 doubles the stored values, which must stay within the output's range.
                self.command(f"SOUR{channel}:VOLT 0", f"SOUR{channel}:VOLT:OFFS 0", f"SOUR{channel}:LOAD INF")
            if load is not None:
                self.watch(f"load_{channel}", f"SOUR{channel}:LOAD?", reads="INF")
            self.fix(f"amplitude_v_{channel}", f"SOUR{channel}:VOLT", 0, reads=0)
            self.fix(f"function_{channel}", f"SOUR{channel}:FUNC", "DC", reads="DC")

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
    decimation: int = 64
    average: StrictBool = False
    """Whether a reading is the mean of the samples that decimation skips."""

    @model_validator(mode="after")
    def _check_decimation(self) -> Self:
        if self.decimation not in [1 << power for power in range(17)]:
            raise InputError(f"decimation must be a power of two from 1 to 65536, not {self.decimation}")
        return self

    @property
    def _interval_s(self) -> float:
        return self.decimation / _CLOCK_HZ

    @property
    def integration_s(self) -> float | None:
        return self._interval_s if self.average else None

    @property
    def own_bandwidth_hz(self) -> float:
        return min(super().own_bandwidth_hz or _ANALOG_HZ, _ANALOG_HZ)

    def configure(self) -> None:
        self.command("ACQ:RST")
        self.fix("decimation", "ACQ:DEC", self.decimation, reads=self.decimation)
        self.fix("average", "ACQ:AVG", "ON" if self.average else "OFF", reads="ON" if self.average else "OFF")
        for channel in self.channels:
            self.fix(f"gain_{channel}", f"ACQ:SOUR{channel}:GAIN", self.jumpers.upper(), reads=self.jumpers)
        self.fix("units", "ACQ:DATA:UNITS", "VOLTS", reads="VOLTS")
        self.command("ACQ:DATA:FORMAT ASCII")
        # With less delay, part of the buffer would predate the trigger.
        self.fix("trigger_delay", "ACQ:TRIG:DLY", _BUFFER // 2, reads=_BUFFER // 2)

    def capture(self) -> tuple[list[FloatArray], float]:
        buffer_s = _BUFFER * self._interval_s
        self.command("ACQ:START")
        time.sleep(buffer_s)
        self.command("ACQ:TRIG NOW")
        self.poll("the trigger", lambda: self.ask("ACQ:TRIG:STAT?") == "TD", buffer_s)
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
