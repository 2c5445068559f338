"""The one sampler: it adds a `NoiseModel`'s terms to clean values, for the emulator, networks, reservoirs and torch."""

import math

import numpy as np

from hwnoise.core.arrays import FloatArray, Seed
from hwnoise.core.blocks import cut
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.terms import OwnGain, OwnNoise, SharedGain, SharedOffset, Term
from hwnoise.core.threads import split_over_threads
from hwnoise.emulator.sampling.kernels import fill_readings
from hwnoise.emulator.sampling.streams import Schedule, UnitNoise, new_key

_MERGED_STREAM = 5


class Sampler:
    """The noise of rows of `neurons` values, which take the device's first `channels` tile after tile.

    A value v stands for the signal `unit` · (v + `shift`). A shot's noise depends on the seed and on its number alone.
    One kernel applies the shared gain and offset, and the white `OwnNoise` terms as one merged draw. Every other term
    is added by its own `sample`.
    """

    def __init__(
        self,
        noise: NoiseModel,
        channels: int,
        schedule: Schedule = Schedule(),  # noqa: B008
        *,
        neurons: int | None = None,
        unit: float = 1.0,
        shift: float = 0.0,
        rng: Seed = None,
    ) -> None:
        self.key, self.neurons = new_key(rng), neurons or channels
        self._channels, self._schedule, self._unit, self._shift = channels, schedule, unit, shift
        self._draws = {term: UnitNoise(self.key, term, term.sources(channels), schedule) for term in noise.terms}
        self._has_state = schedule.endless and not all(term.white for term in noise.terms)
        self.on_drive = [term for term in noise.terms if term.on_drive]
        self.gain_term = next((term for term in noise.terms if type(term) is SharedGain), None)
        self.offset_term = next((term for term in noise.terms if type(term) is SharedOffset), None)
        merged = [term for term in noise.terms if isinstance(term, OwnNoise) and not schedule.shows_drift(term)]
        in_kernel = (self.gain_term, self.offset_term, *merged, *self.on_drive)
        self.others = [term for term in noise.terms if term not in in_kernel]

        levels = np.zeros((3, channels))
        for term in merged:
            power = term.power or 0
            levels[power] += term.level(channels) / abs(unit) ** (2 - power)
        self.merged = np.ascontiguousarray(np.tile(levels, schedule.tiles)[:, : self.neurons])
        """(power, neuron). Given the gain g, the merged draw has the variance [0] + [1] |x| + [2] (g x)²."""
        self._merged: dict[object, FloatArray] = {}  # in each float type on demand, since float32 can overflow

    def disturbed(self, drive: FloatArray, first_shot: int) -> FloatArray:
        """Each channel's drive (shot, tile, channel), with the terms that act on it."""
        changes = (term.sample(drive, self._draws[term].draw(first_shot, len(drive))) for term in self.on_drive)
        return sum(changes, drive)

    def shared(self, term: Term | None, first_shot: int, shots: int, dtype: np.dtype) -> FloatArray:
        """The shared gain less 1, or the shared offset, as (shot, tile)."""
        if term is None:
            return np.zeros((shots, self._schedule.tiles), dtype)
        deviation = math.sqrt(2 * term.intensity) / (1.0 if term.power else self._unit)
        return (deviation * self._draws[term].draw(first_shot, shots)[..., 0]).astype(dtype, copy=False)

    def sample(self, values: FloatArray, repeats: int, first_shot: int, slopes: FloatArray | None = None) -> FloatArray:
        """Noisy rows (row × repeat, neuron) for `values` (row, neuron), which take the shots from `first_shot` on.

        `slopes` gets their derivative with the draws held fixed. The terms on the drive are left to `disturbed`.
        """
        values = np.require(values, requirements=["C", "W"])  # other layouts would each compile the kernel again
        out = np.empty((len(values) * repeats, self.neurons), values.dtype)
        gradient, each = out[:0] if slopes is None else slopes, self._schedule.readings
        if out.dtype not in self._merged:
            self._merged[out.dtype] = self.merged.astype(out.dtype)

        def fill(start: int, stop: int) -> None:
            for block in cut(stop - start, each * self._schedule.tiles * self._channels):
                shots = slice((start + block.start) * each, (start + block.stop) * each)
                self._fill(values, repeats, shots.start, first_shot + shots.start, out[shots], gradient[shots])

        if self._has_state:
            fill(0, len(out) // each)
        else:
            split_over_threads(fill, len(out) // each, each * self.neurons)
        return out

    def _fill(
        self, values: FloatArray, repeats: int, first_row: int, first_shot: int, out: FloatArray, slopes: FloatArray
    ) -> None:
        shots, dtype = len(out), out.dtype
        gains = 1 + self.shared(self.gain_term, first_shot, shots, dtype)
        offsets = self.shared(self.offset_term, first_shot, shots, dtype)
        shared, own, shift = (self._channels, gains, offsets), self._merged[dtype], dtype.type(self._shift)
        fill_readings(
            self.key, _MERGED_STREAM, first_shot, values, repeats, first_row, shift, *shared, own, out, slopes
        )
        if not self.others:
            return
        signal = np.zeros((shots, self._schedule.tiles * self._channels), dtype)
        signal[:, : self.neurons] = self._unit * (values[np.arange(first_row, first_row + shots) // repeats] + shift)
        tiled = signal.reshape(shots, -1, self._channels)
        for term in self.others:
            seen = tiled * gains[..., None] if isinstance(term, OwnGain) else tiled
            change = term.sample(seen, self._draws[term].draw(first_shot, shots)).reshape(shots, -1)[:, : self.neurons]
            out += change / self._unit
            if term.power and len(slopes):
                x = signal[:, : self.neurons]
                slopes += term.power / 2 * np.divide(change, x, out=np.zeros_like(change), where=x != 0)
