"""The noise that each reading of a device draws anew, and what the whole model misses on held-out vectors."""

import math
from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.products.estimates import error_split, mean_of
from hwnoise.calibration.products.growth import Growth, fit_growth
from hwnoise.calibration.products.writes import Writes
from hwnoise.core.arrays import BoolArray, FloatArray, IntArray
from hwnoise.core.errors import InputError
from hwnoise.core.estimate import Estimate
from hwnoise.core.products.model import ProductEvidence
from hwnoise.core.products.recording import VectorRole
from hwnoise.core.products.scatter import GrowthName, Load

_RESOLVED = 0.35  # in squared steps of the ADC: with less variance, repeats no longer show the rounding as noise
_LEAST_BURSTS = 6
_MOST_VALUES, _MOST_WRITES = 1 << 20, 20
_SHOWN_OUTPUTS, _SHOWN_WRITES = 4, 16


def load_of(inputs: FloatArray, held: FloatArray, *, signed: bool) -> Load:
    """For the inputs (row, drive) as the cells see them, under each write's weights (write, drive, channel)."""
    signal = (inputs @ held).reshape(-1, held.shape[2])
    power = np.broadcast_to(np.tile((inputs**2).sum(axis=1), len(held))[:, None], signal.shape)
    light = (inputs @ np.abs(held)).reshape(signal.shape) if signed else np.abs(signal)
    own: dict[GrowthName, FloatArray] = {"light" if signed else "shot": light, "own_gain": signal**2, "read": power}
    return Load(signal, own, {})


def _rows_of(load: Load, rows: IntArray | BoolArray) -> Load:
    return Load(load.signal[rows], {name: each[rows] for name, each in load.own.items()}, {})


@dataclass(frozen=True)
class ReadingNoise:
    growth: Growth
    load: Load
    residuals: FloatArray
    independent: float
    """The residuals' degrees of freedom, as a share of their number."""


def fit_reading_noise(writes: Writes, modelled: FloatArray) -> ReadingNoise:
    """From the repeats. `modelled` is what each write should have left in the cells, in the device's units.

    Where the noise is under a step of the ADC, repeats read the same. The residuals of the weights' fits then serve.
    """
    vectors, readings, usable = writes.bursts()
    counts = np.maximum(usable.sum(axis=0), 1)
    variances = readings.var(axis=2, ddof=1).mean(axis=2).sum(axis=0) / counts
    resolved = usable.any(axis=0) & (variances >= _RESOLVED * writes.step**2)
    clear = _clear_of_floor(writes, writes.curve(vectors), np.sqrt(variances)[:, None])
    if (usable & resolved & clear).sum() >= _LEAST_BURSTS * len(usable) / 2:
        usable = usable & clear
    residuals: FloatArray
    independent = 1.0
    if resolved.sum() >= _LEAST_BURSTS or not writes.step:
        from scipy.linalg import helmert

        # These contrasts of n repeats are n - 1 independent draws of the noise.
        contrasts = helmert(writes.repeats) @ (readings - readings[:, :, :1])
        inputs = writes.curve(np.repeat(vectors, writes.repeats - 1, axis=0))
        load = load_of(inputs, modelled, signed=writes.recording.signed_weights)
        residuals, kept = contrasts.reshape(load.signal.shape), np.repeat(usable & resolved, writes.repeats - 1, axis=1)
    else:
        residuals, load, free = _fit_residuals(writes, modelled)
        kept = free > 0.3
        independent = float(free[kept].mean()) if kept.any() else 1.0
    if len(rows := np.flatnonzero(kept)) < 16:
        raise InputError("too few vectors were read without an overload to show the noise: lower the light or the gain")
    rows = rows[:: -(-len(rows) // max(_MOST_VALUES // readings.shape[3], 8 * readings.shape[3]))]
    load, residuals = _rows_of(load, rows), residuals[rows]
    growth = fit_growth(residuals, load, residuals.T @ residuals / len(rows))
    return ReadingNoise(growth, load, residuals, independent)


def _clear_of_floor(writes: Writes, inputs: FloatArray, deviations: FloatArray | float) -> BoolArray:
    """Which products (write, vector) lie so far above the ADC's floor that it cuts none of their noise off."""
    floors = [rail for rail in writes.rails if rail is not None and rail not in writes.far_rails]
    distances = np.abs(writes.dark + inputs @ writes.held.mean(axis=0) - (floors[0] if floors else np.inf))
    return np.asarray((distances > 3 * deviations).all(axis=2))


def _fit_residuals(writes: Writes, modelled: FloatArray) -> tuple[FloatArray, Load, FloatArray]:
    """The residuals of a fit to the vectors of 0 and 1, what they grow with, and 1 less their leverage.

    Only sums of several random weights fall evenly between the ADC's steps, so no others take part. A residual is a
    mix M of the readings' noises. So its variance is the mix M² of theirs, and its load is too.
    """
    recording, residuals, loads, free = writes.recording, [], [], []
    summed = (recording.roles <= VectorRole.SECOND_HALF) & (
        recording.inputs.sum(axis=1) >= min(3, recording.drives // 2)
    )
    for write in range(recording.levels, recording.writes)[:_MOST_WRITES]:
        rows = summed & writes.usable[write] & recording.inputs.any(axis=1)
        columns = np.column_stack([np.ones(rows.sum()), recording.inputs[rows]])
        mix = np.eye(len(columns)) - columns @ np.linalg.pinv(columns.T @ columns, hermitian=True) @ columns.T
        size = np.maximum(mix.diagonal(), 1e-12)[:, None]
        load = load_of(writes.curve(columns[:, 1:]), modelled[write, None], signed=recording.signed_weights)
        residuals.append(mix @ recording.readings[write, rows] / np.sqrt(size))
        loads.append(Load(load.signal, {name: mix**2 @ each / size for name, each in load.own.items()}, {}))
        free.append(size[:, 0])
    own = {name: np.concatenate([load.own[name] for load in loads]) for name in loads[0].own}
    whole = Load(np.concatenate([load.signal for load in loads]), own, {})
    return np.concatenate(residuals), whole, np.concatenate(free)


class HeldOutProducts:
    """The held-out vectors under the random matrices.

    An error is squared as its product under the two halves' fits, which leaves out the error of the fits themselves.
    """

    def __init__(self, writes: Writes) -> None:
        recording, self._writes = writes.recording, writes
        self._random, rows = slice(recording.levels, None), recording.roles == VectorRole.HELD_OUT
        self._kept, self._inputs = writes.usable[self._random, rows].ravel(), recording.inputs[rows]
        if self._kept.sum() < 8:
            raise InputError("nearly every random vector overloads the readout: lower the light or the gain")
        self.measured = self._flat(recording.readings[self._random, rows])
        self.ideal = self._flat(self._inputs @ recording.weights[self._random])

    def _flat(self, values: FloatArray) -> FloatArray:
        return np.asarray(values.reshape(*values.shape[:-3], -1, values.shape[-1])[..., self._kept, :])

    def _after_gains(self) -> FloatArray:
        ideal, mean = self.ideal - self.ideal.mean(axis=0), self.measured.mean(axis=0)
        gains = (ideal * (self.measured - mean)).sum(axis=0) / np.maximum((ideal**2).sum(axis=0), 1e-300)
        return np.asarray(mean + gains * ideal)

    def _linear(self) -> FloatArray:
        """As (half, row, channel). The inputs' curve is replaced by the line that fits it best on these vectors."""
        writes, x = self._writes, self._inputs
        seen = np.polynomial.Polynomial.fit(x.ravel(), writes.curve(x).ravel(), 1)(x)
        return self._flat(writes.dark + seen @ writes.held[:, self._random])

    def errors(self) -> dict[str, Estimate | None]:
        totals = ((self.measured - self._after_gains()) ** 2).mean(axis=1) / (1 - 2 / len(self.measured)) ** 2
        residuals = (self.measured - self._linear()).prod(axis=0).mean(axis=1)
        return error_split(totals, residuals, float(self.measured.var(axis=0).mean()))

    def missed(self, growth: Growth) -> tuple[float, float]:
        """The variance beyond the noise of the repeats: a constant, and a factor on the sum of the squared inputs."""
        from scipy.optimize import nnls

        writes = self._writes
        seen, held = writes.curve(self._inputs), writes.held[:, self._random]
        load = _rows_of(load_of(seen, held.mean(axis=0), signed=writes.recording.signed_weights), self._kept)
        noise = growth.scatter.variance_along(np.eye(held.shape[3]), load).mean(axis=1)
        excess = (self.measured - self._flat(writes.dark + seen @ held)).prod(axis=0).mean(axis=1) - noise
        if mean_of(excess).low <= 0.02 * noise.mean() + 1e-18 * self.measured.var():
            return 0.0, 0.0
        constant, by_power = nnls(np.column_stack([np.ones(len(excess)), load.own["read"][:, 0]]), excess)[0]
        return float(constant), float(by_power)

    def evidence(self, correlation: FloatArray | None, cell_errors: FloatArray) -> ProductEvidence:
        shown = slice(_SHOWN_WRITES * len(self._inputs)), slice(_SHOWN_OUTPUTS)
        return ProductEvidence(
            measured=self.measured[shown],
            fitted=self._linear().mean(axis=0)[shown],
            ideal=self._after_gains()[shown],
            correlation=correlation,
            cell_errors=cell_errors,
        )


def converter_of(writes: Writes, floor_variance: float, mean_variance: float) -> tuple[tuple[float, float] | None, int]:
    """The readout's range, if readings reach its end or its steps matter; and then its bits, or else 0.

    Whole photon counts lie on a grid too, but have no variance of rounding in the dark.
    """
    readings, step = writes.recording.readings, writes.step
    low, high = (float(end(readings[np.isfinite(readings)])) for end in (np.min, np.max))
    rounds = floor_variance > 0.6 * step**2 / 12 > 0.03 * mean_variance
    if not rounds and not writes.far_rails:
        return None, 0
    margin = step * math.ceil((high - low) / step) if step else high - low  # an end that was never met is far away
    low, high = (
        end if rail is None else rail for end, rail in zip((low - margin, high + margin), writes.rails, strict=True)
    )
    if not rounds:
        return (low, high), 0
    bits = math.ceil(math.log2(round((high - low) / step) + 1))
    width = step * (2**bits - 1)
    return ((low, low + width) if writes.rails[1] is None else (high - width, high)), bits
