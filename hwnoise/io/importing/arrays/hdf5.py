"""HDF5, and so netCDF-4 and MAT v7.3, as named arrays."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from hwnoise.core.errors import InputError
from hwnoise.io.importing.arrays.named import Variable, check_bytes
from hwnoise.io.mapping import mapped
from hwnoise.io.native.npz import MAP_ABOVE_BYTES

MAX_DEPTH = 32
MAX_OBJECTS = 20_000


def hdf5_variables(path: Path, file: h5py.File) -> list[Variable]:
    return list(_Walk(path).variables("", file, {}, 0))


class _Walk:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen: set[Any] = set()

    def variables(self, name: str, node: Any, inherited: Mapping[str, Any], depth: int) -> Iterator[Variable]:
        if node.id in self._seen:
            return
        self._seen.add(node.id)
        if depth > MAX_DEPTH or len(self._seen) > MAX_OBJECTS:
            raise InputError(f"it is past the limit of {MAX_DEPTH} levels of groups, or of {MAX_OBJECTS:,} arrays")
        own = {key: node.attrs[key] for key in node.attrs if key not in ("DIMENSION_LIST", "REFERENCE_LIST")}
        attributes = own | {key: value for key, value in inherited.items() if key not in own}
        passed = {key: value for key, value in attributes.items() if not key.startswith(("MATLAB", "CLASS"))}
        if isinstance(node, h5py.Group):
            if "pandas_type" in own:
                raise InputError("it is a pandas store: pass `pandas.read_hdf(path)` to `read_recording`")
            for key in node:
                # Links to other files are not followed: a file is read alone.
                if not key.startswith("#") and isinstance(node.get(key, getlink=True), h5py.HardLink):
                    yield from self.variables(f"{name}/{key}".lstrip("/"), node[key], passed, depth + 1)
        elif not isinstance(node, h5py.Dataset) or not node.size or own.get("MATLAB_empty"):
            return
        elif h5py.check_ref_dtype(node.dtype):
            if node.size > MAX_OBJECTS:
                raise InputError(f"{name} is past the limit of {MAX_OBJECTS:,} arrays")
            struct, _, field = name.rpartition("/")
            for index, reference in enumerate(np.ravel(node[()]), 1):
                element = f"{name}({index})" if "MATLAB_class" in own else f"{struct}({index})/{field}"
                yield from self.variables(element, node.file[reference], passed, depth + 1)
        else:
            yield from _dataset_variables(self._path, name, node, attributes)


def _dataset_variables(path: Path, name: str, dataset: Any, attributes: dict[str, Any]) -> Iterator[Variable]:
    matlab = attributes.get("MATLAB_class")
    if matlab == b"char":
        if dataset.size < 100:
            yield Variable.holding(name, np.array("".join(map(chr, np.ravel(dataset[()])))))
    elif dataset.dtype.names and not matlab:
        for field in dataset.dtype.names:
            load = partial(lambda field: _load(path, dataset, {})[field], field)
            yield Variable(f"{name}/{field}", dataset.shape, dataset.dtype[field], load, attributes)
    elif matlab != b"logical" and "MATLAB_object_decode" not in attributes:
        if attributes.get("NAME", b"")[:30] == b"This is a netCDF dimension but":
            return
        dimensions = [axis.label or (axis[0].name.rpartition("/")[2] if len(axis) else "") for axis in dataset.dims]
        dtype = np.dtype(complex) if dataset.dtype.names else dataset.dtype
        shape = dataset.shape[::-1] if matlab else dataset.shape
        if " since " in str(unit := attributes.get("units", "")):
            attributes["units"] = (unit.decode() if isinstance(unit, bytes) else unit).split()[0]
        yield Variable(
            name, shape, dtype, partial(_load, path, dataset, attributes), attributes, dimensions, dataset.is_scale
        )


def _load(path: Path, dataset: Any, attributes: Mapping[str, Any]) -> NDArray[Any]:
    if dataset.external or dataset.is_virtual:
        raise InputError(f"{dataset.name} is stored in other files: copy it into one, as with h5repack")
    array: NDArray[Any]
    if dataset.nbytes > MAP_ABOVE_BYTES and dataset.chunks is None and (offset := dataset.id.get_offset()) is not None:
        array = mapped(path, dataset.dtype, offset, dataset.shape)
    else:
        check_bytes(dataset.nbytes, dataset.name)
        if dataset.nbytes > MAP_ABOVE_BYTES and not dataset.id.get_storage_size():
            raise InputError(f"{dataset.name} was never written")
        array = np.asarray(dataset[()])
    if array.dtype.kind in "fiu":  # packing, as netCDF's conventions describe it
        if np.isfinite(fill := np.ravel(attributes.get("_FillValue", np.nan))[0]):
            array = np.where(array == fill, np.nan, array)
        if "scale_factor" in attributes or "add_offset" in attributes:
            array = array * np.float64(np.ravel(attributes.get("scale_factor", 1))[0]) + attributes.get("add_offset", 0)
    return array.T if "MATLAB_class" in attributes else array
