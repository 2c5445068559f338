"""Per-channel intensities, shrunk toward their common value as far as their spread is only noise."""

from dataclasses import replace

import numpy as np

from hwnoise.calibration.fit.chi_square import rarest, sigmas
from hwnoise.calibration.fit.likelihood import Fit, Inverse
from hwnoise.calibration.fit.model import Carrier, Model, power
from hwnoise.calibration.fit.signal_error import excess_scatter
from hwnoise.core.arrays import FloatArray

_PRIOR_DOF, _FEW_CHANNELS = 4, 512


def _by_channel(fit: Fit, carriers: list[Carrier]) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The score (channel, term), information (channel, term, term) and expected sum of each channel's own variances."""
    cells = fit.cells
    score, expected = np.zeros((2, cells.channels, len(carriers)))
    information = np.zeros((cells.channels, len(carriers), len(carriers)))
    for rows in fit.model.chunks(cells):
        slopes = np.array([power(cells, carrier, rows) * fit.precision[rows] for carrier in carriers])
        counted = slopes * (cells.dof[rows, None] / 2)
        score += np.einsum("jbc,bc->cj", counted, fit.ratio[rows] - 1.0)
        expected += counted.sum(axis=1).T
        information += np.einsum("jbc,lbc->cjl", counted, slopes)
    return score, information, expected


def _solve(matrices: FloatArray, right: FloatArray) -> FloatArray:
    """Solves for each channel, with a slight ridge."""
    scale = np.sqrt(np.einsum("cjj->cj", matrices))[..., None]
    scale[scale == 0] = 1.0
    return np.asarray(
        np.linalg.solve(matrices / scale / scale.mT + 1e-9 * np.eye(scale.shape[1]), right / scale) / scale
    )


def uneven_term(fit: Fit, inflation: float) -> Carrier | None:
    """The private term, of those without a profile, whose channels differ most clearly; None if none do.

    `inflation` is the factor by which drift widens the variance of a variance.
    """
    model = fit.model
    carriers: list[Carrier] = [carrier for carrier in model.private if carrier != "drive"]
    have = [index for index, carrier in enumerate(carriers) if carrier in model.profiles]
    if fit.cells.channels < 2 or len(have) == len(carriers):
        return None
    score, information, expected = _by_channel(fit, carriers)
    alone = np.einsum("cjj->cj", information).copy()
    if have:
        through = _solve(information[:, have][:, :, have], information[:, have])
        score = score - np.einsum("chj,ch->cj", through, score[:, have])
        information = information - through.mT @ information[:, have]
    inflation *= excess_scatter(fit)
    best, clearest = None, 0.0
    for index, carrier in enumerate(carriers):
        left = information[:, index, index]
        seen = left > 1e-4 * alone[:, index]
        if index in have or seen.sum() < 2 or model.variances[index] < 3 * fit.errors[index]:
            continue
        dof = 2 * expected[seen, index] ** 2 / alone[seen, index] / inflation
        deviates = score[seen, index] / np.sqrt(left[seen] * inflation)
        spread = np.mean(deviates**2)
        overall = (
            sigmas(spread, seen.sum() / np.mean(1 + 6 / dof)) > 3.3 and spread > 1.1 + np.median(dof) * 0.02**2 / 2
        )
        ratios = np.maximum(1 + deviates * np.sqrt(2 / dof), 0.0)
        single = (np.abs(sigmas(ratios, dof)) > rarest(2 * seen.sum(), 3e-4)) & (np.abs(ratios - 1) > 0.2) & (dof > 8)
        if (overall or single.any()) and spread > clearest:
            best, clearest = carrier, spread
    return best


def _profiled(fit: Fit, variances: FloatArray) -> tuple[list[int], FloatArray, FloatArray]:
    """The terms with a profile, and each channel's score and information for them once the others are `variances`."""
    model = fit.model
    have = [index for index, carrier in enumerate(model.private) if carrier in model.profiles]
    score, information, _ = _by_channel(fit, list(model.private))
    others = (variances - model.variances)[: len(model.private)]
    others[have] = 0.0
    return have, (score - information @ others)[:, have], information[:, have][:, :, have]


def plain_means(fit: Fit, variances: FloatArray) -> FloatArray:
    """`variances` with each profiled term as the plain mean over its channels. The fit weights quiet ones more."""
    model = fit.model
    if not model.profiles:
        return variances
    have, score, information = _profiled(fit, variances)
    own = np.einsum("cjj->cj", information)
    # Equal weights, but for channels that hardly see the term.
    weights = 1 / np.maximum(own, 0.02 * np.median(own[fit.cells.live], axis=0) + np.finfo(np.float64).tiny ** 0.25)
    step = _solve(np.einsum("cj,cjl->jl", weights, information)[None], (weights * score).sum(axis=0)[None, :, None])
    means = variances.copy()
    means[have] = np.maximum(model.variances[have] + step[0, :, 0], 0.0)
    return means


def shared_inflation(fit: Fit) -> FloatArray:
    """How much per-channel intensities widen the variance of each shared term, whose diagonal they can mimic."""
    model, cells = fit.model, fit.cells
    carriers = list(model.profiles)
    if not (carriers and model.columns):
        return np.ones(len(model.columns))
    mixed = np.zeros((cells.channels, len(carriers), len(model.columns)))
    for rows in model.chunks(cells):
        powers = np.array([power(cells, carrier, rows) * cells.dof[rows, None] / 2 for carrier in carriers])
        mixed += np.einsum("jbc,bkc->cjk", powers, Inverse(cells, model, rows).filters ** 2)
    alone = np.diag(fit.information)[len(model.private) :]
    mimicked = np.einsum("cjk,cjk->k", mixed, _solve(_by_channel(fit, carriers)[1], mixed))
    return np.asarray(1 / np.maximum(1 - mimicked / np.maximum(alone, np.finfo(np.float64).tiny), 1e-4))


def _damping(fit: Fit) -> FloatArray | float:
    """Two channels under one strong source show only the sum of their own variances. If each took the whole step for
    itself, the sum would swing for ever."""
    cells = fit.cells
    if cells.channels > _FEW_CHANNELS or not fit.model.columns:
        return 1.0
    own = (fit.precision * fit.model.diagonal(cells, slice(None))).sum(axis=0) / np.maximum(cells.usable.sum(axis=0), 1)
    return np.asarray(np.clip(2 * own - 0.5, 0.5, 1.0)[:, None])


def with_updated_profiles(fit: Fit, model: Model) -> Model:
    """`model`, whose variances have taken a scoring step from the fit's, with its profiles stepped too.

    The channels' values get a prior whose centre and width are fitted to them (empirical Bayes). It is Student's t,
    which leaves a hot pixel its value.
    """
    if not model.profiles:
        return model
    carriers = list(model.private)
    have, score, information = _profiled(fit, model.variances)
    current = np.stack([fit.model.variances[index] * fit.model.profiles[carriers[index]] for index in have], axis=1)
    own = np.einsum("cjj->cj", information)
    seen = own.all(axis=1)
    centre = model.variances[have]
    # The moment estimate of the spread is the start; expectation-maximization refines it.
    spread = (
        ((score**2 - own).sum(axis=0) / (own**2).sum(axis=0)).clip(0)
        + current[seen].var(axis=0)
        + 0.1 / own[seen].mean(axis=0)
    )
    identity = np.eye(len(have))
    # Wide at first, so that a channel far from the rest is not drawn in before it can show itself.
    widths = spread + (current + score / np.where(own > 0, own, 1.0) - centre) ** 2 / (_PRIOR_DOF + 1)
    for _ in range(4):
        covariance = _solve(information + identity / widths[:, None], np.broadcast_to(identity, information.shape))
        values = current + np.einsum("cjl,cl->cj", covariance, score + (centre - current) / widths)
        squares = (values - centre) ** 2 + np.einsum("cjj->cj", covariance)
        widths = (_PRIOR_DOF * spread + squares) / (_PRIOR_DOF + 1)
        centre = np.average(values[seen], weights=1 / widths[seen], axis=0)
        spread = spread * (squares / widths)[seen].mean(axis=0)
    values = np.maximum(current + (values - current) * _damping(fit), current / 5)
    variances, profiles = model.variances.copy(), dict(model.profiles)
    for index, column in zip(have, values.T, strict=True):
        variances[index] = column[seen].mean()
        profiles[carriers[index]] = (
            np.where(seen, column / variances[index], 1.0) if variances[index] else np.ones(len(column))
        )
    return replace(model, variances=variances, profiles=profiles)
