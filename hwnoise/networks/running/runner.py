"""`run`: each analog layer goes through the device, one layer after the other."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, finite_array, whole_number
from hwnoise.core.blocks import map_blocks
from hwnoise.core.calibration import Calibration
from hwnoise.core.device import Device
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.progress import progress_bar
from hwnoise.io.atomic import PathLike
from hwnoise.networks.execute import execute
from hwnoise.networks.models.reservoir import EchoStateNetwork
from hwnoise.networks.models.reservoir.forecast import Forecast, as_series
from hwnoise.networks.modules import for_modules, is_module
from hwnoise.networks.network import Network, network_of, widest
from hwnoise.networks.products.scenario import takes_products, with_fields
from hwnoise.networks.running.planning import LayerPlan, duration_of
from hwnoise.networks.running.products import ProductJob
from hwnoise.networks.running.reservoir import DeviceReservoir
from hwnoise.networks.running.results import LayerRun, Run
from hwnoise.networks.running.storing import LayerRecorder, discard, layer_files
from hwnoise.networks.running.upkeep import block_files, run_verified
from hwnoise.networks.scenario import Scenario, ranges_or_default
from hwnoise.networks.simulation.tally import Tally
from hwnoise.networks.sites.device_step import DeviceStep
from hwnoise.networks.sites.matching import model_for, require_same_conditions
from hwnoise.networks.sites.placement import placed
from hwnoise.networks.sites.ranges import Ranges
from hwnoise.networks.sites.selection import Noise, Picks, Selection, Site, select

_SLIGHT_DRIFT = 0.05  # of a source's variance; up to it, holding each pattern is worth the time that it saves

Devices: TypeAlias = Device | Mapping[Any, Device]
"""One device for all sites, or one for each key of a dictionary of calibrations."""


@overload
def run(
    net: Network,
    x: ArrayLike,
    device: Devices,
    calibration: Noise,
    repeats: int = ...,
    *,
    analog: Picks = ...,
    ranges: str | None = ...,
    metric: Callable[..., Any] | None = ...,
    read_back: int = ...,
    verify_every: int | None = ...,
    out: PathLike | None = ...,
    resume: bool = ...,
    overwrite: bool = ...,
    progress: bool | None = ...,
) -> Run: ...
@overload
def run(
    net: EchoStateNetwork,
    x: ArrayLike,
    device: Device,
    calibration: NoiseModel | Calibration,
    repeats: int = ...,
    *,
    progress: bool | None = ...,
) -> Forecast: ...
def run(
    net: Network | EchoStateNetwork,
    x: ArrayLike,
    device: Devices,
    calibration: Noise,
    repeats: int = 10,
    *,
    analog: Picks = None,
    ranges: str | None = None,
    metric: Callable[..., Any] | None = None,
    read_back: int = 0,
    verify_every: int | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool | None = None,
) -> Run | Forecast:
    """Pass each sample of `x` through the network `repeats` times, with its analog layers on an open device.

    Parameters
    ----------
    net, x, analog, ranges, metric
        As for `simulate`. A fitted `EchoStateNetwork` runs its open loop on the series `x`; see `DeviceReservoir`.
    device, calibration
        One of each, or two dictionaries by site. If the calibration is of a device that multiplies, each tile of
        weights is written once, and all repeats share that programming.
    repeats
        How many shots each sample gets.
    read_back
        Measure each tile after writing it, and correct it up to this many times.
    verify_every
        Verify the calibration before each block of this many samples, and refresh it if it no longer holds.
    out, resume, overwrite
        The raw readings go to the netCDF file `out` as they come. An interrupted run can `resume`.
    progress
        Whether to show a bar.

    Examples
    --------
    >>> import hwnoise as hn
    >>> chip, net = hn.MatrixModel(inputs=2, outputs=2), hn.Network([hn.Dense([[1.0], [2.0], [4.0]])])
    >>> result = hn.run(net, [[1.0, 1.0, -1.0]], hn.Emulator(noise=chip), chip)
    >>> result.mean.round(6), result.writes
    (array([[-1.]]), 2)
    """
    if verify_every is not None and (resume or not isinstance(net, Network)):
        raise InputError("verify_every needs a Network, and cannot resume: a refreshed calibration gives other drives")
    if is_module(net):
        if read_back or resume:
            raise InputError("a PyTorch module's run can neither read back nor resume: load it as a Network for that")
        options = {"analog": analog, "out": out, "progress": progress, "metric": metric, "ranges": ranges}
        return for_modules().run(net, x, device, calibration, repeats, **options)  # type: ignore[no-any-return]
    if isinstance(net, EchoStateNetwork):
        if out is not None or resume:
            raise InputError("a reservoir's drives depend on its readings, so its run cannot be stored or resumed")
        if analog is not None or isinstance(device, Mapping) or isinstance(calibration, Mapping):
            raise InputError("a reservoir has one site, so it takes one device and one calibration, and no analog")
        rows = len(as_series(x, "x", net.inputs)) * whole_number(repeats, "repeats")
        with progress_bar("steps", rows, progress) as advance:
            return DeviceReservoir(net, device, calibration, advance=advance).open_loop(x, repeats=repeats)
    job = _job_for(net, x, device, calibration, repeats, analog, ranges, read_back, metric)
    files = layer_files(out, list(job.devices), resume=resume, overwrite=overwrite)
    for each, hardware in zip(job.devices.values(), job.selection.hardware.values(), strict=True):
        require_same_conditions(each.snapshot(), hardware)
    if verify_every is not None:
        return _verified(job, device, calibration, verify_every, out, overwrite=overwrite, progress=progress)
    if overwrite:
        discard(list(files.values())[1:])
    if isinstance(job, ProductJob):
        return job.run(files, resume=resume, overwrite=overwrite, progress=progress)

    layers, asked, tally = [], job.activations, Tally(len(job.inputs), math.prod(job.shapes[-1]))
    with progress_bar("patterns", sum(layer.patterns for layer in job.plans()), progress) as advance:
        devices = {id(step.device): step.device for step in job.steps.values()}
        recorders = {
            key: LayerRecorder(each, advance, resume=resume, overwrite=overwrite) for key, each in devices.items()
        }
        for index, step in job.steps.items():
            recorder = recorders[id(step.device)]
            drive, beyond = _drives(step, asked)
            drive = job.in_passes(drive, step.placement.tiles)
            recording = recorder.record(drive, step.readings_for(job.repeats_of(index)), files.get(index))
            readings = job.by_sample(recording.readings)
            following, clipped = job.onwards(index, readings, tally)
            share = beyond / asked.size + clipped / (len(job.inputs) * job.repeats * step.placement.neurons)
            layers.append(LayerRun(index, job.selection.sites[index].name, recording, readings, step, asked, share))
            asked = following
    first = layers[0].recording
    sizes = [layer.step.placement.neurons for layer in layers]
    distribution = tally.distribution(float(np.average([layer.clipped for layer in layers], weights=sizes)))
    return Run(distribution, job.selection, job.inputs, layers, job.repeats, first.snapshot, first.started_utc)


def _verified(
    job: "_Job | ProductJob",
    device: Devices,
    calibration: Noise,
    every: int,
    out: PathLike | None,
    *,
    overwrite: bool,
    progress: bool | None,
) -> Run:
    if isinstance(job, ProductJob) or isinstance(device, Mapping) or not isinstance(calibration, Calibration):
        raise InputError(
            "verify_every takes one device that carries values, and its Calibration; for products, see read_back"
        )
    files = block_files(out, len(job.inputs), whole_number(every, "verify_every"))
    for file in files.values():  # a name that is taken must not stop the run halfway
        layer_files(file, list(job.steps), resume=False, overwrite=overwrite)

    def run_block(x: FloatArray, current: Calibration, start: int) -> Run:
        by_site = dict.fromkeys(job.steps, current)
        return run(
            job.network, x, device, by_site, job.repeats, out=files[start], overwrite=overwrite, progress=progress
        )

    return run_verified(run_block, job.inputs, device, calibration, every)


def plan_run(
    net: Network,
    x: ArrayLike,
    device: Devices,
    calibration: Noise,
    repeats: int = 10,
    *,
    analog: Picks = None,
    ranges: str | None = None,
    read_back: int = 0,
) -> list[LayerPlan]:
    """What `run` would do with the same arguments, layer by layer. The device need not be open, and is not touched.

    Parameters
    ----------
    net, x, device, calibration, repeats, analog, ranges, read_back
        As for `run`.

    Examples
    --------
    >>> import hwnoise as hn
    >>> chip, net = hn.MatrixModel(inputs=2, outputs=2), hn.Network([hn.Dense([[1.0], [2.0], [4.0]])])
    >>> hn.plan_run(net, [[1.0, 1.0, 1.0]], hn.Emulator(noise=chip), chip)[0].writes
    2
    """
    job = _job_for(net, x, device, calibration, repeats, analog, ranges, read_back)
    if isinstance(job, ProductJob):
        return job.plans()
    plans, asked, previous = [], job.activations, min(job.steps)
    for (index, step), size in zip(job.steps.items(), job.plans(), strict=True):
        if index > previous:
            asked = Network(job.network.layers[previous:index])(asked.reshape(len(asked), *job.shapes[previous]))
            asked, previous = asked.reshape(len(asked), -1), index
        drive, beyond = _drives(step, asked)
        duration_s, placement = duration_of(step.device, drive, *size), step.placement
        plans.append(
            LayerPlan(
                index,
                job.selection.sites[index].name,
                placement.neurons,
                placement.tiles,
                *size,
                drive,
                beyond / asked.size,
                duration_s,
            )
        )
    return plans


def _job_for(
    net: Network,
    x: ArrayLike,
    device: Devices,
    calibration: Noise,
    repeats: int,
    analog: Picks,
    ranges: str | None,
    read_back: int,
    metric: object = None,
) -> "_Job | ProductJob":
    inputs, repeats = network_of(net).checked_inputs(x), whole_number(repeats, "repeats")
    multiplies = takes_products(calibration, analog, metric, read_back=whole_number(read_back, "read_back", 0) or None)
    selection = select(net, calibration, analog)
    devices, placing = _by_site(device, calibration, selection), ranges_or_default(ranges if selection.sites else None)
    if multiplies:
        return ProductJob(with_fields(selection, ranges=ranges), inputs, devices, repeats, read_back, placing)
    return _Job(selection, inputs, devices, repeats, placing)


class _Size(NamedTuple):
    patterns: int
    repeats: int


class _Job:
    """The placed network, and what reaches its first analog layer."""

    def __init__(
        self, selection: Selection, inputs: FloatArray, devices: dict[int, Device], repeats: int, ranges: Ranges
    ) -> None:
        self.inputs, self.repeats, self.devices, net = inputs, repeats, devices, selection.net
        models = {index: model_for(devices[index], site.hardware) for index, site in selection.sites.items()}
        # Held for all its repeats, a drifting tile would hardly vary, and would share nothing with the next tile.
        drifts = (term.drift.slow_fraction for model in models.values() for term in model.terms if term.drift)
        self._passes = self.repeats if max(drifts, default=0) > _SLIGHT_DRIFT else 1
        self.shapes = net.shapes(self.inputs.shape[1:])
        # The layers before the first site are computed once, for the placement and for the run.
        self._first = first = min(models)
        reached = Network(net.layers[:first])(self.inputs) if first else self.inputs
        sites = {index - first: Site(selection.sites[index].name, model) for index, model in models.items()}
        tail = placed(replace(selection, net=Network(net.layers[first:]), sites=sites), reached, ranges)
        self.network = Network(net.layers[:first] + tail.net.layers)
        # A typed model gets the device's span, and a calibration keeps its uncertainty.
        known = {
            i: site if isinstance(site.hardware, Calibration) else sites[i - first]
            for i, site in selection.sites.items()
        }
        self.selection = replace(selection, net=self.network, sites=known)
        self._dtype = Scenario(tail, reached, 0).sampling_type
        self._layers = net.layers[:first] + tail.net.astype(self._dtype, copy=False).layers
        self.activations = finite_array(reached, "the first analog layer's input")
        self.activations = self.activations.reshape(len(reached), -1).astype(self._dtype, copy=False)
        self.steps = {
            index: DeviceStep(self.network.analog[index], math.prod(self.shapes[index]), model, devices[index])
            for index, model in models.items()
        }

    def repeats_of(self, index: int) -> int:
        """For how many repeats a pattern is held. Only the first analog layer has the same drive in each."""
        return self.repeats // self._passes if index == self._first else 1

    def in_passes(self, drive: FloatArray, tiles: int) -> FloatArray:
        """Drives that come sample by sample, in the order of time: under drift, one pass over them for each repeat."""
        if self._passes == 1:
            return drive
        rows = drive.reshape(len(self.inputs), -1, tiles, drive.shape[1]).swapaxes(0, 1)
        return np.broadcast_to(rows, (self._passes, *rows.shape[1:])).copy().reshape(-1, drive.shape[1])

    def by_sample(self, readings: FloatArray) -> FloatArray:
        """Undoes the order of `in_passes`."""
        if self._passes == 1:
            return readings
        return readings.reshape(self._passes, len(self.inputs), -1).swapaxes(0, 1).reshape(readings.shape)

    def plans(self) -> list[_Size]:
        shots = len(self.inputs) * self.repeats
        return [
            _Size(shots // self.repeats_of(index) * step.placement.tiles, step.readings_for(self.repeats_of(index)))
            for index, step in self.steps.items()
        ]

    def onwards(self, index: int, readings: FloatArray, tally: Tally) -> tuple[FloatArray, int]:
        """Takes a layer's readings to the next analog layer, or else into `tally`. Also counts those clipped."""
        step, repeats, samples = self.steps[index], self.repeats, len(self.inputs)
        stop = min((later for later in self.steps if later > index), default=len(self._layers))
        last, each = stop == len(self._layers), len(readings) // samples
        following = np.empty((0 if last else samples, repeats, math.prod(self.shapes[stop])), self._dtype)

        def convert(block: slice) -> int:
            batch, clipped = step.activations(readings[block.start * each : block.stop * each], self._dtype)
            batch = execute(self._layers, batch.reshape(len(batch), *self.shapes[index]), index + 1, stop)
            shots = batch.reshape(-1, repeats, following.shape[2])
            if last:
                tally.add(block, shots)
            else:
                following[block] = shots
            return clipped

        clipped = sum(map_blocks(convert, samples, repeats * widest(self.shapes[index : stop + 1])))
        return following.reshape(-1, following.shape[2]), clipped


def _by_site(device: Devices, calibration: Noise, selection: Selection) -> dict[int, Device]:
    if not isinstance(device, Mapping):
        return dict.fromkeys(sorted(selection.keys), device)
    if not isinstance(calibration, Mapping) or set(calibration) != set(device):
        raise InputError("a dictionary of devices needs a dictionary of calibrations with the same keys")
    return {index: device[key] for index, key in selection.keys.items()}


def _drives(step: DeviceStep, asked: FloatArray) -> tuple[FloatArray, int]:
    tiles = step.placement.tiles
    drive = np.empty((len(asked) * tiles, step.device.drives), asked.dtype)

    def fill(block: slice) -> int:
        drive[block.start * tiles : block.stop * tiles], beyond = step.drives(asked[block])
        return beyond

    return drive, sum(map_blocks(fill, len(asked), 8 * tiles * step.device.drives))
