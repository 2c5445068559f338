"""hwnoise check"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from hwnoise.cli.output import JsonFlag, check_target, print_json

_STATUS = {"pass": 0, "fail": 1, "undecided": 3}


def command(
    calibration: Annotated[Path, typer.Argument(help="The calibration.")],
    limits: Annotated[Path, typer.Option(help="The limits, as TOML.")],
    junit: Annotated[Path | None, typer.Option("--junit", "--junit-xml", help="Also write JUnit .xml.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a calibration against limits. The exit status is 0 for pass, 1 for fail and 3 for undecided."""
    from hwnoise.calibration.verdicts import check

    check_target(junit, (".xml",))
    result = check(calibration, limits)
    if junit:
        result.save_junit(junit)
    if as_json:
        outcomes = {name: asdict(outcome) for name, outcome in result.outcomes.items()}
        problems = [problem.model_dump() for problem in result.problems]
        print_json({"verdict": result.verdict, "outcomes": outcomes, "problems": problems, "notes": result.notes})
    else:
        typer.echo(repr(result))
    raise typer.Exit(_STATUS[result.verdict])
