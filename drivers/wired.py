"""The parts of a driver that every instrument on a link needs, and those that SCPI adds."""

import math
import re
import time
from abc import abstractmethod
from collections.abc import Callable, Container
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, JsonValue, PrivateAttr, StrictInt, model_validator

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.device import Instrument
from hwnoise.core.errors import DeviceError, InputError
from hwnoise.drivers.links import Dialect, Link, LinkError, Links, Port
from hwnoise.drivers.parts import ANY_CASE, Detector, Part, Source, mark_overloads

Terminator = Annotated[Literal["lf", "cr", "crlf"], ANY_CASE]
TERMINATORS = {"lf": "\n", "cr": "\r", "crlf": "\r\n"}
NUMBER = r"[-+]?(?:\d{1,30}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,3})?"
_NUMBER_LIST = re.compile(r"[-+\d.eE, ]+")
_QUEUE_LENGTH = 128
_UNDEFINED_HEADER = -113
_OVERLOAD, _NO_DATA = 9e37, 9.905e37


def _listed(channels: Any) -> Any:
    if not isinstance(channels, list | tuple | range):
        raise InputError(f"must be a list of the instrument's own channel numbers, like [1, 2], not {channels!r:.40}")
    return tuple(channels)


AS_LIST = BeforeValidator(_listed)
Channels = Annotated[tuple[StrictInt, ...], AS_LIST, Field(min_length=1)]


class Wired(Port, Part):
    """A driver whose instrument is at the end of a `Link`."""

    channels: Annotated[tuple[Any, ...], AS_LIST]
    known_channels: ClassVar[Container[int] | None] = None
    _link: Link | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _check_channels(self) -> Self:
        if len(set(self.channels)) < len(self.channels):
            raise InputError(f"channels names one channel twice: {list(self.channels)}")
        if (known := self.known_channels) is not None and any(channel not in known for channel in self.channels):
            has = f"{known[0]} to {known[-1]}" if isinstance(known, range) else known
            raise InputError(f"channels = {list(self.channels)}, but this instrument's are {has}")
        return self

    @property
    @abstractmethod
    def dialect(self) -> Dialect: ...

    @property
    def width(self) -> int:
        return len(self.channels)

    @property
    def label(self) -> str:
        return f"{self.driver} at {self.address}"

    @property
    def channel_names(self) -> list[str]:
        return [str(channel) for channel in self.channels]

    @property
    def link(self) -> Link:
        if self._link is None:
            raise DeviceError(f"{self.label} is not connected")
        return self._link

    @property
    def can_retry(self) -> bool:
        return self.link.identity is not None

    def connect(self, links: Links) -> None:
        self._link = None
        self._link = links.get(self, self.dialect)

    def shares_instrument(self, other: Part) -> bool:
        return isinstance(other, Wired) and other.endpoint == self.endpoint

    def shares_outputs(self, other: Part) -> bool:
        """Whether a channel number would mean the same output in both."""
        return isinstance(self, Source) and type(other) is type(self) and self.shares_instrument(other)

    def check_beside(self, others: list[Part]) -> None:
        for other in others:
            if self.shares_outputs(other) and (both := set(self.channel_names) & set(other.channel_names)):
                raise InputError(f"channel {min(both)} of {self.label} is in two sources")
            if isinstance(self, Detector) and type(other) is type(self) and self.shares_instrument(other):
                raise InputError(f"{self.label} is in two detectors: list all its channels in one")

    def describe(self) -> Instrument:
        return super().describe().replace(identity=self.link.identity)

    def numbers(self, reply: str, count: int) -> FloatArray:
        """Exactly `count` comma-separated numbers."""
        try:
            if _NUMBER_LIST.fullmatch(reply):
                values = np.array(reply.split(","), np.float64)
                if values.size == count and np.isfinite(values).all():
                    return values
        except ValueError:
            pass
        raise self.link.distrust(f"expected {count} numbers, but got {reply.count(',') + 1} fields: {reply!r:.60}")

    def number(self, query: str) -> float:
        return float(self.numbers(self.link.query(query), 1)[0])


class Scpi(Wired):
    """Adds the error queue, and settings that are read back and then watched."""

    harmless_errors: ClassVar[tuple[int, ...]] = ()
    _watched: dict[str, tuple[str, str]] = PrivateAttr(default_factory=dict)
    _watched_for_now: dict[str, tuple[str, str]] = PrivateAttr(default_factory=dict)
    """What holds only while a waveform plays. It goes before `_watched`, and is not recorded."""

    @property
    def model(self) -> str:
        """The second field of the identity, in capitals and without spaces or hyphens."""
        return re.sub(r"[ -]", "", f"{self.link.identity},".split(",")[1]).upper()

    @abstractmethod
    def configure(self) -> None: ...

    def prepare(self) -> None:
        self._watched, self._watched_for_now = {}, {}
        self.read_errors()  # those of whoever used it before
        self.configure()

    def check(self) -> None:
        self.raise_errors("measuring")
        for name, (query, before) in (self._watched | self._watched_for_now).items():
            if (now := self.ask(query)) != before:
                raise self.link.distrust(f"{name} changed from {before} to {now}: was it restarted, or set by hand?")

    def describe(self) -> Instrument:
        described = super().describe()
        read_back: JsonValue = {name: _value(reply) for name, (_, reply) in self._watched.items()}
        return described.replace(settings=described.settings | {"read_back": read_back})

    def ask(self, query: str) -> str:
        return self.link.query(query)

    def read_errors(self, query: str = "SYST:ERR?") -> list[str]:
        errors: list[str] = []
        for _ in range(_QUEUE_LENGTH):
            if not (entry := re.fullmatch(r"([-+]?\d{1,9})\s*(,.*)?", reply := self.link.query(query))):
                raise self.link.distrust(f"{reply!r:.60} is not an entry of the error queue")
            if int(entry[1]) == 0:
                return errors
            if int(entry[1]) not in self.harmless_errors:
                errors.append(reply)
        raise DeviceError(f"{self.label}: its error queue does not empty: {errors[-1:]}")

    def raise_errors(self, after: str) -> None:
        if errors := self.read_errors():
            raise DeviceError(f"{self.label} reports {'; '.join(errors[:3])} after {after}")

    def command(self, *commands: str) -> None:
        for command in commands:
            self.link.write(command)
        self.raise_errors(f"{'; '.join(commands):.200}")

    def fix(self, name: str, header: str, value: float | str, *, reads: float | str | None = None) -> None:
        """Apply a setting and watch it. If `reads` is given, it must read back so: a number, or a pattern."""
        self.command(_setting_command(header, value))
        self.watch(name, f"{header}?", reads=reads)

    def fix_if_known(self, name: str, header: str, value: float | str, *, reads: float | str | None = None) -> None:
        """The same for a setting that only some models or firmware have."""
        self.link.write(command := _setting_command(header, value))
        if not (errors := self.read_errors()):
            self.watch(name, f"{header}?", reads=reads)
        elif any(int(error.partition(",")[0]) != _UNDEFINED_HEADER for error in errors):
            raise DeviceError(f"{self.label} reports {errors[0]} after {command}")

    def watch(self, name: str, query: str, *, reads: float | str | None = None) -> None:
        """Record a setting. From now on `check` fails if it changes."""
        self._watched[name] = (query, self._read_back(name, query, reads))

    def fix_for_now(self, name: str, header: str, value: float | str) -> None:
        """Like `fix`, until the next `prepare`, and without recording it."""
        self.command(_setting_command(header, value))
        self._watched_for_now[name] = (f"{header}?", self._read_back(name, f"{header}?", value))

    def _read_back(self, name: str, query: str, reads: float | str | None) -> str:
        reply = self.ask(query)
        if isinstance(reads, str):
            agrees = bool(re.fullmatch(reads, reply.strip('"'), re.IGNORECASE))
        else:
            agrees = reads is None or math.isclose(self.numbers(reply, 1)[0], reads, rel_tol=2e-3)
        if not agrees:
            raise self.link.distrust(f"{name} reads back as {reply!r:.40}, not {reads}")
        return reply

    def watch_mains(self) -> None:
        """For integration times that are counted in its cycles."""
        self.watch("line_hz", "SYST:LFR?", reads=r"\+?([56]0(\.0*)?|[56]\.0*E\+0*1)")

    def watched_number(self, name: str) -> float:
        return float(self.numbers(self._watched[name][1], 1)[0])

    def flag(self, query: str) -> bool:
        if (reply := self.ask(query).upper()) not in ("0", "1", "+0", "+1", "OFF", "ON"):
            raise self.link.distrust(f"{query} gave {reply!r:.40}, neither on nor off")
        return reply in ("1", "+1", "ON")

    def poll(self, what: str, done: Callable[[], bool], busy_s: float) -> None:
        deadline, pause_s = time.monotonic() + busy_s + self.timeout_s, 5e-4
        while not done():
            if time.monotonic() > deadline:
                raise LinkError(f"{self.label}: {what} did not end within {busy_s + self.timeout_s:.3g} s")
            time.sleep(pause_s := min(1.5 * pause_s, 0.05))

    def marked(self, values: FloatArray) -> FloatArray:
        """Readings with SCPI's overload, 9.9E37, as ±inf. Its mark for no data, 9.91E37, is an error."""
        if np.any(np.abs(values) > _NO_DATA):
            raise self.link.distrust("a reading is marked as not measured")
        return mark_overloads(values, -_OVERLOAD, _OVERLOAD)


class ScpiOutputs(Scpi, Source):
    """A SCPI source whose channels are each set by one command."""

    @abstractmethod
    def level_command(self, channel: Any, level: float) -> str: ...

    def write_levels(self, levels: FloatArray, changed: IntArray) -> None:
        self.command(*(self.level_command(self.channels[index], float(levels[index])) for index in changed))

    def write_blind(self, levels: FloatArray) -> None:
        self.link.send_blind(list(map(self.level_command, self.channels, levels.tolist())))

    def stop_other_use(self, index: int, use: str) -> None:
        """Switch off an output that was found on in another mode, since changing its mode could give any level."""
        low, high = self.bounds()
        if self.max_step is not None or not low[index] <= 0 <= high[index]:
            harm = "give 0, which is outside its limits" if self.max_step is None else "be a jump, despite max_step"
            raise DeviceError(
                f"channel {self.channels[index]} of {self.label} is on and {use}. "
                f"Switching it off would {harm}: set it up by hand"
            )
        self.switch(index, False)


def scpi_number(value: float) -> str:
    return f"{value:.12g}"


def _setting_command(header: str, value: float | str) -> str:
    return f"{header} {value if isinstance(value, str) else scpi_number(value)}"


def _value(reply: str) -> JsonValue:
    return float(reply) if re.fullmatch(NUMBER, reply) and math.isfinite(float(reply)) else reply.strip('"')
