"""Chooses the readings among named arrays."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.errors import InputError
from hwnoise.core.recording import Recording
from hwnoise.io.importing.arrays import sweeps
from hwnoise.io.importing.arrays.axes import arranged, chosen_axes, completed_axes, usual_axes
from hwnoise.io.importing.arrays.named import SLASH, Variable, entries_of, is_time, listed_shapes, text_of
from hwnoise.io.importing.choosing import Choices
from hwnoise.io.importing.file_names import is_dark
from hwnoise.io.importing.metadata import Metadata, metadata_of
from hwnoise.io.importing.options import ReadOptions, RivalsError
from hwnoise.io.importing.tables.assembly import recording_of
from hwnoise.io.importing.tables.roles import find_roles
from hwnoise.io.importing.tables.table import MAX_COLUMNS, RawTable, table_of
from hwnoise.io.importing.units import common_base, mark_overloads, may_have_markers, to_one_unit
from hwnoise.io.native.npz import MAP_ABOVE_BYTES

_COMPANIONS = ("dark", "drive", "times_s", "grid")
_WIDEST_TABLE = 64


def recording_from(variables: Sequence[Variable], options: ReadOptions) -> Recording:
    notes: list[str] = []
    variables = _with_one_dark(variables, options.variable, notes)
    arrays = [variable for variable in variables if variable.size > 1]
    chosen = _choose(arrays, options.variable, notes)
    coordinates = {one.leaf: one for one in variables if one.is_coordinate and len(one.shape) == 1}
    swept = sweeps.share_dimensions(chosen) and (
        len(chosen[0].shape) > 1 or sweeps.named_axes(chosen[0].dimensions, coordinates, False)[0] not in ("", "repeat")
    )
    if swept and len(chosen) > 1:
        variables = [one for one in variables if one not in chosen]
        axes = options.axes and (*options.axes, "channel")[: len(chosen[0].shape) + 1]
        chosen, options = [sweeps.stacked(chosen, options)], options.replace(channels=None, axes=axes)
    main, group = chosen[0], chosen[0].name.rpartition("/")[0]
    # Settings stand beside the readings, or further up.
    near = [one for one in variables if main.name.startswith(one.name.removesuffix(one.leaf))]
    scalars = {one.leaf: one.load() for one in sorted(near, key=lambda one: len(one.name)) if one.size == 1}
    metadata = metadata_of(entries_of(main.attributes) + entries_of(scalars))
    beside = {
        one.leaf.strip().lower(): one for one in near if one.name.rpartition("/")[0] == group and one not in chosen
    }
    times = [one for one in beside.values() if is_time(one)]
    fields = {name: beside[name].load() for name in _COMPANIONS if name in beside}
    if (drive := fields.get("drive")) is not None and drive.dtype.kind in "fiu" and (abs(drive - 0.5) > 0.5).any():
        notes.append("Its drive is outside 0..1, and was left out; --drive gives fractions of the range.")
        del fields["drive"]
    if len(chosen) > 1 or (
        main.is_vector and not (options.axes or options.is_matrix or swept) and main.leaf.lower() != "readings"
    ):
        along = [c for name, c in coordinates.items() if c.dimensions == main.dimensions and name not in c.dimensions]
        chosen += [one for one in dict.fromkeys([*times, *along]) if one.size == main.size]
        _refuse_mixed_rates(chosen)
        vectors = [(one.leaf.replace(SLASH, "/"), one.load().ravel(), one.unit) for one in chosen]
        read: Recording | RawTable = table_of(vectors, replace(metadata, units=()) if main.unit else metadata, notes)
    else:
        read, options = _from_array(main, times, coordinates, metadata, options, notes)
    if "dark" in fields and beside["dark"].unit and main.unit and not options.units:
        fields["dark"] = _in_unit(fields["dark"], beside["dark"].unit, main.unit)
    if isinstance(read, Recording):
        recording = picked(_with_companions(read, fields), options)
    else:
        if "dark" in fields:
            fields["dark"] = to_one_unit(fields["dark"], [options.units or next(iter(metadata.units), "")], [])[0]
        recording = _with_companions(recording_of(read, options), fields)
    settings = dict(entries_of({**scalars, **main.attributes}))
    if "simultaneous" in settings:
        recording = replace(recording, simultaneous=settings["simultaneous"].lower() not in ("0", "0.0", "false"))
    return recording


def _with_one_dark(variables: Sequence[Variable], asked: str | None, notes: list[str]) -> Sequence[Variable]:
    """An array such as `Vdark` or `dark_frames` is the dark, if it is the only such one."""
    arrays = [one for one in variables if one.size > 1 and not is_time(one)]
    darks = [one for one in arrays if is_dark(one.leaf)]
    if len(darks) != 1 or len(arrays) < 2 or darks[0].leaf.strip().lower() == "dark" or is_dark(asked or ""):
        return variables
    notes.append(f"Dark: {darks[0].name}.")
    return [replace(one, name=one.name.removesuffix(one.leaf) + "dark") if one in darks else one for one in variables]


def _in_unit(dark: NDArray[Any], unit: str, wanted: str) -> NDArray[Any]:
    base, (own, other) = common_base([unit, wanted])
    if base is None:
        raise InputError(f"its dark is in {unit}, but its readings are in {wanted}")
    return dark if own == other else dark * (own / other)


def picked(recording: Recording, options: ReadOptions) -> Recording:
    """With only the chosen channels, and with dBm as watts."""
    arrays = {name: array for name in ("readings", "dark") if (array := getattr(recording, name)) is not None}
    if recording.probes is not None:
        arrays["probes"] = recording.probes.readings
    fields: dict[str, Any] = {}
    if options.channels:
        names = recording.channel_names or [""] * recording.channels
        keys = Choices(dict(enumerate(names))).several(options.channels, "--channels")
        arrays = {name: array[..., keys] for name, array in arrays.items()}
        fields = {"grid": None, "channel_names": tuple(names[key] or str(key) for key in keys)}
    notes = list(recording.notes)
    for name, array in arrays.items():
        if (
            array.dtype.kind == "f"
            and array.itemsize > 2
            and array.nbytes <= MAP_ABOVE_BYTES
            and may_have_markers(array)
        ):
            mark_overloads(array := array.copy())
        fields[name], fields["units"] = to_one_unit(array, [options.units or recording.units or ""], notes)
    if recording.probes is not None:
        fields["probes"] = replace(recording.probes, readings=fields["probes"])
    return replace(recording, **fields, notes=tuple(dict.fromkeys(notes)))


def _choose(arrays: list[Variable], asked: str | None, notes: list[str]) -> list[Variable]:
    """One array, or vectors of one length that are the columns of a table."""
    numeric = [one for one in arrays if one.dtype.kind in "fiuc" and not one.is_coordinate]
    if not numeric:
        raise InputError("it holds no array of numbers")
    if asked is not None:
        key = asked.strip("/").lower()
        pool = [one for one in numeric if one.name.lower() == key] or [
            one for one in numeric if one.leaf.lower() == key
        ]
        pool = pool or [one for one in numeric if re.match(rf"{re.escape(key)}[/(]", one.name.lower())]
        if not pool:
            raise InputError(f"--variable: it has no array or group {asked!r}, only {listed_shapes(numeric)}")
    else:
        pool = [one for one in numeric if one.leaf.strip().lower() == "readings"]
        pool = pool or [one for one in numeric if one.leaf.lower() not in _COMPANIONS and not is_time(one)] or numeric
    largest = max(one.size for one in pool)
    longest = max(max(one.shape) for one in pool)
    # A vector as long as an axis of the array labels that axis; a far smaller one is a setting.
    sides = {side for one in pool if one.size == largest and not one.is_vector for side in one.shape} - {largest}
    rivals = [
        one for one in pool if (10 * one.size > largest or 10 * max(one.shape) > longest) and one.size not in sides
    ]
    kinds = {(one.name.rpartition("/")[0], one.size) if one.is_vector else one.name for one in rivals}
    if len(kinds) > 1 and not sweeps.share_dimensions(rivals):
        records = {one.name.partition("(")[0] for one in rivals if re.match(r"[^/(]+\(\d+\)/", one.name)}
        if asked or len(records) != 1 or len({one.shape for one in rivals}) > 1 or rivals[0].is_vector:
            raise RivalsError(
                f"it holds several arrays: choose an array or a group with --variable, from {listed_shapes(rivals)}",
                list(dict.fromkeys((one.is_vector and one.name.rpartition("/")[0]) or one.name for one in rivals)),
            )
        rivals = [min(rivals, key=lambda one: one.name)]
        notes.append(f"It holds a struct array of like records. Only {rivals[0].name} was read.")
    if left := [one for one in pool if one not in rivals]:
        notes.append(f"Left out: {listed_shapes(left)}. --variable chooses otherwise.")
    if any(one.dtype.kind == "c" for one in rivals):
        raise InputError(f"{rivals[0].name} holds complex numbers: save the part or the power that the detector reads")
    return rivals


def _refuse_mixed_rates(vectors: Sequence[Variable]) -> None:
    if len({metadata_of(entries_of(one.attributes)).interval_s for one in vectors} - {None}) > 1:
        raise InputError(
            f"its channels are sampled at different rates: choose one of {listed_shapes(vectors)} with --variable"
        )


def _axes_of(
    main: Variable, times: list[Variable], coordinates: sweeps.Coordinates, options: ReadOptions, notes: list[str]
) -> Sequence[str]:
    if options.is_matrix:
        return ("repeat", *["channel"] * (len(main.shape) - 1))
    if options.axes:
        return chosen_axes(main.shape, options)
    several = main.dimensions[-1:] == [sweeps.VARIABLES] and "channel_names" in main.attributes
    if any(named := sweeps.named_axes(main.dimensions, coordinates, several)):
        return completed_axes(named, main.dimensions)
    lengths = {one.size for one in times}
    return usual_axes(main.shape, main.dtype.kind in "iu", _is_ours(main), lengths, options, notes)


def _is_ours(variable: Variable) -> bool:
    return variable.leaf.strip().lower() == "readings"


def _from_array(
    main: Variable,
    times: list[Variable],
    coordinates: sweeps.Coordinates,
    metadata: Metadata,
    options: ReadOptions,
    notes: list[str],
) -> tuple[Recording | RawTable, ReadOptions]:
    """A table, if some of its columns are not channels; and the options that are still to be applied."""
    axes, array = _axes_of(main, times, coordinates, options, notes), main.load()
    readings, grid = arranged(array, axes)
    repeated = [name for name, axis in zip(main.dimensions, axes, strict=False) if axis == "repeat"]
    times = [*times, *(coordinates[name] for name in repeated if name in coordinates and coordinates[name].unit)]
    times = [one for one in times if one.size == readings.shape[1]][:1]
    clock = [(one.leaf, one.load().ravel(), one.unit) for one in times]
    named = main.attributes.get("channel_names", ())
    labels = [text_of(label) for label in (json.loads(named) if str(named).startswith('["') else named)]
    labels = labels or sweeps.channel_labels(main.dimensions, axes, coordinates)
    labels = labels if len(labels) == readings.shape[2] else []
    by_columns = any(choice is not None for choice in (options.time, options.level))
    # An array that is given as one spectrum in each column may have its wavelengths in the first.
    upright = options.axes == ("channel", "repeat") and _WIDEST_TABLE >= array.shape[1] < len(array)
    matrix = array if upright else readings[0]
    narrow = matrix.shape[1] <= _WIDEST_TABLE and not (_is_ours(main) or grid or labels or any(main.dimensions))
    fits = len(readings) == 1 and matrix.shape[1] <= MAX_COLUMNS and not options.is_matrix
    if fits and (by_columns or (narrow and not clock)):
        table = table_of([("", column, "") for column in matrix.T] + clock, metadata, [*notes])
        left = options if upright or not options.axes else options.replace(axes="repeat,channel")
        roles = find_roles(table, left, [])
        if (
            by_columns
            or roles.steady
            or (not options.channels and len(roles.channels) < matrix.shape[1])
            or roles.times
        ):
            return table, left
    timed = _timed(table_of(clock * 2, metadata, notes), options) if clock else None
    recording = Recording(
        readings,
        interval_s=timed.interval_s if timed else metadata.interval_s,
        times_s=timed.times_s if timed and timed.readings.shape[:2] == readings.shape[:2] else None,
        units=next(iter(metadata.units), None),
        grid=grid,
        bandwidth_hz=metadata.bandwidth_hz,
        integration_s=metadata.integration_s,
        channel_names=tuple(labels) or None,
        notes=tuple(notes),
    )
    return recording if _is_ours(main) else sweeps.with_levels(
        recording, main.dimensions, axes, coordinates, options
    ), options


def _timed(table: RawTable, options: ReadOptions) -> Recording:
    """A vector of times, read as the time column of a table whose one channel is its copy."""
    return recording_of(table, ReadOptions(time=0, channels=(1,), time_unit=options.time_unit, units="none"))


def _with_companions(recording: Recording, fields: dict[str, Any]) -> Recording:
    if "dark" in fields:
        dark = fields["dark"]
        if dark.ndim != 2 and dark.size and not dark.size % recording.channels:
            dark = dark.reshape(-1, recording.channels)
        elif dark.ndim == 2 and len(dark) == recording.channels != dark.shape[1]:
            dark = dark.T
        if dark.ndim == 2 and dark.shape[1] != recording.channels:
            raise InputError(
                f"dark has {dark.shape[1]} channels, but readings has {recording.channels}; --axes orders their axes"
            )
        fields["dark"] = dark
    if "drive" in fields and fields["drive"].size == recording.patterns:
        fields["drive"] = fields["drive"].reshape(-1, 1)
    if "times_s" in fields and np.isnan(fields["times_s"]).all():
        del fields["times_s"]
    elif "times_s" in fields and fields["times_s"].size == recording.patterns * recording.repeats:
        fields["times_s"] = fields["times_s"].reshape(recording.patterns, -1)
    elif "times_s" in fields and fields["times_s"].size == recording.repeats:
        del fields["times_s"]
    return replace(recording, **fields)
