"""How surprising a variance is."""

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray


def sigmas(ratio: ArrayLike, dof: ArrayLike) -> FloatArray:
    """The Gaussian deviate as unlikely as this ratio of measured to expected variance (Wilson and Hilferty)."""
    spread = 2 / (9 * np.maximum(dof, 0.5))
    return np.asarray((np.cbrt(ratio) - 1 + spread) / np.sqrt(spread))


def rarest(trials: float, false_alarms: float = 1e-3) -> float:
    """The deviate that the largest of so many Gaussians exceeds with this probability."""
    from scipy.special import ndtri

    return float(-ndtri(false_alarms / max(trials, 1)))
