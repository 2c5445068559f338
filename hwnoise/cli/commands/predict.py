"""hwnoise predict"""

import math
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hwnoise.cli.model_options import AnalogOption
from hwnoise.cli.output import JsonFlag, check_target, print_json
from hwnoise.cli.reading import reads_recordings
from hwnoise.core.errors import FileError, InputError

if TYPE_CHECKING:
    from hwnoise.core.calibration import Calibration
    from hwnoise.networks import Ranking, Tolerance
    from hwnoise.networks.analysis.remedies import Tried

_AFFORDABLE_LOSS = 0.01


@reads_recordings
def command(
    files: list[Path],
    read_options: dict[str, Any],
    network: Annotated[
        str,
        typer.Option(
            help="The model: .onnx; a hwnoise network's .npz; mnist, for a stock network and its data; "
            "or MODULE:FUNCTION, which is imported and returns a PyTorch model."
        ),
    ],
    data: Annotated[
        str | None, typer.Option(help="An .npz file with the arrays x and, if known, labels; or MODULE:FUNCTION.")
    ] = None,
    analog: AnalogOption = None,
    ranges: Annotated[
        str | None, typer.Option(help="least_error or min_max; for PyTorch also per_channel, per_sample or per_token.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(metavar="MODULE:FUNCTION", help="Scores a PyTorch model's outputs and their batch.")
    ] = None,
    age: Annotated[
        float | None,
        typer.Option(
            "--age", "--age-s", metavar="SECONDS", help="For products: the time since the weights were written."
        ),
    ] = None,
    keep: Annotated[
        float | None,
        typer.Option(
            help="The accuracy to keep, as a fraction, or the metric. Default: a point below the clean accuracy."
        ),
    ] = None,
    remedies: Annotated[bool, typer.Option(help="Try remedies, and rank them.")] = True,
    max_cost: Annotated[float, typer.Option(help="The most work a remedy may take; 1 allows no extra readings.")] = 8.0,
    save: Annotated[Path | None, typer.Option(help="Write the improved network, as .npz or .onnx.")] = None,
    pick: Annotated[int | None, typer.Option(min=1, help="The rank of the remedy to save. Default: the first.")] = None,
    report: Annotated[Path | None, typer.Option(help="The report to write, as .html.")] = None,
    standard_error: Annotated[
        float | None, typer.Option(help="Sample each accuracy to this standard error, as a fraction such as 0.001.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Predict a network's accuracy on a device, show which noise hurts it, and rank remedies.

    FILE is the device's calibration, as .json; or its recordings, which are then calibrated first.
    """
    from hwnoise.cli.subjects import subject_of
    from hwnoise.networks import noise_budget, noise_tolerance, rank_remedies
    from hwnoise.networks.analysis.remedies.ranking import LEAST_SAMPLES
    from hwnoise.networks.products.scenario import changed, takes_products

    check_target(report, (".html", ".htm"))
    if save:
        _check_save(save, inputs=(*files, *(Path(name) for name in (network, data) if name)))
    if (save and not remedies) or (pick and not save):
        raise InputError("--pick needs --save, and --save needs the remedies")
    cal: Any = _calibration(files, read_options)
    if age is not None:
        if not takes_products(cal, None):
            raise InputError("--age is the time since weights were written, so it needs a device that multiplies")
        cal = changed(cal, age_s=age)
    beside = (save or Path("network")).with_suffix(".calibration.json")
    if save and takes_products(cal, None) and any(beside.resolve() == path.resolve() for path in files):
        raise InputError(f"--save would replace the input {beside}: choose another name")
    subject = subject_of(network, data, analog, ranges, metric, cal)
    if save and subject.is_module:
        raise InputError("--save is for networks: a PyTorch model's remedies are options of hwnoise.torch.insert")
    if keep is not None and subject.labels is None and not subject.is_module:
        raise InputError(f"--keep needs class labels, and {data} has none")
    given = subject.net, subject.x, cal, subject.labels
    options: dict[str, Any] = subject.options | {"standard_error": standard_error}

    _announce("Predicting")
    found = subject.predicted(cal, standard_error)
    tolerance = ranking = None
    if keep is not None or found.score_name in ("accuracy", "agreement"):
        _announce("Finding the tolerance")
        # The device's limits alone may cost more than the default allows. The budget then says so.
        with suppress(*[InputError] * (keep is None)):
            tolerance = noise_tolerance(
                *given, found.clean_score - _AFFORDABLE_LOSS if keep is None else keep, **options
            )
    if remedies and (found.samples >= LEAST_SAMPLES or save):
        _announce("Trying remedies")
        ranking = rank_remedies(*given, max_cost=max_cost, **options)
    chosen = _chosen(ranking, pick) if ranking and save else None
    _announce("Drawing up the budget")
    budget, outputs = noise_budget(*given, **options), found.outputs

    if chosen and save:
        chosen.network.save(save)
        if (used := getattr(chosen, "noise", None)) is not None:  # a remedy for products is a way to use the device
            used.save(beside)
    if report:
        from hwnoise.report.network import network_section, write_prediction

        _announce("Writing the report")
        effect = network_section(subject.net, subject.x, subject.labels, cal, outputs, budget, **subject.options)
        write_prediction(report, effect, cal, tolerance, ranking)
    if as_json:
        is_accuracy = found.score_name == "accuracy"
        score = found.score and {name: _finite(value) for name, value in asdict(found.score).items()}
        print_json(
            {
                "samples": found.samples,
                "sites": outputs.sites,
                "method": outputs.method,
                "exact": outputs.exact,
                "clean_accuracy": found.clean_score if is_accuracy else None,
                "accuracy": score if is_accuracy else None,
                "score": score and {"name": found.score_name, "clean": _finite(found.clean_score), **score},
                "rms_error": found.errors["clean outputs"],
                "rms_error_to_targets": found.errors.get("targets"),
                "clipped": outputs.clipped,
                "problems": [problem.model_dump() for problem in cal.problems],
                "budget": _finite(asdict(budget)) | {"ranking": budget.ranking},
                "tolerance": tolerance and _tolerance_fields(tolerance),
                "baseline": ranking and _remedy_fields(ranking.baseline),
                "remedies": [_remedy_fields(tried) for tried in ranking.remedies] if ranking else [],
                "saved": chosen and {"path": str(save), **_remedy_fields(chosen)},
            }
        )
        return
    lines = [
        *(f"PROBLEM {problem.code}: {problem.message}" for problem in cal.problems),
        *subject.notes,
        *found.lines(),
    ]
    written = f"{save} and {beside}" if getattr(chosen, "noise", None) else save
    saved = chosen and f"Wrote {written} with {chosen.remedy}, at {chosen.cost:.3g} times the work"
    parts = ("\n".join(lines), budget, tolerance, ranking, saved, report and f"Wrote {report}")
    typer.echo("\n\n".join(str(part) for part in parts if part))


def _announce(step: str) -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        typer.echo(f"{step}...", err=True)


def _calibration(files: list[Path], read_options: dict[str, Any]) -> "Calibration":
    from hwnoise.calibration import calibrate
    from hwnoise.cli.commands.calibrate import read_measurements
    from hwnoise.io import load_calibration

    if any(path.suffix.lower() == ".json" for path in files):
        if len(files) > 1 or any(value is not None for value in read_options.values()):
            raise InputError("a calibration comes alone, without other files or the options for reading recordings")
        return load_calibration(files[0])
    _announce("Calibrating")
    return calibrate(read_measurements(files, {}, read_options))


def _finite(value: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _check_save(save: Path, inputs: tuple[Path, ...]) -> None:
    """Data and recordings are .npz files too, so only an earlier network is replaced."""
    from hwnoise.networks import load_network

    if save.suffix.lower() not in (".npz", ".onnx"):
        raise InputError(f"--save must name an .npz or an .onnx file, not {save}")
    if not save.exists():
        return
    if any(path.exists() and save.samefile(path) for path in inputs):
        raise InputError(f"--save would replace the input {save}: choose another name")
    try:
        load_network(save)
    except FileError:
        raise FileError(f"{save} exists and is not a network, so it is not replaced: choose another name") from None


def _chosen(ranking: "Ranking", pick: int | None) -> "Tried":
    if pick is None:
        return next((tried for tried in ranking.remedies if tried.recommended), ranking.baseline)
    if pick > len(ranking.remedies):
        raise InputError(f"--pick is {pick}, but there are only {len(ranking.remedies)} remedies")
    return ranking.remedies[pick - 1]


def _tolerance_fields(tolerance: "Tolerance") -> dict[str, Any]:
    limits = {**tolerance.intensities, **tolerance.limits, "factor": tolerance.factor}
    return {"accuracy": tolerance.accuracy, **_finite(limits)}


def _remedy_fields(tried: "Tried") -> dict[str, Any]:
    names = ("rms_error", "gain", "accuracy", "channels", "shots", "cost", "merit", "recommended")
    settings = tried.remedy.model_dump(exclude_defaults=True)
    return {"name": str(tried.remedy), "settings": settings} | {name: getattr(tried, name) for name in names}
