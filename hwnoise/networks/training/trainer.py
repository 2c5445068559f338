"""Training with the hardware's noise in the forward pass."""

import functools
import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnoise.core.arrays import FloatArray, Seed, finite_array, generator, whole_number
from hwnoise.core.device import Device
from hwnoise.core.errors import HwnoiseError, InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.progress import progress_bar
from hwnoise.core.threads import one_blas_thread
from hwnoise.emulator.sampling.streams import new_key
from hwnoise.networks.execute import backpropagate, execute
from hwnoise.networks.layers.base import Analog, Gradients
from hwnoise.networks.layers.physical import Physical
from hwnoise.networks.network import Network, network_of
from hwnoise.networks.outputs import checked_labels
from hwnoise.networks.scenario import ranges_or_default
from hwnoise.networks.sites.analog_step import AnalogStep, Passed
from hwnoise.networks.sites.device_step import DeviceStep
from hwnoise.networks.sites.placement import placed, with_ranges
from hwnoise.networks.sites.running.matching import model_for, require_same_conditions
from hwnoise.networks.sites.selection import Noise, Picks, Selection, Site, select
from hwnoise.networks.training.kernels import EPSILON, FIRST_DECAY, SECOND_DECAY, adam, cross_entropy, squared_error

Loss = Literal["cross_entropy", "squared_error"]

_BLOWN_UP = 3.0  # times the loss of the untrained network, or of a constant answer if that is higher
_HOPELESS = 1e6  # the same before the last epoch, while it could still recover
_BASELINE_SAMPLES = 256
_THREADED_PRODUCT = 1 << 23  # multiplications from which BLAS threads gain more than they cost


class DivergedError(HwnoiseError):
    """Training made the loss far larger, or not finite."""


class Step(Protocol):
    """The forward pass of one analog layer, with the slopes for the backward pass."""

    def forward(self, activations: FloatArray, first_shot: int, *, slopes: bool) -> Passed: ...


class StepMaker(Protocol):
    def __call__(self, layer: Analog, neurons: int, noise: NoiseModel, *, rng: Seed) -> Step: ...


@dataclass(frozen=True)
class Epoch:
    """`loss` and `accuracy` are averages over the epoch's batches, with the noise on."""

    number: int
    loss: float
    accuracy: float | None
    clipped: float
    """The fraction of analog values that met an end of the span or of the detector's range."""
    network: Network


def train(
    net: Network,
    x: ArrayLike,
    labels: ArrayLike,
    noise: Noise | None = None,
    *,
    analog: Picks = None,
    device: Device | None = None,
    ranges: str | None = None,
    epochs: int = 10,
    batch_size: int = 32,
    learning_rate: float = 1e-3,
    loss: Loss = "cross_entropy",
    rng: Seed = None,
    progress: bool | None = None,
    after_epoch: Callable[[Epoch], object] | None = None,
    step: StepMaker = AnalogStep,
) -> Network:
    """A copy of `net`, trained by Adam in float32 with new noise on its `Analog` layers for each sample.

    `labels` are class numbers; for `loss="squared_error"` they are the wanted outputs. Where the noise has a span, the
    network is placed again before each epoch, and comes back placed. One seed gives the same order of samples under
    any noise. Raises `DivergedError` rather than return a ruined network.

    With an open `device`, and its calibration as `noise`, the forward pass goes through the device and the backward
    pass through the calibrated model. The network then also learns the errors that the calibration does not know.
    """
    inputs = network_of(net).checked_inputs(x).astype(np.float32, order="C", copy=False)
    epochs, batch_size = whole_number(epochs, "epochs"), whole_number(batch_size, "batch_size")
    if not (rate := float(finite_array(learning_rate, "learning_rate", []))) > 0:
        raise InputError(f"learning_rate must be above 0, not {learning_rate}")
    if device is not None and noise is None:
        raise InputError("training through a device needs its calibration, as noise")
    selection = None if noise is None and analog is None else select(net, noise, analog)
    if selection and device is not None:
        selection, step = _through(device, selection)
    placing = ranges_or_default(ranges)
    selection = selection and placed(selection, inputs, placing)
    net, sites = (selection.net, selection.sites) if selection else (net, {})
    shapes = net.shapes(inputs.shape[1:])
    neurons = {index: math.prod(shapes[index]) for index in sites}
    targets, constant_loss = _checked_targets(labels, loss, len(inputs), math.prod(shapes[-1]))
    trainer = _Trainer(net, cross_entropy if loss == "cross_entropy" else squared_error, rate)
    shuffler = generator(rng)
    key = new_key(shuffler)

    def snapshot() -> Network:
        ranged = [i for i, layer in net.analog.items() if layer.range or (i in sites and sites[i].model.span)]
        models = {i: sites[i].model if i in sites else None for i in ranged if not isinstance(net.layers[i], Physical)}
        return with_ranges(trainer.network.astype(np.float32), inputs, models, placing)

    current = snapshot()
    small = batch_size * trainer.largest < _THREADED_PRODUCT
    with progress_bar("Training", epochs * len(inputs), progress) as advance:
        for number in range(1, epochs + 1):
            trainer.steps = {i: step(current.analog[i], neurons[i], sites[i].model, rng=[key, i]) for i in sites}
            order = shuffler.permutation(len(inputs))
            with np.errstate(all="ignore"), one_blas_thread() if small else nullcontext():
                if number == 1:
                    some = order[:_BASELINE_SAMPLES]
                    baseline = max(
                        constant_loss, trainer.batch(inputs[some], targets[some], learn=False)[0] / len(some)
                    )
                mean_loss, accuracy, clipped = trainer.epoch(inputs, targets, order, batch_size, advance)
                limit = baseline * (_BLOWN_UP if number == epochs else _HOPELESS)
                if not trainer.finite(mean_loss) or mean_loss > limit > 0:
                    outcome = f"to {mean_loss:.3g}" if trainer.finite(mean_loss) else "out of range"
                    raise DivergedError(
                        f"training diverged in epoch {number}: the loss went {outcome}. "
                        f"Lower learning_rate from {rate:g}, or scale x to about 1"
                    )
                if device is not None and number == epochs:
                    # The device's offsets were learnt at these ranges, and would weigh differently at others.
                    layers = trainer.network.astype(np.float32).layers
                    current = Network(current.analog.get(index, layer) for index, layer in enumerate(layers))
                else:
                    current = snapshot()
            if after_epoch is not None:
                share = clipped / max(1, sum(neurons.values()))
                after_epoch(Epoch(number, mean_loss, accuracy if loss == "cross_entropy" else None, share, current))
    return current


def _through(device: Device, selection: Selection) -> tuple[Selection, StepMaker]:
    sites = {index: Site(name, model_for(device, hardware)) for index, (name, hardware) in selection.sites.items()}
    for site in selection.sites.values():
        require_same_conditions(device.snapshot(), site.hardware)
    return replace(selection, sites=sites), lambda layer, neurons, noise, *, rng: DeviceStep(
        layer, neurons, noise, device
    )


def _checked_targets(labels: ArrayLike, loss: Loss, samples: int, outputs: int) -> tuple[NDArray[Any], float]:
    """The targets, and the loss of an answer that ignores the input."""
    if loss == "cross_entropy":
        return checked_labels(labels, samples, outputs), math.log(outputs)
    if loss != "squared_error":
        raise InputError(f"loss must be 'cross_entropy' or 'squared_error', not {loss!r}")
    targets = finite_array(labels, "labels")
    if targets.shape[:1] != (samples,) or targets.size != samples * outputs:
        raise InputError(f"labels must hold {outputs} outputs for each of {samples} samples, not {targets.shape}")
    targets = targets.reshape(samples, outputs)
    # A constant would meet equal targets exactly, so they are judged against an answer of zero.
    spread = targets.var(axis=0) if np.ptp(targets, axis=0).any() else np.square(targets[0], dtype=np.float64)
    return targets.astype(np.float32), float(spread.mean())


class _Trainer:
    """Owns a copy of the parameters, and updates it in place."""

    def __init__(self, net: Network, loss: Callable[..., tuple[float, int]], rate: float) -> None:
        self.network = Network(
            layer.with_parameters(*(array.astype(np.float32, order="C") for array in layer.parameters.values()))
            for layer in net.layers
        )
        # For each layer, each parameter as a flat view with Adam's two moments.
        self._states = [
            [(array.reshape(-1), *np.zeros((2, array.size), np.float32)) for array in layer.parameters.values()]
            for layer in self.network.layers
        ]
        if not any(self._states):
            raise InputError("the network has no weights to train")
        self._first = next(index for index, states in enumerate(self._states) if states)
        self.largest = max(state[0].size for states in self._states for state in states)
        self.steps: dict[int, Step] = {}
        self._loss, self._rate, self._updates, self._shot = loss, rate, 0, 0

    def finite(self, loss: float) -> bool:
        arrays = (array for states in self._states for state in states for array in state)
        return math.isfinite(loss) and all(np.isfinite(array).all() for array in arrays)

    def epoch(
        self, inputs: FloatArray, targets: NDArray[Any], order: NDArray[Any], size: int, advance: Callable[[int], None]
    ) -> tuple[float, float, float]:
        """The loss, right answers and clipped values for each sample. It stops at a loss that is not finite."""
        loss, right, clipped = 0.0, 0, 0
        shuffled = targets[order]
        for start in range(0, len(order), size):
            batch = inputs.take(order[start : start + size], axis=0)
            batch_loss, batch_right, batch_clipped = self.batch(batch, shuffled[start : start + size], learn=True)
            loss, right, clipped = loss + batch_loss, right + batch_right, clipped + batch_clipped
            if not math.isfinite(loss):
                break
            advance(len(batch))
        return loss / len(order), right / len(order), clipped / len(order)

    def batch(self, inputs: FloatArray, targets: NDArray[Any], *, learn: bool) -> tuple[float, int, int]:
        values, passed = [inputs], {}

        def at_site(index: int, batch: FloatArray) -> FloatArray:
            passed[index] = self.steps[index].forward(batch, self._shot, slopes=True)
            return passed[index].outputs

        execute(self.network.layers, inputs, at=dict.fromkeys(self.steps, at_site), kept=values)
        self._shot += len(inputs)
        logits = np.ascontiguousarray(values[-1]).reshape(len(inputs), -1)
        gradient = np.empty_like(logits)
        loss, right = self._loss(logits, targets, gradient)
        if learn:
            self._learn(values, passed, gradient.reshape(values[-1].shape))
        return loss, right, sum(each.clipped for each in passed.values())

    def _learn(self, values: list[FloatArray], passed: dict[int, Passed], gradient: FloatArray) -> None:
        self._updates += 1
        correction = math.sqrt(1 - SECOND_DECAY**self._updates)
        rate = self._rate * correction / (1 - FIRST_DECAY**self._updates)
        sites = {index: functools.partial(_times, each.slopes) for index, each in passed.items()}
        for index, found in backpropagate(
            self.network.layers, values, gradient, self._first, at=sites, to_inputs=False
        ):
            for (parameter, first, second), at_parameter in zip(self._states[index], found.parameters, strict=True):
                adam(parameter, first, second, at_parameter.ravel(), rate, EPSILON * correction)


def _times(slopes: Any, gradient: FloatArray) -> Gradients:
    return Gradients(gradient * slopes)
