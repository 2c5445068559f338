"""hwnoise compare"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from hwnoise.cli.output import JsonFlag, check_target, print_json


def command(
    calibrations: Annotated[list[Path], typer.Argument(help="Two or more calibrations, or a folder of them.")],
    report: Annotated[Path | None, typer.Option(help="Also write a report with plots, as .html.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what changed between calibrations beyond their uncertainty. The exit status is 1 if anything did."""
    from hwnoise.calibration.verdicts import compare

    check_target(report, (".html", ".htm"))
    result = compare(calibrations)
    if report:
        result.report(report)
    if as_json:
        print_json({"changed": result.changed, "scope": result.scope, **asdict(result)})
    else:
        typer.echo(repr(result))
    raise typer.Exit(1 if result.changed else 0)
