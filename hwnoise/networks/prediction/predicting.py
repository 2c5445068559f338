"""`predict`: a closed form where there is one, and else moments or sampling, whichever costs less."""

import functools
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.core.estimate import Z_95
from hwnoise.core.noise.model import NoiseModel
from hwnoise.networks.modules import for_modules, is_module
from hwnoise.networks.network import Network, network_of
from hwnoise.networks.outputs import Distribution, Outputs, Reruns, Votes, checked_error
from hwnoise.networks.prediction.moments import OutOfReachError
from hwnoise.networks.prediction.propagation import Propagation, propagation
from hwnoise.networks.products.predicting import ProductPrediction
from hwnoise.networks.products.scenario import product_scenario_of, takes_products
from hwnoise.networks.scenario import Scenario, scenario_of
from hwnoise.networks.simulation.simulating import Sampling, affordable_shots, sampled_reruns
from hwnoise.networks.simulation.tally import Tally
from hwnoise.networks.sites.selection import Noise, Picks

_FINE_ERROR, _COARSE_ERROR = 0.0007, 0.0015  # of the accuracy
_COSTLY_NS = 2000.0  # for one shot: from there, the fine error could take over a second
_VARIANCE_SHOTS, _VARIANCE_S = 1 << 21, 1.0
_FEW_REPEATS, _MANY_REPEATS = 256, 1 << 15  # they give each sample's variance to 9%, and to 0.8%
_CLIPPING_SHOTS, _QUICK_S = 1 << 16, 0.05
_PILOT_SAMPLES, _PILOT_SHOTS = 32, 1 << 18
_SCOUTED_SAMPLES = 400
_TOLERANCE = 0.02


def predict(
    net: "Network | Any",
    x: "ArrayLike | Any",
    noise: Noise | None = None,
    *,
    analog: Picks = None,
    age_s: float | None = None,
    ranges: str | None = None,
    metric: Callable[..., Any] | None = None,
    standard_error: float | None = None,
    fallback: bool = True,
    progress: bool | None = None,
) -> Outputs:
    """The mean, variance and accuracy of the noisy network's outputs. Each is worked out when it is first asked for.

    The result's `method` says how mean and variance were found. An approximation whose error is not known to be small
    is first checked against sampling, on a few samples. If it misses by over 2%, or would cost more than sampling, all
    samples are simulated.

    Parameters
    ----------
    net, x
        A `Network` or a PyTorch module, and its samples along the first axis.
    noise
        A `NoiseModel`, a `MatrixModel` or a calibration; or a dictionary of them, by site.
    analog
        The sites, by name, glob, class or index. By default a `NoiseModel` acts at each `Analog` and `Physical`
        layer, and a `MatrixModel` at each `Dense` and `Conv2d`.
    age_s
        The time since the weights were written, in place of the `MatrixModel`'s own.
    ranges
        "least_error", the default, or "min_max"; for products and PyTorch modules also "per_sample".
    metric
        For a PyTorch module, what its outputs are scored by.
    standard_error
        The accuracy is sampled until it is this precise: by default 0.0007, or 0.0015 on a costly network.
    fallback
        False returns the approximation, however poor or slow it is.
    progress
        Whether to show a bar. By default long jobs do.

    Examples
    --------
    >>> import hwnoise as hn
    >>> hn.predict(hn.Network([hn.Dense([[2.0]])]), [[3.0]], hn.MatrixModel(read_sd=0.1)).variance.round(2)
    array([[0.36]])
    """
    if is_module(net):
        options = {"analog": analog, "age_s": age_s, "ranges": ranges, "metric": metric}
        return for_modules().predict(net, x, noise, standard_error=standard_error, progress=progress, **options)  # type: ignore[no-any-return]
    if takes_products(noise, analog, metric, age_s=age_s):
        own = network_of(net).checked_inputs(x).copy()
        products = product_scenario_of(net, own, noise, analog, ranges=ranges, age_s=age_s)
        return ProductPrediction(products, standard_error, fallback=fallback, progress=progress)
    scenario = scenario_of(net, x, noise, analog, ranges=ranges)
    job = scenario.shortened() if fallback else scenario
    # The work is done later, and must not see what the caller does to x meanwhile.
    job = job.on(job.inputs.copy()) if np.may_share_memory(job.inputs, scenario.inputs) else job
    return Prediction(job, standard_error, fallback=fallback, progress=progress)


class Prediction(Outputs):
    def __init__(
        self, scenario: Scenario, standard_error: float | None, *, fallback: bool = True, progress: bool | None = None
    ) -> None:
        self._scenario, self._fallback, self._progress = scenario, fallback, progress
        self._error = checked_error(standard_error)
        reruns = functools.cache(lambda: sampled_reruns(scenario, self._votes.shots))
        super().__init__(
            None,
            scenario.selection,
            Reruns(self._variance_under, lambda models: reruns().votes(models), scenario.readings),
        )
        if not fallback:
            _ = self._way

    @functools.cached_property
    def _votes(self) -> Votes:
        """A first round shows how many samples are in doubt, and so how many shots any set of labels needs."""
        scenario = self._scenario
        costly = Sampling(scenario, scenario.repeats_for(0.25 / _FINE_ERROR**2)).shot_ns > _COSTLY_NS
        error = self._error or (_COARSE_ERROR if costly else _FINE_ERROR)

        def shots_needed(votes: Votes) -> float:
            worst = votes.standard_error(votes.shares.max(axis=1).clip(0.5))
            return votes.shots * len(votes.shares) * (worst / error) ** 2

        shots = 3 / (Z_95 * error)  # the rule of three: no error in n shots bounds their rate by 3 / n
        if len(scenario.inputs) > 4 * _SCOUTED_SAMPLES:  # then each further round would be costly in itself
            shots = max(shots, 1.2 * shots_needed(Sampling(scenario.thinned(_SCOUTED_SAMPLES), 8).run().votes()))
        tally = Tally(len(scenario.inputs), scenario.sizes[-1])
        while True:
            repeats = max(1, scenario.repeats_for(shots) - tally.repeats)
            votes = Sampling(scenario, repeats).run(tally, progress=self._progress).votes()
            if (needed := shots_needed(votes)) <= votes.shots * len(scenario.inputs):
                return votes
            shots = 1.03 * needed

    @functools.cached_property
    def _repeats(self) -> int:
        """For a variance that must be sampled."""
        scenario, samples = self._scenario, len(self._scenario.inputs)
        wanted = min(max(_VARIANCE_SHOTS, _FEW_REPEATS * samples), _MANY_REPEATS * samples)
        return max(8, scenario.repeats_for(affordable_shots(scenario, wanted, _VARIANCE_S)))

    @functools.cached_property
    def _way(self) -> Propagation | None:
        """None where the mean and the variance are sampled."""
        scenario = self._scenario
        try:
            way = propagation(scenario, clips=scenario.detector_acts)
        except OutOfReachError as error:
            if self._fallback:
                return None
            raise InputError(f"moments cannot be carried through this network, since {error}: allow fallback") from None
        if way.closed_form or not self._fallback:
            return way
        sampling, samples = Sampling(scenario, max(self._repeats, _FEW_REPEATS * way.trusted)), len(scenario.inputs)
        moments_s = 1e-9 * (samples * way.sample_ns + (0 if way.trusted else _PILOT_SHOTS * sampling.shot_ns))
        quicker = moments_s < max(sampling.seconds, _VARIANCE_S)
        return way if quicker and (way.trusted or _confirmed(scenario)) else None

    @functools.cached_property
    def _distribution(self) -> Distribution:
        scenario, way = self._scenario, self._way
        if way is None:
            return Sampling(scenario, self._repeats).run(progress=self._progress)
        mean, variance, clipped = way.moments()
        later = [step for index, step in scenario.steps.items() if index > scenario.first]
        if scenario.detector_acts or any(step.placement.range or not step.is_linear for step in later):
            shots = affordable_shots(scenario, _CLIPPING_SHOTS, _QUICK_S)
            clipped = Sampling(scenario, scenario.repeats_for(shots)).run().clipped
        return Distribution(mean, variance, lambda: self._votes, "exact" if way.exact else "moments", clipped)

    def _variance_under(self, models: Mapping[str, NoiseModel]) -> FloatArray:
        other = self._scenario.under(models)
        if self._way is not None:
            with suppress(OutOfReachError):
                return propagation(other, clips=self._scenario.detector_acts).moments()[1]
        return Sampling(other, self._repeats, aligned=True).run().known_variance()


def _confirmed(whole: Scenario) -> bool:
    """Whether, on a few samples, the rms errors of the variance and of the mean in deviations are within tolerance."""
    scenario = whole.thinned(_PILOT_SAMPLES)
    mean, variance, _ = propagation(scenario, clips=whole.detector_acts).moments()
    sampled = Sampling(scenario, scenario.repeats_for(_PILOT_SHOTS)).run()
    truth = sampled.known_variance()
    # An output that hardly varies would be judged by its rounding and its rarest events.
    scale = np.maximum(truth, variance) + 1e-3 * truth.mean() + (1e-12 * mean) ** 2 + 1e-300
    variance_error = np.mean(((variance - truth) / scale) ** 2) - 2 / sampled.repeats
    mean_error = np.mean((mean - sampled.mean) ** 2 / scale) - 1 / sampled.repeats
    return bool(max(variance_error, mean_error) < _TOLERANCE**2)
