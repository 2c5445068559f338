"""How much of the other channels' signals each channel reads."""

from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.response.smoothers import TINY, Points, Smoother
from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.errors import InputError
from hwnoise.core.noise.signal_path import Crosstalk

_SIGMAS = 4.5
_LEAST = 0.002  # of another channel's signal, or of all that one pattern of leaks adds up to
_MOST_PATTERNS_OF_LEAKS, _ROUNDS = 12, 8
_MOST_DENSE_VALUES, _SUSPECTS = 1 << 23, 8
_END_SHARE = 0.25  # of the usable drives, which give the slope at an end
_NEIGHBOURS, _ALL = "neighbours", "all"

Leak = str | int
"""A pattern of leaks with one share for all channels: from both neighbours, from all others, or from this far on."""


@dataclass(frozen=True)
class Leaks:
    shares: FloatArray
    """As `NoiseModel.crosstalk`."""
    leverage: FloatArray
    """What fitting them adds to each point's."""

    def unmixed(self, points: Points, fitted: FloatArray) -> FloatArray:
        """Each channel's own signal. `fitted` stands in where a mean is unusable."""
        return np.ascontiguousarray(Crosstalk(self.shares).undo(np.where(points.weight > 0, points.signal, fitted).T).T)

    def mixed(self, own: FloatArray) -> FloatArray:
        return np.asarray(self.shares @ own if self.shares.ndim else Crosstalk(self.shares)(own.T).T)


def continued(points: Points, own: FloatArray) -> FloatArray:
    """Beyond the drives at which a channel is usable, its own signal goes on in a straight line.

    A channel whose detector saturates still leaks into the others, and a fitted curve says little out there.
    """
    used, drive = points.weight > 0, points.drive
    if used.all():
        return own
    low, high = np.where(used, drive, 1.0).min(axis=1)[:, None], np.where(used, drive, 0.0).max(axis=1)[:, None]
    for end, beyond in ((low, drive < low), (high, drive > high)):
        near = used & (np.abs(drive - end) <= _END_SHARE * (high - low))
        line = Smoother(np.stack([np.ones_like(drive), drive - end], axis=-1), 1.0 * near, 1e-9 * np.eye(2))
        own = np.where(beyond, line.fitted(own), own)
    return own


def _leaked(leak: Leak, own: FloatArray) -> FloatArray:
    """What a share of 1 adds to each channel, for own signals (channel, ...)."""
    if isinstance(leak, str):
        return _leaked(1, own) + _leaked(-1, own) if leak == _NEIGHBOURS else np.asarray(own.sum(axis=0) - own)
    added = np.zeros_like(own)
    added[max(-leak, 0) : len(own) - max(leak, 0)] = own[max(leak, 0) : len(own) + min(leak, 0)]
    return added


def find_crosstalk(points: Points, smoother: Smoother, *, neighbours_only: bool = False) -> Leaks | None:
    """Leaks that all channels have alike, and then those of single pairs, as far as the patterns show them.

    `smoother` fits each channel's own curve. Only what it cannot absorb of another channel's signal is evidence.
    """
    own = fitted = continued(points, smoother.fitted(points.signal))
    residual, found = points.signal - own, None
    search = _Search(points, smoother, residual, neighbours_only)
    for _ in range(_ROUNDS):
        if (found := search.leaks(own)) is None:
            return None
        try:
            own = continued(points, smoother.fitted(found.unmixed(points, fitted)))
        except InputError:
            return None
        before, fitted = points.misfit(fitted).sum(), found.mixed(own)
        if abs(points.misfit(fitted).sum() - before) < 0.01 * before:
            break
    return found


class _Search:
    def __init__(self, points: Points, smoother: Smoother, residual: FloatArray, neighbours_only: bool) -> None:
        self._points, self._smoother, self._residual = points, smoother, residual
        self._neighbours_only = neighbours_only
        self._dof = np.maximum(points.counts - smoother.leverage.sum(axis=1), 1.0)
        self._live = points.counts > 0
        self._single = np.zeros((len(points), len(points)))

    def _telling(self, signals: FloatArray) -> FloatArray:
        return signals - self._smoother.fitted(signals)

    def leaks(self, own: FloatArray) -> Leaks | None:
        # Single leaks add up to a little from all others. So those that the last round found are taken off first.
        singly = self._telling(self._single @ own) if self._single.any() else np.zeros(())
        common, left = self._common(own, self._residual - singly)
        identity = np.eye(len(own))
        pairs = None if self._neighbours_only else self._pairs(own, left + singly)
        if pairs is None and set(common) <= {_NEIGHBOURS}:
            return Leaks(np.asarray(common[_NEIGHBOURS]), np.zeros(())) if common else None
        matrix, leverage = pairs or (0.0, np.zeros(()))
        matrix = matrix + sum(share * _leaked(leak, identity) for leak, share in common.items())
        return Leaks(identity + matrix * np.outer(self._live, self._live), leverage)

    def _common(self, own: FloatArray, residual: FloatArray) -> tuple[dict[Leak, float], FloatArray]:
        """Adds the clearest pattern of leaks for as long as there is one. Returns their shares, and the residual."""
        weight, left = self._points.weight, residual
        columns: dict[Leak, FloatArray] = {}
        shares: dict[Leak, float] = {}
        for _ in range(_MOST_PATTERNS_OF_LEAKS):
            leaks: list[Leak] = [_NEIGHBOURS]
            if not self._neighbours_only and len(own) > 2:
                leaks += [_ALL, self._likeliest_offset(own, left)]
            trials = []
            for leak in (leak for leak in leaks if leak not in columns):
                whole = _leaked(leak, own)
                column = self._telling(whole)
                trial = self._regress(residual, [*columns.values(), column], 1e-6 * float((weight * whole**2).sum()))
                if trial and abs(trial[0][-1]) * (len(own) / 4 if leak == _ALL else 1) > _LEAST:
                    trials.append((trial, leak, column))
            clear = [each for each in trials if each[0][1] > _SIGMAS]
            if not clear:
                break
            (values, _, left), leak, columns[leak] = min(clear, key=lambda each: (weight * each[0][2] ** 2).sum())
            shares = dict(zip(columns, values.tolist(), strict=True))
        return shares, left

    def _regress(
        self, residual: FloatArray, columns: list[FloatArray], least: float
    ) -> tuple[FloatArray, float, FloatArray] | None:
        """The shares, the last one's significance in standard errors, and the residual. None if it cannot be told."""
        points, design = self._points, np.array(columns)
        weighted = design * points.weight
        normal = np.einsum("icp,jcp->ij", weighted, design)
        inverse = np.linalg.pinv(normal, hermitian=True)
        if not normal[-1, -1] > least or np.linalg.cond(normal) > 1e10 or inverse[-1, -1] * least > 1:
            return None
        shares = inverse @ np.einsum("icp,cp->i", weighted, residual)
        left = residual - np.tensordot(shares, design, 1)
        dispersion = max(points.least_dispersion, float((points.weight * left**2).sum() / self._dof[self._live].sum()))
        pull = np.tensordot(inverse[-1], design, 1) * np.sqrt(points.weight)
        # Noise that the channels share averages out over the patterns alone.
        shared = points.shared[:, None]
        variance = dispersion * (np.sum(pull**2 * (1 - shared)) + np.sum((pull * np.sqrt(shared)).sum(axis=0) ** 2))
        seen = np.sum((pull * np.sqrt(points.weight) * left).sum(axis=0) ** 2)
        return shares, float(abs(shares[-1]) / np.sqrt(max(variance, seen) + TINY)), left

    def _scores(self, own: FloatArray, left: FloatArray) -> FloatArray:
        """Roughly, by how many standard errors each channel's residual follows each other channel, as (to, from)."""
        weight, centred = self._points.weight, own - own.mean(axis=1, keepdims=True)
        if len(own) > _SUSPECTS:  # what all channels do together, as in the levels, points to none of them
            centred -= Smoother(np.broadcast_to(centred.mean(axis=0)[:, None], (*own.shape, 1)), weight).fitted(centred)
        scores = (weight * left) @ centred.T / np.sqrt(weight @ centred.T**2 + TINY)
        np.fill_diagonal(scores, 0.0)
        return np.asarray(scores)

    def _likeliest_offset(self, own: FloatArray, left: FloatArray) -> int:
        index = np.arange(len(own))
        offsets = (index - index[:, None] + len(own) - 1).ravel()
        totals = np.bincount(offsets, self._scores(own, left).ravel()) / np.sqrt(np.bincount(offsets))
        totals[[0, -1]] = 0.0  # one pair is no pattern
        return int(np.argmax(np.abs(totals))) - len(own) + 1 or 1

    def _pairs(self, own: FloatArray, left: FloatArray) -> tuple[FloatArray, FloatArray] | None:
        """Single leaks that stand out, and small ones everywhere if their sum does. With their leverage."""
        points, channels = self._points, len(own)
        dense = channels * own.size <= _MOST_DENSE_VALUES
        sources: IntArray = (np.arange(channels)[:, None] + np.arange(1, channels)) % channels
        if not dense:
            sources = np.argsort(-np.abs(self._scores(own, left)), axis=1)[:, :_SUSPECTS]
        dof = self._dof - sources.shape[1]
        if np.median(dof[self._live]) < 1:
            return None
        design = self._telling(own[sources].mT)
        free = Smoother(design, points.weight)
        size = np.einsum("cp,cjp->cj", points.weight, own[sources] ** 2)
        identity = np.eye(sources.shape[1])
        free.penalty = 1e-9 * size.mean(axis=1)[:, None, None] * identity
        values, variances = free.coefficients(left), np.einsum("cjj->cj", free.covariance)
        known = (variances * size < 1e6) & np.outer(self._live & (dof >= 1), np.ones(len(identity), bool))
        known &= self._live[sources]
        if not known.any() or np.mean(known[self._live]) < 0.9 * np.mean(self._live[sources]):
            return None
        scatter = (points.weight * (left - free.fitted(left)) ** 2).sum(axis=1) / np.maximum(dof, 1.0)
        least = (points.weight * points.error).sum(axis=1) / np.maximum(points.counts, 1) + ~self._live
        dispersion = np.maximum(scatter * (dof > 8), least * max(1.0, np.median((scatter / least)[self._live])))
        variances = variances * dispersion[:, None]
        squares = values**2 / variances * known
        single = (squares > max(_SIGMAS**2, 2 * np.log(500 * channels**2))) & (np.abs(values) > _LEAST)
        rest = known & ~single
        prior = np.where(single, 1.0, 1e-14)
        # Shared noise moves a whole column of estimates together, so only the columns count as independent.
        count = rest.sum() / (1 + (channels - 1) * points.shared.mean() ** 2)
        if dense and rest.any() and np.minimum(squares[rest], _SIGMAS**2).mean() > 1.2 + _SIGMAS * np.sqrt(2 / count):
            typical = float(np.median(variances[rest]) * (squares[rest].mean() - 1))
            prior[rest] = typical if typical * channels > _LEAST**2 else 1e-14
        if prior.max() <= 1e-14:
            return None
        chosen = Smoother(design, points.weight, (dispersion[:, None] / prior)[:, None] * identity)
        matrix = np.zeros((channels, channels))
        np.put_along_axis(matrix, sources, chosen.coefficients(left) * (prior > 1e-14), axis=1)
        np.put_along_axis(self._single, sources, np.take_along_axis(matrix, sources, axis=1) * single, axis=1)
        return matrix, chosen.leverage
