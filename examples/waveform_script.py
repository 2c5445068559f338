"""Sends a ramp through the time slots of waveform_bench.toml, on twins of its instruments or on the real ones.

python examples/waveform_script.py                  # twins
python examples/waveform_script.py my_bench.toml    # whatever that file describes: this can drive real outputs
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import hwnoise as hn


def send_a_ramp(bench_file):
    with hn.open_device(bench_file) as device:
        found = device.snapshot().instruments[-1].measured
        readings = device.measure([np.linspace(0, 1, device.drives)], repeats=20)[0].mean(axis=0)
    print(f"the delay is {found['delay_slots']:.0f} slots, and a symbol adds {found['tail'][0]:.0%} to the next")
    print("every eighth slot:", readings[::8].round(2))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        send_a_ramp(sys.argv[1])
    else:
        with (
            tempfile.TemporaryDirectory() as folder,
            hn.VirtualBench(Path(__file__).with_name("waveform_bench.toml")) as twins,
        ):
            twins.write(Path(folder, "virtual.toml"))
            send_a_ramp(Path(folder, "virtual.toml"))
