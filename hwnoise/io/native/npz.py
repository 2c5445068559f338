"""Named arrays from `.npz` files, with no pickle."""

import math
import shutil
import struct
import tempfile
import zipfile
import zlib
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.errors import FileError
from hwnoise.io.atomic import PathLike, checked_path, reason
from hwnoise.io.mapping import mapped

MAX_BYTES = 16 << 30
MAP_ABOVE_BYTES = 256 << 20


def read_npz(path: PathLike) -> dict[str, NDArray[Any]]:
    checked_path(path)
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            if sum(member.file_size for member in members if member.compress_type) > MAX_BYTES:
                raise FileError(f"{path} unpacks to more than the limit of {MAX_BYTES >> 30} GB for .npz files")
            return {member.filename.removesuffix(".npy"): _array(path, archive, member) for member in members}
    except OSError as error:
        raise FileError(f"cannot read {path}: {reason(error)}") from error
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise FileError(f"{path} is damaged, or not an .npz file of plain arrays: {error}") from error


def _array(path: PathLike, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    """A large array is mapped, not loaded: in place if it is stored as it is, else from a temporary file."""
    with archive.open(member) as stream:
        shape, fortran, dtype = _header(stream)
        start = stream.tell()
        if dtype.hasobject or start + math.prod(shape) * dtype.itemsize > member.file_size:
            raise ValueError(f"{member.filename} holds Python objects, or less than its shape says")
        if member.file_size <= MAP_ABOVE_BYTES:
            stream.seek(0)
            return np.lib.format.read_array(stream, allow_pickle=False)
        if member.compress_type:
            with tempfile.TemporaryFile() as unpacked:
                shutil.copyfileobj(stream, unpacked, 1 << 22)
                unpacked.flush()
                return np.memmap(unpacked, dtype, "r", 0, shape, "F" if fortran else "C")
    with open(path, "rb") as file:
        file.seek(member.header_offset + 26)  # the lengths of the name and the extra field, which precede the data
        start += member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
    return mapped(path, dtype, start, shape, "F" if fortran else "C")


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    old = np.lib.format.read_magic(stream) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(stream)
