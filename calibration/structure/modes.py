"""Shared sources with their own loadings: finding them, and fitting the loadings.

A missing source shows as an eigenvalue, above what chance gives, of the likelihood's gradient with respect to an
added covariance. Only products with that matrix are needed, and each is one pass over the readings.
"""

from dataclasses import dataclass, replace

import numpy as np

from hwnoise.calibration.fit.chi_square import rarest
from hwnoise.calibration.fit.likelihood import Fit, Inverse
from hwnoise.calibration.fit.model import Carrier, Model, SharedColumn, amplitude
from hwnoise.core.arrays import BoolArray, FloatArray

CARRIERS: tuple[Carrier, ...] = ("additive", "multiplicative")
_SMALL_WORK, _DENSE_CHANNELS = 1 << 25, 512
_SCREENING_STEPS, _SEARCH_STEPS, _SEARCH_WIDTH = 6, 3, 8
_SAME_LEVEL, _DIM = 0.05, 0.002  # of the brightest channel's signal
_PRIOR_WIDTH = 2.0  # of a mode's loadings, over their rms


@dataclass(frozen=True)
class Candidate:
    column: SharedColumn
    variance: float
    sigmas: float
    isolated: bool = False
    """Whether a gap parts its eigenvalue from the rest. Noise between neighbours gives a continuum instead."""


class _Gradient:
    """The gradient for each carrier, without its diagonal, scaled so that the private noise has unit variance."""

    def __init__(self, fit: Fit, inflation: float) -> None:
        self._fit = fit
        cells, shape = fit.cells, (len(CARRIERS), fit.cells.channels)
        total, self._diagonal = np.zeros(shape), np.zeros(shape)
        for rows in fit.model.chunks(cells):
            weight = self._weights(rows)
            total += weight.sum(axis=1)
            self._diagonal += np.einsum("hbc,bc->hc", weight, fit.ratio[rows] - 1.0)
        self.scale = np.divide(1, np.sqrt(total), out=np.zeros(shape), where=total > 0)
        self._diagonal *= self.scale**2
        # The edge of the eigenvalues of white noise (Marchenko and Pastur), for bursts of unequal weight.
        crowding, largest, own = np.zeros(shape), np.zeros(len(CARRIERS)), np.zeros(shape)
        for rows in fit.model.chunks(cells):
            shares = self._weights(rows) * self.scale[:, None] ** 2
            per_shot = shares / np.maximum(cells.dof[rows, None], 1) * inflation
            crowding += np.einsum("hbc,hb->hc", shares, per_shot.sum(axis=2))
            own += np.einsum("hbc,hbc->hc", shares, per_shot)
            largest = np.maximum(largest, per_shot.sum(axis=2).max(axis=1))
        self.error = np.sqrt(2 * own.max(axis=1)) + np.finfo(np.float64).tiny
        root = np.sqrt(crowding.max(axis=1))
        flutter = 2.5 * self.error * cells.channels ** (-1 / 6) * (1 + root) ** (4 / 3)
        # With far more channels than shots, each shot is a direction of its own, and the one of highest gain leads.
        largest *= 1.1 * (1 + rarest(cells.dof.sum()) * np.sqrt(min(fit.model.gain_variance, 0.05))) ** 2
        self.threshold = np.maximum((2 * root + largest + flutter) * (1 + 4 * fit.model.gain_variance), 0.05)
        # Kept between products only where they are small.
        self._inverses: dict[tuple[int, int], Inverse] | None = {} if len(list(fit.model.chunks(cells))) == 1 else None

    def _amplitudes(self, rows: slice) -> FloatArray:
        return np.array([amplitude(self._fit.cells, carrier, rows) for carrier in CARRIERS])

    def _weights(self, rows: slice) -> FloatArray:
        return self._amplitudes(rows) ** 2 * self._fit.precision[rows] * self._fit.cells.dof[rows, None]

    def times(self, vectors: FloatArray, carriers: slice = slice(None)) -> FloatArray:
        """For vectors as (carrier, vector, channel)."""
        cells, model = self._fit.cells, self._fit.model

        def product(rows: slice) -> FloatArray:
            kept, key = {} if self._inverses is None else self._inverses, (rows.start, rows.stop)
            inverse = kept[key] = kept.get(key) or Inverse(cells, model, rows)
            factors = (self._amplitudes(rows) * self.scale[:, None])[carriers].swapaxes(0, 1)[:, :, None]
            whitened = inverse.times((factors * vectors).reshape(len(factors), -1, cells.channels))
            excess = inverse.times(inverse.scatter_times(whitened)[1]) - whitened
            return np.tensordot(cells.dof[rows], factors * excess.reshape(len(factors), *vectors.shape), 1)

        products = model.map_chunks(product, cells, vectors.shape[0] * vectors.shape[1])
        return sum(products, -self._diagonal[carriers, None] * vectors)

    def eigenpairs(self, carriers: slice = slice(None), width: int | None = None) -> tuple[FloatArray, FloatArray]:
        """Values (carrier, vector) rise, with vectors (carrier, vector, channel). With a width, by block Lanczos."""
        channels, count = self._fit.cells.channels, len(CARRIERS[carriers])
        steps = _SCREENING_STEPS if width == 1 else _SEARCH_STEPS
        if width is None or width * steps >= channels:
            basis: FloatArray = np.tile(np.eye(channels), (count, 1, 1))
            images = self.times(basis, carriers)
        else:
            block: FloatArray = np.random.default_rng(0).standard_normal((count, width, channels))
            basis = images = np.empty((count, 0, channels))
            for step in range(steps):
                for _ in range(2):
                    block = np.linalg.qr((block - block @ basis.mT @ basis).mT)[0].mT
                basis, block = np.concatenate([basis, block], axis=1), self.times(np.ascontiguousarray(block), carriers)
                images = np.concatenate([images, block], axis=1)
                if width == 1 and step:  # screening need only show that there is something
                    leading = np.linalg.eigvalsh(images @ basis.mT)[:, -1]
                    if np.any(leading > 5 * self.threshold[carriers]):
                        break
        values, rotation = np.linalg.eigh(images @ basis.mT)
        return values, rotation.mT @ basis

    def mode(self, carrier: int, vector: FloatArray, value: float) -> Candidate:
        loadings = vector * self.scale[carrier]
        loadings /= np.sqrt(np.mean(loadings**2))
        cells = self._fit.cells
        seen = np.concatenate([self._weights(rows)[carrier] @ loadings**2 for rows in self._fit.model.chunks(cells)])
        variance = value * seen.sum() / (seen**2 / np.maximum(cells.dof, 1)).sum()
        return Candidate(SharedColumn("mode", CARRIERS[carrier], loadings), variance, value / self.error[carrier])


def carriers_of_modes(fit: Fit) -> BoolArray:
    """At one level, either carrier can give any mode. Only modes of one carrier are turned to be independent of each
    other, so all take that of the stronger shared noise."""
    cells, model = fit.cells, fit.model
    level = np.abs(cells.signal[0, cells.live])
    if np.ptp(cells.signal, axis=0).max() > _SAME_LEVEL * level.max():
        return np.ones(len(CARRIERS), bool)
    strengths = model.shared * np.mean(model.loadings(cells, slice(0, 1))[0] ** 2, axis=1)
    follows = np.array([column.carrier == "multiplicative" for column in model.columns], bool)
    as_gain = strengths[follows].sum() > strengths[~follows].sum() and level.min() > _DIM * level.max()
    return np.array([not as_gain, as_gain])


def find_modes(fit: Fit, inflation: float, room: int) -> list[Candidate]:
    """At most `room` sources that the model lacks, the clearest first."""
    cells = fit.cells
    gradient = _Gradient(fit, inflation)
    small = cells.repeats.sum() * cells.channels**2 < _SMALL_WORK / 8
    values, vectors = gradient.eigenpairs(width=None if small else 1)
    clarity = (values[:, -1] > gradient.threshold) * values[:, -1] / gradient.error
    allowed = carriers_of_modes(fit)
    clarity *= allowed
    if not clarity.any():
        return []
    best = int(np.argmax(clarity))
    values, vectors, threshold = values[best], vectors[best], gradient.threshold[best]
    if not small:
        width = None if cells.channels <= _DENSE_CHANNELS else max(min(_SEARCH_WIDTH, room), 2)
        (values,), (vectors,) = gradient.eigenpairs(slice(best, best + 1), width)
    # What is far weaker than the strongest may be its echo, and can wait.
    chosen = np.flatnonzero(values > max(threshold, values[-1] / 30))[::-1][:room]
    if not chosen.size:
        return []
    both = np.tile(vectors[chosen], (len(CARRIERS), 1, 1))
    strengths = np.einsum("hvc,hvc->vh", gradient.times(both), both)
    carriers = np.argmax(np.where(allowed, strengths / gradient.error, -np.inf), axis=1)
    following = np.maximum(values[np.maximum(chosen - 1, 0)], threshold)
    last_gap = np.flatnonzero(values[chosen] > 3 * following).max(initial=-1)
    return [
        replace(gradient.mode(h, both[0, rank], strengths[rank, h]), isolated=bool(rank <= last_gap))
        for rank, h in enumerate(carriers)
    ]


def faint_columns(fit: Fit, inflation: float) -> list[int]:
    """The learnt sources that the data no longer call for."""
    model, count = fit.model, len(fit.model.private)
    threshold = None
    faint = []
    for index, column in enumerate(model.columns, count):
        if (
            column.kind == "group"
            and column.carrier != "drive"
            and model.variances[index] < 4 * np.sqrt(inflation) * fit.errors[index]
        ):
            faint.append(index)
        if column.kind == "mode":
            threshold = _Gradient(fit, inflation).threshold if threshold is None else threshold
            dof = np.maximum(fit.cells.dof, 1)
            explained = np.minimum(2 * model.variances[index] * fit.expected[:, index] / dof, 1 - 1e-12)
            strength = explained / (1 - explained)
            if dof @ strength**2 <= 0.7 * threshold[CARRIERS.index(column.carrier)] * (dof @ strength):
                faint.append(index)
    return faint


class LoadingStep:
    """Gathers, during one pass, a step of parameter-expanded expectation-maximization for the modes' loadings."""

    def __init__(self, model: Model, channels: int) -> None:
        self._model = model
        self._free = [index for index, column in enumerate(model.columns) if column.kind == "mode"]
        self._gradient = np.zeros((channels, len(self._free)))
        self._curvature = np.zeros((channels, len(self._free), len(self._free)))
        self._moments = np.zeros((len(model.columns), len(model.columns)))
        self._power = np.zeros((channels, len(self._free)))
        self._dof = 0.0

    def visit(self, inverse: Inverse, products: FloatArray) -> None:
        if not self._free:
            return
        cells, rows, shared, free = inverse.cells, inverse.rows, self._model.shared, self._free
        dof = cells.dof[rows]
        # The second moments of the sources, given the readings.
        moments = (products - inverse.loadings) @ inverse.filters.mT * np.outer(shared, shared) + np.diag(shared)
        self._moments += np.tensordot(dof, moments, 1)
        self._dof += dof.sum()
        amplitudes = np.stack([amplitude(cells, self._model.columns[index].carrier, rows) for index in free], axis=1)
        self._power += np.einsum("b,bc,bmc->cm", dof, cells.usable[rows], amplitudes**2)
        weighted = amplitudes * (inverse.weight * dof[:, None])[:, None]
        unexplained = products[:, free] * shared[free, None] - moments[:, free] @ inverse.loadings
        self._gradient += np.einsum("bmc,bmc->cm", weighted, unexplained)
        self._curvature += np.einsum("bmc,bnc,bmn->cmn", weighted, amplitudes, moments[:, free][:, :, free])

    def applied(self, model: Model) -> Model:
        """`model` with new loadings and variances for its modes."""
        if not self._free:
            return model
        loadings = np.array([column.reach(len(self._power)) for column in model.columns])
        # A dark channel says nothing of its gain's noise. Without a prior it would get any loading, however large.
        current, identity = loadings[self._free].T, np.eye(len(self._free))
        usual = np.average(current**2, axis=0, weights=self._power + np.finfo(np.float64).tiny)
        prior = 1 / (_PRIOR_WIDTH**2 * usual + np.finfo(np.float64).tiny ** 0.25)
        curvature, gradient = self._curvature + prior * identity, self._gradient - prior * current
        scale = np.sqrt(np.einsum("cmm->cm", curvature).clip(prior))
        curvature = curvature / scale[:, None] / scale[:, :, None] + 1e-9 * identity
        step = np.linalg.solve(curvature, (gradient / scale)[..., None])[..., 0] / scale
        loadings[self._free] += step.T
        columns, variances = list(model.columns), model.variances.copy()
        moments = (self._moments + self._moments.T) / (2 * self._dof)
        for carrier in CARRIERS:
            alike = [index for index, column in enumerate(columns) if column.carrier == carrier]
            free = [index for index in alike if index in self._free]
            if not free:
                continue
            # Whatever moves with the modes becomes part of them, and they are turned to be independent.
            powers, axes = np.linalg.eigh(moments[np.ix_(free, free)])
            whitening = axes / np.sqrt(np.maximum(powers, 1e-14 * powers[-1] + np.finfo(np.float64).tiny))
            mixing = loadings[alike].T @ moments[np.ix_(alike, free)] @ whitening
            directions, sizes, _ = np.linalg.svd(mixing, full_matrices=False)
            for index, direction, size in zip(free, directions.T, sizes, strict=True):
                columns[index] = SharedColumn(
                    "mode", carrier, direction * np.copysign(np.sqrt(len(direction)), direction.sum())
                )
                variances[len(model.private) + index] = size**2 / len(direction)
        return replace(model, columns=tuple(columns), variances=variances)
