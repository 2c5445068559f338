"""The signals that each channel can be set to, whatever the others are set to."""

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.response import Table
from hwnoise.core.noise.signal_path import Crosstalk

_BRIDGED = 0.005  # of a curve's range: a dip so small is the fit's noise, and does not end a branch
_TRIMMED = 0.01  # of a heated curve's range: its flat ends cost much heat, which narrows the neighbours' reach
_LEAST_WIDTH = 0.1  # of a channel's own range: with stronger crosstalk, not every pattern can be reached
_ALIKE = 0.97
_ROUNDS = 8


def with_reach(model: NoiseModel, measured: FloatArray) -> NoiseModel:
    """The model with a branch of each curve chosen, and its spans. `measured` (2, channel) bounds the curves' drives.

    A channel whose two bounds are equal is dead.
    """
    curve, live = model.response, measured[1] > measured[0]
    if model.drive_crosstalk is not None and not isinstance(curve, Table):
        curve = Table(drive=[0.0, 1.0], signal=[0.0, 1.0])  # a line that can be given a branch
        model = model.replace(response=curve)
    ends = np.clip(curve.branch(), *measured)
    if isinstance(curve, Table):
        if model.drive_crosstalk is not None:
            ends = _heated_branch(curve, measured, model.drive_crosstalk, model.drive_power)
        elif (np.ptp(np.sign(np.diff(np.atleast_2d(curve.signal))), axis=1) > 1).any():
            ends = _branch(curve, measured)
        if np.abs(ends - np.clip(curve.replace(within=None).branch(), *measured))[:, live].any():
            model = model.replace(response=(curve := curve.replace(within=ends)))
    own = np.sort(curve(ends) * (1.0 if model.gain is None else model.gain) * live, axis=0)
    span, spans = model.span_within(own), _mixed_box(own, model.crosstalk) * live
    if span is None:
        return model.replace(span=None, channel_spans=None)
    inside = np.all((spans[0] <= span[0] + 0.03 * np.ptp(span)) & (spans[1] >= span[1] - 0.03 * np.ptp(span)) | ~live)
    alike = inside and np.ptp(span) >= _ALIKE * np.median(np.ptp(spans, axis=0)[live])
    return model.replace(span=span, channel_spans=None if alike else spans)


def _branch(curve: Table, allowed: FloatArray, trimmed: float = 0.0) -> FloatArray:
    """The two drives (2, channel) within `allowed` between which each curve rises or falls the furthest."""
    drives = np.clip(curve.drive[:, None], *allowed)
    values = curve(drives)
    both = np.concatenate([values, -values], axis=1)
    dip, columns = _BRIDGED * np.ptp(both, axis=0), np.arange(both.shape[1])
    start, best_start, best_stop = np.zeros((3, both.shape[1]), np.int64)
    top, best = both[0], np.zeros(both.shape[1])
    for point, row in enumerate(both):
        anew = (row < top - dip) | (row <= both[start, columns])
        start, top = np.where(anew, point, start), np.where(anew, row, np.maximum(top, row))
        further = (rise := row - both[start, columns]) > best
        best, best_start = np.maximum(best, rise), np.where(further, start, best_start)
        best_stop = np.where(further, point, best_stop)
    if trimmed:
        points = np.arange(len(both))[:, None]
        share = (both - both[best_start, columns]) / np.where(best > 0, best, 1.0)
        between = (points >= best_start) & (points <= best_stop)
        best_start = np.where(between & (share <= trimmed), points, best_start).max(axis=0)
        best_stop = np.where(between & (share >= 1 - trimmed), points, best_stop).min(axis=0)
    channels = np.arange(values.shape[1])
    # Where both ways do equally well, the rising one is taken, so that a run does not jump between them.
    chosen = channels + channels.size * (best[channels.size :] > 1.02 * best[: channels.size])
    return np.sort(drives[[best_start[chosen], best_stop[chosen]], channels], axis=0)


def _heated_branch(curve: Table, measured: FloatArray, shares: FloatArray, power: int) -> FloatArray:
    """Branches such that any heats on them need powers within 0..1 only: a heater cannot cool its neighbour."""
    inverse = np.linalg.inv(shares)
    own = np.diag(inverse)
    others = inverse - np.diag(own)

    def allowed(ends: FloatArray) -> FloatArray:
        middle, reach = others @ (ends**power).mean(axis=0), np.abs(others) @ np.ptp(ends**power, axis=0) / 2
        low, high = np.clip([(reach - middle) / own, (1 - middle - reach) / own], *measured**power) ** (1 / power)
        return np.array([np.minimum(low, (low + high) / 2), np.maximum(high, (low + high) / 2)])

    ends, found = _branch(curve, measured, _TRIMMED), []
    for _ in range(_ROUNDS):
        ends = _branch(curve, allowed(ends), _TRIMMED)
        found.append(safe := np.clip(ends, *allowed(ends)))  # narrowing one branch never harms another
        ends = (ends + safe) / 2
    return max(found, key=lambda each: np.log(np.ptp(curve(each), axis=0) + 1e-9 * np.ptp(curve.signal)).sum())


def _mixed_box(own: FloatArray, shares: FloatArray | None) -> FloatArray:
    """The widest signals (2, channel) for which every pattern needs own signals within `own` only."""
    if shares is None:
        return own
    middle, reach = Crosstalk(shares)(own.mean(axis=0)), np.ptp(own, axis=0) / 2
    if shares.ndim:
        narrowed = np.linalg.lstsq(np.abs(np.linalg.inv(shares)), reach)[0]
    else:
        narrowed = Crosstalk(-np.abs(shares))(reach)
    narrowed = np.maximum(narrowed, _LEAST_WIDTH * reach)
    return np.array([middle - narrowed, middle + narrowed])
