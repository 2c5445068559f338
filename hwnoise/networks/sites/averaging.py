"""The noise that is left in the mean of consecutive readings."""

from hwnoise.core.noise.drift import Drift
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.terms import OwnGain, SharedGain


def averaged(noise: NoiseModel, shots: int) -> NoiseModel:
    """The model of one tile's mean over `shots` readings. Its drift is counted in tiles, and no longer in readings."""
    period = noise.settling_readings + shots
    if period == 1:
        return noise
    drifts = {term: term.drift or Drift() for term in noise.terms}
    left = {term.name: 1.0 if term.held else drift.left_in_mean(shots) for term, drift in drifts.items()}
    own, shared = (next((term for term in drifts if isinstance(term, kind)), None) for kind in (OwnGain, SharedGain))
    if own and shared:  # their product is a noise of its own
        gain, product = 2 * shared.intensity, drifts[own].left_in_mean(shots, drifts[shared])
        left[own.name] = (left[own.name] + gain * product) / (1 + gain * left[shared.name])
    slow = {term.name: drift.of_means(shots, period) for term, drift in drifts.items() if not term.white}
    return noise.scaled(left, slow).replace(settle_readings=None)
