"""The analog side of a Keithley 2400: its source, its compliance and its ranges."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from hwnoise.emulator.virtual.scpi.commands import Call, command, setting
from hwnoise.emulator.virtual.scpi.errors import ScpiError
from hwnoise.emulator.virtual.scpi.instrument import ScpiInstrument
from hwnoise.emulator.virtual.scpi.values import Choice, Flag, Kind, Real, Text, step_up

MEASURED_BITS = {"VOLT": 1 << 11, "CURR": 1 << 12, "RES": 1 << 13}
_HEADROOM = 1.05
_OHMS_TEST_LEVEL = {"VOLT": 21.0, "CURR": 0.1}
_FUNCTION = Choice("VOLTage VOLTage:DC CURRent CURRent:DC RESistance")


def _both(notation: str) -> list[str]:
    return [notation.format(quantity) for quantity in ("VOLTage", "CURRent")]


def each_function(notation: str) -> list[str]:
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


class SourceMeasureUnit(ScpiInstrument):
    enabled = setting("OUTPut#[:STATe]", Flag())
    sourced = setting("SOURce#:FUNCtion[:MODE]", Choice("VOLTage CURRent"))
    auto_off = setting("SOURce#:CLEar:AUTO", Flag())
    remote_sense = setting("SYSTem:RSENse", Flag())
    terminals = setting("ROUTe:TERMinals", Choice("FRONt REAR"))
    most_v = setting("SOURce#:VOLTage:PROTection[:LEVel]", Real(-210, 210, 210, "V"))
    ohms_mode = setting("[SENSe#:]RESistance:MODE", Choice("MANual AUTO"))
    concurrent = setting("[SENSe#:]FUNCtion:CONCurrent", Flag(True))
    stored_only: ClassVar[dict[str, Kind[Any]]] = {
        **dict.fromkeys(_both("SOURce#:{}:MODE"), Choice("FIXed")),
        **dict.fromkeys(_both("[SENSe#:]{}[:DC]:PROTection:RSYNchronize"), Flag()),
        "SOURce#:DELay": Real(0, 999.9999, 0, "S"),
        "SOURce#:DELay:AUTO": Flag(True),
        "OUTPut#:SMODe": Choice("NORMal HIMPedance ZERO GUARd"),
    }

    def reset(self) -> None:
        super().reset()
        volts = (0.2, 2.0, 20.0) if self.model == "2401" else (0.2, 2.0, 20.0, 200.0)
        self._quantities = {
            "VOLT": Quantity("V", volts, 20.0, 20.0, 21.0),
            "CURR": Quantity("A", (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0), 1e-4, 1e-4, 1.05e-4),
        }
        self._measured, self._last_was_held = {"CURR"}, False

    def changed(self, name: str, suffix: int) -> None:
        if name == "concurrent" and not self.concurrent:
            self._measured = {"VOLT"}
        if name in ("remote_sense", "terminals"):
            self.enabled = False

    def _quantity(self, call: Call) -> Quantity:
        return self._quantities["VOLT" if "VOLT" in call.header else "CURR"]

    @property
    def _sensed(self) -> str:
        return "CURR" if self.sourced == "VOLT" else "VOLT"

    def _load_response(self) -> float:
        """The current that the load would draw at the set voltage, or the voltage that it would drop."""
        level, ohms = self._quantities[self.sourced].level, self.conditions.load_ohms
        return 0.0 if ohms is None else level / ohms if self.sourced == "VOLT" else level * ohms

    def _sense_limit(self) -> float:
        sensed = self._quantities[self._sensed]
        fixed = not sensed.sense_auto and self._sensed in self._measured
        return min(sensed.compliance, sensed.sense_range * _HEADROOM if fixed else math.inf)

    def _true_level(self) -> float:
        if self.ohms_mode == "AUTO" and "RES" in self._measured:  # it chooses its own test signal
            return _OHMS_TEST_LEVEL[self.sourced]
        source, response, limit = self._quantities[self.sourced], abs(self._load_response()), self._sense_limit()
        level = source.level * (limit / response if response > limit else 1.0)
        if self.sourced == "CURR":
            return level
        if self.remote_sense and not self.conditions.sense_leads and level:
            # With open sense leads it reads 0 V whatever it puts out, and so drives as hard as it may.
            level = math.copysign(min(source.ranges[-1], limit * (self.conditions.load_ohms or math.inf)), level)
        return math.copysign(min(abs(level), abs(self.most_v)), level)

    def update_outputs(self) -> None:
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
        compliance = abs(call.value(quantity.allowed(21.0 if quantity.unit == "V" else 1.05e-4)))
        if not quantity.sense_auto and compliance < 1e-3 * quantity.sense_range:
            raise ScpiError(822, "Too small for sense range")
        quantity.compliance = compliance
        quantity.sense_range = min(quantity.sense_range, quantity.range_for(quantity.compliance))

    @command(*_both("[SENSe#:]{}[:DC]:PROTection[:LEVel]?"), most=1)
    def _compliance(self, call: Call) -> str:
        return self._shown(call, self._quantity(call).compliance)

    @command(*_both("[SENSe#:]{}[:DC]:PROTection:TRIPped?"))
    def _tripped(self, call: Call) -> str:
        held = self.enabled and abs(self._load_response()) > self._sense_limit()
        return str(int(self._sensed in call.header and (held or self._last_was_held)))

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

    @command("[SENSe#:]FUNCtion[:ON]", "[SENSe#:]FUNCtion:OFF", least=1, most=3)
    def _switch_functions(self, call: Call) -> None:
        named = {_FUNCTION.parse(Text().parse(parameter)).removesuffix(":DC") for parameter in call.parameters}
        if call.header.endswith("OFF"):
            self._measured -= named
        else:
            self._measured = self._measured | named if self.concurrent else named

    @command("[SENSe#:]FUNCtion[:ON]:ALL", "[SENSe#:]FUNCtion:OFF:ALL")
    def _switch_all_functions(self, call: Call) -> None:
        self._measured = set() if "OFF" in call.header else set(MEASURED_BITS)

    @command("[SENSe#:]FUNCtion[:ON]?")
    def _functions(self, call: Call) -> str:
        names = {"VOLT": '"VOLT:DC"', "CURR": '"CURR:DC"', "RES": '"RES"'}
        return ",".join(name for function, name in names.items() if function in self._measured) or '""'
