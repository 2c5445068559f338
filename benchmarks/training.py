"""One epoch of training with all four noises, beside hand-written torch. Usage: training.py [SAMPLES]"""

import itertools
import math
import sys

import numpy as np
import torch
from timing import best_seconds, print_table

import hwnoise as hn
from hwnoise.io.mnist import mnist_sample
from hwnoise.networks import random_conv2d, random_dense
from hwnoise.studies import KINDS

D = 0.01
NOISE = hn.NoiseModel(**dict.fromkeys(KINDS, D))


class TorchNoise(torch.nn.Module):
    def forward(self, x):
        sigma, shared = math.sqrt(2 * D), (len(x), *[1] * (x.ndim - 1))
        gain = (1 + sigma * torch.randn(shared)) * (1 + sigma * torch.randn_like(x))
        return x * gain + sigma * (torch.randn(shared) + torch.randn_like(x))


def dense(*sizes):
    ours, theirs = [], []
    for pair in itertools.pairwise(sizes):
        ours += [random_dense(*pair, rng=0), hn.Sigmoid(), hn.Analog()]
        theirs += [torch.nn.Linear(*pair), torch.nn.Sigmoid(), TorchNoise()]
    return "-".join(map(str, sizes)), sizes[:1], ours[:-2], theirs[:-2]


def cnn():
    ours = [random_conv2d(1, 5, 3, rng=0), hn.Analog(), hn.MaxPool(2), hn.Flatten(), random_dense(845, 10, rng=0)]
    nn = torch.nn
    theirs = [nn.Conv2d(1, 5, 3), TorchNoise(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(845, 10)]
    return "CNN with max pooling", (1, 28, 28), ours, theirs


def compare(images, labels, batch, name, shape, ours, theirs):
    x = np.ascontiguousarray(images[:, : math.prod(shape)]).reshape(-1, *shape)
    net, model = hn.Network(ours), torch.nn.Sequential(*theirs)
    inputs, targets = torch.from_numpy(x), torch.from_numpy(labels)

    def torch_epoch():
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        for chosen in torch.randperm(len(x)).split(batch):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs[chosen]), targets[chosen]).backward()
            optimizer.step()

    own = best_seconds(lambda: hn.train(net, x, labels, NOISE, epochs=1, batch_size=batch, rng=0, progress=False), 3)
    peer = []
    for threads in sorted({1, torch.get_num_threads()}):
        torch.set_num_threads(threads)
        peer.append(best_seconds(torch_epoch, 3))
    return name, batch, own, min(peer), min(peer) / own


if __name__ == "__main__":
    digits = mnist_sample().flat()
    chosen = np.arange(int(sys.argv[1]) if sys.argv[1:] else 60_000) % len(digits.train_labels)
    cases = [
        (32, dense(784, 20, 10)),
        (128, dense(784, 20, 10)),
        (64, dense(784, 100, 10)),
        (32, dense(400, 64, 64, 10)),
        (256, dense(784, 1000, 10)),
        (32, cnn()),
    ]
    rows = [compare(digits.train_images[chosen], digits.train_labels[chosen], batch, *case) for batch, case in cases]
    print_table(["Network", "Batch", "hwnoise (s)", "torch (s)", "Times as fast"], rows)
