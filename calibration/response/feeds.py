"""Which drive feeds which channel."""

import numpy as np

from hwnoise.core.arrays import BoolArray, FloatArray, IntArray

_BLOCK_PAIRS, _MOST_PAIRS = 1 << 22, 1 << 28


def _unit_columns(values: FloatArray) -> FloatArray:
    centred = values - values.mean(axis=0)
    norms = np.linalg.norm(centred, axis=0)
    return np.asarray(centred / np.where(norms > 0, norms, 1.0))


def find_feeds(drive: FloatArray, signal: FloatArray, usable: BoolArray) -> IntArray:
    """Each channel's drive. Unless the patterns clearly show otherwise, channels follow the drives in order."""
    drives, channels = drive.shape[1], signal.shape[1]
    feeds: IntArray = np.arange(channels) * drives // channels
    even = np.ptp(drive, axis=1) == 0
    if (~even).sum() < 2:
        return feeds
    rows, direction = np.ones_like(even), None
    if np.unique(drive[even, 0]).size >= 3:
        # The even patterns show whether a channel rises or falls, which tells a drive from its mirror image.
        low, high = np.quantile(drive[~even], [0.1, 0.9])
        at_low, at_high = (np.flatnonzero(even)[np.argmin(np.abs(drive[even, 0] - level))] for level in (low, high))
        rows, direction = ~even, np.where(signal[at_high] >= signal[at_low], 1.0, -1.0)
    inputs, outputs = _unit_columns(drive[rows]), _unit_columns(signal[rows])

    def agreement(correlation: FloatArray, which: IntArray) -> FloatArray:
        return np.abs(correlation) if direction is None else correlation * direction[which]

    own = agreement(np.einsum("pc,pc->c", inputs[:, feeds], outputs), np.arange(channels))
    doubted = np.flatnonzero((own < 0.95) & usable[rows].any(axis=0))
    if doubted.size * drives > _MOST_PAIRS:
        return feeds
    # By chance, one of many drives can match a few patterns: to win, it must match far better.
    margin = 0.2 if direction is not None else min(0.2, (1e-2 / (drives * channels)) ** (2 / max(rows.sum() - 2, 1)))
    block = max(1, _BLOCK_PAIRS // drives)
    for first in range(0, doubted.size, block):
        which = doubted[first : first + block]
        scores = agreement(inputs.T @ outputs[:, which], which)
        better = 1 - scores.max(axis=0) < margin * (1 - own[which])
        feeds[which[better]] = scores.argmax(axis=0)[better]
    return feeds
