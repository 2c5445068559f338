"""What was learnt from measured products: the map that the hardware really does, and the scatter about it."""

import logging
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import model_validator

from hwnoise.core.arrays import FloatArray, Seed, finite_array, float_array, generator, whole_number
from hwnoise.core.errors import InputError
from hwnoise.core.products.scatter import Load, Scatter
from hwnoise.core.settings import Floats, Settings


class Bend(Settings):
    """What each output reads beyond its linear signal: a cubic between `ends` (2, output), and level outside them."""

    ends: Floats
    coefficients: Floats
    """As (power, output), of the signal scaled to -1..1."""

    def scaled(self, signal: FloatArray) -> FloatArray:
        low, high = self.ends
        return np.asarray(np.clip((2 * signal - low - high) / np.where(high > low, high - low, 1.0), -1, 1))

    def __call__(self, signal: FloatArray) -> FloatArray:
        return np.asarray(np.polynomial.polynomial.polyval(self.scaled(signal), self.coefficients, tensor=False))


class ProductModel(Settings):
    """A reading is x @ `weights` + `offset` + `bend` + the offset of its position in the batch + `scatter`."""

    takes: Literal["inputs", "ideal"]
    """What x is. With "ideal", `weights` holds the outputs' gains and their crosstalk."""
    weights: Floats
    """As (input, output), in the units of the readings."""
    offset: Floats
    bend: Bend | None = None
    batch_offsets: Floats | None = None
    """As (position, output). The calibration's first row has the position 0."""
    scatter: Scatter
    clip: tuple[float | None, float | None] = (None, None)
    """The lowest and the highest reading, where readings pile up there."""
    unseen_inputs: dict[int, float] = {}  # noqa: RUF012
    """The inputs that never changed, with their values. The data say nothing of their weights."""
    correction: Floats | None = None
    """As (output + 1, output): the least-squares map from the signal to the ideal outputs, and then its offsets."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        outputs = len(self.scatter.covariance)
        tables = [self.weights, self.offset[None], self.batch_offsets, self.correction]
        tables += [self.bend.ends, self.bend.coefficients] if self.bend else []
        if any(table is not None and table.shape[1:] != (outputs,) for table in tables):
            raise InputError(f"the parts of the model of products do not all have {outputs} outputs")
        if not all(0 <= index < len(self.weights) for index in self.unseen_inputs):
            raise InputError(f"unseen_inputs must count the {len(self.weights)} inputs from 0")
        return self

    @property
    def covariance(self) -> FloatArray:
        """Of the noise between the outputs, as the mean over the calibration's rows."""
        return self.scatter.covariance

    def mean(self, inputs: ArrayLike) -> FloatArray:
        """The readings (sample, output) without noise, and without the offsets that repeat."""
        signal = self._rows(inputs) @ self.weights
        return np.asarray(signal + self.offset + (self.bend(signal) if self.bend else 0.0))

    def sample(self, inputs: ArrayLike, repeats: int = 1, *, first_row: int = 0, rng: Seed = None) -> FloatArray:
        """See `Calibration.sample`."""
        x, repeats = self._rows(inputs), whole_number(repeats, "repeats")
        if moved := [index for index, value in self.unseen_inputs.items() if (x[:, index] != value).any()]:
            message = "%d inputs, such as input %d, never changed in the calibration: their weights are not measured"
            logging.getLogger(__name__).warning(message, len(moved), moved[0])
        load = Load.of(x @ self.weights, x if self.takes == "inputs" else None)
        readings = self.scatter.draw(load, repeats, generator(rng))
        readings += (self.mean(x) + self._repeating(len(x), first_row))[:, None]
        return readings if self.clip == (None, None) else np.clip(readings, *self.clip)

    def correct(self, measured: ArrayLike, *, first_row: int = 0) -> FloatArray:
        """See `Calibration.correct`."""
        if self.correction is None:
            raise InputError(
                "the ideal outputs are unknown, since the calibration had neither weights nor ideal outputs: "
                "calibrate hn.Products(measured, inputs=x, weights=w)"
            )
        readings, outputs = float_array(measured, "measured"), len(self.offset)
        rows = _with_columns(readings, outputs, "measured", "outputs")
        offsets = self.offset + self._repeating(len(rows), first_row)
        signal = read = rows - offsets.reshape(len(rows), *[1] * (rows.ndim - 2), outputs)
        if self.bend:
            for _ in range(4):  # the bend is small, so a few steps invert it
                signal = read - self.bend(signal)
        with np.errstate(invalid="ignore"):  # an overloaded reading gives NaN
            return np.asarray(signal @ self.correction[:-1] + self.correction[-1]).reshape(readings.shape)

    def _rows(self, inputs: ArrayLike) -> FloatArray:
        what = "inputs" if self.takes == "inputs" else "ideal outputs"
        rows = _with_columns(finite_array(inputs, what), len(self.weights), what, what)
        return float_array(rows, what, ["sample", "input"]).astype(np.float64, copy=False)

    def _repeating(self, rows: int, first_row: int) -> FloatArray:
        positions = whole_number(first_row, "first_row", 0) + np.arange(rows)
        table = np.zeros((1, len(self.offset))) if self.batch_offsets is None else self.batch_offsets
        return table[positions % len(table)]


def _with_columns(values: FloatArray, columns: int, name: str, what: str) -> FloatArray:
    """A vector is one row; or, where rows hold one number, one column."""
    rows = values.reshape((-1, 1) if columns == 1 else (1, -1)) if values.ndim < 2 else values
    if rows.shape[-1] != columns:
        raise InputError(f"{name} has the shape {values.shape}, but the calibration is of a tile with {columns} {what}")
    return rows


class ProductEvidence(Settings):
    """What the report shows of the products. The first three are (row, output), for some rows and outputs."""

    measured: Floats
    fitted: Floats
    """By the best linear map."""
    ideal: Floats | None = None
    """After a gain and an offset for each output."""
    correlation: Floats | None = None
    """Between the first outputs, of what the linear map leaves."""
    cell_errors: Floats | None = None
    """What each cell (input, output) holds less what it should, as a share of the largest weight."""
