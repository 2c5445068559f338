"""A `Device` made of sources and detectors."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, whole_number
from hwnoise.core.device import Snapshot, checked_drive
from hwnoise.core.errors import DeviceError, HwnoiseError, InputError
from hwnoise.core.plan import Plan
from hwnoise.drivers import shutdown
from hwnoise.drivers.links import LinkError, Links
from hwnoise.drivers.output import Output
from hwnoise.drivers.parts import Burst, Detector, Part, Source
from hwnoise.drivers.safe_exit import Connections, make_all_safe
from hwnoise.drivers.wiring_plan import Targets, WiringPlan

_log = logging.getLogger(__name__)
_ATTEMPTS = 3
_T = TypeVar("_T")


class Bench:
    """A device made of instruments.

    Entering its `with` block opens them. Leaving it, in whatever way, puts every source at its safe level: last source
    first, and then the weights.

    Parameters
    ----------
    sources, detectors
        One or a list of each. Their channels, in the order given, are the bench's drives and channels.
    weights : Source or list of Source, optional
        Makes the bench a `MatrixDevice`. Their channels are the cells of the matrix (drive, channel), row by row.
    signed_weights : bool
        Whether the weights' limits stand for -1..1, and not for 0..1.
    plan : Plan, optional
        What `acquire` measures by default.
    one_at_a_time : bool
        Light each drive alone, and read the detectors for each.
    grid : tuple of int, optional
        (rows, columns), if the channels are an image.
    virtual : bool
        Mark the recordings as not from hardware.
    links : Links, optional
        Opens the connections. A test can put its own in.

    Examples
    --------
    >>> import numpy as np, hwnoise as hn
    >>> light, mask = np.zeros(2), np.zeros(2)
    >>> with hn.Bench(
    ...     hn.FunctionSource(lambda levels: np.copyto(light, levels), channels=2, limits=(0, 1), safe=0),
    ...     hn.FunctionDetector(lambda: light @ mask),
    ...     weights=hn.FunctionSource(lambda levels: np.copyto(mask, levels), channels=2, limits=(0, 1), safe=0),
    ... ) as bench:
    ...     bench.program([[0.5], [0.25]])
    ...     bench.measure([[1.0, 1.0]]).item()
    0.75
    """

    def __new__(cls, *parts: object, weights: object = None, **settings: object) -> "Bench":
        from hwnoise.drivers.matrix_bench import MatrixBench

        # Only a bench with weights may have `program`, or every bench would pass for a MatrixDevice.
        return super().__new__(MatrixBench if cls is Bench and weights is not None else cls)

    def __init__(
        self,
        sources: Source | Sequence[Source],
        detectors: Detector | Sequence[Detector],
        *,
        weights: Source | Sequence[Source] | None = None,
        signed_weights: bool = False,
        plan: Plan | None = None,
        one_at_a_time: bool = False,
        grid: tuple[int, ...] | None = None,
        virtual: bool = False,
        links: Links | None = None,
    ) -> None:
        if signed_weights:
            raise InputError("signed_weights needs weights: the source that sets them")
        self.sources, self.detectors = all_of(Source, sources), all_of(Detector, detectors)
        self.weights: tuple[Source, ...] = () if weights is None else all_of(Source, weights)
        self._parts: list[Part] = [*self.sources, *self.weights, *self.detectors]
        if len(set(map(id, self._parts))) < len(self._parts):
            raise InputError("a source or a detector is given twice")
        for index, part in enumerate(self._parts):
            part.check_beside(self._parts[:index] + self._parts[index + 1 :])
        self.layout = self._wiring_plan(one_at_a_time)
        self.drives, self.channels = self.layout.drives, self.layout.channels
        self.simultaneous, self.has_dark = self.layout.simultaneous, self.layout.has_dark
        if grid is None and self.detectors[0].width == self.channels:
            grid = getattr(self.detectors[0], "grid", None)
        if grid is not None and math.prod(grid) != self.channels:
            raise InputError(f"grid {grid} does not hold the bench's {self.channels} channels")
        self.plan = plan
        self.before_start: Callable[[Snapshot], None] | None = None
        """Called on opening, while every source is still at its safe level. It may refuse by raising."""
        self._grid, self._virtual, self._connections = grid, virtual, Connections(links or Links())
        self._units = list(dict.fromkeys(detector.unit for detector in self.detectors if detector.unit))
        self._lock = threading.RLock()
        self._snapshot: Snapshot | None = None
        self._is_open = self._closing = self._faulted = False
        self._times_s: FloatArray = np.empty(0)
        self._latest_s = -math.inf

    def __enter__(self) -> Self:
        with self._lock:
            if self._is_open:
                raise DeviceError("this bench is already open")
            try:
                self._is_open, self._closing, self._snapshot = True, False, None
                shutdown.protect(self.close)
                for part in self._parts:
                    self._connections.connect(part)
                self._start()
            except BaseException as error:
                self.close(error)
                raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(error)

    def close(self, cause: BaseException | None = None) -> None:
        """Make every source safe, and let go of the instruments. Raises if a source may still be live."""
        try:
            with shutdown.uninterrupted():
                self._closing = True  # stops a measurement in another thread
                with self._lock:
                    live = self._let_go() if self._is_open else []
                if live:
                    raise DeviceError("\n".join([str(cause), *live] if isinstance(cause, HwnoiseError) else live))
        finally:
            if not self._is_open:
                shutdown.unprotect(self.close)

    def measure(self, drive: ArrayLike, repeats: int = 1) -> FloatArray:
        """Readings (pattern, repeat, channel) for drives (pattern, drive) in 0..1. The outputs then stay on."""
        patterns = checked_drive(drive, self.drives).astype(np.float64)
        return self._measure(list(patterns), whole_number(repeats, "repeats"))

    def measure_dark(self, repeats: int = 1) -> FloatArray:
        """Readings (repeat, channel) with each source that has a dark level set to it."""
        repeats = whole_number(repeats, "repeats")
        if not self.has_dark:
            raise DeviceError("this bench cannot go dark: give the source that turns the light off a dark level")
        return np.asarray(self._measure([None], repeats)[0])

    def reading_times_s(self) -> FloatArray:
        """For channels that are read in turn, the times of the first."""
        return self._times_s

    def duration_s(self, plan: Plan) -> float:
        return self.layout.duration_s(plan)

    def snapshot(self) -> Snapshot:
        if self._snapshot is None:
            raise DeviceError("the bench is not open: use it in a `with` block")
        return self._snapshot

    def _wiring_plan(self, one_at_a_time: bool) -> WiringPlan:
        return WiringPlan(self.sources, self.detectors, one_at_a_time, self.weights)

    def _start(self) -> None:
        """Sets everything up, from whatever state it is in. A held source comes on last."""
        self._faulted = True
        first_time = self._snapshot is None
        for output in self.layout.outputs:
            output.take_over(output.safe if first_time else output.rest)
        for detector in self.detectors:
            detector.prepare()
        self._keep_snapshot()
        if first_time:
            self._ask_before_start()
        self._apply({output: output.rest for output in self.layout.outputs})
        self._settle(self.layout.outputs)
        self._faulted = False

    def _ask_before_start(self) -> None:
        if self.before_start:
            self.before_start(self.snapshot())

    def _described(self) -> Snapshot:
        instruments = [part.describe() for part in self._parts]
        return Snapshot(
            kind="bench" if not self.layout.one_at_a_time else "bench, one drive at a time",
            units=", ".join(self._units) or None,
            bandwidth_hz=common([part.bandwidth_hz or part.own_bandwidth_hz for part in self.detectors]),
            integration_s=common([part.integration_s for part in self.detectors]),
            grid=self._grid,
            drive_bits=common([source.bits for source in self.sources if source.is_driven]),
            virtual=self._virtual or any("VIRTUAL" in (part.identity or "").upper() for part in instruments),
            instruments=instruments,
        )

    def _keep_snapshot(self) -> None:
        snapshot = self._described()
        if self._snapshot is None and len(self._units) > 1:
            _log.warning("the detectors read in different units (%s): calibrate each kind alone", snapshot.units)
        if self._snapshot not in (None, snapshot):
            raise DeviceError("after a fault, the instruments did not come back with the same settings")
        self._snapshot = snapshot

    @contextmanager
    def _measuring(self) -> Iterator[None]:
        with self._lock:
            if not self._is_open:
                raise DeviceError("the bench is not open: use it in a `with` block")
            if self._faulted:
                self._start()
            self._faulted = True
            self._confirm_sources()
            yield
            self._faulted = False

    def _measure(self, patterns: Sequence[FloatArray | None], repeats: int) -> FloatArray:
        readings, times_s = np.empty((len(patterns), repeats, self.channels)), np.empty((len(patterns), repeats))
        with self._measuring():
            for row, pattern in enumerate(patterns):
                column = 0
                for targets in self.layout.turns(pattern):
                    self._settle(self._apply(targets))
                    for detector in self.detectors:
                        burst = self._read(detector, repeats)
                        readings[row, :, column : column + detector.width] = burst.readings
                        if column == 0:
                            times_s[row] = burst.times_s
                        column += detector.width
                    # Readings count only if the sources were still as set when they ended.
                    self._confirm_sources()
            self._times_s = times_s.ravel()
        return readings

    def _apply(self, targets: Targets) -> list[Output]:
        """Returns the outputs that moved."""
        self._stop_if_closing()
        return [output for output, levels in targets.items() if output.move(levels)]

    def _settle(self, moved: Sequence[Output]) -> None:
        if settle_s := max((output.source.settle_s for output in moved), default=0):
            time.sleep(settle_s)

    def _confirm_sources(self) -> None:
        for output in self.layout.outputs:
            output.confirm()
            output.source.check_compliance()

    def _stop_if_closing(self) -> None:
        if self._closing:
            raise DeviceError("the bench was closed during a measurement")

    def _read(self, detector: Detector, repeats: int) -> Burst:
        bursts, missing = [], repeats
        while missing:
            self._stop_if_closing()
            readings, times_s = self._retried(detector, partial(detector.burst, missing))
            if not (0 < len(readings) <= missing and readings.shape[1:] == (detector.width,)):
                raise DeviceError(f"{detector.label} gave the shape {readings.shape} for ({missing}, {detector.width})")
            if np.isnan(readings).any():
                raise DeviceError(f"{detector.label} gave NaN")
            if times_s[0] <= self._latest_s:  # a virtual instrument can outrun its own sample clock
                times_s = times_s - times_s[0] + self._latest_s + np.ptp(times_s[:2])
            self._latest_s = float(times_s[-1])
            bursts.append((readings, times_s))
            missing -= len(readings)
        return Burst(*map(np.concatenate, zip(*bursts, strict=True)))

    def _retried(self, detector: Detector, read: Callable[[], _T]) -> _T:
        """Reading is safe to repeat, so a failed burst is thrown away and taken again."""
        attempt = 1
        while True:
            try:
                if attempt > 1:
                    self._confirm_sources()
                    detector.prepare()
                    self._keep_snapshot()
                result = read()
                detector.check()
                return result
            except LinkError as error:
                if attempt == _ATTEMPTS or not detector.can_retry:
                    raise
                _log.warning("%s. Measuring that burst again.", error)
                attempt += 1

    def _let_go(self) -> list[str]:
        try:
            return make_all_safe(self.layout.outputs, self._connections)
        finally:
            self._is_open = False
            for part in self._parts:
                with suppress(Exception):
                    part.abort() if self._faulted else part.release()
            self._connections.close()

    def __repr__(self) -> str:
        return f"Bench({', '.join(part.label for part in self._parts)})"


def all_of(kind: type, given: _T | Sequence[_T]) -> tuple[_T, ...]:
    parts = tuple(given) if isinstance(given, Sequence) else (given,)
    if not parts or not all(isinstance(part, kind) for part in parts):
        raise InputError(f"a bench needs at least one {kind.__name__.lower()}, and got {given!r:.80}")
    return parts


def common(values: Sequence[_T | None]) -> _T | None:
    return values[0] if len(set(values)) == 1 else None
