"""A term's variance at each time scale, as white noise plus a few first-order wanders.

One wander with a long memory is a random walk, and several, a like factor apart, are 1/f noise.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from hwnoise.core.arrays import BoolArray, FloatArray

_WHITE = 1e-2  # a memory this short is white noise
_SHORTEST, _SINGLES_PER_E_FOLD = 0.3, 5
_PARAMETER_COST, _RARE_COST = 3.0, 10.0  # in χ²; the second is that of a smooth wander or a held error
_FLICKER_RATIO = 9.0  # closer memories give smoother 1/f noise, but each takes a draw for every simulated value


@dataclass(frozen=True)
class ScaleVariances:
    """Variances at some time scales, in units that make white noise flat."""

    values: FloatArray
    floors: FloatArray
    """What other terms add to each value, as far as its error goes."""
    dof: FloatArray
    expected: Callable[[FloatArray], FloatArray]
    """The values (scale, memory) that wanders of unit variance give."""

    def joined(self, other: "ScaleVariances") -> "ScaleVariances":
        return ScaleVariances(
            np.append(self.values, other.values),
            np.append(self.floors, other.floors),
            np.append(self.dof, other.dof),
            lambda memories: np.vstack([self.expected(memories), other.expected(memories)]),
        )


@dataclass(frozen=True)
class Memories:
    """The white variance, and each wander's variance and memory in readings."""

    white: float
    sizes: FloatArray
    memories: FloatArray
    smooth: BoolArray
    held: float
    """The size of the error that is new with each setting."""

    def each(self, of_first_order: Callable[[FloatArray], FloatArray]) -> FloatArray:
        """Any second moment (..., wander) for unit variance, from that of first-order wanders with given memories."""
        return _moments(of_first_order, self.memories, self.smooth)


def _moments(of_first_order: Callable[[FloatArray], FloatArray], memories: FloatArray, smooth: BoolArray) -> FloatArray:
    """See `Wander.smooth`."""
    moments = of_first_order(memories)
    if smooth.any():
        moments[..., smooth] = np.maximum(2 * moments[..., smooth] - of_first_order(memories[smooth] / 2), 0.0)
    return moments


def _solve(curve: ScaleVariances, shapes: FloatArray) -> tuple[float, FloatArray]:
    """The deviance and the sizes of shapes (shape, scale), under the χ² likelihood."""
    from scipy.optimize import nnls

    least = np.abs(curve.values).max() * 1e-9
    fitted = np.maximum(curve.values, 1e5 * least)
    for _ in range(3):
        weights = np.sqrt(curve.dof) / (fitted + curve.floors)
        weighted = shapes * weights
        scales = np.abs(weighted).max(axis=1) + np.finfo(np.float64).tiny
        sizes = nnls(weighted.T / scales, curve.values * weights, maxiter=100 * len(shapes))[0] / scales
        fitted = sizes @ shapes + least
    ratio = np.maximum((curve.values + curve.floors) / (fitted + curve.floors), 1e-6)
    return float(curve.dof @ (ratio - 1 - np.log(ratio))), sizes


def _ladder(longest: float, ratio: float) -> FloatArray:
    return np.asarray(longest / ratio ** np.arange(1 + max(int(np.log(2 * longest) / np.log(ratio)), 0)))


def _candidates(longest: float, per_e_fold: float) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Memories, and the sizes (parameter, memory) that each free parameter gives them."""
    for memory in np.geomspace(_SHORTEST, longest, 2 + int(per_e_fold * np.log(longest / _SHORTEST))):
        yield np.array([memory]), np.ones((1, 1))
    for ratio, top in ((4.0, 1.0), (9.0, 1.0), (9.0, 3.0), (27.0, 1.0), (27.0, 3.0), (27.0, 9.0)):
        if len(memories := _ladder(longest / top, ratio)) > 1:
            yield memories, np.eye(len(memories))
    if len(memories := _ladder(longest / 2, _FLICKER_RATIO)) > 2:
        yield memories, np.ones((1, len(memories)))


def _fits(
    curve: ScaleVariances, longest: float, smooth: list[float], held: list[FloatArray]
) -> Iterator[tuple[float, Memories]]:
    """Each candidate with its cost in χ², beside a smooth wander of this memory and a held error, if any."""
    candidates = list(_candidates(longest, _SINGLES_PER_E_FOLD / (1 + 2 * len(smooth))))
    expected = curve.expected(np.concatenate([[_WHITE], *(memories for memories, _ in candidates)])).T
    white, *shapes = np.split(expected, np.cumsum([1, *(len(memories) for memories, _ in candidates[:-1])]))
    others = [*_moments(curve.expected, np.array(smooth), np.ones(1, bool)).T, *held] if smooth else held
    for (memories, ties), own in zip(candidates, shapes, strict=True):
        misfit, sizes = _solve(curve, np.vstack([white, ties @ own, *others]))
        free, rest = sizes[1 : 1 + len(ties)], sizes[1 + len(ties) :]
        # A wander has a size and a memory, but 1/f noise has only its size.
        parameters = np.count_nonzero(free) * (2 if len(ties) == len(memories) else 1)
        slow = np.append(free @ ties, rest[: len(smooth)])
        used, is_smooth = slow > 0, np.arange(len(slow)) >= len(memories)
        found = Memories(
            sizes[0], slow[used], np.append(memories, smooth)[used], is_smooth[used], rest[len(smooth) :].sum()
        )
        yield misfit + _PARAMETER_COST * parameters + _RARE_COST * len(others), found


def fit_memories(curve: ScaleVariances, longest: float, held: FloatArray | None = None) -> Memories | None:
    """The fewest wanders that fit, with memories up to about `longest`; None if there is no variance.

    `held` is the curve of an error that is new with each setting of the drives. It is no drift, and is left out where
    it fits clearly better than drift does.
    """
    if curve.values.max() <= 0:
        return None
    fits = list(_fits(curve, longest, [], []))
    if min(cost for cost, _ in fits) > _RARE_COST + _PARAMETER_COST:
        for memory in _ladder(2 * longest, 3.0)[:4]:
            fits += _fits(curve, longest, [memory], [])
        if held is not None:
            fits += _fits(curve, longest, [], [held])
    return min(fits, key=lambda fit: fit[0])[1]
