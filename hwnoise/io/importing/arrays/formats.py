"""NumPy, MAT v5, TDMS and TIFF files, as named arrays."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.errors import InputError
from hwnoise.io.extras import require
from hwnoise.io.importing.arrays.variables import SLASH, Variable, check_bytes
from hwnoise.io.mapping import mapped
from hwnoise.io.native.npz import MAP_ABOVE_BYTES, read_npz

_MAX_DEPTH = 32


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
    import scipy.io

    for name, shape, _ in scipy.io.whosmat(path):
        check_bytes(8 * math.prod(shape), name)
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # scipy only warns of a variable that it cannot read
        contents = scipy.io.loadmat(path, appendmat=False)
    return [one for name, value in contents.items() if not name.startswith("__") for one in _matlab(name, value, 0)]


def _matlab(name: str, value: Any, depth: int) -> Iterator[Variable]:
    if depth > _MAX_DEPTH:
        raise InputError(f"it is past the limit of {_MAX_DEPTH} levels of structs and cells")
    if type(value) is not np.ndarray:
        return
    if not value.dtype.hasobject:
        yield Variable.holding(name, value)
        return
    for index, element in enumerate(value.ravel(order="F"), 1):
        label = name if value.size == 1 else f"{name}({index})"
        for field in value.dtype.names or ():
            yield from _matlab(f"{label}/{field}", element[field], depth + 1)
        if not value.dtype.names:
            yield from _matlab(label, element, depth + 1)


@contextmanager
def _refusing_damage(library: str) -> Iterator[None]:
    """The library logs the pages that it cannot read, and goes on without them."""
    logger, heard = logging.getLogger(library), BufferingHandler(1 << 30)
    heard.setLevel(logging.ERROR)
    logger.addHandler(heard)
    try:
        yield
    finally:
        logger.removeHandler(heard)
    if heard.buffer:
        raise InputError(f"it is damaged: {heard.buffer[0].getMessage()}")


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


def tiff_variables(path: Path) -> list[Variable]:
    tifffile = require("tifffile", "TIFF files")
    with _refusing_damage("tifffile"), tifffile.TiffFile(path) as file:
        series = file.series
        if len({one.shape for one in series}) != 1:
            raise InputError("its images have different sizes")
        check_bytes(sum(one.nbytes for one in series), "it")
        first = series[0]
        if "S" in first.axes:
            raise InputError("its images are in colour: save the raw frames, or one colour")
        if len(series) > 1:
            stack = np.stack([one.asarray() for one in series])
        elif first.nbytes > MAP_ABOVE_BYTES and first.dataoffset is not None:
            stack = mapped(path, file.byteorder + first.dtype.char, first.dataoffset, first.shape)
        else:
            stack = first.asarray()
        interval = (file.imagej_metadata or {}).get("finterval")
    if "C" in first.axes and stack.ndim > 3:
        raise InputError("its frames have several colour channels: save one of them")
    dimensions = ("pattern", "repeat", "row", "column")[-stack.ndim :] if stack.ndim <= 4 else ()
    return [Variable.holding("images", stack, dimensions=dimensions, attributes={"interval_s": interval})]
