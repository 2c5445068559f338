"""A device that serves a `Recording`."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, whole_number
from hwnoise.core.device import Snapshot, checked_drive
from hwnoise.core.errors import DeviceError
from hwnoise.core.plan import Plan
from hwnoise.core.recording import Recording


class Replay:
    """Answers each recorded drive with its readings, in order. No reading is served twice: that would fake low noise.

    A recording without drives gets one, which numbers its patterns evenly from 0 to 1. `plan` replays everything.
    """

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        drive = np.linspace(0, 1, recording.patterns)[:, None] if recording.drive is None else recording.drive
        self._drive: FloatArray = drive
        self._served = np.zeros(recording.patterns, np.int64)
        self._dark = np.empty((0, recording.channels)) if recording.dark is None else recording.dark
        self._dark_served = 0
        self.channels, self.drives = recording.channels, int(drive.shape[1])
        self.simultaneous, self.has_dark = recording.simultaneous, recording.dark is not None
        self._times: FloatArray = np.empty(0)

    @property
    def plan(self) -> Plan:
        return Plan(patterns=self._drive, repeats=self._recording.repeats, dark_repeats=len(self._dark))

    def measure(self, drive: ArrayLike, repeats: int = 1) -> FloatArray:
        levels, repeats = checked_drive(drive, self.drives), whole_number(repeats, "repeats")
        recorded, served = self._recording.repeats, self._served.copy()
        shots = np.empty((len(levels), repeats), np.int64)
        for index, level in enumerate(levels):
            matches = np.flatnonzero(np.abs(self._drive - level).max(axis=1) < 1e-6)
            if not matches.size:
                raise DeviceError(f"pattern {index} is not among the recording's drives")
            left = np.concatenate([match * recorded + np.arange(served[match], recorded) for match in matches])
            if left.size < repeats:
                raise DeviceError(f"the recording has {left.size} readings left for pattern {index}, not {repeats}")
            shots[index] = left[:repeats]
            np.add.at(served, left[:repeats] // recorded, 1)
        self._served = served
        where = np.divmod(shots, recorded)
        if self._recording.times_s is not None:
            self._times = self._recording.times_s[where].ravel()
        return self._recording.readings[where].astype(np.float64)

    def measure_dark(self, repeats: int = 1) -> FloatArray:
        repeats = whole_number(repeats, "repeats")
        left = self._dark[self._dark_served :]
        if len(left) < repeats:
            raise DeviceError(f"the recording has {len(left)} dark readings left, not {repeats}")
        self._dark_served += repeats
        return left[:repeats].astype(np.float64)

    def reading_times_s(self) -> FloatArray:
        return self._times

    def snapshot(self) -> Snapshot:
        labels = ("units", "interval_s", "bandwidth_hz", "integration_s", "grid")
        origin = self._recording.snapshot or Snapshot(kind="replay")
        return origin.replace(kind="replay", **{name: getattr(self._recording, name) for name in labels})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """A replay has nothing to make safe."""
