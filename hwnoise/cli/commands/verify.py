"""hwnoise verify"""

from pathlib import Path
from typing import Annotated

import typer

from hwnoise.cli.output import JsonFlag, check_target, print_json


def command(
    bench: Annotated[Path, typer.Argument(help="The bench file.")],
    calibration: Annotated[Path, typer.Argument(help="Its calibration.")],
    refresh: Annotated[
        Path | None, typer.Option(help="If it no longer holds, refresh it, write that as .json, and verify again.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Of the random patterns.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Set a few patterns, to see if a calibration still holds. The exit status is 0 if it does, and 1 if not."""
    import numpy as np

    from hwnoise.benchfile import open_device
    from hwnoise.calibration.upkeep import refreshing, verifying
    from hwnoise.calibration.verdicts.sources import calibration_of
    from hwnoise.core.held_out import GROWN

    if bench.suffix.lower() == ".json":
        bench, calibration = calibration, bench
    check_target(refresh, (".json",))
    cal, rng, after = calibration_of(calibration), np.random.default_rng(seed), None
    with open_device(bench) as device:
        result = verifying.verify(cal, device, rng=rng)
        if refresh and not result.holds:
            cal = refreshing.refresh(cal, device, rng=rng)
            cal.save(refresh)
            after = verifying.verify(cal, device, rng=rng)
    restored = after is not None and after.holds and after.expected < GROWN * result.expected
    if as_json:
        print_json(result.model_dump() | {"refreshed": None if after is None else after.model_dump()})
    else:
        typer.echo(str(result))
        if after is not None:
            state = f"The error is now {after.error:.2%}." + " Calibrate again." * (not restored)
            typer.echo(f"wrote {refresh}. {cal.findings[-1]} {state}")
    raise typer.Exit(0 if result.holds or restored else 1)
