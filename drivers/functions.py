"""A source and a detector made from plain Python functions."""

import math
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import PlainSerializer, PlainValidator, PositiveInt, model_validator

from hwnoise.core.arrays import FloatArray, IntArray, real_array
from hwnoise.core.errors import DeviceError, InputError
from hwnoise.core.settings import Positive
from hwnoise.drivers.parts import (
    LONGEST_BURST_S,
    Burst,
    Detector,
    Part,
    Source,
    Span,
    Text,
    Wait,
    mark_overloads,
    now_s,
)
from hwnoise.drivers.regions import Regions

_Regions = Annotated[
    Regions,
    PlainValidator(lambda labels: labels if isinstance(labels, Regions) else Regions(labels)),
    PlainSerializer(lambda regions: regions.summary),
]


class Functions(Part):
    driver: ClassVar[str] = "function"

    channels: PositiveInt = 1
    """How many."""
    units: Text | None = None
    name: Text | None = None
    """What errors and recordings call it."""

    @property
    def width(self) -> int:
        return self.channels

    @property
    def unit(self) -> str | None:
        return self.units

    def named(self, role: str, function: Callable[..., Any]) -> str:
        return self.name or f"the {role} {getattr(function, '__name__', 'function')}"

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            raise DeviceError(f"{self.label} failed: {type(error).__name__}: {error}") from error

    def numbers(self, values: ArrayLike) -> NDArray[Any]:
        try:
            return real_array(values, f"what {self.label} read")
        except InputError as error:
            raise DeviceError(str(error)) from None

    def copied(self, values: ArrayLike, rows: int = 1) -> FloatArray:
        """As (rows, channel), in new memory, since a camera may reuse its buffer."""
        array = self.numbers(values)
        if array.size != rows * self.width or (rows > 1 and len(array) != rows):
            raise DeviceError(f"{self.label} read the shape {array.shape}, not {rows} of {self.width} channels")
        return array.astype(np.float64).reshape(rows, self.width)


class FunctionSource(Functions, Source):
    """`write(levels)` sets all channels from an array of shape (channels,). `read()`, if given, returns them.

    Without `read`, a level counts as confirmed once `write` has returned.
    """

    write: Callable[[FloatArray], object]
    read: Callable[[], Any] | None = None
    tolerance: Positive | None = None

    def __init__(self, write: Callable[[FloatArray], object], **settings: Any) -> None:
        super().__init__(**{"write": write, **settings})

    @property
    def label(self) -> str:
        return self.named("source", self.write)

    @property
    def reads_back(self) -> bool:
        return self.read is not None

    @property
    def level_tolerance(self) -> float:
        return self.tolerance or super().level_tolerance

    def read_levels(self) -> FloatArray:
        assert self.read is not None
        return np.asarray(self.copied(self.call(self.read))[0])

    def write_levels(self, levels: FloatArray, changed: IntArray) -> None:
        self.call(self.write, levels.copy())

    def write_blind(self, levels: FloatArray) -> None:
        self.write_levels(levels, np.arange(self.width))


class FunctionDetector(Functions, Detector):
    """`read()` returns one new reading of all channels: a number, a list or an image.

    With `max_burst`, `read(count)` returns that many, along its first axis.
    """

    read: Callable[..., Any]
    grid: tuple[PositiveInt, ...] | None = None
    """An image's (rows, columns). It stands for `channels`."""
    regions: _Regions | None = None
    """An image of labels. Each label but 0 is a channel: the sum of its pixels, on which `range` is judged."""
    simultaneous: bool = True
    range: Span | None = None
    """Readings at or beyond its ends are overloads."""
    max_burst: PositiveInt | None = None
    exposure_s: Positive | None = None
    """The integration time of one reading."""
    reading_s: Wait = 0.0
    """How long one reading takes, for forecasts."""

    def __init__(self, read: Callable[..., Any], **settings: Any) -> None:
        super().__init__(**{"read": read, **settings})

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        if self.grid and math.prod(self.grid) != self.width:
            raise InputError(f"grid {self.grid} does not hold the {self.width} regions: leave it out, or give theirs")
        if self.channels not in (1, self.width):
            raise InputError(f"{'regions' if self.regions else 'grid'} has {self.width} channels, not {self.channels}")
        return self

    @property
    def width(self) -> int:
        if self.regions:
            return self.regions.channels
        return math.prod(self.grid) if self.grid else self.channels

    @property
    def label(self) -> str:
        return self.named("detector", self.read)

    @property
    def reads_at_once(self) -> bool:
        return self.simultaneous or self.width == 1

    @property
    def integration_s(self) -> float | None:
        return self.exposure_s

    def burst(self, most: int) -> Burst:
        if self.max_burst is None:
            return Burst.one_by_one(lambda: self._readings(self.call(self.read), 1)[0], most)
        count, started_s = min(most, self.max_burst), now_s()
        if reading_s := self.duration_s(1):
            count = min(count, max(1, int(LONGEST_BURST_S / reading_s)))
        readings = self._readings(self.call(self.read, count), count)
        return Burst.evenly(readings, started_s, (now_s() - started_s) / count)

    def _readings(self, values: ArrayLike, count: int) -> FloatArray:
        if self.regions is None:
            readings = self.copied(values, count)
            return mark_overloads(readings, *self.range) if self.range else readings
        frames, shape = self.numbers(values), self.regions.shape
        if frames.shape != (count, *shape) and (count, frames.shape) != (1, shape):
            raise DeviceError(f"{self.label} read the shape {frames.shape}, not {count} of its regions' {shape}")
        return self.regions.sums(frames.reshape(count, -1), self.range)

    def duration_s(self, repeats: int) -> float:
        return repeats * max(self.reading_s, self.exposure_s or 0.0)
