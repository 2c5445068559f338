"""Keysight 33500B waveform generators. Each output is a voltage source behind 50 ohms."""

import math
from collections import defaultdict
from typing import Any, ClassVar

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.emulator.virtual.optics import Waveform
from hwnoise.emulator.virtual.scpi.commands import Call, command, per_channel, setting
from hwnoise.emulator.virtual.scpi.errors import ScpiError
from hwnoise.emulator.virtual.scpi.instrument import ScpiInstrument
from hwnoise.emulator.virtual.scpi.syntax import MAX_PARAMETERS, Parameter
from hwnoise.emulator.virtual.scpi.values import (
    OVERLOAD,
    Choice,
    Flag,
    Kind,
    Real,
    Style,
    Text,
    Whole,
    is_word,
    number,
)

_SOURCE_OHMS = 50.0
_PEAK_V = 10.0
_LEAST_AMPLITUDE_V = 2e-3
_MAX_ARB_POINTS = 1_000_000
_SHAPES = "SINusoid SQUare TRIangle RAMP PULSe PRBS NOISe ARBitrary DC"
_PEAK_TO_PEAK_PER_RMS = {"SIN": math.sqrt(8), "TRI": math.sqrt(12), "RAMP": math.sqrt(12)}
_FREQUENCY = Real(1e-6, 30e6, 1e3, "HZ")
_VOLTS = "[SOURce#:]VOLTage"
_FUNCTION = "[SOURce#:]FUNCtion"
_MODULATIONS = [
    f"[SOURce#:]{mode}:STATe" for mode in ("AM", "FM", "PM", "PWM", "FSKey", "BPSK", "SUM", "SWEep", "BURSt")
]
_SUM, _COMBINE, _GATE = "[SOURce#:]SUM:STATe", "[SOURce#:]COMBine:FEED", "OUTPut#:MODE"


def _divided(ohms: float | None) -> float:
    """The share of the open-circuit voltage that this load gets."""
    return 1.0 if ohms is None or ohms == OVERLOAD else ohms / (ohms + _SOURCE_OHMS)


class VirtualKeysight33500(ScpiInstrument):
    """Levels are kept as open-circuit volts. The load setting only changes how they are read and shown."""

    models = ("33522B", "33512B", "33510B", "33520B")
    identity = "Agilent Technologies,{model},{serial},5.02-1.19-2.00-58-00"
    output_channels = (1, 2)
    suffixes = 2
    style = Style("%+.15E")

    enabled = per_channel("OUTPut#[:STATe]", Flag())
    load_ohms = per_channel("OUTPut#:LOAD", Real(1, 10_000, 50, "OHM"))
    shape = per_channel(_FUNCTION, Choice(_SHAPES))
    frequency_hz = per_channel("[SOURce#:]FREQuency", _FREQUENCY)
    amplitude_unit = per_channel(f"{_VOLTS}:UNIT", Choice("VPP VRMS DBM"))
    limited = per_channel(f"{_VOLTS}:LIMit:STATe", Flag())
    coupled = setting(f"{_VOLTS}:COUPle[:STATe]", Flag())
    arb_name = per_channel(f"{_FUNCTION}:ARBitrary", Text("INT:\\BUILTIN\\EXP_RISE.ARB"))
    byte_order = setting("FORMat:BORDer", Choice("NORMal SWAPped"))
    stored_only: ClassVar[dict[str, Kind[Any]]] = {
        "[SOURce#:]PHASe": Real(-360, 360, 0, "DEG"),
        f"{_FUNCTION}:SQUare:DCYCle": Real(0.01, 99.99, 50),
        f"{_FUNCTION}:RAMP:SYMMetry": Real(0, 100, 100),
        f"{_FUNCTION}:PULSe:PERiod": Real(3.3e-8, 1e6, 1e-3, "S"),
        f"{_FUNCTION}:PULSe:HOLD": Choice("WIDTh DCYCle"),
        f"{_FUNCTION}:PULSe:WIDTh": Real(1.6e-8, 1e6, 1e-4, "S"),
        f"{_FUNCTION}:PULSe:DCYCle": Real(0, 100, 10),
        f"{_FUNCTION}:PULSe:TRANsition[:BOTH]": Real(8.4e-9, 1e-6, 1e-8, "S"),
        f"{_FUNCTION}:ARBitrary:SRATe": Real(1e-6, 250e6, 40e3, "HZ"),
        f"{_FUNCTION}:ARBitrary:FILTer": Choice("STEP NORMal OFF"),
        f"{_FUNCTION}:ARBitrary:ADVance": Choice("SRATe TRIGger"),
        f"{_VOLTS}:RANGe:AUTO": Flag(True, once=True),
        "[SOURce#:]TRACk": Choice("OFF ON INVerted"),
        _COMBINE: Choice("NONE CH1 CH2"),
        "[SOURce#:]BURSt:MODE": Choice("TRIGgered GATed"),
        "[SOURce#:]BURSt:INTernal:PERiod": Real(1e-6, 8000, 0.01, "S"),
        "[SOURce#:]BURSt:NCYCles": Whole(1, 100_000_000, 1),
        **dict.fromkeys(_MODULATIONS, Flag()),
        "OUTPut#:POLarity": Choice("NORMal INVerted"),
        _GATE: Choice("NORMal GATed"),
        "OUTPut:SYNC": Flag(True),
        "OUTPut:TRIGger": Flag(),
        "TRIGger#:SOURce": Choice("IMMediate EXTernal TIMer BUS"),
        "TRIGger#:SLOPe": Choice("POSitive NEGative"),
        "TRIGger#:COUNt": Whole(1, 1_000_000, 1),
        "TRIGger#:DELay": Real(0, 1000, 0, "S"),
        "TRIGger#:TIMer": Real(1e-6, 8000, 1, "S"),
        "OUTPut:SYNC:SOURce": Choice("CH1 CH2"),
        "[SOURce#:]FREQuency:MODE": Choice("CW LIST SWEep FIXed"),
        "[SOURce#:]BURSt:PHASe": Real(-360, 360, 0, "DEG"),
        "[SOURce#:]BURSt:GATE:POLarity": Choice("NORMal INVerted"),
        "DISPlay": Flag(True),
        "DISPlay:TEXT": Text(),
    }

    def reset(self) -> None:
        super().reset()
        self._offset = {1: 0.0, 2: 0.0}
        self._amplitude = {1: 0.2, 2: 0.2}
        self._limits = {n: {"LOW": -_PEAK_V, "HIGH": _PEAK_V} for n in (1, 2)}
        self._waveforms: dict[int, dict[str, FloatArray]] = defaultdict(dict)

    def update_outputs(self) -> None:
        share = _divided(self.conditions.load_ohms)
        for n in (1, 2):
            # Whatever is summed with the function, or fed from the other channel, swings about the offset.
            added = self.stored(_SUM, n) or self.stored(_COMBINE, n) != "NONE"
            swing = self._swing(n) + added * self._amplitude[n] / 2
            gated = self.stored(_GATE, n) == "GAT" and not self.conditions.trigger_signal
            self.outputs[n].apply(
                self._offset[n] * share * (not gated), self.enabled[n], swing * share * (not gated), self._playing(n)
            )

    def _playing(self, n: int) -> Waveform | None:
        points = self._waveforms[n].get(self.arb_name[n])
        if self.shape[n] != "ARB" or points is None or any(self.stored(state, n) for state in _MODULATIONS):
            return None
        inverted = self.stored("OUTPut#:POLarity", n) == "INV"
        return Waveform(-points if inverted else points, 1 / self.stored(f"{_FUNCTION}:ARBitrary:SRATe", n))

    def changed(self, name: str, suffix: int) -> None:
        if name in ("shape", "limited"):
            self._fit_offset(suffix, -221)

    def _swing(self, n: int) -> float:
        return 0.0 if self.shape[n] == "DC" else self._amplitude[n] / 2

    def _window(self, n: int) -> tuple[float, float]:
        return (self._limits[n]["LOW"], self._limits[n]["HIGH"]) if self.limited[n] else (-_PEAK_V, _PEAK_V)

    def _clamped(self, value: float, low: float, high: float, code: int = -222) -> float:
        """An excessive value is not refused: the nearest one that is allowed is applied."""
        if not low - 1e-12 <= value <= high + 1e-12:
            self.report(ScpiError(code))
        return min(max(value, low), high)

    def _fit_offset(self, n: int, code: int) -> None:
        low, high = self._window(n)
        self._amplitude[n] = min(self._amplitude[n], max(high - low, _LEAST_AMPLITUDE_V))
        self._offset[n] = self._clamped(self._offset[n], low + self._swing(n), high - self._swing(n), code)

    def _open_circuit(self, parameter: Parameter, n: int, allowed: Real) -> float:
        named = allowed.named(parameter)
        return number(parameter, "V") / _divided(self.load_ohms[n]) if named is None else named

    def _shown(self, call: Call, allowed: Real, present: float) -> str:
        return self.style.real % (call.asked(allowed, present) * _divided(self.load_ohms[call.suffix]))

    @command("OUTPut#:LOAD", least=1)
    def _set_load(self, call: Call) -> None:
        infinite = is_word(call.parameters[0], "INFinity", "9.9E37", "9.9E+37")
        ohms = OVERLOAD if infinite else call.value(Real(1, 10_000, 50, "OHM"))
        if self.limited[call.suffix] and ohms != self.load_ohms[call.suffix]:
            raise ScpiError(-221)
        self.load_ohms[call.suffix] = ohms

    # Offset.

    def _offsets(self, n: int) -> Real:
        low, high = self._window(n)
        return Real(low + self._swing(n), high - self._swing(n), 0.0)

    @command(f"{_VOLTS}[:LEVel][:IMMediate]:OFFSet", least=1)
    def _set_offset(self, call: Call) -> None:
        self._offset[call.suffix] = self._open_circuit(call.parameters[0], call.suffix, self._offsets(call.suffix))
        self._fit_offset(call.suffix, -222)
        if self.coupled or self.stored("[SOURce#:]TRACk", call.suffix) != "OFF":
            self._offset[3 - call.suffix] = self._offset[call.suffix]
            self._fit_offset(3 - call.suffix, -221)

    @command(f"{_VOLTS}[:LEVel][:IMMediate]:OFFSet?", most=1)
    def _get_offset(self, call: Call) -> str:
        return self._shown(call, self._offsets(call.suffix), self._offset[call.suffix])

    # Amplitude.

    def _amplitudes(self, n: int) -> Real:
        low, high = self._window(n)
        room = high - low if self.shape[n] == "DC" else 2 * min(high - self._offset[n], self._offset[n] - low)
        return Real(_LEAST_AMPLITUDE_V, max(room, _LEAST_AMPLITUDE_V), 0.2)

    def _parse_amplitude(self, parameter: Parameter, n: int) -> float:
        if (named := self._amplitudes(n).named(parameter)) is not None:
            return named
        written = next((unit for unit in ("VPP", "VRMS", "DBM", "V") if str(parameter).upper().endswith(unit)), "")
        value, unit = number(parameter, written), self.amplitude_unit[n] if written in ("", "V") else written
        if unit == "DBM":
            if self.load_ohms[n] == OVERLOAD:
                raise ScpiError(-221)
            value = math.sqrt(1e-3 * self.load_ohms[n] * 10 ** (min(value, 100) / 10))
        crest = 1 if unit == "VPP" else _PEAK_TO_PEAK_PER_RMS.get(self.shape[n], 2)
        return value * crest / _divided(self.load_ohms[n])

    @command(f"{_VOLTS}[:LEVel][:IMMediate][:AMPLitude]", least=1)
    def _set_amplitude(self, call: Call) -> None:
        n, allowed = call.suffix, self._amplitudes(call.suffix)
        self._amplitude[n] = self._clamped(self._parse_amplitude(call.parameters[0], n), allowed.low, allowed.high)

    @command(f"{_VOLTS}[:LEVel][:IMMediate][:AMPLitude]?", most=1)
    def _get_amplitude(self, call: Call) -> str:
        n = call.suffix
        value = float(self._shown(call, self._amplitudes(n), self._amplitude[n]))
        if self.amplitude_unit[n] != "VPP":
            value /= _PEAK_TO_PEAK_PER_RMS.get(self.shape[n], 2)
        if self.amplitude_unit[n] == "DBM":
            value = 10 * math.log10(value**2 / self.load_ohms[n] / 1e-3)
        return self.style.real % value

    # High and low levels, and their limits.

    @command(f"{_VOLTS}:HIGH", f"{_VOLTS}:LOW", least=1)
    def _set_end(self, call: Call) -> None:
        n, (floor, ceiling) = call.suffix, self._window(call.suffix)
        sign = 1 if call.header.endswith("HIGH") else -1
        wanted = self._open_circuit(call.parameters[0], n, Real(floor, ceiling, sign * 0.1))
        end = self._clamped(wanted, floor, ceiling)
        self._amplitude[n] = max(sign * (end - self._offset[n]) + self._amplitude[n] / 2, _LEAST_AMPLITUDE_V)
        self._offset[n] = end - sign * self._amplitude[n] / 2
        self._fit_offset(n, -221)

    @command(f"{_VOLTS}:HIGH?", f"{_VOLTS}:LOW?", most=1)
    def _get_end(self, call: Call) -> str:
        n, sign = call.suffix, 1 if call.header.endswith("HIGH?") else -1
        return self._shown(call, Real(*self._window(n), sign * 0.1), self._offset[n] + sign * self._amplitude[n] / 2)

    @command(f"{_VOLTS}:LIMit:HIGH", f"{_VOLTS}:LIMit:LOW", least=1)
    def _set_limit(self, call: Call) -> None:
        n, end = call.suffix, call.header.rpartition(":")[2]
        limits = self._limits[n]
        allowed = Real(limits["LOW"], _PEAK_V, _PEAK_V) if end == "HIGH" else Real(-_PEAK_V, limits["HIGH"], -_PEAK_V)
        limits[end] = self._clamped(self._open_circuit(call.parameters[0], n, allowed), allowed.low, allowed.high)
        self._fit_offset(n, -221)

    @command(f"{_VOLTS}:LIMit:HIGH?", f"{_VOLTS}:LIMit:LOW?", most=1)
    def _get_limit(self, call: Call) -> str:
        return self._shown(call, Real(-_PEAK_V, _PEAK_V, 0), self._limits[call.suffix][call.header[:-1].split(":")[-1]])

    @command(*(f"[SOURce#:]APPLy:{shape}" for shape in _SHAPES.split()), most=3)
    def _apply(self, call: Call) -> None:
        """Also switches the output on."""
        n, (_, amplitude, offset) = call.suffix, [*call.parameters, "DEF", "DEF", "DEF"][:3]
        self.shape[n] = Choice(_SHAPES).parse(call.header.rpartition(":")[2])
        if self.shape[n] != "DC":
            if self.shape[n] not in ("NOIS", "ARB"):
                self.frequency_hz[n] = call.value(_FREQUENCY)
            self._amplitude[n] = self._clamped(self._parse_amplitude(amplitude, n), _LEAST_AMPLITUDE_V, 2 * _PEAK_V)
        self._offset[n] = self._open_circuit(offset, n, self._offsets(n))
        self._fit_offset(n, -222)
        self.enabled[n] = True
        for state in _MODULATIONS:
            getattr(self, state)[n] = False

    @command("[SOURce#:]APPLy?")
    def _applied(self, call: Call) -> str:
        frequency = self.style.real % self.frequency_hz[call.suffix]
        return f'"{self.shape[call.suffix]} {frequency},{self._get_amplitude(call)},{self._get_offset(call)}"'

    # Arbitrary waveforms.

    @command("[SOURce#:]DATA:ARBitrary", "[SOURce#:]DATA:ARBitrary:DAC", least=2, most=MAX_PARAMETERS)
    def _load_waveform(self, call: Call) -> None:
        name, data, codes = call.value(Text()).upper(), call.parameters[1:], call.header.endswith("DAC")
        if isinstance(data[0], bytes):
            dtype = np.dtype((">" if self.byte_order == "NORM" else "<") + ("i2" if codes else "f4"))
            if len(data) > 1 or len(data[0]) % dtype.itemsize:
                raise ScpiError(-161)
            points = np.frombuffer(data[0], dtype)
        else:
            points = np.array([number(parameter) for parameter in data])
        full_scale, loaded = 32767 if codes else 1, self._waveforms[call.suffix]
        if len(points) < 8 or not np.isfinite(points).all() or points.min() < -full_scale or points.max() > full_scale:
            raise ScpiError(-222)
        if name in loaded:
            raise ScpiError(786, "Specified arb waveform already exists")
        if len(points) + sum(max(len(other), 128) for other in loaded.values()) > _MAX_ARB_POINTS:
            raise ScpiError(781, "Not enough memory to store new arb waveform")
        loaded[name] = points / full_scale

    @command(f"{_FUNCTION}:ARBitrary", least=1)
    def _select_waveform(self, call: Call) -> None:
        name = call.value(Text()).upper()
        if name not in self._waveforms[call.suffix] and not name.startswith("INT:"):
            raise ScpiError(785, "Specified arb waveform does not exist")
        self.arb_name[call.suffix] = name

    @command("[SOURce#:]DATA:VOLatile:CLEar")
    def _clear_waveforms(self, call: Call) -> None:
        self._waveforms[call.suffix].clear()
        self.arb_name.pop(call.suffix, None)

    @command("[SOURce#:]DATA:VOLatile:CATalog?")
    def _catalogue(self, call: Call) -> str:
        return ",".join(Text().show(name, self.style) for name in self._waveforms[call.suffix]) or '""'

    @command("[SOURce#:]DATA:ATTRibute:POINts?", most=1)
    def _waveform_points(self, call: Call) -> str:
        name = call.value(Text(self.arb_name[call.suffix])).upper()
        if name not in self._waveforms[call.suffix]:
            raise ScpiError(785, "Specified arb waveform does not exist")
        return self.style.whole % len(self._waveforms[call.suffix][name])

    @command("[SOURce#:]PHASe:SYNChronize", "DISPlay:TEXT:CLEar", "TRIGger#", "ABORt")
    def _no_effect_on_level(self, call: Call) -> None:
        pass
