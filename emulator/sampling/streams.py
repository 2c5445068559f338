"""Unit Gaussians, addressed by shot: white, or with the drift of a term."""

import math

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray, Seed, generator
from hwnoise.core.noise.drift import Drift
from hwnoise.core.threads import split_over_threads
from hwnoise.emulator.sampling.kernels import fill_normals, relax


def new_key(rng: Seed) -> int:
    return int(generator(rng).integers(2**63))


def normals(key: int, stream: int, first_shot: int, shots: int, width: int) -> NDArray[np.float32]:
    """Rows first_shot.. of a stream that is read `width` draws to a shot."""
    out = np.empty(shots * width, np.float32)
    first = first_shot * width
    split_over_threads(lambda start, stop: fill_normals(key, stream, first + start, out[start:stop]), out.size, 1)
    return out.reshape(shots, width)


class UnitNoise:
    """`width` independent noises of unit variance. With a drift it has a state, so shots must be drawn in order."""

    def __init__(self, key: int, stream: int, width: int, drift: Drift | None) -> None:
        self._key, self._stream, self._width, self._drift = key, stream, width, drift
        self._levels: list[FloatArray] = []
        self._next_shot = -1

    def _normals(self, part: int, first_shot: int, shots: int) -> NDArray[np.float32]:
        return normals(self._key, self._stream + (part << 16), first_shot, shots, self._width)

    def draw(self, first_shot: int, shots: int) -> FloatArray:
        white = self._normals(0, first_shot, shots)
        if self._drift is None:
            return white
        wanders, lines = self._drift.wanders, self._drift.lines
        if first_shot != self._next_shot:
            self._levels = [self._normals(1 + 4 * k, first_shot, 1)[0].astype(np.float64) for k in range(len(wanders))]
        self._next_shot = first_shot + shots

        total = math.sqrt(max(1 - self._drift.slow_fraction, 0.0)) * white.astype(np.float64)
        slow = np.empty_like(total)
        for k, (wander, level) in enumerate(zip(wanders, self._levels, strict=True)):
            decay = math.exp(-1 / wander.memory_readings)
            relax(level, decay, math.sqrt(1 - decay**2), self._normals(2 + 4 * k, first_shot, shots), slow)
            total += math.sqrt(wander.fraction) * slow
        for k, line in enumerate(lines):
            phase = np.arctan2(*self._normals(3 + 4 * k, 0, 2).astype(np.float64))
            turns = np.arange(first_shot, first_shot + shots)[:, None] * line.cycles_per_reading % 1
            total += math.sqrt(2 * line.fraction) * np.sin(2 * np.pi * turns + phase)
        return total
