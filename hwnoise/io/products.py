"""Measured products, to and from files."""

import os
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.errors import FileError, InputError
from hwnoise.core.products.measured import Products
from hwnoise.core.products.recording import MatrixRecording
from hwnoise.io.atomic import PathLike, checked_path, replacing
from hwnoise.io.importing.recordings import read_matrix, reading_errors
from hwnoise.io.native import matrix_recordings
from hwnoise.io.native.netcdf import open_hdf5
from hwnoise.io.native.npz import read_npz
from hwnoise.io.native.versions import require_version

_FORMAT_VERSION = 1
_ARRAYS = ("measured", "inputs", "weights", "ideal")


def holds_products(path: PathLike) -> bool:
    """Whether it is an `.npz` file with the arrays of `Products`, or a recording of a device that multiplies."""
    if not os.path.isfile(path):
        return False
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        names = {name.removesuffix(".npy").strip().lower() for name in archive.namelist()}
        return "measured" in names and not names.isdisjoint(_ARRAYS[1:])
    return _is_matrix_recording(path)


def _is_matrix_recording(path: PathLike) -> bool:
    with suppress(OSError), open_hdf5(path) as file:
        return str(file.attrs.get("format")) == matrix_recordings.FORMAT
    return False


def read_products(
    path: PathLike,
    *,
    inputs: PathLike | None = None,
    weights: PathLike | None = None,
    ideal: PathLike | None = None,
    **options: Any,
) -> Products | MatrixRecording:
    """Measured products from one `.npz` file or from tables; or what `acquire` stored of a device that multiplies.

    Parameters
    ----------
    path
        An `.npz` file with the arrays `measured`, and `inputs` or `ideal`, and perhaps `weights`. Or the table of the
        measured outputs, with a row for each product.
    inputs, weights, ideal
        The files of the other tables. `FILE:COLUMNS`, such as `"log.csv:x0,x1"`, takes only some columns, or one
        array or sheet of a file that has several. So one file can hold all.
    **options
        Those of `read_recording`. `channels`, `variable` and `units` apply only to the measured outputs.

    Examples
    --------
    >>> import hwnoise as hn
    >>> products = hn.read_products("measured.csv", inputs="inputs.csv", weights="weights.csv")  # doctest: +SKIP
    """
    options = {name: value for name, value in options.items() if value is not None}
    tables = {"inputs": inputs, "weights": weights, "ideal": ideal}
    given = {name: checked_path(file, name) for name, file in tables.items() if file is not None}
    if _is_matrix_recording(path := checked_path(path)):
        if unused := [*given, *options]:
            raise InputError(f"{path} is a whole recording of a device, and takes no {unused[0]}")
        with reading_errors(path):
            return matrix_recordings.read_matrix_recording(path)
    if holds_products(path) or (path.suffix.lower() == ".npz" and not given):
        fields = _read_npz(path)
        if unused := [name for name in ("channels", "variable") if name in options]:
            raise InputError(f"the arrays of {path} are read whole, so {unused[0]} cannot be used")
    else:
        fields = dict(zip(("measured", "notes"), read_table(path, **options), strict=True))
    shared = {name: value for name, value in options.items() if name not in ("channels", "variable", "units")}
    for name, file in given.items():
        fields[name], notes = read_table(file, **shared)
        fields["notes"] = (*fields.get("notes", ()), *notes)
    return Products(**fields | ({"units": options["units"]} if "units" in options else {}))


def _read_npz(path: Path) -> dict[str, Any]:
    arrays = {name.strip().lower(): array for name, array in read_npz(path).items()}
    with reading_errors(path):
        require_version(path, "file of products", arrays.get("format_version", np.ones(())).item(), _FORMAT_VERSION)
    if "measured" not in arrays:
        raise FileError(f"{path} has no array named measured, but {', '.join(arrays)[:200]}: save them by their names")
    units = {"units": str(arrays["units"])} if "units" in arrays else {}
    return {name: arrays[name] for name in _ARRAYS if name in arrays} | units


def read_table(source: PathLike, **options: Any) -> tuple[NDArray[Any], tuple[str, ...]]:
    """The numbers (row, column) of `FILE` or `FILE:COLUMNS`, and the reader's notes."""
    path = checked_path(source)
    name, _, part = path.name.partition(":")
    if part and not os.path.exists(path):
        path = path.with_name(name)
        holds_arrays = path.suffix.lower() in (".npz", ".mat", ".h5", ".hdf5", ".nc")
        options |= {"variable" if holds_arrays else "channels": part}
    table, notes = read_matrix(path, **options)
    return table, tuple(f"{path.name}: {note}" for note in notes)


def read_conductances(path: PathLike, times: str | None) -> tuple[NDArray[Any], NDArray[Any]]:
    """Conductances (cell, time) and their times. Those are `times`, as "0,1,10", or an `.npz` file's `times_s`."""
    arrays = read_npz(path) if Path(path).suffix.lower() == ".npz" else {}
    if times is None and "times_s" not in arrays:
        raise InputError(f"{path} has no array times_s: give the time of each column, as in --times 0,1,10")
    try:
        seconds = arrays["times_s"] if times is None else np.array(times.split(","), np.float64)
    except ValueError:
        raise InputError(f"--times takes seconds, as in 0,1,10, not {times!r:.60}") from None
    tables = [array for array in arrays.values() if array.ndim == 2]
    return tables[0] if len(tables) == 1 else read_table(path)[0], seconds


def write_products(products: Products, path: PathLike) -> None:
    if checked_path(path).suffix.lower() != ".npz":
        raise FileError(f"products are saved as .npz: name the file {Path(path).with_suffix('.npz')}")
    arrays = {name: value for name in (*_ARRAYS, "units") if (value := getattr(products, name)) is not None}
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays, format="hwnoise-products", format_version=_FORMAT_VERSION)
