"""The one resumable loop that measures and stores."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.device import Device, Seekable, Timed, checked_drive
from hwnoise.core.errors import DeviceError, FileError, InputError
from hwnoise.core.probes import ProbePlan, Probes, Role
from hwnoise.core.progress import progress_bar
from hwnoise.core.recording import Recording
from hwnoise.io.atomic import PathLike, sole_writer
from hwnoise.io.importing.recordings import read_recording, reading_errors
from hwnoise.io.native import netcdf


def record(
    device: Device,
    drive: FloatArray,
    repeats: int,
    dark_repeats: int = 0,
    *,
    probes: ProbePlan | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    extends: Recording | None = None,
    patterns_per_call: int = 1,
    progress: bool | None = None,
) -> Recording:
    """Measure the dark, then each pattern. With `out`, whatever is finished is on the disk before more is measured.

    `probes` are measured between the patterns. `extends` is a recording just made, which already holds the dark, the
    probes and the first of these patterns.
    """
    drive = checked_drive(drive, device.drives)
    if resume and out is None:
        raise InputError("resume needs out, the file of the interrupted run")
    fields, finished = _blank_fields(device, drive, repeats, dark_repeats) | _blank_probes(device, probes), 0
    if extends:
        fields, finished = _extended(fields, extends), extends.patterns
    with sole_writer(out):
        if out is not None and resume and Path(out).exists():
            fields, finished = _resumed(out, fields)
            if finished and isinstance(device, Seekable):
                probed = int(np.sum(probes.before < finished)) * probes.repeats if probes else 0
                device.seek(dark_repeats + finished * repeats + probed)
        elif out is not None:
            netcdf.create(out, fields, finished, overwrite=overwrite)
        slots = None if out is None else netcdf.InPlaceWriter(out)

        def store(first: int, **arrays: FloatArray) -> None:
            if slots:
                slots.store(first, **arrays)
            else:
                for name, array in arrays.items():
                    fields[name] = _with_rows(fields[name], first, array)

        clock = _Clock(device, fields["started_utc"])
        with progress_bar("measuring", len(drive), progress, done=finished) as advance:
            if dark_repeats and not finished:
                store(0, dark=_shaped(device.measure_dark(dark_repeats), (dark_repeats, device.channels)))
            for first in range(finished, len(drive), patterns_per_call):
                part = drive[first : first + patterns_per_call]
                for index in np.flatnonzero((probes.before - first) // len(part) == 0).tolist() if probes else ():
                    assert probes is not None
                    probed_readings = _probed(device, probes, index)
                    store(index, probe_readings=probed_readings, probe_times_s=clock.times_s(1, probes.repeats))
                readings = _shaped(device.measure(part, repeats), (len(part), repeats, device.channels))
                store(first, readings=readings, times_s=clock.times_s(len(part), repeats))
                if slots:
                    slots.store(first, finished=np.ones(len(part)))
                advance(len(part))
        return netcdf.finished_part(fields, len(drive)) if out is None else read_recording(out)


def _blank_fields(device: Device, drive: FloatArray, repeats: int, dark_repeats: int) -> dict[str, Any]:
    snapshot = device.snapshot()
    return {
        "readings": np.broadcast_to(np.nan, (len(drive), repeats, device.channels)),
        "dark": np.broadcast_to(np.nan, (dark_repeats, device.channels)) if dark_repeats else None,
        "times_s": np.broadcast_to(np.nan, (len(drive), repeats)),
        "drive": drive,
        "simultaneous": device.simultaneous,
        "snapshot": snapshot,
        "started_utc": datetime.now(UTC).isoformat(),
    } | {name: getattr(snapshot, name) for name in ("units", "interval_s", "bandwidth_hz", "integration_s", "grid")}


def _blank_probes(device: Device, plan: ProbePlan | None) -> dict[str, Any]:
    if plan is None:
        return {}
    readings = np.broadcast_to(np.nan, (len(plan.drive), plan.repeats, device.channels))
    drive = checked_drive(plan.drive, device.drives)
    return netcdf.probe_fields(Probes(readings, drive=drive, role=plan.role, before=plan.before))


def _probed(device: Device, plan: ProbePlan, index: int) -> FloatArray:
    """One probe's readings, as (1, repeat, channel)."""
    if plan.role[index] == Role.DARK:
        return np.asarray(_shaped(device.measure_dark(plan.repeats), (plan.repeats, device.channels)))[None]
    return _shaped(device.measure(plan.drive[index : index + 1], plan.repeats), (1, plan.repeats, device.channels))


def _with_rows(whole: FloatArray, first: int, rows: FloatArray) -> FloatArray:
    """Blank fields take no memory until they are filled, and one call that gives everything is not copied."""
    if len(rows) == len(whole):
        return rows
    whole = whole if whole.flags.writeable else np.array(whole)
    whole[first : first + len(rows)] = rows
    return whole


def _extended(blank: dict[str, Any], done: Recording) -> dict[str, Any]:
    fields = blank | {"dark": done.dark, "started_utc": done.started_utc} | netcdf.probe_fields(done.probes)
    for name in ("readings", "times_s"):
        if (rows := getattr(done, name)) is not None:
            fields[name] = np.concatenate([rows, blank[name][done.patterns :]])
    return fields


def _resumed(out: PathLike, wanted: dict[str, Any]) -> tuple[dict[str, Any], int]:
    with reading_errors(out):
        stored, finished = netcdf.read_planned(out)
    if changes := list(_differences("", _settings(stored), _settings(wanted))):
        raise FileError(f"cannot resume {out}, since settings have changed: {'; '.join(changes[:5])}")
    planned = ("drive", "probe_drive", "probe_role", "probe_before")
    if not all(np.array_equal(stored.get(name, ()), wanted.get(name, ())) for name in planned):
        raise FileError(f"cannot resume {out}, since the drives of the plan's patterns have changed")
    return stored, finished


def _settings(fields: dict[str, Any]) -> dict[str, Any]:
    sizes = dict(zip(("patterns", "repeats", "channels"), fields["readings"].shape, strict=True))
    sizes["dark_repeats"] = 0 if fields.get("dark") is None else len(fields["dark"])
    on_opening = {"instruments": {"__all__": {"measured"}}}  # differs a little each time
    device = fields["snapshot"].model_dump(mode="json", exclude=on_opening) if fields.get("snapshot") else None
    return sizes | {"simultaneous": fields["simultaneous"], "device": device}


def _differences(name: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(f"{name}.{key}".lstrip("."), old.get(key), new.get(key))
    elif old != new:
        yield f"{name} was {old!r:.70} and is {new!r:.70}"


def _shaped(readings: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    if np.shape(readings) != shape:
        raise DeviceError(f"the device returned readings of the shape {np.shape(readings)}, not {shape}")
    return readings


class _Clock:
    """Turns a device's own clock into seconds since the run began, also across a resume."""

    def __init__(self, device: Device, started_utc: str) -> None:
        self._device, self._started = device, datetime.fromisoformat(started_utc)
        self._origin: float | None = None

    def times_s(self, patterns: int, repeats: int) -> FloatArray:
        times = self._device.reading_times_s() if isinstance(self._device, Timed) else np.empty(0)
        if times.size != patterns * repeats:
            return np.broadcast_to(np.nan, (patterns, repeats))
        if self._origin is None:
            self._origin = min(times[-1] - (datetime.now(UTC) - self._started).total_seconds(), times[0])
        return (times - self._origin).reshape(patterns, repeats)
