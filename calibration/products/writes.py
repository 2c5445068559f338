"""The weights that each write left in the cells, and the inputs' curve, from the readings of a device."""

import math
from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.products.shape import rails_of
from hwnoise.core.arrays import BoolArray, FloatArray
from hwnoise.core.errors import InputError
from hwnoise.core.noise.response import Linear, Table
from hwnoise.core.products.recording import MatrixRecording, VectorRole
from hwnoise.emulator.sampling.cells import steps_to_one

_SURE = 5.0  # standard errors
_MOST_DEGREE, _MOST_BITS = 7, 10
_SPIKE, _MOST_SPIKES = 10.0, 0.05  # times the rms residual, and the share of the vectors
_NEGLIGIBLE = 3e-4  # of a full input


def to_steps(values: FloatArray, bits: int | None, *, signed: bool = False) -> FloatArray:
    steps = steps_to_one(bits, signed=signed)
    return np.rint(values * steps) / steps if steps else values


@dataclass(frozen=True)
class InputCurve:
    bits: int | None
    response: Linear | Table

    def __call__(self, drive: FloatArray) -> FloatArray:
        return self.response(to_steps(drive, self.bits))


class Writes:
    """A reading is `dark` + curve(inputs) @ held, in the device's units. Each write's `held` is fitted twice."""

    def __init__(self, recording: MatrixRecording) -> None:
        self.recording, readings = recording, recording.readings
        repeated = recording.roles == VectorRole.REPEATED
        self.repeats = int(np.argmax(recording.inputs[repeated].any(axis=1)))  # the first repeated vector is 0
        # On a quiet device, equal vectors or even levels would pile readings up as a rail does.
        distinct = np.unique(recording.inputs, axis=0, return_index=True)[1]
        sample = readings[min(recording.levels, recording.writes - 1) :, distinct]
        sample = sample[:: -(-sample.size // (1 << 21))]
        self.rails, self.step = rails_of(sample), _step_of(sample)
        at_zero = readings[:, ~recording.inputs.any(axis=1)]
        if (blind := ~np.isfinite(at_zero).any(axis=(0, 1))).any():
            raise InputError(f"channel {blind.argmax()} reads only NaN or overloads at zero input: check its detector")
        self.rest = float(np.median(at_zero[np.isfinite(at_zero)]))
        reach = float(np.abs(sample[np.isfinite(sample)] - self.rest).max())
        # A rail at the dark level is the floor of a counter or an ADC. Without its readings, no dim ones would be left.
        self.far_rails = [rail for rail in self.rails if rail is not None and abs(rail - self.rest) > reach / 4]
        self.rails = (
            self.rails[0] if self.rails[0] is not None or (readings < self.rest).any() else self.rest,
            self.rails[1],
        )
        self.usable = np.asarray((np.isfinite(readings) & ~np.isin(readings, self.far_rails)).all(axis=2))
        """As (write, vector)."""

        self.row_weights = self._row_weights()
        fits = self._fits()
        self.spikes = self._spikes(fits)
        """As (write, vector)."""
        if self.spikes.any():
            self.usable &= ~self.spikes
            fits = self._fits()
        self.intercepts, self.slopes = fits[:, :, 0], fits[:, :, 1:]
        """As (half, write, channel) and (half, write, drive, channel)."""
        _, bursts, usable = self.bursts()
        zeros = np.where(usable[:, :1], bursts[:, 0].mean(axis=1), self.intercepts.mean(axis=0))
        leak = self._leak(zeros)
        self.held = self.slopes / (1 - leak)
        self.dark = (zeros - leak * self.held.sum(axis=2)).mean(axis=(0, 1))
        self.curve = self._input_curve(leak)

    def bursts(self) -> tuple[FloatArray, FloatArray, BoolArray]:
        """The repeated vectors (burst, drive), their readings (write, burst, repeat, channel), and which are usable."""
        recording, rows = self.recording, self.recording.roles == VectorRole.REPEATED
        shape = (recording.writes, -1, self.repeats)
        usable = np.asarray(self.usable[:, rows].reshape(shape).all(axis=2))
        readings = recording.readings[:, rows].reshape(*shape, recording.channels)
        return recording.inputs[rows][:: self.repeats], np.where(usable[..., None, None], readings, 0.0), usable

    def _row_weights(self) -> FloatArray:
        """About 1 over each vector's variance. A rough value only costs precision."""
        vectors, readings, usable = self.bursts()
        variances = readings.var(axis=2, ddof=1).mean(axis=2).sum(axis=0) / np.maximum(usable.sum(axis=0), 1)
        full = np.isin(vectors, (0, 1)).all(axis=1) & usable.any(axis=0)
        counts, order = vectors[full].sum(axis=1), np.argsort(vectors[full].sum(axis=1))
        if not variances[full].any():
            return np.ones(len(self.recording.inputs))
        expected = np.interp(self.recording.inputs.sum(axis=1), counts[order], variances[full][order])
        return np.asarray(1 / (expected + 0.02 * variances[full].max() + self.step**2 / 12))

    def _fits(self) -> FloatArray:
        return np.array(
            [[self._fit(write, role) for write in range(self.recording.writes)] for role in list(VectorRole)[:2]]
        )

    def _spikes(self, fits: FloatArray) -> BoolArray:
        """The fits' vectors with a reading far beyond that vector's usual residual. One would spoil a whole column."""
        recording, spikes = self.recording, np.zeros_like(self.usable)
        for role, fit in enumerate(fits):
            rows = recording.roles == role
            left = recording.readings[:, rows] - fit[:, :1] - recording.inputs[rows] @ fit[:, 1:]
            left = np.where(self.usable[:, rows, None], np.abs(left), 0.0)
            # The step keeps a rare count or a rare change of the ADC's code from passing for a spike.
            usual = np.sqrt((left**2).mean(axis=(0, 2))) + self.step + 1e-6 * np.abs(fit).max()
            # Through the fit, a spike also raises other residuals of its channel. So only the largest counts.
            sizes = left / (usual[:, None] + 1e-300)
            spikes[:, rows] = ((sizes > _SPIKE) & (sizes == sizes.max(axis=1, keepdims=True))).any(axis=2)
        return spikes if spikes.mean() < _MOST_SPIKES else np.zeros_like(spikes)

    def _fit(self, write: int, role: VectorRole) -> FloatArray:
        """The intercept, and then a slope for each input."""
        rows = (self.recording.roles == role) & self.usable[write]
        columns = np.column_stack([np.ones(rows.sum()), self.recording.inputs[rows]])
        weighted = columns.T * self.row_weights[rows]
        normal = weighted @ columns
        if np.linalg.matrix_rank(normal, hermitian=True) < len(normal):
            raise InputError(
                f"after write {write}, only {rows.sum()} of {(self.recording.roles == role).sum()} vectors were read "
                "without an overload or a gap, which does not fix the weights: lower the light or the gain"
            )
        return np.asarray(np.linalg.solve(normal, weighted @ self.recording.readings[write, rows]))

    def _leak(self, zeros: FloatArray) -> float:
        """What an input passes at a drive of 0. It makes the readings at zero follow the sum of the weights."""
        sums, zeros = (each - each.mean(axis=-2, keepdims=True) for each in (self.slopes.sum(axis=2), zeros))
        if (power := 2 * float((sums[0] * sums[1]).sum())) <= 0:
            return 0.0
        ratio = float((sums * zeros).sum()) / power
        error = math.sqrt(((sums * (zeros - ratio * sums)[::-1]).sum(axis=(0, 2)) ** 2).sum()) / power
        return ratio / (1 + ratio) if ratio > max(_SURE * error, _NEGLIGIBLE) else 0.0

    def _input_curve(self, leak: float) -> InputCurve:
        """The polynomial through (0, leak) and (1, 1), and the converter's bits, of the least information criterion."""
        recording, rows = self.recording, self.recording.roles == VectorRole.GRADED
        drives, on = recording.inputs[rows].max(axis=1), recording.inputs[rows] > 0
        usable = self.usable[:, rows, None]
        full = [np.where(usable, on @ slopes, 0.0) for slopes in self.slopes]
        read = [np.where(usable, recording.readings[:, rows] - zeros[:, None], 0.0) for zeros in self.intercepts]
        power = 2 * (full[0] * full[1]).sum(axis=(0, 2))
        known = power > 0
        levels = (full[0] * read[1] + full[1] * read[0]).sum(axis=(0, 2))[known] / power[known]
        drives, sureness = drives[known], np.sqrt(power[known] / power.max())

        def bows(at: FloatArray, count: int) -> FloatArray:
            return (at * (1 - at))[:, None] * np.polynomial.legendre.legvander(2 * at - 1, _MOST_DEGREE)[:, :count]

        def fitted(bits: int | None, count: int) -> tuple[float, int | None, FloatArray]:
            at = to_steps(drives, bits)
            sizes = np.linalg.lstsq(bows(at, count) * sureness[:, None], (levels - at) * sureness)[0]
            left = np.mean(((levels - at - bows(at, count) @ sizes) * sureness) ** 2) + 1e-14
            return len(at) * math.log(left) + 12 * (count + (bits is not None)), bits, sizes

        stated = getattr(recording.snapshot, "drive_bits", None)
        candidates = [stated] if isinstance(stated, int) else [None, *range(1, _MOST_BITS + 1)]
        if len(drives) < 2 * _MOST_DEGREE:
            return InputCurve(candidates[0], Linear())
        trials = (fitted(bits, count) for bits in candidates for count in range(_MOST_DEGREE))
        _, bits, sizes = min(trials, key=lambda trial: trial[0])
        grid = np.linspace(0, 1, 65)
        signal = leak + (1 - leak) * (grid + bows(grid, len(sizes)) @ sizes)
        straight = np.abs(signal - grid).max() < _NEGLIGIBLE
        return InputCurve(bits, Linear() if straight else Table(drive=grid, signal=signal))


def _step_of(readings: FloatArray) -> float:
    """The step of the grid on which all readings lie, or 0."""
    values = np.unique(readings[np.isfinite(readings)])
    gaps = np.diff(values)
    gaps = gaps[gaps > 1e-6 * np.ptp(values)] if len(gaps) else gaps
    if not len(gaps) or len(values) > readings.size / 4:
        return 0.0
    steps = gaps / gaps.min()
    return float(gaps.sum() / np.rint(steps).sum()) if np.mean(np.abs(steps - np.rint(steps)) < 0.05) > 0.9 else 0.0
