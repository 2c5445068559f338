"""hwnoise acquire"""

from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hwnoise.cli.output import JsonFlag, print_json
from hwnoise.core.device import Device, MatrixDevice, Paced
from hwnoise.core.errors import DeviceError, FileError, InputError
from hwnoise.core.products.recording import MatrixRecording

if TYPE_CHECKING:
    from hwnoise.core.plan import Plan

_SHOWN_DRIVES = 64


def command(
    bench: Annotated[Path, typer.Argument(help="The bench file.")],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The recording to write.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with an interrupted run.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing recording.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the levels and duration; open nothing.")] = False,
    precision: Annotated[
        float | None, typer.Option(metavar="FRACTION", help="Measure until the noise is known this well.")
    ] = None,
    time_budget: Annotated[float | None, typer.Option(metavar="SECONDS", help="Measure for at most this long.")] = None,
    writes: Annotated[int | None, typer.Option(help="How many matrices to write, on a device that multiplies.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure a bench or an emulator into a recording."""
    from hwnoise.benchfile import open_device
    from hwnoise.calibration import acquire
    from hwnoise.calibration.measuring.plans import complete_plan

    device = open_device(bench)
    if dry_run and isinstance(device, MatrixDevice):
        from hwnoise.cli.matrix_plan import preview_writes

        preview_writes(device, writes, as_json)
        return
    plan = complete_plan(device)
    if dry_run:
        _preview(device, plan, as_json)
        return
    if out is None:
        raise InputError("name the recording to write with -o, or ask for --dry-run")
    _check_target(out, bench, resume, overwrite)
    given = {"precision": precision, "time_budget_s": time_budget, "writes": writes}
    goals: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    try:
        with device:
            recording = acquire(device, out=out, resume=resume, overwrite=overwrite, progress=True, **goals)
    except (DeviceError, KeyboardInterrupt, SystemExit):
        if out.exists():
            typer.echo(f"Stopped. What was finished is in {out}: add --resume to go on.", err=True)
        raise
    if isinstance(recording, MatrixRecording):
        sizes = {"writes": recording.writes, "vectors": len(recording.inputs), "channels": recording.channels}
    else:
        sizes = {"patterns": recording.patterns, "repeats": recording.repeats, "channels": recording.channels}
    virtual = bool(recording.snapshot and recording.snapshot.virtual)
    if as_json:
        print_json({"out": str(out), **sizes, "virtual": virtual})
    else:
        typer.echo(f"wrote {out}: " + ", ".join(f"{n} {name}" for name, n in sizes.items()) + " (virtual)" * virtual)


def _check_target(out: Path, bench: Path, resume: bool, overwrite: bool) -> None:
    """Refuses what can be known to fail before any output is switched on."""
    from hwnoise.io.native.netcdf import check_name

    if resume and overwrite:
        raise InputError("--resume keeps the recording and --overwrite replaces it: choose one")
    if out.is_dir() or out.resolve() == bench.resolve():
        raise FileError(f"{out} is {'a folder' if out.is_dir() else 'the bench file'}: name a recording, like run.nc")
    check_name(out)
    if out.exists() and not (resume or overwrite):
        raise FileError(f"{out} exists: choose another name, or add --resume or --overwrite")


def _preview(device: Device, plan: "Plan", as_json: bool) -> None:
    from hwnoise.calibration.measuring import plans
    from hwnoise.drivers import Bench

    assert plan.patterns is not None
    duration_s = plans.duration_s(device, plan) if isinstance(device, Paced) else None
    if isinstance(device, Bench):
        steps, outputs = device.layout.schedule(plan), device.layout.output_names()
    else:
        steps = {f"pattern {index}": drive for index, drive in enumerate(plan.patterns)}
        outputs = [f"drive {index}" for index in range(device.drives)]
    probes = plans.probes_of(plan)
    if as_json:
        sizes = {"patterns": len(plan.patterns), "repeats": plan.repeats, "dark_repeats": plan.dark_repeats}
        sizes |= {"probes": len(probes.drive) if probes else 0, "probe_repeats": probes.repeats if probes else 0}
        levels = {step: values.tolist() for step, values in steps.items()}
        print_json(
            {**sizes, "channels": device.channels, "duration_s": duration_s, "outputs": outputs, "levels": levels}
        )
        return
    more = " ... (--json prints all)" * (len(outputs) > _SHOWN_DRIVES)
    for column, output in enumerate(outputs[:_SHOWN_DRIVES], 1):
        typer.echo(f"column {column}: {output}")
    for step, values in steps.items():
        typer.echo(f"{step:>12}: " + " ".join(f"{value:9.6g}" for value in values[:_SHOWN_DRIVES]) + more)
    typer.echo(f"{len(plan.patterns)} patterns of {plan.repeats} repeats, and {plan.dark_repeats} dark readings")
    if probes:
        typer.echo(
            f"between them, {len(probes.drive)} probes of {probes.repeats} repeats: dark, a reference, and random "
            "patterns over each output's whole range"
        )
    duration = "no instrument to wait for" if duration_s is None else f"about {timedelta(seconds=round(duration_s))}"
    typer.echo(f"expected duration: {duration}. Nothing was opened.")
