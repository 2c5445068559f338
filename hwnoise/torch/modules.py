"""The two modules: one samples a noise model, and one goes through a device."""

import math
from typing import Any, cast

import numpy as np
import torch

from hwnoise.core.arrays import FloatArray, Seed, whole_number
from hwnoise.core.blocks import BLOCK_VALUES, map_blocks
from hwnoise.core.calibration import Calibration, noise_of
from hwnoise.core.device import Device
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.emulator.sampling.streams import new_key
from hwnoise.networks.layers.base import Analog
from hwnoise.networks.sites.analog_step import AnalogStep, Passed
from hwnoise.networks.sites.device_step import DeviceStep
from hwnoise.networks.sites.running.matching import model_for, require_same_conditions
from hwnoise.torch.native import NativeStep, is_native


class Physical(torch.nn.Module):
    """The first `batch_axes` axes count shots. The others are one layer of neurons, flattened and cut into tiles."""

    def __init__(self, noise: NoiseModel, range: tuple[float, float] | None, shots: int, batch_axes: int) -> None:
        super().__init__()
        self.noise, self.analog = noise, Analog(range=range, shots=shots)
        self.batch_axes = whole_number(batch_axes, "batch_axes")
        if noise.span and range is None:
            raise InputError("a device has a span, so its module needs range=(low, high): the activations that fill it")
        self._steps: dict[tuple[Analog, int], Any] = {}
        self._counts: dict[str, Any] = {"clipped": 0, "values": 0}  # a module's attributes are slow to set

    @property
    def clipped(self) -> float:
        """The fraction of all values so far that met an end of the span or of the detector's range."""
        return float(self._counts["clipped"]) / max(int(self._counts["values"]), 1)

    def forward(self, activations: torch.Tensor) -> torch.Tensor:
        if not (isinstance(activations, torch.Tensor) and activations.is_floating_point()):
            kind = activations.dtype if isinstance(activations, torch.Tensor) else type(activations).__name__
            raise InputError(f"{type(self).__name__} takes a tensor of floats, not {kind}")
        # Noise is never stored with the weights, and a trace would freeze one draw of it.
        if torch.jit.is_tracing() or torch.compiler.is_exporting() or not activations.numel():  # type: ignore[attr-defined,no-untyped-call]
            return activations
        neurons = math.prod(activations.shape[self.batch_axes if activations.dim() > 1 else 0 :])
        rows = activations.reshape(-1, neurons).to(torch.promote_types(activations.dtype, torch.float32))
        passed = torch.compiler.disable(self._pass) if torch.compiler.is_compiling() else self._pass  # type: ignore[no-untyped-call]
        return cast(torch.Tensor, passed(rows)).to(activations.dtype).reshape(activations.shape)

    def _pass(self, rows: torch.Tensor) -> torch.Tensor:
        outputs, clipped = self._on_host(rows)
        self._count(clipped, rows)
        return outputs

    def _count(self, clipped: int | torch.Tensor, rows: torch.Tensor) -> None:
        self._counts["clipped"] = self._counts["clipped"] + clipped
        self._counts["values"] += rows.numel()

    def _on_host(self, rows: torch.Tensor) -> tuple[torch.Tensor, int]:
        learning = torch.is_grad_enabled() and rows.requires_grad
        outputs, slopes, clipped = self._compute(rows.detach().cpu().numpy(), learning)
        if slopes is None:
            return torch.from_numpy(outputs).to(rows.device), clipped
        return _WithSlopes.apply(rows, outputs, slopes), clipped  # type: ignore[no-untyped-call]

    def _compute(self, rows: FloatArray, slopes: bool) -> Passed:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_steps": {}}  # type: ignore[no-untyped-call]

    def extra_repr(self) -> str:
        return repr(self.analog)


class _WithSlopes(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: torch.Tensor, outputs: FloatArray, slopes: FloatArray) -> torch.Tensor:
        context.save_for_backward(torch.from_numpy(slopes).to(rows.device))
        return torch.from_numpy(outputs).to(rows.device)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return gradient * context.saved_tensors[0], None, None


class AnalogNoise(Physical):
    """Adds a model's noise, also in `eval()`. The gradient is that of the noisy output, with the draws held fixed.

    A model with a span needs `range`, the activations that go to the span's two ends. Without `rng` the draws follow
    torch's own generator, as those of dropout do, so `torch.manual_seed` and activation checkpoints work.
    """

    def __init__(
        self,
        noise: NoiseModel | Calibration,
        *,
        range: tuple[float, float] | None = None,
        shots: int = 1,
        batch_axes: int = 1,
        rng: Seed = None,
    ) -> None:
        super().__init__(noise_of(noise), range, shots, batch_axes)
        self._key, self._drawn = None if rng is None else new_key(rng), 0

    def _step(self, neurons: int) -> tuple[AnalogStep, NativeStep]:
        if (key := (self.analog, neurons)) not in self._steps:
            step = AnalogStep(self.analog, neurons, self.noise, rng=[self._key or 0, neurons])
            self._steps[key] = step, NativeStep(step)
        return cast(tuple[AnalogStep, NativeStep], self._steps[key])

    def _pass(self, rows: torch.Tensor) -> torch.Tensor:
        step, native = self._step(rows.shape[1])
        if not is_native(rows) or not native.covers_the_model:
            return super()._pass(rows)
        generator = None
        if self._key is not None:
            seed = new_key([self._key, self._first_shot(step, len(rows))])
            generator = torch.Generator(rows.device).manual_seed(seed)
        outputs, clipped = native.forward(rows, generator)
        self._count(clipped, rows)
        return outputs

    def _first_shot(self, step: AnalogStep, rows: int) -> int:
        placement = step.placement
        if self._key is None:
            draws = 16 * placement.tiles * placement.channels * placement.shots
            return int(torch.randint((1 << 62) // draws, (), device="cpu"))
        self._drawn += rows
        return self._drawn - rows

    def _compute(self, rows: FloatArray, slopes: bool) -> Passed:
        step = self._step(rows.shape[1])[0]
        first = self._first_shot(step, len(rows))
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


class DeviceLayer(Physical):
    """Forward through an open device, and backward through its calibrated model."""

    def __init__(
        self,
        device: Device,
        calibration: NoiseModel | Calibration,
        *,
        range: tuple[float, float],
        shots: int = 1,
        batch_axes: int = 1,
    ) -> None:
        super().__init__(model_for(device, calibration), range, shots, batch_axes)
        self.hardware = device
        require_same_conditions(device.snapshot(), calibration)

    def _compute(self, rows: FloatArray, slopes: bool) -> Passed:
        if not np.isfinite(rows).all():
            raise InputError("the activations hold NaN or infinity, so nothing was driven")
        if (key := (self.analog, rows.shape[1])) not in self._steps:
            self._steps[key] = DeviceStep(*key, self.noise, self.hardware)
        return cast(DeviceStep, self._steps[key]).forward(rows, slopes=slopes)
