"""How an instrument's class declares its commands, and how a header finds one."""

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

from hwnoise.emulator.virtual.scpi.errors import ScpiError
from hwnoise.emulator.virtual.scpi.syntax import Parameter, header_pattern
from hwnoise.emulator.virtual.scpi.values import Kind

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])


class Call(NamedTuple):
    header: str
    suffix: int
    parameters: list[Parameter]

    def value(self, kind: Kind[T], index: int = 0) -> T:
        """A parameter, or the kind's default if an optional one was left out."""
        return kind.parse(self.parameters[index]) if index < len(self.parameters) else kind.default

    def asked(self, kind: Kind[T], present: T) -> T:
        """What a query asks for: the present value, or MIN, MAX or DEF."""
        if not self.parameters:
            return present
        if (value := kind.named(self.parameters[0])) is None:
            raise ScpiError(-108)
        return value


class Wait(NamedTuple):
    """A reply that cannot be given until something happens."""

    ready: Callable[[], bool]
    then: Callable[[], "str | bytes | None"]


Reply: TypeAlias = str | bytes | Wait | None


@dataclass(frozen=True)
class Setting:
    """A stored value, with the command that sets it and the query that reads it."""

    notation: str
    kind: Kind[Any]
    per_suffix: bool

    def initial(self) -> Any:
        return defaultdict(lambda: self.kind.default) if self.per_suffix else self.kind.default


def setting(notation: str, kind: Kind[T]) -> T:
    """Declares an attribute. `ScpiInstrument.reset` gives each instance its own value."""
    return Setting(notation, kind, per_suffix=False)  # type: ignore[return-value]


def per_channel(notation: str, kind: Kind[T]) -> dict[int, T]:
    """Like `setting`, with one value for each numeric suffix."""
    return Setting(notation, kind, per_suffix=True)  # type: ignore[return-value]


def command(*notations: str, least: int = 0, most: int | None = None) -> Callable[[Method], Method]:
    """Marks a method that takes a `Call` with `least` to `most` parameters. It goes before a setting's own command."""

    def mark(method: Method) -> Method:
        method.headers = notations, least, least if most is None else most  # type: ignore[attr-defined]
        return method

    return mark


class Entry(NamedTuple):
    name: str
    """Of the method or the setting."""
    least: int
    most: int
    setting: Setting | None = None


class CommandSet:
    """All that a class and its bases declare. A subclass's declaration goes first."""

    def __init__(self, owner: type) -> None:
        self.settings: dict[str, Setting] = {}
        entries: list[tuple[str, Entry]] = []
        for base in owner.__mro__:
            members = vars(base)
            for name, member in members.items():
                notations, least, most = getattr(member, "headers", ((), 0, 0))
                entries += [(notation, Entry(name, least, most)) for notation in notations]
            declared = {name: member for name, member in members.items() if isinstance(member, Setting)}
            declared |= {key: Setting(key, kind, True) for key, kind in members.get("stored_only", {}).items()}
            for name, member in declared.items():
                if self.settings.setdefault(name, member) is member:
                    entries.append((member.notation, Entry(name, 1, 1, member)))
                    entries.append((member.notation + "?", Entry(name, 0, 1, member)))
        self._entries = [(header_pattern(notation), entry) for notation, entry in entries]
        self.find = functools.lru_cache(maxsize=1024)(self._find)

    def _find(self, header: str) -> tuple[Entry, int]:
        """The command and its numeric suffix, which is 1 if left out."""
        for pattern, entry in self._entries:
            if match := pattern.fullmatch(header):
                return entry, max((int(digits) for digits in match.groups() if digits), default=1)
        raise ScpiError(-113)


@functools.cache
def _command_set(owner: type) -> CommandSet:
    return CommandSet(owner)


def commands_of(instrument: object) -> CommandSet:
    owner: type = type(instrument)
    return _command_set(owner)
