"""What a column of times says: its unit, the interval, and where segments start."""

import math
from dataclasses import dataclass, field

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.io.importing.metadata import bracketed
from hwnoise.io.importing.tables.table import Column
from hwnoise.io.importing.units import seconds_in

_STEPS_AT_ONCE = 1 << 17
_SPREADSHEET_DAYS = (25_000, 75_000)  # the years 1968 to 2105
_UNIX_SECONDS = (1e9, 4e9)  # the years 2001 to 2096


@dataclass
class RowTimes:
    interval_s: float | None = None
    times_s: FloatArray | None = None
    """None where they cannot be trusted row by row."""
    even: bool = False
    restarts: list[int] = field(default_factory=list)
    segments_s: list[FloatArray] = field(default_factory=list)
    """The times between the restarts."""


def unit_seconds(column: Column, chosen: str | None, stated: str, notes: list[str]) -> float:
    unit = chosen or column.unit or bracketed(column.label) or (stated if seconds_in(stated) else "")
    if unit:
        if not (seconds := seconds_in(unit)):
            raise InputError(f"{unit!r}, for {column}, is no unit of time: give --time-unit (ns, us, ms, s, min, h, d)")
        return seconds
    first = float(np.fmin.reduce(column.sample))
    for prefix in ("m", "µ", "n"):
        if (seconds := seconds_in(f"{prefix}s")) and _UNIX_SECONDS[0] < first * seconds < _UNIX_SECONDS[1]:
            notes.append(f"The times in {column} were taken as {prefix}s since 1970; --time-unit sets another unit.")
            return seconds
    if _counts_days(column):
        notes.append(f"The times in {column} were taken as a spreadsheet's days; --time-unit sets another unit.")
        return 86400.0
    notes.append(f"The times in {column} have no unit, and were taken as seconds; --time-unit sets another.")
    return 1.0


def _counts_days(column: Column) -> bool:
    """The same numbers could be seconds since midnight, so the name or a round step must tell."""

    def is_round(step: float) -> bool:
        return math.isclose(step, float(f"{step:.2g}"), rel_tol=1e-3)

    times = column.sample[np.isfinite(column.sample)]
    if not times.size or not _SPREADSHEET_DAYS[0] < times.min() <= times.max() < _SPREADSHEET_DAYS[1]:
        return False
    step = float(np.median(np.diff(times))) if times.size > 1 else 0.0
    return "date" in column.name or (0 < step < 0.01 and is_round(86400 * step) and not is_round(step))


def find_timing(times: FloatArray, stated_s: float | None, stamped: bool, notes: list[str]) -> RowTimes:
    """Works in blocks, since the times may be as large as the readings."""
    with np.errstate(all="ignore"):
        steps = np.diff(times[:_STEPS_AT_ONCE])
    steps = steps[np.isfinite(steps)]
    if not steps.any():
        return RowTimes(stated_s)
    direction = 1 if (steps > 0).sum() >= (steps < 0).sum() else -1
    steps *= direction
    interval = float(np.median(steps[steps > 0]))
    backwards, even, complete = [], True, True
    for first in range(0, len(times) - 1, _STEPS_AT_ONCE):
        with np.errstate(all="ignore"):
            block = np.diff(times[first : first + _STEPS_AT_ONCE + 1])
            block *= direction
        least, most = float(block.min()), float(block.max())
        if not least >= 0:
            backwards += (np.flatnonzero(block < 0) + first + 1).tolist()
        even &= 0.99 * interval <= least and most <= 1.01 * interval
        complete &= math.isfinite(least) and math.isfinite(most)
    if np.mean(steps == 0) > 0.05:
        notes.append("The times are too coarse to tell readings apart, so only the mean interval is used.")
        changes = np.flatnonzero(steps > 0)
        between = steps[changes[0] + 1 : changes[-1] + 1] if len(changes) > 1 else steps
        timing = RowTimes(stated_s or float(between[between >= 0].mean()))
    else:
        timing = RowTimes(interval, times if complete and not backwards and direction > 0 else None, even)
    if direction < 0:
        notes.append("The times fall from row to row; the rows were kept in their order.")
    elif backwards and complete and not stamped and _are_restarts(times, backwards, interval):
        timing.restarts, timing.segments_s = backwards, np.split(times, backwards)
    elif backwards:
        notes.append(f"The time steps back at reading {backwards[0] + 1:,}, so only the interval is used.")
    if not complete:
        notes.append("Some times are missing, so only the interval is used.")
    return timing


def _are_restarts(times: FloatArray, backwards: list[int], interval: float) -> bool:
    lengths = np.diff([0, *backwards])
    return bool(lengths.min() > 1 and np.abs(times[backwards] - times[0]).max() < 2 * interval)
