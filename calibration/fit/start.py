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


def first_fit(cells: Cells, slots: Collection[Slot], *, rough: bool = False) -> Fit:
    """Fits these terms. On large data it starts from a fit to some of the channels, which saves passes."""
    private = tuple(carrier for carrier, shared in slots if not shared)
    columns = tuple(SharedColumn("all", carrier) for carrier, shared in slots if shared)
    few = cells.narrowed(cells.some_channels(_START_VALUES))
    carriers = tuple(dict.fromkeys(carrier for carrier, _ in slots))
    bases = Model(carriers, (), np.zeros(len(carriers))).bases(few, slice(None)).swapaxes(0, 1)[:, few.usable]
    variance = few.variance[few.usable]
    totals = variance_curve(bases, variance, np.broadcast_to(few.dof[:, None], few.usable.shape)[few.usable])
    # No term starts at zero, where the likelihood may be far from quadratic.
    totals += 1e-3 * np.quantile(variance, 0.3) / np.maximum(bases.mean(axis=1), np.finfo(np.float64).tiny ** 0.25)
    order = [*private, *(column.carrier for column in columns)]
    model = Model(private, columns, np.array([totals[carriers.index(c)] / order.count(c) for c in order]))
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
