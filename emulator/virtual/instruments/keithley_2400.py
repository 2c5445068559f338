"""Keithley 2400 and 2401 source-measure units. The light shows in the quantity that is not sourced."""

import math
import re
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.emulator.virtual.framing import Framer
from hwnoise.emulator.virtual.scpi.commands import Call, Wait, command, setting
from hwnoise.emulator.virtual.scpi.errors import ScpiError
from hwnoise.emulator.virtual.scpi.instrument import ScpiInstrument
from hwnoise.emulator.virtual.scpi.values import (
    NO_DATA,
    OVERLOAD,
    Choice,
    Flag,
    Kind,
    Real,
    Style,
    Text,
    Whole,
    listing,
    step_up,
)

_MAX_READINGS = 2500
_HEADROOM = 1.05
_LINE_HZ = 50
_ELEMENTS = ("VOLT", "CURR", "RES", "TIME", "STAT")
_ELEMENT = Choice("VOLTage CURRent RESistance TIME STATus")
_FUNCTION = Choice("VOLTage VOLTage:DC CURRent CURRent:DC RESistance")
_COUNT = Whole(1, _MAX_READINGS, 1)
_OVER_RANGE, _FILTER, _COMPLIANCE, _RANGE_COMPLIANCE = 1, 1 << 1, 1 << 3, 1 << 16
_MEASURED_BITS = {"VOLT": 1 << 11, "CURR": 1 << 12, "RES": 1 << 13}
_SOURCED_BITS = {"VOLT": 1 << 14, "CURR": 1 << 15}
_BUFFER_FULL = 512
_ARM, _TRIGGER = "ARM[:SEQuence#][:LAYer#]", "TRIGger[:SEQuence#]"


def _both(notation: str) -> list[str]:
    return [notation.format(quantity) for quantity in ("VOLTage", "CURRent")]


def _each_function(notation: str) -> list[str]:
    return [notation.format(function) for function in ("VOLTage[:DC]", "CURRent[:DC]", "RESistance")]


@dataclass
class Quantity:
    """Voltage or current, as a source and as a measurement."""

    unit: str
    ranges: tuple[float, ...]
    source_range: float
    sense_range: float
    compliance: float
    level: float = 0.0
    source_auto: bool = True
    sense_auto: bool = True

    def allowed(self, default: float) -> Real:
        return Real(-self.ranges[-1] * _HEADROOM, self.ranges[-1] * _HEADROOM, default, self.unit)

    def range_for(self, value: float) -> float:
        return step_up(self.ranges, value, _HEADROOM)


class Keithley2400(ScpiInstrument):
    models = ("2400", "2401")
    identity = "KEITHLEY INSTRUMENTS INC.,MODEL {model},{serial},C32   Oct  4 2010 14:20:11/A02  /R/J"
    input_channels = output_channels = (1,)
    style = Style("%+.6E", "%d")

    enabled = setting("OUTPut#[:STATe]", Flag())
    sourced = setting("SOURce#:FUNCtion[:MODE]", Choice("VOLTage CURRent"))
    auto_off = setting("SOURce#:CLEar:AUTO", Flag())
    concurrent = setting("[SENSe#:]FUNCtion:CONCurrent", Flag(True))
    filtered = setting("[SENSe#:]AVERage[:STATe]", Flag())
    filter_count = setting("[SENSe#:]AVERage:COUNt", Whole(1, 100, 10))
    arm_count = setting(f"{_ARM}:COUNt", _COUNT)
    arm_source = setting(f"{_ARM}:SOURce", Choice("IMMediate TIMer MANual BUS TLINk"))
    trigger_count = setting(f"{_TRIGGER}:COUNt", _COUNT)
    trigger_source = setting(f"{_TRIGGER}:SOURce", Choice("IMMediate TLINk"))
    trigger_delay_s = setting(f"{_TRIGGER}:DELay", Real(0, 999.9999, 0, "S"))
    byte_order = setting("FORMat:BORDer", Choice("NORMal SWAPped"))
    buffer_size = setting("TRACe:POINts", Whole(1, _MAX_READINGS, 100))
    buffer_control = setting("TRACe:FEED:CONTrol", Choice("NEVer NEXT"))
    statistic = setting("CALCulate3:FORMat", Choice("MEAN SDEViation MAXimum MINimum PKPK"))
    measurement_enable = setting("STATus:MEASurement:ENABle", Whole(0, 65535, 0))
    stored_only: ClassVar[dict[str, Kind[Any]]] = {
        **dict.fromkeys(_both("SOURce#:{}:MODE"), Choice("FIXed")),
        **dict.fromkeys(_both("[SENSe#:]{}[:DC]:PROTection:RSYNchronize"), Flag()),
        "SOURce#:VOLTage:PROTection[:LEVel]": Real(-210, 210, 210, "V"),
        "SOURce#:DELay": Real(0, 999.9999, 0, "S"),
        "SOURce#:DELay:AUTO": Flag(True),
        "OUTPut#:SMODe": Choice("NORMal HIMPedance ZERO GUARd"),
        "[SENSe#:]AVERage:TCONtrol": Choice("REPeat MOVing"),
        "[SENSe#:]RESistance:MODE": Choice("MANual AUTO"),
        "[SENSe#:]RESistance:RANGe[:UPPer]": Real(0, 2.1e8, 2.1e5, "OHM"),
        "[SENSe#:]RESistance:RANGe:AUTO": Flag(True),
        f"{_ARM}:TIMer": Real(0.001, 99999.99, 0.1, "S"),
        f"{_ARM}:OUTPut": Choice("NONE TENTer TEXit"),
        f"{_TRIGGER}:OUTPut": Choice("NONE SOURce DELay SENSe"),
        **{f"{layer}:{line}": Whole(1, 4, 1) for layer in (_ARM, _TRIGGER) for line in ("ILINe", "OLINe")},
        "TRACe:FEED": Choice("SENSe SENSe1"),
        "SYSTem:AZERo[:STATe]": Flag(True, once=True),
        "SYSTem:RSENse": Flag(),
        "SYSTem:LFRequency": Whole(50, 60, _LINE_HZ),
        "SYSTem:LFRequency:AUTO": Flag(),
        "SYSTem:BEEPer:STATe": Flag(True),
        "ROUTe:TERMinals": Choice("FRONt REAR"),
        "DISPlay:ENABle": Flag(True),
    }

    def is_serial(self, address: str) -> bool:
        return bool(re.match(r"ASRL|COM\d|/dev/|\\\\\.\\|socket:|rfc2217:", address, re.IGNORECASE))

    def framer(self) -> Framer:
        return Framer(b"[\r\n]" if self.serial else b"\n")

    def reset(self) -> None:
        super().reset()
        self.abort_byte = b"\x03" if self.serial else None
        volts = (0.2, 2.0, 20.0) if self.model == "2401" else (0.2, 2.0, 20.0, 200.0)
        self._quantities = {
            "VOLT": Quantity("V", volts, 20.0, 20.0, 21.0),
            "CURR": Quantity("A", (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0), 1e-4, 1e-4, 1.05e-4),
        }
        self._measured, self._elements = {"CURR"}, set(_ELEMENTS)
        self._nplc, self._binary, self._clock_s, self._arms_left = 1.0, False, 0.0, 0
        self._readings: FloatArray = np.empty((0, len(_ELEMENTS)))
        self._buffer = self._readings
        self._buffer_filled = False

    def changed(self, name: str, suffix: int) -> None:
        if name == "concurrent" and not self.concurrent:
            self._measured = {"VOLT"}

    def waits_for_trigger(self) -> bool:
        return self._arms_left > 0

    def summary_bits(self) -> int:
        return int(self._buffer_filled and bool(self.measurement_enable & _BUFFER_FULL))

    def _quantity(self, call: Call) -> Quantity:
        return self._quantities["VOLT" if "VOLT" in call.header else "CURR"]

    @property
    def _sensed(self) -> str:
        return "CURR" if self.sourced == "VOLT" else "VOLT"

    # The source.

    def _load_response(self) -> float:
        """The current that the load would draw at the set voltage, or the voltage that it would drop."""
        level, ohms = self._quantities[self.sourced].level, self.conditions.load_ohms
        return 0.0 if ohms is None else level / ohms if self.sourced == "VOLT" else level * ohms

    def _sense_limit(self) -> float:
        sensed = self._quantities[self._sensed]
        fixed = not sensed.sense_auto and self._sensed in self._measured
        return min(sensed.compliance, sensed.sense_range * _HEADROOM if fixed else math.inf)

    def _true_level(self) -> float:
        response, limit = abs(self._load_response()), self._sense_limit()
        return self._quantities[self.sourced].level * (limit / response if response > limit else 1.0)

    def update_outputs(self) -> None:
        self.terminator = self.conditions.serial_terminator.encode() if self.serial else b"\n"
        self.outputs[1].apply(self._true_level(), self.enabled)

    @command(*_both("SOURce#:{}[:LEVel][:IMMediate][:AMPLitude]"), least=1)
    def _set_level(self, call: Call) -> None:
        quantity = self._quantity(call)
        level = call.value(quantity.allowed(0))
        if quantity.source_auto:
            quantity.source_range = quantity.range_for(level)
        elif quantity.range_for(level) > quantity.source_range:
            raise ScpiError(-222)
        quantity.level = level

    @command(*_both("SOURce#:{}[:LEVel][:IMMediate][:AMPLitude]?"), most=1)
    def _level(self, call: Call) -> str:
        return self._shown(call, self._quantity(call).level)

    def _shown(self, call: Call, present: float) -> str:
        return self.style.real % call.asked(self._quantity(call).allowed(present), present)

    @command(*_both("SOURce#:{}:RANGe"), least=1)
    def _set_source_range(self, call: Call) -> None:
        quantity = self._quantity(call)
        quantity.source_range = quantity.range_for(call.value(quantity.allowed(quantity.source_range)))
        quantity.source_auto, most = False, quantity.source_range * _HEADROOM
        quantity.level = min(max(quantity.level, -most), most)

    @command(*_both("SOURce#:{}:RANGe?"), most=1)
    def _source_range(self, call: Call) -> str:
        return self._shown(call, self._quantity(call).source_range * _HEADROOM)

    @command(*_both("SOURce#:{}:RANGe:AUTO"), *_both("[SENSe#:]{}[:DC]:RANGe:AUTO"), least=1)
    def _set_auto_range(self, call: Call) -> None:
        setattr(self._quantity(call), "source_auto" if "SOUR" in call.header else "sense_auto", call.value(Flag()))

    @command(*_both("SOURce#:{}:RANGe:AUTO?"), *_both("[SENSe#:]{}[:DC]:RANGe:AUTO?"))
    def _auto_range(self, call: Call) -> str:
        quantity = self._quantity(call)
        return str(int(quantity.source_auto if "SOUR" in call.header else quantity.sense_auto))

    @command("SOURce#:CLEar[:IMMediate]")
    def _switch_off(self, call: Call) -> None:
        self.enabled = False

    # What is measured, and how.

    @command(*_both("[SENSe#:]{}[:DC]:PROTection[:LEVel]"), least=1)
    def _set_compliance(self, call: Call) -> None:
        quantity = self._quantity(call)
        quantity.compliance = abs(call.value(quantity.allowed(21.0 if quantity.unit == "V" else 1.05e-4)))
        quantity.sense_range = min(quantity.sense_range, quantity.range_for(quantity.compliance))

    @command(*_both("[SENSe#:]{}[:DC]:PROTection[:LEVel]?"), most=1)
    def _compliance(self, call: Call) -> str:
        return self._shown(call, self._quantity(call).compliance)

    @command(*_both("[SENSe#:]{}[:DC]:PROTection:TRIPped?"))
    def _tripped(self, call: Call) -> str:
        held = self.enabled and abs(self._load_response()) > self._sense_limit()
        last = len(self._readings) and int(self._readings[-1, -1]) & _COMPLIANCE
        return str(int(self._sensed in call.header and bool(held or last)))

    @command(*_both("[SENSe#:]{}[:DC]:RANGe[:UPPer]"), least=1)
    def _set_sense_range(self, call: Call) -> None:
        quantity = self._quantity(call)
        wanted = quantity.range_for(call.value(quantity.allowed(quantity.sense_range)))
        quantity.sense_range, quantity.sense_auto = min(wanted, quantity.range_for(quantity.compliance)), False
        if wanted > quantity.sense_range:
            raise ScpiError(824, "Cannot exceed compliance range")

    @command(*_both("[SENSe#:]{}[:DC]:RANGe[:UPPer]?"), most=1)
    def _sense_range(self, call: Call) -> str:
        return self._shown(call, self._quantity(call).sense_range * _HEADROOM)

    @command(*_each_function("[SENSe#:]{}:NPLCycles"), least=1)
    def _set_nplc(self, call: Call) -> None:
        self._nplc = call.value(Real(0.01, 10, 1))

    @command(*_each_function("[SENSe#:]{}:NPLCycles?"), most=1)
    def _get_nplc(self, call: Call) -> str:
        return self.style.real % call.asked(Real(0.01, 10, 1), self._nplc)

    @command("[SENSe#:]FUNCtion[:ON]", "[SENSe#:]FUNCtion:OFF", least=1, most=3)
    def _switch_functions(self, call: Call) -> None:
        named = {_FUNCTION.parse(Text().parse(parameter)).removesuffix(":DC") for parameter in call.parameters}
        if call.header.endswith("OFF"):
            self._measured -= named
        else:
            self._measured = self._measured | named if self.concurrent else named

    @command("[SENSe#:]FUNCtion[:ON]:ALL", "[SENSe#:]FUNCtion:OFF:ALL")
    def _switch_all_functions(self, call: Call) -> None:
        self._measured = set() if "OFF" in call.header else set(_MEASURED_BITS)

    @command("[SENSe#:]FUNCtion[:ON]?")
    def _functions(self, call: Call) -> str:
        names = {"VOLT": '"VOLT:DC"', "CURR": '"CURR:DC"', "RES": '"RES"'}
        return ",".join(name for function, name in names.items() if function in self._measured) or '""'

    @command("FORMat:ELEMents[:SENSe#]", least=1, most=len(_ELEMENTS))
    def _set_elements(self, call: Call) -> None:
        self._elements = {_ELEMENT.parse(parameter) for parameter in call.parameters}

    @command("FORMat:ELEMents[:SENSe#]?")
    def _get_elements(self, call: Call) -> str:
        return ",".join(element for element in _ELEMENTS if element in self._elements)

    @command("FORMat[:DATA]", least=1, most=2)
    def _set_format(self, call: Call) -> None:
        binary = call.value(Choice("ASCii REAL SREal")) != "ASC"
        if binary and self.serial:
            raise ScpiError(701, "ASCII only with RS-232")
        self._binary = binary

    @command("FORMat[:DATA]?")
    def _format(self, call: Call) -> str:
        return "REAL,32" if self._binary else "ASC"

    # Triggering and reading.

    @command(f"{_ARM}:COUNt", f"{_TRIGGER}:COUNt", least=1)
    def _set_count(self, call: Call) -> None:
        count = call.value(_COUNT)
        counts = (count, self.trigger_count) if call.header.startswith("ARM") else (self.arm_count, count)
        if math.prod(counts) > _MAX_READINGS:
            raise ScpiError(-221)
        self.arm_count, self.trigger_count = counts

    @command("INITiate[:IMMediate]")
    def _initiate(self, call: Call) -> None:
        if not (self.enabled or self.auto_off):
            raise ScpiError(803, "Not permitted with OUTPUT off")
        if self._arms_left:
            raise ScpiError(-213)
        self._readings, self._arms_left = self._readings[:0], self.arm_count
        immediate = self.arm_source in ("IMM", "TIM") and self.trigger_source == "IMM"
        if immediate or (self.conditions.trigger_signal and self.arm_source != "BUS"):
            self._take(self.arm_count)

    @command("*TRG")
    def _bus_trigger(self, call: Call) -> None:
        if self.arm_source != "BUS" or not self._arms_left:
            raise ScpiError(-211)
        self._take(1)

    def trigger(self) -> None:
        if self._arms_left and self.arm_source != "BUS":
            self._take(1)

    @command("ABORt", "TRIGger:CLEar")
    def _abort(self, call: Call) -> None:
        self._arms_left = 0

    def _take(self, arms: int) -> None:
        self.outputs[1].apply(self._true_level())
        rows = self._rows(arms * self.trigger_count)
        self.enabled &= not self.auto_off
        self.update_outputs()
        self._readings, self._arms_left = np.vstack([self._readings, rows]), self._arms_left - arms
        if self.buffer_control == "NEXT":
            self._buffer = np.vstack([self._buffer, rows])[: self.buffer_size]
            if len(self._buffer) == self.buffer_size:
                self.buffer_control, self._buffer_filled = "NEV", True

    def _rows(self, count: int) -> FloatArray:
        """Readings as (reading, element)."""
        sensed, limit = self._quantities[self._sensed], self._sense_limit()
        light = self.light.read([1], count, sensed.unit, self.filter_count if self.filtered else 1)[0]
        wanted = light + self._load_response()
        if sensed.sense_auto:
            sensed.sense_range = sensed.range_for(min(np.abs(wanted).max(), limit))
        values = {self.sourced: np.full(count, self._true_level()), self._sensed: np.clip(wanted, -limit, limit)}
        with np.errstate(all="ignore"):
            ohms = values["VOLT"] / values["CURR"]
        values["RES"] = np.where(np.abs(ohms) <= 2.1e8, ohms, OVERLOAD)
        # The instrument can hold back its own load. Light beyond twice the range is more than it can hold.
        overflow = np.abs(light) > 2 * sensed.sense_range
        values[self._sensed][overflow] = OVERLOAD
        for name in values.keys() - self._measured:
            values[name][:] = self._quantities[name].level if name == self.sourced else NO_DATA

        status = _SOURCED_BITS[self.sourced] + sum(_MEASURED_BITS[name] for name in self._measured)
        held = (np.abs(wanted) > limit) * (_COMPLIANCE if limit == sensed.compliance else _RANGE_COMPLIANCE)
        values["STAT"] = status + _FILTER * self.filtered + held + _OVER_RANGE * overflow.astype(float)
        values["TIME"] = self._clock_s + np.arange(1, count + 1) * (self._nplc / _LINE_HZ + self.trigger_delay_s)
        self._clock_s = values["TIME"][-1]
        return np.column_stack([values[element] for element in _ELEMENTS])

    def _encoded(self, rows: FloatArray) -> str | bytes:
        if not len(rows):
            raise ScpiError(-230)
        chosen = rows[:, [element in self._elements for element in _ELEMENTS]]
        if self._binary:
            return b"#0" + chosen.astype(">f4" if self.byte_order == "NORM" else "<f4").tobytes()
        return listing(chosen, self.style.real)

    @command("FETCh?")
    def _fetch(self, call: Call) -> Wait:
        return Wait(lambda: not self._arms_left, lambda: self._encoded(self._readings))

    @command("READ?")
    def _read(self, call: Call) -> Wait:
        self._initiate(call)
        return self._fetch(call)

    @command(*_each_function("CONFigure:{}"))
    def _configure(self, call: Call) -> None:
        """Switches the output on, and puts the function's settings back to their defaults."""
        if function := next((name for name in _MEASURED_BITS if name in call.header), None):
            self._measured = self._measured | {function} if self.concurrent else {function}
            self._nplc, self.filtered = 1.0, False
            if function in self._quantities:
                self._quantities[function].sense_auto = True
        self.arm_count = self.trigger_count = 1
        self.arm_source = self.trigger_source = "IMM"
        self.enabled, self._arms_left, self.trigger_delay_s = True, 0, 0.0

    @command("MEASure?", *_each_function("MEASure:{}?"))
    def _measure(self, call: Call) -> Wait:
        self._configure(call)
        return self._read(call)

    @command("SYSTem:TIME:RESet")
    def _reset_clock(self, call: Call) -> None:
        self._clock_s = 0.0

    # The buffer.

    @command("TRACe:CLEar")
    def _clear_buffer(self, call: Call) -> None:
        self._buffer, self._buffer_filled = self._buffer[:0], False

    @command("TRACe:POINts:ACTual?")
    def _buffered(self, call: Call) -> str:
        return str(len(self._buffer))

    @command("TRACe:DATA?")
    def _buffer_data(self, call: Call) -> str | bytes:
        return self._encoded(self._buffer)

    @command("CALCulate3:DATA?")
    def _buffer_statistic(self, call: Call) -> str:
        if len(self._buffer) < 2:
            raise ScpiError(-230)
        data = self._buffer[:, :3]
        results = {"MEAN": data.mean(0), "SDEV": data.std(0, ddof=1), "MAX": data.max(0), "MIN": data.min(0)}
        result = results.get(self.statistic, np.ptp(data, axis=0))
        return listing(np.where(data.max(0) >= OVERLOAD, NO_DATA, result), self.style.real)

    @command("STATus:MEASurement[:EVENt]?")
    def _measurement_events(self, call: Call) -> str:
        filled, self._buffer_filled = self._buffer_filled, False
        return str(_BUFFER_FULL * filled)
