"""The options of the commands that take a user's model."""

from pathlib import Path
from typing import Annotated

import typer

NetworkOption = Annotated[Path, typer.Option("--network", help="The model: .onnx, or a hwnoise network's .npz.")]
DataOption = Annotated[Path, typer.Option("--data", help="An .npz file with the arrays x and, if known, labels.")]
AnalogOption = Annotated[
    list[str] | None,
    typer.Option(
        "--analog",
        metavar="NAME",
        help="An analog node or layer, by name or glob; repeat for more. Default: each hidden activation.",
    ),
]
