"""Measured products: `calibrate` beside `lstsq` alone. python calibrating_products.py [SHARE OF THE ROWS]"""

import sys
from functools import partial

import numpy as np
from timing import best_seconds, print_table

import hwnoise as hn

SHAPES = [(100_000, 256, 256), (20_000, 500, 60), (1_000_000, 16, 16)]


def products(rows, inputs, outputs):
    """With wrong weights, a shared gain, and heavy tails, so that every part of the fit has work to do."""
    rng = np.random.default_rng(0)
    x, w = rng.random((rows, inputs)), rng.uniform(-1, 1, (inputs, outputs))
    signal = x @ (w + 0.05 * rng.normal(size=w.shape))
    return signal * rng.normal(1, 0.01, (rows, 1)) + rng.laplace(0, 0.05, signal.shape), x, w


def calibrate(y, x, w):
    return hn.calibrate(hn.Products(y, inputs=x, weights=w))


def main(share):
    table = []
    for rows, inputs, outputs in SHAPES:
        y, x, w = products(rows := int(share * rows), inputs, outputs)
        ours, peer = best_seconds(partial(calibrate, y, x, w), 2), best_seconds(partial(np.linalg.lstsq, x, y), 2)
        table.append([f"{rows:,} of {inputs} × {outputs}", ours, peer, ours / peer])
    print_table(["Products", "`calibrate` (s)", "`lstsq` alone (s)", "Ratio"], table)


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1.0)
