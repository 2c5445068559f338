"""Values a second through the twins of a generator and a scope: in time slots, and one level at a time.

Both have no settling time, and one level at a time uses the scope's shortest record, or a multimeter.

usage: python benchmarks/waveforms.py [--small]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import tomlkit
from timing import best_seconds, print_table

import hwnoise as hn

GENERATOR = {"driver": "keysight_33500", "address": "GPIB0::1::INSTR", "channels": [1], "load": "high_z"}
GENERATOR |= {"limits": [0.0, 2.5], "safe": 0.0, "settle_s": 0.0}
SCOPE = {"driver": "keysight_infiniivision", "address": "GPIB0::2::INSTR", "channels": [1]}
METER = {"driver": "keysight_3446x", "address": "GPIB0::3::INSTR", "nplc": 0.02}


def values_per_second(values, detector, **sections):
    tables = {"source": [GENERATOR], "detector": [detector], "emulator": {"seed": 0, "delay_s": 2e-5}, **sections}
    network = hn.Network([hn.Analog()])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "bench.toml").write_text(tomlkit.dumps(tables))
        with hn.VirtualBench(Path(folder, "bench.toml")) as twins:
            twins.write(Path(folder, "virtual.toml"))
            with hn.open_device(Path(folder, "virtual.toml")) as device:
                model = hn.NoiseModel(gain=0.8, additive_uncorrelated=1e-4)
                x = np.random.default_rng(0).random((max(values // 4096, 1), min(values, 4096)))
                return x.size / best_seconds(lambda: hn.run(network, x, device, model, repeats=1, progress=False), 2)


if __name__ == "__main__":
    scale = 1 if "--small" in sys.argv else 10
    one_by_one = {
        "scope": values_per_second(20 * scale, SCOPE | {"record_s": 1e-7, "points": 100}),
        "multimeter": values_per_second(20 * scale, METER),
    }
    rows = [
        [f"one level at a time, {name}", round(rate), rate / max(one_by_one.values())]
        for name, rate in one_by_one.items()
    ]
    for slots in (64, 4096):
        rate = values_per_second(
            4096 * scale, SCOPE | {"trigger": "external"}, waveform={"slots": slots, "slot_s": 1e-6}
        )
        rows.append([f"{slots} slots", round(rate), rate / max(one_by_one.values())])
    print_table(["Run", "Values a second", "Times the faster of the first two"], rows)
