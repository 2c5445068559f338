"""Readings, with what is needed to understand them."""

import math
import os
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray, IntArray, finite_array, real_array
from hwnoise.core.device import Snapshot, checked_drive
from hwnoise.core.errors import InputError
from hwnoise.core.probes import Probes


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """Readings as (pattern, repeat, channel), in their own number type. ±inf is an overload and NaN is missing."""

    readings: NDArray[Any]
    _: KW_ONLY
    dark: NDArray[Any] | None = None
    """Readings with the light off, as (repeat, channel)."""
    drive: FloatArray | None = None
    """As (pattern, drive), in 0..1."""
    interval_s: float | None = None
    times_s: FloatArray | None = None
    """When each shot was taken, as (pattern, repeat), since `started_utc`. It shows the gaps between bursts."""
    units: str | None = None
    grid: tuple[int, ...] | None = None
    """(rows, columns), if the channels are the pixels of an image in row order."""
    simultaneous: bool = True
    bandwidth_hz: float | None = None
    integration_s: float | None = None
    started_utc: str | None = None
    snapshot: Snapshot | None = None
    channel_names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    """What a reader assumed or left out."""
    unfinished_patterns: int = 0
    """How many more patterns an interrupted run had planned."""
    probes: Probes | None = None
    """Short bursts between the patterns: returns to the dark and to a reference, and random patterns."""

    def __post_init__(self) -> None:
        def keep(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        keep("readings", real_array(self.readings, "readings", ["pattern", "repeat", "channel"]))
        if self.dark is not None:
            keep("dark", real_array(self.dark, "dark", ["repeat", "channel"]))
            if self.dark.shape[1] != self.channels:
                raise InputError(f"dark has {self.dark.shape[1]} channels, but readings has {self.channels}")
        if self.drive is not None:
            drive = real_array(self.drive, "drive", ["pattern", "drive"])
            keep("drive", checked_drive(drive, drive.shape[1]))
            if len(drive) != self.patterns:
                raise InputError(f"drive has {len(drive)} patterns, but readings has {self.patterns}")
        if self.times_s is not None:
            keep("times_s", finite_array(self.times_s, "times_s", ["pattern", "repeat"]).astype(np.float64, copy=False))
            if self.times_s.shape != self.readings.shape[:2]:
                raise InputError(f"times_s has the shape {self.times_s.shape}, not {self.readings.shape[:2]}")
            if self.interval_s is None and self.repeats > 1:
                keep("interval_s", float(np.median(np.abs(np.diff(self.times_s)))) or None)
        for name in ("interval_s", "bandwidth_hz", "integration_s"):
            if (value := getattr(self, name)) is not None:
                number = finite_array(value, name)
                if number.size != 1 or not number.item() > 0:
                    raise InputError(f"{name} must be one positive number, not {value}")
                keep(name, number.item())
        if self.probes is not None:
            drives = None if self.drive is None else self.drive.shape[1]
            sizes = self.probes.readings.shape[2], self.probes.drive.shape[1]
            if sizes != (self.channels, drives or sizes[1]):
                raise InputError(
                    f"the probes have {sizes[0]} channels and {sizes[1]} drives, unlike the readings: give probes=None"
                )
        keep("notes", tuple(self.notes))
        if self.channel_names is not None:
            keep("channel_names", tuple(str(name) for name in self.channel_names))
            if len(self.channel_names) != self.channels:
                raise InputError(f"there are {len(self.channel_names)} channel_names for {self.channels} channels")
        if self.grid is not None:
            keep("grid", tuple(int(side) for side in finite_array(self.grid, "grid").ravel()))
            if len(self.grid) > 2 or min(self.grid) < 1 or math.prod(self.grid) != self.channels:
                raise InputError(f"grid {self.grid} is not a line or an image of {self.channels} channels")

    @property
    def patterns(self) -> int:
        return int(self.readings.shape[0])

    @property
    def repeats(self) -> int:
        return int(self.readings.shape[1])

    @property
    def channels(self) -> int:
        return int(self.readings.shape[2])

    def first_readings(self) -> tuple[IntArray, IntArray]:
        """How many readings were taken before each pattern, and before each probe: a clock for a device without one."""
        dark = 0 if self.dark is None else len(self.dark)
        patterns = dark + self.repeats * np.arange(self.patterns)
        if self.probes is None:
            return patterns, np.empty(0, np.int64)
        before, repeats = self.probes.before, self.probes.repeats
        earlier = np.searchsorted(before, np.arange(self.patterns), side="right")
        return patterns + repeats * earlier, dark + self.repeats * before + repeats * np.arange(len(before))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a netCDF file."""
        from hwnoise.io import write_recording

        write_recording(self, path, overwrite=overwrite)

    def __repr__(self) -> str:
        dark = "no dark" if self.dark is None else f"{len(self.dark)} dark"
        return f"Recording({self.patterns} patterns × {self.repeats} repeats × {self.channels} channels, {dark})"
