"""A progress bar with the time left, on stderr."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeAlias

_LOG_EVERY_S = 30
Advance: TypeAlias = Callable[[int], None]


@contextmanager
def progress_bar(label: str, total: int, show: bool | None, *, done: int = 0) -> Iterator[Advance]:
    """Yields a function that advances the bar. With `show=None` it is shown in a terminal or a notebook."""
    if show is None:
        show = _is_live()
    if not show:
        yield lambda steps: None
        return
    logged = _logging_advance(label, total, done) if not _is_live() else lambda steps: None

    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (TextColumn(label, markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False, speed_estimate_period=3600) as bar:
        task = bar.add_task(label, total=total, completed=done)

        def advance(steps: int) -> None:
            bar.advance(task, steps)
            logged(steps)

        yield advance


def _is_live() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _logging_advance(label: str, total: int, first: int) -> Advance:
    """In a file or a pipe the bar appears only at the end, so a long run logs a line now and then."""
    started = last = time.monotonic()
    done = first

    def advance(steps: int) -> None:
        nonlocal done, last
        done += steps
        if (now := time.monotonic()) - last > _LOG_EVERY_S and first < done < total:
            last, left = now, timedelta(seconds=round((now - started) * (total - done) / (done - first)))
            logging.getLogger(__name__).info("%s: %d of %d, about %s left", label, done, total, left)

    return advance
