"""What a model holds beyond the five terms, in words."""

from collections.abc import Iterator

import numpy as np

from hwnoise.calibration.data.cells import Cells
from hwnoise.calibration.response.curves import Response
from hwnoise.calibration.results.wording import channel_list, percent
from hwnoise.core.arrays import BoolArray, FloatArray
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.response import Table
from hwnoise.core.noise.structure import Groups, Mode, Neighbours

_MOST_NAMED = 8


def findings_of(noise: NoiseModel, cells: Cells, response: Response | None) -> list[str]:
    found = [*_profiles(noise, cells.live), *_loadings(noise)]
    for part in noise.structure:
        kind = "multiplicative" if part.follows_signal else "additive"
        match part:
            case Mode():
                found.append(_mode(part, kind, cells))
            case Groups():
                found += _groups(part, kind)
            case Neighbours():
                where = "line" if len(part.grid) == 1 else f"{part.grid[0]} × {part.grid[1]} grid"
                reach = max(max(part.kernel.shape) // 2 - 2, 1)
                found.append(
                    f"Neighbours on the {where}, up to {reach} apart, share {kind} noise (D = {part.intensity:.2g})."
                )
    if response is None:
        return found
    return [*found, *_response(noise)]


def _profiles(noise: NoiseModel, live: BoolArray) -> Iterator[str]:
    for kind in ("additive", "multiplicative", "shot"):
        if (profile := getattr(noise, f"{kind}_profile")) is not None and np.ptp(profile[live]):
            low, high = np.flatnonzero(live)[[profile[live].argmin(), profile[live].argmax()]]
            yield (
                f"The channels differ in their own {kind} noise, from {profile[low]:.2g} times the mean "
                f"(channel {low}) to {profile[high]:.2g} times (channel {high})."
            )


def _loadings(noise: NoiseModel) -> Iterator[str]:
    for kind in ("additive", "multiplicative"):
        if (loadings := getattr(noise, f"{kind}_loadings")) is not None:
            yield (
                f"The correlated {kind} noise reaches the channels unequally, from {loadings.min():.2g} times the mean "
                f"amplitude (channel {loadings.argmin()}) to {loadings.max():.2g} times (channel {loadings.argmax()})."
            )


def _mode(mode: Mode, kind: str, cells: Cells) -> str:
    size = np.abs(mode.loadings) * ((np.abs(cells.signal) * cells.usable).max(axis=0) if mode.follows_signal else 1.0)
    strong = np.flatnonzero(size > size.max() / 2)
    signs = ", with opposite signs" if np.ptp(np.sign(mode.loadings[strong])) else ""
    return f"A shared {kind} mode (D = {mode.intensity:.2g}) is strongest on {channel_list(strong)}{signs}."


def _groups(groups: Groups, kind: str) -> Iterator[str]:
    count = groups.intensities.size
    for label, intensity in enumerate(groups.intensities[: _MOST_NAMED if count <= _MOST_NAMED else 2]):
        members = channel_list(np.flatnonzero(groups.labels == label)).capitalize()
        yield f"{members} share a source of {kind} noise (D = {intensity:.2g})."
    if count > _MOST_NAMED:
        yield f"So do {count - 2} more groups of channels (mean D = {groups.intensities[2:].mean():.2g})."


def _response(noise: NoiseModel) -> Iterator[str]:
    if noise.feeds is not None and (drives := np.unique(noise.feeds)).size > 1:
        fed = [
            f"drive {drive} feeds {channel_list(np.flatnonzero(noise.feeds == drive))}"
            for drive in drives[:_MOST_NAMED]
        ]
        yield ("; ".join(fed) + "; and so on" * (drives.size > _MOST_NAMED)).capitalize() + "."
    if noise.drive_levels:
        bits = np.log2(noise.drive_levels)
        how = f" ({bits:.0f} bits)" * bits.is_integer() + ", and are truncated to them" * (
            noise.drive_rounding == "down"
        )
        yield f"The drives take only {noise.drive_levels:,} levels{how}."
    if (shares := noise.drive_crosstalk) is not None:
        to, source, share = _worst_leak(shares / np.diag(shares)[:, None])
        what = "the square of the drive" if noise.drive_power == 2 else "the drive"
        yield (
            f"There is crosstalk before the response, on {what}, as between heaters. At worst, channel {to} gets "
            f"{percent(share)} of the drive of channel {source}."
        )
    if isinstance(noise.response, Table):
        own = (
            "Each channel has its own response curve" if noise.response.signal.ndim == 2 else "The response is a curve"
        )
        yield f"{own}, not a line through the dark level."
    if noise.crosstalk is not None and not noise.crosstalk.ndim:
        yield f"Each channel also reads {percent(float(noise.crosstalk))} of each neighbour's signal."
    elif noise.crosstalk is not None:
        to, source, share = _worst_leak(noise.crosstalk)
        total = percent(float(np.mean(noise.crosstalk.sum(axis=1) - 1)))
        yield (
            f"There is crosstalk. At worst, channel {to} reads {percent(share)} of channel {source}. On average, a "
            f"channel's shares of all others add up to {total}."
        )
    if noise.drive_noise:
        yield f"The drives have noise of their own (D = {noise.drive_noise:.2g}), which scales with the slope."
    kinds = {"alike whenever a pattern is set": noise.pattern_error, "anew at each setting": noise.setting_error}
    for when, miss in kinds.items():
        if miss:
            size = percent(float(np.linalg.norm(miss.sd) / np.linalg.norm(np.ptp(miss.ends, axis=0))))
            yield f"On random patterns, the response misses by {size} of the range (rms), {when}."


def _worst_leak(shares: FloatArray) -> tuple[int, int, float]:
    leaks = shares - np.eye(len(shares))
    to, source = np.unravel_index(np.abs(leaks).argmax(), leaks.shape)
    return int(to), int(source), float(leaks[to, source])
