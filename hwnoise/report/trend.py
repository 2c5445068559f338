"""Checks and comparisons, as a page and in notebooks."""

from functools import partial
from typing import TYPE_CHECKING

from hwnoise.io.atomic import PathLike
from hwnoise.report.page import Notice, PageTable, Plot, Section, notebook_html, write_page

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from hwnoise.calibration.verdicts import Check, Comparison
    from hwnoise.calibration.verdicts.comparing import Change


def check_html(check: "Check") -> str:
    rows = [(name, outcome.verdict, outcome.message) for name, outcome in check.outcomes.items()]
    verdict = Notice(f"{check.verdict.capitalize()}.", "", good=bool(check))
    problems = [Notice(f"{problem.code}:", problem.message) for problem in check.problems]
    table = PageTable("Each limit against the 95% interval.", ("limit", "verdict", "estimate"), rows)
    return notebook_html([Section("Check", [verdict, *problems, table, *check.notes])])


def comparison_html(comparison: "Comparison") -> str:
    return notebook_html([_overview(comparison)])


def write_trend(comparison: "Comparison", path: PathLike) -> None:
    plots = [
        Plot(f"{name}, with 95% intervals{': changed' * change.changed}.", partial(_draw, comparison, name, change))
        for name, change in comparison.terms.items()
        if change
    ]
    days = [f"{day:.4g}" for day in comparison.days] if comparison.days else ["unknown"] * len(comparison.labels)
    rows = [(index, label, day) for index, (label, day) in enumerate(zip(comparison.labels, days, strict=True))]
    sources = PageTable("In the order in which they were compared.", ("number", "calibration", "day"), rows)
    sections = [_overview(comparison), Section("Each term", plots), Section("Calibrations", [sources])]
    write_page(path, "Noise over time", sections)


def _overview(comparison: "Comparison") -> Section:
    header = ["term", "verdict", "first → last", "difference"]
    if len(comparison.labels) > 2:
        header.append(f"slope per {'day' if comparison.days else 'calibration'}")
    rows = [
        (name, "changed" if one.changed else "same", one.message, one.difference, one.slope or "")[: len(header)]
        if one
        else (name, "unknown", *[""] * (len(header) - 2))
        for name, one in comparison.terms.items()
    ]
    if response := comparison.response:
        row = (
            "response",
            "changed" if response.changed else "same",
            response.message,
            f"{response.difference:.2%}",
            "",
        )
        rows.append(row[: len(header)])
    caption = (
        "Intervals are at 95% each. The verdicts are stricter, so that all together raise 5% false alarms at most."
    )
    verdict = Notice(comparison.summary, "", good=not comparison.changed)
    return Section("What changed", [verdict, PageTable(caption, header, rows), comparison.scope, *comparison.notes])


def _draw(comparison: "Comparison", name: str, change: "Change", axes: "Axes") -> None:
    places = comparison.days or range(len(comparison.labels))
    known = [(place, one) for place, one in zip(places, change.estimates, strict=True) if one]
    times, colour = [place for place, _ in known], "C1" if change.changed else "C0"
    axes.vlines(times, [one.low for _, one in known], [one.high for _, one in known], colors=colour, linewidth=1)
    axes.plot(times, [one.value for _, one in known], "o", color=colour, markersize=4)
    if not comparison.days:
        axes.locator_params(axis="x", integer=True)
    axes.ticklabel_format(axis="y", scilimits=(-2, 4))
    axes.set_xlabel("days since the first" if comparison.days else "calibration")
    axes.set_ylabel(f"{name} ({change.difference.units})" if change.difference.units else name)
