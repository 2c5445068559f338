"""What single ONNX operators mean: as layers, or as arithmetic on constants."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray, finite_array
from hwnoise.core.errors import InputError
from hwnoise.networks.formats.chain import batch_normalization, convolution, pooling
from hwnoise.networks.layers.activations import GELU, Clip, LeakyReLU, ReLU, Sigmoid, SiLU, Softplus, Tanh
from hwnoise.networks.layers.base import Dense, Flatten, Layer, Shape
from hwnoise.networks.layers.imported import GlobalMeanPool, Rescale, Reshape
from hwnoise.networks.layers.pooling import MaxPool, MeanPool

Value = TypeVar("Value")
_SHAPE_VALUES = 64  # arithmetic on constants serves shapes only, so it cannot fill the memory


class Node:
    """An operator with its constant inputs. Each attribute must be taken, so that none is ignored in silence."""

    def __init__(self, op: str, attributes: dict[str, Any], constants: list[NDArray[Any] | None]) -> None:
        self.op, self.attributes, self.constants = op, attributes, constants

    def take(self, name: str, default: Value) -> Value:
        value = self.attributes.pop(name, default)
        if type(value) is not type(default):
            raise InputError(f"its attribute {name} cannot be {value!r:.60}")
        return value

    def whole(self, name: str, default: list[int], position: int | None = None) -> list[int]:
        """Whole numbers from an attribute, or from the input that took its place in later opsets."""
        given = None if position is None else self.optional(position)
        values = self.take(name, default) if given is None else given.ravel()[: _SHAPE_VALUES + 1].tolist()
        if len(values) > _SHAPE_VALUES or not all(type(value) is int for value in values):
            raise InputError(f"its {name} must be a few whole numbers")
        return values

    def require(self, **defaults: object) -> None:
        for name, default in defaults.items():
            if (value := self.take(name, default)) != default:
                raise InputError(f"{name} = {value!r:.60} is not supported")

    def optional(self, position: int) -> NDArray[Any] | None:
        return self.constants[position] if position < len(self.constants) else None

    def constant(self, position: int) -> NDArray[Any]:
        if (array := self.optional(position)) is None:
            raise InputError(f"its input {position} must be a constant")
        return array

    def weights(self, position: int, axes: list[str] | None = None) -> FloatArray:
        return finite_array(self.constant(position), f"its input {position}", axes)


def _per_sample(array: FloatArray, shape: Shape) -> FloatArray:
    """A constant that spreads over a batch, without its batch axis."""
    return array[0] if array.ndim == len(shape) + 1 and len(array) == 1 else array


def _dense(node: Node, shape: Shape) -> Layer:
    w = node.weights(1, ["in", "out"])
    if node.op == "MatMul":
        return Dense(w.copy())
    node.require(transA=0)
    w, beta = (w.T if node.take("transB", 0) else w) * node.take("alpha", 1.0), node.take("beta", 1.0)
    b = None if node.optional(2) is None else beta * np.broadcast_to(node.weights(2), (1, w.shape[1]))[0]
    return Dense(np.ascontiguousarray(w), b)


def _arithmetic(node: Node, shape: Shape) -> Layer:
    constant_first = node.optional(0) is not None
    value, one = _per_sample(node.weights(0 if constant_first else 1), shape).astype(np.float64), np.ones(1)
    match node.op:
        case "Add":
            return Rescale(one, value)
        case "Sub":
            return Rescale(-one, value) if constant_first else Rescale(one, -value)
        case "Mul":
            return Rescale(value, 0 * one)
    if constant_first:
        raise InputError("only division by a constant is supported")
    return Rescale(1 / value, 0 * one)


def _scaler(node: Node, shape: Shape) -> Layer:
    if len(shape) != 1:
        raise InputError("it must act on samples with one axis")
    scale = finite_array(node.take("scale", [1.0]), "its scale")
    return Rescale(scale, -finite_array(node.take("offset", [0.0]), "its offset") * scale)


def _batch_normalization(node: Node, shape: Shape) -> Layer:
    node.take("momentum", 0.9)
    if node.take("training_mode", 0):
        raise InputError("it was exported in training mode: call model.eval() first")
    gain, bias, mean, variance = (node.weights(position) for position in range(1, 5))
    return batch_normalization(gain, bias, mean, variance, node.take("epsilon", 1e-5), len(shape))


def _window(node: Node, shape: Shape, size: list[int]) -> tuple[list[int], list[int], list[int]]:
    """The strides, the pads and the dilations."""
    strides, pads, gaps = node.whole("strides", [1, 1]), node.whole("pads", [0] * 4), node.whole("dilations", [1, 1])
    if (len(shape), len(size), len(strides), len(gaps)) != (3, 2, 2, 2) or min(strides) < 1:
        raise InputError("only windows over the two axes of an image are supported")
    mode = node.take("auto_pad", b"NOTSET")
    if mode in (b"SAME_UPPER", b"SAME_LOWER") and not any(pads):
        sides = zip(shape[1:], size, strides, gaps, strict=True)
        totals = [max(0, (-(-n // step) - 1) * step + (k - 1) * gap + 1 - n) for n, k, step, gap in sides]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    elif mode != b"NOTSET" and (mode != b"VALID" or any(pads)):
        raise InputError(f"auto_pad = {mode!r:.60} is not supported with the pads {pads}")
    return strides, pads, gaps


def _convolution(node: Node, shape: Shape) -> Layer:
    w = node.weights(1).copy()
    node.require(kernel_shape=list(w.shape[2:]))
    b = None if node.optional(2) is None else node.weights(2).copy()
    return convolution(w, b, *_window(node, shape, list(w.shape[2:])), node.take("group", 1))


def _pool(node: Node, shape: Shape) -> Layer:
    size = node.whole("kernel_shape", [])
    strides, pads, gaps = _window(node, shape, size)
    node.take("storage_order" if node.op == "MaxPool" else "count_include_pad", 0)  # without effect here
    partial = node.take("ceil_mode", 0) and any(side % step for side, step in zip(shape[1:], strides, strict=True))
    if size == list(shape[1:]):
        strides = size  # one window takes no step
    plain = not (any(pads) or partial) and gaps == [1, 1]
    return pooling(MaxPool if node.op == "MaxPool" else MeanPool, size, strides, plain=plain)


def _mean(node: Node, shape: Shape) -> list[Layer]:
    node.take("noop_with_empty_axes", 0)
    if sorted(axis + 4 * (axis < 0) for axis in node.whole("axes", [], 1)) != [2, 3]:
        raise InputError("only the mean over the two axes of an image is supported")
    return [GlobalMeanPool()] if node.take("keepdims", 1) else [GlobalMeanPool(), Flatten()]


def _clip(node: Node, shape: Shape) -> Layer:
    def end(name: str, position: int, default: float) -> float | None:
        given = node.optional(position)
        value = node.take(name, default) if given is None else float(given.item())
        return None if value == default else value

    return Clip(end("min", 1, -math.inf), end("max", 2, math.inf))


def _swish(node: Node, shape: Shape) -> Layer:
    node.require(alpha=1.0)
    return SiLU()


LAYERS: dict[str, Callable[[Node, Shape], Layer | list[Layer]]] = {
    **dict.fromkeys(("Gemm", "MatMul"), _dense),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    "Clip": _clip,
    "Gelu": lambda node, shape: GELU(node.take("approximate", b"none").decode()),  # type: ignore[arg-type]
    "LeakyRelu": lambda node, shape: LeakyReLU(node.take("alpha", 0.01)),
    "Softplus": lambda node, shape: Softplus(),
    "Swish": _swish,
    "Conv": _convolution,
    "BatchNormalization": _batch_normalization,
    "Scaler": _scaler,
    "GlobalAveragePool": lambda node, shape: GlobalMeanPool(),
    "ReduceMean": _mean,
    "Relu": lambda node, shape: ReLU(),
    "Sigmoid": lambda node, shape: Sigmoid(),
    "Tanh": lambda node, shape: Tanh(),
}
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


def reshaped(node: Node, whole: Shape) -> Shape:
    """What one of `RESHAPES` makes of a whole tensor's shape."""
    stand_in = np.broadcast_to(False, whole)
    match node.op:
        case "Flatten":
            axis = node.take("axis", 1)
            if abs(axis) > len(whole):
                raise InputError(f"it has no axis {axis}")
            return math.prod(whole[:axis]), math.prod(whole[axis:])
        case "Squeeze":
            return np.squeeze(stand_in, tuple(node.whole("axes", [], 1)) or None).shape
        case "Unsqueeze":
            return np.expand_dims(stand_in, node.whole("axes", [], 1)).shape
    sides, keeps_zeros = node.whole("shape", [], 1), node.take("allowzero", 0)
    if min(sides, default=0) < -1 or node.optional(1) is None:
        raise InputError(f"it cannot give the shape {sides}")
    return stand_in.reshape([side if side or keeps_zeros else whole[axis] for axis, side in enumerate(sides)]).shape


def reshaping(old: Shape, new: Shape) -> list[Layer]:
    return [] if new == old else [Flatten() if len(new) == 1 else Reshape(new)]


FOLDED = (*RESHAPES, "Identity", "Transpose", "Gather", "Concat", "Slice", "Mul")


def folded(node: Node) -> NDArray[Any]:
    """The result of an operator whose inputs are all constants: a weight that is laid out anew, or part of a shape."""
    first = node.constant(0)
    if node.op == "Identity":
        return first
    if node.op == "Transpose":
        return first.transpose(node.whole("perm", []) or None)
    if node.op in RESHAPES:
        return first.reshape(reshaped(node, first.shape))
    given = [node.constant(position) for position in range(len(node.constants))]
    if sum(array.size for array in given) > _SHAPE_VALUES or any(a.dtype.kind != "i" or a.ndim > 1 for a in given):
        raise InputError("on constants, it is supported only for shapes")
    match node.op:
        case "Gather":
            return np.asarray(np.take(first, given[1], node.take("axis", 0)))
        case "Concat":
            return np.concatenate(given, node.take("axis", 0))
        case "Slice" if len(given) in (3, 4):
            return first[given[1].item() : given[2].item()]
        case "Mul":
            return np.asarray(first * given[1])
    raise InputError("it is not supported on these constants")
