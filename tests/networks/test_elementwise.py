"""GELU, SiLU, LeakyReLU, Softplus and Clip against torch, and through ONNX against onnxruntime."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hwnoise as hn

torch = pytest.importorskip("torch")
PAIRS = {
    "gelu": (hn.GELU(), torch.nn.GELU()),
    "gelu tanh": (hn.GELU("tanh"), torch.nn.GELU("tanh")),
    "silu": (hn.SiLU(), torch.nn.SiLU()),
    "leaky": (hn.LeakyReLU(0.25), torch.nn.LeakyReLU(0.25)),
    "softplus": (hn.Softplus(), torch.nn.Softplus()),
    "clip": (hn.Clip(0, 6), torch.nn.ReLU6()),
}
X = np.random.default_rng(0).normal(0, 5, (50, 4)).astype(np.float32)
each_pair = pytest.mark.parametrize(("layer", "module"), PAIRS.values(), ids=PAIRS)


def sequential(module):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 7), module, torch.nn.Linear(7, 3)).eval()


def kinds(net):
    return [type(layer) for layer in net.layers]


@each_pair
def test_values_and_gradients_are_those_of_torch(layer, module):
    tensor = torch.tensor(X, requires_grad=True)
    (outputs := module(tensor)).sum().backward()
    assert_allclose(layer.forward(X), outputs.detach(), atol=2e-6)
    assert_allclose(layer.backward(X, layer.forward(X), np.ones_like(X)).inputs, tensor.grad, atol=1e-5)


@each_pair
def test_noise_before_it_is_predicted(layer, module):
    x, noise = np.array([[-0.7, 0.1, 1.0]]), hn.NoiseModel(additive_uncorrelated=0.125)
    shots = module(torch.from_numpy(x + np.random.default_rng(0).normal(0, 0.5, (200_000, 3)))).numpy()
    found = hn.predict(hn.Network([hn.Analog(), layer]), x, noise)
    assert_allclose(found.mean[0], shots.mean(axis=0), atol=0.01)
    assert_allclose(found.variance[0], shots.var(axis=0), rtol=0.1)


@each_pair
@pytest.mark.parametrize("way", ["sequential", "ours", 13, 20])
def test_it_is_imported_and_marked(layer, module, way, tmp_path):
    runtime, model, path = pytest.importorskip("onnxruntime"), sequential(module), tmp_path / "net.onnx"
    wanted = model(torch.from_numpy(X)).detach()
    if way == "ours":
        hn.load_network(model).save(path)
        assert_allclose(runtime.InferenceSession(path).run(None, {"x": X})[0], wanted, atol=1e-5)
    elif way != "sequential":
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(model, (torch.from_numpy(X),), path, opset_version=way, dynamo=False)
    net = hn.load_network(model if way == "sequential" else path)
    assert kinds(net) == [hn.Dense, type(layer), hn.Analog, hn.Dense]
    assert_allclose(net(X), wanted, atol=1e-5)


def test_a_refused_model_says_how_to_go_through_torch():
    with pytest.raises(hn.InputError, match=r"LayerNorm.*hn\.simulate\(module"):
        hn.load_network(sequential(torch.nn.LayerNorm(7)))
