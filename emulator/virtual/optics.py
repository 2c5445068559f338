"""The optical system between the sources' outputs and the detectors' inputs."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.emulator.emulator import Emulator
from hwnoise.emulator.virtual.spec import Channel, Span

FULL_DRIVE_SIGNAL = {"V": 0.8, "W": 0.8e-3, "A": 80e-6}
MAX_HISTORY = 1_000_000
_UNDRIVEN = 0.5
_DARK_TOLERANCE = 1e-4  # of the limits' width: clients round the levels that they send
_BLOCK_VALUES = 1 << 20


class Output:
    """What one output really puts out."""

    def __init__(self) -> None:
        self.level, self.on = 0.0, False
        self.history: deque[float] = deque(maxlen=MAX_HISTORY)
        self._extremes: tuple[float, ...] = (0.0,)

    def apply(self, level: float, on: bool = True, swing: float = 0.0) -> None:
        """Put out `level` ± `swing`, or nothing."""
        # Rounding keeps a level at its limit from passing it on the way through a voltage divider.
        self.level, self.on = round(level, 14) if on else 0.0, on
        extremes = (self.level - swing, self.level + swing) if on and swing else (self.level,)
        if extremes != self._extremes:
            self._extremes = extremes
            self.history.extend(extremes)


class Optics:
    def __init__(self, noise: NoiseModel | None, channels: int) -> None:
        self.channels = max(channels, 1)
        self.drives: list[tuple[Output, Span]] = []
        self.held: list[tuple[Output, Span]] = []
        self.weights: list[tuple[Output, Span]] = []
        self.signed_weights = False
        self._given = noise

    def noise(self, unit: str) -> NoiseModel:
        """The model behind readings in this unit."""
        if unit not in FULL_DRIVE_SIGNAL:
            raise InputError(f"unit must be one of {', '.join(FULL_DRIVE_SIGNAL)}, not {unit!r}")
        full, drives = FULL_DRIVE_SIGNAL[unit], self.channels if self.weights else max(len(self.drives), 1)
        noise = self._given or NoiseModel(
            additive_uncorrelated=2e-4 * full**2,
            additive_correlated=1e-4 * full**2,
            multiplicative_uncorrelated=2e-4,
            multiplicative_correlated=1e-4,
        )
        noise.require_width(self.channels)
        feeds = np.arange(self.channels) % drives if noise.feeds is None else noise.feeds
        if feeds.max() >= drives:
            raise InputError(f"feeds names drive {feeds.max()}, counting from 0, but the bench has {drives} drives")
        return noise.replace(feeds=feeds, gain=full if noise.gain is None else noise.gain)

    def drive(self) -> FloatArray | None:
        """The drives as (1, drive), or None while the light is off."""
        if any(_is_dark(*held) for held in self.held):
            return None
        if not self.drives:
            return np.full((1, 1), _UNDRIVEN)
        if all(_is_dark(*drive) for drive in self.drives):
            return None
        drive = _shares(self.drives)
        if not self.weights:
            return drive
        weights = _shares(self.weights).reshape(drive.size, -1)
        if self.signed_weights:  # light cannot be negative, so a product of 0 is half of full scale
            return 0.5 + drive @ (weights - 0.5) / drive.size
        return drive @ weights / drive.size


def _shares(outputs: Sequence[tuple[Output, Span]]) -> FloatArray:
    return np.clip([[(output.level - low) / (high - low) for output, (low, high, _) in outputs]], 0.0, 1.0)


def _is_dark(output: Output, span: Span) -> bool:
    return abs(output.level - span.dark) <= _DARK_TOLERANCE * (span.high - span.low)


class Light:
    """What reaches one instrument. It has its own shots, so that it shares no noise with another."""

    def __init__(self, optics: Optics, columns: dict[Channel, int], rng: np.random.Generator) -> None:
        self.columns, self._optics = columns, optics
        self._streams = dict(zip(FULL_DRIVE_SIGNAL, rng.spawn(len(FULL_DRIVE_SIGNAL)), strict=True))
        self._emulators: dict[str, Emulator] = {}

    def read(self, channels: Sequence[Channel], shots: int, unit: str, averaged: int = 1) -> FloatArray:
        """Readings (channel, shot), each as quiet as the mean of `averaged` shots. An unwired channel reads 0."""
        readings = np.zeros((len(channels), shots))
        rows = [row for row, channel in enumerate(channels) if channel in self.columns]
        if not rows:
            return readings
        if unit not in self._emulators:
            self._emulators[unit] = Emulator(self._optics.channels, self._optics.noise(unit), rng=self._streams[unit])
        emulator, drive = self._emulators[unit], self._optics.drive()
        columns, block = [self.columns[channels[row]] for row in rows], max(_BLOCK_VALUES // emulator.channels, 1)
        for start in range(0, shots, block):
            count = min(block, shots - start)
            lit = (
                emulator.measure_dark(count) if drive is None else emulator.measure(drive[:, : emulator.drives], count)
            )
            readings[rows, start : start + count] = lit.reshape(count, -1)[:, columns].T
        if averaged > 1:
            noise = emulator.noise
            clean = np.zeros(emulator.channels) if drive is None else noise.signal(drive)[0]
            mean = (clean + (0.0 if noise.dark_offset is None else noise.dark_offset))[columns, None]
            readings[rows] = mean + (readings[rows] - mean) / math.sqrt(averaged)
        return readings
