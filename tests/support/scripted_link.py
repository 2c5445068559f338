"""A transport that plays a transcript. A wrong command fails the test, and so does one left unsent."""

from collections import deque
from contextlib import contextmanager

import pytest

from hwnoise.drivers import Links

NO_ERROR = ("SYST:ERR?", '+0,"No error"')


class ScriptedTransport:
    """Each entry is a command, or (command, reply). A reply in bytes is sent as it is; an exception is raised."""

    description, bytes_per_s, is_serial = "the script", 1e9, False

    def __init__(self, script, terminator="\n"):
        self.script, self.terminator = deque(script), terminator
        self.pending, self.opened = b"", 0

    def open(self):
        self.pending = b""
        self.opened += 1

    def close(self):
        pass

    def clear(self):
        pass

    def send(self, data):
        if not self.script:
            pytest.fail(f"{data!r} is not in the transcript")
        entry = self.script.popleft()
        command, reply = (entry, b"") if isinstance(entry, str) else entry
        if data != (command + self.terminator).encode():
            pytest.fail(f"sent {data!r} in place of {command!r}")
        if isinstance(reply, BaseException):
            raise reply
        self.pending += (reply + self.terminator).encode() if isinstance(reply, str) else reply

    def receive_into(self, buffer, timeout_s):
        count = min(len(buffer), len(self.pending), 4093)
        buffer[:count], self.pending = self.pending[:count], self.pending[count:]
        return count


@contextmanager
def scripted(driver, script, terminator="\n"):
    """Connects `driver` to the transcript."""
    transport = ScriptedTransport(script, terminator)
    driver.connect(Links(lambda port, baud: transport))
    yield driver
    assert not transport.script, f"never sent: {list(transport.script)}"


def fixed(header, value, reply=None):
    """A setting that is written, checked and read back."""
    return [f"{header} {value}", NO_ERROR, (f"{header}?", str(value if reply is None else reply))]


def block(payload):
    return b"#9%09d%s\n" % (len(payload), payload)
