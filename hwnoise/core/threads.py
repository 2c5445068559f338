"""Runs kernels that release the GIL on several threads.

Numba's own pools are no option: one aborts when two Python threads enter it, and another does not survive `fork`.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

Result = TypeVar("Result")

# Waking a thread takes as long as sampling this many values.
_VALUES_PER_THREAD = 100_000
_state = threading.local()


@functools.cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="hwnoise")


def thread_count() -> int:
    """All available cores, unless NUMBA_NUM_THREADS says otherwise."""
    from numba import config

    return int(vars(config)["NUMBA_NUM_THREADS"])


def split_over_threads(task: Callable[[int, int], Result], items: int, values_per_item: int) -> list[Result]:
    """`task(start, stop)` for consecutive ranges that cover `items`. Nested calls stay on their thread."""
    parts = min(items, items * values_per_item // _VALUES_PER_THREAD)
    if parts < 2 or getattr(_state, "busy", False) or (parts := min(parts, thread_count())) < 2:
        return [task(0, items)]

    def run(part: int) -> Result:
        _state.busy = True
        try:
            return task(items * part // parts, items * (part + 1) // parts)
        finally:
            _state.busy = False

    others = [_pool(os.getpid()).submit(run, part) for part in range(1, parts)]
    return [run(0), *(future.result() for future in others)]


@functools.cache
def _controller(has_scipy: bool) -> Any:
    """It knows the libraries that were loaded when it was made, and scipy brings a BLAS of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _OneBlasThread:
    """BLAS threads under ours only fight for the cores. The limit is process-wide, so the last user lifts it."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._limit = _controller("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas")
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()
