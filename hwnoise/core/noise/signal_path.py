"""What a device does without noise, as steps from each channel's drive to its signal, and on to its reading.

Values are (..., channel). To add a step, write its class and list it in `NoiseModel.path`.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.core.noise.response import Curve


class Step:
    mixes: ClassVar[bool] = False
    """Whether a channel's output depends on other channels."""

    def __call__(self, values: FloatArray) -> FloatArray:
        raise NotImplementedError

    def undo(self, values: FloatArray) -> FloatArray:
        """The inputs that give these outputs, or come nearest to them."""
        return values

    def pull(self, inputs: FloatArray, weights: FloatArray) -> FloatArray:
        """Weights (..., channel, column) on small changes of the outputs, as weights on changes of the inputs."""
        return weights


@dataclass(frozen=True, eq=False)
class Respond(Step):
    curve: Curve

    def __call__(self, values: FloatArray) -> FloatArray:
        return self.curve(values)

    def undo(self, values: FloatArray) -> FloatArray:
        return self.curve.inverse(values)

    def pull(self, inputs: FloatArray, weights: FloatArray) -> FloatArray:
        return self.curve.slope(inputs)[..., None] * weights


@dataclass(frozen=True, eq=False)
class Amplify(Step):
    gain: FloatArray

    def __call__(self, values: FloatArray) -> FloatArray:
        return values * self.gain

    def undo(self, values: FloatArray) -> FloatArray:
        return np.asarray(values / np.where(self.gain, self.gain, 1.0))

    def pull(self, inputs: FloatArray, weights: FloatArray) -> FloatArray:
        return self.gain[..., None] * weights


@dataclass(frozen=True, eq=False)
class Crosstalk(Step):
    """`shares` is the matrix (to, from), or one number: the share of each neighbour's signal."""

    shares: FloatArray
    mixes = True

    def __call__(self, values: FloatArray) -> FloatArray:
        if self.shares.ndim:
            # Not a matrix product: the rounding of BLAS depends on how many rows come at once.
            return np.asarray(np.einsum("...j,ij->...i", values, self.shares))
        mixed = values.astype(np.float64)
        mixed[..., 1:] += self.shares * values[..., :-1]
        mixed[..., :-1] += self.shares * values[..., 1:]
        return mixed

    def undo(self, values: FloatArray) -> FloatArray:
        from scipy.linalg import solve_banded

        rows = values.reshape(-1, values.shape[-1])
        try:
            if self.shares.ndim:
                return (rows @ np.linalg.inv(self.shares).T).reshape(values.shape)
            bands = np.outer([self.shares, 1.0, self.shares], np.ones(values.shape[-1]))
            return np.asarray(solve_banded((1, 1), bands, rows.T, check_finite=False).T.reshape(values.shape))
        except np.linalg.LinAlgError as error:
            raise InputError("the crosstalk matrix is singular, so no drive can be found for a signal") from error

    def pull(self, inputs: FloatArray, weights: FloatArray) -> FloatArray:
        return Crosstalk(self.shares.T)(weights.swapaxes(-1, -2)).swapaxes(-1, -2)

    def inverse_row_sums(self, channels: int) -> tuple[FloatArray, FloatArray]:
        """The sizes of the sums of the positive and of the negative entries in each row of the inverse matrix."""
        net = self.undo(np.ones(channels))
        if self.shares.ndim:
            gross = np.abs(self.undo(np.eye(channels))).sum(axis=0)
        else:
            gross = Crosstalk(-np.abs(self.shares)).undo(np.ones(channels))
        return (gross + net) / 2, (gross - net) / 2


@dataclass(frozen=True, eq=False)
class AddDark(Step):
    level: FloatArray

    def __call__(self, values: FloatArray) -> FloatArray:
        return np.add(values, self.level, out=values)

    def undo(self, values: FloatArray) -> FloatArray:
        return values - self.level


@dataclass(frozen=True, eq=False)
class Clip(Step):
    low: float
    high: float

    def __call__(self, values: FloatArray) -> FloatArray:
        return np.clip(values, self.low, self.high, out=values)


@dataclass(frozen=True, eq=False)
class Digitize(Step):
    """An ADC with codes at `low` and at each `step` above it."""

    low: float
    step: float

    def __call__(self, values: FloatArray) -> FloatArray:
        return np.asarray(self.low + self.step * np.rint((values - self.low) / self.step))


INVERTIBLE = (Respond, Amplify, Crosstalk, AddDark)
"""The steps that a run undoes exactly, for every signal that is within reach."""


@dataclass(frozen=True, eq=False)
class SignalPath:
    """The noise enters between the two lists. The steps of `to_reading` may overwrite their input."""

    to_signal: tuple[Step, ...]
    to_reading: tuple[Step, ...]

    @property
    def mixes(self) -> bool:
        return any(step.mixes for step in self.to_signal)

    def signal(self, drive: FloatArray) -> FloatArray:
        for step in self.to_signal:
            drive = step(drive)
        return drive

    def drive_for(self, signal: FloatArray) -> FloatArray:
        for step in reversed(self.to_signal):
            signal = step.undo(signal)
        return signal

    def pull(self, drive: FloatArray, weights: FloatArray) -> FloatArray:
        """`Step.pull` from the signal back to the drive."""
        inputs = [drive]
        for step in self.to_signal[:-1]:
            inputs.append(step(inputs[-1]))
        for step, values in zip(self.to_signal[::-1], inputs[::-1], strict=True):
            weights = step.pull(values, weights)
        return weights

    def reading(self, signal: FloatArray) -> FloatArray:
        for step in self.to_reading:
            signal = step(signal)
        return signal

    def signal_for(self, reading: FloatArray) -> FloatArray:
        for step in reversed(self.to_reading):
            reading = step.undo(reading)
        return reading
