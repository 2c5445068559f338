"""Keithley 2400 and 2401 source-measure units. The light shows in the quantity that is not sourced."""

import math
import re
from typing import Any, ClassVar

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.emulator.virtual.framing import Framer
from hwnoise.emulator.virtual.instruments.source_measure_unit import MEASURED_BITS, SourceMeasureUnit, each_function
from hwnoise.emulator.virtual.scpi.commands import Call, Wait, command, setting
from hwnoise.emulator.virtual.scpi.errors import ScpiError
from hwnoise.emulator.virtual.scpi.values import (
    NO_DATA,
    OVERLOAD,
    Choice,
    Flag,
    Kind,
    Real,
    Style,
    Whole,
    listing,
)

_MAX_READINGS = 2500
_LINE_HZ = 50
_ELEMENTS = ("VOLT", "CURR", "RES", "TIME", "STAT")
_ELEMENT = Choice("VOLTage CURRent RESistance TIME STATus")
_COUNT = Whole(1, _MAX_READINGS, 1)
_OVER_RANGE, _FILTER, _COMPLIANCE, _RANGE_COMPLIANCE = 1, 1 << 1, 1 << 3, 1 << 16
_SOURCED_BITS = {"VOLT": 1 << 14, "CURR": 1 << 15}
_BUFFER_FULL = 512
_ARM, _TRIGGER = "ARM[:SEQuence#][:LAYer#]", "TRIGger[:SEQuence#]"


class Keithley2400(SourceMeasureUnit):
    models = ("2400", "2401")
    identity = "KEITHLEY INSTRUMENTS INC.,MODEL {model},{serial},C32   Oct  4 2010 14:20:11/A02  /R/J"
    input_channels = output_channels = (1,)
    style = Style("%+.6E", "%d")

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
        "[SENSe#:]AVERage:TCONtrol": Choice("REPeat MOVing"),
        "[SENSe#:]RESistance:RANGe[:UPPer]": Real(0, 2.1e8, 2.1e5, "OHM"),
        "[SENSe#:]RESistance:RANGe:AUTO": Flag(True),
        f"{_ARM}:TIMer": Real(0.001, 99999.99, 0.1, "S"),
        f"{_ARM}:OUTPut": Choice("NONE TENTer TEXit"),
        f"{_TRIGGER}:OUTPut": Choice("NONE SOURce DELay SENSe"),
        **{f"{layer}:{line}": Whole(1, 4, 1) for layer in (_ARM, _TRIGGER) for line in ("ILINe", "OLINe")},
        "TRACe:FEED": Choice("SENSe SENSe1"),
        "SYSTem:AZERo[:STATe]": Flag(True, once=True),
        "SYSTem:LFRequency": Choice("50 60"),
        "SYSTem:LFRequency:AUTO": Flag(),
        "SYSTem:BEEPer:STATe": Flag(True),
        "DISPlay:ENABle": Flag(True),
    }

    def is_serial(self, address: str) -> bool:
        return bool(re.match(r"ASRL|COM\d|/dev/|\\\\\.\\|socket:|rfc2217:", address, re.IGNORECASE))

    def framer(self) -> Framer:
        return Framer(b"[\r\n]" if self.serial else b"\n")

    def reset(self) -> None:
        super().reset()
        self.abort_byte = b"\x03" if self.serial else None
        self._elements = set(_ELEMENTS)
        self._nplc, self._binary, self._clock_s, self._arms_left = 1.0, False, 0.0, 0
        self._readings: FloatArray = np.empty((0, len(_ELEMENTS)))
        self._buffer = self._readings
        self._buffer_filled = self._clock_was_reset = False

    def update_outputs(self) -> None:
        self.terminator = self.conditions.serial_terminator.encode() if self.serial else b"\n"
        super().update_outputs()

    def waits_for_trigger(self) -> bool:
        return self._arms_left > 0

    def summary_bits(self) -> int:
        return int(self._buffer_filled and bool(self.measurement_enable & _BUFFER_FULL))

    @command(*each_function("[SENSe#:]{}:NPLCycles"), least=1)
    def _set_nplc(self, call: Call) -> None:
        self._nplc = call.value(Real(0.01, 10, 1))

    @command(*each_function("[SENSe#:]{}:NPLCycles?"), most=1)
    def _get_nplc(self, call: Call) -> str:
        return self.style.real % call.asked(Real(0.01, 10, 1), self._nplc)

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
        self._last_was_held = bool(int(rows[-1, -1]) & _COMPLIANCE)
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
        values[self._sensed][overflow] = NO_DATA if self.conditions.odd_overload else OVERLOAD
        for name in values.keys() - self._measured:
            values[name][:] = self._quantities[name].level if name == self.sourced else NO_DATA

        status = _SOURCED_BITS[self.sourced] + sum(MEASURED_BITS[name] for name in self._measured)
        held = (np.abs(wanted) > limit) * (_COMPLIANCE if limit == sensed.compliance else _RANGE_COMPLIANCE)
        values["STAT"] = status + _FILTER * self.filtered + held + _OVER_RANGE * overflow.astype(float)
        values["TIME"] = self._clock_s + np.arange(1, count + 1) * (self._nplc / _LINE_HZ + self.trigger_delay_s)
        self._clock_s = values["TIME"][-1]
        values["TIME"] += self.conditions.uptime_s * (not self._clock_was_reset)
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

    @command(*each_function("CONFigure:{}"))
    def _configure(self, call: Call) -> None:
        """Switches the output on, and puts the function's settings back to their defaults."""
        if function := next((name for name in MEASURED_BITS if name in call.header), None):
            self._measured = self._measured | {function} if self.concurrent else {function}
            self._nplc, self.filtered = 1.0, False
            if function in self._quantities:
                self._quantities[function].sense_auto = True
        self.arm_count = self.trigger_count = 1
        self.arm_source = self.trigger_source = "IMM"
        self.enabled, self._arms_left, self.trigger_delay_s = True, 0, 0.0

    @command("MEASure?", *each_function("MEASure:{}?"))
    def _measure(self, call: Call) -> Wait:
        self._configure(call)
        return self._read(call)

    @command("SYSTem:TIME:RESet")
    def _reset_clock(self, call: Call) -> None:
        self._clock_s, self._clock_was_reset = 0.0, True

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
