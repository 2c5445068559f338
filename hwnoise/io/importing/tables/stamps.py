"""Dates and times of day, as seconds."""

import re
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.io.importing.tables.cells import MISSING
from hwnoise.io.importing.tables.table import Column

_PARTS = (
    r"(?i)^\s*(?P<day>.*?)[ T_,]*(?:(?P<hour>\d{1,4}):(?P<minute>\d\d)(?::(?P<second>\d\d))?(?:[.,:](?P<fraction>\d+))?"
    r" ?(?P<half>[AP]M)? ?(?:Z|UTC|(?P<zone>[-+]\d\d):?(?P<zone_minute>\d\d))?)?\s*$"
)
_DAY_S = 86400.0


class Stamps:
    """Whether the day or the month comes first is settled only once all the dates are known."""

    def __init__(self, column: Column, date_order: str | None) -> None:
        self._column = column
        stated = re.search(r"(?i)\b(dd?[-/.]mm?|mm?[-/.]dd?)[-/.]yy", column.label)
        self._order = date_order or (stated and ("dmy" if stated[1][0] in "dD" else "mdy"))
        self._days: dict[str, int] = {}
        self._cycle_s = _DAY_S

    def parts(self, cells: NDArray[Any]) -> FloatArray:
        """For each cell, a code for its day and the seconds into that day."""
        texts = pa.array(cells, pa.string())
        try:
            return self._iso_parts(texts)
        except pa.ArrowInvalid:
            fields = pc.extract_regex(pc.replace_substring(texts, "\n", " "), _PARTS)

        def given(name: str) -> NDArray[Any]:
            return np.asarray(pc.not_equal(fields.field(name), ""))

        def number(name: str, before: str = "0") -> FloatArray:
            digits = pc.if_else(given(name), fields.field(name), "0")
            return np.asarray(pc.binary_join_element_wise(before, digits, "").cast(pa.float64()))

        hours, minutes, zone = number("hour"), number("minute"), number("zone", "")
        hours = np.where(
            given("half"),
            hours % 12 + 12 * np.asarray(pc.starts_with(fields.field("half"), "p", ignore_case=True)),
            hours,
        )
        seconds = 3600 * (hours - zone) + 60 * (minutes - np.copysign(number("zone_minute"), zone)) + number("second")
        # A spreadsheet saves a stamp with a fraction as minutes and seconds.
        if (short := given("fraction") & ~given("second")).any():
            seconds[short] /= 60
            self._cycle_s = 3600.0
        seconds += number("fraction", "0.")
        days = fields.field("day").dictionary_encode()
        names = days.dictionary.to_pylist()
        absent = np.array([name in MISSING or name.lower() == "nan" for name in names])[days.indices]
        seconds[absent & ~given("hour")] = np.nan
        return np.column_stack([self._codes(names)[days.indices], seconds])

    def _iso_parts(self, texts: Any) -> FloatArray:
        stamps = np.asarray(texts.cast(pa.timestamp("ns")))
        days = stamps.astype("datetime64[D]")
        codes, names = pd.factorize(days.view(np.int64))
        known = self._codes([str(np.datetime64(int(name), "D")) for name in names])
        return np.column_stack([known[codes], (stamps - days) / np.timedelta64(1, "s")])

    def _codes(self, names: list[str]) -> NDArray[Any]:
        return np.array([self._days.setdefault(name, len(self._days)) for name in names], np.float64)

    def seconds(self, parts: FloatArray, dated_elsewhere: bool) -> FloatArray:
        """Since the first day's start."""
        days = self._day_numbers()
        seconds: FloatArray = (days - np.fmin.reduce(days))[parts[:, 0].astype(np.intp)] * _DAY_S
        if np.isnan(days).all():
            seconds[:] = 0
            if not dated_elsewhere:
                seconds[1:] = np.cumsum(np.diff(parts[:, 1]) < -self._cycle_s / 2) * self._cycle_s
        return seconds + parts[:, 1]

    def _day_numbers(self) -> FloatArray:
        readings, failed = [], ""
        for order in [self._order] if self._order else ["dmy", "mdy"]:
            try:
                readings.append(np.array([_day_number(failed := name, order) for name in self._days]))
            except (ValueError, OverflowError):
                continue
        if not readings:
            raise InputError(
                f"{failed[:40]!r} in {self._column} is not a date, or does not fit the others: "
                "give --date-order, or --time none and an --interval"
            )
        steps = [np.diff(days[~np.isnan(days)]) for days in readings]
        if np.array_equal(steps[0], steps[-1]):
            return readings[0]
        # A run that goes through midnight has days that follow each other.
        if following := [days for days, step in zip(readings, steps, strict=True) if (step == 1).all()]:
            return following[0]
        raise InputError(f"{failed!r} in {self._column} may have the day or the month first: give --date-order")


def _day_number(text: str, order: str) -> float:
    if text in MISSING or text.lower() == "nan":
        return np.nan
    if match := re.fullmatch(r"(\d+) days?", text):
        return float(match[1])
    if match := re.fullmatch(r"(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})", text):
        first, second, third = int(match[1]), int(match[3]), int(match[4])
        if len(match[1]) == 4:
            return date(first, second, third).toordinal()
        day, month = (first, second) if order == "dmy" else (second, first)
        return date(third + 2000 * (third < 100), month, day).toordinal()
    if not re.fullmatch(r"(?=.*[A-Za-z]{3})(?=.*\d\d)[\w ,-]{6,30}", text):
        raise ValueError(text)
    return pd.Timestamp(text).toordinal()
