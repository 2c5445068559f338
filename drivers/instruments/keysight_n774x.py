"""Keysight N7744 and N7745 multiport power meters."""

from functools import partial
from typing import ClassVar, Literal

import numpy as np

from hwnoise.core.errors import DeviceError
from hwnoise.core.settings import Positive
from hwnoise.drivers.links import Dialect
from hwnoise.drivers.parts import Burst, Detector, mark_overloads, now_s
from hwnoise.drivers.wired import Channels, Scpi, scpi_number

_MEMORY = 1_000_000


class KeysightN774x(Scpi, Detector):
    driver: ClassVar[str] = "keysight_n774x"
    known_channels = range(1, 9)
    # An ignored restart, and two remarks on data that is over or under range.
    harmless_errors = (-213, -231, -261)

    channels: Channels
    range_dbm: Literal[10, 0, -10, -20, -30] = 0
    wavelength_nm: Positive | None = None
    """None keeps the meter's own."""
    averaging_s: Positive = 1e-4

    @property
    def dialect(self) -> Dialect:
        return Dialect(identity=r"^(keysight|agilent)[^,]*,\s*N774[45][AC]\b")

    @property
    def unit(self) -> str:
        return "W"

    @property
    def reads_at_once(self) -> bool:
        return True

    @property
    def integration_s(self) -> float:
        return self.averaging_s

    @property
    def _ports(self) -> range:
        return range(1, 5 if self.model.startswith("N7744") else 9)

    def configure(self) -> None:
        if max(self.channels) not in self._ports:
            raise DeviceError(f"{self.label} is an {self.model}, which has no port {max(self.channels)}")
        self._stop(self._ports)
        for port in self.channels:
            power = f":SENS{port}:POW"
            self.fix(f"unit_{port}", f"{power}:UNIT", 1, reads=1)
            if self.wavelength_nm is None:
                self.watch(f"wavelength_m_{port}", f"{power}:WAV?")
            else:
                wavelength = f"{scpi_number(self.wavelength_nm)}NM"
                self.fix(f"wavelength_m_{port}", f"{power}:WAV", wavelength, reads=self.wavelength_nm * 1e-9)
            self.fix_if_known(f"relative_{port}", f"{power}:REF:STAT", 0, reads=0)
            self.fix_if_known(f"offset_db_{port}", f":SENS{port}:CORR", 0, reads=0)
            self.fix(f"autorange_{port}", f"{power}:RANG:AUTO", 0, reads=0)
            self.fix(f"range_dbm_{port}", f"{power}:RANG", f"{self.range_dbm}DBM", reads=self.range_dbm)
            self.fix(f"auto_gain_{port}", f"{power}:GAIN:AUTO", 0, reads=0)
            self.fix(f"trigger_{port}", f":TRIG{port}:INP", "CME", reads="CME.*")
        self.command(":TRIG:CONF DEF")

    def burst(self, most: int) -> Burst:
        count = min(most, _MEMORY)
        self.command(*(f":SENS{port}:FUNC:PAR:LOGG {count},{scpi_number(self.averaging_s)}" for port in self.channels))
        points, averaging_s = self.numbers(self.ask(f":SENS{self.channels[0]}:FUNC:PAR:LOGG?"), 2)
        if points != count or not np.isclose(averaging_s, self.averaging_s, rtol=1e-3, atol=0):
            raise DeviceError(f"{self.label} logs {points:g} points of {averaging_s:g} s: set averaging_s to that")
        self.command(*(f":SENS{port}:FUNC:STAT LOGG,STAR" for port in self.channels))
        # All ports are armed before the one trigger that starts them together.
        started_s = now_s()
        self.link.write(":TRIG 1")
        columns = []
        for port in self.channels:
            self.poll("logging", partial(self._is_complete, port), 1.5 * count * self.averaging_s)
            columns.append(self.link.query_block(f":SENS{port}:FUNC:RES?", "<f4", count))
            if len(columns[-1]) != count or np.isnan(columns[-1]).any():
                raise self.link.distrust(f"port {port} sent {np.sum(~np.isnan(columns[-1]))} of {count} readings")
        self._stop(self.channels)
        # A range reads up to twice its nominal power. How a log marks an overload is not documented.
        full_scale_w = 0.999 * 2e-3 * 10 ** (self.range_dbm / 10)
        readings = mark_overloads(np.stack(columns, axis=1, dtype=np.float64), -full_scale_w, full_scale_w)
        return Burst.evenly(readings, started_s, self.averaging_s)

    def release(self) -> None:
        for port in self.channels:
            self.command(f":TRIG{port}:INP IGN", f":INIT{port}:CONT ON")

    def duration_s(self, repeats: int) -> float:
        return repeats * (self.averaging_s + 4e-6 * self.width) + 0.05 * self.width

    def _stop(self, ports: range | tuple[int, ...]) -> None:
        self.command(*(f":SENS{port}:FUNC:STAT LOGG,STOP" for port in ports))

    def _is_complete(self, port: int) -> bool:
        state = self.ask(f":SENS{port}:FUNC:STAT?").upper().replace(" ", "")
        if state not in ("LOGGING_STABILITY,COMPLETE", "LOGGING_STABILITY,PROGRESS"):
            raise self.link.distrust(f"port {port} is not logging: its state is {state!r:.50}")
        return state.endswith("COMPLETE")
