"""The report's section on a network whose products a device does."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.networks import Budget, Outputs
from hwnoise.networks.analysis.budget import budget_of
from hwnoise.networks.analysis.product_limits import BITS, with_setting
from hwnoise.networks.analysis.workload import accuracy_of
from hwnoise.networks.outputs import checked_labels, percent
from hwnoise.networks.products.predicting import ProductPrediction
from hwnoise.networks.products.workload import ProductWorkload
from hwnoise.report.page import Notice, PageTable, Plot, Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_SAMPLES = 1000
_BIT_COUNTS = (2, 3, 4, 5, 6, 8)
_PHOTONS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 10.0, 100.0)
_AGES_S = (1.0, 60.0, 3600.0, 86_400.0, 2_592_000.0, 31_536_000.0, 315_360_000.0)


def product_section(
    job: ProductWorkload, labels: ArrayLike | None, prediction: Outputs | None = None, budget: Budget | None = None
) -> Section:
    """The predicted accuracy; or without labels, the rms error. Then its curves, and the budget."""
    scenario, clean = job.scenario, job.clean_outputs()
    prediction, budget = prediction or ProductPrediction(scenario, None), budget or budget_of(job, labels)
    rows = [["Rms error of the outputs", "0", f"{prediction.rms_error(clean):.3g}"]]
    if labels is not None:
        ideal = np.mean(clean.argmax(axis=1) == checked_labels(labels, *clean.shape))
        rows.insert(0, ["Accuracy of one pass", f"{100 * ideal:.2f} %", str(percent(prediction.accuracy(labels)))])
    caption = f"On {len(clean):,} samples. The interval is where 95% of fresh programmings should fall."
    tiles = [
        [
            scenario.selection.products[index].name,
            f"{product.layout.inputs:,} × {product.layout.outputs:,}",
            f"{len(product.layout.parts) * product.layout.across:,}",
            "for each sample" if product.model.ranges == "per_sample" else f"{product.ranges.inputs:.3g}",
            "none" if product.ranges.outputs is None else f"{product.ranges.outputs:.3g}",
        ]
        for index, product in scenario.products.items()
    ]
    clipping = Notice("Clipping.", f"{prediction.clipped:.2%} of the inputs and sums lie beyond their range.")
    return Section(
        "The effect on a network",
        [
            *[clipping] * (prediction.clipped >= 1e-3),
            PageTable(caption, ["", "Without noise", "Predicted"], rows),
            PageTable("The products on the device.", ["Layer", "Weights", "Tiles", "Input range", "ADC range"], tiles),
            *product_curves(job, labels),
            *(PageTable(*table) for table in budget.tables()),
        ],
    )


def product_curves(job: ProductWorkload, labels: ArrayLike | None) -> list[Plot]:
    """Against the bits of each converter; and against photons and age, if the model has light or ageing."""
    step = math.ceil(len(job.scenario.inputs) / _CURVE_SAMPLES)
    classes = None if labels is None else np.asarray(labels, np.int64)[::step]
    job = ProductWorkload(job.scenario.thinned(_CURVE_SAMPLES))
    clean, name = job.clean_outputs(), "rms error" if labels is None else "accuracy (%)"
    models = [model for model in job.models.values() if isinstance(model, MatrixModel)]

    def score(models: Mapping[str, Any]) -> float:
        found = job.trial(models)
        return math.sqrt(found.squared_errors(clean).mean()) if classes is None else 100 * accuracy_of(found, classes)

    def plot(fields: Sequence[str], values: Sequence[float], axis: str, scale: str) -> Plot:
        lines = {field: [score(with_setting(job.models, field, value)) for value in values] for field in fields}

        def draw(ax: "Axes") -> None:
            for field, line in lines.items():
                ax.plot(values, line, "o-", label=field.replace("_", " "))
            ax.axhline(as_it_is, color="#555555", linestyle=":", label="this device")
            ax.set(xscale=scale, xlabel=axis, ylabel=name)
            ax.legend()

        return Plot(f"The {name.removesuffix(' (%)')} against the {axis}, with all else as it is.", draw)

    as_it_is = score(job.models)
    plots = [plot(BITS, _BIT_COUNTS, "bits of one converter", "linear")]
    if any(model.photons_per_multiply or model.shot or (model.output and model.output.shot) for model in models):
        plots.append(plot(["photons_per_multiply"], _PHOTONS, "detected photons for each multiplication", "log"))
    if any(model.ageing for model in models):
        plots.append(plot(["age_s"], _AGES_S, "time since writing (s)", "log"))
    return plots
