"""Each driver against the commands in its instrument's manual."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hwnoise import DeviceError, drivers
from hwnoise.drivers import LinkError

from support.scripted_link import NO_ERROR, block, fixed, scripted

AT = "GPIB0::1::INSTR"
INF = np.inf
ALL = np.array([0])
PM100 = ("*IDN?", "Thorlabs,PM100D,P0000000,2.7.0")
SENSOR = ("SYST:SENS:IDN?", "S122C,123,01-JAN-2020,1,18,289")


def test_thorlabs_pm100(monkeypatch):
    monkeypatch.setattr("hwnoise.drivers.instruments.thorlabs_pm100.now_s", itertools.count(step=0.3).__next__)
    script = [
        *(PM100, NO_ERROR, SENSOR, SENSOR, "CONF:POW", NO_ERROR),
        *fixed("SENS:POW:UNIT", "W"),
        *fixed("SENS:CORR:WAV", 1550, "1.550000E+03"),
        *fixed("SENS:CORR:LOSS:INP:MAGN", 0, "0.0E+00"),
        *fixed("SENS:POW:REF:STAT", 0),
        ("SENS:CORR:COLL:ZERO:MAGN?", "1.0E-09"),
        *fixed("INP:PDI:FILT:LPAS:STAT", 0),
        *fixed("SENS:POW:RANG:AUTO", 0),
        *fixed("SENS:POW:RANG", 0.002, "5.5E-03"),
        *("SENS:AVER:COUN 100", NO_ERROR, *[("READ?", "1.0E-04")] * 3),
        *fixed("SENS:AVER:COUN", 10),
        *(("READ?", "1.25E-04"), ("READ?", "9.90000E+37")),
    ]
    with scripted(drivers.ThorlabsPM100(address=AT, wavelength_nm=1550, averages=10), script) as meter:
        meter.prepare()
        assert meter.burst(2).readings.tolist() == [[1.25e-4], [INF]]
        assert meter.describe().settings["read_back"]["range_w"] == 5.5e-3
        assert meter.own_bandwidth_hz == pytest.approx(1 / 0.06)


@pytest.mark.parametrize("reply", [b"", b"1.2", b"1.2\xb5E-4\n", "nan", "1_0", "1.2,3", "1.2.3", "1e999", "9.91E37"])
def test_a_bad_reply_is_never_a_reading(reply):
    with scripted(drivers.ThorlabsPM100(address=AT), [PM100, ("READ?", reply)]) as meter, pytest.raises(LinkError):
        meter.burst(1)


def test_a_meter_without_its_head():
    script = [PM100, NO_ERROR, ("SYST:SENS:IDN?", "no sensor,,,0,0,0")]
    with scripted(drivers.ThorlabsPM100(address=AT), script) as meter, pytest.raises(DeviceError, match="no sensor"):
        meter.prepare()


def test_an_instrument_error_is_reported_with_its_command():
    script = [PM100, "CONF:POW", ("SYST:ERR?", '-113,"Undefined header"'), NO_ERROR]
    with (
        scripted(drivers.ThorlabsPM100(address=AT), script) as meter,
        pytest.raises(DeviceError, match=r"Undefined header.*after CONF:POW"),
    ):
        meter.command("CONF:POW")


def test_another_instrument_is_sent_nothing_more():
    with pytest.raises(DeviceError, match="identifies as 'Thorlabs"), scripted(generator(), [PM100, PM100]):
        pass


def test_keysight_n774x():
    def port(n):
        return [
            *fixed(f":SENS{n}:POW:UNIT", 1, "+1"),
            *fixed(f":SENS{n}:POW:WAV", "1310NM", "+1.31000000E-006"),
            *(f":SENS{n}:POW:REF:STAT 0", ("SYST:ERR?", '-113,"Undefined header"'), NO_ERROR),
            *fixed(f":SENS{n}:CORR", 0, "+0.0E+000"),
            *fixed(f":SENS{n}:POW:RANG:AUTO", 0),
            *fixed(f":SENS{n}:POW:RANG", "-10DBM", "-1.0E+001"),
            *fixed(f":SENS{n}:POW:GAIN:AUTO", 0),
            *fixed(f":TRIG{n}:INP", "CME"),
        ]

    script = [
        *(("*IDN?", "Agilent Technologies,N7744A,X,1.0"), NO_ERROR),
        *(f":SENS{n}:FUNC:STAT LOGG,STOP" for n in (1, 2, 3, 4)),
        *(NO_ERROR, *port(3), *port(1), ":TRIG:CONF DEF", NO_ERROR),
        *(":SENS3:FUNC:PAR:LOGG 2,0.0001", ":SENS1:FUNC:PAR:LOGG 2,0.0001", NO_ERROR),
        (":SENS3:FUNC:PAR:LOGG?", "+2,+1.0E-004"),
        *(":SENS3:FUNC:STAT LOGG,STAR", ":SENS1:FUNC:STAT LOGG,STAR", NO_ERROR, ":TRIG 1"),
        (":SENS3:FUNC:STAT?", "LOGGING_STABILITY,PROGRESS"),
        (":SENS3:FUNC:STAT?", "LOGGING_STABILITY,COMPLETE"),
        (":SENS3:FUNC:RES?", block(np.array([1e-5, 2e-4], "<f4").tobytes())),
        (":SENS1:FUNC:STAT?", "LOGGING_STABILITY,COMPLETE"),
        (":SENS1:FUNC:RES?", block(np.array([3e-5, 3e38], "<f4").tobytes())),
        *(
            ":SENS3:FUNC:STAT LOGG,STOP",
            ":SENS1:FUNC:STAT LOGG,STOP",
            ("SYST:ERR?", '-231,"Data questionable"'),
            NO_ERROR,
        ),
    ]
    with scripted(
        drivers.KeysightN774x(address=AT, channels=[3, 1], range_dbm=-10, wavelength_nm=1310), script
    ) as meter:
        meter.prepare()
        assert_allclose(meter.burst(2).readings, [[1e-5, 3e-5], [INF, INF]], rtol=1e-6)


def screen(inputs, offset):
    return [
        *(entry for n in range(1, inputs + 1) for entry in fixed(f":CHAN{n}:DISP", int(n == 2))),
        *fixed(":CHAN2:UNIT", "VOLT"),
        *fixed(":CHAN2:PROB", 1),
        *fixed(":CHAN2:COUP", "DC"),
        *fixed(":CHAN2:INV", 0),
        *fixed(":CHAN2:BWL", "OFF"),
        *fixed(":CHAN2:SCAL", 0.5),
        *fixed(":CHAN2:OFFS", offset),
    ]


def test_keysight_infiniivision():
    script = [
        *(("*IDN?", "AGILENT TECHNOLOGIES,DSO-X 3032A,X,1"), NO_ERROR, *fixed(":CHAN2:IMP", "ONEM")),
        *screen(2, 1),
        *(*fixed(":TIM:MODE", "MAIN"), *fixed(":TIM:RANG", 0.01), *fixed(":TIM:POS", 0)),
        *(*fixed(":ACQ:MODE", "RTIM"), *fixed(":ACQ:TYPE", "NORM")),
        *(*fixed(":TRIG:SWE", "AUTO"), *fixed(":WAV:FORM", "WORD"), *fixed(":WAV:UNS", 1), *fixed(":WAV:BYT", "MSBF")),
        *(":DIG CHAN2", ("*OPC?", "1"), ":WAV:POIN:MODE RAW", ":WAV:POIN 10000", NO_ERROR, ":WAV:SOUR CHAN2"),
        (":WAV:PRE?", "+1,+0,+3,+1,+2.0E-06,-5.0E-03,+0,+1.0E-04,+1.0E+00,+32768"),
        (":WAV:DATA?", block(np.array([0x8A00, 0xFF00, 0x0100], ">u2").tobytes())),
    ]
    with scripted(drivers.KeysightInfiniiVision(address=AT, channels=[2], range_v=(-1, 3)), script) as scope:
        scope.prepare()
        burst = scope.burst(100)
        assert_allclose(burst.readings[:, 0], [1.256, INF, -INF])
        assert_allclose(np.diff(burst.times_s), 2e-6, rtol=1e-3)
        assert scope.own_bandwidth_hz == 350e6


def test_rigol_ds1000z_reads_in_chunks_and_refuses_an_old_capture():
    codes = np.resize(np.array([10, 0, 255, 152], np.uint8), 1_200_000)
    capture = [
        *(":RUN", (":TRIG:STAT?", "AUTO"), ":SING", (":TRIG:STAT?", "WAIT"), ":TFOR", (":TRIG:STAT?", "STOP")),
        *(":WAV:SOUR CHAN2", (":WAV:PRE?", "0,2,1200000,1,2.0e-05,-1.456e-02,0,4.0e-02,-75,127")),
    ]
    for first in range(0, len(codes), 250_000):
        chunk = codes[first : first + 250_000]
        capture += [f":WAV:STAR {first + 1}", f":WAV:STOP {first + len(chunk)}", (":WAV:DATA?", block(chunk.tobytes()))]
    script = [
        *(("*IDN?", "RIGOL TECHNOLOGIES,DS1104Z Plus,X,00.04.03.SP1"), NO_ERROR, ":TRIG:SWE AUTO", ":RUN"),
        *(NO_ERROR, *screen(4, -1), *fixed(":ACQ:TYPE", "NORM"), *fixed(":TIM:MODE", "MAIN")),
        *(*fixed(":TIM:DEL:ENAB", 0), *fixed(":TIM:MAIN:OFFS", 0), ":TIM:MAIN:SCAL 0.001", NO_ERROR),
        *(*fixed(":ACQ:MDEP", 1_200_000), (":TIM:MAIN:SCAL?", "1.0e-03")),
        *(":STOP", NO_ERROR, *fixed(":WAV:MODE", "RAW"), *fixed(":WAV:FORM", "BYTE"), *capture, *capture),
    ]
    with scripted(drivers.RigolDS1000Z(address=AT, channels=[2], range_v=(-1, 3), points=1_200_000), script) as scope:
        scope.prepare()
        assert_allclose(scope.burst(4).readings[:, 0], [-1.68, -INF, INF, 4.0])
        assert scope.own_bandwidth_hz == 100e6
        with pytest.raises(LinkError, match="previous capture"):
            scope.burst(4)


def test_keysight_3446x_keeps_within_its_memory_and_counts_what_arrives():
    def burst(count, reply):
        wait = [("*OPC?", "1")] if count < 100 else [("DATA:POIN?", "+17"), ("DATA:POIN?", f"+{count}")]
        return [f"SAMP:COUN {count}", NO_ERROR, "INIT", *wait, ("FETC?", reply)]

    script = [
        *(("*IDN?", "Keysight Technologies,34461A,MY0,A.03"), NO_ERROR, "ABOR", "CONF:VOLT:DC 1", NO_ERROR),
        *(("SENS:VOLT:DC:RANG?", "+1.0E+00"), ("SYST:LFR?", "+60"), *fixed("SENS:VOLT:DC:NPLC", 0.2)),
        *(*fixed("SENS:VOLT:DC:ZERO:AUTO", "OFF", 0), *fixed("SENS:VOLT:DC:NULL:STAT", "OFF", 0)),
        *(*fixed("SENS:VOLT:DC:IMP:AUTO", 0), *fixed("CALC:SCAL:STAT", "OFF", 0), *fixed("CALC:SMO:STAT", "OFF", 0)),
        *(
            *fixed("FORM:DATA", "ASC", "ASC,9"),
            ("ROUT:TERM?", "FRON"),
            "TRIG:SOUR IMM",
            "TRIG:COUN 1",
            "TRIG:DEL 0",
            NO_ERROR,
        ),
        *burst(10_000, ",".join(["+5.0E-01", "-9.9E+37"] * 5000)),
        *burst(3, "+1.0,+2.0"),
    ]
    with scripted(drivers.Keysight3446x(address=AT, range_v=1), script) as meter:
        meter.prepare()
        assert meter.burst(25_000).readings[:, 0].tolist() == [0.5, -INF] * 5000
        assert meter.integration_s == pytest.approx(0.2 / 60)
        with pytest.raises(LinkError, match="expected 3 numbers"):
            meter.burst(3)


def generator():
    return drivers.Keysight33500(address=AT, channels=[2], limits=(0, 2), safe=0, load="high_z")


def test_keysight_33500_sets_the_load_before_any_level():
    states = [f"SOUR2:{kind}:STAT" for kind in ("AM", "FM", "PM", "PWM", "FSK", "BPSK", "SUM", "SWE", "BURS")]
    coupling = [*fixed("SOUR1:VOLT:COUP", "OFF", 0), *fixed("SOUR1:TRAC", "OFF"), *fixed("SOUR2:TRAC", "OFF")]
    script = [
        *(("*IDN?", "Agilent Technologies,33522B,X,2.05"), NO_ERROR, *coupling, *fixed("SOUR2:COMB:FEED", "NONE")),
        *(("OUTP2?", "0"), *fixed("SOUR2:VOLT:LIM:STAT", "OFF", 0), ("OUTP2:LOAD?", "+5.0E+01")),
        *(*fixed("OUTP2:LOAD", "INF", "+9.9E+37"), *(f"{state} OFF" for state in states), NO_ERROR),
        *(("?;:".join(states) + "?", ";".join("0" * 9)), *fixed("SOUR2:FUNC", "DC"), *fixed("OUTP2:MODE", "NORM")),
        *(*fixed("OUTP2:POL", "NORM"), *fixed("SOUR2:VOLT:RANG:AUTO", "ON", 1)),
        *("SOUR2:VOLT:OFFS 1.25", NO_ERROR, "OUTP2 ON", NO_ERROR, ("SOUR2:VOLT:OFFS?", "+1.25E+00")),
        *(NO_ERROR, *coupling[2::3], ("SOUR2:COMB:FEED?", "NONE"), ("SOUR2:VOLT:LIM:STAT?", "0")),
        ("OUTP2:LOAD?", "+5.0E+01"),
    ]
    with scripted(generator(), script) as awg:
        awg.prepare()
        awg.write_levels(np.array([1.25]), ALL)
        awg.switch(0, True)
        assert awg.read_levels() == [1.25]
        with pytest.raises(DeviceError, match="load_ohm_2 changed"):
            awg.check()


KEITHLEY = ("*IDN?", "KEITHLEY INSTRUMENTS INC.,MODEL 2400,1000000,C32   Oct  4 2010 14:20:11/A02  /R/J")


def keithley(address):
    return drivers.Keithley2400Source(address=address, limits=(-3, 2), safe=0, mode="voltage", compliance=1e-3)


def test_keithley_2400_as_a_source_over_rs232():
    script = [
        *(KEITHLEY, NO_ERROR, ":ABOR", (":OUTP?", "0"), (":SYST:RSEN?", "1"), ":ROUT:TERM FRON", ":SYST:RSEN 0"),
        *(NO_ERROR, (":SYST:RSEN?", "0"), (":ROUT:TERM?", "FRON")),
        *(":SENS:RES:MODE MAN", ":SOUR:FUNC VOLT", ":SOUR:VOLT:MODE FIX", ":SOUR:VOLT:LEV 0"),
        *(NO_ERROR, (":SOUR:FUNC?", "VOLT"), (":SOUR:VOLT:MODE?", "FIX"), *fixed(":SENS:RES:MODE", "MAN")),
        *(*fixed(":SOUR:CLE:AUTO", "OFF", 0), (":SOUR:VOLT:LEV?", "0.0"), (":SENS:CURR:RANG?", "1.05E-04")),
        *(*fixed(":SENS:CURR:PROT", 0.001), *fixed(":SENS:CURR:RANG", 0.001)),
        *(*fixed(":SOUR:VOLT:RANG", 3, 21), *fixed(":SOUR:VOLT:PROT", 20)),
        *(":SOUR:VOLT:LEV -1.5", NO_ERROR, ":ABOR", ":SOUR:VOLT:LEV 0"),
    ]
    with scripted(keithley("COM1"), script, "\r") as smu:
        smu.prepare()
        smu.write_levels(np.array([-1.5]), ALL)
        smu.write_blind(np.zeros(1))


def test_keithley_2400_marks_a_reading_in_compliance():
    script = [
        *(KEITHLEY, NO_ERROR, ':SENS:FUNC "CURR"', ":FORM:DATA ASC", ":ARM:COUN 1", NO_ERROR),
        *(":ARM:SOUR IMM", ":TRIG:SOUR IMM", ":TRIG:DEL 0", ":SOUR:DEL:AUTO ON", NO_ERROR),
        *(*fixed(":SYST:AZER", "ON", 1), ("SYST:LFR?", "50")),
        *(*fixed(":SENS:CURR:NPLC", 0.1), *fixed(":SENS:CURR:RANG", 0.001), *fixed(":SENS:AVER", "OFF", 0)),
        *(*fixed(":FORM:ELEM", "CURR,TIME,STAT"), ":TRIG:COUN 3", ":SYST:TIME:RES", NO_ERROR, (":OUTP?", "1")),
        (":READ?", "+2.0E-04,+7.0,+2.150800E+04,-1.0E-03,+7.5,+2.151600E+04,+9.9E+37,+8.0,+2.150900E+04"),
    ]
    meter = drivers.Keithley2400Detector(address=AT)
    meter.check_beside([keithley(AT)])
    with scripted(meter, script):
        meter.prepare()
        burst = meter.burst(3)
    assert burst.readings[:, 0].tolist() == [2e-4, -INF, INF]
    assert_allclose(np.diff(burst.times_s), 0.5)


def test_qontrol_q8iv_sets_its_limits_first_and_hears_unasked_errors():
    script = [
        *(("id?", "Q8iv-00AB"), ("nup=0", "OK"), ("nupall?", "\0Q8iv-00AB : 0\nQ8iv-00AC:1"), ("v9?", "-0.001 V")),
        *(("imax9=10.000000", "OK"), ("vmax9=4.096000", "OK"), ("v9=1.500000", "OK\nE02:09")),
    ]
    board = drivers.QontrolQ8iv(address="COM1", channels=[9], limits=(0, 4), safe=0, mode="voltage", compliance=10)
    with scripted(board, script):
        board.prepare()
        board.write_levels(np.array([1.5]), ALL)
        with pytest.raises(DeviceError, match="over-current on channel 9"):
            board.read_levels()


PITAYA = ("*IDN?", "REDPITAYA,INSTR,2026,abc")


def test_red_pitaya_zeroes_the_amplitude_before_switching_on():
    script = [
        *(PITAYA, NO_ERROR, ("OUTPUT1:STATE?", "0"), ("SOUR1:LOAD?", "INF"), PITAYA, NO_ERROR),
        *(("SOUR1:LOAD?", "INF"), *fixed("SOUR1:VOLT", 0, "None\r\n0"), *fixed("SOUR1:FUNC", "DC")),
        *(
            *fixed("SOUR1:BURS:STAT", "CONTINUOUS"),
            *fixed("SOUR1:TRIG:SOUR", "INT"),
            *fixed("SOUR1:SWEEP:STATE", "OFF"),
        ),
        *("SOUR1:VOLT:OFFS -0.5", NO_ERROR, "OUTPUT1:STATE ON", "SOUR1:TRIG:INT", NO_ERROR),
    ]
    board = drivers.RedPitayaSource(address=AT, channels=[1], limits=(-1, 1), safe=0, outputs="fast")
    with scripted(board, script, "\r\n"):
        board.prepare()
        board.write_levels(np.array([-0.5]), ALL)
        board.switch(0, True)


def test_red_pitaya_as_a_detector():
    script = [
        *(PITAYA, NO_ERROR, "ACQ:RST", "ACQ:DEC 1", NO_ERROR, ("ACQ:SRAT?", "125000000 Hz"), PITAYA),
        *(("SYST:BRD:Name?", "STEMlab 125-14 v1.0"), PITAYA, NO_ERROR, *fixed("ACQ:DEC", 8), *fixed("ACQ:AVG", "OFF")),
        *(*fixed("ACQ:SOUR2:GAIN", "LV"), *fixed("ACQ:DATA:UNITS", "VOLTS"), "ACQ:DATA:FORMAT ASCII", NO_ERROR),
        *(*fixed("ACQ:TRIG:DLY", 8192), "ACQ:START", NO_ERROR, "ACQ:TRIG NOW", NO_ERROR, ("ACQ:TRIG:STAT?", "TD")),
        *(("ACQ:TRIG:FILL?", "0"), ("ACQ:TRIG:FILL?", "1")),
        ("ACQ:SOUR2:DATA?", "{" + ",".join(["0.25", "0.9999"] * 8192) + "}"),
    ]
    with scripted(drivers.RedPitayaDetector(address=AT, channels=[2], decimation=8), script, "\r\n") as board:
        board.prepare()
        assert board.burst(2).readings.tolist() == [[0.25], [INF]]


def test_a_generic_scpi_source():
    supply = drivers.ScpiSource(
        **{"address": AT, "channels": ["A", "B"], "limits": (0, 5), "safe": 0, "identity": "psu-2"},
        **{"setup": ["SYST:REM", "CURR 0.1,(@{channel})"], "settings": "MODE?"},
        **{"set": "INST {channel};:VOLT {level:.3f}", "read": "VOLT:ALL?"},
    )
    script = [
        *(("*IDN?", "Maker,PSU-2"), NO_ERROR, "SYST:REM", NO_ERROR, "CURR 0.1,(@A)", "CURR 0.1,(@B)", NO_ERROR),
        *(("MODE?", "CV"), "INST B;:VOLT 2.500", NO_ERROR, ("VOLT:ALL?", "0.0; 2.5")),
    ]
    with scripted(supply, script):
        supply.prepare()
        supply.write_levels(np.array([0, 2.5]), np.array([1]))
        assert supply.read_levels().tolist() == [0, 2.5]


def test_a_generic_serial_source_needs_its_acknowledgement():
    board = drivers.SerialSource(address="COM1", limits=(0, 255), safe=0, set="D{level:.0f}", ack="ok", boot_s=0)
    with scripted(board, [("D128", "ok"), ("D0", "err")]):
        board.write_levels(np.array([127.6]), ALL)
        with pytest.raises(DeviceError, match="answered with 'err'"):
            board.write_levels(np.zeros(1), ALL)


def test_a_generic_serial_detector():
    board = drivers.SerialDetector(
        address="COM1",
        channels=[0, 1],
        read="A{channel}",
        reply_prefix="=",
        range=(0, 1023),
        terminator="CRLF",
        boot_s=0,
    )
    with scripted(board, [("A0", "=512"), ("A1", "=1023")], "\r\n"):
        assert board.burst(1).readings.tolist() == [[512, INF]]
        assert not board.reads_at_once
        assert not board.can_retry
