"""Finds spikes: within a long burst by its own readings, and within a short one by the other cells."""

import numpy as np

from hwnoise.calibration.data.bursts import Repeats
from hwnoise.calibration.data.cells import Cells, Moments
from hwnoise.calibration.fit.chi_square import rarest
from hwnoise.calibration.fit.likelihood import Fit
from hwnoise.calibration.fit.signal_error import relative_error
from hwnoise.calibration.screening.patches import patched
from hwnoise.core.arrays import BoolArray, FloatArray, IntArray

_LEAST_REPEATS = 30  # with fewer, a cell shows only the grossest of its own spikes
_LEAST_FOR_GROSS = 6
_WINDOW, _LEAST_PEERS = 4, 15


def _tail(fit: Fit, deviates: float, deviation: FloatArray, signal: FloatArray) -> FloatArray:
    """How far honest readings reach. A product of gains, and a count of photons, reach further than a Gaussian."""
    shot = fit.model.variance_at(fit.model.private_index("shot"))
    # Spikes can capture the fitted gain, so the cell's own relative deviation bounds it.
    relative = np.divide(deviation, np.abs(signal), out=np.ones_like(deviation), where=np.abs(signal) > deviation)
    stretch = 1 + 0.4 * deviates * np.minimum(relative, np.sqrt(min(fit.model.gain_variance, 0.25)))
    return np.asarray(deviates * stretch * deviation + np.minimum(shot, deviation) * deviates**2 / 6)


def flatten_spikes(fit: Fit, moments: Moments, step: FloatArray) -> list[Repeats]:
    """The bursts with each spike set to its cell's median. Unlike drift, a spike stands out from the next readings."""
    from scipy.special import ndtr, stdtrit

    cells, bursts = fit.cells, list(fit.cells.bursts)
    deviates = rarest(2 * cells.repeats.sum() * cells.channels)
    usual = np.median(cells.variance, axis=0) if cells.repeats.min() < _LEAST_REPEATS else None
    for index in np.flatnonzero(cells.repeats >= _LEAST_FOR_GROSS):
        deviation, repeats = np.sqrt(moments.variance[index]), cells.repeats[index]
        reach = _reach(cells, moments, int(index))
        peaked = moments.mean_deviation[index] < min(0.8 - 1.1 / np.sqrt(repeats), 0.78) * deviation
        # A spike widens the deviation too, so that it can reach no further than (n - 1) / √n of it.
        far = reach > min(max(5, deviates - 1), 0.95 * (repeats - 1) / np.sqrt(repeats)) * deviation
        if usual is not None:
            far |= moments.variance[index] > 1e3 * usual  # several spikes hide each other
        channels = np.flatnonzero(cells.usable[index] & (far | peaked))
        if not channels.size:
            continue
        values = bursts[index].take(channels)
        centre = np.median(values, axis=0)
        distance = np.abs(values - centre)
        inside = distance <= 6 * np.median(distance, axis=0) + step[channels]
        spread = np.sqrt((inside * distance**2).sum(axis=0) / (inside.sum(axis=0) - 1) + step[channels] ** 2 / 12)
        student = -stdtrit(repeats / 2 - (repeats < _LEAST_REPEATS), ndtr(-deviates)) / deviates
        signal = cells.signal[index, channels]
        limit = student * _tail(fit, deviates, spread, signal) + 2 * step[channels]
        wild = distance > limit
        rows, columns = np.nonzero(wild)
        around = np.abs(rows[:, None] + np.arange(-_WINDOW, _WINDOW + 1))
        around = np.minimum(around, 2 * (len(values) - 1) - around)
        local = np.median(values[around, columns[:, None]], axis=1)
        wild[rows, columns] = np.abs(values[rows, columns] - local) > 0.7 * limit[columns]
        if (glitched := wild.sum(axis=1) > max(cells.usable[index].sum() / 4, 3)).any():
            # What hit so many channels of a shot hit them all, and the others would draw it back in.
            everywhere = np.flatnonzero(cells.usable[index])
            whole = np.repeat(glitched[:, None], everywhere.size, axis=1)
            medians = np.median(bursts[index].take(everywhere), axis=0)
            bursts[index] = patched(bursts[index], everywhere, whole, medians)
        bursts[index] = patched(bursts[index], channels, wild, centre)
    return bursts


def gross_cells(cells: Cells, moments: Moments, dark: FloatArray, step: FloatArray) -> BoolArray:
    """In short bursts, the cells with a spike so large that it would capture the fit. Needs no model.

    A cell is compared with the others of its burst whose signal, without the spike, is within a factor of two.
    """
    gross, peer_variance = np.zeros_like(cells.usable), np.full(cells.usable.shape, np.inf)
    stride = max(1, cells.channels // 4096)
    for row in np.flatnonzero((cells.repeats < _LEAST_REPEATS) & (cells.usable.sum(axis=1) > _LEAST_PEERS)).tolist():
        usable, variance = cells.usable[row], cells.variance[row]
        nearer = np.minimum(np.abs(moments.lowest[row] - dark[row]), np.abs(moments.highest[row] - dark[row]))
        floor = 10 * np.sqrt(np.median(variance[usable][::stride]))
        octave = np.frexp(np.where(usable, np.maximum(nearer, floor), floor))[1]
        sampled = octave[usable][::stride], variance[usable][::stride]
        for level, peers in zip(*np.unique(sampled[0], return_counts=True), strict=True):
            if peers > _LEAST_PEERS:
                typical = np.median(sampled[1][sampled[0] == level])
                np.copyto(peer_variance[row], typical + step**2, where=usable & (octave == level))
        gross[row] = variance > 1000 * peer_variance[row]
    gross &= gross.mean(axis=0) < 0.3  # more often than that, it is a noisy channel
    for row in np.flatnonzero((cells.repeats > 2) & (peer_variance < np.inf).any(axis=1)).tolist():
        farthest = _farthest(cells, moments, row)
        suspects = np.flatnonzero((farthest > 150 * peer_variance[row]) & (peer_variance[row] > 0))
        ratios = cells.variance[:, suspects] / np.maximum(
            peer_variance[:, suspects], peer_variance[row, suspects] / 1e9
        )
        usual = peer_variance[row, suspects] * np.maximum(np.quantile(ratios, 0.7, axis=0, method="lower"), 1)
        gross[row, suspects] |= _alone(cells, row, suspects, farthest[suspects], usual, 120)
    return gross


def _reach(cells: Cells, moments: Moments, row: int) -> FloatArray:
    """How far each cell's farthest reading is from its mean."""
    return np.asarray(np.maximum(moments.highest[row] - cells.mean[row], cells.mean[row] - moments.lowest[row]))


def _farthest(cells: Cells, moments: Moments, row: int) -> FloatArray:
    """The part of each cell's sum of squares that its farthest reading makes."""
    return np.asarray(_reach(cells, moments, row) ** 2 * (1 + 1 / cells.dof[row]))


def _alone(
    cells: Cells, row: int, channels: IntArray, farthest: FloatArray, usual: FloatArray, factor: float
) -> BoolArray:
    """Whether one reading is far beyond the `usual` variance, and the cell's other readings are not."""
    rest = cells.variance[row, channels] - farthest / cells.dof[row]
    return np.asarray((farthest > factor * usual) & (rest < 4 * usual))


def wild_cells(fit: Fit, moments: Moments, step: FloatArray) -> BoolArray:
    """In short bursts, the cells with a spike: far noisier than the model, and than their channel is elsewhere."""
    cells = fit.cells
    short = cells.usable & (cells.repeats < _LEAST_REPEATS)[:, None]
    if not short.any() or len(cells.bursts) < 3:
        return np.zeros_like(short)
    deviation = np.sqrt(fit.total_variance)
    deviates = rarest(2 * float(short.sum()))
    deviation *= 1 + deviates * np.sqrt(relative_error(fit))  # the true signal may lie above its noisy mean
    wild = np.zeros_like(short)
    for row in np.flatnonzero(short.any(axis=1)).tolist():
        dof, variance, signal = cells.dof[row], cells.variance[row], cells.signal[row]
        farthest = _farthest(cells, moments, row)
        whole = variance * dof > (_tail(fit, deviates + np.sqrt(dof), deviation[row], signal) + step) ** 2
        single = farthest > (_tail(fit, deviates + 1, deviation[row], signal) + step) ** 2
        suspects = np.flatnonzero(short[row] & (whole | single))
        usual = np.median(cells.variance[:, suspects] / deviation[:, suspects] ** 2, axis=0)
        usual *= deviation[row, suspects] ** 2
        alone = single[suspects] & _alone(cells, row, suspects, farthest[suspects], usual, 40)
        wild[row, suspects] = alone | (whole[suspects] & (variance[suspects] > 15 * usual))
    return wild


def flatten_cells(cells: Cells, wild: BoolArray) -> list[Repeats]:
    """The bursts with the farthest readings of these cells set to the cell's median. Of two, neither is farthest."""
    bursts = list(cells.bursts)
    for index in np.flatnonzero(wild.any(axis=1) & (cells.repeats > 2)):
        channels = np.flatnonzero(wild[index])
        values = bursts[index].take(channels)
        centre = np.median(values, axis=0)
        distance = np.abs(values - centre)
        bursts[index] = patched(bursts[index], channels, distance > 0.7 * distance.max(axis=0), centre)
    return bursts
