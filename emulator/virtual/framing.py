"""Cuts a stream of bytes into messages."""

import re

MAX_MESSAGE_BYTES = 8 << 20


def block_bounds(data: bytes | bytearray, start: int) -> tuple[int, int] | None:
    """Where the payload of the definite-length block at `start` begins and ends. None: its header is not valid."""
    digits = data[start + 1] - ord("0")
    length = data[start + 2 : start + 2 + digits]
    if len(length) < digits or not length.isdigit():
        return None
    return start + 2 + digits, start + 2 + digits + int(length)


class Framer:
    """A terminator inside a definite-length block is data. A message over the limit is dropped as it comes."""

    def __init__(self, terminator: bytes, *, blocks: bool = True, limit: int = MAX_MESSAGE_BYTES) -> None:
        """`terminator` is a regular expression."""
        self._end = re.compile(terminator)
        skipped = rb"""|"[^"\r\n]*"|'[^'\r\n]*'|(?P<block>\#[1-9])""" if blocks else b""
        self._token = re.compile(rb"(?P<end>" + terminator + rb")" + skipped)
        self._limit = limit
        self._buffer = bytearray()
        self._scanned = 0
        self._overrun = False

    def feed(self, data: bytes) -> list[bytes | None]:
        """The messages that `data` completes, with None for each that was too long."""
        self._buffer += data
        messages: list[bytes | None] = []
        # One byte of overlap, for a terminator of two bytes that came in two parts.
        if self._end.search(self._buffer, max(len(self._buffer) - len(data) - 1, 0)):
            while token := (self._end if self._overrun else self._token).search(self._buffer, self._scanned):
                self._scanned = token.end()
                if token.lastgroup == "block" and (bounds := block_bounds(self._buffer, token.start())):
                    self._overrun = bounds[1] > self._limit
                    self._scanned = bounds[0] if self._overrun else bounds[1]
                elif self._overrun or token.lastgroup == "end":
                    too_long = self._overrun or token.start() > self._limit
                    messages.append(None if too_long else bytes(self._buffer[: token.start()]))
                    del self._buffer[: self._scanned]
                    self._scanned, self._overrun = 0, False
        if len(self._buffer) > self._limit + 1:
            del self._buffer[:-1]
            self._scanned, self._overrun = 0, True
        return messages
