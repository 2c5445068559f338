"""`simulate` on deep networks beside hand-written torch, and `predict` beside `simulate` at the same precision.

The torch version computes the clean layers once, works in place and in blocks, and takes one draw a value. It has the
five terms, the tiles and the range's clipping, and leaves out whatever else a calibration found.
"""

import functools
import itertools
import sys

import numpy as np
import torch
from jobs import TERMS, TYPICAL, calibrated, lenet, photonic
from timing import best_seconds, print_table
from torch.nn import functional

import hwnoise as hn

DIGITS = hn.mnist_sample()


def networks():
    rng, relu = np.random.default_rng(0), [hn.ReLU(), hn.Analog()]
    dense, conv = (functools.partial(make, rng=rng) for make in (hn.random_dense, hn.random_conv2d))
    hidden = [layer for sizes in itertools.pairwise([784, 300, 200, 100, 50]) for layer in (dense(*sizes), *relu)]
    vgg = [conv(3, 16, 3, padding=1), *relu, conv(16, 16, 3, padding=1), *relu, hn.MaxPool(2), conv(16, 32, 3), *relu]
    strided = [conv(1, 8, 4, stride=2), hn.Tanh(), hn.Analog(), conv(8, 24, 3, stride=2), hn.Tanh(), hn.Analog()]
    digits, colours = DIGITS.test_images[:200], rng.random((40, 3, 32, 32), np.float32)
    return {
        "LeNet-5": (lenet(), digits),
        "784-300-200-100-50-10": (hn.Network([hn.Flatten(), *hidden, dense(50, 10)]), DIGITS.test_images[:1000]),
        "Three 3×3 convolutions": (hn.Network([*vgg, hn.MeanPool(2), hn.Flatten(), dense(1568, 10)]), colours),
        "Two strided convolutions": (hn.Network([*strided, hn.Flatten(), dense(864, 10)]), digits),
    }


def analog_by_hand(layer, noise):
    own_offset, offset, own_gain, gain = (2 * getattr(noise, term) for term in TERMS[:4])
    (low, high), (start, stop) = layer.range, noise.span
    scale = (stop - start) / (high - low)
    shift, floor = start / scale - low, torch.tensor(own_offset / scale**2)

    def forward(batch):
        flat = batch.flatten(1).clamp_(low, high).add_(shift)
        idle = -flat.shape[1] % noise.channels
        x = (functional.pad(flat, (0, idle)) if idle else flat).view(len(flat), -1, noise.channels)
        shared = torch.randn(2, *x.shape[:2], 1)
        variance = torch.add(floor, x, alpha=noise.shot / scale) if noise.shot else floor
        x.mul_(shared[0].mul_(gain**0.5).add_(1))
        x.addcmul_(torch.addcmul(variance, x, x, value=own_gain).sqrt_(), torch.randn(x.shape))
        x.add_(shared[1].mul_(offset**0.5 / scale).sub_(shift))
        return x.flatten(1)[:, : flat.shape[1]].reshape(batch.shape)

    return forward


def in_torch(layer, noise):
    if isinstance(layer, hn.Analog):
        return analog_by_hand(layer, noise)
    if isinstance(layer, hn.Dense | hn.Conv2d):
        w, b = torch.from_numpy(layer.w), torch.from_numpy(layer.b)
        if isinstance(layer, hn.Dense):
            return lambda batch: torch.addmm(b, batch, w)
        return lambda batch: functional.conv2d(batch, w, b, layer.stride, layer.padding)
    return {
        hn.ReLU: torch.relu_,
        hn.Tanh: torch.tanh_,
        hn.Flatten: lambda batch: batch.flatten(1),
        # Four strided views beat max_pool2d, which also finds the indices.
        hn.MaxPool: lambda x: torch.maximum(
            *torch.maximum(x[..., ::2, :], x[..., 1::2, :]).unflatten(3, (-1, 2)).unbind(4)
        ),
        hn.MeanPool: lambda batch: functional.avg_pool2d(batch, 2),
    }[type(layer)]


@torch.inference_mode()
def by_hand(net, x, noise, repeats, block_values):
    steps, first, found = [in_torch(layer, noise) for layer in net.layers], min(net.analog), []
    widest = max(int(np.prod(shape)) for shape in net.shapes(x.shape[1:])[first:])
    for batch in torch.from_numpy(x).split(max(1, block_values // (widest * repeats))):
        for index, step in enumerate(steps):
            batch = step(batch.repeat_interleave(repeats, 0) if index == first else batch)
        outputs = batch.view(-1, repeats, batch.shape[1])
        found.append((outputs.mean(1), outputs.var(1), outputs.argmax(2)))
    return [torch.cat(parts).numpy() for parts in zip(*found, strict=True)]


def simulate_row(net, x, hardware, repeats=50):
    noise = getattr(hardware, "noise", hardware)
    ours = best_seconds(lambda: hn.simulate(net, x, hardware, repeats, rng=0), 3)
    placed = hn.place(net, x, noise)
    peer = min(best_seconds(functools.partial(by_hand, placed, x, noise, repeats, 1 << bits), 1) for bits in (18, 20))
    return peer / ours


def predict_row(name, net, x, cal):
    labels = net(x).argmax(axis=1)
    shares = hn.simulate(net, x, cal, 200, rng=0)._votes.right(labels)
    ours = best_seconds(lambda: hn.predict(net, x, cal, standard_error=0.0015).accuracy(labels), 2)
    repeats = max(2, round(max(np.mean(shares * (1 - shares)) / 0.0015**2, 3 / (1.96 * 0.0015)) / len(x)))
    return name, ours, repeats, best_seconds(lambda: hn.simulate(net, x, cal, repeats, rng=0).accuracy(labels), 2)


if __name__ == "__main__":
    widths, jobs = [int(width) for width in sys.argv[1:]] or [4, 8, 64, 256], networks()
    typed = hn.NoiseModel(**dict(zip(TERMS, TYPICAL, strict=True)), span=(0, 1))
    devices = {f"typed, {width}": typed.replace(channels=width) for width in widths}
    devices |= {f"calibrated, {width}": calibrated(photonic(width), width) for width in widths}
    rows = [[name, *(simulate_row(*job, each) for each in devices.values())] for name, job in jobs.items()]
    print_table(["Times as fast as torch", *devices], rows)
    rows = [predict_row(name, *job, calibrated(photonic(8), 8)) for name, job in jobs.items()]
    print_table(["Accuracy to 0.15 points", "`predict`, s", "Repeats", "`simulate`, s"], rows)
