"""The budget, the tolerance and the ranking of remedies: their times, and their promises beside what then happens.

    python benchmarks/decisions.py [--mnist FOLDER] [--seeds 1]

The tolerance is checked by `simulate`. Each recommended remedy is checked by `run` on an emulator, on images that the
ranking never saw.
"""

import argparse
import math
import time

import numpy as np
from timing import print_table

import hwnoise as hn
from hwnoise.io.mnist import load_mnist, mnist_sample
from hwnoise.networks import random_dense

NOISES = {
    "both additive at 0.05": hn.NoiseModel(additive_uncorrelated=0.05, additive_correlated=0.05),
    "0.1 uncorrelated, 0.01 correlated": hn.NoiseModel(additive_uncorrelated=0.1, additive_correlated=0.01),
    "all four at 0.01, 32 channels": hn.NoiseModel(
        additive_uncorrelated=0.01,
        additive_correlated=0.01,
        multiplicative_uncorrelated=0.01,
        multiplicative_correlated=0.01,
    ).on_device(32),
}


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def tolerance_misses(net, x, labels):
    clean, misses = np.mean(net(x).argmax(axis=1) == labels), []
    for wanted in (clean - 0.01, clean - 0.05, 0.7):
        for term, most in hn.noise_tolerance(net, x, hn.NoiseModel(), labels, wanted).intensities.items():
            if math.isfinite(most):
                simulated = hn.simulate(net, x, hn.NoiseModel(**{term: most}), 100, rng=0)
                misses.append(100 * abs(simulated.accuracy(labels).value - wanted))
    return misses


def measured(tried, noise, x, labels, clean):
    device = hn.Emulator(noise.width or tried.channels, noise, rng=0)
    result = hn.run(tried.network, x, device, device.noise, 10, progress=False)
    return np.array([result.rms_error(clean), result.accuracy(labels).value])


def ranking_row(net, x, labels, noise):
    (seen, new), (seen_labels, new_labels) = np.array_split(x, 2), np.array_split(labels, 2)
    ranking, seconds = timed(hn.rank_remedies, net, seen, noise, seen_labels)
    advised = [tried for tried in ranking.remedies if tried.recommended]
    before, *after = (measured(tried, noise, new, new_labels, net(new)) for tried in (ranking.baseline, *advised))
    errors, accuracies = np.transpose(after)
    gains = before[0] / errors
    miss = np.abs(gains / [tried.gain for tried in advised] - 1).max()
    return len(advised), 100 * miss, gains.min(), 100 * (accuracies.min() - before[1]), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", help="a folder with the IDX files; without it the shipped sample is used")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    digits = (load_mnist(options.mnist) if options.mnist else mnist_sample()).flat()
    x, labels, inverse, rankings = digits.test_images, digits.test_labels, [], []
    for seed in range(options.seeds):
        rng = np.random.default_rng(seed)
        net = hn.Network([random_dense(784, 100, rng=rng), hn.Sigmoid(), hn.Analog(), random_dense(100, 10, rng=rng)])
        net = hn.train(net, digits.train_images, digits.train_labels, rng=rng, progress=False)
        misses, job = tolerance_misses(net, x, labels), (net, x, NOISES["both additive at 0.05"], labels)
        times = timed(hn.noise_budget, *job)[1], timed(hn.noise_tolerance, *job, 0.8)[1]
        inverse.append((seed, len(misses), max(misses), *times))
        rankings += [(name, seed, *ranking_row(net, x, labels, noise)) for name, noise in NOISES.items()]
    print_table(("Seed", "Tolerances", "Worst miss, points", "Budget, s", "Tolerance, s"), inverse)
    header = ("Noise", "Seed", "Advised", "Worst miss of the gain, %", "Least gain", "Least points won", "Ranking, s")
    print_table(header, rankings)


if __name__ == "__main__":
    main()
