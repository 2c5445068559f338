"""Rings with heat crosstalk, and staying calibrated. Usage: python -m validation.rings [BANKS]"""

import sys

import numpy as np

import hwnoise as hn

from support.markdown import print_table
from support.ring_banks import RingBank, run_errors

CHECKS = 10


def trial(rings, width, seed):
    bank = RingBank(rings, width=width, seed=seed)
    cal = hn.calibrate(hn.acquire(bank, progress=False))
    calibrating, (error, predicted) = bank.readings, run_errors(bank, cal)
    alarms = np.mean([not cal.verify(bank, rng=check).holds for check in range(CHECKS)])
    bank.centre = bank.centre + 0.15 * bank.width * bank.rng.choice([-1, 1], rings)
    noticed, bank.readings = not cal.verify(bank, rng=seed).holds, 0
    cal = cal.refresh(bank, rng=seed)
    return error, error / predicted, alarms, noticed, bank.readings / calibrating, run_errors(bank, cal)[0] / error


def main(banks=10, first_seed=0):
    rows, seeds = [], range(first_seed, first_seed + banks)
    for rings, width in [(4, 0.1), (8, 0.1), (16, 0.1), (16, 0.2), (8, 0.04), (16, 0.04)]:
        error, ratio, alarms, noticed, cost, after = np.array([trial(rings, width, seed) for seed in seeds]).T
        errors = f"{np.median(error):.2%} ({error.max():.2%})", f"{ratio.min():.2f} to {ratio.max():.2f}"
        upkeep = f"{alarms.mean():.0%}", f"{noticed.mean():.0%}", f"{after.max():.2f}", f"{cost.max():.1%}"
        rows.append((rings, width, *errors, *upkeep))
    header = ["Rings", "Half-width", "Error: median (worst)", "Run / predicted", "False alarms", "Shift noticed"]
    print_table([*header, "Error after refresh, worst", "Its readings"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
