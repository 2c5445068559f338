"""The tail that one symbol leaves in the next (intersymbol interference): fitting it, and undoing it.

    reading = g * f(h * drive)

f is the response, and * a convolution over slots. The detector's tail g comes after the response, and is undone in the
readings. The modulator's tail h comes before it, and is undone in the drives. Both pass a steady level unchanged.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import DeviceError

_BEFORE, _AFTER = 4, 96  # slots that a symbol can reach. The preamble is longer, and so gives the first their past
_DEGREE = 13  # of the polynomial for f, enough for two fringes
_SIGNIFICANT = 4.0  # standard errors. One fit in 150 keeps a tap of pure noise, at no great cost
_LEAST_EXPLAINED = 0.2
_MISFIT = 1.15  # times the noise variance, which is known to some 3%
# Undoing h takes headroom. The swing is one of few values, so that each opening finds the same.
_SWINGS = np.array([1.0, 0.7, 0.5, 0.35, 0.25])
_CLIPPED_SWING = 1.08  # only the worst of all patterns needs the last 8% of the headroom
_FLOOR = 0.02  # of g's steady gain: frequencies that it passes less than this are not raised further


class Lag(NamedTuple):
    """h: a symbol leaves `share` to the later ones, of which each gets `decay` times as much as the one before."""

    share: float = 0.0
    decay: float = 0.0

    def apply(self, drives: FloatArray, *, inverse: bool = False) -> FloatArray:
        """Along the last axis, from rest at half drive."""
        from scipy.signal import lfilter

        zeros, poles = [1 - self.share, self.share - self.decay], [1.0, -self.decay]
        numerator, denominator = (poles, zeros) if inverse else (zeros, poles)
        return np.asarray(0.5 + lfilter(numerator, denominator, np.asarray(drives - 0.5, np.float64)))

    @property
    def largest_swing(self) -> float:
        impulse = self.apply(0.5 + np.eye(1, 200)[0], inverse=True) - 0.5
        return float(max(_SWINGS[_CLIPPED_SWING / np.abs(impulse).sum() >= _SWINGS], default=_SWINGS[-1]))


@dataclass(frozen=True)
class Tail:
    taps: FloatArray = field(default_factory=lambda: np.eye(1, _BEFORE + 1, _BEFORE)[0])
    """g, from `_BEFORE` slots early. They add up to 1."""
    lag: Lag = field(default_factory=Lag)
    swing: float = 1.0
    """The middle share of the limits that drives 0..1 span."""

    @property
    def later_shares(self) -> list[float]:
        """What a symbol adds to each later reading, as a share of what it gives its own."""
        return [round(float(tap), 4) for tap in self.taps[_BEFORE + 1 :] / self.taps[_BEFORE]]

    def emphasised(self, drives: FloatArray) -> FloatArray:
        if self.swing == 1 and not self.lag.share:
            return drives
        return np.clip(self.lag.apply(0.5 + self.swing * (drives - 0.5), inverse=True), 0.0, 1.0)

    def undone(self, readings: FloatArray) -> FloatArray:
        """The slots at both ends, which are markers, come out wrong."""
        from scipy.fft import irfft, next_fast_len, rfft

        size, level = next_fast_len(len(readings), real=True), readings.mean()
        gain = rfft(np.roll(np.pad(self.taps, (0, size - len(self.taps))), -_BEFORE))
        inverse = gain.conj() / np.maximum(np.abs(gain) ** 2, _FLOOR**2)
        return np.asarray(level + irfft(rfft(readings - level, size) * inverse, size)[: len(readings)])


class _Fit(NamedTuple):
    taps: FloatArray
    errors: FloatArray
    """The taps' standard errors."""
    signal: FloatArray
    """f(drive)."""
    residuals: FloatArray


def fit_tail(drives: FloatArray, readings: FloatArray, noise_variance: float, swing: float | None) -> Tail:
    """From random drives (waveform, slot) and their readings, which are NaN where overloaded.

    Without `swing`, the modulator's tail is undone only if that gains more than its headroom costs.
    """
    fit, lag = _fit(drives, readings, _AFTER), Lag()
    if fit.residuals.var() > _MISFIT * noise_variance:
        found = _fit_lag(drives[:2], readings[:2])
        lagged = _fit(found.apply(drives), readings, _AFTER)
        if _MISFIT * lagged.residuals.var() < fit.residuals.var() * (1.0 if swing else found.largest_swing**2):
            fit, lag = lagged, found
    if not fit.residuals.var() < (1 - _LEAST_EXPLAINED) * np.nanvar(readings):
        raise DeviceError(
            "the captured slots do not follow their drives, so no reading would mean anything: "
            "check that each capture is of the waveform that was played last"
        )
    # Beyond the last tap that stands out, a tail fades for about half as long again.
    last = np.flatnonzero(np.abs(fit.taps) > _SIGNIFICANT * fit.errors).max(initial=_BEFORE)
    taps = fit.taps[: last + max(last - _BEFORE, 0) // 2 + 2]
    if not taps.sum() / taps[_BEFORE] > 0.25:
        raise DeviceError("a steady level fades from the captured trace, so it cannot be calibrated: use DC coupling")
    return Tail(taps / taps.sum(), lag, swing or lag.largest_swing)


def _fit_lag(drives: FloatArray, readings: FloatArray) -> Lag:
    from scipy.optimize import least_squares

    def residuals(values: NDArray[np.float64]) -> NDArray[np.float64]:
        fit = _fit(Lag(*values).apply(drives), readings, _BEFORE)
        return np.asarray(fit.residuals / np.nanstd(readings), np.float64)

    bounds = ([0.0, 0.0], [0.45, 0.9])  # within them, h has a stable inverse
    return Lag(*least_squares(residuals, [0.15, 0.15], bounds=bounds, diff_step=[1e-3, 1e-3], ftol=1e-3, max_nfev=15).x)


def best_window(drives: FloatArray, candidates: list[FloatArray]) -> int:
    """Which of these ways to read the slots leaves the least error, noise included, once its tail is undone."""
    signal = _fit(drives, candidates[0], _BEFORE).signal[:, 2 * _BEFORE : -_BEFORE].ravel()
    errors = []
    for readings in candidates:
        near = sliding_window_view(readings - readings.mean(), 3 * _BEFORE + 1, axis=1).reshape(len(signal), -1)
        errors.append(_regress(near, signal)[1].var())
    return int(np.argmax(np.array(errors) <= 1.03 * min(errors) + 1e-12 * signal.var()))


def _fit(drives: FloatArray, readings: FloatArray, after: int) -> _Fit:
    """f and g in turn, each by linear least squares."""
    from scipy.signal import lfilter

    targets = readings[:, after:-_BEFORE].ravel()
    seen = ~np.isnan(targets)
    if seen.mean() < 0.25:
        raise DeviceError("most of the captured slots are overloaded: widen the detector's range, or dim the light")
    basis = np.polynomial.chebyshev.chebvander(2 * drives - 1, _DEGREE)[..., 1:]
    taps = np.eye(1, _BEFORE + 1, _BEFORE)[0]
    for _ in range(3):
        # A long tail is nearly unrelated to f, and leaving it out here saves most of the time.
        spread = lfilter(taps[: 4 * _BEFORE], [1.0], basis, axis=1)[:, after + _BEFORE :].reshape(len(targets), -1)
        signal = basis @ _regress(spread[seen], targets[seen])[0]
        near = sliding_window_view(signal, after + _BEFORE + 1, axis=1)[..., ::-1].reshape(len(targets), -1)[seen]
        taps, residuals = _regress(near, targets[seen])
    errors = np.full(len(taps), residuals.std() / max(np.sqrt(len(near)) * signal.std(), np.finfo(float).tiny))
    return _Fit(taps, errors, signal, residuals)


def _regress(columns: FloatArray, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Coefficients and residuals, with a constant that is left out of both."""
    columns, targets = columns - columns.mean(axis=0), targets - targets.mean()
    coefficients = np.linalg.lstsq(columns.T @ columns, columns.T @ targets, rcond=None)[0]
    return coefficients, targets - columns @ coefficients
