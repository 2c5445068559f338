"""Measures a bench and prints its noise. The same code runs on hardware, on virtual twins and on an emulator.

python examples/bench_script.py                  # twins of the instruments in bench.toml, beside this file
python examples/bench_script.py my_bench.toml    # whatever that file describes: this can drive real outputs
"""

import sys
import tempfile
from pathlib import Path

import hwnoise as hn


def measure_noise(bench_file):
    # However this block is left, every source ends at its safe level.
    with hn.open_device(bench_file) as device:
        half_drive = device.measure([[0.5] * device.drives], repeats=100)
        print("mean reading at half drive:", half_drive.mean(axis=(0, 1)).round(3))
        recording = hn.acquire(device)
    calibration = hn.calibrate(recording)
    for name, estimate in calibration.estimates.items():
        print(f"{name}: {estimate}")
    for problem in calibration.problems:
        print("problem:", problem.message)


def rehearse(bench_file):
    with tempfile.TemporaryDirectory() as folder, hn.VirtualBench(bench_file) as twins:
        twins.write(Path(folder, "virtual.toml"))
        measure_noise(Path(folder, "virtual.toml"))
    for output, levels in twins.output_histories().items():
        print(f"{output}: at most {max(levels):g}, left at {levels[-1]:g}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure_noise(sys.argv[1])
    else:
        rehearse(Path(__file__).with_name("bench.toml"))
