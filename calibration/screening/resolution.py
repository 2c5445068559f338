"""The converter's step, and channels and cells that do not move."""

import numpy as np

from hwnoise.calibration.data.cells import Cells
from hwnoise.calibration.results.wording import channel_list, percent
from hwnoise.core.arrays import BoolArray, FloatArray
from hwnoise.core.calibration import Problem

_SAMPLED_CHANNELS, _SAMPLED_READINGS = 32, 4096
_LEAST_TIES = 0.005  # the share of readings that equal another one. Floats that were never rounded have none.
_SURE_ALONE = 50  # repeats, with which one cell's variance is known to 20%
_LEAST_STUCK = 8  # equal readings in a row, which noise of over a step gives in under 0.1% of cells
_NOTABLE_ROUNDING = 0.1  # of the additive variance
# A channel's swing is the range of its means. Noise alone gives under 7 errors of a mean, even in 1,000 patterns.
_STAYS_PUT, _RESPONDS = 8.0, 30.0
_MOST_DEAD_SWING, _MOST_OPEN_SWING = 0.1, 1 / 3  # of the responding channels' swing
_OPEN_INPUT = 5.0  # times their variance


def adc_step(cells: Cells) -> FloatArray:
    """The smallest gap between each channel's readings, or 0 where values hardly ever come twice."""
    channels = np.unique(np.linspace(0, cells.channels - 1, _SAMPLED_CHANNELS).astype(np.int64))
    repeats = max(2, _SAMPLED_READINGS // len(cells.bursts))
    sample = np.concatenate([burst.take(channels, repeats) for burst in cells.bursts])
    gaps = np.diff(np.sort(np.where(np.isfinite(sample), sample, np.nan), axis=0), axis=0)
    smallest = np.where(gaps > 0, gaps, np.inf).min(axis=0, initial=np.inf) * 1.0
    # A noiseless cell, such as the dark under purely multiplicative noise, repeats its value without any converter.
    moving = np.repeat(cells.variance[:, channels] > 0, [min(len(burst), repeats) for burst in cells.bursts], axis=0)
    varied = np.sort(np.where(moving | ~moving.any(axis=0), sample, np.nan), axis=0)
    smallest[((varied[1:] == varied[:-1]) & np.isfinite(varied[1:])).mean(axis=0) < _LEAST_TIES] = 0.0
    # A channel with few distinct values shows the gaps between levels, not the step.
    telling = (((gaps > 0).sum(axis=0) > len(cells.bursts)) | (smallest == 0)) & np.isfinite(smallest)
    known = smallest[telling] if telling.any() else smallest[np.isfinite(smallest)]
    step = np.full(cells.channels, (np.median(known) if telling.any() else known.min()) if known.size else 0.0)
    step[channels[telling]] = smallest[telling]
    return step


def unresolved(cells: Cells, step: FloatArray) -> BoolArray:
    """Cells whose noise is under half a step. There, rounding does not simply add step²/12.

    A burst is judged as a whole: picking single cells by their variance would keep the noisier ones.
    """
    if not step.any():
        return np.zeros_like(cells.usable)
    per_square_step = np.divide(1, step**2, out=np.zeros_like(step), where=step > 0)
    counted = cells.usable & (step > 0)
    # Noise of half a step has the variance step²/4, and rounding adds step²/12.
    coarse = (cells.variance * counted) @ per_square_step < counted.sum(axis=1) / 3
    # With enough repeats, a cell's variance is sure enough to judge it alone.
    alone = (cells.variance < step**2 / 4) & (cells.repeats >= _SURE_ALONE)[:, None]
    return np.asarray(counted & (coarse[:, None] | alone))


def quantization_problem(share_unresolved: float, rounding_share: float, step: float) -> Problem | None:
    advice = "Choose a narrower range or more gain, so that the noise spans several steps."
    if share_unresolved:
        found = (
            f"In {percent(share_unresolved)} of the readings the noise is under half the converter's step of {step:.3g}"
        )
        return Problem(code="quantization", message=f"{found}, so it cannot be measured there. {advice}")
    if rounding_share > _NOTABLE_ROUNDING:
        found = f"Rounding to the converter's step of {step:.3g} makes up {percent(min(rounding_share, 1))}"
        return Problem(code="quantization", message=f"{found} of the uncorrelated additive noise. {advice}")
    return None


def quiet_dark_problem(step: float) -> Problem:
    return Problem(
        code="no_dark",
        message=f"The dark's noise is under one step of the converter ({step:.3g}). So the dark readings give the dark "
        "level but not its variance, and the additive terms come from the lit patterns alone. Choose a narrower range "
        "or more gain.",
    )


def dead_channels(cells: Cells, step_variance: FloatArray, step: FloatArray) -> BoolArray:
    """Channels that never change, or that stay put while others clearly follow the light, however few those are."""
    brightest = np.where(cells.usable, cells.mean, -np.inf).max(axis=0)
    darkest = np.where(cells.usable, cells.mean, np.inf).min(axis=0)
    variance = cells.variance.mean(axis=0)
    dead = (variance == 0) & ~(brightest > darkest)
    if dead.all() or (len(cells.bursts) == 1 and np.median(variance) < np.median(step) ** 2):
        return np.zeros(cells.channels, bool)
    if np.sum(~cells.is_dark) < 2:  # one pattern may leave channels dark on purpose
        return np.asarray(dead)
    # Drift makes a mean less sure. With the share f of slow variance, steps keep 1 - f of it, and a memory is at least
    # (1 + f) / (1 - f) readings long. White noise hides a longer one, so the square is taken, up to a quarter burst.
    quick, repeats = step_variance.mean(axis=0), cells.repeats.min()
    memory = np.divide(2 * variance, quick, out=np.ones_like(quick), where=quick > 0) - 1
    swing, error = brightest - darkest, np.sqrt(variance * np.clip(memory**2, 1, max(repeats / 4, 1)) / repeats)
    responding = (swing > _RESPONDS * error) & (variance > 0)
    if not responding.any():
        return np.asarray(dead)
    typical, usual_variance = np.median(swing[responding]), np.median(variance[responding])
    # An open input can be so noisy that its means wander further than a dead one's.
    most = np.where(variance > _OPEN_INPUT * usual_variance, _MOST_OPEN_SWING, _MOST_DEAD_SWING) * typical
    return np.asarray(dead | ((swing < _STAYS_PUT * error) & (swing < most) & (cells.usable.sum(axis=0) > 1)))


def stuck(cells: Cells, step: FloatArray) -> BoolArray:
    """Cells that are constant although their channel is otherwise always noisy, such as a stale buffer."""
    constant = (cells.variance == 0) & cells.usable & (cells.repeats >= _LEAST_STUCK)[:, None] & (cells.signal != 0)
    if not constant.any():
        return np.asarray(constant)
    quietest = np.where(cells.variance > 0, cells.variance, np.inf).min(axis=0)
    return np.asarray(constant & np.isfinite(quietest) & (quietest > step**2))


def dead_problem(dead: BoolArray, stuck_cells: BoolArray) -> Problem | None:
    findings = []
    if dead.any():
        findings.append(f"No response on {channel_list(np.flatnonzero(dead))}.")
    if stuck_cells.any():
        findings.append(
            f"Some patterns are frozen at one value on {channel_list(np.flatnonzero(stuck_cells.any(axis=0)))}."
        )
    advice = "These readings were left out. Check the fibre, cable and range of each, or take it out of the bench."
    return Problem(code="dead_channel", message=" ".join([*findings, advice])) if findings else None
