"""Monte Carlo over programmings and readings, in memory that does not grow with either."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.blocks import map_blocks
from hwnoise.core.calibration import Model
from hwnoise.core.estimate import Estimate
from hwnoise.core.progress import progress_bar
from hwnoise.networks.execute import execute
from hwnoise.networks.outputs import Distribution, Outputs, Reruns, Votes, checked_labels
from hwnoise.networks.products.chip import Chip
from hwnoise.networks.products.scenario import ProductScenario
from hwnoise.networks.simulation.tally import PATIENCE_S, Tally

KEPT_CHIPS = 64  # whose decisions are kept: they give the spread between programmings to 9%
_RERUN_SAMPLES, _RERUN_REPEATS = 2048, 4  # few will do, since reruns share their draws and only differences count
_RERUN_S = 0.2


class ProductSampling:
    """Adds up shots of all samples, one programming after the other."""

    def __init__(self, scenario: ProductScenario) -> None:
        self.scenario, samples = scenario, len(scenario.inputs)
        self._tally, self._clipped, self.chips, self.repeats = Tally(samples, scenario.sizes[-1]), 0, 0, 0
        self._winners = np.zeros((KEPT_CHIPS, samples), np.min_scalar_type(scenario.sizes[-1]))
        self._layers = scenario.net.astype(scenario.sampling_type, copy=False).layers

    @property
    def winners(self) -> IntArray:
        """The largest output (chip, sample) in the first shot of each of the first chips."""
        return self._winners[: self.chips]

    def run(self, repeats: int, chips: int | None = None, *, progress: bool | None = False) -> Distribution:
        """Adds `repeats` shots of each sample, shared evenly among `chips` programmings: by default one for each."""
        scenario, samples = self.scenario, len(self.scenario.inputs)
        chips = (chips or repeats) if scenario.differs_by_programming else 1
        shown = False if progress is None and scenario.seconds * repeats < PATIENCE_S else progress
        with progress_bar("Sampling", samples * repeats, shown) as advance:
            for chip in range(chips):
                programmed, left = scenario.chips(self.chips), repeats // chips + (chip < repeats % chips)
                # Few samples are taken several times at once, so that BLAS has rows to work on.
                at_once, first = max(1, 256 // samples), True
                while left:
                    count = min(left, at_once)
                    task = self._task(programmed, count, first and self.chips < KEPT_CHIPS)
                    self._clipped += sum(map_blocks(task, samples, count * scenario.values_per_sample))
                    self.repeats, left, first = self.repeats + count, left - count, False
                    advance(samples * count)
                self.chips += 1
        return self._tally.distribution(self._clipped / (self.repeats * samples * max(scenario.analog_values, 1)))

    def _task(self, chips: dict[int, Chip], count: int, keep: bool) -> Callable[[slice], int]:
        scenario, layers, steps = self.scenario, self._layers, self.scenario.steps

        def task(block: slice) -> int:
            first, clipped = self.repeats * len(scenario.inputs) + block.start * count, []

            def at_site(index: int, batch: FloatArray) -> FloatArray:
                if index in chips:
                    outputs, beyond = chips[index].forward(layers[index], batch, first)
                else:
                    outputs, _, beyond = steps[index].forward(batch, first)
                clipped.append(beyond)
                return outputs

            batch = scenario.inputs[block] if count == 1 else np.repeat(scenario.inputs[block], count, axis=0)
            batch = batch if 0 in chips else batch.astype(scenario.sampling_type, copy=False)
            shots = execute(layers, batch, at=dict.fromkeys([*chips, *steps], at_site))
            shots = shots.reshape(-1, count, scenario.sizes[-1])
            self._tally.add(block, shots)
            if keep:
                self._winners[self.chips, block] = shots[:, 0].argmax(axis=1)
            return sum(clipped)

        return task


def product_reruns(scenario: ProductScenario, repeats: int) -> Reruns:
    def variance(models: Mapping[str, Model]) -> FloatArray:
        return ProductSampling(scenario.under(models)).run(repeats).known_variance()

    def votes(models: Mapping[str, Model]) -> Votes:
        samples, few = len(scenario.inputs), scenario.thinned(_RERUN_SAMPLES)
        shots = min(repeats, _RERUN_REPEATS * math.ceil(_RERUN_SAMPLES / 4 / len(few.inputs)))
        shots = min(shots, max(_RERUN_REPEATS, int(_RERUN_S / few.seconds)))
        found = ProductSampling(few.under(models)).run(shots).votes()
        return found._replace(samples=slice(None, None, math.ceil(samples / _RERUN_SAMPLES)))

    return Reruns(variance, votes)


class ProductOutputs(Outputs):
    """`Outputs` of a network with products on a device, which also differ from one programming to the next."""

    def __init__(self, distribution: Distribution | None, sampling: ProductSampling, reruns: Reruns) -> None:
        super().__init__(distribution, sampling.scenario.selection, reruns)
        self._sampling = sampling

    def accuracy_by_chip(self, labels: ArrayLike) -> FloatArray:
        """The accuracy of one shot of each sample, for each of the first 64 programmings."""
        classes = checked_labels(labels, *self._votes.shares.shape)
        return np.asarray(np.mean(self._sampling.winners == classes, axis=1))

    def accuracy(self, labels: ArrayLike) -> Estimate:
        """The fraction of shots whose largest output is the label, on these samples.

        If several programmings were drawn, the interval is also where a fresh one will fall.
        """
        from scipy.special import stdtrit

        found, by_chip = super().accuracy(labels), self.accuracy_by_chip(labels)
        if len(by_chip) < 2 or not self._sampling.scenario.differs_by_programming:
            return found
        fresh = stdtrit(len(by_chip) - 1, 0.975) * by_chip.std(ddof=1) * math.sqrt(1 + 1 / self._sampling.chips)
        below, above = (math.hypot(fresh, end - found.value) for end in (found.low, found.high))
        return Estimate(found.value, max(found.value - below, 0.0), min(found.value + above, 1.0))
