"""Test data for a network, from `.npz` files as people save them."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray, finite_array
from hwnoise.core.errors import FileError, InputError
from hwnoise.io.atomic import PathLike
from hwnoise.io.native.npz import read_npz

_INPUTS = ("x", "inputs", "input", "images", "features", "data", "arr0")
_LABELS = ("labels", "label", "y", "targets", "target", "arr1")
_ADVICE = "Save it as np.savez(path, x=..., labels=...)"


@dataclass(frozen=True)
class Dataset:
    x: FloatArray
    labels: NDArray[Any] | None
    """As saved: class numbers or names, one-hot rows, or the wanted outputs."""


def read_dataset(path: PathLike) -> Dataset:
    """The arrays `x` and `labels`, or their usual other names. Of a training and a test part, the test part."""
    arrays = read_npz(path)
    part = "test" if _named(path, arrays, _INPUTS, "test") else ""
    x_name = _named(path, arrays, _INPUTS, part) or (next(iter(arrays)) if len(arrays) == 1 else None)
    if x_name is None:
        raise FileError(f"{path} has no array named x: it has {list(arrays)[:20]}. {_ADVICE}")
    others = {name: array for name, array in arrays.items() if name != x_name}
    labels_name = _named(path, others, _LABELS, part)
    alike = [name for name, array in others.items() if array.shape[:1] == arrays[x_name].shape[:1]]
    if labels_name is None and alike:
        raise FileError(f"{path} has no labels for {x_name}, unless {alike[0]} holds them. {_ADVICE}")
    try:
        x = np.atleast_1d(finite_array(arrays[x_name], x_name))
    except InputError as error:
        raise FileError(f"{path}: {error}") from error
    labels = None if labels_name is None else np.atleast_1d(arrays[labels_name])
    if labels is not None and len(labels) != len(x):
        raise FileError(f"{path} has {len(x)} samples in {x_name}, but {len(labels)} in {labels_name}")
    return Dataset(x, labels)


def _named(path: PathLike, arrays: dict[str, NDArray[Any]], words: tuple[str, ...], part: str) -> str | None:
    spellings = {spelling for word in words for spelling in (part + word, word + part)}
    found = [name for name in arrays if re.sub(r"[\s_-]", "", name.lower()) in spellings]
    if len(found) > 1:
        raise FileError(f"{path} has both {found[0]} and {found[1]}: keep only the one to use")
    return found[0] if found else None
