"""What an echo state network put out, and how far that is from the truth."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import BoolArray, FloatArray, finite_array
from hwnoise.core.errors import InputError


@dataclass(frozen=True)
class Score:
    """For each repeat, its root mean square error and whether it lost the signal.

    A repeat is lost if it ran away, or did worse than the spread of the training targets, which a constant achieves.
    """

    rmse: FloatArray
    lost: BoolArray

    @property
    def median(self) -> float | None:
        """None if half of the repeats or more are lost."""
        return None if self.lost.mean() >= 0.5 else float(np.median(np.where(self.lost, np.inf, self.rmse)))

    def __str__(self) -> str:
        lost = f"lost in {self.lost.sum()} of {self.lost.size} repeats"
        if self.median is None:
            return lost
        return f"median RMSE {self.median:.2g}" + (f", {lost}" if self.lost.any() else "")

    def __repr__(self) -> str:
        return f"Score({self})"


@dataclass(frozen=True)
class Forecast:
    outputs: FloatArray
    """(repeat, step, output)."""
    lost: BoolArray
    """For each repeat, whether it ran away: it left the training targets' range by more than that range's width."""
    spread: float
    """The standard deviation of the training targets."""

    def score(self, targets: ArrayLike) -> Score:
        """Against targets as (step,) or (step, output)."""
        wanted = as_series(targets, "targets", self.outputs.shape[2])
        if len(wanted) != self.outputs.shape[1]:
            raise InputError(f"there are {len(wanted)} targets for {self.outputs.shape[1]} steps")
        rmse = np.sqrt(np.mean((self.outputs - wanted) ** 2, axis=(1, 2)))
        return Score(rmse, self.lost | (rmse > self.spread))

    def __repr__(self) -> str:
        repeats, steps, _ = self.outputs.shape
        return f"Forecast({repeats} repeats × {steps} steps" + (
            f", {self.lost.sum()} lost)" if self.lost.any() else ")"
        )


def as_series(values: ArrayLike, name: str, width: int | None) -> FloatArray:
    """(step, variable), from that, from (step,) or from one number."""
    series = finite_array(values, name)
    columns = series.reshape(-1, 1) if series.ndim < 2 else series
    if columns.ndim != 2 or width not in (None, columns.shape[1]):
        raise InputError(f"the reservoir takes {name} of shape (step, {width or 'variable'}), not {series.shape}")
    return columns
