"""The mean and variance of the largest of several independent Gaussians, from its exact distribution."""

import numpy as np
from numba import njit
from numpy.polynomial.legendre import leggauss

from hwnoise.core.arrays import FloatArray, IntArray

_NODES = 32
_REACH = 5.0


def pooled_moments(mean: FloatArray, variance: FloatArray, members: IntArray) -> tuple[FloatArray, FloatArray]:
    """From (sample, neuron) to (sample, window), for `members` as (place, window)."""
    out = np.empty((2, len(mean), members.shape[1]))
    _integrate(np.ascontiguousarray(mean), np.sqrt(variance, order="C"), members, *_RULE, out[0], out[1])
    return out[0], out[1]


def _unit_rule() -> tuple[FloatArray, FloatArray]:
    nodes, weights = leggauss(_NODES)
    return (nodes + 1) / 2, weights / 2


_RULE = _unit_rule()


@njit(inline="always")
def _normal_cdf(z: float) -> float:
    """Abramowitz and Stegun 7.1.28, good to 2e-7. It needs no exponential, so loops over it vectorize."""
    x = min(abs(z), 9.0) * 0.7071067811865476
    tail = 0.0001520143 + x * (0.0002765672 + x * 0.0000430638)
    tail = 1 / (1 + x * (0.0705230784 + x * (0.0422820123 + x * (0.0092705272 + x * tail))))
    for _ in range(4):
        tail *= tail
    return 1 - tail / 2 if z > 0 else tail / 2


@njit(cache=True, nogil=True, fastmath={"contract", "reassoc"}, error_model="numpy")
def _integrate(
    mean: FloatArray,
    deviation: FloatArray,
    members: IntArray,
    nodes: FloatArray,
    weights: FloatArray,
    out_mean: FloatArray,
    out_variance: FloatArray,
) -> None:
    """Above the floor that the maximum always exceeds, E[t] = ∫ 1 − F and E[t²] = ∫ 2 t (1 − F), with F = Π Φ_i."""
    places, windows = members.shape
    centres, widths, below = np.empty(places), np.empty(places), np.empty(_NODES)
    tied_mean = tied_variance = -1.0  # of equal neurons, in units of their deviation; known after the first such window
    for sample in range(len(mean)):
        for window in range(windows):
            leader, floor, equal = members[0, window], -np.inf, True
            for place in range(places):
                neuron = members[place, window]
                equal &= mean[sample, neuron] == mean[sample, leader]
                equal &= deviation[sample, neuron] == deviation[sample, leader]
                if mean[sample, neuron] - _REACH * deviation[sample, neuron] > floor:
                    leader, floor = neuron, mean[sample, neuron] - _REACH * deviation[sample, neuron]
            centre, width = mean[sample, leader], deviation[sample, leader]
            if equal and tied_variance > 0:
                out_mean[sample, window] = centre + tied_mean * width
                out_variance[sample, window] = tied_variance * width**2
                continue
            rivals, top = 0, 0.0
            for place in range(places):
                neuron = members[place, window]
                centres[rivals] = (mean[sample, neuron] - centre) + _REACH * width
                widths[rivals] = deviation[sample, neuron]
                if widths[rivals] > 0 and centres[rivals] + _REACH * widths[rivals] > 0:
                    top = max(top, centres[rivals] + _REACH * widths[rivals])
                    rivals += 1
            if rivals == 0 or (rivals == 1 and width > 0):
                out_mean[sample, window], out_variance[sample, window] = centre, width**2
                continue
            first = second = 0.0
            while top > 0:
                # A narrow neuron makes a step that the nodes would miss, so its range is a piece of its own.
                bottom = 0.0
                for rival in range(rivals):
                    end = centres[rival] + _REACH * widths[rival]
                    bottom = max(bottom, end) if end < top / 2 else bottom
                for node in range(_NODES):
                    below[node] = 1.0
                for rival in range(rivals):
                    start, stretch = (bottom - centres[rival]) / widths[rival], (top - bottom) / widths[rival]
                    for node in range(_NODES):
                        below[node] *= _normal_cdf(start + stretch * nodes[node])
                for node in range(_NODES):
                    share = (top - bottom) * weights[node] * (1 - below[node])
                    first += share
                    second += 2 * share * (bottom + (top - bottom) * nodes[node])
                top = bottom
            out_mean[sample, window] = centre + (first - _REACH * width)
            out_variance[sample, window] = max(second - first * first, 0.0)
            if equal:
                tied_mean, tied_variance = first / width - _REACH, out_variance[sample, window] / width**2
