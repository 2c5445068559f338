"""What `run` costs beyond the emulator itself and the clean forward pass.

usage: python benchmarks/run_overhead.py [--small]
"""

import sys

import numpy as np
from jobs import FOUR, photonic
from timing import best_seconds, print_table

import hwnoise as hn
from hwnoise.networks import plan_run, random_dense


def row(widths, samples, channels, repeats, calibrated):
    rng = np.random.default_rng(0)
    first, last = random_dense(*widths[:2], rng=rng), random_dense(*widths[1:], rng=rng)
    net, x = hn.Network([first, hn.Sigmoid(), hn.Analog(), last]), rng.random((samples, widths[0]), np.float32)
    noise = photonic(channels) if calibrated else hn.NoiseModel(**dict.fromkeys(FOUR, 1e-3))
    device = hn.Emulator(channels, noise, rng=0)
    model = hn.calibrate(hn.acquire(device)) if calibrated else device.noise
    drive = plan_run(net, x, device, model, repeats)[0].drive
    own, clean = best_seconds(lambda: device.measure(drive, repeats)), best_seconds(lambda: net(x))
    whole = best_seconds(lambda: hn.run(net, x, device, model, repeats, progress=False))
    case = ["-".join(map(str, widths)), samples, channels, repeats, "sin², calibrated" if calibrated else "plain"]
    return [*case, 1e3 * own, 1e3 * clean, 1e3 * whole, whole / (2 * own + clean), whole / (2 * (own + clean))]


if __name__ == "__main__":
    samples = 2000 if "--small" in sys.argv else 10_000
    cases = [((784, 20, 10), 200, 8, 10), ((784, 20, 10), samples, 8, 10), ((784, 20, 10), samples, 8, 100)]
    cases += [
        ((784, 256, 10), samples, 64, 1),
        ((784, 256, 10), samples, 64, 10),
        ((784, 256, 10), samples // 5, 64, 100),
    ]
    print_table(
        [
            "Network",
            "Samples",
            "Channels",
            "Repeats",
            "Emulator",
            "Device D (ms)",
            "Clean C (ms)",
            "run (ms)",
            "run / (2D + C)",
            "run / 2(D + C)",
        ],
        [row(*case, calibrated) for case in cases for calibrated in (False, True)],
    )
