"""Sends values through the time slots of a waveform, after measuring the path that it takes."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from pydantic import JsonValue

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import DeviceError
from hwnoise.drivers.links import LinkError
from hwnoise.drivers.output import Output
from hwnoise.drivers.parts import Player, Recorder
from hwnoise.drivers.waveforms.frame import Frame, Position, Window, windows, without_overloads
from hwnoise.drivers.waveforms.tail import Tail, best_window, fit_tail

# A response with a fringe can be equally bright at both drives of one pair, but not of all.
_MARKER_DRIVES = ((0.1, 0.9), (0.1, 0.5), (0.37, 0.63), (0.63, 0.9))
_CLEAR_MATCH = 0.9
_TRAINING_WAVEFORMS = 4
_OVERLOADED_SHARE = 0.02  # of a window. Less comes from the jitter of its edges
Retried = Callable[[Callable[[], FloatArray]], FloatArray]


def first_frame(payload_slots: int) -> Frame:
    return Frame(payload_slots, _MARKER_DRIVES[0], rest_slots=16)


class SlotChannel:
    """One source and one detector. `train` comes first; then `send` and `receive` carry a payload."""

    def __init__(self, output: Output, detector: Recorder, payload_slots: int, slot_s: float | None) -> None:
        assert isinstance(output.source, Player)
        self._output, self._player, self._detector, self._slot_s = output, output.source, detector, slot_s
        self.frame, self.tail = first_frame(payload_slots), Tail()
        self._window, self._position = Window(0.0, 1.0), Position(0.0, 1.0, 0.0)
        self._sign = self._polarity = 1
        self._drives: FloatArray = np.empty(0)
        self._is_playing = self.is_trained = False

    @property
    def measured(self) -> dict[str, JsonValue]:
        position, window = self._first_position, self._window
        delay = position.start / position.slot
        if self._player.loops:
            delay %= self._player.period_slots(self.frame.slots, self._slot_s)
        return {
            "delay_slots": round(delay, 3),
            "samples_per_slot": round(position.slot, 6),
            "window": [round(window.start, 3), round(window.start + window.width, 3)],
            "tail": list(self.tail.later_shares),
            "drive_tail": {name: round(float(value), 4) for name, value in self.tail.lag._asdict().items()},
        }

    def train(self, rests: tuple[int, ...], swing: float | None, retried: Retried) -> None:
        """Find the markers, the best part of a slot to read, and the tail."""
        rng, size = np.random.default_rng(0), self.frame.payload_slots
        self._find_markers(rests, rng.random(size), retried)
        drives, traces, positions = [], [], []
        for index in range(_TRAINING_WAVEFORMS + 1):
            if index < _TRAINING_WAVEFORMS:  # the last is captured twice, which shows the noise
                self.send(rng.random(size))
            traces.append(retried(self._located_trace))
            drives.append(self._output.rounded(self._drives[: self.frame.read_slots]))
            positions.append(self._position)

        def read(window: Window) -> FloatArray:
            pairs = zip(traces, positions, strict=True)
            return np.array([self.frame.read(without_overloads(trace), at, window) for trace, at in pairs])

        self._first_position = positions[0]
        choices = windows(positions[0])
        self._window = choices[best_window(np.array(drives), [read(window) for window in choices])]
        readings = read(self._window)
        noise_variance = float(np.var(readings[-1] - readings[-2]) / 2)
        readings[np.array(list(map(self._overloads, traces, positions))) != 0] = np.nan
        self.tail = fit_tail(np.array(drives[:-1]), readings[:-1], noise_variance, swing)
        self.is_trained = True

    def send(self, payload: FloatArray) -> None:
        self._sign = -self._sign
        self._drives, self._is_playing = self.frame.drives(payload, self._sign), False

    def receive(self, *, lit: bool) -> FloatArray:
        """The payload's readings in a new capture. In the dark there are no markers, and any slots will do."""
        trace = self._located_trace() if lit else self._trace()[0]
        readings = self.tail.undone(self.frame.read(without_overloads(trace), self._position, self._window))
        if np.isinf(trace).any():
            overloads = self._overloads(trace, self._position)
            if abs(self.tail.later_shares[0]) > _OVERLOADED_SHARE:  # the next slot holds a tail of unknown size
                overloads = np.where(overloads, overloads, np.roll(overloads, 1))
            readings = np.where(overloads, np.copysign(np.inf, overloads), readings)
        return readings[self.frame.payload]

    def _overloads(self, trace: FloatArray, position: Position) -> FloatArray:
        """1, -1 or 0 for each slot."""
        high, low = (self.frame.read(1.0 * (trace == end), position, self._window) for end in (np.inf, -np.inf))
        return np.select([high > _OVERLOADED_SHARE, low > _OVERLOADED_SHARE], [1.0, -1.0], 0.0)

    def _trace(self) -> tuple[FloatArray, float]:
        if not (self._is_playing and self._player.loops):
            self._output.play(self._output.levels_of(self._drives), self._slot_s)
            self._is_playing = True
            time.sleep(self._player.settle_s)
        trace, samples_per_slot = self._detector.trace(self._slot_s)
        self._record_slots = len(trace) / samples_per_slot
        if samples_per_slot < self._detector.least_samples_per_slot * (1 - 1e-6):
            raise DeviceError(
                f"{self._detector.label} takes only {samples_per_slot:.3g} samples in a slot, too few to tell slots "
                "apart. Use a trigger, fewer slots, or a slot_s that is a whole number of its sample intervals"
            )
        return trace, samples_per_slot

    def _located_trace(self) -> FloatArray:
        trace, samples_per_slot = self._trace()
        if (position := self.frame.locate(trace, samples_per_slot, self._sign * self._polarity)) is None:
            raise LinkError(
                f"the trace of {self._detector.label} lacks the markers of the waveform that was played last, so its "
                "slots cannot be found. Check the light and the trigger, and that no old capture is returned"
            )
        self._position = position
        return trace

    def _find_markers(self, rests: tuple[int, ...], payload: FloatArray, retried: Retried) -> None:
        found: list[tuple[float, int, Frame]] = []

        def search() -> FloatArray:
            trace, samples_per_slot = self._trace()
            for polarity in (1, -1):
                if position := self.frame.locate(trace, samples_per_slot, self._sign * polarity):
                    # Of clear markers the first is kept, so that each opening plays the same.
                    found.append((min(position.match, _CLEAR_MATCH), polarity, self.frame))
            return trace

        for rest in rests:
            for pair in _MARKER_DRIVES:
                if not found or found[-1][0] < _CLEAR_MATCH:
                    self.frame = replace(self.frame, marker_drives=pair, rest_slots=rest)
                    self.send(payload)
                    retried(search)
            if found:
                _, self._polarity, self.frame = max(found, key=lambda entry: entry[0])
                return
        raise DeviceError(
            f"the waveform's markers are not in the trace of {self._detector.label}, so its slots cannot be found. "
            f"The trace is {self._record_slots:.0f} slots long, and needs {self.frame.read_slots} after the delay. "
            "Check that, the light, the detector's range, and the samples in a slot"
        )
