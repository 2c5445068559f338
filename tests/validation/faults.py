"""Does a wrong number ever enter a recording? Seeded faults against the twins of all nine instruments.

python -m validation.faults [FAULTS]
"""

import math
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path

from support.fault_campaign import PAIRS, Tally, campaign
from support.markdown import print_table

OUTCOMES = {
    "runs": "runs started or resumed",
    "recordings": "recordings completed",
    "readings": "readings checked",
    "wrong": "wrong readings",
    "outside_limits": "levels outside the limits",
    "live_unreported": "outputs left live without an error that names them",
    "unconfirmed": "runs that named an output as possibly live",
}


def one_campaign(seed, faults):
    """Each pair of instruments has two seeds: one gives a safe level of zero, and one another."""
    tally = Tally()
    with tempfile.TemporaryDirectory() as folder:
        campaign(Path(folder), PAIRS[seed // 2], faults, seed, tally)
    return tally


def main(faults=1000):
    # Most of the time goes in waiting for timeouts, so all campaigns run at once.
    count = 2 * len(PAIRS)
    with ProcessPoolExecutor(count) as pool:
        tallies = list(pool.map(one_campaign, range(count), repeat(math.ceil(faults / count))))
    kinds = sum((tally.faults for tally in tallies), Counter())
    print_table(["Fault", "Count"], [*sorted(kinds.items()), ("all", kinds.total())])
    totals = {name: sum(getattr(tally, name) for tally in tallies) for name in OUTCOMES}
    longest = ("longest run, s", max(tally.longest_s for tally in tallies))
    print_table(["Outcome", "Count"], [*((OUTCOMES[name], count) for name, count in totals.items()), longest])
    return bool(totals["wrong"] or totals["outside_limits"] or totals["live_unreported"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
