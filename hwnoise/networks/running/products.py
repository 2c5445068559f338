"""`run` and `plan_run` where a device does products. Each layer takes all samples, so that no tile is written twice."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Calibration, Hardware
from hwnoise.core.device import Device, MatrixDevice
from hwnoise.core.progress import Advance, progress_bar
from hwnoise.core.recording import Recording
from hwnoise.networks.execute import execute
from hwnoise.networks.products.chip import batch_of, peaks_of, rows_of, with_bias
from hwnoise.networks.products.on_device import DeviceProduct, TileIndex, matrix_for
from hwnoise.networks.products.scenario import ProductScenario
from hwnoise.networks.products.step import Pass
from hwnoise.networks.running.planning import LayerPlan, duration_of
from hwnoise.networks.running.product_results import ProductLayerRun, ProductRun
from hwnoise.networks.running.results import LayerRun
from hwnoise.networks.running.storing import LayerRecorder
from hwnoise.networks.running.tile_sequence import TileSequence
from hwnoise.networks.scenario import SAME_DRAWS
from hwnoise.networks.simulation.tally import Tally
from hwnoise.networks.sites.device_step import DeviceStep
from hwnoise.networks.sites.matching import model_for
from hwnoise.networks.sites.placement import placed
from hwnoise.networks.sites.ranges import Ranges
from hwnoise.networks.sites.selection import Selection, Site

_JUDGED_VALUES = 1 << 16


def on_devices(selection: Selection, devices: Mapping[int, Device]) -> Selection:
    """With each model checked against its device, and completed by it. A calibration keeps its uncertainty."""
    products, known = {}, dict[tuple[int, int], Hardware]()
    for index, (name, hardware) in selection.products.items():
        model = matrix_for(devices[index], hardware)
        fitted = hardware.replace(matrix=model) if isinstance(hardware, Calibration) else model
        products[index] = Site(name, known.setdefault((id(hardware), id(devices[index])), fitted))
    sites = {}
    for index, site in selection.sites.items():
        noise = model_for(devices[index], site.hardware)
        sites[index] = site if isinstance(site.hardware, Calibration) and site.model.span else Site(site.name, noise)
    return replace(selection, sites=sites, products=products)


class ProductJob:
    """Everything that can be worked out, and can fail, before a device is touched."""

    def __init__(
        self,
        selection: Selection,
        inputs: FloatArray,
        devices: Mapping[int, Device],
        repeats: int,
        read_back: int,
        ranges: Ranges,
    ) -> None:
        selection = placed(on_devices(selection, devices), inputs, ranges)
        self.selection = selection
        self.scenario = scenario = ProductScenario(selection, inputs, SAME_DRAWS)
        self.devices, self._repeats, self._read_back = dict(sorted(devices.items())), repeats, read_back
        self._inputs = inputs.astype(scenario.sampling_type, copy=False)
        self._layers = scenario.net.astype(scenario.sampling_type, copy=False).layers
        self._names = {index: site.name for index, site in (selection.sites | selection.products).items()}
        self._products = {
            index: DeviceProduct(product, cast(MatrixDevice, devices[index]), read_back=read_back)
            for index, product in scenario.products.items()
        }
        self._steps = {
            i: DeviceStep(scenario.net.analog[i], scenario.sizes[i], model_for(devices[i], site.hardware), devices[i])
            for i, site in selection.sites.items()
        }

    def _held_for(self, index: int) -> int:
        """Only the first site has the same drives in each repeat."""
        return self._repeats if index == min(self.devices) and index in self._products else 1

    def _patterns(self, index: int) -> int:
        scenario, shots = self.scenario, len(self._inputs) * self._repeats // self._held_for(index)
        if index in self._steps:
            return shots * self._steps[index].placement.tiles
        each = self._products[index]
        positions = scenario.sizes[index + 1] // each.product.layout.outputs
        return int(shots * positions * (1 + each.product.ranges.signed) * len(each.tiles))

    def _rows(self, index: int, batch: FloatArray) -> tuple[FloatArray, FloatArray]:
        """A product's input vectors, and the factor that each sample was divided by."""
        per_sample = self._products[index].product.model.ranges == "per_sample"
        peaks = peaks_of(batch) if per_sample else np.ones((len(batch), *[1] * (batch.ndim - 1)), batch.dtype)
        return rows_of(self._layers[index], batch / peaks), peaks

    def plans(self) -> list[LayerPlan]:
        plans = []

        def note(index: int, batch: FloatArray) -> FloatArray:
            device, writes, held = self.devices[index], 0, self._held_for(index)
            if step := self._steps.get(index):
                drive, beyond = step.drives(batch.reshape(len(batch), -1))
                tiles, readings = step.placement.tiles, step.readings_for(1)
            else:
                each, rows = self._products[index], self._rows(index, batch)[0]
                passes, beyond = each.product.passes(rows, rows.dtype, for_device=True)
                firsts = (tile for tile in each.tiles if not tile[1])
                drive = np.concatenate([piece for tile in firsts for piece in each.drives(tile, passes)])
                tiles, readings = len(each.tiles), held * each.product.model.averages
                writes, beyond = tiles * (1 + self._read_back), beyond * batch.size // rows.size
            size = self.scenario.sizes[index + 1], tiles, self._patterns(index), readings
            duration_s = duration_of(device, drive, *size[2:], writes)
            plans.append(LayerPlan(index, self._names[index], *size, drive, beyond / batch.size, duration_s, writes))
            return self._layers[index].forward(batch)

        execute(self._layers, self._inputs, stop=max(self.devices) + 1, at=dict.fromkeys(self.devices, note))
        return plans

    def run(self, files: Mapping[int, Path], *, resume: bool, overwrite: bool, progress: bool | None) -> ProductRun:
        scenario, layers, started_utc = self.scenario, list[LayerRun | ProductLayerRun](), datetime.now(UTC).isoformat()
        with progress_bar("patterns", sum(map(self._patterns, self.devices)), progress) as advance:
            recorder = functools.partial(LayerRecorder, advance=advance, resume=resume, overwrite=overwrite)

            def at_site(index: int, batch: FloatArray) -> FloatArray:
                if index in self._products:
                    outputs, layer = self._multiplied(index, batch, files.get(index), recorder, advance)
                    layers.append(layer)
                    return outputs
                batch = batch if layers else np.repeat(batch, self._repeats, axis=0)
                step, asked = self._steps[index], batch.reshape(len(batch), -1)
                drive, beyond = step.drives(asked)
                recording = recorder(step.device).record(drive, step.readings_for(1), files.get(index))
                outputs, clipped = step.activations(recording.readings, asked.dtype)
                share = (beyond + clipped) / asked.size
                layers.append(LayerRun(index, self._names[index], recording, recording.readings, step, asked, share))
                return outputs.reshape(batch.shape)

            shots = execute(self._layers, self._inputs, at=dict.fromkeys(self.devices, at_site))
        tally = Tally(len(self._inputs), scenario.sizes[-1])
        tally.add(slice(None), shots.reshape(len(self._inputs), self._repeats, -1))
        sizes = [scenario.sizes[layer.index + 1] for layer in layers]
        distribution = tally.distribution(float(np.average([layer.clipped for layer in layers], weights=sizes)))
        snapshot = self.devices[layers[0].index].snapshot()
        return ProductRun(distribution, scenario, layers, self._repeats, snapshot, started_utc)

    def _multiplied(
        self,
        index: int,
        batch: FloatArray,
        file: Path | None,
        recorder: "functools.partial[LayerRecorder]",
        advance: Advance,
    ) -> tuple[FloatArray, ProductLayerRun]:
        each, layer, held, recordings = (
            self._products[index],
            self._layers[index],
            self._held_for(index),
            list[Recording](),
        )
        rows, peaks = self._rows(index, batch)

        def readings(tile: TileIndex, passes: list[Pass], repeats: int) -> Iterator[FloatArray]:
            if file is None:
                for piece in each.measured(tile, passes, repeats):
                    advance(len(piece))
                    yield piece
                return
            if not recordings:
                drive = np.concatenate([piece for one in each.tiles for piece in each.drives(one, passes)])
                sequence = TileSequence(each, len(drive) // len(each.tiles), repeats)
                recordings.append(recorder(cast(Device, sequence)).record(drive, repeats, file, like=each.device))
            yield np.split(recordings[0].readings, len(each.tiles))[each.tiles.index(tile)]

        outputs, clipped = each.in_layer_range(rows, held, readings)
        layout, outputs = each.product.layout, outputs.reshape(len(rows), held, -1)
        some = slice(None, None, math.ceil(outputs.size / _JUDGED_VALUES))
        share = clipped / (held * (rows.size + len(rows) * layout.columns * len(layout.parts)))
        result = ProductLayerRun(
            index,
            self._names[index],
            next(iter(recordings), None),
            each,
            layer,
            rows[some].copy(),
            outputs[some].copy(),
            share,
        )
        by_shot = outputs.reshape(len(batch), -1, held, layout.outputs).swapaxes(1, 2).reshape(-1, layout.outputs)
        peaks = np.repeat(peaks, held, axis=0)
        shaped = batch_of(layer, np.broadcast_to(peaks, (len(peaks), *batch.shape[1:])), by_shot)
        return with_bias(layer, shaped * peaks), result
