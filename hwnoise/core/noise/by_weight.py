"""Settings that may depend on the weight that a cell holds."""

from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from hwnoise.core.arrays import FloatArray, finite_array
from hwnoise.core.errors import InputError

_POINTS = 257  # at which a function is tabulated: enough for the logarithms and roots of published models


def _checked(value: Any) -> float | tuple[float, ...]:
    if callable(value):
        value = [value(weight) for weight in np.linspace(0, 1, _POINTS)]
    table = finite_array(value, "the value").astype(np.float64)
    if table.ndim > 1:
        raise InputError(f"give one number, a function of the weight, or a list, not the shape {table.shape}")
    return float(table.item()) if table.size == 1 else tuple(table.tolist())


def _checked_size(value: Any) -> float | tuple[float, ...]:
    if np.min(table := _checked(value)) < 0:
        raise InputError(f"it cannot be negative, but is {np.min(table):g}")
    return table


_as_it_is = PlainSerializer(lambda value: value)
ByWeight = Annotated[float | tuple[float, ...], PlainValidator(_checked), _as_it_is]
"""One number; or its values at evenly spaced sizes of the weight, from 0 to 1. A function becomes such a list."""
SizeByWeight = Annotated[float | tuple[float, ...], PlainValidator(_checked_size), _as_it_is]
"""`ByWeight`, and not negative."""


def at_weight(setting: ByWeight, weights: FloatArray) -> Any:
    """The setting for each of these weights, or one number for all."""
    if not isinstance(setting, tuple):
        return setting
    table = np.array(setting, weights.dtype)
    place = np.minimum(np.abs(weights), 1) * (len(table) - 1)
    left = np.minimum(place.astype(np.intp), len(table) - 2)
    return table[left] + (place - left.astype(place.dtype)) * np.diff(table)[left]


def times(setting: ByWeight, factor: float) -> ByWeight:
    return tuple(factor * value for value in setting) if isinstance(setting, tuple) else factor * setting


def rms(setting: ByWeight) -> float:
    """Over all weights."""
    return float(np.sqrt(np.mean(np.square(setting))))
