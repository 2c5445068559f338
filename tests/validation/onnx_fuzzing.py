"""Damages ONNX files at random. Each must be refused with a message, or compute what onnxruntime computes.

usage: python -m validation.onnx_fuzzing [FILES]
"""

import collections
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from scipy.special import softmax

import hwnoise as hn

OPERATORS = """
    Add Sub Mul Div Gemm MatMul Conv Relu Sigmoid Tanh MaxPool AveragePool GlobalAveragePool ReduceMean Flatten
    Reshape Squeeze Unsqueeze Identity Cast Dropout Transpose Gather Concat Slice Shape Constant BatchNormalization
    Softmax ArgMax Loop
""".split()  # noqa: SIM905
ATTRIBUTES = """
    alpha beta transA transB axis axes pads strides dilations kernel_shape group auto_pad ceil_mode epsilon to perm
    allowzero keepdims count_include_pad training_mode start end value
""".split()  # noqa: SIM905
VALUES = [0, 1, 2, -1, 3, 11, 2**40, 0.5, -2.0, float("nan"), "SAME_UPPER", "SAME_LOWER", "VALID", "x"]
VALUES += [[1, 1], [2, 2], [1, 2], [3, 3], [0, 0], [1, 0], [2, 3], [-1, -2], [2**31] * 4, [1] * 4, [0, 0, 1, 1], [0.5]]


def model_of(nodes, shape, outputs=("y",), **constants):
    tensors = [
        numpy_helper.from_array(np.asarray(array, "f4" if np.asarray(array).dtype.kind == "f" else None), name)
        for name, array in constants.items()
    ]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", *shape])
    graph = helper.make_graph(nodes, "g", [x], [onnx.ValueInfoProto(name=name) for name in outputs], tensors)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def node(op, inputs, output, **attributes):
    domain = "ai.onnx.ml" if op in ("Scaler", "ArrayFeatureExtractor") else ""
    return helper.make_node(op, inputs.split(), [output], f"{output}_node", domain=domain, **attributes)


def seeds():
    normal = np.random.default_rng(0).normal
    images = [
        node("Sub", "x half", "a"),
        node("Conv", "a k kb", "b", pads=[1] * 4),
        node("Relu", "b", "c"),
        node("BatchNormalization", "c kb kb kb variance", "d"),
        node("MaxPool", "d", "e", kernel_shape=[2, 2], strides=[2, 2]),
        node("Shape", "e", "f", end=1),
        node("Concat", "f rest", "g", axis=0),
        node("Reshape", "e g", "h"),
        node("Gemm", "h w b8", "y", transB=1),
    ]
    rows = [
        node("Scaler", "x", "a", offset=[0.5] * 3, scale=[2.0, 1.0, 3.0]),
        node("MatMul", "a w", "b"),
        node("Add", "b bias", "c"),
        node("Tanh", "c", "d"),
        node("Cast", "d", "e", to=1),
        node("Gemm", "e w bias", "f"),
        node("Softmax", "f", "y"),
        node("ArgMax", "y", "g", axis=1),
        node("ArrayFeatureExtractor", "classes g", "label"),
    ]
    weights = {"k": normal(size=(2, 2, 3, 3)), "kb": normal(size=2), "w": normal(size=(8, 8)), "b8": normal(size=8)}
    return [
        model_of(images, (2, 4, 4), half=0.5, variance=[1.0, 2.0], rest=[-1], **weights),
        model_of(rows, (3,), ("y", "label"), w=normal(size=(3, 3)), bias=normal(size=(1, 3)), classes=[4, 5, 6]),
    ]


def damage(model, rng):
    def pick(items):
        return items[rng.integers(len(items))]

    graph = model.graph
    target, tensor = pick(graph.node), pick(graph.initializer)
    names = [*(each.name for each in graph.initializer), *(each.output[0] for each in graph.node), "x", ""]
    match rng.integers(9):
        case 0:
            target.op_type = pick(OPERATORS)
        case 1 | 2:
            name = pick(ATTRIBUTES)
            kept = [each for each in target.attribute if each.name != name]
            del target.attribute[:]
            target.attribute.extend([*kept, helper.make_attribute(name, pick(VALUES))])
        case 3 if target.input:
            target.input[rng.integers(len(target.input))] = pick(names)
        case 4:
            target.input.reverse() if rng.integers(2) else target.input.append(pick(names))
        case 5:
            tensor.dims[:] = pick([[*tensor.dims[::-1]], [1, *tensor.dims], [*tensor.dims, 1], [2**40], [-1], [0], []])
        case 6:
            tensor.data_type = rng.integers(26)
        case 7:
            graph.output[0].name = pick(names)
        case 8:
            target.op_type = "Identity"
            del target.input[1:], target.attribute[:]


def reference(data, x):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(data, options)
    return session.run(None, {session.get_inputs()[0].name: x})


def outcome(data, path, rng):
    path.write_bytes(data)
    try:
        net = hn.load_network(path)
    except hn.HwnoiseError:
        return "refused"
    graph = onnx.ModelProto.FromString(data).graph
    sides = [side.dim_value for side in graph.input[0].type.tensor_type.shape.dim]
    x = rng.normal(size=(sides[0] or 5, *sides[1:])).astype(np.float32)
    try:
        theirs = reference(data, x)[0]
    except Exception:
        return "read, though onnxruntime refuses"
    with np.errstate(all="ignore"):
        ours = net(x)
        if theirs.dtype.kind != "f" or not np.abs(ours).max() < 1e4:
            return "read, with nothing to compare"
    tails = [ours, softmax(ours, axis=1)] if any(each.op_type == "Softmax" for each in graph.node) else [ours]
    same = any(tail.size == theirs.size and np.allclose(tail.ravel(), theirs.ravel(), 1e-3, 1e-3) for tail in tails)
    assert same, f"misread:\n{helper.printable_graph(graph)}"
    return "read, and equal to onnxruntime"


def campaign(files, folder):
    counts, models = collections.Counter(), seeds()
    for number in range(files):
        rng, model = np.random.default_rng(number), onnx.ModelProto()
        model.CopyFrom(models[number % 2])
        for _ in range(rng.integers(3)):
            damage(model, rng)
        data = bytearray(model.SerializeToString())
        if number % 3 == 0:
            for position in rng.integers(len(data), size=rng.integers(1, 3)):
                data[position] = rng.integers(256)
        try:
            counts[
                outcome(bytes(data[: rng.integers(len(data)) if number % 50 == 0 else None]), folder / "m.onnx", rng)
            ] += 1
        except Exception as error:
            error.add_note(f"in file {number}")
            raise
    return counts


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(dict(campaign(int(sys.argv[1]) if sys.argv[1:] else 30_000, Path(scratch))))
