"""Reading CSV beside pandas: time, and peak memory over that of the imports, each in a fresh process. Linux only.

Usage: python benchmarks/readers.py [megabytes]
"""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import print_table

MEASURE = """
import json, re, sys, time
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
{setup}
read(sys.argv[2])
before, start = peak(), time.perf_counter()
result = read(sys.argv[1])
print(json.dumps([time.perf_counter() - start, peak() - before, peak(), {size}]))
"""
READERS = {
    "hwnoise": MEASURE.format(setup="from hwnoise import read_recording as read", size="result.readings.nbytes"),
    "pandas": MEASURE.format(setup="from pandas import read_csv as read", size=0),
}


def write(path, megabytes, channels):
    """A column of times, and readings of seven digits. One second of rows is formatted once, and used again."""
    readings = np.random.default_rng(0).normal(0.5, 0.01, (1000 if megabytes > 0.1 else 20, channels)).round(7)
    second = "".join(f"@.{row:03},{','.join(map(str, values))}\n" for row, values in enumerate(readings.tolist()))
    with path.open("wb") as file:
        file.write(",".join(["Time (s)", *(f"CH{index} (V)" for index in range(channels))]).encode() + b"\n")
        for start in itertools.takewhile(lambda _: file.tell() < megabytes * 1e6, itertools.count()):
            file.write(second.encode().replace(b"@", b"%d" % start))


def measured(path, warm_up):
    """The best of three runs of each reader, taken in turn."""
    commands = [[sys.executable, "-c", code, path, warm_up] for code in READERS.values()]
    runs = [[json.loads(subprocess.check_output(command)) for command in commands] for _ in range(3)]
    return map(min, zip(*runs, strict=True))


def main(large):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path, warm_up = Path(folder, "table.csv"), Path(folder, "small.csv")
        write(warm_up, 0.001, 2)
        for megabytes, channels in ((1, 4), (large, 1), (large, 8), (large / 5, 1000)):
            write(path, megabytes, channels)
            (ours, added, peak, size), (theirs, *_) = measured(path, warm_up)
            rows.append([megabytes, channels, ours, theirs, ours / theirs, added / size, peak / size])
    header = ["MB", "channels", "hwnoise, s", "pandas, s", "ratio", "added memory / array", "whole process / array"]
    print_table(header, rows)


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 500)
