"""Moves bytes over a socket, pyvisa or pyserial. What the bytes mean is the business of `Link`."""

import re
import select
import socket
import threading
import time
from concurrent.futures import Future, wait
from typing import Annotated, Any, Protocol
from urllib.parse import urlsplit

from pydantic import Field, PositiveInt, field_validator

from hwnoise.core.errors import DeviceError, InputError
from hwnoise.core.settings import Settings

_VISA = re.compile(r"(?i:TCPIP|USB|GPIB|VICP)\d*::[\w.:,%\[\]-]+", re.ASCII)
_SERIAL = re.compile(r"(?i:COM\d+|ASRL[\w./-]+(::INSTR)?)|/[\w.:/+-]+|(socket|rfc2217)://[\w.\[\]:-]+:\d+", re.ASCII)
_USB_HINT = (
    ". A USB instrument needs a VISA library or pyusb; on Linux a udev rule for its vendor id; "
    "and on Windows the VISA driver bound to it"
)
_SLICE_S = 0.1  # Waits are cut into slices, since Ctrl-C cannot interrupt one on Windows.
_ABANDONED_READ_S = 3.0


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
    chunk_bytes: Annotated[int, Field(ge=64, le=1 << 26)] = 20_480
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
        if self.address.endswith("::SOCKET") or self.address.startswith("socket://"):
            return SocketTransport(self, self.baud or default_baud)
        return SerialTransport(self, self.baud or default_baud) if self.is_serial else VisaTransport(self)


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

    def clear(self) -> bool:
        """Make the instrument drop its pending reply. Returns whether the bus can do that."""


def _open_resource(port: Port) -> Any:
    import pyvisa

    # Closing the manager would end every other session of this process, so it stays open.
    return pyvisa.ResourceManager().open_resource(port.address, open_timeout=round(1000 * port.timeout_s))


class VisaTransport:
    """USBTMC, GPIB, VXI-11 and HiSLIP, through whichever VISA library pyvisa finds.

    A vendor's library holds Ctrl-C back until its read returns, so each read runs in a thread of its own.
    """

    bytes_per_s = 25e3  # a multimeter sends some 2,000 readings a second over USB
    is_serial = False

    def __init__(self, port: Port) -> None:
        self._port, self.description = port, port.address
        self._unread = memoryview(b"")
        self._reading: Future[bytes] | None = None

    def open(self) -> None:
        try:
            self._resource = _open_resource(self._port)
        except Exception as error:
            raise OSError(f"{error}{_USB_HINT * self._port.address.startswith('USB')}") from error
        # These buses mark the end of a message themselves. A terminator would cut binary data at every 0x0A.
        self._resource.read_termination = None

    def close(self) -> None:
        resource, reading, self._reading, self._unread = self._resource, self._reading, None, memoryview(b"")
        if reading is None:
            resource.close()
        else:
            reading.add_done_callback(lambda _: resource.close())

    def send(self, data: bytes) -> None:
        self._end_abandoned_read()
        self._resource.timeout = 1000 * (self._port.timeout_s + len(data) / self.bytes_per_s)
        self._resource.write_raw(data)

    def receive_into(self, buffer: memoryview, timeout_s: float) -> int:
        # Nothing arrives unasked here, and a read without a query is error -420: so no wait means no read.
        if not self._unread and timeout_s > 0:
            self._end_abandoned_read()
            self._resource.timeout = 1000 * (timeout_s + self._port.chunk_bytes / self.bytes_per_s)
            reading = self._reading = Future[bytes]()
            threading.Thread(target=self._read_chunk, args=(self._resource, reading), daemon=True).start()
            while not wait([reading], _SLICE_S).done:
                pass
            self._reading = None
            self._unread = memoryview(reading.result())
        count = min(len(buffer), len(self._unread))
        buffer[:count], self._unread = self._unread[:count], self._unread[count:]
        return count

    def clear(self) -> bool:
        self._end_abandoned_read()
        self._unread = memoryview(b"")
        self._resource.clear()
        return True

    def _read_chunk(self, resource: Any, result: Future[bytes]) -> None:
        from pyvisa import VisaIOError
        from pyvisa.constants import StatusCode

        try:
            with resource.ignore_warning(StatusCode.success_max_count_read):
                result.set_result(resource.visalib.read(resource.session, self._port.chunk_bytes)[0])
        except Exception as error:
            if isinstance(error, VisaIOError) and error.error_code == StatusCode.error_timeout:
                result.set_result(b"")
            else:
                result.set_exception(error)

    def _end_abandoned_read(self) -> None:
        if self._reading and not wait([self._reading], _ABANDONED_READ_S).done:
            raise ConnectionError("an interrupted read has not ended")
        self._reading = None


class SocketTransport:
    """A raw TCP port: an instrument's own, or that of a server for a serial line."""

    def __init__(self, port: Port, baud: int) -> None:
        self._port, self.description, self.is_serial = port, port.address, port.is_serial
        self.bytes_per_s = baud / 10 if port.is_serial else 100e3

    def open(self) -> None:
        address = self._port.address
        if not self.is_serial:
            address = "//" + ":".join(address.partition("::")[2].removesuffix("::SOCKET").rsplit("::", 1))
        url = urlsplit(address)
        if url.hostname is None or url.port is None:
            raise OSError("the address needs a host and a port")
        self._socket = socket.create_connection((url.hostname, url.port), self._port.timeout_s)
        # Nagle's algorithm would hold a query back for some 40 ms after each write.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def close(self) -> None:
        self._socket.close()

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive_into(self, buffer: memoryview, timeout_s: float) -> int:
        deadline = time.monotonic() + timeout_s
        while not select.select([self._socket], [], [], min(max(deadline - time.monotonic(), 0), _SLICE_S))[0]:
            if time.monotonic() >= deadline:
                return 0
        if not (count := self._socket.recv_into(buffer)):
            raise ConnectionError("the instrument closed the connection")
        return count

    def clear(self) -> bool:
        return False


class SerialTransport:
    """A serial port at 8N1 without flow control, on this computer or by RFC 2217."""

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

    def close(self) -> None:
        self._serial.close()

    def send(self, data: bytes) -> None:
        self._serial.write(data)

    def receive_into(self, buffer: memoryview, timeout_s: float) -> int:
        deadline, pause_s = time.monotonic() + timeout_s, 5e-5
        # Polling, since a change of pyserial's timeout sets the whole port up again.
        while not (data := self._serial.read(min(len(buffer), 1 << 16))) and time.monotonic() < deadline:
            time.sleep(pause_s := min(2 * pause_s, 2e-3))
        buffer[: len(data)] = data
        return len(data)

    def clear(self) -> bool:
        return False  # flushing would not stop a reply that is still to come
