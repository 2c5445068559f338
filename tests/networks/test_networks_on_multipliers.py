"""Products on a device, against closed forms written out in plain numpy."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hwnoise as hn

RNG = np.random.default_rng(0)
W, B, X = RNG.normal(size=(50, 12)), RNG.normal(size=12), RNG.random((200, 50))
SIGNED_X = RNG.normal(size=X.shape)
DENSE = hn.Network([hn.Dense(W, B)])
CONV = hn.Network([hn.Conv2d(RNG.normal(size=(5, 3, 3, 3)), RNG.normal(size=5), padding=1, stride=(1, 2))])
IMAGES = RNG.normal(size=(20, 3, 7, 8))
LARGEST = np.abs(W).max()
ENCODINGS = [{}, {"balanced": False}, {"encoding": "offset"}, {"encoding": "signed"}]


def rms_error(chip, x=X, net=DENSE, repeats=60, **options):
    return hn.simulate(net, x, chip, repeats, rng=0, **options).rms_error(net(x))


def rms_norm(x=X):
    return np.sqrt(np.mean(np.sum(x**2, axis=1)))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(("net", "x"), [(DENSE, X), (DENSE, SIGNED_X), (CONV, IMAGES)])
@pytest.mark.parametrize(
    "use",
    [
        {},
        {"signed_inputs": False, "copies": 2, "column_scales": True, "ranges": "per_sample"},
        {
            "cell_response": hn.Table(drive=[0, 0.3, 1], signal=[0.05, 0.5, 1]),
            "cell_gain": np.linspace(0.5, 1.2, 16 * 7).reshape(16, 7),
            "input_response": hn.Table(drive=[0, 0.5, 1], signal=[0.1, 0.3, 0.9]),
            "output": hn.NoiseModel(gain=np.linspace(900, 1100, 7), dark_offset=50, crosstalk=0.05),
            "ranges": "min_max",
        },
    ],
)
def test_without_noise_any_layout_gives_the_product(encoding, net, x, use):
    chip = hn.MatrixModel(inputs=16, outputs=7, **encoding, **use)
    assert_allclose(hn.simulate(net, x, chip, 1).mean, net(x).reshape(len(x), -1), atol=1e-9)


@pytest.mark.parametrize("field", ["programming_sd", "read_sd"])
@pytest.mark.parametrize(
    ("use", "factor"),
    [
        ({"inputs": 16}, LARGEST),
        ({"balanced": False}, 2**0.5 * LARGEST),
        ({"encoding": "offset"}, np.ptp(W)),
        ({"copies": 4}, LARGEST / 2),
        ({"column_scales": True}, np.sqrt(np.mean(np.abs(W).max(axis=0) ** 2))),
    ],
)
def test_weight_noise_follows_the_norm_of_the_input(field, use, factor):
    found = rms_error(hn.MatrixModel(**{field: 0.03}, **use), SIGNED_X)
    assert found == pytest.approx(0.03 * factor * rms_norm(SIGNED_X), rel=0.02)


def test_read_noise_may_follow_the_weight():
    wanted = 0.02 * LARGEST * np.sqrt(np.mean(X**2 @ np.abs(W / LARGEST)))
    assert rms_error(hn.MatrixModel(read_sd=lambda weight: 0.02 * weight**0.5)) == pytest.approx(wanted, rel=0.02)


def test_intensity_optics_meets_the_formula_of_wang():
    passed, before = (W - W.min()) / np.ptp(W), 5.0
    detected = before * np.mean(X @ passed) / len(W) / X.mean()
    wanted = np.sqrt(np.mean(np.ptp(W) ** 2 * X.mean(axis=1, keepdims=True) * (X @ passed) / before))
    assert rms_error(hn.MatrixModel.intensity(photons_per_multiply=detected)) == pytest.approx(wanted, rel=0.02)


def test_homodyne_optics_meets_the_formula_of_hamerly():
    wanted = np.linalg.norm(W) * rms_norm(SIGNED_X) / np.sqrt(W.size * 7)
    found = rms_error(hn.MatrixModel.homodyne(photons_per_multiply=7, inputs=16), SIGNED_X)
    assert found == pytest.approx(wanted, rel=0.02)


def test_converters_equal_plain_numpy():
    chip = hn.MatrixModel(inputs=25, input_bits=4, weight_bits=5, output_bits=6, output_range=2.0, ranges="per_sample")
    peaks = np.abs(SIGNED_X).max(axis=1, keepdims=True)
    x, w = np.rint(SIGNED_X / peaks * 7) / 7, np.rint(W / LARGEST * 15) / 15
    sums = sum(np.rint(np.clip(x[:, part] @ w[part], -2, 2) * 31 / 2) * 2 / 31 for part in (slice(25), slice(25, 50)))
    found = hn.simulate(DENSE, SIGNED_X, chip, 1).mean
    assert np.mean(np.abs(found - sums * peaks * LARGEST - B) < 1e-4) > 0.99  # ties may round either way


@pytest.mark.parametrize("field", ["input_bits", "output_bits"])
def test_chosen_ranges_err_less_than_the_widest(field):
    x = np.random.default_rng(1).laplace(size=(2000, 50))
    chip = hn.MatrixModel(**{field: 4})
    assert rms_error(chip, x, repeats=1) < 0.8 * rms_error(chip, x, repeats=1, ranges="min_max")


def test_the_inputs_are_scaled_down_to_fit_a_fixed_adc():
    assert rms_error(hn.MatrixModel(output_bits=10, output_range=0.1), repeats=1) < 0.01 * DENSE(X).std()


@pytest.mark.parametrize("output_bits", [None, 12])
def test_averaging_lowers_read_noise_and_leaves_programming_error(output_bits):
    chip = hn.MatrixModel(read_sd=0.04, programming_sd=0.01, averages=16, output_bits=output_bits)
    assert rms_error(chip, SIGNED_X) == pytest.approx(2**0.5 * 0.01 * LARGEST * rms_norm(SIGNED_X), rel=0.02)


@pytest.mark.parametrize(
    ("net", "x"), [(CONV, IMAGES), (hn.Network([*DENSE.layers, hn.Dense(RNG.normal(size=(12, 3)))]), SIGNED_X[:20])]
)
@pytest.mark.parametrize(
    "noise",
    [
        {"programming_sd": (0.01, 0.05), "read_sd": 0.02, "input_bits": 5, "signed_inputs": False},
        {"photons_per_multiply": 30, "encoding": "offset"},
        {"output": hn.NoiseModel(additive_uncorrelated=20, multiplicative_uncorrelated=1e-3, gain=100)},
    ],
)
def test_the_closed_form_meets_sampling(net, x, noise):
    chip = hn.MatrixModel(inputs=16, outputs=4, **noise)
    predicted, sampled = hn.predict(net, x, chip, analog=0), hn.simulate(net, x, chip, 300, analog=0, rng=0)
    assert predicted.exact
    assert predicted.variance.mean() == pytest.approx(sampled.variance.mean(), rel=0.06)
    assert np.mean((predicted.mean - sampled.mean) ** 2) < 2 * sampled.variance.mean() / 300


def test_one_chip_keeps_its_programming_error():
    chip = hn.MatrixModel(programming_sd=0.05)
    assert hn.simulate(DENSE, X, chip, 4, chips=1, rng=0).variance.max() < 1e-10
    assert hn.simulate(DENSE, X, chip, 4, rng=0).variance.min() > 0


def test_ageing_follows_its_power_law_and_is_compensated():
    chip = hn.MatrixModel(ageing=hn.Ageing(exponent=0.1, reference_s=1, compensated=False))
    assert_allclose(hn.simulate(DENSE, X, chip, 1, age_s=1023).mean, X @ W / 2 + B, atol=1e-6)
    assert rms_error(chip.replace(ageing=chip.ageing.replace(compensated=True)), repeats=1, age_s=1023) < 1e-6


def test_stuck_cells_lose_their_share_of_the_product():
    mean = hn.simulate(DENSE, X, hn.MatrixModel(stuck_off=0.2), 200, rng=0).mean - B
    assert np.vdot(mean, X @ W) / np.vdot(X @ W, X @ W) == pytest.approx(0.8, abs=0.02)


def test_the_partner_makes_up_for_a_known_stuck_cell():
    gain, offset = np.ones((2, 2)), np.zeros((2, 2))
    gain[0, 0], offset[0, 0] = 0, 0.7
    chip = hn.MatrixModel(inputs=2, outputs=2, balanced=False, cell_gain=gain, cell_offset=offset)
    net = hn.Network([hn.Dense([[0.2], [1.0]])])
    assert_allclose(hn.simulate(net, X[:, :2], chip, 1).mean, net(X[:, :2]))


def test_the_interval_holds_a_fresh_programming():
    chip, labels = hn.MatrixModel(programming_sd=0.1), DENSE(X).argmax(axis=1)
    predicted = hn.predict(DENSE, X, chip).accuracy(labels)
    fresh = hn.simulate(DENSE, X, chip, 64, rng=1).accuracy_by_chip(labels)
    assert np.mean((predicted.low <= fresh) & (fresh <= predicted.high)) >= 0.85
    assert predicted.high - predicted.low < 6 * fresh.std()


def test_a_dictionary_mixes_devices():
    net = hn.Network([hn.Dense(W, name="first"), hn.ReLU(name="neurons"), hn.Dense(np.eye(12))])
    noise = {"neurons": hn.NoiseModel(additive_uncorrelated=0.5), -1: hn.MatrixModel(read_sd=1e-3)}
    result = hn.simulate(net, X, noise, 50, rng=0)
    assert result.sites == ("neurons", "layer 2")
    assert result.variance.mean() == pytest.approx(1.0, rel=0.02)


def test_a_seed_fixes_the_result_and_memory_does_not_grow_with_repeats():
    chip, peaks, means = hn.MatrixModel(programming_sd=0.05, read_sd=0.02, output_bits=8), [], []
    for repeats in (3, 3, 100):
        tracemalloc.start()
        means.append(hn.simulate(DENSE, X, chip, repeats, rng=4).mean)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert_array_equal(means[0], means[1])
    assert peaks[2] < 1.3 * peaks[1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hn.simulate(hn.Network([hn.ReLU()]), X, hn.MatrixModel()), "Dense or Conv2d"),
        (lambda: hn.simulate(DENSE, X, hn.NoiseModel(), analog=0, age_s=1), "age_s is for a device that multiplies"),
        (lambda: hn.simulate(DENSE, X, hn.MatrixModel(), 2, chips=3), "at least as many repeats"),
        (lambda: hn.predict(DENSE, X, hn.MatrixModel(), age_s=-1), "age_s"),
        (lambda: hn.MatrixModel(programming_sd=-0.1), "programming_sd: it cannot be negative"),
        (lambda: hn.MatrixModel(inputs=4, outputs=4, cell_gain=np.ones((3, 4))), "cell_gain has the shape"),
        (lambda: hn.MatrixModel(outputs=4, output=hn.NoiseModel(channels=5)), "5 channels"),
    ],
)
def test_mistakes_name_their_cause(call, message):
    with pytest.raises(hn.InputError, match=message):
        call()
