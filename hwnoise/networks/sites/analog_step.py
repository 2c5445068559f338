"""One analog layer under a noise model: the only place where the model is turned into units of activations."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hwnoise.core.arrays import FloatArray, Seed
from hwnoise.core.blocks import cut
from hwnoise.core.calibration import Hardware, noise_of
from hwnoise.core.noise.response import Linear
from hwnoise.core.noise.signal_path import INVERTIBLE, AddDark, ClipToRails, Digitize
from hwnoise.emulator.sampling.kernels import clip_and_round
from hwnoise.emulator.sampling.sampler import Sampler
from hwnoise.emulator.sampling.streams import Schedule
from hwnoise.networks.layers.base import Analog
from hwnoise.networks.layers.physical import Physical
from hwnoise.networks.sites.averaging import averaged
from hwnoise.networks.sites.noise_moments import NoiseMoments
from hwnoise.networks.sites.placement import Placement

_DRAW_NS, _TERM_NS, _CURVE_NS = (
    1.5,
    4.0,
    15.0,
)  # for each value: the kernel, a further term, a pass through the response
_CORNERS = 32


class Passed(NamedTuple):
    outputs: FloatArray
    slopes: FloatArray | None
    """d outputs / d activations with the draws held fixed. It is 0 where clipped, and passes through quantization."""
    clipped: int
    """How many values met an end of the span or of the detector's range."""


class AnalogStep:
    """Passes activations through `neurons` physical neurons: placement, tiles, noise and readout.

    A row's noise depends on the seed and on the row's shot number alone: drift acts among one row's tiles and averaged
    readings, but not from row to row. With `endless` it does, and rows must then come in order. Steps that are built
    with equal seeds draw the same Gaussians, whatever their D.
    """

    def __init__(
        self, layer: Analog, neurons: int, noise: Hardware, *, rng: Seed = None, endless: bool = False
    ) -> None:
        each = noise_of(noise)
        self.physical = layer.on(each) if isinstance(layer, Physical) else None
        """The layer, if the device's response is its activation."""
        self.placement = placement = Placement.of(self.physical or layer, neurons, each)
        self.noise, self._path = averaged(each, placement.shots), each.path
        """Of the mean of a tile's readings."""
        self.is_linear = all(type(step) is AddDark for step in self._path.to_reading)
        """Whether the detector neither clips nor rounds."""
        on_drive = any(term.on_drive for term in each.terms)
        # A curve acts on each reading before the mean is taken, and only a Gaussian's mean is again of its own kind.
        singly = on_drive or not self.is_linear or not all(term.gaussian for term in each.terms)
        self._readings = placement.shots if singly else 1
        model = each if singly else self.noise
        schedule = Schedule(placement.tiles, self._readings, model.settling_readings, endless)
        self._channels = placement.channels if on_drive else min(placement.channels, neurons)
        self.sampler = Sampler(
            model, self._channels, schedule, neurons=neurons, unit=placement.scale, shift=placement.shift, rng=rng
        )
        self.key, self.moments = self.sampler.key, NoiseMoments(self.noise, placement, self._channels)
        self.values_per_shot = placement.tiles * self._channels * self._readings * (4 if on_drive else 1)
        self._limits: dict[tuple[bool, object], FloatArray] = {}

    @property
    def cost_ns(self) -> float:
        """Roughly what one shot takes on one core. Methods are chosen by it, so that no timing changes a result."""
        sampler, placement = self.sampler, self.placement
        each = _DRAW_NS * (1 + 2 / self._channels) + _TERM_NS * len(sampler.others)
        each += _CURVE_NS * (
            2 * bool(sampler.on_drive) + bool(self.physical or (placement.range and self.reach is None))
        )
        return each * placement.tiles * self._channels * self._readings

    # What the device does without noise.

    @functools.cached_property
    def readable(self) -> FloatArray | None:
        """The lowest and the highest activation (2, neuron) that the detector can return, if it clips."""
        if self.noise.clip is None:
            return None
        return self._by_neuron(self._path.signal_for(np.array(self.noise.clip)[:, None]))

    @functools.cached_property
    def adc_step(self) -> FloatArray:
        """For each neuron, in units of activations; or 0."""
        step = next((step.step for step in self._path.to_reading if type(step) is Digitize), 0.0)
        return np.full(self.placement.neurons, step / np.abs(self.placement.scale))

    def _by_neuron(self, ends: FloatArray) -> FloatArray:
        """Signals (2, 1 or channel) as rising activations (2, neuron)."""
        placement = self.placement
        found = np.broadcast_to(ends, (2, placement.channels))[:, placement.channel_of] / placement.scale
        return np.asarray([np.minimum(*found), np.maximum(*found)] - np.asarray(placement.shift))

    @functools.cached_property
    def reach(self) -> FloatArray | None:
        """Each neuron's extreme activations (2, neuron). None if more than such ends keeps the device from a value."""
        noise, placement = self.noise, self.placement
        if not all(type(step) in INVERTIBLE for step in self._path.to_signal):
            return None
        assert placement.range is not None
        whole_range = np.outer(placement.range, np.ones(placement.neurons))
        if len(self._path.to_signal) == 1 and isinstance(noise.response, Linear):
            return whole_range  # with no response, the span is all that is known
        if not self._path.mixes:
            return np.clip(self._by_neuron(noise.extreme_signals(placement.channels)), *placement.range)
        # A value is hardest to reach where the other channels are all at an end of their span.
        count, (near, far) = placement.channels, noise.span_ends()
        corners = np.random.default_rng(0).random((_CORNERS, count)) < 0.5
        corners = np.vstack([corners, np.eye(min(count, _CORNERS) + 1, count, dtype=bool), np.zeros(count, bool)])
        signals = np.where(np.vstack([corners, ~corners]), far, near)
        misses = np.abs(self._path.signal(self._path.drive_for(signals)) - signals)
        return whole_range if np.all(misses <= 1e-5 * np.abs(far - near)) else None

    def _clip(self, values: FloatArray, slopes: FloatArray | None, *, detector: bool) -> int:
        """To the detector's range and steps, or else to what the drives can reach."""
        if (key := (detector, values.dtype)) not in self._limits:
            ends = self.readable if detector else self.reach
            self._limits[key] = np.vstack([np.asarray(ends), detector * self.adc_step], dtype=values.dtype)
        low, high = (0, 0) if detector else self.placement.range or (0, 0)
        slack = values.dtype.type(1e-5 * (high - low))  # what rounding alone can put beyond the range
        return clip_and_round(values, self._limits[key], slack, values[:0] if slopes is None else slopes)

    def driven(self, activations: FloatArray, slopes: FloatArray | None = None) -> tuple[FloatArray, int]:
        """What the device puts out without noise when asked for these (row, neuron), and how many it falls short of.

        Besides the range, a dead channel or a bright neighbour's crosstalk can put a value out of reach.
        """
        if self.physical:
            low, high = self.physical.range or (0.0, 1.0)
            if slopes is not None:
                slopes *= self.physical.slopes(activations)
            slack = 1e-5 * (high - low)
            beyond = np.count_nonzero((activations < low - slack) | (activations > high + slack))
            return self.physical.forward(activations), int(beyond)
        if (ends := self.placement.range) is None:
            return activations, 0
        if self.reach is not None:
            held = activations.copy()
            return held, self._clip(held, slopes, detector=False)
        held = np.clip(activations, *ends)
        if slopes is not None:
            slopes *= held == activations
        reached = self._on_whole_tiles(held, lambda signal: self._path.signal(self._path.drive_for(signal)))
        rounding = max(1e-3, 3 / (self.noise.drive_levels or np.inf)) * np.ptp(ends)
        return reached, int(np.count_nonzero((np.abs(reached - held) > rounding) | (held != activations)))

    def intended(self, activations: FloatArray) -> FloatArray:
        """What a flawless device would put out for these."""
        return self.physical.forward(activations) if self.physical else activations

    def shows_in_float32(self, activations: FloatArray, deviation: FloatArray) -> bool:
        """Whether noise of this size is well above the rounding of these (row, neuron), and within float32's range."""
        scale, dark = np.abs(self.placement.scale), 0.0 if self.noise.dark_offset is None else self.noise.dark_offset
        largest = np.abs(activations).max() + np.max(np.abs(self.placement.shift) + np.abs(dark).max() / scale)
        in_range = np.min(scale) > 1e-15 and np.max(scale) < 1e15
        return bool(in_range and max(1e-4 * largest, 1e-12) < deviation.max() < 1e12)

    def may_clip(self, activations: FloatArray) -> bool:
        """Whether noise can take any of these (row, neuron) to an end of the detector's range."""
        if self.readable is None:
            return False
        reach = 6 * np.sqrt(self.placement.shots) * self.moments.deviation(activations, tails=True)
        return bool(np.any((activations - reach < self.readable[0]) | (activations + reach > self.readable[1])))

    def detector_acts(self, activations: FloatArray) -> bool:
        """Whether the detector changes any of these (row, neuron) by more than its dark level."""
        only_clips = all(type(step) in (AddDark, ClipToRails) for step in self._path.to_reading)
        bounded = all(term.gaussian or term.on_drive for term in self.noise.terms)
        return not self.is_linear and (not (only_clips and bounded) or self.may_clip(activations))

    def covariance(self, activations: FloatArray) -> FloatArray:
        """Of the noise and the rounding (neuron, neuron), as the mean over activations (row, neuron)."""
        total = self.moments.covariance(activations)
        total.flat[:: len(total) + 1] += self.adc_step**2 / 12 / self.placement.shots
        return total

    # Sampling.

    def forward(self, activations: FloatArray, first_shot: int, *, repeats: int = 1, slopes: bool = False) -> Passed:
        """`repeats` noisy rows for each row of `activations` (row, ...), which take the shots from `first_shot` on."""
        wanted = activations.reshape(len(activations), -1)
        inside = np.ones(wanted.shape, wanted.dtype) if slopes and (self.placement.range or self.physical) else None
        driven, beyond = self.driven(wanted, inside)
        outputs, gradient, clipped = self.read(driven, first_shot, repeats, slopes=slopes)
        shape = (len(outputs), *activations.shape[1:])
        if gradient is not None:
            if (beyond or self.physical) and inside is not None:
                gradient *= np.repeat(inside, repeats, 0)
            gradient = gradient.reshape(shape)
        return Passed(outputs.reshape(shape), gradient, clipped + beyond * repeats)

    def read(self, driven: FloatArray, first_shot: int, repeats: int, *, slopes: bool = False) -> Passed:
        """`forward` for rows that `driven` gave."""
        readings, neurons = self._readings, driven.shape[1]
        first_shot, repeats, clipped = first_shot * readings, repeats * readings, 0
        gradient = np.empty((len(driven) * repeats, neurons), driven.dtype) if slopes else None
        if self.sampler.on_drive:
            driven, repeats = self._through_drives(driven, first_shot, repeats), 1
        outputs = self.sampler.sample(driven, repeats, first_shot, gradient, hold=readings)
        if not all(type(step) in (AddDark, ClipToRails, Digitize) for step in self._path.to_reading):
            outputs = self._on_whole_tiles(outputs, lambda signal: self._path.signal_for(self._path.reading(signal)))
        elif not self.is_linear:
            clipped = round(self._clip(outputs, gradient, detector=True) / readings)
        if readings > 1:
            outputs = outputs.reshape(-1, readings, neurons).mean(1)
            gradient = None if gradient is None else gradient.reshape(-1, readings, neurons).mean(1)
        return Passed(outputs, gradient, clipped)

    def _through_drives(self, driven: FloatArray, first_shot: int, repeats: int) -> FloatArray:
        path, placement = self._path, self.placement
        signal = placement.to_signals(driven)
        drive = path.drive_for(signal)
        noisy = path.signal(np.repeat(drive, repeats, 0), lambda exact: self.sampler.disturbed(exact, first_shot))
        if placement.range is None:  # such a model also takes values that no drive gives
            noisy = noisy + np.repeat(signal - path.signal(drive), repeats, 0)
        return placement.to_activations(noisy).astype(driven.dtype, order="C")

    def _on_whole_tiles(self, activations: FloatArray, change: Callable[[FloatArray], FloatArray]) -> FloatArray:
        """In blocks, since a device may be far wider than the layer."""
        placement, changed = self.placement, np.empty_like(activations, order="C")
        for block in cut(len(activations), placement.tiles * placement.channels):
            changed[block] = placement.to_activations(change(placement.to_signals(activations[block])))
        return changed
