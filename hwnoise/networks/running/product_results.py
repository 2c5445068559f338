"""What a run of products measured, beside what the calibration predicts."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.device import Snapshot
from hwnoise.core.recording import Recording
from hwnoise.networks.layers.base import Layer
from hwnoise.networks.outputs import Distribution, Outputs
from hwnoise.networks.products.on_device import DeviceProduct
from hwnoise.networks.products.predicting import ProductPrediction
from hwnoise.networks.products.sampling import ProductSampling
from hwnoise.networks.products.scenario import ProductScenario
from hwnoise.networks.products.step import matrix_of
from hwnoise.networks.running.results import PARTS_ABOVE, STANDARD_ERRORS, Errors, LayerRun, Run
from hwnoise.networks.sites.placement import Placement

_CHIPS = 12


@dataclass(frozen=True, eq=False, repr=False)
class ProductLayerRun:
    """One product, judged by the inputs that it got. So no earlier layer's error counts against it."""

    index: int
    name: str
    recording: Recording | None
    """The raw readings, tile after tile, if the run was stored."""
    step: DeviceProduct
    layer: Layer
    rows: FloatArray
    """Evenly spaced input vectors (row, input)."""
    outputs: FloatArray
    """What came back for them (row, repeat, output), without the bias."""
    clipped: float

    @property
    def writes(self) -> int:
        """How many times weights were written."""
        return self.step.writes

    @functools.cached_property
    def measured(self) -> Errors:
        ideal = self.rows.astype(np.float64) @ matrix_of(self.layer)
        placement = Placement(ideal.shape[1], ideal.shape[1], range=(float(ideal.min()), float(ideal.max()) + 1e-30))
        return Errors(ideal, self.outputs - ideal[:, None], placement)

    @functools.cached_property
    def predicted(self) -> Errors:
        """The same rows, sampled from the model for one programming after the other."""
        ideal, rows = self.measured.asked, np.repeat(self.rows, self.outputs.shape[1], axis=0)
        chips = (self.step.product.programmed(number, rows.dtype) for number in range(_CHIPS))
        errors = [chip.in_layer_range(rows, 0)[0].reshape(self.outputs.shape) - ideal[:, None] for chip in chips]
        return Errors(np.tile(ideal, (_CHIPS, 1)), np.concatenate(errors), self.measured.placement)

    @property
    def agrees(self) -> bool:
        """False if the mean square error is over 10% from the model's, and beyond what programmings differ by."""
        theirs = np.mean(self.predicted.values.reshape(_CHIPS, -1) ** 2, axis=1)
        allowed = PARTS_ABOVE * theirs.mean() + STANDARD_ERRORS * theirs.std(ddof=1) * math.sqrt(1 + 1 / _CHIPS)
        return bool(abs(self.measured.rms**2 - theirs.mean()) <= allowed + (1e-6 * np.ptp(self.measured.asked)) ** 2)

    __repr__ = LayerRun.__repr__


class ProductRun(Run):
    """The result of `run` where a device did products. All its repeats share one programming."""

    def __init__(
        self,
        distribution: Distribution,
        scenario: ProductScenario,
        layers: Sequence[LayerRun | ProductLayerRun],
        repeats: int,
        snapshot: Snapshot,
        started_utc: str,
    ) -> None:
        super().__init__(distribution, scenario.selection, scenario.inputs, layers, repeats, snapshot, started_utc)
        self._scenario = scenario
        self.writes = sum(layer.writes for layer in layers if isinstance(layer, ProductLayerRun))

    @functools.cached_property
    def predicted(self) -> Outputs:
        return ProductPrediction(self._scenario, None)

    @functools.cached_property
    def predicted_variance(self) -> FloatArray:
        return ProductSampling(self._scenario).run(32, chips=1).known_variance()
