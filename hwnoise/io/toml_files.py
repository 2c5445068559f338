"""A file that people type, as TOML tables with lower-case keys, and errors that name the line."""

import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hwnoise.core.errors import FileError, InputError
from hwnoise.io.atomic import PathLike, reason

_MAX_BYTES = 16 << 20
_HEADER = re.compile(r"\s*\[\[?\s*([A-Za-z][\w.]*)\s*\]\]?\s*(#.*)?$")
_KEY = re.compile(r"""\s*["']?([\w-]+)["']?\s*=""")
_LONG_DOTTED_KEY = re.compile(r"(?:\.[^.,=\n]++){100}")
_SLIPS = {
    r"=\s*[-+]?\d+,\d": "write decimals with a point",
    r"[\u201c\u201d\u2018\u2019]": 'use straight quotes (")',
    r"[\u00a0\u202f\u200b]": "it holds a no-break space: type a plain one",
    r"[\u2212\u2013]": "type the minus sign as a plain hyphen (-)",
    r"=\s*(True|False|TRUE|FALSE)\b": "write true and false in lower case",
    r"[=,\[]\s*[-+]?(\.\d|\d+\.(?!\d))": "a number needs digits on both sides of its point",
    r"=\s*[-+]?\d[\d.]*\s*[^\d\s.eE#]": "write the number without a unit",
    r"=\s*(?!true|false)[A-Za-z/]": "put text in quotes",
    r"^\s*\[\s*(?i:source|detector)\s*\]": "write [[source]] and [[detector]] with double brackets",
    r"\\": "put text with a backslash in single quotes",
}


class Document:
    def __init__(self, path: PathLike, kind: str) -> None:
        self.path, self._kind = path, kind
        # TOML would keep [[Source]] and [[source]] apart, and so lose the order of the drives.
        self._lines = [line.lower() if _HEADER.match(line) else line for line in self._read().split("\n")]
        text, too_deep = "\n".join(self._lines), FileError(f"{path} is nested too deeply for a {kind}")
        if _LONG_DOTTED_KEY.search(text):  # tomllib's time and memory grow with the square of its length
            raise too_deep
        try:
            self.tables: dict[str, Any] = self._lowered(tomllib.loads(text))
        except tomllib.TOMLDecodeError as error:
            raise FileError(self._syntax_message(str(error))) from None
        except ValueError:
            raise FileError(f"{path} holds a number that is too long to read") from None
        except RecursionError:
            raise too_deep from None

    def _read(self) -> str:
        try:
            with Path(self.path).open("rb") as file:
                data = file.read(_MAX_BYTES + 1)
            if len(data) > _MAX_BYTES:
                raise FileError(f"{self.path} is over {_MAX_BYTES >> 20} MiB, the limit for a {self._kind}")
            return re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
        except OSError as error:
            raise FileError(f"cannot read {self.path}: {reason(error)}") from error
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise FileError(f"{self.path}, line {line}: this is not UTF-8 text. Save the file as UTF-8") from None

    def _syntax_message(self, cause: str) -> str:
        if not (place := re.search(r" \(at line (\d+), column \d+\)", cause)):
            return f"{self.path} is not valid TOML: {cause}"
        line = self._lines[int(place[1]) - 1].strip(" \t")[:1000]
        hint = next((hint for slip, hint in _SLIPS.items() if re.search(slip, line)), cause[: place.start()])
        return f"{self.path}, line {place[1]}: {line!r:.80} is not valid TOML: {hint}"

    def _lowered(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._lowered(item) for item in value]
        if not isinstance(value, dict):
            return value
        table: dict[str, Any] = {}
        for key, item in value.items():
            if (name := key.lower().replace("-", "_")) in table:
                raise FileError(f"{self.path}: the key {name!r} is given twice in one table, in two spellings")
            table[name] = self._lowered(item)
        return table

    @contextmanager
    def blaming(self, table: str = "", index: int = 0) -> Iterator[None]:
        """Adds the file and the line to an `InputError` about the `index`-th table of that name."""
        try:
            yield
        except InputError as error:
            line = self._line_of(table, index, str(error))
            where = [str(self.path), *([f"line {line}"] if line else []), *([f"in [{table}]"] if table else [])]
            raise type(error)(f"{', '.join(where)}: {error}") from None

    def _line_of(self, table: str, index: int, message: str) -> int | None:
        """The line of the key that the message names first, or else of the table's header."""
        keys: dict[str, int] = {}
        header, current, seen = None, "", 0 if table else 1
        for number, line in enumerate(self._lines, 1):
            if match := _HEADER.match(line):
                current = match[1].lower()
                seen += current == table
                if current == table and seen == index + 1:
                    header = number
                elif current.rpartition(".")[0] == table:
                    keys.setdefault(current.rpartition(".")[2], number)
            elif current == table and seen == index + 1 and (match := _KEY.match(line)):
                keys.setdefault(match[1].lower().replace("-", "_"), number)
        return next((keys[word] for word in re.findall(r"\w+", message) if word in keys), header)
