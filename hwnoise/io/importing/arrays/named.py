"""What every source of arrays hands to the one reader."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.errors import InputError
from hwnoise.io.importing.metadata import listed, metadata_of, split_unit, words
from hwnoise.io.native.npz import MAX_BYTES

SLASH = "\u2215"  # stands for a / within a name
_TIME = re.compile(r"t|times?( ?stamps?)?|elapsed( time)?")


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    """With / between groups, and (n) for an element of a MATLAB cell or struct array."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], NDArray[Any]]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    dimensions: Sequence[str] = ()
    is_coordinate: bool = False

    @classmethod
    def holding(cls, name: str, array: NDArray[Any], **more: Any) -> "Variable":
        return cls(name, array.shape, array.dtype, lambda: array, **more)

    @property
    def leaf(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_vector(self) -> bool:
        return len(self.shape) <= 2 and self.size == max(self.shape, default=1)

    @property
    def unit(self) -> str:
        return next(iter(metadata_of(entries_of(self.attributes)).units), "")


def check_bytes(count: int, what: str) -> None:
    if count > MAX_BYTES:
        raise InputError(f"{what} unpacks to more than the limit of {MAX_BYTES >> 30} GiB")


def text_of(value: Any) -> str:
    item = np.asarray(value).ravel().tolist()[0]
    return (item.decode(errors="replace") if isinstance(item, bytes) else str(item)).strip()


def entries_of(attributes: Mapping[str, Any]) -> list[list[str]]:
    plain = (str, bytes, int, float, np.generic, np.ndarray)
    return [
        [str(key), text_of(value)]
        for key, value in attributes.items()
        if isinstance(value, plain) and np.size(value) == 1
    ]


def is_time(variable: Variable) -> bool:
    named = _TIME.fullmatch(words(split_unit(variable.leaf)[0]))
    return variable.is_vector and variable.size > 1 and bool(named or variable.dtype.kind in "mM")


def listed_shapes(variables: Sequence[Variable]) -> str:
    return listed([f"{one.name[:60]} ({'×'.join(map(str, one.shape))})" for one in variables])
