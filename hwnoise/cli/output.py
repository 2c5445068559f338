"""What all commands print and write in the same way."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from hwnoise.core.errors import FileError

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object to stdout.")]


def check_target(path: Path | None, suffixes: tuple[str, ...]) -> None:
    """A slip such as `-o run.nc` must not cost the recording."""
    if path and path.is_file() and path.suffix.lower() not in suffixes:
        raise FileError(f"{path} exists and is not a {suffixes[0]} file, so it is not replaced: choose another name")


def print_json(fields: Mapping[str, object]) -> None:
    typer.echo(json.dumps(fields, allow_nan=False))
