"""Groups of channels, in any order, hidden among fitted modes.

Modes are known only up to a rotation. A group is a set of channels whose indicator vector lies in their span.
"""

import numpy as np

from hwnoise.calibration.fit.model import Carrier, Model, SharedColumn
from hwnoise.core.arrays import BoolArray, FloatArray

_CAPTURED = 0.8
_MOST_SEEDS = 200


def as_groups(model: Model, carrier: Carrier, live: BoolArray) -> Model | None:
    """The model with this carrier's modes replaced by the groups that they hold, and by what is left over."""
    first = len(model.private)
    alike = {index: column for index, column in enumerate(model.columns, first) if column.carrier == carrier}
    modes = [index for index, column in alike.items() if column.kind == "mode"]
    if not modes:
        return None
    loadings = {index: live * column.reach(live.size) for index, column in alike.items()}
    span, sizes, _ = np.linalg.svd(np.array([live, *loadings.values()], np.float64).T, full_matrices=False)
    known = [loadings[index] > 0 for index, column in alike.items() if column.kind == "group"]
    groups = _indicators(span[:, sizes > 1e-6 * sizes[0]], live & ~np.any(known, axis=0), live)
    if not groups:
        return None
    mixing = np.array([np.sqrt(model.variances[index]) * loadings[index] for index in modes])
    members = np.array(groups, np.float64)
    means = mixing @ members.T / members.sum(axis=1)
    _, sizes, rest = np.linalg.svd(mixing - means @ members, full_matrices=False)
    spare = min(len(modes), max(len(modes) - len(groups) + 1, 0))
    columns = [SharedColumn("group", carrier, member) for member in members]
    columns += [SharedColumn("mode", carrier, direction * np.sqrt(live.size)) for direction in rest[:spare]]
    return model.without(modes).with_columns(columns, [*(means**2).sum(axis=0), *(sizes[:spare] ** 2 / live.size)])


def _indicators(span: FloatArray, free: BoolArray, live: BoolArray) -> list[BoolArray]:
    """Disjoint sets within `free`, each grown from one channel by projecting onto the span and rounding."""
    groups, tried = [], ~free
    for seed in np.argsort(-np.einsum("ck,ck->c", span, span)):
        if tried[seed]:
            continue
        tried[seed] = True
        reach = span @ span[seed]
        members = reach > reach[seed] / 2
        for _ in range(8):
            previous, members = members, span @ span[members].sum(axis=0) > 0.5
            if np.array_equal(members, previous):
                break
        size = members.sum()
        captured = np.sum(span[members].sum(axis=0) ** 2) - size**2 / live.sum()
        if 2 <= size < live.sum() and free[members].all() and captured > _CAPTURED * size * (1 - size / live.sum()):
            groups.append(members)
            free, tried = free & ~members, tried | members
        elif (tried & free).sum() > _MOST_SEEDS:
            break
    return groups
