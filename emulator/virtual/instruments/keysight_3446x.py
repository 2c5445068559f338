"""Keysight Truevolt multimeters, measuring DC volts."""

from typing import Any, ClassVar

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.emulator.virtual.instrument import Countdown
from hwnoise.emulator.virtual.scpi.commands import Call, Wait, command, commands_of, setting
from hwnoise.emulator.virtual.scpi.errors import ScpiError
from hwnoise.emulator.virtual.scpi.instrument import ScpiInstrument
from hwnoise.emulator.virtual.scpi.values import (
    NO_DATA,
    OVERLOAD,
    Choice,
    Flag,
    Kind,
    Real,
    Text,
    Whole,
    block,
    is_word,
    listing,
    step_up,
)

_MEMORY = {"34465A": 50_000, "34461A": 10_000, "34460A": 1000, "34470A": 50_000}
_RANGE = Real(-1000, 1000, 10, "V", (0.1, 1, 10, 100, 1000))
_BASIC_NPLC = Real(0, 100, 10, steps=(0.02, 0.2, 1, 10, 100))
_FAST_NPLC = Real(0, 100, 10, steps=(0.001, 0.002, 0.006, 0.02, 0.06, 0.2, 1, 10, 100))
_OVER_RANGE = 1.2
_LINE_HZ = 50
_VOLTAGE_OVERLOAD, _TIMING_VIOLATION, _MEMORY_OVERFLOW = 1, 1 << 2, 1 << 14
_MEASURING, _WAITING = 16, 32
_VOLTS = "[SENSe:]VOLTage[:DC]"


class VirtualKeysight3446x(ScpiInstrument):
    models = tuple(_MEMORY)
    identity = "Keysight Technologies,{model},{serial},A.03.01-03.15-03.01-00.52-03-02"
    input_channels = (1,)

    range_v = setting(f"{_VOLTS}:RANGe", _RANGE)
    auto_range = setting(f"{_VOLTS}:RANGe:AUTO", Flag(True, once=True))
    nplc = setting(f"{_VOLTS}:NPLCycles", _FAST_NPLC)
    auto_zero = setting(f"{_VOLTS}:ZERO:AUTO", Flag(True, once=True))
    trigger_source = setting("TRIGger:SOURce", Choice("IMMediate BUS EXTernal"))
    trigger_count = setting("TRIGger:COUNt", Whole(1, 10**9, 1))
    trigger_delay_s = setting("TRIGger:DELay", Real(0, 3600, 0, "S"))
    sample_count = setting("SAMPle:COUNt", Whole(1, 10**9, 1))
    sample_source = setting("SAMPle:SOURce", Choice("IMMediate TIMer"))
    sample_timer_s = setting("SAMPle:TIMer", Real(20e-6, 3600, 1, "S"))
    stored_only: ClassVar[dict[str, Kind[Any]]] = {
        f"{_VOLTS}:IMPedance:AUTO": Flag(),
        f"{_VOLTS}:NULL[:STATe]": Flag(),
        f"{_VOLTS}:APERture:ENABled": Flag(),
        "CALCulate:SMOothing[:STATe]": Flag(),
        "CALCulate:SCALe[:STATe]": Flag(),
        "TRIGger:DELay:AUTO": Flag(True),
        "TRIGger:SLOPe": Choice("NEGative POSitive"),
        "TRIGger:LEVel": Real(-1000, 1000, 0, "V"),
        "SAMPle:COUNt:PRETrigger": Whole(0, 0, 0),
        f"{_VOLTS}:RESolution": Real(0, 1000, 1e-6, "V"),
        "DISPlay[:STATe]": Flag(True),
        "DISPlay:TEXT[:DATA]": Text(),
    }

    def reset(self) -> None:
        super().reset()
        self._binary = self._swapped = False
        self._awaited = Countdown()
        self._erase()

    def _erase(self) -> None:
        self._readings: FloatArray = np.empty(0)
        self._triggers_left, self.questionable, self.operation = 0, 0, Countdown()

    def changed(self, name: str, suffix: int) -> None:
        if name == "range_v":
            self.auto_range = False
        if name in vars(VirtualKeysight3446x):
            self._erase()

    def waits_for_trigger(self) -> bool:
        return self._triggers_left > 0

    @property
    def _digitizes(self) -> bool:
        return self.model in ("34465A", "34470A")

    @property
    def _shortest_interval_s(self) -> float:
        return self.nplc / _LINE_HZ * (2 if self.auto_zero else 1)

    # Configuration.

    @command("CONFigure[:VOLTage][:DC]", most=2)
    def _configure(self, call: Call) -> None:
        automatic = not call.parameters or is_word(call.parameters[0], "AUTO", "DEFault")
        range_v = _RANGE.default if automatic else call.value(_RANGE)
        for name, declared in commands_of(self).settings.items():
            if name in vars(VirtualKeysight3446x):
                setattr(self, name, declared.initial())
        self.range_v, self.auto_range = range_v, automatic
        self._erase()

    @command("CONFigure?")
    def _configuration(self, call: Call) -> str:
        return f'"VOLT {self.range_v:+.8E},{self.range_v * 1e-7:+.8E}"'

    @command("[SENSe:]FUNCtion[:ON]", least=1)
    def _set_function(self, call: Call) -> None:
        Choice("VOLTage VOLTage:DC").parse(call.value(Text()))

    @command("[SENSe:]FUNCtion[:ON]?")
    def _function(self, call: Call) -> str:
        return '"VOLT"'

    @command(f"{_VOLTS}:NPLCycles", f"{_VOLTS}:NPLCycles?", most=1)
    def _integration(self, call: Call) -> str | None:
        kind = _FAST_NPLC if self._digitizes else _BASIC_NPLC
        if call.header.endswith("?"):
            return self.style.real % call.asked(kind, self.nplc)
        if not call.parameters:
            raise ScpiError(-109)
        self.nplc = call.value(kind)
        self._erase()
        return None

    @command(f"{_VOLTS}:APERture?")
    def _aperture(self, call: Call) -> str:
        return self.style.real % (self.nplc / _LINE_HZ)

    @command("SAMPle:SOURce", least=1)
    def _set_sample_source(self, call: Call) -> None:
        self._require_timer()
        self.sample_source = call.value(Choice("IMMediate TIMer"))
        self._erase()

    @command("SAMPle:TIMer", least=1)
    def _set_timer(self, call: Call) -> None:
        self._require_timer()
        shortest = is_word(call.parameters[0], "MINimum")
        self.sample_timer_s = self._shortest_interval_s if shortest else call.value(Real(20e-6, 3600, 1, "S"))
        self._erase()

    @command("SAMPle:TIMer?", most=1)
    def _timer(self, call: Call) -> str:
        self._require_timer()
        return self.style.real % call.asked(Real(self._shortest_interval_s, 3600, 1), self.sample_timer_s)

    def _require_timer(self) -> None:
        if not self._digitizes:
            raise ScpiError(-113)

    @command("SYSTem:LFRequency?")
    def _line_frequency(self, call: Call) -> str:
        return self.style.whole % _LINE_HZ

    @command("ROUTe:TERMinals?")
    def _terminals(self, call: Call) -> str:
        return "FRON"

    @command("*OPC?")
    def _completion(self, call: Call) -> Wait:
        if self.conditions.bursts_take_time:
            self._awaited = self.operation
            return Wait(lambda: self._awaited.over, lambda: "1")
        return self._wait(call)

    @property
    def deaf(self) -> bool:  # type: ignore[override]
        return not self._awaited.over

    @command("FORMat[:DATA]", least=1, most=2)
    def _set_format(self, call: Call) -> None:
        self._binary = call.value(Choice("ASCii REAL")) == "REAL"

    @command("FORMat[:DATA]?")
    def _format(self, call: Call) -> str:
        return "REAL,64" if self._binary else "ASC,9"

    @command("FORMat:BORDer", least=1)
    def _set_byte_order(self, call: Call) -> None:
        self._swapped = call.value(Choice("NORMal SWAPped")) == "SWAP"

    # Measuring.

    @command("INITiate[:IMMediate]")
    def _initiate(self, call: Call) -> None:
        if self._triggers_left:
            raise ScpiError(-213)
        self._erase()
        self._triggers_left = self.trigger_count
        if self.trigger_source == "IMM" or (self.trigger_source == "EXT" and self.conditions.trigger_signal):
            self._take(self.trigger_count)

    @command("*TRG")
    def _bus_trigger(self, call: Call) -> None:
        if self.trigger_source != "BUS" or not self._triggers_left:
            raise ScpiError(-211)
        self._take(1)

    def trigger(self) -> None:
        if self.trigger_source == "EXT" and self._triggers_left:
            self._take(1)

    @command("ABORt")
    def _abort(self, call: Call) -> None:
        self._triggers_left = 0
        self.operation.skip()

    def _take(self, triggers: int) -> None:
        count, memory = triggers * self.sample_count, _MEMORY[self.model]
        volts = self.light.read([1], min(count, memory), "V")[0]
        if self.auto_range:
            self.range_v = step_up(_RANGE.steps, np.abs(volts).max(), _OVER_RANGE)
        overloaded = np.abs(volts) > self.range_v * _OVER_RANGE
        timed = self.sample_source == "TIM"
        self.flag_questionable(
            _VOLTAGE_OVERLOAD * bool(overloaded.any())
            | _TIMING_VIOLATION * (timed and self.sample_timer_s < self._shortest_interval_s * (1 - 1e-6))
            | _MEMORY_OVERFLOW * (len(self._readings) + count > memory)
        )
        volts -= volts[0] * self.stored(f"{_VOLTS}:NULL[:STATe]")
        if self.stored("CALCulate:SCALe[:STATe]"):
            volts = 20 * np.log10(np.abs(volts) + 1e-12)
        if self.stored("CALCulate:SMOothing[:STATe]"):
            volts = np.cumsum(volts) / np.arange(1, len(volts) + 1)
        self._readings = np.append(self._readings, np.where(overloaded, np.copysign(OVERLOAD, volts), volts))[-memory:]
        self._triggers_left -= triggers
        self.operation = Countdown(count * max(self._shortest_interval_s, self.sample_timer_s * timed))

    def _stored(self) -> int:
        """A client that looks into the memory during a burst finds half of it."""
        over = self.operation.over if self.conditions.bursts_take_time else self.operation.poll()
        return len(self._readings) if over else len(self._readings) // 2

    def _encoded(self, readings: FloatArray, always_block: bool = False) -> bytes:
        if self._binary:
            return block(readings.astype("<f8" if self._swapped else ">f8").tobytes())
        text = listing(readings, self.style.real).encode()
        return block(text) if always_block else text

    @command("FETCh?")
    def _fetch(self, call: Call) -> Wait:
        def send() -> bytes:
            self.operation.skip()
            if not len(self._readings):
                raise ScpiError(-230)
            return self._encoded(self._readings)

        return Wait(lambda: not self._triggers_left, send)

    @command("READ?")
    def _read(self, call: Call) -> Wait:
        if self.trigger_source == "BUS":
            raise ScpiError(-214)
        self._initiate(call)
        return self._fetch(call)

    @command("MEASure[:VOLTage][:DC]?", most=2)
    def _measure(self, call: Call) -> Wait:
        self._configure(call)
        return self._read(call)

    @command("DATA:POINts?")
    def _points(self, call: Call) -> str:
        return self.style.whole % self._stored()

    @command("DATA:LAST?")
    def _last(self, call: Call) -> str:
        return f"{self._readings[-1] if len(self._readings) else NO_DATA:+.8E} VDC"

    def _remove(self, count: int) -> FloatArray:
        removed, self._readings = self._readings[:count], self._readings[count:]
        return removed

    @command("R?", most=1)
    def _remove_at_most(self, call: Call) -> bytes:
        most = call.value(Whole(1, 2_000_000, 2_000_000))
        return self._encoded(self._remove(min(most, self._stored())), always_block=True)

    @command("DATA:REMove?", least=1, most=2)
    def _remove_exactly(self, call: Call) -> Wait:
        count = call.value(Whole(1, 2_000_000, 1))

        def send() -> bytes:
            if count > len(self._readings):
                raise ScpiError(-222)
            return self._encoded(self._remove(count))

        waits = len(call.parameters) == 2 and call.value(Choice("WAIT"), 1)
        return Wait(lambda: not (waits and self._triggers_left and count > len(self._readings)), send)

    @command("STATus:OPERation:CONDition?")
    def _operation_condition(self, call: Call) -> str:
        return self.style.whole % (_MEASURING * (not self.operation.poll()) | _WAITING * bool(self._triggers_left))
