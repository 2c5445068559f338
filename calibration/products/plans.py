"""The matrices and the vectors that calibrate a device that multiplies.

All are drawn from fixed seeds, so that a resumed run gets the same.
"""

import math
from dataclasses import dataclass

import numpy as np

from hwnoise.core.arrays import FloatArray, IntArray, whole_number
from hwnoise.core.device import MatrixDevice
from hwnoise.core.products.recording import VectorRole

_LEVELS, _TWINS, _REPEATS = 11, 4, 8
LEAST_WRITES = 9  # five levels, and two matrices twice
MOST_SHARP_CELLS = 1024
_GRADED, _HELD_OUT = 48, 48
_AT_ZERO, _AT_FULL = 0.15, 0.05  # of a random matrix: half the cells of a differential tile hold 0 in use


@dataclass(frozen=True)
class MatrixPlan:
    weights: FloatArray
    """As (write, drive, channel)."""
    levels: int
    inputs: FloatArray
    roles: IntArray
    repeats: int
    further_writes: int
    """How many more follow if the cells' curves prove too sharp for the levels, or the cells heat each other."""


def matrix_plan(device: MatrixDevice, writes: int | None = None, repeats: int | None = None) -> MatrixPlan:
    """Does no I/O. With `writes`, exactly so many matrices are written."""
    shape, low = (device.drives, device.channels), -float(device.signed_weights)
    count = _LEVELS + 2 * _TWINS if writes is None else whole_number(writes, "writes", LEAST_WRITES)
    repeats = _REPEATS if repeats is None else whole_number(repeats, "repeats", 2)
    levels = min(_LEVELS, (count - 5) // 2 * 2 + 1)
    twins, rng = min(_TWINS, (count - levels) // 2), np.random.default_rng(0)
    # Each cell has its own order, so that the load on the wires and the heat stay as they are in use.
    ladder = rng.permuted(np.linspace(low, 1, levels)[:, None, None] + np.zeros(shape), axis=0)
    random, luck = rng.uniform(low, 1, (twins, *shape)), rng.random((twins, *shape))
    random = np.select([luck < _AT_ZERO, luck > 1 - _AT_FULL], [0.0, 1.0], random)
    further = further_matrices(count - levels - 2 * twins, shape, device.signed_weights)
    cells = math.prod(shape)
    return MatrixPlan(
        np.concatenate([ladder, np.repeat(random, 2, axis=0), further]),
        levels,
        *_vectors(device.drives, repeats),
        repeats,
        160 + 4 * min(cells, 32) if writes is None and cells <= MOST_SHARP_CELLS else 0,
    )


def further_matrices(count: int, shape: tuple[int, int], signed: bool) -> FloatArray:
    """Random settings whose mean differs from write to write, so that the heat takes its whole range."""
    rng = np.random.default_rng(1)
    settings = rng.random((count, *shape)) ** rng.uniform(0.35, 1.3, (count, 1, 1))
    return 2 * settings - 1 if signed else settings


def _vectors(drives: int, repeats: int) -> tuple[FloatArray, IntArray]:
    rng = np.random.default_rng(2)

    def switched(shares: FloatArray) -> FloatArray:
        """Each input is on in turn, and the others by chance."""
        on = rng.random((len(shares), drives)) < shares[:, None]
        on[np.arange(len(shares)), np.resize(rng.permutation(drives), len(shares))] = True
        return on.astype(np.float64)

    def half() -> FloatArray:
        # The dim vectors fix the weights even if the bright ones overload the ADC.
        shares = np.repeat([min(1 / drives, 0.125), 0.125, 0.5, 0.8], [drives, drives, drives + 8, 8])
        return np.concatenate([np.zeros((4, drives)), switched(shares)])

    sent_once = {
        VectorRole.FIRST_HALF: half(),
        VectorRole.SECOND_HALF: half(),
        VectorRole.GRADED: switched(np.full(_GRADED, 0.3))
        * ((np.arange(_GRADED) + rng.random(_GRADED)) / _GRADED)[:, None],
        VectorRole.HELD_OUT: switched(np.linspace(0.15, 1, _HELD_OUT)) * rng.random((_HELD_OUT, drives)),
    }
    # Read noise follows the sum of the squared inputs, and photon noise their sum: so both size and number vary.
    sizes = np.repeat([1.0, 0.5, 0.2], 4)[:, None] * switched(np.tile([0.0, 0.1, 0.35, 0.9], 3))
    repeated = np.repeat(np.concatenate([np.zeros((1, drives)), sizes]), repeats, axis=0)
    roles = np.concatenate([np.full(len(vectors), role) for role, vectors in sent_once.items()])
    order = rng.permutation(len(roles))
    inputs = np.concatenate([np.concatenate(list(sent_once.values()))[order], repeated])
    return inputs, np.concatenate([roles[order], np.full(len(repeated), VectorRole.REPEATED)]).astype(np.uint8)
