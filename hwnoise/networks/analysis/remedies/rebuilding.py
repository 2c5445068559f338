"""Builds a remedy into a network."""

from dataclasses import replace

from numpy.typing import ArrayLike

from hwnoise.core.arrays import Seed
from hwnoise.core.errors import InputError
from hwnoise.networks.analysis.remedies.assignment import lay_out
from hwnoise.networks.analysis.remedies.readout import MAX_SOLVED, corrections, solved_readout
from hwnoise.networks.analysis.remedies.remedy import Remedy
from hwnoise.networks.layers.activations import Clip
from hwnoise.networks.layers.base import Layer
from hwnoise.networks.layers.physical import Physical
from hwnoise.networks.network import Network
from hwnoise.networks.scenario import Scenario, scenario_of
from hwnoise.networks.simulation.projection import affine_end, collapse
from hwnoise.networks.sites.analog_step import AnalogStep
from hwnoise.networks.sites.noise_moments import MAX_ENTRIES
from hwnoise.networks.sites.selection import Noise, Picks
from hwnoise.networks.training.trainer import train

_FITTED_VALUES, _LEAST_SAMPLES = 1 << 23, 1024


def rebuilt(remedy: Remedy, net: Network, x: ArrayLike, noise: Noise | None, analog: Picks, rng: Seed) -> Network:
    scenario = scenario_of(net, x, noise, analog)
    treated = sorted(scenario.steps if remedy.layers is None else set(remedy.layers), reverse=True)
    if not treated or not set(treated) <= set(scenario.steps):
        raise InputError(f"layers must name some of the Analog layers {list(scenario.steps)}, not {remedy.layers}")
    solved = [index for index in treated if remedy.solve_readout and _solvable(remedy, scenario, index)]
    if remedy.solve_readout and not solved:
        raise InputError(
            f"no readout can be solved: that needs an analog layer on at most {MAX_SOLVED:,} channels, whose neurons "
            "are flat or are flattened by the linear layers that follow"
        )
    layers = list(scenario.net.layers)
    for index in treated:
        stop = affine_end(scenario.net.layers, index + 1, scenario.net.analog) if index in solved else index + 1
        layers[index:stop] = _replacement(remedy, scenario, index, stop if index in solved else None)
    changed = Network(layers)
    if not remedy.retrain:
        return changed
    return train(
        changed,
        scenario.inputs,
        scenario.clean_outputs(),
        scenario.selection.again,
        loss="squared_error",
        rng=rng,
        progress=False,
    )


def _solvable(remedy: Remedy, scenario: Scenario, index: int) -> bool:
    stop, width = affine_end(scenario.net.layers, index + 1, scenario.net.analog), scenario.sites[index].model.width
    channels, tiles = remedy.needs(scenario.sizes[index], width)
    channels += tiles * remedy.avoid
    return len(scenario.shapes[stop]) == 1 and channels <= MAX_SOLVED and channels * scenario.sizes[stop] <= MAX_ENTRIES


def _replacement(remedy: Remedy, scenario: Scenario, index: int, solved_until: int | None) -> list[Layer]:
    """For the analog layer, and for the linear layers up to `solved_until`."""
    original, model = scenario.net.analog[index], scenario.sites[index].model
    analog = replace(original, shots=original.shots * remedy.shots)
    rewired = remedy.copies > 1 or remedy.ghosts or remedy.references or remedy.avoid or remedy.stretch
    if not rewired and solved_until is None:
        return [analog]
    if isinstance(original, Physical):
        raise InputError("the neurons of a Physical layer each have their own curve, so only shots and retrain suit it")
    channels = remedy.needs(scenario.sizes[index], model.width)[0]
    activations = scenario.thinned(max(_LEAST_SAMPLES, _FITTED_VALUES // channels)).reaching(index)
    layout = lay_out(remedy, scenario.steps[index], activations)
    step = AnalogStep(analog, len(layout.levels), model, rng=0)
    correcting, left = corrections(layout, step)
    entry: list[Layer] = [layout.spread()] if rewired or len(scenario.shapes[index]) > 1 else []
    # The Clip keeps the range from growing when the network is placed again.
    entry += [Clip(*analog.range)] if remedy.stretch and analog.range else []
    if solved_until is None:
        return [*entry, analog, *correcting, layout.gather(scenario.shapes[index])]

    # A solved readout weighs the ghosts by itself. Only a gain cannot be taken out by a linear map.
    corrected = bool(remedy.references)
    if corrected:
        step = AnalogStep(replace(analog, shots=1), len(layout.levels), left, rng=0)
    readout = collapse(scenario.net.layers, scenario.shapes, index + 1, solved_until)
    readout = solved_readout(layout, step, activations, readout, corrected=corrected)
    return [*entry, analog, *(correcting if corrected else []), readout]
