"""The probes between the patterns: their cost, their place in a file, and resuming."""

import h5py
import numpy as np
import pytest

import hwnoise as hn
from hwnoise.calibration.measuring.plans import complete_plan

NOISE = hn.NoiseModel(additive_uncorrelated=1e-4)


class Interrupted(hn.Emulator):
    calls_left = 30

    def measure(self, drive, repeats=1):
        self.calls_left -= 1
        if self.calls_left < 0:
            raise KeyboardInterrupt
        return super().measure(drive, repeats)


def same_readings(first, second):
    return all(np.array_equal(a.readings, b.readings) for a, b in ((first, second), (first.probes, second.probes)))


@pytest.mark.parametrize("drives", [1, 2, 8, 9, 32])
def test_probes_take_no_more_readings_than_the_patterns_and_four_settings_for_each(drives):
    plan = complete_plan(hn.Emulator(drives))
    assert plan.repeats == 200
    assert len(plan.probes.drive) <= 4 * len(plan.patterns)
    assert len(plan.probes.drive) * plan.probes.repeats <= len(plan.patterns) * 200 + plan.dark_repeats


def test_given_patterns_are_all_that_is_set():
    assert hn.acquire(hn.Emulator(2), [0.1, 0.2]).probes is None
    assert hn.acquire(hn.Emulator(2), dark_repeats=0, repeats=8).probes.is_dark.sum() == 0


def test_first_readings_count_as_the_device_does():
    class Counter(hn.Emulator):
        count = 0

        def measure(self, drive, repeats=1):
            self.count += repeats
            return np.arange(self.count - repeats, self.count, dtype=float).reshape(1, -1, 1)

        def measure_dark(self, repeats=1):
            return self.measure(None, repeats)[0]

    measured = hn.acquire(Counter(1), repeats=20)
    patterns, probes = measured.first_readings()
    assert patterns.tolist() == measured.readings[:, 0, 0].tolist()
    assert probes.tolist() == measured.probes.readings[:, 0, 0].tolist()


def test_a_file_a_replay_and_a_resumed_run_keep_the_probes(tmp_path):
    whole = hn.acquire(hn.Emulator(3, NOISE, rng=0), repeats=20)
    whole.save(tmp_path / "whole.nc")
    assert same_readings(hn.read_recording(tmp_path / "whole.nc"), whole)
    assert same_readings(hn.acquire(hn.Replay(whole)), whole)
    with pytest.raises(KeyboardInterrupt):
        hn.acquire(Interrupted(3, NOISE, rng=0), repeats=20, out=tmp_path / "cut.nc")
    cut = hn.read_recording(tmp_path / "cut.nc")
    assert cut.probes.before.max() == cut.patterns - 1 < whole.patterns - 1
    assert np.isfinite(cut.probes.readings).all()
    assert same_readings(
        hn.acquire(hn.Emulator(3, NOISE, rng=0), repeats=20, out=tmp_path / "cut.nc", resume=True), whole
    )


def test_an_unfinished_file_of_version_1_resumes_with_its_own_plan(tmp_path):
    old = Interrupted(3, NOISE, rng=0, plan=hn.Plan(probes=False))
    old.calls_left = 5
    with pytest.raises(KeyboardInterrupt):
        hn.acquire(old, out=tmp_path / "old.nc")
    with h5py.File(tmp_path / "old.nc") as file:
        assert file.attrs["format_version"] == 1
    resumed = hn.acquire(hn.Emulator(3, NOISE, rng=0), out=tmp_path / "old.nc", resume=True)
    assert (resumed.probes, resumed.patterns, resumed.unfinished_patterns) == (None, 16, 0)
