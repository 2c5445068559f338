"""A device that serves a `Recording`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnoise.core.arrays import FloatArray, whole_number
from hwnoise.core.device import Snapshot, checked_drive
from hwnoise.core.errors import DeviceError, InputError
from hwnoise.core.plan import Plan
from hwnoise.core.recording import Recording


@dataclass(eq=False)
class _Burst:
    drive: FloatArray
    readings: NDArray[Any]
    times_s: FloatArray | None
    served: int = 0


def _row(times_s: FloatArray | None, index: int) -> FloatArray | None:
    return None if times_s is None else times_s[index]


class Replay:
    """Answers each recorded drive with its readings, in order. No reading is served twice: that would fake low noise.

    A recording without drives gets one, which numbers its patterns evenly from 0 to 1. `plan` replays everything.
    """

    def __init__(self, recording: Recording) -> None:
        if not isinstance(recording, Recording):
            raise InputError(f"Replay takes a Recording, not {type(recording).__name__}: use hn.read_recording(path)")
        self._recording = recording
        drive = np.linspace(0, 1, recording.patterns)[:, None] if recording.drive is None else recording.drive
        self._drive: FloatArray = drive
        self._lit = [
            _Burst(drive[index], recording.readings[index], _row(recording.times_s, index))
            for index in range(recording.patterns)
        ]
        self._dark = [] if recording.dark is None else [_Burst(np.empty(0), recording.dark, None)]
        if (probes := recording.probes) is not None:
            lit: list[_Burst] = []
            firsts = recording.first_readings()
            for index, is_dark in enumerate(probes.is_dark):
                burst = _Burst(probes.drive[index], probes.readings[index], _row(probes.times_s, index))
                (self._dark if is_dark else lit).append(burst)
            in_time = np.argsort(np.concatenate([firsts[0], firsts[1][~probes.is_dark]]))
            bursts = self._lit + lit
            self._lit = [bursts[index] for index in in_time]
        self._lit_drives = np.array([burst.drive for burst in self._lit])
        self.channels, self.drives = recording.channels, int(drive.shape[1])
        self.simultaneous, self.has_dark = recording.simultaneous, recording.dark is not None
        self._times: FloatArray = np.empty(0)

    @property
    def plan(self) -> Plan:
        dark, probes = self._recording.dark, self._recording.probes
        return Plan(
            patterns=self._drive,
            repeats=self._recording.repeats,
            dark_repeats=0 if dark is None else len(dark),
            probes=probes.plan if probes else False,
        )

    def measure(self, drive: ArrayLike, repeats: int = 1) -> FloatArray:
        levels, repeats = checked_drive(drive, self.drives), whole_number(repeats, "repeats")
        requests = {}
        for index, level in enumerate(levels):
            matches = np.flatnonzero(np.abs(self._lit_drives - level).max(axis=1) < 1e-6)
            if not matches.size:
                raise DeviceError(f"pattern {index} is not among the recording's drives")
            requests[f"readings left for pattern {index}"] = [self._lit[match] for match in matches]
        return self._serve(requests, repeats)

    def measure_dark(self, repeats: int = 1) -> FloatArray:
        return np.asarray(self._serve({"dark readings left": self._dark}, whole_number(repeats, "repeats"))[0])

    def _serve(self, requests: dict[str, list[_Burst]], repeats: int) -> FloatArray:
        """For each request, the next readings of its bursts. If one runs short, nothing counts as served."""
        served: dict[_Burst, int] = {}
        readings, times = [], []
        for what, bursts in requests.items():
            wanted = repeats
            for burst in bursts:
                first = served.get(burst, burst.served)
                served[burst] = last = min(first + wanted, len(burst.readings))
                wanted -= last - first
                readings.append(burst.readings[first:last])
                times.append(np.empty(0) if burst.times_s is None else burst.times_s[first:last])
            if wanted:
                raise DeviceError(f"the recording has {repeats - wanted} {what}, not {repeats}")
        for burst, count in served.items():
            burst.served = count
        self._times = np.concatenate(times)
        return np.concatenate(readings, dtype=np.float64).reshape(len(requests), repeats, self.channels)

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
