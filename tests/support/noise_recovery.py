"""Gives twins a known noise, measures them, and calibrates."""

import hwnoise as hn

from support.bench_tables import DETECTORS, SOURCES, detector, served, source
from support.fault_campaign import FULL_SCALE, UNITS

EACH = [(name, "keysight_n774x") for name in SOURCES if name != "red_pitaya"]
EACH += [("red_pitaya", name) for name in DETECTORS]


def recovered(folder, pair, seed, repeats):
    """Each term that the detector can identify, as (estimate, truth)."""
    full = FULL_SCALE[UNITS.get(pair[1].split()[0], "V")]
    given = {
        "additive_uncorrelated": 2e-4 * full**2,
        "additive_correlated": 1e-4 * full**2,
        "multiplicative_uncorrelated": 6e-4,
        "multiplicative_correlated": 3e-4,
    }
    with (
        served(folder, [source(pair[0])], [detector(pair[1])], emulator={"seed": seed, "noise": given}) as (bench, _),
        hn.open_device(bench) as device,
    ):
        recording = hn.acquire(device, repeats=repeats)
    assert recording.snapshot.virtual
    assert recording.bandwidth_hz > 0
    estimates = hn.calibrate(recording).estimates
    assert (estimates["additive_correlated"] is None) == (recording.channels == 1)
    truth = {"additive": 3e-4 * full**2, "multiplicative": 9e-4} | (given if recording.channels > 1 else {})
    return {name: (estimates[name], value) for name, value in truth.items()}
