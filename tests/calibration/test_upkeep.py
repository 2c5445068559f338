"""Verifying, refreshing and comparing the response, on devices in plain numpy."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import hwnoise as hn
from hwnoise.cli.app import main

from support.ring_banks import PlainDevice, RingBank, run_errors


@pytest.mark.parametrize("crosstalk", [0.0, 0.08])
def test_shifted_resonances_are_noticed_and_restored(crosstalk):
    bank = RingBank(6, crosstalk)
    cal = hn.calibrate(hn.acquire(bank))
    calibrating, before = bank.readings, run_errors(bank, cal)[0]
    assert all(cal.verify(bank, rng=seed).holds for seed in range(3))
    for _ in range(3):
        bank.centre = bank.centre + 0.15 * bank.width * [1, -1, 1, 1, 0, -1]
        result = cal.verify(bank, rng=0)
        assert not result.holds
        assert sorted(result.moved_channels) == [0, 1, 2, 3, 5]
        bank.readings = 0
        cal = cal.refresh(bank, rng=0)
        assert bank.readings < calibrating / 20
        assert run_errors(bank, cal)[0] < 1.1 * before
    assert cal.verify(bank, rng=1).holds
    assert not cal.problems
    assert sum("Refreshed" in note for note in cal.provenance.notes) == 1


def test_gains_and_dark_levels_are_restored():
    gain = np.ones(4)
    device = PlainDevice(lambda drive: gain * drive, 4)
    cal = hn.calibrate(hn.acquire(device))
    gain[:], device.dark = [0.8, 1.0, 1.1, 1.0], 0.05
    assert not cal.verify(device, rng=0)
    cal = cal.refresh(device, rng=0)
    np.testing.assert_allclose(cal.noise.gain, gain, atol=0.008)
    np.testing.assert_allclose(cal.noise.dark_offset, 0.05, atol=0.005)
    assert run_errors(device, cal)[0] < 0.012


def test_what_a_refresh_cannot_mend_is_a_problem_and_a_term():
    device = PlainDevice(lambda drive: drive, 4)
    cal = hn.calibrate(hn.acquire(device))
    device.clean = lambda drive: drive + 0.2 * (np.roll(drive, 1, axis=1) - drive)
    cal = cal.refresh(device, rng=0)
    assert [problem.code for problem in cal.problems] == ["response_misses"]
    error, predicted = run_errors(device, cal)
    assert error == pytest.approx(predicted, rel=0.3)


def test_verifying_stays_within_the_calibrated_drives_and_refuses_another_device():
    seen = []
    device = PlainDevice(lambda drive: seen.append(drive.max()) or drive**2, 2, noise=0.001)
    cal = hn.calibrate(hn.acquire(device, np.linspace(0, 0.4, 9)))
    assert cal.refresh(device, rng=0).verify(device, rng=0).holds
    assert max(seen) <= 0.4 + 1e-9
    with pytest.raises(hn.InputError, match="2 channels"):
        cal.verify(PlainDevice(None, 3))
    with pytest.raises(hn.InputError, match="no response"):
        hn.calibrate(hn.Recording(device.measure(np.eye(2), 50))).verify(device)


def test_the_lifetime_follows_a_steady_drift():
    """The offset gains the noise's deviation in 4,000 readings, so the error is 1.2 times as large after 2,650."""
    device = PlainDevice(lambda drive: drive * (1 + 0.01 / 0.75 * device.readings / 4000), 8)
    lifetime = hn.calibrate(hn.acquire(device)).held_out.lifetime
    assert not lifetime.at_least
    assert 1000 < lifetime.readings < 3500


def test_compare_covers_the_response_and_says_so():
    bank = RingBank(4)
    first, second = (hn.calibrate(hn.acquire(bank)) for _ in range(2))
    assert not hn.compare(first, second).response.changed
    bank.centre[2] += 0.01
    result = hn.compare(first, hn.calibrate(hn.acquire(bank)))
    assert "response" in result.changed
    assert result.response.channels == (2,)
    assert "and the response" in repr(result)
    bare = [hn.calibrate(hn.Recording(bank.measure(np.eye(4), 50))) for _ in range(2)]
    assert "Not compared: the response" in repr(hn.compare(bare))


def test_the_command_has_an_exit_status(tmp_path, capsys):
    def status(gain, *options):
        bench = tmp_path / "bench.toml"
        bench.write_text(f"[emulator]\nchannels = 4\nseed = 1\n[emulator.noise]\nshot = 1e-4\ngain = {gain}\n")
        with pytest.raises(SystemExit) as stop:
            main(["verify", str(bench), str(tmp_path / "cal.json"), "--seed", "0", *options])
        return stop.value.code

    hn.calibrate(hn.acquire(hn.Emulator(4, hn.NoiseModel(shot=1e-4, gain=1.0), rng=0))).save(tmp_path / "cal.json")
    assert status(1.0) == 0
    capsys.readouterr()
    assert status(0.9, "--json") == 1
    assert json.loads(capsys.readouterr().out)["holds"] is False
    assert status(0.9, "--refresh", str(tmp_path / "new.json")) == 0
    np.testing.assert_allclose(hn.load_calibration(tmp_path / "new.json").noise.gain, 0.9, atol=0.005)


def test_the_ring_bank_example():
    errors = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "ring_bank.py"))["main"]()
    assert errors["calibrated"] < 0.005 < 0.03 < errors["drifted"]
    assert errors["refreshed"] < 1.2 * errors["calibrated"]
