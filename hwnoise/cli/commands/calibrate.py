"""hwnoise calibrate"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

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
    measured = _read(files, {"inputs": inputs, "weights": weights, "ideal": ideal}, read_options)
    cal = calibrate(measured, absent=[term for terms in absent or () for term in terms.split(",")])
    if out:
        cal.save(out)
    if report or export:
        from hwnoise.report.calibration import write_report

        write_report(cal, report, export=export, **effect)
    if as_json:
        print_json(summary(cal))
    else:
        virtual = ["No hardware made these readings."] * cal.provenance.virtual
        typer.echo("\n".join([str(cal), *(f"note: {note}" for note in (*cal.provenance.notes, *virtual))]))


def _read(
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


def summary(cal: Calibration) -> dict[str, Any]:
    fields = cal.model_dump(mode="json", include={"problems", "findings", "splits", "repeatability"})
    return {
        "estimates": {name: estimate and asdict(estimate) for name, estimate in cal.estimates.items()},
        **fields,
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
