"""Intervals for weighted sums of independent estimates, from each one's own skewed interval.

The ends of the intervals add in quadrature, each on the side on which it pulls (the method of variance estimates
recovery). Past 95%, an interval is extended as the χ² interval that has the same skew.
"""

from collections.abc import Sequence

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.estimate import Z_95, Estimate

_DOFS = np.geomspace(1e7, 1, 200)


def _reaches(dof: FloatArray, sigmas: float) -> FloatArray:
    """How far the interval of a variance reaches below and above its value, as fractions of it."""
    from scipy.special import chdtri, ndtr

    return np.array([1 - dof / chdtri(dof, ndtr(-sigmas)), dof / chdtri(dof, ndtr(sigmas)) - 1])


class Contrasts:
    def __init__(self, estimates: Sequence[Estimate], sigmas: float = Z_95) -> None:
        self._units = estimates[0].units
        self.values, lows, highs = np.array([(one.value, one.low, one.high) for one in estimates]).T
        below, above = self.values - lows, highs - self.values
        # An interval that was cut at zero hides its skew, and its value may have been raised to zero.
        cut = (lows <= 0) | (below <= 0) | (above <= 0)
        skew = np.where(cut, 1.0, above) / np.where(cut, 1.0, below)
        grid_below, grid_above = _reaches(_DOFS, Z_95)
        dof = np.exp(np.interp(np.log(skew), np.log(grid_above / grid_below), np.log(_DOFS)))
        further_below, further_above = _reaches(dof, sigmas) / _reaches(dof, Z_95)
        self._above = above * further_above
        self._below = np.where(cut, 0.0, below * further_below)
        # A sum of several is less skewed than its parts, and so reaches further down.
        self._below_in_sums = np.where(cut, 0.0, below / _reaches(dof, Z_95)[0] * np.sqrt(2 / dof) * sigmas)
        self._floors = np.where(cut, lows, self.values)

    def of(self, weights: FloatArray) -> Estimate:
        rising, falling = np.maximum(weights, 0), np.maximum(-weights, 0)

        def least(plus: FloatArray, minus: FloatArray) -> float:
            below = self._below if np.count_nonzero(plus) == 1 else self._below_in_sums
            reach = np.hypot.reduce(plus * below + minus * self._above)
            return float(plus @ self._floors - minus @ self.values - reach)

        return Estimate(float(weights @ self.values), least(rising, falling), -least(falling, rising), self._units)


def clearance(contrast: Estimate) -> float:
    """Its size over its reach towards zero: above 1 if the interval leaves zero out."""
    reach = contrast.value - contrast.low if contrast.value > 0 else contrast.high - contrast.value
    return abs(contrast.value) / reach if reach > 0 else np.inf if contrast.value else 0.0
