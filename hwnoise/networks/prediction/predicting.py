"""`predict`: a closed form where there is one, moments where they hold, and sampling where neither will do."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Calibration, noise_of
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.networks.network import Network, network_of
from hwnoise.networks.outputs import Distribution, Outputs, Reruns, Votes
from hwnoise.networks.prediction.moments import OutOfReachError
from hwnoise.networks.prediction.propagation import Conditional, Propagation, propagation
from hwnoise.networks.scenario import Scenario
from hwnoise.networks.simulation.simulating import RERUN_SHOTS, sample, sampled_reruns
from hwnoise.networks.sites.placement import placed

_KEY = 0x9E3779B9  # a prediction is the same at each call
_ACCURACY_SHOTS = 1 << 19  # over all samples: the standard error is then 0.07 points at most
_FEW_REPEATS, _MANY_REPEATS = 256, 1 << 15  # they give each sample's variance to 9%, and to 0.8%
_PILOT_SAMPLES = 32
_TOLERANCE, _ACCURACY_TOLERANCE = 0.02, 0.003
_MANY_SUMMANDS = 42  # as from 128 equally noisy pools with Gaussian weights


def predict(net: Network, x: ArrayLike, noise: NoiseModel | Calibration, *, fallback: bool = True) -> Outputs:
    """The mean, variance and accuracy of the noisy network's outputs. The result's `method` says how they were found.

    An approximation whose error is not known to be small is first checked against sampling, on a few samples. If it
    misses by over 2%, all samples are simulated. `fallback=False` returns the approximation, however poor it is.
    """
    return predicted(scenario_of(net, x, noise), noise, _ACCURACY_SHOTS, fallback=fallback)


def scenario_of(net: Network, x: ArrayLike, noise: NoiseModel | Calibration) -> Scenario:
    """Checked, placed, in float64, and with the same random numbers at each call."""
    inputs, model = network_of(net).checked_inputs(x), noise_of(noise)
    return Scenario(placed(net, inputs, model).astype(np.float64), inputs, model, _KEY)


def predicted(scenario: Scenario, noise: NoiseModel | Calibration, shots: int, *, fallback: bool = True) -> Outputs:
    """Whatever must be sampled takes about `shots` draws over all samples."""
    model = scenario.noise
    clips = scenario.detector_acts()
    try:
        way = propagation(scenario, clips=clips)
    except OutOfReachError as error:
        if fallback:
            return _sampled(scenario, noise, shots)
        raise InputError(f"moments cannot be carried through this network, since {error}: allow fallback") from None
    pilot = _Pilot(scenario, clips, shots)
    if fallback and not way.trusted and not pilot.confirms_moments():
        return _sampled(scenario, noise, shots)

    @functools.cache
    def sums_are_gaussian() -> bool:
        if not (isinstance(way, Conditional) and way.shallow):
            return False
        return not fallback or (way.trusted and way.summands() >= _MANY_SUMMANDS) or pilot.confirms_votes()

    def votes(model: NoiseModel, draws: int, *, aligned: bool) -> Votes:
        other = scenario.under(model)
        if sums_are_gaussian() and isinstance(other_way := propagation(other, clips=clips), Conditional):
            return other_way.votes(draws)
        return sample(other, scenario.repeats_for(draws), aligned=aligned, in_output_space=True).votes()

    def variance(model: NoiseModel) -> FloatArray:
        try:
            return propagation(scenario.under(model), clips=clips).moments()[1]
        except OutOfReachError:
            return _sampled(scenario.under(model), model, shots).variance

    mean, spread, clipped = way.moments()
    if clips or (len(scenario.steps) > 1 and (model.span or model.clip)):
        clipped = sample(scenario, scenario.repeats_for(RERUN_SHOTS)).clipped
    own_votes = functools.cache(lambda: votes(model, shots, aligned=False))
    distribution = Distribution(mean, spread, own_votes, "exact" if way.exact else "moments", clipped)
    return Outputs(distribution, noise, Reruns(variance, lambda other: votes(other, RERUN_SHOTS, aligned=True)))


def _sampled(scenario: Scenario, noise: NoiseModel | Calibration, shots: int) -> Outputs:
    for_variance = min(max(scenario.repeats_for(4 * shots), _FEW_REPEATS * shots // _ACCURACY_SHOTS), _MANY_REPEATS)
    repeats = max(scenario.repeats_for(shots), for_variance)
    return Outputs(sample(scenario, repeats), noise, sampled_reruns(scenario, repeats))


class _Pilot:
    """Compares an approximation with sampling, on a few of the samples."""

    def __init__(self, scenario: Scenario, clips: bool, shots: int) -> None:
        self._whole, self._clips, self._shots = scenario, clips, shots

    @functools.cached_property
    def _way(self) -> Propagation:
        return propagation(self._whole.thinned(_PILOT_SAMPLES), clips=self._clips)

    @functools.cached_property
    def _truth(self) -> Distribution:
        return sample(self._way.scenario, self._shots_each)

    @property
    def _shots_each(self) -> int:
        return self._way.scenario.repeats_for(self._shots // 2)

    def confirms_moments(self) -> bool:
        """Whether the rms errors of the variance, and of the mean in deviations, are within the tolerance."""
        mean, variance, _ = self._way.moments()
        truth = self._truth.known_variance()
        # An output that hardly varies would be judged by its rounding and its rarest events.
        scale = np.maximum(truth, variance) + 1e-3 * truth.mean() + (1e-12 * mean) ** 2 + 1e-300
        variance_error = np.mean(((variance - truth) / scale) ** 2) - 2 / self._shots_each
        mean_error = np.mean((mean - self._truth.mean) ** 2 / scale) - 1 / self._shots_each
        return bool(max(variance_error, mean_error) < _TOLERANCE**2)

    def confirms_votes(self) -> bool:
        assert isinstance(self._way, Conditional)
        truth = self._truth.votes().shares
        errors = self._way.votes(self._shots).shares - truth
        return bool(abs(np.take_along_axis(errors, truth.argmax(axis=1)[:, None], 1).mean()) < _ACCURACY_TOLERANCE)
