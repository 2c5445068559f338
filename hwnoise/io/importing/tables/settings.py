"""Tells a column that was set from a channel that is quiet, coarse or square, where its name does not."""

import re

import numpy as np

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.errors import InputError
from hwnoise.io.importing.options import ReadOptions
from hwnoise.io.importing.tables.table import Column
from hwnoise.io.importing.units import common_base, standard

CHANNEL = re.compile(r"(ch(an(nel)?)?|ai|pd|c) ?\w{1,3}")
_MEASURED = re.compile(r"\b(mon(itor)?|ref(erence)?|meas(ured)?|signal)\d*\b")
_SHORTEST_STEP = 5


def _step_ends(values: FloatArray) -> IntArray:
    """Empty unless it moves as a setting does, and no noise. The last step may be cut short."""
    rows = np.flatnonzero(np.isfinite(values))
    values = values[rows]
    ends = np.append(np.flatnonzero(values[1:] != values[:-1]) + 1, len(values))
    lengths = np.diff(ends, prepend=0)
    return rows[ends - 1] + 1 if lengths[: max(len(lengths) - 1, 1)].min() >= _SHORTEST_STEP else ends[:0]


def is_steady(column: Column) -> bool:
    return bool(_step_ends(column.sample).size)


def steady_among(columns: list[Column], chosen: set[Column]) -> list[Column]:
    """A column that is named like a noisy one, as PD2 beside PD1, is a channel however still it is."""

    def family(column: Column) -> str:
        return re.sub(r"\d+| \w$|^[^vi]$", "", column.name)

    quiet = dict.fromkeys(column for column in columns if column not in chosen and family(column) and is_steady(column))
    families = {family(column) for column in columns if column not in quiet} if quiet else set()
    unlike = [column for column in quiet if families and family(column) not in families]
    return [column for column in unlike if not CHANNEL.fullmatch(column.name) and not _MEASURED.search(column.name)]


def find_settings(
    columns: list[Column], readings: FloatArray, steady: dict[Column, bool], options: ReadOptions, notes: list[str]
) -> dict[int, bool]:
    """The places of the columns that are no channels, and whether each tells levels apart.

    `steady` holds those that start out like settings, and whether each could be a channel at all.
    """
    if not steady:
        return {}
    noisy = [index for index, column in enumerate(columns) if column not in steady]
    units = {common_base([standard(columns[index].unit)])[0] for index in noisy}
    found = {}
    for index, column in enumerate(columns):
        if column not in steady:
            continue
        ends = _step_ends(readings[:, index])
        foreign = column.name == "wavelength" or (column.unit and common_base([standard(column.unit)])[0] not in units)
        followed = len(ends) > 1 and _follow(readings, noisy, ends)
        if not steady[column] or (foreign and ends.size) or (followed and len(set(readings[ends - 1, index])) > 2):
            found[index] = followed and options.level is None
        elif followed and options.level is None:
            raise InputError(
                f"the readings follow the two values of {column}: give --level {column} if it was set, "
                "or --level none if it is a channel"
            )
        elif len(ends) > 1 and options.level is None:
            notes.append(f"{column} moves in steps, and was taken as a channel; --level makes it the level.")
    return found


def _follow(readings: FloatArray, channels: list[int], ends: IntArray) -> bool:
    """Whether some channel differs from step to step by more than its noise, where the steps have settled."""
    count = min(int(np.diff(ends[:-1], prepend=0).min()), 50)
    rows = ends[:: 1 + len(ends) // 200, None] - 1 - np.arange(count)
    steps = np.ma.masked_invalid(readings[rows][..., channels])
    with np.errstate(all="ignore"):
        return bool(np.ma.filled(steps.mean(axis=1).var(axis=0) > steps.var(axis=1).mean(axis=0), False).any())


def is_jitter(values: FloatArray) -> bool:
    """Coarse noise repeats its values too, but wanders among them and seldom reaches the outermost."""
    counts = np.unique(values, return_counts=True)[1]
    return len(counts) > 2 and 2 * (counts[0] + counts[-1] + 2) < counts.max() and not _step_ends(values).size
