"""Keysight N7744 and N7745 multiport power meters."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.emulator.virtual.instrument import Countdown
from hwnoise.emulator.virtual.instruments.decibels import dbm
from hwnoise.emulator.virtual.scpi.commands import Call, command, per_channel, setting
from hwnoise.emulator.virtual.scpi.errors import ScpiError
from hwnoise.emulator.virtual.scpi.instrument import ScpiInstrument
from hwnoise.emulator.virtual.scpi.values import Choice, Flag, Kind, Real, Whole, block

_POINTS = Whole(1, 1 << 20, 100)
_AVERAGING_S = Real(1e-6, 10, 0.1, "S")
_RANGES_DBM = (-30, -20, -10, 0, 10)
_OVER_RANGE = float(np.finfo(np.float32).max)
_REFERENCE_W = 1e-3
_MAX_BLOCK_POINTS = 204_050
_POWER = "[:CHANnel]:POWer"
_FUNCTION = "SENSe#[:CHANnel]:FUNCtion"


@dataclass
class Log:
    watts: FloatArray
    taken: int = 0
    countdown: Countdown = field(default_factory=Countdown)

    @property
    def armed(self) -> bool:
        return self.taken < len(self.watts)


def _full_scale_w(range_dbm: float) -> float:
    return float(2e-3 * 10 ** (range_dbm / 10))


class VirtualKeysightN774x(ScpiInstrument):
    models = ("N7745C", "N7744C", "N7745A", "N7744A")
    identity = "Keysight Technologies,{model},{serial},V2.022"

    in_watts = per_channel(f"SENSe#{_POWER}:UNIT", Flag(shown=("+0", "+1")))
    wavelength_m = per_channel(f"SENSe#{_POWER}:WAVelength", Real(1250e-9, 1650e-9, 1550e-9, "M"))
    auto_range = per_channel(f"SENSe#{_POWER}:RANGe:AUTO", Flag(True))
    range_dbm = per_channel(f"SENSe#{_POWER}:RANGe[:UPPer]", Real(-30, 10, 10, "DBM"))
    relative = per_channel(f"SENSe#{_POWER}:REFerence:STATe", Flag())
    offset_db = per_channel("SENSe#[:CHANnel]:CORRection[:LOSS][:INPut][:MAGNitude]", Real(-200, 200, 0, "DB"))
    auto_gain = per_channel(f"SENSe#{_POWER}:GAIN:AUTO", Flag(True))
    averaging_s = per_channel(f"SENSe#{_POWER}:ATIMe", _AVERAGING_S)
    response = per_channel("TRIGger#[:CHANnel]:INPut", Choice("IGNore SMEasure CMEasure"))
    trigger_routing = setting("TRIGger:CONFiguration", Choice("DEFault DISabled PASSthrough LOOPback"))
    continuous = per_channel("INITiate#[:CHANnel]:CONTinuous", Flag(True))
    stored_only: ClassVar[dict[str, Kind[Any]]] = {
        "TRIGger#[:CHANnel]:OUTPut": Choice("DISabled AVGover MEASure"),
    }

    def power_on(self) -> bytes:
        self.suffixes = 8 if self.model.startswith("N7745") else 4
        self.input_channels = tuple(range(1, self.suffixes + 1))
        return super().power_on()

    def reset(self) -> None:
        super().reset()
        self._points, self._log_averaging_s = _POINTS.default, _AVERAGING_S.default
        self._logs: dict[int, Log] = {}
        self._last: dict[int, float] = {}

    def changed(self, name: str, suffix: int) -> None:
        if name == "range_dbm":
            self.range_dbm[suffix], self.auto_range[suffix] = 10 * round(self.range_dbm[suffix] / 10), False
        if name in vars(VirtualKeysightN774x) and name != "trigger_routing":
            self._logs.pop(suffix, None)

    @command(f"SENSe#{_POWER}:UNIT", least=1)
    def _set_unit(self, call: Call) -> None:
        self.in_watts[call.suffix] = call.value(Choice("0 +0 DBM 1 +1 Watt")) in ("1", "+1", "W")
        self.changed("in_watts", call.suffix)

    @command("TRIGger:CONFiguration", least=1)
    def _route_triggers(self, call: Call) -> None:
        routing = call.value(Choice("DISabled DEFault PASSthrough LOOPback 0 1 2 3"))
        self.trigger_routing = ("DIS", "DEF", "PASS", "LOOP")[int(routing)] if routing.isdigit() else routing

    def _choose_range(self, port: int, watts: float) -> None:
        if self.auto_range[port]:
            self.range_dbm[port] = next((step for step in _RANGES_DBM if abs(watts) < _full_scale_w(step)), 10)

    def _in_unit(self, port: int, watts: FloatArray) -> FloatArray:
        watts = watts * 10 ** (-self.offset_db[port] / 10) / (_REFERENCE_W if self.relative[port] else 1.0)
        return watts if self.in_watts[port] else dbm(watts)

    # Single readings.

    def _measure(self, ports: list[int]) -> None:
        for port, watts in zip(ports, self.light.read(ports, 1, "W")[:, 0], strict=True):
            self._choose_range(port, watts)
            self._last[port] = watts if abs(watts) <= _full_scale_w(self.range_dbm[port]) else _OVER_RANGE

    @command("INITiate#[:CHANnel][:IMMediate]")
    def _initiate(self, call: Call) -> None:
        self._measure([call.suffix])

    @command("READ#[:CHANnel][:SCALar]:POWer[:DC]?", "FETCh#[:CHANnel][:SCALar]:POWer[:DC]?")
    def _read(self, call: Call) -> str:
        port = call.suffix
        if call.header.startswith("READ") or self.continuous[port]:
            self._measure([port])
        if port not in self._last:
            raise ScpiError(-230)
        watts = self._last[port]
        value = watts if watts == _OVER_RANGE else float(self._in_unit(port, np.array(watts)))
        mantissa, exponent = (self.style.real % value).split("E")
        return f"{mantissa}E{int(exponent):+04d}"

    @command(f"READ#{_POWER}:ALL?", f"FETCh#{_POWER}:ALL?")
    def _read_all(self, call: Call) -> bytes:
        ports = list(range(1, self.suffixes + 1))
        self._measure(ports)
        return block(np.array([self._last[port] for port in ports], "<f4").tobytes())

    # Logging.

    @command(f"{_FUNCTION}:PARameter:LOGGing", least=2)
    def _set_logging(self, call: Call) -> None:
        points, averaging_s = call.value(_POINTS), call.value(_AVERAGING_S, 1)
        self._logs.pop(call.suffix, None)
        if self._logs:
            raise ScpiError(-284)
        self._points, self._log_averaging_s = points, round(averaging_s, 6)

    @command(f"{_FUNCTION}:PARameter:LOGGing?")
    def _logging(self, call: Call) -> str:
        return f"{self._points:+d},{self.style.real % self._log_averaging_s}"

    @command(f"{_FUNCTION}:STATe", least=2)
    def _start_or_stop(self, call: Call) -> None:
        call.value(Choice("LOGGing STABility"))
        if call.value(Choice("STOP STARt"), 1) == "STOP":
            self._logs.pop(call.suffix, None)
            return
        self._logs[call.suffix] = Log(np.empty(self._points, np.float32))
        if self.response[call.suffix] == "IGN" or (self.conditions.trigger_signal and self.trigger_routing != "DIS"):
            self._take([call.suffix], self._points)

    @command("TRIGger[:IMMediate]", least=1)
    def _software_trigger(self, call: Call) -> None:
        if call.value(Choice("1 NODEA 2 NODEB")) in ("1", "NODEA") or self.trigger_routing == "LOOP":
            self.trigger()

    def trigger(self) -> None:
        if self.trigger_routing != "DIS":
            for response, shots in (("CME", self._points), ("SME", 1)):
                armed = [port for port, log in self._logs.items() if log.armed and self.response[port] == response]
                self._take(armed, shots)

    def _take(self, ports: list[int], shots: int) -> None:
        for port, watts in zip(ports, self.light.read(ports, shots, "W"), strict=True):
            log = self._logs[port]
            if not log.taken:
                self._choose_range(port, watts[0])
            full_scale = _full_scale_w(self.range_dbm[port])
            log.watts[log.taken : log.taken + shots] = np.clip(watts, -full_scale, full_scale)
            log.taken += shots
        if ports:
            self.operation = Countdown(shots * self._log_averaging_s)
        for port in ports:
            self._logs[port].countdown = self.operation

    @command(f"{_FUNCTION}:STATe?")
    def _state(self, call: Call) -> str:
        if (log := self._logs.get(call.suffix)) is None:
            return "NONE,COMPLETE"
        return "LOGGING_STABILITY," + ("COMPLETE" if not log.armed and log.countdown.poll() else "PROGRESS")

    def _finished(self, port: int) -> FloatArray:
        log = self._logs.get(port)
        if log is None or log.armed or not log.countdown.over:
            raise ScpiError(-230)
        return self._in_unit(port, log.watts).astype("<f4", copy=False)

    @command(f"{_FUNCTION}:RESult?")
    def _result(self, call: Call) -> bytes:
        return block(self._finished(call.suffix).tobytes())

    @command(f"{_FUNCTION}:RESult:BLOCk?", least=2)
    def _part_of_result(self, call: Call) -> bytes:
        values = self._finished(call.suffix)
        start = call.value(Whole(0, len(values) - 1, 0))
        count = call.value(Whole(1, min(len(values) - start, _MAX_BLOCK_POINTS), 1), 1)
        return block(values[start : start + count].tobytes())

    @command(f"{_FUNCTION}:RESult:MAXBlocksize?")
    def _max_block(self, call: Call) -> str:
        return self.style.whole % _MAX_BLOCK_POINTS
