"""Which drive feeds which channel."""

import numpy as np

from hwnoise.calibration.response.observations import Observations
from hwnoise.calibration.response.smoothers import TINY, spline_basis
from hwnoise.core.arrays import BoolArray, FloatArray, IntArray
from hwnoise.core.blocks import cut
from hwnoise.core.errors import InputError
from hwnoise.core.probes import Role

_BLOCK_PAIRS, _MOST_PAIRS = 1 << 22, 1 << 28
_LEAST_RANDOM, _MOST_TERMS, _MOST_PRODUCTS = 24, 16, 1 << 35
_LEAK = 0.25
_FALSE_ALARM = 1e-4


def declared_feeds(feeds: object, drives: int, channels: int) -> IntArray:
    if isinstance(feeds, str) and feeds.strip().lower().replace(" ", "_").replace("-", "_") == "in_order":
        return _in_order(drives, channels)
    listed = np.asarray(feeds if not isinstance(feeds, str) else 0.5)
    if listed.dtype.kind not in "iu" or listed.shape != (channels,) or listed.min() < 0 or listed.max() >= drives:
        raise InputError(
            f'feeds must be "in_order", or for each of the {channels} channels the number of its drive, from 0 to '
            f"{drives - 1}; not {feeds!r:.60}"
        )
    return listed.astype(np.int64)


def _in_order(drives: int, channels: int) -> IntArray:
    return np.arange(channels) * drives // channels


def find_feeds(seen: Observations) -> IntArray:
    """Each channel's drive. Unless the patterns clearly show otherwise, channels follow the drives in order."""
    feeds = _in_order(seen.drive.shape[1], seen.signal.shape[1])
    if seen.drive.shape[1] == 1:
        return feeds
    random = seen.role == Role.RANDOM
    if random.sum() >= _LEAST_RANDOM:
        usable = seen.usable[random]
        # A mean that cannot be used was nearly always saturated.
        signal = np.where(usable, seen.signal[random], np.max(seen.signal[random], axis=0, where=usable, initial=0.0))
        if (found := _by_curves(seen.drive[random], signal, feeds)) is not None:
            # A channel that reads only a little of what another one does has no drive of its own in that: it is a leak.
            swing, strongest = signal.std(axis=0), np.zeros(seen.drive.shape[1])
            np.maximum.at(strongest, found, swing)
            return _with_spare_drives(found, swing < _LEAK * strongest[found], strongest.size)
    found = _by_correlation(seen.drive, seen.signal, seen.usable, seen.error, feeds)
    return _with_spare_drives(found, seen.usable.sum(axis=0) == 0, seen.drive.shape[1])


def _with_spare_drives(feeds: IntArray, silent: BoolArray, drives: int) -> IntArray:
    """A channel that follows no drive must not claim one that feeds another, while there are drives to spare."""
    spare = np.setdiff1d(np.arange(drives), feeds)
    clashing = np.flatnonzero(silent & np.isin(feeds, feeds[~silent]))
    if drives >= feeds.size:
        feeds[clashing[: spare.size]] = spare[: clashing.size]
    return feeds


def _unit_columns(values: FloatArray) -> FloatArray:
    centred = values - values.mean(axis=0)
    norms = np.linalg.norm(centred, axis=0)
    return np.asarray(centred / np.where(norms > 0, norms, 1.0))


def _by_curves(drive: FloatArray, signal: FloatArray, feeds: IntArray) -> IntArray | None:
    """The drive of which each signal is a smooth function, however it rises and falls. None if there are too many."""
    from scipy.special import betaincinv

    patterns, drives = drive.shape
    terms, outputs = min(patterns // 5, _MOST_TERMS), _unit_columns(signal)

    def axes(which: IntArray | slice) -> FloatArray:
        """Orthonormal functions of each drive, as (drive, term, pattern)."""
        basis = spline_basis(drive[:, which].T, terms)
        return np.linalg.solve(np.linalg.cholesky(basis.mT @ basis + 1e-9 * np.eye(terms)), basis.mT)

    left = np.empty(feeds.size)
    for block in cut(feeds.size, 1 + patterns * terms // 8):
        left[block] = 1 - (np.einsum("ctp,pc->ct", axes(feeds[block]), outputs[:, block]) ** 2).sum(axis=1)
    doubted = np.flatnonzero((left > 0.3) & outputs.any(axis=0))
    if doubted.size * drives * terms * patterns > _MOST_PRODUCTS:
        return None
    # The share of a signal's variance that the best of all the drives may leave by chance.
    chance = betaincinv((patterns - terms) / 2, (terms - 1) / 2, _FALSE_ALARM / (drives * feeds.size))
    least = bar = left[doubted] * min(chance, 0.7)
    feeds = feeds.copy()
    for block in cut(drives, 1 + max(doubted.size, patterns) * terms // 8) if doubted.size else ():
        explained = (axes(block).reshape(-1, patterns) @ outputs[:, doubted]).reshape(-1, terms, doubted.size)
        others = 1 - (explained**2).sum(axis=1)
        better = others.min(axis=0) < least
        feeds[doubted[better]] = block.start + others.argmin(axis=0)[better]
        least = np.minimum(least, others.min(axis=0))
    left[doubted] = np.where(least < bar, least, left[doubted])
    return _with_spare_drives(feeds, left > chance, drives)


def _by_correlation(
    drive: FloatArray, signal: FloatArray, usable: BoolArray, error: FloatArray, feeds: IntArray
) -> IntArray:
    """For patterns that raise some drives from one level to another."""
    drives, channels = drive.shape[1], signal.shape[1]
    even = np.ptp(drive, axis=1) == 0
    if (~even).sum() < 2:
        return feeds
    rows, direction, telling = np.ones_like(even), None, np.ones(channels, bool)
    if np.unique(drive[even, 0]).size >= 3:
        # The even patterns show whether a channel rises or falls, which tells a drive from its mirror image.
        low, high = np.quantile(drive[~even], [0.1, 0.9])
        at_low, at_high = (np.flatnonzero(even)[np.argmin(np.abs(drive[even, 0] - level))] for level in (low, high))
        rise = signal[at_high] - signal[at_low]
        rows, direction = ~even, np.where(rise >= 0, 1.0, -1.0)
        # A curve that is back at the same signal at the higher level says nothing of its drive.
        telling = (rise**2 > 25 * (error[at_low] + error[at_high])) | (at_low == at_high)
    inputs, outputs = _unit_columns(drive[rows]), _unit_columns(signal[rows])

    def agreement(correlation: FloatArray, which: IntArray) -> FloatArray:
        return np.abs(correlation) if direction is None else correlation * direction[which]

    own = agreement(np.einsum("pc,pc->c", inputs[:, feeds], outputs), np.arange(channels))
    doubted = np.flatnonzero((own < 0.95) & usable[rows].any(axis=0) & telling)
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


def is_matrix(seen: Observations) -> bool:
    """Whether most channels follow a sum over many drives, in which no single drive counts for much."""
    random = seen.role == Role.RANDOM
    rows = random if random.any() else np.ptp(seen.drive, axis=1) > 0
    live = np.flatnonzero(seen.usable[rows].all(axis=0))[:64]
    # A pattern that is set twice tests no fit: with as many weights as patterns, any response would look linear.
    rows = np.flatnonzero(rows)[np.unique(seen.drive[rows], axis=0, return_index=True)[1]]
    drive, signal = seen.drive[rows], seen.signal[np.ix_(rows, live)]
    patterns, drives = drive.shape
    if drives < 3 or not live.size or not drives <= patterns:
        return False
    if not random.any():  # the levels give the offset, which the uneven patterns alone may not
        drive, signal = seen.drive, seen.signal[:, live]
    elif patterns < drives + 10:
        return False
    drive, signal = drive - drive.mean(axis=0), signal - signal.mean(axis=0)
    weights, _, rank, _ = np.linalg.lstsq(drive, signal)
    left = ((signal - drive @ weights) ** 2).sum(axis=0) / max(len(drive) - drives - 1, 1)
    linear = left < 0.1 * signal.var(axis=0)
    size = np.abs(weights)
    spread = size.max(axis=0) ** 2 < 0.75 * (size**2).sum(axis=0) + TINY
    return bool(rank == drives and np.mean(linear & spread) > 0.5)
