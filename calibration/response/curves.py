"""Each channel's curve from drive to signal: the simplest that the data allow."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hwnoise.calibration.data.cells import Cells, shrunk
from hwnoise.calibration.fit.likelihood import Fit
from hwnoise.calibration.response.crosstalk import find_crosstalk
from hwnoise.calibration.response.feeds import find_feeds
from hwnoise.calibration.response.polynomials import Polynomials, polynomial_basis
from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.response import Linear, Table

_USUAL_TERMS, _MOST_TERMS = 10, 32
_TERM_COST = 10.0  # in χ²: what a further term must gain
_SAMPLED_CHANNELS, _BLOCK_CHANNELS = 256, 1 << 14
_COMMON_POINTS, _OWN_POINTS = 65, 33


@dataclass(frozen=True)
class Response:
    path: NoiseModel
    """Only its feeds, response, gain, crosstalk and span are set."""
    miss: float
    """How far the curves are off the measured means beyond their noise: the rms, over the largest signal."""

    @property
    def fields(self) -> dict[str, Any]:
        """The keywords of `NoiseModel` that it found."""
        return {
            name: getattr(self.path, name) for name in ("feeds", "idle_drives", "response", "gain", "crosstalk", "span")
        }

    def drive_of(self, cells: Cells) -> FloatArray:
        """Each channel's drive in each lit burst."""
        drive = np.array([burst.drive for burst in cells.bursts if not burst.is_dark], np.float64)
        return drive if self.path.feeds is None else drive[:, self.path.feeds]

    def added_to(self, cells: Cells) -> Cells:
        """The cells with what drive noise goes through: the slope, and the crosstalk."""
        slope = np.zeros_like(cells.signal)
        for row, drive in zip(np.flatnonzero(~cells.is_dark), self.drive_of(cells), strict=True):
            slope[row] = self.path.response.slope(drive) * (1.0 if self.path.gain is None else self.path.gain)
        if (leaks := self.path.crosstalk) is None:
            return replace(cells, slope=slope, crosstalk=None)
        from scipy.sparse import csr_array, diags_array

        matrix: Any = leaks
        if not leaks.ndim:
            matrix = diags_array([float(leaks), 1.0, float(leaks)], offsets=(-1, 0, 1), shape=(cells.channels,) * 2)
        return replace(cells, slope=slope, crosstalk=csr_array(matrix))


def fit_response(fit: Fit, dark: FloatArray | None = None) -> Response | None:
    cells, lit = fit.cells, ~fit.cells.is_dark
    drives = [burst.drive for burst in cells.bursts if not burst.is_dark]
    if len({None if drive is None else drive.size for drive in drives}) > 1 or drives[0] is None:
        return None
    drive, signal, usable = np.array(drives, np.float64), cells.signal[lit], cells.usable[lit]
    if not (drive.any() and (signal * usable).any()):
        return None
    feeds = find_feeds(drive, signal, usable)
    # No mean is trusted to better than 1e-5 of the range, and a dark one not far better than a bright one.
    error = fit.total_variance[lit] / cells.repeats[lit, None]
    error += 1e-2 * error.mean(axis=0) + (1e-5 * np.abs(signal).max()) ** 2
    weight = usable / error
    del error

    def polynomials(channels: IntArray | slice, terms: int) -> Polynomials:
        return Polynomials(drive[:, feeds[channels]].T, weight[:, channels].T, terms)

    live = np.flatnonzero(usable.any(axis=0))
    first = min(live[live.size // 2], max(cells.channels - _SAMPLED_CHANNELS, 0))
    sample = np.arange(first, min(first + _SAMPLED_CHANNELS, cells.channels))
    ordered = np.sort(np.where(usable[:, sample], drive[:, feeds[sample]], np.inf), axis=0)
    levels = int(np.median(1 + (np.isfinite(ordered[1:]) & (ordered[1:] != ordered[:-1])).sum(axis=0)))
    # Between even levels, a polynomial of more than about 2√levels terms swings.
    most = int(np.clip(2 * np.sqrt(levels), _USUAL_TERMS, _MOST_TERMS))
    richest = polynomials(sample, min(most, levels, max(2, len(drive) - 2)))

    crosstalk = None
    if np.ptp(drive, axis=1).any() and cells.channels > 1:
        crosstalk = find_crosstalk(richest, signal[:, sample].T, lambda weights: _variance_of_sum(fit, sample, weights))
    if crosstalk is not None:
        signal = NoiseModel(crosstalk=crosstalk).unmix(signal)
    misfits = richest.misfits(signal[:, sample].T)
    dof = usable[:, sample].sum(axis=0).mean() - len(misfits)
    dispersion = max(1.0, misfits[-1] / dof) if dof >= 2 else 1.0
    costs = _TERM_COST * np.arange(len(misfits))
    if cells.is_dark.any():
        # An error in the dark level shifts every pattern alike, so the constant term must gain more.
        dark_error = fit.total_variance[np.ix_(cells.is_dark, sample)].mean(axis=0) / cells.repeats[cells.is_dark].sum()
        costs[1:] += _TERM_COST * np.mean(dark_error * weight[:, sample].sum(axis=0)) / 2
    terms = 1 + int(np.argmin(misfits / dispersion + costs))

    blocks = [slice(start, start + _BLOCK_CHANNELS) for start in range(0, cells.channels, _BLOCK_CHANNELS)]
    coefficients = np.concatenate([polynomials(block, terms).coefficients(signal[:, block].T) for block in blocks])
    own_drive = drive[:, feeds]
    lowest, highest = np.where(usable, own_drive, 1.0).min(axis=0), np.where(usable, own_drive, 0.0).max(axis=0)
    curve: Linear | Table
    gain: FloatArray | None
    if terms == 1:
        curve, gain, lowest = Linear(), coefficients[:, 0], np.zeros_like(lowest)
    else:
        curve = _table(coefficients[sample], lowest[sample], highest[sample], _COMMON_POINTS, common=True)
        shape = curve(own_drive)
        gain = (weight * shape * signal).sum(axis=0) / ((weight * shape**2).sum(axis=0) + np.finfo(np.float64).tiny)
        misfit = (weight[:, sample] * (signal[:, sample] - (gain * shape)[:, sample]) ** 2).sum(axis=0)
        allowed = misfits[terms - 1] + dispersion * (terms - 1)
        if misfit.mean() > 1.5 * allowed + _TERM_COST or misfit.max() > 3 * allowed + 5 * _TERM_COST * dispersion:
            curve, gain = _table(coefficients, lowest, highest, _OWN_POINTS, common=False), None
    if gain is not None:
        pull = weight * curve(own_drive)
        total = (pull * curve(own_drive)).sum(axis=0)
        private = np.einsum(
            "bc,bc,bc,b->c", pull**2, fit.total_variance[lit], fit.private_share[lit], 1 / cells.repeats[lit]
        )
        seen = total > 0
        gain = seen * shrunk(gain, private / np.where(seen, total, 1.0) ** 2, seen) if seen.any() else gain
    in_order = drive.shape[1] == cells.channels and np.array_equal(feeds, np.arange(cells.channels))
    idle = drive.shape[1] - 1 - int(feeds.max())
    path = NoiseModel(
        feeds=None if in_order else feeds, idle_drives=idle, response=curve, gain=gain, crosstalk=crosstalk
    )
    ends = np.clip(curve.branch(), lowest, highest)
    reach = curve(ends) * (1.0 if gain is None else gain) * usable.any(axis=0)
    residual = signal[:, sample] - (curve(own_drive) * (1.0 if gain is None else gain))[:, sample]
    counted = usable[:, sample]
    squares, noise = np.sum(residual**2, where=counted), np.sum(1 / weight[:, sample][counted])
    miss = np.sqrt(max(squares - 3 * noise, 0.0) / counted.sum()) / np.abs(signal[:, sample]).max()
    return Response(path.replace(span=path.span_within(reach)), float(miss))


def _table(coefficients: FloatArray, lowest: FloatArray, highest: FloatArray, points: int, *, common: bool) -> Table:
    """The polynomials over the drives at which they were measured, or their common shape with a peak of 1."""
    points = 1 + (points - 1) * (1 if coefficients.shape[1] <= _USUAL_TERMS else 4)
    drive = np.linspace(lowest.min(), highest.max(), points)
    basis = polynomial_basis(drive, coefficients.shape[1])
    if common:
        covering = (highest - lowest) >= (highest - lowest).max() * 0.99
        shape = basis @ np.linalg.svd(coefficients[covering], full_matrices=False)[2][0]
        return Table(drive=drive, signal=shape / shape[np.argmax(np.abs(shape))])
    signal = coefficients @ basis.T
    for end, beyond in ((lowest, drive < lowest[:, None]), (highest, drive > highest[:, None])):
        held = np.einsum("ct,ct->c", coefficients, polynomial_basis(end, coefficients.shape[1]))
        np.copyto(signal, held[:, None], where=beyond)
    return Table(drive=drive, signal=signal)


def _variance_of_sum(fit: Fit, channels: IntArray, weights: FloatArray) -> float:
    cells, model = fit.cells, fit.model
    full = np.zeros_like(cells.signal)
    full[np.ix_(np.flatnonzero(~cells.is_dark), channels)] = weights.T
    total = 0.0
    for rows in model.chunks(cells):
        shared = np.einsum("bkc,bc->bk", model.loadings(cells, rows), full[rows]) ** 2 @ model.shared
        total += float(
            ((model.diagonal(cells, rows) * full[rows] ** 2).sum(axis=1) + shared) @ (1 / cells.repeats[rows])
        )
    return total
