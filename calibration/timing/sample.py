"""The readings of a few channels, kept as series in time."""

import numpy as np

from hwnoise.calibration.cells import Cells
from hwnoise.calibration.timing.stretches import Stretches

_VALUES = 1 << 19


class Sample:
    def __init__(self, cells: Cells) -> None:
        self.channels = channels = cells.some_channels(_VALUES)
        self.stretches = Stretches(cells.bursts)
        self.deviations = [
            np.ascontiguousarray(np.where(usable[channels], burst.take(channels) - mean[channels], 0.0).T)
            for burst, mean, usable in zip(cells.bursts, cells.mean, cells.usable, strict=True)
        ]
        """From each burst's mean, as (channel, repeat); zero where a cell is left out."""
