"""Plots over the channels. Each draws on `ax` and returns it. Of very many channels, an even sample is shown."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Calibration
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.signal_path import Crosstalk
from hwnoise.core.noise.structure import Groups, Mode, Neighbours, SharedNoise
from hwnoise.report.calibration.plots import channel_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

_MOST_POINTS, _MOST_CURVES, _MOST_TICKS = 512, 5, 8


def _over_channels(cal: Calibration, ax: "Axes", values: NDArray[Any], style: str, label: str | None = None) -> None:
    channels = np.arange(0, values.size, -(-values.size // _MOST_POINTS))
    ax.plot(channels, values[channels], style, markersize=3, linewidth=1, label=label)
    ax.set_xlabel("channel")
    _name_ticks(cal, ax.xaxis, np.arange(values.size))


def _name_ticks(cal: Calibration, axis: "Axis", channels: NDArray[Any]) -> None:
    places = np.arange(0, len(channels), -(-len(channels) // _MOST_TICKS))
    labels = [channel_name(cal, channel) for channel in channels[places]]
    slanted = axis.axis_name == "x" and sum(map(len, labels)) > 32  # type: ignore[attr-defined]
    axis.set_ticks(places, labels, fontsize=8, **({"rotation": 20, "ha": "right"} if slanted else {}))  # type: ignore[arg-type]


def _kind(part: SharedNoise) -> str:
    return "multiplicative" if part.follows_signal else "additive"


def _matrix(cal: Calibration, ax: "Axes", matrix: FloatArray, channels: NDArray[Any], label: str) -> None:
    """Without its diagonal, which would take the whole colour scale."""
    shown = np.where(np.eye(len(matrix), dtype=bool), np.nan, matrix)
    reach = float(np.abs(np.nan_to_num(shown)).max()) or 1.0
    image = ax.imshow(shown, cmap="RdBu_r", vmin=-reach, vmax=reach, interpolation="none")
    _name_ticks(cal, ax.xaxis, channels)
    _name_ticks(cal, ax.yaxis, channels)
    ax.set(xlabel="channel", ylabel="channel")
    ax.figure.colorbar(image, ax=ax, label=label)


def correlation(cal: Calibration, ax: "Axes") -> "Axes":
    assert cal.evidence.correlation is not None
    _matrix(cal, ax, cal.evidence.correlation.matrix, cal.evidence.correlation.channels, "correlation")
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


def profiles(cal: Calibration, ax: "Axes") -> "Axes":
    noise = cal.noise
    for kind, profile in profiles_of(noise).items():
        _over_channels(cal, ax, profile, "o", kind)
    ax.set(ylabel="relative intensity", ylim=(0, None))
    ax.legend()
    return ax


def loadings(cal: Calibration, ax: "Axes") -> "Axes":
    for kind in ("additive", "multiplicative"):
        if (values := getattr(cal.noise, f"{kind}_loadings")) is not None:
            _over_channels(cal, ax, values, "o", kind)
    ax.set(ylabel="loading", ylim=(0, None))
    ax.legend()
    return ax


def modes(cal: Calibration, ax: "Axes") -> "Axes":
    noise = cal.noise
    for mode in [part for part in noise.structure if isinstance(part, Mode)][:_MOST_CURVES]:
        _over_channels(cal, ax, mode.loadings, "-", f"{_kind(mode)}, D = {mode.intensity:.2g}")
    ax.set_ylabel("loading")
    ax.legend()
    return ax


def groups(cal: Calibration, ax: "Axes") -> "Axes":
    noise = cal.noise
    first = 0
    for part in [part for part in noise.structure if isinstance(part, Groups)][:_MOST_CURVES]:
        _over_channels(cal, ax, np.where(part.labels < 0, np.nan, first + part.labels), "s", _kind(part))
        first += part.intensities.size
    ax.set_ylabel("group")
    ax.locator_params(axis="y", integer=True)
    ax.legend()
    return ax


def neighbours(cal: Calibration, ax: "Axes") -> "Axes":
    noise = cal.noise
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


def feeds(cal: Calibration, ax: "Axes") -> "Axes":
    noise = cal.noise
    assert noise.feeds is not None
    _over_channels(cal, ax, noise.feeds, "s")
    ax.set_ylabel("drive")
    ax.locator_params(axis="y", integer=True)
    return ax


def crosstalk(cal: Calibration, ax: "Axes") -> "Axes":
    noise = cal.noise
    assert noise.crosstalk is not None
    count = len(noise.crosstalk) if noise.crosstalk.ndim else min(noise.channels or 16, 16)
    _matrix(cal, ax, 100 * noise.mix(np.eye(count)).T, np.arange(count), "crosstalk (%)")
    ax.set(xlabel="from channel", ylabel="to channel")
    return ax


def heat_crosstalk(cal: Calibration, ax: "Axes") -> "Axes":
    shares = cal.noise.drive_crosstalk
    assert shares is not None
    count = len(shares) if shares.ndim else min(cal.noise.channels or 16, 16)
    matrix = Crosstalk(shares)(np.eye(count)).T
    _matrix(cal, ax, 100 * matrix / matrix.diagonal()[:, None], np.arange(count), "crosstalk (%)")
    ax.set(xlabel="from the drive of channel", ylabel="to channel")
    return ax
