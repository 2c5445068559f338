"""Recordings as netCDF-4 files."""

import io
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.device import Snapshot
from hwnoise.core.errors import FileError
from hwnoise.core.probes import Probes
from hwnoise.core.recording import Recording
from hwnoise.core.version import VERSION
from hwnoise.io.atomic import PathLike, checked_path, reason, replacing
from hwnoise.io.mapping import mapped
from hwnoise.io.native.npz import MAP_ABOVE_BYTES
from hwnoise.io.native.versions import require_version

_FORMAT, _FORMAT_VERSION = "hwnoise-recording", 2
_VERSION_WITHOUT_PROBES = 1
_LABELS = ("units", "interval_s", "bandwidth_hz", "integration_s", "grid", "started_utc")
_TEXT_LISTS = ("channel_names", "notes")
_VARIABLES = {
    "readings": (("pattern", "repeat", "channel"), "readings; infinite if overloaded, NaN if missing"),
    "dark": (("dark_repeat", "channel"), "readings with the light off"),
    "drive": (("pattern", "input"), "drive, from 0 to 1"),
    "times_s": (("pattern", "repeat"), "seconds since started_utc; NaN if unknown"),
    "finished": (("pattern",), "1 once the pattern, and the probes before it, are stored"),
    "probe_readings": (("probe", "probe_repeat", "channel"), "readings of the short bursts between the patterns"),
    "probe_drive": (("probe", "input"), "drive, from 0 to 1"),
    "probe_role": (("probe",), "0: dark, 1: reference pattern, 2: random pattern"),
    "probe_before": (("probe",), "the pattern that the probe came before"),
    "probe_times_s": (("probe", "probe_repeat"), "seconds since started_utc; NaN if unknown"),
}
_PROBE = "probe_"


def write_recording(recording: Recording, path: PathLike, *, overwrite: bool = False) -> None:
    create(path, vars(recording) | probe_fields(recording.probes), recording.patterns, overwrite=overwrite)


def probe_fields(probes: Probes | None) -> dict[str, Any]:
    """The probes' arrays, by their names in a file."""
    if probes is None:
        return {}
    unknown = {"times_s": np.broadcast_to(np.nan, probes.readings.shape[:2])} if probes.times_s is None else {}
    return {_PROBE + name: array for name, array in (vars(probes) | unknown).items()}


def check_name(path: PathLike) -> None:
    if (suffix := checked_path(path).suffix).lower() in (".csv", ".txt", ".xlsx", ".mat", ".npy", ".npz", ".json"):
        raise FileError(f"a recording is a netCDF file, not {suffix}: name it {Path(path).with_suffix('.nc')}")


def create(path: PathLike, fields: dict[str, Any], finished: int, *, overwrite: bool) -> None:
    """Write the fields of a `Recording` at their full size, so that a small disk fails now, not hours into a run."""
    import h5netcdf

    check_name(path)
    if not overwrite and Path(path).exists():
        raise FileError(f"{path} exists: choose another name, or ask to resume or overwrite it")
    patterns, repeats, _ = fields["readings"].shape
    arrays = {name: fields.get(name) for name in _VARIABLES}
    arrays["finished"] = (np.arange(patterns) < finished).astype(np.uint8)
    if arrays["times_s"] is None:
        arrays["times_s"] = np.broadcast_to(np.nan, (patterns, repeats))
    _require_space(path, sum(array.nbytes for array in arrays.values() if array is not None))
    with replacing(path) as temporary, _FailsOnClosing(temporary, "w+") as raw, h5netcdf.File(raw, "w") as file:
        version = _VERSION_WITHOUT_PROBES if arrays["probe_readings"] is None else _FORMAT_VERSION
        file.attrs.update(format=_FORMAT, format_version=version, written_by=f"hwnoise {VERSION}")
        file.attrs.update({name: fields[name] for name in _LABELS if fields[name] is not None})
        file.attrs.update({name: json.dumps(fields[name]) for name in _TEXT_LISTS if fields.get(name)})
        file.attrs["simultaneous"] = int(fields["simultaneous"])
        if fields["snapshot"]:
            file.attrs["snapshot"] = fields["snapshot"].model_dump_json()
        for name, array in arrays.items():
            if array is None:
                continue
            axes, meaning = _VARIABLES[name]
            file.dimensions.update({a: n for a, n in zip(axes, array.shape, strict=True) if a not in file.dimensions})
            dtype = np.promote_types(array.dtype, np.float32 if array.dtype.kind == "f" else np.uint8)
            variable = file.create_variable(name, axes, dtype)
            variable.attrs["long_name"] = meaning
            if fields["units"] and name in ("readings", "dark", "probe_readings"):
                variable.attrs["units"] = fields["units"]
            rows = max(1, (32 << 20) // array[0].nbytes)
            for start in range(0, len(array), rows):
                variable[start : start + rows] = array[start : start + rows]


def _require_space(path: PathLike, needed: int) -> None:
    """Finding out by writing would fill the disk for every other program too."""
    folder = next(parent for parent in Path(path).resolve().parents if os.path.isdir(parent))
    if needed > (free := shutil.disk_usage(folder).free):
        raise FileError(
            f"cannot write {path}: it needs {needed / 1e6:,.1f} MB of space, and {free / 1e6:,.1f} are free"
        )


class _FailsOnClosing(io.FileIO):
    """Keeps a failed write from HDF5, which can crash the process when it tidies up after one."""

    _error: OSError | None = None

    def write(self, data: Any, /) -> int:
        whole = left = memoryview(data).cast("B")
        try:
            while left and not self._error:
                left = left[super().write(left) :]
        except OSError as error:
            self._error = error
        return len(whole)

    def truncate(self, size: int | None = None, /) -> int:
        return 0 if self._error else super().truncate(size)

    def __exit__(self, *exception: Any) -> None:
        self.close()
        if self._error:
            raise self._error


@contextmanager
def open_hdf5(path: PathLike) -> Iterator[Any]:
    """Through a Python file: HDF5's own locks clash with those of xarray, which keeps its files open."""
    import h5py

    with Path(path).open("rb") as raw, h5py.File(raw, "r") as file:
        yield file


def read_planned(path: PathLike) -> tuple[dict[str, Any], int]:
    """The fields of a `Recording` with all its planned patterns, and how many of those are finished."""
    with open_hdf5(path) as file:
        attributes = {name: _plain(value) for name, value in file.attrs.items()}
        if attributes.get("format") != _FORMAT:
            raise FileError(f"{path} is an HDF5 file, but not a hwnoise recording")
        require_version(path, "recording", attributes.get("format_version"), _FORMAT_VERSION)
        fields: dict[str, Any] = {name: _array(path, file[name]) for name in _VARIABLES if name in file}
    fields |= {name: attributes.get(name) for name in _LABELS} | {"simultaneous": bool(attributes["simultaneous"])}
    fields |= {name: tuple(json.loads(attributes[name])) for name in _TEXT_LISTS if name in attributes}
    if "snapshot" in attributes:
        fields["snapshot"] = Snapshot.model_validate_json(attributes["snapshot"])
    return fields, int(np.cumprod(fields.pop("finished") == 1).sum())


def _plain(value: Any) -> Any:
    value = np.squeeze(value).tolist()
    return value.decode() if isinstance(value, bytes) else value


def _array(path: PathLike, dataset: Any) -> NDArray[Any]:
    if dataset.nbytes > MAP_ABOVE_BYTES and (offset := dataset.id.get_offset()) is not None:
        return mapped(path, dataset.dtype, offset, dataset.shape)
    return np.asarray(dataset)


def finished_part(fields: dict[str, Any], finished: int) -> Recording:
    cut = {name: fields[name][:finished] for name in ("readings", "drive", "times_s") if fields.get(name) is not None}
    if np.isnan(cut["times_s"]).any():
        cut["times_s"] = None
    own = {name: value for name, value in fields.items() if not name.startswith(_PROBE)}
    left = len(fields["readings"]) - finished
    return Recording(**(own | cut), unfinished_patterns=left, probes=_finished_probes(fields, finished))


def _finished_probes(fields: dict[str, Any], finished: int) -> Probes | None:
    if not (count := int(np.sum(np.asarray(fields.get("probe_before", ())) < finished))):
        return None
    cut = {name.removeprefix(_PROBE): array[:count] for name, array in fields.items() if name.startswith(_PROBE)}
    times_s = cut.pop("times_s")
    return Probes(**cut, times_s=None if np.isnan(times_s).any() else times_s)


def read_netcdf(path: PathLike) -> Recording:
    fields, finished = read_planned(path)
    if not finished:
        raise FileError(f"{path} is from a run that stopped before its first pattern: resume it")
    return finished_part(fields, finished)


class InPlaceWriter:
    """Fills the arrays of an existing file in place.

    HDF5 cannot survive a crash while it changes its own tables. This never touches them: it writes plain bytes into
    space that `create` set aside, and flags a pattern only once it is on the disk.
    """

    def __init__(self, path: PathLike) -> None:
        self._path = path
        with open_hdf5(path) as file:
            arrays = {name: file[name] for name in _VARIABLES if name in file}
            self._layout = {name: (a.id.get_offset(), a.dtype, a.nbytes // len(a)) for name, a in arrays.items()}
        if any(offset is None for offset, _, _ in self._layout.values()):
            raise FileError(f"{path} was rewritten by another program, so it cannot be resumed")

    def store(self, first_row: int, **arrays: NDArray[Any]) -> None:
        try:
            with Path(self._path).open("r+b") as file:
                for name, array in arrays.items():
                    offset, dtype, row_bytes = self._layout[name]
                    file.seek(offset + first_row * row_bytes)
                    file.write(np.ascontiguousarray(array, dtype).data)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise FileError(
                f"cannot write {self._path}: {reason(error)}. Finished patterns are kept: resume"
            ) from error
