"""The noise model in the form that is fitted: a covariance that is linear in its `variances`.

For each burst it is a diagonal (the private terms) plus a few columns (the shared ones). Noise shared between
neighbours is neither, so it is subtracted from the data instead, as is drive noise that crosstalk spreads.
`assembly` turns this into a `NoiseModel`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

import numpy as np

from hwnoise.calibration.data.cells import Cells
from hwnoise.core.arrays import FloatArray
from hwnoise.core.threads import split_over_threads

Result = TypeVar("Result")
Carrier = Literal["additive", "shot", "multiplicative", "drive"]
_CHUNK_VALUES = 1 << 19


@dataclass(frozen=True, eq=False)
class SharedColumn:
    """One shared source. It reaches all channels with one sign, a fixed group of them, or each in any way."""

    kind: Literal["all", "group", "mode"]
    carrier: Carrier
    loadings: FloatArray | None = None
    """None: 1 in every channel."""

    @property
    def is_learnt(self) -> bool:
        """Whether the search for structure found it."""
        return self.kind != "all" and self.carrier != "drive"

    def reach(self, channels: int) -> FloatArray:
        return np.ones(channels) if self.loadings is None else self.loadings


@dataclass(frozen=True)
class Stationary:
    """Covariance that depends only on how far apart two channels lie on a grid (rows, columns). A line has one row."""

    grid: tuple[int, int]
    near: FloatArray
    """By offset, centred, and zero at the centre."""
    near_error: float
    """The errors of `near`, added in quadrature."""
    along_rows: float = 0.0
    along_columns: float = 0.0

    def times(self, vectors: FloatArray) -> FloatArray:
        """The covariance between different channels, times vectors (..., channel)."""
        from scipy.signal import fftconvolve

        images = vectors.reshape(-1, *self.grid)
        total = fftconvolve(images, self.near[None], mode="same", axes=(1, 2)) if self.near.any() else 0.0
        total = total + self.along_rows * (images.sum(axis=2, keepdims=True) - images)
        total = total + self.along_columns * (images.sum(axis=1, keepdims=True) - images)
        return np.asarray(total.reshape(vectors.shape))


def amplitude(cells: Cells, carrier: Carrier, rows: slice) -> FloatArray:
    """What multiplies a shared source of this carrier, as (burst, channel)."""
    if carrier == "multiplicative":
        return (cells.signal if cells.gain_loading is None else cells.gain_loading)[rows] * cells.headroom(rows)
    if carrier == "drive" and cells.slope is not None:
        return cells.slope[rows]
    return np.ones_like(cells.signal[rows])


def power(cells: Cells, carrier: Carrier, rows: slice) -> FloatArray:
    """What multiplies a private variance of this carrier, as (burst, channel)."""
    if carrier == "shot":
        return cells.light(rows)
    if carrier == "multiplicative":
        doubt = 0.0 if cells.signal_doubt is None else cells.signal_doubt[rows]
        return (cells.signal[rows] ** 2 + doubt) * cells.headroom(rows) ** 2
    if carrier == "drive" and cells.crosstalk is not None:
        return drive_band(cells, rows, 0)
    return amplitude(cells, carrier, rows) ** 2


def drive_band(cells: Cells, rows: slice, offset: int) -> FloatArray:
    """The covariance of channels i and i + `offset`, as (burst, i), if each has a drive of its own with unit noise."""
    assert cells.crosstalk is not None
    both = cells.crosstalk[: cells.channels - offset].multiply(cells.crosstalk[offset:])
    return np.asarray(amplitude(cells, "drive", rows) ** 2 @ both.T)


@dataclass(frozen=True)
class Model:
    private: tuple[Carrier, ...]
    columns: tuple[SharedColumn, ...]
    variances: FloatArray
    """Those of the private terms, then those of the columns."""
    profiles: Mapping[Carrier, FloatArray] = field(default_factory=dict)
    stationary: Mapping[Carrier, Stationary] = field(default_factory=dict)
    leaking_drives: float = 0.0
    """The variance of the private drive noise whose crosstalk is subtracted from the data."""

    @property
    def subtracts(self) -> bool:
        return bool(self.stationary or self.leaking_drives)

    @property
    def carriers(self) -> list[Carrier]:
        """Of each term, in the order of `variances`."""
        return [*self.private, *(column.carrier for column in self.columns)]

    @property
    def has_drive_noise(self) -> bool:
        return "drive" in self.carriers

    @property
    def shared(self) -> FloatArray:
        return self.variances[len(self.private) :]

    def private_index(self, carrier: Carrier) -> int | None:
        return self.private.index(carrier) if carrier in self.private else None

    def common_index(self, carrier: Carrier) -> int | None:
        found = [index for index, c in enumerate(self.columns) if (c.kind, c.carrier) == ("all", carrier)]
        return len(self.private) + found[0] if found else None

    def variance_at(self, index: int | None) -> float:
        return 0.0 if index is None else float(self.variances[index])

    @property
    def gain_variance(self) -> float:
        return self.variance_at(self.common_index("multiplicative"))

    def with_columns(self, columns: Iterable[SharedColumn], variances: Iterable[float]) -> "Model":
        return replace(self, columns=(*self.columns, *columns), variances=np.array([*self.variances, *variances]))

    def with_private(self, carrier: Carrier) -> "Model":
        variances = np.insert(self.variances, len(self.private), 0.0)
        return replace(self, private=(*self.private, carrier), variances=variances)

    def without(self, indices: Iterable[int]) -> "Model":
        dropped = set(indices)
        private = tuple(carrier for index, carrier in enumerate(self.private) if index not in dropped)
        return replace(
            self,
            private=private,
            columns=tuple(
                column for index, column in enumerate(self.columns, len(self.private)) if index not in dropped
            ),
            variances=np.delete(self.variances, sorted(dropped)),
            profiles={carrier: profile for carrier, profile in self.profiles.items() if carrier in private},
        )

    def chunks(self, cells: Cells, vectors: int = 0, *, least: int = 1) -> Iterator[slice]:
        """Ranges of bursts that keep temporary arrays small, also with so many further vectors for each burst."""
        step = max(least, _CHUNK_VALUES // (cells.channels * (len(self.columns) + 2 + vectors)))
        return (slice(first, first + step) for first in range(0, len(cells.bursts), step))

    def map_chunks(self, task: Callable[[slice], Result], cells: Cells, vectors: int = 0) -> Iterator[Result]:
        """`task` on each of `chunks` in turn, with its bursts spread over threads."""
        work = cells.bursts[-1].readings.size * (len(self.columns) + vectors) // 4
        # Even a camera has the memory for two bursts at once, unless each has many vectors.
        for chunk in self.chunks(cells, vectors, least=2 if len(self.columns) + vectors <= 4 else 1):
            rows = range(len(cells.bursts))[chunk]

            def run(start: int, stop: int, first: int = rows.start) -> Result:
                return task(slice(first + start, first + stop))

            yield from split_over_threads(run, len(rows), work)

    def bases(self, cells: Cells, rows: slice) -> FloatArray:
        """The diagonal's derivatives, as (burst, private term, channel)."""
        bases = np.empty((len(cells.signal[rows]), len(self.private), cells.channels))
        for index, carrier in enumerate(self.private):
            np.multiply(power(cells, carrier, rows), self.profiles.get(carrier, 1.0), out=bases[:, index])
        return bases

    def diagonal(self, cells: Cells, rows: slice, bases: FloatArray | None = None) -> FloatArray:
        total = self.variances[: len(self.private)] @ (self.bases(cells, rows) if bases is None else bases)
        if cells.gain_residue is not None:
            total += np.maximum(self.gain_variance * cells.gain_residue[rows], -total / 2)
        return np.asarray(total + cells.jitter[rows])

    def loadings(self, cells: Cells, rows: slice) -> FloatArray:
        """As (burst, column, channel)."""
        loadings = np.empty((len(cells.signal[rows]), len(self.columns), cells.channels))
        for index, column in enumerate(self.columns):
            weights = 1.0 if column.loadings is None else column.loadings
            np.multiply(amplitude(cells, column.carrier, rows), weights, out=loadings[:, index])
            if column.carrier == "drive" and cells.crosstalk is not None:
                loadings[:, index] = np.asarray(loadings[:, index] @ cells.crosstalk.T)
        return loadings

    def subtracted_times(self, cells: Cells, rows: slice, vectors: FloatArray) -> FloatArray:
        """The covariance of neighbours and of leaking drives, times vectors (burst, column, channel)."""
        total = np.zeros_like(vectors)
        if not vectors.size:
            return total
        for carrier, part in self.stationary.items():
            scale = (amplitude(cells, carrier, rows) * cells.usable[rows])[:, None]
            total += scale * part.times(scale * vectors)
        if self.leaking_drives and cells.crosstalk is not None:
            usable, flat = cells.usable[rows, None], (-1, cells.channels)
            at_drives = ((usable * vectors).reshape(flat) @ cells.crosstalk).reshape(vectors.shape)
            at_drives *= amplitude(cells, "drive", rows)[:, None] ** 2
            whole = (at_drives.reshape(flat) @ cells.crosstalk.T).reshape(vectors.shape)
            total += self.leaking_drives * usable * (whole - drive_band(cells, rows, 0)[:, None] * vectors)
        return total
