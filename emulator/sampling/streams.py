"""Unit Gaussians, addressed by shot: white, or with the drift of a term."""

import math
import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray, Seed, generator
from hwnoise.core.noise.events import TelegraphTerm
from hwnoise.core.noise.shape_kernels import hold
from hwnoise.core.noise.terms import Term
from hwnoise.core.threads import split_over_threads
from hwnoise.emulator.sampling.kernels import fill_normals, relax

_QUICK = 1 << 10  # where the parts begin that only smooth wanders draw
_OVERLAP = math.sqrt(8 / 9)  # the correlation of two wanders that get the same kicks, if one has half the memory


def new_key(rng: Seed) -> int:
    return int(generator(rng).integers(2**63))


def normals(key: int, stream: int, first_shot: int, shots: int, width: int) -> NDArray[np.float32]:
    """Rows first_shot.. of a stream that is read `width` draws to a shot."""
    out = np.empty(shots * width, np.float32)
    first = first_shot * width
    split_over_threads(lambda start, stop: fill_normals(key, stream, first + start, out[start:stop]), out.size, 1)
    return out.reshape(shots, width)


class Schedule(NamedTuple):
    """When a device is read for one row of values: tile after tile, each `readings` times in a row."""

    tiles: int = 1
    readings: int = 1
    lead_in: int = 0
    """Readings that pass unused before each tile's."""
    endless: bool = True
    """Whether the next row follows in time. If not, rows are independent, and may be drawn in any order."""

    def shows_drift(self, term: Term) -> bool:
        return not term.white and (self.endless or self.tiles * self.readings > 1)


class UnitNoise:
    """The `width` sources of a term, each of unit variance. An endless drift has a state: draw its shots in order."""

    def __init__(self, key: int, term: Term, width: int, schedule: Schedule) -> None:
        self._key = key if term.stream is not None else new_key([key, zlib.crc32(term.name.encode())])
        self._stream, self._width, self._schedule = term.stream or 0, width, schedule
        self._drift = term.drift if schedule.shows_drift(term) else None
        self._levels: list[FloatArray] = []
        self._next_row = -1
        self._step = hold if isinstance(term, TelegraphTerm) else relax

    def _normals(self, part: int, first: int, count: int, each: int = 1) -> NDArray[np.float32]:
        """As (count, each, source)."""
        draws = normals(self._key, self._stream + (part << 16), first, count, each * self._width)
        return draws.reshape(count, each, self._width)

    def draw(self, first_shot: int, shots: int) -> FloatArray:
        """As (shot, tile, source). A row has a shot for each of its readings, and only whole rows can be drawn."""
        tiles, readings, lead_in, endless = self._schedule
        if self._drift is None:
            return self._normals(0, first_shot, shots, tiles)
        first, rows = first_shot // readings, shots // readings
        visits = np.arange(first * tiles, (first + rows) * tiles) if endless else np.arange(tiles)
        times = np.add.outer(visits * (lead_in + readings), np.arange(readings)).ravel()
        dtype = np.float64 if endless else np.float32

        def series(part: int) -> FloatArray:
            return self._normals(part, first, rows, tiles * readings).reshape(-1, len(times), self._width)

        def starts(part: int) -> FloatArray:
            return self._normals(part, first, 1 if endless else rows)[:, 0].astype(np.float64)

        wanders, levels = self._drift.wanders, self._levels
        if not endless or first != self._next_row:
            levels = [starts(1 + 4 * k) for k in range(len(wanders))]
            for k in (k for k, wander in enumerate(wanders) if wander.smooth):
                quick = _OVERLAP * levels[k] + math.sqrt(1 - _OVERLAP**2) * starts(_QUICK + 1 + 4 * k)
                levels[k] = np.array([levels[k], quick])
        if endless:
            self._levels, self._next_row = levels, first + rows
        total = np.multiply(series(0), math.sqrt(max(1 - self._drift.slow_fraction, 0.0)), dtype=dtype)
        gaps = np.diff(times, prepend=times[0] - 1 - lead_in)
        for k, (wander, level) in enumerate(zip(wanders, levels, strict=True)):
            steps, size = gaps / wander.memory_readings, math.sqrt(wander.fraction)
            if wander.smooth:
                _add_smooth(level, steps, series(2 + 4 * k), series(_QUICK + 2 + 4 * k), size, total)
            else:
                decays = np.exp(-steps)
                self._step(level, decays, np.sqrt(1 - decays**2), series(2 + 4 * k), size, total)
        for k, line in enumerate(self._drift.lines):
            pairs = self._normals(3 + 4 * k, 0 if endless else first, len(total), 2).astype(np.float64)
            phase, angle = np.arctan2(pairs[:, :1], pairs[:, 1:]), 2 * np.pi * (times * line.cycles_per_reading % 1)
            sine, cosine = math.sqrt(2 * line.fraction) * np.array([np.sin(angle), np.cos(angle)])[..., None]
            total += sine * np.cos(phase) + cosine * np.sin(phase)
        return total.reshape(rows, tiles, readings, self._width).swapaxes(1, 2).reshape(shots, tiles, self._width)


def _add_smooth(
    levels: FloatArray, steps: FloatArray, kicks: FloatArray, spare: FloatArray, size: float, out: FloatArray
) -> None:
    """A smooth wander is √6 times a first-order one, less √3 times one of half its memory. The same white noise drives
    both, and cancels at short times. `steps` are in memories, and `levels` holds the state of both."""
    slow, both, quick = (-np.expm1(-rate * steps) for rate in (2, 3, 4))
    shared = _OVERLAP * both / np.sqrt(slow)
    own = np.sqrt(np.maximum(quick - shared**2, 0.0))
    relax(levels[0], np.exp(-steps), np.sqrt(slow), kicks, math.sqrt(6) * size, out)
    mixed = shared[:, None] * kicks + own[:, None] * spare
    relax(levels[1], np.exp(-2 * steps), np.ones_like(steps), mixed.astype(kicks.dtype), -math.sqrt(3) * size, out)
