"""What a user can settle about files that do not explain themselves."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field, PositiveInt

from hwnoise.core.errors import InputError
from hwnoise.core.settings import Positive, Settings


class RivalsError(InputError):
    """A file holds several sheets, groups or arrays of readings."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(f"{message}. If each is a level, give --variable all")
        self.names = names


def _items(value: Any) -> Any:
    """Lists arrive from the command line as "a,b,c"."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return value if value is None else np.array(value, object, ndmin=1).tolist()


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _sides(value: Any) -> Any:
    return _items(value.lower().replace("x", ",") if isinstance(value, str) else value)


def _separator(value: Any) -> Any:
    words = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
    return words.get(value.lower(), value) if isinstance(value, str) else value


Axis = Annotated[Literal["pattern", "repeat", "channel", "row", "column"], BeforeValidator(_lowered)]


class ReadOptions(Settings):
    """None leaves a choice to the reader. A column is given by its name, or by its number counted from 0."""

    among_others: ClassVar[bool] = False
    is_dark: ClassVar[bool] = False
    is_matrix: ClassVar[bool] = False

    channels: Annotated[Annotated[tuple[int | str, ...], Field(min_length=1)] | None, BeforeValidator(_items)] = None
    time: int | str | None = None
    """The column of times, or "none"."""
    time_unit: str | None = None
    interval_s: Positive | None = None
    level: int | str | None = None
    """The column that tells the patterns apart, "columns" if each column is a level, or "none"."""
    drive: Annotated[tuple[float, ...] | None, BeforeValidator(_items)] = None
    """Each pattern's drive, in 0..1."""
    dark: Any = None
    """Readings with the light off, as any source that can be read."""
    dark_level: str | float | None = None
    """The value of the level column in the rows that are dark."""
    variable: str | None = None
    """The array, group or sheet to read, or "all" if each is a level."""
    axes: Annotated[tuple[Axis, ...] | None, BeforeValidator(_items)] = None
    separator: Annotated[Annotated[str, Field(pattern=r"^[\t -/:-@|]$")] | None, BeforeValidator(_separator)] = None
    decimal: Literal[".", ","] | None = None
    first_line: PositiveInt | None = None
    """The first line of readings, counted from 1."""
    encoding: str | None = None
    date_order: Annotated[Literal["dmy", "mdy"] | None, BeforeValidator(_lowered)] = None
    units: str | None = None
    bandwidth_hz: Positive | None = None
    integration_s: Positive | None = None
    simultaneous: bool | None = None
    grid: Annotated[tuple[PositiveInt, ...] | None, BeforeValidator(_sides)] = None

    @property
    def has_no_levels(self) -> bool:
        return self.level is not None and str(self.level).lower() == "none"

    @property
    def each_column_is_a_level(self) -> bool:
        return str(self.level).lower() == "columns"


class LevelOptions(ReadOptions):
    """For one of several files, which may hold the frames of one level as well as patterns of its own."""

    among_others = True


class MatrixOptions(ReadOptions):
    """For plain numbers, such as weights, in which a column may be constant or rise and still be wanted."""

    is_matrix = True


class DarkOptions(LevelOptions):
    is_dark = True
