"""NumPy, MAT v5 and TDMS files, as named arrays."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.errors import InputError
from hwnoise.io.extras import require
from hwnoise.io.importing.arrays.named import SLASH, Variable, check_bytes
from hwnoise.io.mapping import mapped
from hwnoise.io.native.npz import MAP_ABOVE_BYTES, MAX_BYTES, read_npz


def npy_variables(path: Path) -> list[Variable]:
    stored = np.load(path, mmap_mode="r", allow_pickle=False)
    if stored.nbytes <= MAP_ABOVE_BYTES:
        return list(_unpacked("array", np.array(stored)))
    order: Any = "F" if np.isfortran(stored) else "C"
    return list(_unpacked("array", mapped(path, stored.dtype, stored.offset, stored.shape, order)))


def npz_variables(path: Path) -> list[Variable]:
    return [variable for name, array in read_npz(path).items() for variable in _unpacked(name, array)]


def _unpacked(name: str, array: NDArray[Any]) -> Iterator[Variable]:
    for field in array.dtype.names or ():
        yield Variable.holding(f"{name}/{field}", array[field])
    if not array.dtype.names:
        yield Variable.holding(name, array)


def mat_variables(path: Path) -> list[Variable]:
    with tempfile.TemporaryDirectory(prefix="hwnoise-") as folder:
        script, copy = Path(__file__).with_name("mat_to_npz.py"), Path(folder, "arrays.npz")
        command = [sys.executable, "-P", str(script), str(path), str(copy), str(MAX_BYTES)]
        # Not a pipe, which a crash reporter could inherit and keep open.
        with Path(folder, "messages").open("w+", errors="replace") as messages:
            status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=messages, stderr=messages)
            messages.seek(0)
            said = messages.read().strip()[-300:] if status == 1 else ""
        if status:
            raise InputError(said or "it is damaged: save it again from MATLAB")
        with np.load(copy, allow_pickle=False) as arrays:
            return [Variable.holding(name.removeprefix("mat/"), arrays[name]) for name in arrays]


def tdms_variables(path: Path) -> list[Variable]:
    nptdms = require("nptdms", "TDMS files")
    with path.open("rb") as stream:
        described = nptdms.TdmsFile.read_metadata(stream)
        check_bytes(8 * sum(len(channel) for group in described.groups() for channel in group.channels()), "it")
        stream.seek(0)
        file = nptdms.TdmsFile.read(stream)
    variables = []
    for group in file.groups():
        for channel in filter(len, group.channels()):
            name = "/".join(part.replace("/", SLASH) for part in (group.name, channel.name))
            inherited = {**file.properties, **group.properties}.items()
            attributes = dict(channel.properties) | {
                key: value for key, value in inherited if key not in channel.properties
            }
            variables.append(Variable.holding(name, np.asarray(channel[:]), attributes=attributes))
    return variables
