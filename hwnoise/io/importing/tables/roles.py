"""Tells channels from time, index, level and housekeeping columns, by their names and their first rows."""

import re
from dataclasses import dataclass, field

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.io.importing.metadata import listed
from hwnoise.io.importing.options import ReadOptions
from hwnoise.io.importing.tables import doubts
from hwnoise.io.importing.tables.cells import DARK_WORDS
from hwnoise.io.importing.tables.motion import is_even, is_jitter, is_ramp, period_of, step_ends
from hwnoise.io.importing.tables.settings import CHANNEL, is_followed, is_steady, steady_among
from hwnoise.io.importing.tables.table import Column, RawTable
from hwnoise.io.importing.units import is_unit, seconds_in

_TIME = re.compile(r"\b(time(stamps?|s)?|date(time)?|elapsed|epoch|unix(time)?|utc|zeit|temps|tiempo|tempo|tijd)\b")
_DURATION = re.compile(r"\b(integration|exposure|dwell|settl\w+|rise|fall|dead|delay|gate|trig\w*)\b")
_FRACTION = re.compile(r"fraction(al)? ?(sec\w*)?")
_COUNTER = r"index|idx|samples?|iter(ation)?|points?|seq(uence)?|frame|shot|rep(eat|etition)?|scan|sweep|row|trial|run"
_INDEX = re.compile(
    rf"(({_COUNTER}|reading) )?(#|no|nr|num(ber)?|index|id)|({_COUNTER})( set)?|[ink]|step|count|unnamed \d+"
)
_LEVEL = re.compile(
    r"((light|drive|input|power) )?(level|pattern|set ?point|segment|condition)( #| no| index| id)?|drive ?\d*|dark"
    r"|[vip] ?set|set \w+|(\w+ ){1,2}set( ?point)?"
)
_LABEL = re.compile(r"run|label|setting|group|case|shutter|laser|light|led")
_WHICH = re.compile(r"ch(an(nel)?)?( #| no| id| name| index)?|detector|sensor|pixel|variable")
_SPECTRAL = re.compile(r"(wave ?(length|number)|lambda|λ|wl|raman shift|freq(uency)?|pixel)s?( .*)?|nm")
_SURROUNDINGS = re.compile(
    r"(\w+ )?(temp(erature?)?|humidity|pressure|(lat|long|alt)itude|battery|v? ?supply|vbat)( \D*)?"
)
# Words that are as likely over a setting or a derived number as over a detector. Only the values can tell.
_HOUSEKEEPING = re.compile(
    r"\b(status|flags?|range|alarm|valid|quality|comments?|notes?|remarks?|serial)\b"
    r"|^(state|mode|error( code)?|overload(ed)?|gain|trigger|marker|event|ok|variance|min(imum)?|max(imum)?)$"
    r"|^(integration|exposure)|^(dwell|settl\w+|rise|fall|dead|delay|gate|trig\w*) time"
)
_SPREAD = re.compile(r"(.* )?(std|sd|st(d|andard)? ?dev\w*)")
_SUMS = ("sum", "total", "mean", "average", "avg")
_WAVELENGTHS = (100, 25_000)  # in nm or 1/cm, and below a spreadsheet's days


@dataclass
class Roles:
    channels: list[Column] = field(default_factory=list)
    times: list[Column] = field(default_factory=list)
    """One column of numbers, or stamps that add up: a date, a time of day, a fraction of a second."""
    levels: list[Column] = field(default_factory=list)
    indices: list[Column] = field(default_factory=list)
    which: Column | None = None
    """In a table with one row for each channel and reading, such as a spectrum, the column that names the channel."""
    units: list[Column] = field(default_factory=list)
    """Columns that give the unit of each row."""
    steady: dict[Column, bool] = field(default_factory=dict)
    """Columns that start out like settings, and whether each could be a channel. Only the whole of them can tell, so
    they are read with the channels."""


def find_roles(table: RawTable, options: ReadOptions, notes: list[str]) -> Roles:
    roles = _chosen(table, options)
    if options.is_matrix:
        return Roles(roles.channels or [column for column in table.columns if _is_in_matrix(column, table)])
    taken = {*roles.channels, *roles.times, *roles.levels}
    numeric = [column for column in table.columns if column.kind == "number" and not np.isnan(column.sample).all()]
    found: dict[str, list[Column]] = {}
    for column in (column for column in table.columns if column not in taken):
        found.setdefault(_role(table, column, numeric, options, found), []).append(column)
    if options.time is None:
        stamps = found.get("stamp", [])
        # Stamps are often the coarser, and a number named "date" is seldom more than a day.
        by_merit = sorted(found.get("time", []), key=lambda column: (not column.unit, "date" in column.name))
        roles.times = by_merit[:1] or (stamps and [*_date_and_clock(stamps), *found.get("fraction", [])[:1]])
    if not roles.channels and "channel" not in found:  # then a "Temperature" or a lone "Light level" was measured
        lone = [column for role in ("level", "which") for column in found.get(role, []) if column.kind == "number"]
        if measured := found.get("doubtful") or found.get("surroundings") or lone * (len(lone) == 1):
            found = {role: [c for c in cs if c not in measured] for role, cs in found.items()} | {"channel": measured}
    roles.levels = roles.levels or found.get("level", [])
    roles.indices = found.get("index", [])
    roles.channels = roles.channels or found.get("channel", [])
    roles.which, roles.units = next(iter(found.get("which", [])), None), found.get("unit", [])
    if not roles.channels:
        raise InputError(f"no column looks like a channel: choose from {listed(table.columns)} with --channels")
    steady = steady_among([*roles.channels, *found.get("channel", [])], taken)
    if options.axes in (None, ("channel", "repeat")):
        _settle_axes(table, roles, found, len(set(roles.channels) - set(steady)), options)
    if not options.channels:
        roles.channels = _without_sums(roles.channels)
        doubts.refuse_twice(table, roles.channels)
        doubts.refuse_mixed_rates(table, roles.channels, found.get("time", []))
        noisy = [column for column in roles.channels if column not in steady]
        doubts.refuse_strangers(table, noisy, found.get("doubtful", []), "going by the name")
    roles.steady = dict.fromkeys(steady, not options.channels)
    if options.level is None and not roles.which and not roles.levels:  # the number of a run, or an exposure
        counters = [column for column in roles.indices if step_ends(column.sample).size]
        roles.steady |= dict.fromkeys([*counters, *found.get("setting", [])], False)
    roles.channels += [column for column, may_be_channel in roles.steady.items() if not may_be_channel]
    used = {*roles.channels, *roles.times, *roles.levels, roles.which, *roles.units}
    if left := [column for column in table.columns if column not in used and (column.label or column.kind == "number")]:
        notes.append(f"Left out as not channels: {listed(left)}. --channels and --time choose otherwise.")
    return roles


def _is_in_matrix(column: Column, table: RawTable) -> bool:
    """pandas leaves its index without a name, beside columns that have one."""
    unnamed = not column.label and column.number == 0 and bool(table.columns[-1].label)
    is_axis = (unnamed or _INDEX.fullmatch(column.name) or _TIME.search(column.name)) and column.kind == "number"
    return column.kind == "number" and not (is_axis and (np.diff(column.sample) > 0).all())


def _chosen(table: RawTable, options: ReadOptions) -> Roles:
    roles, columns = Roles(), {column.number: column for column in table.columns}
    if options.channels:
        roles.channels = [columns[number] for number in table.choices.several(options.channels, "--channels")]
    for key, chosen, flag in ((options.time, roles.times, "--time"), (options.level, roles.levels, "--level")):
        if key is not None and str(key).lower() not in ("none", "columns"):
            chosen.append(columns[table.choices.one(key, flag)])
    taken = [*roles.channels, *roles.times, *roles.levels]
    if len(set(taken)) < len(taken):
        raise InputError("--channels, --time and --level name one column twice")
    return roles


def _settle_axes(
    table: RawTable, roles: Roles, found: dict[str, list[Column]], measured: int, options: ReadOptions
) -> None:
    """One column of readings against wavelengths is a spectrum. Any other axis needs the user's word."""
    spectral, others = found.get("spectral", []), found.get("axis", [])
    if options.axes:
        roles.which = roles.which or next(iter([*spectral, *others] * (measured == 1)), None)
        return
    ticking = any(len(set(column.sample[:2].tolist())) > 1 for column in roles.times)
    if spectral and measured == 1 and not ticking and not roles.which:
        roles.which = spectral[-1]
    elif (axes := [*spectral, *others]) and options.level is None and not options.channels:
        doubts.refuse_axis(table, axes[0])
    elif options.level is None and not options.channels and not roles.which:
        doubts.refuse_labelled_rows(table, [column for column in found.get("other", []) if column.kind == "text"])


def _role(
    table: RawTable, column: Column, numeric: list[Column], options: ReadOptions, found: dict[str, list[Column]]
) -> str:
    name = column.name
    if column.kind == "stamp":
        return "stamp"
    if column.kind == "number" and CHANNEL.fullmatch(name) and not table.profile.is_spectrum and column.is_noise:
        return "channel"
    values = column.sample if column.kind == "text" else column.sample[np.isfinite(column.sample)]
    if stated := table.profile.role(name):
        return stated if values.size and column.kind == "number" else "other"
    if table.profile.is_spectrum and column in numeric[:1] and len(numeric) < 8:
        return "spectral"
    accompanied = any(other is not column for other in numeric[:2])
    labelling = _LABEL.fullmatch(name) or (_LEVEL.fullmatch(name) and not _INDEX.fullmatch(name))
    labelling = labelling or _WHICH.fullmatch(name)
    repeats = accompanied and labelling and 2 * len(set(values.tolist())) <= max(len(column.sample), 2)
    if accompanied and labelling and "set" in name and column.kind == "number" and is_ramp(values):
        return "level" if options.level is None else "other"
    if repeats and (column.kind == "text" or not is_jitter(values)):
        labels = column.kind == "text" and _LABEL.fullmatch(name) and "" not in values
        if labels or (_LEVEL.fullmatch(name) and (name != "dark" or len(set(values.tolist())) <= 2)):
            return "level" if options.level is None else "other"
        if _WHICH.fullmatch(name) and len(numeric) <= 4 and (column.kind == "text" or (values == values.round()).all()):
            return "which"
    if column.kind == "text":
        return _role_of_text(column, options)
    if _FRACTION.fullmatch(name):
        return "fraction"
    if _SURROUNDINGS.fullmatch(name):
        return "surroundings"
    if _SPREAD.fullmatch(name) and accompanied:
        return "other"
    if _HOUSEKEEPING.search(name) and accompanied:
        if re.match("min|max|var", name) and any(other.name in _SUMS[2:] for other in numeric):
            return "other"
        if is_steady(column) and re.match("gain|exposure|integration", name):
            return "setting"
        return "other" if is_steady(column) or len(set(values)) <= min(max(len(values) // 2, 1), 4) else "doubtful"
    if not accompanied:
        is_axis = (_INDEX.fullmatch(name) or _TIME.search(name)) and (is_even(values) or not values.size)
        return "other" if is_axis else "channel"
    return _role_of_numbers(column, values, numeric, options, found)


def _role_of_text(column: Column, options: ReadOptions) -> str:
    name, values = column.name, column.sample
    if name in ("unit", "units") or (
        not column.label and all((len(v) > 1 and is_unit(v)) or v in ("V", "W") for v in set(values))
    ):
        return "unit"
    if _TIME.search(name) and not _DURATION.search(name) and options.time is None and re.search(r"\d", values[0]):
        return "stamp"  # in a form that may be unknown, which is then reported
    return "level" if options.level is None and any(value.lower() in DARK_WORDS for value in values) else "other"


def _role_of_numbers(
    column: Column, values: FloatArray, numeric: list[Column], options: ReadOptions, found: dict[str, list[Column]]
) -> str:
    name = column.name
    timely = _TIME.search(name) or (column.unit and seconds_in(column.unit) and column.unit != "S")
    if not timely and (len(values) < 2 or CHANNEL.fullmatch(name) or (column.is_noise and column is not numeric[0])):
        return "channel"
    with np.errstate(over="ignore"):
        steps = np.diff(values)
    if timely:  # a measured period or width has a unit of time too
        one_way = not steps.size or max(np.mean(steps >= 0), np.mean(steps <= 0)) > 0.6
        return "time" if values.size and (one_way or _TIME.search(name) or name in ("", "t")) else "other"
    rising, whole, period = np.mean(steps > 0), not (values % 1).any(), period_of(values)
    counts = whole and np.mean(steps == 1) >= 0.5 and ((steps == 1) | (values[1:] <= values[0])).mean() > 0.9
    if _INDEX.fullmatch(name) and whole and (counts or rising > 0.9 or (len(name) > 1 and (steps >= 0).all())):
        return "index"
    times, ramps = found.get("time", []), is_ramp(values)
    if any(np.array_equal(column.sample, time.sample, equal_nan=True) for time in times):
        return "other"
    orderly = is_even(values) or (ramps and rising > 0.95)
    restarts = rising > 0.6 and is_even(values[:3])
    if (name in ("t", "ts") and (orderly or restarts or period)) or (seconds_in(column.unit) and orderly):
        return "time"
    if (_SPECTRAL.fullmatch(name) or column.unit == "nm") and (ramps or period):
        return "spectral"
    if all(is_even(other.sample) for other in numeric if other is not column):
        return "channel"
    leads = all(other in found.get("index", []) for other in numeric[:4] if other.number < column.number)
    if leads and (orderly or (counts and steps.size > 2) or (period and (steps[: period - 1] > 0).all())):
        return _role_of_first(column, values, numeric, counts and not found.get("index"), options)
    if not ramps:
        return "channel"
    return "other" if counts or (times and not name) else "axis"


def _role_of_first(
    column: Column, values: FloatArray, numeric: list[Column], counts: bool, options: ReadOptions
) -> str:
    """For a first column that rises, and whose name does not say what it is."""
    if column.name not in ("", "x") or column.unit:
        if counts and not column.unit:
            return "index"
        return "axis" if is_ramp(values) else "channel"
    if options.time_unit and options.time is None:
        return "time"
    step = float(values[1] - values[0])
    # A clock starts near zero, or counts from some epoch. A wavelength does neither.
    if 50 * step < values[0] < _WAVELENGTHS[1] and (not counts or values[0] > _WAVELENGTHS[0]):
        return "axis" if options.time is None else "channel"
    if counts:
        return "index"
    if options.time is not None:
        return "channel"
    # The few values of an inner loop may be set points, unless they are as small as a digitizer's steps.
    loops = 0 < period_of(column.sample) < 20 and (values[0] > 0 or step >= 0.01)
    return "channel" if loops and is_followed(column, [one for one in numeric[:9] if one is not column]) else "time"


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
