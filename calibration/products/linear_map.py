"""The best linear map from inputs to readings, by normal equations in blocks, with each row's held-out error."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.arrays import BoolArray, FloatArray
from hwnoise.core.threads import split_over_threads

_BLOCK_ROWS = 2048
_RIDGES = 10.0 ** np.arange(-13, 0.1, 0.25)  # times the largest eigenvalue of the inputs' scatter
_EVEN_LEVERAGE_ROWS = 100  # for each input. With more, a row's pull on the fit is about 1%, and its mean will do.


def _in_blocks(task: Callable[[Iterator[slice]], Any], rows: int, width: int) -> list[Any]:
    """Gives each thread its share of the rows, as blocks."""

    def share(start: int, stop: int) -> Any:
        return task(slice(first, min(first + _BLOCK_ROWS, stop)) for first in range(start, stop, _BLOCK_ROWS))

    return split_over_threads(share, rows, width)


def scatter_of(values: FloatArray) -> FloatArray:
    """values' values."""
    parts = split_over_threads(lambda start, stop: values[start:stop].T @ values[start:stop], *values.shape)
    return np.asarray(np.sum(parts, axis=0))


@dataclass(frozen=True)
class CrossMoments:
    """The means of the inputs x and the readings y, and the sums of products about those."""

    rows: int
    mean_x: FloatArray
    mean_y: FloatArray
    xx: FloatArray
    xy: FloatArray
    yy: FloatArray
    """Only the diagonal."""

    @classmethod
    def of(cls, x: NDArray[Any], y: NDArray[Any]) -> "CrossMoments":
        mean_x, mean_y = x.mean(axis=0, dtype=np.float64), y.mean(axis=0, dtype=np.float64)

        def sums(blocks: Iterator[slice]) -> list[FloatArray]:
            xx, xy, yy = np.zeros((x.shape[1],) * 2), np.zeros((x.shape[1], y.shape[1])), np.zeros(y.shape[1])
            for block in blocks:
                dx, dy = x[block] - mean_x, y[block] - mean_y
                xx += dx.T @ dx
                xy += dx.T @ dy
                yy += np.einsum("ij,ij->j", dy, dy)
            return [xx, xy, yy]

        parts = _in_blocks(sums, len(x), x.shape[1] + y.shape[1])
        return cls(len(x), mean_x, mean_y, *(np.sum(each, axis=0) for each in zip(*parts, strict=True)))

    def gains(self, intended: FloatArray) -> FloatArray:
        """Each output's least-squares gain on its ideal value. An output whose ideal never changes gets 0."""
        power = ((self.xx @ intended) * intended).sum(axis=0)
        return np.asarray((self.xy * intended).sum(axis=0) / np.where(power > 0, power, np.inf))


class LinearMap:
    """Ridge regression towards the intended weights, or towards 0 without them.

    Generalized cross-validation sets the ridge. So it vanishes where the data fix the weights, and collinear inputs
    leave the rest of the weights at what was intended.
    """

    def __init__(self, moments: CrossMoments, intended: FloatArray | None) -> None:
        self.moments = moments
        self.gains, self.scaled_intended = None, np.zeros_like(moments.xy)
        if intended is not None:
            self.gains = moments.gains(intended)
            self.scaled_intended = intended * self.gains
        values, self.axes = np.linalg.eigh(moments.xx)
        self.eigenvalues = np.maximum(values, 0.0)
        prior = self.scaled_intended
        left = moments.xy - moments.xx @ prior
        self.projections = self.axes.T @ left
        """Of what the intended weights leave, on the inputs' principal axes, as (axis, output)."""
        self.ridge, self._squares = self._best_ridge(moments.yy - ((moments.xy + left) * prior).sum(axis=0))
        self.weights = prior + self.axes @ (self.projections / (self.eigenvalues + self.ridge)[:, None])
        self.offset = moments.mean_y - moments.mean_x @ self.weights

    def _best_ridge(self, unexplained: FloatArray) -> tuple[float, FloatArray]:
        """The ridge, and each output's sum of squared residuals under it."""
        ridges, values = self.eigenvalues[-1] * _RIDGES[:, None], self.eigenvalues
        squares = unexplained - ((values + 2 * ridges) / (values + ridges) ** 2) @ self.projections**2
        squares = np.maximum(squares, 1e-14 * self.moments.yy.max())  # below this, the difference is rounding
        free = self.moments.rows - 1 - (values / (values + ridges)).sum(axis=1)
        best = np.argmin(np.log(squares).mean(axis=1) - 2 * np.log(np.maximum(free, 1e-3)))
        return float(ridges[best, 0]), squares[best]

    def held_out(self, x: NDArray[Any], y: NDArray[Any], fitted: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Each row's error (row, output) under a map fitted to the others; and its mean square (row,) under the gains.

        The first is the residual over 1 - leverage, which is exact for least squares. `fitted` marks the fit's rows.
        """
        moments, softened = self.moments, self.eigenvalues + self.ridge
        mean_leverage = (1 + (self.eigenvalues / softened).sum()) / moments.rows
        to_unit = self.axes / np.sqrt(softened) if moments.rows < _EVEN_LEVERAGE_ROWS * x.shape[1] else None
        # Single precision is twice as fast. It serves if its rounding stays under a thousandth of the noise.
        noisy = (self._squares > 1e-6 * np.diag(moments.xx) @ self.weights**2).all()
        kind = np.float32 if noisy and 1e-12 < np.sqrt(moments.yy.mean() / moments.rows) < 1e12 else np.float64
        weights, wrong = self.weights.astype(kind), (self.weights - self.scaled_intended).astype(kind)
        residuals, totals = np.empty(y.shape), np.zeros(len(y))

        def fill(blocks: Iterator[slice]) -> None:
            for block in blocks:
                dx, errors = (x[block] - moments.mean_x).astype(kind, copy=False), residuals[block]
                np.subtract(y[block], moments.mean_y, out=errors)
                errors -= dx @ weights
                if self.gains is not None:
                    total = dx @ wrong
                    total += errors
                    totals[block] = np.einsum("ij,ij->i", total, total) / y.shape[1]
                leverage = mean_leverage
                if to_unit is not None:
                    leverage = 1 / moments.rows + (((x[block] - moments.mean_x) @ to_unit) ** 2).sum(axis=1)
                errors /= np.maximum(1 - leverage * fitted[block], 1e-12)[:, None]

        _in_blocks(fill, len(x), x.shape[1] + y.shape[1])
        # A gain and an offset are two fitted numbers, whose mean leverage is 2 / rows.
        return residuals, totals / (1 - 2 / moments.rows) ** 2
