"""One twin with a known light, and a client that is no more than a socket."""

import socket
from contextlib import contextmanager

import hwnoise as hn
from hwnoise.emulator.virtual import TwinSpec, VirtualLab

SOURCES = ("keysight_33500", "qontrol_q8iv")


def lab_of(driver, channels=(1,), address="it", noise=None, **fields):
    """With no source, a detector sees half the light: 0.4 V, 0.4 mW or 40 µA. By default there is no noise."""
    role = {"role": "source", "limits": (0, 1)} if driver in SOURCES else {"role": "detector"}
    spec = TwinSpec(driver=driver, address=address, channels=channels, **role, **fields)
    return VirtualLab([spec], noise or hn.NoiseModel(), rng=0)


class Client:
    def __init__(self, connection, ending):
        self.connection, self.ending = connection, ending
        self.replies = connection.makefile("rb")

    def send(self, *messages):
        for message in messages:
            self.connection.sendall((message if isinstance(message, bytes) else message.encode()) + self.ending)

    def line(self):
        return self.replies.readline().decode("latin-1").strip()

    def ask(self, *messages):
        self.send(*messages)
        return self.line()

    def number(self, *messages):
        return float(self.ask(*messages))

    def block(self, *messages):
        self.send(*messages)
        assert self.replies.read(1) == b"#"
        payload = self.replies.read(int(self.replies.read(int(self.replies.read(1)))))
        assert self.replies.read(len(self.ending)) == self.ending
        return payload

    def error(self, *messages):
        return int(self.ask(*messages, "SYST:ERR?").split(",")[0])


@contextmanager
def connected(lab, address="it", ending=b"\n"):
    port = int(lab.address(address).removesuffix("::SOCKET").rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client = Client(connection, ending)
        with client.replies:
            yield client


@contextmanager
def talking_to(driver, *arguments, **fields):
    """Yields a client and the twin."""
    ending = b"\r\n" if driver == "red_pitaya" else b"\n"
    with lab_of(driver, *arguments, **fields) as lab, connected(lab, ending=ending) as client:
        yield client, lab.twin("it")
