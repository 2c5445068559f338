"""Short bursts between a recording's patterns. They show drift, and what a calibration misses."""

from dataclasses import KW_ONLY, dataclass
from enum import IntEnum
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from hwnoise.core.arrays import BoolArray, FloatArray, IntArray, finite_array, real_array
from hwnoise.core.errors import InputError, LimitError
from hwnoise.core.settings import Floats, Integers, Settings


class Role(IntEnum):
    DARK = 0
    REFERENCE = 1
    """The same pattern each time, so that its changes are drift."""
    RANDOM = 2
    """A pattern like those that a network sends."""


def _check_schedule(drive: FloatArray, role: IntArray, before: IntArray) -> None:
    if drive.ndim != 2 or role.shape != (len(drive),) or before.shape != role.shape:
        raise InputError("probes need a drive as (probe, drive), and one role and one place for each probe")
    if not (drive.min() >= 0 and drive.max() <= 1):
        raise LimitError(f"the probes' drives run from {drive.min()} to {drive.max()}, outside 0..1")
    if not np.isin(role, list(Role)).all():
        raise InputError("a probe's role must be 0 (dark), 1 (reference) or 2 (random)")
    if before[0] < 0 or (np.diff(before) < 0).any():
        raise InputError("probes must be listed in the order in which they are measured")


class ProbePlan(Settings):
    """Which probes to measure, in order. The fields are those of `Probes`."""

    drive: Floats
    role: Integers
    before: Integers
    repeats: Annotated[int, Field(ge=2)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_schedule(self.drive, self.role, self.before)
        return self


@dataclass(frozen=True, eq=False, repr=False)
class Probes:
    """Readings as (probe, repeat, channel), in the order in which they were taken."""

    readings: NDArray[Any]
    _: KW_ONLY
    drive: FloatArray
    """As (probe, drive). Zero for a dark."""
    role: IntArray
    """Each probe's `Role`."""
    before: IntArray
    """The pattern of the recording that each probe came before."""
    times_s: FloatArray | None = None
    """As (probe, repeat), on the recording's clock."""

    def __post_init__(self) -> None:
        checked = {
            "readings": real_array(self.readings, "the probes' readings", ["probe", "repeat", "channel"]),
            "drive": finite_array(self.drive, "the probes' drive").astype(np.float64, copy=False),
            "role": finite_array(self.role, "role").astype(np.int64),
            "before": finite_array(self.before, "before").astype(np.int64),
        }
        for name, array in checked.items():
            object.__setattr__(self, name, array)
        _check_schedule(self.drive, self.role, self.before)
        if len(self.drive) != len(self):
            raise InputError(f"there are {len(self.drive)} drives for {len(self)} probes")
        if self.times_s is not None and np.shape(self.times_s) != self.readings.shape[:2]:
            raise InputError(f"the probes' times have the shape {np.shape(self.times_s)}, not (probe, repeat)")

    def __len__(self) -> int:
        return len(self.readings)

    @property
    def repeats(self) -> int:
        return int(self.readings.shape[1])

    @property
    def is_dark(self) -> BoolArray:
        return np.asarray(self.role == Role.DARK)

    @property
    def is_random(self) -> BoolArray:
        return np.asarray(self.role == Role.RANDOM)

    @property
    def plan(self) -> ProbePlan:
        return ProbePlan(drive=self.drive, role=self.role, before=self.before, repeats=self.repeats)

    def __repr__(self) -> str:
        counts = ", ".join(f"{np.sum(self.role == role)} {role.name.lower()}" for role in Role)
        return f"Probes({counts}; {self.repeats} repeats each)"
