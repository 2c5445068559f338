"""A model's sources of noise, each made stronger or weaker: for budgets, for curves, and for the mean of readings."""

from collections.abc import Mapping

import numpy as np

from hwnoise.core.drift import Drift
from hwnoise.core.errors import InputError
from hwnoise.core.noise import TERMS, NoiseModel
from hwnoise.core.structure import Groups

MAX_SHOTS = 1 << 16
"""The most readings that a layer averages."""


def sources(noise: NoiseModel) -> dict[str, Drift | None]:
    """The name of each source that is present, and its drift."""
    found: dict[str, Drift | None] = {term: noise.drift.get(term) for term in TERMS if getattr(noise, term)}
    found |= {f"structure[{index}]": part.drift for index, part in enumerate(noise.structure)}
    return found | ({"drive_noise": None} if noise.drive_noise else {})


def scaled(noise: NoiseModel, factors: float | Mapping[str, float]) -> NoiseModel:
    """Each source's variance times its factor. A source that has none is switched off."""
    factor = factors if isinstance(factors, Mapping) else dict.fromkeys(sources(noise), factors)
    parts = []
    for index, part in enumerate(noise.structure):
        field = "intensities" if isinstance(part, Groups) else "intensity"
        if strength := factor.get(f"structure[{index}]"):
            parts.append(part.replace(**{field: strength * getattr(part, field)}))
    terms = {term: factor.get(term, 0.0) * getattr(noise, term) for term in (*TERMS, "drive_noise")}
    return noise.replace(structure=parts, channels=noise.width, **terms)


def _left_in_mean(shots: int, *drifts: Drift | None) -> float:
    """The share of its variance that a product of independent noises keeps in the mean of consecutive readings."""
    lags = np.arange(1, shots)
    correlation = np.prod([drift.correlation(lags) if drift else 0.0 * lags for drift in drifts], axis=0)
    return max(float(1 + 2 * (1 - lags / shots) @ correlation) / shots, 0.0)


def averaged(noise: NoiseModel, shots: int) -> NoiseModel:
    """The model with the covariance of the mean of `shots` consecutive readings."""
    if shots == 1:
        return noise
    if shots > MAX_SHOTS:
        raise InputError(f"a layer averages {shots:,} shots, and the limit is {MAX_SHOTS:,}")
    left = {name: _left_in_mean(shots, drift) for name, drift in sources(noise).items()}
    if (own := "multiplicative_uncorrelated") in left and (shared := "multiplicative_correlated") in left:
        gain = 2 * noise.multiplicative_correlated
        product = _left_in_mean(shots, noise.drift.get(own), noise.drift.get(shared))
        left[own] = (left[own] + gain * product) / (1 + gain * left[shared])
    return scaled(noise, left)


def held_and_white(noise: NoiseModel, shots: int) -> tuple[NoiseModel, NoiseModel]:
    """Noise that stays for all `shots` readings, and noise that is new in each. Their mean varies as `averaged`."""
    held = {
        name: max(shots * _left_in_mean(shots, drift) - 1, 0.0) / (shots - 1) for name, drift in sources(noise).items()
    }
    return scaled(noise, held), scaled(noise, {name: max(1 - share, 0.0) for name, share in held.items()})
