"""One self-contained HTML page, from sections of text, tables and plots. All text is escaped."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from hwnoise.core.version import VERSION
from hwnoise.io.atomic import PathLike, write_text
from hwnoise.report.typesetting import tick_label, typeset

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"]  # safe for colour blindness


@dataclass(frozen=True)
class Notice:
    """A paragraph that stands out."""

    label: str
    text: str
    good: bool = False


@dataclass(frozen=True)
class Figures:
    """A row of headline numbers, by their names."""

    figures: Mapping[str, str]


@dataclass(frozen=True)
class PageTable:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Plot:
    caption: str
    draw: Callable[["Axes"], object]

    def image(self, kind: Literal["svg", "pdf"]) -> bytes:
        import matplotlib
        from matplotlib.figure import Figure

        style: dict[Any, Any] = {
            "axes.prop_cycle": f"cycler(color={_COLOURS})",
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
            "legend.fontsize": 9,
            "svg.fonttype": "none",
            "svg.hashsalt": "hwnoise",
            "text.parse_math": False,  # labels can hold users' text
        }
        image = io.BytesIO()
        with matplotlib.rc_context(style):
            figure = Figure(figsize=(5.2, 3.7))
            # Fixed margins: an automatic layout draws everything twice.
            axes = figure.add_axes((0.17, 0.15, 0.78, 0.79))
            self.draw(axes)
            for each in figure.axes:
                _plain_log_ticks(each)
            figure.savefig(image, format=kind, dpi=150, metadata={"Date" if kind == "svg" else "CreationDate": None})
        return image.getvalue()

    def data_uri(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.image("svg")).decode()


def _plain_log_ticks(axes: "Axes") -> None:
    from matplotlib.ticker import LogFormatterSciNotation, LogLocator, MaxNLocator, NullLocator

    for axis in (axes.xaxis, axes.yaxis):
        if isinstance(axis.get_major_formatter(), LogFormatterSciNotation):
            low, high = sorted(axis.get_view_interval())
            steps = (1,) if high > 100 * low else (1, 2, 5)
            axis.set_major_locator(LogLocator(subs=steps) if high > 5 * low else MaxNLocator(5))
            axis.set_major_formatter(tick_label)
            axis.set_minor_locator(NullLocator())


@dataclass(frozen=True)
class Section:
    title: str
    items: Sequence[str | Notice | Figures | PageTable | Plot]


def render(template: str, **fields: object) -> str:
    import jinja2

    loader = jinja2.PackageLoader("hwnoise.report", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["typeset"] = typeset
    return environment.get_template(template).render(**fields)


def write_page(path: PathLike, title: str, sections: Sequence[Section]) -> None:
    write_text(path, render("page.html", title=title, sections=sections, version=VERSION))


def notebook_html(sections: Sequence[Section]) -> str:
    """The sections without a page around them."""
    return render("sections.html", sections=sections)
