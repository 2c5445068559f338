"""Makes a recording of a table."""

import numpy as np

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.errors import InputError
from hwnoise.core.recording import Recording
from hwnoise.io.importing.metadata import bracketed, listed, split_unit
from hwnoise.io.importing.options import ReadOptions
from hwnoise.io.importing.tables import patterns
from hwnoise.io.importing.tables.doubts import refuse_unlike
from hwnoise.io.importing.tables.loading import Labels, Loaded, load
from hwnoise.io.importing.tables.roles import Roles, find_roles
from hwnoise.io.importing.tables.settings import find_settings
from hwnoise.io.importing.tables.table import Column, RawTable
from hwnoise.io.importing.tables.times import RowTimes, find_timing
from hwnoise.io.importing.units import is_unit, standard, to_one_unit


def recording_of(table: RawTable, options: ReadOptions) -> Recording:
    notes, stated = table.notes, table.metadata
    if table.profile.refusal:
        raise InputError(f"it is a {table.profile.name}, in which {table.profile.refusal}")
    roles = find_roles(table, options, notes)
    loaded = load(table, roles, options)
    _sift_channels(table, roles, loaded, options)
    channels, readings, times, labels = roles.channels, loaded.readings, loaded.times_s, loaded.labels
    headings = patterns.level_headings(channels) if options.level is None else []
    if not (options.channels or headings or options.is_matrix):
        refuse_unlike(table, channels, options)
    names = _names(channels, bool(headings))
    units = [options.units or unit for unit in _units(table, channels, [labels[column] for column in roles.units])]
    codes = {column: labels[column].codes.array().ravel().astype(np.intp) for column in labels.keys() - roles.units}
    rows: IntArray | None = None
    in_turn = False
    if roles.which and len(labels[roles.which].names) > 1:
        groups = _channel_rows(roles.which, codes[roles.which], channels, notes)
        names, rows = list(labels[roles.which].names), groups[:, 0]
        in_turn = times is not None and bool((times[groups] != times[rows, None]).any())
        readings, units = readings[groups, 0], units * len(names)
    elif options.channels and times is not None and np.isnan(readings[:1000]).all(axis=1).mean() > 0.3:
        rows = np.flatnonzero(~np.isnan(readings).all(axis=1))
        readings = readings[rows]
        notes.append("Rows in which the chosen channels have no reading were left out.")
    if rows is not None:
        times, codes = None if times is None else times[rows], {column: code[rows] for column, code in codes.items()}
    if options.each_column_is_a_level:  # "1 mW" over a column names the level, not its unit
        units = [options.units or bracketed(column.label) or column.stated_unit for column in channels]
        units = [unit if is_unit(unit) else "" for unit in units]
    readings, unit = to_one_unit(readings, units, notes)
    timing = RowTimes(stated.interval_s)
    if times is not None:
        timing = find_timing(times, stated.interval_s, roles.times[0].kind != "number", notes)
    levels = [(labels[column], codes[column]) for column in roles.levels]
    block_rows = 0 if levels or rows is not None or times is not None else loaded.block_rows or table.block_rows
    if options.axes not in (None, ("repeat", "channel"), ("repeat",)) and not levels and not roles.which:
        fields = patterns.by_axes(readings, block_rows or next(iter(timing.restarts), 0), options)
        names = names if options.axes[-1] == "channel" else []
        timing.interval_s = timing.interval_s if "repeat" in options.axes[-2:-1] else stated.interval_s
    elif block_rows and options.axes is None and not options.has_no_levels:
        raise InputError(
            f"its rows come in blocks of {block_rows:,}: give --axes repeat,row,column if each block is a frame, "
            "--axes pattern,repeat,channel if each is a level, or --axes repeat,channel to read on"
        )
    elif options.each_column_is_a_level:  # the spaces keep columns of one name apart
        over = [column.label + " " * index for index, column in enumerate(channels)]
        fields, names = patterns.by_heading(readings, over, notes), []
    elif headings:
        fields = patterns.by_heading(readings, [column.heading for column in channels], notes)
        names = [name for name, column in zip(names, channels, strict=True) if column.heading == headings[0]]
    elif levels and (not timing.restarts or any(len(label.names) > 1 for label, _ in levels)):
        fields = patterns.by_level(readings, timing, levels, options, notes)
    else:
        fields = patterns.by_segment(readings, timing, notes)
    return Recording(
        **fields,
        interval_s=timing.interval_s,
        units=unit,
        simultaneous=not in_turn,
        bandwidth_hz=stated.bandwidth_hz,
        integration_s=stated.integration_s,
        channel_names=tuple(names) if any(names) else None,
        notes=tuple(notes),
    )


def _sift_channels(table: RawTable, roles: Roles, loaded: Loaded, options: ReadOptions) -> None:
    """Takes out the columns that turn out to be empty or settings. A setting that the readings follow is a level."""

    def leave_out(places: list[int], why: str) -> None:
        table.notes.append(f"Left out as {why}: {listed([roles.channels[i] for i in places])}. See --channels.")
        loaded.readings = np.delete(loaded.readings, places, axis=1)
        roles.channels = np.delete(np.array(roles.channels), places).tolist()

    empty = [index for index, column in enumerate(roles.channels) if _is_empty(column, loaded.readings[:, index])]
    if empty and not options.channels:
        if len(empty) == len(roles.channels):
            raise InputError("its channels hold no numbers")
        leave_out(empty, "empty")
    if settings := find_settings(table, roles.channels, loaded.readings, roles.steady, options):
        for index in filter(settings.get, settings):
            loaded.labels[roles.channels[index]] = Labels.of_numbers(roles.channels[index], loaded.readings[:, index])
            roles.levels.append(roles.channels[index])
        leave_out(list(settings), "settings")


def _names(channels: list[Column], headings_are_levels: bool) -> list[str]:
    names = [split_unit(column.label)[0] or column.label for column in channels]
    if headings_are_levels or len(set(names)) == len(names):
        return names
    return [f"{split_unit(column.heading)[0]} {name}".strip() for column, name in zip(channels, names, strict=True)]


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


def _channel_rows(which: Column, codes: IntArray, channels: list[Column], notes: list[str]) -> IntArray:
    """Row numbers as (repeat, channel). A last scan that is unfinished is left out."""
    if len(channels) > 1:
        raise InputError(f"{which} names the channel of each row: choose the one column of readings with --channels")
    groups = patterns.groups_of(codes)
    repeats = min(map(len, groups))
    if max(map(len, groups)) > repeats + (repeats > 1):
        raise InputError(f"the channels that {which} names have different numbers of readings")
    notes.append(f"Each value of {which} is a channel.")
    return np.column_stack([rows[:repeats] for rows in groups])
