"""Units and overloads, as people and instruments spell them."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_PREFIXES = {"f": 1e-15, "p": 1e-12, "n": 1e-9, "µ": 1e-6, "m": 1e-3, "": 1.0, "k": 1e3, "M": 1e6, "G": 1e9}
_PREFIX_WORDS = {"pico": "p", "nano": "n", "micro": "µ", "milli": "m", "kilo": "k", "u": "µ", "μ": "µ", "K": "k"}
_PREFIX = "(?i:pico|nano|micro|milli|kilo)|[fpnuµμmkKMG]|"
_SPELLINGS = {
    "V": r"(?i:volts?|v)(?: ?(?i:dc|ac))?",
    "A": r"(?:(?i:amp(?:ere)?s?)|A)(?: ?(?i:dc|ac))?",
    "W": "(?i:watts?|w)",
    "W/cm²": r"(?i:w/cm\^?[2²])",
    "Ω": "(?i:ohms?|Ω)",
    "S": "(?i:siemens)|S",
    "Hz": "(?i:hz|hertz)",
    "dBm": "(?i:dbm)",
    "counts": "(?i:counts?|adu|dn)",
}
_SCALED = [(re.compile(f"({_PREFIX}) ?(?:{spelling})"), base) for base, spelling in _SPELLINGS.items()]
_OTHERS = re.compile(rf"(?i:a\.?u\.?|arb.*|db\w?|%|°\w?|deg\w*|sequence|lux|lsb)|[gNKC]|(?:{_PREFIX})(?:m|Pa|J)(/\S+)?")
_SCPI_OVERLOAD, _SCPI_NAN = 0.9999 * 9.9e37, 9.91e37
_DURATIONS = {"min": 60.0, "minute": 60.0, "h": 3600.0, "hr": 3600.0, "hour": 3600.0, "d": 86400.0, "day": 86400.0}


@lru_cache(1024)
def _scaled(unit: str) -> tuple[str, str] | None:
    """The prefix and the base of a unit that takes prefixes."""
    for pattern, base in _SCALED:
        if match := pattern.fullmatch(unit):
            if match[1] == "M" and base in ("V", "A", "W"):  # a header in capitals: no detector reads megawatts
                return "m", base
            return _PREFIX_WORDS.get(match[1].lower() if len(match[1]) > 1 else match[1], match[1]), base
    return None


def standard(unit: str) -> str:
    """One spelling for each unit: "Volt DC" is "V"."""
    unit = unit.strip()
    return "".join(_scaled(unit) or unit)


def seconds_in(unit: str) -> float | None:
    """None if it is no unit of time."""
    unit = unit.strip().casefold()
    if match := re.fullmatch(
        r"(pico|nano|micro|milli|[fpnuμm]|)(s|se[ck]s?|seconde?s?|sekunden?|segundos?|secondi)", unit
    ):
        return _PREFIXES[_PREFIX_WORDS.get(match[1], match[1])]
    return (
        _DURATIONS.get({"minuten": "min", "stunden": "h"}.get(unit, unit).removesuffix("s")) if unit != "ds" else None
    )


def hertz_in(unit: str) -> float | None:
    match = re.fullmatch(r"([kKMG]?)(?i:hz|sa?/s|sps|samples/s)", unit.strip())
    return match and _PREFIXES[match[1].replace("K", "k")]


def is_unit(text: str) -> bool:
    return bool(_scaled(text) or seconds_in(text) or _OTHERS.fullmatch(text))


def to_one_unit(readings: NDArray[Any], units: Sequence[str], notes: list[str]) -> tuple[NDArray[Any], str | None]:
    """Readings (..., channel) with dBm as watts, and with one prefix. `units` has one entry, or one a channel."""
    spelled = {unit: standard(unit) for unit in set(units)}
    units, distinct = [spelled[unit] for unit in units], set(spelled.values())
    if "dBm" in distinct:
        readings = readings.astype(np.float64)
        with np.errstate(over="ignore"):
            decibels = np.array(units) == "dBm"
            # An underflow stays an overload: as 0 W it would pass for a reading.
            np.power(10.0, readings / 10 - 3, out=readings, where=decibels & np.isfinite(readings))
        notes.append("Readings in dBm were turned into watts.")
        return to_one_unit(readings, ["W" if unit == "dBm" else unit for unit in units], notes)
    if any(unit.lower().startswith("db") for unit in distinct):
        notes.append("Readings in dB were left as logarithms, but the noise model is linear: --units dBm undoes them.")
    if len(distinct) == 1:
        return readings, units[0] or None
    base, factors = common_base(units)
    if base is None:
        notes.append(f"The channels have different units ({', '.join(sorted(u or 'none' for u in distinct))}).")
        return readings, None
    notes.append(f"Readings in {' and '.join(sorted(distinct))} were all turned into {base}.")
    return readings * np.array(factors), base


def common_base(units: Sequence[str]) -> tuple[str | None, list[float]]:
    """The unit of which all these are multiples, if there is one, and each multiple."""
    parts = [_scaled(unit) or ("", unit) for unit in units]
    bases = {base for _, base in parts}
    return (bases.pop() if len(bases) == 1 else None), [_PREFIXES[prefix] for prefix, _ in parts]


def unit_base(unit: str) -> str:
    """The unit without its prefix. That of dBm is the watt."""
    base = (_scaled(unit.strip()) or ("", unit.strip()))[1]
    return "W" if base == "dBm" else base


def may_have_markers(values: NDArray[Any]) -> bool:
    """SCPI instruments write 9.9e37 for an overload, and 9.91e37 for no reading."""
    return not -_SCPI_OVERLOAD < float(values.min()) <= float(values.max()) < _SCPI_OVERLOAD


def mark_overloads(values: NDArray[Any]) -> None:
    if may_have_markers(values):
        values[np.isclose(np.abs(values), _SCPI_NAN, rtol=1e-5)] = np.nan
        values[values >= _SCPI_OVERLOAD], values[values <= -_SCPI_OVERLOAD] = np.inf, -np.inf
