"""From noisy channels back to what the next layer needs."""

from typing import NamedTuple

import numpy as np

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.noise.model import NoiseModel
from hwnoise.networks.analysis.remedies.assignment import Assignment
from hwnoise.networks.layers.base import Dense, Layer
from hwnoise.networks.layers.wiring import DivideByGain, SubtractOffset
from hwnoise.networks.sites.analog_step import AnalogStep

MAX_SOLVED = 4096
"""The most channels for which a readout is solved."""


class Corrections(NamedTuple):
    layers: list[Layer]
    left: NoiseModel
    """The noise that they leave."""


def corrections(layout: Assignment, step: AnalogStep) -> Corrections:
    """Ghosts and references are noisy too, so each estimate is shrunk to where it leaves the least variance."""
    placement, noise = step.placement, step.noise
    # With a span for each channel, the shared noise differs a little among them: the typical one is taken out.
    scale, shift = float(np.median(np.abs(placement.scale))), float(np.median(placement.shift))
    offset, gain = 2 * noise.additive_correlated / scale**2, 2 * noise.multiplicative_correlated
    levels = layout.levels[None]
    own = np.maximum(
        step.moments.deviation(levels)[0] ** 2 - offset - gain * (layout.levels + placement.shift) ** 2, 0.0
    )
    own += step.adc_step**2 / 12 / placement.shots + (step.driven(levels)[0][0] - layout.levels) ** 2

    def weights(channels: IntArray, reach: float, variance: float, others: float) -> FloatArray:
        """For a shared noise of this variance that moves the channels by `reach`, beside other shared noise."""
        precisions = np.zeros(placement.neurons)
        precisions[channels] = 1 / (own[channels] + 1e-12 * variance * reach**2 + 1e-150)
        totals = np.bincount(placement.tile_of, precisions)[placement.tile_of]
        return np.asarray(precisions * reach * variance / (1 + totals * (variance * reach**2 + others)))

    layers: list[Layer] = []
    offset_left = gain_left = 1.0
    if len(layout.ghosts):
        found = weights(layout.ghosts, 1.0, offset, 0.0)
        layers.append(SubtractOffset(placement.channels, tuple(found.tolist()), float(layout.levels[layout.ghosts[0]])))
        offset_left = max(1 - found.sum() / placement.tiles, 0.0)
    if len(layout.references):
        level = float(layout.levels[layout.references[0]])
        found = weights(layout.references, level + shift, gain, offset * offset_left)
        layers.append(DivideByGain(placement.channels, tuple(found.tolist()), level, -shift))
        gain_left = max(1 - (level + shift) * found.sum() / placement.tiles, 0.0)
    left = noise.replace(
        additive_correlated=offset_left * noise.additive_correlated,
        multiplicative_correlated=gain_left * noise.multiplicative_correlated,
    )
    return Corrections(layers, left)


def solved_readout(
    layout: Assignment, step: AnalogStep, activations: FloatArray, readout: Dense, *, corrected: bool
) -> Dense:
    """The linear map from the noisy channels that comes nearest to `readout` of the clean activations, in mean square.

    W = (S + R)⁻¹ C, with S the covariance of the channels' signals, R of their noise, and C of signals and targets.
    `corrected` says that the ghosts and references have been used up.
    """
    from scipy.linalg import cho_factor, cho_solve

    spread = layout.spread()
    signals, targets = step.driven(spread.forward(activations))[0], readout.forward(activations)
    system, centre = step.covariance(signals), signals.mean(axis=0)
    signals = signals - centre

    # Directions that few samples miss are not empty. So S is shrunk toward independent neurons, as if the samples had
    # been joined by one of those for each neuron; that pulls the solution toward the readout as it was.
    shrinkage = layout.neurons / (layout.neurons + len(activations))
    variances = activations.var(axis=0)
    variances = shrinkage * (variances + 0.01 * (variances.mean() or np.mean(activations**2) or 1.0))
    ends = np.array(step.placement.range or (0.0, 1.0))[:, None] + np.zeros(len(centre))
    alive = np.ptp(step.driven(ends)[0], axis=0) / np.ptp(ends, axis=0) > 0.5
    loadings = spread.matrix.multiply(alive[:, None]).multiply(np.sqrt(variances)).tocsr()
    system += (loadings @ loadings.T).toarray() + (1 - shrinkage) / len(signals) * (signals.T @ signals)
    wanted = loadings @ (np.sqrt(variances)[:, None] * readout.w) + (1 - shrinkage) / len(signals) * (
        signals.T @ targets
    )

    used = np.sort(layout.slots) if corrected else np.arange(len(centre))
    system = system[np.ix_(used, used)] if corrected else system
    system.flat[:: len(system) + 1] += 1e-12 * np.trace(system) + 1e-300  # copies without noise make it singular
    weights = np.zeros_like(wanted)
    weights[used] = cho_solve(cho_factor(system.T, overwrite_a=True), wanted[used])
    return Dense(weights, targets.mean(axis=0) - centre @ weights)
