"""Makes sure that open benches are closed when the program is told to end."""

import atexit
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK") if hasattr(signal, name)]
_closers: list[Callable[[], None]] = []
_log = logging.getLogger(__name__)


def protect(close: Callable[[], None]) -> None:
    """From now on a signal that would end the program unwinds it instead, and `close` runs when it exits."""
    _closers.append(close)
    _replace_handlers(signal.SIG_DFL, _unwind)
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        _log.warning("SIGTERM would leave this bench on: only the main thread can catch it, so open the bench there")


def unprotect(close: Callable[[], None]) -> None:
    _closers[:] = [other for other in _closers if other != close]
    if not _closers:
        _replace_handlers(_unwind, signal.SIG_DFL)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C and the ending signals back until the block is over. An error in the block outranks them."""
    held: list[int] = []
    numbers = [signal.SIGINT, *_ENDINGS] if _in_main_thread() else []
    before = {number: handler for number in numbers if (handler := signal.getsignal(number)) is not None}
    try:
        for number in before:
            signal.signal(number, lambda number, frame: held.append(number))
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if held:
        signal.raise_signal(held[0])


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _replace_handlers(old: object, new: Callable[[int, FrameType | None], None] | signal.Handlers) -> None:
    """A handler that the program set itself is left in place."""
    for number in _ENDINGS if _in_main_thread() else []:
        if signal.getsignal(number) == old:
            signal.signal(number, new)


def _unwind(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)


@atexit.register
def _close_all() -> None:
    # Each `close` takes itself off the list, unless a signal got in before it could begin.
    while _closers:
        try:
            _closers[-1]()
        except (KeyboardInterrupt, SystemExit):
            continue
        except Exception as error:
            _log.error("%s", error)
