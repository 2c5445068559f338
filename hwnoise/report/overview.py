"""The top of a calibration's report: how large the noise is, in the reader's own units, and what causes most of it."""

import math

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Calibration
from hwnoise.core.noise.model import NoiseModel
from hwnoise.report.page import Figures, PageTable

_LEVELS = np.linspace(0, 1, 11)
_CAUSES = {
    "additive_uncorrelated": "each channel's own additive noise, such as read noise",
    "additive_correlated": "an offset that the channels share, such as pickup",
    "multiplicative_uncorrelated": "each channel's own gain noise",
    "multiplicative_correlated": "a gain that the channels share, such as laser intensity noise",
    "shot": "shot noise",
    "drive_noise": "the noise of the drives",
    "pattern_error": "errors of the response that repeat with the pattern",
    "setting_error": "errors that change at each setting, such as hysteresis",
}


def variance_by_term(noise: NoiseModel, signals: FloatArray, *, held: bool = True) -> dict[str, FloatArray]:
    """The mean over the channels, for signals (level, channel). Without `held`, only what changes between repeats."""
    return {
        term.name: np.array([term.variance(row).mean() for row in signals])
        for term in noise.terms
        if held or not term.held
    }


def overview(cal: Calibration) -> list[Figures | PageTable | str]:
    noise, units = cal.noise, f" {cal.provenance.units}" if cal.provenance.units else ""
    if noise.span is None or not noise.terms:
        return []
    near, far = noise.span_ends()
    signals = near + _LEVELS[:, None] * (far - near) + np.zeros(noise.width or 1)
    parts, full = variance_by_term(noise, signals), float(np.mean(np.abs(far - near)))
    variance = sum(parts.values(), np.zeros(len(_LEVELS)))
    if not (rms := math.sqrt(variance.mean())):
        return []
    largest = max(parts, key=lambda name: parts[name].mean())
    cause = _CAUSES.get(largest) or f"the term {largest}"
    figures = {
        "Noise, rms": f"{rms:.3g}{units}",
        "Share of full scale": f"{100 * rms / full:.2g}%",
        "Signal-to-noise ratio": _ratio(float(np.abs(signals[-1]).mean()), math.sqrt(variance[-1])),
        "Effective bits": f"{math.log2(full / (math.sqrt(12) * rms)):.1f}",
    }
    rows = [
        [name, f"{signals[at].mean():.4g}{units}", f"{math.sqrt(variance[at]):.3g}{units}"]
        for name, at in (("Darkest", 0), ("Half scale", len(_LEVELS) // 2), ("Full scale", -1))
    ]
    caption = (
        "The rms above is the mean over the span and the channels. The signal-to-noise ratio is at full scale. "
        "An ideal ADC with the effective bits would err as much."
    )
    return [
        Figures(figures),
        f"The largest cause, with {parts[largest].mean() / variance.mean():.0%} of the variance, is {cause}.",
        PageTable(caption, ["Level", "Signal above dark", "Noise, rms"], rows),
    ]


def _ratio(signal: float, rms: float) -> str:
    return f"{signal / rms:.3g} ({20 * math.log10(signal / rms):.0f} dB)" if signal and rms else "unknown"
