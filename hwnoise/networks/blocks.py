"""Work in blocks that fit the cache, spread over threads."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from hwnoise.core.threads import split_over_threads

Result = TypeVar("Result")

BLOCK_VALUES = 1 << 18


class _OneBlasThread:
    """BLAS threads under ours only fight for the cores. The limit is process-wide, so the last user lifts it."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @functools.cached_property
    def _controller(self) -> Any:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._limit = self._controller.limit(limits=1, user_api="blas")
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()


def cut(items: int, values_per_item: int) -> list[slice]:
    """Consecutive blocks of about `BLOCK_VALUES`."""
    size = max(1, BLOCK_VALUES // values_per_item)
    return [slice(start, min(start + size, items)) for start in range(0, items, size)]


def map_blocks(task: Callable[[slice], Result], items: int, values_per_item: int) -> list[Result]:
    """`task` on each block. The blocks do not depend on the number of threads, so neither do the results."""
    blocks = cut(items, values_per_item)
    with one_blas_thread():
        parts = split_over_threads(
            lambda start, stop: [task(block) for block in blocks[start:stop]], len(blocks), BLOCK_VALUES
        )
    return [result for part in parts for result in part]
