"""Thorlabs PM100D and PM100USB power meters."""

import re
from typing import ClassVar

import numpy as np
from pydantic import PositiveInt, PrivateAttr, StrictBool

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import DeviceError
from hwnoise.core.settings import Positive
from hwnoise.drivers.links import Dialect
from hwnoise.drivers.parts import Burst, Detector, now_s
from hwnoise.drivers.wired import Channels, Scpi

_SAMPLE_S, _FAST_SAMPLE_S = 3e-3, 1 / 3000  # it depends on the model
_TIMED_AVERAGES = 100
_LOW_PASS_HZ = 15.0
_PHOTODIODE = 1
_MEASURES_POWER, _TAKES_WAVELENGTH = 1, 32


class ThorlabsPM100(Scpi, Detector):
    driver: ClassVar[str] = "thorlabs_pm100"
    known_channels = range(1, 2)

    channels: Channels = (1,)
    range_w: Positive = 2e-3
    wavelength_nm: Positive | None = None
    """None keeps the meter's own."""
    averages: PositiveInt = 1
    low_pass: StrictBool = False
    """The input filter of a photodiode head, which passes about 15 Hz."""
    attenuation_db: float = 0.0
    """Of a filter before the head. The meter raises its readings by it."""
    _sample_s: float | None = PrivateAttr(None)

    @property
    def dialect(self) -> Dialect:
        return Dialect(identity=r"^thorlabs\s*,\s*PM100(D|USB)\b")

    @property
    def unit(self) -> str:
        return "W"

    @property
    def integration_s(self) -> float:
        return self.averages * (self._sample_s or _SAMPLE_S)

    @property
    def own_bandwidth_hz(self) -> float:
        return min(0.5 / self.integration_s, _LOW_PASS_HZ if self.low_pass else np.inf)

    def configure(self) -> None:
        sensor = self.ask("SYST:SENS:IDN?")
        kind, _, flags = map(int, self.numbers(",".join(sensor.split(",")[-3:]), 3))
        if not flags & _MEASURES_POWER:
            raise DeviceError(f"{self.label} has no power sensor attached: it reports {sensor!r}")
        self.watch("sensor", "SYST:SENS:IDN?")
        self.command("CONF:POW")
        self.fix("unit", "SENS:POW:UNIT", "W", reads="W")
        if self.wavelength_nm is not None:
            self.fix("wavelength_nm", "SENS:CORR:WAV", self.wavelength_nm, reads=self.wavelength_nm)
        elif flags & _TAKES_WAVELENGTH:
            self.watch("wavelength_nm", "SENS:CORR:WAV?")
        self.fix("attenuation_db", "SENS:CORR:LOSS:INP:MAGN", self.attenuation_db, reads=self.attenuation_db)
        self.fix("relative", "SENS:POW:REF:STAT", 0, reads=0)
        self.watch("zero", "SENS:CORR:COLL:ZERO:MAGN?")
        if kind == _PHOTODIODE:
            self.fix("low_pass", "INP:PDI:FILT:LPAS:STAT", int(self.low_pass), reads=int(self.low_pass))
        elif self.low_pass:
            raise DeviceError(f"{self.label} has no photodiode head, and so no such filter: leave out low_pass")
        else:  # it would extrapolate a thermal head's readings, and add noise
            self.fix_if_known("accelerator", "INP:THER:ACC:STAT", 0, reads=0)
        self.fix("autorange", "SENS:POW:RANG:AUTO", 0, reads=0)
        self.fix("range_w", "SENS:POW:RANG", self.range_w)
        self._sample_s = self._sample_s or self._timed_sample_s()
        self.fix("averages", "SENS:AVER:COUN", self.averages, reads=self.averages)

    def _timed_sample_s(self) -> float:
        """No query tells which of the two rates it has, but they are nine times apart. A delay only adds time."""
        self.command(f"SENS:AVER:COUN {_TIMED_AVERAGES}")
        for _ in range(3):
            started_s = now_s()
            self.link.query("READ?", busy_s=2 * _TIMED_AVERAGES * _SAMPLE_S)
            if now_s() - started_s < 0.8 * _TIMED_AVERAGES * _SAMPLE_S:
                return _FAST_SAMPLE_S
        return _SAMPLE_S

    def burst(self, most: int) -> Burst:
        return Burst.one_by_one(self._reading, most)

    def _reading(self) -> FloatArray:
        # FETC? would repeat the last value, and so fake a noiseless signal.
        reply = self.link.query("READ?", busy_s=2 * self.averages * _SAMPLE_S)
        if re.fullmatch("[-+]?INF(INITY)?", reply, re.IGNORECASE):
            return np.array([float(reply)])
        return self.marked(self.numbers(reply, 1))

    def duration_s(self, repeats: int) -> float:
        return repeats * (self.integration_s + 2e-3)
