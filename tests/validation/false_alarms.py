"""How often `compare` calls an unchanged device changed, and how often it sees a real change.

Usage: python -m validation.false_alarms [calibrations of each device]
"""

import sys

import numpy as np

import hwnoise as hn

from support.markdown import print_table

FULL = hn.NoiseModel(
    additive_uncorrelated=1e-4,
    additive_correlated=2e-5,
    multiplicative_uncorrelated=1e-3,
    multiplicative_correlated=3e-4,
    shot=2e-4,
)
SPARSE = hn.NoiseModel(additive_uncorrelated=1e-4)
DRIFTING = FULL.replace(
    drift={"multiplicative_correlated": hn.Drift(wanders=[hn.Wander(fraction=0.8, memory_readings=30)])}
)
DEVICES = {
    "five terms, 8 channels": (FULL, 8, [200]),
    "five terms, 20 or 200 repeats": (FULL, 4, [20, 200]),
    "four terms at zero, 20 or 200 repeats": (SPARSE, 8, [20, 200]),
    "one channel, 30 repeats": (FULL, 1, [30]),
    "drifting shared gain": (DRIFTING, 8, [200]),
}


def calibrations(noise, channels, repeats, count, rng):
    for index in range(count):
        with hn.Emulator(channels=channels, noise=noise, rng=rng.spawn(1)[0]) as device:
            yield hn.calibrate(hn.acquire(device, repeats=repeats[index % len(repeats)], progress=False))


def alarms(groups):
    found = [bool(hn.compare(list(group)).changed) for group in groups]
    return f"{100 * np.mean(found):.1f}%"


def main(count):
    rng, rows = np.random.default_rng(0), []
    for name, (noise, channels, repeats) in DEVICES.items():
        same = np.fromiter(calibrations(noise, channels, repeats, count, rng), object)
        louder = noise.replace(additive_uncorrelated=1.25 * noise.additive_uncorrelated)
        changed = calibrations(louder, channels, repeats, count // 8, rng)
        sets = [
            [rng.choice(same, size, replace=False) for _ in range(trials)] for size, trials in ((2, 3000), (10, 300))
        ]
        rows.append([name, *map(alarms, sets), alarms(zip(same, changed, strict=False))])
    print_table(["device", "false alarms, 2", "false alarms, 10", "25% more additive noise seen"], rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
