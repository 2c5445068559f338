"""A gain that all channels share, and that drifts from pattern to pattern, would bend the fitted curves."""

from dataclasses import replace

import numpy as np

from hwnoise.calibration.response.observations import Observations
from hwnoise.calibration.response.smoothers import TINY
from hwnoise.core.arrays import FloatArray

_LEAST_ROWS, _SIGMAS = 40, 3.5
_LEAST_GAIN = 1e-3
_WIDTHS = (1.0, 2.0, 4.0, 8.0)  # in patterns


def without_slow_gain(seen: Observations, fitted: FloatArray) -> Observations:
    """The signals at the recording's mean gain; or `seen` itself, if neighbours in time do not agree on their gain."""
    if len(fitted) < _LEAST_ROWS or not seen.probe_repeats:
        return seen
    order = np.lexsort((seen.first_reading, seen.run))
    pull = seen.usable * fitted / (np.abs(fitted).max(axis=0) ** 2 + TINY)
    weight = (pull * fitted).sum(axis=1)[order]
    evidence = (pull * (seen.signal - fitted)).sum(axis=1)[order]
    scores = evidence / np.sqrt(weight + TINY)
    if scores[1:] @ scores[:-1] <= _SIGMAS / np.sqrt(len(scores)) * (scores @ scores):
        return seen

    from scipy.ndimage import gaussian_filter1d

    def from_neighbours(width: float) -> FloatArray:
        """Each row's gain by the others alone, so that a row's own miss is not taken for drift."""
        own = gaussian_filter1d(np.ones(1), width, mode="constant")
        above, below = (gaussian_filter1d(each, width, mode="constant") - own * each for each in (evidence, weight))
        return np.asarray(above / (below + 1e-3 * weight.mean()))

    gain = min(map(from_neighbours, _WIDTHS), key=lambda each: weight @ each**2 - 2 * evidence @ each)
    if gain.std() < _LEAST_GAIN:
        return seen
    return replace(seen, signal=seen.signal / np.clip(1 + gain - gain.mean(), 0.5, 2.0)[np.argsort(order), None])
