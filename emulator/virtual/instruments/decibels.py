"""Optical power on a logarithmic scale."""

import numpy as np

from hwnoise.core.arrays import FloatArray

_FLOOR_W = 1e-23  # noise can make a reading negative, which has no logarithm


def dbm(watts: FloatArray) -> FloatArray:
    return np.asarray(10 * np.log10(np.maximum(watts, _FLOOR_W) / 1e-3))
