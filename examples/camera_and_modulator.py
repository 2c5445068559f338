"""A spatial light modulator, a shutter and a camera join a bench as plain functions.

`Optics` stands in for their makers' libraries: put your own calls in place of its methods.
"""

import numpy as np

import hwnoise as hn

SHAPE = (8, 8)


class Optics:
    """Shot noise of 0.5 counts² a count, read noise of 6 counts, and a laser that flickers by 1%."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.grey, self.is_open = np.zeros(SHAPE), False

    def show(self, image):
        self.grey = np.rint(image)

    def open_shutter(self, is_open):
        self.is_open = is_open

    def grab(self):
        light = 3000 * self.grey / 255 * self.is_open * self.rng.normal(1, 0.01)
        return np.rint(100 + 0.5 * self.rng.poisson(2 * light) + self.rng.normal(0, 6, SHAPE)).astype(np.uint16)


def main():
    optics = Optics()
    modulator = hn.FunctionSource(
        lambda levels: optics.show(levels.reshape(SHAPE)), name="modulator", channels=64, limits=(0, 255), safe=0
    )
    # Sources are made safe last first, so the shutter closes before the modulator changes.
    shutter = hn.FunctionSource(lambda level: optics.open_shutter(level[0] > 0), name="shutter", hold=1, safe=0, dark=0)
    camera = hn.FunctionDetector(optics.grab, name="camera", grid=SHAPE, range=(0, 4095), units="counts")

    with hn.Bench([modulator, shutter], camera) as bench:
        recording = hn.acquire(bench)
    calibration = hn.calibrate(recording)
    for name in ("shot", "additive_uncorrelated", "multiplicative_correlated"):
        print(f"{name}: {calibration.estimates[name]}")
    print("the shutter is", "open" if optics.is_open else "closed")
    return calibration


if __name__ == "__main__":
    main()
