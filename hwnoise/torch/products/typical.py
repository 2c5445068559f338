"""A sample of the vectors that a layer multiplies, from which its ranges and its light are chosen."""

import math

import numpy as np
import torch

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.torch.products.geometry import Vectors, peaks_of
from hwnoise.torch.ranges import is_usual
from hwnoise.torch.site import on_host

_KEPT_VALUES, _LEAST_ROWS = 1 << 18, 256


class Typical:
    """Keeps every `_stride`-th vector or so, in bounded memory, and the most extreme ones."""

    def __init__(self) -> None:
        self._rows: list[FloatArray] = []
        self._extremes: list[FloatArray] = []
        self._peaks: list[FloatArray] = []
        self._extreme_peaks: list[FloatArray] = []
        self._stride, self._random = 1, np.random.default_rng(0)

    def add(self, x: torch.Tensor, geometry: Vectors) -> None:
        patches, peaks = geometry.patches(x), peaks_of(x).flatten()
        if not x.isfinite().all():
            raise InputError("its inputs on x hold NaN or infinity, so they have no range")
        count, width = math.prod(patches.shape[:3]), math.prod(patches.shape[3:])
        most = max(_LEAST_ROWS, _KEPT_VALUES // width)
        while sum(map(len, self._rows)) / geometry.groups + count / self._stride > 2 * most:
            self._stride *= 2
            self._rows, self._peaks = (
                [np.concatenate(parts)[::2]] if parts else [] for parts in (self._rows, self._peaks)
            )
        some = self._random.choice(count, math.ceil(count / self._stride), replace=False)
        highest = geometry.patches(x.amax(1, keepdim=True)).amax((3, 4, 5)).argmax()
        lowest = geometry.patches(x.amin(1, keepdim=True)).amin((3, 4, 5)).argmin()
        kinds = (some, self._rows, self._peaks), ([int(highest), int(lowest)], self._extremes, self._extreme_peaks)
        for places, rows, their_peaks in kinds:
            sample, down, across = map(torch.from_numpy, np.unravel_index(places, patches.shape[:3]))
            rows.append(on_host(patches[sample, down, across]).reshape(-1, width // geometry.groups))
            their_peaks.append(np.repeat(on_host(peaks[sample]), geometry.groups))

    def rows(self, ranges: str) -> FloatArray:
        """As (1, row, input), scaled as the device gets them under these ranges."""
        extremes, ends = np.concatenate(self._extremes), np.concatenate(self._extreme_peaks)
        outermost = [extremes.max(axis=1).argmax(), extremes.min(axis=1).argmin()]
        outermost = outermost if self._stride > 1 else []  # they are among the others
        rows = np.concatenate([*self._rows, extremes[outermost]])
        peaks = np.concatenate([*self._peaks, ends[outermost]])
        if ranges == "per_sample":
            rows = rows / peaks[:, None]
        elif ranges == "least_error":  # a bright sample is dimmed, so that it cannot set the range of the others
            rows = rows * np.minimum(peaks[is_usual(peaks)].max() / peaks, 1)[:, None]
        return rows[None]
