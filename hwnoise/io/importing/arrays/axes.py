"""Puts the axes of an array in the order (pattern, repeat, channel)."""

import math
import re
from collections.abc import Collection, Sequence
from typing import Any

from numpy.typing import NDArray

from hwnoise.core.errors import InputError
from hwnoise.io.importing.options import ReadOptions

_ORDER = ("pattern", "repeat", "row", "column", "channel")
_USUAL = {
    1: ("repeat",),
    2: ("repeat", "channel"),
    3: ("pattern", "repeat", "channel"),
    4: ("pattern", "repeat", "row", "column"),
}
_NAMES = {
    "repeat": r"(.* )?(repeat|repetition|rep|time(stamp)?|shot|frame|iter(ation)?|trial|count(er)?)s?( .*)?|t|samples?"
    r"|index",
    "pattern": r"(.* )?(pattern|level|drive|segment|set ?point|set|power|voltage|current|bias|atten\w*|step)s?( .*)?",
    "row": r"(pixel )?(rows?|y|height)( pixels?)?",
    "column": r"(pixel )?(col(umn)?s?|x|width)( pixels?)?",
    "channel": r"(channel|ch|detector|pd|pixel|wavelength|sensor|neuron|output|port)s?( (index|id|number))?",
}
_FEW = 16
_SMALLEST_FRAME = 32


def axis_named(name: str) -> str:
    """The axis that a dimension's name stands for, if any."""
    return next((axis for axis, names in _NAMES.items() if re.fullmatch(names, name)), "")


def chosen_axes(shape: Sequence[int], options: ReadOptions) -> Sequence[str]:
    """The dark has no axis of patterns, and a single dark frame none of repeats."""
    chosen = options.axes or ()
    for lacking in ("pattern", "repeat") * options.is_dark:
        chosen = tuple(axis for axis in chosen if axis != lacking or len(chosen) <= len(shape))
    if len(chosen) != len(shape) or chosen.count("row") > 1 or chosen.count("column") > 1:
        raise InputError(f"--axes must name each of the {len(shape)} axes of the shape {tuple(shape)}")
    return chosen


def completed_axes(named: list[str], dimensions: Sequence[str]) -> Sequence[str]:
    """`named` has "" for each dimension that does not say what it is."""
    unused = [axis for axis in ("repeat", "channel", "pattern") if axis not in named]
    if "row" in named and "channel" in unused:
        unused.remove("channel")
    if named.count("") == 1 and unused:
        return [axis or unused[0] for axis in named]
    if "" in named or named.count("repeat") > 1:
        raise InputError(
            f"say what the dimensions {tuple(dimensions)} are, from {', '.join(_ORDER)}: "
            f"for example --axes {','.join(_USUAL.get(len(named), ('pattern',) * (len(named) - 1) + ('repeat',)))}"
        )
    return named


def usual_axes(
    shape: Sequence[int],
    counts: bool,
    ours: bool,
    time_lengths: Collection[int],
    options: ReadOptions,
    notes: list[str],
) -> Sequence[str]:
    """For an array whose axes have no names. `counts` says that it holds whole numbers, as a camera gives."""
    if len(shape) not in _USUAL:
        raise InputError(f"the array has the shape {tuple(shape)}: say what each axis is with --axes")
    usual = _USUAL[len(shape)]
    if ours and len(shape) != 1:
        return usual
    if len(shape) == 2 and shape[0] not in time_lengths:
        if shape[1] in time_lengths:
            return ("channel", "repeat")
        if shape[0] <= _FEW and shape[1] > _FEW * shape[0]:
            raise InputError(
                f"the shape {tuple(shape)} may be {shape[0]} channels or {shape[0]} repeats: "
                "give --axes channel,repeat or --axes repeat,channel"
            )
    if len(shape) == 3 and shape[1] not in time_lengths:
        if shape[0] > _FEW * shape[1]:
            raise InputError(
                f"the shape {tuple(shape)} would be {shape[0]} patterns of only {shape[1]} repeats: give "
                "--axes pattern,repeat,channel or --axes repeat,channel,pattern or --axes repeat,row,column"
            )
        image = counts and _SMALLEST_FRAME <= shape[1] <= shape[2] <= 2 * shape[1]
        if shape[0] > 1 and (options.among_others or image):
            raise InputError(
                f"the shape {tuple(shape)} may hold frames or patterns: "
                "give --axes repeat,row,column or --axes pattern,repeat,channel"
            )
    if len(shape) > 1:
        notes.append(f"The axes {tuple(shape)} were taken as {', '.join(usual)}; --axes sets another order.")
    return usual


def arranged(array: NDArray[Any], axes: Sequence[str]) -> tuple[NDArray[Any], tuple[int, int] | None]:
    """The readings, and their grid if the channels are an image. Axes of one kind are joined."""
    sizes = {kind: math.prod(n for axis, n in zip(axes, array.shape, strict=True) if axis == kind) for kind in _ORDER}
    ordered = array.transpose(sorted(range(array.ndim), key=lambda index: _ORDER.index(axes[index])))
    image = "row" in axes and "column" in axes and sizes["channel"] == 1
    return ordered.reshape(sizes["pattern"], sizes["repeat"], -1), (sizes["row"], sizes["column"]) if image else None
