"""What a device does without noise, as steps from each channel's drive to its signal, and on to its reading.

Values are (..., channel). To add a step, write its class and list it in `NoiseModel.path`.
"""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.core.noise.response import Curve

_SPARSE_FROM = 64 * 64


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
class RoundDrive(Step):
    """A DAC with `levels` even levels from 0 to 1. With `down` it truncates, as a cast to an integer does."""

    down: bool
    levels: int

    def __call__(self, values: FloatArray) -> FloatArray:
        codes = values * (self.levels - 1)
        # A level itself must not fall to the one below by a float's rounding.
        codes = np.floor(codes + 1e-6) if self.down else np.rint(codes, out=codes)
        return np.divide(codes, self.levels - 1, out=codes)

    def undo(self, values: FloatArray) -> FloatArray:
        """The middle of the drives that give the nearest level."""
        codes = np.rint(values * (self.levels - 1))
        return np.asarray(np.minimum((codes + 0.5 * self.down) / (self.levels - 1), 1.0))


@dataclass(frozen=True, eq=False)
class MixDrives(Step):
    """Crosstalk before the response, as between heaters: u_i ^ `power` = Σ_j `shares`_ij · drive_j ^ `power`."""

    power: int
    shares: FloatArray
    mixes = True

    def __call__(self, values: FloatArray) -> FloatArray:
        mixed = Crosstalk(self.shares)(values**self.power)
        return mixed if self.power == 1 else np.sqrt(np.maximum(mixed, 0.0))

    def undo(self, values: FloatArray) -> FloatArray:
        return np.asarray(np.clip(Crosstalk(self.shares).undo(values**self.power), 0.0, 1.0) ** (1 / self.power))

    def own_slope(self, inputs: FloatArray) -> FloatArray:
        """Of each output with respect to its own input."""
        own = np.diag(self.shares) if self.shares.ndim else 1.0
        return np.asarray(own * (inputs / np.maximum(self(inputs), 1e-9)) ** (self.power - 1))

    def pull(self, inputs: FloatArray, weights: FloatArray) -> FloatArray:
        before, after = (np.maximum(each, 1e-9)[..., None] ** (self.power - 1) for each in (inputs, self(inputs)))
        return np.asarray(before * Crosstalk(self.shares).pull(inputs, weights / after))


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
        if self._sparse is not None:
            return np.asarray(self._sparse @ values.reshape(-1, values.shape[-1]).T).T.reshape(values.shape)
        if self.shares.ndim:
            # Not a matrix product: the rounding of BLAS depends on how many rows come at once.
            return np.asarray(np.einsum("...j,ij->...i", values, self.shares))
        mixed = values.astype(np.float64)
        mixed[..., 1:] += self.shares * values[..., :-1]
        mixed[..., :-1] += self.shares * values[..., 1:]
        return mixed

    @functools.cached_property
    def _sparse(self) -> Any:
        """The matrix in sparse form, if it is large and mostly zero."""
        if self.shares.size < _SPARSE_FROM or np.count_nonzero(self.shares) > self.shares.size / 8:
            return None
        from scipy.sparse import csr_array

        return csr_array(self.shares)

    @functools.cached_property
    def _inverse(self) -> FloatArray:
        return np.linalg.inv(self.shares)

    def undo(self, values: FloatArray) -> FloatArray:
        from scipy.linalg import solve_banded

        rows = values.reshape(-1, values.shape[-1])
        try:
            if self.shares.ndim:
                return (rows @ self._inverse.T).reshape(values.shape)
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
class ClipToRails(Step):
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


INVERTIBLE = (MixDrives, Respond, Amplify, Crosstalk, AddDark)
"""The steps that a run undoes exactly, for every signal that is within reach."""


@dataclass(frozen=True, eq=False)
class SignalPath:
    """The noise enters between the two lists. The steps of `to_reading` may overwrite their input."""

    to_signal: tuple[Step, ...]
    to_reading: tuple[Step, ...]

    @property
    def mixes(self) -> bool:
        return any(step.mixes for step in self.to_signal)

    def signal(self, drive: FloatArray, disturb: Callable[[FloatArray], FloatArray] | None = None) -> FloatArray:
        """`disturb` adds the drives' own noise, which comes after their rounding."""
        for step in self.to_signal:
            if disturb and not isinstance(step, RoundDrive):
                drive, disturb = disturb(drive), None
            drive = step(drive)
        return drive

    def at_response(self, drive: FloatArray) -> FloatArray:
        """What each channel's curve is a function of: its drive, after any rounding and mixing."""
        for step in itertools.takewhile(lambda step: not isinstance(step, Respond), self.to_signal):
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
