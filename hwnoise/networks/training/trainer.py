"""Training with the hardware's noise in the forward pass."""

import functools
import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnoise.core.arrays import FloatArray, Seed, finite_array, generator, whole_number
from hwnoise.core.device import Device, MatrixDevice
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
from hwnoise.networks.products.on_device import matrix_for
from hwnoise.networks.products.scenario import with_fields
from hwnoise.networks.scenario import ranges_or_default
from hwnoise.networks.sites.analog_step import AnalogStep, Passed
from hwnoise.networks.sites.device_step import DeviceStep
from hwnoise.networks.sites.matching import model_for, require_same_conditions
from hwnoise.networks.sites.placement import placed, with_ranges
from hwnoise.networks.sites.selection import Noise, Pick, Picks, Selection, Site, picked, select
from hwnoise.networks.training.kernels import EPSILON, FIRST_DECAY, SECOND_DECAY, adam, cross_entropy, squared_error
from hwnoise.networks.training.physical import rate_boosts, with_room
from hwnoise.networks.training.products import ProductTraining

Loss = Literal["cross_entropy", "squared_error"]

_BLOWN_UP = 3.0  # times the loss of the untrained network, or of a constant answer if that is higher
_HOPELESS = 1e6  # the same before the last epoch, while it could still recover
_BASELINE_SAMPLES = 256
_THREADED_PRODUCT = 1 << 23  # multiplications from which BLAS threads gain more than they cost


class DivergedError(HwnoiseError):
    """Training made the loss far larger, or not finite."""


class SitePass(Protocol):
    """The forward pass of one analog layer, with the slopes for the backward pass."""

    def forward(self, activations: FloatArray, first_shot: int, *, slopes: bool) -> Passed: ...


class StepMaker(Protocol):
    def __call__(self, layer: Analog, neurons: int, noise: NoiseModel, *, rng: Seed) -> SitePass: ...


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
    frozen: Pick | Iterable[Pick] = (),
    epochs: int = 10,
    batch_size: int = 32,
    learning_rate: float = 1e-3,
    loss: Loss = "cross_entropy",
    rng: Seed = None,
    progress: bool | None = None,
    after_epoch: Callable[[Epoch], object] | None = None,
    step: StepMaker = AnalogStep,
) -> Network:
    """A copy of `net`, trained by Adam in float32 with the hardware's noise in the forward pass.

    Where the noise has a span, the network is placed again before each epoch, and comes back placed. Under a
    `MatrixModel`, each batch has a fresh programming, and each product's weights stay within a limit that is learnt
    with them. Raises `DivergedError` rather than return a ruined network.

    Parameters
    ----------
    net, x, noise, analog, ranges
        As for `simulate`. Without `noise`, training is clean.
    labels
        Class numbers; for `loss="squared_error"` the wanted outputs.
    device
        An open device, with its calibration as `noise`. The forward pass then goes through it, and the backward pass
        through the model, so the network also learns what the calibration does not know. A device that multiplies has
        every tile written for each batch.
    frozen
        Layers whose weights stay as they are, by name, glob, class or index.
    epochs, batch_size, learning_rate, loss
        Of Adam. The loss is "cross_entropy" or "squared_error".
    rng
        One seed gives the same order of samples under any noise.
    progress, after_epoch
        Whether to show a bar, and a function that gets each `Epoch`.
    step
        Makes the forward pass of an `Analog` layer.

    Examples
    --------
    >>> import hwnoise as hn
    >>> net, x = hn.Network([hn.Dense([[0.1, 0.2], [0.2, 0.1]])]), [[1.0, 0.0], [0.0, 1.0]]
    >>> hn.train(net, x, [0, 1], hn.MatrixModel(programming_sd=0.1), epochs=30, learning_rate=0.05, rng=0)(x).argmax(1)
    array([0, 1])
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
    weighted, fixed = [index for index, layer in enumerate(net.layers) if layer.parameters], picked(net, frozen)
    placing = ranges_or_default(ranges if selection is None or selection.sites else None)
    selection = selection and with_fields(selection, ranges=ranges)
    sites: dict[int, Site] = {}
    if selection:
        net, sites = with_room(selection.net, placed(selection, inputs, placing).net), selection.sites
    shapes = net.shapes(inputs.shape[1:])
    neurons = {index: math.prod(shapes[index]) for index in sites}
    targets, constant_loss = _checked_targets(labels, loss, len(inputs), math.prod(shapes[-1]))
    # Marks may have been inserted, so layers with weights are matched by their order.
    now = (index for index, layer in enumerate(net.layers) if layer.parameters)
    learning = [index for index, given in zip(now, weighted, strict=True) if given not in fixed]
    trainer = _Trainer(net, learning, cross_entropy if loss == "cross_entropy" else squared_error, rate)
    shuffler = generator(rng)
    key, values = new_key(shuffler), sum(neurons.values())
    for index, site in selection.products.items() if selection else ():
        layer, multiplier = trainer.network.layers[index], cast(MatrixDevice | None, device)
        trainer.products[index] = ProductTraining(layer, site.matrix, multiplier, rng=[key, index])
        values += math.prod(shapes[index]) + math.prod(shapes[index + 1])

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
                share = clipped / max(1, values)
                after_epoch(Epoch(number, mean_loss, accuracy if loss == "cross_entropy" else None, share, current))
    return current


def _through(device: Device, selection: Selection) -> tuple[Selection, StepMaker]:
    sites = {index: Site(name, model_for(device, hardware)) for index, (name, hardware) in selection.sites.items()}
    products = {i: Site(name, matrix_for(device, hardware)) for i, (name, hardware) in selection.products.items()}
    if sites and products:
        raise InputError("training goes through one device, which either carries values or multiplies: not both")
    for hardware in selection.hardware.values():
        require_same_conditions(device.snapshot(), hardware)
    return replace(selection, sites=sites, products=products), lambda layer, neurons, noise, *, rng: DeviceStep(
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

    def __init__(self, net: Network, learning: list[int], loss: Callable[..., tuple[float, int]], rate: float) -> None:
        self.network = Network(
            layer.with_parameters(*(array.astype(np.float32, order="C") for array in layer.parameters.values()))
            for layer in net.layers
        )
        # For each layer, each parameter as a flat view with Adam's two moments.
        self._states = [
            [(array.reshape(-1), *np.zeros((2, array.size), np.float32)) for array in layer.parameters.values()]
            if index in learning
            else []
            for index, layer in enumerate(self.network.layers)
        ]
        if not any(self._states):
            raise InputError("the network has no weights to train, or all are frozen")
        self._first = next(index for index, states in enumerate(self._states) if states)
        self.largest = max(state[0].size for states in self._states for state in states)
        self.steps: dict[int, SitePass] = {}
        self.products: dict[int, ProductTraining] = {}
        self._boosts = rate_boosts(net)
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
        values, passed, clipped = [inputs], {}, []

        def at_site(index: int, batch: FloatArray) -> FloatArray:
            if index in self.products:
                outputs, count = self.products[index].forward(batch)
                clipped.append(count)
                return outputs
            passed[index] = self.steps[index].forward(batch, self._shot, slopes=True)
            return passed[index].outputs

        execute(self.network.layers, inputs, at=dict.fromkeys([*self.steps, *self.products], at_site), kept=values)
        self._shot += len(inputs)
        logits = np.ascontiguousarray(values[-1]).reshape(len(inputs), -1)
        gradient = np.empty_like(logits)
        loss, right = self._loss(logits, targets, gradient)
        if learn:
            self._learn(values, passed, gradient.reshape(values[-1].shape))
        return loss, right, sum(clipped) + sum(each.clipped for each in passed.values())

    def _learn(self, values: list[FloatArray], passed: dict[int, Passed], gradient: FloatArray) -> None:
        self._updates += 1
        correction = math.sqrt(1 - SECOND_DECAY**self._updates)
        rate = self._rate * correction / (1 - FIRST_DECAY**self._updates)
        sites = {index: functools.partial(_times, each.slopes) for index, each in passed.items()}
        for index, product in self.products.items():
            sites[index] = functools.partial(
                product.backward, *values[index : index + 2], to_inputs=index > self._first
            )
        for index, found in backpropagate(
            self.network.layers, values, gradient, self._first, at=sites, to_inputs=False
        ):
            if not self._states[index]:
                continue
            for (parameter, first, second), at_parameter in zip(self._states[index], found.parameters, strict=True):
                adam(parameter, first, second, at_parameter.ravel(), rate * self._boosts[index], EPSILON * correction)
            if index in self.products:
                self.products[index].limit_weights(rate, EPSILON * correction)


def _times(slopes: Any, gradient: FloatArray) -> Gradients:
    return Gradients(gradient * slopes)
