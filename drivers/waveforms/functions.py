"""A waveform's source and detector, made from plain Python functions."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveInt, PrivateAttr, StrictBool

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.errors import DeviceError
from hwnoise.drivers.functions import Functions
from hwnoise.drivers.parts import Burst, Player, Recorder, Span, Wait, mark_overloads
from hwnoise.drivers.waveforms.frame import MARKER_SLOTS


class WaveformSource(Functions, Player):
    """Plays waveforms for a `WaveformBench`. It takes the keys of any source, such as `limits` and `safe`.

    Parameters
    ----------
    write : callable
        Takes a 1-D array of levels, and puts them out. The safe level comes as a flat waveform.
    samples_per_slot : int
        How many times each slot's level is repeated in that array.
    repeating : bool
        Whether a waveform repeats until the next. If not, `write` is called again before each capture.

    Examples
    --------
    >>> import hwnoise as hn
    >>> hn.WaveformSource(print, limits=(0, 2.5), safe=0, samples_per_slot=4).label
    'the source print'
    """

    write: Callable[[FloatArray], object]
    channels: Literal[1] = 1
    samples_per_slot: PositiveInt = 1
    repeating: StrictBool = False
    settle_s: Wait = 0.0
    _slots: int = PrivateAttr(MARKER_SLOTS)

    def __init__(self, write: Callable[[FloatArray], object], **settings: Any) -> None:
        super().__init__(**{"write": write, **settings})

    @property
    def label(self) -> str:
        return self.named("source", self.write)

    @property
    def reads_back(self) -> bool:
        return False

    @property
    def loops(self) -> bool:
        return self.repeating

    def play(self, levels: FloatArray, slot_s: float | None) -> None:
        self._slots = len(levels)
        self.call(self.write, np.repeat(levels, self.samples_per_slot))

    def read_levels(self) -> FloatArray:
        raise DeviceError(f"{self.label} cannot be read back")

    def write_levels(self, levels: FloatArray, changed: IntArray) -> None:
        self.write_blind(levels)

    def write_blind(self, levels: FloatArray) -> None:
        self.play(np.repeat(levels, self._slots), None)


class WaveformDetector(Functions, Recorder):
    """Captures waveforms for a `WaveformBench`.

    Parameters
    ----------
    read : callable
        Returns a new trace as a 1-D array. It may start at any moment, but must hold one whole waveform.
    samples_per_slot : float
        The trace's sample rate times the length of a slot. It need not be whole.
    range : (float, float), optional
        Samples at or beyond its ends are overloads.
    reading_s : float
        How long one capture takes, for forecasts.

    Examples
    --------
    >>> import hwnoise as hn
    >>> hn.WaveformDetector(list, samples_per_slot=12.5, units="V").unit
    'V'
    """

    read: Callable[[], Any]
    channels: Literal[1] = 1
    samples_per_slot: Annotated[float, Field(ge=1)] = 1.0
    range: Span | None = None
    reading_s: Wait = 0.0

    def __init__(self, read: Callable[[], Any], **settings: Any) -> None:
        super().__init__(**{"read": read, **settings})

    @property
    def label(self) -> str:
        return self.named("detector", self.read)

    def trace(self, slot_s: float | None) -> tuple[FloatArray, float]:
        samples = np.squeeze(self.numbers(self.call(self.read))).astype(np.float64)
        if samples.ndim != 1 or np.isnan(samples).any():
            raise DeviceError(f"{self.label} must read one trace without NaN, but gave the shape {samples.shape}")
        return mark_overloads(samples, *self.range) if self.range else samples, self.samples_per_slot

    def burst(self, most: int) -> Burst:
        raise DeviceError(f"{self.label} reads waveforms: put it on a WaveformBench")

    def duration_s(self, repeats: int) -> float:
        return self.reading_s
