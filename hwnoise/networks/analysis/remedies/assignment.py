"""Which channel carries what, and over which part of the span."""

from dataclasses import dataclass

import numpy as np

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.networks.analysis.remedies.remedy import Remedy
from hwnoise.networks.layers.base import Analog, Shape
from hwnoise.networks.layers.wiring import Wiring
from hwnoise.networks.sites.analog_step import AnalogStep

_CLIPPED_SHARES = (0.0, 0.001, 0.003, 0.01, 0.03, 0.1)
_MOST_STRETCH = 8.0  # a neuron that the samples hardly stir may yet answer to others


@dataclass(frozen=True)
class Assignment:
    """Channel `slots[k]` carries `gains[k]` · neuron `sources[k]` + its level. All others rest at their levels."""

    neurons: int
    slots: IntArray
    sources: IntArray
    gains: FloatArray
    levels: FloatArray
    ghosts: IntArray
    references: IntArray

    def spread(self) -> Wiring:
        parts = (self.sources, self.slots, self.gains, self.levels)
        return Wiring(self.neurons, self.levels.shape, *(tuple(part.tolist()) for part in parts))

    def gather(self, shape: Shape) -> Wiring:
        """Back to the neurons, as the mean of their copies."""
        weights = self.neurons / (len(self.slots) * self.gains)
        levels = -np.bincount(self.sources, weights * self.levels[self.slots])
        parts = (self.slots, self.sources, weights, levels)
        return Wiring(len(self.levels), shape, *(tuple(part.tolist()) for part in parts))


def lay_out(remedy: Remedy, step: AnalogStep, activations: FloatArray) -> Assignment:
    """For the clean activations (sample, neuron) of the layer that `step` places."""
    neurons, span = activations.shape[1], step.placement.range
    # Without a span, no channel may go beyond what the layer covers already: any gain would be free.
    low, high = span or (float(activations.min(initial=0.0)), float(activations.max(initial=0.0)))
    dark, bright = (low, high) if span else (0.0, max(low, high, key=abs))
    slots, ghosts, references = _slots(remedy, neurons, step.noise.width, _usable(remedy, step, activations))

    # Copies lie far apart, where they share least noise; but the two of an inverted pair must share all they can.
    index, together = np.arange(len(slots)), 2 if remedy.inverted else 1
    sources, upside_down = index // together % neurons, index % together == 1
    bottoms, tops = np.full(neurons, low), np.full(neurons, high if high > low else low + 1)
    if remedy.stretch:
        bottoms, tops = _stretched(step, activations, remedy.copies * remedy.shots)
    gains = np.where(upside_down, -1.0, 1.0) * ((high - low or 1.0) / (tops - bottoms))[sources]
    levels = np.full(max(part.max(initial=0) for part in (slots, ghosts, references)) + 1, dark)
    levels[references] = bright
    levels[slots] = np.where(upside_down, high, low) - gains * bottoms[sources]
    return Assignment(neurons, slots, sources, gains, levels, ghosts, references)


def _slots(remedy: Remedy, neurons: int, width: int | None, usable: IntArray) -> list[IntArray]:
    """The channels of the copies, of the ghosts and of the references, counted through all tiles."""
    room, extras, copies = remedy.room(neurons, width), remedy.ghosts + remedy.references, neurons * remedy.copies
    found: list[list[IntArray]] = [[], [], []]
    for tile in range(remedy.needs(neurons, width)[1]):
        count = min(room, copies - tile * room) + extras
        used = np.arange(count) if width is None else tile * width + usable[:count]
        # Evenly spaced, so that they see what their tile shares and not what one corner of it does.
        spaced = (2 * np.arange(extras) + 1) * count // max(2 * extras, 1)
        bright = (2 * np.arange(remedy.references) + 1) * extras // max(2 * remedy.references, 1)
        parts = np.delete(used, spaced), used[np.delete(spaced, bright)], used[spaced[bright]]
        for kind, part in zip(found, parts, strict=True):
            kind.append(part)
    return [np.concatenate(kind) for kind in found]


def _usable(remedy: Remedy, step: AnalogStep, activations: FloatArray) -> IntArray:
    if not remedy.avoid:
        return np.arange(step.placement.channels)
    errors = channel_errors(step.noise, step.placement.range, activations)
    return np.sort(np.argsort(errors, kind="stable")[: -remedy.avoid])


def channel_errors(noise: NoiseModel, span: tuple[float, float] | None, activations: FloatArray) -> FloatArray:
    """Each channel's mean squared error on values like these. A dead channel errs by the values themselves."""
    if noise.width is None:
        raise InputError("the noise model has no channel count, so it has no worst channels to avoid")
    probe = AnalogStep(Analog(range=span), noise.width, noise, rng=0)
    values = np.quantile(activations, np.linspace(0, 1, 17))[:, None] + np.zeros(noise.width)
    return np.asarray(np.mean(probe.moments.deviation(values) ** 2 + (probe.driven(values)[0] - values) ** 2, axis=0))


def _stretched(step: AnalogStep, activations: FloatArray, readings: int) -> tuple[FloatArray, FloatArray]:
    """The two activations of each neuron that go to the span's ends, for the least noise plus clipping."""
    if step.placement.range is None:
        raise InputError("the noise model has no span, so there is none to stretch the neurons over")
    full = float(np.ptp(step.placement.range))
    # Stretching does nothing against noise that is proportional to the signal.
    own = [term for term in step.moments.terms if not term.shared and term.power != 2]
    middle = np.full((1, activations.shape[1]), np.mean(step.placement.range))
    variance = np.mean(step.moments.variance(middle, own) + step.adc_step**2 / 12) / readings
    ordered, last = np.sort(activations, axis=0), len(activations) - 1
    best, ends = np.full(activations.shape[1], np.inf), np.empty((2, activations.shape[1]))
    for cut in {round(share * last) for share in _CLIPPED_SHARES}:
        bottom = ordered[cut]
        top = np.maximum(ordered[last - cut], bottom + full / _MOST_STRETCH)
        clipped = np.sum((ordered[:cut] - bottom) ** 2, axis=0)
        clipped += np.sum(np.maximum(ordered[last - cut :] - top, 0.0) ** 2, axis=0)
        error = clipped / len(ordered) + variance * ((top - bottom) / full) ** 2
        ends = np.where(error < best, [bottom, top], ends)
        best = np.minimum(error, best)
    return ends[0], ends[1]
