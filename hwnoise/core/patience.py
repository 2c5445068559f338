"""A progress bar for a job whose length is not known beforehand."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from hwnoise.core.progress import Advance, progress_bar

_PATIENCE_S = 1.0


@contextmanager
def patient_bar(label: str, total: int, show: bool | None) -> Iterator[Advance]:
    """With `show=None` it appears once the job has taken a second. `total` may be a guess: the bar ends full."""
    started, done, bars = time.monotonic(), 0, list[Advance]()

    def advance(steps: int) -> None:
        nonlocal done
        if not bars and (show or time.monotonic() - started > _PATIENCE_S):
            bars.append(stack.enter_context(progress_bar(label, total, show, done=done)))
        steps = min(steps, total - done)
        done += steps
        for bar in bars:
            bar(steps)

    with ExitStack() as stack:
        advance(0)
        yield advance
        for bar in bars:
            bar(total - done)
