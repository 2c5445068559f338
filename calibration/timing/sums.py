"""Each term's variance at each time scale and frequency.

The likelihood's score is a sum of squares of filtered residuals. Taken at one time scale or one frequency instead of
over all, the same sums give each term's variance there.
"""

import numpy as np

from hwnoise.calibration.fit.likelihood import Fit, Inverse, normalized
from hwnoise.calibration.timing.sample import Sample
from hwnoise.core.arrays import FloatArray

SIGMAS, LEAST_EFFECT = 4.0, 0.05


class Sums:
    """The sums of squares behind each term's score: in all, at each time scale, and at each frequency."""

    def __init__(self, fit: Fit, sample: Sample) -> None:
        stretches, channels = sample.stretches, sample.channels
        cells, model, rows = fit.cells, fit.model, stretches.rows
        private, terms = len(model.private), len(model.variances)
        self.information, expected = fit.informations[rows].sum(axis=0), fit.expected[rows].sum(axis=0)
        self.total, self.scales, self.spectrum = np.zeros(terms), np.zeros((terms, 1)), np.zeros((terms, 1))
        sampled, squares, windows = np.zeros(terms), np.zeros(terms), 0.0
        for chunk in model.chunks(cells):
            inverse = Inverse(cells, model, chunk)
            for local, row in enumerate(range(len(cells.bursts))[chunk]):
                if row not in rows:
                    continue
                whitened = (
                    inverse.weight[local, channels, None] * sample.deviations[row]
                    - inverse.leak[local][:, channels].T @ fit.series[row].T
                )
                series = np.concatenate([whitened, fit.series[row].T])
                weights = np.zeros((terms, len(series)))
                weights[:private, : channels.size] = inverse.bases[local][:, channels]
                weights[private:, channels.size :] = np.eye(terms - private)
                variances = np.einsum("sr,sr->s", series, series) / cells.dof[row]
                squares += weights**2 @ variances**2 * cells.dof[row] / 2
                weights *= cells.dof[row] / 2
                spectrum, count = stretches.spectrum(row, series)
                sampled += weights @ variances
                self.scales = self.scales + weights @ stretches.scales(row, series)
                self.spectrum = self.spectrum + weights @ spectrum
                windows += count
        # What is subtracted for neighbours can leave less than nothing.
        least = 1e-3 * expected + np.finfo(np.float64).tiny ** 0.25
        self.total = np.maximum(expected + fit.scores[rows].sum(axis=0), least)
        # The private sums came from a sample of the channels.
        factor = np.divide(self.total, sampled, out=np.zeros(terms), where=sampled > 0)[:, None]
        self.scales = np.where(factor, self.scales * factor, self.total[:, None])
        self.spectrum = self.spectrum * factor
        self.dof = np.divide(2 * sampled**2, squares, out=np.ones(terms), where=squares > 0)
        # With the shared noise taken out, few channels have nearly the same residual.
        alone = np.diag(self.information)
        self.dof = np.minimum(self.dof, np.divide(2 * expected**2, alone, out=np.ones(terms), where=alone > 0))
        self.spectrum_dof = self.dof * 2 * windows / cells.dof[rows].sum()

    def attribute(self, excess: FloatArray, errors: FloatArray, candidates: np.ndarray) -> dict[int, FloatArray]:
        """The fewest terms whose changes (term: point) explain an excess (term, point) in the sums."""
        matrix, scale = normalized(self.information)
        excess, errors = excess / scale[:, None], errors / scale[:, None]
        chosen: list[int] = []
        left, freedom, changes = excess, np.ones(len(matrix)), excess[:0]
        # After the first, errors grow with the excess, which is itself noisy.
        widened = errors * np.maximum(1, 1 + excess * (scale / self.total)[:, None])
        while True:
            clarity = (np.abs(left) / (widened if chosen else errors)).max(axis=1) / np.sqrt(np.maximum(freedom, 1e-2))
            clarity[chosen] = 0.0
            clarity *= candidates & (np.abs(left).max(axis=1) * scale > LEAST_EFFECT * self.total)
            if clarity.max() <= (SIGMAS if chosen else 0.0):
                return {term: change / scale[term] for term, change in zip(chosen, changes, strict=True)}
            chosen.append(int(np.argmax(clarity)))
            inner = np.linalg.inv(matrix[np.ix_(chosen, chosen)])
            changes = inner @ excess[chosen]
            left = excess - matrix[:, chosen] @ changes
            freedom = 1 - np.einsum("jk,kl,jl->j", matrix[:, chosen], inner, matrix[:, chosen])

    def changes(self, excess: FloatArray, terms: list[int]) -> FloatArray:
        """The changes (term, point) of these terms that explain an excess best."""
        matrix, scale = normalized(self.information[np.ix_(terms, terms)])
        return np.asarray(np.linalg.solve(matrix, excess[terms] / scale[:, None]) / scale[:, None])
