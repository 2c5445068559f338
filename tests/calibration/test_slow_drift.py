import numpy as np
import pytest

import hwnoise as hn
from hwnoise.calibration import allan_deviation

from support.plain_device import PlainDevice
from support.synthetic import readings
from validation import slow_drift, twin


@pytest.fixture(scope="module")
def length():
    return slow_drift.plan_length(8)


@pytest.mark.parametrize("kind", slow_drift.EXPONENTS)
def test_a_slow_gain_is_found_with_the_variance_that_it_had(kind):
    shares, covered, growing, _ = slow_drift.found(kind, 0.02, 9)
    assert np.median(shares) == pytest.approx(1, abs=0.25)
    assert covered.mean() > 0.75
    assert growing.mean() > 0.5


def test_an_offset_that_moves_between_patterns_is_additive(length):
    cal = slow_drift.calibrated(np.random.default_rng(0), offset=0.02 * np.linspace(-1, 1, length)[:, None])
    assert 2 * cal.estimates["additive_correlated"].value == pytest.approx(0.02**2 / 3, rel=0.35)
    assert set(cal.noise.drift) == {"additive_correlated"}
    assert cal.timing.holds_readings == length
    assert f"hold for about {float(f'{length:.2g}'):,g} readings" in str(cal)


def test_gains_that_walk_on_their_own_are_uncorrelated(length):
    rng = np.random.default_rng(0)
    cal = slow_drift.calibrated(rng, 0.03 * slow_drift.power_law(rng, 2, length, 8))
    assert cal.splits["multiplicative_uncorrelated"].slow == pytest.approx(0.03**2 / 2, rel=0.3)
    assert cal.estimates["multiplicative_correlated"].value == pytest.approx(3e-4, rel=0.3)


def test_an_error_that_is_new_with_each_setting_is_not_drift():
    rng = np.random.default_rng(0)

    def read(x, _):
        return readings(rng, x * rng.normal(1, 0.03, 8), 1, slow_drift.TERMS)[:, 0]

    cal = hn.calibrate(hn.acquire(PlainDevice(read, 8)))
    assert cal.estimates["multiplicative_uncorrelated"].value == pytest.approx(5e-4, rel=0.15)


def walk(rng, *shape):
    return rng.standard_normal(shape).cumsum(axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_a_walk_that_two_channels_share_is_found_from_one_level(seed):
    rng = np.random.default_rng(seed)
    y = [0.3, 0.5, 1.1, 0.8] + 5e-5 * rng.standard_normal((1, 4000, 4)) + 1e-4 * walk(rng, 1, 4000, 1) * [0, 1, 1.2, 0]
    y[..., 2] += 2e-5 * walk(rng, 1, 4000)
    model = hn.calibrate(hn.Recording(y)).noise.covariance(y[0].mean(axis=0))
    scale = np.sqrt(np.diag(model))
    np.testing.assert_allclose(scale, y[0].std(axis=0), rtol=0.15)
    np.testing.assert_allclose(model / np.outer(scale, scale), np.corrcoef(y[0].T), atol=0.15)


@pytest.mark.parametrize("shape", ["walk", "trend"])
def test_one_source_that_drifts_along_a_line_sensor_is_one_source(shape):
    rng = np.random.default_rng(0)
    level = 1000 + 40_000 * np.exp(-(np.linspace(-2, 3, 96) ** 2))
    course = walk(rng, 1, 300, 1) if shape == "walk" else np.linspace(-1, 1, 300)[None, :, None]
    y = level * (1 + 0.004 * course / course.std() * np.linspace(0.5, 1.5, 96)) + rng.normal(0, 3, (1, 300, 96))
    cal = hn.calibrate(hn.Recording(y))
    assert np.linalg.eigvalsh(cal.noise.covariance(level))[-1] == pytest.approx(y[0].var(axis=0).sum(), rel=0.1)
    assert "hum" not in {problem.code for problem in cal.problems}


def test_white_shared_noise_stays_beside_channels_that_walk_on_their_own():
    rng = np.random.default_rng(0)
    y = 1 + 2e-4 * walk(rng, 1, 5000, 6) + rng.normal(0, 1e-3, (1, 5000, 6)) + rng.normal(0, 0.004, (1, 5000, 1))
    noise = hn.calibrate(hn.Recording(y)).noise
    assert noise.covariance(np.ones(6))[np.triu_indices(6, 1)].mean() == pytest.approx(0.004**2, rel=0.6)


# A trend has a gentler slope than any steady noise of its variance, so its twin is somewhat rougher.
@pytest.mark.parametrize(("integrations", "tolerance"), [(1, 0.2), (2, 0.4)])
def test_the_twin_has_the_allan_deviation_of_the_readings(integrations, tolerance):
    rng = np.random.default_rng(integrations)
    course = walk(rng, 4, 1000, 1) if integrations == 1 else walk(rng, 4, 1000, 1).cumsum(axis=1)
    course -= course.mean(axis=1, keepdims=True)
    y = 1 + 0.02 * course / course.std() + rng.normal(0, 1e-3, (4, 1000, 1))
    cal = hn.calibrate(hn.Recording(y, dark=rng.normal(0, 1e-3, (1000, 1))))
    copy = cal.emulator(rng=0).measure(np.ones((60, 1)), 1000)
    ours, theirs = (np.mean(allan_deviation(each[..., 0].T, [1, 8, 64]).deviation ** 2, axis=1) for each in (copy, y))
    np.testing.assert_allclose(np.sqrt(ours / theirs), 1, atol=tolerance)


@pytest.mark.parametrize("dropped", [0.05, 0.3])
def test_dropped_rows_do_not_shift_a_line(dropped):
    rng = np.random.default_rng(0)
    times = np.flatnonzero(rng.random(4000) > dropped) * 0.1
    y = 10 + 0.01 * np.sin(2 * np.pi * times) + rng.normal(0, 0.01, times.size)
    (drift,) = hn.calibrate(hn.Recording(y[None, :, None], times_s=times[None])).noise.drift.values()
    (line,) = drift.lines
    assert line.cycles_per_reading / drift.interval_s == pytest.approx(1, abs=0.005)
    assert line.fraction == pytest.approx(1 / 3, abs=0.06)


def test_a_smooth_wander_is_sampled_with_its_correlation():
    drift = hn.Drift(wanders=[hn.Wander(fraction=1, memory_readings=10, smooth=True)])
    noise = hn.NoiseModel(additive_uncorrelated=0.5, drift={"additive_uncorrelated": drift})
    series = hn.Emulator(2000, noise, rng=0).measure_dark(60)
    for lag in (0, 1, 5, 30):
        decay = np.exp(-lag / 10)
        assert np.mean(series[lag:] * series[: 60 - lag]) == pytest.approx(2 * decay - decay**2, abs=0.06)
    assert np.mean(np.diff(series, axis=0) ** 2) / 2 == pytest.approx(np.expm1(-0.1) ** 2, rel=0.05)


def test_a_drift_keeps_its_seconds_and_a_walk_its_steps():
    wander = hn.Wander(fraction=0.5, memory_readings=300, growing=True)
    drift = hn.Drift(wanders=[wander], interval_s=0.1, holds_readings=1000)
    assert drift.read_every(2.0).memories_s == pytest.approx(drift.memories_s) == (30,)
    factor, later = drift.lasting(2000)
    assert factor == pytest.approx(0.5 + 0.5 * 8)
    assert factor * (1 - later.correlation(1)) == pytest.approx(1 - drift.correlation(1), rel=1e-4)


def test_the_lamps_twin_has_the_allan_deviation_of_the_half_that_it_was_made_from(data):
    whole = hn.read_recording(data / "recordings" / "spectrometer-lamp.npz")
    half = whole.readings[:, :512].astype(float)
    cal = hn.calibrate(hn.Recording(half, dark=whole.dark))
    signal = half.mean(axis=1) - cal.noise.dark_offset
    used = signal < cal.noise.span[1]
    twins = [cal.emulator(rng=seed).measure(cal.noise.drive_for(signal), 512) for seed in range(12)]
    ours = np.mean([twin.statistics(each, signal, used) for each in twins], axis=0)
    np.testing.assert_allclose((ours / twin.statistics(half, signal, used))[-len(twin.FACTORS) :], 1, atol=0.2)


def test_quiet_channels_stay_quiet_beside_two_whose_gains_walk():
    rng = np.random.default_rng(0)
    x = np.array([0, 0.1, 0.4, 0.7, 1.0])[:, None, None] * [0.3, 0.5, 1.1, 0.8]
    gain = 1 + 1e-4 * walk(rng, 5, 2000, 1) * [0, 1, 1, 0] + 3e-5 * walk(rng, 5, 2000, 1) * [0, 0, 1, 0]
    y = x * gain + rng.normal(0, 5e-5, (5, 2000, 4))
    found = hn.calibrate(hn.Recording(y[1:], dark=y[0])).noise.covariance(x[-1, 0])
    np.testing.assert_allclose(np.diag(found)[[0, 3]], 5e-5**2, rtol=0.2)
    assert found[1, 2] > 0.8 * np.sqrt(found[1, 1] * found[2, 2])


def test_the_returns_show_a_drifting_gain_where_the_patterns_are_too_short_to():
    rng = np.random.default_rng(0)
    device = PlainDevice(lambda x, t: x * (1 + 2e-4 * t[:, None]) + rng.normal(0, 1e-3, x.shape), 3)
    cal = hn.calibrate(hn.acquire(device, repeats=4))
    had = np.var(2e-4 * np.arange(device.count))
    assert 2 * cal.estimates["multiplicative"].value == pytest.approx(had, rel=0.6)
