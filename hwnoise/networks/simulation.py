"""Monte Carlo."""

import math

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import Seed, whole_number
from hwnoise.core.calibration import Calibration, noise_of
from hwnoise.core.noise import NoiseModel
from hwnoise.emulator.sources import new_key
from hwnoise.networks.analog import AnalogStep
from hwnoise.networks.blocks import map_blocks
from hwnoise.networks.network import Network, network_of, widest
from hwnoise.networks.outputs import Distribution, Outputs, Tally
from hwnoise.networks.placement import placed


def simulate(
    net: Network, x: ArrayLike, noise: NoiseModel | Calibration, repeats: int = 100, *, rng: Seed = None
) -> Outputs:
    """Pass each sample through the noisy network `repeats` times."""
    inputs, repeats, key = network_of(net).checked_inputs(x), whole_number(repeats, "repeats"), new_key(rng)
    net = placed(net, inputs, noise_of(noise))
    shapes = net.shapes(inputs.shape[1:])

    def sample(model: NoiseModel) -> Distribution:
        steps = {i: AnalogStep(layer, math.prod(shapes[i]), model, rng=[key, i]) for i, layer in net.analog.items()}
        tally = Tally(len(inputs), math.prod(shapes[-1]))

        def run(block: slice) -> int:
            batch, clipped = inputs[block], 0
            for index, layer in enumerate(net.layers):
                if index in steps:
                    copies = repeats if index == min(steps) else 1
                    batch, _, count = steps[index].forward(batch, block.start * repeats, repeats=copies)
                    clipped += count
                else:
                    batch = layer.forward(batch)
            tally.add(block, np.reshape(batch, (block.stop - block.start, repeats, -1)))
            return clipped

        clipped = sum(map_blocks(run, len(inputs), repeats * widest(shapes[min(steps) :])))
        return tally.distribution(clipped / (len(inputs) * repeats * sum(math.prod(shapes[i]) for i in steps)))

    return Outputs(sample(noise_of(noise)), noise, sample)
