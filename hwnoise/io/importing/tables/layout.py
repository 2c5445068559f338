"""Finds the table among the first rows of a file: where its readings start, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, takewhile

import numpy as np

from hwnoise.core.errors import InputError
from hwnoise.io.importing.metadata import Metadata, bracketed, metadata_of, split_unit
from hwnoise.io.importing.tables.cells import DARK_WORDS, CellKind, are_plain, is_comment, kind_of, kinds_of, number_of
from hwnoise.io.importing.tables.table import MAX_COLUMNS, Column
from hwnoise.io.importing.units import is_unit, seconds_in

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
    if kind is CellKind.NEAR_NUMBER and len(cells) > 3 and len(set(cells)) == 1:  # a mode, such as "2W"
        kind = CellKind.TEXT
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

    def is_axis(self, index: int) -> bool:
        """Whether the row holds the pixels' numbers or wavelengths, which rise smoothly, as those below do not."""

        def is_smooth(row: Row) -> bool:
            values = np.array([number_of(cell.replace(",", "."), ".") for cell in row[first : self.width]], float)
            with np.errstate(all="ignore"):
                steps = np.diff(values)
                return bool(steps.size > 2 and (np.abs(steps[1:] / steps[:-1] - 1) < 0.2).all())

        kinds = self.kinds[index][: self.width]
        first = kinds.index(CellKind.NUMBER) if CellKind.NUMBER in kinds else len(kinds)
        if first == 0 and len(kinds) > 8 and self.rows[index][0] in ("0", "0.0") and not is_smooth(self.rows[index]):
            first = 1  # the corner of an array
        below = [self.rows[i] for i in self.voters[-2:] if i > index]
        wide = len(kinds) - first >= (4 if first else 8)
        if not (wide and below and is_smooth(self.rows[index])):
            return False
        return any(self.usual[column] in _VALUES and kinds[column] in _BLANKS for column in range(first)) or not any(
            map(is_smooth, below)
        )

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
    if shape.is_axis(start):
        return start + 1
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
    return not shape.is_numbering(index) and not shape.is_axis(index) and (damaged or headed or repeated or led)


def _header(shape: _Shape, above: Sequence[Row]) -> tuple[Row, Row, Row]:
    """The row of names, the row of units, and the row over the names; any may be empty."""
    filled = [index for index, row in enumerate(above) if any(row)][-4:]
    rows = [_uncommented(above[index]) for index in filled]
    if len(rows) > 1 and shape.is_axis(filled[-1]) and len(rows[-2]) >= shape.width and all(rows[-2][: shape.width]):
        rows.pop()  # the pixels have names too
    names, units = _names_and_units(shape, rows[-2:])
    over = rows[-3 if units else -2] if names and len(rows) > 1 + bool(units) else []
    return names, units, over


def _uncommented(row: Row) -> Row:
    marked = row[1:] if all(cell.startswith("%") for cell in row) else []
    return [row[0].lstrip("#%/! ") or row[0], *([cell[1:] for cell in marked] or row[1:])]


def _headings(over: Row, names: Row) -> Row:
    """A merged cell shows as its text and then empty cells. A title does too, but is alone in the first column."""
    if not any(over[1:]) or len(over) < len(names) or (all(over) and len(set(over)) == len(over)):
        return []
    if kind_of(over[1]) is CellKind.NUMBER and not any(over[2:]):  # a setting
        return []
    filled: Iterator[str] = accumulate(over, lambda left, cell: cell or left)
    return list(filled)


def _names_and_units(shape: _Shape, rows: Sequence[Row]) -> tuple[Row, Row]:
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
    if not any("," in cell for cell in cells):
        return "."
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
    names, units, over = _header(shape, above)
    headings = _headings(over, names)
    kept = [i for i in shape.filled if i >= first and shape.count(i)[0] and shape.count(i)[0] >= shape.count(i)[1]]
    data = [rows[index] for index in kept if index >= shape.voters[0] or not shape.keyed(index)]
    data = data or [rows[index] for index in shape.voters]
    decimal = decimal or _decimal([cell for row in data[:200] for cell in row], separator)
    columns, unused = [], []
    reach = max(shape.width, min(len(names), max(len(rows[index]) for index in shape.voters)))
    check_filled(data, reach)
    for number in range(reach):
        label, unit, heading = (row[number] if number < len(row) else "" for row in (names, units, headings))
        if heading and label in ("", heading) and over[number]:  # merged downwards
            label, heading = heading, ""
        elif (
            heading and not split_unit(label)[1] and not seconds_in(bracketed(heading)) and is_unit(bracketed(heading))
        ):
            unit = unit or bracketed(heading)
        cells = [row[number] if number < len(row) else "" for row in data]
        present = any(rows[index][number:][:1] not in ([], [""]) for index in shape.voters)
        if present or (label and number < shape.width):
            columns.append(column_of(number, label, unit, cells, decimal))
            columns[-1].heading = heading
        else:
            unused.append(number)
    metadata = metadata_of(_entries(above, names, rows[first:], unused))
    if len(metadata.units) > 1 and len(metadata.units) >= shape.valued[-1]:
        for column in columns:  # a row of units among the settings, lined up with the columns
            if column.number and not column.unit and column.number <= len(metadata.units):
                column.stated_unit = metadata.units[column.number - 1]
    return TableLayout(first, columns, shape.width, separator, decimal, above, names, metadata)
