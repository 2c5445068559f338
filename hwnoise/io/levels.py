"""One recording from a file for each level."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.errors import InputError
from hwnoise.core.provenance import Conditions
from hwnoise.core.recording import Recording
from hwnoise.io.metadata import listed
from hwnoise.io.units import common_base

_DARK = re.compile(r"(?<![A-Za-z])(?i:dark)s?(?![a-z])|Dark(?![a-z])|(?i:dark(frame|current|field)s?)")
_PROSE = re.compile(r"(?i)read_?me|notes?|licen[cs]e")
_MAX_PADDING = 20


def is_dark(path: Path) -> bool:
    return bool(_DARK.search(path.stem))


def files_in(folder: Path, suffixes: Sequence[str], notes: list[str], pattern: str = "*") -> list[Path]:
    """In the order that a person would give them: level2 before level10."""

    def natural(path: Path) -> list[tuple[float, str]]:
        parts = re.split(r"(\d+(?:\.\d+)?)", path.name.lower())
        return [(float(part), "") if index % 2 else (0, part) for index, part in enumerate(parts)]

    entries = sorted((path for path in folder.glob(pattern) if not path.name.startswith((".", "~$"))), key=natural)
    files = [
        path
        for path in entries
        if path.is_file() and path.suffix.lower() in suffixes and not _PROSE.fullmatch(path.stem)
    ]
    if not files:
        raise InputError(f"it holds no file that ends in {', '.join(suffixes)}")
    if others := sorted(set(entries) - set(files)):
        notes.append(f"Left out of {folder.name}: {listed([path.name for path in others])}.")
    return files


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


def join(
    lit: Sequence[tuple[str, Recording]], dark: Sequence[tuple[str, Recording]], any_names: bool, notes: list[str]
) -> Recording:
    """From each file's name and contents."""
    if len(lit) == 1 and not dark:
        return replace(lit[0][1], notes=(*notes, *lit[0][1].notes)) if notes else lit[0][1]
    named = [*lit, *dark]
    parts = _in_one_unit([_like(named[0], part, any_names) for part in named], [name for name, _ in named], notes)
    levels, first = parts[: len(lit)], parts[0]
    darks = [part.dark for part in parts if part.dark is not None]
    darks += [part.readings.reshape(-1, part.channels) for part in parts[len(lit) :]]
    fields: dict[str, Any] = {"dark": np.concatenate(darks) if darks else None}
    if len(lit) > 1:
        patterns = [pattern for part in levels for pattern in part.readings]
        frames = all(part.patterns == part.repeats == 1 for part in levels)
        drives = [part.drive for part in levels if part.drive is not None]
        fields |= {
            "readings": np.concatenate(patterns)[None] if frames else padded(patterns, notes),
            "drive": np.concatenate(drives) if len(drives) == len(lit) and not frames else None,
            "times_s": None,
            "interval_s": _common_interval(levels, notes),
            "simultaneous": all(part.simultaneous for part in levels),
        }
        notes.append(f"Each file is a {'repeat' if frames else 'level'}: {listed([name for name, _ in lit])}.")
    if dark:
        notes.append(f"Dark: {listed([name for name, _ in dark])}.")
    sources: dict[str, list[str]] = {}
    for name, part in named:
        for note in part.notes:
            sources.setdefault(note, []).append(name)
    notes += [note if len(names) == len(named) else f"{listed(names)}: {note}" for note, names in sources.items()]
    return replace(first, **fields, notes=tuple(notes))


def _like(first: tuple[str, Recording], other: tuple[str, Recording], any_names: bool) -> Recording:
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
