"""From a message to its commands, and from a manual's notation to the headers that it allows."""

import re
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from hwnoise.emulator.virtual.framing import block_bounds
from hwnoise.emulator.virtual.scpi.errors import ScpiError

MAX_COMMANDS = 1000
MAX_PARAMETERS = 65_537  # a name and the longest list of waveform points
MAX_TOKEN_BYTES = 255

Parameter: TypeAlias = str | bytes
"""Text as it was sent, with any quotes; or the payload of a block."""

_SPACE = re.compile(rb"[\x00-\x20]*")
_HEADER = re.compile(rb"[^\x00-\x20;?]*\??")
_VALID_HEADER = re.compile(r"(\*[A-Z]+|:?[A-Z]\w*(:[A-Z]\w*)*)\??", re.ASCII)
_PARAMETER = re.compile(rb"""(?:"[^"]*")++|(?:'[^']*')++|\([^()]*\)|[^,;"']*""")
_BLOCK = re.compile(rb"#\d")


class Unit(NamedTuple):
    header: str
    """In capitals, from the root, with no leading colon."""
    parameters: list[Parameter]


def units(message: bytes) -> Iterator[Unit]:
    """The commands of a message. Those before a syntax error are still given."""
    path, at = "", 0
    for _ in range(MAX_COMMANDS):
        header, at = _take(_HEADER, message, at)
        if header:
            header = header.upper()
            if not _VALID_HEADER.fullmatch(header):
                raise ScpiError(-102)
            if header[0] != "*":
                header = header[1:] if header[0] == ":" else path + header
                path = header[: header.rfind(":") + 1]
            if len(header) > MAX_TOKEN_BYTES:
                raise ScpiError(-112)
            parameters, at = _parameters(message, at)
            yield Unit(header, parameters)
        at += 1
        if at >= len(message):
            return
    raise ScpiError(-363)


def _skip_space(message: bytes, at: int) -> int:
    space = _SPACE.match(message, at)
    assert space
    return space.end()


def _take(pattern: re.Pattern[bytes], message: bytes, at: int) -> tuple[str, int]:
    """The token at `at`, and the place of the next."""
    token = pattern.match(message, _skip_space(message, at))
    assert token
    text = token[0].rstrip()
    if len(text) > MAX_TOKEN_BYTES:
        raise ScpiError(-112)
    if not text.isascii():
        raise ScpiError(-101)
    return text.decode(), _skip_space(message, token.end())


def _parameters(message: bytes, at: int) -> tuple[list[Parameter], int]:
    parameters: list[Parameter] = []
    if message[at : at + 1] in (b"", b";"):
        return parameters, at
    while len(parameters) < MAX_PARAMETERS:
        if _BLOCK.match(message, at):
            bounds = (at + 2, len(message)) if message[at + 1] == ord("0") else block_bounds(message, at)
            if bounds is None or bounds[1] > len(message):
                raise ScpiError(-161)
            parameters.append(message[bounds[0] : bounds[1]])
            at = _skip_space(message, bounds[1])
        else:
            text, at = _take(_PARAMETER, message, at)
            if not text:
                raise ScpiError(-151 if message[at : at + 1] in (b'"', b"'") else -109)
            parameters.append(text)
        separator = message[at : at + 1]
        if separator in (b"", b";"):
            return parameters, at
        if separator != b",":
            raise ScpiError(-102)
        at = _skip_space(message, at + 1)
    raise ScpiError(-363)


def short_form(keyword: str) -> str:
    return re.sub("[a-z]", "", keyword)


def header_pattern(notation: str) -> re.Pattern[str]:
    """For `[SOURce#:]VOLTage[:LEVel]?`: capitals are the short form, brackets optional, and `#` a numeric suffix."""
    marks = {"[": "(?:", "]": ")?", "#": r"(\d*)", "?": r"\?", "*": r"\*"}

    def translate(token: re.Match[str]) -> str:
        return marks.get(token[0]) or f"(?:{token[0].upper()}|{short_form(token[0])})"

    return re.compile(re.sub(r"\w+|[][#?*]", translate, notation))
