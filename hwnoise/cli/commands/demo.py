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
    """Calibrate an emulator and a real optical product, and report what their noise does to a network."""
    from hwnoise.studies.demo import run_demo, run_optical_demo

    cal, optical = run_demo(out, seed), run_optical_demo(out, seed)
    report, optical_report = out / "report.html", out / "optical-product.html"
    if as_json:
        figures = {
            name: dict(zip(("predicted", "measured"), shares, strict=True))
            for name, shares in (("accuracy", optical.accuracy), ("flipped", optical.flipped))
        }
        product = {"report": str(optical_report), **figures, "estimates": summary(optical.calibration)["estimates"]}
        print_json({"report": str(report), **summary(cal), "optical_product": product})
    else:
        typer.echo(f"{cal}\n\n{optical}\n\nOpen {report} and {optical_report} in a browser.")
