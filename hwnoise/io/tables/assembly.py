"""Makes a recording of a table."""

import io
import tempfile
import weakref
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.errors import InputError
from hwnoise.core.recording import Recording
from hwnoise.io.levels import padded
from hwnoise.io.metadata import split_unit
from hwnoise.io.options import ReadOptions
from hwnoise.io.tables.cells import DARK_WORDS, number_of
from hwnoise.io.tables.roles import Roles, find_roles
from hwnoise.io.tables.table import Column, Table
from hwnoise.io.tables.times import Timing, find_timing, unit_seconds
from hwnoise.io.units import standard, to_one_unit

_ON_DISK_ABOVE_BYTES = 1 << 30
_SCPI_OVERLOAD, _SCPI_NAN = 9.9e37, 9.91e37


class _Growing:
    """Floats that grow by rows without a second copy, in a temporary file if there may be too many for memory."""

    def __init__(self, table: Table) -> None:
        self._store: IO[bytes] = io.BytesIO()
        if table.size_bytes > _ON_DISK_ABOVE_BYTES:
            self._store = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._store.close)

    def add(self, rows: NDArray[Any]) -> None:
        self._store.write(np.ascontiguousarray(rows, np.float64).data)

    def array(self) -> FloatArray:
        if isinstance(self._store, io.BytesIO):
            return np.frombuffer(self._store.getbuffer())
        self._store.flush()
        return np.memmap(self._store, np.float64, "r")


@dataclass
class _Labels:
    """A column of few distinct values, numbered in the order in which they come."""

    column: Column
    codes: _Growing
    names: dict[str, int]

    def add(self, cells: NDArray[Any]) -> None:
        import pandas as pd

        codes, names = pd.factorize(cells)
        self.codes.add(np.array([self.names.setdefault(_label(name), len(self.names)) for name in names])[codes])


def _label(cell: str) -> str:
    """One spelling for 0.5, 0,50 and 5e-1, and for Dark and DARK."""
    number = number_of(cell.strip().replace(",", "."), ".")
    return (
        (cell.strip().lower() if cell.strip().lower() in DARK_WORDS else cell.strip())
        if number is None
        else f"{number:.15g}"
    )


def recording_of(table: Table, options: ReadOptions) -> Recording:
    notes = table.notes
    roles = find_roles(table.columns, options, notes)
    readings, times, labels = _read(table, roles, options)
    channels = roles.channels
    if not options.channels and (empty := [i for i, c in enumerate(channels) if _is_empty(c, readings[:, i])]):
        if len(empty) == len(channels):
            raise InputError("its channels hold no numbers")
        notes.append(f"Left out as empty: {', '.join(str(channels[index]) for index in empty[:20])}.")
        readings, channels = np.delete(readings, empty, axis=1), np.delete(np.array(channels), empty).tolist()
    names = [split_unit(column.label)[0] or column.label for column in channels]
    units = [options.units or unit for unit in _units(table, channels, labels.get(roles.unit))]
    codes = {
        column: label.codes.array().astype(np.intp) for column, label in labels.items() if column is not roles.unit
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
    readings, unit = to_one_unit(readings, units, notes)
    stated = table.metadata
    timing = Timing(stated.interval_s)
    if times is not None:
        timing = find_timing(times, stated.interval_s, roles.times[0].kind != "number", notes)
    levels = [(labels[column], codes[column]) for column in roles.levels]
    fields = _by_level(readings, timing, levels, options, notes) if levels else _by_segment(readings, timing, notes)
    recording = Recording(**fields, interval_s=timing.interval_s, units=unit, simultaneous=not in_turn)
    return replace(
        recording,
        bandwidth_hz=stated.bandwidth_hz,
        integration_s=stated.integration_s,
        channel_names=tuple(names) if any(names) else None,
        notes=tuple(notes),
    )


def _read(table: Table, roles: Roles, options: ReadOptions) -> tuple[FloatArray, FloatArray | None, dict[Any, _Labels]]:
    """The readings as (row, channel), the times in seconds, and the columns of labels."""
    stamps = {}
    if stamped := [column for column in roles.times if column.kind != "number"]:
        from hwnoise.io.tables.stamps import Stamps

        stamps = {column: Stamps(column, options.date_order) for column in stamped}
    scale = 1.0
    if roles.times and not stamps:
        scale = unit_seconds(roles.times[0], options.time_unit, table.metadata.time_unit, table.notes)
    labelled = filter(None, [*roles.levels, roles.which, roles.unit])
    labels = {column: _Labels(column, _Growing(table), {}) for column in labelled}
    readings, clocks = _Growing(table), {column: _Growing(table) for column in roles.times}
    # Index columns are read only so that a row of another sort shows.
    numbers = [column.number for column in (*roles.channels, *roles.indices, *roles.times) if column not in stamps]
    count = 0
    for block in table.blocks(numbers, [column.number for column in (*stamps, *labels)]):
        if not len(block[numbers[0]]):
            continue
        values = np.array([block[column.number] for column in roles.channels], np.float64).T
        count += len(values)
        readings.add(_with_overloads(values))
        for column, clock in clocks.items():
            with np.errstate(over="ignore"):
                clock.add(
                    stamps[column].parts(block[column.number]) if column in stamps else block[column.number] * scale
                )
        for column, label in labels.items():
            label.add(block[column.number])
    if not count:
        raise InputError("it holds no readings")
    parts = [
        stamps[column].seconds(clock.array().reshape(-1, 2), len(stamps) > 1) if column in stamps else clock.array()
        for column, clock in clocks.items()
    ]
    return readings.array().reshape(count, -1), sum(parts[1:], parts[0]) if parts else None, labels


def _with_overloads(values: FloatArray) -> FloatArray:
    """SCPI instruments write 9.9e37 for an overload, and 9.91e37 for no reading."""
    least = _SCPI_OVERLOAD * 0.9999
    if not -least < values.min() <= values.max() < least:
        values[np.isclose(np.abs(values), _SCPI_NAN, rtol=1e-5)] = np.nan
        values[values >= least], values[values <= -least] = np.inf, -np.inf
    return values


def _is_empty(column: Column, values: FloatArray) -> bool:
    return bool(np.isnan(column.sample).all() and np.isnan(values).all())


def _units(table: Table, channels: list[Column], in_rows: _Labels | None) -> list[str]:
    if in_rows and (named := {standard(" ".join(name.split())) for name in in_rows.names if name != "nan"}):
        if len(named) > 1:
            raise InputError(
                f"the unit in {in_rows.column} changes ({', '.join(sorted(named)[:5])}): use a fixed range"
            )
        return [column.unit or next(iter(named)) for column in channels]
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


def _by_segment(readings: FloatArray, timing: Timing, notes: list[str]) -> dict[str, Any]:
    if not timing.restarts:
        times = None if timing.even or timing.times_s is None else (timing.times_s - timing.times_s[0])[None]
        return {"readings": readings[None], "times_s": times}
    notes.append(f"The time starts again: each of the {len(timing.restarts) + 1:,} segments is a pattern.")
    return {"readings": padded(np.split(readings, timing.restarts), notes)}


def _by_level(
    readings: FloatArray, timing: Timing, levels: list[tuple[_Labels, IntArray]], options: ReadOptions, notes: list[str]
) -> dict[str, Any]:
    codes = levels[0][1]
    for label, more in levels[1:]:
        codes = np.unique(codes * len(label.names) + more, return_inverse=True)[1]
    groups = _groups(codes)
    columns, names = [label.column for label, _ in levels], [list(label.names) for label, _ in levels]
    values = [[known[code[rows[0]]] for known, (_, code) in zip(names, levels, strict=True)] for rows in groups]
    if any("nan" in level for level in values if not set(level) & set(DARK_WORDS)):
        raise InputError(f"{columns[0]} is empty in some rows: fill it in, or give --level none")
    marks = DARK_WORDS if options.dark_level is None else (_label(str(options.dark_level)),)

    def is_dark(level: list[str]) -> bool:
        flags = [
            value.lower() in ("1", "true", "yes") for c, value in zip(columns, level, strict=True) if c.name == "dark"
        ]
        return any(flags) or any(value in marks for value in level)

    dark = [rows for rows, level in zip(groups, values, strict=True) if is_dark(level)]
    if options.dark_level is not None and not dark:
        raise InputError(f"--dark-level: no row has {options.dark_level!r} in {columns[0]}")
    groups = [rows for rows, level in zip(groups, values, strict=True) if not is_dark(level)]
    values = [level for level in values if not is_dark(level)]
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
    fractions = drive.size and drive.min() >= 0 and drive.max() <= 1 and (drive % 1).any()
    return drive if fractions and not any(columns[index].unit for index in chosen) else None
