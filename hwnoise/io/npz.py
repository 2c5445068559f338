"""Named arrays from `.npz` files, with no pickle."""

import zipfile
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.errors import FileError
from hwnoise.io.atomic import PathLike, reason

MAX_BYTES = 16 << 30


def read_npz(path: PathLike) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            if sum(member.file_size for member in members) > MAX_BYTES:
                raise FileError(f"{path} unpacks to more than the limit of {MAX_BYTES >> 30} GB for .npz files")
            arrays = {}
            for member in members:
                with archive.open(member) as stream:
                    arrays[member.filename.removesuffix(".npy")] = np.lib.format.read_array(stream, allow_pickle=False)
            return arrays
    except OSError as error:
        raise FileError(f"cannot read {path}: {reason(error)}") from error
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise FileError(f"{path} is damaged, or not an .npz file of plain arrays: {error}") from error
