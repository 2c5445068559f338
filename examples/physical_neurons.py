"""A modulator and a camera as the hidden layer of a network: each pixel's own sin² curve is its activation.

The network is trained on the calibration alone, and then runs on the bench. `Optics` stands in for the makers'
libraries: put your own calls in place of its methods.
"""

import numpy as np

import hwnoise as hn


class Optics:
    """Spots of 2 × 2 camera pixels under a round beam. Each has over one fringe, and both ends have 8 bits."""

    def __init__(self, rows, columns, seed=0):
        self.rng, count = np.random.default_rng(seed), rows * columns
        self.regions = np.arange(1, count + 1).reshape(rows, columns).repeat(2, axis=0).repeat(2, axis=1)
        radius = np.hypot(*np.meshgrid(np.linspace(-1, 1, columns), np.linspace(-1, 1, rows))).ravel()
        self.peak = 220 * np.exp(-0.7 * radius**2)
        self.fringes, self.phase = self.rng.uniform(1.1, 1.5, count), self.rng.uniform(0, np.pi, count)
        self.grey, self.is_open = np.zeros(count), False

    def show(self, grey):
        self.grey = np.rint(grey)

    def open_shutter(self, level):
        self.is_open = level[0] > 0

    def grab(self):
        spots = self.is_open * self.peak * np.sin(np.pi * self.fringes * self.grey / 255 + self.phase) ** 2
        light = spots[self.regions - 1] * self.rng.normal(1, 0.01)
        return np.clip(np.rint(self.rng.normal(10 + light, np.sqrt(2 + 0.05 * light))), 0, 255).astype(np.uint8)


def main(rows=6, columns=8, digits=None, test_images=500, epochs=10):
    optics, neurons, digits = Optics(rows, columns), rows * columns, (digits or hn.mnist_sample()).flat()
    modulator = hn.FunctionSource(optics.show, channels=neurons, bits=8, limits=(0, 255), safe=0, settle_s=0)
    shutter = hn.FunctionSource(optics.open_shutter, name="shutter", hold=1, safe=0, dark=0, settle_s=0)
    camera = hn.FunctionDetector(optics.grab, regions=optics.regions, range=(0, 255), units="counts")
    x, labels = digits.test_images[:test_images], digits.test_labels[:test_images]

    with hn.Bench([modulator, shutter], camera) as bench:
        calibration = hn.calibrate(hn.acquire(bench))
        net = hn.Network([hn.random_dense(784, neurons, rng=0), hn.Physical(), hn.random_dense(neurons, 10, rng=1)])
        net = hn.train(net, digits.train_images, digits.train_labels, calibration, epochs=epochs, rng=0)
        run = hn.run(net, x, bench, calibration, repeats=2)
    predicted, measured = run.predicted.accuracy(labels), run.accuracy(labels)
    print(f"predicted: {predicted}\nmeasured: {measured}")
    return calibration, predicted, measured


if __name__ == "__main__":
    main()
