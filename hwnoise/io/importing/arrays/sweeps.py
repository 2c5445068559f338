"""Arrays whose dimensions have names and coordinates, as xarray and QCoDeS save a sweep."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hwnoise.core.errors import InputError
from hwnoise.core.recording import Recording
from hwnoise.io.importing.arrays.axes import axis_named
from hwnoise.io.importing.arrays.named import Variable, text_of
from hwnoise.io.importing.choosing import Choices
from hwnoise.io.importing.drives import drive_of
from hwnoise.io.importing.metadata import listed, split_unit, words
from hwnoise.io.importing.options import ReadOptions
from hwnoise.io.importing.units import common_base, seconds_in, unit_base

VARIABLES = "channel"
"""The dimension along which several variables are stacked."""
Coordinates = Mapping[str, Variable]


def share_dimensions(variables: Sequence[Variable]) -> bool:
    first = variables[0]
    alike = len({(one.name.rpartition("/")[0], frozenset(one.dimensions)) for one in variables}) == 1
    return alike and len(set(first.dimensions) - {""}) == len(first.shape)


def named_axes(dimensions: Sequence[str], coordinates: Coordinates, stacked: bool) -> list[str]:
    """For each dimension its axis, or "" if neither its name nor its coordinate says."""
    axes = []
    for name in dimensions:
        axis, coordinate = axis_named(words(split_unit(name)[0])), coordinates.get(name)
        if coordinate and not axis:
            values = coordinate.load()
            if values.dtype.kind in "mM" or seconds_in(coordinate.unit):
                axis = "" if "repeat" in map(axis_named, map(words, dimensions)) else "repeat"
            elif values.dtype.kind not in "fiu":
                axis = "channel"
            elif coordinate.unit or values[0] not in (0, 1) or (np.diff(values) != 1).any():
                axis = "pattern"
        # Variables that are read at each wavelength are detectors behind a swept laser.
        axes.append("pattern" if stacked and name != VARIABLES and "wavelength" in name.lower() else axis)
    return axes


def stacked(variables: Sequence[Variable], options: ReadOptions) -> Variable:
    """Variables over the same dimensions, as the channels of one array."""
    choices = Choices({index: one.leaf for index, one in enumerate(variables)})
    if options.channels:
        variables = [variables[index] for index in choices.several(options.channels, "--channels")]
    first = variables[0]
    base, factors = common_base([one.unit for one in variables])
    if base is None:
        alike = [index for index, one in enumerate(variables) if unit_base(one.unit) == unit_base(first.unit)]
        units = listed([f"{one.leaf} in {one.unit or 'none'}" for one in variables])
        advice = "choose others" if options.channels else f"give --channels {choices.spelled(alike)}, or others"
        raise InputError(f"its variables have different units ({units}): {advice} that share one")
    arrays = [one.load().transpose([one.dimensions.index(name) for name in first.dimensions]) for one in variables]
    array, attributes = np.stack(arrays, axis=-1), {**first.attributes, "channel_names": [v.leaf for v in variables]}
    if len(set(factors)) > 1:
        array, attributes = array * factors, {"units": base} | {k: v for k, v in attributes.items() if k != "units"}
    return Variable.holding(first.name, array, attributes=attributes, dimensions=[*first.dimensions, VARIABLES])


def channel_labels(dimensions: Sequence[str], axes: Sequence[str], coordinates: Coordinates) -> list[str]:
    named = [
        coordinates[n] for n, axis in zip(dimensions, axes, strict=False) if axis == "channel" and n in coordinates
    ]
    return [text_of(label) for label in named[0].load()] if len(named) == 1 else []


def with_levels(
    recording: Recording, dimensions: Sequence[str], axes: Sequence[str], coordinates: Coordinates, options: ReadOptions
) -> Recording:
    """Takes the drive, and the dark if it is asked for, from the coordinate of the one dimension that was swept."""
    swept = [name for name, axis in zip(dimensions, axes, strict=False) if axis == "pattern" and name]
    if not swept:
        return recording
    notes = [*recording.notes, f"Each value of {listed(list(map(repr, swept)))} is a pattern; --axes says otherwise."]
    fields: dict[str, Any] = {}
    if len(swept) == 1 and (coordinate := coordinates.get(swept[0])):
        values = coordinate.load()
        marks = ("dark",) if options.dark_level is None else (str(options.dark_level), _plain(options.dark_level))
        dark = np.array([_plain(text_of(value)).lower() in marks for value in values])
        if dark.any() and not dark.all():
            fields = {"dark": recording.readings[dark].reshape(-1, recording.channels), "times_s": None}
            fields["readings"], values = recording.readings[~dark], values[~dark]
        if values.dtype.kind in "fiu":
            unit = coordinate.unit or split_unit(swept[0])[1]
            fields["drive"] = drive_of(values.astype(float)[:, None], repr(swept[0]), unit, options, notes)
    return replace(recording, **fields, notes=tuple(notes))


def _plain(value: str | float) -> str:
    """One spelling for 0 and 0.0."""
    return str(value).removesuffix(".0")
