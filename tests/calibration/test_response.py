from itertools import combinations

import numpy as np
import pytest

import hwnoise as hn

from support.synthetic import TERMS

QUIET = hn.NoiseModel(
    additive_uncorrelated=1e-5,
    additive_correlated=5e-6,
    multiplicative_uncorrelated=1e-4,
    multiplicative_correlated=5e-5,
)


def calibrated(channels=12, **physics):
    device = hn.Emulator(channels, QUIET.replace(**physics), rng=0)
    cal = hn.calibrate(hn.acquire(device))
    assert [problem.code for problem in cal.problems] == []
    drive = np.random.default_rng(0).random((50, device.drives))
    np.testing.assert_allclose(cal.noise.signal(drive), device.noise.signal(drive), atol=0.008 * device.noise.span[1])
    return cal, device.noise


def test_a_plain_device_gets_a_line_and_nothing_more():
    cal, _ = calibrated()
    assert cal.noise.response == hn.Linear()
    assert cal.findings == ()
    assert cal.noise.span == pytest.approx((0, 1), abs=0.003)


@pytest.mark.parametrize(
    "response", [hn.MachZehnder(), hn.Saturating(knee=0.4), hn.MachZehnder(half_wave_drive=0.7, phase_rad=0.2)]
)
def test_curves_gains_and_offsets_are_learnt_and_inverted(response):
    gain, offset = np.linspace(800, 1200, 12), np.linspace(90, 110, 12)
    cal, truth = calibrated(response=response, gain=gain, dark_offset=offset, additive_uncorrelated=4.0)
    np.testing.assert_allclose(cal.noise.dark_offset, offset, atol=0.6)
    assert cal.noise.span == pytest.approx(truth.span, abs=8)
    wanted = np.linspace(*cal.noise.span, 12)
    np.testing.assert_allclose(truth.signal(cal.noise.drive_for(wanted)), wanted, atol=8)


def test_each_channel_can_have_its_own_curve():
    drive = np.linspace(0, 1, 101)
    cal, _ = calibrated(response=hn.Table(drive=drive, signal=np.sin(drive * np.linspace(0.8, 1.6, 12)[:, None]) ** 2))
    assert cal.noise.response.signal.ndim == 2


@pytest.mark.parametrize("feeds", [[3, 0, 2, 1, 5, 4], [0, 0, 0, 0], [1, 0, 1, 0, 0, 2], list(range(20))[::-1]])
def test_which_drive_feeds_which_channel(feeds):
    assert calibrated(len(feeds), feeds=feeds)[0].noise.feeds.tolist() == feeds


@pytest.mark.parametrize("response", ["linear", "mach_zehnder"])
def test_crosstalk_between_neighbours(response):
    assert calibrated(40, crosstalk=0.05, response=response)[0].noise.crosstalk == pytest.approx(0.05, abs=0.002)


def test_a_crosstalk_matrix():
    matrix = np.eye(5)
    matrix[0, 3], matrix[4, 1] = 0.08, 0.03
    cal, _ = calibrated(5, crosstalk=matrix)
    np.testing.assert_allclose(cal.noise.crosstalk, matrix, atol=0.008)
    assert "channel 0 reads" in cal.findings[0]


def test_on_a_sine_curve_own_drive_noise_is_confounded_until_shot_is_ruled_out():
    measured = hn.acquire(hn.Emulator(12, QUIET.replace(response="mach_zehnder", drive_noise=5e-5), rng=0))
    assert hn.calibrate(measured).estimates["shot"] is None
    cal = hn.calibrate(measured, absent="shot")
    assert cal.noise.drive_noise == pytest.approx(5e-5, rel=0.1)
    assert cal.noise.multiplicative_uncorrelated == pytest.approx(1e-4, rel=0.1)


@pytest.mark.parametrize(("response", "feeds"), [("saturating", None), ("mach_zehnder", [0] * 12)])
def test_drive_noise_is_told_by_its_slope(response, feeds):
    cal, _ = calibrated(response=response, drive_noise=5e-5, feeds=feeds)
    assert cal.noise.drive_noise == pytest.approx(5e-5, rel=0.15)
    assert cal.noise.multiplicative_uncorrelated == pytest.approx(1e-4, rel=0.2)
    assert not cal.noise.structure


def test_settling_is_learnt_for_the_twin():
    cal = hn.calibrate(hn.acquire(hn.Emulator(6, QUIET.replace(settle_readings=3), rng=0)))
    assert [problem.code for problem in cal.problems] == ["not_settled"]
    assert cal.emulator().noise.settle_readings == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize("terms", [*combinations(TERMS, 1), *combinations(TERMS, 2)], ids="+".join)
def test_one_or_two_noises_alone_are_recovered_with_nothing_added(terms):
    noise = hn.NoiseModel(**dict.fromkeys(terms, 1e-3), response="mach_zehnder")
    cal = hn.calibrate(hn.acquire(hn.Emulator(8, noise, rng=0)))
    for term in TERMS:
        estimate = cal.estimates[term]
        assert abs(estimate.value - getattr(noise, term)) <= estimate.high - estimate.low
    assert not cal.problems
    assert len(cal.findings) == 1


def test_a_short_dark_does_not_bend_a_straight_response():
    for seed in range(10):
        measured = hn.acquire(hn.Emulator(2, QUIET, rng=seed), np.linspace(0, 1, 60), dark_repeats=20)
        assert hn.calibrate(measured).noise.response == hn.Linear()


def test_a_dozen_drives_each_share_their_noise_with_several_channels():
    cal, _ = calibrated(36, feeds=np.arange(36) % 12, response=hn.MachZehnder(), drive_noise=2e-5)
    assert cal.noise.drive_noise == pytest.approx(2e-5, rel=0.05)
    assert not cal.noise.structure


@pytest.mark.parametrize("feeds", [None, np.arange(48) % 4])
def test_drive_noise_that_crosstalk_spreads_is_not_taken_for_neighbours(feeds):
    cal, _ = calibrated(48, response="saturating", drive_noise=2e-5, crosstalk=0.05, feeds=feeds)
    assert cal.noise.drive_noise == pytest.approx(2e-5, rel=0.1)
    assert cal.noise.additive_uncorrelated == pytest.approx(1e-5, rel=0.04)
    assert not cal.noise.structure


def test_the_twin_keeps_drives_that_feed_nothing():
    cal, _ = calibrated(3, feeds=[4, 0, 2], idle_drives=3, drive_noise=2e-5)
    assert cal.emulator().measure(np.ones((1, 8))).shape == (1, 1, 3)


def test_several_fringes_need_many_levels_or_random_patterns():
    drive = np.linspace(0, 1, 401)
    device = hn.Emulator(4, QUIET.replace(response=hn.Table(drive=drive, signal=np.sin(9 * drive) ** 2)), rng=0)
    assert "response_misses" in [each.code for each in hn.calibrate(hn.acquire(device, np.linspace(0, 1, 16))).problems]
    for measured in (hn.acquire(device), hn.acquire(device, np.linspace(0, 1, 80), repeats=50)):
        cal = hn.calibrate(measured)
        assert not cal.problems
        np.testing.assert_allclose(cal.noise.signal(np.tile(drive, (4, 1)).T)[:, 0], np.sin(9 * drive) ** 2, atol=0.015)
