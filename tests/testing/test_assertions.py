import numpy as np
import pytest

import hwnoise as hn
from hwnoise.testing import assert_accuracy, assert_mean, assert_noise, assert_variance

NOISE = hn.NoiseModel(additive_uncorrelated=1e-4, additive_correlated=2e-5, multiplicative_uncorrelated=1e-3)
DRIVE = np.array([[0.1] * 4, [0.2, 0.4, 0.6, 0.8]])
CHECKS = {
    "mean": lambda y, **options: assert_mean(y, DRIVE, **options),
    "variance": lambda y, **options: assert_variance(y, NOISE.variance(DRIVE), **options),
    "at most": lambda y, **options: assert_variance(y, NOISE.variance(DRIVE), at_most=True, **options),
    "noise": lambda y, **options: assert_noise(y, DRIVE, NOISE, **options),
}


def alarms(check, trials):
    count = 0
    for _ in range(trials):
        try:
            check()
        except AssertionError:
            count += 1
    return count / trials


@pytest.mark.parametrize("name", CHECKS)
def test_false_alarms_come_at_about_the_stated_rate(name):
    device = hn.Emulator(4, NOISE, rng=0)
    # Three standard errors above the stated rate.
    assert 0.025 < alarms(lambda: CHECKS[name](device.measure(DRIVE, 12), false_alarm_rate=0.05), 2000) < 0.065


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("mean", {"gain": 1.01}, "the mean at"),
        ("variance", {"additive_uncorrelated": 5e-5}, "the variance at"),
        ("at most", {"additive_uncorrelated": 2e-4}, "the variance at"),
        ("noise", {"additive_uncorrelated": 2e-5, "additive_correlated": 1e-4}, "the correlated noise"),
    ],
)
def test_a_changed_device_fails_unless_it_is_tolerated(name, change, words):
    readings = hn.Emulator(4, NOISE.replace(**change), rng=0).measure(DRIVE, 2000)
    with pytest.raises(AssertionError, match=words):
        CHECKS[name](readings)
    CHECKS[name](readings, tolerance=2.0)


def test_accuracy_is_judged_by_its_binomial_tail():
    net, labels = hn.Network([hn.Analog(range=(0, 1))]), np.zeros(50)
    device = hn.Emulator(2, hn.NoiseModel(additive_uncorrelated=0.01), rng=0)
    x, truth = np.tile([0.7, 0.5], (50, 1)), 0.841345  # the margin is one standard deviation

    def check(at_least):
        assert_accuracy(hn.run(net, x, device, device.noise), labels, at_least, false_alarm_rate=0.1)

    assert 0.04 < alarms(lambda: check(truth), 300) < 0.15
    assert alarms(lambda: check(0.93), 10) == 1


def test_bad_readings_never_pass():
    assert_mean(hn.Emulator(4).measure(DRIVE.astype(np.float32), 3), DRIVE)
    with pytest.raises(AssertionError, match="overloaded or missing"):
        assert_mean([1.0, np.nan], 1.0)
    with pytest.raises(hn.InputError, match="2 repeats"):
        assert_variance([[1.0, 2.0]], 1.0)
    with pytest.raises(hn.InputError, match="false_alarm_rate"):
        assert_mean([1.0, 2.0], 1.0, false_alarm_rate=5)
