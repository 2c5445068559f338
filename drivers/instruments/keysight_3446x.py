"""Keysight Truevolt multimeters, reading DC volts."""

from typing import Annotated, ClassVar

from pydantic import AfterValidator, StrictBool

from hwnoise.core.errors import DeviceError, InputError
from hwnoise.core.settings import Positive
from hwnoise.drivers.links import Dialect
from hwnoise.drivers.parts import LONGEST_BURST_S, Burst, Detector, now_s
from hwnoise.drivers.wired import Channels, Scpi, scpi_number

# A longer burst would overwrite its first readings, and raise no error.
_MEMORY = {"34460A": 1_000, "34461A": 10_000, "34465A": 50_000, "34470A": 50_000}
_TIMED_MODELS = ("34465A", "34470A")
_READING_BYTES = 17


def _one_of(*choices: float) -> AfterValidator:
    def check(value: float) -> float:
        if value not in choices:
            raise InputError(f"must be one of {', '.join(map(str, choices))}, not {value}")
        return value

    return AfterValidator(check)


class Keysight3446x(Scpi, Detector):
    driver: ClassVar[str] = "keysight_3446x"
    known_channels = range(1, 2)

    channels: Channels = (1,)
    range_v: Annotated[float, _one_of(0.1, 1, 10, 100, 1000)] = 10.0
    nplc: Annotated[float, _one_of(0.001, 0.002, 0.006, 0.02, 0.06, 0.2, 1, 10, 100)] = 0.2
    """The integration time, in cycles of the mains."""
    interval_s: Positive | None = None
    """Paces the readings by the meter's timer. None: as fast as it can."""
    high_impedance: StrictBool = False
    """Over 10 GΩ on the ranges up to 10 V, in place of 10 MΩ."""

    @property
    def dialect(self) -> Dialect:
        return Dialect(identity=rf"^(keysight|agilent)[^,]*,\s*({'|'.join(_MEMORY)})\s*,")

    @property
    def unit(self) -> str:
        return "V"

    @property
    def integration_s(self) -> float:
        return self.nplc / self.watched_number("line_hz")

    def configure(self) -> None:
        self.command("ABOR", f"CONF:VOLT:DC {scpi_number(self.range_v)}")
        self.watch("range_v", "SENS:VOLT:DC:RANG?", reads=self.range_v)
        self.watch_mains()
        self.fix("nplc", "SENS:VOLT:DC:NPLC", self.nplc, reads=self.nplc)
        self.fix("autozero", "SENS:VOLT:DC:ZERO:AUTO", "OFF", reads=0)
        self.fix("null", "SENS:VOLT:DC:NULL:STAT", "OFF", reads=0)
        self.fix("high_impedance", "SENS:VOLT:DC:IMP:AUTO", int(self.high_impedance), reads=int(self.high_impedance))
        self.fix("scaling", "CALC:SCAL:STAT", "OFF", reads=0)
        self.fix_if_known("smoothing", "CALC:SMO:STAT", "OFF", reads=0)
        self.fix_if_known("format", "FORM:DATA", "ASC", reads="ASC.*")
        self.watch("terminals", "ROUT:TERM?")
        self.command("TRIG:SOUR IMM", "TRIG:COUN 1", "TRIG:DEL 0")
        if self.interval_s is not None:
            if self.model not in _TIMED_MODELS:
                raise DeviceError(f"{self.label} is a {self.model}, which has no sample timer: leave out interval_s")
            self.fix("pacing", "SAMP:SOUR", "TIM", reads="TIM.*")
            if self.interval_s < (shortest_s := self.number("SAMP:TIM? MIN")):
                raise DeviceError(f"{self.label} needs an interval_s of at least {shortest_s:g} at this nplc")
            self.fix("interval_s", "SAMP:TIM", self.interval_s, reads=self.interval_s)

    def burst(self, most: int) -> Burst:
        count = min(most, _MEMORY[self.model])
        self.command(f"SAMP:COUN {count}")
        started_s = now_s()
        self.link.write("INIT")
        if (busy_s := self.duration_s(count)) <= LONGEST_BURST_S:
            self.numbers(self.link.query("*OPC?", busy_s=2 * busy_s), 1)
        else:  # while *OPC? waits, the meter would not hear ABOR
            self.poll("the burst", lambda: self.number("DATA:POIN?") >= count, 2 * busy_s)
        interval_s = self.interval_s or max(self.integration_s, (now_s() - started_s) / count)
        values = self.numbers(self.link.query("FETC?", reply_bytes=count * _READING_BYTES), count)
        return Burst.evenly(self.marked(values)[:, None], started_s, interval_s)

    def abort(self) -> None:
        self.link.send_blind(["ABOR"])

    def duration_s(self, repeats: int) -> float:
        return repeats * (self.interval_s or self.nplc / 50 + 5e-4) + 0.03
