import copy
import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hwnoise as hn

from validation.device_accuracy import FOUR, photonic

torch = pytest.importorskip("torch")
nn = torch.nn

from hwnoise.torch import AnalogNoise, DeviceLayer, insert  # noqa: E402

PLAIN = hn.NoiseModel(**dict(zip(FOUR, (2e-3, 1e-3, 2e-2, 3e-2), strict=True)), shot=0.01)
SHARED = [
    hn.Mode(intensity=4e-3, loadings=[1, -1, 0, 2]),
    hn.Groups(labels=[0, 0, 1, 1], intensities=[0.02, 0.01], follows_signal=True),
]
MODELS = {
    "plain": PLAIN,
    "structured": PLAIN.replace(structure=SHARED, additive_profile=[1, 2, 3, 4]),
    "clipping": PLAIN.replace(clip=(0.0, 1.0), adc_bits=3),
    "drive noise": PLAIN.replace(drive_noise=5e-3),
}


@pytest.fixture(params=["kernels", "torch's operations"])
def path(request, monkeypatch):
    """The second is what a GPU runs."""
    monkeypatch.setattr("hwnoise.torch.modules.is_native", lambda rows: request.param != "kernels")


@pytest.mark.parametrize("name", MODELS)
def test_the_covariance_is_the_emulators(path, name):
    x, shots = np.array([0.1, 0.4, 0.6, 0.9]), 200_000
    ours = AnalogNoise(MODELS[name], rng=0).eval()(torch.tensor(x).expand(shots, 4)).numpy()
    theirs = hn.Emulator(4, MODELS[name], rng=1).measure(x[None], shots)[0]
    scale = theirs.std(axis=0)
    assert_allclose(np.cov((ours / scale).T), np.cov((theirs / scale).T), atol=0.02)
    assert_allclose(ours.mean(axis=0) / scale, theirs.mean(axis=0) / scale, atol=0.02)


def test_a_calibrated_model_is_placed_and_tiled_as_on_the_device(path):
    device, x = hn.Emulator(4, photonic(4), rng=0), torch.linspace(-2, 5, 6).expand(100_000, 6)
    modules = AnalogNoise(device.noise, range=(-2, 4), rng=0), DeviceLayer(device, device.noise, range=(-2, 4))
    ours, theirs = (module(x).numpy() for module in modules)
    assert_allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.02)
    assert_allclose(np.corrcoef(ours.T), np.corrcoef(theirs.T), atol=0.02)
    assert [module.clipped for module in modules] == pytest.approx([1 / 6] * 2)


@pytest.mark.parametrize("noise", [PLAIN, MODELS["structured"], photonic(4, clip=(0.2, 1.0)).on_device(4)])
def test_gradients_are_those_of_the_noisy_output(path, noise):
    x = torch.tensor(np.random.default_rng(0).uniform(-1.3, 1.3, (5, 2, 3)), requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: AnalogNoise(noise, range=(-1, 1), rng=0)(x), x)


def test_draws_are_new_each_call_and_follow_torchs_seed(path):
    x = torch.zeros(3, 4, requires_grad=True)
    for module in (AnalogNoise(PLAIN), AnalogNoise(PLAIN, rng=0)):
        assert not torch.equal(module(x), module(x))
    gradients = []
    for call in (lambda f: f(x + 1), lambda f: torch.utils.checkpoint.checkpoint(f, x + 1, use_reentrant=False)):
        torch.manual_seed(0)
        gradients += torch.autograd.grad(call(nn.Sequential(AnalogNoise(PLAIN), nn.Tanh())).sum(), x)
    assert torch.equal(*gradients)
    at_rest = AnalogNoise(hn.NoiseModel(multiplicative_uncorrelated=0.1, shot=0.1))(x)
    assert torch.autograd.grad(at_rest.sum(), x)[0].isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_any_float_tensor_keeps_its_type_and_shape(dtype):
    for x in (torch.ones(5), torch.ones(()), torch.ones(0, 3), torch.ones(4, 3, 2).permute(2, 0, 1)):
        noisy = AnalogNoise(PLAIN)(x.to(dtype))
        assert (noisy.dtype, noisy.shape) == (dtype, x.shape)
    tokens = AnalogNoise(hn.NoiseModel(additive_correlated=1.0), batch_axes=2, rng=0)(torch.zeros(2, 3, 4))
    assert len(tokens.unique()) == 6


def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 6), nn.BatchNorm1d(6), nn.ReLU(inplace=True), nn.Linear(6, 2))


def test_inserting_changes_neither_weights_nor_modes_and_agrees_with_simulate():
    net, x, noise = model(), torch.randn(20, 3), photonic(4).on_device(4)
    before = copy.deepcopy(net.state_dict())
    with insert(net, "2", noise, x, rng=0) as inserted:
        assert net[1].training
        assert all(torch.equal(before[name], value) for name, value in net.state_dict().items())
        noisy = copy.deepcopy(net).eval()(x.repeat(2000, 1)).detach().reshape(2000, 20, 2)
        imported = hn.load_network(net)
        assert imported.analog[2].range == pytest.approx(inserted.layers["2"].analog.range)
        assert_allclose(noisy.var(dim=0), hn.predict(imported, x, noise).variance, rtol=0.15)
        with pytest.raises(hn.InputError, match="analog already"):
            insert(net, [2], PLAIN)
        with warnings.catch_warnings(action="ignore"):
            traced = torch.jit.trace(net.eval(), x)
    assert torch.equal(net(x), net(x))
    assert_allclose(traced(2 * x).detach(), net(2 * x).detach(), atol=1e-6)


def test_a_device_in_the_model_gives_the_clean_gradient_and_is_never_driven_with_nan():
    net, x, device = model().eval(), torch.randn(20, 3), hn.Emulator(4, photonic(4, **dict.fromkeys(FOUR, 0.0)))
    clean = torch.autograd.grad(net(x).square().sum(), net[0].weight)[0]
    insert(net, "2", device.noise, x, device=device)
    assert_allclose(torch.autograd.grad(net(x).square().sum(), net[0].weight)[0], clean, atol=1e-4)
    with pytest.raises(hn.InputError, match="NaN"):
        net(x * torch.nan)


def test_mistakes_are_named():
    noise = hn.Emulator(4).noise
    for job, words in (
        (lambda: AnalogNoise(noise), "range"),
        (lambda: AnalogNoise(PLAIN)(torch.ones(2, dtype=torch.int64)), "floats"),
        (lambda: insert(model(), "relu", PLAIN), "no layer 'relu'"),
        (lambda: insert(model(), "2", noise), "give x"),
        (lambda: DeviceLayer(hn.Emulator(5), noise, range=(0, 1)), "4 channels"),
    ):
        with pytest.raises(hn.InputError, match=words):
            job()


def test_the_example_wins_accuracy_back():
    found = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "pytorch_retraining.py"))["main"]()
    assert found["measured"] + 0.02 < min(found["predicted"], found["retrained"])


def test_a_layer_that_is_never_called_is_refused_under_a_typed_model_too():
    noise, model = hn.NoiseModel(additive_uncorrelated=1e-3), torch.nn.Linear(2, 2)
    model.spare = torch.nn.ReLU()
    with pytest.raises(hn.InputError, match="never calls"):
        insert(model, "spare", noise, torch.ones(1, 2))
    encoder = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1)
    with pytest.raises(hn.InputError, match="never calls"):
        insert(encoder, "layers", noise)
