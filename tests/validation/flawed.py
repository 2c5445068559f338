"""Is a prediction ever confidently wrong? Usage: python -m validation.flawed [BENCHES] [FIRST_SEED]

Each bench is calibrated with every default, and runs 1,500 samples twice. A prediction is wrong if it misses the run
by over 2 points, and the run lies over 1 point outside its interval.
"""

import functools
import sys
from typing import NamedTuple

import numpy as np

import hwnoise as hn

from support.flawed_benches import FlawedBench
from support.markdown import print_table

SAMPLES = 1500


@functools.cache
def job(kind):
    """A digit classifier, or a random network whose labels are its own clean answers, and so has thin margins."""
    rng = np.random.default_rng(kind)
    hidden, activation = ((32, hn.Sigmoid()), (24, hn.ReLU()), (16, hn.Sigmoid()))[kind]
    if kind == 2:
        w, x = rng.normal(size=(hidden, 4)), rng.normal(size=(SAMPLES, 6))
        net = hn.Network(
            [hn.Dense(rng.normal(size=(6, hidden))), activation, hn.Analog(), hn.Dense(w - w.mean(axis=0))]
        )
        return net, x, net(x).argmax(axis=1)
    digits = hn.mnist_sample().flat()
    layers = [hn.random_dense(784, hidden, rng=rng), activation, hn.Analog(), hn.random_dense(hidden, 10, rng=rng)]
    net = hn.train(hn.Network(layers), digits.train_images, digits.train_labels, epochs=5, learning_rate=3e-3, rng=rng)
    return net, digits.test_images[:SAMPLES], digits.test_labels[:SAMPLES]


class Outcome(NamedTuple):
    """In points."""

    predicted: float
    low: float
    high: float
    ran: float
    problems: list[str]

    @property
    def wrong(self):
        return abs(self.predicted - self.ran) > 2 and not self.low - 1 <= self.ran <= self.high + 1


def outcome(bench, kind):
    net, x, labels = job(kind)
    cal = hn.calibrate(hn.acquire(bench, progress=False))
    predicted = hn.predict(net, x, cal).accuracy(labels)
    ran = hn.run(net, x, bench, cal, 2, progress=False).accuracy(labels)
    figures = predicted.value, predicted.low, predicted.high, ran.value
    return Outcome(*(round(100 * figure, 2) for figure in figures), [problem.code for problem in cal.problems])


def main(count=300, first_seed=0):
    found, refused = [], 0
    for seed in range(first_seed, first_seed + count):
        bench = FlawedBench(seed)
        try:
            found.append(one := outcome(bench, seed % 3))
        except hn.HwnoiseError as error:
            refused += 1
            print(f"refused: seed {seed}, {bench}: {error}", flush=True)
            continue
        if one.wrong or one.high - one.low > 8:
            print(f"{'WRONG' if one.wrong else 'wide'}: seed {seed}, {bench}: {one}", flush=True)
    widths, misses = np.array([(one.high - one.low, abs(one.predicted - one.ran)) for one in found]).T
    row = count, sum(one.wrong for one in found), refused, *np.quantile(widths, [0.5, 0.9]), np.median(misses)
    print_table(["Benches", "Wrong", "Refused", "Median interval", "9 in 10 under", "Median miss"], [row])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
