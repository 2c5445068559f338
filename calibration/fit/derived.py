"""Combinations of readings, as cells that the model can be fitted to."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from hwnoise.calibration.data.bursts import Repeats
from hwnoise.calibration.data.cells import Cells
from hwnoise.core.arrays import BoolArray, FloatArray


def cells_of_contrasts(cells: Cells, rows: list[int], contrasts: Sequence[FloatArray], usable: BoolArray) -> Cells:
    """The bursts in `rows`, each with contrasts (contrast, channel) of a known mean of zero in place of its readings.

    Each gets one more reading of zero, since the fit takes off one for a burst's mean.
    """
    arrays = {field.name: getattr(cells, field.name) for field in fields(cells)}
    taken: dict[str, Any] = {name: array[rows] for name, array in arrays.items() if isinstance(array, np.ndarray)}
    readings = [
        np.pad(np.where(used, each, 0.0), ((0, 1), (0, 0))) for each, used in zip(contrasts, usable, strict=True)
    ]
    taken |= {
        "mean": np.zeros(usable.shape),
        "variance": np.array([np.mean(each[:-1] ** 2, axis=0) for each in readings]),
        "usable": usable,
        "bursts": [Repeats(each, 0, cells.bursts[row].is_dark) for each, row in zip(readings, rows, strict=True)],
    }
    return replace(cells, **taken)
