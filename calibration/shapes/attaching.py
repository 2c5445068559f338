"""Puts the shapes that screening found into the fitted model."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from hwnoise.calibration.data.cells import Cells
from hwnoise.calibration.results.estimates import Estimates
from hwnoise.calibration.results.wording import channel_list, duration, percent
from hwnoise.calibration.shapes.spike_terms import channel_rates
from hwnoise.core.arrays import BoolArray, FloatArray
from hwnoise.core.estimate import Estimate
from hwnoise.core.noise.detector import Counting
from hwnoise.core.noise.model import TERMS, NoiseModel

_WHOLE_STAIRCASE = 0.3  # how closely the signals gather on the steps. Noise of a quarter step blurs them to this.
_MOST_VALUES = 1 << 22


def with_shapes(noise: NoiseModel, estimates: Estimates) -> NoiseModel:
    analysis = estimates.analysis
    screened, cells = analysis.screened, analysis.fit.cells
    fields: dict[str, Any] = {"spikes": screened.spikes, "telegraph": screened.telegraph}
    if not analysis.resolved:
        return noise.replace(**fields, **_unresolved(noise, estimates))
    fields |= {"balanced": cells.balanced, "compression": cells.compression}
    if screened.whole_counts:
        fields |= _counter(noise, estimates)
    elif screened.counting and noise.shot:
        fields["counting"] = screened.counting
    elif screened.unresolved_share > 0.5:
        least = _staircase_variance(noise, screened.step, cells) / 2
        fields["additive_uncorrelated"] = max(noise.additive_uncorrelated, least)
    return _with_dead_noise(noise.replace(**fields), cells, screened.dead)


def _with_dead_noise(noise: NoiseModel, cells: Cells, dead: BoolArray) -> NoiseModel:
    """A dead channel is no part of the estimates, but a network that is placed on it meets its noise."""
    if not (dead.any() and noise.additive_uncorrelated):
        return noise
    profile = np.ones(cells.channels) * (1.0 if noise.additive_profile is None else noise.additive_profile)
    own = np.median(cells.variance[:, dead], axis=0) / 2 - noise.additive_correlated
    profile[dead] = np.maximum(own, 0.0) / noise.additive_uncorrelated
    return noise.replace(additive_profile=profile)


def named_estimates(estimates: Estimates) -> dict[str, Estimate | None]:
    """Dark counts are fitted as shot noise. Since they do not follow the signal, they are reported as additive."""
    from scipy.special import gammaincinv

    named, analysis = dict(estimates.named), estimates.analysis
    cells = analysis.fit.cells
    if not (analysis.screened.whole_counts and cells.is_dark.any()):
        return named
    step, readings = np.median(analysis.screened.step), cells.repeats[cells.is_dark].sum() * cells.live.sum()
    seen = _zero_and_dark(estimates)[1][cells.live].mean() / step * readings
    # Garwood's exact interval for a Poisson count.
    counts = np.array([seen, gammaincinv(seen, 0.025) if seen else 0.0, gammaincinv(seen + 1, 0.975)])
    value, low, high = (estimates.value("shot") * step * counts / readings / 2).tolist()
    for name in ("additive_uncorrelated", "additive"):
        if (own := named[name]) and name not in analysis.absent:
            below, above = math.hypot(own.value - own.low, value - low), math.hypot(own.high - own.value, high - value)
            named[name] = Estimate(total := own.value + value, total - below, total + above, own.units)
    return named


def _zero_and_dark(estimates: Estimates) -> tuple[FloatArray, FloatArray]:
    """Each channel's reading for no photon, and what its dark counts add to that."""
    screened, cells = estimates.analysis.screened, estimates.analysis.fit.cells
    assert cells.counted is not None
    level, live, step = screened.dark.mean(axis=0), cells.live, np.where(screened.step, screened.step, 1.0)
    zero = np.where(live, (cells.mean - cells.counted)[cells.usable.argmax(axis=0), np.arange(cells.channels)], level)
    readings = cells.repeats[cells.is_dark] @ cells.usable[cells.is_dark]
    if not readings.any() or screened.dark_levels.moves:
        return zero, np.maximum(level - zero, 0.0)
    counts = np.rint(cells.repeats[cells.is_dark] @ cells.counted[cells.is_dark] / step).astype(np.int64)
    return zero, channel_rates(counts, readings) * step * live


def _unresolved(noise: NoiseModel, estimates: Estimates) -> dict[str, Any]:
    """Noise under a step has no known terms, but a network still meets the readings' flicker and their rounding."""
    cells, step = estimates.analysis.fit.cells, estimates.analysis.screened.step
    flicker = float(np.average(cells.variance, weights=cells.usable * cells.dof[:, None]))
    # Where there are probes, rounding shows as what a smooth response misses.
    rounding = 0.0 if any(burst.previous for burst in cells.bursts) else np.mean(step[cells.live] ** 2) / 12
    total = max(flicker + float(rounding), _staircase_variance(noise, step, cells))
    # Channels cross their steps at different signals, so even shared noise hardly correlates their flicker.
    return {"additive_uncorrelated": total / 2, "split_known": not (total and estimates.analysis.totals_only)}


def _staircase_variance(noise: NoiseModel, step: FloatArray, cells: Cells) -> float:
    """Where the response follows the converter's steps, a run sets each drive on the edge between two of them.

    The reading is then the upper one with some chance p, and p (1 - p) averages a sixth.
    """
    if not step[cells.live].all():
        return 0.0
    drives = int(noise.drive_of_channel(cells.channels).max()) + 1 + noise.idle_drives
    levels = np.linspace(0, 1, int(np.clip(_MOST_VALUES // cells.channels, 16, 512)), endpoint=False)
    signal = noise.signal(np.repeat(levels[:, None], drives, axis=1))[:, cells.live]
    on_steps = np.abs(np.exp(2j * np.pi * signal / step[cells.live]).mean(axis=0))
    return float(np.mean(np.minimum(on_steps / _WHOLE_STAIRCASE, 1.0) * step[cells.live] ** 2) / 6)


def _counter(noise: NoiseModel, estimates: Estimates) -> dict[str, Any]:
    """Where counts show nothing but Poisson noise, the model is just that, so that its twin gives whole counts."""
    analysis, named = estimates.analysis, estimates.named
    step = analysis.screened.step[analysis.fit.cells.live]
    plain = dict.fromkeys(TERMS, 0.0) | {"shot": float(step[0])}
    # Within twice the 95% interval, since five terms are tested.
    fits = all(
        (found := named[name]) is None or 2 * found.low - found.value <= value <= 2 * found.high - found.value
        for name, value in plain.items()
    )
    if fits and not (np.ptp(step) or noise.structure or noise.drift or "shot" in analysis.absent):
        noise = noise.replace(**plain, shot_profile=None, drift={})
    zero, dark = _zero_and_dark(estimates)
    counted = noise.shot * dark / 2
    additive = counted + noise.additive_uncorrelated * (1 if noise.additive_profile is None else noise.additive_profile)
    fields = {name: getattr(noise, name) for name in (*TERMS, "shot_profile", "drift")}
    fields["dark_offset"] = zero + dark if np.ptp(zero + dark) else zero[0] + dark[0] or None
    fields["additive_uncorrelated"] = float(additive.mean())
    fields["additive_profile"] = additive / additive.mean() if np.ptp(additive) else None
    if analysis.screened.counting and noise.shot:
        fields["counting"] = Counting(dark_share=min(counted.sum() / additive.sum(), 1.0) if counted.any() else 0.0)
    return fields


def shape_findings(noise: NoiseModel, interval_s: float | None) -> Iterator[str]:
    if counting := noise.counting:
        gain = f", and an excess noise factor of {counting.excess:.2g}" * (counting.excess > 1)
        yield f"Shot noise is Poisson, with {noise.shot / counting.excess:.3g} for each photon{gain}."
    for part in noise.telegraph:
        assert part.reach is not None
        assert part.drift is not None
        size = f"{percent(part.size)} of the signal" if part.follows_signal else f"{part.size:.2g}"
        yield (
            f"There is telegraph noise on {channel_list(np.flatnonzero(part.reach))}: {'shared ' * part.shared}jumps "
            f"of up to {size}, with a memory of {duration(part.drift.wanders[0].memory_readings, interval_s)}."
        )
