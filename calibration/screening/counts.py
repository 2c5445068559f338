"""Readings that are whole numbers of photons. Their step is the photon itself, and not a converter's rounding."""

from dataclasses import replace

import numpy as np

from hwnoise.calibration.data.cells import Cells, Moments
from hwnoise.calibration.fit.chi_square import sigmas
from hwnoise.core.arrays import FloatArray

_FANO = (0.8, 1.25)  # variance over mean, in steps: 1 for Poisson counts, with room for dead time and afterpulses
_OFF_POISSON, _MOSTLY = 3.0, 0.75  # standard errors, within which this share of the cells must lie
_UNSEEN = 3.0  # counts that can be expected, at 95%, where none was seen
_LEAST_SURE = 100  # photons, from which that ratio is known well enough


def zero_of_counts(cells: Cells, moments: Moments, step: FloatArray) -> FloatArray | None:
    """Each channel's reading for no photon, or None if the readings are not counts.

    They are, if the dimmer half of the lit cells have Poisson's variance, and all together no less. Counts start from
    zero; or, if a background was taken off, from each channel's lowest reading.
    """
    lit = cells.usable & ~cells.is_dark[:, None] & (step > 0)
    if not lit.any() or not step[cells.live].all():
        return None
    unit = np.broadcast_to(step, lit.shape)[lit]
    variance = cells.variance[lit] / unit**2
    weight = np.broadcast_to(cells.dof[:, None], lit.shape)[lit]
    lowest = np.where(cells.live, np.where(cells.usable, moments.lowest, np.inf).min(axis=0), 0.0)
    for floor in (np.zeros(cells.channels), lowest):
        mean = (cells.mean - floor)[lit] / unit
        if mean.min() < 0 or weight @ mean < _LEAST_SURE:
            continue
        dim = mean <= np.median(mean[mean > 0])
        # Weighted, so that a few bright cells do not outvote the rest.
        dimmer, whole = (
            np.sum(weight * variance / (1 + mean), where=part) / np.sum(weight * mean / (1 + mean), where=part)
            for part in (dim, True)
        )
        if _FANO[0] < dimmer < _FANO[1] and whole > _FANO[0] and _each_fits(cells, floor, step):
            return floor
    return None


def _each_fits(cells: Cells, floor: FloatArray, step: FloatArray) -> bool:
    """Whether the darkest cells are Poisson one by one. A converter's offsets and noise can be so on average."""
    unit = np.where(step > 0, step, 1.0)
    mean, variance = (cells.mean - floor) / unit, cells.variance / unit**2
    in_dark = cells.usable & cells.is_dark[:, None]
    darkest = in_dark if in_dark.any() else cells.usable & (mean <= np.median(mean[cells.usable]))
    errors = sigmas(np.divide(variance, mean, out=np.ones_like(mean), where=mean > 0), cells.dof[:, None])
    inside = (np.abs(errors) < _OFF_POISSON) | ((_FANO[0] * mean < variance) & (variance < _FANO[1] * mean))
    return bool(inside[darkest].mean() >= _MOSTLY)


def as_counts(cells: Cells, zero: FloatArray, step: FloatArray) -> Cells:
    """With a jitter, since a cell without any count has no variance, and would claim to know that exactly."""
    counted, photon = (cells.mean - zero) * cells.usable, float(np.median(step[cells.live]))
    in_dark = float(counted[cells.is_dark].mean()) / photon if cells.is_dark.any() else 0.0
    # Returns to the dark are judged by the first one, so its variance has the whole error of a Poisson count.
    rate = max(in_dark, 0.0) + _UNSEEN / cells.repeats.max()
    dark_jitter = photon**2 * float(np.sqrt(rate**2 + rate / 2) - rate)
    return replace(cells, counted=counted, lit_jitter=photon**2 / cells.repeats.max(), dark_jitter=dark_jitter)
