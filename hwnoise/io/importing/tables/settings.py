"""Tells a column that was set from a channel that is quiet, coarse or square, where its name does not."""

import re

import numpy as np

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.errors import InputError
from hwnoise.io.importing.options import ReadOptions
from hwnoise.io.importing.tables.motion import period_of, step_ends
from hwnoise.io.importing.tables.table import Column, RawTable
from hwnoise.io.importing.units import unit_base

CHANNEL = re.compile(r"(ch(an(nel)?)?|ai|pd|c) ?(\d{1,5}|[a-z])")
MEASURED = re.compile(r"\b(mon(itor)?|ref(erence)?|meas(ured)?|signal|sum|total)\d*\b")


def is_steady(column: Column) -> bool:
    return not column.is_noise and bool(step_ends(column.sample).size or period_of(column.sample))


def family_of(column: Column) -> str:
    """The same for PD1 and PD2."""
    return re.sub(r"\d+| \w$|^[^vi]$", "", column.name)


def _is_unnamed(column: Column) -> bool:
    return not column.unit and (not column.label or column.label == str(column.number))


def steady_among(columns: list[Column], chosen: set[Column]) -> list[Column]:
    """A column that is named like a noisy one, as PD2 beside PD1, is a channel however still it is."""
    outer = {*columns[:2], *columns[-1:]}  # where a table without names has its settings
    quiet = dict.fromkeys(
        column
        for column in columns
        if column not in chosen
        and is_steady(column)
        and (family_of(column) or (_is_unnamed(column) and column in outer))
    )
    families = {family_of(column) for column in columns if column not in quiet} if quiet else set()
    unlike = [column for column in quiet if families and (family_of(column) or None) not in families]
    return [column for column in unlike if not CHANNEL.fullmatch(column.name) and not MEASURED.search(column.name)]


def find_settings(
    table: RawTable, columns: list[Column], readings: FloatArray, steady: dict[Column, bool], options: ReadOptions
) -> dict[int, bool]:
    """The places of the columns that are no channels, and whether each tells levels apart.

    `steady` holds those that start out like settings, and whether each could be a channel at all.
    """
    if not steady:
        return {}
    noisy = [index for index, column in enumerate(columns) if column not in steady]
    units = {unit_base(columns[index].unit) for index in noisy}
    found = {}
    for index, column in enumerate(columns):
        if column not in steady:
            continue
        values = readings[:, index]
        rows = _settled_rows(values)
        followed = len(rows) > 1 and _follow(readings[rows][..., noisy])
        named, foreign = not _is_unnamed(column), column.unit and unit_base(column.unit) not in units
        if not steady[column] or (rows.size and (foreign or (named and len(rows) == 1))):
            found[index] = followed and options.level is None
        elif followed and len(set(values[rows[:, 0]])) > 2:
            found[index] = options.level is None
        elif len(rows) > 1 and (followed or (named and not column.unit) or period_of(values)) and options.level is None:
            raise InputError(
                f"{column} moves in steps: give --level {table.spelled([column])} if it was set, --level none if it is "
                f"a channel, or --channels {table.spelled([columns[index] for index in noisy])} to leave it out"
            )
        elif len(rows) > 1 and named and options.level is None:
            table.notes.append(f"{column} moves in steps, and was taken as a channel; --level makes it the level.")
    return found


def is_followed(column: Column, others: list[Column]) -> bool:
    """Going by the first rows alone."""
    return _follow(np.column_stack([other.sample for other in others])[_settled_rows(column.sample)])


def _settled_rows(values: FloatArray) -> IntArray:
    """Some rows of each step, as (step, row). Empty if it does not move as a setting does."""
    if (ends := step_ends(values)).size:
        count = min(int(np.diff(ends[:-1], prepend=0).min(initial=ends[0])), 50)
        return ends[:: 1 + len(ends) // 200, None] - 1 - np.arange(count)
    period = period_of(values)
    return np.arange(0, period, 1 + period // 200)[:, None] + period * np.arange(min(len(values) // (period or 1), 50))


def _follow(steps: FloatArray) -> bool:
    """Whether some channel of (step, row, channel) differs from step to step by more than its noise."""
    steps = np.ma.masked_invalid(steps)
    with np.errstate(all="ignore"):
        return bool(np.ma.filled(steps.mean(axis=1).var(axis=0) > steps.var(axis=1).mean(axis=0), False).any())
