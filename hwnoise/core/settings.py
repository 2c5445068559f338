"""The base of all configuration: frozen, keyword-only, checked when built, and failing with `InputError`."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, ValidationError

from hwnoise.core.arrays import FloatArray, IntArray, finite_array, real_array
from hwnoise.core.errors import InputError


def _frozen_floats(values: Any) -> FloatArray:
    array = finite_array(values, "the value").astype(np.float64)
    array.flags.writeable = False
    return array


def _frozen_integers(values: Any) -> IntArray:
    array = real_array(values, "the value", ["channel"])
    if array.dtype.kind not in "iu":
        raise InputError("the value must hold whole numbers")
    array = array.astype(np.int64)
    array.flags.writeable = False
    return array


_as_lists = PlainSerializer(lambda array: array.tolist())
Floats = Annotated[FloatArray, PlainValidator(_frozen_floats), _as_lists]
Integers = Annotated[IntArray, PlainValidator(_frozen_integers), _as_lists]
NonNegative = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise InputError("; ".join(self._describe(detail) for detail in error.errors()[:5])) from None

    @classmethod
    def _describe(cls, detail: Mapping[str, Any]) -> str:
        where = ".".join(map(str, detail["loc"]))
        match detail["type"]:
            case "extra_forbidden":
                close = [name for name in cls.model_fields if name.startswith(f"{where.lower()}_")]
                close = close or difflib.get_close_matches(where.lower(), cls.model_fields, n=1)
                hint = (
                    f"did you mean {' or '.join(map(repr, close))}?"
                    if close
                    else f"the keys are {', '.join(cls.model_fields)}"
                )
                return f"unknown key {where!r}: {hint}"
            case "missing":
                return f"{where} is missing, and has no default"
            case "value_error":
                return f"{where}: {detail['ctx']['error']}".removeprefix(": ")
        return f"{where} = {detail['input']!r:.60}: {detail['msg'].removeprefix('Input ')}"

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some fields changed."""
        return type(self)(**{**dict(self), **changes})

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.model_dump() == other.model_dump()

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def __repr_args__(self) -> list[tuple[str, Any]]:
        fields = type(self).model_fields
        return [
            (name, value)
            for name, value in self
            if isinstance(value, np.ndarray) or value != fields[name].get_default(call_default_factory=True)
        ]
