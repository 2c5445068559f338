"""The first fit: starting values, and which terms the data can tell apart."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from hwnoise.calibration.data.cells import Cells
from hwnoise.calibration.fit.likelihood import Fit, maximize, non_negative_step
from hwnoise.calibration.fit.model import Carrier, Model, SharedColumn
from hwnoise.core.arrays import BoolArray, FloatArray

Slot = tuple[Carrier, bool]
"""A carrier, and whether all channels share the term."""

SLOTS: dict[str, Slot] = {
    "additive_uncorrelated": ("additive", False),
    "shot": ("shot", False),
    "multiplicative_uncorrelated": ("multiplicative", False),
    "additive_correlated": ("additive", True),
    "multiplicative_correlated": ("multiplicative", True),
}
_START_VALUES = 1 << 20
_FAR_APART, _ALIKE = 5.0, 0.1  # a ratio of amplitudes, and a standard deviation of their logarithms
_LEAST_DARK = 20


def index_of(model: Model, slot: Slot) -> int | None:
    carrier, shared = slot
    return model.common_index(carrier) if shared else model.private_index(carrier)


def variance_curve(bases: FloatArray, variance: FloatArray, weight: FloatArray) -> FloatArray:
    """Non-negative coefficients of bases (term, point) for variances whose relative errors are 1/√weight."""
    floor = 1e-6 * variance.mean() + np.finfo(np.float64).tiny ** 0.25
    fitted = np.maximum(variance, np.quantile(variance, 0.3)) + floor
    values: FloatArray = np.zeros(len(bases))
    for _ in range(3):
        weighted = bases * (weight / fitted**2)
        values = non_negative_step(np.zeros(len(bases)), weighted @ variance, weighted @ bases.T)
        fitted = values @ bases + floor
    return values


def unequal_gains(cells: Cells) -> FloatArray | None:
    """Each channel's gain over the mean, if signal and dark noise both show that the gains are far apart.

    A model of equal channels is then too far off for the search to start from.
    """
    dark = cells.usable & cells.is_dark[:, None] & (cells.dof >= _LEAST_DARK)[:, None]
    if not dark.any():
        return None
    noise = np.sqrt((cells.variance * dark).sum(axis=0) / np.maximum(dark.sum(axis=0), 1))
    signal = np.abs(cells.signal).max(axis=0, where=cells.usable, initial=0.0)
    seen = (noise > 0) & (signal > _FAR_APART * noise)
    if seen.sum() < max(2, cells.live.sum() / 2):
        return None
    spread, unexplained = np.log(noise[seen]).std(), np.log(noise[seen] / signal[seen]).std()
    if noise[seen].max() < _FAR_APART * noise[seen].min() or unexplained > spread / 2:
        return None
    # The signal is the more precise, where the noise bears it out.
    gains = np.where(seen, signal * np.median(noise[seen] / signal[seen]), noise) if unexplained < _ALIKE else noise
    gains = np.where(gains > 0, gains, gains[seen].min())
    return np.asarray(gains / gains.mean())


def _even_model(slots: Collection[Slot], gains: FloatArray | None) -> Model:
    """With no variance yet. Each channel's noise is the same before its gain."""
    private = tuple(carrier for carrier, shared in slots if not shared)
    columns = tuple(
        SharedColumn("all", carrier, gains if carrier == "additive" else None) for carrier, shared in slots if shared
    )
    profiles: dict[Carrier, FloatArray] = {}
    if gains is not None:
        profiles = {"additive": gains**2 / np.mean(gains**2), "shot": gains}
    return Model(private, columns, np.zeros(len(slots)), {c: p for c, p in profiles.items() if c in private})


def first_fit(cells: Cells, slots: Collection[Slot], *, rough: bool = False) -> Fit:
    """Fits these terms. On large data it starts from a fit to some of the channels, which saves passes."""
    gains = unequal_gains(cells)
    few = cells.narrowed(cells.some_channels(_START_VALUES)) if gains is None else cells
    model, carriers = _even_model(slots, gains), tuple(dict.fromkeys(carrier for carrier, _ in slots))
    scale = 1.0 if gains is None else gains**2
    bases = _even_model([(carrier, False) for carrier in carriers], gains).bases(few, slice(None)) / scale
    bases, variance = bases.swapaxes(0, 1)[:, few.usable], (few.variance / scale)[few.usable]
    totals = variance_curve(bases, variance, np.broadcast_to(few.dof[:, None], few.usable.shape)[few.usable])
    # No term starts at zero, where the likelihood may be far from quadratic.
    totals += 1e-3 * np.quantile(variance, 0.3) / np.maximum(bases.mean(axis=1), np.finfo(np.float64).tiny ** 0.25)
    order = model.carriers
    model = replace(model, variances=np.array([totals[carriers.index(c)] / order.count(c) for c in order]))
    if few is not cells:
        model = maximize(few, model, rough=True).model
    return maximize(cells, model, rough=rough)


def confounded(fit: Fit) -> BoolArray:
    """The terms that others can stand in for so well that the data hardly bound them."""
    alone = np.diag(fit.information)
    if not alone.all():
        return np.asarray(alone == 0)
    whole = fit.expected.sum(axis=0) / alone  # the value at which the term would explain all the noise that it sees
    return np.asarray((fit.errors**2 * alone > 100) & (2 * fit.errors > whole))


def _error(fit: Fit, slot: Slot) -> float:
    return float(fit.errors[index_of(fit.model, slot)])


def identifiable(fit: Fit) -> tuple[Fit, set[Slot]]:
    """A fit with no confounded terms, and all the terms that were confounded.

    Of terms that cannot be told apart, the model keeps the one that predicts most noise at lower signals.
    """
    unknown: set[Slot] = set()
    while (doubtful := confounded(fit)).any():
        slots = [
            slot for slot in SLOTS.values() if (index := index_of(fit.model, slot)) is not None and doubtful[index]
        ]
        unknown.update(slots)
        if not slots or len(fit.model.variances) == 1:
            break
        last = max(slots, key=lambda slot: ["additive", "shot", "multiplicative"].index(slot[0]))
        kept = [slot for slot in SLOTS.values() if slot != last and index_of(fit.model, slot) is not None]
        before, fit = fit, first_fit(fit.cells, kept)
        # A term that takes over the dropped one's noise only seems to be known.
        unknown.update(slot for slot in kept if _error(fit, slot) < _error(before, slot) / 2)
    return fit, unknown


def refit(fit: Fit, **changes: object) -> Fit:
    """The fit after some fields of its cells have changed."""
    return maximize(replace(fit.cells, **changes), fit.model)  # type: ignore[arg-type]
