"""The whole path through pyvisa and pyserial."""

import json
import subprocess
import sys
import time
import tomllib

import numpy as np
import pytest
from bench_tables import DETECTORS, SOURCES, bench_text, detector, served, source
from fault_campaign import FULL_SCALE, PAIRS, UNITS, Tally, campaign

import hwnoise as hn
from hwnoise.testing import DeviceContract

EACH = [(name, "keysight_n774x") for name in SOURCES] + [("keysight_33500", name) for name in DETECTORS]


class TestEveryDriver(DeviceContract):
    @pytest.fixture(scope="class", params=PAIRS, ids=" with ".join)
    @staticmethod
    def device(request, tmp_path_factory):
        tables = [source(request.param[0])], [detector(request.param[1])]
        with served(tmp_path_factory.mktemp("bench"), *tables) as (bench, _), hn.open_device(bench) as device:
            yield device


@pytest.mark.parametrize("pair", EACH, ids=" with ".join)
def test_calibration_recovers_the_noise_of_the_twin(tmp_path, pair):
    full = FULL_SCALE[UNITS.get(pair[1].split()[0], "V")]
    truth = {
        "additive_uncorrelated": 2e-4 * full**2,
        "additive_correlated": 1e-4 * full**2,
        "multiplicative_uncorrelated": 6e-4,
        "multiplicative_correlated": 3e-4,
    }
    with served(tmp_path, [source(pair[0])], [detector(pair[1])], emulator={"seed": 0, "noise": truth}) as (bench, _):
        with hn.open_device(bench) as device:
            recording = hn.acquire(device, repeats=300)
    assert recording.snapshot.virtual
    assert recording.bandwidth_hz > 0
    estimates = hn.calibrate(recording).estimates
    totals = {"additive": 3e-4 * full**2, "multiplicative": 9e-4}
    for name, value in (totals | truth if recording.channels > 1 else totals).items():
        # Twice the 95% interval, as some eighty estimates are checked.
        width = estimates[name].high - estimates[name].low
        assert abs(estimates[name].value - value) < width < 1.5 * value, name
    assert (estimates["additive_correlated"] is None) == (recording.channels == 1)


@pytest.mark.parametrize("name", DETECTORS)
def test_too_much_light_is_marked(tmp_path, name):
    gain = 30 * FULL_SCALE[UNITS.get(name.split()[0], "V")]
    with served(tmp_path, [source()], [detector(name)], emulator={"noise": {"gain": gain}}) as (bench, _):
        with hn.open_device(bench) as device:
            readings = device.measure([[0.01, 0.01], [1, 1]], 3)
    assert np.isfinite(readings[0]).all()
    assert np.isposinf(readings[1]).all()


@pytest.mark.parametrize(
    ("name", "memory"),
    [("rigol_ds1000z", 3000), ("keysight_infiniivision", 1000), ("red_pitaya", 16_384)],
)
def test_a_long_burst_is_split_and_never_repeats_itself(tmp_path, name, memory):
    with served(tmp_path, [source()], [detector(name)]) as (bench, _), hn.open_device(bench) as device:
        readings = device.measure([[0.5, 0.5]], 2 * memory + 5)[0]
        times = device.reading_times_s()
    assert len(readings) == len(times) == 2 * memory + 5
    assert np.all(np.diff(times) > 0)
    assert abs(np.corrcoef(readings[:memory, 0], readings[memory:-5, 0])[0, 1]) < 5 / np.sqrt(memory)


def test_a_multimeter_is_never_asked_for_more_than_it_holds(tmp_path):
    with served(tmp_path, [source()], [detector()]) as (bench, twin_of), hn.open_device(bench) as device:
        assert device.measure([[0.5, 0.5]], 50_003).shape == (1, 50_003, 1)
        counts = [int(message.split()[1]) for message in twin_of(detector()).messages if "SAMP:COUN" in message]
    assert sum(counts) == 50_003
    assert max(counts) <= 50_000


def test_a_scope_that_triggers_itself_gives_new_records(tmp_path):
    scope = detector("rigol_ds1000z")
    with served(tmp_path, [source()], [scope]) as (bench, twin_of), hn.open_device(bench) as device:
        twin_of(scope).set_conditions(trigger_signal=True)
        assert device.measure([[1, 1], [0, 0]], 100).mean(axis=(1, 2)) == pytest.approx([0.8, 0], abs=0.02)


@pytest.mark.parametrize("fault", ["garbled", "drop", "reboot"])
def test_a_failed_burst_is_taken_again(tmp_path, fault, caplog):
    scope = detector("keysight_infiniivision")
    with served(tmp_path, [source()], [scope]) as (bench, twin_of), hn.open_device(bench) as device:
        twin_of(scope).inject(fault, match="WAV:DATA?", after=1)
        assert device.measure([[1, 1]], 100).mean(axis=1) == pytest.approx(0.8, abs=0.02)
    assert "again" in caplog.text


def test_one_instrument_as_source_and_detector_and_several_detectors(tmp_path):
    board = detector("red_pitaya")
    sources = [source("red_pitaya", address=board["address"]), source("red_pitaya slow", address=board["address"])]
    with served(tmp_path, sources, [board, detector()]) as (bench, _), hn.open_device(bench) as device:
        assert not device.simultaneous
        assert device.measure([[1, 0.5, 0.25, 0]], 200).mean(axis=1)[0] == pytest.approx([0.8, 0.4, 0.2], abs=0.02)


def test_generic_drivers_run_instruments_that_they_do_not_know(tmp_path):
    with served(tmp_path, [source()], [detector()]) as (bench, twin_of):
        tables = tomllib.loads(bench.read_text())
        generator = hn.drivers.ScpiSource(
            address=tables["source"][0]["address"],
            **{"limits": (0, 2.5), "safe": 0, "setup": ["OUTP1:LOAD INF", "FUNC DC"], "settings": ["OUTP1:LOAD?"]},
            **{"set": "VOLT:OFFS {level}", "read": "VOLT:OFFS?", "max_step": 1},
            **{"on": "OUTP ON", "read_on": "OUTP?", "off": "OUTP OFF", "off_gives": 0},
        )
        meter = hn.drivers.ScpiDetector(address=tables["detector"][0]["address"], read="READ?", units="V")
        with hn.Bench(generator, meter) as device:
            assert device.measure([[0.5]], 100).mean() == pytest.approx(0.4, abs=0.02)
            assert device.snapshot().virtual
        assert not twin_of(source()).is_on(1)


@pytest.mark.parametrize("seed", [0, 2, 3, 6])
def test_no_fault_puts_a_wrong_number_in_a_recording(tmp_path, seed):
    tally = Tally()
    campaign(tmp_path, PAIRS[seed], 8, seed, tally, timeout_s=0.25)
    assert tally.recordings
    assert (tally.wrong, tally.outside_limits, tally.live_unreported) == (0, 0, 0)


def test_a_killed_run_keeps_its_patterns_and_resumes_only_unchanged(tmp_path, cli):
    out, meter, plan = tmp_path / "run.nc", detector(timeout_s=60), {"patterns": [0.9, 0.1, 0.5, 0.7], "repeats": 50}
    with served(tmp_path, [source()], [meter], plan=plan) as (bench, twin_of):
        twin_of(meter).inject("missing", match="FETC?", after=3)
        with subprocess.Popen([sys.executable, "-m", "hwnoise", "acquire", bench, "-o", out]) as run:
            while not twin_of(meter).faults:
                assert run.poll() is None
                time.sleep(0.02)
            run.kill()
        before = hn.read_recording(out)
        assert (before.patterns, before.unfinished_patterns) == (2, 2)
        assert twin_of(source()).level(1) == 1.25  # nothing can act after a kill

    with served(tmp_path, [source(limits=[0, 2.0])], [meter], plan=plan) as (bench, _):
        refused = cli("acquire", bench, "-o", out, "--resume")
        assert (refused.status, "limits" in refused.err) == (2, True)
    with served(tmp_path, [source()], [detector()], plan=plan) as (bench, _):
        assert cli("acquire", bench, "-o", out, "--resume", "--json").json["patterns"] == 4
    after = hn.read_recording(out)
    np.testing.assert_array_equal(after.readings[:2], before.readings)
    assert after.readings.mean(axis=(1, 2)) == pytest.approx(0.8 * np.array(plan["patterns"]), abs=0.02)


def test_a_full_disk_ends_safe_and_resumes(tmp_path, cli, monkeypatch):
    out, syncs = tmp_path / "run.nc", iter(range(8))

    def sync(descriptor):
        if next(syncs, None) is None:
            raise OSError(28, "No space left on device")

    with served(tmp_path, [source()], [detector()]) as (bench, twin_of):
        with monkeypatch.context() as disk:
            disk.setattr("os.fsync", sync)
            stopped = cli("acquire", bench, "-o", out)
        assert (stopped.status, "space" in stopped.err) == (2, True)
        assert not twin_of(source()).is_on(1)
        assert hn.read_recording(out).unfinished_patterns
        assert cli("acquire", bench, "-o", out, "--resume").status == 0
    assert not hn.read_recording(out).unfinished_patterns


def test_serve_writes_a_bench_that_works_once_it_appears(tmp_path, cli):
    real, virtual = tmp_path / "bench.toml", tmp_path / "virtual.toml"
    real.write_text(bench_text([source()], [detector("rigol_ds1000z")], plan={"patterns": [0.2, 0.8], "repeats": 5}))
    command = [sys.executable, "-m", "hwnoise", "serve", real, "--write", virtual, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            twins = json.loads(server.stdout.readline())["twins"]
            assert all("::127.0.0.1::" in address for address in twins.values())
            assert "GPIB" not in virtual.read_text()
            assert cli("acquire", virtual, "-o", tmp_path / "run.nc", "--json").json["virtual"]
        finally:
            server.terminate()


def test_serve_leaves_no_real_instrument_in_its_file_and_replaces_no_real_bench(tmp_path, cli):
    real = tmp_path / "bench.toml"
    real.write_text(bench_text([source()], [{"driver": "scpi", "address": "GPIB0::9::INSTR", "read": "READ?"}]))
    assert "no virtual twin" in cli("serve", real, "--write", tmp_path / "virtual.toml").err
    real.write_text(text := bench_text([source()], [detector()]))
    assert cli("serve", real, "--write", real).status == 2
    assert real.read_text() == text
