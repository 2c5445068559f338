"""What every layer can do, and the layers that need no kernel. Batches hold their samples along the first axis."""

import math
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from hwnoise.core.arrays import FloatArray, finite_array, whole_number
from hwnoise.core.errors import InputError

Shape: TypeAlias = tuple[int, ...]
MAX_SHOTS = 1 << 16
"""The most readings that a layer averages."""


class Gradients(NamedTuple):
    inputs: FloatArray | None
    parameters: tuple[FloatArray, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Layer:
    """A new kind is a dataclass whose fields are arrays (its parameters) or plain settings. It then saves and loads.

    `forward` and `backward` check nothing, and compute in the float type of their batch.
    """

    name: str | None = field(default=None, kw_only=True)
    """What `analog=`, budgets and reports call it. None: "layer" and its index."""

    affine: ClassVar[bool] = False
    """Whether `forward` is a matrix product plus a constant, so that noise passes through it exactly."""
    kinds: ClassVar[dict[str, type["Layer"]]] = {}

    def __init_subclass__(cls, *, abstract: bool = False) -> None:
        if not abstract:
            Layer.kinds[cls.__name__] = cls

    def output_shape(self, shape: Shape) -> Shape:
        """The shape of one sample's output. Raises `InputError` if the layer cannot take `shape`."""
        return shape

    def forward(self, inputs: FloatArray) -> FloatArray:
        raise NotImplementedError

    def backward(
        self, inputs: FloatArray, outputs: FloatArray, gradient: FloatArray, *, to_inputs: bool = True
    ) -> Gradients:
        """From the gradient at `outputs = forward(inputs)`. `to_inputs=False` lets a first layer skip that part."""
        raise NotImplementedError

    def cost_ns(self, shape: Shape) -> float:
        """Roughly what one sample of this shape takes on one core."""
        return 0.5 * math.prod(shape)

    def named_fields(self) -> dict[str, object]:
        found = {field.name: getattr(self, field.name) for field in fields(self)}
        name = found.pop("name")
        return found if name is None else found | {"name": name}

    @property
    def parameters(self) -> dict[str, FloatArray]:
        """The arrays that training changes, in the order of `Gradients.parameters`."""
        return {name: value for name, value in self.named_fields().items() if isinstance(value, np.ndarray)}

    def with_parameters(self, *arrays: FloatArray) -> Self:
        """The same layer on these arrays. They are not copied, so a trainer can update them in place."""
        changes: dict[str, Any] = dict(zip(self.parameters, arrays, strict=True))
        return replace(self, **changes)

    def __repr__(self) -> str:
        defaults = {field.name: field.default for field in fields(self)}
        parts = (
            f"{name}={'×'.join(map(str, value.shape)) if isinstance(value, np.ndarray) else value}"
            for name, value in self.named_fields().items()
            if isinstance(value, np.ndarray) or value != defaults[name]
        )
        return f"{type(self).__name__}({', '.join(parts)})"


@dataclass(frozen=True, eq=False, repr=False)
class Weighted(Layer, abstract=True):
    w: FloatArray
    b: FloatArray | None = None

    affine = True

    def cost_ns(self, shape: Shape) -> float:
        outputs = self.output_shape(shape)
        return 0.3 * math.prod(shape) + self.w.size * math.prod(outputs[1:]) / 25

    def _check_arrays(self, axes: tuple[str, ...]) -> None:
        kind = type(self).__name__
        object.__setattr__(self, "w", finite_array(self.w, f"{kind}'s w", axes))
        if self.b is not None:
            bias, outputs = finite_array(self.b, f"{kind}'s b", ["out"]), self.w.shape[axes.index("out")]
            if len(bias) != outputs:
                raise InputError(
                    f"{kind}'s b has {len(bias)} values, but w as ({', '.join(axes)}) = {self.w.shape} "
                    f"has {outputs} outputs"
                )
            object.__setattr__(self, "b", bias)


@dataclass(frozen=True, eq=False, repr=False)
class Dense(Weighted):
    """A fully connected layer: inputs @ w + b.

    Parameters
    ----------
    w
        The weights, as (in, out). PyTorch stores the transpose.
    b
        The bias, as (out,).

    Examples
    --------
    >>> import hwnoise as hn
    >>> hn.Dense([[1.0, 2.0, 3.0]], name='readout')
    Dense(w=1×3, name=readout)
    """

    def __post_init__(self) -> None:
        self._check_arrays(("in", "out"))

    def output_shape(self, shape: Shape) -> Shape:
        if shape != self.w.shape[:1]:
            hint = ": put Flatten() before it" if math.prod(shape) == len(self.w) else ""
            raise InputError(f"takes samples of shape ({len(self.w)},), not {shape}{hint}")
        return self.w.shape[1:]

    def forward(self, inputs: FloatArray) -> FloatArray:
        outputs = inputs @ self.w.astype(inputs.dtype, copy=False)
        if self.b is not None:
            outputs += self.b
        return outputs

    def backward(
        self, inputs: FloatArray, outputs: FloatArray, gradient: FloatArray, *, to_inputs: bool = True
    ) -> Gradients:
        at_inputs = gradient @ self.w.T.astype(gradient.dtype, copy=False) if to_inputs else None
        at_weights = inputs.T @ gradient
        return Gradients(at_inputs, (at_weights,) if self.b is None else (at_weights, gradient.sum(axis=0)))


@dataclass(frozen=True, eq=False, repr=False)
class Flatten(Layer):
    """Lays each sample out as one row, with its last axis running fastest."""

    affine = True

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)

    def forward(self, inputs: FloatArray) -> FloatArray:
        return inputs.reshape(len(inputs), -1)

    def backward(
        self, inputs: FloatArray, outputs: FloatArray, gradient: FloatArray, *, to_inputs: bool = True
    ) -> Gradients:
        return Gradients(gradient.reshape(inputs.shape))


@dataclass(frozen=True, eq=False, repr=False)
class Analog(Layer):
    """Marks the neurons before it as carried by a device. Without noise it passes them on unchanged.

    Parameters
    ----------
    range
        The activations that go to the two ends of the device's span. `place` sets it.
    shots
        How many consecutive readings of each tile are averaged.

    Examples
    --------
    >>> import hwnoise as hn
    >>> net = hn.Network([hn.Analog(shots=4)])
    >>> hn.predict(net, [[1.0]], hn.NoiseModel(additive_uncorrelated=0.5)).variance.tolist()
    [[0.25]]
    """

    _: KW_ONLY
    range: tuple[float, float] | None = None
    shots: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "shots", whole_number(self.shots, "Analog's shots"))
        if self.shots > MAX_SHOTS:
            raise InputError(f"a layer averages {self.shots:,} shots, and the limit is {MAX_SHOTS:,}")
        if self.range is not None:
            ends = finite_array(self.range, "Analog's range", ["end"]).tolist()
            if len(ends) != 2 or not ends[0] < ends[1]:
                raise InputError(f"Analog's range must be (low, high) with low < high, not {self.range}")
            object.__setattr__(self, "range", tuple(ends))

    def forward(self, inputs: FloatArray) -> FloatArray:
        return inputs

    def backward(
        self, inputs: FloatArray, outputs: FloatArray, gradient: FloatArray, *, to_inputs: bool = True
    ) -> Gradients:
        return Gradients(gradient)
