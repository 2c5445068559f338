"""`FILE...` and the reader's options, for every command that takes recordings."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

_FILES = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", help="Recordings, or a folder or list of files with one file for each level."),
]
# The reader's option: its type, flag, placeholder and help.
_OPTIONS: dict[str, tuple[type, str, str | None, str]] = {
    "channels": (str, "--channels", "A,B,5-9", "The columns that are channels: names, numbers from 0, or ranges."),
    "time": (str, "--time", "COLUMN", "The column of times, or none."),
    "time_unit": (str, "--time-unit", "UNIT", "The unit of the times, such as ms."),
    "interval_s": (float, "--interval", "SECONDS", "The time between readings, in place of the file's."),
    "level": (str, "--level", "COLUMN", "The column that tells the levels apart; or columns; or none."),
    "drive": (str, "--drive", "0,0.5,1", "The drive of each level, in 0..1."),
    "dark": (Path, "--dark", "FILE", "The file of readings with the light off."),
    "dark_level": (str, "--dark-level", "VALUE", "The level column's value in the rows that are dark."),
    "variable": (str, "--variable", "NAME", "The array, group or sheet to read; or all, each as a level."),
    "axes": (str, "--axes", "A,B", "The axes of an array or a table, from pattern, repeat, channel, row and column."),
    "separator": (str, "--separator", "CHAR", "What parts the columns: a character, tab or space."),
    "decimal": (str, "--decimal", "CHAR", "The decimal mark: a point or a comma."),
    "first_line": (int, "--first-line", "N", "The first line of readings, from 1."),
    "encoding": (str, "--encoding", "NAME", "The text's encoding, such as cp1252."),
    "date_order": (str, "--date-order", "dmy|mdy", "Whether the day or the month comes first."),
    "units": (str, "--units", "UNIT", "The unit of the readings as they are stored."),
    "bandwidth_hz": (float, "--bandwidth", "HZ", "The bandwidth of the readings."),
    "integration_s": (float, "--integration", "SECONDS", "The integration time of a reading."),
    "simultaneous": (bool, "--simultaneous/--in-turn", None, "Whether the channels were read at the same instant."),
    "grid": (str, "--grid", "ROWSxCOLUMNS", "The image that the channels form."),
}


def reads_recordings(command: Callable[..., None]) -> Callable[..., None]:
    """Turns a command whose first parameter is `recordings: list[Recording]` into one that takes files.

    A command with a parameter `read_options` gets the paths unread, and there the options to read them with.
    """
    _, *own = inspect.signature(command).parameters.values()
    reads_itself = any(one.name == "read_options" for one in own)

    @functools.wraps(command)
    def with_files(files: list[Path], **arguments: Any) -> None:
        from hwnoise.io.importing.recordings import read_runs

        options = {name: arguments.pop(f"read_{name}") for name in _OPTIONS}
        if reads_itself:
            command(files, read_options=options, **arguments)
        else:
            command(read_runs(files, **options), **arguments)

    keyword = inspect.Parameter.KEYWORD_ONLY
    own = [one for one in own if one.name != "read_options"]
    parameters = [inspect.Parameter("files", keyword, annotation=_FILES), *(one.replace(kind=keyword) for one in own)]
    for name, (kind, flag, placeholder, text) in _OPTIONS.items():
        option = typer.Option(flag, metavar=placeholder, help=text, show_default=False)
        annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
        parameters.append(inspect.Parameter(f"read_{name}", keyword, default=None, annotation=annotation))
    with_files.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_files.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_files
