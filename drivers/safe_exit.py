"""Takes every output of a bench to its safe level, whatever state the instruments are in."""

from collections.abc import Callable, Sequence

from hwnoise.drivers.links import Links
from hwnoise.drivers.output import Output
from hwnoise.drivers.parts import Part

_ATTEMPTS = 3
_FIRST_PATIENCE_S = 1.0


class Connections:
    """The parts of a bench that have been reached."""

    def __init__(self, links: Links) -> None:
        self.links = links
        self._reached: set[int] = set()

    def __contains__(self, part: Part) -> bool:
        return id(part) in self._reached

    def connect(self, part: Part) -> None:
        if part not in self:
            part.connect(self.links)
            self._reached.add(id(part))

    def close(self) -> None:
        self.links.close()
        self._reached.clear()


def make_all_safe(outputs: Sequence[Output], connections: Connections) -> list[str]:
    """Last first. Each gets a short attempt before any gets a second. Returns a line for each that may be live."""
    with connections.links.hurried(_FIRST_PATIENCE_S):
        failures = _attempt(outputs[::-1], connections.connect)
    for _ in range(_ATTEMPTS - 1):
        again = [output for output in failures if output.source in connections]
        failures = {output: error for output, error in failures.items() if output not in again}
        failures |= _attempt(again, connections.connect)
    for output in failures:
        output.make_safe_blind()
    for output in outputs:
        output.forget()
    return [
        f"{output.name} MAY BE LIVE: its safe level could not be confirmed ({error}). Check it by hand."
        for output, error in failures.items()
    ]


def _attempt(outputs: Sequence[Output], connect: Callable[[Part], None]) -> dict[Output, BaseException]:
    failures = {}
    for output in outputs:
        try:
            connect(output.source)
            output.make_safe()
        except BaseException as error:  # even a user's function that calls sys.exit must not stop the others
            failures[output] = error
    return failures
