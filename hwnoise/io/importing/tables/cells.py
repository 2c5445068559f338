"""What the text of one cell stands for."""

import math
import re
from collections.abc import Sequence
from enum import Enum

_NUMBER = re.compile(r"[-+\u2212]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+\u2212]?\d+)?")
_PLAIN = r"[-+]?+[0-9]{1,99}+(?:\.[0-9]{0,99}+)?+(?:[eE][-+]?+[0-9]{1,9}+)?+"
_PLAIN_LINES = re.compile(rf"{_PLAIN}(?:\n{_PLAIN})*+")
_OVERLOAD = re.compile(
    r"(?i)([-+\u2212]?) ?(?:inf(?:inity)?|∞|1[.,]#inf\d*|o\.?l\.?|ovl?d|ovf|ovrflw|over ?(?:load|flow|range)?)"
)
CLOCK = (
    r"(?P<hour>\d{1,4}):(?P<minute>\d\d)(?::(?P<second>\d\d))?(?:[.,:](?P<fraction>\d+))? ?(?:(?P<half>[AP])M)? ?"
    r"(?:Z|UTC|GMT)?(?P<zone>[-+]\d\d(?::?\d\d)?)?"
)
_DATE = (
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}|(?:[a-z]{3},? )?[a-z]{3,9} \d\d?,? \d{4}|\d+ days?"
)
_STAMP = re.compile(rf"(?i)(?:{_DATE})|(?:(?:{_DATE})[ T_,]+)?{CLOCK}")
_NEAR_NUMBER = re.compile(r"[-+\u2212(<>~]?\s?\.?\d[\d.,'\s]*(?:[eE][-+]?\d+)?(?:[-+][\d.eE+-]+[ij])?\s?[^\d\s]{0,6}")
MISSING = (
    "",
    "NA",
    "N/A",
    "n/a",
    "na",
    "#N/A",
    "null",
    "NULL",
    "None",
    "none",
    "-",
    "--",
    "---",
    "NaT",
    "<NA>",
    "nan",
    "NaN",
)
_MISSING = re.compile(r"(?i)[-+]?nan(\(ind\))?|-?1[.,]#(ind|qnan)\d*|#[a-z/0]+[!?]|#nv")
DARK_WORDS = ("dark", "dark frame", "blocked")
_LONGEST_VALUE = 400


class CellKind(Enum):
    EMPTY = "empty"
    MISSING = "missing"
    NUMBER = "number"
    STAMP = "stamp"
    NEAR_NUMBER = "near number"
    """Such as "1.2 mV" or "1,234.5": never read, and never passed over as text."""
    TEXT = "text"


def kind_of(cell: str) -> CellKind:
    if not cell:
        return CellKind.EMPTY
    if len(cell) > _LONGEST_VALUE:
        return CellKind.TEXT
    # The word "dark" stands among the numbers of a level column.
    if _NUMBER.fullmatch(cell) or _OVERLOAD.fullmatch(cell) or cell.lower() in DARK_WORDS:
        return CellKind.NUMBER
    if cell in MISSING or _MISSING.fullmatch(cell):
        return CellKind.MISSING
    if _STAMP.fullmatch(cell):
        return CellKind.STAMP
    return CellKind.NEAR_NUMBER if len(cell) < 40 and _NEAR_NUMBER.fullmatch(cell) else CellKind.TEXT


def are_plain(cells: Sequence[str]) -> bool:
    """Whether all are numbers that `float` reads as they stand. It is far quicker than asking of each."""
    text = "\n".join(cells)
    return bool(_PLAIN_LINES.fullmatch(text)) and text.count("\n") == len(cells) - 1


def kinds_of(cells: Sequence[str]) -> list[CellKind]:
    return [CellKind.NUMBER] * len(cells) if are_plain(cells) else [kind_of(cell) for cell in cells]


def number_of(cell: str, decimal: str) -> float | None:
    """NaN if it is missing, infinite if it marks an overload, and None if it is neither these nor a number."""
    if _NUMBER.fullmatch(cell):
        other = "." if decimal == "," else ","
        return None if other in cell else float(cell.replace(",", ".").replace("\u2212", "-"))
    if cell in MISSING or _MISSING.fullmatch(cell):
        return math.nan
    if match := _OVERLOAD.fullmatch(cell):
        return math.inf if match[1] in "+" else -math.inf
    return None


def is_comment(row: list[str]) -> bool:
    return bool(row) and row[0].startswith(("#", "%", "//", "!", "```")) and kind_of(row[0]) is not CellKind.MISSING
