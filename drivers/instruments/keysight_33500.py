"""Keysight 33500B waveform generators, as sources of levels or of waveforms."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator

from hwnoise.core.arrays import BoolArray, FloatArray
from hwnoise.core.errors import DeviceError, InputError
from hwnoise.drivers.links import Dialect
from hwnoise.drivers.parts import ANY_CASE, Player
from hwnoise.drivers.wired import Channels, ScpiOutputs, scpi_number

_OWN_OHMS, _OPEN_CIRCUIT_V, _HIGH_Z_READS = 50.0, 10.0, 9.9e37
_MODULATIONS = ("AM", "FM", "PM", "PWM", "FSK", "BPSK", "SUM", "SWE", "BURS")
_FULL_CODE = 32_767
_MOST_POINTS = 1_000_000
_FASTEST_UNFILTERED_HZ = 62.5e6


def _load(load: Any) -> Any:
    if load != "high_z" and not (type(load) in (int, float) and 1 <= load <= 10_000):
        raise InputError(f'must be "high_z", or the real load in ohms from 1 to 10000, not {load!r:.40}')
    return load


class Keysight33500(ScpiOutputs, Player):
    driver: ClassVar[str] = "keysight_33500"
    known_channels = range(1, 3)

    channels: Channels
    load: Annotated[Literal["high_z"] | float, BeforeValidator(_load), ANY_CASE]
    """What is connected. Left at the generator's 50 ohms, a high impedance gets twice the level."""

    @property
    def dialect(self) -> Dialect:
        return Dialect(identity=r"^(keysight|agilent)[^,]*,\s*335\d\d[AB]\b")

    @property
    def unit(self) -> str:
        return "V"

    @property
    def off_level(self) -> float:
        return 0.0

    @property
    def level_tolerance(self) -> float:
        return super().level_tolerance + 1e-4

    def reach(self) -> tuple[float, float]:
        # Beyond this the generator would clamp the level and apply it.
        top = _OPEN_CIRCUIT_V if self.load == "high_z" else _OPEN_CIRCUIT_V * self.load / (self.load + _OWN_OHMS)
        return -top, top

    @property
    def _has_two_channels(self) -> bool:
        return self.model[4] in "02"

    @property
    def _load_word(self) -> str:
        return "INF" if self.load == "high_z" else scpi_number(self.load)

    def configure(self) -> None:
        if self._has_two_channels:
            # Left on, each would carry one channel's level to the other.
            self.fix("coupling", "SOUR1:VOLT:COUP", "OFF", reads=0)
            for channel in (1, 2):
                self.fix(f"tracking_{channel}", f"SOUR{channel}:TRAC", "OFF", reads="OFF")
            for channel in self.channels:
                self.fix_if_known(f"combined_{channel}", f"SOUR{channel}:COMB:FEED", "NONE", reads="NONE")
        elif 2 in self.channels:
            raise DeviceError(f"{self.label} is a {self.model}, which has one channel")
        ohms = _HIGH_Z_READS if self.load == "high_z" else self.load
        for channel, on, low, high in zip(self.channels, self.read_enabled(), *self.bounds(), strict=True):
            source, output = f"SOUR{channel}", f"OUTP{channel}"
            # Its own limits would clamp a level and apply it, and they lock the load setting.
            self.fix(f"own_limits_{channel}", f"{source}:VOLT:LIM:STAT", "OFF", reads=0)
            # A new load setting leaves the output as it is, and makes the level read back true.
            if not np.isclose(self.number(f"{output}:LOAD?"), ohms):
                self.command(f"{output}:LOAD {self._load_word}")
            self.watch(f"load_ohm_{channel}", f"{output}:LOAD?", reads=ohms)
            if on and (self.ask(f"{source}:FUNC?").upper() != "DC" or self.ask(f"{output}:MODE?").upper() != "NORM"):
                # Only APPLy changes the function and the level at once. It also switches on, hence only here.
                level = np.clip(self.number(f"{source}:VOLT:OFFS?"), low, high)
                self.command(f"{source}:APPL:DC DEF,DEF,{scpi_number(level)}")
            states = [f"{source}:{kind}:STAT" for kind in _MODULATIONS]
            self.command(*(f"{state} OFF" for state in states))
            self.watch(f"modulation_{channel}", ";:".join(f"{state}?" for state in states), reads="0(;0)*")
            self.fix(f"function_{channel}", f"{source}:FUNC", "DC", reads="DC")
            self.fix(f"gate_{channel}", f"{output}:MODE", "NORM", reads="NORM")
            self.fix(f"polarity_{channel}", f"{output}:POL", "NORM", reads="NORM")
            self.fix(f"autorange_{channel}", f"{source}:VOLT:RANG:AUTO", "ON", reads=1)

    def period_slots(self, slots: int, slot_s: float | None) -> float:
        if slot_s is None or slot_s * _FASTEST_UNFILTERED_HZ < 1 - 1e-9:
            raise InputError(f"{self.label} needs slot_s, of at least {1 / _FASTEST_UNFILTERED_HZ:g}")
        if slots > _MOST_POINTS:
            raise InputError(f"{self.label} holds {_MOST_POINTS} points, but the waveform has {slots}: use fewer slots")
        return slots

    def play(self, levels: FloatArray, slot_s: float | None) -> None:
        assert slot_s is not None
        (channel,), (middle, half) = self.channels, self.swing()
        source, codes = f"SOUR{channel}", np.rint((levels - middle) / half * _FULL_CODE).astype(">i2")
        # Clearing the memory selects a built-in waveform, so the output is a plain level until all is confirmed.
        self.command(f"{source}:FUNC DC", f"{source}:DATA:VOL:CLE", "FORM:BORD NORM")
        self.link.write_block(f"{source}:DATA:ARB:DAC HWNOISE,", codes)
        self.numbers(self.link.query("*OPC?", reply_bytes=codes.nbytes), 1)
        self.command(f"{source}:FUNC:ARB HWNOISE", f"{source}:FUNC:ARB:ADV SRAT", f"{source}:VOLT:UNIT VPP")
        self.command("OUTP:SYNC ON", *[f"OUTP:SYNC:SOUR CH{channel}"] * self._has_two_channels)
        for name, header, value in (
            ("filter", "FUNC:ARB:FILT", "OFF"),  # either filter overshoots at a step
            ("sample_rate_hz", "FUNC:ARB:SRAT", 1 / slot_s),
            ("amplitude_v", "VOLT", 2 * half),
            ("offset_v", "VOLT:OFFS", middle),
            (f"function_{channel}", "FUNC", "ARB"),
        ):
            self.fix_for_now(name, f"{source}:{header}", value)

    def level_command(self, channel: int, level: float) -> str:
        return f"SOUR{channel}:VOLT:OFFS {scpi_number(level)}"

    def write_blind(self, levels: FloatArray) -> None:
        self.link.send_blind([f"OUTP{channel}:LOAD {self._load_word}" for channel in self.channels])
        self.link.send_blind([f"SOUR{channel}:FUNC DC" for channel in self.channels])
        super().write_blind(levels)

    def read_levels(self) -> FloatArray:
        return np.array([self.number(f"SOUR{channel}:VOLT:OFFS?") for channel in self.channels])

    def read_enabled(self) -> BoolArray:
        return np.array([self.flag(f"OUTP{channel}?") for channel in self.channels])

    def switch(self, index: int, on: bool) -> None:
        self.command(f"OUTP{self.channels[index]} {'ON' if on else 'OFF'}")
