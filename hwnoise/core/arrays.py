"""Array types, and the checks that public functions run on their arguments."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnoise.core.errors import InputError

FloatArray: TypeAlias = NDArray[np.floating[Any]]
IntArray: TypeAlias = NDArray[np.integer[Any]]
BoolArray: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = "int | Sequence[int] | np.random.SeedSequence | np.random.Generator | None"


def real_array(values: ArrayLike, name: str, axes: Sequence[str] | None = None) -> NDArray[Any]:
    """`values` as a non-empty array of real numbers with the given axes, in its own type and without a copy.

    Masked values become NaN.
    """
    if type(values) is not np.ndarray and isinstance(values, np.ma.MaskedArray) and values.mask.any():
        values = np.where(values.mask, np.nan, values)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} is ragged: its rows must have equal lengths") from error
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    if axes is not None and array.ndim != len(axes):
        raise InputError(f"{name} must have the shape ({', '.join(axes)}), not {array.shape}")
    if array.size == 0:
        raise InputError(f"{name} is empty: its shape is {array.shape}")
    return array


def float_array(values: ArrayLike, name: str, axes: Sequence[str] | None = None) -> FloatArray:
    """Like `real_array`, but float32 if it was so, else float64."""
    array = real_array(values, name, axes)
    return array if array.dtype == np.float32 else array.astype(np.float64, copy=False)


def finite_array(values: ArrayLike, name: str, axes: Sequence[str] | None = None) -> FloatArray:
    array = float_array(values, name, axes)
    if not (np.isfinite(array.min()) and np.isfinite(array.max())):
        index = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise InputError(f"{name} holds {'NaN' if np.isnan(array[index]) else 'infinity'} at index {index}")
    return array


def whole_number(value: int, name: str, least: int = 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}") from None
    if number < least:
        raise InputError(f"{name} must be at least {least}, not {number}")
    return number


def generator(rng: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise InputError(f"rng must be a non-negative integer, a numpy Generator or None, not {rng!r}") from error
