"""Noise that is not Gaussian is found, sized and predicted. All readings come from numpy's own generators."""

import numpy as np
import pytest

import hwnoise as hn
from hwnoise.calibration.data.bursts import bursts_of
from hwnoise.calibration.data.cells import moments_of
from hwnoise.calibration.screening.spikes import find_spikes
from hwnoise.calibration.screening.survey import survey
from hwnoise.report.calibration.provenance import methods_section

from support.synthetic import TYPICAL, readings, recording

LEVELS = np.random.default_rng(0).permutation(np.linspace(0.05, 1, 20))
DRIVE = np.append(0, LEVELS)[:, None, None] + np.zeros((21, 200, 8))
"""The dark, and then the levels."""


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def calibrated(values):
    return hn.calibrate(hn.Recording(values[1:], dark=values[0], drive=LEVELS[:, None]))


def typical(rng, terms=TYPICAL):
    return readings(rng, DRIVE[:, 0], 200, terms)


def codes(cal):
    return {problem.code for problem in cal.problems}


def assert_near(estimate, truth):
    assert abs(estimate.value - truth) <= estimate.high - estimate.low


def twin(cal, level, repeats=20_000):
    device = cal.emulator(rng=0)
    return device.measure(np.full((1, device.drives), level), repeats)[0]


@pytest.mark.parametrize(("peak", "dark"), [(0.05, 0), (0.05, 0.002), (0.5, 0.001), (5, 0.5)])
def test_sparse_photon_counts(rng, peak, dark):
    cal = calibrated(rng.poisson(peak * DRIVE + dark))
    assert cal.estimates["shot"].value == pytest.approx(1, abs=0.04)
    assert_near(cal.estimates["additive_uncorrelated"], dark / 2)
    assert not codes(cal) & {"quantization", "outliers", "saturation", "no_dark"}
    counts = twin(cal, 1.0)
    np.testing.assert_allclose(counts, counts.round(), atol=1e-4)
    assert (counts.round() == 0).mean() == pytest.approx(np.exp(-peak - dark), abs=0.02)


@pytest.mark.parametrize(("peak", "sign"), [(1, 1), (5, -1), (50, 1)])
def test_an_emccd(rng, peak, sign):
    cal = calibrated(
        sign * np.round(rng.gamma(rng.poisson(peak * DRIVE + 0.005), 100) + rng.normal(500, 10, DRIVE.shape))
    )
    assert_near(cal.estimates["shot"], 200)
    assert_near(cal.estimates["multiplicative_uncorrelated"], 0)
    assert "outliers" not in codes(cal)
    assert cal.noise.counting.sign == sign
    assert 2 - 1 / cal.noise.counting.excess == pytest.approx(1.5, rel=0.25)  # the skew, which is what the data give


def test_gaussian_shot_noise_gets_no_shape(rng):
    cal = calibrated(typical(rng, (1e-4, 0, 0, 0, 0.05)))
    assert (cal.noise.counting, cal.noise.compression, cal.noise.spikes, cal.noise.telegraph) == (None, None, (), ())


def test_spikes_stay_out_of_the_terms_and_in_the_twin(rng):
    cal = calibrated(typical(rng) + (rng.random(DRIVE.shape) < 0.01))
    assert_near(cal.estimates["additive_uncorrelated"], 1e-4)
    assert (twin(cal, 0.5) > 1).mean() == pytest.approx(0.01, rel=0.2)


def test_one_channel_with_spikes_keeps_them(rng):
    cal = calibrated(typical(rng) - 2 * (rng.random(DRIVE.shape) < 0.02) * (np.arange(8) == 3))
    np.testing.assert_allclose((twin(cal, 0.5) < -1).mean(axis=0), 0.02 * (np.arange(8) == 3), atol=0.006)


def test_dropped_frames_are_shared_and_follow_the_signal(rng):
    cal = calibrated(typical(rng, (1e-6, 0, 1e-4, 0, 0)) * (rng.random((21, 200, 1)) > 0.02))
    dropped = twin(cal, 0.9) < 0.1
    assert dropped.all(axis=1).mean() == pytest.approx(0.02, rel=0.35)
    assert dropped.any(axis=1).mean() < 0.03


def test_heavy_tails_keep_their_variance_and_their_reach(rng):
    values = DRIVE + 0.01 * rng.standard_t(3, DRIVE.shape)
    errors, made = values - DRIVE, twin(calibrated(values), 0.5) - 0.5
    assert made.var() == pytest.approx(errors.var(), rel=0.15)
    assert (np.abs(made) > 0.12).mean() == pytest.approx((np.abs(errors) > 0.12).mean(), rel=0.3)


@pytest.mark.parametrize(("repeats", "channels"), [(2, 300), (3, 30), (6, 8), (20, 4), (200, 2)])
def test_clean_readings_show_no_spike(rng, repeats, channels):
    for _ in range(10):
        bursts = bursts_of([recording(rng, LEVELS[:, None] * np.ones(channels), repeats)])
        look = survey(bursts, moments_of(bursts))
        assert not find_spikes(look.cells, look.moments, look.step)


@pytest.mark.parametrize(("shared", "relative"), [(False, False), (True, False), (True, True)])
def test_telegraph_jumps(rng, shared, relative):
    high = np.cumsum(rng.random((21 * 200, 1 if shared else 8)) < 1 / 40, axis=0).reshape(21, 200, -1) % 2
    jumps = 0.2 * (high - 0.5) * (DRIVE if relative else np.arange(8) < 3)
    cal = calibrated(typical(rng, (1e-6, 0, 2e-5, 0, 0)) + jumps)
    (found,) = cal.noise.telegraph
    assert (found.shared, found.follows_signal, found.size) == (shared, relative, pytest.approx(0.2, rel=0.05))
    assert cal.estimates["multiplicative"].value == pytest.approx(2e-5, rel=0.15)
    level = twin(cal, 1.0)[:, 0] > 1
    assert np.mean(level[1:] != level[:-1]) == pytest.approx(1 / 40, rel=0.3)


@pytest.mark.parametrize("reference", [False, True])
def test_a_balanced_detector(rng, reference):
    lit = np.arange(21)[:, None, None] > 0
    plus, minus = 1000 * DRIVE * lit, (500 + 0 * DRIVE if reference else 1000 * (1 - DRIVE)) * lit
    cal = calibrated(rng.poisson(plus) - rng.poisson(minus) + rng.normal(0, 5, DRIVE.shape))
    assert cal.estimates["shot"].value == pytest.approx(1, rel=0.25)
    assert_near(cal.estimates["additive"], 12.5)
    assert twin(cal, 0.5).var() == pytest.approx(1025, rel=0.05)
    assert cal.emulator(rng=0).measure_dark(2000).var() == pytest.approx(25, rel=0.15)
    assert not cal.noise.drive_noise


def test_shot_noise_that_follows_the_size_of_a_signed_signal_is_not_balanced(rng):
    signal = (DRIVE[:, 0] - 0.5) * (DRIVE[:, 0] > 0)
    assert calibrated(readings(rng, signal, 200, (1e-4, 0, 0, 0, 1e-2))).noise.balanced is None


@pytest.mark.parametrize("after_noise", [True, False])
def test_only_a_bend_after_the_noise_is_compression(rng, after_noise):
    gains = (1 + np.sqrt(6e-4) * rng.standard_normal((21, 200, 1))) * rng.normal(1, np.sqrt(1e-3), DRIVE.shape)
    light = DRIVE * gains if after_noise else DRIVE
    values = light / (1 + light / 2) * (1 if after_noise else gains) + rng.normal(0, 0.005, DRIVE.shape)
    cal = calibrated(values)
    assert cal.estimates["multiplicative_uncorrelated"].value == pytest.approx(5e-4, rel=0.1)
    assert cal.estimates["multiplicative_correlated"].value == pytest.approx(3e-4, rel=0.1)
    assert ("saturation" in codes(cal)) == after_noise
    brightest = values[1 + LEVELS.argmax()]
    assert twin(cal, 1.0).var(axis=0).mean() == pytest.approx(brightest.var(axis=0).mean(), rel=0.15)


def test_compression_is_found_from_the_variances_alone(rng):
    light = DRIVE * rng.normal(1, 0.03, DRIVE.shape) * rng.normal(1, 0.03, (21, 200, 1))
    values = light / (1 + light) + rng.normal(0, 0.002, DRIVE.shape)
    cal = hn.calibrate(hn.Recording(values[1:], dark=values[0]))
    assert cal.estimates["multiplicative"].value == pytest.approx(9e-4, rel=0.2)


@pytest.mark.parametrize(("live", "levels"), [(1, 20), (3, 20), (6, 2)])
@pytest.mark.parametrize("dead_noise", [0.001, 0.1])
def test_dead_channels_however_many(rng, live, levels, dead_noise):
    values = np.where(np.arange(8) < live, typical(rng), rng.normal(0, dead_noise, DRIVE.shape))
    cal = hn.calibrate(hn.Recording(values[1 : 1 + levels], dark=values[0]))
    assert f"channels {live}-7" in next(each.message for each in cal.problems if each.code == "dead_channel")
    assert_near(cal.estimates["additive"], 1.2e-4)
    assert cal.noise.variance(np.zeros(8))[-1] == pytest.approx(dead_noise**2, rel=0.2, abs=1e-4)


def test_two_overloads_cost_two_readings(rng):
    values = rng.normal(5, 0.01, (1, 1000, 2))
    values[0, 100, 0], values[0, 500, 1] = np.inf, -np.inf
    cal = hn.calibrate(hn.Recording(values))
    assert "2 of 2,000 readings" in cal.problems[0].message
    np.testing.assert_allclose(cal.noise.variance([5, 5]), 1e-4, rtol=0.1)


def test_a_dark_whose_noise_is_under_one_step(rng):
    cal = calibrated(np.round(3 + 200 * DRIVE + np.sqrt(0.05 + 4 * DRIVE) * rng.standard_normal(DRIVE.shape)))
    assert "under one step" in next(each.message for each in cal.problems if each.code == "no_dark")
    assert_near(cal.estimates["shot"], 0.02)


def test_unresolved_noise_is_not_taken_for_none(rng):
    values = np.round(4 * typical(rng))
    cal = calibrated(values)
    assert cal.estimates["additive"] is None
    assert cal.noise.variance(np.full(8, 2.0)).mean() >= np.mean((values - 4 * DRIVE) ** 2) * 0.9


def test_the_dark_level_follows_its_returns():
    class Shifted(hn.Emulator):
        darks = 0

        def measure(self, drive, repeats=1):
            return super().measure(drive, repeats) - 0.05

        def measure_dark(self, repeats=1):
            self.darks += repeats
            return super().measure_dark(repeats) - 0.05 * (self.darks > 400)

    cal = hn.calibrate(hn.acquire(Shifted(8, hn.NoiseModel(additive_uncorrelated=1e-4, shot=1e-3), rng=0)))
    assert_near(cal.estimates["shot"], 1e-3)
    assert cal.noise.dark_offset == pytest.approx(-0.05, abs=0.005)


def test_the_methods_say_what_became_of_spikes(rng):
    (paragraph,) = methods_section(calibrated(typical(rng) + (rng.random(DRIVE.shape) < 0.01))).items
    assert "replaced by draws" in paragraph
    assert "which the predictions include" in paragraph


@pytest.mark.parametrize("steps", [3, 15])
def test_a_response_that_follows_the_converter_keeps_its_error(rng, steps):
    noise = hn.NoiseModel(additive_uncorrelated=0.05**2 / 2, gain=steps, clip=(-8, 23), adc_bits=5)
    device = hn.Emulator(4, noise, rng=0)
    model = hn.calibrate(hn.acquire(device)).noise
    wanted = rng.uniform(*model.span, (2000, 4))
    errors = device.measure(model.drive_for(wanted).clip(0, 1))[:, 0] - wanted
    assert model.variance(wanted).mean() == pytest.approx(np.mean(errors**2), rel=0.3)


@pytest.mark.parametrize("deviation", [0.1, 0.2])
def test_large_drive_noise_is_no_saturation(rng, deviation):
    light = np.sin(np.pi / 2 * rng.normal(DRIVE, deviation)) ** 2 * (DRIVE > 0)
    assert "saturation" not in codes(
        calibrated(light * rng.normal(1, 0.03, DRIVE.shape) + rng.normal(0, 0.014, DRIVE.shape))
    )


def test_unequal_dark_counts_stay_with_their_channels(rng):
    dark = np.linspace(1, 8, 8)
    np.testing.assert_allclose(calibrated(rng.poisson(20 * DRIVE + dark)).noise.dark_offset, dark, atol=0.7)


def test_offsets_that_match_the_noise_on_average_are_no_counts(rng):
    values = np.round(np.linspace(1, 17, 8) + 3 * DRIVE + rng.normal(0, 3 + DRIVE))
    assert calibrated(values).noise.counting is None
