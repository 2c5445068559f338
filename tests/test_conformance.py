"""Every field of `NoiseModel`, through everything that samples or predicts, against the device written in plain numpy.

Two tiles of four channels are read one after the other, many times. A field without a case here fails the first test.
"""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import hwnoise as hn

ROWS, RAMP = 40_000, np.array([0.6, 0.9, 1.1, 1.4])
DRIVE = np.array([[0.33, 0.46, 0.57, 0.68], [0.64, 0.37, 0.53, 0.42]])
BASE = {"additive_uncorrelated": 2e-5, "channels": 4, "span": (0.1, 0.9)}
MISS = {"sd": 0.02 * RAMP, "ends": [[0] * 4, [1] * 4], "shape": [0.5, 1.5], "loadings": [[0.8], [0.8], [0], [-0.5]]}
MEMORY = 3.0
SLOW = {"wanders": [{"fraction": 0.8, "memory_readings": MEMORY}]}
CASES = {
    "additive_uncorrelated": {"additive_uncorrelated": 2e-4},
    "additive_correlated": {"additive_correlated": 2e-4},
    "multiplicative_uncorrelated": {"multiplicative_uncorrelated": 1e-3},
    "multiplicative_correlated": {"multiplicative_correlated": 0.02, "multiplicative_uncorrelated": 0.01},
    "shot": {"shot": 1e-3},
    "split_known": {"split_known": False},
    "additive_profile": {"additive_profile": RAMP**3},
    "multiplicative_profile": {"multiplicative_uncorrelated": 1e-3, "multiplicative_profile": RAMP**3},
    "shot_profile": {"shot": 1e-3, "shot_profile": RAMP**3},
    "additive_loadings": {"additive_correlated": 2e-4, "additive_loadings": RAMP},
    "multiplicative_loadings": {"multiplicative_correlated": 1e-3, "multiplicative_loadings": RAMP},
    "structure": {
        "structure": [
            hn.Mode(intensity=4e-4, loadings=RAMP - 1),
            hn.Groups(labels=[0, 1, 1, -1], intensities=[1e-3, 5e-4], follows_signal=True),
            hn.Neighbours(intensity=1e-4, grid=(4,), kernel=[1, 1]),
        ]
    },
    "drift": {"additive_correlated": 1e-4, "shot": 1e-3, "drift": {"additive_correlated": SLOW, "shot": SLOW}},
    "spikes": {"spikes": [{"rate": 0.05, "sizes": [0.1, -0.04]}]},
    "telegraph": {"telegraph": [{"size": 0.05, "high_share": 0.2}]},
    "counting": {"shot": 0.2, "counting": {}},
    "balanced": {"shot": 1e-3, "balanced": {"light": 1.5}},
    "compression": {"multiplicative_uncorrelated": 1e-3, "compression": {"limit": 1.0}},
    "pattern_error": {"pattern_error": MISS},
    "setting_error": {"setting_error": MISS},
    "feeds": {"feeds": [2, 0, 3, 1], "drive_noise": 1e-4},
    "idle_drives": {"feeds": [0, 1, 2, 3], "idle_drives": 2},
    "drive_noise": {"drive_noise": 2e-4, "response": "mach_zehnder", "crosstalk": 0.05},
    "drive_levels": {"drive_levels": 8},
    "drive_rounding": {"drive_levels": 8, "drive_rounding": "down"},
    "drive_crosstalk": {"drive_crosstalk": 0.1, "drive_noise": 2e-4},
    "drive_power": {"drive_crosstalk": 0.1, "drive_power": 2, "drive_noise": 2e-4},
    "response": {"response": "mach_zehnder", "shot": 1e-3},
    "gain": {"gain": RAMP, "shot": 1e-3, "span": (0.1, 1.0)},
    "crosstalk": {"crosstalk": 0.1, "shot": 1e-3},
    "settle_readings": {"settle_readings": 0.8, "additive_correlated": 1e-4, "drift": {"additive_correlated": SLOW}},
    "dark_offset": {"dark_offset": RAMP / 10, "clip": (0, 0.73)},
    "clip": {"clip": (0.37, 0.64)},
    "adc_bits": {"clip": (0, 1), "adc_bits": 5},
    "channels": {"additive_correlated": 1e-4},
    "span": {"span": (0.2, 0.7)},
    "channel_spans": {"channel_spans": [RAMP / 10, 0.3 + RAMP], "gain": 0.3 + RAMP, "additive_correlated": 2e-4},
}


def with_neighbours(values, share):
    return values @ (np.eye(4) + share * (np.eye(4, k=1) + np.eye(4, k=-1)))


def clean_signal(f, drive):
    power = f.get("drive_power", 1)
    drive = with_neighbours(drive**power, f.get("drive_crosstalk", 0)) ** (1 / power)
    signal = np.sin(np.pi / 2 * drive) ** 2 if "response" in f else drive
    return with_neighbours(signal * f.get("gain", 1), f.get("crosstalk", 0))


def by_hand(f, *, in_a_network):
    """Signals above dark (row, 8). A network waits for the device to settle, and aims at the nearest drive level."""
    rng, drive = np.random.default_rng(0), np.tile(DRIVE, (ROWS, 1))
    apart = 1 + in_a_network * np.ceil(7 * f.get("settle_readings", 0))

    def unit(name, width=4):
        white, decay = rng.normal(size=(len(drive), width)), np.exp(-apart / MEMORY)
        if name not in f.get("drift", {}):
            return white
        slow = lfilter([np.sqrt(1 - decay**2)], [1, -decay], rng.normal(size=white.shape), axis=0)
        return np.sqrt(0.2) * white + np.sqrt(0.8) * slow

    def term(name, width=4):
        return np.sqrt(2 * f.get(name, 0)) * unit(name, width)

    if steps := f.get("drive_levels", 1) - 1:
        drive = (np.floor if "drive_rounding" in f and not in_a_network else np.rint)(drive * steps) / steps
    x = clean_signal(f, drive + term("drive_noise"))
    if "settle_readings" in f and not in_a_network:
        lag = np.exp(-1 / f["settle_readings"])
        x = lfilter([1 - lag], [1, -lag], x, axis=0, zi=lag * x[1:2])[0]
    gain = 1 + term("multiplicative_correlated", 1) * f.get("multiplicative_loadings", 1)
    gain = gain * (1 + term("multiplicative_uncorrelated") * np.sqrt(f.get("multiplicative_profile", 1)))
    y = x + x * (gain - 1) * (1 - x if "compression" in f else 1)
    y += term("additive_correlated", 1) * f.get("additive_loadings", 1)
    y += term("additive_uncorrelated") * np.sqrt(f.get("additive_profile", 1))
    if "counting" in f:
        y += f["shot"] * rng.poisson(x / f["shot"]) - x
    else:
        y += np.sqrt(f.get("shot", 0) * f.get("shot_profile", 1) * (1.5 if "balanced" in f else x)) * unit("shot")
    if "structure" in f:
        y += np.sqrt(8e-4) * (RAMP - 1) * unit("", 1) + 0.01 * (unit("", 5) @ (np.eye(5, 4) + np.eye(5, 4, -1)))
        y += x * ((unit("", 2) * np.sqrt([2e-3, 1e-3])) @ [[1, 0, 0, 0], [0, 1, 1, 0]])
    if "spikes" in f:
        y += (rng.random(x.shape) < 0.05) * rng.choice([0.1, -0.04], x.shape)
    if "telegraph" in f:
        y += 0.05 * ((rng.random(x.shape) < 0.2) - 0.2)
    if "pattern_error" in f or "setting_error" in f:
        shared = np.ravel(MISS["loadings"])
        y += MISS["sd"] * (0.5 + x) * (np.sqrt(1 - shared**2) * unit("") + shared * unit("", 1))
    reading = np.clip(y + f.get("dark_offset", 0), *f.get("clip", (-np.inf, np.inf)))
    return ((np.rint(reading * 31) / 31 if "adc_bits" in f else reading) - f.get("dark_offset", 0)).reshape(ROWS, 8)


@functools.cache
def network_case(name):
    """The model, the activations (row, 8) that ask for DRIVE, and what should come back for them."""
    f = BASE | CASES[name]
    low, high = (np.tile(np.broadcast_to(end, 4), 2) for end in f.get("channel_spans", f["span"]))
    asked, wanted = (
        2 * (x - low) / (high - low) - 1 for x in (clean_signal(f, DRIVE).ravel(), by_hand(f, in_a_network=True))
    )
    return hn.NoiseModel(**f), asked + hardly_different(8), wanted


def hardly_different(width):
    """An error that is fixed for a pattern shows only among different patterns."""
    return np.random.default_rng(1).uniform(-1e-4, 1e-4, (ROWS, width))


def assert_same_distribution(found, wanted):
    mean, deviation = wanted.mean(axis=0), wanted.std(axis=0) + 0.01 * wanted.std(axis=0).max()
    found, wanted = (found - mean) / deviation, (wanted - mean) / deviation
    assert_allclose(found.mean(axis=0), 0, atol=0.04)
    assert_allclose(np.cov(found.T), np.cov(wanted.T), atol=0.04, rtol=0.08)
    assert_allclose(np.abs(found).mean(axis=0), np.abs(wanted).mean(axis=0), atol=0.03)
    assert_allclose(np.mean(np.tanh(found) ** 3, axis=0), np.mean(np.tanh(wanted) ** 3, axis=0), atol=0.03)


each_field = pytest.mark.parametrize("name", CASES)


def test_every_field_has_a_case():
    assert set(CASES) == set(hn.NoiseModel.model_fields)
    assert [name for name, fields in CASES.items() if name not in BASE | fields] == []


@each_field
def test_the_emulator(name):
    f = BASE | CASES[name]
    device = hn.Emulator(noise=hn.NoiseModel(**f), rng=0)
    drive = np.zeros((2 * ROWS, device.drives))
    drive[:, f.get("feeds", range(4))] = (DRIVE.ravel() + hardly_different(8)).reshape(-1, 4)
    found = (device.measure(drive) - f.get("dark_offset", 0)).reshape(ROWS, 8)
    assert_same_distribution(found[5:], by_hand(f, in_a_network=False)[5:])


@each_field
@pytest.mark.parametrize(
    "function", [hn.predict, lambda *job: hn.simulate(*job, 64, rng=0)], ids=["predict", "simulate"]
)
def test_networks(name, function):
    noise, asked, wanted = network_case(name)
    w = np.column_stack([np.ones(8), np.repeat([1, -1], 4), np.random.default_rng(2).normal(size=(8, 2))])
    outputs, w[:] = wanted @ w / (wanted @ w).std(axis=0), w / (wanted @ w).std(axis=0)
    centre, samples = outputs.mean(axis=0), 4000 if name == "pattern_error" else 1000
    found = function(hn.Network([hn.Analog(range=(-1, 1)), hn.Dense(w, -centre)]), asked[:samples], noise)
    assert_allclose(found.mean.mean(axis=0), 0, atol=0.06)
    assert_allclose(found.variance.mean(axis=0) + found.mean.var(axis=0), 1, atol=0.08)
    share = np.mean((outputs - centre).argmax(axis=1) == 0)
    assert found.accuracy(np.zeros(samples)).value == pytest.approx(share, abs=0.025)


@each_field
def test_a_reservoir(name):
    noise, asked, wanted = network_case(name)
    esn = hn.EchoStateNetwork(weights=np.zeros((8, 8)), spectral_radius=None, input_weights=np.eye(8))
    steps = ROWS // 2 if noise.drift else ROWS  # under drift it goes step by step
    assert_same_distribution(esn.run(np.arctanh(asked[:steps]), noise, rng=0), wanted)


@each_field
@pytest.mark.parametrize("native", [False, True], ids=["kernels", "torch's operations"])
def test_torch(name, native, monkeypatch):
    torch = pytest.importorskip("torch")
    from hwnoise.torch import AnalogNoise

    monkeypatch.setattr("hwnoise.torch.modules.is_native", lambda rows: native)
    noise, asked, wanted = network_case(name)
    assert_same_distribution(AnalogNoise(noise, range=(-1, 1), rng=0)(torch.from_numpy(asked)).numpy(), wanted)
