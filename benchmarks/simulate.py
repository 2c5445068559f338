"""`simulate` beside hand-written torch: a CNN under all four noises, with the convolution computed once.

    python benchmarks/simulate.py [--mnist FOLDER] [--images 10000] [--repeats 100]

Drawing every neuron takes torch many seconds, so that is timed on `--peer-images` and scaled up.
Max pooling is quicker on a flat background, so it is also timed on random images, which have none.
"""

import argparse
import functools
import math

import numpy as np
import torch
from timing import best_seconds, print_table
from torch.nn import functional

import hwnoise as hn
from hwnoise.io.mnist import load_mnist, mnist_sample
from hwnoise.networks.layers.random_weights import random_conv2d, random_dense

INTENSITY = 1e-3
DEVIATION = math.sqrt(2 * INTENSITY)
NOISE = hn.NoiseModel(
    additive_uncorrelated=INTENSITY,
    additive_correlated=INTENSITY,
    multiplicative_uncorrelated=INTENSITY,
    multiplicative_correlated=INTENSITY,
)


def cnn(shape, filters, size, pool, classes):
    layers = [random_conv2d(shape[0], filters, size, rng=0), hn.Analog(), *([pool] if pool else []), hn.Flatten()]
    return hn.Network([*layers, random_dense(hn.Network(layers).shapes(shape)[-1][0], classes, rng=1)])


@torch.inference_mode()
def every_neuron(net, images, repeats, batch):
    """One draw for each neuron, and in place wherever torch allows."""
    convolution, pool, readout = net.layers[0], net.layers[2], net.layers[-1]
    kernels, kernel_bias, w, b = map(torch.from_numpy, (convolution.w, convolution.b, readout.w, readout.b))
    found = []
    for part in torch.from_numpy(images).split(batch):
        clean = functional.conv2d(part, kernels, kernel_bias)[:, None]
        gain, offset = torch.randn(2, len(part), repeats, 1, 1, 1).mul_(DEVIATION)
        noisy = clean * gain.add_(1)
        noisy.addcmul_(noisy.square().add_(1).sqrt_(), torch.randn(noisy.shape), value=DEVIATION)
        noisy = noisy.add_(offset).flatten(0, 1)
        if isinstance(pool, hn.MaxPool | hn.MeanPool):
            noisy = (functional.avg_pool2d if pool.affine else functional.max_pool2d)(noisy, pool.size)
        found.append(summary(torch.addmm(b, noisy.flatten(1), w).reshape(len(part), repeats, -1)))
    return [torch.cat(parts).numpy() for parts in zip(*found, strict=True)]


@torch.inference_mode()
def output_space(net, images, repeats, batch):
    """As hwnoise does it: given the shared gain the outputs are Gaussian, so only they are drawn."""
    convolution, pool, readout = net.layers[0], net.layers[2], net.layers[-1]
    kernels, kernel_bias, w, b = map(torch.from_numpy, (convolution.w, convolution.b, readout.w, readout.b))
    if isinstance(pool, hn.MeanPool):
        w = (
            w.view(*net.shapes(images.shape[1:])[3], -1).repeat_interleave(2, 1).repeat_interleave(2, 2).flatten(0, 2)
            / 4
        )
    size, found = len(b), []
    rows, columns = torch.tril_indices(size, size)
    products, steady = w[:, rows] * w[:, columns], torch.linalg.cholesky(w.T @ w + torch.outer(w.sum(0), w.sum(0))).T
    for part in torch.from_numpy(images).split(batch):
        clean, growing = functional.conv2d(part, kernels, kernel_bias).flatten(1), torch.zeros(len(part), size, size)
        signal = clean @ w
        growing[:, rows, columns] = clean.square_() @ products
        gain = torch.randn(len(part), repeats, 1).mul_(DEVIATION).add_(1)
        own, other = torch.randn(2, len(part), repeats, size).mul_(DEVIATION)
        outputs = torch.baddbmm(signal[:, None], own, torch.linalg.cholesky_ex(growing).L.mT).mul_(gain)
        found.append(summary(outputs.add_(other @ steady).add_(b)))
    return [torch.cat(parts).numpy() for parts in zip(*found, strict=True)]


def summary(outputs):
    mean = outputs.mean(1, keepdim=True)
    return mean[:, 0], (outputs - mean).square_().sum(1) / (outputs.shape[1] - 1), outputs.argmax(2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", help="a folder with the IDX files; without it the shipped sample is repeated")
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--peer-images", type=int, default=200)
    options = parser.parse_args()
    count, repeats = options.images, options.repeats
    digits = np.resize((load_mnist(options.mnist) if options.mnist else mnist_sample()).test_images, (count, 1, 28, 28))
    colours = np.random.default_rng(0).random((math.ceil(count / 5), 3, 32, 32), np.float32)
    jobs = [
        ("MNIST, 5 filters 3×3", digits, 5, 3, None, 10),
        ("MNIST, 5 filters 3×3, max pool 2", digits, 5, 3, hn.MaxPool(2), 10),
        ("MNIST, 5 filters 3×3, mean pool 2", digits, 5, 3, hn.MeanPool(2), 10),
        ("MNIST, 2 filters 5×5, max pool 3", digits, 2, 5, hn.MaxPool(3), 10),
        ("Random 3×32×32, 8 filters 5×5, 20 classes", colours, 8, 5, None, 20),
        ("Random 3×32×32, 8 filters 5×5, max pool 2, 20 classes", colours, 8, 5, hn.MaxPool(2), 20),
    ]
    rows = []
    for name, images, *design in jobs:
        net, few = cnn(images.shape[1:], *design), images[: options.peer_images]
        ours = best_seconds(functools.partial(hn.simulate, net, images, NOISE, repeats, rng=0), 3)
        plain = min(best_seconds(functools.partial(every_neuron, net, few, repeats, batch), 1) for batch in (1, 8))
        peers, peer = [plain * len(images) / len(few) / ours, "no such form"], every_neuron
        if not isinstance(net.layers[2], hn.MaxPool):
            peer = output_space
            peers[1] = min(best_seconds(functools.partial(peer, net, images, repeats, n), 2) for n in (128, 512)) / ours
        agreement = hn.simulate(net, few, NOISE, repeats, rng=0).variance.mean() / peer(net, few, repeats, 8)[1].mean()
        rows.append((name, f"{len(images):,} × {repeats}", ours, *peers, float(agreement)))
    peers = "Times torch, every neuron", "Times torch, in output space"
    print_table(("Network", "Images × repeats", "hwnoise, s", *peers, "Ratio of variances"), rows)


if __name__ == "__main__":
    main()
