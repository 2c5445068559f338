"""Results that show themselves as tables: as text in a terminal, and as HTML in a notebook."""

import html
from collections.abc import Sequence
from typing import NamedTuple


class Grid(NamedTuple):
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        lines = [self.header, *self.rows]
        first, *others = (max(map(len, column)) for column in zip(*lines, strict=True))
        aligned = ("  ".join([line[0].ljust(first), *map(str.rjust, line[1:], others)]).rstrip() for line in lines)
        return "\n".join([self.caption, *aligned])

    def html(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        body = "".join(row("td", cells) for cells in self.rows)
        return f"<table><caption>{html.escape(self.caption)}</caption>{row('th', self.header)}{body}</table>"


class Tabulated:
    def tables(self) -> list[Grid]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(table.text() for table in self.tables())

    def _repr_html_(self) -> str:
        return "".join(table.html() for table in self.tables())
