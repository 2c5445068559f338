"""The report's sections, in order."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.calibration import Calibration
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import TERMS, NoiseModel
from hwnoise.core.noise.structure import Groups, Mode, Neighbours
from hwnoise.io.atomic import PathLike
from hwnoise.report.calibration import plots, structure_plots
from hwnoise.report.calibration.held_out import held_out_section, parameter_tables
from hwnoise.report.calibration.provenance import methods_section, provenance_section
from hwnoise.report.export import export_sections
from hwnoise.report.network import network_section
from hwnoise.report.overview import overview
from hwnoise.report.page import Figures, Notice, PageTable, Plot, Section, notebook_html, write_page
from hwnoise.report.products import product_sections, product_summary

_SYMBOLS = dict(
    zip((*TERMS, "additive", "multiplicative"), ("D_A^U", "D_A^C", "D_M^U", "D_M^C", "s", "D_A", "D_M"), strict=True)
)
_MOST_NAMED_CHANNELS = 64
Item = str | Notice | Figures | PageTable | Plot


def write_report(
    cal: Calibration,
    path: PathLike | None,
    *,
    network: Any = None,
    inputs: Any = None,
    labels: ArrayLike | None = None,
    analog: Any = None,
    metric: Any = None,
    ranges: str | None = None,
    export: PathLike | None = None,
    truth: NoiseModel | None = None,
) -> None:
    """`truth`, if it is known, is shown beside the estimates."""
    if (network is None) != (inputs is None):
        raise InputError("the effect on a network needs both the network and its inputs")
    effect = []
    if network is not None:
        effect = [network_section(network, inputs, labels, cal, analog=analog, metric=metric, ranges=ranges)]
    if cal.product_evidence is None:
        title, sections = "Noise calibration", _sections(cal, truth, effect)
    else:
        title = "Calibration of matrix products"
        sections = [_verdict(cal), *product_sections(cal), *effect, provenance_section(cal)]
    if path is not None:
        write_page(path, title, sections)
    if export is not None:
        export_sections(export, sections)


def _sections(cal: Calibration, truth: NoiseModel | None, effect: list[Section]) -> list[Section]:
    return [
        _verdict(cal),
        Section("Estimates", [_estimates(cal, truth), *cal.findings]),
        _fit(cal),
        _structure(cal),
        _time(cal),
        _response(cal),
        held_out_section(cal),
        _repeatability(cal),
        *effect,
        provenance_section(cal),
        methods_section(cal),
    ]


def summary_html(cal: Calibration) -> str:
    if cal.product_evidence is not None:
        return notebook_html([Section("Calibration of matrix products", [*_verdict(cal).items, *product_summary(cal)])])
    return notebook_html([Section("Noise calibration", [*_verdict(cal).items, _estimates(cal, None), *cal.findings])])


def _verdict(cal: Calibration) -> Section:
    items: list[Item] = [Notice(f"{p.code.replace('_', ' ').capitalize()}.", p.message) for p in cal.problems]
    if not items:
        items = [Notice("No problems.", "The model describes these readings, and every check passed.", good=True)]
    else:
        unknown = sum(estimate is None for estimate in cal.estimates.values())
        count = "1 problem" if len(items) == 1 else f"{len(items)} problems"
        missing = f" {unknown} of the {len(cal.estimates)} estimates cannot be had from these readings." * bool(unknown)
        items.insert(0, f"Read {count} before you use the numbers.{missing}")
    if cal.product_evidence is None:
        items += overview(cal)
    if cal.provenance.virtual:
        items.append("The readings are virtual: an emulator made them, not hardware.")
    return Section("Verdict", items)


def _estimates(cal: Calibration, truth: NoiseModel | None) -> PageTable:
    drifts = any(split.slow for split in cal.splits.values())
    rows = []
    for name, estimate in cal.estimates.items():
        row: list[object] = [name.replace("_", " "), _SYMBOLS.get(name, ""), estimate or "not identifiable"]
        if drifts:
            split = cal.splits.get(name)
            row += [f"{split.slow:.4g}", f"{split.white:.4g}"] if split else ["", ""]
        if truth:
            row.append(f"{_true_values(truth)[name]:.4g}")
        rows.append(row)
    header = ["Term", "Symbol", "Estimate", *["Slow part", "White part"] * drifts, *["Truth"] * bool(truth)]
    return PageTable("Per reading, with 95% intervals. An intensity D stands for a variance of 2 D.", header, rows)


def _true_values(truth: NoiseModel) -> dict[str, float]:
    additive = truth.additive_uncorrelated + truth.additive_correlated
    own_gain, gain = truth.multiplicative_uncorrelated, truth.multiplicative_correlated
    totals = {"additive": additive, "multiplicative": own_gain * (1 + 2 * gain) + gain, "dark_variance": 2 * additive}
    return {term: getattr(truth, term) for term in TERMS} | totals


def _fit(cal: Calibration) -> Section:
    if cal.evidence.variance is None:
        return Section("The fit", [])
    slow = " The parts include drift too slow to show within a pattern." * any(
        each.slow for each in cal.splits.values()
    )
    return Section(
        "The fit",
        [
            Plot(f"Variance against mean signal, with the fit and its parts.{slow}", partial(plots.variance, cal)),
            Plot("The measured variance over the fitted, with 95% intervals.", partial(plots.residuals, cal)),
        ],
    )


def _structure(cal: Calibration) -> Section:
    noise, items = cal.noise, list[Item]()
    if cal.evidence.correlation:
        items.append(Plot("Measured correlation, pooled over the patterns.", partial(structure_plots.correlation, cal)))
        caption = "The eigenvalues of that matrix. Each one far above the rest is a shared source."
        items.append(Plot(caption, partial(structure_plots.eigenvalues, cal)))
    if profiles := structure_plots.profiles_of(noise):
        items.append(Plot("Each channel's own noise, over the mean of all.", partial(structure_plots.profiles, cal)))
    if noise.additive_loadings is not None or noise.multiplicative_loadings is not None:
        items.append(
            Plot("How strongly the shared noise reaches each channel.", partial(structure_plots.loadings, cal))
        )
    for kind, caption, draw in (
        (Mode, "How strongly each shared mode reaches each channel.", structure_plots.modes),
        (Groups, "The groups of channels that share a source.", structure_plots.groups),
        (Neighbours, "The correlation of the noise that neighbours share.", structure_plots.neighbours),
    ):
        if any(isinstance(part, kind) for part in noise.structure):
            items.append(Plot(caption, partial(draw, cal)))
    names = cal.provenance.channel_names
    if names and len(names) <= _MOST_NAMED_CHANNELS:
        rows = [
            [index, name, *(f"{each[index]:.3g}" for each in profiles.values())] for index, name in enumerate(names)
        ]
        items.append(PageTable("The channels.", ["Channel", "Name", *(f"Relative {kind}" for kind in profiles)], rows))
    return Section("Structure", items)


def _time(cal: Calibration) -> Section:
    timing = cal.timing
    if timing is None:
        return Section("Time", ["The bursts are too short to show how the noise behaves in time."])
    best = f"{timing.best_averaging_readings:,} readings"
    best += f" ({timing.best_averaging_s:.3g} s)" if timing.best_averaging_s else ""
    if timing.best_averaging_readings == timing.averaged_readings[-1]:
        advice = f"Averaging helps up to {best}, the longest that was tested."
    else:
        advice = f"The best averaging time is {best}. Beyond it, drift outweighs the gain."
    if timing.holds_readings:
        held = f"{timing.holds_readings:,.0f} readings" + (f" ({timing.holds_s:.3g} s)" if timing.holds_s else "")
        advice += f" The estimates hold over {held}: slower drift could not be seen."
    return Section(
        "Time",
        [
            advice,
            Plot("Overlapping Allan deviation, pooled over the patterns.", partial(plots.allan, cal)),
            Plot("The spectrum of one channel. White noise is flat, at its variance.", partial(plots.spectrum, cal)),
        ],
    )


def _response(cal: Calibration) -> Section:
    noise, items = cal.noise, list[Item]()
    if cal.evidence.response:
        if noise.channel_spans is not None:
            widths = np.ptp(noise.channel_spans, axis=0)
            ends = f"{widths[widths > 0].min():.4g} to {widths.max():.4g} {cal.provenance.units or ''}".rstrip()
            items.append(f"Each channel uses its own span. Their widths run from {ends}.")
        elif noise.span:
            ends = f"{noise.span[0]:.4g} to {noise.span[1]:.4g} {cal.provenance.units or ''}".rstrip()
            items.append(f"Every channel can reach signals from {ends} above dark.")
        items.append(Plot("Measured signals, and the fitted response.", partial(plots.response, cal)))
    if noise.feeds is not None and noise.feeds.any():
        items.append(Plot("The drive that feeds each channel.", partial(structure_plots.feeds, cal)))
    if noise.crosstalk is not None:
        items.append(
            Plot("The share of one channel's signal that another reads.", partial(structure_plots.crosstalk, cal))
        )
    if noise.drive_crosstalk is not None:
        caption = "The share of one channel's drive, or of its heat, that reaches another."
        items.append(Plot(caption, partial(structure_plots.heat_crosstalk, cal)))
    if cal.evidence.settling is not None:
        items.append(Plot("Settling after a new pattern.", partial(plots.settling, cal)))
    return Section("Response", [*items, *parameter_tables(cal)])


def _repeatability(cal: Calibration) -> Section:
    if not cal.repeatability:
        return Section("Repeatability", [])
    rows = [
        [name.replace("_", " "), f"{each.between:.2g}", f"{each.within:.2g}"]
        for name, each in cal.repeatability.items()
    ]
    caption = "Standard deviations. On a steady device the two columns are alike."
    return Section(
        "Repeatability",
        [
            PageTable(caption, ["Term", "Between runs", "Within a run"], rows),
            Plot("Each run's estimate less the joint one, in that run's standard errors.", partial(plots.runs, cal)),
        ],
    )
