"""What every virtual instrument has, whatever its language. It does no I/O."""

import time
from collections.abc import Generator
from typing import ClassVar, TypeAlias

from hwnoise.emulator.virtual.framing import Framer
from hwnoise.emulator.virtual.optics import Light, Terminal
from hwnoise.emulator.virtual.spec import Channel, Fixtures

Execution: TypeAlias = Generator[None, None, bytes]
"""Yields while the instrument waits for something, then returns the reply, which may be empty."""


class Countdown:
    """An operation that takes time. It is over once that time has passed, or a client has waited for it."""

    def __init__(self, duration_s: float = 0.0) -> None:
        self._end = time.perf_counter() + duration_s

    @property
    def over(self) -> bool:
        return time.perf_counter() >= self._end

    def skip(self) -> None:
        self._end = 0.0

    def poll(self) -> bool:
        """Whether it is over. The next poll finds it so."""
        over = self.over
        self.skip()
        return over


class VirtualInstrument:
    models: ClassVar[tuple[str, ...]]
    input_channels: tuple[Channel, ...] = ()
    output_channels: tuple[Channel, ...] = ()
    abort_byte: bytes | None = None
    """Drops the command in progress and all that waits behind it."""

    def __init__(self, model: str, serial_number: str, address: str, light: Light) -> None:
        self.model, self.serial_number, self.light = model, serial_number, light
        self.serial = self.is_serial(address)
        self.conditions = Fixtures()
        self.outputs = {channel: Terminal() for channel in self.output_channels}
        self.power_on()

    def is_serial(self, address: str) -> bool:
        """Whether the instrument that a bench file knows by this address is on a serial line."""
        return False

    def fit(self, channels: list[Channel]) -> None:
        """Take on the modules that these channels need."""

    def framer(self) -> Framer:
        raise NotImplementedError

    def power_on(self) -> bytes:
        """Lose all state. Returns what the instrument then sends unasked."""
        raise NotImplementedError

    def execute(self, message: bytes | None, failing: bool = False) -> Execution:
        """Run one message, or report one that was too long. If `failing`, its first command ends in an error."""
        raise NotImplementedError

    def complaint(self, reply: bytes) -> str | None:
        """The error, if any, of the message that gave this reply. It is then forgotten."""
        raise NotImplementedError

    def connected(self) -> None:
        """A new client has come."""

    def update_outputs(self) -> None:
        """Make the outputs follow the settings."""

    def trigger(self) -> None:
        """A pulse on the trigger input."""
