"""The report's sections on what the noise does to a network, and on what can be done about it."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Calibration, noise_of
from hwnoise.core.noise.model import NoiseModel
from hwnoise.io.atomic import PathLike
from hwnoise.networks import Budget, Network, Outputs, Ranking, Tolerance, noise_budget, simulate
from hwnoise.networks.analysis.workload import NetworkWorkload, accuracy_of, scaled
from hwnoise.networks.outputs import checked_labels, percent
from hwnoise.networks.prediction.predicting import Prediction
from hwnoise.networks.scenario import Scenario, scenario_of
from hwnoise.networks.simulation.simulating import Sampling, affordable_shots
from hwnoise.report.page import Notice, PageTable, Plot, Section, write_page

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHOTS, _SIMULATION_S = 1 << 18, 0.3
_CURVE_POINTS, _CURVE_SHOTS, _CURVE_S = 8, 1 << 15, 0.05
_METHODS = {"exact": "closed form", "moments": "carried moments", "sampled": "sampling"}


def network_section(
    network: Network,
    inputs: ArrayLike,
    labels: ArrayLike | None,
    calibration: NoiseModel | Calibration,
    prediction: Outputs | None = None,
    budget: Budget | None = None,
    *,
    analog: Any = None,
    metric: Any = None,
    ranges: str | None = None,
) -> Section:
    """Predicted beside simulated accuracy; or, without labels, the rms error of the outputs. Then the budget."""
    whole = scenario_of(network, inputs, calibration)
    scenario = whole.shortened()
    clean = scenario.clean_outputs()
    prediction = prediction or Prediction(scenario, None)
    budget = budget or noise_budget(whole.net, whole.inputs, calibration, labels)
    repeats = scenario.repeats_for(affordable_shots(scenario, _SHOTS, _SIMULATION_S))
    simulation = simulate(scenario.net, scenario.inputs, calibration, repeats, rng=0)

    header = ["", "Without noise", f"Predicted ({_METHODS[prediction.method]})", "Simulated"]
    rows = [["Rms error of the outputs", "0", *(f"{each.rms_error(clean):.3g}" for each in (prediction, simulation))]]
    if labels is not None:
        ideal = np.mean(clean.argmax(axis=1) == checked_labels(labels, *clean.shape))
        noisy = (str(percent(each.accuracy(labels))) for each in (prediction, simulation))
        rows.insert(0, ["Accuracy of one shot", f"{100 * ideal:.2f} %", *noisy])
    caption = f"On {len(clean):,} samples. Intervals are 95%, and include any uncertainty of the calibration."
    return Section(
        "The effect on a network",
        [
            *_cautions(noise_of(calibration), prediction),
            _placement(whole),
            PageTable(caption, header, rows),
            _curve(scenario, clean, labels, float(prediction.variance.mean())),
            *(PageTable(*table) for table in budget.tables()),
        ],
    )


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
    path: PathLike,
    network: Network,
    inputs: ArrayLike,
    labels: ArrayLike | None,
    calibration: Calibration,
    prediction: Outputs,
    budget: Budget,
    tolerance: Tolerance | None,
    ranking: Ranking | None,
) -> None:
    sections = [
        Section("Doubts about the calibration", [Notice(f"{one.code}.", one.message) for one in calibration.problems]),
        network_section(network, inputs, labels, calibration, prediction, budget),
        Section(
            "How good the hardware must be", [PageTable(*table) for table in tolerance.tables()] if tolerance else []
        ),
        Section("Remedies", remedy_items(ranking) if ranking else []),
    ]
    write_page(path, "A network on this device", sections)


def _cautions(noise: NoiseModel, prediction: Outputs) -> list[Notice]:
    notices = []
    if not noise.split_known:
        text = "Only the totals of the noise are known. Values take them as uncorrelated; intervals cover any split."
        notices.append(Notice("Unknown split.", text))
    if prediction.clipped >= 1e-4:
        text = f"{prediction.clipped:.2%} of the analog values meet an end of the span or of the detector's range."
        notices.append(Notice("Clipping.", text))
    return notices


def _placement(scenario: Scenario) -> str:
    layers = [
        f"{scenario.sites[index].name} has {step.placement.neurons:,} analog neurons"
        + (f" in {step.placement.tiles:,} tiles of {step.placement.channels:,}" if step.placement.tiles > 1 else "")
        for index, step in scenario.steps.items()
    ]
    return f"The network has {scenario.sizes[0]:,} inputs and {scenario.sizes[-1]:,} outputs; {'; '.join(layers)}."


def _curve(scenario: Scenario, clean: FloatArray, labels: ArrayLike | None, variance: float) -> Plot:
    # The curve ends where the noise is as strong as the outputs, and always holds the noise as it is.
    drowned = float(clean.var()) / variance if variance and clean.var() else 1.0
    highest = min(max(math.log10(drowned), 1.0), 9.0)
    factors = np.logspace(min(math.log10(drowned) - 3, -1.0), highest, _CURVE_POINTS)
    factors[np.abs(np.log(factors)).argmin()] = 1.0

    def measure(outputs: Outputs) -> float:
        return outputs.rms_error(clean) if labels is None else 100 * outputs.accuracy(labels).value

    job, classes = NetworkWorkload(scenario), None if labels is None else checked_labels(labels, *clean.shape)
    line, dots, repeats = [], [], scenario.repeats_for(affordable_shots(scenario, _CURVE_SHOTS, _CURVE_S))
    for factor in factors:
        models = scaled({name: model.extremes()[0] for name, model in job.models.items()}, float(factor))
        found = job.trial(models)
        line.append(
            math.sqrt(found.squared_errors(clean).mean()) if classes is None else 100 * accuracy_of(found, classes)
        )
        other = Scenario(scenario.under(models).selection, scenario.inputs, 0)
        dots.append(measure(Outputs(Sampling(other, repeats).run(), other.selection)))
    name = "rms error" if labels is None else "accuracy"

    def draw(ax: "Axes") -> None:
        ax.plot(factors, line, label="predicted")
        ax.plot(factors, dots, "o", label="simulated")
        ax.axvline(1.0, color="#555555", linestyle=":", label="this device")
        ax.set(
            xscale="log", xlabel="factor on every noise intensity", ylabel=name if labels is None else "accuracy (%)"
        )
        ax.legend()

    return Plot(f"Predicted beside simulated {name}, as all of the noise is scaled.", draw)
