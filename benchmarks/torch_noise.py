"""`AnalogNoise` on the CPU against the four noises written by hand in torch.

usage: python benchmarks/torch_noise.py [--small]
"""

import math
import sys

import torch
from jobs import FOUR
from timing import best_seconds, print_table

import hwnoise as hn
from hwnoise.torch import AnalogNoise

D = 1e-3


def by_hand(x):
    deviation, shared = math.sqrt(2 * D), (len(x), 1)
    gain = (1 + deviation * torch.randn(shared)) * (1 + deviation * torch.randn_like(x))
    return x * gain + deviation * torch.randn(shared) + deviation * torch.randn_like(x)


def row(shape):
    x, gradient = torch.rand(shape), torch.ones(shape)
    learning = x.clone().requires_grad_()
    jobs = (lambda noise: noise(x), lambda noise: torch.autograd.grad(noise(learning), learning, gradient))
    cells = [f"{shape[0]} × {shape[1]}"]
    for job in jobs:
        ours, theirs = (
            1e9 * best_seconds(lambda job=job, noise=noise: job(noise), 9) / x.numel()
            for noise in (AnalogNoise(hn.NoiseModel(**dict.fromkeys(FOUR, D))), by_hand)
        )
        cells += [ours, theirs, theirs / ours]
    return cells


if __name__ == "__main__":
    shapes = [(32, 100), (256, 1024), (1024, 4096), (4096, 4096), (64, 262_144)]
    header = ["Forward (ns a value)", "By hand", "Ratio", "Forward and backward", "By hand", "Ratio"]
    print_table(["Rows × neurons", *header], [row(shape) for shape in shapes[: 3 if "--small" in sys.argv else None]])
