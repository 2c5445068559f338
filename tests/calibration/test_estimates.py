import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hwnoise as hn

from support.synthetic import TERMS, TYPICAL, covariance, readings, recording
from validation import precision

WITH_SHOT = (1e-4, 2e-5, 1e-3, 3e-4, 1e-3)


def codes(cal):
    return {problem.code for problem in cal.problems}


def near(estimate, truth):
    """Within twice the 95% interval."""
    return (
        estimate.value - 2 * (estimate.value - estimate.low)
        <= truth
        <= estimate.value + 2 * (estimate.high - estimate.value)
    )


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("regime", ["equal, shot", "2 channels", "correlated 300 times larger"])
def test_errors_reach_the_bound_and_intervals_cover(regime):
    ratios, coverage, alarms = precision.trials_of(regime, 120)
    # 120 trials know an rms to 6.5% and a coverage to 2 points.
    assert ratios.max() < 1.25
    assert coverage.min() > 0.88
    assert coverage.mean() < 0.985
    assert alarms <= 0.05


def test_the_estimates_maximize_the_dense_likelihood(rng):
    from scipy.optimize import minimize

    measured = recording(rng, rng.random((6, 5)), 2000, WITH_SHOT)
    bursts = [measured.dark, *measured.readings]
    signals = [burst.mean(axis=0) - measured.dark.mean(axis=0) for burst in bursts]

    def deviance(scaled):
        matrices = [covariance(x, scaled * WITH_SHOT) for x in signals]
        return sum(
            np.linalg.slogdet(m)[1] + np.trace(np.linalg.solve(m, np.cov(y.T)))
            for m, y in zip(matrices, bursts, strict=True)
        )

    best = minimize(deviance, np.ones(5), bounds=[(0.01, None)] * 5, tol=1e-14).x * WITH_SHOT
    for term, value in zip(TERMS, best, strict=True):
        estimate = hn.calibrate(measured).estimates[term]
        assert abs(estimate.value - value) < 0.1 * (estimate.high - estimate.low)


def test_two_repeats_are_unbiased_when_the_noise_is_a_third_of_the_signal():
    bias, declared = precision.two_repeats((0.005, 0, 0.05, 0, 0), 2)
    assert np.abs(bias).max() < 0.05
    assert declared == 0


def test_two_repeats_with_a_strong_shared_gain_are_declared_too_weak():
    assert precision.two_repeats((0.02, 0.02, 0.02, 0.02, 0), 1)[1] == 1


@given(exponent=st.integers(-12, 9), offset=st.floats(-1e3, 1e3), sign=st.sampled_from([1, -1]))
def test_units_offset_and_polarity_do_not_change_the_physics(exponent, offset, sign):
    rng, scale = np.random.default_rng(1), 10.0**exponent
    plain = recording(rng, rng.random((6, 6)), 60, WITH_SHOT)
    moved = hn.Recording((sign * plain.readings + offset) * scale, dark=(sign * plain.dark + offset) * scale)
    before, after = hn.calibrate(plain), hn.calibrate(moved)
    for term, power in zip(TERMS, (2, 2, 0, 0, 1), strict=True):
        assert after.estimates[term].value == pytest.approx(
            before.estimates[term].value * scale**power, rel=1e-3, abs=0
        )
    assert codes(after) == codes(before)


def test_noise_of_two_parts_in_ten_million_is_measured(rng):
    terms = (2e-14, 1e-14, 2e-14, 1e-14, 0.0)
    cal = hn.calibrate(recording(rng, rng.random((10, 8)), 300, terms))
    assert all(near(cal.estimates[name], value) for name, value in zip(TERMS, terms, strict=True))
    assert not cal.problems


@pytest.mark.parametrize(("channels", "simultaneous"), [(1, True), (6, False)])
def test_one_channel_or_channels_in_turn_give_only_totals(rng, channels, simultaneous):
    signal = np.linspace(0.05, 1, 12)[:, None]
    parts = [recording(rng, signal, 500) for _ in range(channels)]
    joined = [np.concatenate([getattr(part, name) for part in parts], axis=-1) for name in ("readings", "dark")]
    cal = hn.calibrate(hn.Recording(joined[0], dark=joined[1], simultaneous=simultaneous))
    assert [cal.estimates[term] for term in TERMS[:4]] == [None] * 4
    assert near(cal.estimates["additive"], 1.2e-4)
    assert near(cal.estimates["multiplicative"], 1.3e-3)
    assert codes(cal) == {"not_identifiable"}
    assert not cal.noise.split_known


def test_a_term_known_to_be_absent_settles_the_split(rng):
    measured = recording(rng, np.linspace(0.05, 1, 12)[:, None], 500, (1e-4, 0, 0, 1e-3, 0))
    cal = hn.calibrate(measured, absent=["additive_correlated", "multiplicative_uncorrelated", "shot"])
    assert near(cal.estimates["additive_uncorrelated"], 1e-4)
    assert near(cal.estimates["multiplicative_correlated"], 1e-3)
    assert cal.estimates["shot"].high == cal.noise.multiplicative_uncorrelated == 0
    assert cal.noise.split_known
    assert not cal.problems


def test_one_level_cannot_tell_shot_from_multiplicative_noise(rng):
    cal = hn.calibrate(recording(rng, np.full((1, 16), 0.7), 2000))
    assert (
        cal.estimates["shot"] is cal.estimates["multiplicative_uncorrelated"] is cal.estimates["multiplicative"] is None
    )
    assert near(cal.estimates["additive"], 1.2e-4)
    assert near(cal.estimates["multiplicative_correlated"], 3e-4)
    assert codes(cal) == {"not_identifiable"}


def test_one_level_without_dark_identifies_nothing_but_keeps_the_covariance(rng):
    x = np.full(16, 0.7)
    cal = hn.calibrate(hn.Recording(readings(rng, x[None], 4000, TYPICAL)))
    assert set(cal.estimates.values()) == {None}
    assert codes(cal) == {"not_identifiable", "no_dark"}
    np.testing.assert_allclose(cal.noise.covariance(x), covariance(x, TYPICAL), rtol=0.1)


def test_dark_alone_gives_the_additive_terms(rng):
    cal = hn.calibrate(recording(rng, np.zeros((3, 8)), 500))
    assert near(cal.estimates["additive_correlated"], 2e-5)
    assert cal.estimates["shot"] is cal.estimates["multiplicative"] is None


def test_without_dark_zero_is_taken_for_it(rng):
    cal = hn.calibrate(hn.Recording(readings(rng, rng.random((10, 16)), 300, TYPICAL)))
    assert all(near(cal.estimates[name], value) for name, value in zip(TERMS, TYPICAL, strict=True))
    assert cal.estimates["dark_variance"] is None
    assert codes(cal) == {"no_dark"}


def test_without_dark_an_offset_does_not_bend_the_shot_term(rng):
    signal = np.linspace(0.01, 1, 15)[:, None] * np.ones(32)
    cal = hn.calibrate(hn.Recording(3 + readings(rng, signal, 300, (1e-4, 0, 0, 0, 2e-3))))
    assert cal.estimates["shot"].value == pytest.approx(2e-3, rel=0.05)
    assert codes(cal) == {"no_dark"}


@pytest.mark.parametrize(
    "values", [np.ones((4, 20, 3)), np.arange(4.0)[:, None, None] * np.ones((20, 3)), np.zeros((1, 2, 1))]
)
def test_constant_readings_give_no_estimates(values):
    cal = hn.calibrate(hn.Recording(values, dark=0 * values[0]))
    assert set(cal.estimates.values()) == {None}
    assert "constant" in cal.problems[-1].message


@pytest.mark.parametrize(
    ("given", "options", "cause"),
    [
        (hn.Recording(np.ones((3, 1, 2))), {}, "one repeat"),
        (hn.Recording(np.full((3, 9, 2), np.nan)), {}, "NaN"),
        (hn.Recording(np.full((3, 9, 2), np.inf)), {}, "overloads"),
        (np.ones((3, 9, 2)), {}, "takes a Recording"),
        ([], {}, "empty"),
        (hn.Recording(np.ones((3, 9, 2))), {"absent": "shott"}, "not a noise term"),
        ([hn.Recording(np.ones((3, 9, 2))), hn.Recording(np.ones((3, 9, 3)))], {}, "3 channels"),
        ([hn.Recording(np.ones((3, 9, 2)), units=unit) for unit in "VW"], {}, "unit is W"),
        ([hn.Recording(np.ones((3, 9, 2)), bandwidth_hz=hz) for hz in (1, 2)], {}, "bandwidth"),
    ],
)
def test_unusable_input_names_its_cause(given, options, cause):
    with pytest.raises(hn.InputError, match=cause):
        hn.calibrate(given, **options)


@given(
    shape=st.tuples(st.integers(1, 5), st.integers(2, 40), st.integers(1, 7)),
    kind=st.sampled_from(["normal", "counts", "cauchy", "coarse", "holes", "walk"]),
    dark=st.integers(0, 3),
    drive=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_small_recording_gives_ordered_intervals_or_a_clear_error(shape, kind, dark, drive, seed):
    rng = np.random.default_rng(seed)
    level = rng.random((shape[0], 1, shape[2]))
    noise = rng.standard_normal(shape)
    values = {
        "normal": level + 0.1 * noise,
        "counts": rng.poisson(5 * level, shape),
        "cauchy": level + 0.01 * rng.standard_cauchy(shape),
        "coarse": np.round(3 * level + 0.3 * noise),
        "holes": np.where(rng.random(shape) < 0.1, rng.choice([np.nan, np.inf], shape), level + 0.1 * noise),
        "walk": level + 0.01 * noise.cumsum(axis=1),
    }[kind]
    dark_readings = 0.1 * rng.standard_normal((dark * dark, shape[2])) if dark else None
    try:
        cal = hn.calibrate(hn.Recording(values, dark=dark_readings, drive=level[:, 0] if drive else None))
    except hn.InputError as error:
        assert "every pattern" in str(error) or "no pattern" in str(error)  # noqa: PT017
        return
    assert all(0 <= each.low <= each.value <= each.high < np.inf for each in cal.estimates.values() if each)
    assert cal.problems or None not in cal.estimates.values()
    assert np.isfinite(cal.emulator(rng=0).measure_dark(2)).all()


def test_a_calibration_survives_its_file_and_leaves_the_recording_alone(rng, tmp_path):
    measured = recording(rng, rng.random((6, 5)), 100, units="V", interval_s=0.1)
    before = measured.readings.copy()
    cal = hn.calibrate(measured)
    cal.save(tmp_path / "cal.json")
    assert hn.load_calibration(tmp_path / "cal.json") == cal == hn.calibrate(measured)
    np.testing.assert_array_equal(measured.readings, before)
    assert [cal.estimates[name].units for name in ("additive", "shot", "multiplicative")] == ["V²", "V", ""]


def test_runs_are_fitted_together_each_above_its_own_dark(rng):
    runs = [recording(rng, rng.random((8, 12)), 200) for _ in range(6)]
    cal = hn.calibrate([hn.Recording(run.readings + shift, dark=run.dark + shift) for shift, run in enumerate(runs)])
    spread = cal.repeatability["additive_uncorrelated"]
    alone = [hn.calibrate(run).estimates["additive_uncorrelated"].value for run in runs]
    np.testing.assert_allclose(spread.values, alone, atol=spread.within)
    assert 0.3 < spread.between / spread.within < 2
    assert not cal.problems


def test_runs_that_differ_are_reported_and_widen_the_interval(rng):
    intensities = 1e-4 * np.array([0.7, 1.0, 1.3, 0.8, 1.2])
    cal = hn.calibrate([recording(rng, rng.random((8, 12)), 200, (value, *TYPICAL[1:])) for value in intensities])
    spread, estimate = cal.repeatability["additive_uncorrelated"], cal.estimates["additive_uncorrelated"]
    assert spread.between == pytest.approx(intensities.std(ddof=1), rel=0.25)
    assert estimate.high - estimate.low > 2 * spread.between
    assert codes(cal) == {"not_repeatable"}
