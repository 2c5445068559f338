"""Recordings of devices that multiply, as netCDF-4 files."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np

from hwnoise.core.device import Snapshot
from hwnoise.core.errors import FileError
from hwnoise.core.products.recording import MatrixRecording
from hwnoise.core.version import VERSION
from hwnoise.io.atomic import PathLike, replacing
from hwnoise.io.native.netcdf import check_name, open_hdf5
from hwnoise.io.native.versions import require_version

FORMAT, _FORMAT_VERSION = "hwnoise-products", 1
_VARIABLES = {
    "readings": (("write", "vector", "channel"), "readings; infinite if overloaded, NaN if missing"),
    "weights": (("write", "input", "channel"), "the matrices that were written"),
    "inputs": (("vector", "input"), "drives, from 0 to 1"),
    "roles": (("vector",), "0 and 1: fits of the weights, 2: the inputs' curve, 3: held out, 4: repeated"),
    "finished": (("write",), "1 once the write's readings are stored"),
}


def create(path: PathLike, planned: MatrixRecording, finished: int, *, overwrite: bool) -> None:
    """Write all planned writes at their full size, so that `netcdf.InPlaceWriter` can fill in the unfinished ones."""
    import h5netcdf

    check_name(path)
    if not overwrite and Path(path).exists():
        raise FileError(f"{path} exists: choose another name, or ask to resume or overwrite it")
    arrays = vars(planned) | {"finished": (np.arange(planned.writes) < finished).astype(np.uint8)}
    image = io.BytesIO()
    with h5netcdf.File(image, "w") as file:
        file.attrs.update(format=FORMAT, format_version=_FORMAT_VERSION, written_by=f"hwnoise {VERSION}")
        file.attrs.update({name: int(arrays[name]) for name in ("levels", "signed_weights", "simultaneous")})
        texts = {
            "started_utc": planned.started_utc,
            "snapshot": planned.snapshot and planned.snapshot.model_dump_json(),
        }
        file.attrs.update({name: text for name, text in texts.items() if text})
        file.dimensions.update(write=planned.writes, vector=len(planned.inputs), input=planned.drives)
        file.dimensions["channel"] = planned.channels
        for name, (axes, meaning) in _VARIABLES.items():
            file.create_variable(name, axes, data=arrays[name]).attrs["long_name"] = meaning
    with replacing(path) as temporary:
        temporary.write_bytes(image.getbuffer())


def read_planned(path: PathLike) -> tuple[MatrixRecording, int]:
    """The recording with all its planned writes, and how many of those are finished."""
    with open_hdf5(path) as file:
        attributes = {name: np.squeeze(value).tolist() for name, value in file.attrs.items()}
        if attributes.get("format") != FORMAT:
            raise FileError(f"{path} is not a hwnoise recording of a device that multiplies")
        require_version(path, "recording of products", attributes.get("format_version"), _FORMAT_VERSION)
        arrays = {name: np.asarray(file[name]) for name in _VARIABLES}
    finished = int(np.cumprod(arrays.pop("finished") == 1).sum())
    planned = MatrixRecording(
        arrays["readings"],
        weights=arrays["weights"],
        inputs=arrays["inputs"],
        roles=arrays["roles"],
        levels=int(attributes["levels"]),
        signed_weights=bool(attributes["signed_weights"]),
        simultaneous=bool(attributes["simultaneous"]),
        snapshot=Snapshot.model_validate_json(attributes["snapshot"]) if "snapshot" in attributes else None,
        started_utc=attributes.get("started_utc"),
    )
    return planned, finished


def read_matrix_recording(path: PathLike) -> MatrixRecording:
    planned, finished = read_planned(path)
    if not finished:
        raise FileError(f"{path} is from a run that stopped in its first write: resume it")
    done = {"readings": planned.readings[:finished], "weights": planned.weights[:finished]}
    return replace(planned, **done, unfinished_writes=planned.writes - finished)  # type: ignore[arg-type]
