"""Thorlabs PM100D and PM100USB power meters, with a photodiode head."""

from typing import Any, ClassVar

import numpy as np

from hwnoise.emulator.virtual.instruments.decibels import dbm
from hwnoise.emulator.virtual.scpi.commands import Call, command, setting
from hwnoise.emulator.virtual.scpi.errors import ScpiError
from hwnoise.emulator.virtual.scpi.instrument import ScpiInstrument
from hwnoise.emulator.virtual.scpi.values import NO_DATA, OVERLOAD, Choice, Flag, Kind, Real, Style, Whole, step_up

_RANGES_W = tuple(float(f"5e{power}") for power in range(-9, 1))
_POWER_HEAD, _WAVELENGTH_SETTABLE = 1, 32
_ZERO_SHOTS = 1000


class ThorlabsPm100(ScpiInstrument):
    models = ("PM100D", "PM100USB")
    identity = "Thorlabs,{model},{serial},2.7.0"
    input_channels = (1,)
    style = Style("%.9E", "%d")

    unit = setting("[SENSe:]POWer[:DC]:UNIT", Choice("W DBM"))
    auto_range = setting("[SENSe:]POWer[:DC]:RANGe:AUTO", Flag(True))
    range_w = setting("[SENSe:]POWer[:DC]:RANGe[:UPPer]", Real(0, _RANGES_W[-1], 5e-3, "W", _RANGES_W))
    attenuation_db = setting("[SENSe:]CORRection[:LOSS][:INPut][:MAGNitude]", Real(-60, 60, 0, "DB"))
    relative = setting("[SENSe:]POWer[:DC]:REFerence:STATe", Flag())
    reference_w = setting("[SENSe:]POWer[:DC]:REFerence", Real(0, 1, 1e-4, "W"))
    stored_only: ClassVar[dict[str, Kind[Any]]] = {
        "[SENSe:]CORRection:WAVelength": Real(400, 1800, 1550, "NM"),
        "[SENSe:]CORRection:BEAMdiameter": Real(0.01, 100, 9.5, "MM"),
        "[SENSe:]AVERage[:COUNt]": Whole(1, 32767, 1),
        "INPut[:PDIode]:FILTer[:LPASs][:STATe]": Flag(True),
        "SYSTem:LFRequency": Choice("50 60"),
    }

    def reset(self) -> None:
        super().reset()
        self._last, self._zero_w = NO_DATA, 0.0

    def changed(self, name: str, suffix: int) -> None:
        if name == "range_w":
            self.auto_range = False

    @command("SYSTem:ERRor[:NEXT]?")
    def next_error(self, call: Call) -> str:
        return super().next_error(call) if self.errors else '+0,"No error"'

    @command("SYSTem:SENSor:IDN?")
    def _sensor(self, call: Call) -> str:
        if not self.conditions.sensor_attached:
            return "no sensor,,,0,0,0"
        return f"S122C,{self.serial_number},01-Jan-2025,1,18,{_POWER_HEAD | _WAVELENGTH_SETTABLE}"

    @command("CONFigure[:SCALar][:POWer]", "ABORt")
    def _stay_in_power_mode(self, call: Call) -> None:
        pass

    @command("CONFigure?")
    def _mode(self, call: Call) -> str:
        return "POW"

    @command("INITiate[:IMMediate]", "MEASure[:SCALar][:POWer]")
    def _measure(self, call: Call) -> None:
        if not self.conditions.sensor_attached:
            raise ScpiError(-241)
        watts = float(self.light.read([1], 1, "W")[0, 0])
        if self.auto_range:
            self.range_w = step_up(_RANGES_W, watts)
        shown = (watts - self._zero_w) * 10 ** (self.attenuation_db / 10) - self.relative * self.reference_w
        shown = shown if self.unit == "W" else float(dbm(np.array(shown)))
        self._last = OVERLOAD if abs(watts) > self.range_w else shown

    @command("FETCh?")
    def _repeat_last(self, call: Call) -> str:
        return "INFINITY" if self.conditions.odd_overload and self._last == OVERLOAD else self.style.real % self._last

    @command("READ?", "MEASure[:SCALar][:POWer]?")
    def _read(self, call: Call) -> str:
        self._measure(call)
        return self._repeat_last(call)

    @command("[SENSe:]CORRection:COLLect:ZERO[:INITiate]")
    def _zero(self, call: Call) -> None:
        """Whatever light there is counts as dark from now on."""
        self._zero_w = float(self.light.read([1], _ZERO_SHOTS, "W").mean())

    @command("[SENSe:]CORRection:COLLect:ZERO:STATe?")
    def _zeroing(self, call: Call) -> str:
        return "0"

    @command("[SENSe:]CORRection:COLLect:ZERO:MAGNitude?")
    def _zero_level(self, call: Call) -> str:
        return self.style.real % self._zero_w
