"""The one sampler: it adds a `NoiseModel`'s terms to clean values, for the emulator, networks, reservoirs and torch."""

import math

import numpy as np

from hwnoise.core.arrays import FloatArray, Seed
from hwnoise.core.blocks import cut
from hwnoise.core.noise.detector import BalancedShot
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.terms import OwnGain, OwnNoise, SharedGain, SharedOffset, Term
from hwnoise.core.threads import split_over_threads
from hwnoise.emulator.sampling.kernels import fill_readings
from hwnoise.emulator.sampling.streams import Schedule, UnitNoise, new_key

_MERGED_STREAM = 5


class Sampler:
    """The noise of rows of `neurons` values, which take the device's first `channels` tile after tile.

    A value v stands for the signal `unit` · (v + `shift`), where each is one number or one for each neuron.
    A shot's noise depends on the seed and on its number alone.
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
        unit: float | FloatArray = 1.0,
        shift: float | FloatArray = 0.0,
        rng: Seed = None,
    ) -> None:
        self.key, self.neurons = new_key(rng), neurons or channels
        self._channels, self._schedule, self._unit, self._shift = channels, schedule, unit, shift
        self._draws = {term: UnitNoise(self.key, term, term.sources(channels), schedule) for term in noise.terms}
        self._has_state = schedule.endless and not all(term.white for term in noise.terms)
        self.on_drive = [term for term in noise.terms if term.on_drive]
        self.gain_term = next((term for term in noise.terms if isinstance(term, SharedGain)), None)
        self.offset_term = next((term for term in noise.terms if isinstance(term, SharedOffset)), None)
        merged = [term for term in noise.terms if isinstance(term, OwnNoise) and not schedule.shows_drift(term)]
        in_kernel = (self.gain_term, self.offset_term, *merged, *self.on_drive)
        self.others = [term for term in noise.terms if term not in in_kernel]

        levels = np.zeros((6, channels))
        for term in merged:
            levels[term.power] += term.level(channels)
        levels[4:] = [
            np.ones(channels) if term is None else term.reach(channels) for term in (self.gain_term, self.offset_term)
        ]
        levels = np.ascontiguousarray(np.tile(levels, schedule.tiles)[:, : self.neurons])
        self._typical_unit = float(np.mean(np.abs(unit)) if np.ndim(unit) else unit)
        levels[0], levels[1], levels[3] = levels[0] / np.square(unit), levels[1] / np.abs(unit), shift
        levels[5] *= self._typical_unit / unit
        self.merged = levels[:3]
        """(power, neuron). Given the gain g, the merged draw has the variance [0] + [1] |x| + [2] (g x)²."""
        self._by_neuron: dict[object, FloatArray] = {levels.dtype: levels}  # float32 on demand, since it can overflow

    def disturbed(self, drive: FloatArray, first_shot: int) -> FloatArray:
        """Each channel's drive (shot, tile, channel), with the terms that act on it."""
        changes = (term.sample(drive, self._draws[term].draw(first_shot, len(drive))) for term in self.on_drive)
        return sum(changes, drive)

    def shared(self, term: Term | None, first_shot: int, shots: int, dtype: np.dtype) -> FloatArray:
        """The shared gain less 1, or the shared offset, as (shot, tile)."""
        if term is None:
            return np.zeros((shots, self._schedule.tiles), dtype)
        deviation = math.sqrt(2 * term.intensity) / (1.0 if term.power else self._typical_unit)
        return (deviation * self._draws[term].draw(first_shot, shots)[..., 0]).astype(dtype, copy=False)

    def sample(
        self,
        values: FloatArray,
        repeats: int,
        first_shot: int,
        slopes: FloatArray | None = None,
        *,
        hold: int = 1,
        dark: bool = False,
    ) -> FloatArray:
        """Noisy rows (row × repeat, neuron) for `values` (row, neuron), which take the shots from `first_shot` on.

        `slopes` gets their derivative with the draws held fixed. The terms on the drive are left to `disturbed`.
        One setting of the drives lasts for `hold` shots. With `dark`, the terms that need light are left out.
        """
        values = np.require(values, requirements=["C", "W"])  # other layouts would each compile the kernel again
        out = np.empty((len(values) * repeats, self.neurons), values.dtype)
        gradient, each = out[:0] if slopes is None else slopes, self._schedule.readings
        if out.dtype not in self._by_neuron:
            self._by_neuron[out.dtype] = self._by_neuron[np.dtype(np.float64)].astype(out.dtype)

        others = [term for term in self.others if not (dark and (term.held or isinstance(term, BalancedShot)))]

        def fill(start: int, stop: int) -> None:
            for block in cut(stop - start, each * self._schedule.tiles * self._channels):
                shots = slice((start + block.start) * each, (start + block.stop) * each)
                self._fill(
                    values, repeats, shots.start, first_shot + shots.start, hold, others, out[shots], gradient[shots]
                )

        if self._has_state:
            fill(0, len(out) // each)
        else:
            split_over_threads(fill, len(out) // each, each * self.neurons)
        return out

    def _fill(
        self,
        values: FloatArray,
        repeats: int,
        first_row: int,
        first_shot: int,
        hold: int,
        others: list[Term],
        out: FloatArray,
        slopes: FloatArray,
    ) -> None:
        shots, dtype, channels, each = len(out), out.dtype, self._channels, self._by_neuron[out.dtype]
        excess, offsets = (self.shared(term, first_shot, shots, dtype) for term in (self.gain_term, self.offset_term))
        fill_readings(
            self.key,
            _MERGED_STREAM,
            first_shot,
            values,
            repeats,
            first_row,
            channels,
            excess,
            offsets,
            each,
            out,
            slopes,
        )
        if not others:
            return
        signal, unit = np.zeros((shots, self._schedule.tiles * channels), dtype), np.asarray(self._unit, dtype)
        rows = (
            slice(first_row, first_row + shots) if repeats == 1 else np.arange(first_row, first_row + shots) // repeats
        )
        x = np.multiply(values[rows] + each[3], unit, out=signal[:, : self.neurons])
        tiled = signal.reshape(shots, -1, channels)
        for term in others:
            seen = tiled
            if isinstance(term, OwnGain) and self.gain_term:
                seen = tiled * (1 + excess[..., None] * self.gain_term.reach(channels).astype(dtype))
            draws = self._held(term, first_shot, shots, first_row % hold, hold if term.held else 1)
            change = term.sample(seen, draws).reshape(shots, -1)[:, : self.neurons]
            out += change / unit
            if term.power and len(slopes):
                slopes += term.power / 2 * np.divide(change, x, out=np.zeros_like(change), where=x != 0)

    def _held(self, term: Term, first_shot: int, shots: int, passed: int, hold: int) -> FloatArray:
        """Each setting keeps the draw of its first shot. Of the first setting, `passed` shots have gone by."""
        draws = self._draws[term].draw(first_shot, shots)
        if hold == 1:
            return draws
        if passed:
            draws[0] = self._draws[term].draw(first_shot - passed, 1)[0]
        return draws[np.maximum((np.arange(shots) + passed) // hold * hold - passed, 0)]
