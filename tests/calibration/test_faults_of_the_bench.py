"""Each fault is named, and does not bend the estimates."""

import numpy as np
import pytest

import hwnoise as hn

from support.synthetic import TERMS, TYPICAL, recording

LEVELS = np.random.default_rng(0).permutation(np.linspace(0.03, 1, 20))[:, None] * np.linspace(0.9, 1, 16)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def clean(rng):
    return recording(rng, LEVELS, 300)


def check(readings, dark, *expected, terms=TYPICAL):
    cal = hn.calibrate(hn.Recording(readings, dark=dark))
    assert {problem.code for problem in cal.problems} == set(expected)
    for name, truth in zip(TERMS, terms, strict=True):
        estimate = cal.estimates[name]
        assert abs(estimate.value - truth) <= estimate.high - estimate.low, name
    assert not cal.findings
    return cal


def test_a_rail(clean):
    cal = check(np.minimum(clean.readings, 0.8), clean.dark, "saturation")
    assert cal.noise.clip[1] == 0.8
    assert 0.6 < cal.noise.span[1] < 0.8


def test_overload_marks(clean):
    check(np.where(clean.readings > 0.8, np.inf, clean.readings), clean.dark, "saturation")


def test_soft_saturation(clean):
    y = clean.readings
    check(np.where(y > 0.7, 0.7 + 0.2 * np.tanh((y - 0.7) / 0.2), y), clean.dark, "saturation")


def test_a_dark_clipped_at_zero(clean):
    cal = hn.calibrate(hn.Recording(np.maximum(clean.readings, 0), dark=np.maximum(clean.dark, 0)))
    assert {problem.code for problem in cal.problems} == {"saturation", "no_dark"}
    assert cal.estimates["dark_variance"] is None
    assert cal.estimates["multiplicative"].value == pytest.approx(1.3e-3, rel=0.15)


@pytest.mark.parametrize("share", [1e-4, 1e-2])
def test_spikes(rng, clean, share):
    check(clean.readings + 5 * (rng.random(clean.readings.shape) < share), clean.dark, "outliers")


def test_a_glitch_on_all_channels_at_once(clean):
    y = clean.readings.copy()
    y[[3, 7, 11], [50, 0, 299]] += 2
    check(y, clean.dark, "outliers")


def test_spikes_with_two_repeats(rng):
    measured = recording(rng, LEVELS[:, :1] * np.ones(2000), 2)
    check(measured.readings + 5 * (rng.random(measured.readings.shape) < 1e-3), measured.dark, "outliers")


@pytest.mark.parametrize(("repeats", "channels", "size"), [(5, 500, 1), (20, 64, 1), (20, 4, 1e6)])
def test_spikes_in_short_bursts(rng, repeats, channels, size):
    measured = recording(rng, LEVELS[:, :1] * np.ones(channels), repeats)
    y, dark = (each + size * (rng.random(each.shape) < 3e-3) for each in (measured.readings, measured.dark))
    check(y, dark, "outliers")


def test_dropped_frames_in_short_bursts(rng):
    measured = recording(rng, LEVELS[:, :1] * np.ones(200), 20)
    y = measured.readings + 1
    y[[2, 5, 9, 14], [3, 0, 19, 7]] = 0
    check(y, measured.dark + 1, "outliers")


def test_missing_shots_keep_the_correlated_terms(rng, clean):
    check(np.where(rng.random((20, 300, 1)) < 0.4, np.nan, clean.readings), clean.dark, "missing")


def test_a_channel_without_its_dark_level_is_left_out(clean):
    offsets = np.arange(16.0)
    check(clean.readings + offsets, clean.dark + np.where(offsets == 2, np.nan, offsets), "missing")


def test_a_dark_of_nan_is_no_dark(clean):
    check(clean.readings, clean.dark * np.nan, "no_dark")


def test_an_open_input_is_dead(rng, clean):
    y, dark = clean.readings.copy(), clean.dark.copy()
    y[..., 5], dark[..., 5] = (0.5 * rng.standard_normal(each.shape[:-1]) for each in (y, dark))
    check(y, dark, "dead_channel")


def test_held_readings_are_no_rail(clean):
    cal = hn.calibrate(hn.Recording(clean.readings.repeat(3, axis=1), dark=clean.dark.repeat(3, axis=0)))
    assert [problem.code for problem in cal.problems] == ["drift"]


def test_noise_added_after_a_rail(rng, clean):
    check(np.minimum(clean.readings, 0.7) + 1e-3 * rng.standard_normal(clean.readings.shape), clean.dark, "saturation")


@pytest.mark.parametrize(("black_level", "codes"), [(0, set()), (300, {"saturation", "no_dark"})])
def test_a_constant_dark_is_a_rail_only_if_noise_is_missing(rng, black_level, codes):
    counts = np.maximum(rng.poisson(400 + 2000 * LEVELS[:, None], (20, 200, 16)) - black_level, 0)
    cal = hn.calibrate(hn.Recording(counts, dark=np.zeros((200, 16), int)))
    assert {problem.code for problem in cal.problems} == codes


def test_what_takes_over_an_unknown_term_is_unknown_too(rng):
    cal = hn.calibrate(
        hn.Recording(rng.poisson(0.01 + LEVELS[:, None] / 2, (20, 300, 16)), dark=rng.poisson(0.01, (300, 16)))
    )
    estimate = cal.estimates["multiplicative_uncorrelated"]
    assert estimate is None or estimate.low < 0.05


def test_two_channels_that_move_against_each_other(rng, clean):
    y = clean.readings[..., :2] + 0.05 * LEVELS[:, None, :2] * rng.standard_normal((20, 300, 1)) * [1, -1]
    assert "poor_fit" in {problem.code for problem in hn.calibrate(hn.Recording(y, dark=clean.dark[:, :2])).problems}


def test_missing_readings(rng, clean):
    check(np.where(rng.random(clean.readings.shape) < 0.02, np.nan, clean.readings), clean.dark, "missing")


def test_levels_of_unequal_length_are_no_fault(clean):
    y = clean.readings.copy()
    y[::2, 120:] = np.nan
    check(y, clean.dark)


@pytest.mark.parametrize("noisy", [False, True])
def test_a_dead_channel(rng, clean, noisy):
    y, dark = clean.readings.copy(), clean.dark.copy()
    y[..., 5], dark[..., 5] = (noisy * 0.002 * rng.standard_normal(each.shape[:-1]) for each in (y, dark))
    assert "channel 5" in check(y, dark, "dead_channel").problems[0].message


def test_noise_under_one_step_is_declared(clean):
    cal = hn.calibrate(hn.Recording(np.round(clean.readings * 4), dark=np.round(clean.dark * 4)))
    assert "quantization" in {problem.code for problem in cal.problems}
    assert cal.estimates["dark_variance"] is None


def test_fine_steps_are_no_fault(clean):
    check(np.round(clean.readings * 1000) / 1000, np.round(clean.dark * 1000) / 1000)


def test_settling(clean):
    steps = np.diff(LEVELS, axis=0, prepend=0)[:, None]
    cal = check(clean.readings - steps * np.exp(-np.arange(1, 301) / 5)[:, None], clean.dark, "not_settled")
    assert cal.noise.settle_readings == pytest.approx(5, rel=0.15)


@pytest.mark.parametrize("shape", [lambda k: -0.3 * np.exp(-k / 6), lambda k: np.exp(-k / 6) * np.cos(k)])
def test_overshoot_and_ringing(clean, shape):
    steps = np.diff(LEVELS, axis=0, prepend=0)[:, None]
    check(clean.readings - steps * shape(np.arange(1, 301))[:, None], clean.dark, "not_settled")


def test_a_stale_first_frame_in_short_bursts(rng):
    measured = recording(rng, LEVELS[:, :1] * np.ones(200), 5)
    y = measured.readings.copy()
    y[1:, 0] = y[:-1, -1]
    assert "first reading" in check(y, measured.dark, "not_settled").problems[0].message


def test_a_range_that_switches_is_a_poor_fit(rng, clean):
    switched = (LEVELS > 0.3) & (LEVELS < 0.5)
    y = clean.readings + 0.03 * switched[:, None] * rng.standard_normal(clean.readings.shape)
    assert [problem.code for problem in hn.calibrate(hn.Recording(y, dark=clean.dark)).problems] == ["poor_fit"]


def test_photon_counts_are_shot_noise(rng):
    cal = hn.calibrate(
        hn.Recording(rng.poisson(4 + 200 * LEVELS[:, None], (20, 200, 16)), dark=rng.poisson(4, (200, 16)))
    )
    assert cal.estimates["shot"].value == pytest.approx(1, rel=0.05)
    assert not cal.problems


def test_a_variance_that_bends_down_is_not_passed(rng, clean):
    y = clean.readings + 0.1 * np.sqrt(LEVELS * (1 - LEVELS))[:, None] * rng.standard_normal(clean.readings.shape)
    assert {problem.code for problem in hn.calibrate(hn.Recording(y, dark=clean.dark)).problems} & {
        "poor_fit",
        "saturation",
    }


@pytest.mark.parametrize("weights", [[0, 0, 1], [1, -1, 1], [1 / 3, 1 / 3, 1 / 3]])
def test_a_math_trace(clean, weights):
    def with_trace(values):
        return np.concatenate([values, (values[..., :3] @ weights)[..., None]], axis=-1).round(6)

    cal = check(with_trace(clean.readings), with_trace(clean.dark), "dead_channel")
    assert "channel 16 are copied or computed" in cal.problems[0].message


@pytest.mark.parametrize("channels", [3, 4])
def test_channels_with_only_shared_noise_are_no_copies(channels):
    noise = hn.NoiseModel(additive_correlated=1e-3, multiplicative_correlated=1e-3)
    assert not hn.calibrate(hn.acquire(hn.Emulator(channels, noise, rng=0))).problems


@pytest.mark.parametrize("seed", range(3))
def test_a_dead_channel_under_drift(seed):
    drift = {"additive_correlated": hn.Drift(wanders=[hn.Wander(fraction=0.8, memory_readings=20)])}
    noise = hn.NoiseModel(additive_uncorrelated=200, additive_correlated=2000, gain=[4000, 4400, 0, 3600], drift=drift)
    cal = hn.calibrate(hn.acquire(hn.Emulator(4, noise, rng=seed)))
    assert {problem.code for problem in cal.problems} == {"dead_channel", "drift"}
    assert cal.noise.span == pytest.approx((0, 3600), abs=80)
