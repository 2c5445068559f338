import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hwnoise as hn

RNG = np.random.default_rng(0)


def check_against_torch(layer, reference, inputs):
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(array, requires_grad=True) for array in (inputs, *layer.parameters.values())]
    expected = reference(torch.nn.functional, *tensors)
    outputs = layer.forward(inputs)
    assert outputs.shape[1:] == layer.output_shape(inputs.shape[1:])
    assert_allclose(outputs, expected.detach().numpy(), atol=1e-12)
    gradient = np.random.default_rng(1).normal(size=outputs.shape)
    expected.backward(torch.tensor(gradient))
    found = layer.backward(inputs, outputs, gradient)
    for ours, theirs in zip((found.inputs, *found.parameters), tensors, strict=True):
        assert_allclose(ours, theirs.grad.numpy(), atol=1e-11)


@pytest.mark.parametrize(
    ("layer", "reference", "shape"),
    [
        (hn.Dense(RNG.normal(size=(6, 4)), RNG.normal(size=4)), lambda f, x, w, b: x @ w + b, (6,)),
        (hn.Dense(RNG.normal(size=(6, 4))), lambda f, x, w: x @ w, (6,)),
        (hn.Sigmoid(), lambda f, x: x.sigmoid(), (7,)),
        (hn.Tanh(), lambda f, x: x.tanh(), (2, 3, 3)),
        (hn.ReLU(), lambda f, x: x.relu(), (7,)),
        (hn.Analog(), lambda f, x: x + 0, (7,)),
        (hn.Flatten(), lambda f, x: x.flatten(1), (2, 3, 4)),
        (hn.MaxPool(2), lambda f, x: f.max_pool2d(x, 2), (3, 7, 6)),
        (hn.MaxPool((3, 2)), lambda f, x: f.max_pool2d(x, (3, 2)), (3, 7, 7)),
        (hn.MeanPool(2), lambda f, x: f.avg_pool2d(x, 2), (3, 6, 7)),
        (hn.MeanPool(3), lambda f, x: f.avg_pool2d(x, 3), (1, 7, 9)),
    ],
    ids=lambda value: repr(value) if isinstance(value, hn.networks.Layer) else "",
)
def test_layers_and_gradients_match_torch(layer, reference, shape):
    # Whole numbers make ties in the pools and zeros at the ReLU.
    check_against_torch(layer, reference, np.random.default_rng(2).integers(-2, 3, (5, *shape)).astype(float))


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(pairs(1, 3), pairs(1, 4), pairs(1, 3), pairs(0, 2), pairs(4, 8), st.booleans())
def test_convolutions_and_gradients_match_torch(channels, kernel, stride, padding, image, biased):
    rng = np.random.default_rng(3)
    bias = rng.normal(size=channels[0]) if biased else None
    check_against_torch(
        hn.Conv2d(rng.normal(size=(*channels, *kernel)), bias, stride=stride, padding=padding),
        lambda f, *tensors: f.conv2d(*tensors, stride=stride, padding=padding),
        rng.normal(size=(2, channels[1], *image)),
    )


def small_cnn():
    rng = np.random.default_rng(4)
    convolution = hn.Conv2d(rng.normal(size=(2, 1, 3, 3)), rng.normal(size=2), stride=(1, 2), padding=1)
    return hn.Network(
        [convolution, hn.ReLU(), hn.Analog(), hn.MaxPool(2), hn.Flatten(), hn.Dense(rng.normal(size=(16, 3)))]
    )


IMAGES = RNG.random((5, 1, 8, 8))


def test_a_network_keeps_the_float_type_of_its_input():
    single = small_cnn()(IMAGES.astype(np.float32))
    assert single.dtype == np.float32
    assert_allclose(single, small_cnn()(IMAGES), atol=1e-4)


def test_the_sigmoid_does_not_overflow():
    assert_allclose(hn.Sigmoid().forward(np.array([-1e30, 0, 1e30], np.float32)), [0, 0.5, 1], atol=1e-30)


@pytest.mark.parametrize("function", [hn.place, hn.simulate, hn.predict])
@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((5, 64), r"layer 0, Conv2d.*\(channel, height, width\), not \(64,\)"),
        ((5, 3, 8, 8), r"layer 0, Conv2d.*\(1, height, width\), not \(3, 8, 8\)"),
        ((5, 1, 1, 8), r"layer 3, MaxPool.*at least 2×2"),
        ((5, 1, 12, 8), r"layer 5, Dense.*\(16,\), not \(24,\)"),
        ((64,), r"layer 0, Conv2d.*x\[None\]"),
        ((0, 1, 8, 8), "x is empty"),
    ],
)
def test_a_wrong_shape_names_the_layer(function, shape, message):
    with pytest.raises(hn.InputError, match=message):
        function(small_cnn(), np.zeros(shape), hn.NoiseModel())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hn.Dense(np.ones(3)), r"w must have the shape \(in, out\)"),
        (lambda: hn.Dense(np.ones((3, 2)), np.ones(3)), "b has 3 values"),
        (lambda: hn.Dense([[np.nan]]), "NaN"),
        (lambda: hn.Conv2d(np.ones((1, 1, 3, 3)), stride=0), "stride must be at least 1"),
        (lambda: hn.Conv2d(np.ones((1, 1, 3, 3)), padding="same"), "padding must be a whole number"),
        (lambda: hn.MaxPool((2, 2, 2)), "size must be one number"),
        (lambda: hn.Analog(range=(1, 0)), "low < high"),
        (lambda: hn.Network([]), "at least one layer"),
        (lambda: hn.Network([hn.Sigmoid]), "layer 0 must be a layer"),
        (lambda: hn.Network([hn.Dense(np.ones((4, 2)))])(np.ones((1, 2, 2))), "put Flatten"),
    ],
)
def test_bad_layers_are_refused(build, message):
    with pytest.raises(hn.InputError, match=message):
        build()


def test_a_saved_network_keeps_its_weights_settings_and_ranges(tmp_path):
    net = hn.place(small_cnn(), IMAGES, hn.NoiseModel(span=(0, 1)))
    net.save(tmp_path / "net.model")
    loaded = hn.load_network(tmp_path / "net.model")
    assert_array_equal(loaded(IMAGES), net(IMAGES))
    assert loaded.layers[2].range == net.layers[2].range
    assert repr(loaded) == repr(net)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda header, arrays: header.update(format_version=99), "format version 99"),
        (lambda header, arrays: header.update(format="other"), "not a hwnoise network"),
        (lambda header, arrays: header["layers"][1].update(kind="Mish"), "unknown kind 'Mish'"),
        (lambda header, arrays: header["layers"][1].update(kind="Activation"), "unknown kind 'Activation'"),
        (lambda header, arrays: header["layers"][3]["settings"].update(size=0), "damaged.*size"),
        (lambda header, arrays: header.update(layers=3), "damaged"),
        (lambda header, arrays: arrays.pop("0.w"), "'0.w' is missing"),
    ],
)
def test_a_damaged_file_names_the_cause(tmp_path, damage, message):
    path = tmp_path / "net.npz"
    small_cnn().save(path)
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(str(arrays.pop("header")))
    damage(header, arrays)
    np.savez(path, header=json.dumps(header), **arrays)
    with pytest.raises(hn.FileError, match=message):
        hn.load_network(path)
