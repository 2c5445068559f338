"""The best linear encoder, beside L-BFGS with exact gradients. Usage: linear.py [INPUTS]

The signal is the middle pixels of the MNIST sample. L-BFGS is told the answer, and stops once it is within 1e-6 of it.
"""

import sys
import time

import numpy as np
from timing import best_seconds, print_table

from hwnoise.io.mnist import mnist_sample
from hwnoise.networks import best_code
from hwnoise.studies.papers.linear import optimized_error


def compare(pixels, channels, bound):
    signal, steps = np.cov(pixels.T), np.arange(channels)
    noise = 0.01 * (0.6 ** np.abs(steps - steps[:, None]) + 0.5)
    error = best_code(signal, noise, **{bound: channels}).error
    own = best_seconds(lambda: best_code(signal, noise, **{bound: channels}).decoder)
    start = time.perf_counter()
    found = optimized_error(signal, noise, bound, channels, np.random.default_rng(0), goal=error * (1 + 1e-6))
    peer = time.perf_counter() - start
    return len(signal), channels, bound, own, peer, found / error - 1, peer / own


if __name__ == "__main__":
    images, inputs = mnist_sample().flat().train_images, int(sys.argv[1]) if sys.argv[1:] else 784
    rows = [
        compare(images[:, (784 - size) // 2 :][:, :size], channels, bound)
        for size, channels in ((inputs // 8, 8), (inputs, 8), (inputs, 32))
        for bound in ("power", "weight")
    ]
    print_table(["Inputs", "Channels", "Bound", "hwnoise (s)", "L-BFGS (s)", "Its excess error", "Times as fast"], rows)
