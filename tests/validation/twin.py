"""A twin, calibrated on the first half of each run, beside both halves. Usage: twin.py RECORDING [FIGURE]"""

import sys
from dataclasses import replace

import numpy as np

import hwnoise as hn
from hwnoise.calibration import allan_deviation

from support.markdown import print_table

FACTORS, TWINS = [1, 4, 16, 64], 20


def statistics(readings, signal, unsaturated):
    """The variance in four bands of signal, the three leading eigenvalues, and the Allan deviation of the mean."""
    bands = np.digitize(signal, signal[unsaturated].max() * np.array([0.25, 0.5, 0.75]))
    variance = readings.var(axis=1, ddof=1)
    runs = [run[:, used] for run, used in zip(readings, unsaturated, strict=True)]
    eigenvalues = np.mean([np.linalg.eigvalsh(np.cov(run.T))[:-4:-1] for run in runs], axis=0)
    allan = np.sqrt(np.mean([allan_deviation(run.mean(axis=1), FACTORS).deviation ** 2 for run in runs], axis=0))
    return np.array([*(variance[unsaturated & (bands == band)].mean() for band in range(4)), *eigenvalues, *allan])


def draw(path, panels, first, second, twins):
    from matplotlib.figure import Figure

    figure, start = Figure(figsize=(12, 3.6), layout="constrained"), 0
    for ax, (title, xlabel, x) in zip(figure.subplots(1, 3), panels, strict=True):
        part, start = slice(start, start + len(x)), start + len(x)
        ax.fill_between(range(len(x)), *np.quantile(twins[:, part], [0.05, 0.95], axis=0), alpha=0.3, label="twin, 90%")
        ax.plot(first[part], "x", label="first half")
        ax.plot(second[part], "o", label="second half")
        ax.set(title=title, xlabel=xlabel, yscale="log", xticks=range(len(x)), xticklabels=x)
    ax.legend()
    figure.savefig(path)


if __name__ == "__main__":
    whole = hn.read_recording(sys.argv[1])
    first, second = np.split(whole.readings.astype(float), 2, axis=1)
    cal = hn.calibrate(replace(whole, readings=first))
    signal = first.mean(axis=1) - cal.noise.dark_offset
    unsaturated = signal < cal.noise.span[1]
    drive = cal.noise.drive_for(signal)
    twins = np.array(
        [
            statistics(cal.emulator(rng=seed).measure(drive, second.shape[1]), signal, unsaturated)
            for seed in range(TWINS)
        ]
    )
    halves = [statistics(half, signal, unsaturated) for half in (first, second)]
    panels = [
        ("Variance", "quarter of the span", [1, 2, 3, 4]),
        ("Eigenvalue", "rank", [1, 2, 3]),
        ("Allan deviation", "readings", FACTORS),
    ]
    names = [f"{title}, {xlabel} {value}" for title, xlabel, x in panels for value in x]
    ratios = (twins.mean(axis=0) / halves[0], halves[0] / halves[1])
    print_table(["", "Twin over first half", "First half over second"], zip(names, *ratios, strict=True))
    if sys.argv[2:]:
        draw(sys.argv[2], panels, *halves, twins)
