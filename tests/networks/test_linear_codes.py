import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles
from scipy.stats import multivariate_normal

import hwnoise as hn
from hwnoise.networks import LinearCode, best_code, fit_code, pca_code
from hwnoise.studies.papers.linear import optimized_error, squared_error


def covariance(size, seed):
    factors = np.random.default_rng([size, seed]).normal(size=(size, size + 2))
    return factors @ factors.T / size


S, R = covariance(8, 0), covariance(3, 1)
X = np.random.default_rng(0).multivariate_normal(np.arange(8.0), S, 4000)


def test_decoder_and_error_are_those_of_least_squares():
    rng = np.random.default_rng(1)
    code = LinearCode(rng.normal(size=(8, 3)), S, R)
    x = rng.multivariate_normal(np.zeros(8), S, 200_000)
    y = x @ code.encoder + rng.multivariate_normal(np.zeros(3), R, len(x))
    decoder = np.linalg.lstsq(y, x)[0]
    assert_allclose(code.decoder, decoder, atol=0.01)
    assert_allclose(code.error_covariance, np.cov((x - y @ decoder).T), atol=0.02)
    assert code.error == pytest.approx(np.trace(code.error_covariance))
    assert code.power == pytest.approx((x @ code.encoder).var(axis=0).sum(), rel=0.01)


def test_information_is_the_entropy_that_the_code_removes():
    code = best_code(S, R, power=5)
    before, after = (multivariate_normal(cov=each).entropy() for each in (S, code.error_covariance))
    assert code.information_bits == pytest.approx((before - after) / np.log(2))


@given(
    st.integers(1, 7), st.integers(1, 5), st.sampled_from(["power", "weight"]), st.floats(-2, 2), st.integers(0, 1000)
)
def test_best_encoder_matches_a_numerical_optimizer(inputs, channels, bound, exponent, seed):
    signal, noise, budget = covariance(inputs, seed), covariance(channels, seed + 1), 10**exponent
    code = best_code(signal, noise, **{bound: budget})
    assert getattr(code, bound) == pytest.approx(budget)
    found = optimized_error(signal, noise, bound, budget, np.random.default_rng(seed))
    assert code.error == pytest.approx(found, rel=1e-6)


@pytest.mark.parametrize("bound", ["power", "weight"])
@pytest.mark.parametrize("level", [1e-9, 0.0])
def test_it_tends_to_pca_as_the_noise_vanishes(bound, level):
    variances, axes = np.linalg.eigh(S)
    code = best_code(S, level * R, **{bound: 1})
    assert subspace_angles(code.encoder, axes[:, -3:]).max() < 1e-9
    assert_allclose(code.encoder @ code.decoder, axes[:, -3:] @ axes[:, -3:].T, atol=1e-6)
    assert code.error == pytest.approx(variances[:-3].sum(), rel=1e-6)


def test_purely_shared_noise_costs_only_the_weakest_component():
    variances = np.linalg.eigvalsh(S)
    code = best_code(S, np.ones((3, 3)), power=1)
    assert code.error == pytest.approx(variances[:-3].sum() + variances[-3] * 3 / (1 + 3), rel=1e-5)
    assert code.information_bits == np.inf


@pytest.mark.parametrize(("signal", "noise", "power"), [(1e-20, 1e20, 1e20), (1e12, 1e-12, 1e-12)])
def test_units_do_not_matter(signal, noise, power):
    scaled = best_code(signal * S, noise * R, power=power)
    assert scaled.error == pytest.approx(signal * best_code(S, R, power=1).error)


def test_more_channels_than_the_signal_has_components():
    code = best_code(np.ones((4, 4)), np.diag([3.0, 1.0, 2.0]), power=1)
    assert_allclose(np.abs(code.encoder).sum(axis=0), [0, 1, 0], atol=1e-12)
    assert code.error == pytest.approx(2)
    assert pca_code(np.ones((4, 4)), R, weight=2).weight == pytest.approx(2)


@pytest.mark.parametrize(
    "noise",
    [
        hn.NoiseModel(additive_uncorrelated=0.02, additive_correlated=0.1),
        hn.NoiseModel(multiplicative_uncorrelated=0.05, multiplicative_correlated=0.1, shot=0.05),
        hn.NoiseModel(additive_correlated=50, shot=0.5, channels=2, span=(100, 300)),
        hn.NoiseModel(drive_noise=1e-4, response=hn.MachZehnder(), clip=(-1, 2), adc_bits=6).on_device(3),
    ],
)
def test_a_fitted_code_knows_its_error_and_is_no_worse_than_pca(noise):
    pca = fit_code(X, 3, noise, power=None if noise.span else 1, pca=True)
    best = fit_code(X, 3, noise, power=pca.power)
    assert best.power == pytest.approx(pca.power)
    assert best.error <= pca.error
    for code in (pca, best):
        outputs = hn.simulate(code.network, X, noise, 20, rng=0)
        assert outputs.clipped == 0
        assert squared_error(outputs, X, 20) == pytest.approx(code.error, rel=0.01)


def test_a_code_fills_the_span_and_saves_its_range(tmp_path):
    code = fit_code(X, 3, hn.NoiseModel(additive_uncorrelated=1, span=(0, 100)))
    assert np.abs((X - code.mean) @ code.encoder).max() == pytest.approx(1)
    code.network.save(tmp_path / "code.npz")
    assert hn.load_network(tmp_path / "code.npz").layers[1].range == (-1, 1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: best_code(S, R), "either power or weight"),
        (lambda: best_code(S, R, power=1, weight=1), "either power or weight"),
        (lambda: best_code(S, R, power=0), "power must be above 0"),
        (lambda: best_code(X[:20], R, power=1), "must be square"),
        (lambda: best_code(S, -R, power=1), "noise covariance must be symmetric, with no negative"),
        (lambda: best_code(np.triu(S), R, power=1), "signal covariance must be symmetric"),
        (lambda: best_code(0 * S, R, power=1), "does not vary"),
        (lambda: LinearCode(np.ones((3, 8)), S, R), r"\(3, 8\) does not fit"),
        (lambda: fit_code(X, 3, hn.NoiseModel(shot=1)), "either power or weight"),
        (lambda: fit_code(X, 3, hn.NoiseModel(shot=1, span=(0, 1)), power=100), "times the device's span"),
        (lambda: fit_code(X, 10**6, hn.NoiseModel(), power=1), "limit"),
    ],
)
def test_bad_request_names_its_cause(build, message):
    with pytest.raises(hn.InputError, match=message):
        build()


@pytest.mark.parametrize(
    "variances",
    [
        1e-20 / np.arange(1, 301),
        np.repeat([3.0, 2.0, 1.0], [7, 7, 286]),
        np.ones(300),
        np.eye(300)[0],
        1 + np.arange(300) / 1e6,
    ],
    ids=["falling", "repeated", "white", "one component", "nearly white"],
)
def test_few_components_of_a_wide_signal_are_the_largest(variances):
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(300, 300)))[0]
    code = pca_code((axes * variances) @ axes.T, np.zeros((10, 10)), weight=1)
    assert code.error == pytest.approx(np.sort(variances)[:-10].sum(), abs=1e-11 * variances.sum())
