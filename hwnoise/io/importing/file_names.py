"""What the names of files say: their order, which are dark, and which belong together."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.io.importing.metadata import listed
from hwnoise.io.importing.units import common_base

_DARK = re.compile(
    r"(?<![A-Za-z])(?i:dark|dunkel)s?(?![a-z])|Dark(?![a-z])|(?<![A-Za-z])[VIP]dark"
    r"|(?i:dark(frame|current|field|noise|count)s?|(laser|(?<!room)(?<!room.)light)[-_ ]?off(?![a-z]))"
)
_CORRECTED = re.compile(r"(?i)dark[-_ ]?(sub|corr|removed)|(?<![a-z])(no|minus|without)[-_ ]?dark")
_PROSE = re.compile(r"(?i)read_?me|notes?|licen[cs]e")
# A hyphen after a letter or a digit is no minus, and 0p5 is how file names spell 0.5.
_QUANTITY = re.compile(r"((?:(?<![^_ =(/])-)?\d+(?:[.,p]\d+)?(?:e-\d+)?) ?([pnuµμmk][WVA](?![a-z]))?")
_CLOCK = re.compile(r"\d{6,}|\d\d([-_.:])\d\d\1\d\d(?:\1\d+)?")
_CHANNEL = re.compile(r"(?i:(?<![a-z])(?:ch(?:an(?:nel)?)?[-_ ]?|pd)\d+)|(?<![^/])C\d(?!\d)")
_FRAME = r"frame|image|img|pic(ture)?"
_BEFORE_REPEAT = re.compile(rf"(?i)({_FRAME}|rep(eat|etition)?|shot|(?<![a-z])[fr])[-_ ]?$")
_BEFORE_LEVEL = re.compile(r"(?i)(level|step|pattern|power|drive|exp(osure)?|set(point)?)[-_ ]?$")
_AFTER_LEVEL = re.compile(r"[-_ ]?([pnuµμmk]?[WVA]|dBm?|[muµ]s|pct|%)(?![a-z])")
_RANKS = (
    "min",
    "lowest",
    "low|lo|dim|weak",
    "mid|medium|med|middle|half",
    "high|hi|bright|strong",
    "highest",
    "max|full",
)
_RANKED = re.compile(rf"(?i)(?<![a-z\d])(?:{'|'.join(f'({words})' for words in _RANKS)})(?![a-z])")


def names_a_frame(name: str) -> bool:
    return bool(re.search(rf"(?i)(?<![a-z])({_FRAME})[-_ ]?\d+", name.rpartition("/")[2]))


def names_a_level(name: str) -> bool:
    """As "dark", "low", "1 mW" and "level 2" do, and "Detector 2" does not."""
    numbered = re.match(r"(?i)[-+]?[\d.,]+ ?([pnuµμmk]?[WVA]|dBm?|%|$)|(level|step|pattern|power|drive|run)\D*\d", name)
    return bool(numbered or is_dark(name) or _RANKED.search(name))


def has_order(names: Sequence[str]) -> bool:
    """Whether numbers, or words such as low and high, tell all of them apart."""
    return len({tuple(natural(name)[1::2]) for name in names}) == len(names)


def darkness(name: str) -> int:
    """How often it says dark. Of dark_room_1mW and dark_room_laser_off, only the second is."""
    return 0 if _CORRECTED.search(name) else len(_DARK.findall(name))


def is_dark(name: str) -> bool:
    return darkness(name) > 0


def files_in(folder: Path, suffixes: Sequence[str], notes: list[str], pattern: str = "*") -> list[Path]:
    """In the order that a person would give them. Of its folders, the dark one is read, or all if it has no files."""

    def entries(parent: Path, pattern: str) -> list[Path]:
        shown = (path for path in parent.glob(pattern) if not path.name.startswith((".", "~$")))
        return sorted(sorted(shown), key=lambda path: natural(re.sub(r"\.[A-Za-z]\w*$", "", path.as_posix())))

    def readable(paths: list[Path]) -> list[Path]:
        return [p for p in paths if p.is_file() and p.suffix.lower() in suffixes and not _PROSE.fullmatch(p.stem)]

    found = entries(folder, pattern)
    nested = not readable(found)
    folders = {path for path in found if path.is_dir() and (nested or is_dark(path.name))}
    found = [entry for path in found for entry in (entries(path, "*") if path in folders else [path])]
    files = readable(found)
    if others := sorted(set(found) - set(files)):
        notes.append(f"Left out of {folder.name}: {listed([path.name for path in others])}.")
    return files


def natural(name: str) -> list[str | float]:
    """level2 before level10, -10dBm before -3dBm, 500uW before 1mW, and low before mid before high."""
    name = _RANKED.sub(lambda match: f"\0{match.lastindex}\0", name)
    *parts, end = _QUANTITY.split(name)
    key: list[str | float] = []
    for text, number, unit in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        key += [text.lower(), float(re.sub("[,p]", ".", number)) * common_base([unit or ""])[1][0]]
    return [*key, end.lower()]


def short_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Without the folders that all of them share."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]
    depths = zip(*(one[:-1] for one in parts), strict=False)
    shared = len(list(takewhile(lambda folders: len(set(folders)) == 1, depths)))
    return {path: "/".join(one[shared:]) for path, one in zip(paths, parts, strict=True)}


def series_of(names: Sequence[str], pixels: NDArray[Any] | None = None) -> list[str]:
    """For single frames: each name without its counter, so that the frames of one level have the same.

    Of several numbers that change, the words beside them tell the counter. Failing that, it is the one along which the
    `pixels` (frame, pixel) change least.
    """
    folders = [name[: name.rfind("/") + 1] for name in names]
    stems = [_CLOCK.sub("0", name[len(folder) :]) for name, folder in zip(names, folders, strict=True)]
    pieces = [re.split(r"(\d+(?:[.p]\d+(?=[-_ ]?[a-zA-Zµ]))?)", stem) for stem in stems]

    def without(places: Collection[int]) -> list[str]:
        # Places are counted from the end, as the level's name may hold any number of numbers.
        blanked = ("".join("*" if i - len(one) in places else piece for i, piece in enumerate(one)) for one in pieces)
        return [folder + key for folder, key in zip(folders, blanked, strict=True)]

    def scatter(series: list[str]) -> float:
        if pixels is None:
            return 0.0
        first = dict(zip(reversed(series), range(len(series) - 1, -1, -1), strict=True))
        values = np.nan_to_num(pixels.astype(float), posinf=0, neginf=0)
        return float(np.abs(values - values[[first[one] for one in series]]).sum() / max(len(series) - len(first), 1))

    model = min(pieces, key=len)
    changing = [place for place in range(1 - len(model), 0, 2) if len({one[place] for one in pieces}) > 1]
    counters = [p for p in changing if not _BEFORE_LEVEL.search(model[p - 1]) and not _AFTER_LEVEL.match(model[p + 1])]
    if changing and not counters:
        return list(names)
    counters = [place for place in counters if _BEFORE_REPEAT.search(model[place - 1])] or counters
    choices = [series for place in reversed(counters) if min(Counter(series := without([place])).values()) > 1]
    if choices:
        return min(choices, key=scatter)
    for series in (without(counters), without(range(1 - max(map(len, pieces)), 0, 2))):
        if min(Counter(series).values()) > 1:
            return series
    return [f"{folder}*" for folder in folders]


def channel_in(name: str) -> tuple[str, str]:
    """The channel that a scope put in the name of a file, if any, and the name without it."""
    match = _CHANNEL.search(name)
    return (match[0], f"{name[: match.start()]}*{name[match.end() :]}") if match else ("", name)
