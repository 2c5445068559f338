"""How right `predict` is, on networks that are trained on MNIST.

    python -m validation.prediction [--mnist FOLDER] [variance] [accuracy]

`variance` compares with the closed form, and through max pooling with plain numpy. So does `accuracy`.
The defaults are small. docs/validation.md gives the options of the long run.
"""

import argparse
import itertools

import numpy as np
from scipy.special import expit, ndtri

import hwnoise as hn
from hwnoise.io.mnist import load_mnist, mnist_sample
from hwnoise.networks.layers.random_weights import random_conv2d, random_dense

from support.markdown import print_table

FOUR = ["additive_uncorrelated", "additive_correlated", "multiplicative_uncorrelated", "multiplicative_correlated"]
KINDS = {term.replace("_", " "): [term] for term in FOUR} | {"all four": FOUR}
BATCHES = 40


def networks():
    rng = np.random.default_rng(0)

    def dense(inputs, outputs):
        return random_dense(inputs, outputs, rng=rng)

    def cnn(*pool):
        return [random_conv2d(1, 5, 3, rng=rng), hn.Analog(), *pool, hn.Flatten(), dense(845 if pool else 3380, 10)]

    sigmoid, relu, analog, flatten = hn.Sigmoid(), hn.ReLU(), hn.Analog(), hn.Flatten()
    return {
        "784-32-10": [flatten, dense(784, 32), sigmoid, analog, dense(32, 10)],
        "784-32-10, noise before a ReLU": [flatten, dense(784, 32), analog, relu, dense(32, 10)],
        "784-32-16-10, two analog layers": [
            *(flatten, dense(784, 32), sigmoid, analog, dense(32, 16), sigmoid, analog, dense(16, 10))
        ],
        "CNN": cnn(),
        "CNN, mean pool": cnn(hn.MeanPool(2)),
        "CNN, max pool": cnn(hn.MaxPool(2)),
    }


def noise_model(terms, intensity):
    return hn.NoiseModel(**dict.fromkeys(terms, intensity))


def closed_form(net, images, noise):
    """Equation 6, with mean pooling written into the readout."""
    hidden, w = hn.Network(net.layers[:1])(images).reshape(len(images), -1), net.layers[-1].w.astype(np.float64)
    if len(w) == 845:
        w = w.reshape(5, 13, 13, 10).repeat(2, axis=1).repeat(2, axis=2).reshape(3380, 10) / 4
    own_offset, offset, own_gain, gain = (2 * getattr(noise, term) for term in FOUR)
    additive = offset * w.sum(axis=0) ** 2 + own_offset * (w**2).sum(axis=0)
    return additive + gain * (hidden @ w) ** 2 + own_gain * (1 + gain) * hidden**2 @ w**2


def brute_force(net, image, noise, repeats, rng):
    """The variance through max pooling and its relative standard error, with every neuron drawn by numpy."""
    maps = hn.Network(net.layers[:1])(image[None]).astype(np.float32)
    windows = np.ascontiguousarray(maps.reshape(5, 13, 2, 13, 2).transpose(2, 4, 0, 1, 3).reshape(4, 845))
    own_offset, offset, own_gain, gain = (float(np.sqrt(2 * getattr(noise, term))) for term in FOUR)

    def draw(deviation, *shape):
        return deviation * rng.standard_normal((100, *shape), np.float32) if deviation else 0.0

    def stratified(deviation):
        """The rare shots whose gain is negative can hold most of the variance, so chance must not set their number."""
        return (deviation * ndtri((rng.permutation(each) + rng.random(each)) / each)).astype(np.float32)

    each, batches = repeats // BATCHES // 100 * 100, []
    for _ in range(BATCHES):
        outputs = []
        for gains, offsets in zip(*(stratified(part).reshape(-1, 100, 1, 1) for part in (gain, offset)), strict=True):
            noisy = windows * (1 + gains) * (1 + draw(own_gain, 4, 845)) + offsets + draw(own_offset, 4, 845)
            outputs.append(noisy.max(axis=1) @ net.layers[-1].w)
        batches.append(np.concatenate(outputs, dtype=np.float64).var(axis=0, ddof=1))
    variance = np.mean(batches, axis=0)
    return variance, np.std(batches, axis=0, ddof=1) / np.sqrt(BATCHES) / variance


def variance_tables(trained, images, options):
    cases, rows = list(itertools.product(KINDS, (0.001, 0.1))), []
    for name in ("CNN", "CNN, mean pool"):
        x, models = images[:1000].astype(np.float64), [noise_model(KINDS[kind], d) for kind, d in cases]
        ratios = [hn.predict(trained(name), x, n).variance / closed_form(trained(name), x, n) for n in models]
        rows.append((name, float(np.abs(np.array(ratios) - 1).max())))
    print_table(("Network", "Worst relative error against the closed form"), rows)

    net, few, rng, rows = trained("CNN, max pool"), images[: options.reference_images], np.random.default_rng(0), []
    for kind, intensity in cases:
        noise = noise_model(KINDS[kind], intensity)
        truth, doubt = np.swapaxes([brute_force(net, x, noise, options.reference_repeats, rng) for x in few], 0, 1)
        predicted = hn.predict(net, few, noise)
        errors = 100 * np.abs(predicted.variance / truth - 1)
        rows.append((kind, intensity, predicted.method, np.median(errors), errors.max(), 100 * doubt.max()))
    print_table(("Max pooling", "D", "Method", "Median error, %", "Worst, %", "Reference's standard error, %"), rows)


def layer_by_hand(layer, x):
    """No hwnoise code: only the layer's weights."""
    match type(layer).__name__:
        case "Dense":
            return x @ layer.w + layer.b
        case "Conv2d":
            windows = np.lib.stride_tricks.sliding_window_view(x, layer.w.shape[2:], axis=(2, 3))
            return np.einsum("ncyxij,fcij->nfyx", windows, layer.w, optimize=True) + layer.b[:, None, None]
        case "MaxPool" | "MeanPool":
            corners = [x[..., row::2, column::2] for row in (0, 1) for column in (0, 1)]
            return sum(corners) / 4 if layer.affine else np.maximum.reduce(corners)
        case "Flatten":
            return x.reshape(len(x), -1)
    return {"Sigmoid": expit, "ReLU": lambda x: np.maximum(x, 0)}[type(layer).__name__](x)


def accuracy_by_hand(net, images, labels, noise, repeats, rng):
    """The papers' formula with all four of its draws, in plain numpy; and the standard error."""
    own_offset, offset, own_gain, gain = (float(np.sqrt(2 * getattr(noise, term))) for term in FOUR)

    def draw(deviation, shape):
        return deviation * rng.standard_normal(shape, np.float32) if deviation else 0.0

    right, first = [], min(net.analog)
    for image, label in zip(
        *(np.array_split(each, -(-len(labels) * repeats // 200)) for each in (images, labels)), strict=True
    ):
        x = image
        for index, layer in enumerate(net.layers):
            if isinstance(layer, hn.Analog):
                x = np.repeat(x, repeats, axis=0) if index == first else x
                shared = (len(x),) + (1,) * (x.ndim - 1)
                x = x * (1 + draw(gain, shared)) * (1 + draw(own_gain, x.shape))
                x = x + draw(offset, shared) + draw(own_offset, x.shape)
            else:
                x = layer_by_hand(layer, x)
        right.append((x.argmax(axis=1).reshape(-1, repeats) == label[:, None]).mean(axis=1))
    right = np.concatenate(right)
    return right.mean(), np.sqrt(np.mean(right * (1 - right)) / (repeats - 1) / len(right))


def accuracy_table(trained, images, labels, repeats):
    rows, rng = [], np.random.default_rng(0)
    for name in networks():
        found = []
        for kind, intensity in itertools.product(KINDS, (0.01, 0.3)):
            net, noise = trained(name), noise_model(KINDS[kind], intensity)
            truth, error = accuracy_by_hand(net, images, labels, noise, repeats, rng)
            found.append((100 * abs(hn.predict(net, images, noise).accuracy(labels).value - truth), 100 * error))
        misses, errors = np.transpose(found)
        rows.append((name, float(np.median(misses)), misses.max(), errors.max()))
    print_table(("Network", "Median miss, points", "Worst miss", "Reference's largest standard error"), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["variance", "accuracy"])
    parser.add_argument("--mnist", help="a folder with the IDX files; without it the shipped sample is used")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--images", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--reference-images", type=int, default=1)
    parser.add_argument("--reference-repeats", type=int, default=40_000)
    options = parser.parse_args()
    mnist, done = load_mnist(options.mnist) if options.mnist else mnist_sample(), {}

    def trained(name):
        if name not in done:
            net = hn.Network(networks()[name])
            done[name] = hn.train(net, mnist.train_images, mnist.train_labels, epochs=options.epochs, rng=0)
        return done[name]

    images, labels = mnist.test_images[: options.images], mnist.test_labels[: options.images]
    if "variance" in options.parts:
        variance_tables(trained, images, options)
    if "accuracy" in options.parts:
        accuracy_table(trained, images, labels, options.repeats)


if __name__ == "__main__":
    main()
