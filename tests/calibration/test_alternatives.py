import numpy as np
import pytest

import hwnoise as hn
from hwnoise.calibration.analysis import analyse
from hwnoise.calibration.results.alternatives import alternatives_of

from support.synthetic import recording


def models(measured):
    noise = hn.calibrate(measured).noise
    return [noise, *alternatives_of(noise, analyse([measured], frozenset()))]


def variances(found, signal):
    return np.array([model.variance(np.asarray(signal, float)) for model in found])


def test_one_level_leaves_all_three_kinds_of_noise_open():
    found = models(hn.Recording(np.random.default_rng(0).normal(2, 0.05, (1, 2000, 4))))
    np.testing.assert_allclose(variances(found, [2] * 4), 0.05**2, rtol=0.06)
    at_a_quarter = variances(found, [0.5] * 4)[:, 0] / 0.05**2
    for share in (1, 1 / 4, 1 / 16):
        assert np.isclose(at_a_quarter, share, rtol=0.2).any()


def test_channels_that_differ_keep_their_own_variances():
    deviations, levels = np.array([0.01, 0.05, 0.02, 0.1]), np.array([1.0, 0.4, 2.0, 1.5])
    found = models(hn.Recording(np.random.default_rng(0).normal(levels, deviations, (1, 3000, 4))))
    np.testing.assert_allclose(variances(found, levels) / deviations**2, 1, rtol=0.1)
    np.testing.assert_allclose(variances(found, levels / 2).min(axis=0), deviations**2 / 4, rtol=0.15)


def test_a_shared_source_at_one_level_may_be_an_offset_or_a_gain():
    rng = np.random.default_rng(0)
    found = models(hn.Recording(2 + rng.normal(0, 0.1, (1, 3000, 1)) + rng.normal(0, 0.01, (1, 3000, 4))))
    shared = np.array([[model.covariance(np.full(4, level))[0, 1] for level in (2.0, 1.0)] for model in found])
    np.testing.assert_allclose(shared[:, 0], 0.01, rtol=0.1)
    assert (shared[:, 1].min(), shared[:, 1].max()) == pytest.approx((0.0025, 0.01), rel=0.1)


@pytest.mark.parametrize("terms", [(1e-5, 0, 1e-3, 0, 0), (1e-5, 0, 0, 0, 2e-3)])
def test_the_dark_and_one_level_span_the_truth(terms):
    found = models(recording(np.random.default_rng(0), np.ones((1, 4)), 3000, terms))
    between, true = variances(found, [0.3] * 4)[:, 0], 2 * terms[0] + 2 * terms[2] * 0.09 + terms[4] * 0.3
    assert between.min() < 1.1 * true < 1.2 * between.max()
    np.testing.assert_allclose(variances(found, [0] * 4), 2e-5, rtol=0.1)


def test_enough_levels_leave_none():
    rng = np.random.default_rng(0)
    assert len(models(recording(rng, rng.random((6, 4)), 300))) == 1
