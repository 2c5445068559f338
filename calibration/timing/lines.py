"""Spectral lines, such as mains hum."""

import numpy as np

from hwnoise.calibration.fit.chi_square import rarest, sigmas
from hwnoise.calibration.timing.stretches import Stretches
from hwnoise.calibration.timing.sums import Sums
from hwnoise.core.arrays import FloatArray
from hwnoise.core.noise.drift import Line

_MEDIAN_REACH, _MOST_LINES = 8, 6


def find_lines(sums: Sums, stretches: Stretches, variances: FloatArray) -> dict[int, list[Line]]:
    bins = sums.spectrum.shape[1]
    if bins < 3 * _MEDIAN_REACH:
        return {}
    around = np.pad(sums.spectrum, ((0, 0), (_MEDIAN_REACH, _MEDIAN_REACH)), mode="edge")
    around[:, :_MEDIAN_REACH] = sums.spectrum[:, :4].max(axis=1, keepdims=True)
    around[:, -_MEDIAN_REACH:] = sums.spectrum[:, -2 : -2 - _MEDIAN_REACH : -1]
    windows = np.lib.stride_tricks.sliding_window_view(around, 2 * _MEDIAN_REACH + 1, axis=1)
    dof = sums.spectrum_dof[:, None]
    background = (
        np.sort(windows)[..., _MEDIAN_REACH] / (1 - 2 / (9 * np.maximum(dof, 1))) ** 3 + np.finfo(np.float64).tiny
    )
    surprise = sigmas(sums.spectrum / background, dof / 1.5).max(axis=0)  # the background is uncertain too
    surprise[:3] = surprise[-1] = 0.0
    found: dict[int, list[Line]] = {}
    for _ in range(_MOST_LINES):
        peak = int(np.argmax(surprise))
        if surprise[peak] < rarest(sums.spectrum.size):
            break
        band = slice(peak - 2, peak + 3)
        surprise[max(peak - 4, 0) : peak + 5] = 0.0
        heights = (
            np.maximum(sums.spectrum[:, band] - background[:, band], 0.0) * 2 / stretches.window / stretches.filled
        )
        excess = heights.sum(axis=1, keepdims=True)
        errors = background[:, peak, None] * 2 / stretches.window * np.sqrt(20 / dof)
        errors = np.sqrt(errors**2 + errors * excess * np.sqrt(1 / dof))
        # Scaled up, since even a line with 1% of the variance is worth naming.
        for term, change in sums.attribute(5 * excess, 5 * errors, variances > 0).items():
            room = 1 - sum(line.fraction for line in found.get(term, []))
            if (fraction := min(float(change[0]) / 5 / variances[term], room)) > 0.01:
                frequency = float(
                    np.average(stretches.frequencies[band], weights=heights[term] + np.finfo(np.float64).tiny)
                )
                found.setdefault(term, []).append(Line(fraction=fraction, cycles_per_reading=frequency))
    return found
