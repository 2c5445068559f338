"""Tells channels from time, index, level and status columns, by their names and their first rows."""

import math
import re
from dataclasses import dataclass, field

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.io.importing.metadata import bracketed, listed, words
from hwnoise.io.importing.options import ReadOptions
from hwnoise.io.importing.tables.cells import DARK_WORDS
from hwnoise.io.importing.tables.settings import CHANNEL, is_jitter, is_steady, steady_among
from hwnoise.io.importing.tables.table import Column
from hwnoise.io.importing.units import is_unit, seconds_in, standard

_TIME = re.compile(
    r"\b(time(stamps?|s)?|date(time)?|elapsed|epoch|unix(time)?|utc|zeit|temps|tiempo|tempo|tijd)\b|^x (value|axis)\b"
)
_SETTING = re.compile(r"\b(integration|exposure|dwell|settl\w+|rise|fall|dead|delay|gate|trig\w*)\b")
_FRACTION = re.compile(r"fraction(al)? ?(sec\w*)?")
_COUNTER = r"index|idx|samples?|iter(ation)?|points?|seq(uence)?|frame|shot|rep(eat|etition)?|scan|sweep|row|trial|run"
_INDEX = re.compile(rf"(({_COUNTER}|reading) )?(#|no|nr|num(ber)?|index|id)|{_COUNTER}|[ink]|step|count|unnamed \d+")
_LEVEL = re.compile(
    r"((light|drive|input|power) )?(level|pattern|set ?point|segment|condition)( #| no| index| id)?|drive ?\d*|dark"
    r"|[vip] ?set|set \w+|(\w+ ){1,2}set( ?point)?"
)
_LABEL = re.compile(r"run|label|setting|group|case|shutter|laser|light|led")
_SUMS = ("sum", "total", "mean", "average", "avg")
_STATUS = re.compile(
    r"\b(status|flags?|range|digits|limit\d*|alarm|valid|quality|comments?|notes?|remarks?|peak detect|serial)\b"
    r"|^(state|mode|error( code)?|overload(ed)?|overflow|nplc|gain|trigger|marker|event|ok|sense|ma?th ?\d?)$"
)
_SPREAD = re.compile(r"(.* )?(std|sd|st(d|andard)? ?dev\w*|variance)|min(imum)?|max(imum)?")
_SURROUNDINGS = re.compile(r"(ambient |room |sensor )?(temp(erature?)?|humidity)\b")
_WHICH = re.compile(r"ch(an(nel)?)?( #| no| id| name| index)?|detector|sensor|pixel|variable")


@dataclass
class Roles:
    channels: list[Column] = field(default_factory=list)
    times: list[Column] = field(default_factory=list)
    """One column of numbers, or stamps that add up: a date, a time of day, a fraction of a second."""
    levels: list[Column] = field(default_factory=list)
    indices: list[Column] = field(default_factory=list)
    which: Column | None = None
    """In a table with one row for each channel and shot, the column that names the channel."""
    units: list[Column] = field(default_factory=list)
    """Columns that give the unit of each row."""
    steady: dict[Column, bool] = field(default_factory=dict)
    """Columns that start out like settings, and whether each could be a channel. Only the whole of them can tell, so
    they are read with the channels."""


def find_roles(columns: list[Column], options: ReadOptions, notes: list[str]) -> Roles:
    roles = Roles()
    roles.channels = [_named(columns, key, "--channels") for key in options.channels or ()]
    for key, chosen, flag in ((options.time, roles.times, "--time"), (options.level, roles.levels, "--level")):
        if key is not None and str(key).lower() not in ("none", "columns"):
            chosen.append(_named(columns, key, flag))
    taken = [*roles.channels, *roles.times, *roles.levels]
    if len(set(taken)) < len(taken):
        raise InputError("--channels, --time and --level name one column twice")
    numeric = [column for column in columns if column.kind == "number" and not np.isnan(column.sample).all()]
    found: dict[str, list[Column]] = {}
    for column in sorted(set(columns) - set(taken), key=lambda column: column.number):
        found.setdefault(_role(column, numeric, options, found.get("time", [])), []).append(column)
    if options.time is None:
        stamps = found.get("stamp", [])
        # Stamps are often the coarser, and a number named "date" is seldom more than a day.
        by_merit = sorted(found.get("time", []), key=lambda column: (not column.unit, "date" in column.name))
        roles.times = by_merit[:1] or (stamps and [*_date_and_clock(stamps), *found.get("fraction", [])[:1]])
    if not roles.channels and "channel" not in found:  # a lone "Light level" or "Sensor" is what was measured
        lone = [column for role in ("level", "which") for column in found.get(role, []) if column.kind == "number"]
        if len(lone) == 1:
            found = {role: [c for c in these if c not in lone] for role, these in found.items()} | {"channel": lone}
    roles.levels = roles.levels or found.get("level", [])
    roles.indices = found.get("index", [])
    roles.channels = roles.channels or found.get("channel", [])
    roles.which, roles.units = next(iter(found.get("which", [])), None), found.get("unit", [])
    if not roles.channels:
        raise InputError(f"no column looks like a channel: choose from {listed(columns)} with --channels")
    if not options.channels:
        roles.channels = _without_sums(roles.channels)
        _refuse_twice(roles.channels)
        _refuse_mixed_rates(roles.channels)
        _refuse_mixed_clocks(found.get("time", []))
    steady = steady_among([*roles.channels, *found.get("channel", [])], set(taken))
    roles.steady = dict.fromkeys(steady, not options.channels)
    if options.level is None and not roles.which and not roles.levels:  # the number of a run or a step
        roles.steady |= {column: False for column in roles.indices if is_steady(column)}
    roles.channels += [column for column, may_be_channel in roles.steady.items() if not may_be_channel]
    used = {*roles.channels, *roles.times, *roles.levels, roles.which, *roles.units}
    if left := [column for column in columns if column not in used and (column.label or column.kind == "number")]:
        notes.append(f"Left out as not channels: {listed(left)}. --channels and --time choose otherwise.")
    return roles


def _role(column: Column, numeric: list[Column], options: ReadOptions, times: list[Column]) -> str:
    name = column.name
    if column.kind == "stamp":
        return "stamp"
    values = column.sample if column.kind == "text" else column.sample[np.isfinite(column.sample)]
    accompanied = any(other is not column for other in numeric[:2])
    labelling = _LABEL.fullmatch(name) or _LEVEL.fullmatch(name) or _WHICH.fullmatch(name)
    repeats = accompanied and labelling and 2 * len(set(values.tolist())) <= max(len(column.sample), 2)
    if repeats and (column.kind == "text" or not is_jitter(values)):
        labels = column.kind == "text" and _LABEL.fullmatch(name) and "" not in values
        if labels or (_LEVEL.fullmatch(name) and (name != "dark" or len(set(values.tolist())) <= 2)):
            return "level" if options.level is None else "other"
        if _WHICH.fullmatch(name) and len(numeric) <= 4 and (column.kind == "text" or (values == values.round()).all()):
            return "which"
    if column.kind == "text":
        if name in ("unit", "units") or (
            not column.label and all((len(v) > 1 and is_unit(v)) or v in ("V", "W") for v in set(values))
        ):
            return "unit"
        if _TIME.search(name) and not _SETTING.search(name) and options.time is None and re.search(r"\d", values[0]):
            return "stamp"  # in a form that may be unknown, which is then reported
        marks_dark = options.level is None and any(value.lower() in DARK_WORDS for value in values)
        return "level" if marks_dark else "other"
    if _FRACTION.fullmatch(name):
        return "fraction"
    if _STATUS.search(name) or (_SETTING.search(name) and _TIME.search(name) and accompanied):
        return "other"
    if _SPREAD.fullmatch(name) and accompanied and not _even(values):
        return "other"
    if _SURROUNDINGS.match(name) and any(
        not _SURROUNDINGS.match(c.name) and not seconds_in(c.unit or "s") for c in numeric
    ):
        return "other"
    if column.unit.lower() == "sequence":
        return "index"
    if not accompanied:
        is_axis = (_INDEX.fullmatch(name) or _TIME.search(name)) and (_even(values) or not values.size)
        return "other" if is_axis else "channel"
    return _role_of_numbers(column, values, numeric, options, times)


def _role_of_numbers(
    column: Column, values: FloatArray, numeric: list[Column], options: ReadOptions, times: list[Column]
) -> str:
    name = column.name
    with np.errstate(over="ignore"):
        steps = np.diff(values)
    timely = _TIME.search(name) or (seconds_in(column.unit) and column.unit != "S")
    if timely and not values.size:
        return "other" if np.isnan(column.sample).all() and name.startswith("x ") else "time"
    if timely:  # a measured period or width has a unit of time too
        one_way = not steps.size or max(np.mean(steps >= 0), np.mean(steps <= 0)) > 0.6
        return "time" if one_way or _TIME.search(name) or name in ("", "t") else "other"
    if not steps.size or CHANNEL.fullmatch(name):
        return "channel"
    rising, whole = np.mean(steps > 0), not (values % 1).any()
    counts = whole and np.mean(steps == 1) >= 0.5 and ((steps == 1) | (values[1:] <= values[0])).mean() > 0.9
    if _INDEX.fullmatch(name) and whole and (counts or rising > 0.9 or (len(name) > 1 and (steps >= 0).all())):
        return "index"
    if any(np.array_equal(column.sample, time.sample, equal_nan=True) for time in times):
        return "other"
    # Noise does not rise row after row.
    orderly = _even(values) or (rising > 0.95 and steps.size >= 7)
    restarts = rising > 0.6 and _even(values[:3])
    if (name in ("t", "ts") and (orderly or restarts)) or (seconds_in(column.unit) and orderly):
        return "time"
    if (
        column is not numeric[0]
        or not (orderly or (counts and steps.size > 2))
        or all(_even(other.sample) for other in numeric[1:])
    ):
        return "channel"
    if counts and not (options.time_unit and name in ("", "x")):
        return "index"
    if name in ("", "x") and not column.unit:
        return "time" if options.time is None else "channel"
    return "other" if _even(values) and steps.size >= 7 else "channel"


def _even(values: FloatArray) -> bool:
    with np.errstate(all="ignore"):
        steps = np.diff(values)
        return steps.size > 1 and bool(steps[0] > 0 and np.abs(steps / steps[0] - 1).max() < 0.01)


def _date_and_clock(stamps: list[Column]) -> list[Column]:
    clocks = [column for column in stamps if any(":" in cell for cell in column.sample[:5])]
    dates = [column for column in stamps if column not in clocks]
    has_date = clocks and any(re.search(r"\d[-/.]\d+[-/.]|[A-Za-z]{3}", cell) for cell in clocks[0].sample[:5])
    return clocks[:1] if has_date else dates[:1] + clocks[:1]


def _without_sums(channels: list[Column]) -> list[Column]:
    """A spreadsheet's column of means would pass for a channel that shares the noise of all the others."""
    rest = [column for column in channels if column.name not in _SUMS]
    if not 1 < len(rest) < len(channels):
        return channels

    def is_sum(column: Column) -> bool:
        with np.errstate(all="ignore"):
            error = np.abs(
                column.sample - sum(one.sample for one in rest) / (1 if column.name in _SUMS[:2] else len(rest))
            )
            return bool(np.mean(error[1:] <= 0.2 * np.abs(np.diff(column.sample))) > 0.6) if len(error) > 1 else False

    return [column for column in channels if column.name not in _SUMS or not is_sum(column)]


def _refuse_twice(channels: list[Column]) -> None:
    logarithms = {column.name: column for column in channels if column.name and standard(column.unit) == "dBm"}
    for column in channels:
        if column.name in logarithms and standard(column.unit).endswith("W"):
            raise InputError(f"{logarithms[column.name]} and {column} are one reading: choose one with --channels")


def _refuse_mixed_rates(channels: list[Column]) -> None:
    def gaps(column: Column) -> float:
        present = np.flatnonzero(~np.isnan(column.sample))
        return 1 - present.size / (present[-1] + 1) if present.size > 1 and len(column.sample) >= 8 else 0.0

    shares = {column: gaps(column) for column in channels}
    least = min(shares.values())
    if slow := [column for column in channels if shares[column] > least + 0.3]:
        fast = [column for column in channels if shares[column] <= least + 0.3]
        raise InputError(
            f"its columns are sampled at different rates: choose the fast ones ({listed(fast)}) "
            f"or the slow ones ({listed(slow)}) with --channels"
        )


def _refuse_mixed_clocks(times: list[Column]) -> None:
    """For tables that give each channel its own column of times."""
    alike = [column for column in times if column.label == times[0].label and np.isfinite(column.sample[:2]).sum() == 2]
    steps = [float(column.sample[1]) - float(column.sample[0]) for column in alike]
    if steps and not math.isclose(min(steps), max(steps), rel_tol=0.05):
        raise InputError("its channels are sampled at different rates: choose by number with --channels and --time")


def _named(columns: list[Column], key: int | str, flag: str) -> Column:
    text = str(key).strip()
    by_name = (
        [column for column in columns if column.label == text],
        [column for column in columns if words(text) and words(text) in (column.name, words(column.label))],
        [column for column in columns if column.label.removesuffix(f"({bracketed(column.label)})").strip() == text],
    )
    by_number = [column for column in columns if str(column.number) == text]
    matches = next(filter(None, [by_number] if isinstance(key, int) else [*by_name, by_number]), [])
    if len(matches) != 1:
        cause = "fits several columns: give its number" if matches else "is not a column"
        raise InputError(f"{flag}: {key!r} {cause}. The columns are {listed(columns)}")
    return matches[0]
