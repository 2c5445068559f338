"""Waveforms through the drivers, played and captured by the twins."""

from contextlib import suppress

import numpy as np
import pytest

import hwnoise as hn

from support.bench_tables import bench_text, detector, source
from support.waveform_optics import TWIN_PAIRS, served_waveform


@pytest.mark.parametrize(("name", "slots"), list(zip(TWIN_PAIRS, [64, 4096, 4096, 64], strict=True)))
def test_slots_come_back_as_sent_and_the_output_ends_safe(tmp_path, name, slots):
    drive = np.random.default_rng(0).random((4096 // slots, slots))
    with served_waveform(tmp_path, name, slots) as (bench, generator):
        with hn.open_device(bench) as device:
            error = np.std(device.measure(drive)[:, 0] - 0.8 * drive)
            steady = device.measure(np.full((1, slots), 0.5))
            assert device.snapshot().instruments[-1].measured["tail"][0] > 0.15
        history = generator.history(1)
        assert generator.extremes(1) == (0.3, 0.3)
    assert error < 1.25 * np.std(steady) < 0.02
    assert (min(history), max(history)) == (0.1, 0.9)


@pytest.mark.parametrize("fault", ["drop", "reboot"])
@pytest.mark.parametrize(
    ("name", "match"), [("33500 and InfiniiVision", "SOUR1:VOLT?"), ("Red Pitaya alone", "SOUR1:FREQ:FIX?")]
)
def test_a_fault_in_an_upload_ends_safe_and_the_next_call_is_right(tmp_path, name, match, fault):
    drive = np.linspace(0, 1, 64)[None]
    with served_waveform(tmp_path, name, 64, timeout_s=0.5) as (bench, generator):
        with hn.open_device(bench) as device:
            generator.inject(fault, match=match)
            with suppress(hn.DeviceError):  # a failed exchange is tried again
                np.testing.assert_allclose(device.measure(1 - drive)[:, 0], 0.8 - 0.8 * drive, atol=0.06)
            assert generator.faults
            np.testing.assert_allclose(device.measure(drive, 4).mean(axis=1), 0.8 * drive, atol=0.03)
        assert generator.extremes(1) == (0.3, 0.3)
        assert set(generator.history(1)) <= {0.1, 0.3, 0.5, 0.9} | ({0} if fault == "reboot" else set())


@pytest.mark.parametrize("name", ["33500 and InfiniiVision", "Red Pitaya alone"])
def test_a_waveform_left_by_a_killed_run_is_taken_over_within_the_limits(tmp_path, name):
    with served_waveform(tmp_path, name, 64) as (bench, generator):
        with hn.open_device(bench) as killed:
            killed.measure(np.ones((1, 64)))
            with hn.open_device(bench):
                assert generator.extremes(1) == (0.3, 0.3)
        assert min(generator.history(1)) == 0.1


def test_a_dry_run_lists_the_slots(tmp_path, cli):
    with served_waveform(tmp_path, "33500 and Rigol", 64):
        preview = cli("acquire", tmp_path / "bench.toml", "--dry-run", "--json").json
    assert preview["channels"] == len(preview["outputs"]) == 64
    assert preview["levels"]["safe"] == [0.3] * 64


@pytest.mark.parametrize(
    ("out", "meter", "waveform", "cause"),
    [
        (source(), "rigol_ds1000z", {}, "one source with one channel"),
        (source("keithley_2400"), "rigol_ds1000z", {}, "can play"),
        (source(channels=[1], max_step=0.1), "rigol_ds1000z", {}, "max_step"),
        (source(channels=[1]), "keysight_3446x", {}, "can capture"),
        (source(channels=[1]), "rigol_ds1000z", {"slot_s": 1e-9}, "at least 1.6e-08"),
        (source("red_pitaya", channels=[1]), "rigol_ds1000z", {"slots": 20_000}, "16384 points"),
    ],
)
def test_a_bench_file_that_cannot_work_is_refused(tmp_path, out, meter, waveform, cause):
    text = bench_text([out], [detector(meter, channels=[1])], waveform={"slots": 8, "slot_s": 1e-6} | waveform)
    (tmp_path / "bench.toml").write_text(text)
    with pytest.raises(hn.InputError, match=cause):
        hn.open_device(tmp_path / "bench.toml")


def test_a_run_fills_each_waveform_with_patterns(tmp_path):
    x, model = np.random.default_rng(0).random((64, 64)), hn.NoiseModel(gain=0.8, additive_uncorrelated=1e-4)
    with served_waveform(tmp_path, "33500 and Rigol", 64) as (bench, generator), hn.open_device(bench) as device:
        generator.preset()
        hn.run(hn.Network([hn.Analog()]), x, device, model, repeats=1)
        assert sum("DATA:ARB" in message for message in generator.messages) == 2
