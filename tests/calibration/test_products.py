"""Products that a lab already has, against what plain numpy put into them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.stats import kurtosis

import hwnoise as hn
from hwnoise.studies.optical_encoder import optical_encoder


def parts(rows=4000, inputs=12, outputs=5, seed=0):
    rng = np.random.default_rng(seed)
    return rng, rng.uniform(-1, 1, (rows, inputs)), rng.uniform(-1, 1, (inputs, outputs))


def calibrated(measured, **known):
    return hn.calibrate(hn.Products(measured, **known))


def codes(cal):
    return {problem.code for problem in cal.problems}


def noise_of(cal, x, repeats=10):
    return cal.sample(x, repeats, rng=1) - cal.products.mean(x)[:, None]


def test_the_real_optical_product_is_predicted():
    result = optical_encoder(rng=0)
    found = result.calibration.estimates
    assert found["total_error"].value == pytest.approx(0.060, rel=0.1)
    assert 0.022 < found["residual_error"].value < 0.029
    assert found["output_correlation"].value == pytest.approx(0.86, abs=0.01)
    assert result.accuracy[1] == 399 / 505
    assert result.accuracy[0] == pytest.approx(result.accuracy[1], abs=0.03)
    assert result.flipped[0] == pytest.approx(result.flipped[1], abs=0.015)


def test_the_errors_are_those_of_leaving_each_row_out():
    rng, x, w = parts(rows=80, inputs=10, outputs=3)
    y = x @ (w + 0.2 * rng.normal(size=w.shape)) * [2, -3, 5] + 7 + 0.05 * rng.normal(size=(80, 3))

    def left_out(columns, target):
        columns = np.column_stack([columns, np.ones(80)])
        fits = [np.linalg.lstsq(np.delete(columns, row, 0), np.delete(target, row, 0))[0] for row in range(80)]
        return np.mean([(target[row] - columns[row] @ fit) ** 2 for row, fit in enumerate(fits)]) / y.var(axis=0).mean()

    found = calibrated(y, inputs=x, weights=w).estimates
    assert found["residual_error"].value == pytest.approx(np.sqrt(left_out(x, y)), rel=0.01)
    total = np.mean([left_out((x @ w)[:, output], y[:, output]) for output in range(3)])
    assert found["total_error"].value == pytest.approx(np.sqrt(total), rel=0.02)
    assert np.hypot(found["linear_error"].value, found["residual_error"].value) == pytest.approx(
        found["total_error"].value
    )


@pytest.mark.parametrize("seed", range(4))
def test_plain_noise_gets_no_further_parts(seed):
    rng, x, w = parts(outputs=[1, 3, 8, 40][seed], seed=seed)
    cal = calibrated(x @ w + 0.1 * rng.normal(size=(len(x), w.shape[1])), inputs=x, weights=w)
    assert (cal.findings, cal.problems, cal.noise.structure) == ((), (), ())
    assert cal.noise.additive_uncorrelated == pytest.approx(0.005, rel=0.06)


def test_programming_and_read_noise_are_told_apart():
    rng, x, w = parts(inputs=24, outputs=24)
    x *= rng.random((len(x), 1))
    errors = 0.05 * rng.normal(size=w.shape)
    read = 0.02 * np.linalg.norm(x, axis=1, keepdims=True) * rng.normal(size=(len(x), 24))
    cal = calibrated(300 * (x @ (w + errors) + read), inputs=x, weights=17 * w)
    assert cal.estimates["programming_sd"].value == pytest.approx(errors.std(), rel=0.03)
    assert cal.estimates["read_sd"].value == pytest.approx(0.02, rel=0.03)
    assert cal.matrix.read_sd == pytest.approx(0.02, rel=0.03)


def test_a_shared_gain_correlates_signed_outputs_by_their_signs():
    rng, x, w = parts()
    x *= rng.random((len(x), 1))
    y = x @ w * (1 + 0.05 * rng.normal(size=(len(x), 1))) + 0.01 * rng.normal(size=(len(x), 5))
    cal = calibrated(y, inputs=x)
    for row in (x[:1], 0.1 * x[:1]):
        signal = row[0] @ w
        wanted = 0.05**2 * np.outer(signal, signal) + 1e-4 * np.eye(5)
        assert_allclose(np.cov(noise_of(cal, row, 20_000)[0].T), wanted, atol=0.15 * wanted.max())


def test_noise_that_grows_as_a_whole_keeps_its_correlation():
    rng, x, w = parts()
    x, w = np.abs(x) * rng.uniform(0.1, 1, (len(x), 1)), np.abs(w)
    size = 0.02 * (x @ w).mean(axis=1, keepdims=True)
    mixing = np.linalg.cholesky(np.where(np.eye(5), 1, 0.9 * np.outer(*[[1, -1, 1, -1, 1]] * 2)))
    cal = calibrated(x @ w + size * rng.normal(size=(len(x), 5)) @ mixing.T, inputs=x)
    for row in np.argsort(size[:, 0])[[400, -1]]:
        noise = noise_of(cal, x[row, None], 5000)[0]
        assert_allclose(noise.std(axis=0), size[row, 0], rtol=0.12)
        assert np.corrcoef(noise.T)[0, 1] == pytest.approx(-0.9, abs=0.04)


@pytest.mark.parametrize("together", [False, True])
def test_heavy_tails_are_kept(together):
    rng, x, w = parts(rows=10_000)
    noise = 0.02 * rng.normal(size=(len(x), 5)) * np.where(rng.random((len(x), 1 if together else 5)) < 0.03, 6, 1)
    drawn = noise_of(calibrated(x @ w + noise, inputs=x), x).reshape(-1, 5)
    assert kurtosis(drawn).mean() == pytest.approx(kurtosis(noise).mean(), rel=0.2)
    for statistic in (np.std, lambda e: np.median(np.abs(e)), lambda e: np.quantile(np.linalg.norm(e, axis=1), 0.99)):
        assert statistic(drawn) == pytest.approx(statistic(noise), rel=0.1)


def test_drift_is_kept_and_is_not_taken_for_a_batch():
    rng, x, w = parts(rows=20_000)
    slow = lfilter([np.sqrt(1 - 0.98**2)], [1, -0.98], rng.normal(size=(len(x), 1)), axis=0)
    cal = calibrated(x @ w + 0.05 * (slow + rng.normal(size=(len(x), 5))), inputs=x)
    noise = noise_of(cal, x)
    assert cal.products.batch_offsets is None
    for lag in (1, 30, 300):
        assert np.mean(noise[lag:] * noise[:-lag]) / noise.var() == pytest.approx(0.5 * 0.98**lag, abs=0.07)


@pytest.mark.parametrize("period", [2, 7, 64, 500])
def test_offsets_that_repeat_are_found_removed_and_sampled(period):
    rng, x, w = parts()
    offsets = 0.2 * rng.normal(size=(period, 5))
    offsets = np.resize(offsets - offsets.mean(axis=0), (len(x), 5))
    y = x @ w + offsets + 0.05 * rng.normal(size=offsets.shape)
    y[10] = np.nan
    cal = calibrated(y, inputs=x, weights=w)
    assert len(cal.products.batch_offsets) == period
    assert cal.estimates["residual_error"].value * np.nanstd(y) == pytest.approx(0.05, rel=0.1)
    assert np.nanstd(cal.correct(y[3:], first_row=3) - (x @ w)[3:]) < 0.055
    assert np.std(cal.sample(x, rng=0)[:, 0] - x @ w - offsets) < 0.06


def test_correct_undoes_gains_crosstalk_and_a_soft_limit():
    rng, x, w = parts()
    ideal = x @ w
    y = 80 * np.tanh(ideal @ (np.eye(5) + 0.1 * rng.normal(size=(5, 5))) / 8) + 40 + 0.05 * rng.normal(size=ideal.shape)
    cal = calibrated(y[:3000], ideal=ideal[:3000])
    assert np.std(cal.correct(y[3000:]) - ideal[3000:]) < 0.01
    assert np.std(cal.sample(ideal[3000:], rng=0)[:, 0] - y[3000:]) < 0.1
    assert cal.correct(cal.sample(ideal[:7], 3, rng=0)).shape == (7, 3, 5)
    assert cal.estimates["programming_sd"] is None


def test_sorted_collinear_rows_and_constant_pixels_do_no_harm():
    rng, _, w = parts(inputs=40)
    x = rng.random((2000, 6)) @ rng.random((6, 40))
    x[:, :3] = 0
    x = x[np.argsort(x[:, 5])]
    y = x @ w + 0.05 * rng.normal(size=(2000, 5))
    cal = calibrated(y, inputs=x, weights=w)
    assert cal.estimates["residual_error"].value * np.sqrt(y.var(axis=0).mean()) == pytest.approx(0.05, rel=0.03)
    assert_allclose(cal.products.weights, w, atol=0.01)
    assert cal.estimates["programming_sd"].value < 0.005
    assert codes(cal) == {"constant_inputs"}


def test_lost_frames_are_named_and_do_not_bend_the_map():
    rng, x, w = parts(rows=600)
    y = x @ w + 50 + 0.01 * rng.normal(size=(600, 5))
    y[[374, 375]] = 0
    cal = calibrated(y, inputs=x)
    assert "374, 375" in next(problem.message for problem in cal.problems if problem.code == "outliers")
    assert_allclose(cal.products.weights, w, atol=0.004)


def test_without_weights_only_the_residual_is_known():
    rng, x, w = parts()
    cal = calibrated(x @ w + 0.1 * rng.normal(size=(len(x), 5)), inputs=x)
    assert [cal.estimates[name] for name in ("total_error", "linear_error", "programming_sd")] == [None] * 3
    assert codes(cal) == {"no_weights"}
    with pytest.raises(hn.InputError, match="neither weights nor ideal"):
        cal.correct(x @ w)


def test_a_transposed_square_matrix_and_clipping_are_problems():
    rng, x, w = parts(inputs=6, outputs=6)
    y = x @ w + 0.01 * rng.normal(size=x.shape)
    assert "transpose" in calibrated(y, inputs=x, weights=w.T).problems[0].message
    clipped = calibrated(np.clip(y, -1.5, 1.5), inputs=x, weights=w)
    assert "saturation" in codes(clipped)
    assert np.abs(clipped.sample(x, rng=0)).max() == 1.5


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x, y, w: (y[1:], {"inputs": x}), "inputs has 300 rows, but measured has 299"),
        (lambda x, y, w: (y[1:], {"inputs": x[:-1]}), "rows are mismatched"),
        (lambda x, y, w: (y, {"inputs": x.T}), "transpose"),
        (lambda x, y, w: (y[:12], {"inputs": x[:12]}), "12 rows are too few for 12 inputs"),
        (lambda x, y, w: (y, {"inputs": np.ones_like(x)}), "inputs are constant"),
        (lambda x, y, w: (0 * y, {"inputs": x}), "outputs are constant"),
        (lambda x, y, w: (y * np.nan, {"inputs": x}), "0 rows without NaN"),
        (lambda x, y, w: (y, {"inputs": x, "weights": w[1:]}), r"weights has the shape \(11, 5\)"),
        (lambda x, y, w: (y, {"inputs": x, "weights": w * np.nan}), "weights holds NaN"),
        (lambda x, y, w: (y, {"ideal": y[:, :2]}), "ideal has 2 outputs"),
        (lambda x, y, w: (y, {}), "give inputs"),
    ],
)
def test_bad_data_get_their_cause(change, cause):
    rng, x, w = parts(rows=300)
    measured, known = change(x, x @ w + 0.01 * rng.normal(size=(300, 5)), w)
    with pytest.raises(hn.InputError, match=cause):
        calibrated(measured, **known)


def test_another_tile_size_is_refused():
    rng, x, w = parts(rows=300)
    cal = calibrated(x @ w + 0.01 * rng.normal(size=(300, 5)), inputs=x, weights=w)
    with pytest.raises(hn.InputError, match="tile with 12 inputs"):
        cal.sample(x[:, :7])
    with pytest.raises(hn.InputError, match="tile with 5 outputs"):
        cal.correct(x)


@given(
    rows=st.integers(16, 300),
    inputs=st.integers(1, 6),
    outputs=st.integers(1, 30),
    noise=st.sampled_from([0.0, 1e-3, 1.0]),
    unit=st.sampled_from([1e-12, 1.0, 1e9]),
    dead=st.booleans(),
)
def test_any_small_table_calibrates_alike_in_any_unit(tmp_path_factory, rows, inputs, outputs, noise, unit, dead):
    rng, x, w = parts(rows, inputs, outputs)
    y = x @ w + noise * rng.standard_t(3, (rows, outputs))
    y[:, 1 : 1 + dead] = 3
    plain, cal = (calibrated(scale * y, inputs=x, weights=w) for scale in (1, unit))
    for name in ("total_error", "residual_error"):
        assert cal.estimates[name].value == pytest.approx(plain.estimates[name].value, rel=0.02, abs=1e-6)
    cal.save(path := tmp_path_factory.mktemp("products") / "cal.json")
    assert np.array_equal(hn.load_calibration(path).sample(x, 2, rng=0), cal.sample(x, 2, rng=0))
    assert np.std(cal.correct(unit * y) - x @ w) <= 1.1 * np.std(x @ w)


def test_ageing_follows_a_power_law_far_beyond_the_readings():
    rng = np.random.default_rng(0)
    first, exponents = rng.uniform(2, 25, (4000, 1)), rng.normal(0.06, 0.015, (4000, 1))
    times = np.array([20, 60, 200, 600, 2000, 1e6])
    held = first * (times / 20) ** -exponents + 0.05 * rng.normal(size=(4000, 6))
    fit, change = hn.fit_ageing(held[:, :5], times[:5]), held[:, 5] - held[:, 0]
    assert np.mean(fit.ageing.exponent) == pytest.approx(0.06, rel=0.06)
    assert fit.mean_change(1e6).value == pytest.approx(change.mean(), rel=0.05)
    assert fit.spread(1e6).value == pytest.approx(change.std(), rel=0.05)


def test_real_resistive_cells_age_as_their_first_second_says(data):
    arrays = np.load(data / "products/rram-ageing.npz")
    fit = hn.fit_ageing(arrays["conductance_us"][:, :4], arrays["times_s"][:4])
    assert fit.spread(1e5).value == pytest.approx(3.64, rel=0.1)
    first = np.abs(arrays["conductance_us"][:, 0]) / fit.largest
    first = first[np.isfinite(first)]
    aged = fit.ageing.aged(first, first, 1e5, np.random.default_rng(0))
    assert fit.largest * np.std(aged - first) == pytest.approx(3.64, rel=0.1)
