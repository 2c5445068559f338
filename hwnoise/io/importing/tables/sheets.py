"""Spreadsheets."""

import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from hwnoise.core.errors import InputError
from hwnoise.io.extras import require
from hwnoise.io.importing.options import ReadOptions, RivalsError
from hwnoise.io.importing.tables.body import RowReader
from hwnoise.io.importing.tables.layout import Row, TableLayout, find_layout
from hwnoise.io.importing.tables.profiles import profile_of
from hwnoise.io.importing.tables.table import SAMPLE_ROWS, Block, RawTable

MAX_CELLS = 50_000_000
MAX_UNPACKED_BYTES = 2 << 30


def read_sheet(path: Path, options: ReadOptions) -> RawTable:
    calamine = require("python_calamine", "spreadsheets")
    _check_size(path)
    try:
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            names = [name for name in book.sheet_names if (options.variable or name).lower() == name.lower()]
            if not names:
                raise InputError(f"--variable: it has no sheet {options.variable!r}, only {book.sheet_names}")
            merges = path.suffix.lower() != ".ods"  # calamine knows none in that format
            opened = {name: book.get_sheet_by_name(name, load_merged_cells=merges) for name in names}
            sheets = {name: sheet.to_python(skip_empty_area=False) for name, sheet in opened.items()}
            for name in names * merges:
                _fill_merged(sheets[name], opened[name].merged_cell_ranges)
    except calamine.CalamineError as error:
        raise InputError(f"it is damaged, or not a spreadsheet: {error}") from error
    layouts = _layouts(sheets, options)
    if len(layouts) > 1:
        choices = ", ".join(map(repr, layouts))
        raise RivalsError(f"several sheets hold numbers: choose one of {choices} with --variable", list(layouts))
    ((name, layout),) = layouts.items()
    notes = [f"The readings start in row {layout.first_row + 1} of the sheet {name!r}."]

    def blocks(numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Block]:
        reader = RowReader(layout, numbers, texts, notes)
        rows = enumerate(
            (_row(cells, layout.decimal) for cells in sheets[name][layout.first_row :]), layout.first_row + 1
        )
        while some := list(islice(rows, 10_000)):
            yield reader.block(some)
        reader.finish()

    return RawTable(
        layout.columns, blocks, len(sheets[name]), layout.metadata, notes, profile_of(map(",".join, layout.above))
    )


def _fill_merged(cells: list[list[Any]], ranges: Iterable[tuple[tuple[int, int], tuple[int, int]]]) -> None:
    """Gives a merged cell's value to all that it covers. A title, alone in its row, stays as it is."""
    for (top, left), (bottom, right) in ranges:
        if top < len(cells) and left < len(cells[top]):
            value, alone = cells[top][left], sum(cell != "" for cell in cells[top]) == 1
            if alone and not any(row[:left] != [""] * left for row in cells[top + 1 : top + 10]):
                continue
            for row in cells[top : bottom + 1]:
                row[left : right + 1] = [value] * len(row[left : right + 1])


def _layouts(sheets: dict[str, list[list[Any]]], options: ReadOptions) -> dict[str, TableLayout]:
    """Of the sheets that hold a table."""
    layouts, errors = {}, []
    first_row = options.first_line and options.first_line - 1
    for name, cells in sheets.items():
        rows = [_row(row, options.decimal or ".") for row in cells[: (first_row or 0) + SAMPLE_ROWS]]
        try:
            layouts[name] = find_layout(rows, first_row, options.decimal)
        except InputError as error:
            errors.append(error)
    if not layouts:
        raise errors[0]
    # A few settings, each after its name, are no rival to a table.
    tables = {name: one for name, one in layouts.items() if one.columns[0].kind != "text" or len(sheets[name]) > 30}
    return tables or layouts


def _row(cells: Sequence[Any], decimal: str) -> Row:
    return [_text(cell, decimal) for cell in cells]


def _text(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return str(cell if not isinstance(cell, timedelta) else f"{cell.days} days {cell % timedelta(1)}").strip()


def _check_size(path: Path) -> None:
    """A sheet is held as a full grid, so that one stray cell far away would fill the memory."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB: save it as CSV")
        for name in archive.namelist():
            with archive.open(name) as member:
                corner = re.search(rb'<dimension ref="(?:\w+:)?([A-Z]{1,3})(\d+)"', member.read(4096))
            if corner:
                columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(corner[1])))
                if columns * int(corner[2]) > MAX_CELLS:
                    cell = (corner[1] + corner[2]).decode()
                    raise InputError(f"a sheet reaches to {cell}, past the limit of {MAX_CELLS:,} cells")
