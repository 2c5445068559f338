"""Puts the axes of an array in the order (pattern, repeat, channel)."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from numpy.typing import NDArray

from hwnoise.core.errors import InputError
from hwnoise.io.importing.metadata import words
from hwnoise.io.importing.options import ReadOptions

_ORDER = ("pattern", "repeat", "row", "column", "channel")
_USUAL = {
    1: ("repeat",),
    2: ("repeat", "channel"),
    3: ("pattern", "repeat", "channel"),
    4: ("pattern", "repeat", "row", "column"),
}
_NAMES = {
    "pattern": r"(pattern|level|drive|segment|setpoint)s?",
    "repeat": r"(repeat|repetition|rep|time|t|sample|shot|frame|index)s?",
    "row": r"rows?|y|height",
    "column": r"col(umn)?s?|x|width",
    "channel": r"(channel|ch|detector|pixel|wavelength|sensor|neuron|output)s?",
}
_FEW = 16


def axes_of(
    shape: Sequence[int],
    options: ReadOptions,
    dimensions: Sequence[str],
    ours: bool,
    time_lengths: Collection[int],
    notes: list[str],
) -> Sequence[str]:
    if (chosen := options.axes) is not None:
        for lacking in ("pattern", "repeat") * options.is_dark:
            chosen = tuple(axis for axis in chosen if axis != lacking or len(chosen) <= len(shape))
        if len(chosen) != len(shape) or len(set(chosen)) != len(chosen):
            raise InputError(f"--axes must name each of the {len(shape)} axes of the shape {tuple(shape)} once")
        return chosen
    if len(shape) not in _USUAL:
        raise InputError(f"the array has the shape {tuple(shape)}, but readings have at most 4 axes")
    usual = _USUAL[len(shape)]
    named = [next((axis for axis, names in _NAMES.items() if re.fullmatch(names, words(d))), "") for d in dimensions]
    if any(named):
        unused = [axis for axis in usual if axis not in named]
        if named.count("") == 1 and unused:
            named[named.index("")] = "repeat" if "repeat" in unused else unused[-1]
        if "" in named or len(set(named)) != len(named):
            raise InputError(f"say what the dimensions {tuple(dimensions)} are with --axes, from {', '.join(_ORDER)}")
        return named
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
    if len(shape) == 3 and shape[0] > _FEW * shape[1] and shape[1] not in time_lengths:
        raise InputError(
            f"the shape {tuple(shape)} would be {shape[0]} patterns of only {shape[1]} repeats: "
            "give --axes, such as pattern,repeat,channel or repeat,channel,pattern or repeat,row,column"
        )
    if len(shape) == 3 and shape[0] > 1 and options.among_others:
        raise InputError(
            "it may hold frames or patterns: give --axes repeat,row,column or --axes pattern,repeat,channel"
        )
    if len(shape) > 1:
        notes.append(f"The axes {tuple(shape)} were taken as {', '.join(usual)}; --axes sets another order.")
    return usual


def arranged(array: NDArray[Any], axes: Sequence[str]) -> tuple[NDArray[Any], tuple[int, int] | None]:
    """The readings, and their grid if the channels are an image."""
    sizes = dict.fromkeys(_ORDER, 1) | dict(zip(axes, array.shape, strict=True))
    ordered = array.transpose([axes.index(axis) for axis in _ORDER if axis in axes])
    image = "row" in axes and "column" in axes and sizes["channel"] == 1
    return ordered.reshape(sizes["pattern"], sizes["repeat"], -1), (sizes["row"], sizes["column"]) if image else None
