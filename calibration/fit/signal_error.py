"""The signal is itself a noisy mean. Taken as exact, that moves noise from the multiplicative terms to the additive.

Where the means of a burst overlap, each is replaced by its posterior given all of them. Elsewhere the error is small,
and its first-order effect on the score is subtracted.
"""

import numpy as np

from hwnoise.calibration.fit.likelihood import Fit, non_negative_step
from hwnoise.calibration.fit.model import Carrier, Model
from hwnoise.calibration.fit.start import refit
from hwnoise.core.arrays import FloatArray

_NODES, _POINTS = 48, 192
_LEAST_CHANNELS = 32


def private_curve(model: Model) -> tuple[float, float, float]:
    """The private variance is about additive + shot |x| + multiplicative x²."""
    return (
        model.variance_at(model.private_index("additive")),
        model.variance_at(model.private_index("shot")),
        model.variance_at(model.private_index("multiplicative")),
    )


def own_curves(model: Model, channels: int) -> FloatArray:
    """The same for each channel, as (term, channel)."""
    carriers: tuple[Carrier, ...] = ("additive", "shot", "multiplicative")
    profiles = [model.profiles.get(carrier, np.ones(channels)) for carrier in carriers]
    return np.asarray(np.array(private_curve(model))[:, None] * profiles)


def relative_error(fit: Fit) -> float:
    """The mean squared error of a cell's standard deviation, as the model gives it from the cell's noisy mean."""
    cells = fit.cells
    if cells.exact_means:
        return 0.0
    stride = max(1, cells.channels // 256)
    additive, shot, multiplicative = own_curves(fit.model, cells.channels)[:, ::stride]
    x = np.abs(cells.signal[:, ::stride])
    usable = cells.usable[:, ::stride] & x.any(axis=1, keepdims=True)
    variance = additive + shot * x + multiplicative * x**2 + cells.jitter
    errors = (shot + 2 * multiplicative * x) ** 2 / (4 * variance * cells.repeats[:, None])
    return float(errors[usable].mean()) if usable.any() else 0.0


def excess_scatter(fit: Fit) -> float:
    """The factor by which a noisy mean, and the heavy tails of a noisy gain, widen the scatter of a cell's variance."""
    return float(1 + 4 * fit.model.gain_variance + 2 * relative_error(fit) * (np.median(fit.cells.dof) + 2))


def without_trust_in_faint_signals(fit: Fit) -> Fit:
    """Where there is no private additive noise, the faintest cells weigh most. Yet their signal is only the shared
    offset that was left in the mean. A jitter of the size of that error takes their weight away."""
    cells, (additive, shot, multiplicative) = fit.cells, private_curve(fit.model)
    offset = 2 * fit.model.variance_at(fit.model.common_index("additive")) / np.median(cells.repeats)
    jitter = 100 * multiplicative * offset + 2 * shot * np.sqrt(offset) - additive
    return refit(fit, lit_jitter=float(jitter)) if jitter > 0 and not cells.exact_means else fit


def deconvolved(fit: Fit) -> Fit:
    """The fit with posterior signals, if that could move an estimate by a noticeable part of its error."""
    cells = fit.cells
    shots, repeats = cells.dof.sum(), np.median(cells.repeats)
    private_bias = 7 * relative_error(fit) * np.sqrt(shots * cells.channels / 2)
    shared_bias = fit.model.gain_variance * cells.channels / repeats * np.sqrt(shots / 2)
    rows = np.flatnonzero((cells.usable.sum(axis=1) >= _LEAST_CHANNELS) & cells.signal.any(axis=1))
    if max(private_bias, shared_bias) < 0.2 or not rows.size or cells.exact_means:
        return fit
    measured = cells.signal
    levels = np.linspace(0, 1, _POINTS + 1)
    levels[1:-1] = (np.arange(_POINTS - 1) + 0.5) / (_POINTS - 1)
    points = np.array([np.quantile(measured[row, cells.usable[row]], levels) for row in rows])
    dark_share = 1 / cells.repeats[cells.is_dark].min() if cells.is_dark.any() else 0.0
    for _ in range(6):
        additive, shot, multiplicative = private_curve(fit.model)
        nodes = points[:, np.linspace(0, _POINTS, _NODES).astype(np.int64)]
        error = (additive + shot * np.abs(nodes) + multiplicative * nodes**2) / cells.repeats[rows, None]
        error += cells.jitter[rows] + _dark_error(fit, dark_share * additive)
        resolved = np.quantile(np.diff(nodes) ** 2 / error[:, 1:], 0.9, axis=1) < 1
        if not resolved.any():
            break
        shifts, doubts = _posterior(points[resolved], nodes[resolved], error[resolved])
        signal, doubt = measured.copy(), np.zeros_like(measured)
        for row, at, shift, spread in zip(rows[resolved], points[resolved], shifts, doubts, strict=True):
            signal[row] += np.interp(measured[row], at, shift)
            doubt[row] = np.interp(measured[row], at, spread)
        # A shot of high gain is also noisier, so it has more part in the error of the mean: the two are correlated.
        variance = additive + shot * np.abs(signal) + multiplicative * signal**2 + cells.jitter
        pull = 2 * multiplicative * signal**2 / variance
        residue = (doubt > 0) * (doubt - pull**2 * np.maximum(variance / cells.repeats[:, None] - doubt, 0.0))
        loading = signal + pull * (measured - signal)
        before = fit.model.variances
        fit = refit(fit, signal=signal, signal_doubt=doubt, gain_loading=loading, gain_residue=residue)
        step = fit.model.variances - before
        if step @ fit.information @ step < 1:
            break
    return fit


def _dark_error(fit: Fit, unshrunk: float) -> float:
    """The error variance left in a channel's dark level, after it was shrunk to the common one."""
    cells = fit.cells
    if not unshrunk:
        return 0.0
    spread = max(float(cells.mean[cells.is_dark][0].var()) - unshrunk, 0.0)
    return spread * unshrunk / (spread + unshrunk)


def _posterior(points: FloatArray, nodes: FloatArray, error: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The shift to the posterior mean, and the posterior variance, at quantiles (burst, point) of the means.

    The prior lives on the nodes, and is fitted to the means by expectation-maximization.
    """
    offsets = nodes[:, None] - points[:, :, None]
    logs = -0.5 * (offsets**2 / error[:, None] + np.log(error)[:, None])
    likelihood = np.exp(np.maximum(logs - logs.max(axis=2, keepdims=True), -60))
    inner = np.ascontiguousarray(likelihood[:, 1:-1])  # the two extremes only anchor the interpolation
    prior = np.ones((len(nodes), _NODES, 1))
    for _ in range(200):
        prior = np.maximum(prior * (inner.mT @ (1 / (inner @ prior))), 1e-30)
    weights = likelihood * prior.mT
    weights /= weights.sum(axis=2, keepdims=True)
    shift = (weights * offsets).sum(axis=2)
    return shift, (weights * (offsets - shift[:, :, None]) ** 2).sum(axis=2)


def corrected_variances(fit: Fit) -> FloatArray:
    """The fit's variances after a last scoring step, with the first-order bias from noisy means taken out.

    By Stein's lemma, a mean with the error variance τ shifts E[f(m) v(m)] by τ (f' v' + f v''/2), where v is the
    variance curve and f the weight that the score gives a cell.
    """
    cells, model = fit.cells, fit.model
    score = fit.score.copy()
    count = len(model.private)
    orders = np.array([{"shot": 1.0, "multiplicative": 2.0}.get(carrier, 0.0) for carrier in model.private])
    for rows in model.chunks(cells):
        x, bases = np.abs(cells.signal[rows]), model.bases(cells, rows)
        diagonal = model.diagonal(cells, rows, bases)
        error = diagonal / cells.repeats[rows, None]
        # The expansion holds only for signals well clear of their error.
        applies = (x**2 > 4 * error) & (cells.balanced is None)
        if cells.signal_doubt is not None:
            applies &= cells.signal_doubt[rows] == 0
        per_x = np.divide(1, x, out=np.zeros_like(x), where=applies)
        rise = (model.variances[:count] * orders) @ bases * per_x
        bend = (model.variances[:count] * (orders == 2)) @ bases * per_x**2
        weight = cells.dof[rows, None] / 2 * error * fit.precision[rows] ** 2
        if cells.few_photons:  # a skewed reading raises both its cell's mean and its variance
            weight *= 1 - cells.photon_skew
        score[:count] += orders * np.einsum("bjc,bc->j", bases, weight * rise * per_x)
        score[:count] += np.einsum("bjc,bc->j", bases, weight * (bend - 2 * rise**2 / diagonal))
    return non_negative_step(model.variances, score, fit.information)


def shared_error_covariance(fit: Fit) -> FloatArray:
    """What shared noise, left in each burst's mean and in the dark level, adds to the variances' covariance."""
    cells, model = fit.cells, fit.model
    _, shot, multiplicative = own_curves(model, cells.channels)
    common = model.common_index("additive")
    reach = 1.0 if common is None else model.columns[common - len(model.private)].reach(cells.channels)
    count = len(model.private)
    from_gain, from_offset = np.zeros((2, len(cells.bursts), len(model.variances)))
    for rows in model.chunks(cells):
        x = cells.signal[rows]
        weighted = model.bases(cells, rows) * (cells.dof[rows, None] / 2 * fit.precision[rows] ** 2)[:, None]
        # A gain error scales multiplicative noise and its signal alike, so it misleads only the shot term.
        from_gain[rows, :count] = np.einsum("bjc,bc->bj", weighted, shot * np.abs(x))
        from_offset[rows, :count] = np.einsum(
            "bjc,bc->bj", weighted, reach * (shot * np.sign(x) + 2 * multiplicative * x)
        )
    offset = model.variance_at(common)
    scatter = (model.gain_variance * from_gain.T / cells.repeats) @ from_gain
    scatter += (offset * from_offset.T / cells.repeats) @ from_offset
    if cells.is_dark.any():
        everywhere = from_offset.sum(axis=0)
        scatter += offset / cells.repeats[cells.is_dark].sum() * np.outer(everywhere, everywhere)
    return np.asarray(fit.covariance @ scatter @ fit.covariance)
