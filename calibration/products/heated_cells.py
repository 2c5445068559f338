"""Cells with sharp curves that heat each other, as the rings of a weight bank do.

A cell holds f(Σ c_j s_j²), where s are the settings, its own c is 1, and f is a spline of its own. Gauss-Newton steps
fit c and f together, on ever finer splines.
"""

from typing import TYPE_CHECKING

import numpy as np

from hwnoise.core.arrays import BoolArray, FloatArray, IntArray
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.noise.response import Table

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

_PIECES = (6, 12, 20, 32, 48)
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
    coupling, splines = np.eye(powers.shape[1]), []
    for cell, others in enumerate(_neighbours(shape)):
        coupling[cell, others], spline = _fit_cell(powers[:, cell], powers[:, others], held[:, cell], fitted)
        splines.append(spline)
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


def _fit_cell(own: FloatArray, others: FloatArray, held: FloatArray, fitted: BoolArray) -> tuple[FloatArray, "BSpline"]:
    """The others' couplings, and the spline whose generalized cross-validation error is least."""
    own, others, held = own[fitted], others[fitted], held[fitted]
    coupling, trials = np.zeros(others.shape[1]), []
    for pieces in (each for each in _PIECES if 2 * (each + others.shape[1]) < len(own) or each == _PIECES[0]):
        spline, basis, left = _spline(own + others @ coupling, held, pieces)
        for _ in range(12):
            pull = spline.derivative()(own + others @ coupling)[:, None] * others
            columns = np.column_stack([pull, basis])
            normal = columns.T @ columns
            step = np.linalg.solve(normal + 1e-9 * np.diag(normal.diagonal() + 1e-30), columns.T @ left)[
                : len(coupling)
            ]
            for share in (1.0, 0.3, 0.1):
                moved = np.clip(coupling + share * step, -0.5, 1.0)
                trial = _spline(own + others @ moved, held, pieces)
                if trial[2] @ trial[2] < 0.999 * (left @ left):
                    coupling, (spline, basis, left) = moved, trial
                    break
            else:
                break
        trials.append((left @ left / max(len(own) - pieces - 3 - len(coupling), 1) ** 2, coupling, spline))
    return min(trials, key=lambda trial: trial[0])[1:]


def _spline(heat: FloatArray, held: FloatArray, pieces: int) -> tuple["BSpline", FloatArray, FloatArray]:
    """A cubic spline on even knots, its basis and its residuals. A light penalty on bending bridges gaps in the data."""
    from scipy.interpolate import BSpline

    knots = heat.min() + np.ptp(heat) * np.arange(-3, pieces + 4) / pieces
    basis = BSpline(knots, np.eye(pieces + 3), 3)(heat)
    bends = np.diff(np.eye(pieces + 3), 2, axis=0)
    sizes = np.linalg.solve(basis.T @ basis + _SMOOTHING * bends.T @ bends, basis.T @ held)
    return BSpline(knots, sizes, 3), basis, held - basis @ sizes


def _usable_branch(curves: FloatArray, heat: FloatArray, coupling: FloatArray, seen: FloatArray) -> IntArray:
    """The ends (2, cell) of each cell's tallest flank that it can reach, wherever the others are on theirs."""
    others, (low, high) = np.maximum(coupling - np.eye(len(coupling)), 0), seen
    for _ in range(4):
        within = (heat >= low[:, None]) & (heat <= high[:, None])
        ends = np.array([_flank(curve, mask) for curve, mask in zip(curves, within, strict=True)]).T
        # A heater has most to do where the others give least, and the reverse.
        least, most = np.clip(heat[ends] - np.linalg.solve(coupling, heat[ends].T).T[::-1] @ others.T, 0, 1)
        low, high = np.maximum(seen[0], others @ most), np.minimum(seen[1], 1 + others @ least)
    return ends


def _flank(curve: FloatArray, within: BoolArray) -> list[int]:
    """From the curve's peak to its lowest point on one side, less the flat tails, which cost heat and gain nothing."""
    places = np.flatnonzero(within if within.sum() > 1 else np.ones_like(within))
    part = curve[places]
    turns = np.flatnonzero(np.diff(np.sign(np.diff(part))) != 0) + 1
    turns = np.concatenate([[0], turns, [len(part) - 1]])
    start, stop = turns[(tallest := np.abs(np.diff(part[turns])).argmax()) : tallest + 2]
    rise = (part[start : stop + 1] - part[start]) / (part[stop] - part[start] or 1.0)
    first, last = np.searchsorted(rise, [0.005, 0.995])
    return [places[start + max(first - 1, 0)], places[min(start + last, stop)]]
