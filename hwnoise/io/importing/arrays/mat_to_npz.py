"""Copies the arrays of a MAT v5 file into an `.npz` file: python mat_to_npz.py SOURCE TARGET MAX_BYTES

It runs as a program of its own, because one damaged byte can crash scipy's reader, and with it the user's session.
It imports nothing of hwnoise, so that it starts quickly.
"""

import ctypes
import math
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.io
from numpy.typing import NDArray

_MAX_DEPTH = 32


def _arrays(name: str, value: Any, depth: int) -> Iterator[tuple[str, NDArray[Any]]]:
    if depth > _MAX_DEPTH:
        sys.exit(f"it is past the limit of {_MAX_DEPTH} levels of structs and cells")
    if type(value) is not np.ndarray:
        return
    if not value.dtype.hasobject:
        yield name, value
        return
    for index, element in enumerate(value.ravel(order="F"), 1):
        label = name if value.size == 1 else f"{name}({index})"
        for field in value.dtype.names or ():
            yield from _arrays(f"{label}/{field}", element[field], depth + 1)
        if not value.dtype.names:
            yield from _arrays(label, element, depth + 1)


def main(source: str, target: str, max_bytes: str) -> None:
    warnings.simplefilter("error")  # scipy only warns of a variable that it cannot read
    if 8 * sum(math.prod(shape) for _, shape, _ in scipy.io.whosmat(source, appendmat=False)) > int(max_bytes):
        sys.exit(f"it unpacks to more than the limit of {int(max_bytes) >> 30} GiB")
    contents = scipy.io.loadmat(source, appendmat=False)
    # The slash keeps a variable named "file" from being taken for an argument.
    arrays: dict[str, Any] = {
        f"mat/{label}": array
        for name, value in contents.items()
        if not name.startswith("__")
        for label, array in _arrays(name, value, 0)
    }
    np.savez(target, **arrays)


if __name__ == "__main__":
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetErrorMode(2)  # no dialog waits for a click after a crash
    try:
        main(*sys.argv[1:])
    except Exception as error:  # scipy has many kinds for a damaged file
        sys.exit(f"it is damaged, or in a form that hwnoise does not read: {error!r}")
