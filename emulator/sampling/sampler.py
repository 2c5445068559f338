"""Adds a `NoiseModel`'s noise to clean signals."""

import math

import numpy as np

from hwnoise.core.arrays import FloatArray, Seed
from hwnoise.core.noise.model import TERMS, NoiseModel, Term
from hwnoise.core.threads import split_over_threads
from hwnoise.emulator.sampling.kernels import fill_readings
from hwnoise.emulator.sampling.streams import UnitNoise, new_key

_PRIVATE_TERMS: tuple[Term, ...] = ("additive_uncorrelated", "multiplicative_uncorrelated", "shot")
_PRIVATE_STREAM, _DRIVE_STREAM, _FIRST_STRUCTURE_STREAM = range(len(TERMS), len(TERMS) + 3)
_BLOCK_VALUES = 1 << 20  # bounds the temporaries of the steps that numpy does


class Sampler:
    """The noise of `channels` neurons. A shot's noise depends on the seed and the shot's number alone.

    With `in_time=False` each drifting term is drawn white, at its full variance. The sampler then has no state, and
    any thread may draw any shots.
    """

    def __init__(self, noise: NoiseModel, channels: int, *, rng: Seed = None, in_time: bool = True) -> None:
        self.noise, self.channels = noise, channels
        self.key = key = new_key(rng)
        drift = noise.drift if in_time else {}

        def source(term: Term, width: int) -> UnitNoise:
            return UnitNoise(key, TERMS.index(term), width, drift.get(term))

        self._offset = source("additive_correlated", 1)
        self._gain = source("multiplicative_correlated", 1)
        self._drive = UnitNoise(key, _DRIVE_STREAM, int(noise.drive_of_channel(channels).max()) + 1, None)
        variances = dict(zip(_PRIVATE_TERMS, noise.private_variances(channels), strict=True))
        white = np.array([row * (term not in drift) for term, row in variances.items()])
        self._white: dict[object, FloatArray] = {white.dtype: white}  # float32 on demand: it can overflow
        self._drifting = [
            (term, np.sqrt(row), source(term, channels)) for term, row in variances.items() if term in drift
        ]
        self._structure = []
        for stream, part in enumerate(noise.structure, _FIRST_STRUCTURE_STREAM):
            mixing = part.mixing()
            draws = UnitNoise(key, stream, mixing.shape[1], part.drift if in_time else None)
            self._structure.append((part.follows_signal, mixing, draws))

    def sample(self, signal: FloatArray, repeats: int, first_shot: int) -> FloatArray:
        """Noisy signals above dark (pattern, repeat, channel), in the type of `signal` (pattern, channel).

        They take the shots from `first_shot` on, pattern by pattern. Drive noise and `read_out` are not included.
        """
        signal = np.require(signal, requirements=["C", "W"])  # other layouts would each compile the kernel again
        out = np.empty((len(signal) * repeats, self.channels), signal.dtype)
        plain = not (self._drifting or self._structure)
        block = _BLOCK_VALUES // 4 if plain else max(1, _BLOCK_VALUES // self.channels)
        for start in range(0, len(out), block):
            self._fill(signal, repeats, start, first_shot + start, out[start : start + block])
        return out.reshape(len(signal), repeats, self.channels)

    def _fill(self, signal: FloatArray, repeats: int, first_row: int, first_shot: int, out: FloatArray) -> None:
        shots = len(out)
        gains = math.sqrt(2 * self.noise.multiplicative_correlated) * self._gain.draw(first_shot, shots)[:, 0]
        gains = 1 + gains.astype(out.dtype, copy=False)
        offsets = math.sqrt(2 * self.noise.additive_correlated) * self._offset.draw(first_shot, shots)[:, 0]
        offsets = offsets.astype(out.dtype, copy=False)

        if (white := self._white.get(out.dtype)) is None:
            white = self._white[out.dtype] = self._white[np.dtype(np.float64)].astype(out.dtype)

        def fill(start: int, stop: int) -> None:
            part, shot, row = slice(start, stop), first_shot + start, first_row + start
            fill_readings(
                self.key, _PRIVATE_STREAM, shot, signal, repeats, row, gains[part], offsets[part], white, out[part]
            )

        split_over_threads(fill, shots, self.channels)
        if not (self._drifting or self._structure):
            return
        clean = signal[np.arange(first_row, first_row + shots) // repeats]
        for term, deviation, source in self._drifting:
            extra = deviation * source.draw(first_shot, shots)
            if term == "multiplicative_uncorrelated":
                extra *= clean * gains[:, None]
            elif term == "shot":
                extra *= np.sqrt(np.abs(clean))
            out += extra
        for follows_signal, mixing, source in self._structure:
            extra = (mixing @ source.draw(first_shot, shots).T).T
            out += extra * clean if follows_signal else extra

    def noisy_signal(self, drive: FloatArray, first_shot: int) -> FloatArray:
        """The signal above dark (shot, channel) for drives (shot, drive), with the drive's own noise."""
        if self.noise.drive_noise:
            jitter = math.sqrt(2 * self.noise.drive_noise) * self._drive.draw(first_shot, len(drive))
            drive = drive[:, : jitter.shape[1]] + jitter
        return self.noise.signal(drive)

    def read_out(self, values: FloatArray) -> FloatArray:
        """Turn signals above dark into readings, in place: dark offset, clipping, quantization."""
        noise = self.noise
        if noise.dark_offset is not None:
            values += noise.dark_offset
        if noise.clip:
            low, high = noise.clip
            np.clip(values, low, high, out=values)
            if noise.adc_bits:
                step = (high - low) / (2**noise.adc_bits - 1)
                values[...] = low + step * np.rint((values - low) / step)
        return values
