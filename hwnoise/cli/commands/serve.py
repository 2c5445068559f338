"""hwnoise serve"""

import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from hwnoise.cli.output import JsonFlag, print_json


def command(
    bench: Annotated[Path, typer.Argument(help="The bench file.")],
    write: Annotated[Path | None, typer.Option(help="The bench file to write, which points at the twins.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Serve virtual twins of a bench's instruments on loopback, until Ctrl-C."""
    from hwnoise.benchfile.virtual import VirtualBench

    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), VirtualBench(bench) as twins:
            if write is not None:
                twins.write(write)
            if as_json:
                print_json({"twins": {part.address: twins.address(part) for part in twins.parts}})
            else:
                typer.echo("\n".join(dict.fromkeys(f"{part.label}: {twins.address(part)}" for part in twins.parts)))
            typer.echo("Serving until Ctrl-C.", err=True)
            while True:
                time.sleep(1)
    finally:
        signal.signal(signal.SIGTERM, before)
