"""Parses chunks of delimited text. Arrow takes the regular stretches, and `RowReader` the rest."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from hwnoise.core.errors import InputError
from hwnoise.io.importing.tables.body import RowReader
from hwnoise.io.importing.tables.cells import MISSING, CellKind, kind_of
from hwnoise.io.importing.tables.dialect import split_rows
from hwnoise.io.importing.tables.layout import Row, TableLayout
from hwnoise.io.importing.tables.table import Block

_CAREFUL_BYTES = 32 << 10
_MAX_THREADS = 8


def lines_of(chunk: bytes) -> list[str]:
    return [line.decode(errors="replace") for line in chunk.splitlines(keepends=True)]


def _line_ends(chunk: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == 10))


class Parser:
    def __init__(
        self, layout: TableLayout, separator: str, numbers: Sequence[int], texts: Sequence[int], notes: list[str]
    ) -> None:
        self.rows = RowReader(layout, numbers, texts, notes, "line")
        self._layout, self._separator, self._notes = layout, separator, notes
        self._types = {str(n): pa.float64() for n in numbers} | {str(n): pa.string() for n in texts}
        self._names = [str(number) for number in range(layout.width)]
        self._regular = max((*numbers, *texts)) < layout.width
        # Rows of another sort show in their first cell, which Arrow checks only if it reads it as a number.
        self._asides = None if 0 in numbers else re.compile(rb'\n"?(?i:%b)' % self.rows.aside_starts().encode())

    def blocks(self, chunks: Callable[[], Iterator[bytes]], line: int) -> Iterator[Block]:
        """Threads parse a few chunks ahead. Odd stretches are read here, in order."""
        threads = min(pa.cpu_count(), _MAX_THREADS)
        # Only odd stretches need their line numbers, so a second pass counts them on demand.
        first_lines = enumerate(accumulate(map(_line_ends, chunks()), initial=line))
        with ThreadPoolExecutor(threads) as pool:
            whole = enumerate(map(self._without_cut_row, chunks()))
            started = ((number, chunk, pool.submit(self._quickly, chunk)) for number, chunk in whole)
            ahead = deque(islice(started, threads))
            while ahead:
                ahead.extend(islice(started, 1))
                number, chunk, parsed = ahead.popleft()
                if (block := parsed.result()) is None:
                    line = next(first for counted, first in first_lines if counted == number)
                yield from self._settled(chunk, block, line)
        self.rows.finish()

    def _settled(self, chunk: bytes, block: Block | None, line: int) -> Iterator[Block]:
        """Halves a chunk that Arrow refused, so that one odd line slows only its neighbours."""
        if block is not None:
            self.rows.readings_follow()
            yield block
            return
        middle = chunk.find(b"\n", len(chunk) // 2) + 1
        if _CAREFUL_BYTES < len(chunk) > middle > 0 and not chunk.count(b'"', 0, middle) % 2:
            for half in (chunk[:middle], chunk[middle:]):
                yield from self._settled(half, self._quickly(half), line)
                line += _line_ends(half)
        else:
            yield self.rows.block(self._whole(split_rows(lines_of(chunk), self._separator, line)))

    def _without_cut_row(self, chunk: bytes) -> bytes:
        """A logger that was stopped may have left half a number."""
        if (last := chunk.rfind(b"\n") + 1) == len(chunk):
            return chunk
        before = chunk.rfind(b"\n", 0, max(last - 1, 0)) + 1
        rows = [row for _, row in split_rows(lines_of(chunk[before:]), self._separator)]
        if (
            b'"' not in chunk[before:]
            and len(rows) == 2
            and any(rows[1])
            and len(rows[1]) < min(len(rows[0]), self._layout.width)
        ):
            self._notes.append("The last line is cut short, and was left out.")
            return chunk[:last]
        return chunk

    def _whole(self, rows: Iterator[tuple[int, Row]]) -> Iterator[tuple[int, Row]]:
        needed = max(column.number for column in self._layout.columns if column.kind != "text") + 1
        for line, row in rows:
            if (
                self._separator == " "
                and 0 < len(row) < needed
                and kind_of(row[0]) in (CellKind.NUMBER, CellKind.STAMP)
            ):
                raise InputError(f"line {line} lacks a cell, and spaces do not show which: write NaN in its place")
            yield line, row

    def _quickly(self, chunk: bytes) -> Block | None:
        """None unless every line is a full row of plain values."""
        if not self._regular or (self._asides and self._asides.search(b"\n" + chunk)):
            return None
        chunk = _single_spaced(chunk) if self._separator == " " else chunk
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(chunk),
                pyarrow.csv.ReadOptions(column_names=self._names, block_size=len(chunk) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=self._separator),
                pyarrow.csv.ConvertOptions(
                    column_types=self._types,
                    include_columns=list(self._types),
                    null_values=[""] if self._separator == " " else MISSING,
                    decimal_point=self._layout.decimal,
                ),
                pa.system_memory_pool(),  # the default one reserves a gigabyte of address space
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


def _single_spaced(chunk: bytes) -> bytes:
    """Columns that were lined up with spaces, as Arrow can read them."""
    codes = np.frombuffer(b"\n" + chunk, np.uint8)
    extra = (codes[1:] == 32) & ((codes[:-1] == 32) | (codes[:-1] == 10))
    return bytes(codes[1:][~extra]).replace(b" \n", b"\n").replace(b" \r", b"\r")


def _values(column: Any) -> NDArray[Any]:
    if column.type != pa.float64() or column.null_count or column.num_chunks != 1:
        return np.asarray(column.to_numpy())
    # Arrow's own conversion imports pandas, which takes longer than reading a small file.
    part = column.chunk(0)
    return np.frombuffer(part.buffers()[1], np.float64, len(part), 8 * part.offset)
