"""A lab's test suite that needs no hardware.

pytest examples/emulator_ci                                     # on the default emulator
pytest examples/emulator_ci --hwnoise-calibration=cal.json      # on your device's twin
pytest examples/emulator_ci --hwnoise-calibration=cal.json --hwnoise-bench=bench.toml
"""

import numpy as np
import pytest

import hwnoise as hn
from hwnoise.testing import assert_accuracy, assert_mean, assert_noise, assert_variance


def signal_above_dark(device, drive, repeats=16):
    """The lab's own code, which these tests guard."""
    return device.measure([drive], repeats)[0].mean(axis=0) - device.measure_dark(repeats).mean(axis=0)


@pytest.mark.hwnoise_emulator(channels=2, noise=hn.NoiseModel(additive_uncorrelated=1e-3, dark_offset=0.3))
def test_the_dark_is_taken_off_and_averaging_helps(hwnoise_device):
    signals = [signal_above_dark(hwnoise_device, [0.2, 0.7]) for _ in range(200)]
    assert_mean(signals, [0.2, 0.7], false_alarm_rate=1e-6)
    assert_variance(signals, 2 * 2e-3 / 16, at_most=True, false_alarm_rate=1e-6)


def test_more_drive_gives_another_signal(hwnoise_device):
    low, high = (signal_above_dark(hwnoise_device, [level] * hwnoise_device.drives) for level in (0.1, 0.6))
    assert np.all(np.abs(high) > np.abs(low))


def test_the_noise_is_as_calibrated(hwnoise_device, hwnoise_calibration):
    drive = np.full((1, hwnoise_device.drives), 0.5)
    assert_noise(hwnoise_device.measure(drive, 1000), drive, hwnoise_calibration, tolerance=0.2)


def test_the_classifier_survives_the_device(hwnoise_device, hwnoise_calibration, hwnoise_rng):
    templates = hwnoise_rng.normal(size=(3, 16))
    labels = hwnoise_rng.integers(3, size=100)
    x = templates[labels] + 0.3 * hwnoise_rng.normal(size=(100, 16))
    net = hn.Network([hn.Tanh(), hn.Analog(), hn.Dense(np.linalg.pinv(np.tanh(templates)))])
    assert_accuracy(hn.run(net, x, hwnoise_device, hwnoise_calibration), labels, at_least=0.9)


@pytest.mark.hwnoise_hardware
def test_the_bench_is_healthy(hwnoise_device):
    assert hn.calibrate(hn.acquire(hwnoise_device)).problems == ()
