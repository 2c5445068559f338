"""Picking sites, mixing models, placing ranges, and the precision of a prediction."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hwnoise as hn

X = np.random.default_rng(0).uniform(0.1, 1, (30, 2))
NET = hn.Network([hn.Dense(np.eye(2), name="front"), hn.Analog(), hn.Dense(3 * np.eye(2), name="back"), hn.ReLU()])
ONE, TWO = hn.NoiseModel(additive_uncorrelated=0.5e-6), hn.NoiseModel(additive_uncorrelated=1e-6)


@pytest.mark.parametrize(
    ("analog", "sites", "variance"),
    [
        (None, ("layer 1",), 9),
        ("front", ("front",), 9),
        (["front", 1], ("front",), 9),
        ("b*", ("back",), 1),
        (-1, ("layer 3",), 1),
        (hn.Dense, ("front", "back"), 10),
        ({"front": ONE, hn.ReLU: TWO}, ("front", "layer 3"), 11),
    ],
)
def test_sites_are_picked_by_name_glob_index_and_class(analog, sites, variance):
    device = hn.Emulator(2, ONE, rng=0)
    for found in (hn.predict(NET, X, ONE, analog=analog), hn.simulate(NET, X, ONE, 2000, analog=analog, rng=0)):
        assert found.sites == sites
        assert found.variance.mean() == pytest.approx(1e-6 * variance, rel=0.02)
        assert ("left clean: layer 1" in repr(found)) == (variance == 1)
    assert hn.noise_budget(NET, X, ONE, analog=analog).sites == sites
    if not isinstance(analog, dict):
        assert hn.run(NET, X, device, ONE, analog=analog).sites == sites


def test_each_site_runs_on_its_own_device():
    models = {"front": ONE, "back": TWO}
    devices = {name: hn.Emulator(2, model, rng=index) for index, (name, model) in enumerate(models.items())}
    ran = hn.run(NET, X, devices, models, 1000)
    assert [layer.name for layer in ran.layers] == ["front", "back"]
    assert ran.variance.mean() == pytest.approx(ran.predicted.variance.mean(), rel=0.03)


@pytest.mark.parametrize("analog", ["fronts", 9, hn.Conv2d, [], 1.5])
def test_a_model_that_meets_no_site_is_an_error(analog):
    with pytest.raises(hn.InputError, match="pick"):
        hn.predict(NET, X, ONE, analog=analog)


def test_an_imported_network_keeps_its_names(tmp_path):
    nn = pytest.importorskip("torch").nn
    model = nn.Sequential()
    for name, module in {"fc1": nn.Linear(2, 5), "act_1": nn.Tanh(), "fc2": nn.Linear(5, 2)}.items():
        model.add_module(name, module)
    hn.load_network(model).save(tmp_path / "net.npz")
    net = hn.load_network(tmp_path / "net.npz")
    assert hn.noise_budget(net, X, ONE).sites == ("act_1",)
    assert hn.predict(net, X, ONE, analog="fc*").sites == ("fc1", "fc2")


@pytest.mark.parametrize("deviation", [0.003, 0.01, 0.03])
def test_the_default_range_errs_about_least(deviation):
    x, noise = (
        np.random.default_rng(0).lognormal(size=(300, 500)),
        hn.NoiseModel(additive_uncorrelated=deviation**2 / 2, span=(0, 1)),
    )

    def error(high):
        return np.sqrt(np.mean(np.maximum(x - high, 0) ** 2) + (deviation * high) ** 2)

    net = hn.Network([hn.Analog()])
    assert hn.place(net, x, noise, ranges="min_max").layers[0].range == (0, x.max())
    assert error(hn.place(net, x, noise).layers[0].range[1]) < 1.1 * min(map(error, np.linspace(1, x.max(), 100)))


def test_one_bright_sample_does_not_set_the_range():
    x, noise = np.random.default_rng(0).random((2000, 50)), hn.NoiseModel(additive_uncorrelated=1e-5, span=(0, 1))
    x[7] *= 10
    assert hn.place(hn.Network([hn.Analog()]), x, noise).layers[0].range[1] < 1.2


@pytest.mark.parametrize("error", [0.005, 0.001])
def test_a_prediction_stops_at_the_standard_error_that_is_asked_for(error):
    net, noise = hn.Network([hn.Analog(), hn.Dense(np.eye(2))]), hn.NoiseModel(additive_uncorrelated=0.25)
    found = hn.predict(net, np.tile([1.0, 0.0], (50, 1)), noise, standard_error=error).accuracy(np.zeros(50))
    assert 0.85 * error < (found.high - found.low) / 2 / 1.96 <= error
    assert found.value == pytest.approx(stats.norm.cdf(1), abs=4 * error)


def test_a_prediction_is_for_the_inputs_as_they_were():
    x = X.copy()
    found = hn.predict(hn.Network([hn.Analog()]), x, ONE)
    x[:] = 0
    assert_allclose(found.mean, X)


def test_the_interval_holds_the_spread_between_runs():
    net, x = hn.Network([hn.Analog(), hn.Dense(np.eye(1, 2))]), np.ones((500, 1))
    slow = {"additive_correlated": hn.Drift(wanders=[hn.Wander(fraction=1, memory_readings=300)])}
    found = hn.predict(net, x, hn.NoiseModel(additive_correlated=0.5, drift=slow)).accuracy(np.zeros(500))
    rng, decay, runs = np.random.default_rng(0), np.exp(-1 / 300), []
    level = rng.normal(size=400)
    for _ in range(1000):
        level = decay * level + np.sqrt(1 - decay**2) * rng.normal(size=400)
        runs.append(1 + level > 0)
    runs = np.mean(runs, axis=0)
    assert np.mean((found.low <= runs) & (runs <= found.high)) > 0.85
