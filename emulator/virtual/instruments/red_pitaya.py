"""The SCPI server of a Red Pitaya STEMlab 125-14."""

import time
from typing import Any, ClassVar

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.emulator.virtual.framing import Framer
from hwnoise.emulator.virtual.instrument import Countdown
from hwnoise.emulator.virtual.optics import Sweep, Waveform
from hwnoise.emulator.virtual.scpi.commands import Call, command, commands_of, per_channel, setting
from hwnoise.emulator.virtual.scpi.errors import ScpiError
from hwnoise.emulator.virtual.scpi.instrument import ScpiInstrument
from hwnoise.emulator.virtual.scpi.values import Choice, Flag, Kind, Real, Style, Whole, block, listing

_BUFFER = 16_384
_CLOCKS_HZ = {"STEMlab 125-14": 125e6, "SDRlab 122-16": 122.88e6, "SIGNALlab 250-12": 250e6, "STEMlab 65-16 TI": 62.5e6}
_AFTER_A_FORK = {"shape": "SINE", "amplitude_v": 0.8, "offset_v": 0.0}
_HALF_SCALE = 8192
_LIMITS_V = {"LV": 1.0, "HV": 20.0}
_SLOW_IN = ("AIN0", "AIN1", "AIN2", "AIN3")
_SLOW_OUT = ("AOUT0", "AOUT1", "AOUT2", "AOUT3")
_PIN = Choice(" ".join(f"DIO{n}_P DIO{n}_N LED{n}" for n in range(8)))
_TRIGGERS = Choice("DISABLED NOW CH1_PE CH1_NE CH2_PE CH2_NE EXT_PE EXT_NE AWG_PE AWG_NE")
_SHAPES = Choice("SINE SQUARE TRIANGLE SAWU SAWD PWM DC DC_NEG ARBITRARY")
_LEVEL = Real(-1, 1, 0, "V")
_WORDS = ("OFF", "ON")
_POSITION, _LENGTH = Whole(0, _BUFFER - 1, 0), Whole(1, _BUFFER, 1)


class RedPitaya(ScpiInstrument):
    models = tuple(_CLOCKS_HZ)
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
    frequency_hz = per_channel("SOUR#:FREQ:FIX", Real(1e-3, 62.5e6, 1000, "HZ"))
    mode = per_channel("SOUR#:BURS:STAT", Choice("CONTINUOUS BURST"))
    started_by = per_channel("SOUR#:TRig:SOUR", Choice("INT EXT_PE EXT_NE GATED"))
    coupling = per_channel("ACQ:SOUR#:COUP", Choice("DC AC"))
    enabled = per_channel("OUTPUT#:STATE", Flag(False, _WORDS))
    answers_errors = setting("RP:RET_ON_ERROR", Flag(False, _WORDS))
    stored_only: ClassVar[dict[str, Kind[Any]]] = {
        "ACQ:TRig:LEV": Real(-20, 20, 0, "V"),
        "ACQ:TRig:HYST": Real(0, 20, 0.005, "V"),
        "SOUR#:SWEEP:STATE": Flag(False, _WORDS),
        "SOUR#:PHAS": Real(-360, 360, 0),
        "SOUR#:DCYC": Real(0, 1, 0.5),
    }

    def framer(self) -> Framer:
        return Framer(b"\r\n")

    def reset(self) -> None:
        super().reset()
        self._slow_v = dict.fromkeys(_SLOW_OUT, 0.0)
        self._pins: dict[str, int] = {}
        self._points = {n: np.zeros(_BUFFER) for n in (1, 2)}
        self._unseen: dict[tuple[str, int], Any] = {}
        """What the hardware still holds of the settings that the server has forgotten."""
        self._directions: dict[str, str] = {}
        self._clock = {"TIME": "0,0,0", "DATE": "2025,1,1"}
        self._samples = self._stale = np.zeros((2, _BUFFER))
        self._started_at: float | None = None
        self._trigger_source = "DISABLED"

    def _restore(self, *prefixes: str) -> None:
        for name, declared in commands_of(self).settings.items():
            if declared.notation.startswith(prefixes):
                setattr(self, name, declared.initial())

    def connected(self) -> None:
        for name, shown in _AFTER_A_FORK.items() if self.conditions.forks else ():
            for n in (1, 2):
                self._unseen.setdefault((name, n), getattr(self, name)[n])
                getattr(self, name)[n] = shown

    def changed(self, name: str, suffix: int) -> None:
        self._unseen.pop((name, suffix), None)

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
            shape, amplitude_v, offset_v = (
                self._unseen.get((name, n), getattr(self, name)[n]) for name in _AFTER_A_FORK
            )
            sign = {"DC": 1, "DC_NEG": -1}.get(shape, 0)
            level, swing = offset_v + sign * amplitude_v, 0.0 if sign else abs(amplitude_v)
            waits = self.mode[n] == "BURST" or self.started_by[n] != "INT"
            factor = 0 if waits else 2 if self.load[n] == "L50" else 1
            waveform = Waveform(self._points[n], 1 / (_BUFFER * self.frequency_hz[n])) if shape == "ARBITRARY" else None
            self.outputs[n].apply(factor * level, self.enabled[n], factor * swing, waveform)
        for pin, volts in self._slow_v.items():
            self.outputs[pin].apply(volts)

    @command("SOUR#:VOLT", "SOUR#:VOLT:OFFS", least=1)
    def _set_level(self, call: Call) -> None:
        n, volts = call.suffix, call.value(_LEVEL)
        wanted = (self.amplitude_v[n], volts) if call.header.endswith("OFFS") else (volts, self.offset_v[n])
        if abs(wanted[0]) + abs(wanted[1]) > 1 + 1e-9:
            raise ScpiError(9000, "Amplitude plus offset is out of range")
        self.amplitude_v[n], self.offset_v[n] = wanted
        self.changed("offset_v" if call.header.endswith("OFFS") else "amplitude_v", n)

    @command("SOUR#:TRAC:DATA:DATA", least=1, most=_BUFFER)
    def _load_waveform(self, call: Call) -> None:
        try:
            points = np.array(call.parameters, np.float64)
        except ValueError:
            raise ScpiError(-104) from None
        if not np.all(np.abs(points) <= 1):
            raise ScpiError(-222)
        self._points[call.suffix] = np.pad(points, (0, _BUFFER - len(points)))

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
        self._unseen.clear()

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

    @property
    def _rate_hz(self) -> float:
        return _CLOCKS_HZ[self.model] / self.decimation

    @command("ACQ:SRATe?")
    def _sample_rate(self, call: Call) -> str:
        if not self.conditions.knows_sample_rate:
            raise ScpiError(-113)
        return f"{self._rate_hz:9.0f} Hz"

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
        if self.conditions.trigger_signal or self._follows_waveform:
            self.trigger()

    @property
    def _follows_waveform(self) -> bool:
        return self.light.is_synchronised and self._trigger_source in ("AWG_PE", "EXT_PE")

    def trigger(self) -> None:
        if self._trigger_source != "DISABLED" and self._started_at is not None:
            self._capture(after_trigger=self.delay + _BUFFER // 2)
            self._trigger_source = "DISABLED"

    def _capture(self, after_trigger: int) -> None:
        """The part of the buffer that has not been written since the start keeps its old samples."""
        if self._started_at is None:
            return
        rate_hz = self._rate_hz
        fresh = min(int((time.perf_counter() - self._started_at) * rate_hz) + after_trigger, _BUFFER)
        sweep = Sweep(1 / rate_hz, self._follows_waveform, own_clock=self._trigger_source != "AWG_PE")
        volts = self.light.read([1, 2], _BUFFER, "V", self.decimation if self.averaging else 1, sweep)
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
