"""Carries messages between clients and instruments. One thread serves the whole lab, so nothing needs a lock."""

import asyncio
import os
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeVar, cast

from hwnoise.core.errors import DeviceError
from hwnoise.emulator.virtual.faults import MAX_LOGGED, Faults, ReplyPiece
from hwnoise.emulator.virtual.instrument import VirtualInstrument

HOST = "127.0.0.1"
MAX_CLIENTS = 32
MAX_BACKLOG_BYTES = 128 << 20
_QUEUE_ENTRY_BYTES = 64
_QUIET_TURNS = 6  # enough for the loop to accept a connection and read from it
_MAX_TURNS = 1000
T = TypeVar("T")


class Station:
    """One instrument and its clients."""

    def __init__(self, instrument: VirtualInstrument, faults: Faults) -> None:
        self.instrument, self.faults = instrument, faults
        self.clients: list[Client] = []
        self.messages: deque[bytes] = deque(maxlen=MAX_LOGGED)
        self.packets = 0

    def advance(self) -> None:
        """Run all that can be run. One client's command may be what another's waits for."""
        while sum(client.advance() for client in self.clients.copy()):
            pass

    def reboot(self) -> None:
        greeting = self.instrument.power_on()
        for client in self.clients.copy():
            if self.instrument.serial:
                client.forget()
                client.send([ReplyPiece(0.0, greeting)])
            else:
                client.hang_up()


class Client(asyncio.Protocol):
    """A delayed reply holds back later replies, but not later commands."""

    def __init__(self, station: Station, terminal: asyncio.WriteTransport | None = None) -> None:
        self._station, self._terminal = station, terminal
        self._framer = station.instrument.framer()
        self._inbox: deque[bytes | None] = deque()
        self._outbox: deque[ReplyPiece] = deque()
        self._queued_bytes = 0
        self._running: Generator[None, None, None] | None = None
        self._pause: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = self._terminal or cast(asyncio.WriteTransport, transport)
        self._station.clients.append(self)
        self._station.instrument.connected()
        if len(self._station.clients) > MAX_CLIENTS:
            self.hang_up()

    def connection_lost(self, exc: Exception | None) -> None:
        self.forget()
        if self in self._station.clients:
            self._station.clients.remove(self)

    def data_received(self, data: bytes) -> None:
        self._station.packets += 1
        if (abort := self._station.instrument.abort_byte) and abort in data:
            before, _, data = data.rpartition(abort)
            self.data_received(before.replace(abort, b""))
            self.forget()
        for message in self._framer.feed(data):
            self._inbox.append(message)
            self._queued_bytes += len(message or b"") + _QUEUE_ENTRY_BYTES
        self._limit_backlog()
        self._station.advance()

    def advance(self) -> bool:
        """Whether a message was finished."""
        finished = False
        while self._running or self._inbox:
            self._running = self._running or self._serve(self._inbox.popleft())
            for _ in self._running:
                return finished
            self._running, finished = None, True
        return finished

    def _serve(self, message: bytes | None) -> Generator[None, None, None]:
        station, text = self._station, message or b""
        self._queued_bytes -= len(text) + _QUEUE_ENTRY_BYTES
        if message is not None and not message.strip():
            return
        station.messages.append(text[:1000])
        fault = station.faults.meet(text, replied=False)
        if fault and fault.kind == "reboot":
            station.reboot()
        elif fault and fault.kind == "drop":
            if station.faults.rng.random() < 0.5:  # the client cannot know whether its command was run
                yield from station.instrument.execute(message)
            self.hang_up()
        elif reply := (yield from station.instrument.execute(message, failing=fault is not None)):
            fault = None if fault else station.faults.meet(text, replied=True)
            self.send(station.faults.spoil(reply, fault) if fault else [ReplyPiece(0.0, reply)])

    def send(self, pieces: list[ReplyPiece]) -> None:
        self._outbox.extend(pieces)
        self._queued_bytes += sum(len(piece.data) for piece in pieces)
        if self._pause is None:
            self._flush()
        self._limit_backlog()

    def _flush(self) -> None:
        self._pause = None
        while self._outbox and not self._transport.is_closing():
            pause_s, data = self._outbox.popleft()
            if pause_s:
                self._outbox.appendleft(ReplyPiece(0.0, data))
                self._pause = asyncio.get_running_loop().call_later(pause_s, self._flush)
                return
            self._queued_bytes -= len(data)
            self._transport.write(data)

    def _limit_backlog(self) -> None:
        if self._queued_bytes + self._transport.get_write_buffer_size() > MAX_BACKLOG_BYTES:
            self.hang_up()

    def forget(self) -> None:
        """Drop all input and output that is under way."""
        if self._pause:
            self._pause.cancel()
        self._inbox.clear()
        self._outbox.clear()
        self._framer, self._queued_bytes = self._station.instrument.framer(), 0
        self._running = self._pause = None

    def hang_up(self) -> None:
        """A terminal cannot be hung up, so it only loses what was under way."""
        self.forget()
        if self._terminal is None:
            self._transport.abort()


class Server:
    """The thread, and the ports that it listens on."""

    def __init__(self, stations: list[Station]) -> None:
        self._stations = stations
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closers: list[Callable[[], None]] = []

    def start(self) -> None:
        if self._loop:
            raise DeviceError("this virtual lab is already open")
        self._loop = asyncio.SelectorEventLoop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="hwnoise virtual lab", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        if self._loop is None:
            return
        self._run(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._loop = None

    def call(self, function: Callable[[], T]) -> T:
        """Run `function` between messages, after those that have already arrived."""

        async def after_input() -> T:
            await self._drain()
            return function()

        return self._run(after_input()) if self._loop else function()

    def listen(self, station: Station) -> int:
        """Open a free port on loopback."""

        async def open_port() -> int:
            listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)  # asyncio sets NODELAY
            listener.bind((HOST, 0))
            server = await asyncio.get_running_loop().create_server(lambda: Client(station), sock=listener)
            self._closers.append(server.close)
            return int(listener.getsockname()[1])

        return self._run(open_port())

    def open_terminal(self, station: Station) -> str:
        if sys.platform == "win32":
            raise DeviceError("Windows has no pseudo-terminals: use the socket:// address")
        import tty

        async def open_pair() -> str:
            loop = asyncio.get_running_loop()
            ours, theirs = os.openpty()
            tty.setraw(theirs)
            writer, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(os.dup(ours), "wb", 0))
            reader, _ = await loop.connect_read_pipe(lambda: Client(station, writer), os.fdopen(ours, "rb", 0))
            # The far end stays open here, so that the terminal outlives each client.
            self._closers += [writer.abort, reader.close, lambda: os.close(theirs)]
            return os.ttyname(theirs)

        return self._run(open_pair())

    def _run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        if self._loop is None:
            coroutine.close()
            raise DeviceError("the virtual lab is not open: use it in a with block")
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _drain(self) -> None:
        quiet, seen = 0, -1
        for _ in range(_MAX_TURNS):
            await asyncio.sleep(0)
            packets = sum(station.packets for station in self._stations)
            quiet, seen = quiet + 1 if packets == seen else 0, packets
            if quiet == _QUIET_TURNS:
                return

    async def _close(self) -> None:
        await self._drain()
        while self._closers:
            self._closers.pop(0)()
        await self._drain()
        for station in self._stations:
            for client in station.clients.copy():
                client.hang_up()
        await self._drain()
