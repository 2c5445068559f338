"""Refuses tables whose columns could be read in more than one way. Each message gives the options that settle it."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from hwnoise.core.errors import InputError
from hwnoise.io.importing.file_names import is_dark
from hwnoise.io.importing.metadata import listed
from hwnoise.io.importing.options import ReadOptions
from hwnoise.io.importing.tables.motion import period_of
from hwnoise.io.importing.tables.settings import CHANNEL, MEASURED, family_of
from hwnoise.io.importing.tables.table import Column, RawTable
from hwnoise.io.importing.units import standard, unit_base


def refuse_axis(table: RawTable, axis: Column) -> None:
    name = table.spelled([axis])
    raise InputError(
        f"{axis} runs like the axis of a spectrum or a sweep: give --axes channel,repeat if each row is a pixel of a "
        f"spectrum, --level {name} if it was set, --time {name} if it is the time, or --axes repeat,channel to leave "
        "it out"
    )


def refuse_labelled_rows(table: RawTable, texts: Sequence[Column]) -> None:
    """Text that names each row, or goes round in a cycle, shows that the rows are not all readings of one thing."""
    for column in texts:
        labels, codes = np.unique(column.sample.astype(str), return_inverse=True)
        if period_of(codes.astype(float)):
            raise InputError(
                f"each row is a field that {column} names ({listed(labels.tolist())}): give --level "
                f"{table.spelled([column])} to read each field as a pattern, or --level none if the rows are alike"
            )
        if not column.number and 1 < len(labels) == len(codes) < len(table.columns) // 4:
            raise InputError(
                f"{column} names each of a few long rows: give --axes channel,repeat if each row is a channel, "
                "--axes pattern,repeat if it is a level, or --axes repeat,channel if it is one reading"
            )


def refuse_strangers(table: RawTable, channels: Sequence[Column], strangers: Sequence[Column], why: str) -> None:
    apart = set(strangers)
    rest = [column for column in channels if column not in apart]
    if strangers and rest:
        every = sorted([*rest, *strangers], key=lambda column: column.number)
        raise InputError(
            f"{listed(strangers)} may not be what the detectors read, {why}: give --channels {table.spelled(rest)} "
            f"to leave that out, or --channels {table.spelled(every)} if all are channels"
        )


def refuse_unlike(table: RawTable, channels: Sequence[Column], options: ReadOptions) -> None:
    """For the columns that are left once the settings are known."""
    darks = [column for column in channels if is_dark(column.label)]
    if 0 < len(darks) < len(channels) and options.level is None:
        raise InputError(
            f"{darks[0]} is dark, beside columns that are not: give --level columns if each column is a level of one "
            "detector, or --level none if all are channels"
        )
    if darks or options.each_column_is_a_level:
        return
    bases = {unit: unit_base(unit) for unit in {column.unit for column in channels}}
    if len(set(bases.values()) - {""}) > 1 and not table.profile.mixes_units:
        usual = Counter(bases[column.unit] for column in channels if column.unit).most_common(1)[0][0]
        others = [column for column in channels if bases[column.unit] not in (usual, "")]
        others = [column for column in others if not CHANNEL.fullmatch(column.name)]
        refuse_strangers(table, channels, others, "having another unit")
    families = {column: family_of(column) for column in channels}
    family, size = Counter(families.values()).most_common(1)[0]
    if family and 1 < size >= len(channels) - size and not table.profile.mixes_units:
        units = {bases[column.unit] for column in channels if families[column] == family} - {""}
        sizes = Counter(families.values())
        others = [column for column in channels if sizes[families[column]] == 1 and bases[column.unit] not in units]
        others = [
            column for column in others if not CHANNEL.fullmatch(column.name) and not MEASURED.search(column.name)
        ]
        refuse_strangers(table, channels, others, "being named unlike the rest")


def refuse_twice(table: RawTable, channels: Sequence[Column]) -> None:
    logarithms = {c.name: c for c in channels if c.name and c.unit and standard(c.unit) == "dBm"}
    for column in channels:
        if column.name in logarithms and standard(column.unit).endswith("W"):
            linear = [one for one in channels if logarithms.get(one.name) is not one]
            raise InputError(
                f"{logarithms[column.name]} and {column} are one reading: give --channels {table.spelled(linear)}"
            )


def refuse_mixed_rates(table: RawTable, channels: Sequence[Column], times: Sequence[Column]) -> None:
    def gaps(column: Column) -> float:
        present = np.flatnonzero(~np.isnan(column.sample))
        return 1 - present.size / (present[-1] + 1) if present.size > 1 and len(column.sample) >= 8 else 0.0

    shares = {column: gaps(column) for column in channels}
    least = min(shares.values())
    if slow := [column for column in channels if shares[column] > least + 0.3]:
        fast = [column for column in channels if shares[column] <= least + 0.3]
        raise InputError(
            f"its columns are sampled at different rates: give --channels {table.spelled(fast)} for the fast ones "
            f"({listed(fast)}), or --channels {table.spelled(slow)} for the slow ones ({listed(slow)})"
        )
    # Some tables give each channel its own column of times.
    alike = [column for column in times if column.label == times[0].label and np.isfinite(column.sample[:2]).sum() == 2]
    steps = [float(column.sample[1]) - float(column.sample[0]) for column in alike]
    if steps and not math.isclose(min(steps), max(steps), rel_tol=0.05):
        raise InputError(
            "its channels are sampled at different rates: choose one with its times, "
            f"as in --channels {table.spelled(channels[:1])} --time {table.spelled(alike[:1])}"
        )
