"""The linear readout, by ridge regression in memory that does not grow with the steps."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.networks.models.reservoir.forecast import Forecast

_ROWS = 2048  # converted to float64 at once


@dataclass(frozen=True)
class Readout:
    """states @ w + b. The other fields describe the training targets."""

    w: FloatArray
    b: FloatArray
    low: FloatArray
    high: FloatArray
    spread: float

    def __call__(self, states: FloatArray) -> FloatArray:
        return states @ self.w + self.b

    def forecast(self, outputs: FloatArray) -> Forecast:
        width = np.where(self.high > self.low, self.high - self.low, np.inf)
        within = (outputs >= self.low - width) & (outputs <= self.high + width)
        return Forecast(outputs, np.asarray(~within.all(axis=(1, 2))), self.spread)


def fit_readout(blocks: Iterable[FloatArray], targets: FloatArray, ridge: float) -> Readout:
    """Minimizes Σ error² + ridge Σ w², for states that come in `blocks` as (step, neuron). The bias is free."""
    targets = targets.astype(np.float64)
    level, done = targets.mean(axis=0), 0
    for rows in (block[start : start + _ROWS] for block in blocks for start in range(0, len(block), _ROWS)):
        if not done:
            # Sums about a rough mean: about zero, their rounding would outweigh a small ridge.
            centre, width = rows.mean(axis=0, dtype=np.float64), rows.shape[1]
            total, scatter, cross = np.zeros(width), np.zeros((width, width)), np.zeros((width, targets.shape[1]))
        states = rows - centre
        total += states.sum(axis=0)
        scatter += states.T @ states
        cross += states.T @ (targets[done : done + len(rows)] - level)
        done += len(rows)
    scatter -= np.outer(total, total) / done
    variances, axes = np.linalg.eigh(scatter)
    resolved = np.maximum(variances, 0.0) + max(ridge, np.finfo(float).eps * variances[-1], np.finfo(float).tiny)
    w = axes @ (axes.T @ cross / resolved[:, None])
    spread = float(np.sqrt(targets.var(axis=0).mean()))
    return Readout(w, level - (centre + total / done) @ w, targets.min(axis=0), targets.max(axis=0), spread)
