"""The reading of a tile's sums: the noise of each product, the readout's own noise, and the ADC."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.noise.by_weight import at_weight
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.signal_path import Respond
from hwnoise.core.noise.terms import OwnOffset
from hwnoise.emulator.sampling.cells import Held, steps_to_one
from hwnoise.emulator.sampling.product_kernels import add_readings
from hwnoise.emulator.sampling.sampler import Sampler
from hwnoise.emulator.sampling.streams import Schedule, normals


class Converter(NamedTuple):
    """The ADC of `output_bits`, in units of sums."""

    low: float = -math.inf
    high: float = math.inf
    step: float = 0.0

    @classmethod
    def of(cls, model: MatrixModel, largest: float | None, *, signed: bool) -> "Converter":
        if largest is None:
            return cls()
        steps = steps_to_one(model.output_bits, signed=signed)
        return cls(-largest if signed else 0.0, largest, largest / steps if steps else 0.0)


class ProductNoise(NamedTuple):
    """The variance of one reading of x @ weights: `by_norm` · Σ x² + x² @ `by_square` + |x| @ `by_size`."""

    by_norm: float
    by_square: FloatArray | None
    by_size: FloatArray | None

    @classmethod
    def of(cls, model: MatrixModel, held: Held, shot: float) -> "ProductNoise":
        read, homodyne = at_weight(model.read_sd, held.weights) ** 2, model.detection == "homodyne"
        by_size = None
        if shot and not homodyne:
            by_size = shot * (np.abs(held.weights) if held.light is None else held.light)
        by_norm, by_square = (0.0, read) if np.ndim(read) else (read, None)
        return cls(by_norm + shot * homodyne, by_square, by_size)

    def by_value(self, inputs: FloatArray, rows: slice, *, patches: bool = False) -> FloatArray | None:
        """The part that differs between outputs, for (..., input), or for patches (sample, input, position)."""
        total = None
        for size, matrix in ((np.square, self.by_square), (np.abs, self.by_size)):
            if matrix is not None:
                part = matrix[rows].T @ size(inputs) if patches else size(inputs) @ matrix[rows]
                total = part if total is None else np.add(total, part, out=total)
        return total


def white_variance(output: NoiseModel | None) -> float | None:
    """The readout's variance, if it is nothing but white noise of one size. One draw then serves for all noise."""
    if output is None:
        return 0.0
    plain = output.is_made_of(Respond, OwnOffset) and output.additive_profile is None and not output.drift
    return 2 * output.additive_uncorrelated if plain else None


@functools.lru_cache
def _constants(converter: Converter, dtype: np.dtype[Any]) -> tuple[FloatArray, ...]:
    return np.array(converter, dtype), np.empty((0, 0), dtype), np.empty((0, 0, 0), dtype)


def read_sums(
    sums: FloatArray,
    variance: FloatArray,
    by_value: FloatArray | None,
    draws: FloatArray,
    converter: Converter,
    out: FloatArray,
    *,
    factor: float = 1.0,
    afresh: bool = True,
) -> int:
    """`add_readings` for sums (row, output) with a variance for each row, or (sample, output, position) with one for
    each (sample, position).
    """
    shape, (limits, nothing, none_each) = (1, *sums.shape)[-3:], _constants(converter, out.dtype)
    by_line, by_place = (variance[None], nothing) if sums.ndim == 2 else (nothing, variance)
    each = none_each if by_value is None else by_value.reshape(shape)
    sums, draws, out = sums.reshape(shape), draws.reshape(shape), out.reshape(shape)
    return add_readings(sums, by_line, by_place, each, draws, limits, out.dtype.type(factor), afresh, out)


def gain_of(output: NoiseModel | None) -> FloatArray:
    """The reading of a sum of 1, with 1 in place of a dead channel's 0."""
    return np.ones(()) if output is None or output.gain is None else np.where(output.gain, output.gain, 1.0)


def sums_of(output: NoiseModel | None, readings: FloatArray) -> FloatArray:
    """Readings (..., channel) in units of sums."""
    return readings if output is None else output.unmix(output.path.signal_for(readings)) / gain_of(output)


def readout_variance(model: MatrixModel, sums: FloatArray) -> FloatArray:
    """Of `output` and its own ADC, for sums (..., channel) and in their units."""
    if (output := model.output) is None:
        return np.zeros_like(sums)
    gain = gain_of(output)
    step = np.ptp(output.clip) / (2**output.adc_bits - 1) if output.clip and output.adc_bits else 0.0
    return np.asarray((output.variance(sums * gain) + step**2 / 12) / gain**2)


class OutputReader:
    """Any `output` model, on rows that take a device's `channels` as often as `schedule` says."""

    def __init__(self, model: MatrixModel, channels: int, schedule: Schedule, key: int) -> None:
        self.output, self._channels, self._key = model.output or NoiseModel(), channels, key
        self._sampler = Sampler(self.output, channels, schedule, neurons=schedule.tiles * channels, rng=key)

    def read(
        self,
        sums: FloatArray,
        variance: FloatArray,
        converter: Converter,
        repeats: int,
        first_shot: int,
        compensation: float = 1.0,
    ) -> tuple[FloatArray, int]:
        """Readings (row × repeat, tile, channel) of sums with this variance (row, tile × channel); and the clipped."""
        path, gain, shots = self.output.path, gain_of(self.output), len(sums) * repeats
        draws = normals(self._key, 0, first_shot, shots, sums.shape[1]).reshape(len(sums), repeats, -1)
        noisy = sums[:, None] + np.sqrt(variance)[:, None] * draws
        signal = path.signal(noisy.reshape(shots, -1, self._channels)).astype(sums.dtype, copy=False)
        signal = self._sampler.sample(signal.reshape(shots, -1), 1, first_shot, hold=repeats).reshape(signal.shape)
        clipped = 0
        if math.isfinite(converter.high):
            flat = (signal / gain).astype(sums.dtype, copy=False).reshape(shots, -1)
            clipped = read_sums(flat, np.zeros(shots, flat.dtype), None, np.zeros(flat.shape, "f"), converter, flat)
            signal = flat.reshape(signal.shape) * gain
        readings = path.reading(signal * compensation).astype(sums.dtype, copy=False)
        if (ends := self.output.clip) is not None:
            clipped += int(np.count_nonzero(readings >= ends[1]))
        return readings, clipped
