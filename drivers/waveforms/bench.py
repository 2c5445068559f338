"""A `Device` whose channels are the time slots of one waveform."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field, StrictInt

from hwnoise.core.arrays import FloatArray
from hwnoise.core.device import Instrument, Snapshot
from hwnoise.core.errors import InputError
from hwnoise.core.plan import Plan
from hwnoise.core.settings import Positive, Settings
from hwnoise.drivers.bench import Bench, all_of
from hwnoise.drivers.links import Links
from hwnoise.drivers.parts import Detector, Player, Recorder, Source, now_s
from hwnoise.drivers.waveforms.channel import SlotChannel, first_frame
from hwnoise.drivers.waveforms.functions import WaveformDetector
from hwnoise.drivers.wiring_plan import WiringPlan

_PAYLOAD_SLOTS = 2048  # patterns with fewer slots share a waveform, since an upload costs far more than its slots
_UPLOAD_S = 0.1
# A function's trace may be only as long as what was played. A longer rest then makes room for the delay.
_LONGER_RESTS = (256, 4096, 65_536)


class Slots(Settings):
    """The `[waveform]` table of a bench file."""

    slots: Annotated[StrictInt, Field(ge=1, le=1 << 20)]
    slot_s: Positive | None = None
    swing: Annotated[float, Field(gt=0, le=1)] | None = None

    @property
    def rows(self) -> int:
        """How many patterns one waveform carries."""
        return max(1, _PAYLOAD_SLOTS // self.slots)

    @property
    def payload_slots(self) -> int:
        return max(self.slots, _PAYLOAD_SLOTS)

    def copies(self, patterns: int, repeats: int) -> int:
        """Spare rows carry repeats. Noise that a whole capture shares needs many captures, so only up to a root."""
        return max(1, min(self.rows // patterns, math.isqrt(repeats)))


class _SlotPlan(WiringPlan):
    def __init__(self, sources: Sequence[Source], detector: Detector, timing: Slots) -> None:
        super().__init__(sources, [detector], one_at_a_time=False)
        self.drives = self.channels = timing.slots
        self.player, self._timing, self._capture_s = self._driven[0], timing, detector.duration_s(1)

    def output_names(self) -> list[str]:
        names, at = super().output_names(), self._player_column
        return [*names[:at], *(f"{names[at]}, slot {slot}" for slot in range(self.drives)), *names[at + 1 :]]

    def schedule(self, plan: Plan) -> dict[str, FloatArray]:
        return {
            step: np.concatenate(list((levels | {self.player: np.resize(levels[self.player], self.drives)}).values()))
            for step, levels, _ in self._steps(plan)
        }

    def duration_s(self, plan: Plan) -> float:
        captures = [math.ceil(repeats / self._timing.copies(1, repeats)) for _, _, repeats in self._steps(plan)]
        return sum(_UPLOAD_S + self.player.source.settle_s + count * self._capture_s for count in captures if count)

    @property
    def _player_column(self) -> int:
        return sum(output.source.width for output in self.outputs[: self.outputs.index(self.player)])


class WaveformBench(Bench):
    """One modulator and one photodiode as a device with many channels: drive i and channel i are time slot i.

    On opening it plays a few test waveforms. From them it finds the delay, the part of a slot to read, and the tail
    that a symbol leaves in the next, which it then undoes. Its snapshot holds what it found. Limits apply to every
    sample, and leaving its `with` block in any way ends the waveform at the safe level.

    Parameters
    ----------
    sources : Source or list of Source
        One with one channel that can play: a `WaveformSource`, a Keysight 33500 or a Red Pitaya. Others are held.
    detector : Detector
        One with one channel that can capture: a `WaveformDetector`, an oscilloscope or a Red Pitaya.
    slots : int
        The number of drives and channels.
    slot_s : float, optional
        The length of a slot. Instruments need it.
    swing : float, optional
        The middle share of the limits that drives 0..1 span. By default all, unless undoing a slow modulator's tail
        needs the rest as headroom.
    plan, virtual, links
        As for a `Bench`.

    Examples
    --------
    >>> import numpy as np, hwnoise as hn
    >>> played = []
    >>> source = hn.WaveformSource(played.append, limits=(0, 1), safe=0)
    >>> detector = hn.WaveformDetector(lambda: np.convolve(played[-1], [0, 0, 0, 0.75, 0.25]))
    >>> with hn.WaveformBench(source, detector, slots=3) as bench:
    ...     bench.measure([[1.0, 0.2, 0.5]]).round(2).tolist()
    [[[1.0, 0.2, 0.5]]]
    """

    layout: _SlotPlan

    def __init__(
        self,
        sources: Source | Sequence[Source],
        detector: Detector | Sequence[Detector],
        *,
        slots: int,
        slot_s: float | None = None,
        swing: float | None = None,
        plan: Plan | None = None,
        virtual: bool = False,
        links: Links | None = None,
    ) -> None:
        self._timing = Slots(slots=slots, slot_s=slot_s, swing=swing)
        frame_slots = first_frame(self._timing.payload_slots).slots
        period_slots = _player_among(all_of(Source, sources)).period_slots(frame_slots, slot_s)
        self._recorder = _recorder_among(all_of(Detector, detector), slot_s).for_waveform(
            slot_s, frame_slots, period_slots
        )
        super().__init__(sources, self._recorder, plan=plan, virtual=virtual, links=links)
        self._channel = self._new_channel()
        self.patterns_at_once = self._timing.rows
        """So many patterns share a waveform, and take no longer than one."""

    def _new_channel(self) -> SlotChannel:
        return SlotChannel(self.layout.player, self._recorder, self._timing.payload_slots, self._timing.slot_s)

    def _wiring_plan(self, one_at_a_time: bool) -> WiringPlan:
        return _SlotPlan(self.sources, self._recorder, self._timing)

    def _ask_before_start(self) -> None:
        """Its snapshot is not whole until it has played, so `_start` asks later."""

    def _start(self) -> None:
        first_time = self._snapshot is None
        super()._start()
        if first_time:
            with self._measuring():
                self._channel = self._new_channel()
                rests = (self._channel.frame.rest_slots, *_LONGER_RESTS * isinstance(self._recorder, WaveformDetector))
                self._snapshot = self._described()
                self._channel.train(rests, self._timing.swing, partial(self._retried, self._recorder))
                self._snapshot = self._described()
            for output in self.layout.outputs:
                output.take_over(output.rest)
            super()._ask_before_start()

    def _described(self) -> Snapshot:
        snapshot, tail, slot_s = super()._described(), self._channel.tail, self._timing.slot_s
        settings = self._timing.model_dump(mode="json") | {"swing": tail.swing}
        measured = self._channel.measured if self._channel.is_trained else {}
        return snapshot.replace(
            kind="waveform bench",
            bandwidth_hz=self._recorder.bandwidth_hz or (0.5 / slot_s if slot_s else None),
            integration_s=None,
            drive_bits=snapshot.drive_bits if tail.swing == 1 and not tail.lag.share else None,
            instruments=[*snapshot.instruments, Instrument(driver="waveform", settings=settings, measured=measured)],
        )

    def _measure(self, patterns: Sequence[FloatArray | None], repeats: int) -> FloatArray:
        rows, copies = self._timing.rows, self._timing.copies(len(patterns), repeats)
        readings, times_s = np.empty((len(patterns), repeats, self.channels)), np.empty((len(patterns), repeats))
        with self._measuring():
            for first in range(0, len(patterns), rows):
                batch = patterns[first : first + rows]
                lit = self._send(batch)
                for repeat in range(0, repeats, copies):
                    self._stop_if_closing()
                    count, started_s = min(copies, repeats - repeat), now_s()
                    payload = self._retried(self._recorder, partial(self._channel.receive, lit=lit))
                    block = payload[: count * len(batch) * self.channels].reshape(count, len(batch), -1)
                    where = np.s_[first : first + rows, repeat : repeat + count]
                    readings[where] = block.swapaxes(0, 1)
                    row_s = min((now_s() - started_s) / rows, self.channels * (self._timing.slot_s or math.inf))
                    times_s[where] = started_s + row_s * np.arange(count * len(batch)).reshape(count, -1).T
                self._confirm_sources()
            # Patterns that share a waveform are not read one after the other, as times are expected to say.
            self._times_s = times_s.ravel() if np.all(np.diff(times_s.ravel()) >= 0) else np.empty(0)
        return readings

    def _send(self, batch: Sequence[FloatArray | None]) -> bool:
        """Sets the held sources, and hands the patterns over. Returns whether the markers will be lit."""
        player, size = self.layout.player, self._timing.payload_slots
        targets = next(self.layout.turns(batch[0]))
        level = targets.pop(player, player.safe)
        self._settle(self._apply(targets))
        if batch[0] is not None:
            self._channel.send(self._channel.tail.emphasised(np.resize(np.array(batch), size)))
            return True
        self._channel.send(np.resize((level - player.low) / (player.high - player.low), size))
        return all(output.source.dark is None for output in targets)


def _player_among(sources: Sequence[Source]) -> Player:
    driven = [source for source in sources if source.hold is None]
    if len(driven) != 1 or not isinstance(player := driven[0], Player) or player.width != 1 or not player.is_driven:
        raise InputError(
            "a waveform needs one source with one channel that can play it: a WaveformSource, keysight_33500 or "
            f"red_pitaya. Give any other a hold. Here these have none: {', '.join(part.label for part in driven)}"
        )
    if player.max_step is not None:
        raise InputError(f"{player.label} has a max_step, but a waveform jumps between slots: leave it out")
    return player


def _recorder_among(detectors: Sequence[Detector], slot_s: float | None) -> Recorder:
    if len(detectors) != 1 or not isinstance(recorder := detectors[0], Recorder) or recorder.width != 1:
        raise InputError(
            "a waveform needs one detector with one channel that can capture it: a WaveformDetector, an oscilloscope "
            f"or red_pitaya, not {', '.join(f'{part.label} with {part.width}' for part in detectors)}"
        )
    if slot_s is None and not isinstance(recorder, WaveformDetector):
        raise InputError(f"{recorder.label} needs slot_s, the length of a slot")
    return recorder
