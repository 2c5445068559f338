"""Dates and times of day, as seconds."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.io.importing.tables.cells import CLOCK, MISSING
from hwnoise.io.importing.tables.table import Column

_PARTS = re.compile(rf"(?is)^\s*(?P<day>.*?)[ T_,]*(?:{CLOCK})?\s*$")
_DAY_S = 86400.0
_SECOND = np.timedelta64(1, "s")


class Stamps:
    """Whether the day or the month comes first is settled only once all the dates are known."""

    def __init__(self, column: Column, date_order: str | None) -> None:
        self._column = column
        stated = re.search(r"(?i)\b(dd?[-/.]mm?|mm?[-/.]dd?)[-/.]yy", column.label)
        self._order = date_order or (stated and ("dmy" if stated[1][0] in "dD" else "mdy"))
        self._days: dict[str, int] = {}
        self._cycle_s = _DAY_S

    def parts(self, cells: NDArray[Any]) -> FloatArray:
        """For each cell, a code for its day and the seconds since that day began."""
        with suppress(ValueError):
            stamps = pd.to_datetime(cells, format="ISO8601", utc=True)
            day = stamps.min().floor("D")
            return np.column_stack([self._codes([f"{day:%Y-%m-%d}"]).repeat(len(cells)), (stamps - day) / _SECOND])
        fields = pd.Series(cells, dtype=object).str.extract(_PARTS)
        # A spreadsheet saves a stamp with a fraction as minutes and seconds.
        if (short := fields["fraction"].notna() & fields["second"].isna()).any():
            self._cycle_s = 3600.0
        clock = fields[["hour", "minute", "second"]].astype(float).fillna(0).to_numpy() @ [3600, 60, 1]
        seconds = np.where(short, clock / 60, clock) + ("0." + fields["fraction"].fillna("0")).astype(float)
        seconds = seconds.where(fields["half"].isna(), seconds % 43200 + 43200 * fields["half"].isin(["p", "P"]))
        zones = pd.to_datetime("1970-01-01T00:00" + fields["zone"].fillna("Z"), format="ISO8601", utc=True)
        seconds += (zones - pd.Timestamp(0, tz="UTC")) / _SECOND
        seconds[fields["day"].isin(MISSING) & fields["hour"].isna()] = np.nan
        codes, days = pd.factorize(fields["day"])
        return np.column_stack([self._codes(list(days))[codes], seconds])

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
        readings, last = [], ""
        for order in [self._order] if self._order else ["dmy", "mdy"]:
            with suppress(ValueError, OverflowError):
                readings.append(np.array([_day_number(last := name, order) for name in self._days]))
        if not readings:
            raise InputError(
                f"{last[:40]!r} in {self._column} is not a date, or does not fit the others: "
                "correct it, or give --time none and an --interval"
            )
        steps = [np.diff(days[~np.isnan(days)]) for days in readings]
        if np.array_equal(steps[0], steps[-1]):
            return readings[0]
        # A run that goes through midnight has days that follow each other.
        if following := [days for days, step in zip(readings, steps, strict=True) if (step == 1).all()]:
            return following[0]
        raise InputError(
            f"{last!r} in {self._column} may have the day or the month first: give --date-order dmy or --date-order mdy"
        )


def _day_number(text: str, order: str) -> float:
    if text in MISSING:
        return np.nan
    if re.fullmatch(r"\d+ days?", text):
        return pd.Timedelta(text).days
    if match := re.fullmatch(r"\d\d?([-/.])\d\d?\1(\d+)", text):  # left to itself, pandas swaps an impossible month
        form = match[1].join(f"%{part}" for part in (*order[:2], "Y" if len(match[2]) > 2 else "y"))
        return pd.to_datetime(text, format=form).toordinal()
    if not re.search(r"\d{4}|\w-\d\d$", text):  # it would also fill in a missing year
        raise ValueError(text)
    return pd.Timestamp(text).toordinal()
