"""Plots over the channels. Each draws on `ax` and returns it. Of very many channels, an even sample is shown."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Calibration
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.structure import Groups, Mode, Neighbours, SharedNoise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS, _MOST_CURVES = 512, 5


def _over_channels(ax: "Axes", values: NDArray[Any], style: str, label: str | None = None) -> None:
    channels = np.arange(0, values.size, -(-values.size // _MOST_POINTS))
    ax.plot(channels, values[channels], style, markersize=3, linewidth=1, label=label)
    ax.set_xlabel("channel")
    ax.locator_params(axis="x", integer=True)


def _kind(part: SharedNoise) -> str:
    return "multiplicative" if part.follows_signal else "additive"


def _matrix(ax: "Axes", matrix: FloatArray, channels: NDArray[Any], label: str) -> None:
    """Without its diagonal, which would take the whole colour scale."""
    shown = np.where(np.eye(len(matrix), dtype=bool), np.nan, matrix)
    reach = float(np.abs(np.nan_to_num(shown)).max()) or 1.0
    image = ax.imshow(shown, cmap="RdBu_r", vmin=-reach, vmax=reach, interpolation="none")
    ticks = np.arange(0, len(channels), -(-len(channels) // 5))
    ax.set(xticks=ticks, yticks=ticks, xticklabels=channels[ticks], yticklabels=channels[ticks])
    ax.set(xlabel="channel", ylabel="channel")
    ax.figure.colorbar(image, ax=ax, label=label)


def correlation(cal: Calibration, ax: "Axes") -> "Axes":
    assert cal.evidence.correlation is not None
    _matrix(ax, cal.evidence.correlation.matrix, cal.evidence.correlation.channels, "correlation")
    return ax


def eigenvalues(cal: Calibration, ax: "Axes") -> "Axes":
    assert cal.evidence.correlation is not None
    values = np.linalg.eigvalsh(cal.evidence.correlation.matrix)[::-1]
    ax.semilogy(np.arange(1, values.size + 1), np.maximum(values, 1e-4), "o", markersize=4)
    ax.set(xlabel="rank", ylabel="eigenvalue")
    ax.locator_params(axis="x", integer=True)
    return ax


def profiles_of(noise: NoiseModel) -> dict[str, FloatArray]:
    found = {kind: getattr(noise, f"{kind}_profile") for kind in ("additive", "multiplicative", "shot")}
    return {kind: profile for kind, profile in found.items() if profile is not None}


def profiles(noise: NoiseModel, ax: "Axes") -> "Axes":
    for kind, profile in profiles_of(noise).items():
        _over_channels(ax, profile, "o", kind)
    ax.set(ylabel="relative intensity", ylim=(0, None))
    ax.legend()
    return ax


def modes(noise: NoiseModel, ax: "Axes") -> "Axes":
    for mode in [part for part in noise.structure if isinstance(part, Mode)][:_MOST_CURVES]:
        _over_channels(ax, mode.loadings, "-", f"{_kind(mode)}, D = {mode.intensity:.2g}")
    ax.set_ylabel("loading")
    ax.legend()
    return ax


def groups(noise: NoiseModel, ax: "Axes") -> "Axes":
    first = 0
    for part in [part for part in noise.structure if isinstance(part, Groups)][:_MOST_CURVES]:
        _over_channels(ax, np.where(part.labels < 0, np.nan, first + part.labels), "s", _kind(part))
        first += part.intensities.size
    ax.set_ylabel("group")
    ax.locator_params(axis="y", integer=True)
    ax.legend()
    return ax


def neighbours(noise: NoiseModel, ax: "Axes") -> "Axes":
    for part in [part for part in noise.structure if isinstance(part, Neighbours)]:
        directions = (
            {"": np.atleast_2d(part.kernel)}
            if part.kernel.ndim == 1
            else {", along a row": part.kernel, ", along a column": part.kernel.T}
        )
        for name, kernel in directions.items():
            overlap = np.sum([np.correlate(row, row, "full")[row.size - 1 :] for row in kernel], axis=0)
            ax.plot(overlap / overlap[0], "o-", markersize=3, label=_kind(part) + name)
    ax.set(xlabel="distance in channels", ylabel="correlation")
    ax.legend()
    return ax


def feeds(noise: NoiseModel, ax: "Axes") -> "Axes":
    assert noise.feeds is not None
    _over_channels(ax, noise.feeds, "s")
    ax.set_ylabel("drive")
    ax.locator_params(axis="y", integer=True)
    return ax


def crosstalk(noise: NoiseModel, ax: "Axes") -> "Axes":
    assert noise.crosstalk is not None
    count = len(noise.crosstalk) if noise.crosstalk.ndim else min(noise.channels or 16, 16)
    _matrix(ax, 100 * noise.mix(np.eye(count)).T, np.arange(count), "crosstalk (%)")
    ax.set(xlabel="from channel", ylabel="to channel")
    return ax
