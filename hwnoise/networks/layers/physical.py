"""The layer whose activation is a device's own response."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from hwnoise.core.arrays import FloatArray, finite_array
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.response import Curve, Linear
from hwnoise.networks.layers.base import Analog, Gradients, Shape

_GRID = np.linspace(0, 1, 129)[:, None]
_CURVE_NS = 12.0


@dataclass(frozen=True, eq=False, repr=False)
class Physical(Analog):
    """Neurons whose activation is the device's response: its inputs are the drives, and its outputs the readings.

    Parameters
    ----------
    curve
        A response such as ``hn.MachZehnder()``, for use without a calibration. Placing the network on a model that has
        a response replaces it by that model's, with each channel's own curve.
    range
        The inputs that go to the drives 0 and 1. Others are clipped. By default (0, 1) with a `curve`, and else what
        the inputs cover when the network is first placed.
    scale
        The signal above dark that gives an output of 1. By default the brightest signal of the first device that the
        network is placed on. Like `range`, it then stays as it is.
    shots
        How many consecutive readings are averaged.

    Examples
    --------
    >>> import hwnoise as hn
    >>> hn.Network([hn.Physical(hn.MachZehnder(), range=(-4, 4))])([[-4.0, 0.0, 9.0]]).round(2)
    array([[0. , 0.5, 1. ]])
    """

    curve: Curve | NoiseModel | None = None
    scale: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        given: Any = self.curve
        if isinstance(given, dict):  # as it comes from a file
            object.__setattr__(self, "curve", NoiseModel(**given))
        elif isinstance(given, Curve | str):
            object.__setattr__(self, "curve", NoiseModel(response=given))
        elif not (given is None or isinstance(given, NoiseModel)):
            raise InputError(f"Physical's curve must be a response such as hn.MachZehnder(), not {given!r:.60}")
        if given is not None and self.range is None:
            object.__setattr__(self, "range", (0.0, 1.0))
        if self.scale is not None and not finite_array(self.scale, "Physical's scale", []) > 0:
            raise InputError(f"Physical's scale must be above 0, not {self.scale}")
        super().__post_init__()

    @property
    def model(self) -> NoiseModel:
        """The saved curves, as a model without noise."""
        if not isinstance(self.curve, NoiseModel):
            raise InputError(
                "Physical() has no curve yet: place the network on a calibration with hn.place, "
                "or give it one, as in hn.Physical(hn.MachZehnder())"
            )
        return self.curve

    def on(self, noise: NoiseModel) -> Self:
        """With the curves of `noise`. A model that has no response leaves the layer's own, and only adds its noise."""
        if not (noise.span or len(noise.path.to_signal) > 1 or not isinstance(noise.response, Linear)):
            _ = self.model
            return self
        brightest = float(np.abs(noise.path.signal(_GRID + np.zeros(noise.width or 1))).max())
        return replace(self, curve=noise.scaled(0.0), scale=self.scale or brightest or 1.0)

    def drives(self, inputs: FloatArray, channels: int) -> FloatArray:
        """Each channel's drive (row, tile, channel). Idle channels rest at 0."""
        rows, (low, high) = inputs.reshape(len(inputs), -1), self.range or (0.0, 1.0)
        drive = np.zeros((len(rows), math.ceil(rows.shape[1] / channels) * channels), rows.dtype)
        np.clip((rows - low) / (high - low), 0.0, 1.0, out=drive[:, : rows.shape[1]])
        return drive.reshape(len(rows), -1, channels)

    def _by_neuron(self, tiles: FloatArray, like: FloatArray, factor: float) -> FloatArray:
        values = tiles.reshape(len(like), -1)[:, : like[0].size]
        return np.multiply(values, factor / (self.scale or 1.0), dtype=like.dtype).reshape(like.shape)

    def forward(self, inputs: FloatArray) -> FloatArray:
        drive = self.drives(inputs, self.model.width or inputs[0].size)
        return self._by_neuron(self.model.path.signal(drive), inputs, 1.0)

    def slopes(self, inputs: FloatArray) -> FloatArray:
        """Of each output by its own input; what crosstalk adds to its neighbours counts as its own."""
        drive, (low, high) = self.drives(inputs, self.model.width or inputs[0].size), self.range or (0.0, 1.0)
        slopes = np.broadcast_to(self.model.path.pull(drive, np.ones((drive.shape[2], 1)))[..., 0], drive.shape)
        return self._by_neuron(slopes, inputs, 1 / (high - low)) * ((low <= inputs) & (inputs <= high))

    def backward(
        self, inputs: FloatArray, outputs: FloatArray, gradient: FloatArray, *, to_inputs: bool = True
    ) -> Gradients:
        return Gradients(gradient * self.slopes(inputs))

    def cost_ns(self, shape: Shape) -> float:
        return _CURVE_NS * math.prod(shape)

    def __repr__(self) -> str:
        shown = {name: value for name, value in self.named_fields().items() if name in ("range", "scale", "name")}
        settings = [f"{name}={value}" for name, value in shown.items() if value is not None]
        return f"Physical({', '.join(settings + [f'shots={self.shots}'] * (self.shots > 1))})"
