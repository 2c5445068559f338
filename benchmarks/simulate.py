"""`simulate` beside hand-written torch: a CNN under all four noises, with the convolution computed once.

    python benchmarks/simulate.py [--mnist FOLDER] [--images 10000] [--repeats 100]

Torch takes about a minute for a whole job, so it is timed on `--peer-images` and scaled up; its time is linear in them.
Max pooling is quicker on a flat background, so it is also timed on random images, which have none.
"""

import argparse
import functools
import math

import numpy as np
import torch
from timing import best_seconds, print_table

import hwnoise as hn
from hwnoise.io.mnist import load_mnist, mnist_sample
from hwnoise.networks.layers.random_weights import random_conv2d, random_dense

INTENSITY = 1e-3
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
def by_hand(net, images, repeats, batch):
    """Two draws for each neuron, as the formula has them, and in place wherever torch allows."""
    convolution, pool, readout = net.layers[0], net.layers[2], net.layers[-1]
    kernels, kernel_bias, w, b = map(torch.from_numpy, (convolution.w, convolution.b, readout.w, readout.b))
    deviation, found = math.sqrt(2 * INTENSITY), []
    for part in torch.from_numpy(images).split(batch):
        clean = torch.nn.functional.conv2d(part, kernels, kernel_bias)[:, None]
        shape, shared = (len(part), repeats, *clean.shape[2:]), (len(part), repeats, 1, 1, 1)
        noisy = torch.empty(shape).normal_(1, deviation).mul_(clean).mul_(torch.empty(shared).normal_(1, deviation))
        noisy.add_(torch.randn(shape), alpha=deviation).add_(torch.randn(shared), alpha=deviation)
        noisy = noisy.flatten(0, 1)
        if isinstance(pool, hn.MaxPool):
            noisy = torch.nn.functional.max_pool2d(noisy, pool.size)
        elif isinstance(pool, hn.MeanPool):
            noisy = torch.nn.functional.avg_pool2d(noisy, pool.size)
        outputs = torch.addmm(b, noisy.flatten(1), w).reshape(len(part), repeats, -1)
        found.append((outputs.mean(1), outputs.var(1), outputs.argmax(2)))
    return [torch.cat(parts).numpy() for parts in zip(*found, strict=True)]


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
        peer = min(best_seconds(functools.partial(by_hand, net, few, repeats, batch), 1) for batch in (1, 8))
        peer *= len(images) / len(few)
        agreement = (
            hn.simulate(net, few, NOISE, repeats, rng=0).variance.mean() / by_hand(net, few, repeats, 8)[1].mean()
        )
        rows.append((name, f"{len(images):,} × {repeats}", ours, peer, f"{peer / ours:.1f}", float(agreement)))
    print_table(("Network", "Images × repeats", "hwnoise, s", "torch, s", "Speed-up", "Ratio of variances"), rows)


if __name__ == "__main__":
    main()
