"""A model's sources of noise, each made stronger or weaker: for budgets, for curves, and for runs of readings."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hwnoise.core.errors import InputError
from hwnoise.core.noise.drift import Drift
from hwnoise.core.noise.model import TERMS, NoiseModel
from hwnoise.core.noise.structure import Groups, Structure

MAX_SHOTS = 1 << 16
"""The most readings that a layer averages."""
_OWN_GAIN, _SHARED_GAIN = "multiplicative_uncorrelated", "multiplicative_correlated"


def _parts(noise: NoiseModel) -> dict[str, Structure]:
    return {
        f"structure[{index}], {'multiplicative' if part.follows_signal else 'additive'} {part.kind}": part
        for index, part in enumerate(noise.structure)
    }


def sources(noise: NoiseModel) -> dict[str, Drift | None]:
    """The name of each source that is present, and its drift."""
    found: dict[str, Drift | None] = {term: noise.drift.get(term) for term in TERMS if getattr(noise, term)}
    found |= {name: part.drift for name, part in _parts(noise).items()}
    return found | ({"drive_noise": None} if noise.drive_noise else {})


def scaled(noise: NoiseModel, factors: float | Mapping[str, float]) -> NoiseModel:
    """Each source's variance times its factor. A source that has none is switched off."""
    factor = factors if isinstance(factors, Mapping) else dict.fromkeys(sources(noise), factors)
    parts = []
    for name, part in _parts(noise).items():
        field = "intensities" if isinstance(part, Groups) else "intensity"
        if strength := factor.get(name):
            parts.append(part.replace(**{field: strength * getattr(part, field)}))
    terms = {term: factor.get(term, 0.0) * getattr(noise, term) for term in (*TERMS, "drive_noise")}
    return noise.replace(structure=parts, channels=noise.width, **terms)


class Averaged(NamedTuple):
    """The noise in the mean of a tile's readings, in two independent parts."""

    own: NoiseModel
    """New in each tile."""
    lasting: NoiseModel | None
    """The same in all tiles of a layer."""


class Averaging:
    """The `tiles` × `shots` consecutive readings that one sample takes in one layer.

    Drift is a part that lasts through all of them, a part that is held through one tile's, and a white part. Their
    sizes give the mean over a tile, and the mean over all tiles, exactly the variance that the drift gives them.
    """

    def __init__(self, noise: NoiseModel, shots: int, tiles: int) -> None:
        if shots > MAX_SHOTS:
            raise InputError(f"a layer averages {shots:,} shots, and the limit is {MAX_SHOTS:,}")
        self._noise, self._shots, self._left = noise, shots, {}
        self._lasting: dict[str, float] = {}
        for name, drift in sources(noise).items():
            self._left[name] = left = _left_in_mean(shots, drift)
            # Shot noise has no form that tiles with different signals could share.
            if drift and tiles > 1 and name != "shot":
                shared = (tiles * _left_in_mean(shots * tiles, drift) - left) / (tiles - 1)
                if (shared := min(shared, self._held(name))) > 1e-6:
                    self._lasting[name] = shared

    def _held(self, name: str) -> float:
        return 1.0 if self._shots == 1 else max(self._shots * self._left[name] - 1, 0.0) / (self._shots - 1)

    def averaged(self) -> Averaged:
        noise = self._noise
        if self._shots == 1 and not self._lasting:
            return Averaged(noise, None)
        own = {name: max(left - self._lasting.get(name, 0.0), 0.0) for name, left in self._left.items()}
        if _OWN_GAIN in own and _SHARED_GAIN in own:  # their product is a noise of its own
            gain = 2 * noise.multiplicative_correlated
            product = _left_in_mean(self._shots, *(sources(noise)[name] for name in (_OWN_GAIN, _SHARED_GAIN)))
            own[_OWN_GAIN] = (own[_OWN_GAIN] + gain * product) / (1 + gain * own[_SHARED_GAIN])
        return Averaged(scaled(noise, own), scaled(noise, self._lasting) if self._lasting else None)

    def held_and_white(self) -> list[NoiseModel]:
        """The two parts of each reading that `averaged` joins as `own`."""
        held = {name: self._held(name) - self._lasting.get(name, 0.0) for name in self._left}
        white = {name: max(1 - self._held(name), 0.0) for name in self._left}
        parts = [part.replace(drift=None) for part in self._noise.structure]
        return [scaled(self._noise.replace(drift={}, structure=parts), shares) for shares in (held, white)]


def _left_in_mean(readings: int, *drifts: Drift | None) -> float:
    """The share of its variance that a product of independent noises keeps in the mean of consecutive readings."""
    if readings == 1:
        return 1.0
    lags = np.arange(1, readings)
    correlation = np.prod([drift.correlation(lags) if drift else 0.0 * lags for drift in drifts], axis=0)
    return max(float(1 + 2 * (1 - lags / readings) @ correlation) / readings, 0.0)
