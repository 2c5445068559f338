"""Tables for the docs."""


def print_table(header, rows):
    shown = [[format(cell, ".3g" if isinstance(cell, float) else "") for cell in row] for row in rows]
    print(*(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *shown)), "", sep="\n")
