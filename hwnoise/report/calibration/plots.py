"""Plots of the fit, of time behaviour and of the response. Each draws on `ax` and returns it."""

from typing import TYPE_CHECKING

import numpy as np

from hwnoise.core.calibration import Calibration
from hwnoise.core.estimate import Z_95
from hwnoise.core.evidence import is_swept_by_ratio
from hwnoise.core.noise.response import Table
from hwnoise.report.overview import variance_by_term

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GREY = "#777777"
_VISIBLE_SHARE, _MOST_PARTS = 0.02, 7  # a fainter part would lie on the axis


def _label(cal: Calibration, name: str, power: str = "") -> str:
    return f"{name} ({cal.provenance.units}{power})" if cal.provenance.units else name


def channel_name(cal: Calibration, channel: int, prefix: str = "") -> str:
    names = cal.provenance.channel_names
    # matplotlib leaves a label that starts with an underscore out of its legend.
    return (names[channel][:16].lstrip("_") or str(channel)) if names else f"{prefix}{channel}"


def variance(cal: Calibration, ax: "Axes") -> "Axes":
    curve, saturated = cal.evidence.variance, cal.evidence.saturated
    assert curve is not None
    ax.plot(curve.signal, curve.measured, "o", markersize=4, label="measured")
    by_ratio, lit = is_swept_by_ratio(curve.signal), curve.signal[curve.signal > 0]
    x = np.geomspace(lit.min(), lit.max(), 24) if by_ratio else np.linspace(0, curve.signal.max(), 24)
    signals = x[:, None] * np.copysign(np.ones(cal.noise.width or 1), sum(cal.noise.span or (1,)))
    parts = {name: part for name, part in variance_by_term(cal.noise, signals, held=False).items() if part.any()}
    total = sum(parts.values(), 0 * x)
    if parts:
        ax.plot(x, total, label="fit")
    shown = [name for name in parts if (parts[name] > _VISIBLE_SHARE * total).any()]
    for name in sorted(shown, key=lambda name: -parts[name].mean())[:_MOST_PARTS]:
        ax.plot(x, parts[name], "--", linewidth=1, label=name.replace("_", " "))
    if saturated:
        ax.plot(saturated.signal, saturated.measured, "x", color=GREY, label="saturated, left out")
    ax.set(xlabel=_label(cal, "signal above dark"), ylabel=_label(cal, "variance", "²"))
    ax.ticklabel_format(scilimits=(-2, 4))
    if by_ratio:
        ax.set(
            xscale="log", yscale="log", xlim=(x[0] / 2, None), ylim=(curve.measured[curve.signal > 0].min() / 10, None)
        )
    ax.legend()
    return ax


def residuals(cal: Calibration, ax: "Axes") -> "Axes":
    curve = cal.evidence.variance
    assert curve is not None
    ax.axhline(1.0, color=GREY, linewidth=1)
    if curve.fitted is not None and curve.relative_error is not None:
        ax.errorbar(curve.signal, curve.measured / curve.fitted, Z_95 * curve.relative_error, fmt="o", markersize=4)
    ax.set(xlabel=_label(cal, "signal above dark"), ylabel="measured / fitted variance")
    ax.ticklabel_format(scilimits=(-2, 4))
    if is_swept_by_ratio(curve.signal):
        ax.set_xscale("log", nonpositive="mask")
    return ax


def allan(cal: Calibration, ax: "Axes") -> "Axes":
    timing, interval_s = cal.timing, cal.provenance.interval_s
    assert timing is not None
    times = timing.averaged_readings * (interval_s or 1)
    for name, deviation in (
        ("one channel", timing.allan_deviation),
        ("mean of channels", timing.allan_deviation_of_mean),
    ):
        if deviation is not None and deviation.all():
            ax.loglog(times, deviation, "o-", markersize=4, label=name)
    ax.plot(times, timing.allan_deviation[0] / np.sqrt(timing.averaged_readings), ":", color=GREY, label="white noise")
    ax.set(xlabel="averaging time (s)" if interval_s else "readings averaged", ylabel=_label(cal, "Allan deviation"))
    ax.legend()
    return ax


def spectrum(cal: Calibration, ax: "Axes") -> "Axes":
    timing, interval_s = cal.timing, cal.provenance.interval_s
    assert timing is not None
    ax.plot(timing.cycles_per_reading / (interval_s or 1), timing.spectrum, linewidth=1)
    drifts = [*cal.noise.drift.values(), *(part.drift for part in cal.noise.structure if part.drift)]
    for line in (line for drift in drifts for line in drift.lines):
        ax.axvline(line.cycles_per_reading / (interval_s or 1), color=GREY, linestyle=":")
    if timing.spectrum.all():
        middle = np.median(timing.spectrum)
        ax.set(
            yscale="log",
            ylim=(min(timing.spectrum.min() / 1.3, middle / 4), max(timing.spectrum.max() * 1.3, middle * 4)),
        )
    ax.set(
        xscale="log",
        xlabel="frequency (Hz)" if interval_s else "cycles per reading",
        ylabel=_label(cal, "variance", "²"),
    )
    return ax


def response(cal: Calibration, ax: "Axes") -> "Axes":
    points, curve, gain = cal.evidence.response, cal.noise.response, cal.noise.gain
    assert points is not None
    drive = np.linspace(points.drive.min(), points.drive.max(), 400)
    for column, channel in enumerate(points.channels):
        (dots,) = ax.plot(
            points.drive[:, column],
            points.signal[:, column],
            "o",
            markersize=3,
            label=channel_name(cal, channel, "channel "),
        )
        own = (
            Table(drive=curve.drive, signal=curve.signal[channel])
            if isinstance(curve, Table) and curve.signal.ndim == 2
            else curve
        )
        scale = 1.0 if gain is None else gain[channel] if gain.ndim else gain
        ax.plot(drive, own(drive) * scale, color=dots.get_color(), linewidth=1)
    ax.set(
        xlabel="drive" if cal.noise.drive_crosstalk is None else "drive, with its neighbours' heat",
        ylabel=_label(cal, "signal above dark"),
    )
    ax.ticklabel_format(scilimits=(-2, 4))
    ax.legend()
    return ax


def settling(cal: Calibration, ax: "Axes") -> "Axes":
    assert cal.evidence.settling is not None
    ax.plot(100 * cal.evidence.settling, "o-", markersize=4)
    ax.set(xlabel="readings since the step", ylabel="share of the step still to go (%)")
    return ax


def runs(cal: Calibration, ax: "Axes") -> "Axes":
    ax.axhspan(-Z_95, Z_95, color="#eeeeee")
    for name, spread in cal.repeatability.items():
        if (joint := cal.estimates[name]) and spread.errors.all() and name not in ("additive", "multiplicative"):
            ax.plot((spread.values - joint.value) / spread.errors, "o", label=name.replace("_", " "))
    ax.set(xlabel="run", ylabel="standard errors")
    ax.locator_params(axis="x", integer=True)
    if ax.lines:
        ax.legend()
    return ax
