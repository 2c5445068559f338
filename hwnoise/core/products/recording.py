"""What `acquire` measures on a device that multiplies."""

import os
from dataclasses import KW_ONLY, dataclass
from enum import IntEnum

import numpy as np

from hwnoise.core.arrays import FloatArray, IntArray, finite_array, float_array, real_array
from hwnoise.core.device import Snapshot
from hwnoise.core.errors import InputError


class VectorRole(IntEnum):
    """What a vector is sent for."""

    FIRST_HALF = 0
    """Inputs of 0 and 1, from which the weights are fitted. No curve or converter of the inputs can bend those."""
    SECOND_HALF = 1
    """Others, for a second fit. The two fits share no noise, so their product is free of it."""
    GRADED = 2
    """Some inputs at one level, which traces the inputs' curve."""
    HELD_OUT = 3
    REPEATED = 4
    """Read several times in a row, which shows the noise of a reading."""


@dataclass(frozen=True, eq=False, repr=False)
class MatrixRecording:
    """Readings (write, vector, channel) of the same vectors, after each write of a matrix."""

    readings: FloatArray
    _: KW_ONLY
    weights: FloatArray
    """What was written, as (write, drive, channel). Equal neighbours are one matrix, written twice."""
    inputs: FloatArray
    """As (vector, drive), in the order in which they were sent."""
    roles: IntArray
    """The `Role` of each vector."""
    levels: int
    """The first so many writes take each cell through the same even levels, in an order of its own."""
    signed_weights: bool
    snapshot: Snapshot | None = None
    simultaneous: bool = True
    started_utc: str | None = None
    unfinished_writes: int = 0

    def __post_init__(self) -> None:
        vars(self).update(
            readings=float_array(self.readings, "readings", ["write", "vector", "channel"]),
            weights=finite_array(self.weights, "weights", ["write", "drive", "channel"]),
            inputs=finite_array(self.inputs, "inputs", ["vector", "drive"]),
            roles=real_array(self.roles, "roles", ["vector"]),
        )
        shapes = self.weights.shape, self.inputs.shape[:1], self.roles.shape
        if shapes != ((self.writes, self.drives, self.channels), self.readings.shape[1:2], self.readings.shape[1:2]):
            raise InputError(f"weights, inputs and roles do not fit readings of the shape {self.readings.shape}")
        if not np.array_equal(np.unique(self.roles), list(VectorRole)):
            raise InputError(f"roles must hold each of the numbers from 0 to {len(VectorRole) - 1}, and no others")

    @property
    def writes(self) -> int:
        return len(self.readings)

    @property
    def drives(self) -> int:
        return int(self.inputs.shape[1])

    @property
    def channels(self) -> int:
        return int(self.readings.shape[2])

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a netCDF file, which `hn.read_products` and `hwnoise calibrate` read."""
        from hwnoise.io.native.matrix_recordings import create

        create(path, self, self.writes, overwrite=overwrite)

    def __repr__(self) -> str:
        tile = f"{self.drives} drives × {self.channels} channels"
        return f"MatrixRecording({self.writes} writes × {len(self.inputs)} vectors, on a tile of {tile})"
