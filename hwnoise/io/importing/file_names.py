"""What the names of files say: their order, which are dark, and which belong together."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from hwnoise.core.errors import InputError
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
    if not (files := readable(found)):
        raise InputError(f"it holds no file that ends in {', '.join(suffixes)}")
    if others := sorted(set(found) - set(files)):
        notes.append(f"Left out of {folder.name}: {listed([path.name for path in others])}.")
    return files


def natural(name: str) -> list[str | float]:
    """level2 before level10, -10dBm before -3dBm, and 500uW before 1mW."""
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


def series_of(names: Sequence[str]) -> list[str]:
    """For single frames: each name without its counter, so that the frames of one level have the same."""
    folders = [name[: name.rfind("/") + 1] for name in names]
    stems = [_CLOCK.sub("0", name[len(folder) :]) for name, folder in zip(names, folders, strict=True)]
    pieces = [re.split(r"(\d+)", stem) for stem in stems]
    # Counted from the end, as the level's name may hold any number of numbers.
    variety = Counter(place for place, _ in {(i - len(one), one[i]) for one in pieces for i in range(1, len(one), 2)})
    counter = max(variety, key=lambda place: (variety[place], place), default=0)
    uncounted = ["".join("*" if i - len(one) == counter else piece for i, piece in enumerate(one)) for one in pieces]
    for keys in (uncounted, ["*".join(one[::2]) for one in pieces]):
        series = [folder + key for folder, key in zip(folders, keys, strict=True)]
        if min(Counter(series).values()) > 1:
            return series
    return [f"{folder}*" for folder in folders]


def channel_in(name: str) -> tuple[str, str]:
    """The channel that a scope put in the name of a file, if any, and the name without it."""
    match = _CHANNEL.search(name)
    return (match[0], f"{name[: match.start()]}*{name[match.end() :]}") if match else ("", name)
