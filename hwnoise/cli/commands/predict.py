"""hwnoise predict"""

import math
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hwnoise.cli.model_options import AnalogOption, DataOption, NetworkOption
from hwnoise.cli.output import JsonFlag, check_target, print_json
from hwnoise.core.errors import FileError, InputError

if TYPE_CHECKING:
    from hwnoise.networks import Ranking, Tolerance
    from hwnoise.networks.analysis.remedies import Tried

_AFFORDABLE_LOSS = 0.01


def command(
    calibration: Annotated[Path, typer.Argument(help="The device's calibration, as .json.")],
    network: NetworkOption,
    data: DataOption,
    analog: AnalogOption = None,
    keep: Annotated[
        float | None, typer.Option(help="The accuracy to keep, as a fraction. Default: a point below the clean one.")
    ] = None,
    remedies: Annotated[bool, typer.Option(help="Try remedies, and rank them.")] = True,
    max_cost: Annotated[float, typer.Option(help="The most work a remedy may take; 1 allows no extra shots.")] = 8.0,
    save: Annotated[Path | None, typer.Option(help="Write the improved network, as .npz or .onnx.")] = None,
    pick: Annotated[int | None, typer.Option(min=1, help="The rank of the remedy to save. Default: the first.")] = None,
    report: Annotated[Path | None, typer.Option(help="The report to write, as .html.")] = None,
    standard_error: Annotated[
        float | None, typer.Option(help="Sample each accuracy to this standard error, as a fraction such as 0.001.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Predict a network's accuracy on a device, show which noise hurts it, and rank remedies."""
    from hwnoise.io import load_calibration
    from hwnoise.networks import load_network, noise_budget, noise_tolerance, predict, rank_remedies
    from hwnoise.networks.analysis.remedies.ranking import LEAST_SAMPLES
    from hwnoise.networks.formats.samples import read_samples

    check_target(report, (".html", ".htm"))
    if save:
        _check_save(save, inputs=(calibration, network, data))
    if (save and not remedies) or (pick and not save):
        raise InputError("--pick needs --save, and --save needs the remedies")
    cal, net = load_calibration(calibration), load_network(network, analog or None)
    samples = read_samples(data, net)
    x, labels, clean = samples.x, samples.labels, net(samples.x).reshape(len(samples.x), -1)
    if keep is not None and labels is None:
        raise InputError(f"--keep needs class labels, and {data} has none")

    outputs = predict(net, x, cal, standard_error=standard_error)
    ideal = None if labels is None else float((clean.argmax(axis=1) == labels).mean())
    tolerance = None
    if labels is not None and ideal is not None:
        kept = ideal - _AFFORDABLE_LOSS if keep is None else keep
        # The device's limits alone may cost more than the default allows. The budget then says so.
        with suppress(*[InputError] * (keep is None)):
            tolerance = noise_tolerance(net, x, cal, labels, kept, standard_error=standard_error)
    ranked = remedies and (len(x) >= LEAST_SAMPLES or save)
    ranking = rank_remedies(net, x, cal, labels, max_cost=max_cost, standard_error=standard_error) if ranked else None
    chosen = _chosen(ranking, pick) if ranking and save else None
    budget = noise_budget(net, x, cal, labels, standard_error=standard_error)
    accuracy = None if labels is None else outputs.accuracy(labels)

    if chosen and save:
        chosen.network.save(save)
    if report:
        from hwnoise.report.network import write_prediction

        write_prediction(report, net, x, labels, cal, outputs, budget, tolerance, ranking)
    errors = {"clean outputs": outputs.rms_error(clean)}
    if samples.targets is not None:
        errors["targets"] = outputs.rms_error(samples.targets)
    if as_json:
        print_json(
            {
                "samples": len(x),
                "sites": outputs.sites,
                "method": outputs.method,
                "exact": outputs.exact,
                "clean_accuracy": ideal,
                "accuracy": accuracy and asdict(accuracy),
                "rms_error": errors["clean outputs"],
                "rms_error_to_targets": errors.get("targets"),
                "clipped": outputs.clipped,
                "problems": [problem.model_dump() for problem in cal.problems],
                "budget": asdict(budget),
                "tolerance": tolerance and _tolerance_fields(tolerance),
                "baseline": ranking and _remedy_fields(ranking.baseline),
                "remedies": [_remedy_fields(tried) for tried in ranking.remedies] if ranking else [],
                "saved": chosen and {"path": str(save), **_remedy_fields(chosen)},
            }
        )
        return
    from hwnoise.networks.outputs import percent

    lines = [*(f"PROBLEM {problem.code}: {problem.message}" for problem in cal.problems), repr(outputs)]
    if accuracy and ideal is not None:
        lines.append(f"Accuracy: {percent(accuracy)}, and {100 * ideal:.2f} % without noise")
    lines += [f"Rms error against the {name}: {error:.3g}" for name, error in errors.items()]
    saved = chosen and f"Wrote {save} with {chosen.remedy}, at {chosen.cost:.3g} times the work"
    parts = ("\n".join(lines), budget, tolerance, ranking, saved, report and f"Wrote {report}")
    typer.echo("\n\n".join(str(part) for part in parts if part))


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
    limits = {**tolerance.intensities, "factor": tolerance.factor}
    return {"accuracy": tolerance.accuracy} | {name: most if most < math.inf else None for name, most in limits.items()}


def _remedy_fields(tried: "Tried") -> dict[str, Any]:
    names = ("rms_error", "gain", "accuracy", "channels", "shots", "cost", "merit", "recommended")
    settings = tried.remedy.model_dump(exclude_defaults=True)
    return {"name": str(tried.remedy), "settings": settings} | {name: getattr(tried, name) for name in names}
