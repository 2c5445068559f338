"""Errors against the Cramér-Rao bound, coverage and false alarms on clean data. Usage: precision.py [TRIALS]"""

import sys

import numpy as np

import hwnoise as hn

from support.markdown import print_table
from support.synthetic import TERMS, TYPICAL, cramer_rao, recording, slow_noise

EQUAL = (1e-3, 1e-3, 1e-3, 1e-3)
# name: patterns, repeats, channels, terms. Where shot is zero it is declared absent, unless the name says otherwise.
REGIMES = {
    "equal": (10, 150, 11, (*EQUAL, 0.0)),
    "equal, shot": (10, 150, 11, (*EQUAL, 2e-3)),
    "equal, shot fitted at zero": (10, 150, 11, (*EQUAL, 0.0)),
    "2 channels": (10, 300, 2, (*EQUAL, 0.0)),
    "2 channels, shot": (10, 300, 2, (*EQUAL, 2e-3)),
    "correlated 300 times larger": (10, 150, 32, (1e-5, 3e-3, 1e-5, 3e-3, 0.0)),
    "uncorrelated 300 times larger, shot": (10, 150, 200, (3e-3, 1e-5, 3e-3, 1e-5, 3e-3)),
    "1,000 channels": (6, 40, 1000, (*EQUAL, 0.0)),
    "1,000 channels, shot": (6, 40, 1000, (*EQUAL, 2e-3)),
}


def trials_of(regime, trials, seed=0):
    """For each fitted term, the rms error over both bounds and the coverage; and the share of false alarms."""
    patterns, repeats, channels, terms = REGIMES[regime]
    rng = np.random.default_rng(seed)
    signal = rng.random((patterns, channels))
    fitted = range(5 if "shot" in regime else 4)
    found, alarms = [], 0
    for _ in range(trials):
        cal = hn.calibrate(recording(rng, signal, repeats, terms), absent=TERMS[len(fitted) :])
        estimates = [cal.estimates[TERMS[k]] for k in fitted]
        found.append([(estimate.value, estimate.low, estimate.high) for estimate in estimates])
        alarms += bool(cal.problems or cal.findings)
    value, low, high = np.array(found).transpose(2, 0, 1)
    truth = np.array(terms)[fitted]
    error = np.sqrt(((value - truth) ** 2).mean(axis=0))
    ratios = np.array(
        [error / cramer_rao(signal, repeats, terms, fitted, means_known=known) for known in (False, True)]
    )
    return ratios, ((low <= truth) & (truth <= high)).mean(axis=0), alarms / trials


def drift_coverage(correlation, term, trials, seed=0):
    """How often the interval holds the intensity of a common mode with this lag-1 correlation."""
    rng = np.random.default_rng(seed)
    signal, intensity = rng.random((10, 16)), 3e-4
    terms = [0.0 if name == term else value for name, value in zip(TERMS, TYPICAL, strict=True)]

    def common_mode(rng, x, repeats):
        mode = np.sqrt(2 * intensity) * slow_noise(rng, (1, len(x) * repeats), correlation).reshape(len(x), repeats, 1)
        return mode * (x[:, None] if term.startswith("multiplicative") else 1.0)

    estimates = [
        hn.calibrate(recording(rng, signal, 200, terms, extra=common_mode)).estimates[term] for _ in range(trials)
    ]
    return np.mean([estimate.low <= intensity <= estimate.high for estimate in estimates])


def two_repeats(terms, trials, seed=0):
    """The relative bias of the uncorrelated terms at 50 × 2 × 4,000, and the share of trials declared too weak."""
    rng = np.random.default_rng(seed)
    signal = np.linspace(0.02, 1, 50)[:, None] * np.ones(4000)
    calibrations = [hn.calibrate(recording(rng, signal, 2, terms), absent="shot") for _ in range(trials)]
    bias = [np.mean([cal.estimates[TERMS[k]].value for cal in calibrations]) / terms[k] - 1 for k in (0, 2)]
    return bias, np.mean([any(problem.code == "weak_data" for problem in cal.problems) for cal in calibrations])


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 2000
    rows = []
    for regime, (*shape, _) in REGIMES.items():
        ratios, coverage, alarms = trials_of(regime, trials)
        size = " × ".join(map(str, shape))
        rows.append(
            [
                regime,
                size,
                *(f"{ratio:.2f}" for ratio in ratios.max(axis=1)),
                f"{coverage.min():.1%} to {coverage.max():.1%}",
                f"{alarms:.1%}",
            ]
        )
    print_table(["Regime", "Size", "Error over bound", "With known means", "Coverage", "False alarms"], rows)
    rows = [
        [correlation, *(f"{drift_coverage(correlation, TERMS[k], trials // 4):.1%}" for k in (1, 3))]
        for correlation in (0.8, 0.9, 0.95)
    ]
    print_table(["Lag-1 correlation", "Coverage, shared offset", "Coverage, shared gain"], rows)
    rows = []
    for terms in ((0.005, 0, 0.05, 0, 0), (0.005, 0.001, 0.05, 0.001, 0), (0.02, 0.02, 0.02, 0.02, 0)):
        bias, declared = two_repeats(terms, max(trials // 100, 2))
        rows.append([terms[:4], *(f"{value:+.1%}" for value in bias), f"{declared:.0%}"])
    print_table(["The four D", "Bias of D_A^U", "Bias of D_M^U", "Declared too weak"], rows)
