import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import kstest, uniform

import hwnoise as hn
from hwnoise.networks import Similarity, noisy_references, similarity_network

S3, S4 = (16, 14, 3, 21, 6, 16), (20, 9, 7, 22, 8, 11)


def test_the_papers_worked_examples():
    responses = similarity_network([S3, S4], 1)(
        [(11.07, 17.92, 3.14, 23.51, 12.78, 14.90), (13.47, 14.91, 0.02, 29.01, 12.05, 5.51)]
    )
    assert_allclose([responses[0, 0], *responses[1]], [0.2504, 0.0282, 0.0307], atol=5e-5)


@given(st.integers(1, 5), st.integers(0, 25), st.integers(0, 1000))
def test_any_depth_and_exponent_matches_scipy(depth, n, seed):
    stored, x = np.random.default_rng(seed).normal(2, 1, (2, 4, 6))
    net, expected = similarity_network(stored, depth, n=n), x
    assert_allclose(net(stored).diagonal(), 1)
    for _ in range(depth):
        expected, stored = ((1 - cdist(rows, stored, "cosine")) ** (2 * n + 1) for rows in (expected, stored))
    assert_allclose(net(x), expected, rtol=1e-7, atol=1e-12)


def test_only_the_direction_counts_even_in_float32():
    x = np.array([[1e-35], [1e30], [-1], [0]], np.float32) * np.array(S4, np.float32)
    assert_allclose(similarity_network([S3, S4], 2)(x)[:, 1], [1, 1, -1, 0], atol=1e-4)


def test_gradients_match_torch():
    torch = pytest.importorskip("torch")
    x, w, gradient = np.random.default_rng(0).normal(size=(3, 4, 4))
    tensors = [torch.tensor(array, requires_grad=True) for array in (x, w)]
    (torch.cosine_similarity(tensors[0][:, :, None], tensors[1][None]) ** 5).backward(torch.tensor(gradient))
    layer = Similarity(w, n=2)
    found = layer.backward(x, layer.forward(x), gradient)
    assert_allclose([found.inputs, *found.parameters], [tensor.grad.numpy() for tensor in tensors], atol=1e-12)


def test_input_noise_is_uniform_and_relative():
    x, labels = noisy_references([S3, S4], 0.25, 2000, rng=0)
    assert_array_equal(np.bincount(labels), [2000, 2000])
    assert kstest((x / np.array([S3, S4])[labels]).ravel(), uniform(0.75, 0.5).cdf).pvalue > 0.01


def test_it_saves_and_runs_on_a_device_as_predicted(tmp_path):
    similarity_network([S3, S4], 2, n=30).save(tmp_path / "net.npz")
    net, (x, labels) = hn.load_network(tmp_path / "net.npz"), noisy_references([S3, S4], 0.25, 50, rng=0)
    assert_array_equal(net(x), similarity_network([S3, S4], 2, n=30)(x))
    device = hn.Emulator(2, hn.NoiseModel(additive_uncorrelated=0.02), rng=0)
    measured = hn.run(net, x, device, device.noise, 400)
    assert measured.accuracy(labels).value == pytest.approx(measured.predicted.accuracy(labels).value, abs=0.01)
    assert measured.accuracy(labels).value < np.mean(net(x).argmax(axis=1) == labels) - 0.05


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: similarity_network(S3), r"\(reference, component\)"),
        (lambda: similarity_network([S3, [0] * 6]), "stored vector 1 is all zero"),
        (lambda: similarity_network([S3], 0), "depth must be at least 1"),
        (lambda: similarity_network([S3], 10**9), "limits"),
        (lambda: similarity_network([S3], n=0.5), "n must be a whole number"),
        (lambda: similarity_network([S3])(np.ones((1, 5))), r"layer 0, Similarity.*\(6,\), not \(5,\)"),
        (lambda: noisy_references([S3], -0.1), "cannot be negative"),
        (lambda: noisy_references([S3], 0.1, 10**12), "limit"),
    ],
)
def test_bad_request_names_its_cause(build, message):
    with pytest.raises(hn.InputError, match=message):
        build()
