import logging

import numpy as np
import pytest

import hwnoise as hn
from hwnoise.calibration.measuring import acquisition, goals
from hwnoise.calibration.measuring.plans import default_patterns

NOISE = hn.NoiseModel(
    additive_uncorrelated=1e-4,
    additive_correlated=5e-5,
    multiplicative_uncorrelated=1e-3,
    multiplicative_correlated=5e-4,
)


class SlowEmulator(hn.Emulator):
    """Takes 10 ms a reading, on a clock of its own."""

    now = 0.0
    fail_at = np.inf

    def duration_s(self, plan):
        return 0.01 * (len(plan.patterns) * plan.repeats + plan.dark_repeats)

    def measure(self, drive, repeats=1):
        self.now += 0.01 * len(drive) * repeats
        if self.now > self.fail_at:
            raise hn.DeviceError("unplugged")
        return super().measure(drive, repeats)

    def measure_dark(self, repeats=1):
        self.now += 0.01 * repeats
        return super().measure_dark(repeats)

    def monotonic(self):
        return self.now


@pytest.fixture
def slow(monkeypatch):
    device = SlowEmulator(4, NOISE, rng=0)
    monkeypatch.setattr(acquisition, "time", device)
    return device


@pytest.mark.parametrize("drives", [1, 4, 64])
def test_the_default_order_does_not_confuse_drift_with_level(drives):
    level = default_patterns(drives).mean(axis=1)
    assert abs(np.corrcoef(level, np.arange(level.size))[0, 1]) < 0.15


def test_a_precision_is_forecast_and_reached(slow, caplog):
    with caplog.at_level(logging.INFO, "hwnoise"):
        measured = hn.acquire(slow, precision=0.04)
    assert "more passes to reach ±4%: about 0:0" in caplog.messages[0]
    estimates = hn.calibrate(measured).estimates
    widths = [
        (estimates[term].high - estimates[term].low) / 2 / estimates[term].value
        for term in dict(NOISE)
        if "correlated" in term
    ]
    assert 0.03 < max(widths) <= 0.04


@pytest.mark.parametrize("budget_s", [5, 200])
def test_a_time_budget_is_used_but_not_overrun(slow, budget_s):
    hn.acquire(slow, time_budget_s=budget_s, precision=1e-3)
    assert 0.75 * budget_s < slow.now <= budget_s


def test_a_budget_too_short_for_any_plan_measures_nothing(slow):
    with pytest.raises(hn.InputError, match="too short"):
        hn.acquire(slow, time_budget_s=0.1)
    assert slow.now == 0


def test_a_precision_out_of_reach_stops_and_says_so(slow, monkeypatch, caplog):
    monkeypatch.setattr(goals, "MOST_PASSES", 3)
    assert hn.acquire(slow, precision=1e-4).patterns == 3 * len(default_patterns(4))
    assert "Stopping short" in caplog.text


def test_a_lengthened_run_resumes(slow, tmp_path):
    whole = hn.acquire(SlowEmulator(4, NOISE, rng=0), precision=0.04)
    slow.fail_at = 60
    with pytest.raises(hn.DeviceError):
        hn.acquire(slow, precision=0.04, out=tmp_path / "run.nc")
    resumed = hn.acquire(SlowEmulator(4, NOISE, rng=0), precision=0.04, out=tmp_path / "run.nc", resume=True)
    np.testing.assert_array_equal(resumed.readings, whole.readings)


@pytest.mark.parametrize("options", [{"precision": 5}, {"time_budget_s": -1}, {"repeats": 1}, {"patterns": [1.5]}])
def test_bad_settings_are_refused_before_measuring(slow, options):
    with pytest.raises(hn.InputError, match=next(iter(options))):
        hn.acquire(slow, **options)
    assert slow.now == 0


def test_passes_that_cannot_help_are_not_taken(caplog):
    noise = hn.NoiseModel(additive_uncorrelated=1e-4, additive_correlated=2e-5, multiplicative_correlated=3e-4)
    recording = hn.acquire(hn.Emulator(4, noise, rng=0), [1.0], precision=0.1)
    assert recording.patterns < 50
    assert "more dark repeats" in caplog.text


def test_what_is_no_device_or_no_second_run_is_refused():
    with pytest.raises(hn.InputError, match="must be a Device"):
        hn.acquire("bench.toml")
    recording = hn.acquire(hn.Emulator(2, hn.NoiseModel(additive_uncorrelated=1e-4), rng=0))
    with pytest.raises(hn.InputError, match="twice"):
        hn.calibrate([recording, recording])
    with pytest.raises(hn.InputError, match="larger unit"):
        hn.calibrate(hn.Recording(recording.readings * 1e60))
