"""A sweep's finished points, one JSON line each, so that a crash loses only those that were running."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hwnoise.core.errors import FileError
from hwnoise.io.atomic import PathLike, reason, write_text
from hwnoise.io.native.versions import require_version
from hwnoise.studies.results import Result

_FORMAT, _FORMAT_VERSION = "hwnoise-sweep", 1


def open_journal(path: PathLike, identity: Mapping[str, str], resume: bool) -> dict[str, Result]:
    """Start a journal, or give the points of one that the same `identity` started."""
    if not Path(path).exists():
        write_text(path, json.dumps({"format": _FORMAT, "format_version": _FORMAT_VERSION, **identity}) + "\n")
        return {}
    if not resume:
        raise FileError(f"{path} exists: pass resume=True to go on with it, or name another file")
    try:
        with open(path, "r+b") as stream:
            _check_header(path, json.loads(stream.readline(1 << 16)), identity)
            whole, done = stream.tell(), {}
            for line in stream:
                if line.endswith(b"\n"):
                    entry = json.loads(line)
                    done[entry["point"]] = Result(variables=entry["variables"], problem=entry["problem"])
                    whole += len(line)
            stream.truncate(whole)  # a crash can leave half a line
    except OSError as error:
        raise FileError(f"cannot read {path}: {reason(error)}") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise FileError(f"{path} is damaged, or not the journal of a sweep: {error}") from error
    return done


def _check_header(path: PathLike, header: object, identity: Mapping[str, str]) -> None:
    if not isinstance(header, dict) or header.get("format") != _FORMAT:
        raise FileError(f"{path} is not the journal of a sweep")
    require_version(path, "sweep", header.get("format_version"), _FORMAT_VERSION)
    for name, value in identity.items():
        if header.get(name) != value:
            raise FileError(f"{path} is from a sweep with another {name}: name another file to start afresh")


def append(path: PathLike, point: str, result: Result) -> None:
    line = json.dumps({"point": point, **result}, default=np.ndarray.tolist)
    try:
        with open(path, "ab") as stream:
            stream.write(line.encode() + b"\n")
            stream.flush()
            os.fsync(stream.fileno())
    except OSError as error:
        raise FileError(f"cannot write {path}: {reason(error)}") from error
