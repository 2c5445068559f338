"""Other models that fit the data as well, where the levels measured cannot tell the terms apart.

They agree at those levels, and differ at all others. A prediction's interval spans them.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from hwnoise.calibration.analysis import Analysis
from hwnoise.calibration.data.cells import Cells
from hwnoise.calibration.fit.model import power
from hwnoise.calibration.fit.start import SLOTS, variance_curve
from hwnoise.core.arrays import FloatArray
from hwnoise.core.estimate import Z_95
from hwnoise.core.noise.model import TERMS, NoiseModel, TermName
from hwnoise.core.noise.structure import Mode, SharedNoise

_SAME_LEVEL = 0.8  # the least signal over the largest
_DIM = 0.02  # of the brightest channel: below it, noise that followed the signal would have to be absurdly large


def alternatives_of(noise: NoiseModel, analysis: Analysis) -> tuple[NoiseModel, ...]:
    """Each is `noise` with some of its variance moved to another term."""
    cells = analysis.fit.cells
    if not analysis.resolved or not (cells.signal * cells.usable).any():
        return ()
    private, shared = [{}, *_private(noise, analysis)], [{}, *_shared(noise, analysis)]
    models: list[NoiseModel] = []
    for own, common in list(itertools.product(private, shared))[1:]:
        drift = noise.drift | own.get("drift", {}) | common.get("drift", {})
        other = noise.replace(**own | common | {"drift": drift})
        models += [model for model in other.extremes() if model not in models]
    return tuple(models)


def _drifts(noise: NoiseModel, giver: TermName, takers: list[TermName]) -> dict[str, Any]:
    return {"drift": dict.fromkeys(takers, noise.drift[giver])} if giver in noise.drift else {}


def _private(noise: NoiseModel, analysis: Analysis) -> Iterator[dict[str, Any]]:
    """The fields for each set of the confounded private terms that could hold the noise of all."""
    cells, doubtful = analysis.fit.cells, analysis.confounded - analysis.absent
    names = [name for name in TERMS if name in doubtful and not SLOTS[name][1]]
    if len(names) < 2:
        return
    carriers = [SLOTS[name][0] for name in names]
    bases = np.array([power(cells, carrier, slice(None)) * (1 if carrier == "shot" else 2) for carrier in carriers])
    profiles = [getattr(noise, f"{carrier}_profile") for carrier in carriers]
    even = np.ones(cells.channels)
    now = np.array([getattr(noise, name) * (even if p is None else p) for name, p in zip(names, profiles, strict=True)])
    parts = np.einsum("tc,tbc->tbc", now, bases)
    variance = parts.sum(axis=0)
    if not variance[cells.usable].any():
        return
    whole = analysis.fit.total_variance * analysis.fit.private_share
    weight = (
        cells.usable * cells.dof[:, None] / 2 / analysis.behaviour.private_inflation / np.maximum(whole, variance) ** 2
    )
    giver = names[int(np.argmax(np.einsum("tbc,bc->t", parts, cells.usable)))]
    by_channel = any(profile is not None for profile in profiles)
    seen = [now]
    for size in (1,) if by_channel else range(len(names) - 1, 0, -1):
        for kept in map(list, itertools.combinations(range(len(names)), size)):
            then = np.zeros_like(now)
            if by_channel:
                fitted = np.einsum("bc,bc,bc->c", weight, bases[kept[0]], variance)
                squares = np.einsum("bc,bc->c", weight, bases[kept[0]] ** 2)
                lit = (_levels(cells) > 0) & (squares > 0)
                then[:, ~lit], then[kept[0], lit] = now[:, ~lit], fitted[lit] / squares[lit]
            else:
                used = cells.usable & (variance > 0)
                then[kept] = variance_curve(bases[kept][:, used], variance[used], (weight * variance**2)[used])[:, None]
            # Only as far toward it as the data allow.
            chi_square = np.sum(weight * np.einsum("tc,tbc->bc", then - now, bases) ** 2)
            then = np.maximum(now + (then - now) * Z_95 / np.sqrt(max(chi_square, Z_95**2)), 0.0)
            sizes = np.einsum("tbc,bc->t", bases, cells.usable)
            if min(np.abs(then - other).mean(axis=1) @ sizes for other in seen) < 0.05 * now.mean(axis=1) @ sizes:
                continue
            seen.append(then)
            fields = _drifts(noise, giver, names)
            for name, carrier, values in zip(names, carriers, then, strict=True):
                fields[name] = float(values.mean())
                fields[f"{carrier}_profile"] = values / values.mean() if by_channel and values.mean() > 0 else None
            yield fields


def _levels(cells: Cells) -> FloatArray:
    """Each channel's mean signal in the lit bursts; 0 if it is dim."""
    lit = cells.usable & ~cells.is_dark[:, None]
    levels = (cells.signal * lit).sum(axis=0) / np.maximum(lit.sum(axis=0), 1)
    return np.asarray(levels * (np.abs(levels) > _DIM * np.abs(levels).max()))


def _shared(noise: NoiseModel, analysis: Analysis) -> Iterator[dict[str, Any]]:
    """With one level and no dark, each shared source may be an offset or a gain. These fields make all the same."""
    cells, levels = analysis.fit.cells, _levels(analysis.fit.cells)
    lit = levels != 0
    ratios = cells.signal[:, lit] / levels[lit]
    if not lit.any() or ratios.min(where=cells.usable[:, lit], initial=1.0) < np.sqrt(_SAME_LEVEL):
        return
    live = levels[cells.live]
    level = float(live.mean()) if np.abs(live - live.mean()).max() < (1 - _SAME_LEVEL) * abs(live.mean()) else None
    pair: list[TermName] = ["additive_correlated", "multiplicative_correlated"]
    for follows_signal in (False, True):
        fields: dict[str, Any] = {}
        structure = [_turned(part, follows_signal, levels, level) for part in noise.structure]
        if any(part is not before for part, before in zip(structure, noise.structure, strict=True)):
            fields["structure"] = structure
        giver, taker = pair if follows_signal else pair[::-1]
        # Among unequal levels an even offset and an even gain differ. With loadings of their own they need not.
        loadings = getattr(noise, f"{SLOTS[giver][0]}_loadings")
        if getattr(noise, giver) and taker not in analysis.absent and (level or loadings is not None):
            source = Mode(
                intensity=getattr(noise, giver),
                loadings=np.ones(cells.channels) if loadings is None else loadings,
                follows_signal=not follows_signal,
                drift=noise.drift.get(giver),
            )
            fields |= {giver: 0.0, "structure": [*structure, _turned(source, follows_signal, levels, level)]}
        if fields:
            yield fields


def _turned(part: SharedNoise, follows_signal: bool, levels: FloatArray, level: float | None) -> SharedNoise:
    """The same covariance at `levels`, as a gain or as an offset. `level` is theirs, if they are about the same."""
    if part.follows_signal == follows_signal:
        return part
    if isinstance(part, Mode):
        factors = np.divide(1, levels, out=np.zeros_like(levels), where=levels != 0) if follows_signal else levels
        return part.replace(loadings=part.loadings * factors, follows_signal=follows_signal)
    return part.scaled(level ** (-2 if follows_signal else 2)).replace(follows_signal=follows_signal) if level else part
