"""What `hwnoise acquire --dry-run` prints for a device that multiplies."""

from datetime import timedelta

import typer

from hwnoise.calibration.products.plans import matrix_plan
from hwnoise.cli.output import print_json
from hwnoise.core.device import MatrixDevice, Paced
from hwnoise.core.plan import Plan


def preview_writes(device: MatrixDevice, writes: int | None, as_json: bool) -> None:
    plan = matrix_plan(device, writes)
    count, vectors, duration_s = len(plan.weights), len(plan.inputs), None
    if isinstance(device, Paced):
        # A `Plan` reads each pattern at least twice, so this is an upper bound.
        duration_s = count * device.duration_s(Plan(patterns=plan.inputs, repeats=2, dark_repeats=0))
    if as_json:
        sizes = {"writes": count, "further_writes": plan.further_writes, "vectors": vectors}
        print_json({**sizes, "drives": device.drives, "channels": device.channels, "duration_s": duration_s})
        return
    low = -int(device.signed_weights)
    typer.echo(f"{count} writes of all {device.drives} × {device.channels} cells, with weights from {low} to 1")
    typer.echo(f"after each, {vectors} vectors with drives from 0 to 1")
    if plan.further_writes:
        typer.echo(
            f"{plan.further_writes} more writes only if the cells' curves prove sharp, as those of rings are "
            "(--writes fixes the number)"
        )
    wait = "no instrument to wait for"
    if duration_s is not None:
        wait = f"at most {timedelta(seconds=round(duration_s))} of readings, plus the writes"
    typer.echo(f"expected duration: {wait}. Nothing was opened.")
