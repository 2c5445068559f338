"""What the chip really gets, as the twins record it."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import nullcontext

import numpy as np
import pytest

import hwnoise as hn

from support.bench_tables import SOURCES, detector, served, source, twin_channels

METER = detector()
posix = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
LEFT_ON = {
    "keysight_33500": ["SOUR1:FUNC DC", "SOUR1:VOLT:OFFS {half}", "OUTP1 ON"],  # at the load setting of 50 ohms
    "keithley_2400": [":SOUR:FUNC VOLT", ":SOUR:VOLT:RANG 20", ":SOUR:VOLT:LEV {level}", ":OUTP ON"],
    "qontrol_q8iv": ["v0={level}"],
    "red_pitaya": ["SOUR1:VOLT 0", "SOUR1:FUNC DC", "SOUR1:VOLT:OFFS {level}", "OUTPUT1:STATE ON", "SOUR1:TRIG:INT"],
    "red_pitaya slow": ["ANALOG:PIN AOUT0,{level}"],
}


def left_on(twin, name, level):
    twin.preset(*(command.format(level=level, half=level / 2) for command in LEFT_ON[name]))


def levels(twin, table):
    return [twin.level(channel) for channel in twin_channels(table)]


def full(device):
    return np.ones((1, device.drives))


@pytest.mark.parametrize("share", [0.0, 0.4])
@pytest.mark.parametrize("name", SOURCES)
def test_outputs_stay_on_between_calls_and_end_safe(tmp_path, name, share):
    top = SOURCES[name]["limits"][1]
    table = source(name, safe=share * top)
    with served(tmp_path, [table], [METER]) as (bench, twin_of):
        twin, channel = twin_of(table), twin_channels(table)[0]
        with pytest.raises(ZeroDivisionError), hn.open_device(bench) as device:  # noqa: PT012
            device.measure(full(device))
            assert twin.level(channel) == pytest.approx(top, rel=0.01)
            raise ZeroDivisionError
        assert levels(twin, table) == pytest.approx([share * top] * device.drives, abs=0.01 * top)
        has_switch = name not in ("qontrol_q8iv", "qontrol_q8iv current", "red_pitaya slow")
        assert twin.is_on(channel) == (share > 0 or not has_switch)
        assert 0 <= min(twin.history(channel)) <= max(twin.history(channel)) <= top * 1.005


@pytest.mark.parametrize("found", [None, 0.7, 0.95])
@pytest.mark.parametrize("max_step", [None, 0.05])
@pytest.mark.parametrize("name", LEFT_ON)
def test_opening_applies_nothing_outside_the_limits(tmp_path, name, max_step, found):
    table = source(name, limits=[0.3, 0.8], safe=0.4, dark=None, max_step=max_step, step_s=0)
    table["channels"] = table.get("channels", [1])[:1]
    with served(tmp_path, [table], [METER]) as (bench, twin_of):
        twin, channel = twin_of(table), twin_channels(table)[0]
        if found:
            left_on(twin, name, found)
        with hn.open_device(bench) as device:
            device.measure(full(device))
        history = twin.history(channel)
    assert 0.29 <= min(history) <= max(history) <= 0.81
    assert history[-1] == pytest.approx(0.4, abs=0.01)
    if max_step:
        start = np.clip(found or 0, 0.3, 0.8)
        assert np.abs(np.diff([start, *history])).max() <= 0.05 + 0.012 * (name == "red_pitaya slow")


def test_an_old_level_on_an_output_that_is_off_never_comes_out(tmp_path):
    table = source()
    with served(tmp_path, [table], [METER]) as (bench, twin_of):
        twin_of(table).preset("SOUR1:VOLT:OFFS 4")
        with hn.open_device(bench):
            assert twin_of(table).is_on(1)
        assert set(twin_of(table).history(1)) <= {0}


@pytest.mark.parametrize(("offset", "first"), [(0, 0.5), (1, 2.0), (2, 2.5)])
def test_a_running_waveform_becomes_the_nearest_level_within_the_limits(tmp_path, offset, first):
    table = source(limits=[0.5, 2.5], safe=1.0, dark=None)
    with served(tmp_path, [table], [METER]) as (bench, twin_of):
        twin_of(table).preset(f"SOUR1:VOLT:OFFS {offset}", "OUTP1 ON")
        with hn.open_device(bench):
            assert twin_of(table).history(1) == [first, 1]


@pytest.mark.parametrize(
    ("changes", "refusal"), [({}, None), ({"limits": [0.2, 0.9]}, "outside its limits"), ({"max_step": 0.1}, "a jump")]
)
def test_an_output_in_another_mode_is_switched_off_only_if_that_is_harmless(tmp_path, changes, refusal):
    table = source("red_pitaya", safe=0.5, dark=None, **changes)
    with served(tmp_path, [table], [METER]) as (bench, twin_of):
        twin_of(table).preset("SOUR1:VOLT 0.3", "OUTPUT1:STATE ON")
        with pytest.raises(hn.DeviceError, match=refusal) if refusal else nullcontext(), hn.open_device(bench):
            pass
        assert twin_of(table).history(1) == ([] if refusal else [0, 0.5])


def test_coupled_channels_are_parted_before_any_level_is_set(tmp_path):
    table = source(limits=[[0, 2.5], [0, 1]])
    with served(tmp_path, [table], [METER]) as (bench, twin_of):
        twin_of(table).preset("VOLT:COUP ON")
        with hn.open_device(bench) as device:
            device.measure(full(device))
        assert twin_of(table).history(2) == [1, 0]


@pytest.mark.parametrize(("name", "cause"), [("keithley_2400", "compliance"), ("qontrol_q8iv", "over-current")])
def test_a_load_that_draws_too_much_stops_the_run(tmp_path, name, cause):
    table = source(name)
    with served(tmp_path, [table], [METER]) as (bench, twin_of):
        twin_of(table).set_conditions(load_ohms=100)
        with pytest.raises(hn.DeviceError, match=cause) as raised, hn.open_device(bench) as device:
            device.measure(full(device))
        assert "LIVE" not in str(raised.value)
        assert not any(levels(twin_of(table), table))


@pytest.mark.parametrize("bad", [1.001, -1e-9, np.nan, np.inf])
def test_one_bad_value_writes_nothing(tmp_path, bad):
    table = source()
    with served(tmp_path, [table], [METER]) as (bench, twin_of), hn.open_device(bench) as device:
        twin_of(table).preset()
        with pytest.raises(hn.InputError):
            device.measure([[0.5, 0.5], [0.5, bad]])
        assert twin_of(table).messages == []


def test_a_source_that_does_not_answer_is_named_and_still_told(tmp_path):
    first, mute, last = source("red_pitaya"), source(timeout_s=0.3), source("keithley_2400")
    with served(tmp_path, [first, mute, last], [METER]) as (bench, twin_of):
        with pytest.raises(hn.DeviceError) as raised, hn.open_device(bench) as device:  # noqa: PT012
            device.measure(full(device))
            twin_of(mute).inject_random(1.0, kinds=["missing"])
        assert [line.split()[0] for line in str(raised.value).splitlines()] == ["keysight_33500"]
        assert "channel 1, 2 MAY BE LIVE" in str(raised.value)
        assert [levels(twin_of(table), table) for table in (first, mute, last)] == [[0, 0], [0, 0], [0]]


def test_a_silent_source_is_not_waited_for_while_others_are_live(tmp_path):
    other, slow = source("red_pitaya"), source(timeout_s=600)
    with served(tmp_path, [other, slow], [METER]) as (bench, twin_of):
        with hn.open_device(bench) as device:
            device.measure(full(device))
            twin_of(slow).inject("missing", match="*IDN?")
        assert levels(twin_of(other), other) == levels(twin_of(slow), slow) == [0, 0]


def test_a_safe_level_that_is_not_acknowledged_is_not_confirmed(tmp_path):
    table = source("qontrol_q8iv")
    with served(tmp_path, [table], [METER]) as (bench, twin_of):
        address = hn.open_device(bench).sources[0].address
        board = hn.drivers.SerialSource(
            address=address, timeout_s=0.2, limits=(0, 1), safe=0, set="v0={level}", ack="OK"
        )
        with pytest.raises(hn.DeviceError, match="MAY BE LIVE"), hn.Bench(board, hn.FunctionDetector(float)) as device:  # noqa: PT012
            device.measure([[1]])
            twin_of(table).inject_random(1.0, kinds=["error"])


def test_a_failed_opening_still_makes_the_sources_safe(tmp_path):
    table, meter = source(), detector(timeout_s=0.3)
    with served(tmp_path, [table], [meter]) as (bench, twin_of):
        left_on(twin_of(table), "keysight_33500", 2.0)
        twin_of(meter).inject("missing")
        with pytest.raises(hn.DeviceError, match="IDN|opening"), hn.open_device(bench):  # noqa: RUF043
            pass
        assert not twin_of(table).is_on(1)


@pytest.mark.parametrize("name", ["keysight_33500", "keithley_2400", "qontrol_q8iv", "red_pitaya"])
def test_a_restarted_source_stops_the_run_and_is_set_up_again(tmp_path, name):
    table = source(name, safe=0.5, max_step=0.2, step_s=0)
    with served(tmp_path, [table], [METER]) as (bench, twin_of):
        twin, channel = twin_of(table), twin_channels(table)[0]
        with hn.open_device(bench) as device:
            device.measure(full(device))
            twin.reboot()
            twin.preset()
            with pytest.raises(hn.DeviceError):
                device.measure(full(device))
            assert device.measure(full(device), 50).mean() == pytest.approx(0.8, abs=0.03)
        assert twin.level(channel) == pytest.approx(0.5, abs=0.01)
        assert np.abs(np.diff([0, *twin.history(channel)])).max() <= 0.2


def test_a_held_source_is_on_while_measuring_and_gives_the_dark(tmp_path):
    laser = source("keithley_2400", limits=None, hold=2.0)
    with served(tmp_path, [source(dark=None), laser], [METER]) as (bench, twin_of), hn.open_device(bench) as device:
        assert (device.drives, twin_of(laser).level()) == (2, 2.0)
        means = [device.measure(full(device), 50).mean(), device.measure_dark(50).mean()]
        assert [*means, device.measure(full(device), 50).mean()] == pytest.approx([0.8, 0, 0.8], abs=0.03)


def test_a_refusal_on_opening_comes_before_a_held_source_is_lit(tmp_path):
    def refuse(snapshot):
        raise hn.InputError(snapshot.units)

    laser = source("keithley_2400", limits=None, hold=2.0)
    with served(tmp_path, [source(), laser], [METER]) as (bench, twin_of):
        device = hn.open_device(bench)
        device.before_start = refuse
        with pytest.raises(hn.InputError, match="V"), device:
            pass
        assert twin_of(laser).history() == []


SCRIPT = """
import sys, time, hwnoise as hn
with hn.open_device(sys.argv[1]) as device:
    device.measure([[1.0, 1.0]])
    time.sleep(60)
"""


@posix
@pytest.mark.parametrize(
    ("moment", "number"),
    [("ramp", "SIGINT"), ("ramp", "SIGTERM"), ("query", "SIGINT"), ("query", "SIGTERM"), ("idle", "SIGHUP")],
)
def test_a_signal_leaves_a_script_safe_however_often_it_comes(tmp_path, moment, number):
    table, meter = source(safe=0.5, max_step=0.1, step_s=0.02), detector(timeout_s=60)
    with served(tmp_path, [table], [meter]) as (bench, twin_of):
        twin = twin_of(table)
        if moment == "query":
            twin_of(meter).inject("missing", match="FETC?")
        with subprocess.Popen([sys.executable, "-c", SCRIPT, bench], stderr=subprocess.DEVNULL) as script:
            while not (twin.level(1) > 1 if moment == "ramp" else "FETC?" in twin_of(meter).messages):
                assert script.poll() is None
                time.sleep(0.01)
            while script.poll() is None:
                script.send_signal(getattr(signal, number))
                time.sleep(0.03)
        assert script.returncode != 0
        assert levels(twin, table) == [0.5, 0.5]
        assert np.abs(np.diff([0, *twin.history(1)])).max() <= 0.1


@posix
@pytest.mark.parametrize("number", ["SIGINT", "SIGTERM"])
def test_a_signal_to_the_command_ends_safe_and_says_how_to_go_on(tmp_path, number):
    laser, meter = source("keithley_2400", limits=None, hold=2.0), detector(timeout_s=60)
    with served(tmp_path, [source(), laser], [meter]) as (bench, twin_of):
        twin_of(meter).inject("missing", match="FETC?", after=2)
        command = [sys.executable, "-m", "hwnoise", "acquire", bench, "-o", tmp_path / "run.nc"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
            while not twin_of(meter).faults:
                assert run.poll() is None
                time.sleep(0.02)
            run.send_signal(getattr(signal, number))
            said = run.communicate()[1]
        assert run.returncode == 128 + getattr(signal, number)
        assert "--resume" in said
        assert "Traceback" not in said
        assert not any([twin_of(laser).is_on(), twin_of(source()).is_on(1), twin_of(source()).is_on(2)])


def test_a_bench_that_is_never_closed_is_safe_at_exit(tmp_path):
    table = source()
    with served(tmp_path, [table], [METER]) as (bench, twin_of):
        script = "import sys, hwnoise as hn; hn.open_device(sys.argv[1]).__enter__().measure([[1, 1]])"
        subprocess.run([sys.executable, "-c", script, bench], check=True, timeout=120)
        assert twin_of(table).history(1) == [2.5, 0]


@posix
def test_ctrl_c_waits_until_every_source_is_safe_and_the_handlers_are_put_back():
    written = []

    def write(levels):
        if written and written[-1] == 1:
            os.kill(os.getpid(), signal.SIGINT)
        written.append(levels[0])

    before = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    bench = hn.Bench(hn.FunctionSource(write, limits=(0, 1), safe=0, settle_s=0), hn.FunctionDetector(lambda: 1))
    with pytest.raises(KeyboardInterrupt), bench:
        bench.measure([[1.0]])
    assert written == [0, 1, 0, 0]
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == before


def test_closing_stops_a_measurement_in_another_thread():
    written, errors, reading = [], [], threading.Event()

    def read():
        reading.set()
        return 1

    def work():
        try:
            bench.measure(np.tile([[1.0], [0.5]], (100_000, 1)))
        except hn.DeviceError as error:
            errors.append(str(error))

    output = hn.FunctionSource(lambda levels: written.append(levels[0]), limits=(0, 1), safe=0, settle_s=0.001)
    with hn.Bench(output, hn.FunctionDetector(read)) as bench:
        worker = threading.Thread(target=work)
        worker.start()
        reading.wait()
    worker.join()
    assert (written[-1], errors) == (0, ["the bench was closed during a measurement"])


LEFT_BY_THE_LAST_USER = [
    ("keithley_2400", ":SYST:RSEN ON"),
    ("keithley_2400", ":SOUR:VOLT:PROT 1"),
    ("red_pitaya", "SOUR1:LOAD L50"),
]


@pytest.mark.parametrize("on", [False, True])
@pytest.mark.parametrize(("name", "setting"), LEFT_BY_THE_LAST_USER)
def test_a_setting_that_was_left_behind_does_not_change_the_levels(tmp_path, name, setting, on):
    table = source(name)
    top = table["limits"][1]
    with served(tmp_path, [table], [METER]) as (bench, twin_of):
        twin = twin_of(table)
        twin.preset(setting)
        if on:
            left_on(twin, name, 0.2)
        before = len(twin.history(1))
        with hn.open_device(bench) as device:
            device.measure(full(device))
            assert twin.level(1) == pytest.approx(top, rel=0.01)
        assert max(twin.history(1)[before:]) <= top * 1.005


def test_a_keithley_uses_the_terminals_that_the_bench_file_names(tmp_path):
    table = source("keithley_2400")
    with served(tmp_path, [table], [METER]) as (bench, twin_of):
        twin_of(table).preset(":ROUT:TERM REAR")
        with hn.open_device(bench) as device:
            assert device.snapshot().instruments[0].settings["read_back"]["terminals"] == "FRON"


def test_a_red_pitaya_without_a_load_setting_is_still_driven(tmp_path):
    table = source("red_pitaya")
    with served(tmp_path, [table], [METER]) as (bench, twin_of):
        twin_of(table).set_conditions(has_load_setting=False)
        with hn.open_device(bench) as device:
            device.measure(full(device))
            assert twin_of(table).level(1) == pytest.approx(0.9)
