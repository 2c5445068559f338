"""Sources and detectors that a bench file describes alone: any SCPI instrument, and any line-based serial device."""

import re
import string
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictInt, model_validator

from hwnoise.core.arrays import BoolArray, FloatArray
from hwnoise.core.errors import InputError, LimitError
from hwnoise.core.settings import Positive
from hwnoise.drivers.links import Dialect
from hwnoise.drivers.parts import Burst, Detector, Span, Text, Wait, mark_overloads
from hwnoise.drivers.wired import AS_LIST, NUMBER, TERMINATORS, Scpi, ScpiOutputs, Terminator

_TEMPLATES = ("set", "read", "on", "read_on", "off")


def _template(*fields: str) -> AfterValidator:
    def check(template: str) -> str:
        if not template.isascii():
            raise InputError(f"{template!r} must be a command in ASCII")
        try:
            unknown = [name for _, name, _, _ in string.Formatter().parse(template) if name not in (None, *fields)]
        except ValueError as error:
            raise InputError(f"{template!r} is not a template: {error}") from None
        if unknown:
            raise InputError(f"{template!r} holds {{{unknown[0]}}}, but only these are filled in: {fields}")
        return template

    return AfterValidator(check)


def _channel_name(name: int | str) -> int | str:
    if not re.fullmatch(r"[\w.@()+-]+", str(name), re.ASCII):
        raise InputError(f"{name!r} is not a channel's name: it holds a terminator, a separator or a space")
    return name


_Query = Annotated[str, _template()]
_Command = Annotated[str, Field(min_length=1), _template("channel")]
_Commands = Annotated[tuple[_Command, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
_Names = Annotated[tuple[Annotated[StrictInt | str, AfterValidator(_channel_name)], ...], AS_LIST, Field(min_length=1)]


class _Generic(Scpi):
    """An empty `identity_query` or `error_query` means that the instrument has none."""

    driver: ClassVar[str] = "scpi"

    channels: _Names = (1,)
    units: Text | None = None
    terminator: Terminator = "lf"
    identity_query: _Query = "*IDN?"
    identity: Text | None = None
    """Text that the answer to `identity_query` must hold."""
    error_query: _Query = "SYST:ERR?"
    ack: Text | None = None
    """The line with which it answers each command that is not a query."""
    setup: _Commands = ()
    """Sent on opening: for each channel if it holds {channel}, else once."""
    settings: _Commands = ()
    """Queries whose answers are recorded, and must not change."""
    reply_prefix: Text = ""
    reply_suffix: Text = ""
    boot_s: Wait | None = None
    """The wait after opening. None: 2 s on a serial port with no `identity_query`, as an Arduino then restarts."""

    @property
    def dialect(self) -> Dialect:
        may_restart = self.is_serial and not self.identity_query and not self.address.startswith("socket:")
        return Dialect(
            boot_s=2.0 * may_restart if self.boot_s is None else self.boot_s,
            terminator=TERMINATORS[self.terminator],
            identity_query=self.identity_query or None,
            identity=re.escape(self.identity) if self.identity else ".",
        )

    @property
    def unit(self) -> str | None:
        return self.units

    @model_validator(mode="after")
    def _check_templates(self) -> Self:
        if self.identity and not self.identity_query:
            raise InputError("identity needs identity_query")
        for name, value in self:
            for template in value if name in ("setup", "settings") else [value] if name in _TEMPLATES else []:
                try:
                    self.filled(template or "", level=0.0)
                except (ValueError, KeyError, IndexError) as error:
                    raise InputError(f"{name}: {template!r} cannot be filled in: {error}") from None
        return self

    def filled(self, template: str, **fields: float) -> list[str]:
        channels = self.channels if "{channel" in template else self.channels[:1]
        return [template.format(channel=channel, **fields) for channel in channels]

    def configure(self) -> None:
        for template in self.setup:
            self.command(*self.filled(template))
        for template in self.settings:
            for query in self.filled(template):
                self.watch(query, query)

    def read_errors(self, query: str = "") -> list[str]:
        return super().read_errors(self.error_query) if self.error_query else []

    def command(self, *commands: str) -> None:
        for command in commands if self.ack else ():
            if (reply := self.ask(command)) != self.ack:
                raise self.link.distrust(f"{command!r} was answered with {reply!r:.60}, not {self.ack!r}")
        if self.ack:
            self.raise_errors(f"{'; '.join(commands):.200}")
        else:
            super().command(*commands)

    def read_channels(self, template: str, busy_s: float = 0.0) -> FloatArray:
        """One number from each channel's own query, or all of them from one."""
        queries = self.filled(template)
        return np.concatenate([self._values(query, self.width // len(queries), busy_s) for query in queries])

    def _values(self, query: str, count: int, busy_s: float) -> FloatArray:
        reply = self.link.query(query, busy_s=busy_s, reply_bytes=24 * count)
        if not (reply.startswith(self.reply_prefix) and reply.endswith(self.reply_suffix)):
            raise self.link.distrust(f"{reply!r:.60} lacks its reply_prefix or reply_suffix")
        body = reply.removeprefix(self.reply_prefix).removesuffix(self.reply_suffix).strip()
        return self.numbers(re.sub(r"\s*[,;]\s*|\s+", ",", body), count)


class ScpiSource(_Generic, ScpiOutputs):
    set: Annotated[str, _template("channel", "level")]
    read: _Command | None = None
    on: _Command | None = None
    read_on: _Command | None = None
    off: _Command | None = None
    off_gives: float | None = None
    """The level of an output that is off."""
    tolerance: Positive | None = None

    @model_validator(mode="after")
    def _check_commands(self) -> Self:
        if "{level" not in self.set:
            raise InputError("set must hold {level}")
        for name in ("set", "on", "read_on", "off"):
            if self.width > 1 and "{channel" not in (getattr(self, name) or "{channel}"):
                raise InputError(f"{name} must hold {{channel}}, since there are several channels")
        for name, needed in (
            ("on", "read_on"),
            ("read_on", "on"),
            ("off", "on"),
            ("off", "off_gives"),
            ("off_gives", "off"),
        ):
            if getattr(self, name) is not None and getattr(self, needed) is None:
                raise InputError(f"{name} needs {needed}")
        if not (self.read or self.ack or self.error_query):
            raise InputError("read, ack or error_query is needed: without an answer, a safe level cannot be confirmed")
        low, high = self.bounds()
        for spec in (spec for _, name, spec, _ in string.Formatter().parse(self.set) if name == "level" and spec):
            sent_low, sent_high = (np.array([_as_sent(level, spec) for level in ends]) for ends in (low, high))
            if np.any(sent_low < low) or np.any(sent_high > high):
                raise LimitError(f"set rounds levels with {spec!r}, which would take them past the limits")
        return self

    @property
    def reads_back(self) -> bool:
        return self.read is not None

    @property
    def off_level(self) -> float | None:
        return self.off_gives

    @property
    def level_tolerance(self) -> float:
        return self.tolerance or super().level_tolerance

    def level_command(self, channel: int | str, level: float) -> str:
        return self.set.format(channel=channel, level=level)

    def read_levels(self) -> FloatArray:
        assert self.read is not None
        return self.read_channels(self.read)

    def read_enabled(self) -> BoolArray:
        return (
            np.array([self.flag(query) for query in self.filled(self.read_on)])
            if self.read_on
            else super().read_enabled()
        )

    def switch(self, index: int, on: bool) -> None:
        template = self.on if on else self.off
        assert template is not None
        self.command(template.format(channel=self.channels[index]))


class ScpiDetector(_Generic, Detector):
    read: _Command
    simultaneous: StrictBool = False
    """Whether the channels in one answer to `read` were measured at the same instant."""
    range: Span | None = None
    """Readings at or beyond its ends are overloads."""
    reading_s: Wait = 0.0
    """How long the instrument takes for one answer."""

    @model_validator(mode="after")
    def _check_simultaneous(self) -> Self:
        if self.simultaneous and len(self.filled(self.read)) > 1:
            raise InputError("simultaneous cannot be true when read asks for each channel in turn")
        return self

    @property
    def reads_at_once(self) -> bool:
        return self.simultaneous or self.width == 1

    def burst(self, most: int) -> Burst:
        burst = Burst.one_by_one(lambda: self.marked(self.read_channels(self.read, 2 * self.reading_s)), most)
        return burst._replace(readings=mark_overloads(burst.readings, *self.range)) if self.range else burst

    def duration_s(self, repeats: int) -> float:
        return repeats * len(self.filled(self.read)) * (self.reading_s + (0.02 if self.is_serial else 0.002))


class SerialSource(ScpiSource):
    driver: ClassVar[str] = "serial"

    identity_query: _Query = ""
    error_query: _Query = ""


class SerialDetector(ScpiDetector):
    driver: ClassVar[str] = "serial"

    identity_query: _Query = ""
    error_query: _Query = ""


def _as_sent(level: float, spec: str) -> float:
    if not re.fullmatch(rf"\s*{NUMBER}\s*", text := format(level, spec)):
        raise InputError(f"set writes the level {level} as {text!r}, which is not a number")
    return float(text)
