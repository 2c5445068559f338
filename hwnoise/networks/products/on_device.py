"""One layer's product on a real device: each tile is written once, and then takes all rows."""

import itertools
from collections.abc import Callable, Iterator
from typing import Protocol, runtime_checkable

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Hardware, model_of
from hwnoise.core.device import Device, MatrixDevice, require_device
from hwnoise.core.errors import DeviceError, InputError
from hwnoise.core.noise.by_weight import at_weight
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.emulator.sampling.cells import respond, rounded, settings_for
from hwnoise.emulator.sampling.readout import sums_of
from hwnoise.emulator.sampling.tile import seen_inputs
from hwnoise.networks.products.chip import Multiplied, in_range
from hwnoise.networks.products.step import Pass, Product

_PATTERNS_PER_CALL = 256
_PROBES_PER_INPUT = 8  # they give each weight to about 0.7 / √inputs of one reading's noise
_WORTH_A_WRITE = 0.5  # of a tile's squared error: if less would repeat, a correction adds more than it removes

TileIndex = tuple[int, int]
"""(part, across), as in `Layout.tiles`."""
Readings = Callable[[TileIndex, list[Pass], int], Iterator[FloatArray]]
"""From a tile, the inputs and a number of repeats, to that tile's readings (pattern, repeat, channel) in pieces."""


@runtime_checkable
class Tunable(Protocol):
    def tune(self, shot: float | None = None, output_range: float | None = None) -> None:
        """Set the light and the ADC's range for a layer. None: as they were at first."""


def matrix_for(device: Device, calibration: Hardware) -> MatrixModel:
    """The model with the device's size, if the device can do products by it. Needs no open device."""
    require_device(device)
    model = model_of(calibration)
    assert isinstance(model, MatrixModel)
    if not (hasattr(device, "program") and hasattr(device, "signed_weights")):
        raise InputError(
            "the calibration is of a device that multiplies, but this device has no program() and signed_weights: "
            "give a Bench its weights=, or an Emulator a MatrixModel"
        )
    size = model.inputs or device.drives, model.outputs or device.channels
    if size != (device.drives, device.channels):
        raise InputError(
            f"the calibration is of a tile of {size[0]} inputs × {size[1]} outputs, but the device has "
            f"{device.drives} drives × {device.channels} channels: calibrate this device"
        )
    model = model.replace(inputs=size[0], outputs=size[1], signed_inputs=False)
    if model.encoding == "differential" and not model.has_cell_map:
        model = model.replace(balanced=bool(device.signed_weights))
    if model.signed_weights != device.signed_weights:
        takes = ("0..1", "-1..1")
        raise InputError(
            f"by the calibration, weights lie in {takes[model.signed_weights]}, but the device takes "
            f"{takes[not model.signed_weights]}: calibrate this device, or change the model's encoding"
        )
    return model


class DeviceProduct:
    """Like a `Chip`, with the device in the place of the model. The product's model comes from `matrix_for`.

    With `read_back`, each tile is measured after it is written, and corrected up to that many times.
    """

    def __init__(self, product: Product, device: MatrixDevice, *, read_back: int = 0) -> None:
        self.product, self.device, self._read_back, self.writes = product, device, read_back, 0
        layout = product.layout
        self.tiles = list(itertools.product(range(len(layout.parts)), range(layout.across)))
        self.settings = np.clip(layout.tiles, -float(product.model.signed_weights), 1.0)

    def multiply(self, rows: FloatArray, repeats: int = 1, readings: Readings | None = None) -> Multiplied:
        """(row × repeat, output) for inputs (row, input), without any bias. It writes every tile."""

        def scaled(rows: FloatArray) -> Multiplied:
            outputs, clipped = self.in_layer_range(rows, repeats, readings)
            return outputs.reshape(len(rows), -1), clipped

        outputs, clipped = in_range(self.product, rows, scaled)
        return outputs.reshape(len(rows) * repeats, -1), clipped

    def in_layer_range(self, rows: FloatArray, repeats: int = 1, readings: Readings | None = None) -> Multiplied:
        """`multiply`, for rows that need no range of their own."""
        product, layout, averages = self.product, self.product.layout, self.product.model.averages
        passes, beyond = product.passes(rows, rows.dtype, for_device=True)
        total, clipped = np.zeros((len(passes) * len(rows), repeats, layout.columns), rows.dtype), 0
        try:
            for tile in self.tiles:
                first, done, leak = tile[1] * layout.usable, 0, self._idle_light(tile)
                used = min(layout.usable, layout.columns - first)
                for piece in (readings or self.measured)(tile, passes, repeats * averages):
                    sums, count = self._sums(piece, used)
                    sums = (sums - leak)[..., :used].reshape(len(piece), repeats, averages, used).mean(axis=2)
                    total[done : done + len(piece), :, first : first + used] += sums
                    done, clipped = done + len(piece), clipped + count
        finally:
            if isinstance(self.device, Tunable):
                self.device.tune()
        plus, *minus = total.reshape(len(passes), -1, layout.columns)
        seen = [each.seen if repeats == 1 else np.repeat(each.seen, repeats, axis=0) for each in passes]
        return product.outputs_of(product.unit * (plus - sum(minus)), seen), beyond * repeats + clipped // averages

    def drives(self, tile: TileIndex, passes: list[Pass]) -> Iterator[FloatArray]:
        """The patterns (pattern, drive) of one tile in pieces, pass after pass."""
        part = self.product.layout.parts[tile[0]]
        for each in passes:
            for start in range(0, len(each.drives), _PATTERNS_PER_CALL):
                used = each.drives[start : start + _PATTERNS_PER_CALL, part]
                drive = np.zeros((len(used), self.device.drives), used.dtype)
                drive[:, : used.shape[1]] = np.minimum(used, 1)
                yield drive

    def measured(self, tile: TileIndex, passes: list[Pass], repeats: int) -> Iterator[FloatArray]:
        self.write(tile)
        for drive in self.drives(tile, passes):
            readings = np.asarray(self.device.measure(drive, repeats))
            if readings.shape != (shape := (len(drive), repeats, self.device.channels)):
                raise DeviceError(f"the device returned readings of the shape {readings.shape}, not {shape}")
            yield readings

    def write(self, tile: TileIndex) -> None:
        model, ranges, settings = self.product.model, self.product.ranges, self.settings[tile]
        self._program(settings)
        wanted = asked = respond(model, settings) if self._read_back else settings
        for _ in range(self._read_back):
            if (change := self._correction(wanted)) is None:
                break
            asked = asked + change
            self._program(np.clip(rounded(model, settings_for(model, asked)), -float(model.signed_weights), 1.0))
        if isinstance(self.device, Tunable):
            self.device.tune(ranges.shot if model.photons_per_multiply else None, ranges.outputs)

    def _program(self, settings: FloatArray) -> None:
        self.device.program(settings)
        self.writes += 1

    def _correction(self, wanted: FloatArray) -> FloatArray | None:
        """What the cells lack, as far as they would lack it again. None if that is not worth another write."""
        model, inputs = self.product.model, len(wanted)
        if isinstance(self.device, Tunable):
            self.device.tune()
        drive = np.random.default_rng(0).integers(2, size=(_PROBES_PER_INPUT * (inputs + 1), inputs)).astype(np.float64)
        sums = self._sums(np.asarray(self.device.measure(drive, 1)), 0)[0][:, 0]
        design = np.column_stack([seen_inputs(model, drive), np.ones(len(drive))])
        inverse = np.linalg.pinv(design)
        fitted = inverse @ sums
        noise = np.sum((sums - design @ fitted) ** 2, axis=0) / (len(drive) - inputs - 1)
        drawn = np.outer(np.sum(inverse[:-1] ** 2, axis=1), noise) + at_weight(model.programming_sd, wanted) ** 2
        lack = wanted - fitted[:-1]
        repeating = 1 - drawn.mean() / max(float(np.mean(lack**2)), 1e-12)
        return repeating * lack if repeating > _WORTH_A_WRITE and np.mean(lack**2) > 1e-12 else None

    def _sums(self, readings: FloatArray, used: int) -> tuple[FloatArray, int]:
        """Also counts the readings of the first `used` channels that were at the top of the range, or overloaded."""
        output, readings = self.product.model.output, np.array(readings, np.float64)
        if np.isnan(readings).any():
            raise DeviceError("the device returned NaN")
        low, high = (output and output.clip) or (-np.inf, np.inf)
        clipped = int(np.count_nonzero((readings[..., :used] >= high) | np.isneginf(readings[..., :used])))
        if np.isinf(np.clip(readings, low, high, out=readings)).any():
            raise DeviceError(
                "a reading is overloaded, and the calibration knows no range to put in its place: "
                "lower the signal, or widen the detector's range"
            )
        return sums_of(output, readings), clipped

    def _idle_light(self, tile: TileIndex) -> FloatArray | float:
        """What the drives that the layer does not use still pass."""
        model, part = self.product.model, self.product.layout.parts[tile[0]]
        if not self.product.is_curved:
            return 0.0
        idle = slice(part.stop - part.start, None)
        return (
            seen_inputs(model, np.zeros((1, self.device.drives)))[0, idle] @ respond(model, self.settings[tile])[idle]
        )
