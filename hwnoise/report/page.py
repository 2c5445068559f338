"""One self-contained HTML page, from sections of text, tables and plots. All text is escaped."""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hwnoise.core.version import VERSION
from hwnoise.io.atomic import PathLike, write_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"]  # safe for colour blindness


@dataclass(frozen=True)
class Notice:
    """A paragraph that stands out."""

    label: str
    text: str


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Plot:
    caption: str
    draw: Callable[["Axes"], object]

    def data_uri(self) -> str:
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
        }
        svg = io.BytesIO()
        with matplotlib.rc_context(style):
            figure = Figure(figsize=(5.2, 3.7))
            # Fixed margins: an automatic layout draws everything twice.
            self.draw(figure.add_axes((0.16, 0.15, 0.79, 0.79)))
            figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


@dataclass(frozen=True)
class Section:
    title: str
    items: Sequence[str | Notice | Table | Plot]


def write_page(path: PathLike, title: str, sections: Sequence[Section]) -> None:
    import jinja2

    loader = jinja2.PackageLoader("hwnoise.report", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    write_text(path, environment.get_template("page.html").render(title=title, sections=sections, version=VERSION))
