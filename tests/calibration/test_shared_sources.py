import numpy as np
import pytest

import hwnoise as hn
from hwnoise.calibration.analysis import analyse
from hwnoise.calibration.fit.start import SLOTS, first_fit
from hwnoise.calibration.structure.agreement import disagreement
from hwnoise.calibration.structure.search import Search
from hwnoise.calibration.timing.sample import Sample

from support.synthetic import Structure, covariance, recording
from validation import shared_sources


@pytest.mark.parametrize(("channels", "spread"), [(4, 0.1), (8, 0.2), (64, 0.05)])
def test_a_pickup_behind_unequal_gains_is_the_correlated_term(channels, spread):
    rng = np.random.default_rng(channels)
    gains = shared_sources.gains_of(rng, channels, spread)
    cal = shared_sources.calibrated(rng, gains)
    assert cal.estimates["additive_correlated"].value == pytest.approx(5e-4, rel=0.1)
    np.testing.assert_allclose(cal.noise.additive_loadings, gains, atol=0.05)
    assert not cal.noise.drive_noise
    assert not cal.noise.structure
    assert hn.check(cal, {"additive_correlated": 1e-4}).verdict == "fail"


def calibrated(*sources):
    rng = np.random.default_rng(0)
    mixing = Structure([np.transpose(sources)])
    return hn.calibrate(recording(rng, rng.random((12, 16)), 400, (1e-4, 0, 5e-4, 3e-4, 0), extra=mixing))


@pytest.mark.parametrize("size", [0.0, 0.003, 0.01, 0.1])
def test_the_correlated_term_stays_as_a_mode_of_mixed_signs_enters(size):
    cal = calibrated(np.full(16, 0.03), size * np.cos(np.linspace(0.3, 5.5, 16)))
    assert cal.estimates["additive_correlated"].value == pytest.approx(0.03**2 / 2, rel=0.1)


def test_two_sources_of_one_sign_are_both_in_the_correlated_term():
    cal = calibrated(np.full(16, 0.03), 0.03 * np.linspace(0.8, 1.2, 16))
    assert cal.estimates["additive_correlated"].value == pytest.approx(0.03**2, rel=0.1)


def test_an_uneven_source_is_found_beside_a_mode():
    cal = calibrated(0.03 * np.linspace(0.5, 1.5, 16), 0.03 * np.cos(np.arange(16) * 2.0))
    assert cal.estimates["additive_correlated"].value == pytest.approx(0.03**2 / 2, rel=0.15)
    np.testing.assert_allclose(cal.noise.additive_loadings, np.linspace(0.5, 1.5, 16), atol=0.15)


@pytest.mark.parametrize("gains", [np.array([1, 1, 1, 500.0]), np.geomspace(1e-4, 1, 16)])
def test_gains_hundreds_of_times_apart_are_calibrated_together(gains):
    cal = shared_sources.calibrated(np.random.default_rng(0), gains)
    for level in (0.0, 0.7):
        x = np.full(gains.size, level)
        true, found = covariance(x, shared_sources.TERMS), cal.noise.covariance(gains * x) / np.outer(gains, gains)
        np.testing.assert_allclose(found, true, atol=0.15 * true[0, 0])
    assert cal.estimates["multiplicative_uncorrelated"].high < 1.5 * shared_sources.TERMS[2]


def test_a_model_that_lacks_a_leading_correlation_is_caught_and_gives_way():
    rng = np.random.default_rng(0)
    measured = recording(rng, rng.random((4, 12)), 300, extra=Structure([0.1 * np.cos(np.arange(12))[:, None]]))
    cells = analyse([measured], frozenset()).fit.cells
    sample, search = Sample(cells), Search((1, 12), True)
    lacking = search.with_profiles(first_fit(cells, SLOTS.values()))
    miss = disagreement(lacking, sample, 1.0, True)
    assert miss.channel is None
    assert miss.ratio > 4
    plain = search.plainer(lacking, lambda fit: not disagreement(fit, sample, 1.0, True))
    assert disagreement(plain, sample, 1.0, True) is None
    assert [column.kind for column in plain.model.columns].count("mode") == 1
