"""One modulator and one photodiode, in plain numpy and as twins."""

from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from hwnoise.drivers import WaveformBench, WaveformDetector, WaveformSource

from support.bench_tables import detector, served, source

_BOARD = {"address": "GPIB0::3::INSTR"}
TWIN_PAIRS = {
    "33500 and InfiniiVision": ("keysight_33500", "keysight_infiniivision", {"trigger": "external", "points": None}),
    "33500 and Rigol": ("keysight_33500", "rigol_ds1000z", {"trigger": 2}),
    "Red Pitaya alone": ("red_pitaya", "red_pitaya", {"trigger": "generator", "decimation": None, **_BOARD}),
    "Red Pitaya and InfiniiVision": ("red_pitaya", "keysight_infiniivision", {"points": None}),
}
SLOT_S = 1.536e-6  # three samples of a Red Pitaya that decimates by 64


def fringe(drive):
    return np.sin(np.pi / 2 * drive) ** 2


@dataclass
class Optics:
    """Each tail is a list of shares, one slot apart. The noise is that of a slot, whatever its number of samples."""

    tail: tuple = (0.75, 0.25)
    drive_tail: tuple = (1.0,)
    response: object = fringe
    delay_slots: float = 37.3
    samples: float = 1
    clock_error: float = 0.0
    noise: float = 0.01
    capture: str = "triggered"  # or "cut" to the length played, "rolled", or "free" running on a repeating waveform
    seed: int = 0

    def __post_init__(self):
        self.rng, self.played, self.laser = np.random.default_rng(self.seed), [], 1.0

    def write(self, levels):
        self.played = [*self.played[-2:], levels]

    def read(self):
        drive = self.played[-1] / 2
        loops = self.capture in ("free", "rolled")
        light = _spread(self.response(_spread(drive, self.drive_tail)), self.tail) * self.laser
        slots = {"triggered": len(drive) + self.delay_slots + 50, "free": 2.1 * len(drive)}.get(
            self.capture, len(drive)
        )
        delay = self.rng.uniform(0, len(drive)) if self.capture == "free" else self.delay_slots
        index = np.floor(np.arange(slots * self.samples) / self.samples * (1 + self.clock_error) - delay).astype(int)
        seen = light[index % len(light)] * (loops | (index >= 0) & (index < len(light)))
        return 0.1 + seen + self.rng.normal(0, self.noise * np.sqrt(self.samples), len(seen))

    def bench(self, slots, held=(), dark=0.0, **settings):
        generator = WaveformSource(self.write, limits=(0, 2), safe=0.25, dark=dark, repeating=self.capture == "free")
        scope = WaveformDetector(self.read, samples_per_slot=self.samples, **settings)
        return WaveformBench([generator, *held], scope, slots=slots)


def _spread(values, shares):
    return sum(share * np.roll(values, lag) for lag, share in enumerate(shares))


def tail_left_in(optics, response):
    """The rms error of values in 0..1 that are spread over the response, if all but the tail were known exactly."""
    grid, values = np.linspace(0, 1, 1001), np.random.default_rng(0).random(100_000)
    drive = np.interp(values, response(grid), grid)
    light = _spread(response(_spread(drive, optics.drive_tail)), optics.tail)
    return float(np.hypot(np.std(light - values), optics.noise))


@contextmanager
def served_waveform(folder, name, slots, **link):
    """Yields the virtual bench file and the generator's twin. Its low pass leaves 25% after one slot."""
    generator, digitizer, settings = TWIN_PAIRS[name]
    out = source(generator, channels=[1], limits=[0.1, 0.9], safe=0.3, dark=0.1, **link)
    meter = detector(digitizer, channels=[1], **settings | link)
    physics = {
        "seed": 0,
        "delay_s": 41.37 * SLOT_S,
        "tail_s": SLOT_S / np.log(4),
        "noise": {"additive_uncorrelated": 5e-5},
    }
    meter = {key: value for key, value in meter.items() if value is not None}
    with served(folder, [out], [meter], emulator=physics, waveform={"slots": slots, "slot_s": SLOT_S}) as (
        bench,
        twin_of,
    ):
        yield bench, twin_of(out)
