"""What a run measured, beside what the calibration predicts."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray
from hwnoise.core.device import Snapshot
from hwnoise.core.held_out import Verification
from hwnoise.core.recording import Recording
from hwnoise.io.atomic import PathLike
from hwnoise.networks.outputs import Distribution, Outputs
from hwnoise.networks.prediction.predicting import Prediction
from hwnoise.networks.scenario import SAME_DRAWS, Scenario
from hwnoise.networks.sites.device_step import DeviceStep
from hwnoise.networks.sites.placement import Placement
from hwnoise.networks.sites.selection import Selection

_COMPARED_VALUES = 1 << 21
_SAMPLED_VALUES = 1 << 17
PARTS_ABOVE = 0.1  # of a mean square error
STANDARD_ERRORS = 4


@dataclass(frozen=True)
class Errors:
    """What came back from a layer, less what was asked of it, in units of activations."""

    asked: FloatArray
    """(row, neuron)."""
    values: FloatArray
    """(row, repeat, neuron)."""
    placement: Placement

    @property
    def rms(self) -> float:
        return math.sqrt(np.mean(self.values**2))

    @property
    def noise_rms(self) -> float | None:
        """The part that changes from repeat to repeat. None where each pattern was read once."""
        return math.sqrt(self.values.var(axis=1, ddof=1).mean()) if self.values.shape[1] > 1 else None

    @property
    def shared_rms(self) -> float:
        """Of the mean over a tile, which correlated noise dominates."""
        return math.sqrt(np.mean(self.tile_means**2))

    @property
    def channel_mean(self) -> FloatArray:
        return self._by_channel(self.values.mean(axis=(0, 1)))

    @property
    def channel_rms(self) -> FloatArray:
        return np.sqrt(self._by_channel(np.mean(self.values**2, axis=(0, 1))))

    @functools.cached_property
    def tile_means(self) -> FloatArray:
        starts = np.arange(self.placement.tiles) * self.placement.channels
        return np.asarray(np.add.reduceat(self.values, starts, axis=2) / np.bincount(self.placement.tile_of))

    def _by_channel(self, by_neuron: FloatArray) -> FloatArray:
        channel = self.placement.channel_of
        return np.asarray(np.bincount(channel, by_neuron) / np.bincount(channel))


@dataclass(frozen=True, eq=False, repr=False)
class LayerRun:
    """One analog layer, judged by what was asked of it in each shot. So no earlier layer's error counts against it."""

    index: int
    name: str
    recording: Recording
    """The raw readings, in the order of time."""
    readings: FloatArray
    """The same, row by row."""
    step: DeviceStep
    asked: FloatArray
    """(row, neuron). A row is a sample in the first analog layer, and one repeat of a sample in later ones."""
    clipped: float

    @functools.cached_property
    def measured(self) -> Errors:
        """On evenly spaced rows, if there are millions of values."""
        readings = self.readings
        chosen = slice(None, None, math.ceil(readings.size / _COMPARED_VALUES))
        readings = readings.reshape(len(self.asked), -1, *readings.shape[1:])[chosen]
        outputs = self.step.activations(readings.reshape(-1, *readings.shape[2:]), np.float64)[0]
        return self._errors(self.asked[chosen].astype(np.float64), outputs)

    @functools.cached_property
    def predicted(self) -> Errors:
        """The same rows, sampled from the model: more often than they were measured, if the run is short."""
        asked = self.measured.asked
        repeats = max(self.measured.values.shape[1], _SAMPLED_VALUES // asked.size)
        return self._errors(asked, self.step.model.forward(asked, 0, repeats=repeats).outputs)

    def _errors(self, asked: FloatArray, outputs: FloatArray) -> Errors:
        errors = outputs.reshape(len(asked), -1, asked.shape[1]) - self.step.model.intended(asked)[:, None]
        return Errors(asked, errors, self.step.placement)

    @property
    def agrees(self) -> bool:
        """False if the mean square error, or its shared part, is over 10% from the model's and beyond chance."""
        pairs = [(self.measured.values, self.predicted.values)]
        if self.step.noise.split_known:
            pairs.append((self.measured.tile_means, self.predicted.tile_means))
        rounding = (1e-6 * np.ptp(self.step.placement.range or 0.0)) ** 2
        for measured, predicted in pairs:
            ours, theirs = (np.mean(errors**2, axis=2).ravel() for errors in (measured, predicted))
            chance = STANDARD_ERRORS * math.sqrt(theirs.var() * (1 / len(ours) + 1 / len(theirs)))
            if abs(ours.mean() - theirs.mean()) > PARTS_ABOVE * theirs.mean() + chance + rounding:
                return False
        return True

    def __repr__(self) -> str:
        return f"LayerRun({self.name}: rms error {self.measured.rms:.3g}, predicted {self.predicted.rms:.3g})"


class RunCheck(NamedTuple):
    """A verification during a run, before the sample of this number."""

    sample: int
    verification: Verification

    @property
    def refreshed(self) -> bool:
        return not self.verification.holds


class Run(Outputs):
    """The result of `run`."""

    checks: tuple[RunCheck, ...] = ()
    """With `verify_every`. `calibration`, `layers` and `predicted` then follow the last block's calibration."""

    def __init__(
        self,
        distribution: Distribution,
        selection: Selection,
        inputs: FloatArray,
        layers: Sequence[Any],
        repeats: int,
        snapshot: Snapshot | None,
        started_utc: str | None,
    ) -> None:
        super().__init__(replace(distribution, method="measured"), selection)
        self._selection, self.network, self.inputs = selection, selection.net, inputs
        self.calibration = next(iter(selection.hardware.values()))
        """Of the first site."""
        self.layers, self.repeats = tuple(layers), repeats
        """A `LayerRun` for each site, or a `ProductLayerRun` for a product."""
        self.snapshot, self.started_utc, self.writes = snapshot, started_utc, 0
        """`writes` is how many times weights were written."""

    @functools.cached_property
    def predicted(self) -> Outputs:
        """`predict` for the same samples and the same placement."""
        return Prediction(Scenario(self._selection, self.inputs, SAME_DRAWS).shortened(), None)

    @functools.cached_property
    def predicted_variance(self) -> FloatArray:
        """What `variance` should be: from repeat to repeat, and so without the error of a programming."""
        return self.predicted.variance

    def __repr__(self) -> str:
        refreshes = sum(check.refreshed for check in self.checks)
        notes = f", {self.writes:,} writes" * bool(self.writes)
        notes += f", verified {len(self.checks)} times, refreshed {refreshes} times" * bool(self.checks)
        return f"{super().__repr__()[:-1]}{notes})"

    def report(self, path: PathLike, labels: ArrayLike | None = None, *, targets: ArrayLike | None = None) -> None:
        """Write one HTML page with measured beside predicted. `targets` are the wanted outputs of a regression."""
        from hwnoise.report.run import write_run_report

        write_run_report(self, path, labels, targets)
