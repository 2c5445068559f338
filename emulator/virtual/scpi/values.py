"""The kinds of parameter, and the forms of reply data."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from hwnoise.core.arrays import FloatArray
from hwnoise.emulator.virtual.scpi.errors import ScpiError
from hwnoise.emulator.virtual.scpi.syntax import Parameter, short_form

OVERLOAD = 9.9e37
NO_DATA = 9.91e37
T = TypeVar("T")

_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:\s*E\s*([+-]?\d{1,5}))?\s*([A-Z/]*)")
_OTHER_BASE = re.compile(r"#(H[0-9A-F]{1,16}|Q[0-7]{1,22}|B[01]{1,64})")
_POWERS = {"": 0, "G": 9, "MA": 6, "K": 3, "M": -3, "U": -6, "N": -9, "P": -12}


class Style(NamedTuple):
    """How an instrument prints numbers."""

    real: str = "%+.8E"
    whole: str = "%+d"


def word(parameter: Parameter) -> str:
    if isinstance(parameter, bytes):
        raise ScpiError(-104)
    return parameter.upper()


def is_word(parameter: Parameter, *keywords: str) -> bool:
    return any(word(parameter) in (keyword.upper(), short_form(keyword)) for keyword in keywords)


def number(parameter: Parameter, unit: str = "") -> float:
    """A decimal number with an optional multiplier and unit, or a whole number in base 2, 8 or 16."""
    text = word(parameter)
    if _OTHER_BASE.fullmatch(text):
        return float(int(text[2:], {"H": 16, "Q": 8, "B": 2}[text[1]]))
    if not (parts := _NUMBER.fullmatch(text)):
        raise ScpiError(-104)
    power = 6 if parts[3] == "M" + unit and unit in ("HZ", "OHM") else _POWERS.get(parts[3].removesuffix(unit))
    if power is None:
        raise ScpiError(-131)
    value = float(f"{parts[1]}e{int(parts[2] or 0) + power}")
    if not math.isfinite(value):
        raise ScpiError(-222)
    return value


def step_up(steps: Sequence[float], value: float, headroom: float = 1.0) -> float:
    """The first step that holds `value`, or the last."""
    return next((step for step in steps if abs(value) <= step * headroom * (1 + 1e-9)), steps[-1])


def listing(values: FloatArray, form: str) -> str:
    return ((form + ",") * values.size % tuple(values.ravel().tolist()))[:-1]


def block(payload: bytes, digits: int = 0) -> bytes:
    length = str(len(payload)).zfill(digits)
    return f"#{len(length)}{length}".encode() + payload


class Kind(Generic[T]):
    default: T

    def parse(self, parameter: Parameter) -> T:
        raise NotImplementedError

    def show(self, value: T, style: Style) -> str:
        return str(value)

    def named(self, parameter: Parameter) -> T | None:
        """The value of MIN, MAX or DEF."""
        return None


@dataclass(frozen=True)
class Real(Kind[float]):
    low: float
    high: float
    default: float
    unit: str = ""
    steps: Sequence[float] = ()
    """If given, a value is rounded up to one of these."""

    def named(self, parameter: Parameter) -> float | None:
        low, high = (self.steps[0], self.steps[-1]) if self.steps else (self.low, self.high)
        names = {"MIN": low, "MINIMUM": low, "MAX": high, "MAXIMUM": high, "DEF": self.default, "DEFAULT": self.default}
        return names.get(word(parameter))

    def parse(self, parameter: Parameter) -> float:
        if (value := self.named(parameter)) is not None:
            return value
        if not self.low <= (value := number(parameter, self.unit)) <= self.high:
            raise ScpiError(-222)
        return step_up(self.steps, value) if self.steps else value

    def show(self, value: float, style: Style) -> str:
        return style.real % value


@dataclass(frozen=True)
class Whole(Kind[int]):
    low: int
    high: int
    default: int

    def named(self, parameter: Parameter) -> int | None:
        value = Real(self.low, self.high, self.default).named(parameter)
        return None if value is None else int(value)

    def parse(self, parameter: Parameter) -> int:
        return round(Real(self.low, self.high, self.default).parse(parameter))

    def show(self, value: int, style: Style) -> str:
        return style.whole % value


@dataclass(frozen=True)
class Flag(Kind[bool]):
    default: bool = False
    shown: tuple[str, str] = ("0", "1")
    once: bool = False
    """Whether ONCE is allowed, which leaves it off."""

    def parse(self, parameter: Parameter) -> bool:
        text = word(parameter)
        if text in ("ON", "OFF") or (self.once and text == "ONCE"):
            return text == "ON"
        if text.isalpha():
            raise ScpiError(-224)
        return round(number(parameter)) != 0

    def show(self, value: bool, style: Style) -> str:
        return self.shown[value]


class Choice(Kind[str]):
    """One of some keywords, held in its short form. The first is the default."""

    def __init__(self, keywords: str) -> None:
        self.keywords = keywords.split()
        self._short = {form: short_form(key) for key in self.keywords for form in (short_form(key), key.upper())}
        self.default = next(iter(self._short))

    def parse(self, parameter: Parameter) -> str:
        if word(parameter) not in self._short:
            raise ScpiError(-224)
        return self._short[word(parameter)]


@dataclass(frozen=True)
class Text(Kind[str]):
    default: str = ""

    def parse(self, parameter: Parameter) -> str:
        if isinstance(parameter, bytes):
            raise ScpiError(-104)
        quote = parameter[0]
        return parameter[1:-1].replace(quote * 2, quote) if quote in "\"'" else parameter

    def show(self, value: str, style: Style) -> str:
        return '"' + value.replace('"', '""') + '"'
