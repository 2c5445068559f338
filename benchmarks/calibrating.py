"""The time and memory of `calibrate` and of the Allan deviation, beside their peers."""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
from jobs import TERMS, TYPICAL
from timing import best_seconds, print_table

import hwnoise as hn
from hwnoise.calibration import allan_deviation

NOISE = hn.NoiseModel(**dict(zip(TERMS, TYPICAL, strict=True)))


def recorded(patterns, repeats, channels, noise=NOISE, dtype=np.float64):
    drive = np.random.default_rng(0).random((patterns, channels)).astype(dtype)
    device = hn.Emulator(channels, noise, rng=0)
    return hn.Recording(device.measure(drive, repeats), dark=device.measure_dark(repeats).astype(dtype), drive=drive)


def beside_covariance(*shape):
    recording = recorded(*shape)
    ours = best_seconds(lambda: hn.calibrate(recording), 3 if shape[2] > 100 else 20)
    peer = best_seconds(lambda: [np.cov(pattern.T).shape for pattern in recording.readings], 1)
    return [" × ".join(f"{side:,}" for side in shape), ours, "`np.cov` of each pattern", peer]


def beside_factor_analysis(patterns, repeats, channels):
    from sklearn.decomposition import FactorAnalysis

    modes = [hn.Mode(intensity=5e-5, loadings=row) for row in np.random.default_rng(1).standard_normal((3, channels))]
    recording = recorded(patterns, repeats, channels, NOISE.replace(structure=modes))
    assert len(hn.calibrate(recording).noise.structure) == 3
    deviations = (recording.readings - recording.readings.mean(axis=1, keepdims=True)).reshape(-1, channels)
    peer = best_seconds(lambda: FactorAnalysis(5).fit(deviations), 1)
    ours = best_seconds(lambda: hn.calibrate(recording), 2)
    return [f"{patterns} × {repeats:,} × {channels:,} with 3 modes", ours, "`FactorAnalysis` of all patterns", peer]


def beside_allantools():
    import allantools

    values = np.random.default_rng(0).standard_normal(1_000_000)
    peer = best_seconds(lambda: allantools.oadev(values, data_type="freq", taus="octave"))
    return ["Allan deviation of a million points", best_seconds(lambda: allan_deviation(values)), "allantools", peer]


def camera(side):
    """Pixels of unequal noise, whose rows each share a source."""
    rows = hn.Groups(labels=np.arange(side**2) // side, intensities=np.full(side, 1e-5))
    noise = NOISE.replace(additive_profile=np.random.default_rng(0).lognormal(0, 0.4, side**2), structure=[rows])
    return replace(recorded(10, 20, side**2, noise, np.float32), grid=(side, side))


def growth(name, recording):
    hn.calibrate(camera(10))  # compiles for float32
    start = time.perf_counter()
    cal = hn.calibrate(recording)
    seconds = time.perf_counter() - start
    tracemalloc.start()
    hn.calibrate(recording)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "report.html")
        report = best_seconds(lambda: cal.report(page), 1)
        return [
            name,
            seconds,
            round(peak / 1e6),
            report,
            page.stat().st_size / 1e6,
        ]


def command(*arguments):
    line = [sys.executable, "-m", "hwnoise", *map(str, arguments)]
    return best_seconds(lambda: subprocess.run(line, check=True, capture_output=True, cwd=tempfile.gettempdir()), 3)


if __name__ == "__main__":
    rows = [beside_covariance(*shape) for shape in ((10, 150, 11), (16, 1000, 4096), (7, 777, 3000))]
    rows += [beside_factor_analysis(16, 500, 4096), beside_allantools()]
    print_table(["Job", "Seconds", "Peer", "Its seconds"], rows)
    rows = [growth(f"{count:,}", recorded(10, 20, count, dtype=np.float32)) for count in (4, 10**4, 10**5, 10**6)]
    rows.append(growth("1,000 × 1,000 with unequal pixels and row noise", camera(1000)))
    print_table(["Channels", "Seconds", "MB beyond the data", "Report, seconds", "Report, MB"], rows)
    with tempfile.TemporaryDirectory() as folder:
        recorded(10, 150, 11).save(run := Path(folder, "run.nc"))
        rows = [
            ["`hwnoise --version`", command("--version")],
            ["`hwnoise inspect`", command("inspect", run)],
            ["`hwnoise calibrate`", command("calibrate", run)],
            ["`hwnoise calibrate --report`", command("calibrate", run, "--report", Path(folder, "r.html"))],
            ["`hwnoise demo`", command("demo", "--out", folder)],
        ]
    print_table(["Command", "Seconds"], rows)
