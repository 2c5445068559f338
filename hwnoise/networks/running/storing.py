"""Measures each layer of a run through the recorder, with one progress bar over all of them."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import cast

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.device import Device, Paced, Seekable, Timed
from hwnoise.core.errors import FileError, InputError
from hwnoise.core.plan import Plan
from hwnoise.core.recording import Recording
from hwnoise.emulator import Emulator
from hwnoise.io.atomic import PathLike, reason
from hwnoise.io.recorder import record

_CALL_S = 1.0  # an interruption loses no more, or else one pattern
_EMULATED_VALUES = 1 << 26


def layer_files(out: PathLike | None, indices: list[int], *, resume: bool, overwrite: bool) -> dict[int, Path]:
    """Where each layer's readings go: the first to `out`, and the others beside it. Refuses to lose any."""
    if resume and overwrite:
        raise InputError("resume keeps the readings and overwrite replaces them: choose one")
    if out is None:
        if resume:
            raise InputError("resume needs out, the file of the interrupted run")
        return {}
    first = Path(out)
    if first.is_dir():
        raise FileError(f"{out} is a folder: name a recording, like run.nc")
    files = {indices[0]: first} | {i: first.with_name(f"{first.stem}.layer{i}{first.suffix}") for i in indices[1:]}
    for file in files.values():
        if file.exists() and not (resume or overwrite):
            raise FileError(f"{file} exists: choose another name, or ask to resume or overwrite it")
    return files


def discard(files: list[Path]) -> None:
    """An overwritten run's later layers must go at once, or a resumed run would meet them."""
    for file in files:
        try:
            file.unlink(missing_ok=True)
        except OSError as error:
            raise FileError(f"cannot replace {file}: {reason(error)}") from error


class LayerRecorder:
    """Stands before the device for the recorder, which counts its shots and its progress from each layer's start."""

    def __init__(self, device: Device, advance: Callable[[int], None], *, resume: bool, overwrite: bool) -> None:
        self._device, self._advance, self._resume, self._overwrite = device, advance, resume, overwrite
        self.channels, self.drives, self.simultaneous = device.channels, device.drives, device.simultaneous
        self.snapshot = functools.cache(device.snapshot)
        self._shots_before = self._repeats = 0

    def record(self, drive: FloatArray, repeats: int, out: Path | None, like: Device | None = None) -> Recording:
        """`like` is the device that sets the pace, if that is another."""
        self._repeats = repeats
        recording = record(
            cast(Device, self),
            drive,
            repeats,
            out=out,
            resume=self._resume,
            overwrite=self._overwrite,
            patterns_per_call=self._patterns_per_call(like or self._device, drive, repeats),
            progress=False,
        )
        self._shots_before += len(drive) * repeats
        return recording

    def _patterns_per_call(self, device: Device, drive: FloatArray, repeats: int) -> int:
        if isinstance(device, Emulator):
            return max(1, _EMULATED_VALUES // (repeats * self.channels))
        if not isinstance(device, Paced):
            return 1
        some = drive[:8]
        each_s = device.duration_s(Plan(patterns=some, repeats=max(repeats, 2))) / len(some)
        return int(np.clip(_CALL_S / max(each_s, 1e-9), 1, 64)) * int(getattr(device, "patterns_at_once", 1))

    def measure(self, drive: FloatArray, repeats: int) -> FloatArray:
        readings = self._device.measure(drive, repeats)
        self._advance(len(drive))
        return readings

    def seek(self, shot: int) -> None:
        self._advance(shot // self._repeats)  # the patterns that an earlier run measured
        if isinstance(self._device, Seekable):
            self._device.seek(self._shots_before + shot)

    def reading_times_s(self) -> FloatArray:
        return self._device.reading_times_s() if isinstance(self._device, Timed) else np.empty(0)
