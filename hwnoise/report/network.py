"""The report's sections on what the noise does to a network, and on what can be done about it."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Calibration, Hardware, model_of
from hwnoise.io.atomic import PathLike
from hwnoise.networks import Budget, Outputs, Ranking, Tolerance, noise_budget, predict, simulate
from hwnoise.networks.analysis.workload import NetworkWorkload, Workload, accuracy_of, scaled
from hwnoise.networks.modules import for_modules, is_module
from hwnoise.networks.outputs import checked_labels, percent
from hwnoise.networks.prediction.predicting import Prediction
from hwnoise.networks.products.workload import workload_for
from hwnoise.networks.scenario import Scenario, scenario_of
from hwnoise.networks.simulation.simulating import Sampling, affordable_shots
from hwnoise.networks.sites.selection import multiplies
from hwnoise.report.overview import overview
from hwnoise.report.page import Figures, Notice, PageTable, Plot, Section, write_page
from hwnoise.report.product_network import product_section

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHOTS, _SIMULATION_S = 1 << 18, 0.3
_CURVE_POINTS, _CURVE_SHOTS, _CURVE_S = 8, 1 << 15, 0.05
_METHODS = {"exact": "closed form", "moments": "carried moments", "sampled": "sampling"}
_PLOTTED_LAYERS, _NAME_LENGTH = 10, 48
Item = str | Notice | Figures | PageTable | Plot


def network_section(
    network: Any,
    inputs: Any,
    labels: Any,
    calibration: Hardware,
    prediction: Any = None,
    budget: Budget | None = None,
    *,
    analog: Any = None,
    metric: Any = None,
    ranges: Any = None,
) -> Section:
    """For a `Network` or a PyTorch module: its score under the noise, then the budget and the worst layers."""
    options = {"analog": analog, "ranges": ranges}
    inputs = for_modules().all_batches(inputs) if is_module(network) else inputs  # a loader may not come twice
    budget = budget or noise_budget(network, inputs, calibration, labels, metric=metric, **options)
    if is_module(network):
        options |= {"metric": metric, "labels": labels}
        prediction = prediction or for_modules().predict(network, inputs, calibration, **options)
        figures, items = _of_module(network, inputs, calibration, prediction, options)
    elif multiplies(calibration, analog):
        job = workload_for(network, inputs, calibration, **options)
        prediction = prediction or predict(network, inputs, calibration, **options)
        figures = _headline(job.clean_outputs(), labels, prediction) | _causes(budget)
        section = product_section(job, labels, prediction, budget)
        return Section(section.title, [Figures(figures), *section.items, *_layer_plot(budget)])
    else:
        whole = scenario_of(network, inputs, calibration, **options)
        prediction = prediction or Prediction(whole.shortened(), None)
        figures, items = _of_neurons(whole, labels, prediction)
    tables = (PageTable(*table) for table in budget.tables())
    items = [Figures(figures | _causes(budget)), *_cautions(prediction, calibration), *items, *_layer_plot(budget)]
    return Section("The effect on a network", [*items, *tables])


def _headline(clean: FloatArray, labels: Any, prediction: Outputs) -> dict[str, str]:
    if labels is None:
        return {"Rms error of the outputs": f"{prediction.rms_error(clean):.3g}"}
    ideal = np.mean(clean.argmax(axis=1) == checked_labels(labels, *clean.shape))
    return {"Predicted accuracy": str(percent(prediction.accuracy(labels))), "Without noise": f"{100 * ideal:.2f} %"}


def _causes(budget: Budget) -> dict[str, str]:
    figures = {}
    sources = {name: share for name, share in budget.sources.items() if name != "interactions"}
    if sources and budget.total.squared_error:
        figures["Largest cause"] = max(sources, key=lambda name: sources[name].squared_error).replace("_", " ")
    if len(budget.sites) > 1 and budget.total.squared_error:
        figures["Most sensitive layer"] = _shortened(budget.ranking[0])
    return figures


def _of_neurons(whole: Scenario, labels: Any, prediction: Outputs) -> tuple[dict[str, str], list[Item]]:
    scenario = whole.shortened()
    clean, job = scenario.clean_outputs(), NetworkWorkload(scenario)

    def simulated(models: Any, shots: int, seconds: float) -> Outputs:
        other = Scenario(scenario.under(models).selection, scenario.inputs, 0)
        return Outputs(
            Sampling(other, scenario.repeats_for(affordable_shots(scenario, shots, seconds))).run(), other.selection
        )

    repeats = scenario.repeats_for(affordable_shots(scenario, _SHOTS, _SIMULATION_S))
    simulation = simulate(whole.net, whole.inputs, whole.selection.again, repeats, rng=0)
    figures, table = _compared(clean, labels, prediction, simulation)
    factors = _factors(float(clean.var()), float(prediction.variance.mean()))
    dots = []
    for factor in factors:
        found = simulated(_scaled(job, factor), _CURVE_SHOTS, _CURVE_S)
        dots.append(found.rms_error(clean) if labels is None else 100 * found.accuracy(labels).value)
    return figures, [_placement(whole), table, _curve(factors, *_line(job, factors, labels), dots)]


def _of_module(
    module: Any, inputs: Any, calibration: Hardware, prediction: Any, options: dict[str, Any]
) -> tuple[dict[str, str], list[Item]]:
    name, clean, error = prediction.score_name, prediction.clean, prediction.rms_error()
    is_share = name in ("accuracy", "agreement")
    score = str(percent(prediction.score) if is_share else prediction.score)
    ideal = f"{100 * prediction.clean_score:.2f} %" if is_share else f"{prediction.clean_score:.4g}"
    title = "Agreement with the clean model" if name == "agreement" else name.capitalize()
    rows = [[title, ideal, score], *[["Rms error of the outputs", "0", f"{error:.3g}"]] * (name != "rms error")]
    figures = {title: score} | ({"Without noise": ideal} if name in ("accuracy", "metric") else {})
    factors = _factors(float(clean.var()), error**2, _CURVE_POINTS - 2)
    scores = (100 if is_share else 1) * np.array(
        for_modules().scores_under(module, inputs, calibration, factors, **options)
    )
    text = f"The model is a {type(module).__name__} with {len(prediction.sites):,} analog layers."
    table = PageTable(_caption(len(clean)), ["", "Without noise", "Predicted (sampling)"], rows)
    return figures, [text, table, _curve(factors, scores.tolist(), f"{name} (%)" if is_share else name)]


def _caption(samples: int) -> str:
    return f"On {samples:,} samples. Intervals are 95%, and include any uncertainty of the calibration."


def _compared(
    clean: FloatArray, labels: Any, prediction: Outputs, simulation: Outputs
) -> tuple[dict[str, str], PageTable]:
    header = ["", "Without noise", f"Predicted ({_METHODS[prediction.method]})", "Simulated"]
    rows = [["Rms error of the outputs", "0", *(f"{each.rms_error(clean):.3g}" for each in (prediction, simulation))]]
    figures = _headline(clean, labels, prediction)
    if labels is not None:
        simulated = str(percent(simulation.accuracy(labels)))
        rows.insert(0, ["Accuracy of one pass", figures["Without noise"], figures["Predicted accuracy"], simulated])
    return figures, PageTable(_caption(len(clean)), header, rows)


def remedy_items(ranking: Ranking) -> list[PageTable | Plot]:
    def draw(ax: "Axes") -> None:
        costs = np.linspace(1, max((tried.cost for tried in ranking.remedies), default=1.0))
        ax.plot(costs, np.sqrt(costs), ":", color="#555555", label="averaging white noise")
        for advised, marker in ((True, "o"), (False, "x")):
            if points := [(tried.cost, tried.gain) for tried in ranking.remedies if tried.recommended == advised]:
                ax.plot(*np.transpose(points), marker, label="advised" if advised else "not advised")
        ax.set(xlabel="cost, as a multiple of the present work", ylabel="gain in rms error")
        ax.legend()

    return [*(PageTable(*table) for table in ranking.tables()), Plot("What each remedy gains for its cost.", draw)]


def write_prediction(
    path: PathLike, effect: Section, calibration: Calibration, tolerance: Tolerance | None, ranking: Ranking | None
) -> None:
    """`effect` comes from `network_section`."""
    sections = [
        Section("Doubts about the calibration", [Notice(f"{one.code}.", one.message) for one in calibration.problems]),
        effect,
        Section("The device's noise", [] if calibration.matrix else overview(calibration)),
        Section(
            "How good the hardware must be", [PageTable(*table) for table in tolerance.tables()] if tolerance else []
        ),
        Section("Remedies", remedy_items(ranking) if ranking else []),
    ]
    write_page(path, "A network on this device", sections)


def _cautions(prediction: Outputs, calibration: Any) -> list[Notice]:
    notices = []
    hardware = calibration.values() if isinstance(calibration, Mapping) else [calibration]
    if any(len(model_of(each).extremes()) > 1 for each in hardware):
        text = "Only the totals of the noise are known. Values take them as uncorrelated; intervals cover any split."
        notices.append(Notice("Unknown split.", text))
    if prediction.clipped >= 1e-4:
        text = f"{prediction.clipped:.2%} of the analog values meet an end of their range or of the detector's."
        notices.append(Notice("Clipping.", text))
    if prediction.left_clean:
        notices.append(Notice("Left clean.", f"No noise acts at {', '.join(prediction.left_clean)}."))
    return notices


def _placement(scenario: Scenario) -> str:
    layers = [
        f"{scenario.sites[index].name} has {step.placement.neurons:,} analog neurons"
        + (f" in {step.placement.tiles:,} tiles of {step.placement.channels:,}" if step.placement.tiles > 1 else "")
        for index, step in scenario.steps.items()
    ]
    return f"The network has {scenario.sizes[0]:,} inputs and {scenario.sizes[-1]:,} outputs; {'; '.join(layers)}."


def _factors(signal: float, error: float, points: int = _CURVE_POINTS) -> list[float]:
    """A curve ends where the noise is as strong as the outputs, and always holds the noise as it is."""
    drowned = signal / error if error and signal else 1.0
    factors = np.logspace(min(math.log10(drowned) - 3, -1.0), min(max(math.log10(drowned), 1.0), 9.0), points)
    factors[np.abs(np.log(factors)).argmin()] = 1.0
    return [float(factor) for factor in factors]


def _scaled(job: Workload, factor: float) -> dict[str, Any]:
    return scaled({name: model.extremes()[0] for name, model in job.models.items()}, factor)


def _line(job: Workload, factors: list[float], labels: Any) -> tuple[list[float], str]:
    clean, trials = job.clean_outputs(), (job.trial(_scaled(job, factor)) for factor in factors)
    if labels is None:
        return [math.sqrt(found.squared_errors(clean).mean()) for found in trials], "rms error"
    return [100 * accuracy_of(found, checked_labels(labels, *clean.shape)) for found in trials], "accuracy (%)"


def _curve(factors: list[float], line: list[float], name: str, dots: Sequence[float] = ()) -> Plot:
    def draw(ax: "Axes") -> None:
        ax.plot(factors, line, "-" if dots else "o-", label="predicted")
        if dots:
            ax.plot(factors, dots, "o", label="simulated")
        ax.axvline(1.0, color="#555555", linestyle=":", label="this device")
        ax.set(xscale="log", xlabel="factor on every noise intensity", ylabel=name)
        if name == "metric" and 0 < 100 * min(line) < max(line):
            ax.set_yscale("log")
        ax.legend()

    what = f"Predicted {'beside simulated ' * bool(dots)}{name.removesuffix(' (%)')}"
    return Plot(f"{what}, as all of the noise is scaled. The ranges stay as they are.", draw)


def _shortened(name: str) -> str:
    return name if len(name) <= _NAME_LENGTH else f"…{name[1 - _NAME_LENGTH :]}"


def _layer_plot(budget: Budget) -> list[Plot]:
    names = budget.ranking[:_PLOTTED_LAYERS]

    def draw(ax: "Axes") -> None:
        # Names are long, so each stands above its bar and not beside the axis.
        shares = [100 * budget.layers[name].squared_error / budget.total.squared_error for name in names]
        ax.barh(range(len(names)), shares, 0.35)
        for place, name in enumerate(names):
            ax.annotate(_shortened(name), (0, place - 0.175), (3, 2), textcoords="offset points", fontsize=8)
        ax.set(xlabel="squared error alone, in % of that of all layers", yticks=[], ylim=(len(names) - 0.6, -0.9))

    return [Plot("The most sensitive layers.", draw)] if len(names) > 1 and budget.total.squared_error else []
