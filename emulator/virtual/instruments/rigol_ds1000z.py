"""Rigol DS1000Z oscilloscopes."""

from typing import Any, ClassVar

import numpy as np

from hwnoise.emulator.virtual.instrument import Countdown
from hwnoise.emulator.virtual.instruments.oscilloscope import CHANNELS, Trace, VirtualOscilloscope
from hwnoise.emulator.virtual.scpi.commands import Call, command, per_channel, setting
from hwnoise.emulator.virtual.scpi.errors import ScpiError
from hwnoise.emulator.virtual.scpi.values import Choice, Flag, Kind, Real, Style, Whole, block, is_word, listing, number

_DEPTHS = (12_000, 120_000, 1_200_000, 12_000_000, 24_000_000)
_TIME_SCALES_S = tuple(float(f"{digit}e{power}") for power in range(-9, 2) for digit in (1, 2, 5))[2:]
_CHUNK_POINTS = {"BYTE": 250_000, "WORD": 125_000, "ASC": 15_625}
_SCREEN_POINTS = 1200
_DIVISIONS = 12
_ARMING_S = 0.05


class RigolDs1000z(VirtualOscilloscope):
    models = ("DS1054Z", "DS1074Z", "DS1104Z", "DS1104Z Plus")
    identity = "RIGOL TECHNOLOGIES,{model},{serial},00.04.04.SP4"
    style = Style("%.6e", "%d")
    middle_code, lowest_code = 127, 0

    probe = per_channel("CHANnel#:PROBe", Real(0.01, 1000, 10))
    scale_v = per_channel("CHANnel#:SCALe", Real(1e-3, 100, 1, "V"))
    averages = setting("ACQuire:AVERages", Whole(2, 1024, 2))
    sweep = setting("TRIGger:SWEep", Choice("AUTO NORMal SINGle"))
    time_scale_s = setting("TIMebase[:MAIN]:SCALe", Real(5e-9, 50, 1e-6, "S", _TIME_SCALES_S))
    time_offset_s = setting("TIMebase[:MAIN]:OFFSet", Real(-500, 500, 0, "S"))
    mode = setting("WAVeform:MODE", Choice("NORMal MAXimum RAW"))
    data_format = setting("WAVeform:FORMat", Choice("BYTE WORD ASCii"))
    first = setting("WAVeform:STARt", Whole(1, _DEPTHS[-1], 1))
    last = setting("WAVeform:STOP", Whole(1, _DEPTHS[-1], _SCREEN_POINTS))
    stored_only: ClassVar[dict[str, Kind[Any]]] = {
        "CHANnel#:BWLimit": Choice("OFF 20M"),
        "TIMebase:MODE": Choice("MAIN XY ROLL"),
        "TIMebase:DELay:ENABle": Flag(),
        "WAVeform:POINts": Whole(1, _DEPTHS[-1], _SCREEN_POINTS),
        "TRIGger:COUPling": Choice("DC AC LFReject HFReject"),
    }

    def reset(self) -> None:
        super().reset()
        self._total_depth: int | None = None
        self._status_while_arming = "STOP"
        self._shown_scale_s = self.time_scale_s

    def changed(self, name: str, suffix: int) -> None:
        if name == "sweep" and self.sweep == "SING":
            self._arm()

    @property
    def _sharers(self) -> int:
        """Into how many parts the displayed channels split the memory and the sample rate."""
        return (1, 1, 2, 4, 4)[sum(self.displayed[channel] for channel in CHANNELS)]

    def record_shape(self) -> tuple[int, float]:
        points = (self._total_depth or _DEPTHS[0]) // self._sharers
        return points, max(_DIVISIONS * self.time_scale_s / points, self._sharers * 1e-9)

    def centre_v(self, channel: int) -> float:
        """The offset moves the trace up, by a whole number of codes."""
        return -round(self.offset_v[channel] / self.step_v(channel)) * self.step_v(channel)

    @command("ACQuire:MDEPth", least=1)
    def _set_depth(self, call: Call) -> None:
        total = None if is_word(call.parameters[0], "AUTO") else round(number(call.parameters[0])) * self._sharers
        if total not in (None, *_DEPTHS):
            raise ScpiError(-222)
        if not self.running:
            raise ScpiError(-221)
        self._total_depth, self._shown_scale_s = total, self.time_scale_s

    @command("TIMebase[:MAIN]:SCALe?")
    def _time_scale(self, call: Call) -> str:
        """With a fixed depth, it shows its old value until the depth is written again."""
        return self.style.real % (self._shown_scale_s if self._total_depth else self.time_scale_s)

    @command("ACQuire:MDEPth?")
    def _depth(self, call: Call) -> str:
        return str(self.record_shape()[0]) if self._total_depth else "AUTO"

    @command("ACQuire:SRATe?")
    def _sample_rate(self, call: Call) -> str:
        return self.style.real % (1 / self.record_shape()[1])

    @command("CLEar")
    def _clear(self, call: Call) -> None:
        self.memory = {}

    # Triggering. Until it is armed the scope shows its old status, and misses a forced trigger.

    @command("SINGle")
    def _single(self, call: Call) -> None:
        self._arm()

    def _arm(self) -> None:
        self._status_while_arming = "RUN" if self.running else "STOP"
        self.running = self.armed = True
        self.operation = Countdown(_ARMING_S)

    def _take_own_trigger(self) -> None:
        if self.armed and self.gets_triggers:
            self.trigger()

    @command("TFORce")
    def _force(self, call: Call) -> None:
        self.trigger()

    def trigger(self) -> None:
        if not self.armed or self.operation.over:
            super().trigger()

    @command("TRIGger:STATus?")
    def _status(self, call: Call) -> str:
        if self.armed and not self.operation.poll():
            return self._status_while_arming
        self._take_own_trigger()
        if not self.free_running:
            return "WAIT" if self.running else "STOP"
        return "TD" if self.gets_triggers else "AUTO"

    # Reading the memory.

    @property
    def _reads_screen(self) -> bool:
        return self.mode == "NORM" or (self.mode == "MAX" and self.running)

    def _trace(self) -> Trace | None:
        self._take_own_trigger()
        trace = self.memory.get(self.source_channel)
        if trace is None or not self._reads_screen:
            return trace
        picked = np.arange(_SCREEN_POINTS) * len(trace.codes) // _SCREEN_POINTS
        return trace._replace(codes=trace.codes[picked], interval_s=_DIVISIONS * self.time_scale_s / _SCREEN_POINTS)

    def preamble_fields(self) -> dict[str, str]:
        channel, real = self.source_channel, self.style.real
        if (trace := self._trace()) is None or self.free_running:
            on_screen = _SCREEN_POINTS, _DIVISIONS * self.time_scale_s / _SCREEN_POINTS
            points, interval_s = on_screen if self._reads_screen else self.record_shape()
            trace = Trace(np.empty(points, np.uint8), self.step_v(channel), self.centre_v(channel), interval_s)
        return {
            "FORM": str(list(_CHUNK_POINTS).index(self.data_format)),
            "TYPE": str(("NORM", "MAX", "RAW").index(self.mode)),
            "POIN": str(len(trace.codes)),
            "COUN": str(self.averages if self.acquisition == "AVER" else 1),
            "XINC": real % trace.interval_s,
            "XOR": real % (self.time_offset_s - trace.interval_s * len(trace.codes) / 2),
            "XREF": "0",
            "YINC": real % trace.step_v,
            "YOR": str(round(-trace.centre_v / trace.step_v)),
            "YREF": str(self.middle_code),
        }

    @command("WAVeform:DATA?")
    def _data(self, call: Call) -> bytes:
        if self.free_running and self._reads_screen:
            self.capture(_SCREEN_POINTS)
        trace = self._trace()
        codes = np.empty(0, np.uint8) if trace is None else trace.codes[self.first - 1 : self.last]
        too_long = len(codes) > _CHUNK_POINTS[self.data_format]
        if trace is None or too_long or (self.free_running and not self._reads_screen):
            self.report(ScpiError(-222 if too_long else -221))
            return block(b"", 9)
        if self.data_format == "ASC":
            volts = (codes.astype(float) - self.middle_code) * trace.step_v + trace.centre_v
            return block(listing(volts, self.style.real).encode(), 9)
        return block(codes.astype("u1" if self.data_format == "BYTE" else "<u2").tobytes(), 9)
