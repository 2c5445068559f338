"""Monte Carlo, in blocks that fit the cache: memory grows with neither the repeats nor the width times the samples."""

import math

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, Seed, whole_number
from hwnoise.core.blocks import cut, map_blocks
from hwnoise.core.calibration import Calibration, noise_of
from hwnoise.core.noise.model import NoiseModel
from hwnoise.emulator.sampling.streams import new_key
from hwnoise.networks.layers.pooling import MaxPool
from hwnoise.networks.network import Network, network_of
from hwnoise.networks.outputs import Distribution, Outputs, Reruns, Tally
from hwnoise.networks.scenario import Scenario
from hwnoise.networks.simulation.first_site import EveryNeuron, Maxima, OutputSpace, Route
from hwnoise.networks.simulation.projection import MAX_ENTRIES, affine_end, collapse
from hwnoise.networks.sites.placement import placed

RERUN_SHOTS = 1 << 16
"""Over all samples. Few will do, since reruns share their random numbers and only their differences count."""
_DRAW_COST = 40  # a Gaussian takes about as long as this many multiplications in a matrix product


def simulate(
    net: Network, x: ArrayLike, noise: NoiseModel | Calibration, repeats: int = 100, *, rng: Seed = None
) -> Outputs:
    """Pass each sample of `x` through the noisy network `repeats` times.

    One seed gives the same numbers on any number of threads.
    """
    inputs, repeats, model = network_of(net).checked_inputs(x), whole_number(repeats, "repeats"), noise_of(noise)
    scenario = Scenario(placed(net, inputs, model), inputs, model, new_key(rng))
    return Outputs(sample(scenario, repeats), noise, sampled_reruns(scenario, repeats))


def sampled_reruns(scenario: Scenario, repeats: int) -> Reruns:
    few = min(repeats, math.ceil(RERUN_SHOTS / len(scenario.inputs)))
    return Reruns(
        variance=lambda model: sample(scenario.under(model), repeats, aligned=True).known_variance(),
        votes=lambda model: sample(scenario.under(model), few, aligned=True).votes(),
    )


def sample(scenario: Scenario, repeats: int, *, aligned: bool = False, in_output_space: bool = False) -> Distribution:
    """`aligned` keeps the draws in step between models. `in_output_space` takes that route also where it is slower."""
    dtype = scenario.sampling_type()
    scenario = Scenario(scenario.net.astype(dtype), scenario.inputs, scenario.noise, scenario.key)
    layers, outputs = scenario.net.layers, scenario.sizes[-1]
    every_neuron = EveryNeuron(scenario.step, scenario.first + 1)
    fastest = _shortcut(scenario, repeats, dtype, aligned, in_output_space) or every_neuron
    tally = Tally(len(scenario.inputs), outputs)

    def width(route: Route) -> int:
        return max(route.values_per_shot, *scenario.sizes[route.resume :])

    def run(block: slice) -> int:
        activations, clipped = scenario.activations(block, dtype)
        clipped *= repeats
        route = fastest if fastest is every_neuron or not scenario.step.may_clip(activations) else every_neuron
        draw, values = route.prepare(activations), width(route)
        for chunk in cut(repeats, values):
            count = chunk.stop - chunk.start
            shots: FloatArray = np.empty((len(activations), count, outputs), dtype)
            # Where the repeats need several chunks, each part is one sample, so its shots still run on without a gap.
            for part in cut(len(activations), repeats * values):
                first_shot = (block.start + part.start) * repeats + chunk.start
                batch, beyond = draw(part, first_shot, count)
                clipped += beyond
                batch = batch.reshape(len(batch), *scenario.shapes[route.resume])
                for index in range(route.resume, len(layers)):
                    if index in scenario.steps:
                        batch, _, beyond = scenario.steps[index].forward(batch, first_shot)
                        clipped += beyond
                    else:
                        batch = layers[index].forward(batch)
                shots[part] = batch.reshape(-1, count, outputs)
            tally.add(block, shots)
        return clipped

    per_sample = max(
        scenario.clean_values, fastest.values_per_sample, repeats * outputs, repeats * width(fastest) // 16
    )
    clipped = sum(map_blocks(run, len(scenario.inputs), per_sample))
    return tally.distribution(clipped / (repeats * scenario.analog_values))


def _shortcut(
    scenario: Scenario, repeats: int, dtype: type[np.floating], aligned: bool, in_output_space: bool
) -> Route | None:
    """A route that spares most draws of the first analog layer, with no change to their distribution."""
    step, layers, start = scenario.step, scenario.net.layers, scenario.first + 1
    if scenario.noise.drive_noise or scenario.noise.adc_bits or start == len(layers):
        return None
    if isinstance(pool := layers[start], MaxPool):
        fits = dtype is np.float32 and repeats >= 16 and not step.structure
        return Maxima(step, pool, scenario.shapes[start], start + 1, aligned=aligned) if fits else None
    stop = affine_end(layers, start)
    neurons, outputs, tiles = step.placement.neurons, scenario.sizes[stop], step.placement.tiles
    pairs = outputs * (outputs + 1) // 2
    once = neurons * pairs + 10 * tiles * outputs**3
    each = ((tiles + 1) * outputs + tiles) * (_DRAW_COST + outputs)
    quicker = once + repeats * each < repeats * neurons * (2 * _DRAW_COST + outputs)
    if stop == start or neurons * pairs > MAX_ENTRIES or not (quicker or (in_output_space and tiles <= 16)):
        return None
    return OutputSpace(step, collapse(layers, scenario.shapes, start, stop), stop, dtype)
