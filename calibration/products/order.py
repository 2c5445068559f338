"""What the order of the rows shows: offsets that repeat with the position in a batch, and drift.

Residuals come as (row, output), with zeros in the rows that were left out, so that every row keeps its place.
"""

import numpy as np

from hwnoise.calibration.fit.chi_square import rarest, sigmas
from hwnoise.core.arrays import FloatArray
from hwnoise.core.noise.drift import Drift, Wander
from hwnoise.core.products.scatter import SlowDirection, Whitening

_LEAST_BATCHES, _LONGEST_BATCH = 4, 1 << 14
_SEARCHED_AXES = 8
_LEAST_BLOCKS = 8


def batch_length(residuals: FloatArray, whitening: Whitening) -> int | None:
    """The period whose positions differ most surely in their means, if any does beyond chance.

    The sum of squares between the positions of a period p is the sum of the autocovariance at the multiples of p. So
    one Fourier transform tests every period. Drift would pass for a long one, so the spectrum is flattened first.
    """
    from scipy.fft import irfft, next_fast_len, rfft

    residuals = residuals[: 2 * _LEAST_BATCHES * _LONGEST_BATCH]
    rows = len(residuals)
    periods = np.arange(2, min(rows // _LEAST_BATCHES, _LONGEST_BATCH) + 1)
    axes = (whitening.forward @ whitening.axes)[:, whitening.eigenvalues > 1e-9][:, :_SEARCHED_AXES]
    if rows < 32 or not axes.size:
        return None
    series = np.clip(residuals @ axes, -5, 5).T
    spectrum = rfft(series - series.mean(axis=1, keepdims=True))
    spectrum /= np.sqrt(_smooth_floor(np.abs(spectrum) ** 2))
    padded = 2 * next_fast_len(rows)
    covariance = irfft((np.abs(rfft(irfft(spectrum, rows), padded)) ** 2).sum(axis=0), padded)[:rows]
    ratios = 1 + 2 * np.array([covariance[period::period].sum() for period in periods]) / covariance[0]
    surprise = sigmas(np.maximum(ratios, 0) * periods / (periods - 1), len(series) * (periods - 1))
    # The margin allows for the error of the flattening, which widens the ratios' spread by about a tenth.
    if surprise.max() < 1.15 * rarest(len(periods)):
        return None
    # A multiple of the period shows the same offsets, and a divisor some of them. Held-out batches decide.
    found = int(periods[surprise.argmax()])

    def left(period: int) -> float:
        missed = (series.T - batch_offsets(series.T, period)[1]) ** 2
        return float(np.log(missed.mean(axis=0) + 1e-300).mean()) + period / rows

    return min((int(each) for each in periods if found % each == 0 or each in (2 * found, 3 * found)), key=left)


def _smooth_floor(power: FloatArray) -> FloatArray:
    """A spectrum's running median, which passes under its lines. It is finer at low frequencies, where drift is."""
    bins = power.shape[1]
    edges = np.unique(np.geomspace(1, bins, 2 + int(3 * np.log2(bins))).astype(int))
    edges = np.array([1, *edges[edges > 48]]) if bins > 96 else np.array([1, bins])
    edges = np.unique([*edges, *(edge for edge in (8, 24) if bins > 96)])
    medians = np.array([np.median(part, axis=1) for part in np.split(power, edges[:-1], axis=1)[1:]])
    logs = np.log(np.maximum(medians, 1e-12 * power.mean() + 1e-300))
    centres, at = np.log((edges[:-1] + edges[1:]) / 2), np.log(np.maximum(np.arange(bins), 1))
    return np.exp([np.interp(at, centres, each) for each in logs.T])


def batch_offsets(residuals: FloatArray, period: int) -> tuple[FloatArray, FloatArray]:
    """The offset of each position (position, output), and each row's offset (row, output) from the other batches.

    Each output's offsets shrink by the share of their variance that chance explains.
    """
    positions, usable = np.arange(len(residuals)) % period, np.asarray(residuals.any(axis=1))
    counts = np.maximum(np.bincount(positions, usable, period), 1)[:, None]
    sums = np.stack([residuals[position::period].sum(axis=0) for position in range(period)])
    others = (sums[positions] - residuals) / np.maximum(counts[positions] - 1, 1) * usable[:, None]
    power = np.maximum((others**2).sum(axis=0), 1e-300)
    share = np.clip((others * residuals).sum(axis=0) / power, 0, 1)
    return share * sums / counts, share * others


def _block_means(values: FloatArray, length: int) -> FloatArray:
    return np.asarray(values[: len(values) // length * length].reshape(-1, length, values.shape[1]).mean(axis=1))


def slow_directions(residuals: FloatArray, whitening: Whitening) -> tuple[SlowDirection, ...]:
    """The directions in which means over consecutive rows vary more than those of white noise could."""
    means, length, best, directions = residuals, 1, 1.0, np.empty((residuals.shape[1], 0))
    while len(means) >= 4 * _LEAST_BLOCKS:
        means, length = _block_means(means, 4), 4 * length
        scatter = whitening.forward.T @ (means.T @ means) @ whitening.forward
        values, axes = np.linalg.eigh(scatter * length / len(means))
        # The largest singular value of white noise passes this edge with a chance under exp(-3.5² / 2).
        excess = values / (1 + (np.sqrt(len(values)) + 3.5) / np.sqrt(len(means))) ** 2
        if (evidence := 1 + np.log(excess[excess > 1]).sum()) > best:
            best, directions = evidence, axes[:, excess > 1][:, ::-1]
    series = residuals @ (whitening.forward @ directions)
    found = zip(directions.T, _drifts(series) if series.size else [], strict=True)
    return tuple(SlowDirection(direction=direction, drift=drift) for direction, drift in found if drift.wanders)


def _drifts(series: FloatArray) -> list[Drift]:
    """For each column, the white noise and the wanders that give its Allan variance and its whole variance."""
    from scipy.optimize import nnls

    rows = len(series)
    lengths = 2 ** np.arange(int(np.log2(rows / 4)) + 1)
    memories = 3.0 ** np.arange(int(np.log(rows / 3) / np.log(3)) + 1)
    parts = [Drift(), *(Drift(wanders=[Wander(fraction=1.0, memory_readings=memory)]) for memory in memories)]
    left = np.array([[part.left_in_mean(int(length)) for part in parts] for length in (*lengths, 2 * lengths[-1])])
    model = np.vstack([-2 * np.diff(left, axis=0), np.ones(len(parts))])
    measured, means = [], series / np.sqrt((series**2).mean(axis=0))
    for _ in lengths:
        measured.append((np.diff(means, axis=0) ** 2).mean(axis=0) / 2)
        means = _block_means(means, 2)
    sureness, drifts = np.sqrt([*np.minimum(rows / lengths, 1e4), 1e4]), []
    for allan in np.vstack([measured, np.ones(series.shape[1])]).T:
        expected = allan
        for _ in range(3):
            weights = sureness / np.maximum(expected, 1e-12)
            shares = nnls(model * weights[:, None], allan * weights, maxiter=1000)[0]
            expected = model @ shares
        pairs = zip(shares[1:] / shares.sum(), memories, strict=True)
        drifts.append(Drift(wanders=[Wander(fraction=s, memory_readings=memory) for s, memory in pairs if s > 1e-4]))
    return drifts
