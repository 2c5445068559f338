"""What can be undone in the cells, and what each programming draws anew.

A cell's readings at the levels hold its curve, and also the errors of those programmings. To undo the latter would add
them a second time. So each cell's curve is shrunk towards the common one, and random matrices choose how much detail
to keep.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hwnoise.calibration.products.estimates import bounded, skewed
from hwnoise.calibration.products.heated_cells import fit_heated_cells
from hwnoise.calibration.products.writes import Writes, to_steps
from hwnoise.core.arrays import BoolArray, FloatArray, IntArray
from hwnoise.core.errors import InputError
from hwnoise.core.estimate import Estimate
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.noise.response import Linear, Table
from hwnoise.emulator.sampling.cells import respond

_WORTH = 0.98  # a finer model must bring the squared miss under this share
_MIDDLE = 0.7  # of the range: there no end of it cuts the programming error off
_MUCH = 0.02  # of the largest weight
_MOST_BITS, _POINTS = 8, 41
_LEAST_FURTHER_WRITES = 60


@dataclass(frozen=True)
class WeightCells:
    """Weights are shares of `scale`, the reading of the mean cell's largest weight under a full input."""

    model: MatrixModel
    """Only its cells are filled in."""
    scale: float
    scale_error: float
    """Its relative standard error."""
    stuck: BoolArray
    programming: Estimate
    """The variance between two writes of one matrix, over two."""
    scored_settings: FloatArray
    """Matrices (write, drive, channel) that the model was not fitted to."""
    misses: FloatArray
    """The squared differences of those from the model, without the noise of reading them."""

    @property
    def missed(self) -> Estimate:
        """The variance that the model leaves beyond that of programming."""
        whole = mean_over_cells(self.misses, ~self.stuck)
        error = math.hypot(whole.high - whole.value, self.programming.high - self.programming.value) / 2
        return bounded(whole.value - self.programming.value, error)

    @property
    def misses_much(self) -> bool:
        return self.missed.value > max(_MUCH**2, 2 * self.programming.high)


def mean_over_cells(values: FloatArray, chosen: BoolArray) -> Estimate:
    """Of the chosen (write, drive, channel). The errors of a row's or a column's cells need not be independent."""
    from scipy.special import stdtrit

    chosen = np.broadcast_to(chosen, values.shape)
    count = max(int(chosen.sum()), 2)
    mean = float(values[chosen].sum()) / count
    deviations = np.where(chosen, values - mean, 0.0) / count
    error = math.sqrt(max((each**2).sum() for each in (deviations, deviations.sum(axis=1), deviations.sum(axis=2))))
    return skewed(bounded(mean, error, float(stdtrit(count - 1, 0.975))), math.sqrt(2 / count))


def fit_cells(writes: Writes) -> WeightCells:
    recording = writes.recording
    settings, levels = recording.weights, recording.levels
    seconds = levels + 1 + np.flatnonzero((settings[levels + 1 :] == settings[levels:-1]).all(axis=(1, 2)))
    if not len(seconds):
        raise InputError(
            f"the run stopped after {recording.writes} writes, before any matrix was written twice: resume"
        )
    changes = writes.held[:, seconds] - writes.held[:, seconds - 1]
    between = changes[0] * changes[1] / 2
    ladder = _Ladder(writes, float(max(between.mean(), 0.0)))
    scored = np.arange(levels, recording.writes)
    model, scale = ladder.best_model(settings[scored], writes.held[:, scored].mean(axis=0)), ladder.scale

    def misses(model: MatrixModel, scale: float, scored: IntArray) -> FloatArray:
        return np.asarray((writes.held[:, scored] / scale - respond(model, settings[scored])).prod(axis=0))

    stuck = ladder.stuck
    if recording.writes - seconds[-1] > _LEAST_FURTHER_WRITES:
        spared = np.arange(seconds[-1] + 1, recording.writes, 5)
        heated, its_scale = fit_heated_cells(ladder.blank, settings, writes.held.mean(axis=0), spared)
        if misses(heated, its_scale, spared).mean() * its_scale**2 < misses(model, scale, spared).mean() * scale**2 / 2:
            model, scale, scored, stuck = heated, its_scale, spared, np.zeros_like(stuck)
    low = -float(recording.signed_weights)
    middle = (np.abs(settings[seconds] - (1 + low) / 2) < _MIDDLE * (1 - low) / 2) & (settings[seconds] != 0) & ~stuck
    programming = mean_over_cells(between / scale**2, middle if middle.sum() > 4 else ~stuck)
    # A nonlinear readout gives the two fits opposite fixed errors, which lower the misses. None is less than a rewrite.
    missed = misses(model, scale, scored)
    missed = missed + max(between.mean() / scale**2 - missed.mean(), 0.0)
    return WeightCells(model, scale, ladder.scale_error, stuck, programming, settings[scored], missed)


class _Ladder:
    """Each cell's weight at each level, as (cell, level), and the models that can be made of that."""

    def __init__(self, writes: Writes, programming_variance: float) -> None:
        recording = writes.recording
        settings, signed = recording.weights[: recording.levels], recording.signed_weights
        order = np.argsort(settings, axis=0)
        halves = np.take_along_axis(writes.held[:, : recording.levels], order[None], axis=1)
        halves = halves.reshape(2, recording.levels, -1).transpose(0, 2, 1)
        self.levels, self.shape = np.sort(settings[:, 0, 0]), settings.shape[1:]
        self.stated_bits = getattr(recording.snapshot, "weight_bits", None)
        self.blank = MatrixModel(
            inputs=recording.drives,
            outputs=recording.channels,
            encoding="signed" if signed else "differential" if recording.channels > 1 else "offset",
            balanced=signed,
            signed_inputs=False,
        )
        table = halves.mean(axis=0)
        noise = programming_variance + float(np.mean((halves[0] - halves[1]) ** 2)) / 4
        if table.var(axis=1, ddof=1).mean() <= noise * (1 + 5 / math.sqrt(table.size)) and np.ptp(
            table.mean(axis=0)
        ) <= 8 * math.sqrt(noise / len(table)):
            raise InputError("the readings do not follow the weights: check that `program` reaches the cells")
        stuck = _stuck(table, noise)
        self.stuck, common = stuck.reshape(self.shape), table[~stuck].mean(axis=0)
        self.line = self._line(common, noise / (~stuck).sum())
        ends = common if self.line is None else self.line
        self.scale = float(ends[-1] - ends[0]) / 2 if signed and self.line is not None else max(ends[::-1], key=abs)
        self.table, self.common, self.noise = table / self.scale, common / self.scale, noise / self.scale**2
        self.scale_error = math.sqrt(
            self.noise / (~stuck).sum()
        )  # of one level's mean, and about that of the line's end

    def _line(self, common: FloatArray, variance: float) -> FloatArray | None:
        """The straight line through the inner levels, if it fits them. Errors that an end cuts off shift its mean."""
        inner = slice(2, -2) if len(common) > 7 else slice(1, -1)
        line = np.polynomial.Polynomial.fit(self.levels[inner], common[inner], 1)(self.levels)
        return line if np.std((common - line)[inner]) < max(2 * math.sqrt(variance), 0.002 * np.ptp(line)) else None

    def best_model(self, settings: FloatArray, held: FloatArray) -> MatrixModel:
        """The simplest one that predicts these other writes nearly as well as any."""

        def simplest(models: list[MatrixModel]) -> MatrixModel:
            misses = np.array([np.mean((held / self.scale - respond(model, settings)) ** 2) for model in models])
            return models[int(np.argmax(_WORTH * misses <= misses.min() + 1e-12))]

        bits = self.stated_bits
        if not isinstance(bits, int):
            trials = [None, *range(1 + self.blank.signed_weights, _MOST_BITS + 1)]
            bits = simplest([self._with_gains(self.common, each, 2) for each in trials]).weight_bits
        return simplest(list(self._models(bits)))

    def _models(self, bits: int | None) -> Iterator[MatrixModel]:
        straight = to_steps(self.levels, bits, signed=self.blank.signed_weights)
        for count in range(3):
            yield self._with_gains(straight, bits, count).replace(cell_response=Linear())
            yield self._with_gains(self.common, bits, count)
        curves = self.common + self._shrunk(self.table - self.common, self.noise * np.eye(len(self.levels)))
        curves[self.stuck.ravel()] = self.table[self.stuck.ravel()].mean(axis=1, keepdims=True)
        yield self.blank.replace(weight_bits=bits, cell_response=self._table(curves, bits))

    def _with_gains(self, curve: FloatArray, bits: int | None, count: int) -> MatrixModel:
        """One curve for all cells; with a `count` of 1, times a gain for each; with 2, plus an offset for each."""
        fields: dict[str, Any] = {}
        stuck, sizes = self.stuck.ravel(), np.tile([1.0, 0.0], (len(self.table), 1))
        if count:
            solver = np.linalg.pinv(np.column_stack([curve, np.ones(len(curve))])[:, :count])
            own = self.table @ solver.T
            mean = own[~stuck].mean(axis=0)
            sizes[:, :count] = mean + self._shrunk(own - mean, self.noise * solver @ solver.T)
        sizes[stuck] = [0.0, 1.0] * self.table[stuck].mean(axis=1, keepdims=True)
        for name, values, plain in zip(("cell_gain", "cell_offset"), sizes.T, (1.0, 0.0), strict=True):
            fields[name] = None if (values == plain).all() else values.reshape(self.shape).round(6)
        return self.blank.replace(weight_bits=bits, cell_response=self._table(curve, bits), **fields)

    def _shrunk(self, deviations: FloatArray, noise: FloatArray) -> FloatArray:
        """The Wiener estimate of the cells' own deviations (cell, part), whose errors have the covariance `noise`."""
        root, working = np.linalg.cholesky(noise + 1e-16 * np.eye(len(noise))), ~self.stuck.ravel()
        white = np.linalg.solve(root, deviations.T).T
        values, axes = np.linalg.eigh(white[working].T @ white[working] / working.sum())
        chance = (1 + math.sqrt(len(noise) / working.sum())) ** 2
        return np.asarray(
            (white @ axes * np.where(values > chance, 1 - 1 / np.maximum(values, 1), 0)) @ axes.T @ root.T
        )

    def _table(self, curves: FloatArray, bits: int | None) -> Table:
        """A spline through the levels, as a `MatrixModel` holds it."""
        from scipy.interpolate import CubicSpline

        signed = self.blank.signed_weights
        at, first = np.unique(to_steps(self.levels, bits, signed=signed), return_index=True)
        signal = CubicSpline(at, curves[..., first], axis=-1)(np.linspace(-signed, 1, _POINTS))
        return Table(drive=np.linspace(0, 1, _POINTS), signal=((signal + 1) / 2 if signed else signal).round(6))


def _stuck(table: FloatArray, noise: float) -> BoolArray:
    """The cells whose weight shows nothing of the common curve, nor any other, where a working cell's clearly would."""
    from scipy.special import chdtri

    own = table - table.mean(axis=1, keepdims=True)
    common = own.mean(axis=0)
    power = float(common @ common)
    gains, error = own @ common / (power or 1.0), math.sqrt(noise / (power or 1e-300))
    flat = (own**2).sum(axis=1) <= noise * chdtri(table.shape[1] - 1, 1e-4) + 1e-6 * power
    return np.asarray(flat & (np.abs(gains) < min(4 * error + 1e-3, 1 - 5 * error, 0.5)))
