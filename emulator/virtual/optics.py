"""The optical system between the sources' outputs and the detectors' inputs."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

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


class Waveform(NamedTuple):
    """It repeats. Its points lie in -1..1, and are scaled by the output's swing."""

    points: FloatArray
    point_s: float


class Sweep(NamedTuple):
    """How a digitizer samples."""

    interval_s: float
    triggered: bool
    """Whether it starts with the waveform, and not at any moment."""
    own_clock: bool = True
    """Whether its samples fall at any phase of the generator's."""


class Terminal:
    """What one output really puts out."""

    def __init__(self) -> None:
        self.level, self.on, self.swing = 0.0, False, 0.0
        self.waveform: Waveform | None = None
        self.history: deque[float] = deque(maxlen=MAX_HISTORY)
        self._extremes: tuple[float, ...] = (0.0,)

    def apply(self, level: float, on: bool = True, swing: float = 0.0, waveform: Waveform | None = None) -> None:
        """Put out `level` ± `swing`, or nothing."""
        # Rounding keeps a level at its limit from passing it on the way through a voltage divider.
        self.level, self.on = round(level, 14) if on else 0.0, on
        self.swing, self.waveform = (swing, waveform) if on and swing else (0.0, None)
        extremes = (round(level - swing, 14), round(level + swing, 14)) if self.swing else (self.level,)
        if extremes != self._extremes:
            self._extremes = extremes
            self.history.extend(extremes)


class Optics:
    def __init__(self, noise: NoiseModel | None, channels: int, delay_s: float = 0.0, tail_s: float = 0.0) -> None:
        self.channels, self.delay_s, self.tail_s = max(channels, 1), delay_s, tail_s
        self.drives: list[tuple[Terminal, Span]] = []
        self.held: list[tuple[Terminal, Span]] = []
        self.weights: list[tuple[Terminal, Span]] = []
        self.signed_weights = False
        self._given = noise
        if tail_s:  # imported now, or the first capture could time out
            from scipy.signal import lfilter

            self._filter = lfilter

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

    @property
    def waveform(self) -> Waveform | None:
        """What the first drive plays, if anything."""
        return self.drives[0][0].waveform if self.drives and not self.weights else None

    def in_time(self, noise: NoiseModel, times_s: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The drives at these times after the waveform's start, and what the photodiode's tail adds to the signal."""
        output, (low, high, _) = self.drives[0]
        assert output.waveform is not None
        points, point_s = output.waveform
        drive = np.repeat(_shares(self.drives), len(points), axis=0)
        drive[:, 0] = np.clip((output.level + output.swing * points - low) / (high - low), 0.0, 1.0)
        # The small shift keeps a sample that falls on an edge from landing on either side by rounding.
        whole, since_s = np.divmod(times_s - self.delay_s + 1e-6 * point_s, point_s)
        index = whole.astype(np.int64) % len(points)
        if not self.tail_s:
            return drive[index], np.zeros((1, 1))
        signal, kept = noise.signal(drive), math.exp(-point_s / self.tail_s)
        # A first-order low pass, solved exactly from its state at the start of each point, in the second period.
        state = self._filter([0, 1 - kept], [1, -kept], np.tile(signal, (2, 1)), axis=0)[len(points) :]
        return drive[index], (state - signal)[index] * np.exp(-since_s / self.tail_s)[:, None]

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


def _shares(outputs: Sequence[tuple[Terminal, Span]]) -> FloatArray:
    return np.clip([[(output.level - low) / (high - low) for output, (low, high, _) in outputs]], 0.0, 1.0)


def _is_dark(output: Terminal, span: Span) -> bool:
    return abs(output.level - span.dark) <= _DARK_TOLERANCE * (span.high - span.low)


class Light:
    """What reaches one instrument. It has its own shots, so that it shares no noise with another."""

    def __init__(self, optics: Optics, columns: dict[Channel, int], rng: np.random.Generator) -> None:
        self.columns, self._optics = columns, optics
        self._streams = dict(zip(FULL_DRIVE_SIGNAL, rng.spawn(len(FULL_DRIVE_SIGNAL)), strict=True))
        self._emulators: dict[str, Emulator] = {}
        self._phases = rng

    @property
    def is_synchronised(self) -> bool:
        """Whether a waveform plays. Its start then sends a pulse to every trigger input."""
        return self._optics.waveform is not None

    def read(
        self, channels: Sequence[Channel], shots: int, unit: str, averaged: int = 1, sweep: Sweep | None = None
    ) -> FloatArray:
        """Readings (channel, shot), each as quiet as the mean of `averaged` shots. An unwired channel reads 0."""
        readings = np.zeros((len(channels), shots))
        rows = [row for row, channel in enumerate(channels) if channel in self.columns]
        if not rows:
            return readings
        if unit not in self._emulators:
            self._emulators[unit] = Emulator(self._optics.channels, self._optics.noise(unit), rng=self._streams[unit])
        emulator, drive = self._emulators[unit], self._optics.drive()
        columns, block = [self.columns[channels[row]] for row in rows], max(_BLOCK_VALUES // emulator.channels, 1)
        if sweep and drive is not None and (waveform := self._optics.waveform):
            start_s = self._phases.random() * (
                sweep.own_clock * sweep.interval_s if sweep.triggered else len(waveform.points) * waveform.point_s
            )
            drive, tail = self._optics.in_time(emulator.noise, start_s + sweep.interval_s * np.arange(shots))
            lit = _averaged(emulator.measure(drive[:, : emulator.drives])[:, 0], emulator.noise, drive, averaged)
            readings[rows] = (lit + tail)[:, columns].T
            return readings
        for start in range(0, shots, block):
            count = min(block, shots - start)
            lit = (
                emulator.measure_dark(count) if drive is None else emulator.measure(drive[:, : emulator.drives], count)
            )
            lit = _averaged(lit.reshape(count, -1), emulator.noise, drive, averaged)
            readings[rows, start : start + count] = lit[:, columns].T
        return readings


def _averaged(shots: FloatArray, noise: NoiseModel, drive: FloatArray | None, count: int) -> FloatArray:
    if count == 1:
        return shots
    mean = (0.0 if drive is None else noise.signal(drive)) + (0.0 if noise.dark_offset is None else noise.dark_offset)
    return np.asarray(mean + (shots - mean) / math.sqrt(count))
