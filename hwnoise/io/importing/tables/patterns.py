"""Parts the readings of a table into patterns. Each function returns fields of a `Recording`."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.errors import InputError
from hwnoise.io.importing.arrays.axes import arranged, chosen_axes
from hwnoise.io.importing.drives import drive_of
from hwnoise.io.importing.file_names import is_dark, names_a_level
from hwnoise.io.importing.levels import consecutive_times, padded, padded_times
from hwnoise.io.importing.metadata import listed
from hwnoise.io.importing.options import ReadOptions
from hwnoise.io.importing.tables.cells import DARK_WORDS, number_of
from hwnoise.io.importing.tables.loading import Labels, label_of
from hwnoise.io.importing.tables.table import Column
from hwnoise.io.importing.tables.times import RowTimes

_DARK_FLAGS = {"dark": ("1", "true", "yes"), "shutter": ("closed",)} | dict.fromkeys(
    ("laser", "light", "led"), ("off",)
)


def groups_of(codes: IntArray) -> list[IntArray]:
    """The rows of each code, in the order in which the codes first come."""
    order = np.argsort(codes, kind="stable")
    return sorted(np.split(order, np.flatnonzero(np.diff(codes[order])) + 1), key=lambda rows: int(rows[0]))


def level_headings(channels: list[Column]) -> list[str]:
    """The headings over groups of columns, such as "dark" and "1 mW", if each is a level of the same channels."""
    headings = list(dict.fromkeys(column.heading for column in channels))
    if len(headings) < 2 or not all(map(names_a_level, headings)):
        return []
    if len({tuple(column.label for column in channels if column.heading == heading) for heading in headings}) > 1:
        raise InputError(f"the levels {listed(headings)} stand over different channels: choose some with --channels")
    return headings


def by_heading(readings: FloatArray, over: list[str], notes: list[str]) -> dict[str, Any]:
    """`over` names the level of each column."""
    levels = {name: readings[:, [one == name for one in over]] for name in dict.fromkeys(over)}
    darks = [name for name in levels if is_dark(name)] * (not all(map(is_dark, levels)))
    dark = np.concatenate([levels.pop(name) for name in darks]) if darks else None
    notes.append(f"The levels stand side by side: {listed([repr(name.strip()) for name in levels])}.")
    return {
        "readings": np.stack(list(levels.values())),
        "dark": None if dark is None else dark[~np.isnan(dark).all(axis=1)],
    }


def by_axes(readings: FloatArray, block_rows: int, options: ReadOptions) -> dict[str, Any]:
    """With three axes, the first counts the blocks of rows that lie under each other."""
    assert options.axes
    block_rows = block_rows or (options.grid[0] if options.grid else 0)
    if len(options.axes) == 3 and block_rows and not len(readings) % block_rows:
        readings = readings.reshape(-1, block_rows, readings.shape[1])
    elif options.axes == ("repeat", "row", "column") and not options.is_dark:
        raise InputError("nothing shows where its frames end: give their size with --grid ROWSxCOLUMNS")
    readings, grid = arranged(readings, chosen_axes(readings.shape, options))
    return {"readings": readings, "grid": grid}


def by_segment(readings: FloatArray, timing: RowTimes, notes: list[str]) -> dict[str, Any]:
    if not timing.restarts:
        times = None if timing.even or timing.times_s is None else (timing.times_s - timing.times_s[0])[None]
        return {"readings": readings[None], "times_s": times}
    notes.append(f"The time starts again: each of the {len(timing.restarts) + 1:,} segments is a pattern.")
    return {
        "readings": padded(np.split(readings, timing.restarts), notes),
        "times_s": consecutive_times(timing.segments_s, timing.interval_s),
    }


def by_level(
    readings: FloatArray,
    timing: RowTimes,
    levels: Sequence[tuple[Labels, IntArray]],
    options: ReadOptions,
    notes: list[str],
) -> dict[str, Any]:
    codes = levels[0][1]
    for label, more in levels[1:]:
        codes = np.unique(codes * len(label.names) + more, return_inverse=True)[1]
    groups = groups_of(codes)
    columns, names = [label.column for label, _ in levels], [list(label.names) for label, _ in levels]
    values = [[known[code[rows[0]]] for known, (_, code) in zip(names, levels, strict=True)] for rows in groups]
    if any({"nan", "inf", "-inf"} & set(level) for level in values if not set(level) & set(DARK_WORDS)):
        raise InputError(f"{columns[0]} is empty in some rows, or infinite: fill it in, or give --level none")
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
    lit, times = padded([readings[rows] for rows in groups], notes), None
    if timing.times_s is not None and timing.interval_s:
        times = padded_times([timing.times_s[rows] - timing.times_s[0] for rows in groups], timing.interval_s)
        timing.interval_s = None if times.shape[1] > 1 else timing.interval_s  # levels may take turns
    return {
        "readings": lit,
        "dark": readings[np.concatenate(dark)] if dark else None,
        "drive": _drive(columns, values, options.replace(dark_level="dark") if dark else options, notes),
        "times_s": times,
    }


def _drive(columns: list[Column], values: list[list[str]], options: ReadOptions, notes: list[str]) -> FloatArray | None:
    """From the columns that are named so, or else the only one that changes."""
    changing = [index for index in range(len(columns)) if len({level[index] for level in values}) > 1]
    chosen = [index for index, column in enumerate(columns) if column.name.startswith("drive")]
    chosen = chosen or changing * (len(changing) == 1)
    chosen = chosen or [index for index in changing if re.search("level", columns[index].name)]
    if len({columns[index].unit for index in chosen}) != 1:
        return None
    numbers = np.array([[number_of(level[index], ".") for index in chosen] for level in values], np.float64)
    return drive_of(numbers, listed([columns[index] for index in chosen]), columns[chosen[0]].unit, options, notes)
