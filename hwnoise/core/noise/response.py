"""Response curves: from drive (0..1) to signal, before gain and crosstalk. Channels run along the last axis."""

import functools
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
    within: Floats | None = None
    """The `branch`, if it is chosen: two rising drives, as (2, 1) or (2, channel). Small dips on it are bridged."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.drive.ndim != 1 or self.drive.size < 2 or np.any(np.diff(self.drive) <= 0):
            raise InputError("a table's drive must hold at least two rising values")
        if self.drive[0] < 0 or self.drive[-1] > 1:
            raise InputError("a table's drive must lie within 0..1")
        if self.signal.ndim not in (1, 2) or self.signal.shape[-1] != self.drive.size:
            raise InputError(f"a table with {self.drive.size} drives cannot have a signal of shape {self.signal.shape}")
        if (ends := self.within) is not None and (ends.ndim != 2 or len(ends) != 2 or np.any(ends[0] > ends[1])):
            raise InputError("a table's within must be two rising drives, as (2, 1) or (2, channel)")
        return self

    def __call__(self, drive: FloatArray) -> FloatArray:
        return interpolate(drive, *self._forward)

    @functools.cached_property
    def _forward(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        rows = np.atleast_2d(self.signal).copy()
        return np.ones(len(rows)), np.tile(self.drive, (len(rows), 1)), rows

    def slope(self, drive: FloatArray) -> FloatArray:
        slopes = np.diff(np.atleast_2d(self.signal)) / np.diff(self.drive)
        left = np.clip(np.searchsorted(self.drive, drive, side="right") - 1, 0, self.drive.size - 2)
        return np.asarray(slopes[np.arange(len(slopes)), left])

    def branch(self) -> FloatArray:
        if self.within is not None:
            return self.within
        rows = np.atleast_2d(self.signal)
        turns = np.diff(np.sign(np.diff(rows)), prepend=0) != 0
        starts = np.maximum.accumulate(turns * np.arange(self.drive.size - 1), axis=1)
        last = np.abs(rows[:, 1:] - np.take_along_axis(rows, starts, axis=1)).argmax(axis=1)
        return np.asarray(self.drive[[starts[np.arange(len(rows)), last], last + 1]])

    def inverse(self, signal: FloatArray) -> FloatArray:
        return interpolate(signal, *self._backward)

    @functools.cached_property
    def _backward(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        drives = np.clip(self.drive[:, None], *self.branch())
        levels = self(drives)
        signs = np.where(levels[-1] < levels[0], -1.0, 1.0)
        return signs, np.maximum.accumulate(levels * signs).T.copy(), drives.T.copy()


def interpolate(at: FloatArray, signs: FloatArray, knots: FloatArray, values: FloatArray) -> FloatArray:
    from hwnoise.core.noise.interpolation import look_up

    shape = np.broadcast_shapes(np.shape(at), signs.shape)
    rows = np.require(at if np.shape(at) == shape else at + np.zeros(shape), np.float64, ["C", "W", "E"])
    out = np.empty(shape)
    look_up(rows.reshape(-1, len(signs)), signs, knots, values, out.reshape(-1, len(signs)))
    return out


def _kind_from_name(value: Any) -> Any:
    return {"kind": value.lower()} if isinstance(value, str) else value


Response = Annotated[
    Linear | MachZehnder | Saturating | Table, Field(discriminator="kind"), BeforeValidator(_kind_from_name)
]
