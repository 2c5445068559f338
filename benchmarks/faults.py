"""Does a wrong number ever enter a recording? Seeded faults against the twins of all nine instruments.

python benchmarks/faults.py [FAULTS]
"""

import math
import sys
import tempfile
from pathlib import Path

from timing import print_table

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "drivers"))

from fault_campaign import PAIRS, Tally, campaign


def main(faults=1000):
    tally = Tally()
    for seed, pair in enumerate(2 * PAIRS):
        seed += seed // len(PAIRS)  # so that each pair gets a safe level of zero once, and another once
        with tempfile.TemporaryDirectory() as folder:
            campaign(Path(folder), pair, math.ceil(faults / 2 / len(PAIRS)), seed, tally)
        print(f"{' and '.join(pair)}: {tally}", file=sys.stderr)
    print_table(["Fault", "Count"], [*sorted(tally.faults.items()), ("all", tally.faults.total())])
    rows = {
        "runs started or resumed": tally.runs,
        "recordings completed": tally.recordings,
        "readings checked": tally.readings,
        "wrong readings": tally.wrong,
        "levels outside the limits": tally.outside_limits,
        "outputs left live without an error that names them": tally.live_unreported,
        "runs that named an output as possibly live": tally.unconfirmed,
        "longest run, s": tally.longest_s,
    }
    print_table(["Outcome", "Count"], rows.items())
    return bool(tally.wrong or tally.outside_limits or tally.live_unreported)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
