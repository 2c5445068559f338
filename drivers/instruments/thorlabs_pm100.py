"""Thorlabs PM100D and PM100USB power meters."""

from typing import ClassVar

from pydantic import PositiveInt

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import DeviceError
from hwnoise.core.settings import Positive
from hwnoise.drivers.links import Dialect
from hwnoise.drivers.parts import Burst, Detector
from hwnoise.drivers.wired import Channels, Scpi

_SAMPLE_S = 3e-3
_MEASURES_POWER, _TAKES_WAVELENGTH = 1, 32


class ThorlabsPM100(Scpi, Detector):
    driver: ClassVar[str] = "thorlabs_pm100"
    known_channels = range(1, 2)

    channels: Channels = (1,)
    range_w: Positive = 2e-3
    wavelength_nm: Positive | None = None
    """None keeps the meter's own."""
    averages: PositiveInt = 1

    @property
    def dialect(self) -> Dialect:
        return Dialect(identity=r"^thorlabs\s*,\s*PM100(D|USB)\b")

    @property
    def unit(self) -> str:
        return "W"

    @property
    def integration_s(self) -> float:
        return self.averages * _SAMPLE_S

    def configure(self) -> None:
        sensor = self.ask("SYST:SENS:IDN?")
        flags = int(self.numbers(sensor.rpartition(",")[2], 1)[0])
        if not flags & _MEASURES_POWER:
            raise DeviceError(f"{self.label} has no power sensor attached: it reports {sensor!r}")
        self.watch("sensor", "SYST:SENS:IDN?")
        self.command("CONF:POW")
        self.fix("unit", "SENS:POW:UNIT", "W", reads="W")
        if self.wavelength_nm is not None:
            self.fix("wavelength_nm", "SENS:CORR:WAV", self.wavelength_nm, reads=self.wavelength_nm)
        elif flags & _TAKES_WAVELENGTH:
            self.watch("wavelength_nm", "SENS:CORR:WAV?")
        self.watch("attenuation_db", "SENS:CORR:LOSS:INP:MAGN?")
        self.fix("autorange", "SENS:POW:RANG:AUTO", 0, reads=0)
        self.fix("range_w", "SENS:POW:RANG", self.range_w)
        self.fix("averages", "SENS:AVER:COUN", self.averages, reads=self.averages)

    def burst(self, most: int) -> Burst:
        return Burst.one_by_one(self._reading, most)

    def _reading(self) -> FloatArray:
        # FETC? would repeat the last value, and so fake a noiseless signal.
        return self.marked(self.numbers(self.link.query("READ?", busy_s=2 * self.integration_s), 1))

    def duration_s(self, repeats: int) -> float:
        return repeats * (self.integration_s + 2e-3)
