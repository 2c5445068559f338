"""Channels that were computed from others, such as a scope's math trace. They have no noise of their own."""

import numpy as np

from hwnoise.calibration.data.cells import Cells
from hwnoise.calibration.results.wording import channel_list
from hwnoise.core.arrays import BoolArray
from hwnoise.core.calibration import Problem

_MOST_CHANNELS, _SHOTS, _BURSTS = 64, 256, 4
_SHOTS_PER_CHANNEL, _SPARE_SHOTS = 4, 30  # with fewer, chance alone makes the least eigenvalue small
_LEAST_OWN = 1e-4  # of the median eigenvalue: under it, what a channel has of its own is the rounding in a text file
_SINGULAR = 1e-12  # the rounding of float64
_SAME_WEIGHT = 0.02  # a sum, a difference or a mean weighs its parts alike; shared noise does not


def computed_channels(cells: Cells) -> BoolArray:
    """Those that are a copy, a sum, a difference or a mean of earlier ones."""
    computed = np.zeros(cells.channels, bool)
    channels = np.flatnonzero(cells.live)
    if not 3 <= channels.size <= _MOST_CHANNELS:
        return computed
    rows = np.flatnonzero(cells.usable[:, channels].all(axis=1))
    rows = rows[:: max(1, -(-rows.size // _BURSTS))]
    steps = [np.diff(cells.bursts[row].take(channels, _SHOTS), axis=0) for row in rows.tolist()]
    if sum(map(len, steps)) < _SHOTS_PER_CHANNEL * channels.size + _SPARE_SHOTS:
        return computed
    scatters = np.array([part.T @ part for part in steps])
    scale = np.sqrt(np.einsum("bcc->c", scatters)) + np.finfo(np.float64).tiny ** 0.25
    scatters /= np.outer(scale, scale)
    correlation = scatters.sum(axis=0)
    # Where all noise is shared, most of a burst's eigenvalues vanish, and no channel is to blame.
    least = _LEAST_OWN * np.linalg.eigvalsh(scatters)[:, (channels.size - 1) // 2].min()
    if least < _SINGULAR or np.linalg.eigvalsh(correlation)[0] >= least:
        return computed
    if not np.diag(correlation).all():
        return computed
    kept = [0]
    for index in range(1, channels.size):
        weights = np.linalg.solve(correlation[np.ix_(kept, kept)], correlation[kept, index])
        if 1 - weights @ correlation[kept, index] > least * channels.size:
            kept.append(index)
            continue
        sizes = (np.abs(weights) / scale[kept])[np.abs(weights) > _SAME_WEIGHT * np.abs(weights).max()]
        computed[channels[index]] = np.ptp(sizes) < _SAME_WEIGHT * sizes.max()
    return computed


def copies_problem(computed: BoolArray) -> Problem:
    return Problem(
        code="dead_channel",
        message=f"The readings of {channel_list(np.flatnonzero(computed))} are copied or computed from other channels, "
        "and were left out. Record only the detectors themselves, with no math traces.",
    )
