"""How often the intervals of a multiplier's calibration hold the truth: python -m validation.multipliers [TRIALS]"""

import sys

import numpy as np

import hwnoise as hn

from support.markdown import print_table
from support.multipliers import Crossbar, LiquidCrystalMask


def cases(rng, seed):
    """Each device, with its true programming_sd and read_sd. The crossbars' sizes and noises are drawn at random."""

    def crossbar(**settings):
        truth = {"programming_sd": rng.uniform(0.01, 0.08), "read_sd": rng.uniform(0.004, 0.03)}
        return Crossbar(*rng.integers(6, 40, 2), **truth, **settings, seed=seed), truth

    yield "crossbar, 10-bit ADC", *crossbar()
    yield "crossbar, 6-bit ADC", *crossbar(output_bits=6)
    yield "signed crossbar, 2% stuck, 8-bit ADC", *crossbar(signed=True, stuck=0.02, output_bits=8)
    mask = LiquidCrystalMask(*rng.integers(6, 40, 2), photons=10 ** rng.uniform(1, 4), seed=seed)
    yield "liquid-crystal mask", mask, {"programming_sd": 0.0, "read_sd": 0.0}


def main(trials):
    rng, held = np.random.default_rng(0), {}
    for seed in range(trials):
        for name, device, truth in cases(rng, seed):
            found = hn.calibrate(hn.acquire(device, progress=False)).estimates
            held.setdefault(name, []).append([found[key].low <= truth[key] <= found[key].high for key in truth])
    rows = [[name, *(f"{share:.0%}" for share in np.mean(each, axis=0))] for name, each in held.items()]
    print_table([f"{trials} devices", "`programming_sd`", "`read_sd`"], rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
