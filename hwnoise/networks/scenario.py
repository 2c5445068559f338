"""A placed network, its inputs and a model for each site: what `simulate`, `predict` and the analyses start from."""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray
from hwnoise.core.blocks import map_blocks
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.emulator.sampling.streams import normals
from hwnoise.networks.execute import execute
from hwnoise.networks.network import Network, network_of, widest
from hwnoise.networks.sites.analog_step import AnalogStep
from hwnoise.networks.sites.placement import placed
from hwnoise.networks.sites.ranges import Ranges, checked_ranges
from hwnoise.networks.sites.selection import Noise, Picks, Selection, Site, select

SAME_DRAWS = 0x9E3779B9
"""The key of all that should come out the same at each call."""


def scenario_of(
    net: Network,
    x: ArrayLike,
    noise: Noise | None,
    analog: Picks = None,
    key: int = SAME_DRAWS,
    ranges: str | None = None,
) -> "Scenario":
    """Checked and placed."""
    inputs, selection = network_of(net).checked_inputs(x), select(net, noise, analog)
    if selection.products:
        raise InputError("this takes a NoiseModel, and not the model of a device that multiplies")
    return Scenario(placed(selection, inputs, ranges_or_default(ranges)), inputs, key)


def ranges_or_default(ranges: str | None) -> Ranges:
    return checked_ranges(ranges or "least_error")


class Scenario:
    def __init__(self, selection: Selection, inputs: FloatArray, key: int) -> None:
        self.selection, self.net, self.sites = selection, selection.net, selection.sites
        self.inputs, self.key = inputs, key
        self.models = {site.name: site.model for site in self.sites.values()}
        self.shapes = self.net.shapes(inputs.shape[1:])
        self.sizes = [math.prod(shape) for shape in self.shapes]
        self.first = min(self.sites)
        """The index of the first site. All before it is clean."""
        self.clean_values = widest(self.shapes[: self.first + 1])
        self.analog_values = len(inputs) * sum(self.sizes[index] for index in self.sites)

    @functools.cached_property
    def steps(self) -> dict[int, AnalogStep]:
        return {
            index: AnalogStep(
                self.net.analog[index], self.sizes[index], site.model, rng=[self.key, *site.name.encode()]
            )
            for index, site in self.sites.items()
        }

    @property
    def step(self) -> AnalogStep:
        return self.steps[self.first]

    def under(self, models: Mapping[str, NoiseModel]) -> "Scenario":
        """With these models at the sites that they name. The other sites are clean."""
        sites = {index: Site(name, models[name]) for index, (name, _) in self.sites.items() if name in models}
        return Scenario(replace(self.selection, sites=sites), self.inputs, self.key)

    def on(self, inputs: FloatArray) -> "Scenario":
        return Scenario(self.selection, inputs, self.key)

    def thinned(self, samples: int) -> "Scenario":
        """At most this many of the samples, evenly spaced."""
        return self.on(self.inputs[:: math.ceil(len(self.inputs) / samples)])

    def shortened(self) -> "Scenario":
        """From the first site on, for jobs that are repeated; unless its inputs would take far more memory."""
        if not self.first or self.sizes[self.first] > 2 * self.sizes[0]:
            return self
        inputs = Network(self.net.layers[: self.first])(self.inputs)
        sites = {index - self.first: site for index, site in self.sites.items()}
        return Scenario(
            replace(self.selection, net=Network(self.net.layers[self.first :]), sites=sites), inputs, self.key
        )

    @property
    def readings(self) -> int:
        """How many one pass over the samples takes on a device."""
        each = (
            step.placement.tiles * (step.placement.shots + self.sites[index].model.settling_readings)
            for index, step in self.steps.items()
        )
        return len(self.inputs) * sum(each)

    def repeats_for(self, shots: float) -> int:
        """The repeats that make about this many shots over all samples."""
        return max(2, math.ceil(shots / len(self.inputs)))

    def activations(self, block: slice, dtype: type[np.floating]) -> tuple[FloatArray, int]:
        """The first site's values without noise (sample, neuron); and how many were out of its reach."""
        batch = execute(self.net.layers, self.inputs[block].astype(dtype, copy=False), stop=self.first)
        return self.step.driven(batch.reshape(len(batch), -1))

    def reaching(self, index: int) -> FloatArray:
        """What reaches a layer without noise, as (sample, value) in float64."""
        inputs = self.inputs.astype(np.float64, copy=False)
        return (Network(self.net.layers[:index])(inputs) if index else inputs).reshape(len(inputs), -1)

    def clean_outputs(self) -> FloatArray:
        return self.reaching(len(self.net.layers))

    @functools.cached_property
    def detector_acts(self) -> bool:
        """Whether the first site's detector rounds its values, or noise can take one to an end of its range."""

        def acts(block: slice) -> bool:
            return self.step.detector_acts(self.activations(block, np.float64)[0])

        return not self.step.is_linear and (
            acts(slice(1)) or any(map_blocks(acts, len(self.inputs), self.clean_values))
        )

    @functools.cached_property
    def sampling_type(self) -> type[np.floating]:
        """float32, unless its rounding or its range would show in the noise."""
        few: FloatArray = self.inputs[:: math.ceil(len(self.inputs) / 4)].astype(np.float64)
        visible = []

        def stir(index: int, both: FloatArray) -> FloatArray:
            both = self.net.layers[index].forward(both)
            step, (clean, stirred) = self.steps[index], both.reshape(2, len(few), -1)
            deviation = step.moments.deviation(clean) + step.adc_step
            visible.append(step.shows_in_float32(clean, deviation))
            return np.concatenate([clean, stirred + deviation * normals(0, 0, 0, *clean.shape)]).reshape(both.shape)

        with np.errstate(over="ignore", invalid="ignore"):
            both = execute(self.net.layers, np.concatenate([few, few]), at=dict.fromkeys(self.sites, stir))
            clean, stirred = np.split(both, 2)
            # A large bias, as of a regression in its own units, can hide the noise at the outputs too.
            visible.append(np.abs(stirred - clean).max() > 1e-5 * np.abs(clean).max())
        return np.float32 if all(visible) else np.float64
