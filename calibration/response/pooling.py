"""Pairs of drives that are equally far apart have much the same crosstalk, so each pair learns from the others."""

import numpy as np

from hwnoise.core.arrays import FloatArray, IntArray

CROSSTALK_SD = 0.1
"""The widest prior on a share of crosstalk between drives. It only holds shares that the data say nothing about."""
_FARTHEST_TOGETHER = 4  # so few pairs are that far apart that they make one group
_ROUNDS = 8


def distances(channels: int) -> IntArray:
    return np.asarray(np.abs(np.arange(channels) - np.arange(channels)[:, None]))


def usual_shares(normal: FloatArray, pull: FloatArray, shares: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The mean and the standard deviation (to, from) of a prior that is as wide as such pairs are seen to differ.

    Row c of the shares has the log-likelihood pull_c · d - d' normal_c d / 2 for a step d from `shares`. This is
    empirical Bayes, with MacKay's update of the variances.
    """
    channels = len(shares)
    groups = np.minimum(distances(channels), max(channels - _FARTHEST_TOGETHER, 1))
    member = 1.0 * (groups[..., None] == np.arange(1, groups.max() + 1))
    others, identity = groups > 0, np.eye(channels)
    target = pull + (normal @ (shares * others)[..., None])[..., 0]
    variance = np.full(member.shape[2], (CROSSTALK_SD / 3) ** 2)
    for _ in range(_ROUNDS):
        precision = np.where(others, member @ (1 / variance), 1.0)
        covariance = np.linalg.inv(normal + precision[:, None] * identity)
        reached = covariance @ (precision[..., None] * member)
        information = np.einsum("cjg,cjh->gh", reached, normal @ member) + np.eye(variance.size) / CROSSTALK_SD**2
        mean = member @ np.linalg.solve(information, np.einsum("cjg,cj->g", reached, target))
        found = (covariance @ (target + precision * mean)[..., None])[..., 0]
        known = np.einsum("cj,cjg->g", 1 - precision * np.einsum("cjj->cj", covariance), member)
        squares = np.einsum("cj,cjg->g", (found - mean) ** 2, member)
        variance = np.clip(squares / np.maximum(known, 1e-9), 1e-10, CROSSTALK_SD**2)
    return mean, np.sqrt(np.where(others, member @ variance, 1.0))
