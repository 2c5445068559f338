"""Gradual saturation, which flattens the noise that follows the signal long before the variance falls.

A bend in the mean alone does not show it, since a modulator bends the mean and leaves the noise. So the bend only
proposes a curve, and the variances decide. Where the mean shows none, they must make the case alone.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hwnoise.calibration.data.cells import Cells
from hwnoise.calibration.fit.likelihood import Fit, normalized
from hwnoise.calibration.results.wording import percent
from hwnoise.calibration.shapes.rivals import lead_of, under
from hwnoise.core.calibration import Problem
from hwnoise.core.noise.detector import Compression

_SHARPNESSES = (1.0, 2.0, 3.0)
_LEAST_LOSS, _MOST_LOSS = 0.02, 0.8  # of the headroom, at the top. Less biases no term by over 3%; more is a rail.
_LEAST_LEVELS = 5
_CURVE_MISS = 0.3  # of the bend, by which the means may miss the proposed curve
_SAMPLED_READINGS = 1 << 16
_SUSPECT = 2.5  # standard errors under the estimated loss, for its lower bound
_PROPOSED_BETTER, _CLEARLY_BETTER = 0.5, 8.0  # in log-likelihood; the second is 4 standard errors
_SLOPE_FLOORS = (0.2, 0.4)  # of the steepest slope: what noise of 10% and 20% of the drive gives on a fringe
_ROUGH_SLOPE = 0.2  # of the gain in likelihood, which true drive noise can lose because it is taken to first order
_PARAMETER_COST = 2.0  # in log-likelihood: what a term needs to be significant at 5%


def with_compression(fit: Fit, *, by_means_only: bool = False) -> tuple[Fit, Problem | None]:
    """The fit with a detector that compresses, if the data call for one."""
    cells = fit.cells
    top = float(np.abs(cells.signal).max(where=cells.usable, initial=0.0))
    if len(cells.bursts) < _LEAST_LEVELS or not top or cells.balanced:
        return fit, None
    if proposed := _bend_of_means(cells, top):
        compressed = under(fit, compression=proposed)
        lead = lead_of(compressed, fit) + _shot_cost(fit) - _shot_cost(compressed)
        if lead > _PROPOSED_BETTER and _lead_with_drives(compressed, fit) > -_PARAMETER_COST:
            return compressed, _problem(proposed, top, sure=lead > _CLEARLY_BETTER)
    if not by_means_only and _least_loss(fit, top) > _LEAST_LOSS:
        few = cells.narrowed(cells.some_channels(_SAMPLED_READINGS))
        compressed = under(fit, compression=_likeliest(under(replace(fit, cells=few)), top).cells.compression)
        # It must beat drive noise by itself. Added to that, a free curve would only patch what the slope gets wrong.
        needed = max(_CLEARLY_BETTER, _ROUGH_SLOPE * lead_of(compressed, fit))
        if all(lead_of(compressed, rival) > needed for rival in _with_drive_noise(fit)):
            assert compressed.cells.compression is not None
            return compressed, _problem(compressed.cells.compression, top, sure=True)
    return fit, None


def _with_drive_noise(fit: Fit) -> Iterator[Fit]:
    """Large drive noise also reaches where the response is flat, so the slope is tried with floors under it."""
    yield under(fit, with_drives=True)
    if (slope := fit.cells.slope) is not None:
        for floor in _SLOPE_FLOORS:
            blurred = np.hypot(slope, floor * np.abs(slope).max(axis=0)) * ~fit.cells.is_dark[:, None]
            yield under(fit, with_drives=True, slope=np.copysign(blurred, slope))


def _shot_cost(fit: Fit) -> float:
    """Shot noise can stand in for compression. A fit pays what it gains by it, up to a parameter's cost."""
    index = fit.model.private_index("shot")
    return 0.0 if index is None else float(min((fit.model.variances / fit.errors)[index] ** 2 / 2, _PARAMETER_COST))


def _lead_with_drives(compressed: Fit, fit: Fit) -> float:
    return lead_of(under(compressed, with_drives=True), under(fit, with_drives=True))


def _likeliest(fit: Fit, top: float) -> Fit:
    from scipy.optimize import minimize_scalar

    best = [under(fit, compression=Compression(limit=top / _LEAST_LOSS))]

    def misfit(loss: float, sharpness: float) -> float:
        tried = under(best[0], compression=Compression(limit=top / loss ** (1 / sharpness), sharpness=sharpness))
        best[0] = max(best[0], tried, key=lambda each: each.peak)
        return -tried.peak

    for sharpness in _SHARPNESSES:
        minimize_scalar(misfit, bounds=(_LEAST_LOSS, _MOST_LOSS), args=(sharpness,), options={"xatol": 0.05})
        if lead_of(best[0], fit) < _CLEARLY_BETTER / 2:
            break
    return best[0]


def _bend_of_means(cells: Cells, top: float) -> Compression | None:
    """The curve that the even levels' means follow, if it is one of a straight line that is compressed."""
    channels = cells.some_channels(_SAMPLED_READINGS)
    drive = np.array([0.0 if b.drive is None or np.ptp(b.drive) else b.drive[0] for b in cells.bursts])
    rows = (drive > 0) & cells.usable[:, channels].all(axis=1)
    if np.unique(drive[rows]).size < _LEAST_LEVELS:
        return None
    drive, mean = drive[rows], np.abs(cells.signal[rows][:, channels]).mean(axis=1)
    best, least = None, _CURVE_MISS * np.linalg.norm(mean - drive * (drive @ mean) / (drive @ drive))
    if not (mean.all() and least):
        return None
    mean, unit, least = mean / mean.max(), mean.max(), least / mean.max()
    for p in _SHARPNESSES:
        # (drive / mean)^p = gain^-p + (drive / limit)^p is a straight line.
        rise, start = np.polyfit(drive**p, (drive / mean) ** p, 1, w=mean ** (1 + p) / drive**p)
        if start > 0 and _LEAST_LOSS < rise * (top / unit) ** p < _MOST_LOSS:
            miss = np.linalg.norm(mean - drive / (start + rise * drive**p) ** (1 / p))
            if miss < least:
                best, least = Compression(limit=unit / rise ** (1 / p), sharpness=p), miss
    return best


def _least_loss(fit: Fit, top: float) -> float:
    """A lower bound on the loss of headroom at the top, from one scoring step. It costs no pass over the readings."""
    model = fit.model
    carriers = [*model.private, *(column.carrier for column in model.columns)]
    # A small loss of headroom takes twice as much from a multiplicative variance, and three times from shot.
    falls = np.array([{"multiplicative": 2.0, "shot": 3.0}.get(carrier, 0.0) for carrier in carriers])
    size = np.abs(fit.cells.signal) * fit.cells.usable
    level = np.einsum("bc,bc->b", size, size) / np.maximum(size.sum(axis=1), np.finfo(np.float64).tiny) / top
    change = -level[:, None] * falls * model.variances
    overlap = np.einsum("bjk,bk->j", fit.informations, change)
    # Terms at zero cannot give way, so only the others are profiled out.
    free = np.flatnonzero(model.variances > 0)
    if not free.size:
        return 0.0
    matrix, scale = normalized(fit.information[np.ix_(free, free)])
    taken = np.linalg.solve(matrix, overlap[free] / scale) / scale
    information = np.einsum("bj,bjk,bk->", change, fit.informations, change) - taken @ overlap[free]
    score = np.sum(change * fit.scores) - taken @ fit.score[free]
    return float(score / information - _SUSPECT / np.sqrt(information)) if information > 0 else 0.0


def _problem(compression: Compression, top: float, *, sure: bool) -> Problem:
    loss = 1 - float(compression.headroom(np.array(top))) ** (1 / compression.sharpness)
    doubt = " The noise favours this only weakly: if the source bends instead, the multiplicative terms are too high."
    return Problem(
        code="saturation",
        message=f"The detector compresses gradually: at {top:.3g} above dark it reads {percent(loss)} low. The shot "
        "and multiplicative terms are those of the light before it, and the twin holds the compression."
        f"{doubt * (not sure)} Lower the light or choose a wider range.",
    )
