import numpy as np
import pytest

import hwnoise as hn

from support.synthetic import Structure, recording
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
