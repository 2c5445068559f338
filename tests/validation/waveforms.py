"""Is a run through the time slots of a waveform as good as predicted? Each path leaves 25% of a symbol to later ones.

python -m validation.waveforms [SLOTS ...] [--paths REGEX] [--repeats N]
"""

import argparse
import itertools
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

import hwnoise as hn

from support.markdown import print_table
from support.waveform_optics import TWIN_PAIRS, Optics, fringe, served_waveform, tail_left_in

NUMPY = {
    "numpy, tail after the response": {},
    "numpy, tail before the response": {"tail": (1.0,), "drive_tail": (0.75, 0.25)},
}


def errors(bench, repeats):
    """The rms error of single values and of sums of 8 neighbours, measured and predicted. The run opens it anew."""
    with bench:
        calibration = hn.calibrate(hn.acquire(bench, repeats=repeats, progress=False))
    x = np.random.default_rng(0).random((max(20, 40_000 // bench.drives), bench.drives))
    sums = hn.Dense(np.kron(np.eye(bench.drives // 8), np.ones((8, 1))))
    found = []
    for network in (hn.Network([hn.Analog()]), hn.Network([hn.Analog(), sums])):
        with bench:
            outputs = [hn.run(network, x, bench, calibration, repeats=1, progress=False)]
        outputs.append(hn.simulate(network, x, calibration, repeats=1, rng=0))
        found += [float(np.sqrt(np.mean((each.mean - network(x)) ** 2))) for each in outputs]
    return found


def main(sizes, paths, repeats):
    rows = []
    for slots, name in itertools.product(sizes, [name for name in [*NUMPY, *TWIN_PAIRS] if re.search(paths, name)]):
        if name in NUMPY:
            optics = Optics(noise=0.003, **NUMPY[name])
            rows.append([name, slots, *errors(optics.bench(slots), repeats), tail_left_in(optics, fringe)])
        else:
            with tempfile.TemporaryDirectory() as folder, served_waveform(Path(folder), name, slots) as (bench, _):
                rows.append([name, slots, *errors(hn.open_device(bench), repeats), ""])
        print(rows[-1], file=sys.stderr)
    print_table(["Path", "Slots", "Error", "Predicted", "Sums of 8", "Predicted", "Tail left in"], rows)
    return any(not 0.75 < row[at] / row[at + 1] < 1.25 for row in rows for at in (2, 4))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("sizes", nargs="*", type=int, default=[64, 512, 4096])
    parser.add_argument("--paths", default="")
    parser.add_argument("--repeats", type=int)
    sys.exit(main(**vars(parser.parse_args())))
