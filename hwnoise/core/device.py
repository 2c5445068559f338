"""What a device is. Calibration cannot tell a bench from an emulator or a replay."""

from types import TracebackType
from typing import Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, JsonValue, PositiveInt

from hwnoise.core.arrays import FloatArray, finite_array, float_array
from hwnoise.core.errors import InputError, LimitError
from hwnoise.core.plan import Plan
from hwnoise.core.settings import Positive, Settings
from hwnoise.core.threads import split_over_threads


class Instrument(Settings):
    """One instrument of a device, as it was set up."""

    driver: str
    identity: str | None = None
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    stale: tuple[str, ...] = ()
    """The settings that could not be read back."""
    measured: dict[str, JsonValue] = Field(default_factory=dict)
    """What the device found out on opening, such as a delay. It differs a little each time, and is never compared."""


class Snapshot(Settings):
    """What a recording must know of its device. It is the same for as long as the settings are."""

    kind: str
    units: str | None = None
    interval_s: Positive | None = None
    bandwidth_hz: Positive | None = None
    integration_s: Positive | None = None
    grid: tuple[PositiveInt, ...] | None = None
    drive_bits: PositiveInt | None = None
    """The drives are rounded to this many bits over 0..1. So are the weights, by the next."""
    weight_bits: PositiveInt | None = None
    virtual: bool = False
    """True if no hardware made the readings."""
    seed: str | None = None
    instruments: tuple[Instrument, ...] = ()


@runtime_checkable
class Device(Protocol):
    """Something that turns drives into noisy readings. Leaving its `with` block leaves it safe.

    An overloaded reading is +inf or -inf. `hwnoise.testing.DeviceContract` checks the rest of the promise.
    """

    @property
    def channels(self) -> int: ...

    @property
    def drives(self) -> int: ...

    @property
    def simultaneous(self) -> bool:
        """Whether all channels are read at the same instant."""

    @property
    def has_dark(self) -> bool:
        """Whether the light can be turned off. If not, `measure_dark` raises `DeviceError`."""

    def measure(self, drive: ArrayLike, repeats: int = 1) -> FloatArray:
        """Readings (pattern, repeat, channel) for drives (pattern, drive) in 0..1."""

    def measure_dark(self, repeats: int = 1) -> FloatArray:
        """Readings (repeat, channel) with the light off."""

    def snapshot(self) -> Snapshot: ...

    def __enter__(self) -> Self: ...

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None, /
    ) -> None: ...


@runtime_checkable
class MatrixDevice(Device, Protocol):
    """A device that multiplies its drives by a matrix. Once programmed, it is an ordinary `Device`."""

    @property
    def signed_weights(self) -> bool:
        """Whether one cell can hold a negative weight."""

    def program(self, weights: ArrayLike) -> None:
        """Write weights (drive, channel) in 0..1, or in -1..1 if `signed_weights`. Others write nothing."""


@runtime_checkable
class Timed(Protocol):
    def reading_times_s(self) -> FloatArray:
        """When each shot of the last call was taken, flattened, on a steady clock with any origin. Empty if unknown."""


@runtime_checkable
class Paced(Protocol):
    def duration_s(self, plan: Plan) -> float:
        """How long a plan with its patterns filled in should take. Does no I/O."""


@runtime_checkable
class Planned(Protocol):
    @property
    def plan(self) -> Plan | None:
        """The plan that `acquire` follows by default."""


@runtime_checkable
class Seekable(Protocol):
    def seek(self, shot: int) -> None:
        """Go on from this shot, so that a resumed run repeats no seeded draw."""


_TO_ADD = {
    "channels": "channels, the number of values in a reading",
    "drives": "drives, the number of values in a pattern",
    "simultaneous": "simultaneous = True, if all channels are read at the same instant",
    "has_dark": "has_dark = False, unless the light can be turned off",
    "measure": "def measure(self, drive, repeats=1), which returns (pattern, repeat, channel)",
    "snapshot": 'def snapshot(self): return hn.Snapshot(kind="my bench")',
}


def require_device(device: object) -> None:
    """Says what an object lacks of the members that hwnoise will use."""
    missing = [advice for name, advice in _TO_ADD.items() if not hasattr(device, name)]
    if not hasattr(device, "measure"):
        raise InputError(f"device must be a Device, such as an Emulator or a Bench, not {type(device).__name__}")
    if getattr(device, "has_dark", False) and not hasattr(device, "measure_dark"):
        missing.append("def measure_dark(self, repeats=1), which returns (repeat, channel)")
    if missing:
        raise InputError(f"{type(device).__name__} is not yet a Device. Add: {'; '.join(missing)}")


def checked_drive(drive: ArrayLike, drives: int) -> FloatArray:
    """The whole request as (pattern, drive), or an error before anything is applied."""
    checked = float_array(drive, "drive", ["pattern", "drive"])
    if checked.shape[1] != drives:
        raise InputError(f"drive has the shape {checked.shape}, but the device needs (pattern, {drives})")

    # As unsigned integers, floats from 0 to 1 keep their order, and all others but -0.0 lie above them.
    bits, one = (values.view(f"u{checked.itemsize}") for values in (checked, np.ones(1, checked.dtype)))
    suspect = max(split_over_threads(lambda start, stop: bits[start:stop].max(), len(bits), drives // 4)) > one[0]
    if suspect and (outside := (finite_array(checked, "drive") < 0) | (checked > 1)).any():
        pattern, column = np.argwhere(outside)[0]
        raise LimitError(f"drive {column} of pattern {pattern} is {checked[pattern, column]}, outside 0..1")
    return checked


def checked_weights(weights: ArrayLike, device: MatrixDevice) -> FloatArray:
    """The whole matrix as (drive, channel), or an error before any cell is written."""
    checked, low = finite_array(weights, "weights", ["drive", "channel"]), -int(device.signed_weights)
    if checked.shape != (shape := (device.drives, device.channels)):
        raise InputError(f"weights has the shape {checked.shape}, but the device holds {shape}")
    if (outside := (checked < low) | (checked > 1)).any():
        row, column = np.argwhere(outside)[0]
        raise LimitError(f"weight ({row}, {column}) is {checked[row, column]}, outside {low}..1")
    return checked
