"""Does `calibrate` find the noise that a twin was given? Every source and detector, through pyvisa or pyserial.

python -m validation.recovery [SEEDS]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from support.markdown import print_table
from support.noise_recovery import EACH, recovered


def main(seeds=5):
    rows, inside = [], []
    for number, pair in enumerate(EACH):
        found = []
        for seed in range(number * seeds, (number + 1) * seeds):
            with tempfile.TemporaryDirectory() as folder:
                found += recovered(Path(folder), pair, seed, repeats=500).values()
        inside += (hits := [estimate.low <= truth <= estimate.high for estimate, truth in found])
        error = np.median([abs(estimate.value / truth - 1) for estimate, truth in found])
        rows.append([*pair, f"{sum(hits)} of {len(hits)}", f"{error:.1%}"])
    rows.append(["all", "", f"{sum(inside)} of {len(inside)}", ""])
    print_table(["Source", "Detector", "Truth in the 95% interval", "Median error"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
