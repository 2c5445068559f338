"""Gathers the commands, and turns errors into a short message and exit status 2."""

import importlib
import io
import logging
import pkgutil
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from hwnoise.cli import commands
from hwnoise.core.errors import HwnoiseError
from hwnoise.core.version import VERSION


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"hwnoise {VERSION}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Measure the noise of analog and photonic neural hardware, and predict what it does to a network."""


def main(arguments: Sequence[str] | None = None) -> None:
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name)(importlib.import_module(f"{commands.__name__}.{module.name}").command)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a redirected stdout on Windows cannot encode every symbol
    log, handler = logging.getLogger("hwnoise"), logging.StreamHandler()
    log.handlers = [handler]
    log.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="hwnoise")
    except (HwnoiseError, MemoryError) as error:
        message = f"not enough memory: {error}" if isinstance(error, MemoryError) else str(error)
        typer.echo("\n".join([f"error: {message}", *getattr(error, "__notes__", ())]), err=True)
        raise SystemExit(2) from None
    finally:
        log.removeHandler(handler)
