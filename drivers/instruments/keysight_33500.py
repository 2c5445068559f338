"""Keysight 33500B waveform generators, as DC sources."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator

from hwnoise.core.arrays import BoolArray, FloatArray
from hwnoise.core.errors import DeviceError, InputError
from hwnoise.drivers.links import Dialect
from hwnoise.drivers.parts import ANY_CASE
from hwnoise.drivers.wired import Channels, ScpiOutputs, scpi_number

_OWN_OHMS, _OPEN_CIRCUIT_V, _HIGH_Z_READS = 50.0, 10.0, 9.9e37


def _load(load: Any) -> Any:
    if load != "high_z" and not (type(load) in (int, float) and 1 <= load <= 10_000):
        raise InputError(f'must be "high_z", or the real load in ohms from 1 to 10000, not {load!r:.40}')
    return load


class Keysight33500(ScpiOutputs):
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
    def _load_word(self) -> str:
        return "INF" if self.load == "high_z" else scpi_number(self.load)

    def configure(self) -> None:
        if self.model[4] in "02":
            # Left on, either would copy one channel's level to the other. Switching them off moves nothing.
            self.command("SOUR1:TRAC OFF", "SOUR2:TRAC OFF", "SOUR1:VOLT:COUP OFF")
        elif 2 in self.channels:
            raise DeviceError(f"{self.label} is a {self.model}, which has one channel")
        ohms = _HIGH_Z_READS if self.load == "high_z" else self.load
        for channel, on, low, high in zip(self.channels, self.read_enabled(), *self.bounds(), strict=True):
            # A new load setting leaves the output as it is, and makes the level read back true.
            if not np.isclose(self.number(f"OUTP{channel}:LOAD?"), ohms):
                self.command(f"OUTP{channel}:LOAD {self._load_word}")
            self.watch(f"load_ohm_{channel}", f"OUTP{channel}:LOAD?", reads=ohms)
            if on and self.ask(f"SOUR{channel}:FUNC?").upper() != "DC":
                # Only APPLy changes the function and the level at once. It also switches on, hence only here.
                level = np.clip(self.number(f"SOUR{channel}:VOLT:OFFS?"), low, high)
                self.command(f"SOUR{channel}:APPL:DC DEF,DEF,{scpi_number(level)}")
            self.fix(f"function_{channel}", f"SOUR{channel}:FUNC", "DC", reads="DC")

    def level_command(self, channel: int, level: float) -> str:
        return f"SOUR{channel}:VOLT:OFFS {scpi_number(level)}"

    def write_blind(self, levels: FloatArray) -> None:
        self.link.send_blind([f"OUTP{channel}:LOAD {self._load_word}" for channel in self.channels])
        super().write_blind(levels)

    def read_levels(self) -> FloatArray:
        return np.array([self.number(f"SOUR{channel}:VOLT:OFFS?") for channel in self.channels])

    def read_enabled(self) -> BoolArray:
        return np.array([self.flag(f"OUTP{channel}?") for channel in self.channels])

    def switch(self, index: int, on: bool) -> None:
        self.command(f"OUTP{self.channels[index]} {'ON' if on else 'OFF'}")
