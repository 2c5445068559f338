"""Writes a network as ONNX. It computes the clean outputs in any runtime, and comes back with its `Analog` layers."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from hwnoise.core.arrays import whole_number
from hwnoise.core.errors import InputError
from hwnoise.core.version import VERSION
from hwnoise.io.atomic import PathLike, replacing
from hwnoise.networks.formats.onnx_file import NOTES_KEY, NOTES_VERSION, import_onnx
from hwnoise.networks.layers.activations import GELU, Clip, LeakyReLU, ReLU, Sigmoid, SiLU, Softplus, Tanh
from hwnoise.networks.layers.base import Analog, Dense, Flatten, Layer, Shape
from hwnoise.networks.layers.convolution import Conv2d
from hwnoise.networks.layers.imported import Classes, GlobalMeanPool, Rescale, Reshape
from hwnoise.networks.layers.pooling import MaxPool, Pool
from hwnoise.networks.network import Network, network_of
from hwnoise.networks.simulation.projection import collapse

_OPSET, _IR_VERSION = 17, 8
_PLAIN: dict[type[Layer], str] = {
    ReLU: "Relu",
    Sigmoid: "Sigmoid",
    Tanh: "Tanh",
    Softplus: "Softplus",
    Flatten: "Flatten",
    GlobalMeanPool: "GlobalAveragePool",
    Analog: "Identity",
    Classes: "Identity",
}
_Operation = tuple[str, list[Any], dict[str, Any]]
_INPUT = object()
"""In place of a constant: the layer's own input."""
_HALF_GATE: list[_Operation] = [("Add", [1.0], {}), ("Mul", [_INPUT], {}), ("Mul", [0.5], {})]


def export_onnx(net: Network, path: PathLike, sample_shape: Sequence[int] | None = None) -> None:
    """Write a network as ONNX, in float32, with the input "x" and the output "logits".

    Parameters
    ----------
    net, path
        The network, and the file to write.
    sample_shape
        One sample's shape. Only a network on images needs it.

    Examples
    --------
    >>> import hwnoise as hn
    >>> hn.export_onnx(hn.Network([hn.random_conv2d(1, 6, 5)]), 'net.onnx', sample_shape=(1, 28, 28))
    """
    onnx, layers = import_onnx(), network_of(net).layers
    helper = onnx.helper
    shapes = net.shapes(_sample_shape(net, sample_shape))
    nodes: list[Any] = []
    tensors, analog, flowing = [], {}, "x"
    for index, layer in enumerate(layers):
        entering = flowing
        for op, constants, attributes in _operations(layer, shapes[index], shapes[index + 1]):
            name = f"{'analog' if isinstance(layer, Analog) else op.lower()}_{len(nodes)}"
            again, constants = any(each is _INPUT for each in constants), [c for c in constants if c is not _INPUT]
            arrays = {f"{name}.{n}": np.asarray(array) for n, array in enumerate(constants, 1) if array is not None}
            for key, array in arrays.items():
                tensors.append(
                    onnx.numpy_helper.from_array(array.astype("f4" if array.dtype.kind == "f" else "i8"), key)
                )
            nodes.append(helper.make_node(op, [flowing, *[entering] * again, *arrays], [name], name, **attributes))
            flowing = name
        if isinstance(layer, Analog):
            analog[flowing] = layer.named_fields() | {"name": net.names[index]}
    nodes.append(helper.make_node("Identity", [flowing], ["logits"], "logits"))
    x, logits = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["sample", *shape])
        for name, shape in (("x", shapes[0]), ("logits", shapes[-1]))
    )
    model = helper.make_model(
        helper.make_graph(nodes, "network", [x], [logits], tensors),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="hwnoise",
        producer_version=VERSION,
    )
    classes = layers[0].names if isinstance(layers[0], Classes) else None
    notes = {"format_version": NOTES_VERSION, "analog": analog, "classes": classes}
    helper.set_model_props(model, {NOTES_KEY: json.dumps(notes)})
    with replacing(path) as temporary:
        temporary.write_bytes(model.SerializeToString())


def _sample_shape(net: Network, given: Sequence[int] | None) -> Shape:
    if given is not None:
        return tuple(whole_number(side, "a side of sample_shape") for side in given)
    first = next((layer for layer in net.layers if isinstance(layer, Dense | Conv2d | Pool | GlobalMeanPool)), None)
    if not isinstance(first, Dense):
        raise InputError("ONNX needs the size of the images: use export_onnx(net, path, sample_shape=x.shape[1:])")
    return first.w.shape[:1]


def _both(value: int | tuple[int, int]) -> list[int]:
    return [int(side) for side in np.broadcast_to(value, 2)]


def _operations(layer: Layer, before: Shape, after: Shape) -> list[_Operation]:
    match layer:
        case _ if type(layer) in _PLAIN:
            return [(_PLAIN[type(layer)], [], {})]
        case Dense():
            return [("Gemm", [layer.w, layer.b], {})]
        case Conv2d():
            return [("Conv", [layer.w, layer.b], {"strides": _both(layer.stride), "pads": 2 * _both(layer.padding)})]
        case Pool():
            window = dict.fromkeys(("kernel_shape", "strides"), _both(layer.size))
            return [("MaxPool" if isinstance(layer, MaxPool) else "AveragePool", [], window)]
        case LeakyReLU():
            return [("LeakyRelu", [], {"alpha": float(layer.negative_slope)})]
        case Clip():
            return [
                (
                    "Clip",
                    [-np.inf if layer.low is None else layer.low, np.inf if layer.high is None else layer.high],
                    {},
                )
            ]
        case SiLU():
            return [("Sigmoid", [], {}), ("Mul", [_INPUT], {})]
        case GELU(approximate="none"):
            return [("Mul", [0.5**0.5], {}), ("Erf", [], {}), *_HALF_GATE]
        case GELU():
            cubic: list[_Operation] = [("Pow", [3.0], {}), ("Mul", [0.044715], {}), ("Add", [_INPUT], {})]
            return [*cubic, ("Mul", [(2 / np.pi) ** 0.5], {}), ("Tanh", [], {}), *_HALF_GATE]
        case Rescale():
            return [("Mul", [layer.scale], {}), ("Add", [layer.shift], {})]
        case Reshape():
            return [("Reshape", [[-1, *after]], {})]
        case _ if layer.affine:
            dense = collapse([layer], [before, after], 0, 1)
            return [("Flatten", [], {}), ("Gemm", [dense.w, dense.b], {}), ("Reshape", [[-1, *after]], {})]
    raise InputError(f"{layer} has no form in ONNX: save the network as .npz")
