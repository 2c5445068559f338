"""Work in blocks that fit the cache, spread over threads."""

from collections.abc import Callable
from typing import TypeVar

from hwnoise.core.threads import one_blas_thread, split_over_threads

Result = TypeVar("Result")

BLOCK_VALUES = 1 << 18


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
