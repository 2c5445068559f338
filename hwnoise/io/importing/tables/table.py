"""What every source of columns hands to the one reader."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hwnoise.io.importing.choosing import Choices
from hwnoise.io.importing.metadata import Metadata, split_unit, words
from hwnoise.io.importing.tables.motion import is_plainly_noise
from hwnoise.io.importing.tables.profiles import GENERAL, Profile, profile_of

MAX_COLUMNS = 100_000
SAMPLE_ROWS = 1000

Block = Mapping[int, NDArray[Any]]
"""Some rows, by column number."""


@dataclass(eq=False)
class Column:
    number: int
    label: str
    kind: Literal["number", "stamp", "text"]
    sample: NDArray[Any]
    """The first rows: floats if it holds numbers, else strings."""
    stated_unit: str = ""
    heading: str = ""
    """What stands over its label and those of its neighbours, as in a merged cell."""

    @cached_property
    def is_noise(self) -> bool:
        return is_plainly_noise(self.sample)

    @cached_property
    def name(self) -> str:
        """In lower case, without its unit."""
        name, unit = split_unit(self.label)
        return words(name) if name or unit == self.label.strip() else ""

    @cached_property
    def unit(self) -> str:
        return self.stated_unit or split_unit(self.label)[1]

    def __str__(self) -> str:
        return repr(self.label[:60]) if self.label else f"column {self.number}"


@dataclass
class RawTable:
    columns: list[Column]
    blocks: Callable[[Sequence[int], Sequence[int]], Iterator[Block]]
    """Reads the first columns as numbers, and the second as strings."""
    rows_expected: int
    metadata: Metadata = field(default_factory=Metadata)
    notes: list[str] = field(default_factory=list)
    profile: Profile = GENERAL
    block_rows: int = 0
    """The length of the blocks that empty lines part it into, if it has no names and they are all alike."""

    @cached_property
    def choices(self) -> Choices:
        return Choices({column.number: column.label for column in self.columns})

    def spelled(self, columns: Sequence[Column]) -> str:
        return self.choices.spelled([column.number for column in columns])


def table_of(vectors: Sequence[tuple[str, NDArray[Any], str]], metadata: Metadata, notes: list[str]) -> RawTable:
    """From the label, the values and the unit of columns that have been parsed already."""
    arrays, columns = [], []
    for number, (label, values, unit) in enumerate(vectors):
        if values.dtype.kind in "mM":
            values, unit = (values - values[0]) / np.timedelta64(1, "s"), "s"
            label = label or "time"
        arrays.append(values)
        if values.dtype.kind in "fiu":
            columns.append(Column(number, label, "number", values[:SAMPLE_ROWS].astype(np.float64), unit))
        else:
            from hwnoise.io.importing.tables.layout import column_of

            columns.append(column_of(number, label, unit, _strings(values[:SAMPLE_ROWS]).tolist(), "."))

    def blocks(numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Block]:
        from hwnoise.io.importing.tables.body import numbers_of

        rows = max(1, (1 << 21) // len(arrays))
        for first in range(0, len(arrays[0]), rows):
            block = {number: arrays[number][first : first + rows] for number in (*numbers, *texts)}
            for number in numbers:
                if block[number].dtype.kind not in "fiub":
                    cells = _strings(block[number]).tolist()
                    block[number] = numbers_of(cells, range(first + 1, first + rows + 1), columns[number], ".", "row")
            yield block | {number: _strings(block[number]) for number in texts}

    return RawTable(columns, blocks, len(arrays[0]), metadata, notes, profile_of([",".join(c.label for c in columns)]))


def _strings(values: NDArray[Any]) -> NDArray[Any]:
    return np.char.strip(values.astype(str)).astype(object)
