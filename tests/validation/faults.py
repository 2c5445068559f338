"""Does a wrong number ever enter a recording? Seeded faults against the twins of all nine instruments.

python -m validation.faults [FAULTS [START OF A CAMPAIGN'S NAME ...]]
"""

import math
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, repeat
from pathlib import Path

from support.fault_campaign import ANONYMOUS_PAIRS, PAIRS, Tally, campaign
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


LINKS = ["socket", "serial server", *["terminal"] * (sys.platform != "win32")]
CAMPAIGNS = {
    "Own drivers": [(pair, {}) for pair in PAIRS],
    "Replies 2.5 and 6 timeouts late": [(pair, {"lateness": late}) for pair, late in zip(PAIRS, cycle([2.5, 6]))],
    "No identity query, as late": [
        (pair, {"lateness": late, "anonymous_over": link, "rate": 0.02})
        for link in LINKS
        for pair, late in zip(ANONYMOUS_PAIRS, [2.5, 6], strict=True)
    ],
}


def one_campaign(seed, setup, faults):
    """Each setup has two seeds: one gives a safe level of zero, and one another."""
    tally = Tally()
    with tempfile.TemporaryDirectory() as folder:
        campaign(Path(folder), setup[0], faults, seed, tally, **setup[1])
    return tally


def main(faults=1000, *names):
    columns = {}
    for name, setups in CAMPAIGNS.items():
        if names and not name.startswith(names):
            continue
        # Most of the time goes in waiting for timeouts, so all of a campaign's runs go at once.
        count = 2 * len(setups)
        with ProcessPoolExecutor(count) as pool:
            each = [setups[seed // 2] for seed in range(count)]
            tallies = list(pool.map(one_campaign, range(count), each, repeat(math.ceil(int(faults) / count))))
        columns[name] = {"faults": sum(tally.faults.total() for tally in tallies)}
        columns[name] |= {outcome: sum(getattr(tally, outcome) for tally in tallies) for outcome in OUTCOMES}
        columns[name]["longest run, s"] = max(tally.longest_s for tally in tallies)
    totals = list(columns.values())
    print_table(["", *columns], [[OUTCOMES.get(row, row), *(total[row] for total in totals)] for row in totals[0]])
    return any(total["wrong"] or total["outside_limits"] or total["live_unreported"] for total in totals)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
