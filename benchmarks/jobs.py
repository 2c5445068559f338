"""The noise models and devices that several benchmarks time."""

import numpy as np

import hwnoise as hn

FOUR = ("additive_uncorrelated", "additive_correlated", "multiplicative_uncorrelated", "multiplicative_correlated")
TERMS, TYPICAL = (*FOUR, "shot"), (1e-4, 2e-5, 1e-3, 3e-4, 0.0)


def photonic(channels=8):
    """Each channel has its own gain and dark level behind a sin² modulator."""
    gains, darks = np.random.default_rng(0).uniform((0.8, 0.1), (1.3, 0.3), (channels, 2)).T
    intensities = dict(zip(TERMS, TYPICAL, strict=True))
    return hn.NoiseModel(**intensities, response=hn.MachZehnder(half_wave_drive=0.9), gain=gains, dark_offset=darks)


def calibrated(noise, channels):
    with hn.Emulator(channels, noise, rng=0) as device:
        return hn.calibrate(hn.acquire(device))
