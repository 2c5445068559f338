import socket
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress

import numpy as np
import pytest
import pyvisa
from hypothesis import given
from hypothesis import strategies as st

from hwnoise import InputError
from hwnoise.drivers import Dialect, Link, LinkError, Links, Port
from hwnoise.drivers.links import VisaTransport
from hwnoise.emulator.virtual import TwinSpec, VirtualLab

from support.scripted_link import ScriptedTransport, block

WHO = ("*IDN?", "Maker,Model,1,1")


def link_to(*script, **dialect):
    link = Link(ScriptedTransport([WHO, *script]), Dialect(**dialect), timeout_s=5)
    link.open()
    return link


@contextmanager
def server(handle):
    """A loopback port whose first connection goes to `handle`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def run():
            with listener.accept()[0] as connection:
                handle(connection)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        yield listener.getsockname()[1]
        thread.join(30)


@pytest.fixture
def lab():
    specs = [
        TwinSpec(driver="keysight_33500", role="source", address="awg", channels=[1, 2], limits=(0, 1)),
        TwinSpec(driver="qontrol_q8iv", role="source", address="COM1", channels=[0], limits=(0, 1)),
    ]
    with VirtualLab(specs) as lab:
        lab.twin("awg").preset("SOUR1:VOLT:OFFS 0.25", "SOUR2:VOLT:OFFS 0.75")
        yield lab


@pytest.mark.parametrize("fault", ["late", "partial", "stalled", "garbled", "missing", "drop"])
@pytest.mark.parametrize("form", ["TCPIP::127.0.0.1::{}::SOCKET", "socket://127.0.0.1:{}"])
def test_the_query_after_a_fault_gets_its_own_reply(lab, fault, form):
    address = form.format(lab.address("awg").split("::")[2])
    with closing(Links()) as links:
        link = links.get(Port(address=address, timeout_s=0.5), Dialect())
        lab.twin("awg").inject(fault, match="SOUR1", delay_s=0.7)
        with pytest.raises(LinkError, match=r"127\.0\.0\.1"):
            link.query("SOUR1:VOLT:OFFS?")
        assert float(link.query("SOUR2:VOLT:OFFS?")) == 0.75


def test_an_interrupted_query_leaves_no_reply_for_the_next():
    link = link_to(("A?", KeyboardInterrupt()), ("*IDN?", b"1.0\n" + WHO[1].encode() + b"\n"), ("B?", "2.0"))
    with pytest.raises(KeyboardInterrupt):
        link.query("A?")
    assert link.query("B?") == "2.0"


def test_a_late_identity_is_not_taken_for_a_reply():
    assert link_to(("A?", f"{WHO[1]}\n1.5")).query("A?") == "1.5"


def test_a_second_reply_is_not_taken_for_the_next():
    link = link_to(("A?", "1\n2"))
    link.query("A?")
    with pytest.raises(LinkError, match="unasked"):
        link.query("B?")


def test_a_timeout_names_the_terminator_and_the_fragment():
    with pytest.raises(LinkError, match=r"end in '\\n'.*incomplete reply, b'1.23'"):
        link_to(("A?", b"1.23")).query("A?")


@pytest.mark.parametrize("ending", [b"\n", b"\r", b"\r\n", b"\n\r"])
def test_any_line_ending_is_one_ending(ending):
    link = link_to(("A?", b"1" + ending), ("B?", b"\0" + b"2" + ending))
    assert (link.query("A?"), link.query("B?")) == ("1", "2")


def test_a_line_without_end_is_cut_off():
    with pytest.raises(LinkError, match="no end"):
        link_to(("A?", b"1" * 200_000)).query("A?")


@given(st.binary(max_size=50) | st.sampled_from([b"", b"\n" * 9000, b"\r\n#1\0" * 3000]))
def test_a_block_arrives_whole_and_leaves_nothing_behind(payload):
    link = link_to(("D?", block(payload)), ("A?", "1"))
    assert link.query_block("D?", np.uint8, 20_000).tobytes() == payload
    assert link.query("A?") == "1"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"#0abcd\n", "no stated length"),
        (b"#9999999999", "claims 999999999 bytes"),
        (b"#13abc\n", "cannot hold"),
        (b"#14ab", "no complete reply"),
        (b"#12abcd\n", "ends in"),
        (b"#2x4abcd\n", "not a block"),
        (b"1.5\n", "not a block"),
    ],
)
def test_a_bad_block_is_refused(reply, cause):
    with pytest.raises(LinkError, match=cause):
        link_to(("D?", reply)).query_block("D?", ">u2", 100)


def test_a_block_without_a_trailer():
    assert link_to(("D?", b"#12ab"), block_trailer=b"").query_block("D?", np.uint8, 2).tolist() == [97, 98]


def test_a_blind_command_goes_out_before_any_reply_is_needed():
    link = link_to(("A?", b""), "SAFE", WHO, ("B?", "2"))
    with pytest.raises(LinkError):
        link.query("A?")
    link.send_blind(["SAFE"])
    assert link.query("B?") == "2"


def test_a_refused_connection_fails_on_opening():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        for address in ("TCPIP::127.0.0.1::{}::SOCKET", "socket://127.0.0.1:{}"):
            with pytest.raises(LinkError, match=r"127\.0\.0\.1"):
                Links().get(Port(address=address.format(reserved.getsockname()[1]), timeout_s=1), Dialect())


def test_a_trickle_cannot_outlast_the_deadline():
    def trickle(connection):
        with pytest.raises(OSError, match="Errno|WinError"):  # noqa: PT012, RUF043
            for _ in range(3000):
                connection.sendall(b"1")
                time.sleep(0.01)

    with server(trickle) as port, pytest.raises(LinkError, match="within"):
        Links().get(Port(address=f"TCPIP::127.0.0.1::{port}::SOCKET", timeout_s=0.2), Dialect())


def test_junk_and_a_boot_on_opening_a_serial_port():
    def boot(connection):
        connection.sendall(b"\xff\x00old 1.5\n")
        with connection.makefile("rb") as lines:
            lines.readline()  # lost while it boots
            connection.sendall(b"bootloader\n")
            for _ in lines:
                connection.sendall(b"Board 1\n")

    with server(boot) as port, closing(Links()) as links:
        assert links.get(Port(address=f"socket://127.0.0.1:{port}"), Dialect(identity="^Board")).identity == "Board 1"


def test_closing_leaves_other_pyvisa_sessions_open(lab):
    manager = pyvisa.ResourceManager("@py")
    with manager.open_resource(lab.address("awg"), read_termination="\n", write_termination="\n") as other:
        with closing(Links()) as links:
            links.get(Port(address=lab.address("awg")), Dialect())
        assert "33522B" in other.query("*IDN?")


def test_message_based_reads_go_through_visa_in_chunks(monkeypatch):
    class Resource:
        """A USB instrument as pyvisa shows it."""

        session, cleared, pending = 0, 0, b""
        replies = {b"*IDN?\n": b"Maker,Model\n", b"D?\n": block(b"\n" * 1000), b"MUTE?\n": b""}  # noqa: RUF012

        def __init__(self):
            self.visalib = self

        def write_raw(self, data):
            self.pending = self.replies[data]

        def read(self, session, count):
            assert count == 64
            if not self.pending:
                raise pyvisa.VisaIOError(pyvisa.constants.StatusCode.error_timeout)
            data, self.pending = self.pending[:count], self.pending[count:]
            return data, 0

        def clear(self):
            self.cleared += 1

        def ignore_warning(self, code):
            return closing(self)

        def close(self):
            pass

    resource = Resource()
    monkeypatch.setattr("hwnoise.drivers.links.transports._open_resource", lambda port: resource)
    port = Port(address="USB0::0x1AB1::0x04CE::X::INSTR", chunk_bytes=64)
    assert isinstance(port.transport(9600), VisaTransport)
    link = Links().get(port, Dialect())
    with pytest.raises(LinkError):
        link.query("MUTE?")
    assert link.query_block("D?", np.uint8, 1000).tolist() == [10] * 1000
    assert resource.cleared == 2  # on opening, and after the silence


def test_a_missing_usb_instrument_gets_the_usual_causes(monkeypatch):
    def missing(port):
        raise ValueError("No device found.")

    monkeypatch.setattr("hwnoise.drivers.links.transports._open_resource", missing)
    with pytest.raises(LinkError, match=r"No device found.*pyusb.*udev.*Windows"):
        Links().get(Port(address="USB0::0x1313::0x8078::P1::INSTR"), Dialect())


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_serial_port_has_one_reader(lab):
    port, dialect = Port(address=lab.pty("COM1")), Dialect(identity_query="id?")
    with closing(Links()) as links:
        assert links.get(port, dialect).identity.startswith("Q8iv")
        with pytest.raises(LinkError, match="lock"):
            Links().get(port, dialect)


@pytest.mark.parametrize("address", ["", "10.0.0.5", "hwgrep://.*", "GPIB0::1::INSTR;*RST", "COM3\n", "?*::INSTR"])
def test_an_address_names_one_instrument(address):
    with pytest.raises(InputError, match="neither a VISA address"):
        Port(address=address)


def echo_with_a_late_first_reply(late_s):
    def handle(connection):
        with connection.makefile("rb") as lines, suppress(OSError):
            for line in lines:
                time.sleep(late_s if line == b"1\n" else 0.05)
                connection.sendall(line)

    return handle


@pytest.mark.parametrize("late_s", [0.3, 0.5, 0.7, 1.1])
def test_without_an_identity_a_very_late_reply_never_answers_another_query(late_s):
    with server(echo_with_a_late_first_reply(late_s)) as port, closing(Links()) as links:
        link = links.get(Port(address=f"socket://127.0.0.1:{port}", timeout_s=0.2), Dialect(identity_query=None))
        answers = {}
        for query in map(str, range(12)):
            with suppress(LinkError):
                answers[query] = link.query(query)
    assert all(query == answer for query, answer in answers.items())
    assert "11" in answers


def test_without_an_identity_a_reply_to_an_earlier_program_is_noticed():
    def handle(connection):
        connection.recv(100)
        for line in (b"stale\n", b"fresh\n"):
            connection.sendall(line)
            time.sleep(0.1)

    with server(handle) as port, closing(Links()) as links:
        link = links.get(Port(address=f"socket://127.0.0.1:{port}"), Dialect(identity_query=None))
        with pytest.raises(LinkError, match="two replies"):
            link.query("A?")
