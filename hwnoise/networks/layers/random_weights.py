"""Layers with random weights, to start training from. The weights follow Glorot and Bengio (2010); biases are 0."""

import math

import numpy as np

from hwnoise.core.arrays import FloatArray, Seed, generator, whole_number
from hwnoise.networks.layers.base import Dense
from hwnoise.networks.layers.convolution import Conv2d, Pair


def random_dense(inputs: int, outputs: int, *, rng: Seed = None) -> Dense:
    """A `Dense` layer with Glorot's random weights and a bias of zero, to start training from.

    Parameters
    ----------
    inputs, outputs
        Its widths.
    rng
        A seed or a numpy Generator.

    Examples
    --------
    >>> import hwnoise as hn
    >>> hn.random_dense(784, 32, rng=0)
    Dense(w=784×32, b=32)
    """
    shape = whole_number(inputs, "inputs"), whole_number(outputs, "outputs")
    return Dense(_uniform(shape, rng), np.zeros(outputs, np.float32))


def random_conv2d(
    channels: int, filters: int, size: int, *, stride: Pair = 1, padding: Pair = 0, rng: Seed = None
) -> Conv2d:
    """A `Conv2d` layer with Glorot's random weights and a bias of zero, to start training from.

    Parameters
    ----------
    channels, filters
        The channels of the images that go in, and of those that come out.
    size
        The side of a filter.
    stride, padding
        As for `Conv2d`.
    rng
        A seed or a numpy Generator.

    Examples
    --------
    >>> import hwnoise as hn
    >>> hn.random_conv2d(1, 6, 5, rng=0)
    Conv2d(w=6×1×5×5, b=6)
    """
    shape = whole_number(filters, "filters"), whole_number(channels, "channels"), whole_number(size, "size"), size
    return Conv2d(_uniform(shape, rng), np.zeros(filters, np.float32), stride=stride, padding=padding)


def _uniform(shape: tuple[int, ...], rng: Seed) -> FloatArray:
    limit = math.sqrt(6 / ((shape[0] + shape[1]) * math.prod(shape[2:])))
    return generator(rng).uniform(-limit, limit, shape).astype(np.float32)
