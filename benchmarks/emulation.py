"""Sampling all four noises, beside the same formula written by hand in torch and in numpy."""

import numpy as np
import torch
from jobs import TERMS, TYPICAL
from timing import best_seconds, print_table

import hwnoise as hn

OWN_OFFSET, OFFSET, OWN_GAIN, GAIN = np.sqrt(2 * np.array(TYPICAL[:4])).tolist()


def by_hand(x, repeats, normal):
    each, shared = (len(x), repeats, x.shape[1]), (len(x), repeats, 1)
    gains = (1 + GAIN * normal(shared)) * (1 + OWN_GAIN * normal(each))
    return x[:, None] * gains + OFFSET * normal(shared) + OWN_OFFSET * normal(each)


def row(patterns, repeats, channels, dtype):
    rng = np.random.default_rng(0)
    x = rng.random((patterns, channels)).astype(dtype)
    device, tensor = hn.Emulator(channels, hn.NoiseModel(**dict(zip(TERMS, TYPICAL, strict=True)))), torch.from_numpy(x)
    ours = best_seconds(lambda: device.measure(x, repeats), 9)
    in_torch = best_seconds(lambda: by_hand(tensor, repeats, lambda shape: torch.randn(shape, dtype=tensor.dtype)))
    in_numpy = best_seconds(lambda: by_hand(x, repeats, lambda shape: rng.standard_normal(shape, dtype)), 3)
    size = f"{patterns:,} × {repeats:,} × {channels:,}"
    return [size, dtype.__name__, ours / x.size / repeats * 1e9, in_torch / ours, in_numpy / ours]


if __name__ == "__main__":
    shapes = [(16, 250, 4096), (5000, 1, 3380), (10, 100_000, 13), (1_000_000, 1, 13), (10, 150, 11)]
    rows = [row(*shape, dtype) for shape in shapes for dtype in (np.float32, np.float64)]
    print_table(["Patterns × repeats × channels", "Type", "ns a value", "Times torch", "Times numpy"], rows)
