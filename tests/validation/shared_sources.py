"""Both correlated terms behind channel gains that differ. Usage: shared_sources.py [TRIALS]"""

import itertools
import sys

import numpy as np

import hwnoise as hn

from support.markdown import print_table
from support.plain_device import PlainDevice
from support.synthetic import readings

TERMS = (1e-4, 5e-4, 5e-4, 3e-4, 0.0)
CORRELATED = {"additive_correlated": TERMS[1], "multiplicative_correlated": TERMS[3]}


def gains_of(rng, channels, spread):
    gains = 1 + spread * rng.standard_normal(channels).clip(-3, 3)
    return gains / gains.mean()


def calibrated(rng, gains):
    return hn.calibrate(hn.acquire(PlainDevice(lambda x, _: gains * readings(rng, x, 1, TERMS)[:, 0], len(gains))))


def shares(channels, spread, trials):
    """How often each correlated term is covered, drive noise is found, a problem is raised and `compare` alarms."""
    rng = np.random.default_rng([channels, round(100 * spread)])
    gains = gains_of(rng, channels, spread)
    cals = [calibrated(rng, gains) for _ in range(trials)]
    return [
        *(
            np.mean([cal.estimates[name].low <= true <= cal.estimates[name].high for cal in cals])
            for name, true in CORRELATED.items()
        ),
        np.mean([cal.noise.drive_noise > 0 for cal in cals]),
        np.mean([bool(cal.problems) for cal in cals]),
        np.mean([bool(hn.compare(*pair).changed) for pair in itertools.pairwise(cals)]),
    ]


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 100
    print_table(
        ["Channels", "Spread", "Covered: D_A^C", "Covered: D_M^C", "Drive noise", "Problems", "Changed"],
        [
            (channels, spread, *shares(channels, spread, trials))
            for channels in (4, 16, 64)
            for spread in (0.0, 0.02, 0.05, 0.1, 0.2)
        ],
    )
