"""How vendors lay their exports out. A vendor's words count only in a file that shows its signature."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice


@dataclass(frozen=True)
class Profile:
    name: str
    signature: str
    """Looked for in the first lines, in any case. A space stands for any separator."""
    roles: Mapping[str, str] = field(default_factory=dict)
    """For a role, a pattern for the names of its columns: in lower case, and without their units."""
    aside: str = ""
    """Lines of the header that would pass for names or readings."""
    is_spectrum: bool = False
    """Whether the first column, whatever it is called, holds each row's wavelength."""
    mixes_units: bool = False
    """Whether each column is an input of the instrument, though their units differ."""
    refusal: str = ""

    def role(self, name: str) -> str | None:
        return next((role for role, names in self.roles.items() if re.fullmatch(names, name)), None)


GENERAL = Profile("a table", "")
PROFILES = (
    Profile("Ocean Optics", r">>>>>[^\n<]{0,80}<<<<<", is_spectrum=True),
    Profile("Thorlabs spectrometer", r"\[spectrumheader\]", is_spectrum=True),
    Profile(
        "Avantes",
        r"wave sample dark",
        {"other": r"dark|reference|scope.*|(transmitt|reflect|absorb|irradi)ance"},
        is_spectrum=True,
    ),
    Profile(
        "Zurich Instruments sweep",
        r"chunk timestamp size fieldname",
        refusal="each row is a field (x, y, r), not a reading: save a table with a column for each field",
    ),
    # Its time stamps count the ticks of a clock whose rate is in another file.
    Profile(
        "Zurich Instruments", r"chunk timestamp", {"other": r"chunk|timestamp|frequency|phase|dio|trigger|auxin\d"}
    ),
    Profile("QCoDeS", r'\A#[^\n]*\n# "[^\n]*\n# \d+( \d+)*\s*\n', aside=r'#\s*("|\d+(\s+\d+)*\s*$)'),
    Profile("LabVIEW", r"labview measurement|x_value", {"time": r"x value( \d+)?"}, mixes_units=True),
    Profile(
        "Keithley",
        r"append mode|range digits",
        {"other": r"(range|disp) digits|math|start group|limit\d \w+|terminal|questionable|origin|sense|source limit"},
    ),
    Profile("Rigol", r"start increment", {"index": "x"}),
    Profile(
        "Oscilloscope",
        r"\bch(annel)? ?[1-8a-d]\b",
        {"other": r".* peak detect|ma?th ?\d?", "time": "x axis"},
    ),
)
_SIGNATURES = [re.compile(p.signature.replace(" ?", r"\s?").replace(" ", r"[ \t,;|]+")) for p in PROFILES]
_LINES, _LINE_LENGTH = 120, 300


def profile_of(lines: Iterable[str]) -> Profile:
    worded = (line[:_LINE_LENGTH].rstrip() for line in islice(lines, _LINES) if line.strip("0123456789+-.eE,; \t\r\n"))
    head = "\n".join(worded).lower() + "\n"
    # Spreadsheets put quotes around cells.
    texts = {head, head.replace('"', "")}
    found = (p for p, signature in zip(PROFILES, _SIGNATURES, strict=True) if any(map(signature.search, texts)))
    return next(found, GENERAL)
