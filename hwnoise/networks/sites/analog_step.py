"""One analog layer under a noise model: the only place where the model is turned into units of activations."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from hwnoise.core.arrays import FloatArray, Seed
from hwnoise.core.blocks import cut
from hwnoise.core.calibration import Calibration, noise_of
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.response import Linear
from hwnoise.emulator.sampling.network_kernels import fill_neurons, read_neurons
from hwnoise.emulator.sampling.streams import new_key, normals
from hwnoise.networks.layers.base import Analog
from hwnoise.networks.sites.averaging import Averaging
from hwnoise.networks.sites.placement import Placement

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_NEURON_STREAM, _DRIVE_STREAM, _FIRST_STRUCTURE_STREAM = range(3)

Mixing: TypeAlias = "tuple[bool, csr_array[np.float64]]"
"""Whether a noise follows the signal, and how its unit sources reach the neurons, as (neuron, source)."""


class Passed(NamedTuple):
    outputs: FloatArray
    slopes: FloatArray | None
    """d outputs / d activations with the draws held fixed. It is 0 where clipped, and passes through quantization."""
    clipped: int
    """How many values met an end of the span or of the detector's range."""


class AnalogStep:
    """Passes activations through `neurons` physical neurons: placement, tiles, noise and readout.

    It has no state. A row's noise depends on the seed and on the row's shot number alone: drift acts among one row's
    tiles and averaged readings, but not from row to row. Steps that are built with equal seeds draw the same
    Gaussians, whatever their D.
    """

    def __init__(self, layer: Analog, neurons: int, noise: NoiseModel | Calibration, *, rng: Seed = None) -> None:
        self._layer, self._per_reading = layer, noise_of(noise)
        self.placement = placement = Placement.of(layer, neurons, self._per_reading)
        self._burst = Averaging(self._per_reading, placement.shots, placement.tiles)
        noise, self._lasting = self._burst.averaged()
        self.noise = noise
        """Of the mean of a tile's readings, less the drift that all tiles share. That is part of `structure`."""
        self.key = new_key(rng)
        self.gain_deviation = math.sqrt(2 * noise.multiplicative_correlated)
        self.offset_deviation = math.sqrt(2 * noise.additive_correlated) / abs(placement.scale)
        units = np.array([[placement.scale**2], [1.0], [abs(placement.scale)]])
        self.private = np.take(np.array(noise.private_variances(placement.channels)) / units, placement.channel_of, 1)
        """The three rows of `PrivateVariances` for each neuron, for the signal x = activation + `placement.shift`."""
        self._private: dict[object, FloatArray] = {np.dtype(kind): self.private.astype(kind) for kind in "fd"}

    @property
    def drift_joins_tiles(self) -> bool:
        """If so, all pairs of tiles count as equally correlated, which is an approximation."""
        return self._lasting is not None

    @property
    def tile_noise(self) -> NoiseModel:
        """All of the noise in the mean of one tile's readings."""
        return Averaging(self._per_reading, self.placement.shots, 1).averaged().own

    @functools.cached_property
    def structure(self) -> list[Mixing]:
        """The noise that is shared otherwise than by each tile's gain and offset."""
        if not self.noise.structure:
            return self._across_tiles
        from scipy.sparse import eye_array, kron

        tiles, used = eye_array(self.placement.tiles), self.placement.neurons
        parts = [(part.follows_signal, kron(tiles, part.mixing(used), "csr")) for part in self.noise.structure]
        return self._onto_neurons(parts) + self._across_tiles

    @functools.cached_property
    def _across_tiles(self) -> list[Mixing]:
        if (noise := self._lasting) is None:
            return []
        from scipy.sparse import csr_array, diags_array, vstack

        additive, multiplicative, _ = noise.private_variances(self.placement.channels)
        ones = np.ones((self.placement.channels, 1))
        parts = [
            (False, diags_array(np.sqrt(additive))),
            (True, diags_array(np.sqrt(multiplicative))),
            (False, csr_array(math.sqrt(2 * noise.additive_correlated) * ones)),
            (True, csr_array(math.sqrt(2 * noise.multiplicative_correlated) * ones)),
            *((part.follows_signal, part.mixing()) for part in noise.structure),
        ]
        return self._onto_neurons([(follows, vstack([mixing] * self.placement.tiles)) for follows, mixing in parts])

    @functools.cached_property
    def _quick_structure(self) -> list[tuple[bool, Any]]:
        """`structure` in float32, and dense where that product is the quicker."""
        parts = [(follows_signal, mixing.astype("f")) for follows_signal, mixing in self.structure]
        return [(follows, m.toarray() if math.prod(m.shape) < min(32 * m.nnz, 1 << 24) else m) for follows, m in parts]

    def _onto_neurons(self, parts: list[tuple[bool, Any]]) -> list[Mixing]:
        from scipy.sparse import csr_array

        found: list[tuple[bool, Any]] = []
        for follows_signal, whole in parts:
            mixing = csr_array(whole)[: self.placement.neurons]
            mixing.eliminate_zeros()
            if mixing.nnz:
                mixing = mixing[:, np.flatnonzero(np.bincount(mixing.indices))]
                found.append((follows_signal, mixing if follows_signal else mixing / self.placement.scale))
        return found

    @functools.cached_property
    def readable(self) -> FloatArray | None:
        """The lowest and the highest activation (2, neuron) that the detector can return, if it clips."""
        if self.noise.clip is None:
            return None
        dark = np.broadcast_to(
            0.0 if self.noise.dark_offset is None else self.noise.dark_offset, self.placement.channels
        )
        signals = np.array(self.noise.clip)[:, None] - dark[self.placement.channel_of]
        return np.sort(signals / self.placement.scale - self.placement.shift, axis=0)

    @functools.cached_property
    def _reachable(self) -> FloatArray | None:
        """Each channel's extreme signals (2, channel) before crosstalk, unless the whole span is in reach."""
        noise = self.noise
        if not noise.span or (noise.gain is None and noise.crosstalk is None and isinstance(noise.response, Linear)):
            return None
        ends = noise.response(noise.response.branch()) * (1.0 if noise.gain is None else noise.gain)
        ends = np.broadcast_to([np.minimum(*ends), np.maximum(*ends)], (2, self.placement.channels))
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
        if noise.crosstalk is None:
            reached = np.clip(held, *np.sort(ends[:, placement.channel_of] / placement.scale - placement.shift, axis=0))
        else:
            reached = self._on_whole_tiles(held, lambda _, signals: noise.mix(np.clip(noise.unmix(signals), *ends)))
        reached = reached.astype(activations.dtype, copy=False)
        return reached, int(np.count_nonzero(np.abs(reached - activations) > 1e-3 * np.ptp(placement.range or 0)))

    @functools.cached_property
    def _converter_step(self) -> FloatArray:
        if self.readable is None or not self.noise.adc_bits:
            return np.zeros(self.placement.neurons)
        return np.asarray(np.ptp(self.readable, axis=0) / (2**self.noise.adc_bits - 1))

    @property
    def rounding_variance(self) -> FloatArray:
        """Of each neuron's quantization, taken as a white error."""
        return self._converter_step**2 / 12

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
        steady, relative = self._shared_variances
        return np.asarray(np.sqrt(self.private_variance(x, 1 + 3 * self.gain_deviation) + steady + relative * x**2))

    @functools.cached_property
    def _shared_variances(self) -> FloatArray:
        """Of each neuron: the steady one, and the one relative to its signal."""
        totals = np.outer([self.offset_deviation**2, self.gain_deviation**2], np.ones(self.placement.neurons))
        for follows_signal, mixing in self.structure:
            totals[int(follows_signal)] += (mixing**2).sum(axis=1)
        return totals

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
            self._add_shared(self._across_tiles, driven, first_shot, common, common_gradient)
            outputs += np.repeat(common - np.repeat(driven, repeats, 0), readings, 0)
            gradient += np.repeat(common_gradient - 1, readings, 0)
        clipped = 0
        if self.readable is not None:
            detector = np.vstack([self.readable, self._converter_step], dtype=outputs.dtype)
            clipped = round(read_neurons(outputs, detector, gradient) / readings)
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
        parts = self._burst.held_and_white()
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
        self._add_shared(self._quick_structure, driven, first_shot, outputs, gradient)
        return outputs, gradient

    def _add_shared(
        self, parts: list[Mixing], driven: FloatArray, first_shot: int, outputs: FloatArray, gradient: FloatArray
    ) -> None:
        for stream, (follows_signal, mixing) in enumerate(parts, _FIRST_STRUCTURE_STREAM):
            shared = normals(self.key, stream, first_shot, len(outputs), mixing.shape[1]) @ mixing.T
            if follows_signal and len(gradient):
                gradient += shared
            if follows_signal:
                shared = shared * np.repeat(driven + self.placement.shift, len(outputs) // len(driven), 0)
            outputs += shared

    def _with_drive_noise(self, activations: FloatArray, first_shot: int) -> FloatArray:
        noise, tiles, feeds = self.noise, self.placement.tiles, self.noise.drive_of_channel(self.placement.channels)

        def jittered(first_row: int, signals: FloatArray) -> FloatArray:
            draws = normals(
                self.key, _DRIVE_STREAM, first_shot + first_row, len(signals), tiles * (int(feeds.max()) + 1)
            )
            jitter = math.sqrt(2 * noise.drive_noise) * draws.reshape(len(signals), tiles, -1)[..., feeds]
            drive = noise.drive_for(signals)
            change = noise.response(drive + jitter) - noise.response(drive)
            return signals + noise.mix(change if noise.gain is None else change * noise.gain)

        return self._on_whole_tiles(activations, jittered)

    def _on_whole_tiles(self, activations: FloatArray, change: Callable[[int, FloatArray], FloatArray]) -> FloatArray:
        """`change(first row, signals)` in blocks, since a device may be far wider than the layer."""
        placement, changed = self.placement, np.empty_like(activations, order="C")
        for block in cut(len(activations), placement.tiles * placement.channels):
            changed[block] = placement.to_activations(change(block.start, placement.to_signals(activations[block])))
        return changed
