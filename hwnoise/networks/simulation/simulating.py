"""Monte Carlo, in blocks that fit the cache: memory grows with neither the repeats nor the width times the samples."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, Seed, whole_number
from hwnoise.core.blocks import cut, map_blocks
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.progress import Advance, progress_bar
from hwnoise.emulator.sampling.streams import new_key
from hwnoise.networks.execute import execute
from hwnoise.networks.modules import for_modules, is_module
from hwnoise.networks.network import Network
from hwnoise.networks.outputs import Distribution, Outputs, Reruns, Votes
from hwnoise.networks.products.sampling import ProductOutputs, ProductSampling, product_reruns
from hwnoise.networks.products.scenario import product_scenario_of, takes_products
from hwnoise.networks.scenario import Scenario, scenario_of
from hwnoise.networks.simulation.first_site import EveryNeuron, Route, quickest_route
from hwnoise.networks.simulation.tally import PATIENCE_S, Tally
from hwnoise.networks.sites.selection import Noise, Picks

_RERUN_SHOTS, _RERUN_S = 1 << 16, 0.05  # few will do, since reruns share their draws and only differences count
_FEWEST_SHOTS = 1 << 11


def simulate(
    net: "Network | Any",
    x: "ArrayLike | Any",
    noise: Noise | None = None,
    repeats: int = 100,
    *,
    analog: Picks = None,
    chips: int | None = None,
    age_s: float | None = None,
    ranges: str | None = None,
    metric: Callable[..., Any] | None = None,
    rng: Seed = None,
    progress: bool | None = None,
) -> Outputs:
    """Pass each sample of `x` through the noisy network `repeats` times.

    Parameters
    ----------
    net, x
        A `Network` or a PyTorch module, and its samples along the first axis.
    noise
        A `NoiseModel`, a `MatrixModel` or a calibration; or a dictionary of them, by site.
    analog
        The sites, by name, glob, class or index. By default a `NoiseModel` acts at each `Analog` and `Physical`
        layer, and a `MatrixModel` at each `Dense` and `Conv2d`.
    age_s
        The time since the weights were written, in place of the `MatrixModel`'s own.
    ranges
        "least_error", the default, or "min_max"; for products and PyTorch modules also "per_sample".
    metric
        For a PyTorch module, what its outputs are scored by.
    repeats
        How many shots each sample gets.
    chips
        How many times the weights of a `MatrixModel` are programmed. By default each repeat has a fresh programming.
    rng
        One seed gives the same numbers on any number of threads.
    progress
        Whether to show a bar. By default long jobs do.

    Examples
    --------
    >>> import hwnoise as hn
    >>> net = hn.Network([hn.Dense([[1.0, -1.0], [0.5, 0.5]])])
    >>> hn.simulate(net, [[1.0, 0.0]], hn.MatrixModel(programming_sd=0.05), rng=0).accuracy([0]).value
    1.0
    """
    if is_module(net):
        options = {"analog": analog, "chips": chips, "age_s": age_s, "ranges": ranges, "metric": metric}
        return for_modules().simulate(net, x, noise, repeats, rng=rng, progress=progress, **options)  # type: ignore[no-any-return]
    repeats = whole_number(repeats, "repeats")
    if takes_products(noise, analog, metric, chips=chips, age_s=age_s):
        if chips is not None and whole_number(chips, "chips") > repeats:
            raise InputError(f"{chips} chips need at least as many repeats, not {repeats}")
        sampling = ProductSampling(product_scenario_of(net, x, noise, analog, new_key(rng), ranges, age_s))
        found = sampling.run(repeats, chips, progress=progress)
        return ProductOutputs(found, sampling, product_reruns(sampling.scenario, repeats))
    scenario = scenario_of(net, x, noise, analog, new_key(rng), ranges)
    found = Sampling(scenario, repeats).run(progress=progress)
    return Outputs(found, scenario.selection, sampled_reruns(scenario, repeats))


def sampled_reruns(scenario: Scenario, repeats: int) -> Reruns:
    shortened = functools.cache(scenario.shortened)

    @functools.cache
    def size() -> tuple[int, int]:
        """Every how many samples are taken, and how often."""
        shots, samples = affordable_shots(scenario, _RERUN_SHOTS, _RERUN_S), len(scenario.inputs)
        return max(1, samples // shots), min(repeats, math.ceil(shots / samples))

    def votes(models: Mapping[str, NoiseModel]) -> Votes:
        (step, few), job = size(), shortened()
        found = Sampling(job.on(job.inputs[::step]).under(models), few, aligned=True).run().votes()
        return found._replace(samples=slice(None, None, step))

    return Reruns(
        lambda models: Sampling(shortened().under(models), repeats, aligned=True).run().known_variance(),
        votes,
        scenario.readings,
    )


def affordable_shots(scenario: Scenario, most: int, seconds: float) -> int:
    """`most` shots over all samples; or on a costly network as many as one core draws in about `seconds`."""
    shot_ns = Sampling(scenario, scenario.repeats_for(most)).shot_ns
    return min(most, max(_FEWEST_SHOTS, round(seconds * 1e9 / shot_ns)))


class Sampling:
    """`repeats` shots of each sample. `aligned` keeps the draws in step between models, at some cost in speed."""

    def __init__(self, scenario: Scenario, repeats: int, *, aligned: bool = False) -> None:
        self._scenario, self._repeats = scenario, repeats
        self._route = quickest_route(scenario, repeats, aligned=aligned)
        later = range(self._route.resume, len(scenario.net.layers))
        steps, layers, shapes = scenario.steps, scenario.net.layers, scenario.shapes
        self.shot_ns = self._route.cost_ns(repeats) + 5 * scenario.sizes[-1]
        self.shot_ns += sum(steps[i].cost_ns if i in steps else layers[i].cost_ns(shapes[i]) for i in later)
        self.seconds = 1e-9 * self.shot_ns * repeats * len(scenario.inputs)
        """Roughly, on one core."""

    def run(self, tally: Tally | None = None, *, progress: bool | None = False) -> Distribution:
        """With `tally`, these shots are added to those in it."""
        scenario, repeats, route = self._scenario, self._repeats, self._route
        tally = tally or Tally(len(scenario.inputs), scenario.sizes[-1])
        each = max(scenario.clean_values, route.values_per_sample, repeats * scenario.sizes[-1])
        shown = False if progress is None and self.seconds < PATIENCE_S else progress
        with progress_bar("Sampling", len(scenario.inputs) * repeats, shown) as advance:
            task = self._task(tally, advance)
            clipped = sum(map_blocks(task, len(scenario.inputs), max(each, repeats * self._width(route) // 16)))
        return tally.distribution(clipped / (repeats * scenario.analog_values))

    def _width(self, route: Route) -> int:
        scenario = self._scenario
        later = (step.values_per_shot for index, step in scenario.steps.items() if index >= route.resume)
        return max(route.values_per_shot, *scenario.sizes[route.resume :], *later)

    def _task(self, tally: Tally, advance: Advance) -> Callable[[slice], int]:
        scenario, repeats, dtype = self._scenario, self._repeats, self._scenario.sampling_type
        layers, outputs = scenario.net.astype(dtype, copy=False).layers, scenario.sizes[-1]
        every_neuron, earlier = EveryNeuron(scenario), tally.repeats * len(scenario.inputs)

        def task(block: slice) -> int:
            activations, beyond = scenario.activations(block, dtype)
            clipped, first_shot = [beyond * repeats], 0

            def at_site(index: int, batch: FloatArray) -> FloatArray:
                noisy, _, count = scenario.steps[index].forward(batch, first_shot)
                clipped.append(count)
                return noisy

            plain = type(self._route) is EveryNeuron or scenario.step.detector_acts(activations)
            route, sites = every_neuron if plain else self._route, dict.fromkeys(scenario.sites, at_site)
            draw, values = route.prepare(activations), self._width(route)
            for chunk in cut(repeats, values):
                count = chunk.stop - chunk.start
                # Where the repeats need several chunks, each part is one sample, so its shots run on without a gap.
                for part in cut(len(activations), repeats * values):
                    first_shot = earlier + (block.start + part.start) * repeats + chunk.start
                    batch, beyond = draw(part, first_shot, count)
                    batch = execute(layers, batch.reshape(-1, *scenario.shapes[route.resume]), route.resume, at=sites)
                    tally.add(
                        slice(block.start + part.start, block.start + part.stop), batch.reshape(-1, count, outputs)
                    )
                    clipped[:] = [beyond + sum(clipped)]
                advance(len(activations) * count)
            return sum(clipped)

        return task
