"""The terms that are not Gaussian, against numpy's own generators and closed forms."""

import numpy as np
import pytest
from scipy import stats

import hwnoise as hn
from hwnoise.core.noise.shape_kernels import hold

SHOTS = 200_000


def readings(signal, shots=SHOTS, channels=1, **fields):
    model = hn.NoiseModel(gain=signal, **fields)
    return hn.Emulator(channels, model, rng=0).measure(np.ones((1, channels)), shots)[0]


@pytest.mark.parametrize("mean", [0.05, 0.45, 3, 9.9, 10, 300])
def test_photon_counts_are_poisson(mean):
    counts = readings(2 * mean, shot=2, counting=hn.Counting())[:, 0] / 2
    np.testing.assert_allclose(counts, counts.round(), atol=1e-4)
    values = np.arange(int(counts.max()) + 2)
    seen = np.searchsorted(np.sort(counts), values + 0.5) / SHOTS
    assert np.abs(seen - stats.poisson.cdf(values, mean)).max() < 0.004


def test_dark_counts_add_to_the_same_poisson_number():
    counting = hn.Counting(dark_share=1)
    counts = readings(0.3, shot=1, additive_uncorrelated=0.1, dark_offset=0.2, counting=counting)
    assert (np.abs(counts) < 1e-4).mean() == pytest.approx(np.exp(-0.5), abs=0.004)


@pytest.mark.parametrize(("excess", "photons"), [(2, 0.3), (2, 20), (1.2, 2), (3, 2)])
@pytest.mark.parametrize("sign", [1, -1])
def test_multiplied_photons(excess, photons, sign):
    rng = np.random.default_rng(0)
    expected = rng.gamma(rng.poisson(photons, SHOTS) / (excess - 1), 100 * (excess - 1))
    found = sign * readings(sign * 100 * photons, shot=100 * excess, counting=hn.Counting(excess=excess, sign=sign))
    assert found.mean() == pytest.approx(100 * photons, rel=0.02)
    assert found.var() == pytest.approx(1e4 * excess * photons, rel=0.03)
    np.testing.assert_allclose(np.quantile(found, [0.9, 0.99]), np.quantile(expected, [0.9, 0.99]), rtol=0.05)


def test_spikes_have_their_rates_and_sizes():
    found = readings(1, channels=2, spikes=[hn.Spikes(rate=[0.01, 0.1], sizes=[-2, 5])]) - 1
    np.testing.assert_allclose([(found == size).mean(axis=0) for size in (-2, 5)], [[0.005, 0.05]] * 2, rtol=0.1)


def test_dropped_frames_hit_all_channels():
    model = {"spikes": [hn.Spikes(rate=0.02, sizes=-1, follows_signal=True, shared=True)]}
    found = readings([1, 3], channels=2, **model)
    assert (found == 0).all(axis=1).mean() == (found == 0).any(axis=1).mean() == pytest.approx(0.02, rel=0.1)
    np.testing.assert_allclose(hn.NoiseModel(**model).covariance([1, 3]), np.cov(found.T), rtol=0.1)


def test_held_gaussians_make_a_markov_chain():
    decay, out = np.exp(-1 / 8), np.zeros((1, SHOTS, 1))
    draws = np.random.default_rng(0).standard_normal(out.shape).astype(np.float32)
    hold(np.zeros((1, 1)), np.full(SHOTS, decay), np.zeros(SHOTS), draws, 1.0, out)
    levels = out.ravel()
    assert (np.diff(levels) == 0).mean() == pytest.approx(decay, abs=0.003)
    assert stats.kstest(np.unique(levels), "norm").pvalue > 1e-3


@pytest.mark.parametrize("sharpness", [1, 2, 6])
def test_compression_flattens_the_noise_by_its_slope(sharpness):
    rng = np.random.default_rng(0)
    light = 2 * rng.normal(1, 0.01, SHOTS) + np.sqrt(2e-4 * 2) * rng.standard_normal(SHOTS)
    expected = light / (1 + (light / 3) ** sharpness) ** (1 / sharpness)
    compression = hn.Compression(limit=3, sharpness=sharpness)
    fields = {"multiplicative_correlated": 5e-5, "shot": 2e-4, "compression": compression}
    assert hn.NoiseModel(**fields).variance([expected.mean()]) == pytest.approx(expected.var(), rel=0.02)
    assert readings(expected.mean(), **fields).var() == pytest.approx(expected.var(), rel=0.02)


def test_scaling_keeps_each_shape_and_scales_its_variance():
    model = hn.NoiseModel(
        shot=2,
        additive_uncorrelated=1,
        counting=hn.Counting(excess=2, dark_share=0.5),
        compression=hn.Compression(limit=9),
        structure=[hn.Mode(intensity=0.1, loadings=[1, -1], follows_signal=True)],
        spikes=[hn.Spikes(rate=0.1, sizes=3)],
        telegraph=[hn.Telegraph(size=2, high_share=0.2, shared=True, reach=[1, 2])],
    )
    np.testing.assert_allclose(model.scaled(0.25).covariance([1, 4]), model.covariance([1, 4]) / 4)
    assert [type(term) for term in model.scaled(0.25).terms] == [type(term) for term in model.terms]
    found = hn.Emulator(2, model.replace(gain=[1, 4]), rng=0).measure(np.ones((1, 2)), SHOTS)[0]
    np.testing.assert_allclose(np.cov(found.T), model.covariance([1, 4]), rtol=0.05)


@pytest.mark.parametrize("fields", [{"rate": 2}, {"rate": [0.1, 0.1], "reach": [1, 2, 3]}, {"rate": [[0.1]]}])
def test_impossible_spikes_are_refused(fields):
    with pytest.raises(hn.InputError):
        hn.Spikes(sizes=1, **fields)
