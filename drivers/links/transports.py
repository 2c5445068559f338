"""Moves bytes over pyvisa or pyserial. What the bytes mean is the business of `Link`."""

import re
import select
import socket
import time
from contextlib import suppress
from typing import Annotated, Any, Protocol

from pydantic import Field, PositiveInt, field_validator

from hwnoise.core.errors import DeviceError, InputError
from hwnoise.core.settings import Settings

_VISA = re.compile(r"(?i:TCPIP|USB|GPIB|VICP)\d*::[\w.:,%\[\]-]+", re.ASCII)
_SERIAL = re.compile(r"(?i:COM\d+|ASRL[\w./-]+(::INSTR)?)|/[\w.:/+-]+|(socket|rfc2217)://[\w.\[\]:-]+:\d+", re.ASCII)
_USB_HINT = (
    ". A USB instrument needs a VISA library or pyusb; on Linux a udev rule for its vendor id; "
    "and on Windows the VISA driver bound to it"
)


class LinkError(DeviceError):
    """An exchange failed, or its reply cannot be trusted."""


class SilenceError(LinkError):
    """No complete reply came in time."""


class Port(Settings):
    """Where an instrument is, and how patiently to talk to it."""

    address: str
    timeout_s: Annotated[float, Field(gt=0, le=3600)] = 5.0
    """For a short reply. The time to measure and to transfer is added to it."""
    baud: PositiveInt | None = None
    chunk_bytes: Annotated[int, Field(ge=64, le=1 << 26)] = 1 << 20
    """The size of one read over USB, GPIB and VXI-11."""

    @field_validator("address")
    @classmethod
    def _check_address(cls, address: str) -> str:
        address = address.strip(" ")
        if not (_VISA.fullmatch(address) or _SERIAL.fullmatch(address)):
            raise InputError(
                f"{address!r} is neither a VISA address, like TCPIP::10.0.0.5::5025::SOCKET, "
                "nor a serial port, like COM3, /dev/ttyUSB0 or socket://127.0.0.1:7000"
            )
        if re.fullmatch(r"(?i)tcpip\d*::[^:]+::socket", address):
            raise InputError(f"{address!r} has no port: write it like TCPIP::10.0.0.5::5025::SOCKET")
        return re.sub(r"(?i)^(tcpip|usb|gpib|asrl)|::(socket|instr)$", lambda word: word[0].upper(), address)

    @property
    def is_serial(self) -> bool:
        return bool(_SERIAL.fullmatch(self.address))

    @property
    def endpoint(self) -> str:
        """The same for the usual spellings of one address."""
        return re.sub(r"^([A-Z]+)0::", r"\1::", self.address.upper().removesuffix("::INSTR"))

    def transport(self, default_baud: int) -> "Transport":
        if self.is_serial:
            return SerialTransport(self, self.baud or default_baud)
        return SocketTransport(self) if self.address.endswith("::SOCKET") else VisaTransport(self)


class Transport(Protocol):
    """Its methods may raise anything: `Link` turns that into `LinkError`."""

    description: str
    bytes_per_s: float
    """A rate that the connection is sure to reach."""
    is_serial: bool
    """Serial ports hold old bytes when opened, and opening one can reset its device."""

    def open(self) -> None: ...

    def close(self) -> None: ...

    def send(self, data: bytes) -> None: ...

    def receive_into(self, buffer: memoryview, timeout_s: float) -> int:
        """Waits for at least one byte, and returns how many came: 0 after the timeout."""

    def clear(self) -> None:
        """Make the instrument drop its pending reply, where the bus can."""


def _open_resource(port: Port, library: str) -> Any:
    import pyvisa

    # Closing the manager would end every other session of this process, so it stays open.
    manager = pyvisa.ResourceManager(library)
    return manager.open_resource(port.address, open_timeout=round(1000 * port.timeout_s))


class VisaTransport:
    """USBTMC, GPIB, VXI-11 and HiSLIP, through whichever VISA library pyvisa finds."""

    bytes_per_s = 50e3
    is_serial = False

    def __init__(self, port: Port) -> None:
        self._port, self.description = port, port.address
        self._unread = memoryview(b"")

    def open(self) -> None:
        try:
            self._resource = _open_resource(self._port, "")
        except Exception as error:
            raise OSError(f"{error}{_USB_HINT * self._port.address.startswith('USB')}") from error
        # These buses mark the end of a message themselves. A terminator would cut binary data at every 0x0A.
        self._resource.read_termination = None

    def close(self) -> None:
        self._unread = memoryview(b"")
        self._resource.close()

    def send(self, data: bytes) -> None:
        self._resource.timeout = 1000 * self._port.timeout_s
        self._resource.write_raw(data)

    def receive_into(self, buffer: memoryview, timeout_s: float) -> int:
        from pyvisa import VisaIOError
        from pyvisa.constants import StatusCode

        # Nothing arrives unasked here, and a read without a query is error -420: so no wait means no read.
        if not self._unread and timeout_s > 0:
            self._resource.timeout = max(1, 1000 * timeout_s)
            try:
                with self._resource.ignore_warning(StatusCode.success_max_count_read):
                    data, _ = self._resource.visalib.read(self._resource.session, self._port.chunk_bytes)
            except VisaIOError as error:
                if error.error_code != StatusCode.error_timeout:
                    raise
                return 0
            self._unread = memoryview(data)
        count = min(len(buffer), len(self._unread))
        buffer[:count], self._unread = self._unread[:count], self._unread[count:]
        return count

    def clear(self) -> None:
        self._unread = memoryview(b"")
        self._resource.clear()


class SocketTransport:
    """A raw TCP port. pyvisa-py opens it, and its socket is then used directly.

    Its own reads take a closed peer for a timeout, drop partial lines and copy their buffer at every 0x0A.
    """

    bytes_per_s = 100e3
    is_serial = False

    def __init__(self, port: Port) -> None:
        self._port, self.description = port, port.address

    def open(self) -> None:
        self._resource = _open_resource(self._port, "@py")
        self._socket: socket.socket = self._resource.visalib.sessions[self._resource.session].interface
        try:
            self._socket.settimeout(self._port.timeout_s)
            _send_at_once(self._socket)
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        self._resource.close()

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive_into(self, buffer: memoryview, timeout_s: float) -> int:
        deadline = time.monotonic() + timeout_s
        # In slices, since Ctrl-C cannot interrupt select on Windows.
        while not select.select([self._socket], [], [], min(max(deadline - time.monotonic(), 0), 0.1))[0]:
            if time.monotonic() >= deadline:
                return 0
        if not (count := self._socket.recv_into(buffer)):
            raise ConnectionError("the instrument closed the connection")
        return count

    def clear(self) -> None:
        """A raw socket has no device clear."""


class SerialTransport:
    """A serial port at 8N1 without flow control, or a pyserial URL."""

    is_serial = True

    def __init__(self, port: Port, baud: int) -> None:
        name = re.sub(r"^ASRL|::INSTR$", "", port.address)
        self._name = f"COM{name}" if name.isdigit() else name
        self._baud, self._timeout_s = baud, port.timeout_s
        self.description, self.bytes_per_s = f"{port.address} at {baud} baud, 8N1", baud / 10

    def open(self) -> None:
        import serial

        self._serial = serial.serial_for_url(self._name, self._baud, timeout=0, exclusive=True, do_not_open=True)
        if not self._name.startswith("rfc2217"):  # which refuses a write timeout
            self._serial.write_timeout = self._timeout_s
        self._serial.open()
        self._socket: socket.socket | None = getattr(self._serial, "_socket", None)
        if self._socket:
            _send_at_once(self._socket)

    def close(self) -> None:
        self._serial.close()
        if self._socket:
            with suppress(OSError):
                self._socket.close()  # pyserial leaves it open if the peer went first

    def send(self, data: bytes) -> None:
        self._serial.write(data)

    def receive_into(self, buffer: memoryview, timeout_s: float) -> int:
        deadline, pause_s = time.monotonic() + timeout_s, 5e-5
        # Polling, since a change of pyserial's timeout sets the whole port up again.
        while not (data := self._serial.read(min(len(buffer), 1 << 16))) and time.monotonic() < deadline:
            time.sleep(pause_s := min(2 * pause_s, 2e-3))
        buffer[: len(data)] = data
        return len(data)

    def clear(self) -> None:
        """Flushing would not stop a reply that is still to come."""


def _send_at_once(connection: socket.socket) -> None:
    """Nagle's algorithm would hold a query back for some 40 ms after each write."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
