"""Follows an ONNX graph from its input to its outputs. The graph must be one chain."""

import json
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.errors import FileError, InputError
from hwnoise.io.atomic import PathLike
from hwnoise.io.native.versions import require_version
from hwnoise.networks.formats.chain import THROUGH_TORCH, Chain, Names
from hwnoise.networks.formats.onnx_file import NOTES_KEY, NOTES_VERSION, OnnxFile
from hwnoise.networks.formats.onnx_fusion import ELEMENTWISE, fused, uses_of
from hwnoise.networks.formats.onnx_nodes import FOLDED, LAYERS, RESHAPES, Node, folded, reshaped, reshaping
from hwnoise.networks.layers.activations import Sigmoid
from hwnoise.networks.layers.base import Analog, Dense, Layer, Shape
from hwnoise.networks.network import Network

MAX_SAMPLE_VALUES = 1 << 26
_ANY_BATCH = 1_000_003  # a prime, so that a shape that mixes samples cannot pass for one that does not
_OLDEST_OPSET = 9
_ML = ("Scaler", "ZipMap", "ArrayFeatureExtractor")
_KNOWN = {
    *LAYERS,
    *FOLDED,
    *ELEMENTWISE,
    *_ML,
    "Constant",
    "Shape",
    "Cast",
    "Dropout",
    "Softmax",
    "LogSoftmax",
    "ArgMax",
}
_FLOATS, _WIDE_NUMBERS = (1, 11), (1, 6, 7, 11)  # ONNX's numbers for float and double; and for int32 and int64


def read_onnx(path: PathLike, analog: Names) -> Network:
    try:
        with np.errstate(all="ignore"):  # each layer refuses weights that are not finite
            return _Reader(path, analog).network()
    except InputError as error:
        raise FileError(f"cannot import {path}: {error}") from error


class _Reader:
    def __init__(self, path: PathLike, analog: Names) -> None:
        self._file, self._chain = OnnxFile(path), Chain(analog)
        self._graph = graph = self._file.model.graph
        self._check_operators()
        self._markers = self._read_notes(path)
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        self._constants: dict[str, NDArray[Any]] = {}
        self._shapes: dict[str, Shape] = {}
        """Of one sample, for each tensor that depends on the input."""
        self._roles: dict[str, str] = {}
        """In a classifier's tail: the "complement" of one probability, the "scores", the "winner" or its "label"."""
        self._results = {output.name for output in graph.output}
        self._joined = {name for node in graph.node if node.op_type == "Concat" for name in node.input}
        self._uses = uses_of(graph.node)
        self._read_input()

    def _check_operators(self) -> None:
        def full_name(node: Any) -> str:
            home = ("ai.onnx.ml",) if node.op_type in _ML else ("", "ai.onnx")
            return str(node.op_type) if node.domain in home else f"{node.domain}.{node.op_type}"

        if lacking := sorted({full_name(node) for node in self._graph.node} - _KNOWN):
            raise InputError(f"it uses {', '.join(lacking):.300}, which a Network lacks. {THROUGH_TORCH}")
        versions = [opset.version for opset in self._file.model.opset_import if opset.domain in ("", "ai.onnx")]
        if min(versions, default=0) < _OLDEST_OPSET:
            raise InputError(f"it must state an opset of {_OLDEST_OPSET} or later")

    def _read_notes(self, path: PathLike) -> dict[str, Analog] | None:
        text = next((entry.value for entry in self._file.model.metadata_props if entry.key == NOTES_KEY), None)
        if text is None:
            return None
        try:
            notes = json.loads(text)
            require_version(path, "network", notes["format_version"], NOTES_VERSION)
            self._chain.classes = None if notes["classes"] is None else tuple(notes["classes"])
            return {name: Analog(**settings) for name, settings in notes["analog"].items()}
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"its {NOTES_KEY} metadata is damaged: {error}") from error

    def _read_input(self) -> None:
        inputs = [entry for entry in self._graph.input if entry.name not in self._stored]
        if len(inputs) != 1:
            raise InputError(f"it has {len(inputs)} inputs, and a Network has one")
        tensor = inputs[0].type.tensor_type
        sides = [side.dim_value for side in tensor.shape.dim]
        if not 1 < len(sides) <= 8 or min(sides[1:]) < 1:
            raise InputError("its input must have a batch axis first, and then fixed sizes: export it so")
        self._batch = sides[0] if sides[0] > 0 else _ANY_BATCH
        self._floating = tensor.elem_type in (*_FLOATS, 10, 16)
        self._shape, self._current = _within_limit(tuple(sides[1:])), {inputs[0].name}
        self._shapes[inputs[0].name] = self._shape
        self._chain.reached([inputs[0].name])

    def network(self) -> Network:
        nodes, at = list(self._graph.node), 0
        while at < len(nodes):
            entry = nodes[at]
            try:
                if not (count := self._read_fused(nodes, at)):
                    self._read(entry)
                at += count or 1
            except (ValueError, TypeError, IndexError, OverflowError) as error:
                raise InputError(f"node {entry.name!r:.60} ({entry.op_type}): {error}") from error
        answers = {name for name, role in self._roles.items() if role != "complement"}
        if not self._results or not self._results <= self._current | answers:
            raise InputError("its outputs are not all at the end of its chain of layers")
        if self._chain.classes is not None and (len(self._chain.classes),) != self._shape:
            raise InputError(f"it has {len(self._chain.classes)} classes for outputs of shape {self._shape}")
        return self._chain.network(mark_hidden=self._markers is None)

    def _read_fused(self, nodes: list[Any], at: int) -> int:
        """Where a tensor is taken twice, the nodes may spell one activation. Returns how many of them were read."""
        source = next((name for name in nodes[at].input if name in self._current and self._uses[name] > 1), None)
        if source is None or self._roles or nodes[at].op_type not in ELEMENTWISE:
            return 0
        if not (found := fused(nodes[at:], source, self._uses, self._constant, self._read)):
            raise InputError(f"the graph branches here, and a Network is one chain. {THROUGH_TORCH}")
        last = nodes[at + found[1] - 1]
        self._extend([found[0]], [last.name, last.output[0]])
        return found[1]

    def _read(self, entry: Any) -> None:
        names, out = list(entry.input), entry.output[0]
        if not out or any(out in known for known in (self._stored, self._constants, self._shapes, self._roles)):
            raise InputError("its output has no name of its own")
        most = self._file.onnx.defs.get_schema(entry.op_type, "ai.onnx.ml" * (entry.op_type in _ML)).max_input
        if len(names) > min(most, 64):
            raise InputError(f"it has too many inputs: {len(names)}")
        attributes = {item.name: self._file.onnx.helper.get_attribute_value(item) for item in entry.attribute}
        flowing = [name for name in names if name in self._shapes or name in self._roles]
        constants = [None if name in flowing or not name else self._constant(name) for name in names]
        node = Node(entry.op_type, attributes, constants)
        if not flowing:
            self._constants[out] = self._computed(node)
        elif node.op == "Shape":
            whole = (self._batch, *self._shapes.get(names[0], ()))
            self._constants[out] = np.array(whole[node.take("start", 0) : node.take("end", len(whole))], np.int64)
        elif role := self._role(node, names, out):
            self._roles[out] = role
        elif len(flowing) > 1 or flowing[0] not in self._current:
            raise InputError(f"the graph branches here, and a Network is one chain. {THROUGH_TORCH}")
        elif self._roles or (flowing[0] != names[0] and node.op not in ("Add", "Sub", "Mul", "Div")):
            raise InputError("it is not supported at this place")
        else:
            self._extend(self._layers(node, out), [entry.name, out])
        if node.attributes:
            raise InputError(f"its attribute {next(iter(node.attributes))!r:.60} is not supported")

    def _constant(self, name: str) -> NDArray[Any]:
        if name not in self._constants:
            if name not in self._stored:
                raise InputError(f"its input {name!r:.60} comes from nowhere")
            self._constants[name] = self._file.array(self._stored[name])
        self._file.spend(self._constants[name].size)
        return self._constants[name]

    def _computed(self, node: Node) -> NDArray[Any]:
        if node.op == "Constant":
            if "value" in node.attributes:
                array = self._file.array(node.take("value", self._file.onnx.TensorProto()))
                self._file.spend(array.size)
                return array
            name = next(iter(node.attributes), "")
            if name in ("value_int", "value_ints", "value_float", "value_floats"):
                return np.array(node.attributes.pop(name), np.int64 if "int" in name else np.float32)
        if node.op == "Cast" and (kind := node.take("to", 0)) in _WIDE_NUMBERS:
            return node.constant(0).astype(self._file.onnx.helper.tensor_dtype_to_np_dtype(kind))
        if node.op not in FOLDED:
            raise InputError("it is not supported on constants")
        return folded(node)

    def _layers(self, node: Node, out: str) -> list[Layer]:
        if not (self._floating or node.op in ("Cast", "Scaler")):
            raise InputError("it does not compute in floats")
        self._floating = True
        if node.op in LAYERS:
            layers = LAYERS[node.op](node, self._shape)
            return layers if isinstance(layers, list) else [layers]
        if node.op in RESHAPES:
            whole = reshaped(node, (self._batch, *self._shape))
            if len(whole) > 1 and whole[0] == self._batch:
                return reshaping(self._shape, whole[1:])
            if out not in self._results:
                raise InputError("it mixes the samples of a batch, or squeezes out their only axis before the end")
            return []  # a regressor's last step lays its outputs in one column
        if node.op == "Dropout":
            node.attributes.clear()
            if np.any(node.optional(2)):
                raise InputError("it was exported in training mode: call model.eval() first")
        elif not (node.op == "Identity" or (node.op == "Cast" and node.take("to", 0) in _FLOATS)):
            raise InputError(f"it is not supported at this place. {THROUGH_TORCH}")
        return []

    def _extend(self, layers: list[Layer], names: list[str]) -> None:
        for layer in layers:
            self._shape, self._current = _within_limit(layer.output_shape(self._shape)), set()
            self._chain.add(layer)
            self._file.spend(sum(array.size for array in self._chain.layers[-1].parameters.values()))
        self._current.add(names[-1])
        self._shapes[names[-1]] = self._shape
        self._chain.reached(names, (self._markers or {}).get(names[-1]))

    def _role(self, node: Node, names: list[str], out: str) -> str | None:
        """What a node of a classifier's tail gives. The network ends at the logits, before all of them."""
        roles = ["logits" if name in self._current else self._roles.get(name) for name in names]
        flat = len(self._shape) == 1
        match node.op, roles:
            case "Softmax" | "LogSoftmax", ["logits"]:
                if not flat or node.take("axis", 1) not in (1, -1):
                    raise InputError("it must act on the classes of each sample")
                return "scores"
            case "Sub", [None, "logits"] if out in self._joined and node.constant(0).ravel().tolist() == [1]:
                return "complement"
            case "Concat", ["complement", "logits"] if node.take("axis", 0) in (1, -1):
                self._two_logits()
                return "scores"
            case "ArgMax", ["logits" | "scores"] if flat and node.take("axis", 0) in (1, -1):
                node.take("keepdims", 1)
                node.take("select_last_index", 0)
                return "winner"
            case "ArrayFeatureExtractor" | "Gather", [None, "winner"]:
                node.require(axis=0)
                self._chain.classes = tuple(node.constant(0).ravel().tolist())
                return "label"
            case ("ZipMap" | "Identity" | "Cast", ["scores"]) | (
                "Identity" | "Cast" | "Reshape" | "Squeeze",
                ["winner" | "label", *_],
            ):
                node.attributes.clear()
                return roles[0]
        return None

    def _two_logits(self) -> None:
        """[1 - sigmoid(z), sigmoid(z)] is the softmax of [0, z]."""
        layers = self._chain.layers
        if self._shape != (1,) or not (layers and isinstance(layers.pop(), Sigmoid)):
            raise InputError("it is supported only after the one sigmoid of a binary classifier")
        if layers and isinstance(last := layers[-1], Dense):
            b = None if last.b is None else np.pad(last.b, (1, 0))
            layers[-1] = Dense(np.pad(last.w, ((0, 0), (1, 0))), b)
        else:
            layers.append(Dense(np.array([[0.0, 1.0]])))
        self._shape, self._current = (2,), set()


def _within_limit(shape: Shape) -> Shape:
    if math.prod(shape) > MAX_SAMPLE_VALUES:
        raise InputError(f"samples of shape {shape} are over the limit of {MAX_SAMPLE_VALUES:,} values")
    return shape
