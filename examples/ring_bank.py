"""A bank of rings whose heaters warm their neighbours: calibrate it, run a network on it, and keep it calibrated.

`Chip` stands in for a voltage source and a row of photodiodes: put your own calls in place of its methods.
"""

import numpy as np

import hwnoise as hn

RINGS, MOST_VOLTS = 8, 4.0


class Chip:
    """Drop ports with a half-width of 1.6 V² of heater power. A heater gives its neighbours 8% of its heat."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        apart = np.abs(np.arange(RINGS) - np.arange(RINGS)[:, None])
        self.heat = np.where(apart, 0.08 / np.maximum(apart, 1) ** 2, 1.0)
        self.resonance = self.rng.uniform(6, 11, RINGS)
        self.volts, self.laser_on = np.zeros(RINGS), False

    def set_volts(self, volts):
        self.volts = np.array(volts)

    def set_laser(self, level):
        self.laser_on = level[0] > 0

    def read(self, count):
        drop = 1 / (1 + ((self.heat @ self.volts**2 - self.resonance) / 1.6) ** 2)
        return self.laser_on * drop + self.rng.normal(0, 0.003, (count, RINGS))


def ring(drive, resonance=8.0, half_width=2.0, peak=1.0):
    return peak / (1 + (((MOST_VOLTS * drive) ** 2 - resonance) / half_width) ** 2)


def main():
    chip, rng = Chip(), np.random.default_rng(1)
    heaters = hn.FunctionSource(
        chip.set_volts, name="heaters", channels=RINGS, limits=(0, MOST_VOLTS), safe=0, settle_s=0
    )
    laser = hn.FunctionSource(chip.set_laser, name="laser", hold=1, safe=0, dark=0, settle_s=0)
    diodes = hn.FunctionDetector(chip.read, name="photodiodes", channels=RINGS, max_burst=500, units="mW")
    net = hn.Network([hn.Dense(rng.normal(size=(4, RINGS))), hn.Sigmoid(), hn.Analog(), hn.Dense(np.eye(RINGS))])
    x, errors = rng.normal(size=(200, 4)), {}

    with hn.Bench([heaters, laser], diodes) as bench:

        def show(when, cal):
            errors[when] = np.std(hn.run(net, x, bench, cal, 1).mean - net(x))
            print(f"{when}: rms error {errors[when]:.2%}. {cal.verify(bench, rng=rng)}")

        # Without response=, a free curve is fitted. The crosstalk is found either way.
        cal = hn.calibrate(hn.acquire(bench), response=ring)
        print(cal.findings[0], "Ring 0 resonates at", cal.response_parameters["resonance"][0], "V².")
        show("calibrated", cal)
        chip.resonance += 0.25  # the room cools
        show("drifted", cal)
        show("refreshed", cal.refresh(bench, rng=rng))
    return errors


if __name__ == "__main__":
    main()
