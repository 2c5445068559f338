"""Cuts incoming bytes into lines and blocks, against one deadline."""

import re
import time

import numpy as np
from numpy.typing import NDArray

from hwnoise.drivers.links.transports import LinkError, SilenceError, Transport

_LINE_BYTES = 1 << 16
_LINE_END = re.compile(rb"[\r\n]")
_PADDING = b"\r\n\0 "


def as_text(line: bytes) -> str:
    if not (line.isascii() and line.replace(b"\t", b" ").decode().isprintable()):
        raise LinkError(f"the reply is garbled: {line!r:.60}")
    return line.decode()


class Inbox:
    def __init__(self, transport: Transport, timeout_s: float) -> None:
        self._transport, self.timeout_s = transport, timeout_s
        self._held = bytearray()
        self._scratch = memoryview(bytearray(_LINE_BYTES))
        self.expect(0, 0)

    def expect(self, busy_s: float, reply_bytes: int, *, timeout_s: float | None = None) -> None:
        """Start the clock for a reply."""
        self._patience_s = min(timeout_s or self.timeout_s, self.timeout_s) + busy_s
        self._deadline = time.monotonic() + self._patience_s + 2 * reply_bytes / self._transport.bytes_per_s
        self._longest_line = _LINE_BYTES + 2 * reply_bytes

    def forget(self) -> None:
        self._held.clear()

    def drain(self, quiet_s: float) -> None:
        """Discard input until there has been none for `quiet_s`."""
        self.forget()
        deadline = time.monotonic() + self.timeout_s + quiet_s
        while self._transport.receive_into(self._scratch, quiet_s):
            if time.monotonic() > deadline:
                raise LinkError("it keeps sending without being asked")

    def has_text(self, wait_s: float) -> bool:
        """Whether anything but the end of the last reply is here, or arrives within `wait_s`."""
        self._drop_padding()
        if not self._held:
            self._held += self._scratch[: self._transport.receive_into(self._scratch, wait_s)]
            self._drop_padding()
        return bool(self._held)

    def raw_line(self) -> bytes:
        """The next line that is not empty. One without its terminator is never returned."""
        self._await_text()
        searched = 0
        while not (end := _LINE_END.search(self._held, searched)):
            if (searched := len(self._held)) > self._longest_line:
                raise LinkError(f"the reply has no end within {searched} bytes")
            self._fill()
        line = bytes(self._held[: end.start()]).rstrip()
        del self._held[: end.end()]
        return line

    def block(self, most_bytes: int, trailer: bytes) -> NDArray[np.uint8]:
        self._await_text()
        header = self._exactly(2).tobytes()
        if header == b"#0":
            raise LinkError("the block has no stated length (#0), so its end cannot be told from its data")
        if not re.fullmatch(rb"#[1-9]", header) or not (digits := self._exactly(int(header[1:])).tobytes()).isdigit():
            raise LinkError(f"the reply is not a block: it starts with {header + self._held[:20]!r}")
        if (length := int(digits)) > most_bytes:
            raise LinkError(f"the block claims {length} bytes, where at most {most_bytes} were asked for")
        payload = self._exactly(length)
        if (end := self._exactly(len(trailer)).tobytes()) != trailer:
            raise LinkError(f"the block ends in {end!r}, not {trailer!r}")
        return payload

    def skip_past(self, marker: bytes) -> None:
        while (start := self._held.find(marker)) < 0:
            del self._held[: -len(marker)]
            self._fill()
        del self._held[:start]
        self.raw_line()

    def _drop_padding(self) -> None:
        while self._held and self._held[0] in _PADDING:
            del self._held[0]

    def _await_text(self) -> None:
        self._drop_padding()
        while not self._held:
            self._fill()
            self._drop_padding()

    def _exactly(self, count: int) -> NDArray[np.uint8]:
        data = np.empty(count, np.uint8)
        view, have = data.data, min(count, len(self._held))
        view[:have] = self._held[:have]
        del self._held[:have]
        while have < count:
            have += self._receive(view[have:])
        return data

    def _fill(self) -> None:
        self._held += self._scratch[: self._receive(self._scratch)]

    def _receive(self, buffer: memoryview) -> int:
        wait_s = min(self._patience_s, self._deadline - time.monotonic())
        if wait_s <= 0 or not (count := self._transport.receive_into(buffer, wait_s)):
            got = f"an incomplete reply, {bytes(self._held[:40])!r}," if self._held else "no complete reply"
            raise SilenceError(f"{got} within {self._patience_s:.3g} s")
        return count
