"""The `hwnoise` command."""

from hwnoise.cli.app import main

__all__ = ["main"]
