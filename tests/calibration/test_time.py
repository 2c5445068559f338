import numpy as np
import pytest

import hwnoise as hn
from hwnoise.calibration import allan_deviation

from support.synthetic import recording, slow_noise
from validation import precision


def codes(cal):
    return {problem.code for problem in cal.problems}


def calibrated(extra, repeats=1000, **labels):
    rng = np.random.default_rng(0)
    return hn.calibrate(recording(rng, rng.random((10, 8)), repeats, extra=extra, **labels))


def shared_drift(rng, x, repeats):
    return 0.02 * slow_noise(rng, (len(x), repeats, 1), 0.9)


def test_two_channels_under_one_strong_gain_show_no_false_drift():
    alarms = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        gain = 1 + 0.14 * rng.standard_normal((11, 200, 1))
        y = np.linspace(0, 1, 11)[:, None, None] * gain + 0.005 * rng.standard_normal((11, 200, 2))
        alarms += bool(hn.calibrate(hn.Recording(y[1:], dark=y[0])).problems)
    assert alarms <= 1


def test_drift_that_outlasts_a_pattern_is_said_to():
    def walk(rng, x, repeats):
        return 0.002 * rng.standard_normal((len(x), repeats, 1)).cumsum(axis=1)

    assert "still growing" in calibrated(walk).problems[0].message
    assert "still growing" not in calibrated(shared_drift).problems[0].message


def test_allan_deviation_follows_its_definition():
    values = np.random.default_rng(0).standard_normal((301, 2)).cumsum(axis=0) + 1e6
    found = allan_deviation(values, [1, 7, 150])
    for factor, deviation in zip(found.factors, found.deviation, strict=True):
        means = np.lib.stride_tricks.sliding_window_view(values, factor, axis=0).mean(axis=-1)
        np.testing.assert_allclose(deviation, np.sqrt(((means[factor:] - means[:-factor]) ** 2).mean(axis=0) / 2))
    with pytest.raises(hn.InputError, match="from 1 to 150"):
        allan_deviation(values, [151])


def test_a_drifting_common_mode_keeps_its_total_and_shows_its_split():
    cal = calibrated(shared_drift, interval_s=0.01)
    estimate, split = cal.estimates["additive_correlated"], cal.splits["additive_correlated"]
    assert estimate.value == pytest.approx(2.2e-4, rel=0.15)
    assert split.slow == pytest.approx(2e-4, rel=0.15)
    assert split.slow + split.white == pytest.approx(estimate.value)
    assert cal.splits["additive_uncorrelated"].slow == 0
    (wander,) = cal.noise.drift["additive_correlated"].wanders
    assert wander.memory_readings == pytest.approx(-1 / np.log(0.9), rel=0.3)
    assert codes(cal) == {"drift"}
    assert not cal.findings


def test_the_twin_drifts_as_the_device_did():
    cal = calibrated(shared_drift)
    common = cal.emulator(rng=1).measure_dark(50_000).mean(axis=1)
    lag_one = 0.9 * 4e-4 / (4e-4 + 4e-5 + 2e-4 / 8)
    assert np.corrcoef(common[1:], common[:-1])[0, 1] == pytest.approx(lag_one, abs=0.05)


def test_intervals_allow_for_the_effective_number_of_repeats():
    assert precision.drift_coverage(0.9, "additive_correlated", 60) >= 0.85


def test_drift_in_single_channels_is_not_taken_for_correlation():
    rng = np.random.default_rng(0)
    walks = 1 + 1e-3 * rng.standard_normal((1, 20_000, 6)).cumsum(axis=1) + 1e-3 * rng.standard_normal((1, 20_000, 6))
    assert np.linalg.eigvalsh(np.corrcoef(walks[0].T))[-1] > 1.8
    cal = hn.calibrate(hn.Recording(walks))
    assert "drift" in codes(cal)
    assert not cal.noise.structure
    assert cal.noise.additive_correlated == cal.noise.multiplicative_correlated == 0


def test_the_best_averaging_time_is_where_drift_takes_over():
    def walk(rng, x, repeats):
        return 1e-3 * rng.standard_normal((len(x), repeats, 1)).cumsum(axis=1)

    # White variance w and a walk of step variance q give an Allan variance of w/n + q n/3.
    timing = calibrated(walk, repeats=4000, interval_s=0.5).timing
    assert 0.5 < timing.best_averaging_readings / np.sqrt(3 * 1.1e-3 / 1e-6) < 2
    assert timing.best_averaging_s == timing.best_averaging_readings / 2


@pytest.mark.parametrize(("interval_s", "words"), [(1e-3, "50 Hz mains"), (0.013, "aliased from 50 Hz mains")])
def test_mains_hum_is_named(interval_s, words):
    def hum(rng, x, repeats):
        return 0.01 * np.sin(2 * np.pi * 50 * interval_s * np.arange(repeats)[:, None] + 7 * rng.random((len(x), 1, 1)))

    cal = calibrated(hum, interval_s=interval_s)
    assert codes(cal) == {"hum"}
    assert words in cal.problems[0].message
    assert cal.splits["additive_correlated"].slow == pytest.approx(0.01**2 / 4, rel=0.2)


def test_steps_across_gaps_are_not_taken_for_fast_noise():
    def between_captures(rng, x, repeats):
        return np.repeat(0.03 * rng.standard_normal((len(x), repeats // 50, 1)), 50, axis=1)

    times = np.arange(10_000.0) + 5000 * (np.arange(10_000) // 50)
    cal = calibrated(between_captures, times_s=times.reshape(10, 1000))
    assert "drift" in codes(cal)
    assert cal.splits["additive_correlated"].slow == pytest.approx(4.5e-4, rel=0.3)
    flat = cal.timing.allan_deviation_of_mean * np.sqrt(cal.timing.averaged_readings)
    np.testing.assert_allclose(flat, flat[0], rtol=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_a_slow_common_mode_stays_beside_channels_that_drift_a_little(seed):
    drift = {
        "additive_uncorrelated": hn.Drift(wanders=[hn.Wander(fraction=0.6, memory_readings=4)]),
        "multiplicative_correlated": hn.Drift(wanders=[hn.Wander(fraction=0.99, memory_readings=400)]),
    }
    noise = hn.NoiseModel(additive_uncorrelated=1e-4, multiplicative_correlated=3e-3, drift=drift)
    cal = hn.calibrate(hn.acquire(hn.Emulator(24, noise, rng=seed), [0.3, 0.6, 0.8, 1.0], repeats=1000))
    assert cal.estimates["multiplicative_correlated"].value > 3e-4
    assert cal.estimates["multiplicative_uncorrelated"].value < 2e-5


def test_long_bursts_are_studied_in_time_by_their_start(monkeypatch):
    drift = {"additive_correlated": hn.Drift(wanders=[hn.Wander(fraction=0.8, memory_readings=30)])}
    noise = hn.NoiseModel(additive_uncorrelated=1e-4, additive_correlated=1e-4, shot=1e-3, drift=drift)
    measured = hn.acquire(hn.Emulator(12, noise, rng=0), [0.1, 0.4, 0.7, 1.0], repeats=20_000, dark_repeats=20_000)
    measured.readings[1, 15_000, 3] += 5
    whole = hn.calibrate(measured)
    monkeypatch.setattr("hwnoise.calibration.data.cells._KEPT_SHOTS", 5 * 5001)
    cut = hn.calibrate(measured)
    assert cut.timing.averaged_readings.max() == whole.timing.averaged_readings.max() / 4
    assert [problem.code for problem in cut.problems] == ["outliers", "drift"]
    for name in ("additive_uncorrelated", "additive_correlated", "shot"):
        found, wanted = cut.estimates[name], whole.estimates[name]
        assert found.value == pytest.approx(wanted.value, rel=0.005)
        assert found.high - found.low == pytest.approx(wanted.high - wanted.low, rel=0.2)


@pytest.mark.parametrize("seed", range(12))
def test_pauses_at_random_are_not_drift(seed):
    rng = np.random.default_rng(seed)
    measured = hn.acquire(hn.Emulator(4, hn.NoiseModel(additive_uncorrelated=1e-4, shot=1e-3), rng=seed))
    steps = np.ones(measured.readings.shape[:2])
    for pattern in rng.choice(len(steps), rng.integers(1, len(steps))):
        first = rng.integers(steps.shape[1])
        steps[pattern, first : first + rng.integers(1, 12)] = rng.uniform(4, 100)
        steps[pattern, rng.integers(steps.shape[1], size=rng.integers(4))] = 10
    cal = hn.calibrate(hn.Recording(measured.readings, dark=measured.dark, times_s=steps.cumsum().reshape(steps.shape)))
    assert not cal.problems
    assert cal.estimates["shot"].value == pytest.approx(1e-3, rel=0.2)
