"""Physical neurons, against their curves in plain numpy."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hwnoise as hn

RNG = np.random.default_rng(0)
PHASES, PEAKS, KNOTS = np.array([0.2, 1.1, 2.0]), np.array([900.0, 1000.0, 400.0]), np.linspace(0, 1, 257)
X, W1, W2 = RNG.normal(size=(40, 4)), RNG.normal(size=(4, 7)), RNG.normal(size=(7, 3))
NET = hn.Network([hn.Dense(W1), hn.Physical(range=(-4, 4)), hn.Dense(W2)])


def curves(drive):
    """Of seven neurons on three channels."""
    return np.resize(PEAKS, drive.shape[-1]) * np.sin(4 * drive + np.resize(PHASES, drive.shape[-1])) ** 2


def hidden(x):
    return curves(np.clip((x @ W1 + 4) / 8, 0, 1)) / 1000


TABLE = hn.Table(drive=KNOTS, signal=curves(KNOTS[:, None] + np.zeros(3)).T)
DEVICE = hn.NoiseModel(response=TABLE, additive_uncorrelated=50, dark_offset=30).on_device(3)


def test_each_neuron_has_its_channels_curve_over_the_brightest_signal():
    assert_allclose(hn.place(NET, X, DEVICE)(X), hidden(X) @ W2, atol=2e-3)


@pytest.mark.parametrize(
    "function",
    [
        hn.predict,
        lambda *job: hn.simulate(*job, 4000, rng=0),
        lambda net, x, noise: hn.run(net, x, hn.Emulator(noise=noise, rng=0), noise, 4000),
    ],
    ids=["predict", "simulate", "run"],
)
def test_noise_is_added_to_the_curve(function):
    found = function(NET, X, DEVICE)
    assert_allclose(found.mean, hidden(X) @ W2, atol=4e-3)
    assert_allclose(found.variance.mean(axis=0), 1e-4 * (W2**2).sum(axis=0), rtol=0.02)


def test_a_second_physical_layer_bends_the_noise_of_the_first():
    net = hn.Network([*NET.layers[:2], hn.Physical(range=(0, 1))])
    first = hidden(X[:5])[:, None] + RNG.normal(0, 0.01, (5, 20_000, 7))
    wanted = curves(np.clip(first, 0, 1)) / 1000 + RNG.normal(0, 0.01, first.shape)
    for found in (hn.predict(net, X[:5], DEVICE), hn.simulate(net, X[:5], DEVICE, 20_000, rng=0)):
        assert_allclose(found.mean, wanted.mean(axis=1), atol=2e-3)
        assert_allclose(found.variance, wanted.var(axis=1), rtol=0.08)


def test_the_slope_is_that_of_the_curve():
    layer, inputs = hn.place(NET, X, DEVICE).layers[1], 2 * X @ W1
    wanted = (curves(np.clip((inputs + 4.001) / 8, 0, 1)) - curves(np.clip((inputs + 3.999) / 8, 0, 1))) / 2
    assert_allclose(layer.backward(inputs, inputs, np.ones_like(inputs)).inputs, wanted, atol=0.01)


def test_a_dimmer_device_keeps_the_scale_and_the_range():
    placed = hn.place(hn.Network([hn.Dense(W1), hn.Physical()]), X, DEVICE)
    assert_allclose(hn.predict(placed, X, DEVICE.replace(gain=0.5)).mean, placed(X) / 2, atol=1e-6)
    assert hn.place(placed, 3 * X, DEVICE).layers[1].range == placed.layers[1].range


def test_a_typed_model_adds_its_noise_to_the_layers_own_curve():
    net, x = hn.Network([hn.Physical(hn.MachZehnder())]), np.array([[0.0, 0.5, 1.0]])
    found = hn.predict(net, x, hn.NoiseModel(multiplicative_uncorrelated=0.005))
    assert_allclose([found.mean[0], found.variance[0]], [[0, 0.5, 1], [0, 0.0025, 0.01]], atol=1e-9)


def test_without_a_curve_it_says_where_to_get_one():
    for call in (lambda: NET(X), lambda: hn.predict(NET, X, hn.NoiseModel(shot=1))):
        with pytest.raises(hn.InputError, match="no curve yet"):
            call()


def test_a_saved_network_loads_in_a_fresh_process(tmp_path):
    hn.place(NET, X, DEVICE).save(tmp_path / "net.npz")
    code = "import hwnoise as hn; print(*hn.load_network('net.npz')([[1, 0, 0, 0]])[0])"
    printed = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True).stdout
    assert_allclose(np.array(printed.split(), float), (hidden(np.eye(1, 4)) @ W2)[0], atol=2e-3)


@pytest.mark.parametrize("through_device", [False, True])
def test_training_learns_through_the_curves(through_device):
    x = RNG.normal(size=(600, 4))
    labels, device = x[:, :3].argmax(axis=1), hn.Emulator(noise=DEVICE, rng=0)
    net = hn.Network([hn.random_dense(4, 7, rng=0), hn.Physical(), hn.random_dense(7, 3, rng=1)])
    net = hn.train(net, x, labels, DEVICE, device=device if through_device else None, learning_rate=0.02, rng=0)
    assert hn.run(net, x, device, DEVICE, 2).accuracy(labels).value > 0.9


def test_a_reservoir_of_physical_neurons(tmp_path):
    weights, inputs = RNG.normal(0, 0.3, (7, 7)), RNG.normal(size=(30, 4))
    options = {"weights": weights, "spectral_radius": None, "input_weights": W1, "leak": 0.7}
    esn, state, wanted = hn.EchoStateNetwork(**options, activation=hn.Physical(range=(-4, 4))), np.zeros(7), []
    for row in inputs:
        state = 0.3 * state + 0.7 * curves(np.clip((row @ W1 + state @ weights + 4) / 8, 0, 1)) / 1000
        wanted.append(state)
    assert_allclose(esn.run(inputs, DEVICE.scaled(0)), wanted, atol=1e-3)
    fitted = esn.fit(inputs, inputs[:, 0], DEVICE, washout=0, ridge=1e-2, rng=0)
    fitted.save(tmp_path / "esn.npz")
    clean = hn.load_reservoir(tmp_path / "esn.npz").open_loop(inputs).outputs
    assert_allclose(clean, fitted.open_loop(inputs).outputs)
    ran = hn.run(fitted, inputs, hn.Emulator(noise=DEVICE, rng=0), DEVICE, 50).outputs
    assert_allclose(ran.mean(axis=0), clean[0], atol=0.05)


def test_the_camera_example_runs_as_predicted():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "physical_neurons.py"))
    calibration, predicted, measured = example["main"](epochs=5)
    assert calibration.noise.feeds is None
    assert measured.value > 0.85
    assert predicted.value == pytest.approx(measured.value, abs=0.015)
