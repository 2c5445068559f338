"""Response curves: from drive (0..1) to signal, before gain and crosstalk. Channels run along the last axis."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.core.settings import Floats, Positive, Settings


class Curve(Settings):
    def __call__(self, drive: FloatArray) -> FloatArray:
        raise NotImplementedError

    def slope(self, drive: FloatArray) -> FloatArray:
        raise NotImplementedError

    def inverse(self, signal: FloatArray) -> FloatArray:
        """The drive that gives `signal` on the `branch`, or the nearer end of the branch."""
        raise NotImplementedError

    def branch(self) -> FloatArray:
        """The two drives, as (2, 1) or (2, channel), between which the curve is monotonic over the widest range."""
        return np.array([[0.0], [1.0]])


class Linear(Curve):
    """signal = drive."""

    kind: Literal["linear"] = "linear"

    def __call__(self, drive: FloatArray) -> FloatArray:
        return drive

    def slope(self, drive: FloatArray) -> FloatArray:
        return np.ones_like(drive)

    def inverse(self, signal: FloatArray) -> FloatArray:
        return np.clip(signal, 0.0, 1.0)


class MachZehnder(Curve):
    """signal = sin²(π/2 · drive / half_wave_drive + phase_rad)."""

    kind: Literal["mach_zehnder"] = "mach_zehnder"
    half_wave_drive: Positive = 1.0
    phase_rad: float = 0.0

    def _angle(self, drive: FloatArray) -> FloatArray:
        return np.pi / 2 * drive / self.half_wave_drive + self.phase_rad

    def __call__(self, drive: FloatArray) -> FloatArray:
        return np.asarray(np.sin(self._angle(drive)) ** 2)

    def slope(self, drive: FloatArray) -> FloatArray:
        return np.asarray(np.pi / 2 / self.half_wave_drive * np.sin(2 * self._angle(drive)))

    def branch(self) -> FloatArray:
        first_turn = (-self.phase_rad / (np.pi / 2)) % 1 * self.half_wave_drive
        turns = np.clip([0.0, first_turn, first_turn + self.half_wave_drive], 0.0, 1.0)
        widest = int(np.argmax(np.abs(np.diff(self(turns)))))
        return np.asarray(turns[widest : widest + 2, None])

    def inverse(self, signal: FloatArray) -> FloatArray:
        start, stop = self.branch()[:, 0]
        quarter = np.floor(self._angle((start + stop) / 2) / (np.pi / 2))
        rise = np.arcsin(np.sqrt(np.clip(signal, 0.0, 1.0))) / (np.pi / 2)
        quarters = quarter + (1 - rise if quarter % 2 else rise) - self.phase_rad / (np.pi / 2)
        return np.asarray(np.clip(quarters * self.half_wave_drive, start, stop))


class Saturating(Curve):
    """signal = drive · (1 + knee) / (drive + knee), which is 1 at full drive."""

    kind: Literal["saturating"] = "saturating"
    knee: Positive = 1.0

    def __call__(self, drive: FloatArray) -> FloatArray:
        return drive * (1 + self.knee) / (drive + self.knee)

    def slope(self, drive: FloatArray) -> FloatArray:
        return self.knee * (1 + self.knee) / (drive + self.knee) ** 2

    def inverse(self, signal: FloatArray) -> FloatArray:
        reachable = np.clip(signal, 0.0, 1.0)
        return np.asarray(np.minimum(reachable * self.knee / (1 + self.knee - reachable), 1.0))


class Table(Curve):
    """Straight lines through `signal`, given as (point,) or (channel, point), at the rising drives `drive`."""

    kind: Literal["table"] = "table"
    drive: Floats
    signal: Floats

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.drive.ndim != 1 or self.drive.size < 2 or np.any(np.diff(self.drive) <= 0):
            raise InputError("a table's drive must hold at least two rising values")
        if self.drive[0] < 0 or self.drive[-1] > 1:
            raise InputError("a table's drive must lie within 0..1")
        if self.signal.ndim not in (1, 2) or self.signal.shape[-1] != self.drive.size:
            raise InputError(f"a table with {self.drive.size} drives cannot have a signal of shape {self.signal.shape}")
        return self

    def _segments(self, drive: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The first drive, first signal and slope of the line that holds each drive."""
        rows = np.atleast_2d(self.signal)
        left = np.clip(np.searchsorted(self.drive, drive, side="right") - 1, 0, self.drive.size - 2)
        row = np.arange(len(rows))
        slope = (rows[row, left + 1] - rows[row, left]) / (self.drive[left + 1] - self.drive[left])
        return self.drive[left], rows[row, left], slope

    def __call__(self, drive: FloatArray) -> FloatArray:
        first_drive, first_signal, slope = self._segments(drive)
        return np.asarray(first_signal + slope * (np.clip(drive, self.drive[0], self.drive[-1]) - first_drive))

    def slope(self, drive: FloatArray) -> FloatArray:
        return self._segments(drive)[2]

    def branch(self) -> FloatArray:
        rows = np.atleast_2d(self.signal)
        turns = np.diff(np.sign(np.diff(rows)), prepend=0) != 0
        starts = np.maximum.accumulate(turns * np.arange(self.drive.size - 1), axis=1)
        last = np.abs(rows[:, 1:] - np.take_along_axis(rows, starts, axis=1)).argmax(axis=1)
        return np.asarray(self.drive[[starts[np.arange(len(rows)), last], last + 1]])

    def inverse(self, signal: FloatArray) -> FloatArray:
        rows = np.atleast_2d(self.signal)
        start, stop = self.branch()
        drive = start + np.zeros_like(signal)
        # On a monotonic branch, the drive is the sum of the parts of each line that the signal has passed.
        for point, (left, right) in enumerate(zip(self.drive[:-1], self.drive[1:], strict=True)):
            rise = rows[:, point + 1] - rows[:, point]
            used = (start <= left) & (right <= stop) & (rise != 0)
            drive += used * (right - left) * np.clip((signal - rows[:, point]) / np.where(used, rise, 1.0), 0.0, 1.0)
        return np.asarray(np.minimum(drive, stop))


def _kind_from_name(value: Any) -> Any:
    return {"kind": value.lower()} if isinstance(value, str) else value


Response = Annotated[
    Linear | MachZehnder | Saturating | Table, Field(discriminator="kind"), BeforeValidator(_kind_from_name)
]
