"""`hwnoise study`."""

from pathlib import Path
from typing import Annotated

import typer

from hwnoise.cli.output import JsonFlag, print_json
from hwnoise.core.errors import InputError


def command(
    name: Annotated[
        str, typer.Argument(help="The study: cnn, training, esn, linear, metric, similarity, remedies or photons.")
    ],
    full: Annotated[bool, typer.Option("--full", help="Run at the paper's size, on all of MNIST.")] = False,
    calibration: Annotated[Path | None, typer.Option(help="Also run under this calibration's noise.")] = None,
    mnist: Annotated[Path | None, typer.Option(help="A folder with the MNIST files, in place of a download.")] = None,
    out: Annotated[Path, typer.Option("--out", "-o", help="An .html file, or a folder for NAME.html.")] = Path(),
    seed: Annotated[int, typer.Option(help="Fixes the weights and the noise.")] = 0,
    json: JsonFlag = False,
) -> None:
    """Repeat a paper's experiment, and report our numbers beside the paper's."""
    from hwnoise.io import load_calibration
    from hwnoise.studies import run_study

    report = out if out.suffix.lower() in (".html", ".htm") else out / f"{name.lower()}.html"
    # Found now, a slip costs nothing; found after a full study, it costs minutes.
    if report.is_dir() or any(folder.is_file() for folder in report.parents):
        raise InputError(f"cannot write {report}: --out must name an .html file or a folder")
    loaded = None if calibration is None else load_calibration(calibration)
    findings = run_study(name, full=full, calibration=loaded, mnist=mnist, seed=seed)
    findings.save(report)
    if json:
        print_json({"study": name.lower(), "full": full, "report": str(report), **findings.numbers})
    else:
        typer.echo(f"Wrote {report}")
