"""The twins misbehave where the real instruments do."""

import numpy as np
import pytest

import hwnoise as hn
from hwnoise.emulator.virtual import TwinSpec, VirtualLab

from support.twin_clients import connected, lab_of, talking_to

NOISY = hn.NoiseModel(additive_uncorrelated=1e-3)


def test_the_generator_doubles_into_a_high_impedance_and_applies_a_clamped_level():
    with talking_to("keysight_33500") as (client, twin):
        client.send("FUNC DC", "VOLT:OFFS 1", "OUTP ON")
        assert twin.level() == 2
        assert (client.number("OUTP:LOAD INF", "VOLT:OFFS?"), twin.level()) == (2, 2)
        assert (client.error("VOLT:OFFS 11"), twin.level()) == (-222, 10)
        twin.set_conditions(load_ohms=50)
        assert twin.level() == 5


def test_the_multimeter_overwrites_its_oldest_readings_without_an_error():
    with talking_to("keysight_3446x", model="34461A") as (client, _):
        assert len(client.ask("SAMP:COUN 10001", "READ?").split(",")) == 10_000
        assert (client.error(), client.number("STAT:QUES?")) == (0, 1 << 14)
        assert client.number("MEAS:VOLT:DC? 0.1") == 9.9e37
        assert client.error("SAMP:SOUR TIM") == -113


def test_the_power_meter_repeats_itself_on_fetch():
    with talking_to("thorlabs_pm100", noise=hn.NoiseModel(additive_uncorrelated=1e-10)) as (client, _):
        assert client.ask("READ?") == client.ask("FETC?") != client.ask("READ?")
        assert client.number("SENS:POW:RANG 1e-6", "READ?") == 9.9e37


def test_the_rigol_shows_its_old_capture_until_it_has_triggered():
    with talking_to("rigol_ds1000z", noise=NOISY) as (client, twin):
        old = client.block(":STOP", ":WAV:MODE RAW", ":WAV:DATA?")
        assert client.block(":SING", ":WAV:DATA?") == old
        while client.ask(":TRIG:STAT?") != "WAIT":
            pass
        twin.trigger()
        assert client.ask(":TRIG:STAT?") == "STOP"
        codes = np.frombuffer(client.block(":WAV:DATA?"), np.uint8)
        assert codes.tobytes() != old
        *_, step, origin, reference = map(float, client.ask(":WAV:PRE?").split(","))
        assert (codes.mean() - origin - reference) * step == pytest.approx(4, abs=0.06)  # its probe starts at 10
        assert client.error(":ACQ:MDEP 120000") == -221


def test_the_infiniivision_is_deaf_while_it_waits_to_digitize():
    with talking_to("keysight_infiniivision") as (client, twin):
        client.send(":TRIG:SWE NORM", ":DIG CHAN1", ":CHAN1:SCAL 1", "*OPC?")
        assert "*OPC?" not in twin.messages
        twin.trigger()
        assert client.line() == "1"
        assert client.error(":WAV:POIN 99") == -222


def test_a_changed_setting_stops_a_log():
    with talking_to("keysight_n774x") as (client, _):
        arm = (":SENS1:POW:UNIT 1", ":SENS1:FUNC:PAR:LOGG 3,1US", ":TRIG1:INP CME", ":SENS1:FUNC:STAT LOGG,STAR")
        assert client.ask(*arm, ":SENS1:FUNC:STAT?") == "LOGGING_STABILITY,PROGRESS"
        assert client.ask(":SENS1:POW:WAV 1310NM", ":SENS1:FUNC:STAT?").startswith("NONE")
        client.ask(*arm, ":TRIG 1", "*OPC?")
        assert np.frombuffer(client.block(":SENS1:FUNC:RES?"), "<f4") == pytest.approx([4e-4] * 3)


def test_the_keithley_switches_on_for_measure_and_flags_compliance_only_in_its_status():
    with talking_to("keithley_2400") as (client, twin):
        assert client.error(":READ?") == 803
        twin.set_conditions(load_ohms=100)
        _, current, ohms, _, status = map(float, client.ask(":SOUR:VOLT 1", ":MEAS:CURR?").split(","))
        assert (twin.is_on(), current, ohms, int(status) & 8) == (True, 1.05e-4, 9.91e37, 8)
        assert client.error(":TRIG:COUN 2500;:ARM:COUN 2") == -221


def test_the_keithley_on_a_serial_line_ends_in_cr_and_has_no_binary_data():
    with lab_of("keithley_2400", address="COM1") as lab, connected(lab, "COM1", b"\r") as client:
        assert lab.address("COM1").startswith("socket://127.0.0.1:")
        client.send(":FORM:DATA REAL", ":SYST:ERR?")
        expected = b'701,"ASCII only with RS-232"\r'
        assert client.replies.read(len(expected)) == expected


def test_the_red_pitaya_adds_its_amplitude_ignores_reset_and_keeps_old_samples():
    with talking_to("red_pitaya") as (client, twin):
        client.send("SOUR1:FUNC DC", "OUTPUT1:STATE ON", "*RST")
        assert twin.level(1) == 1
        assert client.ask("ACQ:TRIG:STAT?") == "TD"
        client.ask("ACQ:DEC 65536", "ACQ:START;:ACQ:TRIG NOW", "ACQ:TRIG:FILL?")
        volts = np.array(client.ask("ACQ:SOUR1:DATA?").strip("{}").split(","), float)
        assert (volts[0], volts[-1]) == pytest.approx((0, 0.4), abs=1e-3)


def test_the_qontrol_trips_and_announces_a_restart():
    with talking_to("qontrol_q8iv", [0]) as (client, twin):
        replies = [client.ask(command) for command in ("vmax0=2", "V0=1.5", "v0=3", "v8=1", "v0=13", "hello")]
        assert replies == ["OK", "OK", "E01:00", "E12:08", "E11:00", "E10:00"]
        assert twin.history(0) == [1.5, 0]
        twin.reboot()
        assert client.line() == "E90:00"


def test_all_twins_share_one_light_path():
    specs = [
        TwinSpec(driver="keysight_33500", role="source", address="modulator", limits=(0, 2)),
        TwinSpec(driver="keithley_2400", role="source", address="laser", limits=(0, 1), hold=1, dark=0),
        TwinSpec(driver="keysight_3446x", role="detector", address="volts"),
        TwinSpec(driver="thorlabs_pm100", role="detector", address="watts"),
    ]
    with VirtualLab(specs, hn.NoiseModel()) as lab, connected(lab, "volts") as volts, connected(lab, "watts") as watts:
        lab.twin("modulator").preset("OUTP:LOAD INF", "APPL:DC DEF,DEF,0.5")
        assert (volts.number("READ?"), watts.number("READ?")) == (0, 0)
        lab.twin("laser").preset(":SOUR:VOLT 1", ":OUTP ON")
        assert (volts.number("READ?"), watts.number("READ?")) == (0.2, 2e-4)


def test_random_faults_follow_their_seed():
    def struck(seed):
        with talking_to("keysight_33500") as (client, twin):
            twin.inject_random(0.3, rng=seed, kinds=["garbled", "missing", "error"])
            client.send(*(f"FREQ {n};FREQ?" for n in range(1, 50)))
            return twin.faults

    assert struck(1) == struck(1) != struck(2)
