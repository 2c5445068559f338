"""Cells sorted into levels of signal, for checks and plots."""

import numpy as np

from hwnoise.calibration.data.cells import Cells
from hwnoise.calibration.fit.likelihood import Fit
from hwnoise.core.arrays import BoolArray, FloatArray

_LEVELS, _MOST_CELLS = 24, 1 << 19


class Levels:
    """No signal, then equal widths of |signal|. Empty levels are dropped. Of very many channels, a sample is used."""

    def __init__(self, cells: Cells, included: BoolArray, *, by_ratio: bool = False) -> None:
        """`by_ratio` gives equal ratios instead, over the top six decades."""
        stride = -(-included.size // _MOST_CELLS)
        rows, columns = np.nonzero(included[:, ::stride])
        self.where = rows, columns * stride
        magnitude = np.abs(cells.signal[self.where])
        width = (magnitude.max(initial=0.0) or 1.0) / _LEVELS * (1 + 1e-9)
        edges = np.arange(_LEVELS) * width
        if by_ratio:
            edges[1:] = np.geomspace(1e-6, 1, _LEVELS)[:-1] * width * _LEVELS
        present, self._level = np.unique(np.searchsorted(edges, magnitude), return_inverse=True)
        self.count = present.size
        self.floors = edges[np.maximum(present - 1, 0)]
        self._dof = cells.dof[rows]
        self.dof = self.sum(np.ones(rows.size))

    def sum(self, values: FloatArray) -> FloatArray:
        """Of values already picked by `where`, each counted once for each degree of freedom."""
        return np.asarray(np.bincount(self._level, self._dof * values, self.count))

    def mean(self, values: FloatArray, *, squared: bool = False) -> FloatArray:
        return self.sum(values[self.where] ** (1 + squared)) / self.dof

    def relative_variance(self, fit: Fit, variance: FloatArray) -> FloatArray:
        """The squared relative error of each level's mean variance."""
        mean, cells = self.mean(variance), np.bincount(self._level)
        scatter = self.sum((variance[self.where] / np.where(mean > 0, mean, 1.0)[self._level] - 1) ** 2) / self.dof
        # Channels that truly differ count as error too. A level of few cells borrows their spread from the others.
        pooled = np.median(scatter[cells > 3]) if (cells > 3).any() else 0.0
        private = np.maximum(2 / self.dof, np.where(cells > 3, scatter, np.maximum(scatter, pooled)) / cells)
        # Shared noise averages out over bursts, but not over their channels.
        bursts = len(fit.cells.bursts)
        shared = 1 - fit.private_share[self.where]
        sums = np.bincount(self._level * bursts + self.where[0], self._dof * shared, self.count * bursts)
        by_burst = sums.reshape(self.count, bursts) / self.dof[:, None]
        return np.asarray(private + by_burst**2 @ (2 / np.maximum(fit.cells.dof, 1)))
