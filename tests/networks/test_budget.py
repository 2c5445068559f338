"""The noise budget and the tolerance, against closed forms and `simulate`."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hwnoise as hn

PAIR, PAIR_X, ZEROS = hn.Network([hn.Analog(), hn.Dense(np.eye(2))]), np.tile([1.0, 0.0], (50, 1)), np.zeros(50)


def deep():
    rng = np.random.default_rng(0)
    first, second, third = (hn.Dense(rng.normal(0.1, 0.7, shape)) for shape in ((5, 16), (16, 8), (8, 3)))
    net, x = (
        hn.Network([first, hn.Sigmoid(), hn.Analog(), second, hn.Tanh(), hn.Analog(), third]),
        rng.normal(size=(200, 5)),
    )
    return net, x, net(x).argmax(axis=1)


def test_shares_follow_the_closed_form_and_the_two_gains_interact():
    noise = hn.NoiseModel(
        additive_uncorrelated=0.25,
        additive_correlated=0.1,
        multiplicative_uncorrelated=0.2,
        multiplicative_correlated=0.3,
        structure=[hn.Mode(intensity=0.05, loadings=[1, -1])],
    )
    budget = hn.noise_budget(PAIR, PAIR_X, noise, ZEROS)
    assert budget.exact
    assert_allclose([share.variance for share in budget.sources.values()], [0.5, 0.2, 0.2, 0.3, 0.1, 0.4 * 0.6 / 2])
    lost = stats.norm.sf([1, math.inf, 0.4**-0.5, 0.6**-0.5, 0.4**-0.5])
    assert_allclose([share.lost_accuracy for share in budget.sources.values()][:-1], lost, atol=0.004)
    assert budget.total.variance == pytest.approx(hn.predict(PAIR, PAIR_X, noise).variance.mean())
    assert "structure[0], additive mode" in repr(budget)
    assert "<td>interactions</td>" in budget._repr_html_()


def test_shares_of_sources_and_of_layers_add_up_to_what_simulate_finds():
    net, x, labels = deep()
    noise = hn.NoiseModel(additive_uncorrelated=500, shot=2, drive_noise=1e-4, gain=1000, clip=(0, 950), adc_bits=5)
    noise = noise.on_device(8)
    budget, simulated = hn.noise_budget(net, x, noise, labels), hn.simulate(net, x, noise, 500, rng=0)
    assert list(budget.sources) == ["additive_uncorrelated", "shot", "drive_noise", "limits", "interactions"]
    assert list(budget.layers) == ["layer 2", "layer 5", "interactions"]
    for shares in (budget.sources.values(), budget.layers.values()):
        assert sum(share.variance for share in shares) == pytest.approx(simulated.variance.mean(), rel=0.02)
        lost = sum(share.lost_accuracy for share in shares)
        assert lost == pytest.approx(1 - simulated.accuracy(labels).value, abs=0.004)
    last = hn.Network(net.layers[:2] + net.layers[3:])
    alone = hn.simulate(last, x, noise, 500, rng=0).variance.mean()
    assert budget.layers["layer 5"].variance == pytest.approx(alone, rel=0.02)
    assert abs(budget.layers["interactions"].variance) < 0.1 * budget.total.variance


def test_an_ideal_converter_has_its_own_bits():
    x = np.random.default_rng(0).random((5000, 2))
    budget = hn.noise_budget(PAIR, x, hn.NoiseModel(span=(0, 255), clip=(0, 255), adc_bits=8))
    assert_allclose(list(budget.effective_bits.values()), 8, atol=0.03)
    assert budget.total.lost_accuracy is None
    assert hn.noise_budget(PAIR, x, hn.NoiseModel()).effective_bits == {"layer 0": None, "outputs": None}


def test_the_tolerance_follows_the_closed_form():
    found = hn.noise_tolerance(PAIR, PAIR_X, hn.NoiseModel(additive_uncorrelated=1e-9), ZEROS, stats.norm.cdf(1))
    assert_allclose(list(found.intensities.values()), [0.25, math.inf, 0.5, 0.5, 1.0], rtol=0.03)
    assert found.factor == pytest.approx(0.25e9, rel=0.03)
    assert "any" in repr(found)


def test_simulate_gives_the_accuracy_asked_for():
    (net, x, labels), device = deep(), hn.NoiseModel(span=(100, 4000), channels=8)
    found = hn.noise_tolerance(net, x, device, labels, 0.9)
    for term, most in found.intensities.items():
        simulated = hn.simulate(net, x, device.replace(**{term: most}), 500, rng=0)
        assert simulated.accuracy(labels).value == pytest.approx(0.9, abs=0.005), term
    assert found.factor == math.inf


@pytest.mark.parametrize(
    ("labels", "accuracy", "message"), [(ZEROS, 95, "fraction"), (ZEROS + 1, 0.5, "without noise")]
)
def test_an_accuracy_out_of_reach_is_refused(labels, accuracy, message):
    with pytest.raises(hn.InputError, match=message):
        hn.noise_tolerance(PAIR, PAIR_X, hn.NoiseModel(), labels, accuracy)
