"""Delimited text, in blocks. Arrow parses the regular stretches, and `RowReader` the rest."""

import io
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from hwnoise.core.errors import InputError
from hwnoise.io.options import ReadOptions
from hwnoise.io.tables.body import RowReader
from hwnoise.io.tables.cells import MISSING, Kind, kind_of
from hwnoise.io.tables.dialect import find_separator, split_rows
from hwnoise.io.tables.layout import Layout, Row, find_layout
from hwnoise.io.tables.table import SAMPLE_ROWS, Block, Table

MAX_LINE_BYTES = 4 << 20
MAX_HEADER_LINES = 20_000
_BLOCK_BYTES = 8 << 20
_CAREFUL_BYTES = 32 << 10
# In the order of preference. Among all code pages, the one µ of a header is too little to go by.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252", "latin_1"]


def read_text(path: Path, options: ReadOptions) -> Table:
    encoding = options.encoding or _encoding(path)
    lines = _first_lines(path, encoding, options.first_line or 0)
    separator = options.separator or find_separator(lines, options.decimal)
    numbered = list(split_rows(lines, separator))
    places, rows = [place for place, _ in numbered], [row for _, row in numbered]
    first_row = options.first_line and int(np.searchsorted(places, options.first_line))
    layout = find_layout(rows, first_row, options.decimal, separator)
    first_line = places[layout.first_row]
    if separator == "," and not layout.names:
        _refuse_split_decimals(layout, rows[layout.first_row :], options)
    notes = [f"The readings start on line {first_line}."] * (first_line > 1 + bool(layout.names))

    def blocks(numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Block]:
        parser = _Parser(layout, separator, numbers, texts, notes)
        line = 1
        for chunk in _chunks(path, encoding, _BLOCK_BYTES):
            if line < first_line:
                *skipped, chunk = re.split(rb"\r\n?|\n", chunk, maxsplit=first_line - line)
                line += len(skipped)
            yield from parser.parse(chunk, line)
            line += _line_ends(chunk)
        parser.rows.finish()

    return Table(layout.columns, blocks, layout.metadata, notes, path.stat().st_size)


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(1 << 16).rstrip(bytes(range(128, 256)))  # not in the middle of a character
    matches = charset_normalizer.from_bytes(start, cp_isolation=_ENCODINGS, threshold=1)
    return min((match.encoding for match in matches), key=_ENCODINGS.index, default="utf_8")


def _chunks(path: Path, encoding: str, size: int) -> Generator[bytes]:
    """Whole lines as UTF-8, with LF or CRLF."""
    with path.open("rb") as raw, io.TextIOWrapper(raw, encoding, errors="replace") as text:
        first = raw.peek(1 << 16)
        as_stored = encoding == "utf_8" and first.count(b"\r") <= first.count(b"\r\n") + 1
        stream: Any = raw if as_stored else text
        quote = b'"' if as_stored else '"'
        if as_stored and first.startswith(b"\xef\xbb\xbf"):
            raw.read(3)
        while chunk := stream.read(size):
            rest = stream.readline(MAX_LINE_BYTES)
            if len(rest) == MAX_LINE_BYTES:
                raise InputError(f"it is not a table, or has a line over the limit of {MAX_LINE_BYTES >> 20} MiB")
            parts = [chunk, rest]
            quotes = chunk.count(quote) + rest.count(quote) if quote in chunk or quote in rest else 0
            while quotes % 2 and len(parts) < 10:  # a cell with a line break
                parts.append(stream.readline(MAX_LINE_BYTES))
                quotes += parts[-1].count(quote)
            yield b"".join(parts) if as_stored else "".join(parts).encode()


def _lines(chunk: bytes) -> list[str]:
    return [line.decode(errors="replace") for line in chunk.splitlines(keepends=True)]


def _line_ends(chunk: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == 10))


def _first_lines(path: Path, encoding: str, skipped: int) -> list[str]:
    """Enough lines to hold the header and a fair sample of the readings."""
    lines: list[str] = []
    size = readings = 0
    with closing(_chunks(path, encoding, 1 << 14)) as chunks:
        for chunk in chunks:
            new = _lines(chunk)
            lines += new
            size += len(chunk)
            if len(lines) > skipped:
                readings += sum(bool(re.match(r"[\s\"',;|+-]*[\d.]", line[:200])) for line in new)
            enough = readings >= SAMPLE_ROWS or (readings >= 20 and size > 1 << 17)
            if enough or len(lines) > MAX_HEADER_LINES or size > MAX_LINE_BYTES:
                break
    if not any(line.strip() for line in lines):
        raise InputError("it is empty")
    if skipped > len(lines):
        raise InputError(f"--first-line is {skipped}, past its end or the limit of {MAX_HEADER_LINES:,} lines")
    if sum(line.count("\0") for line in lines[:20]) > 20 or any(re.search("[\1-\6]", line) for line in lines[:20]):
        raise InputError("it is neither text nor a format that hwnoise reads")
    lines[0] = lines[0].removeprefix("\ufeff")
    return lines


def _refuse_split_decimals(layout: Layout, data: Sequence[Row], options: ReadOptions) -> None:
    names = [cell for cell in next((row for row in reversed(layout.above) if any(row)), []) if cell]
    whole = not any("." in cell for row in data for cell in row)
    if whole and 1 < len(names) < len(layout.columns) <= 2 * len(names) and not options.separator:
        raise InputError(
            f"it has {len(names)} names over {len(layout.columns)} columns of whole numbers. If commas mark decimals "
            "too, save it with another separator; if not, give --separator ,"
        )


class _Parser:
    def __init__(
        self, layout: Layout, separator: str, numbers: Sequence[int], texts: Sequence[int], notes: list[str]
    ) -> None:
        self.rows = RowReader(layout, numbers, texts, notes, "line")
        self._layout, self._separator, self._notes = layout, separator, notes
        self._types = {str(n): pa.float64() for n in numbers} | {str(n): pa.string() for n in texts}
        self._names = [str(number) for number in range(layout.width)]
        self._regular = max((*numbers, *texts)) < layout.width
        # Rows of another sort show in their first cell, which Arrow checks only if it reads it as a number.
        self._asides = None if 0 in numbers else re.compile(rb'\n"?(?i:%b)' % self.rows.aside_starts().encode())

    def parse(self, chunk: bytes, line: int) -> Iterator[Block]:
        if not chunk.endswith(b"\n"):
            chunk = self._without_cut_row(chunk)
        if (block := self._quickly(chunk)) is not None:
            self.rows.readings_follow()
            yield block
            return
        middle = chunk.find(b"\n", len(chunk) // 2) + 1
        if _CAREFUL_BYTES < len(chunk) > middle > 0 and not chunk.count(b'"', 0, middle) % 2:
            yield from self.parse(chunk[:middle], line)
            yield from self.parse(chunk[middle:], line + _line_ends(chunk[:middle]))
        else:
            yield self.rows.block(self._whole(split_rows(_lines(chunk), self._separator, line)))

    def _without_cut_row(self, chunk: bytes) -> bytes:
        """A logger that was stopped may have left half a number."""
        last = chunk.rfind(b"\n") + 1
        before = chunk.rfind(b"\n", 0, max(last - 1, 0)) + 1
        rows = [row for _, row in split_rows(_lines(chunk[before:]), self._separator)]
        if len(rows) == 2 and any(rows[1]) and len(rows[1]) < min(len(rows[0]), self._layout.width):
            self._notes.append("The last line is cut short, and was left out.")
            return chunk[:last]
        return chunk

    def _whole(self, rows: Iterator[tuple[int, Row]]) -> Iterator[tuple[int, Row]]:
        needed = max(column.number for column in self._layout.columns if column.kind != "text") + 1
        for line, row in rows:
            if self._separator == " " and 0 < len(row) < needed and kind_of(row[0]) in (Kind.NUMBER, Kind.STAMP):
                raise InputError(f"line {line} lacks a cell, and spaces do not show which: write NaN in its place")
            yield line, row

    def _quickly(self, chunk: bytes) -> Block | None:
        """None unless every line is a full row of plain values."""
        if not self._regular or (self._asides and self._asides.search(b"\n" + chunk)):
            return None
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(chunk),
                pyarrow.csv.ReadOptions(column_names=self._names, block_size=max(1 << 20, len(self._names) << 11)),
                pyarrow.csv.ParseOptions(delimiter=self._separator),
                pyarrow.csv.ConvertOptions(
                    column_types=self._types,
                    include_columns=list(self._types),
                    null_values=[""] if self._separator == " " else MISSING,
                    decimal_point=self._layout.decimal,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if b'"' in chunk and (table.num_rows != _line_ends(chunk) + (not chunk.endswith(b"\n")) or b' "' in chunk):
            return None
        block = {int(name): _values(table[name]) for name in self._types}
        numeric = [name for name, kind in self._types.items() if kind == pa.float64()]
        gaps = [table[name].null_count for name in numeric]
        if all(gaps) and np.all([np.isnan(block[int(name)]) for name in numeric], axis=0).any():
            return None
        return None if self._separator == " " and any(gaps) else block


def _values(column: Any) -> NDArray[Any]:
    if column.type != pa.float64() or column.null_count:
        return np.asarray(column.to_numpy())
    # Arrow's own conversion imports pandas, which takes longer than reading a small file.
    parts = [
        np.frombuffer(part.buffers()[1], np.float64, len(part), 8 * part.offset) for part in column.chunks if len(part)
    ]
    return np.concatenate(parts) if parts else np.empty(0)
