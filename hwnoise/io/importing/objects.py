"""Recordings from pandas, xarray and numpy objects."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.errors import InputError
from hwnoise.core.recording import Recording
from hwnoise.io.importing.arrays.named import Variable
from hwnoise.io.importing.arrays.variables import recording_from
from hwnoise.io.importing.metadata import metadata_of
from hwnoise.io.importing.options import ReadOptions
from hwnoise.io.importing.tables.assembly import recording_of
from hwnoise.io.importing.tables.table import table_of


def read_object(source: Any, options: ReadOptions) -> Recording:
    if isinstance(source, Recording):
        return source
    if isinstance(source, np.ndarray):
        array = np.where(source.mask, np.nan, source.data) if isinstance(source, np.ma.MaskedArray) else source
        return recording_from([Variable.holding("array", array)], options)
    libraries = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if "pandas" in libraries and hasattr(source, "reset_index"):
        return _from_pandas(source, options)
    if "xarray" in libraries:
        return _from_xarray(source, options)
    raise InputError(
        f"a recording is read from paths, or a numpy, pandas or xarray object, not {type(source).__name__}"
    )


def _from_pandas(source: Any, options: ReadOptions) -> Recording:
    import pandas as pd

    frame = source.to_frame() if isinstance(source, pd.Series) else source
    if frame.empty:
        raise InputError("the table is empty")

    def values(column: Any) -> NDArray[Any]:
        if isinstance(column.dtype, pd.DatetimeTZDtype):
            return np.asarray(pd.DatetimeIndex(column).tz_convert(None))
        numeric = pd.api.types.is_numeric_dtype(column.dtype) and column.dtype.kind in "fiu"
        return np.asarray(column.to_numpy(np.float64, na_value=np.nan) if numeric else column.to_numpy())

    def label(name: Any) -> str:
        return " ".join(map(str, name)) if isinstance(name, tuple) else str(name)

    vectors = [(label(name), values(column), "") for name, column in frame.items()]
    # After the columns, so that their numbers are those of `iloc`.
    for level, name in enumerate(frame.index.names):
        index = values(frame.index.get_level_values(level))
        if name is not None or index.dtype.kind in "mM":
            vectors.append(("" if name is None else label(name), index, ""))
        elif level < frame.index.nlevels - 1:  # the keys of `pandas.concat`
            vectors.append(("level", index, ""))
        elif index.dtype.kind == "f" and (index % 1).any():
            vectors.append(("time", index, ""))
    metadata = metadata_of([str(key), str(value)] for key, value in source.attrs.items())
    return recording_of(table_of(vectors, metadata, []), options)


def _from_xarray(source: Any, options: ReadOptions) -> Recording:
    dataset = source if hasattr(source, "data_vars") else source.to_dataset(name=source.name or "array")
    variables = []
    for name, array in dataset.variables.items():
        attributes = {**array.attrs} | {key: value for key, value in source.attrs.items() if key not in array.attrs}
        if name in dataset.coords:
            attributes = {**array.attrs}
        dimensions = [str(axis) for axis in array.dims]
        variables.append(
            Variable(
                str(name), array.shape, array.dtype, array.to_numpy, attributes, dimensions, name in dataset.coords
            )
        )
    return recording_from(variables, options)
