"""What all commands print in the same way."""

import json
from collections.abc import Mapping
from typing import Annotated

import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object to stdout.")]


def print_json(fields: Mapping[str, object]) -> None:
    typer.echo(json.dumps(fields, allow_nan=False))
