"""The back of a virtual instrument: what a test can see and do that a client cannot."""

from collections.abc import Callable, Sequence
from typing import Any

from hwnoise.core.arrays import Seed, generator, whole_number
from hwnoise.core.errors import InputError
from hwnoise.emulator.virtual.faults import FAULTS, Fault, Kind, Scripted
from hwnoise.emulator.virtual.optics import Terminal
from hwnoise.emulator.virtual.server import Server, Station
from hwnoise.emulator.virtual.spec import Channel


class Twin:
    """Each method first lets the instrument handle what has reached it. All work after the lab has closed, too."""

    def __init__(self, station: Station, server: Server) -> None:
        self._station, self._instrument, self._server = station, station.instrument, server

    def level(self, channel: Channel | None = None) -> float:
        """The true output in the instrument's unit: 0 when off, the mean of a waveform. None: the first channel."""
        return self._server.call(lambda: self._output(channel).level)

    def extremes(self, channel: Channel | None = None) -> tuple[float, float]:
        """The lowest and the highest level of what it puts out now."""
        output = self._server.call(lambda: self._output(channel))
        return round(output.level - output.swing, 14), round(output.level + output.swing, 14)

    def is_on(self, channel: Channel | None = None) -> bool:
        """An output without a switch is always on."""
        return self._server.call(lambda: self._output(channel).on)

    def history(self, channel: Channel | None = None) -> list[float]:
        """Each new true level since the start or the last `preset`. A waveform adds its lowest and its highest."""
        return self._server.call(lambda: list(self._output(channel).history))

    @property
    def messages(self) -> list[str]:
        """The latest messages of all clients, without terminators."""
        return self._server.call(lambda: [message.decode("latin-1") for message in self._station.messages])

    def preset(self, *commands: str) -> None:
        """Leave the instrument as a previous user did, by its own commands. Empties `history` and `messages`."""

        def run() -> None:
            for command in commands:
                try:
                    next(self._instrument.execute(command.encode()))
                    complaint: str | None = "it waits for a trigger"
                except StopIteration as finished:
                    complaint = self._instrument.complaint(finished.value)
                if complaint:
                    raise InputError(f"the virtual {self._instrument.model} refused {command!r}: {complaint}")
            self._station.messages.clear()
            for output in self._instrument.outputs.values():
                output.history.clear()

        self._act(run)

    def set_conditions(self, **conditions: Any) -> None:
        """Change fields of `Conditions`."""

        def change() -> None:
            self._instrument.conditions = self._instrument.conditions.replace(**conditions)
            self._instrument.update_outputs()

        self._act(change)

    def trigger(self) -> None:
        """Send one pulse to the trigger input."""
        self._act(self._instrument.trigger)

    def reboot(self) -> None:
        """Cut the power for a moment: settings and network connections are lost."""
        self._act(self._station.reboot)

    def inject(self, kind: Kind, *, match: str = "", after: int = 0, delay_s: float = 0.5) -> None:
        """One fault, for a message that contains `match` in any case, once `after` such messages have passed.

        A fault that spoils a reply counts only messages that have one.
        """
        entry = Scripted(_fault(kind, delay_s), match.upper().encode(), whole_number(after, "after", 0))
        self._server.call(lambda: self._station.faults.script.append(entry))

    def inject_random(
        self, rate: float, *, rng: Seed = None, kinds: Sequence[Kind] = FAULTS, delay_s: float = 0.5
    ) -> None:
        """From now on a query meets a fault with about this probability. A command has no reply to spoil."""
        if not 0 <= rate <= 1 or not kinds:
            raise InputError(f"rate must lie in 0..1 and kinds cannot be empty, but they are {rate} and {kinds}")
        faults, random = self._station.faults, [_fault(kind, delay_s) for kind in kinds]
        stream = faults.rng if rng is None else generator(rng)

        def start() -> None:
            faults.rate, faults.random, faults.rng = rate, random, stream

        self._server.call(start)

    def clear_faults(self) -> None:
        """Call off all faults to come."""
        self.inject_random(0.0)
        self._server.call(self._station.faults.script.clear)

    @property
    def faults(self) -> list[tuple[Kind, str]]:
        """The faults so far, each with the message that it hit."""
        return self._server.call(lambda: [(kind, text.decode("latin-1")) for kind, text in self._station.faults.fired])

    def _act(self, action: Callable[[], None]) -> None:
        self._server.call(action)
        self._server.call(self._station.advance)

    def _output(self, channel: Channel | None) -> Terminal:
        outputs = self._instrument.outputs
        key = next(iter(outputs), None) if channel is None else channel
        if key is None or key not in outputs:
            raise InputError(f"the virtual {self._instrument.model} has no output {key!r}: it has {list(outputs)}")
        return outputs[key]


def _fault(kind: Kind, delay_s: float) -> Fault:
    if kind not in FAULTS:
        raise InputError(f"unknown fault {kind!r}: the kinds are {', '.join(FAULTS)}")
    if not 0 <= delay_s <= 3600:
        raise InputError(f"delay_s must lie in 0..3600, not {delay_s}")
    return Fault(kind, delay_s)
