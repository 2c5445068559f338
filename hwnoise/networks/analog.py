"""One analog layer under a noise model: the only place where the model is turned into units of activations."""

import functools
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hwnoise.core.arrays import FloatArray, Seed
from hwnoise.core.calibration import Calibration, noise_of
from hwnoise.core.noise import NoiseModel
from hwnoise.emulator.network_kernels import fill_neurons
from hwnoise.emulator.sampler import Sampler
from hwnoise.emulator.sources import new_key, normals
from hwnoise.networks.layers import Analog
from hwnoise.networks.placement import Placement

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_NEURON_STREAM, _DRIVE_STREAM, _FIRST_STRUCTURE_STREAM = range(3)


class Passed(NamedTuple):
    outputs: FloatArray
    slopes: FloatArray | None
    """d outputs / d activations with the draws held fixed. It is 0 where clipped, and passes through quantization."""
    clipped: int
    """How many values met an end of the span or of the detector's range."""


class AnalogStep:
    """Passes activations through `neurons` physical neurons: placement, tiles, noise and readout.

    It has no state. A row's noise depends on the seed and on the row's shot number alone, and drift counts as white
    noise of the same variance. Steps that are built with equal seeds draw the same Gaussians, whatever their D.
    """

    def __init__(self, layer: Analog, neurons: int, noise: NoiseModel | Calibration, *, rng: Seed = None) -> None:
        self.noise = noise = noise_of(noise)
        self.placement = placement = Placement.of(layer, neurons, noise)
        self.key = new_key(rng)
        self.gain_deviation = math.sqrt(2 * noise.multiplicative_correlated)
        self.offset_deviation = math.sqrt(2 * noise.additive_correlated) / abs(placement.scale)
        units = np.array([[placement.scale**2], [1.0], [abs(placement.scale)]])
        self.private = np.take(np.array(noise.private_variances(placement.channels)) / units, placement.channel_of, 1)
        """The three rows of `PrivateVariances` for each neuron, for the signal x = activation + `placement.shift`."""
        self._private: dict[object, FloatArray] = {np.dtype(kind): self.private.astype(kind) for kind in "fd"}

    @functools.cached_property
    def structure(self) -> list[tuple[bool, "csr_array[np.float64]"]]:
        """For each part: whether it follows the signal, and its mixing (neuron, source) over all tiles."""
        parts: list[tuple[bool, Any]] = []
        for part in self.noise.structure:
            from scipy.sparse import block_diag, csr_array

            mixing = csr_array(block_diag([part.mixing()] * self.placement.tiles))[: self.placement.neurons]
            mixing = mixing[:, np.unique(mixing.indices)]
            if mixing.nnz:
                parts.append((part.follows_signal, mixing if part.follows_signal else mixing / self.placement.scale))
        return parts

    @functools.cached_property
    def _dark(self) -> FloatArray:
        dark = 0.0 if self.noise.dark_offset is None else self.noise.dark_offset
        return np.broadcast_to(dark, self.placement.channels)[self.placement.channel_of]

    @functools.cached_property
    def readable(self) -> FloatArray | None:
        """The lowest and the highest activation (2, neuron) that the detector can return, if it clips."""
        if self.noise.clip is None:
            return None
        signals = np.array(self.noise.clip)[:, None] - self._dark
        return np.sort(signals / self.placement.scale - self.placement.shift, axis=0)

    def private_variance(self, signal: FloatArray, gain: float | FloatArray) -> FloatArray:
        """Given the gain, for signals as (row, neuron)."""
        additive, multiplicative, shot = self.private
        return np.asarray(additive + multiplicative * (gain * signal) ** 2 + shot * np.abs(signal))

    def deviation(self, activations: FloatArray) -> FloatArray:
        """Of each value (row, neuron), without drive noise and readout; too high rather than too low in the tails."""
        x = activations + self.placement.shift
        total = self.private_variance(x, 1 + 3 * self.gain_deviation)
        total += self.offset_deviation**2 + (self.gain_deviation * x) ** 2
        for follows_signal, mixing in self.structure:
            total += (mixing**2).sum(axis=1) * (x**2 if follows_signal else 1.0)
        return np.sqrt(total)

    def may_clip(self, activations: FloatArray) -> bool:
        """Whether noise can take any of these (row, neuron) to an end of the detector's range."""
        if self.readable is None:
            return False
        reach = 6 * self.deviation(activations)
        return bool(np.any((activations - reach < self.readable[0]) | (activations + reach > self.readable[1])))

    def drive_loadings(self, activations: FloatArray, matrix: FloatArray) -> FloatArray:
        """What one deviation of each drive's noise adds to `activations @ matrix`, as (row, tile × drive, output)."""
        from scipy.sparse import csr_array

        noise, placement, outputs = self.noise, self.placement, matrix.shape[1]
        idle = placement.tiles * placement.channels - placement.neurons
        weights = np.pad(matrix.T, ((0, 0), (0, idle))).reshape(outputs, placement.tiles, placement.channels)
        if noise.crosstalk is not None:
            weights = weights @ noise.crosstalk if noise.crosstalk.ndim else noise.mix(weights)
        deviation = noise.drive_deviation(placement.to_signals(activations)) / placement.scale
        by_channel = deviation.transpose(2, 0, 1)[..., None] * weights.T[:, None]
        feeds = noise.drive_of_channel(placement.channels)
        gather = csr_array((np.ones(len(feeds)), (feeds, np.arange(len(feeds)))))
        by_drive = (gather @ by_channel.reshape(len(feeds), -1)).reshape(-1, *by_channel.shape[1:])
        return np.asarray(by_drive.swapaxes(0, 1).reshape(len(activations), -1, outputs))

    def forward(self, activations: FloatArray, first_shot: int, *, repeats: int = 1, slopes: bool = False) -> Passed:
        """`repeats` noisy rows for each row of `activations` (row, ...), which take the shots from `first_shot` on."""
        placement, shots = self.placement, len(activations) * repeats
        wanted = activations.reshape(len(activations), -1)
        held, clipped = placement.within_range(wanted)
        driven = self._with_drive_noise(np.repeat(held, repeats, 0), first_shot) if self.noise.drive_noise else held
        outputs = np.empty((shots, placement.neurons), activations.dtype)
        gradient = np.empty((shots if slopes else 0, placement.neurons), activations.dtype)
        fill_neurons(
            np.require(driven, requirements=["C", "W"]),
            normals(self.key, _NEURON_STREAM, first_shot, shots, 2 * placement.tiles + placement.neurons),
            placement.channels,
            np.array([placement.shift, self.gain_deviation, self.offset_deviation], activations.dtype),
            self._private[activations.dtype],
            outputs,
            gradient,
        )
        for stream, (follows_signal, mixing) in enumerate(self.structure, _FIRST_STRUCTURE_STREAM):
            shared = (mixing @ normals(self.key, stream, first_shot, shots, mixing.shape[1]).T).T
            if follows_signal and slopes:
                gradient += shared
            if follows_signal:
                shared *= np.repeat(driven + placement.shift, shots // len(driven), 0)
            outputs += shared
        clipped *= repeats
        if clipped and slopes:
            gradient *= np.repeat(held == wanted, repeats, 0)
        if self.readable is not None:
            outside = (outputs < self.readable[0]) | (outputs > self.readable[1])
            clipped += int(np.count_nonzero(outside))
            if slopes:
                gradient *= ~outside
            self._read_out(outputs)
        shape = (shots, *activations.shape[1:])
        return Passed(outputs.reshape(shape), gradient.reshape(shape) if slopes else None, clipped)

    def _with_drive_noise(self, activations: FloatArray, first_shot: int) -> FloatArray:
        noise, placement = self.noise, self.placement
        signals, feeds = placement.to_signals(activations), noise.drive_of_channel(placement.channels)
        draws = normals(self.key, _DRIVE_STREAM, first_shot, len(signals), placement.tiles * (int(feeds.max()) + 1))
        jitter = math.sqrt(2 * noise.drive_noise) * draws.reshape(len(signals), placement.tiles, -1)[..., feeds]
        drive = noise.drive_for(signals)
        change = (noise.response(drive + jitter) - noise.response(drive)) * (1.0 if noise.gain is None else noise.gain)
        return placement.to_activations(signals + noise.mix(change)).astype(activations.dtype)

    @functools.cached_property
    def _detector(self) -> Sampler:
        return Sampler(NoiseModel(clip=self.noise.clip, adc_bits=self.noise.adc_bits), 1, rng=0)

    def _read_out(self, outputs: FloatArray) -> None:
        scale, shift = self.placement.scale, self.placement.shift
        zero = self._dark + scale * shift
        outputs[...] = (self._detector.read_out(scale * outputs + zero) - zero) / scale
