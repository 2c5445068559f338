"""Delimited text: its encoding, its first lines, and the rest in chunks."""

import io
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np

from hwnoise.core.errors import InputError
from hwnoise.io.importing.options import ReadOptions
from hwnoise.io.importing.tables.body import RowReader
from hwnoise.io.importing.tables.cells import is_comment
from hwnoise.io.importing.tables.dialect import find_separator, lines_of, split_rows
from hwnoise.io.importing.tables.layout import Row, TableLayout, find_layout
from hwnoise.io.importing.tables.parser import Parser
from hwnoise.io.importing.tables.profiles import profile_of
from hwnoise.io.importing.tables.table import SAMPLE_ROWS, Block, RawTable

MAX_LINE_BYTES = 4 << 20
MAX_HEADER_LINES = 20_000
_BLOCK_BYTES = 2 << 20  # a block and its numbers stay in the cache
# In the order of preference. Among all code pages, the one µ of a header is too little to go by.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252", "latin_1"]


def read_text(path: Path, options: ReadOptions) -> RawTable:
    encoding, file_bytes = options.encoding or _encoding(path), path.stat().st_size
    lines = _first_lines(path, encoding, options.first_line or 0)
    profile = profile_of(lines)
    if profile.aside:
        lines = ["\n" if re.match(profile.aside, line) else line for line in lines]
    layout, first_line, rows = _quick_layout(lines, options) or _layout(lines, options)
    separator = layout.separator
    if separator == "," and not layout.names:
        _refuse_split_decimals(layout, rows[layout.first_row :], options)
    notes = [f"The readings start on line {first_line}."] * (first_line > 1 + bool(layout.names))

    def blocks(numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Block]:
        parser = Parser(RowReader(layout, numbers, texts, notes))
        size = min(max(_BLOCK_BYTES, layout.width << 13), 8 * _BLOCK_BYTES)
        yield from parser.blocks(lambda: _from_line(_chunks(path, encoding, size), first_line), first_line)

    sampled = lines[first_line - 1 :]
    rows_expected = file_bytes * len(sampled) // sum(map(len, sampled))
    return RawTable(layout.columns, blocks, rows_expected, layout.metadata, notes, profile, _block_rows(layout, rows))


def _layout(lines: list[str], options: ReadOptions) -> tuple[TableLayout, int, list[Row]]:
    """With the number of the first line of readings, and the rows."""
    separator = options.separator or find_separator(lines, options.decimal)
    numbered = list(split_rows(lines, separator))
    places, rows = [place for place, _ in numbered], [row for _, row in numbered]
    first_row = options.first_line and int(np.searchsorted(places, options.first_line))
    layout = find_layout(rows, first_row, options.decimal, separator)
    return layout, places[layout.first_row], rows


def _quick_layout(lines: list[str], options: ReadOptions) -> tuple[TableLayout, int, list[Row]] | None:
    """Most lines are usually plain numbers. Those say nothing new of the layout, and only lengthen the samples."""
    forms = "".join(lines).encode().translate(None, b"0123456789+-.eE ").splitlines()
    odd = max((index for index, form in enumerate(forms, 1) if form != forms[-1]), default=0)
    head = 3 * max(odd, options.first_line or 0) + 8
    if head > len(lines) // 2 or forms[-1].strip(b",;\t") or not all(map(str.strip, lines[head:])):
        return None
    with suppress(ValueError):
        layout, first_line, rows = _layout(lines[:head], options)
        rest = np.loadtxt(lines[head:], delimiter=layout.separator.strip(" ") or None, ndmin=2)
        if layout.decimal == "." and [column.kind for column in layout.columns] == ["number"] * rest.shape[1]:
            for column, more in zip(layout.columns, rest.T, strict=True):
                column.sample = np.concatenate([column.sample, more])
            return layout, first_line, rows
    return None


def _block_rows(layout: TableLayout, rows: Sequence[Row]) -> int:
    lengths = [len(list(run)) for filled, run in groupby(rows[layout.first_row :], _holds_readings) if filled]
    alike = len(lengths) > 2 and len(set(lengths[:-1])) == 1 and 1 < lengths[0] >= lengths[-1]
    return lengths[0] if alike and not layout.names and layout.width > 1 else 0


def _holds_readings(row: Row) -> bool:
    return any(row) and not is_comment(row)


def _from_line(chunks: Iterator[bytes], line: int) -> Iterator[bytes]:
    for chunk in chunks:
        if line > 1:
            *skipped, chunk = re.split(rb"\r\n?|\n", chunk, maxsplit=line - 1)
            line -= len(skipped)
        yield chunk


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
            for _ in range(8):  # a quoted cell may hold a line break
                chunk += (rest := stream.readline(MAX_LINE_BYTES))
                if len(rest) == MAX_LINE_BYTES:
                    raise InputError(f"it is not a table, or has a line over the limit of {MAX_LINE_BYTES >> 20} MiB")
                if quote not in chunk or not chunk.count(quote) % 2:
                    break
            yield chunk if as_stored else chunk.encode()


def _first_lines(path: Path, encoding: str, skipped: int) -> list[str]:
    """Enough lines to hold the header and a fair sample of the readings."""
    lines: list[str] = []
    size = readings = 0
    with closing(_chunks(path, encoding, 1 << 14)) as chunks:
        for chunk in chunks:
            new = lines_of(chunk)
            lines += new
            size += len(chunk)
            if len(lines) > skipped:
                readings += len(re.findall(rb"\n[ \t\"',;|+-]{0,200}[\d.]", b"\n" + chunk))
            enough = readings >= SAMPLE_ROWS or (readings >= 20 and size > 1 << 17)
            if enough or len(lines) > MAX_HEADER_LINES or size > MAX_LINE_BYTES:
                break
    if not any(map(str.strip, lines)):
        raise InputError("it is empty")
    if skipped > len(lines):
        raise InputError(f"--first-line is {skipped}, past its end or the limit of {MAX_HEADER_LINES:,} lines")
    if len(re.findall("\0+", start := "".join(lines[:20]))) > 20 or re.search("[\1-\6]", start):
        raise InputError("it is neither text nor a format that hwnoise reads: export it as CSV, or save it with numpy")
    lines[0] = lines[0].removeprefix("\ufeff")
    return lines


def _refuse_split_decimals(layout: TableLayout, data: Sequence[Row], options: ReadOptions) -> None:
    names = [cell for cell in next((row for row in reversed(layout.above) if any(row)), []) if cell]
    whole = not any("." in cell for row in data for cell in row)
    if whole and 1 < len(names) < len(layout.columns) <= 2 * len(names) and not options.separator:
        raise InputError(
            f"it has {len(names)} names over {len(layout.columns)} columns of whole numbers. If commas mark decimals "
            "too, save it with another separator; if not, give --separator ,"
        )
