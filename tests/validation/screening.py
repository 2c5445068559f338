"""How often the spike test errs, and how right the shapes are. Usage: python -m validation.screening [TRIALS]"""

import sys

import numpy as np

import hwnoise as hn
from hwnoise.calibration.data.bursts import bursts_of
from hwnoise.calibration.data.cells import moments_of
from hwnoise.calibration.screening.spikes import find_spikes
from hwnoise.calibration.screening.survey import survey

from support.markdown import print_table
from support.synthetic import TYPICAL, readings

LEVELS = np.append(0, np.random.default_rng(0).permutation(np.linspace(0.05, 1, 20)))


def gaussian(terms):
    return lambda rng, drive: readings(rng, drive[:, 0], drive.shape[1], terms)


def counter(peak):
    return lambda rng, drive: rng.poisson(peak * drive + 0.001)


def emccd(peak):
    return lambda rng, drive: np.round(
        rng.gamma(rng.poisson(peak * drive + 0.005), 100) + rng.normal(500, 10, drive.shape)
    )


def compressed(limit):
    def read(rng, drive):
        light = gaussian((0, 0, 5e-4, 3e-4, 0))(rng, drive)
        return light / (1 + light / limit) + gaussian((1e-4, 2e-5, 0, 0, 0))(rng, 0 * drive)

    return read


CLEAN = {
    "typical": gaussian(TYPICAL),
    "mostly shared": gaussian((1e-6, 1e-4, 1e-5, 1e-3, 0)),
    "gains of 20% rms": gaussian((1e-4, 0, 0.02, 0.02, 0)),
    "rounded to 1 σ": lambda rng, drive: np.round(gaussian(TYPICAL)(rng, drive) / 0.015),
    "1 photon, counted": counter(1),
    "5 photons, EMCCD": emccd(5),
}
SIZES = [(2, 500), (3, 50), (6, 8), (20, 8), (50, 8), (200, 8)]
SHAPES = {
    **{f"{peak} photons, counted": (counter(peak), "shot", 1) for peak in (0.05, 0.5, 5)},
    **{f"{peak} photons, EMCCD": (emccd(peak), "shot", 200) for peak in (0.1, 0.3, 1, 50)},
    "1% spikes": (
        lambda rng, d: gaussian(TYPICAL)(rng, d) + (rng.random(d.shape) < 0.01),
        "additive_uncorrelated",
        1e-4,
    ),
    "9% compression": (compressed(10), "multiplicative_uncorrelated", 5e-4),
    "25% compression": (compressed(3), "multiplicative_uncorrelated", 5e-4),
}


def recording(read, rng, repeats=200, channels=8):
    values = read(rng, LEVELS[:, None, None] + np.zeros((1, repeats, channels)))
    return hn.Recording(values[1:], dark=values[0], drive=LEVELS[1:, None])


def has_spikes(measured):
    bursts = bursts_of([measured])
    look = survey(bursts, moments_of(bursts))
    return bool(find_spikes(look.cells, look.moments, look.step))


def main(trials=100):
    rng = np.random.default_rng(1)
    rows = [
        [name, *(sum(has_spikes(recording(read, rng, *size)) for _ in range(trials)) for size in SIZES)]
        for name, read in CLEAN.items()
    ]
    print_table([f"With a spike, of {trials}", *(f"{repeats} × {channels}" for repeats, channels in SIZES)], rows)
    rows = []
    for name, (read, term, truth) in SHAPES.items():
        found = [hn.calibrate(recording(read, rng)).estimates[term] for _ in range(max(trials // 5, 1))]
        ratios = [each.value / truth for each in found if each]
        covered = np.mean([each.low <= truth <= each.high for each in found if each])
        rows.append([name, f"`{term}`", f"{np.median(ratios):.3f}", f"{np.std(ratios):.3f}", f"{covered:.0%}"])
    print_table(["Bench", "Estimate", "Median over truth", "Spread", "Coverage"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
