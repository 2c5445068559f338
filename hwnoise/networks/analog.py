"""One analog layer under a noise model: the only place where the model is turned into units of activations."""

import functools
import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hwnoise.core.arrays import FloatArray, Seed
from hwnoise.core.calibration import Calibration, noise_of
from hwnoise.core.noise import NoiseModel
from hwnoise.core.response import Linear
from hwnoise.emulator.network_kernels import fill_neurons
from hwnoise.emulator.sampler import Sampler
from hwnoise.emulator.sources import new_key, normals
from hwnoise.networks.intensities import averaged, held_and_white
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

    It has no state. A row's noise depends on the seed and on the row's shot number alone: drift counts as white noise
    of the same variance, except among the readings that a layer averages. Steps that are built with equal seeds draw
    the same Gaussians, whatever their D.
    """

    def __init__(self, layer: Analog, neurons: int, noise: NoiseModel | Calibration, *, rng: Seed = None) -> None:
        self._layer, self._per_reading = layer, noise_of(noise)
        self.placement = placement = Placement.of(layer, neurons, self._per_reading)
        self.noise = noise = averaged(self._per_reading, placement.shots)
        """Of the mean of the layer's readings."""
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

    @functools.cached_property
    def _reachable(self) -> FloatArray | None:
        """Each channel's extreme signals (2, channel) before crosstalk, unless the whole span is in reach."""
        noise = self.noise
        if not noise.span or (noise.gain is None and noise.crosstalk is None and isinstance(noise.response, Linear)):
            return None
        ends = noise.response(noise.response.branch()) * (1.0 if noise.gain is None else noise.gain)
        ends = np.sort(np.broadcast_to(ends, (2, self.placement.channels)), axis=0)
        slack = 1e-9 * (noise.span[1] - noise.span[0])
        covered = ends[0].max() <= noise.span[0] + slack and noise.span[1] - slack <= ends[1].min()
        return None if covered and noise.crosstalk is None else ends

    def driven(self, activations: FloatArray) -> tuple[FloatArray, int]:
        """What the device puts out without noise when asked for these (row, neuron), and how many it falls short of.

        Besides the range, a dead channel or a bright neighbour's crosstalk can put a value out of reach.
        """
        held, clipped = self.placement.within_range(activations)
        if (ends := self._reachable) is None:
            return held, clipped
        noise, placement = self.noise, self.placement
        own = np.clip(noise.unmix(placement.to_signals(held)), ends[0], ends[1])
        reached = placement.to_activations(noise.mix(own)).astype(activations.dtype)
        return reached, int(np.count_nonzero(np.abs(reached - activations) > 1e-3 * np.ptp(placement.range or 0)))

    @functools.cached_property
    def rounding_variance(self) -> FloatArray:
        """Of each neuron's quantization, taken as a white error."""
        if self.readable is None or not self.noise.adc_bits:
            return np.zeros(self.placement.neurons)
        return np.asarray(np.ptp(self.readable, axis=0) ** 2 / (12 * (2**self.noise.adc_bits - 1) ** 2))

    def second_moments(self) -> tuple[FloatArray, FloatArray]:
        """A and B (neuron, neuron) of the covariance A + B · x x', which leaves out shot and drive noise."""
        same_tile = self.placement.tile_of[:, None] == self.placement.tile_of
        steady, relative = self.offset_deviation**2 * same_tile, self.gain_deviation**2 * same_tile
        steady.flat[:: len(steady) + 1] += self.private[0]
        relative.flat[:: len(steady) + 1] += self.private[1] * (1 + self.gain_deviation**2)
        for follows_signal, mixing in self.structure:
            (relative if follows_signal else steady)[...] += (mixing @ mixing.T).toarray()
        return steady, relative

    def covariance(self, activations: FloatArray) -> FloatArray:
        """Of the noise (neuron, neuron), as the mean over activations (row, neuron). Clipping is left out."""
        noise, placement, x = self.noise, self.placement, activations + self.placement.shift
        total, relative = self.second_moments()
        if relative.any():
            total += relative * (x.T @ x / len(x))
        total.flat[:: len(total) + 1] += self.private[2] * np.abs(x).mean(0) + self.rounding_variance / placement.shots
        if noise.drive_noise:
            feeds = noise.drive_of_channel(placement.channels)
            deviations = noise.drive_deviation(placement.to_signals(activations)) / placement.scale
            for tile, rows in enumerate(deviations.swapaxes(0, 1)):
                block = total[tile * len(feeds) :, tile * len(feeds) :][: len(feeds), : len(feeds)]
                own = rows.T @ rows / len(rows) * (feeds[:, None] == feeds)
                block += noise.mix(noise.mix(own).T)[: len(block), : len(block)]
        return total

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
        reach = 6 * (self._single if self.placement.shots > 1 else self).deviation(activations)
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
        wanted = activations.reshape(len(activations), -1)
        driven, beyond = self.driven(wanted)
        outputs, gradient, clipped = self.read(driven, first_shot, repeats, slopes=slopes)
        shape = (len(outputs), *activations.shape[1:])
        if gradient is not None:
            if beyond:
                gradient *= np.repeat(self.placement.within_range(wanted)[0] == wanted, repeats, 0)
            gradient = gradient.reshape(shape)
        return Passed(outputs.reshape(shape), gradient, clipped + beyond * repeats)

    def read(self, driven: FloatArray, first_shot: int, repeats: int, *, slopes: bool = False) -> Passed:
        """`forward` for rows that `driven` gave."""
        # Clipping, rounding and a curved response act on each reading, before the mean is taken.
        readings = self.placement.shots if self.noise.clip or self.noise.drive_noise else 1
        if readings == 1:
            outputs, gradient = self._noisy(driven, first_shot, repeats, slopes)
        else:
            held, white = self._held_and_white
            outputs, gradient = white._noisy(driven, first_shot * readings, repeats * readings, slopes)
            common, common_gradient = held._noisy(driven, first_shot, repeats, slopes)
            outputs += np.repeat(common - np.repeat(driven, repeats, 0), readings, 0)
            gradient += np.repeat(common_gradient - 1, readings, 0)
        clipped = 0
        if self.readable is not None:
            outside = (outputs < self.readable[0]) | (outputs > self.readable[1])
            clipped = round(np.count_nonzero(outside) / readings)
            if slopes:
                gradient *= ~outside
            self._read_out(outputs)
        if readings > 1:
            outputs, gradient = (each.reshape(-1, readings, driven.shape[1]).mean(1) for each in (outputs, gradient))
        return Passed(outputs, gradient if slopes else None, clipped)

    def _one_reading(self, noise: NoiseModel, stream: int) -> "AnalogStep":
        return AnalogStep(replace(self._layer, shots=1), self.placement.neurons, noise, rng=[self.key, stream])

    @functools.cached_property
    def _single(self) -> "AnalogStep":
        return self._one_reading(self._per_reading, 0)

    @functools.cached_property
    def _held_and_white(self) -> list["AnalogStep"]:
        parts = held_and_white(self._per_reading, self.placement.shots)
        return [self._one_reading(part, stream) for stream, part in enumerate(parts)]

    def _noisy(self, driven: FloatArray, first_shot: int, repeats: int, slopes: bool) -> tuple[FloatArray, FloatArray]:
        """The values that reach the detector, and their slopes or an array with no rows."""
        placement, shots = self.placement, len(driven) * repeats
        if self.noise.drive_noise:
            driven = self._with_drive_noise(np.repeat(driven, repeats, 0), first_shot)
        outputs = np.empty((shots, placement.neurons), driven.dtype)
        gradient = np.empty((shots if slopes else 0, placement.neurons), driven.dtype)
        fill_neurons(
            np.require(driven, requirements=["C", "W"]),
            normals(self.key, _NEURON_STREAM, first_shot, shots, 2 * placement.tiles + placement.neurons),
            placement.channels,
            np.array([placement.shift, self.gain_deviation, self.offset_deviation], driven.dtype),
            self._private[driven.dtype],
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
        return outputs, gradient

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
