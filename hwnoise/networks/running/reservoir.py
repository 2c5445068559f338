"""An echo state network whose neurons are a device."""

from collections.abc import Callable, Sequence

import numpy as np

from hwnoise.core.arrays import Seed
from hwnoise.core.calibration import Hardware
from hwnoise.core.device import Device
from hwnoise.core.errors import InputError
from hwnoise.networks.models.reservoir.echo import EchoStateNetwork, Noise
from hwnoise.networks.models.reservoir.recurrence import Neurons, Rows
from hwnoise.networks.sites.device_step import DeviceStep
from hwnoise.networks.sites.matching import model_for, require_same_conditions


class DeviceReservoir(EchoStateNetwork):
    """`network` with each step sent through an open device. `run`, `fit` and both loops then take no noise.

    `advance` is called after each step, with the number of repeats that took it.
    """

    def __init__(
        self,
        network: EchoStateNetwork,
        device: Device,
        calibration: Hardware,
        *,
        advance: Callable[[int], None] | None = None,
    ) -> None:
        if not isinstance(network, EchoStateNetwork):
            raise InputError(f"network must be an EchoStateNetwork, not {type(network).__name__}")
        model = model_for(device, calibration)
        vars(self).update(vars(network.on(model)))
        self._advance = advance
        self._step = DeviceStep(self.layer, self.neurons, model, device)
        require_same_conditions(device.snapshot(), calibration)

    def _neurons(self, settings: Sequence[Noise], rng: Seed) -> tuple[list[Neurons], bool]:
        if any(noise is not None for noise in settings):
            raise InputError("a reservoir on a device has the device's noise: give it none")
        return [self._through] * len(settings), True

    def _through(self, clean: Rows, first_row: int) -> Rows:
        outputs = self._step.forward(clean).outputs
        if self._advance:
            self._advance(len(clean))
        return np.asarray(outputs, np.float32)
