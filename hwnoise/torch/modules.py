"""The modules that carry activations: one samples a noise model, and one goes through a device."""

from typing import cast

import numpy as np
import torch

from hwnoise.core.arrays import FloatArray, Seed
from hwnoise.core.blocks import BLOCK_VALUES, map_blocks
from hwnoise.core.calibration import Calibration
from hwnoise.core.device import Device
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.networks.layers.physical import Physical
from hwnoise.networks.sites.analog_step import AnalogStep, Passed
from hwnoise.networks.sites.device_step import DeviceStep
from hwnoise.networks.sites.matching import model_for
from hwnoise.torch.carrying import AnalogModule, Range
from hwnoise.torch.native import NativeStep, is_native


class AnalogNoise(AnalogModule):
    """Adds a model's noise, also in `eval()`. The gradient is that of the noisy output, with the draws held fixed.

    Parameters
    ----------
    noise
        A model, or the calibration that holds one.
    range
        For a model with a span: the activations (low, high) that go to its two ends; or "per_sample" or "per_token".
    activation
        With `hn.Physical(range=(low, high))`, the device's response is the activation: drives in, readings out.
    shots
        How many readings are averaged.
    batch_axes
        How many leading axes count shots. With 2, each token of (batch, token, feature) is a shot.
    rng
        Without it the draws follow torch's own generator, as those of dropout do.

    Examples
    --------
    >>> AnalogNoise(NoiseModel(additive_uncorrelated=1e-3))
    AnalogNoise(additive_uncorrelated=0.001)
    """

    def __init__(
        self,
        noise: NoiseModel | Calibration,
        *,
        range: Range = None,
        activation: Physical | None = None,
        shots: int = 1,
        batch_axes: int = 1,
        rng: Seed = None,
    ) -> None:
        super().__init__(noise, range, activation, shots, batch_axes, rng, None)

    def step(self, neurons: int) -> AnalogStep:
        if neurons not in self._prepared:
            self._prepared[neurons] = AnalogStep(self._layer, neurons, self._noise, rng=[self.shots.key, neurons])
        return cast(AnalogStep, self._prepared[neurons])

    def _native(self, neurons: int) -> NativeStep:
        if (key := ("native", neurons)) not in self._prepared:
            self._prepared[key] = NativeStep(self.step(neurons), self._noise)
        return cast(NativeStep, self._prepared[key])

    def _pass(self, rows: torch.Tensor) -> tuple[torch.Tensor, int | torch.Tensor]:
        if is_native(rows) and (native := self._native(rows.shape[1])).covers_the_model:
            return native.forward(rows, self.shots.generator(rows.device))
        return super()._pass(rows)

    def _compute(self, rows: FloatArray, slopes: bool) -> Passed:
        step = self.step(rows.shape[1])
        first = self.shots.take(len(rows), step.values_per_shot)
        if 2 * rows.size <= BLOCK_VALUES:
            return step.forward(rows, first, slopes=slopes)
        outputs = np.empty(rows.shape, rows.dtype)
        gradient = np.empty(rows.shape, rows.dtype) if slopes else None

        def fill(block: slice) -> int:
            outputs[block], own, clipped = step.forward(rows[block], first + block.start, slopes=slopes)
            if gradient is not None:
                gradient[block] = own
            return clipped

        return Passed(outputs, gradient, sum(map_blocks(fill, len(rows), 2 * rows.shape[1])))


class DeviceLayer(AnalogModule):
    """Forward through an open device, and backward through its calibrated model. The options are `AnalogNoise`'s.

    Examples
    --------
    >>> from hwnoise.emulator import Emulator
    >>> with Emulator(4) as device:
    ...     DeviceLayer(device, device.noise, range=(0, 2))(torch.ones(1, 3))
    tensor([[1., 1., 1.]])
    """

    def __init__(
        self,
        device: Device,
        calibration: NoiseModel | Calibration,
        *,
        range: Range = None,
        activation: Physical | None = None,
        shots: int = 1,
        batch_axes: int = 1,
    ) -> None:
        model_for(device, calibration)  # a device of None would pass for no device
        super().__init__(calibration, range, activation, shots, batch_axes, None, device)

    def _compute(self, rows: FloatArray, slopes: bool) -> Passed:
        if not np.isfinite(rows).all():
            raise InputError("the activations hold NaN or infinity, so nothing was driven")
        if (key := ("device", rows.shape[1])) not in self._prepared:
            self._prepared[key] = DeviceStep(self._layer, rows.shape[1], self._noise, self.hardware)
        return cast(DeviceStep, self._prepared[key]).forward(rows, slopes=slopes)
