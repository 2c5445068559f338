"""A layer whose product a device does, in training: with a fresh programming for each batch."""

import math

import numpy as np

from hwnoise.core.arrays import FloatArray, Seed
from hwnoise.core.device import MatrixDevice
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.emulator.sampling.streams import new_key
from hwnoise.networks.layers.base import Gradients, Layer, Weighted
from hwnoise.networks.layers.convolution import Conv2d
from hwnoise.networks.products.chip import Multiplied, batch_of, in_range, rows_of, with_bias
from hwnoise.networks.products.on_device import DeviceProduct
from hwnoise.networks.products.ranges import ProductRanges
from hwnoise.networks.products.step import Product, matrix_of, typical_rows
from hwnoise.networks.training.kernels import adam

_BATCHES_PER_RANGE = 8
_AT_THE_LIMIT = 0.97  # Adam's steps keep lifting weights off the limit that holds them
_LOWEST_LIMIT = 2.0  # times the rms weight: below it the layer shrinks, until Adam's steps are too coarse for it
_LIMIT_PACE = 10  # the limit's logarithm moves at most this many times as fast as a weight


class ProductTraining:
    """`layer`'s weights are updated in place by the trainer, and kept within a limit that is itself learnt.

    A device's errors are shares of the largest weight. So a lower limit makes them smaller, and costs what the weights
    at the limit would have gained beyond it. Both show in the gradient of the loss.
    """

    def __init__(self, layer: Layer, model: MatrixModel, device: MatrixDevice | None, *, rng: Seed) -> None:
        self._layer, self._model, self._device, self._key = layer, model, device, new_key(rng)
        self._weights, self._batches, self._ranges = matrix_of(layer), 0, ProductRanges()
        self._axis = 0 if model.column_scales else None
        self._errs = bool(model.terms or model.limits or device)
        largest = np.atleast_1d(np.maximum(np.abs(self._weights).max(axis=self._axis), self._lowest_limit()))
        self._log_limit = np.log(np.where(largest > 0, largest, 1.0)).astype(np.float32)
        self._moments = np.zeros((2, len(largest)), np.float32)

    def _lowest_limit(self) -> FloatArray:
        return np.asarray(_LOWEST_LIMIT * np.sqrt(np.mean(self._weights**2, axis=self._axis)))

    def forward(self, batch: FloatArray) -> Multiplied:
        layer, renew = self._layer, self._batches % _BATCHES_PER_RANGE == 0
        if not math.isfinite(batch.sum() + self._weights.sum()):  # training has diverged, and no device may get NaN
            self._as_held = layer
            return layer.forward(batch), 0
        typical = typical_rows(layer, batch) if renew or (batch.min() < 0 and not self._ranges.signed) else self._ranges
        product = Product(self._weights, self._model, typical, rng=self._key)
        self._ranges, self._batches, self._as_held = product.ranges, self._batches + 1, layer
        if self._device is None:
            chip = product.programmed(self._batches)
            held = chip.effective.T.reshape(layer.w.shape) if isinstance(layer, Conv2d) else chip.effective
            self._as_held = layer.with_parameters(held, *list(layer.parameters.values())[1:])
            return chip.forward(layer, batch, 0)

        def through(scaled: FloatArray) -> Multiplied:
            assert self._device is not None
            outputs, clipped = DeviceProduct(product, self._device).in_layer_range(rows_of(layer, scaled))
            return batch_of(layer, scaled, outputs), clipped

        outputs, clipped = in_range(product, batch, through)
        return with_bias(layer, outputs), clipped

    def backward(self, inputs: FloatArray, outputs: FloatArray, gradient: FloatArray, *, to_inputs: bool) -> Gradients:
        """Rounding and clipping pass the gradient unchanged."""
        found = self._as_held.backward(inputs, outputs, gradient, to_inputs=to_inputs)
        at_weights = found.parameters[0]
        at_weights = at_weights.reshape(len(at_weights), -1).T if isinstance(self._layer, Conv2d) else at_weights
        layer = self._layer
        assert isinstance(layer, Weighted)
        pulls = gradient * (outputs if layer.b is None else outputs - layer.b.reshape(-1, *[1] * (outputs.ndim - 2)))
        # The outputs' errors are proportional to the limit, and so are the weights that it holds. The others are not.
        self._free = np.abs(self._weights) < _AT_THE_LIMIT * np.exp(self._log_limit)
        slopes = pulls.sum(axis=(0, *range(2, pulls.ndim))) - (self._weights * at_weights * self._free).sum(axis=0)
        self._slopes = np.atleast_1d(slopes if self._axis == 0 else slopes.sum()).astype(np.float32)
        if found.inputs is None:
            return found
        # They also grow with the inputs. Blind to that, earlier layers would grow without end to outshine them.
        each = tuple(range(1, inputs.ndim))
        unexplained = pulls.sum(axis=each, keepdims=True) - (inputs * found.inputs).sum(axis=each, keepdims=True)
        along = inputs / ((inputs**2).sum(axis=each, keepdims=True) + np.float32(1e-20))
        return found._replace(inputs=found.inputs + unexplained * along)

    def limit_weights(self, rate: float, epsilon: float) -> None:
        """After the trainer's step, with that step's rate. The weights at the limit move with it."""
        if not self._errs or not math.isfinite(self._slopes.sum()):
            return
        weights, before = self._weights, np.exp(self._log_limit)
        # A limit that moved far faster than the weights would carry off those that try to leave it.
        pace = min(_LIMIT_PACE, 2 / float(before.mean()))
        adam(self._log_limit, self._moments[0], self._moments[1], self._slopes, min(pace * rate, 0.05), epsilon)
        learnt = np.exp(self._log_limit)
        highest = np.abs(weights).max(axis=self._axis) * learnt / before + np.float32(2 * rate)
        limit = np.maximum(np.minimum(learnt, highest), self._lowest_limit())
        np.multiply(weights, np.minimum(limit, np.maximum(learnt, before)) / before, out=weights, where=~self._free)
        np.clip(weights, -limit, limit, out=weights)
        self._log_limit[:] = np.log(limit)
