"""Does anything that the last user left change a level or a reading? Every setting of each twin is scrambled first.

python -m validation.leftovers [SEEDS]
"""

import sys
import tempfile
from pathlib import Path

from support.fault_campaign import PAIRS
from support.markdown import print_table
from support.scrambling import scrambled_run


def main(seeds=50):
    rows = []
    for pair in PAIRS:
        with tempfile.TemporaryDirectory() as folder:
            runs = [scrambled_run(Path(folder), pair, seed) for seed in range(seeds)]
        counts = [
            sum(bool(getattr(run, name)) for run in runs) for name in ("refused", "outside_limits", "wrong_scale")
        ]
        rows.append([*pair, seeds, *counts])
    print_table(["Source", "Detector", "Runs", "Refused", "Outside the limits", "Wrong scale"], rows)
    return any(row[-1] or row[-2] for row in rows)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
