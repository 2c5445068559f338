"""Finds the columns or channels that an option names."""

import re
from collections.abc import Mapping, Sequence

from hwnoise.core.errors import InputError
from hwnoise.io.importing.metadata import bracketed, listed, split_unit, words


class Choices:
    """`labels` holds each column's label, by its number.

    A key is a name, a number, or a range of either with both its ends: "3-10", "CH1-CH4". Where names are numbers too,
    "name:1" and "column:1" say which is meant. An `int` is always a number.
    """

    def __init__(self, labels: Mapping[int, str]) -> None:
        self._labels = labels
        self._exact: dict[str, list[int]] = {}
        self._loose: dict[str, list[int]] = {}
        for number, label in labels.items():
            if label:
                for name in {label, label.removesuffix(f"({bracketed(label)})").strip()}:
                    self._exact.setdefault(name, []).append(number)
                for name in {words(label), words(split_unit(label)[0])} - {""}:
                    self._loose.setdefault(name, []).append(number)

    def several(self, keys: Sequence[int | str], flag: str) -> list[int]:
        numbers = [number for key in keys for number in self._range(key, flag)]
        if len(set(numbers)) < len(numbers):
            raise InputError(f"{flag} names one column twice")
        return numbers

    def one(self, key: int | str, flag: str) -> int:
        named, numbered = self._matches(key)
        if len(matches := {*named, *numbered}) == 1:
            return matches.pop()
        if len(named) == 1:
            raise InputError(
                f"{flag}: {key!r} is the name of column {named[0]}, and the number of another: "
                f"give {flag} name:{key} or {flag} column:{key}"
            )
        columns = listed([f"{number} {label[:60]!r}" if label else number for number, label in self._labels.items()])
        cause = "fits several columns: give its number" if matches else "is not a column"
        raise InputError(f"{flag}: {key!r} {cause}. The columns are {columns}")

    def spelled(self, numbers: Sequence[int]) -> str:
        """As an option's value that chooses just these, and that any shell passes on as it is."""
        names = [split_unit(self._labels[number])[0] for number in numbers[:9]]
        plain = all(re.fullmatch(r"[A-Za-z]\w*", name) and len(self._matches(name)[0]) == 1 for name in names)
        if plain and len(numbers) < 9:
            return ",".join(names)
        present = set(numbers)
        firsts, lasts = ([n for n in sorted(present) if n + side not in present] for side in (-1, 1))
        spans = [f"{first}-{last}" if last > first else str(first) for first, last in zip(firsts, lasts, strict=True)]
        return ",".join("column:" * any(map(str.isdecimal, self._loose)) + span for span in spans)

    def _matches(self, key: int | str) -> tuple[list[int], list[int]]:
        """By name, and by number."""
        kind, text = _split_kind(f"column:{key}" if isinstance(key, int) else key)
        named = self._exact.get(text) or self._loose.get(words(text), [])
        numbered = [int(text)] if text.isdecimal() and len(text) < 10 and int(text) in self._labels else []
        return named * (kind != "column:"), numbered * (kind != "name:")

    def _range(self, key: int | str, flag: str) -> list[int]:
        kind, text = _split_kind(str(key))
        ends = [kind + end for end in text.split("-")]
        if len(ends) != 2 or text in self._exact or not all(any(self._matches(end)) for end in ends):
            return [self.one(key, flag)]
        first, last = (self.one(end, flag) for end in ends)
        if first > last:
            raise InputError(f"{flag}: the range {key!r} runs backwards")
        return [number for number in self._labels if first <= number <= last]


def _split_kind(key: str) -> tuple[str, str]:
    kind = next((kind for kind in ("name:", "column:") if key.strip().startswith(kind)), "")
    return kind, key.strip().removeprefix(kind)
