"""Splits lines of text into cells, and finds what parts them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from hwnoise.core.errors import InputError
from hwnoise.io.importing.tables.cells import CellKind, kind_of
from hwnoise.io.importing.tables.layout import Row

_SEPARATORS = "\t;|, "
_ONE_COLUMN = "\x1f"
_DRESSED_NUMBER = re.compile(r"[-+(]?(\d{1,3}([.,'\xa0\u202f]\d{3})+|\d+)([.,]\d+)? ?[^\d\s,;|.]{0,6}")
# Brackets and quotes keep a name such as "Time (s)" in one piece.
_WORD = re.compile(r'"[^"]*"|\S+(?: [(\[][^\s\d)\]][^\s)\]]*[)\]])?')


def lines_of(chunk: bytes) -> list[str]:
    if b"\0" in chunk:  # some programs pad their lines
        chunk = re.sub(rb"(?<!\0)\0++(?=[\r\n]|\Z)", b"", chunk)
    return list(io.StringIO(chunk.decode(errors="replace"), newline=""))


def split_rows(lines: Sequence[str], separator: str, first_line: int = 1) -> Iterator[tuple[int, Row]]:
    """Each row with the number of its first line."""
    if separator == " ":
        for number, line in enumerate(lines, first_line):
            line = re.sub(r"^\s*([#%]) +", r"\1", line)
            yield number, [word.strip('"\0') for word in _WORD.findall(line)]
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    number = first_line
    try:
        for row in reader:
            if first_line + reader.line_num > number + 1:
                _refuse_swallowed_rows(row, separator, number)
            yield number, [cell.strip().strip("\0\x1a\ufeff") for cell in row]
            number = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(f"line {number} cannot be split into cells ({error}): look for an open quote") from None


def _refuse_swallowed_rows(row: Row, separator: str, number: int) -> None:
    for line in (line for cell in row for line in cell.splitlines()[1:]):
        if any(kind_of(part.strip()) is CellKind.NUMBER for part in line.split(separator)):
            raise InputError(f"line {number} opens a quote and does not close it")


def find_separator(lines: Sequence[str], decimal: str | None) -> str:
    """The one that leaves most digits in cells that are values; of equals, the one that is least likely by chance."""
    if match := re.fullmatch(r'"?sep=([\t;|, ])"?\s*', lines[0], re.IGNORECASE):
        return match[1]
    tail = [line[:2000] for line in lines if re.search(r"\d", line) and not line.startswith("#")][-40:]

    def score(separator: str) -> int:
        if separator != _ONE_COLUMN and not any(separator in line for line in tail):
            return 0
        rows = [row for line in tail for _, row in split_rows([line], separator)]
        if separator == " ":  # spaces also part the numbers in a remark
            rows = [row for row in rows if not any(re.search("[,;|]", cell) for cell in row if not _is_value(cell))]
        cells = [cell for row in rows if len(row) > 1 or separator == _ONE_COLUMN for cell in row if _is_value(cell)]
        return sum(map(str.isdigit, "".join(cells)))

    scores = {separator: score(separator) for separator in (*_SEPARATORS, _ONE_COLUMN)}
    if scores["\t"]:
        del scores[" "]
    best = max(scores, key=scores.__getitem__)
    return _comma_or_one_column(lines, tail, decimal) if best == "," else best


def _is_value(cell: str) -> bool:
    return kind_of(cell) in (CellKind.NUMBER, CellKind.STAMP) or bool(_DRESSED_NUMBER.fullmatch(cell))


def _comma_or_one_column(lines: Sequence[str], tail: Sequence[str], decimal: str | None) -> str:
    """Rows such as "12,5" are one number or two."""
    pattern = re.compile(r"\s*([-+]?\d+)(?:,(\d+(?:[eE][-+]?\d+)?))?\s*")
    pairs = [match for line in tail if (match := pattern.fullmatch(line))]
    if 2 * len(pairs) <= len(tail) or decimal == ".":
        return ","
    first = next(index for index, line in enumerate(lines) if pattern.fullmatch(line))
    header = next((line for line in reversed(lines[:first]) if line.strip()), None)
    if decimal == "," or any(re.fullmatch(r"0\d+|\d+[eE].*", pair[2] or "") for pair in pairs):
        return _ONE_COLUMN
    counted = len(pairs) > 2 and all(int(b[1]) - int(a[1]) == 1 for a, b in pairwise(pairs))
    if counted or (header and "," in header):
        return ","
    if header:
        return _ONE_COLUMN
    raise InputError(
        f"{pairs[0][0].strip()!r} may be one number with a decimal comma, or two numbers: "
        "give --decimal , or --separator ,"
    )
