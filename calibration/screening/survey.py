"""One look at the cells, which needs no model of their noise. It is repeated after each repair."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.data.bursts import Repeats
from hwnoise.calibration.data.cells import Cells, Moments, cells_of
from hwnoise.calibration.data.dark_levels import DarkLevels
from hwnoise.calibration.results.wording import percent
from hwnoise.calibration.screening import copies, resolution, saturation
from hwnoise.calibration.screening.counts import as_counts, zero_of_counts
from hwnoise.calibration.screening.dark import unknown_dark
from hwnoise.calibration.screening.patches import MOST_MISSING
from hwnoise.core.arrays import BoolArray, FloatArray
from hwnoise.core.errors import InputError


@dataclass(frozen=True)
class Survey:
    cells: Cells
    """Without those that the masks below name."""
    moments: Moments
    dark_levels: DarkLevels
    step: FloatArray
    """Each channel's, or 0."""
    counts: bool
    """Whether the readings are photon counts, of `step` each."""
    rails: saturation.Rails
    saturated: BoolArray
    stuck: BoolArray
    unresolved: BoolArray
    dead: BoolArray
    computed: BoolArray
    unresolved_share: float


def survey(
    bursts: Sequence[Repeats], moments: Moments, before: Survey | None = None, *, noisy_dark: bool = False
) -> Survey:
    """Repairs put values between the converter's steps, so the step is kept from the survey `before` them."""
    dark_levels = DarkLevels(bursts, moments)
    cells = cells_of(bursts, moments, dark_levels.of(bursts))
    overloaded = ((moments.highest == np.inf) | (moments.lowest == -np.inf)) & ~np.isnan(moments.highest)
    if not cells.usable[~cells.is_dark].any():
        cause = "overloads: choose a wider range" if overloaded.any() else f"over {percent(MOST_MISSING)} NaN"
        raise InputError(f"no pattern can be used on any channel, since they all hold {cause}")
    step = before.step if before else resolution.adc_step(cells)
    dead = resolution.dead_channels(cells, moments.step_variance, step) & cells.live
    zero = zero_of_counts(cells.without(dead), moments, step)
    counts = zero is not None
    if zero is not None:
        cells = as_counts(cells_of(bursts, moments, dark_levels.of(bursts), few_photons=True), zero, step)
    cells = cells.without(dead | unknown_dark(cells))
    rails = saturation.find_rails(cells, moments, step, noisy_dark=noisy_dark, has_floor=not counts)
    saturated = overloaded
    if rails:
        saturated = saturated | (rails.touched(moments) & cells.usable)
        cells = saturation.without_saturated(cells, saturated)
    stuck = resolution.stuck(cells, step)
    stuck &= (cells.usable & ~stuck).any()  # if nothing else is left, the readings are simply constant
    cells = cells.without(stuck)
    computed = copies.computed_channels(cells)
    cells = cells.without(computed)
    unresolved = resolution.unresolved(cells, step * (not counts))
    share = float(cells.repeats @ unresolved.sum(axis=1) / (cells.repeats @ cells.usable.sum(axis=1)))
    if share < 1:
        cells = cells.without(unresolved)
    return Survey(cells, moments, dark_levels, step, counts, rails, saturated, stuck, unresolved, dead, computed, share)
