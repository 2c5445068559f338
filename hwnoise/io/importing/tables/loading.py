"""Reads the columns that have a role, block by block, into arrays."""

import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.io.importing.options import ReadOptions
from hwnoise.io.importing.tables.cells import DARK_WORDS, number_of
from hwnoise.io.importing.tables.roles import Roles
from hwnoise.io.importing.tables.table import Column, RawTable
from hwnoise.io.importing.tables.times import unit_seconds
from hwnoise.io.importing.units import mark_overloads

_ON_DISK_ABOVE_BYTES = 2 << 30


class _Growing:
    """Rows of floats that grow without a second copy, in a temporary file if they are too many for memory."""

    def __init__(self, rows_expected: int, width: int = 1) -> None:
        self._count, self._file = 0, None
        if 8 * rows_expected * width > _ON_DISK_ABOVE_BYTES:
            self._file, rows_expected = tempfile.TemporaryFile(), 0  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._rows = np.empty((rows_expected + rows_expected // 16, width))

    def __len__(self) -> int:
        return self._count

    @contextmanager
    def more(self, count: int) -> Iterator[FloatArray]:
        """The next rows, to be filled."""
        first = 0 if self._file else self._count
        if first + count > len(self._rows):
            self._rows.resize((first + first // 4 + count, self._rows.shape[1]), refcheck=False)
        yield self._rows[first : first + count]
        self._count += count
        if self._file:
            self._file.write(self._rows[:count].data)

    def add(self, values: NDArray[Any]) -> None:
        with self.more(len(values)) as rows:
            rows[:] = values.reshape(rows.shape)

    def array(self) -> FloatArray:
        shape = (self._count, self._rows.shape[1])
        if self._file:
            self._file.flush()
            return np.memmap(self._file, np.float64, "r", shape=shape)
        self._rows.resize(shape, refcheck=False)
        return self._rows


@dataclass
class Labels:
    """A column of few distinct values, numbered in the order in which they come."""

    column: Column
    codes: _Growing
    names: dict[str, int]

    @classmethod
    def of_numbers(cls, column: Column, values: FloatArray) -> "Labels":
        distinct, codes = np.unique(values, return_inverse=True)
        labels = cls(column, _Growing(len(values)), {})
        labels.codes.add(
            np.array([labels.names.setdefault(f"{one:.15g}", len(labels.names)) for one in distinct])[codes]
        )
        return labels

    def add(self, cells: NDArray[Any]) -> None:
        import pandas as pd

        codes, names = pd.factorize(cells)
        self.codes.add(np.array([self.names.setdefault(label_of(name), len(self.names)) for name in names])[codes])


def label_of(cell: str) -> str:
    """One spelling for 0.5, 0,50 and 5e-1, and for Dark and DARK."""
    number = number_of(cell.strip().replace(",", "."), ".")
    return (
        (cell.strip().lower() if cell.strip().lower() in DARK_WORDS else cell.strip())
        if number is None
        else f"{number:.15g}"
    )


@dataclass
class Loaded:
    readings: FloatArray
    """As (row, channel)."""
    times_s: FloatArray | None
    labels: dict[Column, Labels]
    block_rows: int
    """After how many rows a counter of rows starts again each time, or 0."""


def load(table: RawTable, roles: Roles, options: ReadOptions) -> Loaded:
    if not roles.channels:
        raise InputError("it holds no column of readings")
    stamps = {}
    if stamped := [column for column in roles.times if column.kind != "number"]:
        from hwnoise.io.importing.tables.stamps import Stamps

        stamps = {column: Stamps(column, options.date_order) for column in stamped}
    scale = 1.0
    if roles.times and not stamps:
        scale = unit_seconds(roles.times[0], options.time_unit, table.metadata.time_unit, table.notes)
    labelled = filter(None, [*roles.levels, roles.which, *roles.units])
    labels = {column: Labels(column, _Growing(table.rows_expected), {}) for column in labelled}
    readings = _Growing(table.rows_expected, len(roles.channels))
    clocks = {column: _Growing(table.rows_expected, 1 + (column in stamps)) for column in roles.times}
    counters = [column.number for column in roles.indices[-1:] if column.name in ("", "row", "line", "y")]
    starts: list[int] = []
    # Other index columns are read only so that a row of another sort shows.
    numbers = [column.number for column in (*roles.channels, *roles.indices, *roles.times) if column not in stamps]
    for block in table.blocks(numbers, [column.number for column in (*stamps, *labels)]):
        if not (count := len(block[numbers[0]])):
            continue
        for number in counters:
            starts += (len(readings) + np.flatnonzero(block[number] == roles.indices[-1].sample[0])).tolist()
        with readings.more(count) as rows:
            cells = [block[column.number] for column in roles.channels]
            if len(cells) < 24:
                np.stack(cells, axis=1, out=rows)
            else:  # filling a wide array column by column misses the cache
                rows[:] = np.array(cells).T
            mark_overloads(rows)
        for column, clock in clocks.items():
            if column in stamps:
                clock.add(stamps[column].parts(block[column.number]))
            else:
                with clock.more(count) as rows, np.errstate(over="ignore"):
                    np.multiply(block[column.number], scale, out=rows[:, 0], dtype=np.float64)
        for column, label in labels.items():
            label.add(block[column.number])
    if not len(readings):
        raise InputError("it holds no readings")
    parts = [
        stamps[column].seconds(clock.array(), len(stamps) > 1) if column in stamps else clock.array().ravel()
        for column, clock in clocks.items()
    ]
    lengths = set(np.diff([*starts, len(readings)]).tolist())
    block_rows = lengths.pop() if len(lengths) == 1 < len(starts) < len(readings) else 0
    return Loaded(readings.array(), sum(parts[1:], parts[0]) if parts else None, labels, block_rows)
