"""How the cells of a device that multiplies move with the time since they were written."""

import math
from typing import Self

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.noise.by_weight import ByWeight, SizeByWeight, at_weight, times
from hwnoise.core.settings import Positive, Settings


class Ageing(Settings):
    """With t = age + `reference_s` and L = ln(t / `reference_s`), a cell that was written as g holds

        g · exp(-n L) · (1 + flicker · √ln((t + read_s) / (2 read_s)) · ξ₁) + shift · L + walk_sd · √L · ξ₂

    where n = |exponent + exponent_sd · ξ₃|, and each ξ is a unit Gaussian of that cell and that programming. The power
    law is the conductance drift of phase-change memory, and the walk is the relaxation of resistive memory. Each
    setting but the times may depend on the weight, as `MatrixModel.programming_sd` does.

    Examples
    --------
    >>> import hwnoise as hn
    >>> chip = hn.MatrixModel(ageing=hn.Ageing(exponent=0.05, exponent_sd=0.01), age_s=3600)
    """

    exponent: SizeByWeight = 0.0
    exponent_sd: SizeByWeight = 0.0
    flicker: SizeByWeight = 0.0
    """The size of the 1/f noise, as a share of what the cell holds."""
    shift: ByWeight = 0.0
    walk_sd: SizeByWeight = 0.0
    reference_s: Positive = 20.0
    """How long after its writing a cell is first read. The age counts from then."""
    read_s: Positive = 250e-9
    """How long one reading takes."""
    compensated: bool = True
    """Whether each layer's outputs are scaled by the mean size of its weights when written, over that size now."""

    def aged(self, held: FloatArray, wanted: FloatArray, age_s: float, rng: np.random.Generator) -> FloatArray:
        """What cells hold after `age_s`, that were asked for `wanted` and got `held`. One seed gives one history."""
        log_time = math.log1p(age_s / self.reference_s)
        spread, flicker, walk = (
            at_weight(size, of) * stream.standard_normal(held.shape, np.float32) if size else 0.0
            for size, of, stream in zip(
                (self.exponent_sd, self.flicker, self.walk_sd), (wanted, held, wanted), rng.spawn(3), strict=True
            )
        )
        octaves = max(math.log((age_s + self.reference_s + self.read_s) / (2 * self.read_s)), 0.0)
        drifted = held * np.exp(-log_time * np.abs(at_weight(self.exponent, wanted) + spread))
        moved = np.where(wanted < 0, -log_time, log_time) * at_weight(self.shift, wanted) + math.sqrt(log_time) * walk
        return np.asarray(drifted * (1 + math.sqrt(octaves) * flicker) + moved, held.dtype)

    def scaled(self, factor: float) -> Self:
        """With about `factor` times the squared change."""
        sizes = ("exponent", "exponent_sd", "flicker", "shift", "walk_sd")
        return self.replace(**{name: times(getattr(self, name), math.sqrt(factor)) for name in sizes})
