"""Damaged replies end in a `DeviceError` or in what the bytes say, never in a crash or another number."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hwnoise import drivers
from hwnoise.drivers import Dialect, Link, LinkError

from support.bench_tables import DETECTORS, SOURCES, detector, source
from support.reply_fuzzing import fuzz
from support.scripted_link import NO_ERROR, ScriptedTransport, scripted

WHO = ("*IDN?", "Thorlabs,PM100D,P0000000,2.7.0")


@pytest.mark.parametrize("table", [*map(source, SOURCES), *map(detector, DETECTORS)], ids=[*SOURCES, *DETECTORS])
def test_no_damaged_reply_crashes_a_driver(table):
    outcomes = fuzz(table, 20, seed=0)
    assert outcomes.total() == 20


@settings(max_examples=200)
@given(st.text("0123456789+-.eE, _naif", max_size=9).map(str.encode) | st.binary(max_size=6))
def test_a_reading_is_what_python_reads_in_the_same_line(reply):
    with scripted(drivers.ThorlabsPM100(address="GPIB0::1::INSTR"), [WHO, ("READ?", reply + b"\n")]) as meter:
        try:
            reading = meter.burst(1).readings.item()
        except LinkError:
            return
    said = float(reply.lstrip(b"\r\n\0 ").splitlines()[0])
    assert reading == (said if abs(said) < 9e37 else np.copysign(np.inf, said))


@given(st.binary(max_size=40), st.integers(-3, 3).filter(bool))
def test_a_block_with_the_wrong_length_gives_no_wrong_bytes(payload, excess):
    reply = b"#2%02d%s\n" % (abs(len(payload) + excess), payload)
    link = Link(ScriptedTransport([WHO, ("DATA?", reply)]), Dialect(), timeout_s=5)
    link.open()
    try:
        data = link.query_block("DATA?", np.uint8, 50).tobytes()
    except LinkError:
        return
    assert (payload + b"\n").startswith(data + b"\n")


@pytest.mark.parametrize("lost", range(1, 13))
def test_a_byte_lost_on_the_keithleys_serial_line_is_noticed(lost):
    reply = "+2.345678E-04,+7.000000E+00,+2.150800E+04"
    identity = ("*IDN?", "KEITHLEY INSTRUMENTS INC.,MODEL 2400,1,C32")
    script = [identity, ":TRIG:COUN 1", ":SYST:TIME:RES", NO_ERROR, (":OUTP?", "1")]
    script.append((":READ?", reply[:lost] + reply[lost + 1 :]))
    with scripted(drivers.Keithley2400Detector(address="COM1"), script, "\r") as meter, pytest.raises(LinkError):
        meter.burst(1)
