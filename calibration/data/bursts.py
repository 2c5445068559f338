"""Raw readings as bursts: each pattern's repeats, and each dark, read in blocks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.recording import Recording
from hwnoise.core.threads import split_over_threads
from hwnoise.io.summary import release_pages

_BLOCK_VALUES = 1 << 22


@dataclass(frozen=True)
class Patch:
    """Values that stand in for single readings. The recording itself is never changed."""

    repeats: IntArray
    channels: IntArray
    values: FloatArray


@dataclass(frozen=True)
class Repeats:
    readings: NDArray[Any]
    """As (repeat, channel)."""
    run: int
    is_dark: bool = False
    drive: FloatArray | None = None
    times: FloatArray | None = None
    """In seconds."""
    patch: Patch | None = None
    start: int = 0
    """How many readings its run had taken before it: a clock for a device without one."""
    previous: "Repeats | None" = None
    """The probe that came straight before it."""
    returns: tuple["Repeats", ...] = ()
    """Of a dark: the probes that came back to it."""

    def __len__(self) -> int:
        return len(self.readings)

    @property
    def middle(self) -> float:
        return self.start + len(self) / 2

    def stored_blocks(self) -> Iterator[NDArray[Any]]:
        """Consecutive repeats, as they are stored."""
        rows = max(4, _BLOCK_VALUES // self.readings.shape[1] // 4 * 4)
        for first in range(0, len(self), rows):
            yield self.readings[first : first + rows]
            release_pages(self.readings)

    def blocks(self) -> Iterator[tuple[int, FloatArray]]:
        """Each block with its first repeat: patched, read-only, contiguous, in a float type that holds it exactly."""
        dtype = np.float32 if np.can_cast(self.readings.dtype, np.float32) else np.float64
        first = 0
        for stored in self.stored_blocks():
            block: NDArray[Any] = np.ascontiguousarray(stored, dtype)
            if self.patch:
                inside = (first <= self.patch.repeats) & (self.patch.repeats < first + len(block))
                block = block.copy()
                block[self.patch.repeats[inside] - first, self.patch.channels[inside]] = self.patch.values[inside]
            block.flags.writeable = False
            yield first, block
            first += len(block)

    def take(self, channels: IntArray | slice = slice(None), repeats: int | None = None) -> FloatArray:
        """Some channels of the first repeats, as float64."""
        parts = [block[:, channels].astype(np.float64) for _, block in self.first(repeats).blocks()]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def first(self, repeats: int | None) -> "Repeats":
        if repeats is None or repeats >= len(self):
            return self
        patch = self.patch
        if patch:
            inside = patch.repeats < repeats
            patch = Patch(patch.repeats[inside], patch.channels[inside], patch.values[inside])
        times = None if self.times is None else self.times[:repeats]
        return replace(self, readings=self.readings[:repeats], times=times, patch=patch)

    def after(self, repeats: int) -> "Repeats":
        """Without the first repeats, and without any patch."""
        times = None if self.times is None else self.times[repeats:]
        return replace(self, readings=self.readings[repeats:], times=times, patch=None, start=self.start + repeats)


def _unpadded(burst: Repeats) -> Repeats:
    """Bursts of unequal length come padded with NaN at the end."""
    if burst.readings.dtype.kind != "f" or not np.isnan(burst.readings[-1]).all():
        return burst
    present = np.flatnonzero(~np.isnan(burst.readings).all(axis=1))
    return burst.first(int(present[-1]) + 1) if present.size else burst


def probe_bursts(recording: Recording, run: int = 0) -> list[Repeats]:
    if (probes := recording.probes) is None:
        return []
    times = [None] * len(probes) if probes.times_s is None else probes.times_s
    rows = zip(
        probes.readings, probes.is_dark.tolist(), probes.drive, times, recording.first_readings()[1], strict=True
    )
    return [Repeats(values, run, dark, drive, when, start=int(start)) for values, dark, drive, when, start in rows]


def bursts_of(recordings: Sequence[Recording]) -> list[Repeats]:
    """In the order of measurement: each recording's dark, then its patterns."""
    bursts = []
    for run, recording in enumerate(recordings):
        probes = probe_bursts(recording, run)
        ending_at = {probe.start + len(probe): probe for probe in probes}
        if recording.dark is not None and not all(np.isnan(shot).all() for shot in recording.dark):
            # The later half of a return has had time to settle.
            returns = tuple(probe.after(len(probe) // 2 * (len(probe) > 3)) for probe in probes if probe.is_dark)
            bursts.append(_unpadded(Repeats(recording.dark, run, is_dark=True, returns=returns)))
        for pattern, start in enumerate(recording.first_readings()[0].tolist()):
            drive = None if recording.drive is None else recording.drive[pattern]
            times = None if recording.times_s is None else recording.times_s[pattern]
            place: dict[str, Any] = {"start": start, "previous": ending_at.get(start)}
            bursts.append(_unpadded(Repeats(recording.readings[pattern], run, drive=drive, times=times, **place)))
    return bursts


def for_each(bursts: Sequence[Repeats], task: Callable[[int, Repeats], None], work_per_value: int = 1) -> None:
    """Call `task(index, burst)` on all, over threads."""

    def run(start: int, stop: int) -> None:
        for index in range(start, stop):
            task(index, bursts[index])

    split_over_threads(run, len(bursts), bursts[-1].readings.size * work_per_value // 4)
