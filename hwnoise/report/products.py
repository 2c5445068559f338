"""The report's sections on a device that multiplies: measured against ideal, the error's split, and the cells."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Calibration
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.noise.response import Linear
from hwnoise.core.products.model import ProductEvidence
from hwnoise.emulator.sampling.cells import respond
from hwnoise.report.page import Figures, PageTable, Plot, Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GREY = "#555555"
_SHOWN_CURVES = 24
_ERRORS = {"total_error": "Total error", "linear_error": "Wrong weights", "residual_error": "Residual error"}
_MEANINGS = {
    "total_error": "After a gain and an offset for each output",
    "linear_error": "The part that a linear map removes: wrong weights",
    "residual_error": "After the best linear map, and after any offset that repeats",
    "programming_sd": "Of a written weight, as a share of the largest",
    "read_sd": "Of a weight in each product, as a share of the largest",
    "additive": "D_A of the readout; its variance is twice this",
    "additive_correlated": "D_A^C, the part that the outputs share",
    "multiplicative": "D_M of the readout",
    "multiplicative_correlated": "D_M^C, the part that the outputs share",
    "shot": "The variance for each unit of light",
    "output_correlation": "Of the noise, as the mean over all pairs of outputs",
}


def product_summary(cal: Calibration) -> list[str | Figures | PageTable]:
    figures = {label: f"{found.value:.2%}" for name, label in _ERRORS.items() if (found := cal.estimates.get(name))}
    if (residual := cal.estimates.get("residual_error")) and 1e-9 < residual.value < 1:
        figures["Signal-to-noise ratio"] = f"{-20 * np.log10(residual.value):.1f} dB"
    rows = [
        [name.replace("_", " "), estimate or "not identifiable", _MEANINGS.get(name, "")]
        for name, estimate in cal.estimates.items()
    ]
    caption = "With 95% intervals. The three errors are rms on held-out rows, over the outputs' standard deviation."
    return [Figures(figures), PageTable(caption, ["Quantity", "Estimate", "Meaning"], rows), *cal.findings]


def product_sections(cal: Calibration) -> list[Section]:
    evidence = cal.product_evidence
    assert evidence is not None
    units = f" ({cal.provenance.units})" if cal.provenance.units else ""
    against = "the linear map" if evidence.ideal is None else "ideal, after a gain and an offset for each output"
    errors = [
        Plot(f"Measured against {against}.", partial(_measured, evidence, units)),
        Plot("The error's parts. They add in quadrature.", partial(_split, cal)),
    ]
    noise = [
        Plot("What the linear map leaves, against the signal.", partial(_residuals, evidence, units, True)),
        Plot("The same in the order of the rows, which shows drift.", partial(_residuals, evidence, units, False)),
        Plot("How often the residual exceeds a size, beside a Gaussian.", partial(_tails, evidence)),
    ]
    if evidence.correlation is not None:
        draw = partial(_map, evidence.correlation, 1.0, ("output", "output"), "correlation")
        noise.append(Plot("The correlation of the noise between the outputs.", draw))
    if cal.products and (offsets := cal.products.batch_offsets) is not None:
        noise.append(Plot("The offsets that repeat in each batch.", partial(_batch, offsets, units)))
    return [
        Section("Estimates", product_summary(cal)),
        Section("Measured against ideal", errors),
        Section("The cells", _cells(cal, evidence)),
        Section("The noise", noise),
        Section("Methods", [_TABLE_METHODS if cal.products else _DEVICE_METHODS]),
    ]


def _cells(cal: Calibration, evidence: ProductEvidence) -> list[Plot]:
    plots, sides = [], ("output", "input")
    if (errors := evidence.cell_errors) is not None:
        what = "Each fitted weight less the intended one" if cal.products else "The most that each cell holds, less 1"
        caption = f"{what}, as a share of the largest weight."
        plots.append(Plot(caption, partial(_map, 100 * errors, None, sides, "error (%)")))
    elif cal.products:
        plots.append(Plot("The fitted map.", partial(_map, cal.products.weights, None, sides, "weight")))
    if cal.products is None and (matrix := cal.matrix) is not None:
        plots.append(Plot("The curves of some cells, each with the others at their lowest.", partial(_curves, matrix)))
        if isinstance(matrix.programming_sd, tuple):
            plots.append(Plot("The error of a write against the weight.", partial(_by_weight, matrix.programming_sd)))
        if not isinstance(matrix.input_response, Linear):
            plots.append(Plot("The inputs' curve.", partial(_input_curve, matrix)))
    return plots


def _measured(evidence: ProductEvidence, units: str, ax: "Axes") -> None:
    expected = evidence.fitted if evidence.ideal is None else evidence.ideal
    _dots(ax, expected, evidence.measured)
    ax.axline((float(expected.mean()),) * 2, slope=1, color=_GREY, linewidth=0.8)
    ax.set(xlabel=f"{'fitted' if evidence.ideal is None else 'ideal'}{units}", ylabel=f"measured{units}")
    ax.legend(markerscale=4)


def _dots(ax: "Axes", x: FloatArray, y: FloatArray) -> None:
    for output, points in enumerate(zip(x.T, y.T, strict=True)):
        ax.plot(*points, ".", markersize=2, alpha=0.6, rasterized=True, label=f"output {output}")
    ax.ticklabel_format(scilimits=(-3, 4))


def _split(cal: Calibration, ax: "Axes") -> None:
    found = {label.replace(" ", "\n"): each for name, label in _ERRORS.items() if (each := cal.estimates.get(name))}
    values, lows, highs = 100 * np.array([(each.value, each.low, each.high) for each in found.values()]).T
    ax.bar(list(found), values, 0.6, yerr=[values - lows, highs - values], color="#56b4e9", ecolor=_GREY, capsize=4)
    ax.set(ylabel="rms, in % of the outputs' deviation")


def _residuals(evidence: ProductEvidence, units: str, by_signal: bool, ax: "Axes") -> None:
    order = np.linspace(0, 100, len(evidence.fitted))[:, None] + np.zeros_like(evidence.fitted)
    _dots(ax, evidence.fitted if by_signal else order, evidence.measured - evidence.fitted)
    ax.set(xlabel=f"fitted{units}" if by_signal else "place among the rows (%)", ylabel=f"residual{units}")


def _tails(evidence: ProductEvidence, ax: "Axes") -> None:
    from scipy.special import erfc

    residuals = evidence.measured - evidence.fitted
    sizes = np.sort(np.abs(residuals / np.maximum(residuals.std(axis=0), 1e-300)), axis=None)[::-1]
    ax.plot(sizes, np.arange(1, sizes.size + 1) / sizes.size, label="measured")
    gaussian = np.linspace(0, 5, 60)
    ax.plot(gaussian, erfc(gaussian / np.sqrt(2)), ":", color=_GREY, label="Gaussian")
    ax.set(yscale="log", ylim=(0.5 / sizes.size, 1.5), xlabel="standard deviations", ylabel="share beyond")
    ax.legend()


def _map(values: FloatArray, reach: float | None, sides: tuple[str, str], label: str, ax: "Axes") -> None:
    reach = reach or float(np.abs(values).max()) or 1.0
    image = ax.imshow(values, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label=label)
    ax.set(xlabel=sides[0], ylabel=sides[1])
    ax.locator_params(integer=True)


def _batch(offsets: FloatArray, units: str, ax: "Axes") -> None:
    ax.plot(offsets[:, :4], drawstyle="steps-mid", linewidth=1)
    ax.set(xlabel="position in the batch", ylabel=f"offset{units}")


def _curves(matrix: MatrixModel, ax: "Axes") -> None:
    shape, low = (matrix.inputs or 1, matrix.outputs or 1), -float(matrix.signed_weights)
    settings, cells = np.linspace(low, 1, 129 if matrix.cell_crosstalk is not None else 21), shape[0] * shape[1]
    shown = np.unique(np.linspace(0, cells - 1, _SHOWN_CURVES).astype(int))
    # Without crosstalk, one pass sets all the shown cells at once.
    for group in [shown] if matrix.cell_crosstalk is None else shown[:, None]:
        tiles = np.where(np.isin(np.arange(cells), group), settings[:, None], low).reshape(-1, *shape)
        ax.plot(settings, respond(matrix, tiles).reshape(-1, cells)[:, group], color="#0072b2", alpha=0.5, linewidth=1)
    ax.plot([low, 1], [low, 1], ":", color=_GREY)
    ax.set(xlabel="setting", ylabel="weight held")


def _by_weight(deviations: tuple[float, ...], ax: "Axes") -> None:
    ax.plot(np.linspace(0, 1, len(deviations)), 100 * np.array(deviations))
    ax.set(xlabel="size of the weight", ylabel="standard deviation (% of the largest)", ylim=(0, None))


def _input_curve(matrix: MatrixModel, ax: "Axes") -> None:
    drives = np.linspace(0, 1, 65)
    ax.plot(drives, matrix.input_response(drives))
    ax.plot([0, 1], [0, 1], ":", color=_GREY)
    ax.set(xlabel="drive", ylabel="what the cells multiply")


_TABLE_METHODS = (
    "A linear map was fitted by ridge regression, with the ridge set by generalized cross-validation. Each row's error "
    "is that of a fit to the other rows. The intervals come from 20 stretches of consecutive rows, and so allow for "
    "drift. Growth of the covariance with the signal, heavy tails, drift and offsets that repeat were added only where "
    "a test called for them. With one matrix, the programming error includes the cells' fixed errors."
)
_DEVICE_METHODS = (
    "Each cell was written at even levels, in an order of its own, and random matrices were each written twice. After "
    "each write, the weights were fitted twice, from separate random vectors of 0 and 1. The programming error is the "
    "covariance, between those two fits, of the change from one write of a matrix to the next, over the middle 70% of "
    "the range. The noise of a reading comes from repeated vectors of several sizes. The three errors are those of "
    "random vectors that no fit used, with nothing undone."
)
