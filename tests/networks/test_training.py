import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hwnoise as hn
from hwnoise.io.mnist import mnist_sample
from hwnoise.networks.layers.random_weights import random_conv2d, random_dense
from hwnoise.networks.sites.analog_step import AnalogStep, Passed
from hwnoise.networks.training.trainer import DivergedError, train

FOUR = hn.NoiseModel(
    additive_uncorrelated=0.01,
    additive_correlated=0.02,
    multiplicative_uncorrelated=0.03,
    multiplicative_correlated=0.04,
)
X = np.random.default_rng(0).normal(size=(50, 6)).astype(np.float32)
LABELS = X[:, :3].argmax(axis=1)


@pytest.fixture(scope="module")
def digits():
    return mnist_sample().flat()


def mlp(sizes=(6, 8, 3), activation=hn.Sigmoid):
    return hn.Network([random_dense(*sizes[:2], rng=1), activation(), hn.Analog(), random_dense(*sizes[1:], rng=2)])


def weights(net):
    return np.concatenate([array.ravel() for layer in net.layers for array in layer.parameters.values()])


@pytest.mark.parametrize("loss", ["cross_entropy", "squared_error"])
def test_noisy_training_matches_torch_on_the_same_draws(loss):
    torch = pytest.importorskip("torch")
    draws = []

    class Recorded(AnalogStep):
        def forward(self, activations, first_shot, *, slopes):
            passed = super().forward(activations, first_shot, slopes=slopes)
            draws.append((passed.slopes, passed.outputs - passed.slopes * activations))
            return passed

    # With all samples alike, their order cannot matter.
    x, net, epochs = np.tile(X[:1], (10, 1)), mlp(), []
    wanted = np.full(10, 2) if loss == "cross_entropy" else np.tile(X[1:2, :3], (10, 1))
    options = {"epochs": 5, "batch_size": 4, "learning_rate": 0.01, "loss": loss, "after_epoch": epochs.append}
    trained = train(net, x, wanted, FOUR, rng=0, step=Recorded, **options)

    arrays = [torch.tensor(array, requires_grad=True) for layer in net.layers for array in layer.parameters.values()]
    optimizer, losses = torch.optim.Adam(arrays, lr=0.01), []
    criterion = torch.nn.functional.cross_entropy if loss == "cross_entropy" else torch.nn.functional.mse_loss
    for gain, offset in draws[1:]:
        hidden = torch.sigmoid(torch.tensor(x[: len(gain)]) @ arrays[0] + arrays[1])
        outputs = (hidden * torch.tensor(gain) + torch.tensor(offset)) @ arrays[2] + arrays[3]
        value = criterion(outputs, torch.tensor(wanted[: len(gain)]))
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        losses.append(value.item() * len(gain))
    assert_allclose(weights(trained), np.concatenate([array.detach().ravel() for array in arrays]), atol=1e-5)
    assert_allclose([epoch.loss for epoch in epochs], np.reshape(losses, (5, 3)).sum(axis=1) / 10, rtol=1e-4)
    assert len({gain.tobytes() for gain, _ in draws}) == len(draws)


def test_regression_finds_the_ridge_solution_that_noise_implies():
    """Noise of variance 2D on the inputs of a linear layer is a ridge of 2D."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(4000, 3))
    y = x @ [1.0, -2.0, 0.5]
    net, noise = hn.Network([hn.Analog(), hn.Dense(np.zeros((3, 1)))]), hn.NoiseModel(additive_uncorrelated=0.5)
    trained = train(net, x, y, noise, loss="squared_error", batch_size=200, epochs=40, learning_rate=0.005, rng=0)
    assert_allclose(trained.layers[1].w[:, 0], np.linalg.solve(x.T @ x / 4000 + np.eye(3), x.T @ y / 4000), atol=0.04)


def test_training_with_a_shared_offset_removes_its_harm(digits):
    noise, accuracy = hn.NoiseModel(additive_correlated=0.5), []
    for used in (None, noise):
        net = train(mlp((784, 20, 10)), digits.train_images, digits.train_labels, used, learning_rate=0.005, rng=0)
        accuracy.append(hn.simulate(net, digits.test_images, noise, 10, rng=0).accuracy(digits.test_labels).value)
    assert accuracy[1] > max(0.88, accuracy[0] + 0.03)


@pytest.mark.parametrize("pool", [hn.MaxPool(2), hn.MeanPool(2)], ids=repr)
def test_cnn_learns_the_sample(pool):
    digits = mnist_sample()
    net = hn.Network([random_conv2d(1, 5, 3, rng=0), hn.Analog(), pool, hn.Flatten(), random_dense(845, 10, rng=1)])
    noise = hn.NoiseModel(multiplicative_uncorrelated=1e-3)
    net = train(net, digits.train_images, digits.train_labels, noise, epochs=2, learning_rate=0.005, rng=0)
    assert np.mean(net(digits.test_images).argmax(axis=1) == digits.test_labels) > 0.87


def test_a_model_in_counts_trains_like_the_same_model_in_volts():
    def trained(unit):
        noise = hn.NoiseModel(additive_uncorrelated=1e-3 * unit**2, shot=1e-3 * unit, channels=4, span=(0, unit))
        calibration = hn.Calibration(noise=noise, estimates={}, term_covariance=np.zeros((5, 5)))
        return weights(train(mlp(), X, LABELS, calibration, rng=0))

    assert_allclose(trained(4096.0), trained(1.0), atol=1e-5)


def test_each_epoch_is_placed_on_the_weights_before_it():
    noise, ranges, epochs = FOUR.on_device(4), [], []

    def step(layer, neurons, noise, *, rng):
        ranges.append(layer.range)
        return AnalogStep(layer, neurons, noise, rng=rng)

    net = mlp(activation=hn.ReLU)
    options = {"ranges": "min_max", "step": step, "after_epoch": epochs.append}
    trained = train(net, X, LABELS, noise, epochs=3, learning_rate=0.05, rng=0, **options)
    ranges.append(trained.analog[2].range)
    for found, before in zip(ranges, [net, *(epoch.network for epoch in epochs)], strict=True):
        assert found == pytest.approx((0, hn.Network(before.layers[:2])(X).max()))
    assert len(set(ranges)) == 4
    retrained = train(trained, X, LABELS, learning_rate=0.05, rng=0)
    assert retrained.analog[2].range[1] == pytest.approx(hn.Network(retrained.layers[:2])(X).max())


def test_a_step_of_ones_own_replaces_the_noise():
    class Dead:
        def __init__(self, layer, neurons, noise, *, rng):
            pass

        def forward(self, activations, first_shot, *, slopes):
            return Passed(0 * activations, 0 * activations, activations.size)

    epochs = []
    trained = train(mlp(), X, LABELS, FOUR, step=Dead, after_epoch=epochs.append, rng=0)
    assert_array_equal(trained.layers[0].w, mlp().layers[0].w)
    assert epochs[-1].clipped == 1


def test_seed_fixes_the_result_and_the_given_network_is_left_alone():
    net = mlp()
    first, again, other = (weights(train(net, X, LABELS, FOUR, rng=seed)) for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert_array_equal(weights(net), weights(mlp()))
    silent, clean = (weights(train(net, X, LABELS, noise, rng=1)) for noise in (hn.NoiseModel(), None))
    assert_allclose(silent, clean, atol=1e-6)


def test_weights_in_column_order_are_trained_too():
    first, *rest = mlp().layers
    net = hn.Network([hn.Dense(np.asfortranarray(first.w), first.b), *rest])
    assert_array_equal(weights(train(net, X, LABELS, rng=0)), weights(train(mlp(), X, LABELS, rng=0)))


@pytest.mark.parametrize(("rate", "message"), [(1e38, "out of range"), (1e3, r"went to \d")])
@pytest.mark.parametrize("noise", [None, FOUR.on_device(4)], ids=["clean", "placed"])
def test_divergence_is_reported(rate, message, noise):
    with pytest.raises(DivergedError, match=f"diverged in epoch.*{message}.*learning_rate"):
        train(mlp(activation=hn.ReLU), X, np.arange(50) % 3, noise, learning_rate=rate, batch_size=5, rng=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": X[:, :5]}, r"layer 0, Dense"),
        ({"x": X * np.nan}, "NaN"),
        ({"labels": LABELS + 1}, "from 0 to 2"),
        ({"labels": LABELS[1:]}, "49 labels"),
        ({"loss": "squared_error"}, "3 outputs for each"),
        ({"loss": "hinge"}, "loss must be"),
        ({"learning_rate": 0}, "above 0"),
        ({"epochs": 0}, "epochs"),
        ({"noise": 0.1}, "NoiseModel"),
        ({"net": hn.Network([random_dense(6, 3)])}, "no Analog"),
        ({"net": hn.Network([hn.Analog()])}, "no weights"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(hn.InputError, match=message):
        train(**{"net": mlp(), "x": X, "labels": LABELS, "noise": FOUR} | changes)


def test_progress_goes_to_stderr(capsys):
    train(mlp(), X, LABELS, epochs=2, progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert "100/100" in err


@pytest.mark.parametrize("seed", range(10))
def test_noise_on_one_sample_is_not_taken_for_divergence(seed):
    net, x = hn.Network([hn.Analog(), hn.Dense(np.ones((2, 1)))]), np.ones((1, 2))
    trained = hn.train(net, x, net(x), hn.NoiseModel(additive_correlated=1e-3), loss="squared_error", rng=seed)
    assert trained(x) == pytest.approx(2, abs=0.1)
