"""Faults on demand: which message meets one, and what it does to the reply."""

from collections import deque
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np

Kind = Literal["late", "partial", "stalled", "garbled", "missing", "drop", "error", "reboot"]
FAULTS: tuple[Kind, ...] = get_args(Kind)
REPLY_FAULTS = FAULTS[:5]
MAX_LOGGED = 100_000


class Fault(NamedTuple):
    kind: Kind
    delay_s: float


class ReplyPiece(NamedTuple):
    """Bytes to send after a pause."""

    pause_s: float
    data: bytes


@dataclass
class Scripted:
    fault: Fault
    match: bytes
    after: int


class Faults:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.script: list[Scripted] = []
        self.rate = 0.0
        self.random: list[Fault] = []
        self.fired: deque[tuple[Kind, bytes]] = deque(maxlen=MAX_LOGGED)

    def meet(self, message: bytes, *, replied: bool) -> Fault | None:
        """Asked twice of a message: before it is run, and again if it gave a reply and has met no fault yet."""
        fault = self._scripted(message, replied) or self._drawn(replied)
        if fault:
            self.fired.append((fault.kind, message[:200]))
        return fault

    def _scripted(self, message: bytes, replied: bool) -> Fault | None:
        due = None
        for entry in self.script:
            if (entry.fault.kind in REPLY_FAULTS) == replied and entry.match in message.upper():
                entry.after -= 1
                due = due or (entry if entry.after < 0 else None)
        if due is None:
            return None
        self.script.remove(due)
        return due.fault

    def _drawn(self, replied: bool) -> Fault | None:
        if not self.rate or self.rng.random() >= self.rate:
            return None
        fault = self.random[self.rng.integers(len(self.random))]
        return fault if (fault.kind in REPLY_FAULTS) == replied else None

    def spoil(self, reply: bytes, fault: Fault) -> list[ReplyPiece]:
        if fault.kind == "late":
            return [ReplyPiece(fault.delay_s, reply)]
        if fault.kind == "missing":
            return []
        text_bytes = max(len(reply.rstrip(b"\r\n")), 1)
        if fault.kind == "garbled":
            # Only damage that can be noticed: these protocols have no checksum for a block's payload, or for a digit
            # that turns into another.
            at = self.rng.integers(2 + int(reply[1:2]) if reply[:1] == b"#" else text_bytes)
            return [ReplyPiece(0.0, reply[:at] + bytes([self.rng.integers(0xA1, 0x100)]) + reply[at + 1 :])]
        cut = self.rng.integers(1, max(text_bytes, 2))
        return [ReplyPiece(0.0, reply[:cut])] + [ReplyPiece(fault.delay_s, reply[cut:])] * (fault.kind == "stalled")
