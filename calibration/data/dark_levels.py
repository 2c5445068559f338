"""The dark level of each run, and how it moved while the plan came back to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.data.bursts import Repeats
from hwnoise.calibration.data.cells import Moments, moments_of, shrunk
from hwnoise.calibration.fit.chi_square import sigmas
from hwnoise.core.arrays import BoolArray, FloatArray

_CLEAR = 3.5  # standard errors, which chance reaches in 1 of 2,000 recordings or fewer
_LEAST_RETURNS = 3
_FAR_APART = 5.0  # the ratio of two channels' dark noise
_MOST_CONSTANT = 0.25  # of the returns. Sparse counts leave more, and their means are far from Gaussian.
_STEADY_COURSE = 2.3  # standard errors, for one series: of a few returns, even a straight line gives only 2.7


@dataclass(frozen=True)
class _Track:
    times: FloatArray
    """In readings."""
    levels: FloatArray
    """As (time, channel)."""

    def at(self, times: FloatArray) -> FloatArray:
        if len(self.times) == 1:
            return np.broadcast_to(self.levels, (len(times), self.levels.shape[1]))
        weights = np.array([np.interp(times, self.times, row) for row in np.eye(len(self.times))])
        return np.asarray(weights.T @ self.levels)


class DarkLevels:
    """A run without dark readings takes the mean of the other runs, or else zero."""

    def __init__(self, bursts: Sequence[Repeats], moments: Moments) -> None:
        self._tracks = {
            burst.run: _track(burst, moments.mean[row], moments.variance[row], moments.finite[row])
            for row, burst in enumerate(bursts)
            if burst.is_dark and moments.finite[row].any()
        }
        means = [track.levels.mean(axis=0) for track in self._tracks.values()] or [np.zeros(moments.mean.shape[1])]
        self._fallback = _Track(np.zeros(1), np.mean(means, axis=0)[None])

    @property
    def moves(self) -> bool:
        return any(len(track.times) > 1 for track in self._tracks.values())

    def at(self, run: int, readings: FloatArray) -> FloatArray:
        """As (time, channel), after so many readings of that run. May be a broadcast view."""
        return self._tracks.get(run, self._fallback).at(readings)

    def of(self, bursts: Sequence[Repeats]) -> FloatArray:
        """As (burst, channel). A broadcast view, if it is the same for all."""
        if sum(len(track.times) for track in self._tracks.values()) < 2:
            return self._fallback.at(np.zeros(len(bursts)))
        return np.concatenate([self.at(burst.run, np.array([burst.middle])) for burst in bursts])


def _track(dark: Repeats, mean: FloatArray, variance: FloatArray, known: BoolArray) -> _Track:
    first = shrunk(mean, variance / len(dark), known)
    steady = _Track(np.zeros(1), first[None])
    if len(dark.returns) < _LEAST_RETURNS:
        return steady
    returns, repeats = moments_of(dark.returns), len(dark.returns[0])
    if np.mean(returns.variance[:, known] == 0) > _MOST_CONSTANT:
        return steady
    # A return that is noisier than the first dark holds light, a spike, or the tail of the pattern before it.
    ratio = np.divide(returns.variance, variance, out=np.where(returns.variance > 0, np.inf, 0.0), where=variance > 0)
    dof = 1 / (1 / (repeats - 1) + 1 / max(len(dark) - 1, 1))
    trusted = returns.finite & known & (sigmas(ratio, dof) < _CLEAR)
    if sigmas(np.median(ratio), dof * len(dark.returns)) > _CLEAR or not trusted.any(axis=1).all():
        return steady
    # In units of each channel's noise where they differ, or the loudest one's error would move the dark of all.
    noise = np.sqrt(np.where(variance > 0, variance, variance.max()))
    unit = noise if noise.max() > _FAR_APART * noise.min() else np.ones_like(noise)
    shifts = np.where(trusted, returns.mean - mean, 0.0) / unit
    common = shifts.sum(axis=1, keepdims=True) / trusted.sum(axis=1, keepdims=True)
    own, share = (shifts - common) * trusted, repeats / len(dark)
    moves = unit * (_lasting(common, share) + _lasting(own, share))
    if not moves.any():
        return steady
    return _Track(np.array([burst.middle for burst in dark.returns]), first + moves)


def _lasting(shifts: FloatArray, first_error_share: float) -> FloatArray:
    """The part of the returns' shifts (return, series) that the patterns between them had too.

    That is their mean, if the first dark lies clearly off it; and their course, if neighbours clearly agree.
    """
    from scipy.special import fdtrc, ndtr

    count, series = shifts.shape
    level, dof = shifts.mean(axis=0), max(series - 1, 1)
    course = shifts - level
    quick = float(np.mean(np.diff(shifts, axis=0) ** 2) / 2)
    if not quick:
        return shifts
    whole = float(np.mean(course**2)) * count / (count - 1)
    off = np.mean(level**2) / (whole * (1 / count + first_error_share))
    # Von Neumann's ratio: for independent values it is 1, with this variance.
    agreement = (1 - quick / whole) / np.sqrt((count - 2) / (count**2 - 1) / dof)
    moved = fdtrc(dof, dof * (count - 1), off) < 2 * ndtr(-_CLEAR)
    if agreement > min(_CLEAR, _STEADY_COURSE * np.sqrt(dof)):
        return np.asarray(level + (1 - quick / whole) * course)
    return np.broadcast_to(moved * level, shifts.shape)
