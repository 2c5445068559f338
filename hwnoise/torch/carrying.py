"""A site that carries activations: their shape, their ranges and their gradient."""

import math
from dataclasses import replace
from typing import Any, TypeAlias, cast

import numpy as np
import torch

from hwnoise.core.arrays import FloatArray, Seed, whole_number
from hwnoise.core.calibration import Calibration, noise_of
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.networks.layers.base import Analog
from hwnoise.networks.layers.physical import Physical
from hwnoise.networks.sites.analog_step import Passed
from hwnoise.networks.sites.matching import model_for, require_same_conditions
from hwnoise.torch.ranges import FROM_EACH_CALL, Ranges, Sightings, checked_ranges, own_ends, within
from hwnoise.torch.site import SiteModule, Watcher, is_frozen, on_host
from hwnoise.torch.wording import described

Range: TypeAlias = tuple[float, float] | str | None
_FEW_VALUES = 1 << 14  # up to here, three operations of torch cost less than one step of autograd in Python
_NEEDS_RANGE = "a device has a span, so its module needs range=(low, high): the activations that fill it"


class AnalogModule(SiteModule):
    """The first `batch_axes` axes count shots. The others are one layer of neurons, flattened and cut into tiles."""

    def __init__(
        self,
        noise: NoiseModel | Calibration,
        range: Range,
        activation: Physical | None,
        shots: int,
        batch_axes: int,
        rng: Seed,
        hardware: Any,
    ) -> None:
        super().__init__(rng, hardware)
        self.ranges: Ranges = checked_ranges(range if isinstance(range, str) else None)
        if isinstance(range, str) and range not in FROM_EACH_CALL:
            raise InputError(f"a range such as {range!r} is taken from data: use insert(..., x, ranges={range!r})")
        self._layer = Analog(range=(0, 1) if isinstance(range, str) else range, shots=shots)
        if activation is not None:
            if not isinstance(activation, Physical) or activation.range is None or range is not None:
                raise InputError(
                    "activation must be hn.Physical(range=(low, high)), with the inputs that go to the drives 0 and 1. "
                    "The module then takes no other range"
                )
            self._layer = replace(activation, shots=activation.shots * shots)
        self.channel_ranges: torch.Tensor | None = None
        """The low and the high end (2, channel), if each channel has a range of its own."""
        self.clips_its_data = False
        """Whether its range leaves out values of the data that it was placed on."""
        self.channel_axis: int | None = None
        """None: the second axis of an image, and else the last."""
        self.batch_axes, self.noise = whole_number(batch_axes, "batch_axes"), noise

    @property
    def noise(self) -> NoiseModel:
        """It may be assigned at any time."""
        return self._noise

    @noise.setter
    def noise(self, source: NoiseModel | Calibration) -> None:
        noise = noise_of(source) if self.hardware is None else model_for(self.hardware, source)
        if noise.span and self._layer.range is None:
            raise InputError(_NEEDS_RANGE)
        self.require_span(noise)
        if self.hardware is not None:
            require_same_conditions(self.hardware.snapshot(), source)
        if isinstance(self._layer, Physical):
            self._layer = self._layer.on(noise)
        self._noise, self._prepared = noise, {}

    @property
    def is_activation(self) -> bool:
        """Whether the device's response is the activation, and is not undone."""
        return isinstance(self._layer, Physical)

    def require_span(self, noise: NoiseModel) -> None:
        if not noise.span and self.ranges.startswith("per_"):
            raise InputError(
                f"the noise model has no span, so ranges={self.ranges!r} would change nothing. "
                "Give it one: with span=(0, 1), its noise is a share of full scale"
            )

    @property
    def analog(self) -> Analog | None:
        """The same site in a `Network`. None if it has many ranges, which a `Network` cannot hold."""
        return None if self.ranges.startswith("per_") else self._layer

    @analog.setter
    def analog(self, layer: Analog) -> None:
        self._layer, self._prepared = layer, {}

    def clean(self, *arguments: Any) -> torch.Tensor:
        activations: torch.Tensor = arguments[0]
        if not isinstance(curves := self._layer, Physical) or not activations.numel():
            return activations
        if is_frozen():
            raise InputError("a device's curves cannot be traced or exported: save hn.load_network(model) instead")
        rows = self.rows(activations).to(torch.promote_types(activations.dtype, torch.float32))
        values = on_host(rows)
        outputs = _WithSlopes.apply(rows, curves.forward(values), curves.slopes(values))  # type: ignore[no-untyped-call]
        return cast(torch.Tensor, outputs).to(activations.dtype).reshape(activations.shape)

    def rows(self, activations: torch.Tensor) -> torch.Tensor:
        """As (shot, neuron). The last axis always holds neurons."""
        first = min(self.batch_axes, max(activations.dim() - 1, 0))
        return activations.reshape(-1, math.prod(activations.shape[first:]))

    def forward(self, activations: torch.Tensor) -> torch.Tensor:
        if not (isinstance(activations, torch.Tensor) and activations.is_floating_point()):
            kind = activations.dtype if isinstance(activations, torch.Tensor) else type(activations).__name__
            raise InputError(f"{type(self).__name__} takes a tensor of floats, not {kind}")
        if self.quiet or is_frozen() or not activations.numel():
            return self.clean(activations)
        passed = torch.compiler.disable(self._scaled) if torch.compiler.is_compiling() else self._scaled  # type: ignore[no-untyped-call]
        if activations.element_size() < 4:
            return cast(torch.Tensor, passed(activations.float())).to(activations.dtype)
        return cast(torch.Tensor, passed(activations))

    def _scaled(self, activations: torch.Tensor) -> torch.Tensor:
        """Many ranges are each brought to 0..1 before the device, and back after it."""
        if (ends := self._ends(activations)) is None:
            return self._shaped(activations)
        return torch.addcmul(ends[0], self._shaped(within(activations, *ends)), ends[1] - ends[0])

    def normalized(self, activations: torch.Tensor) -> torch.Tensor:
        """As the device's step gets them."""
        return activations if (ends := self._ends(activations)) is None else within(activations, *ends)

    def _shaped(self, activations: torch.Tensor) -> torch.Tensor:
        rows = activations if activations.dim() == 2 else self.rows(activations)
        outputs, clipped = self._pass(rows)
        self.count.add(clipped, rows.numel())
        return outputs if rows is activations else outputs.reshape(activations.shape)

    def axis_of_channels(self, activations: torch.Tensor) -> int:
        axis = self.channel_axis or (1 if activations.dim() > 3 else -1)
        return axis % activations.dim() if activations.dim() > 1 else 0

    def _ends(self, activations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor] | None:
        if self.ranges in FROM_EACH_CALL:
            last = max(activations.dim() - 1, 0)
            by_token = self.ranges == "per_token" or self.channel_axis == -1
            return own_ends(activations, last if by_token else min(self.batch_axes, last))
        if self.channel_ranges is None:
            return None
        if (key := (activations.device, activations.dtype)) not in self._prepared:
            with torch.inference_mode(False):  # they may serve training later
                self._prepared[key] = self.channel_ranges.to(*key, copy=True)
        axis, ends = self.axis_of_channels(activations), self._prepared[key]
        if activations.shape[axis] != ends.shape[1]:
            raise InputError(f"there are ranges for {ends.shape[1]} channels, not for {activations.shape[axis]}")
        low, high = ends.reshape(2, -1, *[1] * (activations.dim() - 1 - axis))
        return low, high

    def _pass(self, rows: torch.Tensor) -> tuple[torch.Tensor, int | torch.Tensor]:
        learning = rows.requires_grad and torch.is_grad_enabled()
        outputs, slopes, clipped = self._compute(rows.numpy(force=True), learning)
        if slopes is not None and slopes.size <= _FEW_VALUES and rows.is_cpu:
            return torch.from_numpy(outputs).addcmul_(torch.from_numpy(slopes), rows - rows.detach()), clipped
        if slopes is not None:
            return _WithSlopes.apply(rows, outputs, slopes), clipped  # type: ignore[no-untyped-call]
        return torch.from_numpy(outputs) if rows.is_cpu else torch.from_numpy(outputs).to(rows.device), clipped

    def _compute(self, rows: FloatArray, slopes: bool) -> Passed:
        raise NotImplementedError

    # Ranges.

    @property
    def needs_data(self) -> bool:
        return self._noise.span is not None and self.ranges not in FROM_EACH_CALL and not self.is_activation

    def full_scale(self, clean: torch.Tensor) -> float:
        """Where there are many ranges or none, the width of these values stands for them."""
        single = self._layer.range if self.needs_data and self.channel_ranges is None else None
        return single[1] - single[0] if single else super().full_scale(clean)

    def watcher(self) -> Watcher:
        return _RangeWatcher(self)

    def saved_ranges(self) -> dict[str, torch.Tensor]:
        if self.channel_ranges is not None:
            return {"channel_ranges": self.channel_ranges.clone()}
        if self.ranges in FROM_EACH_CALL or self._layer.range is None:
            return {}
        scale = getattr(self._layer, "scale", None)
        saved = {"range": self._layer.range} | ({"scale": scale} if scale else {})
        return {name: torch.tensor(value, dtype=torch.float64) for name, value in saved.items()}

    def load_ranges(self, saved: dict[str, torch.Tensor]) -> None:
        if "scale" in saved and isinstance(self._layer, Physical):
            self.analog = replace(self._layer, scale=float(saved["scale"]))
        if "channel_ranges" in saved:
            ends = saved["channel_ranges"].detach().to("cpu", torch.float64, copy=True)
            if ends.shape[:-1] != (2,) or not (ends.isfinite().all() and (ends[0] < ends[1]).all()):
                raise InputError("channel_ranges must be (2, channel), each low end below its high end")
            self.ranges, self.channel_ranges = "per_channel", ends
            self.analog = replace(self._layer, range=(0, 1))
        elif "range" in saved:
            self.analog, self.channel_ranges = replace(self._layer, range=tuple(saved["range"].tolist())), None
            self.ranges = "least_error" if self.ranges.startswith("per_") else self.ranges
        elif self.needs_data:
            raise InputError("no range is saved for it")

    def extra_repr(self) -> str:
        ends = self._layer.range
        parts = [described(self._noise)]
        if self.ranges.startswith("per_"):
            parts.append(f"range={self.ranges!r}")
        elif self.is_activation:
            parts.append(f"activation={self._layer!r}")
        elif ends:
            parts.append(f"range=({ends[0]:.3g}, {ends[1]:.3g})")
        counts = {"shots": self._layer.shots, "batch_axes": self.batch_axes}
        return ", ".join([*parts, *(f"{name}={count}" for name, count in counts.items() if count > 1)])

    @property
    def readings(self) -> int:
        """How many readings are averaged."""
        return self._layer.shots

    @readings.setter
    def readings(self, count: int) -> None:
        self.analog = replace(self._layer, shots=count)


class _RangeWatcher(Watcher):
    def __init__(self, module: AnalogModule) -> None:
        self._module, self._seen = module, Sightings()

    def see(self, *arguments: Any) -> None:
        module, values = self._module, arguments[0] if arguments[0].dim() > 1 else arguments[0].reshape(1, -1)
        if module.ranges == "per_channel":
            values = values.movedim(module.axis_of_channels(values), 1)
            self._seen.add(on_host(values.reshape(*values.shape[:2], -1)))
        elif module.ranges not in FROM_EACH_CALL:
            self._seen.add(on_host(values.reshape(len(values), 1, -1)))

    def settle(self) -> None:
        module = self._module
        if module.ranges not in FROM_EACH_CALL and not module.is_activation:
            noise = module.noise if module.noise.span and module.ranges != "min_max" else None
            ends = torch.from_numpy(self._seen.ranges(noise, module.readings))
            module.clips_its_data = not np.array_equal(ends, self._seen.extremes())
            module.load_ranges({"channel_ranges": ends} if module.ranges == "per_channel" else {"range": ends[:, 0]})


class _WithSlopes(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: torch.Tensor, outputs: FloatArray, slopes: FloatArray) -> torch.Tensor:
        context.save_for_backward(torch.from_numpy(slopes).to(rows.device))
        return torch.from_numpy(outputs).to(rows.device)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return gradient * context.saved_tensors[0], None, None
