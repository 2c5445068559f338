"""Fits products that were read once each: the map first, then what it leaves."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.calibration.products.growth import fit_growth
from hwnoise.calibration.products.linear_map import CrossMoments, LinearMap, scatter_of
from hwnoise.calibration.products.order import batch_length, batch_offsets, slow_directions
from hwnoise.calibration.products.shape import fit_bend, fit_tails, rails_of
from hwnoise.core.arrays import BoolArray, FloatArray, IntArray
from hwnoise.core.errors import InputError
from hwnoise.core.products.measured import Products
from hwnoise.core.products.model import ProductModel
from hwnoise.core.products.scatter import Load, Whitening

_SPARE_ROWS = 8  # beyond one for each input: the fewest that say anything of the noise
_STUDIED_VALUES, _STUDIED_ROWS_PER_OUTPUT = 1 << 19, 12  # the growth and the tails are fitted on this many
_GROSS = 10.0  # times the typical row's rms error
_MOST_GROSS = 0.01  # of the rows
_SHIFTS = (1, -1, 2, -2, 3, -3)


class TableFit:
    """`x` and `y` are the usable rows. Each row's errors are those of a fit that did not see it."""

    def __init__(self, products: Products) -> None:
        x, self.intended, self.takes_inputs = _regressors(products)
        self.usable = _finite_rows(x) & _finite_rows(products.measured)
        self.x, self.y = (each if self.usable.all() else each[self.usable] for each in (x, products.measured))
        self.constant = self._checked_constants()
        self.gross = np.zeros(len(self.y), bool)
        self._fit(self.y)
        self.variance = float(self.map.moments.yy.mean()) / len(self.y)
        self._refuse_shifted_rows()
        if (gross := self._gross_rows()).any():
            self.gross = gross
            self._fit(self.y)
        self.batch_offsets = self._without_batch_offsets()
        self.squares = _row_squares(self.residuals)
        """What the linear map and the batch's offsets leave, as each row's mean square."""

        outputs = products.outputs
        self.studied = _spread_rows(len(self.y), max(_STUDIED_VALUES // outputs, _STUDIED_ROWS_PER_OUTPUT * outputs))
        inputs = self.x[self.studied].astype(np.float64)
        self.load = Load.of(inputs @ self.map.weights, inputs if self.takes_inputs else None)
        sound = ~self.gross[self.studied]
        self.bend = fit_bend(self.load.signal[sound], self.residuals[self.studied][sound])
        if self.bend:
            self.residuals -= self.bend(self.x @ self.map.weights)
            self.covariance = scatter_of(self.residuals) / len(self.y)
        self.growth = fit_growth(self.residuals[self.studied], self.load, self.covariance)

    def _checked_constants(self) -> BoolArray:
        what, (rows, inputs) = "inputs" if self.takes_inputs else "ideal outputs", self.x.shape
        constant = _constant_columns(self.x) if rows > 1 else np.zeros(inputs, bool)
        if constant.all():
            raise InputError(f"the {what} are constant: every row has the same. Measure products of different inputs")
        if rows < (needed := int((~constant).sum()) + _SPARE_ROWS):
            finite = " without NaN or infinity" * (not self.usable.all())
            raise InputError(
                f"{rows} rows{finite} are too few for {inputs} {what}: a linear map would fit them whatever the noise. "
                f"Measure at least {needed}, and better {10 * needed}"
            )
        if _constant_columns(self.y).all():
            raise InputError("the measured outputs are constant: check that the detector sees the signal")
        return constant

    def _fit(self, y: NDArray[Any]) -> None:
        kept = ~self.gross
        self.map = LinearMap(CrossMoments.of(*((self.x, y) if kept.all() else (self.x[kept], y[kept]))), self.intended)
        self.residuals, self.totals = self.map.held_out(self.x, y, kept)
        self.covariance = scatter_of(self.residuals) / len(y)

    def _refuse_shifted_rows(self) -> None:
        """A header line or a late frame pairs each reading with a neighbour's input."""

        def unexplained(shift: int) -> float:
            first, rows = max(-shift, 0), min(len(self.y) - abs(shift), 2048 + 4 * self.x.shape[1])
            x, y = self.x[first : first + rows], self.y[first + shift : first + shift + rows]
            if _constant_columns(x).all() or _constant_columns(y).all():
                return np.inf
            return float((LinearMap(CrossMoments.of(x, y), None).held_out(x, y, np.ones(rows, bool))[0] ** 2).mean())

        if np.diag(self.covariance).mean() > 0.05 * self.variance and len(self.y) > 2 * self.x.shape[1] + 32:
            least, shift = min((unexplained(shift), shift) for shift in _SHIFTS)
            if least < unexplained(0) / 4:
                raise InputError(
                    f"the rows are mismatched: row i {'+' if shift > 0 else '-'} {abs(shift)} of measured follows "
                    f"from row i of the {'inputs' if self.takes_inputs else 'ideal outputs'}. Line them up"
                )

    def _gross_rows(self) -> BoolArray:
        """A few rows, such as lost frames, that hold most of the error. They would bend the map for all the others."""
        squares = _row_squares(self.residuals)
        gross = squares > _GROSS**2 * np.median(squares) + 1e-18 * self.variance
        few = gross.sum() <= max(_MOST_GROSS * len(gross), 1) and len(gross) > 2 * self.x.shape[1] + _SPARE_ROWS
        return np.asarray(gross & few & (squares[gross].sum() > squares.sum() / 2))

    def _in_place(self, values: FloatArray) -> FloatArray:
        """With zeros for the rows that are unusable or gross, so that the others keep their positions."""
        if self.usable.all() and not self.gross.any():
            return values
        whole = np.zeros((len(self.usable), values.shape[1]))
        whole[self.usable] = values * ~self.gross[:, None]
        return whole

    def _without_batch_offsets(self) -> FloatArray | None:
        residuals = self._in_place(self.residuals)
        rounding = np.diag(self.covariance).mean() < 1e-18 * self.variance
        if rounding or (period := batch_length(residuals, Whitening(self.covariance))) is None:
            return None
        table, from_others = batch_offsets(residuals, period)
        if not table.any():
            return None
        totals, own = self.totals, table[np.flatnonzero(self.usable) % period]
        # The offsets were noise to the first map, so a second one is better.
        self._fit(self.y - own)
        residuals = self._in_place(self.residuals + own)
        table, from_others = batch_offsets(residuals, period)
        self.residuals += own - from_others[self.usable]
        self.totals, self.covariance = totals, scatter_of(self.residuals) / len(self.y)
        return table

    @functools.cached_property
    def model(self) -> ProductModel:
        scatter = self.growth.scatter
        tails = fit_tails(self.residuals[self.studied], self.load, scatter)
        slow = slow_directions(self._in_place(self.residuals), scatter.whitening)
        live = self.y[self.studied][:, self.map.moments.yy > 0]
        return ProductModel(
            takes="inputs" if self.takes_inputs else "ideal",
            weights=self.map.weights,
            offset=self.map.offset,
            bend=self.bend,
            batch_offsets=self.batch_offsets,
            scatter=scatter.replace(tails=tails, slow=slow),
            clip=rails_of(live),
            unseen_inputs={int(index): float(self.x[0, index]) for index in np.flatnonzero(self.constant)},
            correction=self._correction(),
        )

    def _correction(self) -> FloatArray | None:
        """The Wiener filter from the signal to the ideal outputs, for inputs like the calibration's."""
        if self.intended is None:
            return None
        moments, weights = self.map.moments, self.map.weights
        with_inputs = weights.T @ moments.xx / moments.rows
        whiten = Whitening(with_inputs @ weights + self.covariance).forward
        matrix = whiten @ (whiten.T @ (with_inputs @ self.intended))
        return np.vstack([matrix, moments.mean_x @ (self.intended - weights @ matrix)])


def _regressors(products: Products) -> tuple[NDArray[Any], FloatArray | None, bool]:
    """What the readings are fitted to, the matrix that should give them from it, and whether it is the inputs."""
    x, ideal = products.inputs, products.ideal
    if x is not None and products.weights is not None:
        return x, products.weights.astype(np.float64), True
    if x is not None and ideal is not None and (rows := _finite_rows(x) & _finite_rows(ideal)).sum() > x.shape[1]:
        exact = x[rows].astype(np.float64), ideal[rows].astype(np.float64)
        weights = np.linalg.lstsq(exact[0].T @ exact[0], exact[0].T @ exact[1])[0]
        if np.std(exact[1] - exact[0] @ weights) <= 1e-3 * exact[1].std():  # one matrix gave them, to a table's digits
            return x, weights, True
    if ideal is not None:
        return ideal, np.eye(products.outputs), False
    assert x is not None
    return x, None, True


def _finite_rows(values: NDArray[Any]) -> BoolArray:
    return np.asarray(np.isfinite(values).all(axis=1))


def _constant_columns(values: NDArray[Any]) -> BoolArray:
    constant = (values[:64] == values[0]).all(axis=0)
    constant[constant] = (values[:, constant] == values[0, constant]).all(axis=0)
    return np.asarray(constant)


def _row_squares(residuals: FloatArray) -> FloatArray:
    return np.asarray(np.einsum("ij,ij->i", residuals, residuals) / residuals.shape[1])


def _spread_rows(rows: int, most: int) -> IntArray:
    """In their order. They are random, since an even step could keep to one position of a batch."""
    return np.arange(rows) if rows <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
