"""The SCPI server of a Red Pitaya STEMlab 125-14."""

import time
from typing import Any, ClassVar

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.emulator.virtual.framing import Framer
from hwnoise.emulator.virtual.instrument import Countdown
from hwnoise.emulator.virtual.scpi.commands import Call, command, commands_of, per_channel, setting
from hwnoise.emulator.virtual.scpi.errors import ScpiError
from hwnoise.emulator.virtual.scpi.instrument import ScpiInstrument
from hwnoise.emulator.virtual.scpi.values import Choice, Flag, Kind, Real, Style, Whole, block, listing

_BUFFER = 16_384
_CLOCK_HZ = 125e6
_HALF_SCALE = 8192
_LIMITS_V = {"LV": 1.0, "HV": 20.0}
_SLOW_IN = ("AIN0", "AIN1", "AIN2", "AIN3")
_SLOW_OUT = ("AOUT0", "AOUT1", "AOUT2", "AOUT3")
_PIN = Choice(" ".join(f"DIO{n}_P DIO{n}_N LED{n}" for n in range(8)))
_TRIGGERS = Choice("DISABLED NOW CH1_PE CH1_NE CH2_PE CH2_NE EXT_PE EXT_NE AWG_PE AWG_NE")
_SHAPES = Choice("SINE SQUARE TRIANGLE SAWU SAWD PWM DC DC_NEG")
_LEVEL = Real(-1, 1, 0, "V")
_WORDS = ("OFF", "ON")
_POSITION, _LENGTH = Whole(0, _BUFFER - 1, 0), Whole(1, _BUFFER, 1)


class RedPitaya(ScpiInstrument):
    models = ("STEMlab 125-14",)
    identity = "REDPITAYA,INSTR,2025-01-01,{serial}"
    input_channels = (1, 2, *_SLOW_IN)
    output_channels = (1, 2, *_SLOW_OUT)
    suffixes = 2
    style = Style("%.6f", "%d")
    terminator = b"\r\n"

    decimation = setting("ACQ:DEC", Whole(1, 65_536, 1))
    averaging = setting("ACQ:AVG", Flag(True, _WORDS))
    gain = per_channel("ACQ:SOUR#:GAIN", Choice("LV HV"))
    units = setting("ACQ:DATA:Units", Choice("VOLTS RAW"))
    data_format = setting("ACQ:DATA:FORMAT", Choice("ASCII BIN"))
    delay = setting("ACQ:TRig:DLY", Whole(-_BUFFER // 2, 2**31 - 1, 0))
    shape = per_channel("SOUR#:FUNC", _SHAPES)
    amplitude_v = per_channel("SOUR#:VOLT", Real(-1, 1, 1, "V"))
    offset_v = per_channel("SOUR#:VOLT:OFFS", _LEVEL)
    load = per_channel("SOUR#:LOAD", Choice("INF L50"))
    enabled = per_channel("OUTPUT#:STATE", Flag(False, _WORDS))
    answers_errors = setting("RP:RET_ON_ERROR", Flag(False, _WORDS))
    stored_only: ClassVar[dict[str, Kind[Any]]] = {
        "ACQ:TRig:LEV": Real(-20, 20, 0, "V"),
        "ACQ:TRig:HYST": Real(0, 20, 0.005, "V"),
        "SOUR#:FREQ:FIX": Real(0, 62.5e6, 1000, "HZ"),
        "SOUR#:PHAS": Real(-360, 360, 0),
        "SOUR#:DCYC": Real(0, 1, 0.5),
        "SOUR#:BURS:STAT": Choice("CONTINUOUS BURST"),
        "SOUR#:TRig:SOUR": Choice("INT EXT_PE EXT_NE GATED"),
    }

    def framer(self) -> Framer:
        return Framer(b"\r\n")

    def reset(self) -> None:
        super().reset()
        self._slow_v = dict.fromkeys(_SLOW_OUT, 0.0)
        self._pins: dict[str, int] = {}
        self._directions: dict[str, str] = {}
        self._clock = {"TIME": "0,0,0", "DATE": "2025,1,1"}
        self._samples = self._stale = np.zeros((2, _BUFFER))
        self._started_at: float | None = None
        self._trigger_source = "DISABLED"

    def _restore(self, *prefixes: str) -> None:
        for name, declared in commands_of(self).settings.items():
            if declared.notation.startswith(prefixes):
                setattr(self, name, declared.initial())

    def failed_query(self) -> bytes | None:
        return b"" if self.answers_errors else None

    @command("*RST")
    def restore(self, call: Call) -> None:
        """Does nothing to the hardware."""

    @command("SYSTem:BRD:Name?")
    def _board(self, call: Call) -> str:
        return self.model

    @command("SYSTem:TIME", "SYSTem:DATE", least=3)
    def _set_clock(self, call: Call) -> None:
        self._clock[call.header[-4:]] = ",".join(str(call.value(Whole(0, 9999, 0), index)) for index in range(3))

    @command("SYSTem:TIME?", "SYSTem:DATE?")
    def _get_clock(self, call: Call) -> str:
        return self._clock[call.header[-5:-1]]

    # Fast outputs.

    def update_outputs(self) -> None:
        for n in (1, 2):
            sign = {"DC": 1, "DC_NEG": -1}.get(self.shape[n], 0)
            level, swing = self.offset_v[n] + sign * self.amplitude_v[n], 0.0 if sign else abs(self.amplitude_v[n])
            factor = 2 if self.load[n] == "L50" else 1
            self.outputs[n].apply(factor * level, self.enabled[n], factor * swing)
        for pin, volts in self._slow_v.items():
            self.outputs[pin].apply(volts)

    @command("SOUR#:VOLT", "SOUR#:VOLT:OFFS", least=1)
    def _set_level(self, call: Call) -> None:
        n, volts = call.suffix, call.value(_LEVEL)
        wanted = (self.amplitude_v[n], volts) if call.header.endswith("OFFS") else (volts, self.offset_v[n])
        if abs(wanted[0]) + abs(wanted[1]) > 1 + 1e-9:
            raise ScpiError(9000, "Amplitude plus offset is out of range")
        self.amplitude_v[n], self.offset_v[n] = wanted

    @command("SOUR#:FUNC?", "SOUR#:VOLT?")
    def _shape_or_amplitude(self, call: Call) -> str:
        text = self.shape[call.suffix] if "FUNC" in call.header else self.style.real % self.amplitude_v[call.suffix]
        return "None\r\n" * self.conditions.stray_none_lines + text

    @command("SOUR#:LOAD?")
    def _load(self, call: Call) -> str:
        if not self.conditions.has_load_setting:
            raise ScpiError(-113)
        return self.load[call.suffix]

    @command("OUTPUT:STATE", least=1)
    def _switch_both(self, call: Call) -> None:
        self.enabled[1] = self.enabled[2] = call.value(Flag())

    @command("SOUR#:TRig:INT", "PHAS:ALIGN")
    def _restart_waveform(self, call: Call) -> None:
        pass

    @command("GEN:RST")
    def _reset_generator(self, call: Call) -> None:
        self._restore("SOUR", "OUTPUT")

    # Slow pins.

    @command("ANALOG:PIN", least=2)
    def _set_slow(self, call: Call) -> None:
        self._slow_v[call.value(Choice(" ".join(_SLOW_OUT)))] = call.value(Real(0, 1.8, 0, "V"), 1)

    @command("ANALOG:PIN?", least=1)
    def _read_slow(self, call: Call) -> str:
        pin = call.value(Choice(" ".join(_SLOW_IN + _SLOW_OUT)))
        if pin in self._slow_v:
            return self.style.real % self._slow_v[pin]
        step = 3.5 / 4095
        return self.style.real % float(np.rint(self.light.read([pin], 1, "V")[0, 0] / step).clip(0, 4095) * step)

    @command("ANALOG:RST")
    def _reset_slow(self, call: Call) -> None:
        self._slow_v = dict.fromkeys(_SLOW_OUT, 0.0)

    @command("DIG:PIN", least=2)
    def _set_pin(self, call: Call) -> None:
        self._pins[call.value(_PIN)] = call.value(Whole(0, 1, 0), 1)

    @command("DIG:PIN?", least=1)
    def _pin(self, call: Call) -> str:
        return str(self._pins.get(call.value(_PIN), 0))

    @command("DIG:PIN:DIR", least=2)
    def _set_direction(self, call: Call) -> None:
        self._directions[call.value(_PIN, 1)] = call.value(Choice("IN OUT"))

    @command("DIG:PIN:DIR?", least=1)
    def _direction(self, call: Call) -> str:
        return self._directions.get(call.value(_PIN), "IN")

    @command("DIG:RST")
    def _reset_pins(self, call: Call) -> None:
        self._pins, self._directions = {}, {}

    # Fast inputs.

    @command("ACQ:RST")
    def _reset_acquisition(self, call: Call) -> None:
        self._restore("ACQ")
        self._started_at, self._trigger_source = None, "DISABLED"

    @command("ACQ:DEC", least=1)
    def _set_decimation(self, call: Call) -> None:
        if (factor := call.value(Whole(1, 65_536, 1))).bit_count() != 1:
            raise ScpiError(9000, "The decimation is not a power of two")
        self.decimation = factor

    @command("ACQ:START")
    def _start(self, call: Call) -> None:
        self._started_at = time.perf_counter()
        self._take_own_trigger()

    @command("ACQ:STOP")
    def _stop(self, call: Call) -> None:
        self._capture(after_trigger=0)

    @command("ACQ:TRig", least=1)
    def _set_trigger(self, call: Call) -> None:
        self._trigger_source = call.value(_TRIGGERS)
        if self._trigger_source == "NOW":
            self.trigger()
            self._trigger_source = "DISABLED"
        self._take_own_trigger()

    def _take_own_trigger(self) -> None:
        if self.conditions.trigger_signal:
            self.trigger()

    def trigger(self) -> None:
        if self._trigger_source != "DISABLED" and self._started_at is not None:
            self._capture(after_trigger=self.delay + _BUFFER // 2)
            self._trigger_source = "DISABLED"

    def _capture(self, after_trigger: int) -> None:
        """The part of the buffer that has not been written since the start keeps its old samples."""
        if self._started_at is None:
            return
        rate_hz = _CLOCK_HZ / self.decimation
        fresh = min(int((time.perf_counter() - self._started_at) * rate_hz) + after_trigger, _BUFFER)
        volts = self.light.read([1, 2], _BUFFER, "V", self.decimation if self.averaging else 1)
        limits = np.array([[_LIMITS_V[self.gain[1]]], [_LIMITS_V[self.gain[2]]]])
        codes = np.rint(volts / limits * _HALF_SCALE).clip(-_HALF_SCALE, _HALF_SCALE - 1)
        codes[:, : _BUFFER - fresh] = self._samples[:, : _BUFFER - fresh]
        self._stale, self._samples, self._started_at = self._samples, codes, None
        self.operation = Countdown(after_trigger / rate_hz)

    @command("ACQ:TRig:STAT?")
    def _trigger_state(self, call: Call) -> str:
        return "TD" if self._trigger_source == "DISABLED" else "WAIT"

    @command("ACQ:TRig:FILL?")
    def _filled(self, call: Call) -> str:
        return str(int(self._started_at is None and self.operation.poll()))

    @command("ACQ:BUF:SIZE?")
    def _buffer_size(self, call: Call) -> str:
        return str(_BUFFER)

    @command("ACQ:TPOS?")
    def _trigger_position(self, call: Call) -> str:
        return str((_BUFFER // 2 - self.delay) % _BUFFER)

    @command("ACQ:WPOS?")
    def _write_position(self, call: Call) -> str:
        return str(_BUFFER - 1)

    def _buffer(self, call: Call) -> FloatArray:
        return (self._samples if self.operation.over else self._stale)[call.suffix - 1]  # type: ignore[no-any-return]

    def _encoded(self, call: Call, codes: FloatArray) -> str | bytes:
        raw = self.units == "RAW"
        values = codes if raw else codes * _LIMITS_V[self.gain[call.suffix]] / _HALF_SCALE
        if self.data_format == "BIN":
            return block(values.astype(">i2" if raw else ">f4").tobytes())
        return "{" + listing(values, "%d" if raw else self.style.real) + "}"

    @command("ACQ:SOUR#:DATA?")
    def _data(self, call: Call) -> str | bytes:
        return self._encoded(call, self._buffer(call))

    @command("ACQ:SOUR#:DATA:Old:N?", "ACQ:SOUR#:DATA:LATest:N?", least=1)
    def _oldest_or_latest(self, call: Call) -> str | bytes:
        count, codes = call.value(_LENGTH), self._buffer(call)
        return self._encoded(call, codes[-count:] if "LAT" in call.header else codes[:count])

    @command("ACQ:SOUR#:DATA:STArt:N?", "ACQ:SOUR#:DATA:STArt:End?", least=2)
    def _from_position(self, call: Call) -> str | bytes:
        start, counted = call.value(_POSITION), call.header.endswith(":N?")
        count = call.value(_LENGTH, 1) if counted else (call.value(_POSITION, 1) - start) % _BUFFER + 1
        return self._encoded(call, np.roll(self._buffer(call), -start)[:count])
