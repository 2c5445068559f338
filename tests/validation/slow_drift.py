"""A gain that drifts through the whole default plan. Usage: slow_drift.py [TRIALS]"""

import sys

import numpy as np

import hwnoise as hn

from support.markdown import print_table
from support.plain_device import PlainDevice
from support.synthetic import readings

TERMS = (1e-4, 0.0, 5e-4, 3e-4, 0.0)
EXPONENTS = {"1/f": 1, "random walk": 2}


def plan_length(channels):
    device = PlainDevice(lambda drives, _: drives, channels)
    hn.acquire(device)
    return device.count


def power_law(rng, exponent, length, series=1):
    """A stretch of far longer noise whose spectrum falls as 1/f^exponent, scaled to a variance of 1."""
    frequencies = np.fft.rfftfreq(1 << 17)[:, None].clip(2.0**-17)
    spectrum = rng.standard_normal((len(frequencies), series, 2)) @ [1, 1j] / frequencies ** (exponent / 2)
    stretch = np.fft.irfft(spectrum, axis=0)[:length]
    stretch -= stretch.mean(axis=0)
    return stretch / stretch.std()


def calibrated(rng, gain=None, offset=None, channels=8):
    """`gain` and `offset` are the changes at each reading, as (reading, 1) or (reading, channel)."""

    def read(x, numbers):
        x = x if gain is None else x * (1 + gain[numbers])
        return readings(rng, x, 1, TERMS)[:, 0] + (0.0 if offset is None else offset[numbers])

    return hn.calibrate(hn.acquire(PlainDevice(read, channels)))


def found(kind, rms, trials):
    """Of each trial: the share of the drift's variance that is found, whether it is covered, and the wanders."""
    rng, length = np.random.default_rng([EXPONENTS[kind], round(1000 * rms)]), plan_length(8)
    rows = []
    for _ in range(trials):
        cal = calibrated(rng, rms * power_law(rng, EXPONENTS[kind], length))
        estimate, drift = cal.estimates["multiplicative_correlated"], cal.noise.drift.get("multiplicative_correlated")
        covered = estimate.low <= TERMS[3] + rms**2 / 2 <= estimate.high
        wanders = drift.wanders if drift else ()
        growing = any(wander.growing for wander in wanders)
        rows.append(((estimate.value - TERMS[3]) / (rms**2 / 2), covered, growing, len(wanders)))
    return np.array(rows).T


if __name__ == "__main__":
    table = []
    for kind in EXPONENTS:
        for rms in (0.01, 0.02, 0.03):
            shares, *rest = found(kind, rms, int(sys.argv[1]) if sys.argv[1:] else 100)
            table.append((kind, rms, *np.quantile(shares, [0.5, 0.1, 0.9]), *np.mean(rest, axis=1)))
    print_table(["Drift", "rms", "Found: median", "10%", "90%", "Covered", "Growing", "Wanders"], table)
