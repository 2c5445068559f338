"""The readings of a few channels, kept as series in time."""

from dataclasses import replace

import numpy as np

from hwnoise.calibration.data.cells import Cells, moments_of
from hwnoise.calibration.fit.likelihood import Fit, evaluate
from hwnoise.calibration.timing.stretches import Stretches

_VALUES = 1 << 19


class Sample:
    """Of very long bursts it holds only the start."""

    def __init__(self, cells: Cells) -> None:
        self.channels = channels = cells.some_channels(_VALUES)
        bursts, means = [burst.first(cells.kept_shots) for burst in cells.bursts], cells.mean
        self.stretches = self.whole = Stretches(bursts)
        """`whole` is the layout of the bursts before they were cut."""
        self._cut = None
        if cells.repeats.max() > cells.kept_shots:
            moments = moments_of(bursts)
            self.whole, self._cut, means = Stretches(cells.bursts), (bursts, moments), moments.mean
        self.deviations = [
            np.ascontiguousarray(np.where(usable[channels], burst.take(channels) - mean[channels], 0.0).T)
            for burst, mean, usable in zip(bursts, means, cells.usable, strict=True)
        ]
        """From each burst's mean, as (channel, repeat); zero where a cell is left out."""

    def matching(self, fit: Fit) -> Fit:
        """The fit's model, set against the same shots as the sample holds."""
        if self._cut is None:
            return fit
        bursts, moments = self._cut
        return evaluate(replace(fit.cells, bursts=bursts, mean=moments.mean, variance=moments.variance), fit.model)
