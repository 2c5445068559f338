"""Parses chunks of delimited text. pandas takes the regular stretches, and `RowReader` the rest."""

import io
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, islice
from typing import Any

import numpy as np
import pandas as pd

from hwnoise.io.importing.tables.body import RowReader
from hwnoise.io.importing.tables.cells import MISSING
from hwnoise.io.importing.tables.dialect import lines_of, split_rows
from hwnoise.io.importing.tables.table import Block

_CAREFUL_BYTES = 32 << 10
_WIDE = 100
_THREADS = min(os.cpu_count() or 1, 8)
# Before 3.1, pandas drops the last digits unless it is asked not to.
_EXACT: dict[str, Any] = {"float_precision": "round_trip"} if re.match(r"2\.|3\.0\.", pd.__version__) else {}


class Parser:
    def __init__(self, rows: RowReader) -> None:
        self._rows, self._layout = rows, rows.layout
        # Rows of another sort show in their first cell, which pandas checks only if it is to be a number.
        self._asides = None if 0 in rows.numbers else re.compile(rb'\n"?(?i:%b)' % rows.aside_starts().encode())

    def blocks(self, chunks: Callable[[], Iterator[bytes]], line: int) -> Iterator[Block]:
        """Threads parse a few chunks ahead. Odd stretches are read here, in order."""
        # Only odd stretches need their line numbers, so a second pass counts them on demand.
        first_lines = enumerate(accumulate((chunk.count(b"\n") for chunk in chunks()), initial=line))
        with ThreadPoolExecutor(_THREADS) as pool:
            started = ((number, chunk, pool.submit(self._quickly, chunk)) for number, chunk in enumerate(chunks()))
            ahead = deque(islice(started, _THREADS))
            while ahead:
                ahead.extend(islice(started, 1))
                number, chunk, parsed = ahead.popleft()
                if (block := parsed.result()) is None:
                    line = next(first for counted, first in first_lines if counted == number)
                yield from self._settled(chunk, block, line)
        self._rows.finish()

    def _settled(self, chunk: bytes, block: Block | None, line: int) -> Iterator[Block]:
        """Halves a chunk that pandas could not take, so that one odd line slows only its neighbours."""
        if block is not None:
            self._rows.readings_follow()
            yield block
            return
        middle = chunk.find(b"\n", len(chunk) // 2) + 1
        if _CAREFUL_BYTES < len(chunk) > middle > 0 and not chunk.count(b'"', 0, middle) % 2:
            for half in (chunk[:middle], chunk[middle:]):
                yield from self._settled(half, self._quickly(half), line)
                line += half.count(b"\n")
        else:
            rows = list(split_rows(lines_of(chunk), self._layout.separator, line))
            yield self._rows.block(rows, unfinished=not chunk.endswith(b"\n"))

    def _quickly(self, chunk: bytes) -> Block | None:
        """None unless every line is a whole row of plain values."""
        numbers, texts, spaced = self._rows.numbers, self._rows.texts, self._layout.separator == " "
        if not chunk.endswith(b"\n") or b"\0" in chunk or (self._asides and self._asides.search(b"\n" + chunk)):
            return None
        most = len(chunk) // self._layout.width + 1  # pandas fills short rows up, which must not fill the memory
        try:
            frame = pd.read_csv(
                io.BytesIO(chunk),
                sep=r"\s+" if spaced else self._layout.separator,
                decimal=self._layout.decimal,
                header=None,
                nrows=most,
                dtype=dict.fromkeys(texts, object) or None,
                na_values=MISSING,
                keep_default_na=False,
                skipinitialspace=b" " in chunk,  # it costs a third more time
                low_memory=False,
                encoding_errors="replace",
                **_EXACT,
            )
        except ValueError:
            return None
        if len(frame) == most or not max((*numbers, *texts)) < frame.shape[1] <= self._layout.width:
            return None
        if len(numbers) == frame.shape[1] > _WIDE:  # asking for each column alone would take as long as parsing it
            block = dict(enumerate(frame.to_numpy().T))
        else:
            block = {number: frame[number].to_numpy() for number in numbers}
        block |= {number: frame[number].to_numpy(object, na_value="") for number in texts}
        if any(block[n].dtype.kind not in "fi" for n in numbers) or (b'"' in chunk and len(frame) < chunk.count(b"\n")):
            return None
        # A gap in every column may be an empty row. Between spaces, any gap may be a cell that is left out.
        gaps = (np.isnan(block[number].min()) for number in numbers)
        if any(gaps) if spaced else all(gaps) and frame[list(numbers)].isna().all(axis=1).any():
            return None
        return block
