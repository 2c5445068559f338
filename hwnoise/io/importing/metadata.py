"""Names, and the settings that a file states beside its readings."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hwnoise.io.importing.units import hertz_in, is_unit, seconds_in

_BRACKETED = re.compile(r"(.*?)[(\[\uff08]([^()\[\]]*)[)\]\uff09]")
_SUFFIXED = re.compile(r"(.*?)(?:(?:^|\s)in |/|_| |(?<=\d)(?=V$))(\S+)")
_QUANTITY = re.compile(r"(?:[A-Za-z]\w*:)?\s*([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?)\s*([^\s\d:]\S*)?(?:\s.*)?")
_INTERVAL = re.compile(
    r"(sampl(e|ing) ?|time ?|[tx] ?|wf )?(interval|increment)|sampl(e|ing) ?period|time ?step|delta ?[xt]|dt"
    r"|[tx] ?incr?"
)
_RATE = re.compile(r"(sampl(e|ing)|frame|scan) ?(rate|freq(uency)?)|fs|fps|srate")
_UNITS = re.compile(r"(vertical |y ?)?units?( label| string)?")
_TIME_UNITS = re.compile(r"(horizontal |x ?|time )units?( label)?")
_LONGEST_LABEL = 300


def split_unit(label: str) -> tuple[str, str]:
    """The name and the unit in "CH1 (mV)", "t/ms", "power_dBm" or "C1 in V". Other brackets stay in the name."""
    label = label.strip()
    if len(label) > _LONGEST_LABEL:
        return label, ""
    if (match := _BRACKETED.fullmatch(label)) and is_unit(match[2].strip()):
        return match[1].strip(), match[2].strip()
    for start in (label.rfind(" "), label.rfind("_"), 0):
        match = _SUFFIXED.fullmatch(label, max(start - 3, 0))
        # A single letter more often tells channels apart, as in "Channel A".
        if match and is_unit(unit := match[2]) and (len(unit) > 1 or unit in "VvWs" or "current" in label.lower()):
            return label[: match.end(1)].strip(" /"), unit
    return label, label if is_unit(label) and (len(label) > 1 or label in "Vs") else ""


def bracketed(label: str) -> str:
    match = len(label) <= _LONGEST_LABEL and _BRACKETED.fullmatch(label.strip())
    return match[2].strip() if match else ""


def words(name: str) -> str:
    """A name in lower case, with single spaces for its punctuation."""
    return " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).casefold()))


@dataclass
class Metadata:
    interval_s: float | None = None
    integration_s: float | None = None
    bandwidth_hz: float | None = None
    units: Sequence[str] = ()
    """One for all channels, or the cells that follow the key."""
    time_unit: str = ""


def metadata_of(entries: Iterable[Sequence[str]]) -> Metadata:
    """From entries of a key and its values. The first mention of a setting counts."""
    found = Metadata()
    for label, *values in entries:
        if not (given := [value for value in values if value]):
            continue
        name, unit = split_unit(label.rstrip(":= "))
        key = words(name or label)
        if _UNITS.fullmatch(key):
            found.units = found.units or (re.findall(r"\w+:(\S+)", " ".join(given)) or values)
        elif _TIME_UNITS.fullmatch(key):
            found.time_unit = found.time_unit or given[0]
        elif len(given[0]) <= _LONGEST_LABEL and (match := _QUANTITY.fullmatch(given[0])):
            number = float(match[1].replace(",", "."))
            beside = given[1] if len(given) > 1 and (is_unit(given[1]) or hertz_in(given[1])) else ""
            if 1e-30 < number < 1e30:
                _note_quantity(found, key, number, match[2] or (unit != name and unit) or bracketed(label) or beside)
    return found


def _note_quantity(found: Metadata, key: str, number: float, unit: str) -> None:
    seconds, hertz = number * (seconds_in(unit or "s") or math.nan), number * (hertz_in(unit or "Hz") or math.nan)
    if _INTERVAL.fullmatch(key) and seconds > 0:
        found.interval_s = found.interval_s or seconds
    elif _RATE.fullmatch(key) and hertz > 0:
        found.interval_s = found.interval_s or 1 / hertz
    elif unit and re.fullmatch(r"(integration|exposure)( time)?", key) and seconds > 0:
        found.integration_s = found.integration_s or seconds
    elif unit and key == "bandwidth" and hertz > 0:
        found.bandwidth_hz = found.bandwidth_hz or hertz


def listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:16])) + f" and {len(items) - 16:,} more" * (len(items) > 16)
