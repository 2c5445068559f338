"""Moves a source's levels: within its limits, in ramps, and back to safety."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from hwnoise.core.arrays import BoolArray, FloatArray
from hwnoise.core.errors import DeviceError, LimitError
from hwnoise.drivers.links import SilenceError
from hwnoise.drivers.parts import Player, Source

_log = logging.getLogger(__name__)


class Output:
    """Every level that reaches a source goes through here."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.low, self.high = source.bounds()
        self.safe = source.per_channel(source.safe)
        self._tolerance = source.level_tolerance
        self.forget()

    @property
    def name(self) -> str:
        names = self.source.channel_names
        return f"{self.source.label}, channel {', '.join(names[:16])}{' ...' * (len(names) > 16)}"

    def forget(self) -> None:
        self._levels: FloatArray | None = None
        self._playing = False
        self.rest = self.safe if self.source.hold is None else self.source.per_channel(self.source.hold)
        """Where it goes once the bench is set up, also after a fault."""

    def levels_of(self, drive: FloatArray) -> FloatArray:
        span = self.high - self.low
        if self.source.bits is not None:
            steps = 2**self.source.bits - 1
            # In this order, limits of (0, 255) give exactly whole numbers, which a cast to uint8 cannot spoil.
            drive, span = np.rint(drive * steps), span / steps
        # The clip only undoes rounding: drives were checked to lie in 0..1.
        return np.clip(self.low + drive * span, self.low, self.high)

    def rounded(self, drive: FloatArray) -> FloatArray:
        """The drive that is really applied."""
        return (self.levels_of(drive) - self.low) / (self.high - self.low)

    def take_over(self, target: FloatArray, *, stay_off: BoolArray | None = None) -> None:
        """From whatever state the instrument is in, to `target` with the outputs on."""
        source = self.source
        if self._playing:
            self.make_safe_blind()
        source.prepare()
        self._playing = False
        enabled = source.read_enabled()
        first, outside = target, False
        if source.reads_back:
            found = np.where(enabled, source.read_levels(), source.off_level or 0.0)
            inside = np.clip(found, self.low, self.high)
            if outside := bool(np.any(enabled & (np.abs(found - inside) > self._tolerance))):
                _log.warning("%s was found outside its limits, at %s", self.name, np.array2string(found, threshold=16))
            if source.max_step is not None:
                first = inside
                # A ramp from a misread level would begin with a jump.
                if not np.all(np.abs(source.read_levels() - found)[enabled] <= self._tolerance):
                    raise DeviceError(f"{self.name} does not read back the same level twice, so no ramp can start")
        # An output that is off still holds an old level, so the new one is confirmed before it is switched on.
        self._write(first, np.ones(source.width, bool))
        self._confirm_levels()
        for index in np.flatnonzero(~enabled if stay_off is None else ~enabled & ~stay_off):
            source.switch(int(index), True)
        if outside:
            source.prepare()  # its range was kept wide enough for the level that was found
        for levels in self._path(target):
            self._step(levels)

    def move(self, target: FloatArray) -> bool:
        """Returns whether anything changed."""
        assert self._levels is not None
        if np.array_equal(target, self._levels):
            return False
        if self.source.max_step is not None:
            self.confirm()
        for levels in self._path(target):
            self._step(levels)
        return True

    def program(self, target: FloatArray) -> None:
        """Like `move`, but it writes every channel, and `target` is set again after a fault."""
        for levels in list(self._path(target))[:-1]:
            self._step(levels)
        self._write(target, np.ones(self.source.width, bool))
        self.rest = target

    def play(self, levels: FloatArray, slot_s: float | None) -> None:
        assert isinstance(self.source, Player)
        self._require_within_limits(levels)
        self._playing = True
        self.source.play(levels, slot_s)

    def confirm(self) -> None:
        """Raise unless the source still has its settings, is on, and is at the levels last written."""
        self._confirm_levels()
        if not self.source.read_enabled().all():
            raise DeviceError(f"{self.name}: an output has gone off. Was it restarted, or did it trip?")

    def make_safe(self) -> None:
        """Returns only once the safe levels are confirmed."""
        source = self.source
        if source.max_step is None:
            self.make_safe_blind()
        off = np.asarray(self.safe == source.off_level)
        if self._is_as_left():
            self.move(self.safe)
            # A write that failed or went unanswered is also in `_levels`, and not every source can be read back.
            self._write(self.safe, np.ones(source.width, bool))
        else:
            self.take_over(self.safe, stay_off=off)
        for index in np.flatnonzero(off):
            source.switch(int(index), False)
        self._confirm_levels()
        if not np.array_equal(source.read_enabled(), ~off):
            raise DeviceError(f"{self.name}: an output did not switch")

    def make_safe_blind(self) -> None:
        """For an instrument that may obey but not answer. One that we never set is left alone."""
        if self._levels is not None:
            with suppress(Exception, SystemExit):
                for levels in list(self._path(self.safe)) or [self.safe]:
                    self.source.write_blind(levels)
                    self._levels = levels
                    self._pause()

    def ramp_steps(self, start: FloatArray, target: FloatArray) -> int:
        if self.source.max_step is None:
            return int(not np.array_equal(start, target))
        # A little under max_step, since levels are rounded on their way to the instrument.
        return math.ceil(float(np.max(np.abs(target - start) / self.source.max_step)) * 1.001)

    def _is_as_left(self) -> bool:
        if self._levels is None or self._playing:
            return False
        try:
            self.confirm()
        except SilenceError:
            raise  # setting it up again would only keep the other sources waiting
        except DeviceError:
            return False
        return True

    def _path(self, target: FloatArray) -> Iterator[FloatArray]:
        assert self._levels is not None
        start = self._levels
        steps = self.ramp_steps(start, target)
        for step in range(1, steps):
            yield np.clip(start + (target - start) * (step / steps), self.low, self.high)
        if steps:
            yield target

    def _step(self, levels: FloatArray) -> None:
        self._write(levels, levels != self._levels)
        self._pause()

    def _pause(self) -> None:
        if self.source.max_step is not None:
            time.sleep(self.source.step_s)

    def _require_within_limits(self, levels: FloatArray) -> None:
        if not np.all((self.low <= levels) & (levels <= self.high)):
            raise LimitError(f"{self.name}: {levels} is outside the limits")

    def _write(self, levels: FloatArray, changed: BoolArray) -> None:
        self._require_within_limits(levels)
        self._levels = levels
        self.source.write_levels(levels, np.flatnonzero(changed))

    def _confirm_levels(self) -> None:
        assert self._levels is not None
        self.source.check()
        if self.source.reads_back and not self._playing:
            found = self.source.read_levels()
            if (wrong := np.flatnonzero(~(np.abs(found - self._levels) <= self._tolerance))).size:
                index = wrong[0]
                raise DeviceError(
                    f"{self.source.label}, channel {self.source.channel_names[index]} "
                    f"reads back {found[index]:g}, but was set to {self._levels[index]:g}"
                )
