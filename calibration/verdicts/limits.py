"""What a device must meet, from a TOML file or a dictionary."""

import difflib
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Self

from pydantic import StrictFloat, model_validator

from hwnoise.core.errors import InputError
from hwnoise.core.provenance import Conditions
from hwnoise.core.settings import Settings
from hwnoise.io.atomic import PathLike
from hwnoise.io.native.versions import require_version
from hwnoise.io.toml_files import Document

PROBLEM_CODES = (
    *("dead_channel", "drift", "hum", "missing", "no_dark", "not_identifiable", "not_repeatable", "not_settled"),
    *("outliers", "poor_fit", "quantization", "saturation", "weak_data"),
    *("function_misses", "matrix_device", "response_misses"),
)
_FORMAT_VERSION = 1
_GROUPS = ("limits", "max", "min")
_SYNONYMS = {"maximum": "max", "minimum": "min", "high": "max", "low": "min", "unit": "units"}


class Bound(Settings):
    min: StrictFloat | None = None
    max: StrictFloat | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        ends = [end for end in (self.min, self.max) if end is not None]
        if not ends or min(ends) < 0 or ends[0] > ends[-1]:
            raise InputError("a limit needs a max, a min or both, with 0 ≤ min ≤ max")
        return self

    def __str__(self) -> str:
        if self.min is None or self.max is None:
            return f"at most {self.max:g}" if self.min is None else f"at least {self.min:g}"
        return f"{self.min:g} to {self.max:g}"


@dataclass(frozen=True)
class Limits:
    terms: dict[str, Bound]
    forbid: tuple[str, ...]
    conditions: Conditions


def limits_of(source: Mapping[str, Any] | PathLike, terms: Collection[str]) -> Limits:
    if isinstance(source, Mapping):
        return _parsed(source, terms, lambda _: nullcontext())
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"limits must be a dictionary or the path of a TOML file, not {type(source).__name__}")
    document = Document(source, "limits file")
    require_version(source, "limits file", document.tables.pop("format_version", 1), _FORMAT_VERSION)
    return _parsed(document.tables, terms, document.blaming)


def _key(key: object) -> str:
    name = re.sub(r"[-\s]+", "_", str(key).strip().lower())
    return _SYNONYMS.get(name, name)


def _entries(tables: Mapping[str, Any], group: str = "") -> Iterator[tuple[str, str, Any]]:
    """Each key with its value, and the table in which it stands."""
    for key, value in tables.items():
        if not group and _key(key) in _GROUPS and isinstance(value, Mapping):
            yield from _entries(value, str(key))
        else:
            yield group, _key(key), value


def _parsed(
    tables: Mapping[str, Any], terms: Collection[str], blaming: Callable[[str], AbstractContextManager[None]]
) -> Limits:
    ends: dict[str, dict[str, Any]] = {}
    limits, forbid, conditions = {}, [], Conditions()
    for group, key, value in _entries(tables):
        with blaming(group):
            if key in Conditions.model_fields:
                conditions = conditions.replace(**{key: value})
            elif key == "forbid":
                codes = value if isinstance(value, list | tuple) else [value]
                forbid += [_known(_key(code), (*PROBLEM_CODES, "all"), "forbid: ") for code in codes]
            else:
                known = ends.setdefault(_known(key, (*terms, "forbid", *Conditions.model_fields)), {})
                try:
                    given = _ends(value, _key(group))
                    if twice := sorted(known.keys() & given.keys()):
                        raise InputError(f"its {twice[0]} is given twice")
                    known |= given
                    limits[key] = Bound(**known)
                except InputError as error:
                    raise InputError(f"{key}: {error}") from None
    with blaming(""):
        if not limits and not forbid:
            raise InputError("no limit is set: write one such as `additive = 1e-4`")
    return Limits(limits, PROBLEM_CODES if "all" in forbid else tuple(dict.fromkeys(forbid)), conditions)


def _ends(value: Any, group: str) -> dict[str, Any]:
    if isinstance(value, Mapping):
        if len(ends := {_key(key): end for key, end in value.items()}) < len(value):
            raise InputError("one end is given twice")
        return ends
    if isinstance(value, list | tuple) and len(value) == 2:
        return {"min": value[0], "max": value[1]}
    return {"min" if group == "min" else "max": value}


def _known(name: str, names: Collection[str], where: str = "") -> str:
    if name not in names:
        close = difflib.get_close_matches(name, names, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(names)}"
        raise InputError(f"{where}{name[:60]!r} is unknown: {hint}")
    return name
