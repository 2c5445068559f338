"""The named estimates. Each is a weighted sum of the fitted variances."""

from functools import cached_property

import numpy as np

from hwnoise.calibration.analysis import TOTALS, Analysis
from hwnoise.calibration.fit.likelihood import normalized
from hwnoise.calibration.fit.model import Carrier, SharedColumn, power
from hwnoise.calibration.fit.start import SLOTS, index_of
from hwnoise.calibration.results.blur import Blur, blur_of
from hwnoise.calibration.results.variances import skew_of_sum, variances_of
from hwnoise.core.arrays import FloatArray
from hwnoise.core.estimate import Estimate
from hwnoise.core.evidence import RunSpread, TimeSplit
from hwnoise.core.noise.model import TERMS


class Estimates:
    def __init__(self, analysis: Analysis, units: str | None) -> None:
        self.analysis, self.variances = analysis, variances_of(analysis)
        self._units = units
        model, values = analysis.fit.model, self.variances.values
        self.blurs: dict[Carrier, Blur] = {
            carrier: blur_of(part, float(values[index]))
            for carrier, part in model.stationary.items()
            if (index := model.private_index(carrier)) is not None
        }
        gain = 0.0 if (index := model.common_index("multiplicative")) is None else float(values[index])
        repeats = float(np.median(analysis.fit.cells.repeats))
        # The private gain noise was measured on top of the shared gain's, less the part that went into the mean.
        own_gain = 1 / (1 + gain * (repeats - 1) / repeats)

        self.weights = {name: np.zeros(len(values)) for name in (*TERMS, *TOTALS)}
        for name, slot in SLOTS.items():
            if (index := self._index(name)) is not None:
                self.weights[name][index] = {("shot", False): 1.0, ("multiplicative", False): own_gain / 2}.get(
                    slot, 0.5
                )
        for index, carrier in enumerate(model.private):
            if carrier in TOTALS:
                self.weights[carrier][index] = 0.5 if carrier == "additive" else own_gain * (1 + gain) / 2
        for index, column in enumerate(model.columns, len(model.private)):
            if column.carrier in TOTALS:
                self.weights[column.carrier][index] = self._mean_square(column) / 2

    def _mean_square(self, column: SharedColumn) -> float:
        """Of its loadings. Dim channels count for little in multiplicative noise: their loadings are barely known."""
        if column.loadings is None:
            return 1.0
        cells = self.analysis.fit.cells
        weights = np.einsum("bc,bc->c", power(cells, column.carrier, slice(None)), cells.usable)
        return float(np.average(column.loadings**2, weights=weights))

    def _index(self, name: str) -> int | None:
        """The fitted term that a field of the noise model holds."""
        analysis, (carrier, shared) = self.analysis, SLOTS[name]
        if name in analysis.absent:
            return None
        if analysis.totals_only and shared:
            return analysis.fit.model.private_index(carrier) if f"{carrier}_uncorrelated" in analysis.absent else None
        return index_of(analysis.fit.model, (carrier, shared))

    def _blur(self, name: str) -> Blur | None:
        return self.blurs.get(SLOTS[name][0]) if name.endswith("_uncorrelated") else None

    def value(self, name: str, variances: FloatArray | None = None) -> float:
        """Whether or not it is identifiable."""
        weights, blur = self.weights[name], self._blur(name)
        value = weights @ (self.variances.values if variances is None else variances)
        return float(value - (weights.sum() * blur.variance if blur else 0.0))

    @cached_property
    def unsplit(self) -> list[str]:
        """The terms that are known only as part of a total."""
        pairs = [(f"{total}_uncorrelated", f"{total}_correlated") for total in TOTALS if self.analysis.totals_only]
        return [name for pair in pairs if self.analysis.absent.isdisjoint(pair) for name in pair]

    @cached_property
    def named(self) -> dict[str, Estimate | None]:
        analysis = self.analysis
        unknown = {*analysis.confounded, *self.unsplit}
        if analysis.totals_only:
            unknown |= {name for name in TERMS if SLOTS[name][0] in analysis.confounded}
        unknown -= analysis.absent
        named = {name: None if name in unknown else self._estimate(name) for name in self.weights}
        named["dark_variance"] = self._dark_variance()
        return named if analysis.resolved else dict.fromkeys(named)

    def _unit(self, name: str) -> str:
        if not self._units or name.startswith("multiplicative"):
            return ""
        if name == "shot":
            return self._units
        return f"{self._units}²" if self._units.isalpha() else f"({self._units})²"

    def _estimate(self, name: str) -> Estimate:
        if name in self.analysis.bounds:
            return Estimate(0.0, 0.0, float(self.analysis.bounds[name]), self._unit(name))
        weights, variances = self.weights[name], self.variances
        error = float(np.sqrt(np.maximum(weights @ variances.covariance @ weights, 0.0)))
        if blur := self._blur(name):
            error *= np.sqrt(1 + 2 * blur.offsets)  # what was taken off for the neighbours is uncertain too
        dof = skew_of_sum(weights**2 * np.diag(variances.covariance), variances.dof)
        return _skewed(max(self.value(name), 0.0), error, float(dof), self._unit(name))

    def _dark_variance(self) -> Estimate | None:
        """Straight from the dark readings. Only its error comes from the model."""
        fit, behaviour = self.analysis.fit, self.analysis.behaviour
        cells = fit.cells
        counts = (cells.usable[cells.is_dark].T * cells.dof[cells.is_dark]).T
        if not counts.any():
            return None
        parts = self.weights["additive"] * self.variances.values
        shares = parts / parts.sum() if parts.any() else np.eye(len(parts))[0]
        measured = cells.variance[cells.is_dark]
        value = float((counts * measured).sum() / counts.sum())
        # Drift that outlasts the dark burst hides in its mean.
        hidden = (1 - behaviour.kept) * min(1.0, np.median(cells.repeats) / cells.repeats[cells.is_dark].mean())
        value /= 1 - shares @ hidden
        private, shots = len(fit.model.private), counts.max(axis=1).sum()
        dofs = np.append(np.full(private, counts.sum()), np.full(len(parts) - private, shots))
        profile = np.mean(fit.model.profiles.get("additive", np.ones(1)) ** 2)
        spread = shares**2 / dofs * np.append(np.full(private, profile), np.ones(len(parts) - private))
        own_inflation = np.where([index in behaviour.drifts for index in range(len(parts))], behaviour.inflation, 1.0)
        mixed = 2 * shares[:private].sum() * shares[private:].sum() / counts.sum()
        dof = max(1 / float(spread @ own_inflation + mixed), 1.0)
        return _skewed(value, value * np.sqrt(2 / dof), dof, self._unit("dark_variance"))

    def term_covariance(self) -> FloatArray:
        weights = np.array([self.weights[name] for name in TERMS])
        return np.asarray(weights @ self.variances.covariance @ weights.T)

    def splits(self) -> dict[str, TimeSplit]:
        if not self.analysis.sample.stretches.rows:
            return {}
        slow = np.zeros_like(self.variances.values)
        for index, drift in self.analysis.behaviour.drifts.items():
            slow[index] = min(drift.slow_fraction, 1.0) * self.variances.values[index]
        splits = {}
        for name, estimate in self.named.items():
            if estimate is not None:
                weights = self.weights["additive" if name == "dark_variance" else name]
                whole = weights @ self.variances.values
                share = float(weights @ slow / whole) if whole else 0.0
                splits[name] = TimeSplit(slow=estimate.value * share, white=estimate.value * (1 - share))
        return splits

    def repeatability(self) -> dict[str, RunSpread]:
        """Each run's own estimates. The covariance is linear in the variances, so one scoring step gives them."""
        fit, behaviour = self.analysis.fit, self.analysis.behaviour
        runs = np.array([burst.run for burst in fit.cells.bursts])
        if not runs.any():
            return {}
        widening = np.sqrt(behaviour.inflation) / behaviour.kept
        pooled = fit.covariance @ fit.score
        values, covariances = [], []
        for run in np.unique(runs):
            matrix, scale = normalized(fit.informations[runs == run].sum(axis=0))
            covariance = np.linalg.inv(matrix) / np.outer(scale, scale)
            step = covariance @ fit.scores[runs == run].sum(axis=0) - pooled
            values.append(self.variances.values + step / behaviour.kept)
            covariances.append(covariance * np.outer(widening, widening))
        spreads = {}
        for name, weights in self.weights.items():
            if self.named[name] is not None and weights.any():
                own = np.array([self.value(name, variances) for variances in values])
                errors = np.sqrt(np.maximum(np.array(covariances) @ weights @ weights, 0.0))
                between, within = float(own.std(ddof=1)), float(np.sqrt(np.mean(errors**2)))
                spreads[name] = RunSpread(values=own, errors=errors, between=between, within=within)
        return spreads


def _skewed(value: float, error: float, dof: float, units: str) -> Estimate:
    """The 95% interval of a variance whose error has the shape of a χ² distribution."""
    from scipy.special import chdtri

    below, above = (dof / chdtri(dof, [0.025, 0.975]) - 1) * error / np.sqrt(2 / dof)
    return Estimate(float(value), float(max(value + below, 0.0)), float(value + above), units)
