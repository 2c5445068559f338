"""What lets a `Physical` layer train as well as tanh does at the same learning rate."""

from dataclasses import replace

import numpy as np

from hwnoise.networks.layers.physical import Physical
from hwnoise.networks.network import Network

# Training makes a layer's inputs grow severalfold. In their first range they would then clip, or cross many fringes.
_ROOM_TO_GROW = 3.0
_TANH_SPREAD = 0.7  # the standard deviation of a trained tanh layer's outputs
_MOST_BOOST = 10.0


def with_room(given: Network, placed: Network) -> Network:
    """Widens the ranges that placing chose for `Physical` layers."""
    layers = list(placed.layers)
    for index, layer in placed.analog.items():
        if isinstance(layer, Physical) and layer.range and given.analog[index].range is None:
            middle, half = np.mean(layer.range), _ROOM_TO_GROW * np.ptp(layer.range) / 2
            layers[index] = replace(layer, range=(float(middle - half), float(middle + half)))
    return Network(layers)


def rate_boosts(net: Network) -> dict[int, float]:
    """A factor on the learning rate of each layer that reads a `Physical` one.

    Outputs are shares of the brightest channel's peak, so most swing less than tanh, and need larger weights.
    """
    boosts, waiting = {}, 1.0
    for index, layer in enumerate(net.layers):
        if isinstance(layer, Physical):
            inputs = np.linspace(*(layer.range or (0.0, 1.0)), 65)[:, None] + np.zeros(layer.model.width or 1)
            spread = float(np.sqrt(layer.forward(inputs).var(axis=0).mean()))
            waiting = _TANH_SPREAD / min(max(spread, _TANH_SPREAD / _MOST_BOOST), _TANH_SPREAD)
        elif layer.parameters:
            boosts[index], waiting = waiting, 1.0
    return boosts
