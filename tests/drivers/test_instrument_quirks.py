"""What real instruments are documented to do, beyond the plain protocol."""

import _thread
import socket
import threading
from contextlib import closing, nullcontext

import numpy as np
import pytest
import pyvisa

import hwnoise as hn
from hwnoise.drivers import Dialect, Links, Port
from hwnoise.emulator.virtual import TwinSpec, VirtualLab

from support.bench_tables import detector, served, source
from support.fault_campaign import PAIRS
from support.scrambling import scrambled_run

METER = detector()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("pair", PAIRS, ids=" with ".join)
def test_scrambled_settings_change_no_level_and_no_reading(tmp_path, pair, seed):
    outcome = scrambled_run(tmp_path, pair, seed)
    assert not outcome.outside_limits
    assert not outcome.wrong_scale
    assert not outcome.refused or pair[0].startswith("qontrol")


@pytest.mark.parametrize("max_step", [None, 0.05])
def test_a_red_pitaya_that_forgets_its_settings_keeps_its_level_between_runs(tmp_path, max_step):
    table = source("red_pitaya", channels=[1], limits=[0.3, 0.8], safe=0.4, dark=None, max_step=max_step, step_s=0)
    with served(tmp_path, [table], [METER]) as (bench, twin_of):
        twin = twin_of(table)
        twin.set_conditions(forks=True)
        for _ in range(2):
            with hn.open_device(bench) as device:
                device.measure([[1.0]])
        with hn.open_device(bench) as device:
            device.measure([[1.0]])
            twin.inject("drop")
            with pytest.raises(hn.DeviceError):
                device.measure([[0.5]])
        history = twin.history(1)
    assert (min(history), max(history), history[-1]) == pytest.approx((0.3 if max_step else 0.4, 0.8, 0.4))
    assert np.abs(np.diff(history)).max() <= (max_step or 1)


@pytest.mark.parametrize("knows_sample_rate", [True, False])
@pytest.mark.parametrize(
    ("model", "clock_hz"), [("SDRlab 122-16", 122.88e6), ("SIGNALlab 250-12", 250e6), ("STEMlab 65-16 TI", 62.5e6)]
)
def test_a_red_pitaya_is_timed_by_its_own_clock(model, clock_hz, knows_sample_rate):
    with VirtualLab([TwinSpec(driver="red_pitaya", role="detector", address="board", model=model)]) as lab:
        lab.twin("board").set_conditions(knows_sample_rate=knows_sample_rate)
        board = hn.drivers.RedPitayaDetector(address=lab.address("board"), channels=[1])
        with hn.Bench(hn.FunctionSource(len, limits=(0, 1), safe=0, settle_s=0), board) as bench:
            bench.measure([[0.5]], 1000)
            assert np.ptp(bench.reading_times_s()) == pytest.approx(999 * 64 / clock_hz)


class SlowBus:
    """A USB instrument that sends 34 kB/s, on a clock of its own. A read must end within its timeout."""

    session, timeout = 0, 0.0

    def __init__(self, replies, queued=b""):
        self.visalib, self.replies, self.pending = self, replies, queued
        self.reading, self.ends, self.closed = threading.Event(), threading.Event(), threading.Event()

    def write_raw(self, data):
        self.pending += self.replies[data]

    def read(self, session, count):
        if not self.pending:
            self.reading.set()
            self.ends.wait(60)
        data, self.pending = self.pending[:count], self.pending[count:]
        if not data or len(data) / 34 > self.timeout:
            raise pyvisa.VisaIOError(pyvisa.constants.StatusCode.error_timeout)
        return data, 0

    def clear(self):
        self.pending = b""

    def ignore_warning(self, code):
        return nullcontext()

    def close(self):
        self.closed.set()


def visa_link(monkeypatch, bus):
    monkeypatch.setattr("hwnoise.drivers.links.transports._open_resource", lambda port: bus)
    return Links().get(Port(address="USB0::1::2::3::INSTR"), Dialect(identity="^Maker"))


def test_fifty_thousand_readings_come_through_a_slow_bus(monkeypatch):
    readings = b",".join([b"+1.23456789E-001"] * 50_000)
    link = visa_link(monkeypatch, SlowBus({b"*IDN?\n": b"Maker\n", b"FETC?\n": readings + b"\n"}))
    assert link.query("FETC?", reply_bytes=len(readings)) == readings.decode()


def test_a_reply_left_on_the_bus_is_cleared_on_opening(monkeypatch):
    assert visa_link(monkeypatch, SlowBus({b"*IDN?\n": b"Maker\n"}, queued=b"+1.5E-3\n")).identity == "Maker"


def test_a_visa_read_that_blocks_does_not_hold_ctrl_c_back(monkeypatch):
    link = visa_link(monkeypatch, bus := SlowBus({b"*IDN?\n": b"Maker\n", b"READ?\n": b""}))
    threading.Thread(target=lambda: bus.reading.wait(60) and _thread.interrupt_main()).start()
    with pytest.raises(KeyboardInterrupt):
        link.query("READ?", busy_s=1000)
    link.close()
    assert not bus.closed.is_set()  # so the read is still under way
    bus.ends.set()
    assert bus.closed.wait(60)


@pytest.mark.parametrize("identity", ["^Maker", "."])
def test_a_reply_left_on_a_socket_does_not_stop_the_opening(identity):
    def serve():
        with listener.accept()[0] as connection, connection.makefile("rb") as lines:
            for count, _ in enumerate(lines):
                connection.sendall(b"+1.5E-3\n" * (count == 0) + b"Maker\n")

    with socket.create_server(("127.0.0.1", 0)) as listener, closing(Links()) as links:
        threading.Thread(target=serve, daemon=True).start()
        port = Port(address=f"TCPIP::127.0.0.1::{listener.getsockname()[1]}::SOCKET")
        assert links.get(port, Dialect(identity=identity)).identity == "Maker"


def test_an_interrupted_burst_of_a_multimeter_is_ended_and_the_next_run_starts(tmp_path):
    meter = detector(nplc=10)
    with served(tmp_path, [source()], [meter]) as (bench, twin_of):
        (twin := twin_of(meter)).set_conditions(bursts_take_time=True)

        def press_ctrl_c():
            while "INIT" not in twin.messages[:-1]:
                threading.Event().wait(0.01)
            _thread.interrupt_main()

        threading.Thread(target=press_ctrl_c, daemon=True).start()
        with pytest.raises(KeyboardInterrupt), hn.open_device(bench) as device:
            device.measure([[1, 1]], 10_000)  # half an hour
        assert twin.messages[-1] == "ABOR"
        twin.set_conditions(bursts_take_time=False)
        with hn.open_device(bench) as device:
            assert device.measure([[1, 1]], 200).mean() == pytest.approx(0.8, abs=0.02)


def test_a_keithley_cannot_be_interrupted_so_its_bursts_are_short(tmp_path):
    meter = detector("keithley_2400", nplc=1)
    with served(tmp_path, [source()], [meter]) as (bench, twin_of), hn.open_device(bench) as device:
        device.measure([[1, 1]], 200)
        counts = [int(message.split()[1]) for message in twin_of(meter).messages if ":TRIG:COUN" in message]
    assert max(counts) * 3 / 50 <= 2


def test_a_keithley_that_has_been_on_for_hours_still_times_its_readings(tmp_path):
    meter = detector("keithley_2400", nplc=0.1)
    with served(tmp_path, [source()], [meter]) as (bench, twin_of), hn.open_device(bench) as device:
        twin_of(meter).set_conditions(uptime_s=20_000)
        device.measure([[1, 1]], 20)
        assert np.diff(device.reading_times_s()) == pytest.approx(0.002, rel=0.01)


@pytest.mark.parametrize("name", ["keithley_2400", "thorlabs_pm100"])
def test_other_marks_of_an_overload(tmp_path, name):
    with served(tmp_path, [source()], [detector(name)], emulator={"noise": {"gain": 1.0}}) as (bench, twin_of):
        twin_of(detector(name)).set_conditions(odd_overload=True)
        with hn.open_device(bench) as device:
            assert np.isposinf(device.measure([[1, 1]], 2)).all()


def test_a_keithley_left_on_a_wide_range_takes_a_small_compliance(tmp_path):
    table = source("keithley_2400", compliance=1e-4)
    with served(tmp_path, [table], [METER]) as (bench, twin_of):
        twin_of(table).preset(":SENS:CURR:PROT 1", ":SENS:CURR:RANG 1")
        with hn.open_device(bench) as device:
            assert device.snapshot().instruments[0].settings["read_back"]["compliance"] == 1e-4


def test_a_level_that_only_the_old_protection_held_back_is_never_let_out(tmp_path):
    table = source("keithley_2400")
    with served(tmp_path, [table], [METER]) as (bench, twin_of):
        twin_of(table).preset(":SOUR:VOLT:PROT 1", ":SOUR:VOLT 15", ":OUTP ON")
        with hn.open_device(bench):
            assert max(twin_of(table).history(1)) <= 2.5


@pytest.mark.parametrize(("low_pass", "bandwidth_hz"), [(False, 1500), (True, 15)])
def test_the_bandwidth_of_a_power_meter_follows_its_filter_and_its_rate(tmp_path, low_pass, bandwidth_hz):
    meter = detector("thorlabs_pm100", low_pass=low_pass)
    with served(tmp_path, [source()], [meter]) as (bench, _), hn.open_device(bench) as device:
        assert device.snapshot().bandwidth_hz == pytest.approx(bandwidth_hz)
        assert device.snapshot().instruments[1].settings["read_back"]["low_pass"] == low_pass


def test_a_rigol_that_shows_its_old_timebase_does_not_stop_the_run(tmp_path):
    scope = detector("rigol_ds1000z")
    with served(tmp_path, [source()], [scope]) as (bench, twin_of):
        twin_of(scope).preset(":ACQ:MDEP 12000")
        with hn.open_device(bench) as device:
            device.measure([[1, 1]])
            assert device.snapshot().instruments[1].settings["read_back"]["timebase_s"] == 1e-3
