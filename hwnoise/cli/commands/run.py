"""hwnoise run"""

from dataclasses import asdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hwnoise.cli.model_options import AnalogOption, DataOption, NetworkOption
from hwnoise.cli.output import JsonFlag, check_target, print_json
from hwnoise.core.device import Device
from hwnoise.core.errors import DeviceError, FileError

if TYPE_CHECKING:
    from hwnoise.networks.running.planning import LayerPlan
    from hwnoise.report.run import RunSummary

_SHOWN_OUTPUTS = 64


def command(
    bench: Annotated[Path, typer.Argument(help="The bench file.")],
    calibration: Annotated[Path, typer.Option("--calibration", help="The device's calibration.")],
    network: NetworkOption,
    data: DataOption,
    analog: AnalogOption = None,
    repeats: Annotated[int, typer.Option(min=1, help="Shots of each sample.")] = 10,
    samples: Annotated[int | None, typer.Option(min=1, help="Run only this many samples, evenly spaced.")] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The raw readings. Default on a bench: run-DATE-TIME.nc.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="The HTML report to write.")] = None,
    read_back: Annotated[
        int, typer.Option(min=0, help="Measure each tile of weights after writing it, and correct it up to this often.")
    ] = 0,
    verify_every: Annotated[
        int | None, typer.Option(min=1, help="Verify the calibration every so many samples, and refresh it if needed.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with an interrupted run.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace existing readings.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the levels, writes and duration; open nothing.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a network through a device, and set what it measures beside the prediction."""
    from hwnoise.benchfile import open_device
    from hwnoise.drivers import Bench
    from hwnoise.io import load_calibration
    from hwnoise.networks import load_network, plan_run, run
    from hwnoise.networks.formats.samples import read_samples
    from hwnoise.networks.running.storing import layer_files
    from hwnoise.networks.sites.matching import require_same_conditions
    from hwnoise.report.run import RunSummary

    device, model = open_device(bench), load_calibration(calibration)
    # Products are picked among the layers as they are; for a device that carries values, the file is marked.
    picks = (analog or None) if model.matrix else None
    net = load_network(network, None if model.matrix else analog or None)
    given = read_samples(data, net).thinned(samples)
    # All that can fail without the instruments does so before they are opened.
    plans = plan_run(net, given.x, device, model, repeats, analog=picks, read_back=read_back)
    if dry_run:
        _preview(device, plans, as_json)
        return
    if out is None and isinstance(device, Bench) and not resume:
        out = Path(f"run-{datetime.now():%Y%m%d-%H%M%S}.nc")
    files = list(layer_files(out, [plan.index for plan in plans], resume=resume, overwrite=overwrite).values())
    check_target(out, (".nc",))
    check_target(report, (".html", ".htm"))
    if report and (report.is_dir() or report.resolve() in [file.resolve() for file in files]):
        raise FileError(f"{report} is a folder, or will hold the readings: name the report like run.html")
    if isinstance(device, Bench):
        device.before_start = lambda snapshot: require_same_conditions(snapshot, model)
    try:
        with device:
            result = run(
                net,
                given.x,
                device,
                model,
                repeats,
                analog=picks,
                read_back=read_back,
                verify_every=verify_every,
                out=out,
                resume=resume,
                overwrite=overwrite,
                progress=True,
            )
    except (DeviceError, KeyboardInterrupt, SystemExit):
        if out and out.exists() and verify_every is None:
            typer.echo(f"Stopped. What was finished is kept: go on with -o {out} --resume.", err=True)
        raise
    _show(RunSummary.of(result, given.labels, given.targets), files, as_json)
    if report:
        result.report(report, given.labels, targets=given.targets)
        typer.echo(f"wrote {report}", err=as_json)


def _show(summary: "RunSummary", files: list[Path], as_json: bool) -> None:
    from hwnoise.report.run import layer_figures

    result = summary.run
    if as_json:
        layers = [
            {"index": layer.index, "name": layer.name, "agrees": layer.agrees, "clipped": layer.clipped}
            | {"measured": layer_figures(layer.measured), "predicted": layer_figures(layer.predicted)}
            for layer in result.layers
        ]
        print_json(
            {"samples": len(result.mean), "repeats": result.repeats, "clean_accuracy": summary.clean_accuracy}
            | {"checks": [{"sample": check.sample} | check.verification.model_dump() for check in result.checks]}
            | {"measured": asdict(summary.measured), "predicted": asdict(summary.predicted), "layers": layers}
            | {
                "clipped": result.clipped,
                "writes": result.writes,
                "virtual": summary.virtual,
                "readings": list(map(str, files)),
            }
        )
        return
    for notice in summary.notices():
        typer.echo(f"{notice.label} {notice.text}")
    table = summary.table()
    for row in (table.header, *table.rows):
        typer.echo("{:<48} {:<26} {}".format(*row))
    for file in files:
        typer.echo(f"wrote {file}")


def _preview(device: Device, plans: list["LayerPlan"], as_json: bool) -> None:
    import numpy as np

    from hwnoise.core.plan import Plan
    from hwnoise.drivers import Bench

    lowest = np.min([plan.drive.min(axis=0) for plan in plans], axis=0)
    highest = np.max([plan.drive.max(axis=0) for plan in plans], axis=0)
    names, levels = [f"drive {index}" for index in range(device.drives)], np.array([lowest, highest])
    if isinstance(device, Bench):
        names, steps = device.layout.output_names(), device.layout.schedule(Plan(patterns=levels))
        levels = np.array([values for step, values in steps.items() if step.startswith("pattern")])
    ends = np.column_stack([levels.min(axis=0), levels.max(axis=0)]).tolist()
    duration_s = None if plans[0].duration_s is None else sum(plan.duration_s or 0.0 for plan in plans)
    writes = sum(plan.writes for plan in plans)
    if as_json:
        layers = [{name: value for name, value in vars(plan).items() if name != "drive"} for plan in plans]
        print_json({"layers": layers, "outputs": names, "levels": ends, "duration_s": duration_s, "writes": writes})
        return
    for plan in plans:
        typer.echo(
            f"{plan.name}: {plan.neurons:,} neurons in {plan.tiles:,} tiles, {plan.patterns:,} patterns of "
            f"{plan.repeats:,} readings, {plan.clipped:.2%} out of reach"
        )
    for name, (low, high) in list(zip(names, ends, strict=True))[:_SHOWN_OUTPUTS]:
        typer.echo(f"{name}: {low:.6g} to {high:.6g}")
    if len(names) > _SHOWN_OUTPUTS:
        typer.echo("... (--json prints all)")
    if len(plans) > 1:
        typer.echo("Noise moves the levels of later layers, within the bench's limits.")
    if writes:
        typer.echo(f"writes of weights: {writes:,}")
    duration = "no instrument to wait for" if duration_s is None else f"about {timedelta(seconds=round(duration_s))}"
    typer.echo(f"expected duration: {duration}. Nothing was opened.")
