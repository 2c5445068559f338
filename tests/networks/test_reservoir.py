import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

import hwnoise as hn
from hwnoise.networks import load_reservoir
from hwnoise.networks.models.reservoir import EchoStateNetwork, echo, mackey_glass, recurrence
from hwnoise.networks.models.reservoir.sparse_product import sparse_product

SERIES = mackey_glass(6000)
FOUR = hn.NoiseModel(
    additive_uncorrelated=1e-3,
    additive_correlated=2e-3,
    multiplicative_uncorrelated=3e-3,
    multiplicative_correlated=4e-3,
)


def dense(weights):
    return (weights.toarray() if scipy.sparse.issparse(weights) else weights).astype(float)


def clean_step(esn, state, inputs):
    summed = np.reshape(inputs, (*state.shape[:-1], -1)) @ esn.input_weights + state @ dense(esn.weights) + esn.bias
    return (1 - esn.leak) * state + esn.leak * np.tanh(summed)


def plain_run(esn, inputs):
    states = [esn.state.astype(float)]
    for value in inputs:
        states.append(clean_step(esn, states[-1], value))
    return np.array(states[1:])


def what_was_added(esn, inputs, outputs):
    """The clean states that recirculated outputs lead to, and the noise on them."""
    clean = clean_step(esn, np.vstack([esn.state, outputs[:-1]]), inputs)
    return clean, outputs - clean


@pytest.fixture(scope="module")
def fitted():
    return EchoStateNetwork(rng=0).fit(SERIES[:5000], SERIES[1:5001])


@pytest.fixture
def products(monkeypatch):
    """The number of rows in each matrix product."""
    rows, step = [], recurrence.Recurrence.step

    def counted(self, state, *arguments):
        rows.append(state.shape[0] * state.shape[1])
        return step(self, state, *arguments)

    monkeypatch.setattr(recurrence.Recurrence, "step", counted)
    return rows


@pytest.mark.parametrize(("delay", "interval"), [(17.0, 1.0), (12.34, 0.37)])
def test_mackey_glass_matches_the_method_of_steps(delay, interval):
    times, pieces, start = 5 + interval * np.arange(300), [lambda time: [1.2]], [1.2]
    while (len(pieces) - 1) * delay <= times[-1]:

        def slope(time, value, before=pieces[-1]):
            return 0.2 * before(time)[0] / (1 + before(time)[0] ** 10) - 0.1 * value

        solved = solve_ivp(slope, (0, delay), start, "DOP853", dense_output=True, rtol=1e-12, atol=1e-12)
        pieces, start = [*pieces, solved.sol], solved.y[:, -1]
    expected = [pieces[1 + int(time // delay)](time % delay)[0] for time in times]
    assert_allclose(mackey_glass(300, interval=interval, discard=5, delay=delay), expected, atol=1e-7)


@pytest.mark.parametrize(("neurons", "density"), [(50, 1), (400, 1), (400, 0.3), (600, 0.01), (600, 0.003)])
@pytest.mark.parametrize("seed", range(2))
def test_weights_have_their_radius_and_density(neurons, density, seed):
    weights = dense(EchoStateNetwork(neurons, density=density, spectral_radius=0.9, rng=seed).weights)
    assert np.abs(np.linalg.eigvals(weights)).max() == pytest.approx(0.9, rel=1e-4)
    assert np.mean(weights != 0) == pytest.approx(density)


def test_a_ring_of_ones_own_is_scaled_or_kept():
    ring = 3 * np.roll(np.eye(250), 1, axis=1)
    assert_allclose(dense(EchoStateNetwork(weights=ring, spectral_radius=0.5).weights), ring / 6, rtol=1e-4)
    assert_array_equal(
        dense(EchoStateNetwork(weights=scipy.sparse.coo_array(ring), spectral_radius=None).weights), ring
    )


@given(
    steps=st.integers(1, 1500),
    inputs=st.integers(1, 3),
    density=st.sampled_from([1, 0.08]),
    leak=st.sampled_from([1, 0.3, 0.05]),
)
def test_run_is_the_plain_recurrence(steps, inputs, density, leak):
    esn = EchoStateNetwork(30, inputs=inputs, density=density, leak=leak, bias=0.1, spectral_radius=0.8, rng=steps)
    series = SERIES[: steps * inputs].reshape(steps, inputs)
    assert_allclose(esn.run(series), plain_run(esn, series), atol=1e-5)


def test_run_matches_reservoirpy():
    nodes = pytest.importorskip("reservoirpy.nodes")
    esn = EchoStateNetwork(100, leak=0.6, rng=0)
    peer = nodes.Reservoir(W=dense(esn.weights).T, Win=esn.input_weights.T, bias=0.0, lr=0.6)
    assert_allclose(esn.run(SERIES), peer.run(SERIES[:, None]), atol=1e-5)


def test_a_reservoir_that_forgets_takes_few_products(products):
    outputs = EchoStateNetwork(200, input_weights=1, rng=0).run(SERIES, [FOUR, FOUR, None], rng=0)
    assert outputs.shape == (3, 6000, 200)
    assert len(products) < 300
    assert set(products) == {3 * 30}


@pytest.mark.parametrize("options", [{}, {"spectral_radius": 4, "input_weights": 0.1}], ids=["forgets", "chaotic"])
def test_every_step_follows_from_the_one_before_with_the_same_noise(options, products):
    """A shared offset can be told from the state at each step, so a seam between lanes would show."""
    esn, noise = EchoStateNetwork(100, rng=0, **options), hn.NoiseModel(additive_correlated=1e-5)
    _, added = what_was_added(esn, SERIES[:1999], esn.run(SERIES[:1999], noise, rng=1))
    assert np.ptp(added, axis=1).max() < 2e-5
    assert (products[-1] == 1) == bool(options)
    other = EchoStateNetwork(100, recirculate=False, rng=1)
    assert_allclose(added, other.run(SERIES[:1999], noise, rng=1) - other.run(SERIES[:1999]), atol=2e-5)


def whitened_covariance(noise, signals, added):
    whitened = [
        np.linalg.solve(np.linalg.cholesky(noise.covariance(x)), e) for x, e in zip(signals, added, strict=True)
    ]
    return np.cov(np.transpose(whitened))


def test_recirculating_noise_has_the_models_covariance():
    esn = EchoStateNetwork(6, rng=0)
    clean, added = what_was_added(esn, SERIES, esn.run(SERIES, FOUR, rng=0))
    assert_allclose(whitened_covariance(FOUR, clean, added), np.eye(6), atol=0.07)
    assert abs(np.corrcoef(added[1:, 0], added[:-1, 0])[0, 1]) < 0.05


@pytest.mark.parametrize("memory", [None, 3.0], ids=["white", "drifting"])
def test_calibration_is_placed_on_its_span_and_tiles_and_keeps_its_drift(memory):
    drift = {"additive_correlated": hn.Drift(wanders=[hn.Wander(fraction=1, memory_readings=memory)])} if memory else {}
    noise = hn.NoiseModel(additive_correlated=50.0, channels=4, span=(0, 4000), dark_offset=100, drift=drift)
    esn = EchoStateNetwork(8, rng=0)
    calibration = hn.Calibration(noise=noise, estimates={}, term_covariance=np.zeros((5, 5)))
    _, added = what_was_added(esn, SERIES[:4000], esn.run(SERIES[:4000], calibration, rng=0))
    assert added.std() == pytest.approx(10 / 2000, rel=0.05)
    assert_allclose(added[:, 0], added[:, 3], atol=1e-5)
    next_reading = np.exp(-1 / memory) if memory else 0
    assert np.corrcoef(added[:, 0], added[:, 4])[0, 1] == pytest.approx(next_reading, abs=0.06)
    assert np.corrcoef(added[1:, 0], added[:-1, 0])[0, 1] == pytest.approx(next_reading**2, abs=0.06)


def test_settings_draw_apart_and_do_not_change_each_other():
    esn = EchoStateNetwork(40, density=0.09, rng=0)
    together = esn.run(SERIES, [FOUR, FOUR, None], rng=3)
    assert_allclose(together[0], esn.run(SERIES, FOUR, rng=3), atol=1e-5)
    assert_allclose(together[2], esn.run(SERIES), atol=1e-5)
    assert abs(together[0] - together[1]).mean() > 0.01


@pytest.mark.parametrize("block_steps", [70, 1100, 10_000])
def test_fit_is_ridge_regression_whatever_the_block(block_steps, monkeypatch):
    monkeypatch.setattr(echo, "_BLOCK_VALUES", 20 * block_steps)
    esn, targets = EchoStateNetwork(20, rng=0), np.column_stack([SERIES[1:3001], SERIES[5:3005]])
    fitted, states = esn.fit(SERIES[:3000], targets, ridge=0.01), plain_run(esn, SERIES[:3050])
    design = np.block([[states[100:3000], np.ones((2900, 1))], [0.1 * np.eye(20), np.zeros((20, 1))]])
    solution = np.linalg.lstsq(design, np.vstack([targets[100:], np.zeros((20, 2))]))[0]
    for repeats in (1, 2):
        outputs = fitted.open_loop(SERIES[3000:3050], repeats=repeats).outputs
        assert_allclose(outputs[-1], states[3000:] @ solution[:-1] + solution[-1], atol=1e-4)
    assert esn.readout is None


def test_closed_loop_feeds_its_outputs_back(fitted):
    forecast = fitted.closed_loop(SERIES[5000:5010], 50)
    replayed = fitted.open_loop(np.append(SERIES[5000:5010], forecast.outputs[0, :-1]))
    assert_allclose(replayed.outputs[:, 9:], forecast.outputs, atol=2e-4)
    assert forecast.score(SERIES[5010:5060]).median < 0.02


def test_training_with_noise_helps_and_a_lost_loop_says_so(fitted):
    noise, truth = hn.NoiseModel(additive_uncorrelated=1e-5), SERIES[5001:5101]
    hardened = EchoStateNetwork(rng=0).fit(SERIES[:5000], SERIES[1:5001], noise, rng=0)
    clean, noisy = (
        esn.open_loop(SERIES[5000:5100], noise, repeats=9, rng=1).score(truth) for esn in (fitted, hardened)
    )
    assert noisy.median < np.median(clean.rmse) / 10
    assert np.unique(noisy.rmse).size == 9
    forecast = fitted.closed_loop(SERIES[5000], 100, noise, repeats=9, rng=1)
    score = forecast.score(truth)
    assert (score.median, str(score)) == (None, "lost in 9 of 9 repeats")
    assert np.isfinite(score.rmse).all()
    assert "9 lost" in repr(forecast)
    assert not fitted.closed_loop(SERIES[5000], 100).score(truth).lost.any()


def test_each_repeat_has_a_drift_of_its_own(fitted):
    """An offset that stays put moves every repeat by the same pattern, times a factor of its own."""
    drift = hn.Drift(wanders=[hn.Wander(fraction=1, memory_readings=1e12)])
    noise = hn.NoiseModel(additive_correlated=1e-7, drift={"additive_correlated": drift})
    outputs = fitted.open_loop(SERIES[5000:5040], noise, repeats=20, rng=0).outputs[..., 0]
    sizes = np.linalg.svd(outputs - outputs.mean(axis=0), compute_uv=False)
    assert sizes[0] > max(10 * sizes[1], 1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda esn: esn.run(np.ones((5, 2))), r"shape \(step, 1\), not \(5, 2\)"),
        (lambda esn: esn.run([1, np.nan]), "NaN"),
        (lambda esn: esn.run([1], []), "empty"),
        (lambda esn: esn.run([1], 0.1), "NoiseModel"),
        (lambda esn: esn.fit(SERIES[:50], SERIES[:50]), "washout"),
        (lambda esn: esn.fit(SERIES, SERIES[1:]), "5999 targets"),
        (lambda esn: esn.fit(SERIES, SERIES, ridge=-1), "negative"),
        (lambda esn: esn.open_loop([1]), "no readout"),
        (lambda esn: esn.fit(SERIES, SERIES).open_loop([1]).score([1, 2]), "2 targets"),
        (lambda esn: esn.fit(SERIES, np.ones((6000, 2))).closed_loop(1, 5), "as many outputs"),
        (lambda _: EchoStateNetwork(5, density=0), "density"),
        (lambda _: EchoStateNetwork(10**6), "limit"),
        (lambda _: EchoStateNetwork(5, input_weights=[1, 2]), "input_weights"),
        (lambda _: EchoStateNetwork(weights=np.ones((2, 3))), "square"),
        (lambda _: EchoStateNetwork(3, weights=np.ones((2, 2))), "do not fit"),
        (lambda _: EchoStateNetwork(weights=np.eye(300, k=1)), "no loop"),
        (
            lambda _: EchoStateNetwork(5, leak=0.1, rng=0).run(SERIES, hn.NoiseModel(multiplicative_correlated=99)),
            "overflows",
        ),
        (lambda _: mackey_glass(10, interval=1e12), "limit"),
        (lambda _: mackey_glass(10, delay=-1), "delay"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(hn.InputError, match=message):
        call(EchoStateNetwork(5, rng=0))


@pytest.mark.parametrize("density", [1.0, 0.05])
def test_a_saved_reservoir_forecasts_the_same(density, tmp_path):
    u, noise, path = mackey_glass(321), hn.NoiseModel(additive_uncorrelated=1e-6), tmp_path / "esn.npz"
    fresh = hn.EchoStateNetwork(60, density=density, leak=0.7, bias=0.1, recirculate=False, rng=0)
    fresh.save(path)
    fitted = load_reservoir(path).fit(u[:300], u[1:301])
    fitted.save(path)
    expected, found = (
        esn.open_loop(u[300:], noise, rng=1) for esn in (fresh.fit(u[:300], u[1:301]), load_reservoir(path))
    )
    assert np.array_equal(found.outputs, expected.outputs)
    assert found.spread == expected.spread


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"format": "other"}, "not an echo state network"),
        ({"format_version": 99}, "format version 99"),
        ({"state": np.zeros(3)}, "damaged"),
        ({"leak": 7.0}, "damaged.*leak"),
        ({"readout.w": np.zeros((60, 1))}, "'readout.b' is missing"),
    ],
)
def test_a_damaged_reservoir_file_names_the_cause(damage, message, tmp_path):
    hn.EchoStateNetwork(60, density=0.05, rng=0).save(tmp_path / "esn.npz")
    with np.load(tmp_path / "esn.npz") as file:
        np.savez(tmp_path / "damaged.npz", **{**file, **damage})
    with pytest.raises(hn.FileError, match=message):
        load_reservoir(tmp_path / "damaged.npz")


@given(st.integers(1, 40), st.integers(1, 30), st.integers(1, 5), st.sampled_from([0.0, 0.1, 1.0]))
def test_sparse_product_matches_scipy(rows, neurons, further, density):
    rng = np.random.default_rng(0)
    matrix = scipy.sparse.random(neurons + further, neurons, density, "csc", np.float32, random_state=rng)
    fed = rng.standard_normal((rows, neurons + further), np.float32)
    columns = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data
    found = sparse_product(fed[:, :neurons].copy(), fed[:, neurons:].copy(), *columns)
    assert_allclose(found, fed @ matrix, atol=1e-5)
