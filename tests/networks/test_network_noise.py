"""`predict` and `simulate` against the papers' formula in plain numpy, closed forms and the emulator."""

import itertools
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import hwnoise as hn
from hwnoise.networks import AnalogStep, weight_statistics
from hwnoise.networks.prediction.maxima import pooled_moments

FOUR = ["additive_uncorrelated", "additive_correlated", "multiplicative_uncorrelated", "multiplicative_correlated"]
each_noise = pytest.mark.parametrize("terms", [[term] for term in FOUR] + [FOUR], ids=[*FOUR, "all"])


def model(terms, intensity, **more):
    return hn.NoiseModel(**dict.fromkeys(terms, intensity), **more)


def dense(rng, inputs, outputs):
    return hn.Dense(rng.normal(0.1, 2, (inputs, outputs)) / np.sqrt(inputs), rng.normal(0, 0.3, outputs))


def build(name):
    """A network and its inputs. The images have a flat background, which ties their pools."""
    rng = np.random.default_rng(0)
    first = [dense(rng, 6, 20), hn.Sigmoid(), hn.Analog()]
    conv = [hn.Conv2d(rng.normal(0, 0.5, (2, 1, 3, 3)), rng.normal(0, 0.2, 2)), hn.Analog()]
    layers = {
        "readout": [*first, dense(rng, 20, 4)],
        "linear twice": [*first, dense(rng, 20, 8), hn.Analog(), dense(rng, 8, 4)],
        "twice": [*first, dense(rng, 20, 12), hn.Sigmoid(), hn.Analog(), dense(rng, 12, 4)],
        "deep": [*first, dense(rng, 20, 12), hn.ReLU(), dense(rng, 12, 4)],
        "tanh after": [first[0], hn.Analog(), hn.Tanh(), dense(rng, 20, 4)],
        "relu after": [first[0], hn.Analog(), hn.ReLU(), dense(rng, 20, 4)],
        "last": [dense(rng, 6, 4), hn.Analog()],
        "cnn": [*conv, hn.Flatten(), dense(rng, 72, 4)],
        "cnn mean": [*conv, hn.MeanPool(2), hn.Flatten(), dense(rng, 18, 4)],
        "cnn max": [*conv, hn.MaxPool(2), hn.Flatten(), dense(rng, 18, 4)],
        "cnn relu max": [*conv, hn.ReLU(), hn.MaxPool(2), hn.Flatten(), dense(rng, 18, 4)],
        "cnn twice": [*conv, hn.Conv2d(rng.normal(size=(1, 2, 3, 3))), hn.MaxPool(2), hn.Flatten()],
    }[name]
    if not name.startswith("cnn"):
        return hn.Network(layers), rng.normal(size=(6, 6))
    images = rng.random((3, 1, 8, 8))
    images[:, :, :5] = 0
    return hn.Network(layers), images


def brute_force(net, x, noise, repeats):
    """Outputs (sample, repeat, output) from the papers' formula, with four draws for each neuron."""
    rng = np.random.default_rng(1)
    own_offset, offset, own_gain, gain = (np.sqrt(2 * getattr(noise, term)) for term in FOUR)
    batch = np.repeat(x, repeats, axis=0)
    for layer in net.layers:
        batch = layer.forward(batch)
        if isinstance(layer, hn.Analog):
            shared = (len(batch),) + (1,) * (batch.ndim - 1)
            batch = batch * rng.normal(1, gain, shared) * rng.normal(1, own_gain, batch.shape)
            batch = batch + rng.normal(0, offset, shared) + rng.normal(0, own_offset, batch.shape)
    return batch.reshape(len(x), repeats, -1)


def assert_agrees(result, shots, *, own_repeats=np.inf, allowance=0.0):
    """Within five standard errors of the shots' statistics, plus a relative allowance."""
    error = np.sqrt(1 / shots.shape[1] + 1 / own_repeats)
    squares = (shots - shots.mean(axis=1, keepdims=True)) ** 2
    variance = squares.mean(axis=1)
    assert np.all(np.abs(result.mean - shots.mean(axis=1)) <= (5 * error + allowance) * np.sqrt(variance) + 1e-9)
    assert np.all(np.abs(result.variance - variance) <= 5 * error * squares.std(axis=1) + allowance * variance + 1e-12)
    labels = shots.mean(axis=1).argmax(axis=1)
    expected = np.mean(shots.argmax(axis=2) == labels[:, None])
    assert result.accuracy(labels).value == pytest.approx(expected, abs=0.003 + 2 * error / np.sqrt(len(shots)))


NETWORKS = ["readout", "linear twice", "twice", "deep", "tanh after", "relu after", "last"]
NETWORKS += ["cnn", "cnn mean", "cnn max", "cnn relu max", "cnn twice"]


@pytest.mark.parametrize("intensity", [0.001, 0.3])
@pytest.mark.parametrize("name", NETWORKS)
def test_both_match_the_papers_formula(name, intensity):
    (net, x), noise = build(name), model(FOUR, intensity)
    shots = brute_force(net, x, noise, 20_000)
    assert_agrees(hn.simulate(net, x, noise, 20_000, rng=0), shots, own_repeats=20_000)
    predicted = hn.predict(net, x, noise)
    assert_agrees(predicted, shots, allowance=0.0 if predicted.exact else 0.03)
    assert predicted.exact == (name in ("readout", "linear twice", "last", "cnn", "cnn mean"))
    if name == "cnn max" or (intensity < 0.01 and name in ("twice", "tanh after", "relu after")):
        assert predicted.method == "moments"


@each_noise
@pytest.mark.parametrize("name", ["readout", "cnn", "cnn mean"])
def test_a_linear_readout_follows_equation_6(name, terms):
    (net, x), noise = build(name), model(terms, 0.1)
    hidden = hn.Network(net.layers[: min(net.analog)])(x).reshape(len(x), -1)
    w, bias = net.layers[-1].w, net.layers[-1].b
    if name == "cnn mean":
        w = w.reshape(2, 3, 3, 4).repeat(2, axis=1).repeat(2, axis=2).reshape(72, 4) / 4
    own_offset, offset, own_gain, gain = (2 * getattr(noise, term) for term in FOUR)
    expected = offset * w.sum(axis=0) ** 2 + own_offset * (w**2).sum(axis=0) + gain * (net(x) - bias) ** 2
    expected += own_gain * (1 + gain) * hidden**2 @ w**2
    predicted = hn.predict(net, x, noise)
    assert predicted.exact
    assert_allclose(predicted.mean, net(x), rtol=1e-12)
    assert_allclose(predicted.variance, expected, rtol=1e-11)
    simulated = hn.simulate(net, x, noise, 50_000, rng=0)
    assert_allclose(simulated.variance, expected, rtol=0.04)
    labels = net(x).argmax(axis=1)
    assert predicted.accuracy(labels).value == pytest.approx(simulated.accuracy(labels).value, abs=0.005)


def test_weight_statistics_give_equation_6_and_the_tables():
    net, x = build("readout")
    found, noise = weight_statistics(net), model(["additive_uncorrelated", *FOUR[1::2]], 0.01)
    assert_allclose(found.variance(noise, net(x)), hn.predict(net, x, noise).variance)
    level = hn.Network([hn.Analog(), net.layers[-1]])
    flat, noise = np.full((1, 20), 0.5), model(FOUR, 0.01)
    estimate = found.variance(noise, level(flat), mean_square_activation=0.25)
    assert_allclose(estimate, hn.predict(level, flat, noise).variance)
    table = weight_statistics(hn.Network([hn.Dense([[1.0, 2.0], [3.0, -2.0]])])).table()
    assert_allclose(table, [[2, 5, 16, 10], [0, 4, 0, 8], [1, 4.5, 8, 9]])
    with pytest.raises(hn.InputError, match="mean_square_activation"):
        found.variance(noise, net(x))
    with pytest.raises(hn.InputError, match="use predict"):
        found.variance(hn.NoiseModel(span=(0, 4000)), net(x))


@each_noise
@pytest.mark.parametrize("intensity", [0.001, 0.1])
def test_max_pooling_under_each_noise(terms, intensity):
    (net, x), noise = build("cnn max"), model(terms, intensity)
    shots = brute_force(net, x[:1], noise, 60_000)
    assert_agrees(hn.predict(net, x[:1], noise), shots, allowance=0.003)
    assert_agrees(hn.simulate(net, x[:1], noise, 60_000, rng=0), shots, own_repeats=60_000)


@given(st.lists(st.tuples(st.floats(-2, 2), st.sampled_from([0.003, 0.1, 0.4, 0.55, 1.0])), min_size=2, max_size=4))
def test_the_moments_of_a_maximum_match_a_fine_grid(neurons):
    mean, deviation = np.array(neurons).T
    t = np.unique(mean[:, None] + deviation[:, None] * np.linspace(-8, 8, 4001))
    above = 1 - stats.norm.cdf(t[:, None], mean, deviation).prod(axis=1)
    first = integrate.trapezoid(above, t)
    variance = integrate.trapezoid(2 * (t - t[0]) * above, t) - first**2
    found = pooled_moments(mean[None], deviation[None] ** 2, np.arange(len(mean), dtype=np.uint32)[:, None])
    assert found[0].item() == pytest.approx(t[0] + first, abs=1e-4)
    assert found[1].item() == pytest.approx(variance, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("size", [1, 2, 3, 8])
def test_the_maximum_of_equal_neurons_has_the_right_distribution(size):
    net = hn.Network([hn.Analog(), hn.MaxPool(size)])
    result = hn.simulate(net, np.ones((100, 1, size, size)), hn.NoiseModel(additive_uncorrelated=0.5), 20_000, rng=0)
    t = np.linspace(-8, 8, 4001)
    density = stats.norm.pdf(t) * stats.norm.cdf(t) ** (size**2 - 1)
    mean = np.average(t, weights=density)
    assert result.mean.mean() == pytest.approx(1 + mean, abs=0.002)
    assert result.variance.mean() == pytest.approx(np.average((t - mean) ** 2, weights=density), rel=0.004)


def test_accuracy_is_that_of_one_shot_and_its_interval_covers():
    net, x = hn.Network([hn.Analog(), hn.Dense(np.eye(2))]), np.tile([1.0, 0.0], (20, 1))
    noise, labels, truth = hn.NoiseModel(additive_uncorrelated=0.25), np.zeros(20), stats.norm.cdf(1)
    assert hn.predict(net, x, noise).accuracy(labels).value == pytest.approx(truth, abs=0.002)
    for repeats in (1, 10):
        estimates = [hn.simulate(net, x, noise, repeats, rng=seed).accuracy(labels) for seed in range(200)]
        assert np.mean([estimate.low <= truth <= estimate.high for estimate in estimates]) > 0.9


def test_a_poor_approximation_gives_way_to_sampling():
    net = hn.Network([hn.Analog(), hn.Dense([[1.0]]), hn.ReLU(), hn.Dense([[1.0]], [-1.5]), hn.ReLU()])
    x, noise = np.zeros((1, 1)), hn.NoiseModel(additive_uncorrelated=0.5)
    truth = integrate.quad(lambda z: (z - 1.5) * stats.norm.pdf(z), 1.5, 10)[0]
    assert hn.predict(net, x, noise, fallback=False).mean.item() < truth / 2
    predicted = hn.predict(net, x, noise)
    assert (predicted.method, predicted.exact) == ("sampled", False)
    assert predicted.mean.item() == pytest.approx(truth, rel=0.02)
    with pytest.raises(hn.InputError, match=r"layer 3, MaxPool.*correlated"):
        hn.predict(*build("cnn twice"), noise, fallback=False)


# Devices: span, tiles and the rest of the model.

CHANNELS = 8
RAMP = np.linspace(0.5, 1.5, CHANNELS)
COUNTS = {
    "additive_uncorrelated": 40.0,
    "additive_correlated": 30.0,
    "multiplicative_uncorrelated": 2e-4,
    "multiplicative_correlated": 4e-4,
    "shot": 0.3,
    "gain": 1000.0,
    "dark_offset": 100 * RAMP,
}
STRUCTURE = [
    hn.Mode(intensity=50, loadings=RAMP - 1),
    hn.Groups(labels=[0, 0, 1, 1, 1, -1, 2, 2], intensities=[1e-3, 2e-3, 5e-4], follows_signal=True),
    hn.Neighbours(intensity=60, grid=(CHANNELS,), kernel=[1, 2, 1]),
]
DEVICES = {
    "plain": {},
    "profiles": {"additive_profile": RAMP**4, "multiplicative_profile": RAMP[::-1] ** 4, "shot_profile": RAMP**3},
    "structure": {"structure": STRUCTURE},
    "inverting": {"gain": -1000.0},
    "drive noise": {
        "drive_noise": 3e-4,
        "response": "saturating",
        "crosstalk": np.diag(RAMP**0.1) + 0.1 * np.eye(8, k=1),
    },
    "out of reach": {"crosstalk": 0.15, "span": (0, 1150)},
    "dead channel": {"gain": 1000.0 * (np.arange(CHANNELS) != 2)},
    "turning points": {"drive_noise": 2e-3, "response": "mach_zehnder"},
    "clipping": {"clip": (150, 900), "additive_uncorrelated": 2000.0},
    "coarse converter": {"clip": (-200, 1500), "adc_bits": 4},
    "fine converter": {"clip": (-200, 1500), "adc_bits": 6},
}


def through_emulator(net, x, device, repeats):
    """Drives a device tile by tile, as a person would by hand."""
    noise, batch = device.noise, np.repeat(x, repeats, axis=0)
    near, far = sorted(noise.span, key=abs)
    for index, layer in enumerate(net.layers):
        batch = layer.forward(batch)
        if isinstance(layer, hn.Analog):
            clean = hn.Network(net.layers[:index])(x)
            low, high = min(clean.min(), 0), clean.max()
            rows = np.clip((batch.reshape(len(batch), -1) - low) / (high - low), 0, 1)
            tiles = np.pad(rows, ((0, 0), (0, -rows.shape[1] % CHANNELS))).reshape(-1, CHANNELS)
            signals = device.measure(noise.drive_for(near + tiles * (far - near)))[:, 0] - noise.dark_offset
            read = (signals.reshape(len(rows), -1)[:, : rows.shape[1]] - near) / (far - near)
            batch = (low + read * (high - low)).reshape(batch.shape)
    return batch.reshape(len(x), repeats, -1)


@pytest.mark.parametrize(
    ("name", "physics"),
    [
        *itertools.product(["readout", "twice"], DEVICES),
        *itertools.product(["cnn max", "tanh after"], ["plain", "profiles", "structure", "clipping"]),
    ],
)
def test_both_match_a_device_driven_by_hand(name, physics):
    (net, x), fields = build(name), COUNTS | DEVICES[physics]
    if physics == "drive noise":
        fields["span"] = (150, 850)  # what every channel reaches whatever its neighbour does
    device = hn.Emulator(CHANNELS, hn.NoiseModel(**fields), rng=0)
    net = hn.place(net, x, device.noise, ranges="min_max")
    shots = through_emulator(net, x, device, 8000)
    simulated, predicted = hn.simulate(net, x, device.noise, 8000, rng=0), hn.predict(net, x, device.noise)
    assert_agrees(simulated, shots, own_repeats=8000)
    assert_agrees(predicted, shots, allowance=0.0 if predicted.exact else 0.03)
    linear = ("plain", "profiles", "structure", "inverting", "out of reach", "dead channel")
    assert predicted.exact == (name == "readout" and physics in linear)
    assert predicted.clipped == pytest.approx(simulated.clipped, abs=0.002)
    assert simulated.clipped > 0 or physics not in ("clipping", "out of reach", "dead channel")


@pytest.mark.parametrize("physics", ["plain", "profiles", "structure", "drive noise"])
def test_a_tile_has_the_models_covariance_and_tiles_are_independent(physics):
    noise = hn.NoiseModel(**COUNTS | DEVICES[physics], span=(150, 850))
    rng = np.random.default_rng(0)
    w, x = rng.normal(size=(2 * CHANNELS, 3)), rng.uniform(-1, 1, (1, 2 * CHANNELS))
    net = hn.Network([hn.Analog(range=(-1, 1)), hn.Dense(w)])
    tiles = zip(np.split(w / 350, 2), np.split(500 + 350 * x[0], 2), strict=True)
    expected = sum(np.diag(part.T @ noise.covariance(signal) @ part) for part, signal in tiles)
    assert_allclose(hn.predict(net, x, noise, fallback=False).variance[0], expected, rtol=1e-10)


@pytest.mark.parametrize("memory", [2, 30])
@pytest.mark.parametrize("name", ["readout", "cnn max"])
def test_drift_joins_the_tiles_of_one_sample(name, memory):
    slow = hn.Drift(wanders=[hn.Wander(fraction=0.9, memory_readings=memory)])
    parts = [part.replace(drift=slow) for part in STRUCTURE]
    (net, x), drifting = build(name), hn.NoiseModel(**COUNTS, structure=parts, drift=dict.fromkeys(FOUR, slow))
    net = hn.Network([*net.layers[:-1], hn.Dense(np.abs(net.layers[-1].w))])
    device = hn.Emulator(CHANNELS, drifting, rng=0)
    net = hn.place(net, x[:1], device.noise, ranges="min_max")
    measured = through_emulator(net, x[:1], device, 40_000).var(axis=1)
    assert_allclose(hn.simulate(net, x[:1], device.noise, 20_000, rng=0).variance, measured, rtol=0.1)
    predicted = hn.predict(net, x[:1], device.noise)
    assert_allclose(predicted.variance, measured, rtol=0.1)
    assert not predicted.exact
    white = device.noise.replace(drift={}, structure=STRUCTURE)
    assert np.mean(hn.simulate(net, x[:1], white, 2000, rng=0).variance / measured) < 0.8


def test_within_one_tile_drift_counts_as_its_total_variance():
    net, x = build("readout")
    white = model(FOUR, 0.01)
    slow = white.replace(
        drift={"additive_correlated": hn.Drift(wanders=[hn.Wander(fraction=0.9, memory_readings=1e6)])}
    )
    assert_array_equal(hn.simulate(net, x, slow, rng=0).variance, hn.simulate(net, x, white, rng=0).variance)


def test_a_placed_network_keeps_its_range_and_reports_clipping():
    net, noise = hn.Network([hn.Analog(), hn.Dense(np.eye(2))]), hn.NoiseModel(additive_uncorrelated=50, span=(0, 1000))
    placed = hn.place(net, [[0.5, 2.0]], noise)
    assert (placed.layers[0].range, net.layers[0].range) == ((0, 2), None)
    assert hn.place(net, [[-1, 2.0]], noise).layers[0].range == (-1, 2)
    for result in (hn.predict(placed, [[1.0, 3.0]], noise), hn.simulate(placed, [[1.0, 3.0]], noise, 20_000, rng=0)):
        assert_allclose(result.mean, [[1, 2]], atol=1e-3)
        assert_allclose(result.variance, 100 / 500**2, rtol=0.04)
        assert result.clipped == 0.5
        assert "50% of analog values clipped" in repr(result)


def test_an_unplaced_network_is_placed_once_on_all_samples():
    x = np.ones((3000, 200))
    x[-1] = 10
    net, noise = (
        hn.Network([hn.Analog(), hn.Dense(np.eye(200, 2))]),
        hn.NoiseModel(additive_uncorrelated=0.5e-12, span=(0, 1)),
    )
    assert_allclose(hn.predict(net, x, noise).variance, 100e-12)


@pytest.mark.parametrize("physics", ["profiles", "structure", "clipping"])
def test_slopes_are_the_derivative_at_fixed_draws(physics):
    noise = hn.NoiseModel(**COUNTS | DEVICES[physics]).on_device(CHANNELS)
    step, x = (
        AnalogStep(hn.Analog(range=(-1, 1)), 20, noise, rng=0),
        np.random.default_rng(0).uniform(-1.2, 1.2, (9, 20)),
    )
    change = (step.forward(x + 1e-7, 5).outputs - step.forward(x - 1e-7, 5).outputs) / 2e-7
    assert_allclose(step.forward(x, 5, slopes=True).slopes, change, atol=1e-4)
    assert_array_equal(step.forward(x[4:], 9).outputs, step.forward(x, 5).outputs[4:])


# Uncertainty.

PAIR, PAIR_X = hn.Network([hn.Analog(), hn.Dense(np.eye(2))]), np.tile([1.0, 0.0], (50, 1))
both = pytest.mark.parametrize(
    "function", [hn.predict, lambda *job: hn.simulate(*job, 10_000, rng=0)], ids=["predict", "simulate"]
)


@both
def test_intervals_include_the_calibrations_uncertainty(function):
    noise, covariance = hn.NoiseModel(additive_uncorrelated=0.25), np.diag([(0.05 / 1.96) ** 2, 0, 0, 0, 0])
    result = function(PAIR, PAIR_X, hn.Calibration(noise=noise, estimates={}, term_covariance=covariance))
    accuracy = result.accuracy(np.zeros(50))
    expected = stats.norm.cdf(1 / np.sqrt([1.2, 1.0, 0.8]))
    assert_allclose([accuracy.low, accuracy.value, accuracy.high], expected, atol=0.003)
    assert_allclose(np.mean(result.variance_bounds(), axis=(1, 2)), [0.4, 0.6], rtol=0.01)


@both
def test_an_unknown_split_gives_bounds(function):
    net = hn.Network([hn.Analog(), hn.Dense([[1.0, 1.0], [-1.0, 1.0]])])
    result = function(net, PAIR_X[:, ::-1], hn.NoiseModel(additive_uncorrelated=0.5, split_known=False))
    assert not result.exact
    assert_allclose(np.mean(result.variance_bounds(), axis=1), [[0, 2], [2, 4]], atol=0.05)
    result = function(PAIR, PAIR_X, hn.NoiseModel(additive_uncorrelated=0.25, split_known=False))
    accuracy = result.accuracy(np.zeros(50))
    assert_allclose([accuracy.low, accuracy.high], [stats.norm.cdf(1), 1], atol=0.004)


def test_intervals_through_max_pooling_widen_with_the_calibration():
    (net, x), noise = build("cnn max"), model(FOUR, 0.05)
    cal = hn.Calibration(noise=noise, estimates={}, term_covariance=np.diag([(0.02 / 1.96) ** 2, 0, 0, 0, 0]))
    labels = net(x).argmax(axis=1)
    ends = [hn.predict(net, x, noise.replace(additive_uncorrelated=d)).accuracy(labels).value for d in (0.07, 0.03)]
    for result in (hn.predict(net, x, cal), hn.simulate(net, x, cal, 100_000, rng=0)):
        accuracy = result.accuracy(labels)
        assert_allclose([accuracy.low, accuracy.high], ends, atol=0.006)


# Running it.


@pytest.mark.parametrize("name", ["readout", "twice", "cnn max"])
def test_a_seed_gives_the_same_numbers_on_any_threads(name, monkeypatch):
    (net, x), noise = build(name), model(FOUR, 0.01)
    x = np.repeat(x, 100, axis=0)

    def variance(seed=0):
        return hn.simulate(net, x, noise, 300, rng=seed).variance

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(variance, [0, 0, 1]))
    for threads in (1, 3):
        monkeypatch.setattr("hwnoise.core.threads.thread_count", lambda threads=threads: threads)
        assert_array_equal(variance(), together[0])
    assert_array_equal(together[0], together[1])
    assert len(np.unique([together[0], together[2]])) == 2 * together[0].size


@pytest.mark.parametrize("name", ["readout", "twice", "cnn max"])
def test_memory_does_not_grow_with_the_repeats(name):
    (net, x), noise, peaks = build(name), model(FOUR, 0.01), []
    for repeats in (100, 50_000, 500_000):
        tracemalloc.start()
        hn.simulate(net, x[:1], noise, repeats, rng=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize("name", NETWORKS)
def test_no_noise_and_faint_noise_are_not_lost_in_rounding(name):
    net, x = build(name)
    for function in (hn.predict, hn.simulate):
        silent = function(net, x, hn.NoiseModel())
        assert_allclose(silent.mean, net(x), atol=1e-12)
        assert_allclose(silent.variance, 0, atol=1e-24)
        assert silent.accuracy(net(x).argmax(axis=1)).value == 1
    faint, weak = (hn.simulate(net, x, model(FOUR, d), 4000, rng=0).variance / d for d in (1e-18, 1e-10))
    assert_allclose(faint, weak, rtol=0.01)


def test_the_variance_has_ddof_1():
    result = hn.simulate(PAIR, np.zeros((20_000, 2)), hn.NoiseModel(additive_uncorrelated=0.5), 2, rng=0)
    assert result.variance.mean() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hn.predict(hn.Network([hn.Tanh()]), PAIR_X, hn.NoiseModel()), "no Analog"),
        (lambda: hn.predict([hn.Analog()], PAIR_X, hn.NoiseModel()), "must be a Network"),
        (lambda: hn.predict(PAIR, PAIR_X, 0.1), "NoiseModel or a Calibration"),
        (lambda: hn.predict(PAIR, [[1, np.nan]], hn.NoiseModel()), "x holds NaN"),
        (lambda: hn.simulate(PAIR, PAIR_X, hn.NoiseModel(), 0), "repeats must be at least 1"),
        (lambda: hn.simulate(PAIR, PAIR_X, hn.NoiseModel(), 1).variance, "one repeat"),
        (lambda: hn.predict(PAIR, PAIR_X, hn.NoiseModel()).accuracy([0]), "1 labels for 50 samples"),
        (lambda: hn.predict(PAIR, PAIR_X, hn.NoiseModel()).accuracy([2] * 50), "from 0 to 1, not 2"),
        (lambda: hn.predict(PAIR, PAIR_X, hn.NoiseModel()).accuracy(PAIR_X), r"shape \(sample\)"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(hn.InputError, match=message):
        call()


def test_a_sparse_readout_of_many_maxima_is_not_taken_for_gaussian():
    x = np.zeros((1, 1, 24, 24))
    x[0, 0, 0, 0], x[0, 0, :2, 2:4] = 1.0, 0.5
    net = hn.Network([hn.Analog(), hn.MaxPool(2), hn.Flatten(), hn.Dense(np.eye(144, 2))])
    gains = 1 + np.random.default_rng(0).normal(size=(5, 400_000))
    expected = np.mean(np.maximum(gains[0], 0) >= 0.5 * gains[1:].max(axis=0))
    predicted = hn.predict(net, x, hn.NoiseModel(multiplicative_uncorrelated=0.5))
    assert predicted.accuracy([0]).value == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(("bias", "dark"), [(1e6, 0.0), (0.0, 1e6)])
def test_faint_noise_is_not_lost_beside_a_large_bias_or_dark_offset(bias, dark):
    net, x = hn.Network([hn.Analog(), hn.Dense(np.eye(2), [bias, bias])]), np.eye(2)
    device = hn.Emulator(2, hn.NoiseModel(additive_uncorrelated=1e-6, dark_offset=dark), rng=0)
    for found in (hn.simulate(net, x, device.noise, 4000, rng=0), hn.run(net, x, device, device.noise, 4000)):
        assert found.variance.mean() == pytest.approx(2e-6, rel=0.05)
