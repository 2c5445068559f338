"""The Gaussian likelihood of each burst's scatter about its own mean, maximized by Fisher scoring.

With Σ = diag(1/w) + U'ΦU, Woodbury's identity gives Σ⁻¹ = diag(w) − (wΦU)'V with V = UΣ⁻¹. So one pass over the
readings gives the score, and no channel-by-channel matrix is formed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hwnoise.calibration.data.cells import Cells
from hwnoise.calibration.fit.model import Model
from hwnoise.core.arrays import FloatArray, IntArray

_MAX_STEPS = 40


class Inverse:
    """Σ⁻¹ for a range of bursts. Arrays are (burst, channel), (burst, column, channel) or (burst, column, column)."""

    def __init__(self, cells: Cells, model: Model, rows: slice) -> None:
        self.cells, self.model, self.rows = cells, model, rows
        self.bases = model.bases(cells, rows)
        self.diagonal = model.diagonal(cells, rows, self.bases)
        self.weight = cells.usable[rows] / self.diagonal
        self.loadings = model.loadings(cells, rows)
        weighted = self.loadings * self.weight[:, None]
        self.capacitance = weighted @ self.loadings.mT * model.shared + np.eye(len(model.columns))
        self.filters = np.linalg.inv(self.capacitance) @ weighted
        """V: each row gives the evidence for one shared source."""
        self.leak = weighted * model.shared[:, None]
        """wΦU"""

    def times(self, vectors: FloatArray) -> FloatArray:
        return vectors * self.weight[:, None] - vectors @ self.filters.mT @ self.leak

    def scatter_times(self, vectors: FloatArray) -> tuple[list[FloatArray], FloatArray]:
        """As `Cells.scatter_times`, with the jitter added and the neighbours' covariance taken off."""
        series, products = self.cells.scatter_times(self.rows, vectors, self.cells.kept_shots)
        products += self.cells.jitter[self.rows, None] * vectors
        if self.model.subtracts:
            products -= self.model.subtracted_times(self.cells, self.rows, vectors)
        return series, products

    def dof_of_first(self, shots: int) -> FloatArray:
        """Of each burst's first shots; 0 if its jitter matters, which is in the model but not in single readings."""
        cells, rows = self.cells, self.rows
        real = (cells.jitter[rows] * self.weight).mean(axis=1) < 1e-3
        return np.asarray(real * np.minimum(cells.repeats[rows], shots) * cells.dof[rows] / cells.repeats[rows])

    def whitened(self, local: int, series: FloatArray, channels: IntArray, shots: int) -> FloatArray:
        """Σ⁻¹ times the deviations of a burst's first shots, as (shot, channel). `series` is its filters' output."""
        row, weight = self.rows.start + local, self.weight[local, channels]
        deviations = self.cells.bursts[row].take(channels, shots) - self.cells.mean[row, channels]
        return np.asarray(
            np.where(weight > 0, deviations, 0.0) * weight - series[:shots] @ self.leak[local][:, channels]
        )


Visitor = Callable[[Inverse, FloatArray], None]
"""Is shown each range's inverse, and the scatter times its filters."""


@dataclass(frozen=True)
class Fit:
    """A model set against the data. Arrays start with the burst."""

    cells: Cells
    model: Model
    log_likelihood: float
    scores: FloatArray
    informations: FloatArray
    expected: FloatArray
    """For each term with the derivative B, the mean of n/2 · r'Σ⁻¹BΣ⁻¹r under the model. The score is the excess."""
    series: list[FloatArray]
    """The output of the filters, as (shot, column), for the shots that are kept."""
    precision: FloatArray
    """The diagonal of Σ⁻¹."""
    ratio: FloatArray
    """Each cell's variance given all other channels: measured over modelled."""

    @cached_property
    def score(self) -> FloatArray:
        return np.asarray(self.scores.sum(axis=0))

    @cached_property
    def information(self) -> FloatArray:
        return np.asarray(self.informations.sum(axis=0))

    @cached_property
    def covariance(self) -> FloatArray:
        matrix, scale = normalized(self.information)
        return np.asarray(np.linalg.inv(matrix) / np.outer(scale, scale))

    @cached_property
    def total_variance(self) -> FloatArray:
        """Of each cell, as modelled."""
        cells, model = self.cells, self.model
        total = np.empty_like(cells.signal)
        for rows in model.chunks(cells):
            total[rows] = model.diagonal(cells, rows) + model.shared @ model.loadings(cells, rows) ** 2
        return total

    @cached_property
    def private_share(self) -> FloatArray:
        """Of each cell's modelled variance."""
        share = np.empty(self.cells.signal.shape, np.float32)
        for rows in self.model.chunks(self.cells):
            share[rows] = self.model.diagonal(self.cells, rows) / self.total_variance[rows]
        return share

    @property
    def peak(self) -> float:
        """The log-likelihood that one more step promises."""
        step = scoring_step(self) - self.model.variances
        return float(self.log_likelihood + step @ self.score - step @ self.information @ step / 2)

    @property
    def errors(self) -> FloatArray:
        return np.asarray(np.sqrt(np.diag(self.covariance)))


def normalized(information: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The matrix with a unit diagonal and a slight ridge, and the scale that was divided out."""
    scale = np.sqrt(np.maximum(np.diag(information), 0.0))
    scale[scale == 0] = 1.0
    matrix = (information + information.T) / (2 * np.outer(scale, scale))  # rounding can leave it lopsided
    np.fill_diagonal(matrix, 1 + 1e-9 + 1.001 * max(0.0, -np.linalg.eigvalsh(matrix)[0]))
    return matrix, scale


def non_negative_step(values: FloatArray, score: FloatArray, information: FloatArray) -> FloatArray:
    """Where the quadratic approximation of the likelihood peaks, among non-negative values."""
    matrix, scale = normalized(information)
    target = values * scale + np.linalg.solve(matrix, score / scale)
    if target.min() < 0:
        from scipy.optimize import nnls

        root = np.linalg.cholesky(matrix).T
        target = nnls(root, root @ target, maxiter=100 * len(values))[0]
    return np.asarray(target / scale)


def evaluate(cells: Cells, model: Model, visit: Visitor | None = None) -> Fit:
    bursts, private, terms = len(cells.bursts), len(model.private), len(model.variances)
    observed, expected, informations = (
        np.empty((bursts, terms)),
        np.empty((bursts, terms)),
        np.empty((bursts, terms, terms)),
    )
    precision, ratio = np.empty_like(cells.mean), np.ones(cells.mean.shape, np.float32)
    deviances = np.empty(bursts)

    def fill(rows: slice) -> tuple[Inverse, list[FloatArray], FloatArray]:
        inverse = Inverse(cells, model, rows)
        weight, bases, filters, leak = inverse.weight, inverse.bases, inverse.filters, inverse.leak
        series, products = inverse.scatter_times(filters)
        filtered, overlap = products @ filters.mT, filters @ inverse.loadings.mT
        shared_part = np.einsum("bkc,bkc->bc", leak, filters)
        explained = np.einsum("bkc,bkc->bc", leak, products)
        scaled = weight * (cells.variance[rows] + cells.jitter[rows])
        residual = weight * (scaled - 2 * explained) + np.einsum("bkc,bkc->bc", leak, filtered @ leak)
        precision[rows] = np.maximum(weight - shared_part, 0.0)
        np.divide(residual, precision[rows], out=ratio[rows], where=precision[rows] > 0, casting="same_kind")

        observed[rows, :private] = np.einsum("bjc,bc->bj", bases, residual)
        expected[rows, :private] = np.einsum("bjc,bc->bj", bases, precision[rows])
        observed[rows, private:] = np.einsum("bkk->bk", filtered)
        expected[rows, private:] = np.einsum("bkk->bk", overlap)
        through = (filters[:, None] * bases[:, :, None]) @ leak.mT[:, None]
        block = informations[rows]
        block[:, :private, :private] = (bases * (weight * (weight - 2 * shared_part))[:, None]) @ bases.mT
        block[:, :private, :private] += np.einsum("bjkl,bilk->bji", through, through)
        block[:, :private, private:] = bases @ (filters**2).mT
        block[:, private:, :private] = block[:, :private, private:].mT
        block[:, private:, private:] = overlap * overlap.mT

        logs = np.einsum("bc,bc->b", np.log(inverse.diagonal), cells.usable[rows])
        deviances[rows] = logs + np.linalg.slogdet(inverse.capacitance)[1] + (scaled - explained).sum(axis=1)
        return inverse, series, products

    all_series = []
    for inverse, series, products in model.map_chunks(fill, cells):
        all_series += series
        if visit:
            visit(inverse, products)
        del inverse, products  # for a camera, they would double the memory of the next chunk
    deviance = float(cells.dof @ deviances)
    half = cells.dof[:, None] / 2
    scores = half * (observed - expected)
    return Fit(
        cells, model, -deviance / 2, scores, half[:, None] * informations, half * expected, all_series, precision, ratio
    )


def scoring_step(fit: Fit) -> FloatArray:
    """The next variances. One that is clearly above zero falls at most tenfold, since zero can be far worse."""
    values = fit.model.variances
    clear = values**2 * np.diag(fit.information) > 9
    return np.maximum(non_negative_step(values, fit.score, fit.information), clear * values / 10)


def maximize(cells: Cells, model: Model, *, rough: bool = False) -> Fit:
    return refined(evaluate(cells, model), rough=rough)


def refined(fit: Fit, *, rough: bool = False) -> Fit:
    """Stops when each further step is a small part of its term's error, or of the term: the next one is then exact."""
    cells, model = fit.cells, fit.model
    of_error, of_value = (0.5, 0.03) if rough else (0.02, 0.003)
    for _ in range(_MAX_STEPS):
        step = scoring_step(fit) - fit.model.variances
        if np.all(np.abs(step) <= np.maximum(of_error * fit.errors, of_value * fit.model.variances)):
            break
        for shortening in (1, 2, 4, 16, 128):
            trial = evaluate(cells, replace(model, variances=fit.model.variances + step / shortening))
            if trial.log_likelihood >= fit.log_likelihood:
                break
        else:
            break
        fit = trial
    return fit
