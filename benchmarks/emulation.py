"""Sampling all four noises, beside the same formula in torch and in numpy: in place, in blocks, one draw a value."""

import numpy as np
import torch
from jobs import TERMS, TYPICAL
from timing import best_seconds, print_table

import hwnoise as hn

OWN_OFFSET, OFFSET, OWN_GAIN, GAIN = np.sqrt(2 * np.array(TYPICAL[:4])).tolist()
BLOCK_VALUES = 1 << 18


def blocks(patterns, repeats, channels):
    rows, times = max(1, BLOCK_VALUES // (repeats * channels)), max(1, BLOCK_VALUES // channels)
    return [
        (slice(p, p + rows), slice(r, r + times)) for p in range(0, patterns, rows) for r in range(0, repeats, times)
    ]


def in_torch(x, repeats):
    out, floor = x.new_empty(len(x), repeats, x.shape[1]), x.new_tensor(OWN_OFFSET**2)
    for rows, times in blocks(*out.shape):
        part = out[rows, times]
        gain, offset = x.new_empty(2, *part.shape[:2], 1).normal_()
        torch.mul(x[rows, None], gain.mul_(GAIN).add_(1), out=part)
        deviation = torch.addcmul(floor, part, part, value=OWN_GAIN**2).sqrt_()
        # hwnoise draws in float32 whatever the readings' type.
        part.addcmul_(deviation, torch.randn(part.shape)).add_(offset, alpha=OFFSET)
    return out


def in_numpy(x, repeats, rng):
    out = np.empty((len(x), repeats, x.shape[1]), x.dtype)
    for rows, times in blocks(*out.shape):
        part = out[rows, times]
        gain, offset = rng.standard_normal((2, *part.shape[:2], 1), np.float32)
        np.multiply(x[rows, None], 1 + GAIN * gain, out=part)
        noise = np.square(part)
        noise += (OWN_OFFSET / OWN_GAIN) ** 2
        np.sqrt(noise, out=noise)
        noise *= OWN_GAIN * rng.standard_normal(part.shape, np.float32)
        part += noise
        part += OFFSET * offset
    return out


def row(patterns, repeats, channels, dtype):
    rng = np.random.default_rng(0)
    x = rng.random((patterns, channels)).astype(dtype)
    device = hn.Emulator(channels, hn.NoiseModel(**dict(zip(TERMS, TYPICAL, strict=True))))
    ours = best_seconds(lambda: device.measure(x, repeats), 9)
    peers = (
        best_seconds(lambda: in_torch(torch.from_numpy(x), repeats)),
        best_seconds(lambda: in_numpy(x, repeats, rng), 2),
    )
    size = f"{patterns:,} × {repeats:,} × {channels:,}"
    return [size, dtype.__name__, ours / x.size / repeats * 1e9, *(peer / ours for peer in peers)]


if __name__ == "__main__":
    shapes = [(16, 250, 4096), (4000, 1, 3001), (10, 100_000, 13), (1_000_000, 1, 13), (10, 150, 11)]
    rows = [row(*shape, dtype) for shape in shapes for dtype in (np.float32, np.float64)]
    print_table(["Patterns × repeats × channels", "Type", "ns a value", "Times torch", "Times numpy"], rows)
