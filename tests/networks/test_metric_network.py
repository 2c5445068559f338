import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hwnoise as hn
from hwnoise.io.mnist import mnist_sample
from hwnoise.networks import Exemplars, Threshold


@pytest.fixture(scope="module")
def digits():
    return mnist_sample()


@pytest.fixture(scope="module")
def chosen(digits):
    return Exemplars.choose(digits.train_images, digits.train_labels, rng=0)


def accuracy(net, images, labels):
    return np.mean(net(images).argmax(axis=1) == labels)


def distance(image, exemplar):
    return sum(
        ((np.argwhere(exemplar == image[place]) - place) ** 2).sum(axis=1).min() for place in np.ndindex(image.shape)
    )


def patterns(count, seed):
    images = np.random.default_rng(seed).integers(0, 2, (count, 3, 4))
    images[:, 0, :2] = 0, 1
    return images


@given(st.integers(2, 7), st.integers(0, 1000))
def test_thresholds_name_the_nearest_exemplar_and_the_first_in_a_tie(count, seed):
    exemplars, images = patterns(count, seed), patterns(5, seed + 1)
    nearest = [np.argmin([distance(image, exemplar) for exemplar in exemplars]) for image in images]
    assert_array_equal(Exemplars(exemplars, np.arange(count)).network("threshold")(images), np.eye(count)[nearest])


@pytest.mark.parametrize("form", ["sigmoid", "threshold"])
def test_chosen_exemplars_classify_digits_untrained(digits, chosen, form):
    net = chosen.network(form)
    assert [net.shapes((1, 28, 28))[index] for index in net.analog] == [(870,), (30,)]
    assert accuracy(net, digits.test_images, digits.test_labels) > 0.78


def test_8_bit_and_flat_images_give_the_same_answers(digits, chosen):
    images = digits.test_images[:200]
    in_bytes = Exemplars(np.rint(255 * chosen.images).astype(np.uint8), chosen.labels).network()
    assert_allclose(in_bytes(np.rint(255 * images).reshape(200, -1)), chosen.network()(images), atol=1e-6)


def test_added_exemplars_bring_a_new_class_and_change_no_earlier_weight(digits, chosen):
    few = Exemplars(chosen.images[:27], chosen.labels[:27])
    before, after = few.network(), few.added(chosen.images[27:], chosen.labels[27:]).network()
    for old, new in zip(before.layers, after.layers, strict=True):
        if isinstance(old, hn.Dense):
            assert_array_equal(new.w[: len(old.w), : old.w.shape[1]], old.w)
    assert accuracy(after, digits.test_images[digits.test_labels == 9], 9) > 0.5


def test_training_improves_on_the_computed_weights(digits, chosen):
    trained = hn.train(chosen.network(), digits.train_images, digits.train_labels, epochs=2, rng=0)
    before, after = (accuracy(net, digits.test_images, digits.test_labels) for net in (chosen.network(), trained))
    assert after > before + 0.03


@pytest.mark.parametrize("form", ["sigmoid", "threshold"])
def test_it_saves_and_runs_on_a_device_as_predicted(form, tmp_path):
    Exemplars(patterns(4, 0), [0, 1, 2, 2]).network(form).save(tmp_path / "net.npz")
    net, images = hn.load_network(tmp_path / "net.npz"), patterns(8, 1)
    device = hn.Emulator(5, hn.NoiseModel(additive_uncorrelated=0.01, additive_correlated=0.005), rng=0)
    measured = hn.run(net, images, device, device.noise, 2000)
    assert_allclose(measured.mean, measured.predicted.mean, atol=0.05)
    assert_allclose(measured.variance, measured.predicted.variance, rtol=0.25)


def test_moments_of_a_threshold_match_a_fine_grid():
    z = np.linspace(-8, 8, 400_001)
    weights = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
    fired = 0.1 + 0.5 * z > 0.4
    polynomials = [z, (z**2 - 1) / 2**0.5, (z**3 - 3 * z) / 6**0.5, (z**4 - 6 * z**2 + 3) / 24**0.5]
    found = Threshold(0.4).expand(np.array([0.1, 0.4, 0.5]), np.array([0.5, 0.0, 0.0]))
    assert_allclose(found.mean, [weights @ fired, 0, 1], atol=1e-4)
    assert_allclose(found.variance, [(weights @ fired) * (weights @ ~fired), 0, 0], atol=1e-4)
    assert_allclose(found.coefficients[:, 0], np.dot(polynomials, weights * fired), atol=1e-4)


FEW = Exemplars(patterns(3, 0), [0, 1, 2])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Exemplars(np.eye(4), range(4)), r"\(sample, height, width\)"),
        (lambda: Exemplars(np.ones((2, 3, 4, 4)), [0, 1]), "one channel"),
        (lambda: Exemplars(patterns(1, 0), [0]), "at least 2"),
        (lambda: Exemplars(patterns(3, 0), [0, 1]), "2 labels for 3"),
        (lambda: Exemplars(patterns(2, 0), [0, 0.5]), "whole numbers"),
        (lambda: Exemplars(patterns(2, 0), [0, 1], level=150), "both above and below"),
        (lambda: Exemplars(patterns(1000, 0), [0, 1] * 500), "limit"),
        (lambda: Exemplars.choose(patterns(4, 0), [0, 0, 0, 1]), "class 1 has 1 images"),
        (lambda: FEW.added(np.ones((1, 4, 4)), [0]), r"\(3, 4\) pixels"),
        (lambda: FEW.network("relu"), "form must be"),
    ],
)
def test_bad_request_names_its_cause(build, message):
    with pytest.raises(hn.InputError, match=message):
        build()
