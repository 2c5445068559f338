"""Reads a recording from files, folders and objects."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.errors import FileError, HwnoiseError, InputError
from hwnoise.core.recording import Recording
from hwnoise.io.atomic import PathLike, reason
from hwnoise.io.importing.file_names import darkness, files_in, natural, short_names
from hwnoise.io.importing.levels import Part, join
from hwnoise.io.importing.options import DarkOptions, LevelOptions, MatrixOptions, ReadOptions, RivalsError

_OVERRIDES = ("interval_s", "bandwidth_hz", "integration_s", "simultaneous", "grid")


def read_recording(source: Any, **options: Any) -> Recording:
    """A recording from what a lab has saved. Its `notes` say what was assumed or left out.

    Parameters
    ----------
    source
        A file; a numpy, pandas or xarray object; or a folder, list or dict with one for each level. Of an
        interrupted run, the finished patterns are read.
    **options
        These settle what a file leaves open: `channels`, `time`, `time_unit`, `interval_s`, `level`, `drive`,
        `dark`, `dark_level`, `variable`, `axes`, `separator`, `decimal`, `first_line`, `encoding`, `date_order`,
        `units`, `bandwidth_hz`, `integration_s`, `simultaneous` and `grid`.

    Examples
    --------
    >>> import numpy as np, hwnoise as hn
    >>> dark, dim, bright = np.random.default_rng(0).normal([[[0]], [[1]], [[2]]], 0.01, (3, 50, 2))
    >>> hn.read_recording({"dark": dark, "1 mW": dim, "2 mW": bright}).readings.shape
    (2, 50, 2)
    """
    (recording,) = _read(source, ReadOptions(**options), runs_apart=False)
    return recording


def read_runs(paths: Sequence[PathLike], **options: Any) -> list[Recording]:
    """Like `read_recording`, but files that are whole recordings stay separate runs."""
    return _read(paths, ReadOptions(**options), runs_apart=True)


def read_matrix(source: Any, **options: Any) -> tuple[NDArray[Any], tuple[str, ...]]:
    """The numbers of one file as (row, column), and notes. Only columns named as time or index are left out."""
    source = Path(source) if isinstance(source, str | os.PathLike) else source
    recording, _ = _read_one(source, MatrixOptions(**options | {"level": "none"}))
    return recording.readings.reshape(-1, recording.channels), recording.notes


def _read(source: Any, options: ReadOptions, runs_apart: bool) -> list[Recording]:
    notes: list[str] = []
    sources = _named(_expanded(source, notes))
    given = source if isinstance(source, list | tuple) else [source]
    in_folder = any(isinstance(one, str | os.PathLike) and not os.path.isfile(one) for one in given)
    paths = [one for _, one in sources if isinstance(one, Path)]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("a file is given twice, and its readings would count twice")
    if options.dark is None:
        sources, darks = _dark_apart(sources)
    else:
        darks = _named(_expanded(options.dark, notes))
    dark_paths = {path.resolve() for _, path in darks if isinstance(path, Path)}
    sources = [(name, one) for name, one in sources if not (isinstance(one, Path) and one.resolve() in dark_paths)]
    if not sources:
        raise InputError("no readings are given but the dark ones" if darks else "no file is given")
    # A dark file has no level column, though the others may.
    dark_options = DarkOptions(**dict(options) | {"level": "none", "dark_level": None})
    dark = [(name, _read_one(one, dark_options)[0]) for name, one in darks]
    if options.variable == "all" and len(sources) == 1:
        lit, marked = _dark_apart(_read_all(sources[0][1], options))
        return [_overridden(join(lit, [*dark, *marked], options, True, notes), options)]
    each = LevelOptions(**dict(options)) if len(sources) > 1 else options
    read = [(name, *_read_one(one, each)) for name, one in sources]
    runs = [[part] for part in read] if runs_apart and not dark and all(whole for _, _, whole in read) else [read]
    return [_overridden(join([part[:2] for part in run], dark, options, in_folder, [*notes]), options) for run in runs]


def _expanded(source: Any, notes: list[str]) -> list[Any]:
    if isinstance(source, list | tuple | Iterator):
        return [one for item in source for one in _expanded(item, notes)]
    if isinstance(source, Mapping) and not hasattr(source, "data_vars"):
        return [(str(key), one) for key, item in source.items() for one in _expanded(item, notes)]
    if not isinstance(source, str | os.PathLike):
        return [source]
    path = Path(source)
    with reading_errors(path):
        if "*" in str(path) and not os.path.exists(path):  # the Windows shell leaves patterns as they are
            folder = next(parent for parent in path.parents if "*" not in str(parent))
            return _files_in(folder, [], path.relative_to(folder).as_posix())
        return _files_in(path, notes) if path.is_dir() else [path]


def _files_in(folder: Path, notes: list[str], pattern: str = "*") -> list[Path]:
    """A scope saves a screenshot beside each table, and a camera a table of settings beside all its pictures."""
    from hwnoise.io.importing.formats import endings

    kinds: list[list[str]] = [[], []]
    usual, others = (files_in(folder, endings(bool(index)), kinds[index], pattern) for index in range(2))
    if not usual and not others:
        raise InputError(f"it holds no file that ends in {', '.join(endings(False) + endings(True))}")
    pictured = not usual or len(others) > 2 * len(usual) + 2
    notes += kinds[pictured]
    return others if pictured else usual


def _named(sources: list[Any]) -> list[tuple[str, Any]]:
    names = short_names([one for one in sources if isinstance(one, Path)])
    return [
        one if isinstance(one, tuple) else (names[one] if isinstance(one, Path) else f"item {index}", one)
        for index, one in enumerate(sources)
    ]


def _dark_apart(named: list[tuple[str, Any]]) -> tuple[list[tuple[str, Any]], list[tuple[str, Any]]]:
    """The lit ones and the dark ones. What all the names say tells none apart."""
    least = min((darkness(name) for name, _ in named), default=0)
    return [one for one in named if darkness(one[0]) == least], [one for one in named if darkness(one[0]) > least]


def _read_all(source: Any, options: ReadOptions) -> list[Part]:
    """Each of the sheets, groups or arrays that a choice would be asked between."""
    try:
        return [("all", _read_one(source, options.replace(variable=None))[0])]
    except HwnoiseError as error:
        if not isinstance(rivals := error.__cause__ or error, RivalsError):
            raise
    return [(name, _read_one(source, options.replace(variable=name))[0]) for name in sorted(rivals.names, key=natural)]


def _read_one(source: Any, options: ReadOptions) -> tuple[Recording, bool]:
    """Its contents, and whether it is a whole recording."""
    from hwnoise.io.importing.formats import read_file
    from hwnoise.io.importing.objects import read_object

    if not isinstance(source, Path):
        return read_object(source, options), False
    with reading_errors(source):
        return read_file(source, options)


def _overridden(recording: Recording, options: ReadOptions) -> Recording:
    fields = {name: value for name in _OVERRIDES if (value := getattr(options, name)) is not None}
    if options.interval_s:
        fields["times_s"] = None
    if options.drive is not None:
        if len(options.drive) != recording.patterns:
            counts = f"--drive has {len(options.drive)} values, but there are {recording.patterns} patterns"
            raise InputError(". ".join([counts, " ".join(recording.notes)]).rstrip(". "))
        if not all(0 <= drive <= 1 for drive in options.drive):
            raise InputError(f"--drive takes fractions in 0..1, not {list(options.drive)}: divide by the full range")
        fields["drive"] = np.array(options.drive)[:, None]
    if options.dark_level is not None and recording.dark is None:
        raise InputError("--dark-level needs a level column: name it with --level")
    return replace(recording, **fields) if fields else recording


@contextmanager
def reading_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise FileError(f"{path}: {error}") from error
    except HwnoiseError:
        raise
    except MemoryError as error:
        raise FileError(f"{path} is damaged, or needs more memory than there is: {error}") from error
    except Exception as error:  # each library has its own errors for a damaged file
        if isinstance(error, OSError) and error.errno:
            raise FileError(f"cannot read {path}: {reason(error)}") from error
        raise FileError(f"{path} is damaged, or in a form that hwnoise does not read: {error}") from error
