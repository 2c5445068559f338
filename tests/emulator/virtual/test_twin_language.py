"""The twins read SCPI as the standard has it, and no input brings one down."""

import re
import socket

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hwnoise.emulator.virtual import DRIVERS
from hwnoise.emulator.virtual.framing import MAX_MESSAGE_BYTES, Framer

from support.twin_clients import connected, lab_of, talking_to
from support.twin_fuzzing import fuzz


@pytest.fixture(scope="module")
def generator():
    with talking_to("keysight_33500", [1, 2]) as (client, _):
        yield client


@pytest.mark.parametrize(
    "message",
    [
        "VOLT:OFFS 0.25",
        ":SOURce1:VOLTage:LEVel:IMMediate:OFFSet +2.5E-01",
        "  sour:volt:offs\t.25 V\r",
        "volt:offs 250mV",
        "VOLT:OFFS 1;OFFS 0.25;",
        "SOUR2:FUNC DC;:VOLT:OFFS 0.25",
        "VOLT:OFFS 1;*CLS;OFFS 0.25",
        "DISP:TEXT 'a;b';:VOLT:OFFS 0.25",
        "APPL:DC DEF, DEF, 0.25",
    ],
)
def test_valid_spellings_mean_the_same(generator, message):
    assert generator.number("*RST", message, "SOUR1:VOLT:OFFS?") == 0.25
    assert generator.error() == 0


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ("VOLTA:OFFS 1", -113),
        ("OUTP:LOAD INF;VOLT:OFFS 1", -113),  # a bare ; stays in the subsystem
        ("SOUR3:VOLT:OFFS 1", -114),
        ("VOLT:OFFS", -109),
        ("VOLT:OFFS 1,2", -108),
        ("VOLT:OFFS nan", -104),
        ("VOLT:OFFS 1_0", -104),
        ("VOLT:OFFS 1 A", -131),
        ("VOLT:OFFS 1e999", -222),
        ("FUNC WOBBLE", -224),
        ("DISP:TEXT 'open", -151),
        ("A:" * 200 + "B 1", -112),
    ],
    ids=lambda value: f"{value!s:.24}",
)
def test_a_bad_command_queues_its_error_and_sets_nothing(generator, message, code):
    assert [generator.error("*RST", message), generator.error()] == [code, 0]
    assert generator.number("VOLT:OFFS?") == 0


@given(st.floats(-4, 4), st.sampled_from(["{!r}", "{:+.17E}", "{:.17e} V"]))
def test_a_number_reads_back_as_sent(generator, volts, form):
    assert generator.number("*RST", "VOLT:OFFS " + form.format(volts), "VOLT:OFFS?") == pytest.approx(volts, abs=1e-14)


def test_queries_in_one_message_share_one_reply(generator):
    assert generator.ask("*RST;OUTP2 1;OUTP1?;OUTP2?;*OPC?") == "0;1;1"


def test_the_error_queue_overflows_and_sets_the_status(generator):
    generator.send("*CLS", *["NOPE"] * 30)
    assert (generator.number("*STB?"), generator.number("*ESR?")) == (4, 32)
    assert [generator.error() for _ in range(21)] == [-113] * 19 + [-350, 0]


def test_a_block_may_hold_terminators(generator):
    payload = np.full(8, 0x0A0A, "<i2").tobytes()
    assert generator.error("*RST", "FORM:BORD SWAP", b"DATA:ARB:DAC wave,#216" + payload) == 0
    assert generator.number("DATA:ATTR:POIN? wave") == 8


@pytest.mark.parametrize(
    "message",
    [b"A" * (MAX_MESSAGE_BYTES + 10), b"DATA:ARB x,#9999999999", b"*CLS;" * 2000, b"DATA:ARB x" + b",0" * 70_000],
    ids=["line", "block", "commands", "parameters"],
)
def test_input_past_a_limit_is_refused_and_the_link_lives_on(generator, message):
    assert [generator.error("*CLS", message), generator.error()] == [-363, 0]


@given(st.lists(st.binary(max_size=9), max_size=5), st.integers(1, 12))
def test_messages_do_not_depend_on_how_the_bytes_arrive(payloads, size):
    messages = [b"DATA 'a#13',#1%d%s" % (len(payload), payload) for payload in payloads]
    stream, framer = b"".join(message + b"\r\n" for message in messages), Framer(b"\r\n")
    assert [found for at in range(0, len(stream), size) for found in framer.feed(stream[at : at + size])] == messages


@pytest.mark.parametrize("driver", DRIVERS)
def test_random_messages_end_in_a_reply_or_an_error(driver):
    accepted, refused = fuzz(driver, 1500, seed=0)
    assert min(accepted, refused) > 50


@pytest.mark.parametrize(
    ("driver", "identity"),
    [
        ("keysight_33500", "Agilent Technologies,33522B,"),
        ("keithley_2400", "KEITHLEY INSTRUMENTS INC.,MODEL 2400,"),
        ("keysight_3446x", "Keysight Technologies,34465A,"),
        ("keysight_infiniivision", "KEYSIGHT TECHNOLOGIES,DSO-X 2024A,"),
        ("keysight_n774x", "Keysight Technologies,N7745C,"),
        ("red_pitaya", "REDPITAYA,INSTR,"),
        ("rigol_ds1000z", "RIGOL TECHNOLOGIES,DS1054Z,"),
        ("thorlabs_pm100", "Thorlabs,PM100D,"),
    ],
)
def test_each_identifies_as_a_real_model_with_a_virtual_serial_number(driver, identity):
    with talking_to(driver) as (client, _):
        assert re.match(f"{identity}.*VIRTUAL", client.ask("*idn?"))


def test_clients_share_the_instrument_but_not_their_replies():
    with lab_of("keysight_3446x") as lab, connected(lab) as waiting, connected(lab) as other:
        assert waiting.error("TRIG:SOUR BUS", "INIT") == 0
        waiting.send("FETC?")
        assert other.ask("TRIG:SOUR?") == "BUS"
        other.send("*TRG")
        assert float(waiting.line()) == 0.4


def test_a_client_that_leaves_in_mid_message_harms_no_other():
    with lab_of("keysight_33500") as lab, connected(lab) as staying:
        with connected(lab) as leaving:
            leaving.connection.sendall(b"VOLT:OFFS 1")
        assert lab.twin("it").messages == []
        assert staying.number("VOLT:OFFS?") == 0


def test_commands_sent_just_before_hanging_up_are_run():
    with lab_of("keysight_33500") as lab:
        with connected(lab) as client:
            client.send("APPL:DC DEF,DEF,0.5")
            client.connection.shutdown(socket.SHUT_WR)
        assert lab.twin("it").level() == 1
