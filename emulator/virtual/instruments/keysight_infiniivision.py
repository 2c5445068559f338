"""Keysight InfiniiVision X-Series oscilloscopes."""

import math
from typing import Any, ClassVar

import numpy as np

from hwnoise.emulator.virtual.instruments.oscilloscope import CHANNELS, SOURCE, Trace, VirtualOscilloscope
from hwnoise.emulator.virtual.scpi.commands import Call, command, per_channel, setting
from hwnoise.emulator.virtual.scpi.errors import ScpiError
from hwnoise.emulator.virtual.scpi.values import OVERLOAD, Choice, Flag, Kind, Real, Whole, block, is_word, listing

_MEMORY_POINTS = {"DSO-X 2024A": 100_000, "DSO-X 3024A": 2_000_000}
_MEASUREMENT_POINTS = 62_500
_FASTEST_INTERVAL_S = 5e-10
_POINTS = Whole(100, 8_000_000, 1000)
_RUNNING, _WAITING = 8, 32


class InfiniiVision(VirtualOscilloscope):
    models = tuple(_MEMORY_POINTS)
    identity = "KEYSIGHT TECHNOLOGIES,{model},{serial},02.65.2021030741"
    middle_code, lowest_code = 128, 1

    probe = per_channel("CHANnel#:PROBe", Real(0.1, 10_000, 1))
    scale_v = per_channel("CHANnel#:SCALe", Real(1e-3, 100, 5, "V"))
    bandwidth_limit = per_channel("CHANnel#:BWLimit", Flag())
    impedance = per_channel("CHANnel#:IMPedance", Choice("ONEMeg FIFTy"))
    time_mode = setting("TIMebase:MODE", Choice("MAIN WINDow XY ROLL"))
    time_range_s = setting("TIMebase[:MAIN]:RANGe", Real(2e-8, 500, 1e-3, "S"))
    time_position_s = setting("TIMebase:POSition", Real(-500, 500, 0, "S"))
    time_reference = setting("TIMebase:REFerence", Choice("CENTer LEFT RIGHt"))
    data_format = setting("WAVeform:FORMat", Choice("BYTE WORD ASCii"))
    unsigned = setting("WAVeform:UNSigned", Flag(True))
    byte_order = setting("WAVeform:BYTeorder", Choice("MSBFirst LSBFirst"))
    points_mode = setting("WAVeform:POINts:MODE", Choice("NORMal MAXimum RAW"))
    stored_only: ClassVar[dict[str, Kind[Any]]] = {
        "ACQuire:MODE": Choice("RTIMe SEGMented"),
        "ACQuire:COMPlete": Whole(100, 100, 100),
    }

    def reset(self) -> None:
        super().reset()
        self._points_asked = _POINTS.default
        self.deaf = self._triggered = self._was_armed = False

    def changed(self, name: str, suffix: int) -> None:
        if name == "source":
            self.displayed[self.source_channel] = True

    def record_shape(self) -> tuple[int, float]:
        points = min(round(self.time_range_s / _FASTEST_INTERVAL_S), _MEMORY_POINTS[self.model])
        return points, self.time_range_s / points

    def input_share(self, channel: int) -> float:
        return 0.5 if self.impedance[channel] == "FIFT" else 1.0  # behind a photoreceiver's 50 ohms

    def centre_v(self, channel: int) -> float:
        return self.offset_v[channel]

    @command("TIMebase[:MAIN]:SCALe", least=1)
    def _set_time_scale(self, call: Call) -> None:
        self.time_range_s = 10 * call.value(Real(2e-9, 50, 1e-4, "S"))

    @command("TIMebase[:MAIN]:SCALe?")
    def _time_scale(self, call: Call) -> str:
        return self.style.real % (self.time_range_s / 10)

    @command("TIMebase?")
    def _time_setup(self, call: Call) -> str:
        head = f":TIM:MODE {self.time_mode};REF {self.time_reference}"
        return f"{head};MAIN:RANG {self.time_range_s:+.5E};POS {self.time_position_s:+.5E}"

    @command("CHANnel#?")
    def _channel_setup(self, call: Call) -> str:
        n = call.suffix
        return (
            f":CHAN{n}:RANG {self.vertical_range(call)};OFFS {self.offset_v[n]:+.5E};COUP {self.coupling[n]};"
            f"IMP {self.impedance[n]};DISP {self.displayed[n]:d};BWL {self.bandwidth_limit[n]:d};"
            f"INV {self.inverted[n]:d};UNIT VOLT;PROB {self.probe[n]:+.5E};PROB:SKEW +0.00E+00;STYP SING"
        )

    @command("AUToscale", most=len(CHANNELS))
    def _autoscale(self, call: Call) -> None:
        for channel, volts in zip(CHANNELS, self.light.read(CHANNELS, 1000, "V"), strict=True):
            self.offset_v[channel] = volts.mean() * self.probe[channel]
            self.scale_v[channel] = max(np.ptp(volts) / 4, 1e-3) * self.probe[channel]

    # Acquiring.

    @command("DIGitize", most=len(CHANNELS))
    def _digitize(self, call: Call) -> None:
        named = {int(SOURCE.parse(parameter)[-1]) for parameter in call.parameters}
        if self.time_mode != "MAIN":
            raise ScpiError(-221)
        if named:
            self.displayed.update({channel: channel in named for channel in CHANNELS})
        self.running = self.armed = self.deaf = True
        if self.sweep == "AUTO" or self.gets_triggers:
            self.trigger()

    @command("*TRG")
    def _digitize_displayed(self, call: Call) -> None:
        self._digitize(call)

    @command("SINGle")
    def _single(self, call: Call) -> None:
        """It waits for a trigger even if the sweep is AUTO."""
        self.running = self.armed = self._was_armed = True
        if self.gets_triggers:
            self.trigger()

    @command("TRIGger:FORCe")
    def _force(self, call: Call) -> None:
        self.trigger()

    def trigger(self) -> None:
        self._triggered |= self.running
        super().trigger()
        self.deaf = False

    @command("OPERegister:CONDition?")
    def _operation_condition(self, call: Call) -> str:
        return self.style.whole % (_RUNNING * self.running | _WAITING * self.armed)

    @command("AER?")
    def _is_armed(self, call: Call) -> str:
        armed, self._was_armed = self._was_armed, False
        return self.style.whole % (armed or self.running)

    @command("TER?")
    def _was_triggered(self, call: Call) -> str:
        triggered, self._triggered = self._triggered, False
        return self.style.whole % triggered

    @command("ACQuire:POINts[:ANALog]?")
    def _depth(self, call: Call) -> str:
        return self.style.whole % self.record_shape()[0]

    @command("ACQuire:SRATe[:ANALog]?")
    def _sample_rate(self, call: Call) -> str:
        return self.style.real % (1 / self.record_shape()[1])

    # Reading the memory.

    @command("WAVeform:POINts", least=1)
    def _set_points(self, call: Call) -> None:
        self._points_asked = call.value(_POINTS)
        if is_word(call.parameters[0], "MAXimum"):
            self.points_mode = "MAX"

    def _trace(self) -> Trace:
        """What `DATA?` would send. A channel that was not captured is all holes."""
        channel, (points, interval_s) = self.source_channel, self.record_shape()
        trace = None if self.free_running else self.memory.get(channel)
        return self._thinned(
            trace or Trace(np.zeros(points, np.uint8), self.step_v(channel), self.centre_v(channel), interval_s)
        )

    def _thinned(self, trace: Trace) -> Trace:
        if self.points_mode == "RAW" and self.acquisition == "AVER":
            return trace._replace(codes=trace.codes[:0])
        raw = self.points_mode != "NORM" and not self.running
        stride = math.ceil(len(trace.codes) / min(self._points_asked, math.inf if raw else _MEASUREMENT_POINTS))
        return trace._replace(codes=trace.codes[::stride], interval_s=trace.interval_s * stride)

    @command("WAVeform:POINts?")
    def _points(self, call: Call) -> str:
        return self.style.whole % len(self._trace().codes)

    def preamble_fields(self) -> dict[str, str]:
        trace, width = self._trace(), 1 if self.data_format == "BYTE" else 256
        before = {"LEFT": 0.1, "CENT": 0.5, "RIGH": 0.9}[self.time_reference]
        whole, real = self.style.whole, self.style.real
        return {
            "FORM": whole % {"BYTE": 0, "WORD": 1, "ASC": 4}[self.data_format],
            "TYPE": whole % ("NORM", "PEAK", "AVER", "HRES").index(self.acquisition),
            "POIN": whole % len(trace.codes),
            "COUN": whole % (self.averages if self.acquisition == "AVER" else 1),
            "XINC": real % trace.interval_s,
            "XOR": real % (self.time_position_s - before * trace.interval_s * len(trace.codes)),
            "XREF": whole % 0,
            "YINC": real % (trace.step_v / width),
            "YOR": real % trace.centre_v,
            "YREF": whole % (self.middle_code * width * self.unsigned),
        }

    @command("WAVeform:DATA?")
    def _data(self, call: Call) -> bytes:
        if self.free_running:
            self.capture()
        trace = self._thinned(self.memory[self.source_channel]) if self._is_live() else self._trace()
        if self.data_format == "ASC":
            volts = (trace.codes.astype(float) - self.middle_code) * trace.step_v + trace.centre_v
            return block(listing(np.where(trace.codes, volts, OVERLOAD), "% .5e").encode(), 8)
        codes = trace.codes if self.unsigned else trace.codes ^ 0x80
        if self.data_format == "BYTE":
            return block(codes.tobytes(), 8)
        return block((codes.astype(np.uint16) << 8).astype(">u2" if self.byte_order == "MSBF" else "<u2").tobytes(), 8)

    def _is_live(self) -> bool:
        return self.free_running and self.source_channel in self.memory
