"""Reads rows one by one: the careful way, for sheets and for the odd stretches of a text file."""

import re
from collections.abc import Sequence

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.io.importing.tables.cells import CellKind, are_plain, is_comment, kind_of, number_of
from hwnoise.io.importing.tables.layout import Row, TableLayout, check_filled
from hwnoise.io.importing.tables.table import Block, Column

_SUMMARY = re.compile(r"(?i:mean|average|avg|median|sum|total|st\.? ?dev\w*|std|variance):?")


def numbers_of(cells: Sequence[str], places: Sequence[int], column: Column, decimal: str, word: str) -> FloatArray:
    if decimal == "." and are_plain(cells):
        return np.array(cells, np.float64)
    numbers = [number_of(cell, decimal) for cell in cells]
    if None in numbers:
        index = numbers.index(None)
        cell = cells[index]
        if kind_of(cell) is CellKind.NUMBER and cell[-1].isdigit():
            way_out = f"the other numbers have {decimal!r} as their decimal mark (--decimal)"
        elif kind_of(cell) is CellKind.NEAR_NUMBER:
            way_out = "save plain numbers, with no unit, brackets or marks for thousands"
        else:
            way_out = "correct it, choose other --channels, or start below it with --first-line"
        raise InputError(f"{word} {places[index]}: {cell[:60]!r} in {column} is not a number: {way_out}")
    return np.array(numbers, np.float64)


class RowReader:
    """Passes over empty rows, comments, repeats of the header and a footer. Anything else must be readings."""

    def __init__(self, layout: TableLayout, numbers: Sequence[int], texts: Sequence[int], notes: list[str]) -> None:
        self.layout, self.numbers, self.texts, self._notes = layout, numbers, texts, notes
        self._word = "line" if layout.separator else "row"
        self._columns = {column.number: column for column in layout.columns}
        self._read = {*numbers, *texts}
        self._width = max(layout.width, layout.columns[-1].number + 1)
        self._after_numbers = max(column.number for column in layout.columns if column.kind != "text") + 1
        self._keys = {row[0] for row in layout.above if row and kind_of(row[0]) is CellKind.TEXT}
        self._usual_texts = {column.sample[0] for column in layout.columns if column.kind == "text"}
        self._footer: tuple[int, Row] | None = None
        self._repeated = False

    def block(self, rows: Sequence[tuple[int, Row]], unfinished: bool = False) -> Block:
        """`unfinished` says that the last line has no end: a logger that was stopped may have left half a number."""
        last = rows[-1][1] if unfinished and rows else []
        if any(last) and len(last) < self.layout.width and kind_of(last[0]) is not CellKind.TEXT:
            self._notes.append("The last line is cut short, and was left out.")
            rows = rows[:-1]
        places, kept = [], []
        for place, row in rows:
            if self._holds_readings(place, row):
                self.readings_follow()
                if self.layout.separator == " " and len(row) < self._after_numbers:
                    raise InputError(f"line {place} lacks a cell, and spaces do not show which: write NaN in its place")
                places.append(place)
                kept.append(row)
        check_filled(kept, self._width)
        kept = [row + [""] * (self._width - len(row)) for row in kept]
        block = {number: np.array([row[number] for row in kept], object) for number in self.texts}
        for number in self.numbers:
            cells = [row[number] for row in kept]
            block[number] = numbers_of(cells, places, self._columns[number], self.layout.decimal, self._word)
        return block

    def aside_starts(self) -> str:
        """A pattern for the start of each row that may be passed over though its other cells are numbers."""
        return "|".join(["[#%!]|//", _SUMMARY.pattern, *map(re.escape, sorted(self._keys))])

    def readings_follow(self) -> None:
        if self._footer:
            place, row = self._footer
            raise InputError(
                f"{self._word} {place}: {' '.join(row).strip()[:60]!r} is not a number, but stands among the readings: "
                "remove it, or start below it with --first-line"
            )

    def finish(self) -> None:
        if self._repeated:
            self._notes.append("The header comes again further down; the readings under it were read on.")
        if self._footer:
            self._notes.append(f"The text from {self._word} {self._footer[0]} on is a footer, and was left out.")

    def _holds_readings(self, place: int, row: Row) -> bool:
        if not any(row) or (row[0] and not row[0][0].isdigit() and self._is_aside(place, row)):
            return False
        if _SUMMARY.fullmatch(start := next(filter(None, row))) and start not in self._usual_texts:
            self._footer = self._footer or (place, row)
            return False
        cells = [cell for number, cell in enumerate(row) if cell and number in self._read]
        if row == self.layout.names:
            return False
        if self.numbers and not any(kind_of(cell) is not CellKind.TEXT for cell in cells):
            if cells:
                self._footer = self._footer or (place, row)
            return False
        if any(row[self._width :]) and CellKind.NUMBER in map(kind_of, row[self._after_numbers :]):
            raise InputError(
                f"{self._word} {place} has {len(row)} cells, but the table has {self._width} columns: "
                "look for a stray separator or a decimal comma"
            )
        return True

    def _is_aside(self, place: int, row: Row) -> bool:
        """For a row that may start with text."""
        if is_comment(row):
            return True
        first = self._columns.get(0)
        unexpected = first is None or first.kind != "text"
        if row[0] in self._keys and (unexpected or row in self.layout.above):
            if row[0] in self.layout.names[:1] and row not in self.layout.above:
                raise InputError(f"{self._word} {place} starts a table with other columns: save it as its own file")
            self._repeated = True
            return True
        footer = first and unexpected and kind_of(row[0]) is CellKind.TEXT and not re.search(r"\d", row[0])
        if footer and (self._footer or 0 not in self.texts):
            self._footer = self._footer or (place, row)
            return True
        return False
