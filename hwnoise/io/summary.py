"""Each channel's mean and variance, in blocks, so that a recording may be larger than memory."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray, IntArray

_BLOCK_VALUES = 1 << 20


@dataclass(frozen=True)
class Summary:
    """Of the finite readings, over all patterns and repeats."""

    count: IntArray
    centre: FloatArray
    """The mean, and 0 where there is no reading."""
    scatter: FloatArray
    missing: IntArray
    overloaded: IntArray

    @property
    def mean(self) -> FloatArray:
        return np.where(self.count > 0, self.centre, np.nan)

    @property
    def variance(self) -> FloatArray:
        return np.where(self.count > 1, self.scatter / np.maximum(self.count - 1, 1), np.nan)

    def __add__(self, other: "Summary") -> "Summary":
        """Chan's update: sums of squares would lose noise that is 2e-7 of the mean."""
        count = self.count + other.count
        with np.errstate(all="ignore"):
            shift, share = other.centre - self.centre, other.count / np.maximum(count, 1)
            scatter = self.scatter + other.scatter + shift * share * self.count * shift
            centre = self.centre + shift * share
        return Summary(count, centre, scatter, self.missing + other.missing, self.overloaded + other.overloaded)


def summarize(readings: NDArray[Any]) -> Summary:
    summaries = map(_of_block, _blocks(readings))
    return sum(summaries, next(summaries))


def _blocks(readings: NDArray[Any]) -> Iterator[FloatArray]:
    """Copies as (channel, shot): sums along the last axis are fast, and pairwise."""
    patterns, repeats, channels = readings.shape
    shots = max(8, _BLOCK_VALUES // channels)
    together = max(1, shots // repeats)
    for pattern in range(0, patterns, together):
        for repeat in range(0, repeats, shots):
            block = readings[pattern : pattern + together, repeat : repeat + shots].reshape(-1, channels)
            yield np.array(block.T, np.float64, order="C" if channels < 64 else "F")
            release_pages(readings)


def release_pages(array: NDArray[Any]) -> None:
    """Hand a mapped file's pages back, so that memory use does not grow to the size of the file."""
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    if isinstance(base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED") and memoryview(base).readonly:
        base.madvise(mmap.MADV_DONTNEED)


def _of_block(block: FloatArray) -> Summary:
    missing = overloaded = np.zeros(len(block), np.int64)
    unusable = ~np.isfinite(block)
    if any_unusable := unusable.any():
        missing, overloaded = np.isnan(block).sum(axis=1), np.isinf(block).sum(axis=1)
        block[unusable] = 0
    count = block.shape[1] - missing - overloaded
    with np.errstate(all="ignore"):
        centre = block.sum(axis=1) / np.maximum(count, 1)
        block -= centre[:, None]
        if any_unusable:
            block[unusable] = 0
        return Summary(count, centre, np.einsum("ij,ij->i", block, block), missing, overloaded)
