"""One recording from a file for each level."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.core.provenance import Conditions
from hwnoise.core.recording import Recording
from hwnoise.io.importing.file_names import channel_in, has_order, names_a_frame, series_of
from hwnoise.io.importing.metadata import listed
from hwnoise.io.importing.options import ReadOptions
from hwnoise.io.importing.units import common_base

Part = tuple[str, Recording]
"""The name and the contents of a file, a sheet or an array."""
_MAX_PADDING = 20


def padded(patterns: Sequence[NDArray[Any]], notes: list[str]) -> NDArray[Any]:
    """Patterns (repeat, channel) as one array. No reading is dropped: the shorter ones end in NaN."""
    lengths = [len(pattern) for pattern in patterns]
    if min(lengths) == max(lengths):
        return np.stack(patterns) if len(patterns) > 1 else patterns[0][None]
    if max(lengths) * len(lengths) > _MAX_PADDING * sum(lengths):
        raise InputError(f"the patterns have from {min(lengths):,} to {max(lengths):,} readings, too unequal to join")
    notes.append(f"The patterns have from {min(lengths):,} to {max(lengths):,} readings; the shorter end in NaN.")
    dtype = np.result_type(np.float32, *{pattern.dtype for pattern in patterns})
    readings = np.full((len(patterns), max(lengths), patterns[0].shape[1]), np.nan, dtype)
    for target, pattern in zip(readings, patterns, strict=True):
        target[: len(pattern)] = pattern
    return readings


def padded_times(patterns: Sequence[FloatArray], interval_s: float) -> FloatArray:
    """The times that go with `padded` readings. The clock runs on under the NaN."""
    longest = max(map(len, patterns))
    return np.array([np.append(t, t[-1] + interval_s * np.arange(1, 1 + longest - len(t))) for t in patterns])


def consecutive_times(patterns: Sequence[FloatArray], interval_s: float | None) -> FloatArray | None:
    """For patterns with a clock each, put end to end. None if no row was dropped, so that the interval says it all."""
    if not interval_s or all((np.abs(np.diff(times) / interval_s - 1) < 0.5).all() for times in patterns):
        return None
    times = padded_times([times - times[0] for times in patterns], interval_s)
    spans = times[:, -1] + interval_s
    return np.asarray(times + (np.cumsum(spans) - spans)[:, None])


def join(
    lit: Sequence[Part], dark: Sequence[Part], options: ReadOptions, in_folder: bool, notes: list[str]
) -> Recording:
    """`in_folder` says that their names put the files in order, and not the user."""
    if len(lit) == 1 and not dark:
        return replace(lit[0][1], notes=(*notes, *lit[0][1].notes)) if notes else lit[0][1]
    if options.axes is None and all(_is_frame(*part) for part in lit):
        notes.append("Each file is a frame, going by its name; --axes repeat,channel reads its rows as repeats.")
        lit, dark = ([(name, _as_frame(part)) for name, part in parts] for parts in (lit, dark))
    files = [*lit, *dark]
    _refuse_copies(files)
    if options.level is None and _are_channels(files):
        notes.append("Files named for channels were joined as read at one instant; see --in-turn and --level none.")
        lit, dark = _side_by_side(lit, notes), _side_by_side(dark, notes)
    named = [*lit, *dark]
    alike = [_like(named[0], part, bool(options.channels)) for part in named]
    parts = _in_one_unit(alike, [name for name, _ in named], notes)
    # Files often hold a copy each of one dark measurement.
    darks = list({part.dark.tobytes(): part.dark for part in parts if part.dark is not None}.values())
    darks += [part.readings.reshape(-1, part.channels) for part in parts[len(lit) :]]
    fields: dict[str, Any] = {"dark": np.concatenate(darks) if darks else None}
    if len(lit) > 1:
        fields |= _levels([name for name, _ in lit], parts[: len(lit)], options.drive, in_folder, notes)
    if dark:
        notes.append(f"Dark: {listed([name for name, _ in dark])}.")
    elif not darks:
        notes.append("Nothing is named dark: --dark names the readings with the light off.")
    sources: dict[str, list[str]] = {}
    for name, part in files:
        for note in part.notes:
            sources.setdefault(note, []).append(name)
    notes += [note if len(names) == len(files) else f"{listed(names)}: {note}" for note, names in sources.items()]
    return replace(parts[0], **fields, notes=tuple(dict.fromkeys(notes)))


def _is_frame(name: str, part: Recording) -> bool:
    bare = part.patterns == 1 and not (part.grid or part.channel_names or part.interval_s)
    return bare and min(part.repeats, part.channels) > 1 and names_a_frame(name)


def _as_frame(part: Recording) -> Recording:
    if part.grid:
        return part
    return replace(part, readings=part.readings.reshape(len(part.readings), 1, -1), grid=part.readings.shape[1:])


def _levels(
    names: list[str], parts: list[Recording], given: Sequence[float] | None, in_folder: bool, notes: list[str]
) -> dict[str, Any]:
    patterns = [pattern for part in parts for pattern in part.readings]
    drives = [part.drive for part in parts if part.drive is not None]
    lead, interval_s, times_s = "Each file is a level", _common_interval(parts, notes), None
    if interval_s and any(part.times_s is not None for part in parts):
        clocks = [[interval_s * np.arange(p.repeats)] * p.patterns if p.times_s is None else p.times_s for p in parts]
        times_s = consecutive_times([times for clock in clocks for times in clock], interval_s)
    if all(part.patterns == part.repeats == 1 for part in parts):
        series: dict[str, list[NDArray[Any]]] = {}
        for name, frame in zip(
            series_of(names, np.array([one[0, :: 1 + one.size // 256] for one in patterns])), patterns, strict=True
        ):
            series.setdefault(name, []).append(frame)
        patterns, drives = [np.concatenate(frames) for frames in series.values()], []
        names, lead = list(series), "Each file is a repeat, and each series a level"
    doubt = ""
    if given and len(given) == len(names) == len(patterns):
        unordered = in_folder and not has_order(names)
        names = [f"{name} at drive {drive:g}" for name, drive in zip(names, given, strict=True)]
        sizes = np.array([np.abs(np.nan_to_num(one[:100], posinf=0, neginf=0), dtype=float).mean() for one in patterns])
        if (np.sign(np.diff(sizes)) * np.diff(given) < 0).any():
            if unordered:
                raise InputError(
                    f"the names give the files no order, and the readings do not rise with {listed(names)}: "
                    "list the files one by one, in the order of the drives"
                )
            doubt = " The readings do not rise with the drive: if these pairs are wrong, list the files in order."
    notes.append(f"{lead}: {listed(names)}.{doubt}")
    return {
        "readings": padded(patterns, notes),
        "drive": np.concatenate(drives) if len(drives) == len(parts) else None,
        "times_s": times_s,
        "interval_s": interval_s,
        "probes": None,
        "simultaneous": all(part.simultaneous for part in parts),
    }


def _are_channels(files: Sequence[Part]) -> bool:
    """Whether the files are named for different channels. Those of two channels must not pass for two levels."""
    if any(part.channels > 1 for _, part in files):
        return False
    named = {channel_in(name)[0].lower(): name for name, _ in files}
    if len(named) > 1 and "" not in named:
        return True
    labels = {label.lower(): name for name, part in files for label in part.channel_names or ()}
    headed = {label: name for label, name in labels.items() if channel_in(label)[0] or re.fullmatch("[1-8]", label)}
    for channels in ([name for channel, name in named.items() if channel], list(headed.values())):
        if len(channels) > 1:
            raise InputError(
                f"{channels[0]} and {channels[1]} hold different channels: to join them, put the channel (CH1, CH2) in "
                "the name of every file; or give the files of one channel, or --level none if each file is a level"
            )
    return False


def _refuse_copies(files: Sequence[Part]) -> None:
    """As when a file was saved again in another format. Frames and coarse readings can be equal by chance."""
    seen: dict[bytes, Part] = {}
    for name, part in files:
        start = part.readings[0, :100, :100]
        if part.repeats > 1 and len(np.unique(start)) > 16:
            with np.errstate(over="ignore"):
                first, other = seen.setdefault(start.astype(np.float32).tobytes(), (name, part))
            same = other is not part and other.readings.shape == part.readings.shape
            if same and np.allclose(other.readings, part.readings, rtol=1e-12, atol=0, equal_nan=True):
                raise InputError(f"{first} and {name} hold the same readings, which would count twice: leave one out")


def _side_by_side(files: Sequence[Part], notes: list[str]) -> list[Part]:
    """Files whose names differ only in the channel, as one."""
    shots: dict[str, dict[str, Recording]] = {}
    for name, part in files:
        channel, rest = channel_in(name)
        shots.setdefault(rest, {})[channel] = part
    joined = []
    for name, channels in shots.items():
        parts = _in_one_unit(list(channels.values()), [name.replace("*", one) for one in channels], notes)
        if len(parts) < 2 or len({part.readings.shape for part in parts}) > 1 or parts[0].dark is not None:
            raise InputError(
                f"the files are named for channels, but {name} is not a set of them with equal lengths: "
                "give the files of one channel, or --level none if each file is a level"
            )
        readings = np.concatenate([part.readings for part in parts], axis=2)
        joined.append((name, replace(parts[0], readings=readings, channel_names=tuple(channels), grid=None)))
    return joined


def _like(first: Part, other: Part, any_names: bool) -> Recording:
    """The other file with its channels in the order of the first, if they were measured alike."""
    (first_name, model), (name, part) = first, other
    if part.channels != model.channels or (part.grid and model.grid and part.grid != model.grid):
        raise InputError(
            f"{name} has {part.grid or part.channels} channels, but {first_name} has {model.grid or model.channels}"
        )
    conditions = [Conditions(bandwidth_hz=one.bandwidth_hz, integration_s=one.integration_s) for one in (model, part)]
    if mismatches := conditions[0].mismatches(conditions[1]):
        raise InputError(f"{name} was not measured like {first_name}: {mismatches[0]}")
    ours, theirs = ([label.casefold() for label in one.channel_names or ()] for one in (model, part))
    if not ours or not theirs or ours == theirs:
        return part
    if sorted(ours) == sorted(theirs) and len(set(ours)) == len(ours):
        order = [theirs.index(label) for label in ours]
        return replace(
            part, readings=part.readings[..., order], dark=None if part.dark is None else part.dark[:, order]
        )
    if any_names or model.channels == 1:
        return part
    raise InputError(
        f"{name} has the channels {listed(theirs)}, but {first_name} has {listed(ours)}: "
        "if they are the same, choose them by number with --channels"
    )


def _in_one_unit(parts: list[Recording], names: list[str], notes: list[str]) -> list[Recording]:
    stated = {part.units: name for part, name in zip(parts, names, strict=True) if part.units}
    if len(stated) <= 1:
        return [replace(parts[0], units=next(iter(stated), None)), *parts[1:]]
    base, factors = common_base([part.units or "" for part in parts])
    if base is None:
        raise InputError("the files have different units: " + ", ".join(f"{u} in {n}" for u, n in stated.items()))
    notes.append(f"Readings in {' and '.join(stated)} were all turned into {base}.")
    return [
        replace(
            part, readings=part.readings * factor, dark=None if part.dark is None else part.dark * factor, units=base
        )
        for part, factor in zip(parts, factors, strict=True)
    ]


def _common_interval(parts: Sequence[Recording], notes: list[str]) -> float | None:
    if not (intervals := [part.interval_s for part in parts if part.interval_s]):
        return None
    if math.isclose(min(intervals), max(intervals), rel_tol=0.1):
        return float(np.median(intervals))
    notes.append(f"The files' intervals run from {min(intervals):g} s to {max(intervals):g} s, so none is used.")
    return None
