"""Finds the table among the first rows of a file: where its readings start, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile

import numpy as np

from hwnoise.core.errors import InputError
from hwnoise.io.importing.metadata import Metadata, metadata_of
from hwnoise.io.importing.tables.cells import DARK_WORDS, CellKind, are_plain, is_comment, kind_of, kinds_of, number_of
from hwnoise.io.importing.tables.table import MAX_COLUMNS, Column
from hwnoise.io.importing.units import is_unit

Row = list[str]
_VALUES = (CellKind.NUMBER, CellKind.STAMP, CellKind.NEAR_NUMBER)
_BLANKS = (CellKind.EMPTY, CellKind.MISSING)


@dataclass
class TableLayout:
    first_row: int
    columns: list[Column]
    width: int
    """The usual number of cells in a row of readings."""
    separator: str
    decimal: str
    above: list[Row]
    names: Row
    metadata: Metadata


def column_of(number: int, label: str, unit: str, cells: Sequence[str], decimal: str) -> Column:
    if decimal == "." and are_plain(cells):
        return Column(number, label, "number", np.array(cells, float), unit)
    marks_dark = any(cell.lower() in DARK_WORDS for cell in set(cells))
    kind = CellKind.TEXT if marks_dark else _usual([kind_of(cell) for cell in cells[:100]])
    if kind in (CellKind.TEXT, CellKind.STAMP):
        return Column(number, label, "text" if kind is CellKind.TEXT else "stamp", np.array(cells, object), unit)
    return Column(number, label, "number", np.array([number_of(cell, decimal) for cell in cells], float), unit)


def check_filled(rows: Sequence[Row], width: int) -> None:
    """Short rows are filled up with missing cells, which must not multiply the size of the file."""
    if len(rows) * width > 20 * sum(map(len, rows)) + 100_000:
        raise InputError(f"its rows have very unequal lengths: some have {width:,} cells, and most far fewer")


def _usual(kinds: Sequence[CellKind]) -> CellKind:
    """A column that is a quarter numbers is one of numbers: its text is then reported, not passed over."""
    if 4 * kinds.count(CellKind.NUMBER) >= len(kinds) > 0:
        return CellKind.NUMBER
    counts = Counter(kind for kind in kinds if kind not in _BLANKS)
    if not counts:
        return CellKind.EMPTY
    return CellKind.NUMBER if 4 * counts[CellKind.NUMBER] >= counts.total() else counts.most_common(1)[0][0]


class _Shape:
    """The kind of each cell, and of each column where the readings are densest."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self._counts: dict[int, tuple[int, int]] = {}
        self.kinds = [[CellKind.TEXT] if is_comment(row) else kinds_of(row) for row in rows]
        self.filled = [index for index, row in enumerate(rows) if any(row)]
        runs = [list(run) for valued, run in groupby(self.filled, self._has_value) if valued]
        if not runs:
            raise InputError("it holds no table of numbers")
        # Settings start with their name; readings seldom do.
        run = max(reversed(runs), key=lambda run: sum(1 if self.keyed(index) else 4 for index in run))
        plain = [index for index in run if not self.keyed(index)]
        self.leads_with_text = 4 * len(plain) < len(run)
        self.voters = run[len(run) // 2 :] if self.leads_with_text else plain
        self.width = Counter(len(rows[index]) for index in reversed(self.voters)).most_common(1)[0][0]
        self.usual = [_usual([self.kind(i, column) for i in self.voters[-100:]]) for column in range(self.width)]
        self.valued = [column for column, kind in enumerate(self.usual) if kind in _VALUES]
        if not self.valued:
            raise InputError("it holds no column of numbers")

    def kind(self, index: int, column: int) -> CellKind:
        return self.kinds[index][column] if column < len(self.kinds[index]) else CellKind.EMPTY

    def _has_value(self, index: int) -> bool:
        return any(kind in _VALUES for kind in self.kinds[index])

    def keyed(self, index: int) -> bool:
        return next((kind for kind in self.kinds[index] if kind is not CellKind.EMPTY), None) is CellKind.TEXT

    def count(self, index: int) -> tuple[int, int]:
        """How many of the columns of values hold one in this row, and how many hold something else."""
        if self.kinds[index].count(CellKind.NUMBER) == len(self.kinds[index]) >= self.width:
            return len(self.valued), 0
        if index not in self._counts:
            pairs = [(self.kind(index, column), self.usual[column]) for column in self.valued]
            fitting = sum(kind in (usual, CellKind.NUMBER, CellKind.MISSING) for kind, usual in pairs)
            self._counts[index] = fitting, sum(kind is not CellKind.EMPTY for kind, _ in pairs) - fitting
        return self._counts[index]

    def fits(self, index: int) -> bool:
        values, others = self.count(index)
        return values > 0 and not others and len(self.rows[index]) >= min(self.width, 2)

    def is_header(self, index: int) -> bool:
        return 2 * self.count(index)[1] > len(self.valued) or is_comment(self.rows[index])

    def is_numbering(self, index: int) -> bool:
        """Whether the row is 0, 1, 2 …: the names that pandas gives to the columns of an array."""
        cells = [
            cell for cell, kind in zip(self.rows[index], self.kinds[index], strict=False) if kind is CellKind.NUMBER
        ]
        if not cells or not any(cells == [str(n) for n in range(start, start + len(cells))] for start in (0, 1)):
            return False
        below = [self.rows[i][self.valued[-1] :][:1] for i in self.voters if i > index]
        whole = any(cell.lstrip("+-").isdigit() for row in below for cell in row)
        return bool(below) and (
            len(cells) > 2 or not self.rows[index][0] or (cells == ["0", "1"][: len(self.valued)] and not whole)
        )


def _first_row(shape: _Shape) -> int:
    fitting = [index for index in shape.filled if shape.fits(index)]
    start = next((i for i in fitting if shape.leads_with_text or not shape.keyed(i)), shape.voters[0])
    early = [index for index in shape.filled if index < shape.voters[0]]
    above = [index for index in early if index < start]
    # Numbers over the header are settings, unless they stand under a header of their own.
    settings = shape.leads_with_text or (len(shape.valued) > 1 and not (above and shape.is_header(above[-1])))
    headers = [i for i in early if i > start and shape.count(i)[1] == len(shape.valued) and len(shape.rows[i]) > 1]
    if settings and headers and sum(index < headers[0] for index in fitting) < (50 if shape.leads_with_text else 4):
        start = next((index for index in fitting if index > headers[0]), start)
    above = [index for index in reversed(shape.filled) if index < start]
    if shape.is_numbering(start) and not (above and shape.count(above[0])[1] == len(shape.valued) > 1):
        return start + 1
    return min([start, *takewhile(lambda index: _is_reading(shape, index), above)])


def _is_reading(shape: _Shape, index: int) -> bool:
    """For a row just over the readings. A damaged one counts too, so that it is reported and not taken for names."""
    row, (values, others) = shape.rows[index], shape.count(index)
    if is_comment(row) or len(row) < shape.width:
        return False
    if not others:
        return values == len(shape.valued)
    if not values:
        alone = len(shape.valued) == 1 and re.search(r"\d[.,\uff0e]\d+\W?$", row[shape.valued[0]])
        return bool(alone) and index > 0 and shape.count(index - 1) == (0, 1)
    odd = [row[column] for column in shape.valued if shape.kind(index, column) in (CellKind.TEXT, CellKind.NEAR_NUMBER)]
    repeated = any(other[:1] == row[:1] for other in shape.rows[max(index - 1, 0) : index + 2] if other is not row)
    damaged = (
        all(re.search(r"(?<![\w(])\d[\d.,]*$|^\d", cell) for cell in odd) and shape.kind(index, 0) is CellKind.TEXT
    )
    headed = index > 0 and shape.count(index - 1) == (0, len(shape.valued)) and values > others
    led = shape.kind(index, 0) in _VALUES[:2] and row[0].lower() not in DARK_WORDS
    return not shape.is_numbering(index) and (damaged or headed or repeated or led)


def _header(shape: _Shape, above: Sequence[Row]) -> tuple[Row, Row]:
    """The row of names and the row of units; either may be empty."""
    rows = [[row[0].lstrip("#%/! ") or row[0], *row[1:]] for row in above if any(row)][-2:]

    def named(row: Row) -> list[str]:
        return [row[column] for column in shape.valued if column < len(row) and row[column]]

    def spans(row: Row) -> bool:
        return len(row) > shape.valued[-1] and 2 * len(named(row)) > len(shape.valued) - (not row[0])

    if len(rows) == 2 and spans(rows[0]) and (units := named(rows[1])):
        known = [is_unit(unit) or (unit[0] in "([" and unit[-1] in ")]") for unit in units]
        if 2 * sum(known) > len(units) and units[:2] != ["A", "B"]:
            return rows[0], [unit.strip("()[] ") for unit in rows[1]]
    if rows and len(rows[-1]) == shape.width - 1 > 1 and all(rows[-1]):
        first = [shape.rows[index][0] for index in shape.voters]
        if all(cell.isdigit() for cell in first) and len(set(first)) == len(first):
            return ["", *rows[-1]], []  # R names no column of row numbers
    if (
        rows
        and len(rows[-1]) == 2
        and rows[-1][0]
        and not re.fullmatch(r"\d", value := rows[-1][1])
        and kind_of(value) in _VALUES[:2]
    ):
        return [], []  # a setting and its value
    return (rows[-1] if rows and spans(rows[-1]) else []), []


def _decimal(cells: Sequence[str], separator: str) -> str:
    numbers = [cell for cell in cells if kind_of(cell) is CellKind.NUMBER]
    commas = [cell for cell in numbers if "," in cell]
    if len(commas) <= sum("." in cell for cell in numbers):
        return "."
    if separator != ";" and all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
        raise InputError(
            f"the comma in {commas[0]!r} may mark decimals or thousands: "
            "give --decimal , for decimals, or save the file without marks for thousands"
        )
    return ","


def _entries(above: Sequence[Row], names: Row, data: Sequence[Row], unused: Sequence[int]) -> Iterator[Row]:
    """Keys with their values, from over the table, from its header, and from beside it."""
    for row in above:
        if row is not names and any(row):
            yield row
            for cell in row[:20]:
                if len(pair := re.split(r"\s*[:=]\s*", cell[:200], maxsplit=1)) == 2:
                    yield [pair[0].lstrip("#%/! "), pair[1]]
    below = next((row for row in reversed(above) if any(row)), [])
    yield from ([names[c], below[c]] for c in range(min(len(names), len(below))) if names[c] != below[c])
    for row in data[:50]:
        yield from (row[column : column + 2] for column in unused[:50] if column + 1 in unused[:51] and row[column:])


def find_layout(rows: Sequence[Row], first_row: int | None, decimal: str | None, separator: str = "") -> TableLayout:
    if max(map(len, rows), default=0) > MAX_COLUMNS:
        raise InputError(f"it has more than the limit of {MAX_COLUMNS:,} columns: save it as .npy")
    rows = [["" if cell == "-" else cell for cell in row] for row in rows]  # as in a row of units
    shape = _Shape([[] for _ in rows[:first_row]] + list(rows[first_row:]) if first_row else rows)
    first = _first_row(shape) if first_row is None else first_row
    above = list(rows[:first])
    names, units = _header(shape, above)
    kept = [i for i in shape.filled if i >= first and shape.count(i)[0] and shape.count(i)[0] >= shape.count(i)[1]]
    data = [rows[index] for index in kept if index >= shape.voters[0] or not shape.keyed(index)]
    data = data or [rows[index] for index in shape.voters]
    decimal = decimal or _decimal([cell for row in data[:200] for cell in row], separator)
    columns, unused = [], []
    reach = max(shape.width, min(len(names), max(len(rows[index]) for index in shape.voters)))
    check_filled(data, reach)
    for number in range(reach):
        label, unit = (row[number] if number < len(row) else "" for row in (names, units))
        cells = [row[number] if number < len(row) else "" for row in data]
        present = any(rows[index][number:][:1] not in ([], [""]) for index in shape.voters)
        if present or (label and number < shape.width):
            columns.append(column_of(number, label, unit, cells, decimal))
        else:
            unused.append(number)
    metadata = metadata_of(_entries(above, names, rows[first:], unused))
    if len(metadata.units) > 1 and len(metadata.units) >= shape.valued[-1]:
        for column in columns:  # a row of units among the settings, lined up with the columns
            if column.number and not column.unit and column.number <= len(metadata.units):
                column.stated_unit = metadata.units[column.number - 1]
    return TableLayout(first, columns, shape.width, separator, decimal, above, names, metadata)
