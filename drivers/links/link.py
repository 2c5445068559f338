"""Commands and replies over a transport, kept in step."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hwnoise.core.errors import DeviceError, HwnoiseError
from hwnoise.drivers.links.inbox import Inbox, as_text
from hwnoise.drivers.links.transports import LinkError, Port, SilenceError, Transport

_BOOT_S = 3.0
_QUIET_S = 0.05
_LISTEN_S = 1.0  # for a second reply to one query; far longer than an instrument takes between two


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How a kind of instrument talks. Its replies may end in any run of CR and LF."""

    terminator: str = "\n"
    identity_query: str | None = "*IDN?"
    identity: str = "."
    """A regular expression that the identity must hold, in any letter case."""
    block_trailer: bytes = b"\n"
    baud: int = 9600
    boot_s: float = 0.0
    """The wait after opening, for a device that then restarts and cannot be asked whether it is ready."""
    serial_abort: bytes = b""
    """What makes it drop a pending reply on a serial line."""
    device_clear: bool = True
    alarm: Callable[[str], str | None] | None = None
    """Explains a line that reports a fault, for an instrument that sends those unasked."""


class Link:
    """One instrument's connection. After any failed or interrupted exchange it gets back in step before the next.

    It never repeats a command by itself.
    """

    def __init__(self, transport: Transport, dialect: Dialect, timeout_s: float) -> None:
        self.identity: str | None = None
        self.timeout_s = timeout_s
        self._transport, self._dialect = transport, dialect
        self._inbox = Inbox(transport, timeout_s)
        self._lock = threading.RLock()
        self._connected = self._in_step = False
        self._unanswered: str | None = None
        self._may_be_behind = False
        """Whether the next reply could still be for an earlier query, which no identity can rule out."""

    def open(self) -> None:
        """Connect, and check what is there: that a connection opens proves nothing."""
        with self._exchange("opening", recover=False):
            try:
                self._reconnect()
                if self._transport.is_serial:
                    self._inbox.drain(_QUIET_S)
                cleared = self._clear_if_possible()
                if self._dialect.identity_query:
                    self.identity = self._identify(self._dialect.identity_query, cleared)
            except BaseException:
                self.close()
                raise
            self._in_step = True

    def close(self) -> None:
        with self._lock:
            self._in_step = False
            if self._connected:
                self._connected = False
                with suppress(Exception):
                    self._transport.close()

    def write(self, command: str) -> None:
        with self._exchange(command):
            self._send(command)

    def write_block(self, command: str, values: NDArray[Any]) -> None:
        """A command whose last parameter is an IEEE 488.2 block."""
        length = str(values.nbytes)
        with self._exchange(command):
            header = f"{command}#{len(length)}{length}".encode("ascii")
            self._transport.send(header + values.tobytes() + self._dialect.terminator.encode())

    def query(self, command: str, *, busy_s: float = 0.0, reply_bytes: int = 0) -> str:
        """One line. `busy_s` and `reply_bytes` say how long the instrument may work and how much it may send."""
        return self.query_lines(command, 1, busy_s=busy_s, reply_bytes=reply_bytes)[0]

    def query_lines(
        self, command: str, count: int, *, busy_s: float = 0.0, reply_bytes: int = 0, skip: str | None = None
    ) -> list[str]:
        """`count` lines, not counting any that equal `skip`."""
        with self._exchange(command):
            return self._lines(command, count, busy_s, reply_bytes, skip)

    def query_if_known(self, command: str) -> str | None:
        """None if the instrument passes over the query. Its identity is asked for next, so nothing waits in vain."""
        with self._exchange(command):
            assert self._dialect.identity_query
            self._ask(command, 0.0, 0)
            self._send(self._dialect.identity_query)
            replies = list(iter(self._line, self.identity))
            return next((reply for reply in replies if reply not in ("None", "#0")), None)

    def query_until_quiet(self, command: str, quiet_s: float) -> list[str]:
        """A reply of several lines that has no end mark."""
        with self._exchange(command):
            lines = self._lines(command, 1, 0.0, 0, None)
            while self._inbox.has_text(quiet_s):
                lines.append(self._line())
            return lines

    def query_block(self, command: str, dtype: DTypeLike, most: int) -> NDArray[Any]:
        """An IEEE 488.2 block of at most `most` values."""
        size = np.dtype(dtype).itemsize
        with self._exchange(command):
            self._ask(command, 0.0, most * size)
            payload = self._inbox.block(most * size, self._dialect.block_trailer)
            if payload.size % size:
                raise LinkError(f"a block of {payload.size} bytes cannot hold values of {size} bytes")
            return payload.view(dtype)

    def send_blind(self, commands: Sequence[str]) -> None:
        """Send without waiting for anything, even when out of step: for making an output safe."""
        with self._exchange("; ".join(commands), recover=False):
            self._in_step = False
            if not self._connected:
                self._reconnect()
            for command in commands:
                self._send(command)

    @contextmanager
    def hurried(self, timeout_s: float) -> Iterator[None]:
        self._inbox.timeout_s = min(timeout_s, self.timeout_s)
        try:
            yield
        finally:
            self._inbox.timeout_s = self.timeout_s

    def distrust(self, cause: str) -> LinkError:
        """The error to raise for a reply that makes no sense. The link counts as out of step."""
        self._in_step = False
        return LinkError(f"{self._transport.description}: {cause}")

    @contextmanager
    def _exchange(self, what: str, *, recover: bool = True) -> Iterator[None]:
        with self._lock:
            try:
                if recover and not self._in_step:
                    self._get_in_step()
                yield
            except BaseException as error:
                self._in_step = False
                if isinstance(error, HwnoiseError):
                    kind = type(error)
                elif isinstance(error, Exception):
                    kind = LinkError
                    self.close()
                else:
                    raise
                ending = f"commands end in {self._dialect.terminator!r}"
                raise kind(f"{self._transport.description} ({ending}), {what!r:.80}: {error}") from error

    def _reconnect(self) -> None:
        self.close()
        self._inbox.forget()
        self._transport.open()
        self._connected, self._may_be_behind = True, not self._dialect.identity_query
        time.sleep(self._dialect.boot_s)

    def _send(self, command: str) -> None:
        self._transport.send((command + self._dialect.terminator).encode("ascii"))

    def _ask(self, command: str, busy_s: float, reply_bytes: int) -> None:
        if self._inbox.has_text(0):
            self._inbox.expect(0, 0)
            raise LinkError(f"{self._line()!r:.60} arrived unasked")
        self._unanswered = command
        self._send(command)
        self._inbox.expect(busy_s, reply_bytes)

    def _lines(self, command: str, count: int, busy_s: float, reply_bytes: int, skip: str | None) -> list[str]:
        self._ask(command, busy_s, reply_bytes)
        lines: list[str] = []
        while len(lines) < count:
            # An identity here is the late answer to an earlier attempt to get in step.
            if (line := self._line()) not in (skip, self.identity):
                lines.append(line)
        if self._may_be_behind and self._inbox.has_text(min(self._inbox.timeout_s, _LISTEN_S) + busy_s):
            raise LinkError("it sent two replies to one query, so the first was for an earlier one")
        self._may_be_behind = False
        return lines

    def _line(self) -> str:
        raw = self._inbox.raw_line()
        self._unanswered = None
        line = as_text(raw)
        if self._dialect.alarm and (fault := self._dialect.alarm(line)):
            raise DeviceError(fault)
        return line

    def _clear_if_possible(self) -> bool:
        """Ends the burst, and drops the reply, that a crashed program has left. Not every VISA library can."""
        with suppress(Exception):
            return self._dialect.device_clear and self._transport.clear()
        return False

    def _identify(self, query: str, cleared: bool) -> str:
        # A serial device may be booting, since opening its port can reset it.
        patience = time.monotonic() + _BOOT_S * self._transport.is_serial
        may_be_stale = not cleared
        while True:
            try:
                self._send(query)
                self._inbox.expect(0, 0, timeout_s=1.0 if time.monotonic() < patience else None)
                if not re.search(self._dialect.identity, identity := as_text(self._inbox.raw_line()), re.IGNORECASE):
                    raise LinkError(
                        f"it identifies as {identity!r:.100}, which does not match {self._dialect.identity}"
                    )
                # Where any text may be the identity, only a second reply shows that the first was an old one.
                if may_be_stale and self._dialect.identity == "." and self._inbox.has_text(_QUIET_S):
                    raise LinkError("it sent two replies to its identity query")
                return identity
            except LinkError as error:
                if time.monotonic() >= patience and (isinstance(error, SilenceError) or not may_be_stale):
                    raise
                may_be_stale = False
                self._inbox.drain(_QUIET_S)

    def _get_in_step(self) -> None:
        # The old connection comes first: commands sent on a new one could overtake those still queued on it.
        if self._connected:
            try:
                if self._dialect.device_clear:
                    self._transport.clear()
                if self.identity or self._transport.is_serial:
                    self._find_marker()
            except LinkError:
                if self._transport.is_serial:
                    raise
            except Exception:
                self.close()
        if not self._in_step:
            self._reconnect()
            self._find_marker()

    def _find_marker(self) -> None:
        """Discards input up to the identity, the one reply that cannot be mistaken for another."""
        if self._transport.is_serial:
            if self._dialect.serial_abort:
                self._transport.send(self._dialect.serial_abort)
            if self._unanswered and not self.identity:
                self._await_late_reply()
            self._inbox.drain(_QUIET_S if self.identity else self.timeout_s)
        if self.identity and self._dialect.identity_query:
            self._send(self._dialect.identity_query)
            self._inbox.expect(0, 0)
            self._inbox.skip_past(self.identity.encode())
        self._in_step = True

    def _await_late_reply(self) -> None:
        """Without an identity as a marker, only the missing reply itself shows that no other can be taken for it."""
        self._inbox.expect(0, 0)
        try:
            self._inbox.raw_line()
        except SilenceError:
            raise SilenceError(
                f"its reply to {self._unanswered!r:.60} is still missing, and could be taken for that to the next "
                "query. Open the bench again, or give the instrument an identity_query so that it can recover"
            ) from None
        self._unanswered = None


class Links:
    """The open links of one bench. Drivers with the same address share one."""

    def __init__(self, transport: Callable[[Port, int], Transport] = Port.transport) -> None:
        self._transport = transport
        self._open: dict[str, Link] = {}

    def get(self, port: Port, dialect: Dialect) -> Link:
        if (link := self._open.get(port.endpoint)) is None:
            link = Link(self._transport(port, dialect.baud), dialect, port.timeout_s)
            link.open()
            self._open[port.endpoint] = link
        elif link.identity and not re.search(dialect.identity, link.identity, re.IGNORECASE):
            raise DeviceError(
                f"{port.address} identifies as {link.identity!r}, which does not match {dialect.identity}"
            )
        return link

    @contextmanager
    def hurried(self, timeout_s: float) -> Iterator[None]:
        """Inside the block, no link waits longer than this for a short reply."""
        with ExitStack() as stack:
            for link in self._open.values():
                stack.enter_context(link.hurried(timeout_s))
            yield

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
