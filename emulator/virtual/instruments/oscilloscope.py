"""What the two oscilloscopes share: four inputs with 8-bit converters, and a memory that keeps the last capture."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnoise.emulator.virtual.optics import Sweep
from hwnoise.emulator.virtual.scpi.commands import Call, command, per_channel, setting
from hwnoise.emulator.virtual.scpi.instrument import ScpiInstrument
from hwnoise.emulator.virtual.scpi.values import Choice, Flag, Kind, Real, Text, Whole

CHANNELS = (1, 2, 3, 4)
SOURCE = Choice("CHANnel1 CHANnel2 CHANnel3 CHANnel4")
_CODES_PER_DIVISION = 25
_DIVISIONS = 8


class Trace(NamedTuple):
    codes: NDArray[np.uint8]
    step_v: float
    centre_v: float
    """The voltage of the middle code."""
    interval_s: float


class VirtualOscilloscope(ScpiInstrument):
    input_channels = CHANNELS
    suffixes = len(CHANNELS)
    middle_code: ClassVar[int]
    lowest_code: ClassVar[int]

    probe: dict[int, float]
    scale_v: dict[int, float]
    displayed = per_channel("CHANnel#:DISPlay", Flag())
    offset_v = per_channel("CHANnel#:OFFSet", Real(-1000, 1000, 0, "V"))
    coupling = per_channel("CHANnel#:COUPling", Choice("DC AC GND"))
    inverted = per_channel("CHANnel#:INVert", Flag())
    acquisition = setting("ACQuire:TYPE", Choice("NORMal AVERage AVERages HRESolution PEAK"))
    averages = setting("ACQuire:COUNt", Whole(2, 65536, 8))
    sweep = setting("TRIGger:SWEep", Choice("AUTO NORMal"))
    source = setting("WAVeform:SOURce", SOURCE)
    stored_only: ClassVar[dict[str, Kind[Any]]] = {
        "CHANnel#:LABel": Text(),
        "CHANnel#:UNITs": Choice("VOLT VOLTage AMPere"),
        "CHANnel#:VERNier": Flag(),
        "TRIGger:MODE": Choice("EDGE"),
        "TRIGger[:EDGe]:SOURce": Choice("CHANnel1 CHANnel2 CHANnel3 CHANnel4 EXTernal LINE AC"),
        "TRIGger[:EDGe]:SLOPe": Choice("POSitive NEGative EITHer RFALl"),
        "TRIGger[:EDGe]:LEVel": Real(-1000, 1000, 0, "V"),
        "TRIGger[:EDGe]:COUPling": Choice("DC AC LFReject HFReject"),
    }

    def reset(self) -> None:
        super().reset()
        self.displayed[1] = True
        self.running, self.armed = True, False
        self.memory: dict[int, Trace] = {}

    def record_shape(self) -> tuple[int, float]:
        """The points of a capture with the present settings, and the time between them."""
        raise NotImplementedError

    def centre_v(self, channel: int) -> float:
        raise NotImplementedError

    def preamble_fields(self) -> dict[str, str]:
        """In their order, by the short keyword that asks for each."""
        raise NotImplementedError

    def step_v(self, channel: int) -> float:
        return self.scale_v[channel] / _CODES_PER_DIVISION

    @property
    def source_channel(self) -> int:
        return int(self.source[-1])

    @property
    def free_running(self) -> bool:
        return self.running and not self.armed and (self.sweep == "AUTO" or self.gets_triggers)

    @property
    def follows_waveform(self) -> bool:
        """The generator's Sync output is wired to the external trigger, and to each channel that sees no light."""
        source = self.stored("TRIGger[:EDGe]:SOURce")
        is_wired = source == "EXT" or (source.startswith("CHAN") and int(source[-1]) not in self.light.columns)
        return is_wired and self.light.is_synchronised

    @property
    def gets_triggers(self) -> bool:
        return self.conditions.trigger_signal or self.follows_waveform

    def input_share(self, channel: int) -> float:
        """How much of the open-circuit voltage the input gets."""
        return 1.0

    def capture(self, points: int | None = None) -> None:
        """Fill the memory from all displayed channels at once: with a whole record, or that many points across it."""
        depth, interval_s = self.record_shape()
        points = points or depth
        channels = [channel for channel in CHANNELS if self.displayed[channel]]
        sweep = Sweep(interval_s * depth / points, self.follows_waveform)
        readings = self.light.read(channels, points, "V", self.averages if self.acquisition == "AVER" else 1, sweep)
        self.memory = {}
        for channel, volts in zip(channels, readings, strict=True):
            if self.coupling[channel] != "DC":
                volts -= volts.mean() if self.coupling[channel] == "AC" else volts
            # The cable has no attenuation, so a probe setting other than 1 makes the voltage look larger.
            volts *= (
                self.input_share(channel)
                * self.probe[channel]
                * (-1 if self.inverted[channel] else 1)
                / self.step_v(channel)
            )
            volts += self.middle_code - self.centre_v(channel) / self.step_v(channel)
            codes = np.rint(volts, out=volts).clip(self.lowest_code, 255, out=volts).astype(np.uint8)
            self.memory[channel] = Trace(codes, self.step_v(channel), self.centre_v(channel), sweep.interval_s)

    def trigger(self) -> None:
        if self.running:
            self.capture()
        if self.armed:
            self.running = self.armed = False

    @command("RUN")
    def run(self, call: Call) -> None:
        self.running, self.armed = True, False

    @command("STOP")
    def _stop(self, call: Call) -> None:
        if self.free_running:
            self.capture()
        self.running = self.armed = False

    @command("CHANnel#:PROBe", least=1)
    def _set_probe(self, call: Call) -> None:
        ratio, channel = call.value(Real(0.01, 10_000, 1)), call.suffix
        self.scale_v[channel] *= ratio / self.probe[channel]
        self.offset_v[channel] *= ratio / self.probe[channel]
        self.probe[channel] = ratio

    @command("CHANnel#:RANGe", least=1)
    def _set_range(self, call: Call) -> None:
        self.scale_v[call.suffix] = call.value(Real(8e-3, 800, 8, "V")) / _DIVISIONS

    @command("CHANnel#:RANGe?")
    def vertical_range(self, call: Call) -> str:
        return self.style.real % (self.scale_v[call.suffix] * _DIVISIONS)

    @command("WAVeform:PREamble?")
    def _preamble(self, call: Call) -> str:
        return ",".join(self.preamble_fields().values())

    @command(*(f"WAVeform:{axis}{name}?" for axis in "XY" for name in ("INCrement", "ORigin", "REFerence")))
    def _preamble_field(self, call: Call) -> str:
        return next(text for name, text in self.preamble_fields().items() if f":{name}" in call.header)
