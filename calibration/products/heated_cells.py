"""Cells with sharp curves that heat each other, as the rings of a weight bank do.

A cell holds f(Σ c_j s_j²), where s are the settings, its own c is 1, and f is a spline of its own. Gauss-Newton steps
fit c and f together, on ever finer splines.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from hwnoise.core.arrays import BoolArray, FloatArray, IntArray
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.noise.response import Table

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

_PIECES = (8, 14, 22, 32, 48, 64)
_COUPLINGS = (-0.02, 0.8)  # heat only adds, but cutting chance off at 0 would bias the sum
_POINTS = 257
_ALL_COUPLED, _REACH = 36, 2  # in a tile of more cells, only those this near heat each other
_SMOOTHING = 1e-3


def fit_heated_cells(
    blank: MatrixModel, settings: FloatArray, held: FloatArray, spared: IntArray
) -> tuple[MatrixModel, float]:
    """The model and its scale, from `settings` and `held` (write, drive, channel) without the `spared` writes."""
    shape, signed = settings.shape[1:], blank.signed_weights
    powers = ((settings + 1) / 2 if signed else settings).reshape(len(settings), -1) ** 2
    held = held.reshape(powers.shape)
    fitted = ~np.isin(np.arange(len(powers)), spared)
    neighbours, coupling = _neighbours(shape), np.eye(powers.shape[1])
    starts = [np.zeros_like(coupling)]
    for _ in range(2):
        splines = []
        for cell, others in enumerate(neighbours):
            data = powers[fitted, cell], powers[fitted][:, others], held[fitted, cell]
            trials = (trial for start in starts for trial in _fit_cell(*data, start[cell, others]))
            _, coupling[cell, others], spline = min(trials, key=lambda trial: trial[0])
            splines.append(spline)
        # A narrow resonance can lead a cell's fit astray. The typical coupling at each distance sets it right.
        starts = [coupling.copy(), np.asarray(_typical(coupling, shape), np.float64)]
    most = np.maximum(coupling, 0).sum(axis=1).max()
    grid = np.linspace(0, 1, _POINTS)
    seen = np.array([(spline.t[3], spline.t[-4]) for spline in splines]).T
    curves = np.array([spline(np.clip(most * grid**2, *ends)) for spline, ends in zip(splines, seen.T, strict=True)])
    branch = _usable_branch(curves, most * grid**2, coupling, seen)
    peaks = np.take_along_axis(curves, np.abs(curves).argmax(axis=1)[:, None], axis=1)
    scale = float(np.abs(peaks).mean() * (1.0 if signed else np.sign(peaks.mean())))
    model = blank.replace(
        cell_response=Table(drive=grid, signal=((curves / scale + 1) / 2 if signed else curves / scale).round(6)),
        cell_crosstalk=(coupling / most).round(7),
        cell_branch=grid[branch].reshape(2, *shape),
    )
    return model, scale


def _neighbours(shape: tuple[int, ...]) -> BoolArray:
    """As (cell, cell). Cells may lie on the chip as they do in the matrix, or in one line by rows or by columns."""
    rows, columns = np.indices(shape).reshape(2, -1)

    def near(place: IntArray) -> BoolArray:
        return np.asarray(np.abs(place[:, None] - place) <= _REACH)

    close = (near(rows) & near(columns)) | near(rows * shape[1] + columns) | near(columns * shape[0] + rows)
    return (close | (len(rows) <= _ALL_COUPLED)) & ~np.eye(len(rows), dtype=bool)


def _typical(coupling: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    """The median of the couplings over the same numbers of rows and of columns."""
    rows, columns = (np.abs(place[:, None] - place) for place in np.indices(shape).reshape(2, -1))
    distances = rows * shape[1] + columns
    medians = np.array([np.median(coupling[distances == each]) for each in range(len(coupling))])
    return np.asarray(medians[distances])


def _fit_cell(
    own: FloatArray, others: FloatArray, held: FloatArray, start: FloatArray
) -> Iterator[tuple[float, FloatArray, "BSpline"]]:
    """For ever finer splines: the error by generalized cross-validation, the others' couplings, and the spline."""
    coupling = start
    for pieces in (each for each in _PIECES if 2 * (each + len(start)) < len(own) or each == _PIECES[0]):
        fits = ((each, _spline(own + others @ each, held, pieces)) for each in (coupling, start))
        coupling, (spline, basis, left) = min(fits, key=lambda fit: fit[1][2] @ fit[1][2])
        for _ in range(12):
            columns = np.column_stack([spline.derivative()(own + others @ coupling)[:, None] * others, basis])
            normal = columns.T @ columns
            step = np.linalg.solve(normal + 1e-9 * np.diag(normal.diagonal() + 1e-30), columns.T @ left)
            for share in (1.0, 0.3, 0.1):
                moved = np.clip(coupling + share * step[: len(start)], *_COUPLINGS)
                trial = _spline(own + others @ moved, held, pieces)
                if trial[2] @ trial[2] < 0.999 * (left @ left):
                    coupling, (spline, basis, left) = moved, trial
                    break
            else:
                break
        yield float(left @ left) / max(len(own) - pieces - 3 - len(start), 1) ** 2, coupling, spline


def _spline(heat: FloatArray, held: FloatArray, pieces: int) -> tuple["BSpline", FloatArray, FloatArray]:
    """A cubic spline on even knots, its basis and its residuals. A light penalty on bending bridges gaps."""
    from scipy.interpolate import BSpline

    knots = heat.min() + np.ptp(heat) * np.arange(-3, pieces + 4) / pieces
    basis = BSpline(knots, np.eye(pieces + 3), 3)(heat)
    bends = np.diff(np.eye(pieces + 3), 2, axis=0)
    sizes = np.linalg.solve(basis.T @ basis + _SMOOTHING * bends.T @ bends, basis.T @ held)
    return BSpline(knots, sizes, 3), basis, held - basis @ sizes


def _usable_branch(curves: FloatArray, heat: FloatArray, coupling: FloatArray, seen: FloatArray) -> IntArray:
    """The ends (2, cell) of a flank of each curve that the cell can reach, wherever the others are on theirs.

    A long tail gains little weight and heats the neighbours much. So several cuts are tried, on either side of a peak.
    """
    others, inverse = np.maximum(coupling - np.eye(len(coupling)), 0), np.linalg.pinv(coupling)

    def settled(cut: float, side: int) -> IntArray:
        limits = seen
        for _ in range(6):
            within = (heat >= limits[0, :, None]) & (heat <= limits[1, :, None])
            ends = np.array([_flank(curve, mask, cut, side) for curve, mask in zip(curves, within, strict=True)]).T
            # A heater has most to do where the others give least, and the reverse.
            least, most = np.clip(heat[ends] - (heat[ends] @ inverse.T)[::-1] @ others.T, 0, 1)
            reachable = np.array([np.maximum(seen[0], others @ most), np.minimum(seen[1], 1 + others @ least)])
            limits = (limits + reachable) / 2
        return np.asarray(np.clip(ends, *np.minimum(np.searchsorted(heat, reachable), len(heat) - 1)))

    def height(ends: IntArray) -> float:
        heights = np.ptp(np.take_along_axis(curves, ends.T, axis=1), axis=1)
        return float(np.quantile(heights, 0.1) + heights.mean())

    return max((settled(cut, side) for cut in (0.002, 0.01, 0.03, 0.08) for side in (0, -1)), key=height)


def _flank(curve: FloatArray, within: BoolArray, cut: float, side: int) -> list[int]:
    """The first (`side` 0) or last (-1) of the curve's tall monotonic stretches, less `cut` of its flatter end."""
    places = np.flatnonzero(within if within.sum() > 1 else np.ones_like(within))
    part = curve[places]
    turns = np.concatenate([[0], np.flatnonzero(np.diff(np.sign(np.diff(part)))) + 1, [len(part) - 1]])
    heights = np.abs(np.diff(part[turns]))
    chosen = np.flatnonzero(heights >= 0.7 * heights.max())[side]
    start, stop = turns[chosen : chosen + 2]
    rise = (part[start : stop + 1] - part[start]) / (part[stop] - part[start] or 1.0)
    first, last = np.searchsorted(rise, [cut, 1] if rise.mean() < 0.5 else [0, 1 - cut])
    return [places[start + max(first - 1, 0)], places[min(start + last, stop)]]
