"""Makes a recording of a table."""

from dataclasses import replace
from typing import Any

import numpy as np

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.errors import InputError
from hwnoise.core.recording import Recording
from hwnoise.io.importing.file_names import is_dark
from hwnoise.io.importing.levels import padded
from hwnoise.io.importing.metadata import bracketed, listed, split_unit
from hwnoise.io.importing.options import ReadOptions
from hwnoise.io.importing.tables.cells import DARK_WORDS, number_of
from hwnoise.io.importing.tables.loading import Labels, label_of, load
from hwnoise.io.importing.tables.roles import find_roles
from hwnoise.io.importing.tables.settings import find_settings
from hwnoise.io.importing.tables.table import Column, RawTable
from hwnoise.io.importing.tables.times import RowTimes, find_timing
from hwnoise.io.importing.units import is_unit, standard, to_one_unit

_DARK_FLAGS = {"dark": ("1", "true", "yes"), "shutter": ("closed",)} | dict.fromkeys(
    ("laser", "light", "led"), ("off",)
)


def recording_of(table: RawTable, options: ReadOptions) -> Recording:
    if options.axes and "channel" in options.axes[:-1]:
        raise InputError("--axes is for arrays: a table needs a column for each channel")
    notes = table.notes
    roles = find_roles(table.columns, options, notes)
    readings, times, labels = load(table, roles, options)
    channels = roles.channels
    if not options.channels and (empty := [i for i, c in enumerate(channels) if _is_empty(c, readings[:, i])]):
        if len(empty) == len(channels):
            raise InputError("its channels hold no numbers")
        notes.append(f"Left out as empty: {', '.join(str(channels[index]) for index in empty[:20])}.")
        readings, channels = np.delete(readings, empty, axis=1), np.delete(np.array(channels), empty).tolist()
    if settings := find_settings(channels, readings, roles.steady, options, notes):
        notes.append(f"Left out as settings: {listed([channels[i] for i in settings])}. --channels chooses otherwise.")
        for index in filter(settings.get, settings):
            labels[channels[index]] = Labels.of_numbers(channels[index], readings[:, index])
            roles.levels.append(channels[index])
        readings = np.delete(readings, list(settings), axis=1)
        channels = [column for index, column in enumerate(channels) if index not in settings]
    darks = [column for column in channels if is_dark(column.label)]
    if 0 < len(darks) < len(channels) and options.level is None and not options.channels:
        raise InputError(
            f"{darks[0]} is dark, beside columns that are not: give --level columns if each column is a level of one "
            "detector, or --level none if all are channels"
        )
    names = [split_unit(column.label)[0] or column.label for column in channels]
    units = [options.units or unit for unit in _units(table, channels, [labels[column] for column in roles.units])]
    codes = {
        column: label.codes.array().ravel().astype(np.intp)
        for column, label in labels.items()
        if column not in roles.units
    }
    rows: IntArray | None = None
    in_turn = False
    if roles.which and len(labels[roles.which].names) > 1:
        groups = _channel_rows(roles.which, codes[roles.which], channels)
        names, rows = list(labels[roles.which].names), groups[:, 0]
        in_turn = times is not None and bool((times[groups] != times[rows, None]).any())
        readings, units = readings[groups, 0], units * len(names)
    elif options.channels and times is not None and np.isnan(readings[:1000]).all(axis=1).mean() > 0.3:
        rows = np.flatnonzero(~np.isnan(readings).all(axis=1))
        readings = readings[rows]
        notes.append("Rows in which the chosen channels have no reading were left out.")
    if rows is not None:
        times, codes = None if times is None else times[rows], {column: code[rows] for column, code in codes.items()}
    if by_column := str(options.level).lower() == "columns":  # "1 mW" over a column names the level, not its unit
        units = [options.units or bracketed(column.label) or column.stated_unit for column in channels]
        units = [unit if is_unit(unit) else "" for unit in units]
    readings, unit = to_one_unit(readings, units, notes)
    stated = table.metadata
    timing = RowTimes(stated.interval_s)
    if times is not None:
        timing = find_timing(times, stated.interval_s, roles.times[0].kind != "number", notes)
    levels: list[tuple[Labels, IntArray]] = [(labels[column], codes[column]) for column in roles.levels]
    if by_column:
        fields, names = _by_column(readings, channels, notes), []
    elif levels and (not timing.restarts or any(len(label.names) > 1 for label, _ in levels)):
        fields = _by_level(readings, timing, levels, options, notes)
    else:
        fields = _by_segment(readings, timing, notes)
    recording = Recording(**fields, interval_s=timing.interval_s, units=unit, simultaneous=not in_turn)
    return replace(
        recording,
        bandwidth_hz=stated.bandwidth_hz,
        integration_s=stated.integration_s,
        channel_names=tuple(names) if any(names) else None,
        notes=tuple(notes),
    )


def _is_empty(column: Column, values: FloatArray) -> bool:
    return bool(np.isnan(column.sample).all() and np.isnan(values).all())


def _units(table: RawTable, channels: list[Column], in_rows: list[Labels]) -> list[str]:
    found: dict[int, str] = {}
    for label in in_rows:
        named = sorted({standard(" ".join(name.split())) for name in label.names if name != "nan"})
        if len(named) > 1:
            raise InputError(f"the unit in {label.column} changes ({', '.join(named[:5])}): use a fixed range")
        if named:
            found[label.column.number] = named[0]
    if found:  # each channel's is the next to its right
        places = [min((at for at in found if at > column.number), default=max(found)) for column in channels]
        return [column.unit or found[place] for column, place in zip(channels, places, strict=True)]
    stated = [unit for unit in table.metadata.units if unit]
    if len(stated) != len(channels):
        stated = [stated[0] if len(set(stated)) == 1 else ""] * len(channels)
    return [column.unit or unit for column, unit in zip(channels, stated, strict=True)]


def _groups(codes: IntArray) -> list[IntArray]:
    """The rows of each code, in the order in which the codes first come."""
    order = np.argsort(codes, kind="stable")
    return sorted(np.split(order, np.flatnonzero(np.diff(codes[order])) + 1), key=lambda rows: int(rows[0]))


def _channel_rows(which: Column, codes: IntArray, channels: list[Column]) -> IntArray:
    """Row numbers as (shot, channel). A last scan that is unfinished is left out."""
    if len(channels) > 1:
        raise InputError(f"{which} names the channel of each row: choose the one column of readings with --channels")
    groups = _groups(codes)
    shots = min(map(len, groups))
    if max(map(len, groups)) > shots + 1:
        raise InputError(f"the channels that {which} names have different numbers of readings")
    return np.column_stack([rows[:shots] for rows in groups])


def _by_column(readings: FloatArray, columns: list[Column], notes: list[str]) -> dict[str, Any]:
    dark = np.array([is_dark(column.label) for column in columns])
    dark &= not dark.all()
    notes.append(f"Each column is a level: {listed(np.array(columns)[~dark].tolist())}.")
    darks = readings.T[dark].reshape(-1, 1)
    return {"readings": readings.T[~dark, :, None], "dark": darks[~np.isnan(darks[:, 0])] if dark.any() else None}


def _by_segment(readings: FloatArray, timing: RowTimes, notes: list[str]) -> dict[str, Any]:
    if not timing.restarts:
        times = None if timing.even or timing.times_s is None else (timing.times_s - timing.times_s[0])[None]
        return {"readings": readings[None], "times_s": times}
    notes.append(f"The time starts again: each of the {len(timing.restarts) + 1:,} segments is a pattern.")
    return {"readings": padded(np.split(readings, timing.restarts), notes)}


def _by_level(
    readings: FloatArray,
    timing: RowTimes,
    levels: list[tuple[Labels, IntArray]],
    options: ReadOptions,
    notes: list[str],
) -> dict[str, Any]:
    codes = levels[0][1]
    for label, more in levels[1:]:
        codes = np.unique(codes * len(label.names) + more, return_inverse=True)[1]
    groups = _groups(codes)
    columns, names = [label.column for label, _ in levels], [list(label.names) for label, _ in levels]
    values = [[known[code[rows[0]]] for known, (_, code) in zip(names, levels, strict=True)] for rows in groups]
    if any("nan" in level for level in values if not set(level) & set(DARK_WORDS)):
        raise InputError(f"{columns[0]} is empty in some rows: fill it in, or give --level none")
    marks = DARK_WORDS if options.dark_level is None else (label_of(str(options.dark_level)),)

    def unlit(level: list[str]) -> bool:
        flags = [value.lower() in _DARK_FLAGS.get(c.name, ()) for c, value in zip(columns, level, strict=True)]
        return any(flags) or any(value in marks for value in level)

    dark = [rows for rows, level in zip(groups, values, strict=True) if unlit(level)]
    if options.dark_level is not None and not dark:
        raise InputError(f"--dark-level: no row has {options.dark_level!r} in {columns[0]}")
    groups = [rows for rows, level in zip(groups, values, strict=True) if not unlit(level)]
    values = [level for level in values if not unlit(level)]
    if not groups:
        raise InputError("all its rows are dark: give --level none to read them as one pattern")
    shown = ", ".join("/".join(level) for level in values[:12]) + " …" * (len(values) > 12)
    notes.append(f"Each value of {', '.join(map(str, columns))} is a pattern: {shown}. --level none turns this off.")
    times = None
    if timing.times_s is not None and len(set(map(len, groups))) == 1:
        times = timing.times_s[np.array(groups)] - timing.times_s[0]
        timing.interval_s = None if times.shape[1] > 1 else timing.interval_s  # levels may take turns
    return {
        "readings": padded([readings[rows] for rows in groups], notes),
        "dark": readings[np.concatenate(dark)] if dark else None,
        "drive": _drive(columns, values),
        "times_s": times,
    }


def _drive(columns: list[Column], values: list[list[str]]) -> FloatArray | None:
    """Levels are drives if they are fractions without a unit."""
    chosen = [index for index, column in enumerate(columns) if column.name.startswith("drive")]
    chosen = chosen or [index for index, column in enumerate(columns) if "level" in column.name]
    drive = np.array([[number_of(level[index], ".") for index in chosen] for level in values], np.float64)
    fractions = drive.size and drive.min() >= 0 and drive.max() <= 1 and ((drive > 0) & (drive < 1)).any()
    return drive if fractions and not any(columns[index].unit for index in chosen) else None
