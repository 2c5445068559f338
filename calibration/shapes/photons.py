"""Whether shot noise is made of so few photons that it is skewed, and how much each photon's gain varies.

Photons of the mean size q with the excess noise factor F give the cumulants κ₂ = F q x and κ₃ = F (2F - 1) q² x.
With shot = F q, that is κ₃ = (2 - 1/F) shot² x.
"""

import numpy as np

from hwnoise.calibration.data.cells import Cells
from hwnoise.calibration.fit.likelihood import Fit
from hwnoise.calibration.fit.signal_error import private_curve
from hwnoise.calibration.screening.spread import light_variance
from hwnoise.core.noise.detector import Counting

_NOTABLE_SKEW = 0.05  # that of 400 photons. With less, no tail within 3 σ is off by over a quarter.
_CLEAR, _CLEAR_IF_SPARSE = 4.0, 2.0  # standard errors. Little else makes noise larger than its signal.
_LEAST_RATIO = 0.5  # of the skew that Poisson counts would have
_MOST_EXCESS = 4.0  # the third cumulant hardly grows beyond it
_LEAST_DARK_SHARE = 0.25  # a few dark counts give their share only roughly
_SAMPLED_READINGS = 1 << 18


def are_sparse(cells: Cells) -> bool:
    """Whether the light's noise exceeds its signal, as with under a photon a reading. No noisy gain does that."""
    size, added = light_variance(cells, cells.some_channels(_SAMPLED_READINGS))
    return added > size**2


def find_counting(fit: Fit, *, whole_counts: bool) -> Counting | None:
    cells, (additive, shot, _) = fit.cells, private_curve(fit.model)
    channels = cells.some_channels(_SAMPLED_READINGS)
    usable, signal, variance = cells.usable[:, channels], cells.signal[:, channels], fit.total_variance[:, channels]
    lit = usable & (signal != 0)
    if not lit.any() or np.median(shot**2 * np.abs(signal[lit]) / variance[lit] ** 1.5) < _NOTABLE_SKEW:
        return None
    if whole_counts:
        return Counting()
    usable = usable & (cells.repeats > 2)[:, None]
    if not (usable & lit).any():
        return None
    third = np.zeros(usable.shape)
    for row in np.flatnonzero(usable.any(axis=1)).tolist():
        values = cells.bursts[row].take(channels[usable[row]], _SAMPLED_READINGS)
        taken = len(values)
        third[row, usable[row]] = (
            ((values - values.mean(axis=0)) ** 3).sum(axis=0) * taken / ((taken - 1) * (taken - 2))
        )
    sign = 1 if signal[lit].sum() > 0 else -1
    x, n = np.abs(signal[usable]), np.broadcast_to(cells.repeats[:, None], usable.shape)[usable]
    # The error of κ₃ is 6 κ₂³ / n for a Gaussian; sparse photons add κ₆, about 20 shot⁴ κ₂. Noisy gains add x³.
    v = variance[usable]
    root_weight = np.sqrt(n / (6 * v**3 + 20 * shot**4 * v))
    design = np.stack([np.ones_like(x), x / x.max(), (x / x.max()) ** 3], axis=1) * root_weight[:, None]
    observed, solve = sign * third[usable] * root_weight, np.linalg.pinv(design)
    in_dark, rise, _ = found = solve @ observed
    error = np.linalg.norm(solve[1] * (observed - design @ found))
    ratio = rise / x.max() / shot**2
    if rise < (_CLEAR_IF_SPARSE if cells.few_photons else _CLEAR) * error or ratio < _LEAST_RATIO:
        return None
    ratio = float(np.clip(ratio, 1, 2 - 1 / _MOST_EXCESS))
    dark_share = float(np.clip(in_dark / (ratio * shot * additive), 0, 1)) if additive else 0.0
    return Counting(excess=min(1 / (2 - ratio), _MOST_EXCESS), dark_share=dark_share, sign=sign)


def fourth_cumulant(fit: Fit, counting: Counting) -> tuple[float, float]:
    """`Cells.fourth_cumulant`. Of the light's κ₄, the part κ₃² / κ₂ is known from the cell's own mean."""
    additive, shot, _ = private_curve(fit.model)
    third = counting.skew
    fourth = third * (3 - 2 / counting.excess)
    return fourth * shot**2 * additive * max(counting.dark_share, _LEAST_DARK_SHARE), (fourth - third**2) * shot**2
