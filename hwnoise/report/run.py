"""The report of a run: measured beside predicted, at the outputs and for each analog layer."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.calibration import Calibration
from hwnoise.core.device import Snapshot
from hwnoise.core.estimate import Estimate
from hwnoise.io.atomic import PathLike
from hwnoise.networks import Outputs, Run
from hwnoise.networks.outputs import checked_labels, percent
from hwnoise.networks.running.product_results import ProductLayerRun
from hwnoise.networks.running.results import Errors, LayerRun
from hwnoise.report.page import Notice, PageTable, Plot, Section, write_page

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DOTS, _LEVELS = 600, 12
_CLIPPING_SHOWN = 1e-4
_LAYER_FIGURES = {"rms": "Rms error", "noise_rms": "Rms noise", "shared_rms": "Rms error of a tile's mean"}


@dataclass(frozen=True)
class OutputFigures:
    accuracy: Estimate | None
    rms_error: float
    """Against the outputs without noise."""
    variance: float | None
    """The mean over samples and outputs."""
    target_rms_error: float | None


@dataclass(frozen=True)
class RunSummary:
    """The numbers that the terminal, JSON and the page share."""

    run: Run
    clean_accuracy: float | None
    measured: OutputFigures
    predicted: OutputFigures

    @classmethod
    def of(cls, run: Run, labels: ArrayLike | None, targets: ArrayLike | None) -> "RunSummary":
        clean = run.network(run.inputs).reshape(run.mean.shape)

        def figures(outputs: Outputs, variance: float | None) -> OutputFigures:
            return OutputFigures(
                None if labels is None else outputs.accuracy(labels),
                outputs.rms_error(clean),
                variance,
                None if targets is None else outputs.rms_error(targets),
            )

        ideal = (
            None if labels is None else float(np.mean(clean.argmax(axis=1) == checked_labels(labels, *run.mean.shape)))
        )
        measured = figures(run, None if run.repeats == 1 else float(run.variance.mean()))
        return cls(run, ideal, measured, figures(run.predicted, float(run.predicted_variance.mean())))

    def table(self) -> PageTable:
        rows, both = [], (self.measured, self.predicted)
        if self.clean_accuracy is not None:
            name = f"Accuracy of one pass ({100 * self.clean_accuracy:.2f} % without noise)"
            rows.append([name, *(str(percent(each.accuracy)) for each in both if each.accuracy)])
        if self.measured.target_rms_error is not None:
            rows.append(["Rms error against the targets", *(_number(each.target_rms_error) for each in both)])
        rows.append(["Rms error against the outputs without noise", *(_number(each.rms_error) for each in both)])
        rows.append(["Mean variance of the outputs", *(_number(each.variance) for each in both)])
        rows += [["Writes of weights", f"{self.run.writes:,}", ""]] * bool(self.run.writes)
        for layer in self.run.layers:
            rows += [
                [f"{_title(layer)}: {name.lower()}", *(_number(getattr(each, key)) for each in _both(layer))]
                for key, name in _LAYER_FIGURES.items()
            ]
        caption = (
            f"{len(self.run.mean):,} samples, {self.run.repeats:,} repeats each. Intervals are 95%. A layer's error is "
            "what came back less what was asked of it, in units of its activations; noise is the part that varies."
        )
        return PageTable(caption, ["", "Measured", "Predicted"], rows)

    def notices(self) -> list[Notice]:
        parting = (layer for layer in self.run.layers if not layer.agrees)
        notices = [Notice(f"{_title(layer)} is not as predicted.", _cause(layer)) for layer in parting]
        if not notices:
            text = "Each analog layer's mean square error is as predicted, within 10% and chance."
            notices.append(Notice("The device follows its calibration.", text, good=True))
        if self.run.clipped >= _CLIPPING_SHOWN:
            text = f"{self.run.clipped:.2%} of the analog values were out of the device's reach or range."
            notices.append(Notice("Clipping.", text))
        notices += [
            Notice(
                f"Refreshed before sample {check.sample:,}.",
                f"The error was {check.verification.error:.2%} of the span, against {check.verification.expected:.2%}.",
            )
            for check in self.run.checks
            if check.refreshed
        ]
        if self.virtual:
            notices.append(Notice("Virtual.", "No hardware made these readings."))
        return notices

    @property
    def virtual(self) -> bool:
        return bool(self.run.snapshot and self.run.snapshot.virtual)


def layer_figures(errors: Errors) -> dict[str, float | None]:
    return {key: getattr(errors, key) for key in _LAYER_FIGURES}


def _both(layer: LayerRun | ProductLayerRun) -> tuple[Errors, Errors]:
    return layer.measured, layer.predicted


def _number(value: float | None) -> str:
    return "needs repeats" if value is None else f"{value:.3g}"


def _cause(layer: LayerRun | ProductLayerRun) -> str:
    ours, theirs = _both(layer)
    text = f"Its rms error is {ours.rms:.3g}, against {theirs.rms:.3g} predicted; that of a tile's mean is "
    text += f"{ours.shared_rms:.3g}, against {theirs.shared_rms:.3g}. "
    if ours.noise_rms is None or theirs.noise_rms is None:
        return text + "Calibrate again."
    if abs(ours.noise_rms**2 - theirs.noise_rms**2) < abs(ours.rms**2 - theirs.rms**2) / 2:
        return text + (
            "Most of the difference is the same in each repeat, as from a gain, an offset or crosstalk that the "
            "calibration lacks. Calibrate again, or train through the device."
        )
    return text + "The noise itself differs. Calibrate again."


def write_run_report(run: Run, path: PathLike, labels: ArrayLike | None, targets: ArrayLike | None) -> None:
    summary = RunSummary.of(run, labels, targets)
    sections = [Section("Measured beside predicted", [*summary.notices(), summary.table(), *_output_plots(run)])]
    sections += [_layer_section(layer) for layer in run.layers]
    write_page(path, "A network through a device", [*sections, _provenance(run)])


def _output_plots(run: Run) -> list[Plot]:
    def plot(name: str, predicted: ArrayLike, measured: ArrayLike) -> Plot:
        def draw(ax: "Axes") -> None:
            dots = np.random.default_rng(0).permutation(run.mean.size)[:_DOTS]
            x, y = np.ravel(predicted)[dots], np.ravel(measured)[dots]
            ax.plot(x, y, ".", markersize=3)
            ax.plot(*[[min(x.min(), y.min()), max(x.max(), y.max())]] * 2, color="#555555", linewidth=1)
            ax.set(xlabel=f"predicted {name}", ylabel=f"measured {name}")

        return Plot(f"The {name} of single outputs. Few repeats scatter the dots about the line.", draw)

    plots = [plot("mean", run.predicted.mean, run.mean)]
    if run.repeats > 1:
        plots.append(plot("standard deviation", np.sqrt(run.predicted_variance), np.sqrt(run.variance)))
    return plots


def _layer_section(layer: LayerRun | ProductLayerRun) -> Section:
    placement = layer.measured.placement
    low, high = placement.range or (0.0, 1.0)

    def by_channel(ax: "Axes") -> None:
        for errors, style, name in zip(_both(layer), ("o", "_"), ("measured", "predicted"), strict=True):
            channels = np.sort(np.argsort(-layer.measured.channel_rms)[:_DOTS])
            ax.plot(channels, errors.channel_mean[channels], style, markersize=5, color="C0", label=f"mean, {name}")
            ax.plot(channels, errors.channel_rms[channels], style, markersize=5, color="C1", label=f"rms, {name}")
        ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        ax.set(xlabel="channel", ylabel="error")
        _legend_above(ax)

    def by_level(ax: "Axes") -> None:
        for errors, style, name in zip(_both(layer), ("o", "-"), ("measured", "predicted"), strict=True):
            level = np.clip((errors.asked.ravel() - low) / (high - low) * _LEVELS, 0, _LEVELS - 1).astype(np.int64)
            counts = np.bincount(level)
            parts = errors.asked, errors.values.mean(axis=1), np.mean(errors.values**2, axis=1)
            asked, mean, square = (np.bincount(level, part.ravel())[counts > 0] / counts[counts > 0] for part in parts)
            ax.plot(asked, mean, style, color="C0", label=f"mean, {name}")
            ax.plot(asked, np.sqrt(square), style, color="C1", label=f"rms, {name}")
        ax.set(xlabel="activation asked for", ylabel="error")
        _legend_above(ax)

    shown = f" Of more than {_DOTS} channels, those with the largest errors." * (placement.channels > _DOTS)
    if isinstance(layer, ProductLayerRun):
        product = layer.step.product
        where = (
            f"{product.layout.inputs:,} × {product.layout.outputs:,} weights on {len(layer.step.tiles):,} tiles, in "
            f"{layer.writes:,} writes. An input of {product.ranges.inputs:.3g} takes a full drive. The plots' channels "
            "are the layer's outputs, and the prediction is over fresh programmings."
        )
    else:
        where = (
            f"{placement.neurons:,} neurons in {placement.tiles:,} × {placement.channels:,} channels. Activations from "
            f"{low:.3g} to {high:.3g} fill the span."
        )
    return Section(
        _title(layer),
        [
            f"{where} {layer.clipped:.2%} of the values were clipped.",
            Plot(
                "The error of each channel. A mean away from its prediction is an offset or a gain." + shown, by_channel
            ),
            Plot("The error at each level. A bent or tilted mean is a response that has changed.", by_level),
        ],
    )


def _legend_above(ax: "Axes") -> None:
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + 0.2 * (high - low))
    ax.legend(loc="upper center", ncols=2)


def _provenance(run: Run) -> Section:
    snapshot = run.snapshot or Snapshot(kind="unknown")
    rows: list[list[object]] = [["Network", repr(run.network)], ["Started (UTC)", run.started_utc]]
    for name, value in (("Unit", snapshot.units), ("Bandwidth (Hz)", snapshot.bandwidth_hz)):
        rows += [[name, str(value)]] if value else []
    rows += [[part.driver, part.identity or "no identity"] for part in snapshot.instruments]
    if isinstance(run.calibration, Calibration):
        rows.append(["Hash of the calibration's data", run.calibration.provenance.data_hash or "unknown"])
        rows += [["Problem of the calibration", problem.message] for problem in run.calibration.problems]
    return Section("Provenance", [PageTable("", ["", ""], rows)])


def _title(layer: LayerRun | ProductLayerRun) -> str:
    return f"Layer {layer.name.removeprefix('layer ')}"
