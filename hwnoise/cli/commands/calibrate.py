"""hwnoise calibrate"""

import pkgutil
import runpy
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import typer

from hwnoise.cli.output import JsonFlag, check_target, print_json
from hwnoise.cli.reading import reads_recordings
from hwnoise.core.calibration import Calibration
from hwnoise.core.errors import InputError
from hwnoise.core.products.measured import Products
from hwnoise.core.products.recording import MatrixRecording
from hwnoise.core.recording import Recording

_TABLE = "FILE[:COLUMNS]"


@reads_recordings
def command(
    files: list[Path],
    read_options: dict[str, Any],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The calibration to write, as .json.")] = None,
    report: Annotated[Path | None, typer.Option(help="The report to write, as .html.")] = None,
    export: Annotated[Path | None, typer.Option(help="A folder for the report's figures and tables.")] = None,
    network: Annotated[Path | None, typer.Option(help="Also report the effect on this network.")] = None,
    data: Annotated[Path | None, typer.Option(help="That network's inputs and labels, as .npz.")] = None,
    absent: Annotated[list[str] | None, typer.Option(metavar="TERM", help="Fix this term at zero.")] = None,
    feeds: Annotated[
        str | None, typer.Option(metavar="in_order|0,2,1", help="The drive of each channel. Default: from the data.")
    ] = None,
    response: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="A function of the drive, whose parameters are fitted.")
    ] = None,
    inputs: Annotated[
        Path | None, typer.Option(metavar=_TABLE, help="For measured matrix products: the inputs, a row for each.")
    ] = None,
    weights: Annotated[
        Path | None, typer.Option(metavar=_TABLE, help="Their intended matrix, a row for each input.")
    ] = None,
    ideal: Annotated[
        Path | None, typer.Option(metavar=_TABLE, help="Their exact outputs, in place of inputs and weights.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Estimate the noise in recordings of one device, or the errors of measured matrix products."""
    from hwnoise.calibration import calibrate

    check_target(out, (".json",))
    check_target(report, (".html", ".htm"))
    effect = _effect(network, data, reported=bool(report or export))
    measured = read_measurements(files, {"inputs": inputs, "weights": weights, "ideal": ideal}, read_options)
    terms = [term for terms in absent or () for term in terms.split(",")]
    cal = calibrate(measured, absent=terms, feeds=_feeds(feeds), response=_function(response) if response else None)
    if out:
        cal.save(out)
    if report or export:
        from hwnoise.report.calibration import write_report

        write_report(cal, report, export=export, **effect)
    if as_json:
        print_json(summary(cal))
    else:
        virtual = ["No hardware made these readings."] * cal.provenance.virtual
        fitted = [f"{name}: {', '.join(map(str, each))}" for name, each in cal.response_parameters.items()]
        typer.echo("\n".join([str(cal), *fitted, *(f"note: {note}" for note in (*cal.provenance.notes, *virtual))]))


def read_measurements(
    files: list[Path], tables: dict[str, Path | None], options: dict[str, Any]
) -> list[Recording] | Products | MatrixRecording:
    from hwnoise.io.importing.recordings import read_runs
    from hwnoise.io.products import holds_products, read_products

    if not any(tables.values()) and not any(map(holds_products, files)):
        return read_runs(files, **options)
    if len(files) > 1:
        raise InputError(
            "measured products come in one file: name their other tables by --inputs, --weights or --ideal"
        )
    return read_products(files[0], **tables, **options)


def _feeds(text: str | None) -> Literal["in_order"] | list[int] | None:
    if text is None:
        return None
    try:
        return "in_order" if text.replace("-", "_") == "in_order" else [int(drive) for drive in text.split(",")]
    except ValueError:
        raise InputError(f"--feeds takes in_order, or each channel's drive as in 0,2,1, not {text!r:.60}") from None


def _function(name: str) -> Callable[..., Any]:
    """From `FILE.py:NAME` or `module:NAME`."""
    source, _, attribute = name.rpartition(":")
    try:
        found = runpy.run_path(source)[attribute] if source.endswith(".py") else pkgutil.resolve_name(name)
    except Exception as error:  # the user's file may raise anything
        raise InputError(f"--response takes FILE.py:NAME or module:NAME, but {name} gave {error!r}") from error
    if not callable(found):
        raise InputError(f"--response {name} is not a function")
    return cast("Callable[..., Any]", found)


def summary(cal: Calibration) -> dict[str, Any]:
    fields = cal.model_dump(mode="json", include={"problems", "findings", "splits", "repeatability"})
    return {
        "estimates": {name: estimate and asdict(estimate) for name, estimate in cal.estimates.items()},
        **fields,
        "response_parameters": {name: list(map(asdict, each)) for name, each in cal.response_parameters.items()},
        "best_averaging_readings": cal.timing and cal.timing.best_averaging_readings,
        "best_averaging_s": cal.timing and cal.timing.best_averaging_s,
        "span": cal.noise.span,
        "notes": cal.provenance.notes,
        "virtual": cal.provenance.virtual,
    }


def _effect(network: Path | None, data: Path | None, *, reported: bool) -> dict[str, Any]:
    if network is None and data is None:
        return {}
    if network is None or data is None or not reported:
        raise InputError("the effect on a network needs --network, --data and --report")
    from hwnoise.networks import load_network
    from hwnoise.networks.formats.samples import read_samples

    samples = read_samples(data, net := load_network(network))
    return {"network": net, "inputs": samples.x, "labels": samples.labels}
