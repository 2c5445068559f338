"""The Keithley 2400 SourceMeter: a source, and a detector of the quantity that it does not source."""

import logging
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, StrictBool, model_validator

from hwnoise.core.arrays import BoolArray, FloatArray
from hwnoise.core.errors import DeviceError, InputError
from hwnoise.core.settings import Positive
from hwnoise.drivers.links import Dialect
from hwnoise.drivers.parts import ANY_CASE, LONGEST_BURST_S, Burst, Detector, Part, now_s
from hwnoise.drivers.wired import TERMINATORS, Channels, Scpi, ScpiOutputs, Terminator, scpi_number

_log = logging.getLogger(__name__)
_LARGEST = {"VOLT": 210.0, "CURR": 1.05}
_UNITS = {"VOLT": "V", "CURR": "A"}
_PROTECTION_V = (20, 40, 60, 80, 100, 120, 160, 210)  # the only steps that its overvoltage protection has
_LEAST_COMPLIANCE = 1e-3  # as a share of a fixed measurement range; less is error +822
_MEMORY = 2500
_READING_BYTES = 3 * 14
# Over range, in compliance, and in range compliance. Such a reading looks like any other.
_OVERLOAD_BITS = 1 | 1 << 3 | 1 << 16


class _Keithley2400(Scpi):
    driver: ClassVar[str] = "keithley_2400"
    known_channels = range(1, 2)

    channels: Channels = (1,)
    terminator: Terminator | None = None
    """Of commands. None: CR on a serial line, else LF."""

    @property
    def dialect(self) -> Dialect:
        return Dialect(
            terminator=TERMINATORS[self.terminator or ("cr" if self.is_serial else "lf")],
            identity=r"^keithley[^,]*,\s*MODEL 240[01]\b",
            serial_abort=b"\x03",
        )


class Keithley2400Source(_Keithley2400, ScpiOutputs):
    mode: Annotated[Literal["voltage", "current"], ANY_CASE]
    compliance: Positive
    """In A when it sources voltage, and in V when it sources current."""
    four_wire: StrictBool = False
    """Remote sense. With a sense lead open, the output then rises until it meets the compliance."""
    terminals: Annotated[Literal["front", "rear"], ANY_CASE] = "front"
    _is_read: bool = PrivateAttr(False)

    @model_validator(mode="after")
    def _check_compliance(self) -> Self:
        if self.compliance > _LARGEST[self.sensed]:
            raise InputError(f"compliance is in {_UNITS[self.sensed]}, and at most {_LARGEST[self.sensed]}")
        return self

    @property
    def sourced(self) -> str:
        return "VOLT" if self.mode == "voltage" else "CURR"

    @property
    def sensed(self) -> str:
        return "CURR" if self.mode == "voltage" else "VOLT"

    @property
    def unit(self) -> str:
        return _UNITS[self.sourced]

    @property
    def off_level(self) -> float:
        return 0.0

    def reach(self) -> tuple[float, float]:
        return -_LARGEST[self.sourced], _LARGEST[self.sourced]

    def check_beside(self, others: list[Part]) -> None:
        super().check_beside(others)
        self._is_read = any(isinstance(other, Detector) and self.shares_instrument(other) for other in others)

    def check_compliance(self) -> None:
        # Its detector, if there is one, marks such readings as overloads.
        if not self._is_read and self.flag(f":SENS:{self.sensed}:PROT:TRIP?"):
            raise DeviceError(f"{self.label} is held at its compliance, so it does not give the level that was set")

    def configure(self) -> None:
        self.link.write(":ABOR")
        on, source = self.flag(":OUTP?"), f":SOUR:{self.sourced}"
        if on and not self._sources_a_fixed_level():
            self.stop_other_use(0, f"does not source a fixed {self.mode}")
            on = False
        terminals = self.terminals[:4].upper()
        if self.flag(":SYST:RSEN?") != self.four_wire or not self.ask(":ROUT:TERM?").startswith(terminals):
            if on:
                self.stop_other_use(0, "uses other terminals or another kind of sensing")
            on = False
            self.command(f":ROUT:TERM {terminals}", f":SYST:RSEN {self.four_wire:d}")
        self.watch("four_wire", ":SYST:RSEN?", reads=int(self.four_wire))
        self.watch("terminals", ":ROUT:TERM?", reads=f"{terminals}.*")
        if not on:
            # The level of 0 lets any range be chosen, whatever level was left behind.
            self.command(":SENS:RES:MODE MAN", f":SOUR:FUNC {self.sourced}", f"{source}:MODE FIX", f"{source}:LEV 0")
        self.watch("function", ":SOUR:FUNC?", reads=f"{self.sourced}.*")
        self.watch("mode", f"{source}:MODE?", reads="FIX.*")
        self.fix("ohms_mode", ":SENS:RES:MODE", "MAN", reads="MAN.*")
        self.fix("auto_off", ":SOUR:CLE:AUTO", "OFF", reads=0)
        widest, level = np.abs(self.bounds()).max(), self.read_levels()[0]
        if on and (inside := float(np.clip(level, *self.bounds())[0])) != level:
            # The old compliance or protection may be all that holds this level back, so it goes first.
            _log.warning("%s was found outside its limits, at %g", self.label, level)
            self.command(f"{source}:RANG {scpi_number(max(widest, abs(level)))}", self.level_command(1, inside))
        sense = f":SENS:{self.sensed}"
        if self.compliance < _LEAST_COMPLIANCE * self.number(f"{sense}:RANG?"):
            self.command(f"{sense}:RANG {scpi_number(self.compliance)}")
        self.fix("compliance", f"{sense}:PROT", self.compliance, reads=self.compliance)
        if not self._is_read:  # a lower range would act as the compliance
            self.fix("sense_range", f"{sense}:RANG", self.compliance)
        if widest:
            self.fix("source_range", f"{source}:RANG", widest)
        most_v = widest if self.mode == "voltage" else self.compliance
        self.fix("protection_v", ":SOUR:VOLT:PROT", next((step for step in _PROTECTION_V if step >= most_v), 210))

    def _sources_a_fixed_level(self) -> bool:
        # When it measures ohms automatically, it chooses its own source.
        if "RES" in self.ask(":SENS:FUNC?") and self.ask(":SENS:RES:MODE?").startswith("AUTO"):
            return False
        function, mode = self.ask(":SOUR:FUNC?"), self.ask(f":SOUR:{self.sourced}:MODE?")
        return function.startswith(self.sourced) and mode.startswith("FIX")

    def level_command(self, channel: int, level: float) -> str:
        return f":SOUR:{self.sourced}:LEV {scpi_number(level)}"

    def write_blind(self, levels: FloatArray) -> None:
        self.link.send_blind([":ABOR"])  # a burst in progress would hold the level back
        super().write_blind(levels)

    def read_levels(self) -> FloatArray:
        return np.array([self.number(f":SOUR:{self.sourced}:LEV?")])

    def read_enabled(self) -> BoolArray:
        return np.array([self.flag(":OUTP?")])

    def switch(self, index: int, on: bool) -> None:
        # In the off state HIMP, a chip would float instead of being held at 0 V.
        self.command(*([":OUTP ON"] if on else [":OUTP:SMOD NORM"] * (self.mode == "voltage") + [":OUTP OFF"]))


class Keithley2400Detector(_Keithley2400, Detector):
    range: Positive | None = None
    """In the unit that it reads. None: the source's compliance."""
    nplc: Annotated[float, Field(ge=0.01, le=10)] = 0.1
    """The integration time, in cycles of the mains."""
    _source: Keithley2400Source = PrivateAttr()

    def check_beside(self, others: list[Part]) -> None:
        super().check_beside(others)
        sources = [other for other in others if isinstance(other, Keithley2400Source) and self.shares_instrument(other)]
        if not sources:
            raise InputError(
                f"{self.label} measures only while its output is on: "
                "add a [[source]] with the same address, with hold = 0.0 for no bias"
            )
        self._source = sources[0]
        if self.range is not None and self.range > self._source.compliance:
            raise InputError(f"range = {self.range} of {self.label} is above its source's compliance")

    @property
    def unit(self) -> str:
        return _UNITS[self._source.sensed]

    @property
    def integration_s(self) -> float:
        return self.nplc / self.watched_number("line_hz")

    def configure(self) -> None:
        # :CONF and :MEAS? would switch the output on and reset the compliance, so neither is used.
        sensed = self._source.sensed
        self.command(f':SENS:FUNC "{sensed}"', ":FORM:DATA ASC", ":ARM:COUN 1")
        self.command(":ARM:SOUR IMM", ":TRIG:SOUR IMM", ":TRIG:DEL 0", ":SOUR:DEL:AUTO ON")
        self.fix("autozero", ":SYST:AZER", "ON", reads=1)
        self.watch_mains()
        self.fix("nplc", f":SENS:{sensed}:NPLC", self.nplc, reads=self.nplc)
        self.fix("range", f":SENS:{sensed}:RANG", self.range or self._source.compliance)
        self.fix("filter", ":SENS:AVER", "OFF", reads=0)
        self.fix("elements", ":FORM:ELEM", f"{sensed},TIME,STAT")

    def burst(self, most: int) -> Burst:
        # Nothing is heard from it during a burst, so a few seconds' worth keeps Ctrl-C prompt.
        count = min(most, _MEMORY, max(1, int(LONGEST_BURST_S / self.duration_s(1))))
        # Its time stamps have seven digits, so that after three hours they would step by 10 ms.
        self.command(f":TRIG:COUN {count}", ":SYST:TIME:RES")
        if not self.flag(":OUTP?"):
            raise DeviceError(f"{self.label}: its output has gone off. Was it restarted?")
        started_s = now_s()
        reply = self.link.query(":READ?", busy_s=count * self._reading_s, reply_bytes=count * _READING_BYTES)
        values, stamps_s, status = self.numbers(reply, 3 * count).reshape(count, 3).T
        if self.is_serial and len({len(field.lstrip(" +-")) for field in reply.split(",")}) > 1:
            raise self.link.distrust("its numbers differ in length, so the line has lost a byte")
        if not np.all((status >= 0) & (status < 1 << 24) & (status % 1 == 0)):
            raise self.link.distrust("its status words are not 24-bit numbers")
        overloaded = status.astype(np.int64) & _OVERLOAD_BITS != 0
        readings = np.where(overloaded, np.copysign(np.inf, values), self.marked(np.where(overloaded, 0.0, values)))
        if np.any(np.diff(stamps_s) < 0):  # its timer has wrapped around
            return Burst.evenly(readings[:, None], started_s, self.integration_s)
        return Burst(readings[:, None], started_s + (stamps_s - stamps_s[0]))

    @property
    def _reading_s(self) -> float:
        return 3 * self.nplc / 50 + 3e-3  # with auto zero, a reading takes three conversions

    def duration_s(self, repeats: int) -> float:
        bytes_per_s = (self.baud or self.dialect.baud) / 10 if self.is_serial else 1e5
        return repeats * (self._reading_s + _READING_BYTES / bytes_per_s)
