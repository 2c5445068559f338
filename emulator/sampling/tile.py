"""One tile of a device that multiplies, in the device's own units, with nothing undone."""

import numpy as np

from hwnoise.core.arrays import FloatArray, Seed
from hwnoise.core.blocks import cut
from hwnoise.core.errors import InputError
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.emulator.sampling.cells import hold, respond, steps_to_one
from hwnoise.emulator.sampling.readout import Converter, OutputReader, ProductNoise, gain_of, readout_variance
from hwnoise.emulator.sampling.streams import Schedule, new_key

_UNIFORM_LIGHT = {"intensity": 1 / 4, "homodyne": 1 / 3}  # the means of |x w| and of w², if both are uniform


def seen_inputs(model: MatrixModel, drive: FloatArray) -> FloatArray:
    """What the cells multiply, for drives (..., input) in 0..1."""
    steps = steps_to_one(model.input_bits, signed=False)
    return model.input_response(np.rint(drive * steps) / steps if steps else drive).astype(drive.dtype, copy=False)


class Tile:
    """It starts with all weights set to 0. Its methods check nothing.

    Until `tune` says otherwise, `photons_per_multiply` holds for uniform random drives and weights, and an ADC without
    an `output_range` spans the largest sum that the present weights can give.
    """

    def __init__(self, model: MatrixModel, *, rng: Seed = None) -> None:
        if model.inputs is None or model.outputs is None:
            raise InputError("an emulated tile needs a size: give the MatrixModel inputs and outputs")
        self.model, self.key, self.shot = model, new_key(rng), 0
        """`shot` is the number of the next reading."""
        self._readout = OutputReader(model, model.outputs, Schedule(), new_key([self.key, 0]))
        self._programmings, self._tuning = 0, self._untuned()
        self.program(np.zeros((model.inputs, model.outputs)))

    def _untuned(self) -> tuple[float, float | None]:
        model, photons = self.model, self.model.photons_per_multiply
        light = _UNIFORM_LIGHT[model.detection] * model.channels_per_weight
        return light / photons if photons else model.shot, model.output_range

    def program(self, weights: FloatArray) -> None:
        self._known = respond(self.model, np.array(weights, np.float64))
        self._programmings += 1
        self._draw = new_key([self.key, self._programmings, self.shot])  # so that a resumed run repeats none
        self.age_s = self.model.age_s

    @property
    def age_s(self) -> float:
        """The time since the last programming."""
        return self._age_s

    @age_s.setter
    def age_s(self, age_s: float) -> None:
        self._age_s = age_s
        self.held = hold(self.model, self._known, self.key, self._draw, age_s)
        self._settle()

    def tune(self, shot: float | None = None, output_range: float | None = None) -> None:
        """Set the light and the ADC's range, as far as the model leaves them open. None: as they were at first."""
        own_shot, own_range = self._untuned()
        self._tuning = shot if shot and self.model.photons_per_multiply else own_shot, own_range or output_range
        self._settle()

    def _settle(self) -> None:
        model, (shot, largest) = self.model, self._tuning
        if model.output_bits is None:
            largest = model.output_range
        elif largest is None:
            largest = max(float(np.maximum(sign * self._known, 0).sum(axis=0).max()) for sign in (1, -1)) or 1.0
        self._converter = Converter.of(model, largest, signed=model.signed_weights)
        self._noise = ProductNoise.of(model, self.held, shot)

    def multiply(self, drive: FloatArray, repeats: int = 1) -> FloatArray:
        """Readings (pattern, repeat, channel) for drives (pattern, input), in their float type."""
        return self._read(seen_inputs(self.model, drive), repeats)

    def dark(self, repeats: int = 1) -> FloatArray:
        """Readings (repeat, channel) with no light."""
        return np.asarray(self._read(np.zeros((1, len(self._known))), repeats)[0])

    def variance(self, drive: FloatArray) -> FloatArray:
        """Of the readings (pattern, channel) between repeats, before any crosstalk. Rounding counts as step² / 12."""
        seen = seen_inputs(self.model, drive)
        own = self._product_variance(seen) + readout_variance(self.model, seen @ self._known)
        return (own + self._converter.step**2 / 12) * (self.held.compensation * gain_of(self.model.output)) ** 2

    def _product_variance(self, seen: FloatArray) -> FloatArray:
        by_value = self._noise.by_value(seen, slice(None))
        return np.asarray(
            self._noise.by_norm * np.sum(seen**2, axis=1, keepdims=True) + (0 if by_value is None else by_value)
        )

    def _read(self, seen: FloatArray, repeats: int) -> FloatArray:
        weights = self.held.weights.astype(seen.dtype, copy=False)
        out = np.empty((len(seen), repeats, weights.shape[1]), seen.dtype)
        for block in cut(len(seen), out[0].size):
            rows, variance = seen[block], self._product_variance(seen[block])
            settings = self._converter, repeats, self.shot, self.held.compensation
            out[block] = self._readout.read(rows @ weights, variance, *settings)[0].reshape(len(rows), repeats, -1)
            self.shot += len(rows) * repeats
        return out
