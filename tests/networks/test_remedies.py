"""Remedies against closed forms, least squares on noisy samples, and `run` on an emulator."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hwnoise as hn
from hwnoise.networks import AnalogStep, DivideByGain, SubtractOffset, Wiring

CHANNELS = 12
EQUAL = hn.NoiseModel(additive_uncorrelated=0.01, additive_correlated=0.01)
UNEVEN = hn.NoiseModel(
    additive_uncorrelated=1000.0,
    additive_correlated=2000.0,
    multiplicative_uncorrelated=2e-4,
    multiplicative_correlated=0.01,
    shot=1.0,
    additive_profile=np.where(np.arange(CHANNELS) == 4, 100.0, 1.0),
    gain=np.linspace(1000, 1200, CHANNELS),
    response="mach_zehnder",
    dark_offset=50.0,
).on_device(CHANNELS)
SLOW = hn.Drift(wanders=[hn.Wander(fraction=0.7, memory_readings=5)])
SHARED = ("additive_correlated", "multiplicative_correlated")


def job(kind="sigmoid", samples=400):
    """A network whose neurons are redundant, as trained ones are, and its inputs."""
    rng = np.random.default_rng(0)

    def dense(inputs, outputs, scale=1.0):
        return hn.Dense(scale * rng.normal(0.3, 2, (inputs, outputs)) / np.sqrt(inputs), rng.normal(0, 0.3, outputs))

    if kind == "cnn":
        layers = [hn.Conv2d(rng.normal(size=(2, 1, 3, 3))), hn.Analog(), hn.MaxPool(2), hn.Flatten(), dense(8, 3)]
        return hn.Network(layers), rng.random((samples, 1, 6, 6))
    layers = {
        "sigmoid": [dense(5, 16), hn.Sigmoid(), hn.Analog(), dense(16, 3)],
        "relu": [dense(5, 16, rng.uniform(0.1, 1, 16)), hn.ReLU(), hn.Analog(), dense(16, 3)],
        "twice": [dense(5, 16), hn.Tanh(), hn.Analog(), dense(16, 8), hn.Analog(), hn.ReLU(), dense(8, 3)],
    }[kind]
    return hn.Network(layers), rng.normal(size=(samples, 5))


def variance(remedy, noise):
    net, inputs = job()
    return hn.predict(remedy.apply(net, inputs, noise), inputs[:5], noise).variance


def test_copies_divide_uncorrelated_noise_only_and_inverted_ones_cancel_the_offset():
    w = job()[0].layers[-1].w
    own, shared = 0.02 * (w**2).sum(axis=0), 0.02 * w.sum(axis=0) ** 2
    assert_allclose(variance(hn.Remedy(copies=3), EQUAL)[0], own / 3 + shared)
    assert_allclose(variance(hn.Remedy(copies=4, inverted=True), EQUAL)[0], own / 4)
    assert_allclose(variance(hn.Remedy(copies=3), EQUAL.replace(channels=16))[0], (own + shared) / 3)


@pytest.mark.parametrize(("own", "shared", "ghosts"), [(0.01, 0.01, 4), (0.1, 0.01, 1), (0.0, 0.01, 1), (0.01, 0, 2)])
def test_ghosts_leave_the_least_offset_in_each_tile(own, shared, ghosts):
    w, noise = job()[0].layers[-1].w, hn.NoiseModel(additive_uncorrelated=own, additive_correlated=shared)
    left = 2 * shared * own / (own + ghosts * shared)
    for width, tiles in ((None, [w]), (10 + ghosts, [w[:10], w[10:]])):
        expected = 2 * own * (w**2).sum(axis=0) + left * sum(tile.sum(axis=0) ** 2 for tile in tiles)
        assert_allclose(variance(hn.Remedy(ghosts=ghosts), noise.replace(channels=width))[0], expected, atol=1e-12)


@pytest.mark.parametrize("span", [None, (200, 1000)])
def test_references_and_ghosts_take_out_all_shared_noise(span):
    (net, x), noise = job(), hn.NoiseModel(multiplicative_correlated=0.01, span=span, channels=CHANNELS)
    noise = noise if span else noise.replace(additive_correlated=0.01)
    changed = hn.Remedy(references=1, ghosts=0 if span else 1).apply(net, x, noise)
    assert hn.simulate(changed, x, noise, 5, rng=0).rms_error(net(x)) < 1e-5


@pytest.mark.parametrize("limits", [{}, {"clip": (0, 900)}, {"clip": (-1000, 2000), "adc_bits": 3}])
def test_averaged_shots_match_the_means_of_a_drifting_emulators_readings(limits):
    lines = hn.Drift(lines=[hn.Line(fraction=0.5, cycles_per_reading=0.013)])
    drift = {"additive_correlated": SLOW, "multiplicative_correlated": lines, "additive_uncorrelated": SLOW}
    noise = UNEVEN.replace(drift=drift, response="linear", gain=1000.0, span=(0, 1000), **limits)
    x, w = np.linspace(0, 1, CHANNELS)[None], np.random.default_rng(0).normal(0.5, 1, (CHANNELS, 3))
    readings = hn.Emulator(noise=noise, rng=0).measure(x, 8 * 30_000)
    shots = (readings.reshape(-1, 8, CHANNELS).mean(axis=1) - 50) / 1000 @ w
    net = hn.Network([hn.Analog(range=(0, 1), shots=8), hn.Dense(w)])
    for result in (hn.predict(net, x, noise), hn.simulate(net, x, noise, 30_000, rng=0)):
        assert_allclose(result.variance[0], shots.var(axis=0), rtol=0.06)
        assert_allclose(result.mean[0], shots.mean(axis=0), atol=0.05 * shots.std(axis=0).max())
    white = hn.predict(net, x, noise.replace(drift={})).variance
    assert np.all(white < 0.6 * shots.var(axis=0))


@pytest.mark.parametrize("physics", [{}, {"drive_noise": 2e-3, "response": "linear", "crosstalk": 0.05}])
def test_the_solved_readout_is_least_squares_on_noisy_channels(physics):
    (net, x), noise = (
        job(samples=4000),
        UNEVEN.replace(structure=[hn.Mode(intensity=50, loadings=range(12))], **physics),
    )
    changed = hn.Remedy(copies=2, ghosts=1, solve_readout=True).apply(net, x, noise)
    channels = hn.Network(changed.layers[:-1])(x)
    noisy = AnalogStep(changed.layers[-2], channels.shape[1], noise, rng=0).forward(channels, 0, repeats=10).outputs
    design, wanted = np.column_stack([noisy, np.ones(len(noisy))]), np.repeat(net(x), 10, axis=0)
    best = np.sqrt(np.linalg.lstsq(design, wanted)[1].sum() / wanted.size)
    assert hn.simulate(changed, x, noise, 10, rng=1).rms_error(net(x)) == pytest.approx(best, rel=0.01)


def test_a_readout_solved_on_few_samples_still_serves_new_ones():
    (net, x), noise = job(), hn.NoiseModel(additive_uncorrelated=1e-6)
    changed = hn.Remedy(solve_readout=True).apply(net, x[:4], noise)
    assert hn.predict(changed, x, noise).rms_error(net(x)) < 1.01 * hn.predict(net, x, noise).rms_error(net(x))


def test_the_noisiest_and_the_dead_channels_are_avoided():
    gain = np.where(np.arange(CHANNELS) == 7, 0.0, 1000.0)
    (net, x), noise = job(), UNEVEN.replace(gain=gain)
    changed = hn.Remedy(avoid=2).apply(net, x, noise)
    assert set(np.array(changed.layers[2].targets) % CHANNELS) == set(range(CHANNELS)) - {4, 7}
    assert_allclose(hn.predict(changed, x, noise).mean, net(x), atol=1e-9)


def test_a_stretched_network_keeps_its_range_when_it_is_placed_again():
    net, x = job("relu")
    changed = hn.Remedy(stretch=True).apply(net, x, UNEVEN)
    assert_allclose(hn.place(changed, x, UNEVEN).analog[4].range, hn.place(net, x, UNEVEN).analog[2].range)


REMEDIES = [
    hn.Remedy(shots=4),
    hn.Remedy(copies=3),
    hn.Remedy(copies=2, inverted=True),
    hn.Remedy(ghosts=2, avoid=1),
    hn.Remedy(references=2, avoid=1),
    hn.Remedy(avoid=1),
    hn.Remedy(stretch=True),
    hn.Remedy(solve_readout=True),
    hn.Remedy(retrain=True),
    hn.Remedy(shots=2, copies=2, ghosts=1, references=1, avoid=1, stretch=True, solve_readout=True, retrain=True),
]


@pytest.mark.parametrize("remedy", REMEDIES, ids=str)
def test_each_remedy_gains_on_an_emulator_what_was_predicted(remedy, tmp_path):
    (net, x), noise = job("relu", 200), UNEVEN.replace(drift=dict.fromkeys(SHARED, SLOW))
    if remedy.inverted:  # a dark neuron's inverse is bright, so only additive noise is sure to fall
        noise = noise.replace(multiplicative_correlated=0, shot=0, additive_profile=None)
    remedy.apply(net, x, noise, rng=0).save(tmp_path / "better.npz")
    nets, device = (net, hn.load_network(tmp_path / "better.npz")), hn.Emulator(noise=noise, rng=0)
    many = np.tile(x, (50, 1))  # one repeat of each, so that a sample's tiles follow each other
    before, after = (hn.run(each, many, device, noise, 1).rms_error(net(many)) for each in nets)
    assert_allclose([hn.predict(each, x, noise).rms_error(net(x)) for each in nets], [before, after], rtol=0.04)
    assert before / after > 1.05


@given(
    kind=st.sampled_from(["sigmoid", "twice", "cnn"]),
    width=st.sampled_from([None, 7, 16, 100]),
    pairs=st.booleans(),
    counts=st.tuples(*[st.integers(0, 2)] * 3),
    solve=st.booleans(),
)
def test_without_noise_a_remedy_changes_no_output(kind, width, pairs, counts, solve):
    (net, x), noise = job(kind, 60), hn.NoiseModel(channels=width, span=(100, 900) if width else None)
    remedy = hn.Remedy(
        copies=(1 + counts[0]) * (1 + pairs),
        inverted=pairs,
        ghosts=counts[1],
        references=counts[2],
        avoid=bool(width),
        stretch=bool(width),
        solve_readout=solve and kind != "cnn",
    )
    changed = remedy.apply(net, x, noise)
    assert_allclose(changed(x), net(x), atol=1e-5)
    assert hn.simulate(changed, x, noise, 2).clipped == 0


@pytest.mark.parametrize(
    "layer",
    [
        Wiring(5, (2, 2), (0, 1, 1, 4), (0, 0, 3, 2), (1.0, -2.0, 0.5, 3.0), (0.1, 0.2, 0.3, 0.4)),
        SubtractOffset(3, (0.0, 0.4, 0.0, 0.2, 0.0), 0.1),
        DivideByGain(3, (0.0, 0.4, 0.0, 0.2, 0.0), 1.0, -0.3),
    ],
    ids=repr,
)
def test_gradients_match_finite_differences(layer):
    rng = np.random.default_rng(0)
    x, change = rng.normal(size=(2, 30, 5))
    gradient = rng.normal(size=layer.forward(x).shape)
    expected = np.sum(gradient * (layer.forward(x + 1e-6 * change) - layer.forward(x - 1e-6 * change))) / 2e-6
    assert np.sum(layer.backward(x, layer.forward(x), gradient).inputs * change) == pytest.approx(expected, rel=1e-6)


def test_only_the_named_layers_are_treated():
    net, x = job("twice")
    changed = hn.Remedy(shots=3, layers=[4]).apply(net, x, EQUAL)
    assert [layer.shots for layer in changed.analog.values()] == [1, 3]


@pytest.mark.parametrize(
    ("kind", "noise"),
    [
        ("sigmoid", hn.NoiseModel(additive_uncorrelated=0.1, additive_correlated=0.001)),
        ("sigmoid", hn.NoiseModel(additive_uncorrelated=1e-8, span=(0, 1))),
        ("relu", UNEVEN),
        ("twice", EQUAL),
        ("cnn", EQUAL),
    ],
)
def test_no_recommended_remedy_makes_things_worse_on_new_samples(kind, noise):
    net, x = job(kind, 1400)
    net, (x, new) = hn.place(net, 1.5 * x, noise), np.split(x, [400])
    ranking = hn.rank_remedies(net, x, noise, net(x).argmax(axis=1), max_cost=4)
    advised, labels = [tried for tried in ranking.remedies if tried.recommended], net(new).argmax(axis=1)
    before = hn.simulate(net, new, noise, 20, rng=0)
    for tried in advised:
        after = hn.simulate(tried.network, new, noise, 20, rng=0)
        assert before.rms_error(net(new)) / after.rms_error(net(new)) > max(1.0, 0.8 * tried.gain), tried.remedy
        assert after.accuracy(labels).value > before.accuracy(labels).value - 0.005, tried.remedy
    assert list(ranking.remedies[: len(advised)]) == sorted(advised, key=lambda tried: -tried.merit)
    assert max(tried.cost for tried in ranking.remedies) <= 4
    assert ranking.best().gain > 1.9
    assert ranking.best(1).cost == 1


def test_nothing_is_advised_where_nothing_helps():
    net, x = job()
    assert hn.rank_remedies(net, x, hn.NoiseModel()).best().remedy == hn.Remedy()
    still = hn.Drift(wanders=[hn.Wander(fraction=1, memory_readings=1e6)])
    ranking = hn.rank_remedies(net, x, hn.NoiseModel(additive_correlated=0.01, drift={"additive_correlated": still}))
    assert [tried.recommended for tried in ranking.remedies if tried.remedy == hn.Remedy(shots=4)] == [False]


def test_with_an_unknown_split_a_remedy_must_help_under_each_extreme():
    ranking = hn.rank_remedies(*job(), hn.NoiseModel(additive_uncorrelated=0.01, split_known=False))
    advised = {str(tried.remedy): tried.recommended for tried in ranking.remedies}
    assert (advised["4 shots"], advised["4 copies"]) == (True, False)
    assert "<td>yes</td>" in ranking._repr_html_()


def test_the_original_network_is_left_alone():
    net, x = job()
    before = net(x)
    REMEDIES[-1].apply(net, x, UNEVEN, rng=0)
    assert_array_equal(net(x), before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hn.Remedy(copies=3, inverted=True), "must be even"),
        (lambda: hn.Remedy(ghost=1), "did you mean 'ghosts'"),
        (lambda: hn.Remedy(copies=10**7).apply(*job(), EQUAL), "the limit is"),
        (lambda: hn.Remedy(ghosts=12).apply(*job(), UNEVEN), "none of the device's 12 channels"),
        (lambda: hn.Remedy(avoid=1).apply(*job(), EQUAL), "no channel count"),
        (lambda: hn.Remedy(stretch=True).apply(*job(), EQUAL), "no span"),
        (lambda: hn.Remedy(solve_readout=True).apply(*job("cnn"), EQUAL), "no readout can be solved"),
        (lambda: hn.Remedy(shots=2, layers=[1]).apply(*job(), EQUAL), r"Analog layers \[2\]"),
        (lambda: hn.rank_remedies(*job(samples=3), EQUAL), "at least 8"),
        (lambda: hn.rank_remedies(*job(), EQUAL, max_cost=0.5), "max_cost"),
        (lambda: hn.predict(hn.Network([hn.Analog(shots=10**9)]), [[1.0]], EQUAL), "the limit is"),
        (lambda: Wiring(2, (1,), (2,), (0,), (1.0,), (0.0,)), "from 0 to 1"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(hn.InputError, match=message):
        call()


def test_the_ranking_avoids_as_many_bad_channels_as_the_cost_allows():
    net, x = hn.Network([hn.Analog(), hn.Dense(np.eye(3))]), np.random.default_rng(0).normal(size=(40, 3))
    noise = hn.NoiseModel(additive_uncorrelated=1e-5, additive_profile=[1000, 1, 100, 1])
    ranking = hn.rank_remedies(net, x, noise, max_cost=1)
    assert ranking.best().remedy.avoid == 1
