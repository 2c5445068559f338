"""hwnoise demo"""

from pathlib import Path
from typing import Annotated

import typer

from hwnoise.cli.commands.calibrate import summary
from hwnoise.cli.output import JsonFlag, print_json


def command(
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The folder to write to.")] = Path(
        "hwnoise-demo"
    ),
    seed: Annotated[int, typer.Option(min=0, help="Fixes the noise and the weights.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Calibrate an emulator, train a small network, and report what the noise does to it."""
    from hwnoise.studies.demo import run_demo

    cal = run_demo(out, seed)
    if as_json:
        print_json({"report": str(out / "report.html"), **summary(cal)})
    else:
        typer.echo(f"{cal}\nOpen {out / 'report.html'} in a browser.")
