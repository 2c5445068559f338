"""The correlated term of a device whose channels have unequal gains.

Shared sources are known only up to a rotation: A z and (A Q) z have the same covariance. Of all the sources that a
rotation can give, the correlated term is the one that reaches every channel most strongly, so the one whose least
loading is largest. Beside a mode of mixed signs that is the even source itself. If a mode has only taken over from the
even source, it is the two together. So the estimate does not jump when a mode enters.
"""

from dataclasses import replace

import numpy as np

from hwnoise.calibration.fit.likelihood import Fit
from hwnoise.calibration.fit.model import Carrier, Model, SharedColumn, amplitude
from hwnoise.core.arrays import FloatArray

_CLEAR = 3.0  # errors between a loading and zero
_FAINT = 0.1  # a loading, over their rms
_MOST_UNREACHED = 0.1  # of the channels in which the source would show


def with_common_source(fit: Fit, model: Model, carrier: Carrier, inflation: float) -> Model:
    """`model` with its correlated term turned to hold all that reaches the channels with one sign.

    The term's loadings have a mean of 1, in which dim channels count for little if it is a gain.
    `inflation` is the factor by which drift widens the variance of a covariance.
    """
    common, cells = model.common_index(carrier), fit.cells
    columns = dict(enumerate(model.columns, len(model.private)))
    modes = [index for index, column in columns.items() if (column.kind, column.carrier) == ("mode", carrier)]
    if common is None or not modes:
        return model
    mixing = np.array([np.sqrt(model.variances[i]) * columns[i].reach(cells.channels) for i in (common, *modes)])
    squares = amplitude(cells, carrier, slice(None)) ** 2
    brightness, information = cells.dof @ (squares * cells.usable), cells.dof @ (squares * fit.precision)
    sharpness = np.sqrt(information / inflation)  # one over the error of each channel's loading
    turn, sizes, _ = np.linalg.svd(mixing * np.sqrt(information / cells.dof.sum()), full_matrices=False)
    # The even source and a nearly even mode also span a direction that holds nothing but the errors of the loadings.
    chance = 2 * np.sqrt(inflation * cells.live.sum() / cells.dof.sum())
    for sources in [turn[:, :-1].T @ mixing] * bool(sizes[-1] ** 2 < chance) + [mixing]:
        if (direction := _one_signed(sources, sharpness)) is None and sources is not mixing:
            continue
        direction = np.eye(len(sources))[0] if direction is None else direction
        strongest = direction @ sources
        unchanged = sources is mixing and np.mean(((strongest - mixing[0]) * sharpness) ** 2) < _CLEAR**2
        # The few weakest channels settle that direction. The channels' mean is steadier, unless a mode leads it.
        leads = not unchanged and 2 * strongest**2 @ information > np.sum(sources**2 @ information)
        if leads or _rest_is_one_signed(sources, direction, information):
            direction = sources @ information / np.linalg.norm(sources @ information)
        elif unchanged:
            break
        loadings = direction @ sources
        # A channel that hardly sees the source takes the usual loading, and not its own error.
        trust = 1 - 1 / (1 + (np.average(loadings, weights=information) * sharpness / _CLEAR) ** 4)
        if not (trust * brightness) @ loadings > 0:  # the sources have lost all their variance
            break
        mean = np.average(loadings, weights=trust * brightness)
        found = SharedColumn("all", carrier, 1 + trust * (loadings / mean - 1))
        _, sizes, rest = np.linalg.svd(sources - np.outer(direction, loadings), full_matrices=False)
        others = [SharedColumn("mode", carrier, row * np.sqrt(cells.channels)) for row in rest[:-1]]
        variances = model.variances.copy()
        variances[common] = mean**2
        kept = tuple(found if index == common else column for index, column in columns.items())
        model = replace(model, columns=kept, variances=variances).without(modes)
        return model.with_columns(others, sizes[:-1] ** 2 / cells.channels)
    return model


def _rest_is_one_signed(sources: FloatArray, direction: FloatArray, weights: FloatArray) -> bool:
    """Whether what `direction` leaves also reaches the channels with one sign, but for a few."""
    mean = sources @ weights
    left = (mean - direction * (direction @ mean)) @ sources
    reached = left > _FAINT * np.sqrt(np.average(left**2, weights=weights))
    return bool(np.average(reached, weights=weights) > 1 - 2 * _MOST_UNREACHED)


def _one_signed(sources: FloatArray, sharpness: FloatArray) -> FloatArray | None:
    """The unit combination of sources (source, channel) whose least loading is largest, if that is clearly positive."""
    from scipy.optimize import nnls

    size = np.linalg.norm(sources, axis=0)
    reached = size * sharpness > _CLEAR
    if reached.sum() < 2:
        return None
    would_show = np.median(size[reached]) * sharpness > 2 * _CLEAR
    if (would_show & ~reached).sum() > _MOST_UNREACHED * (would_show | reached).sum():
        return None
    # The direction is that of the point nearest to zero in the convex hull of the channels' loadings.
    points = sources[:, reached] / size.max()
    weights = nnls(np.vstack([points, np.ones(reached.sum())]), np.eye(len(points) + 1)[-1])[0]
    nearest = points @ weights
    if (length := np.linalg.norm(nearest)) < 1e-9:
        return None
    direction = np.asarray(nearest / length)
    return direction if np.min((direction @ sources * sharpness)[reached]) > 1 else None
