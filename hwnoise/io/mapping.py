"""Large arrays that stay in their file, and replacing such a file while they are in use.

Windows neither replaces nor deletes a file that is mapped. It does rename one, if that was allowed when it was opened.
"""

import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hwnoise.core.errors import FileError


def mapped(
    path: str | os.PathLike[str], dtype: DTypeLike, offset: int, shape: tuple[int, ...], order: Literal["C", "F"] = "C"
) -> NDArray[Any]:
    """A read-only array whose values are fetched from the file as they are used."""
    with open(path, "rb", opener=_renamable) as file:
        return np.memmap(file, dtype, "r", offset, shape, order)


def _renamable(path: str, flags: int) -> int:
    if sys.platform == "win32":
        import _winapi
        import msvcrt

        share_read_write_delete = 7
        handle = _winapi.CreateFile(
            path, _winapi.GENERIC_READ, share_read_write_delete, 0, _winapi.OPEN_EXISTING, 0, _winapi.NULL
        )
        return msvcrt.open_osfhandle(handle, flags)
    return os.open(path, flags)


def replace_file(new: Path, target: Path) -> None:
    """Arrays that are mapped from the old file keep their values."""
    try:
        new.replace(target)
    except PermissionError:
        if sys.platform == "win32" and target.is_file() and os.access(target, os.W_OK):
            return _replace_in_use(new, target)
        raise
    return None


def _replace_in_use(new: Path, target: Path) -> None:
    aside = target.with_name(f".{target.name}.{secrets.token_hex(4)}.old")
    try:
        target.rename(aside)
    except PermissionError as error:
        raise FileError(
            f"cannot replace {target}, which is open elsewhere: close it, or choose another name"
        ) from error
    try:
        new.rename(target)
    except BaseException:
        aside.rename(target)
        raise
    # A temporary file is deleted when its last user closes it. Any that an earlier call could not mark go too.
    for old in target.parent.glob(".*.old"):
        if old.name.startswith(f".{target.name}."):
            with suppress(OSError):
                os.close(os.open(old, os.O_RDONLY | getattr(os, "O_TEMPORARY", 0)))
