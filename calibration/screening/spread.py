"""How far honest readings reach, found with medians so that spikes do not widen it."""

from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.data.cells import Cells, Moments
from hwnoise.calibration.fit.start import variance_curve
from hwnoise.core.arrays import FloatArray, IntArray

LEAST_FOR_OWN = 5  # repeats: of fewer, no majority says what the cell's own spread is
_SAMPLED_READINGS = 1 << 16
_BULK = 6.0  # median absolute deviations, which is 4 σ and holds 99.9% of a Gaussian's variance
_MOST_BINS, _LEAST_IN_BIN = 24, 4
_LEAST_PEERS = 16  # cells: the scatter of fewer does not show whether they are alike
_MOST_PEER_DOF = 50.0  # no cell is taken to follow the others to better than 10% in σ
_MOST_GAIN_SD = 0.5


def bulk_of(values: FloatArray, step: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each column's median, and its variance without far readings."""
    centre = np.median(values, axis=0)
    if len(values) < LEAST_FOR_OWN:
        return centre, values.var(axis=0, ddof=1)
    distance = np.abs(values - centre)
    inside = distance <= _BULK * np.median(distance, axis=0) + step
    return centre, np.sum(distance**2, axis=0, where=inside) / (inside.sum(axis=0) - 1)


def bulk_dof(repeats: FloatArray) -> FloatArray:
    """Of that variance. Trimming costs half, as in the far tail of a simulation with 5 to 200 repeats."""
    return np.where(repeats < LEAST_FOR_OWN, repeats - 1, (repeats - 1) / 2)


def _over_median(dof: FloatArray) -> FloatArray:
    """The mean of a χ² variable over its median (Wilson and Hilferty)."""
    return np.asarray((1 - 2 / (9 * np.maximum(dof, 1))) ** -3)


def _powers(size: FloatArray) -> FloatArray:
    return np.array([np.ones_like(size), size, size**2])


def _median_curve(size: FloatArray, variance: FloatArray) -> FloatArray:
    """a, s and m of the variance a + s |x| + m x², through the medians of bins with equally many cells."""
    bins = int(np.clip(size.size // _LEAST_IN_BIN, 1, _MOST_BINS))
    picked = np.linspace(0, size.size - 1, size.size // bins * bins).astype(np.int64)
    cells = np.argsort(size)[picked].reshape(bins, -1)
    return variance_curve(_powers(np.median(size[cells], axis=1)), np.median(variance[cells], axis=1), np.ones(bins))


@dataclass(frozen=True)
class Peers:
    """What all cells together say of the spread in one of them."""

    curve: FloatArray
    burst_factor: FloatArray
    """At least 1. Noise that the channels share can be high in one short burst by chance."""
    dof: float
    """What the curve's variance is worth for one cell, in degrees of freedom (Smyth's moderated t, 2004)."""
    photon: float
    """The shot term with its far readings, if the variance is mostly the light's; or 0."""

    def variance(self, signal: FloatArray, rows: slice | int = slice(None)) -> FloatArray:
        size = np.abs(signal)
        on_curve = self.curve[0] + size * (self.curve[1] + size * self.curve[2])
        return np.asarray(on_curve * self.burst_factor[rows, None])

    def channel_factor(self, cells: Cells, channels: IntArray) -> FloatArray:
        """At least 1: how much noisier than the curve these channels are in most bursts, as a hot pixel is."""
        expected = self.variance(cells.signal[:, channels])
        ratio = cells.variance[:, channels] * _over_median(cells.dof)[:, None] / np.where(expected, expected, np.inf)
        return np.maximum(np.quantile(ratio, 0.5, axis=0, method="lower"), 1.0)

    def reach(self, deviates: float, deviation: FloatArray, signal: FloatArray) -> FloatArray:
        """A Gaussian's reach, plus the first Cornish-Fisher term for what skews honest noise.

        That is a gain that is at worst lognormal, and photons whose gain is at worst exponential, as in an EMCCD.
        """
        size = np.abs(signal)
        deviation = np.maximum(deviation, np.sqrt(self.photon * size))
        relative = np.divide(deviation, size, out=np.ones_like(deviation), where=size > deviation)
        gain_sd = np.minimum(relative, min(np.sqrt(self.curve[2]), _MOST_GAIN_SD))
        photon = np.maximum(self.photon, np.minimum(self.curve[1], deviation))
        return np.asarray(deviates * deviation + deviates**2 * (gain_sd * deviation / 2 + photon / 4))


def peers_of(cells: Cells, moments: Moments, step: FloatArray) -> Peers:
    channels = cells.some_channels(_SAMPLED_READINGS)
    usable, signal = cells.usable[:, channels], cells.signal[:, channels]
    centre, variance = np.zeros((2, *usable.shape))
    for repeats in np.unique(cells.repeats[usable.any(axis=1)]):
        rows = np.flatnonzero(cells.repeats == repeats)
        values = np.hstack([cells.bursts[row].take(channels, _SAMPLED_READINGS) for row in rows.tolist()])
        found = bulk_of(np.where(usable[rows].ravel(), values, 0.0), np.tile(step[channels], rows.size))
        centre[rows], variance[rows] = np.reshape(found, (2, rows.size, -1))
    dark, dof = cells.mean[:, channels] - signal, bulk_dof(cells.repeats)[:, None] + np.zeros_like(signal)
    # Of two readings, a spike moves the median too.
    nearer = np.minimum(*(np.abs(end[:, channels] - dark) for end in (moments.lowest, moments.highest)))
    size = np.where(cells.dof[:, None] == 1, nearer, np.abs(centre - dark)) * (signal != 0)
    variance = variance * _over_median(dof) + step[channels] ** 2 / 12
    curve = _median_curve(size[usable], variance[usable])
    expected = np.tensordot(curve, _powers(size), 1)
    ratio = variance / np.where(expected > 0, expected, np.inf)
    ordered = np.sort(np.where(usable, ratio, np.inf), axis=1)
    factor = np.where(usable.any(axis=1), ordered[np.arange(len(ordered)), usable.sum(axis=1) // 2], 1.0)
    photon = _photon(cells, channels)
    if channels.size >= _LEAST_PEERS:
        ratio /= np.where(factor > 0, factor, 1.0)[:, None]
    return Peers(curve, np.maximum(factor, 1.0), _peer_dof(ratio[usable], dof[usable]), photon)


def light_variance(cells: Cells, channels: IntArray) -> tuple[float, float]:
    """The median lit cell's signal and the variance that the light adds there; or zeros, if that is under the dark's.

    Spikes come in the dark too, so they cannot double the variance in most lit cells as photons do.
    """
    usable, size = cells.usable[:, channels], np.abs(cells.signal[:, channels])
    variance = cells.variance[:, channels] * _over_median(cells.dof)[:, None]
    lit, dark = usable & (size > 0), usable & cells.is_dark[:, None]
    if not lit.any():
        return 0.0, 0.0
    floor = variance[dark].mean() if dark.any() else np.quantile(variance[usable], 0.1)
    added = float(np.median(variance[lit]) - floor)
    return (float(np.median(size[lit])), added) if added > floor else (0.0, 0.0)


def _photon(cells: Cells, channels: IntArray) -> float:
    """The shot term from whole variances. Where photons are sparse they are the far readings, and the bulk has none."""
    size, added = light_variance(cells, channels)
    if added > size**2:  # too much for a noisy gain
        return added / size
    signal, variance = cells.signal[:, channels], cells.variance[:, channels] * _over_median(cells.dof)[:, None]
    known = cells.usable[:, channels] & ((signal != 0) | cells.is_dark[:, None])
    return float(_median_curve(np.abs(signal[known]), variance[known])[1]) if added else 0.0


def _peer_dof(ratio: FloatArray, dof: FloatArray) -> float:
    """The most degrees of freedom with which the ratios' upper decile is no further from their median than F's."""
    from scipy.special import fdtri

    if ratio.size < _LEAST_PEERS:
        return 0.0
    median, decile = np.quantile(ratio, [0.5, 0.9])
    own, choices = np.median(dof), np.geomspace(1, min(_MOST_PEER_DOF, dof.sum() / 4), 12)
    return float(choices[decile * fdtri(own, choices, 0.5) <= median * fdtri(own, choices, 0.9)].max(initial=0.0))
