"""Small groups among many channels. They barely move an eigenvalue, but each of their pairs stands out."""

import numpy as np

from hwnoise.calibration.fit.chi_square import rarest
from hwnoise.calibration.fit.likelihood import Fit, Inverse
from hwnoise.calibration.fit.model import Carrier, SharedColumn, amplitude
from hwnoise.calibration.structure.modes import CARRIERS
from hwnoise.core.arrays import BoolArray, FloatArray

_LEAST_CHANNELS, _MOST_CHANNELS = 48, 512
_MOST_VALUES = 1 << 21
_LARGEST, _LINKED_SHARE = 16, 0.7


def find_cliques(fit: Fit, inflation: float) -> list[SharedColumn]:
    """Sets of channels that are nearly all correlated with each other, and with no other channel."""
    if not _LEAST_CHANNELS <= fit.cells.channels <= _MOST_CHANNELS or fit.model.subtracts:
        return []
    scores = _pair_sigmas(fit) / np.sqrt(inflation * (1 + 4 * fit.model.gain_variance))
    linked = scores.max(axis=0) > rarest(scores.size / 2)
    if not linked.any():
        return []
    from scipy.sparse.csgraph import connected_components

    labels = connected_components(linked, directed=False)[1]
    found, explained = [], 0
    for label in np.flatnonzero(np.bincount(labels) > 1):
        members = labels == label
        size, block = int(members.sum()), np.ix_(members, members)
        if size <= min(_LARGEST, members.size // 8) and linked[block].sum() >= _LINKED_SHARE * size * (size - 1):
            carrier = CARRIERS[int(np.argmax([score[block].sum() for score in scores]))]
            if not _is_grouped(fit, carrier, members):
                found.append(SharedColumn("group", carrier, 1.0 * members))
                explained += linked[block].sum()
    # A missing mode links pairs all over, some of them alone. It goes first.
    return found if explained > _LINKED_SHARE * linked.sum() else []


def _is_grouped(fit: Fit, carrier: Carrier, members: BoolArray) -> bool:
    groups = (column.loadings for column in fit.model.columns if (column.kind, column.carrier) == ("group", carrier))
    return any(loadings is not None and loadings[members].any() for loadings in groups)


def _pair_sigmas(fit: Fit) -> FloatArray:
    """The score test of each pair's covariance, as (carrier, channel, channel)."""
    cells, model = fit.cells, fit.model
    everyone = np.arange(cells.channels)
    shots = max(2, _MOST_VALUES // (cells.channels * len(cells.bursts)))
    score, information = np.zeros((2, len(CARRIERS), cells.channels, cells.channels))
    for rows in model.chunks(cells):
        inverse = Inverse(cells, model, rows)
        amplitudes = np.array([amplitude(cells, carrier, rows) for carrier in CARRIERS])
        dof = inverse.dof_of_first(shots)
        # Less the part of the products that the fitted shared sources give.
        left, right = (amplitudes[:, :, None] * part for part in (inverse.leak * dof[:, None, None], inverse.filters))
        score += left.reshape(len(CARRIERS), -1, cells.channels).mT @ right.reshape(len(CARRIERS), -1, cells.channels)
        spread = amplitudes**2 * fit.precision[rows]
        information += (spread * dof[:, None]).mT @ spread
        for local in np.flatnonzero(dof).tolist():
            whitened = inverse.whitened(local, fit.series[rows][local], everyone, shots)
            score += (whitened.T @ whitened) * (amplitudes[:, local, :, None] * amplitudes[:, local, None])
    information[:, everyone, everyone] = 0.0
    return np.asarray(np.divide(score, np.sqrt(information), out=np.zeros_like(score), where=information > 0))
