import numpy as np
import pytest

import hwnoise as hn

from support.synthetic import TYPICAL, Structure, recording, structures
from validation import structure

KINDS = list(structures(np.random.default_rng(0), 32))


def calibrated(extra, channels=32, **labels):
    rng = np.random.default_rng(0)
    return hn.calibrate(recording(rng, rng.random((16, channels)), 300, extra=extra, **labels))


@pytest.mark.parametrize("kind", KINDS)
def test_the_model_halves_the_error_of_the_sample_covariance(kind):
    assert structure.errors(kind, 32, peers=False)[0] < 0.5


def test_the_model_beats_shrinkage_and_factor_analysis():
    pytest.importorskip("sklearn")
    ours, *peers = structure.errors("modes, groups, per channel", 32)
    assert ours < min(peers)


def test_a_group_is_named():
    cal = calibrated(Structure([0.02 * (np.arange(32) < 8)[:, None]]))
    (finding,) = cal.findings
    assert finding.startswith("Channels 0-7 share a source")
    assert cal.noise.structure[0].intensities[0] == pytest.approx(2e-4, rel=0.15)
    assert cal.estimates["additive"].value == pytest.approx(1.2e-4 + 2e-4 / 4, rel=0.06)


def test_one_noisy_channel_is_named():
    cal = calibrated(Structure([0.05 * np.eye(32)[:, [9]]]))
    assert "(channel 9)" in cal.findings[0]
    assert not cal.noise.structure
    assert not cal.problems


def test_weak_noise_along_the_rows_of_an_image_is_found():
    rows = 0.004 * np.eye(24)[np.arange(24 * 24) // 24]
    rng = np.random.default_rng(0)
    measured = recording(
        rng, np.linspace(0, 0.3, 12)[:, None] * np.ones(576), 20, extra=Structure([rows]), grid=(24, 24)
    )
    (part,) = hn.calibrate(measured).noise.structure
    np.testing.assert_array_equal(part.labels, np.arange(576) // 24)
    assert part.intensities.mean() == pytest.approx(8e-6, rel=0.3)


def test_the_twin_has_the_covariance_of_its_model():
    cal = calibrated(structures(np.random.default_rng(1), 32)["line, modes, per channel"])
    x = np.linspace(0.1, 0.9, 32)
    shots = cal.emulator(rng=0).measure(cal.noise.drive_for(x)[None], 40_000)[0]
    model = cal.noise.covariance(x)
    scale = np.sqrt(np.outer(np.diag(model), np.diag(model)))
    assert np.abs((np.cov(shots.T) - model) / scale).max() < 0.03


def test_uneven_pixels_keep_their_mean_and_a_hot_one_its_value():
    rng = np.random.default_rng(0)
    deviation = 0.01 * rng.lognormal(0, 0.25, 5000)
    deviation[77] = 0.1

    def uneven(rng, x, repeats):
        return deviation * rng.standard_normal((len(x), repeats, 5000))

    cal = hn.calibrate(
        recording(rng, np.linspace(0.02, 1, 8)[:, None] * np.ones(5000), 30, (0, 0, 0, 0, 2e-3), extra=uneven)
    )
    assert 2 * cal.estimates["additive"].value == pytest.approx(np.mean(deviation**2), rel=0.015)
    assert cal.noise.variance(np.zeros(5000))[77] == pytest.approx(0.01, rel=0.3)


def test_far_more_channels_than_shots_fake_no_modes():
    rng = np.random.default_rng(0)
    assert not hn.calibrate(recording(rng, rng.random((4, 60_000)), 12, (1e-4, 2e-5, 1e-3, 2e-3, 0))).findings


@pytest.mark.parametrize("size", [2, 3])
def test_small_groups_among_many_channels(size):
    rng = np.random.default_rng(size)
    labels = rng.permutation(np.arange(120) // size)

    def sources(rng, x, repeats):
        return 0.012 * rng.standard_normal((len(x), repeats, labels.max() + 1))[..., labels]

    cal = hn.calibrate(recording(rng, rng.random((10, 120)), 400, extra=sources))
    (groups,) = cal.noise.structure
    np.testing.assert_array_equal(groups.labels[:, None] == groups.labels, labels[:, None] == labels)
    assert cal.noise.additive_uncorrelated == pytest.approx(TYPICAL[0], rel=0.05)
