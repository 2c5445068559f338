"""hwnoise ageing"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from hwnoise.cli.output import JsonFlag, print_json
from hwnoise.core.errors import InputError


def command(
    file: Annotated[Path, typer.Argument(help="Conductances: a row for each cell, and a column for each time.")],
    times: Annotated[
        str | None, typer.Option(metavar="0,1,10", help="When each column was read, in s. Default: the array times_s.")
    ] = None,
    largest: Annotated[float | None, typer.Option(help="The conductance that stands for a weight of 1.")] = None,
    at: Annotated[list[float] | None, typer.Option(metavar="SECONDS", help="Also predict this age.")] = None,
    calibration: Annotated[Path | None, typer.Option(help="A multiplier's calibration, to add the ageing to.")] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="That calibration with its ageing, as .json.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Fit how cells age, from their conductances read over time."""
    from hwnoise.calibration import fit_ageing
    from hwnoise.io import load_calibration
    from hwnoise.io.products import read_conductances

    if (calibration is None) != (out is None):
        raise InputError("adding the ageing to a calibration needs both --calibration and --out")
    fit = fit_ageing(*read_conductances(file, times), largest=largest)
    if calibration and out:
        if (matrix := (cal := load_calibration(calibration)).matrix) is None:
            raise InputError(f"{calibration} has no model of a multiplier: calibrate one, or products with weights")
        cal.replace(matrix=matrix.replace(ageing=fit.ageing)).save(out)
    changes = {age: (fit.mean_change(age), fit.spread(age)) for age in at or ()}
    if as_json:
        rows = [{"age_s": age, "mean": asdict(mean), "spread": asdict(sd)} for age, (mean, sd) in changes.items()]
        print_json({"ageing": fit.ageing.model_dump(), "largest": fit.largest, "changes": rows})
    else:
        lines = (f"after {age:g} s: mean {mean}, spread {spread}" for age, (mean, spread) in changes.items())
        typer.echo("\n".join([str(fit), *lines]))
