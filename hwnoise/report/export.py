"""A page's figures as SVG and PDF, and its tables as CSV."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from hwnoise.core.estimate import Estimate
from hwnoise.io.atomic import PathLike, replacing, write_text
from hwnoise.report.page import PageTable, Plot, Section


def export_sections(folder: PathLike, sections: Sequence[Section]) -> None:
    """Files are named after their section and numbered within it, such as `time-2.svg`."""
    for section in sections:
        stem = re.sub(r"\W+", "-", section.title.lower()).strip("-")
        for number, plot in enumerate((item for item in section.items if isinstance(item, Plot)), 1):
            for kind in ("svg", "pdf"):
                with replacing(Path(folder, f"{stem}-{number}.{kind}")) as temporary:
                    temporary.write_bytes(plot.image(kind))
        for number, table in enumerate((item for item in section.items if isinstance(item, PageTable)), 1):
            # Excel takes a file for UTF-8 only if it has the byte-order mark.
            write_text(Path(folder, f"{stem}-{number}.csv"), "\ufeff" + _as_csv(table))


def _as_csv(table: PageTable) -> str:
    """A column of estimates becomes four: value, low, high and units."""
    wide = [any(isinstance(row[column], Estimate) for row in table.rows) for column in range(len(table.header))]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in (table.header, *table.rows):
        cells: list[object] = []
        for cell, is_wide in zip(row, wide, strict=True):
            if isinstance(cell, Estimate):
                cells += [cell.value, cell.low, cell.high, cell.units]
            else:
                cells += [cell, *(("low", "high", "units") if row is table.header else ("",) * 3) * is_wide]
        writer.writerow(map(_inert, cells))
    return text.getvalue()


def _inert(cell: object) -> object:
    """Spreadsheets run text that starts like a formula."""
    if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) and not re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", cell):
        return f"'{cell}"
    return cell
