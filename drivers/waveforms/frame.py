"""The layout of a waveform, and finding its slots in a captured trace. Nothing here does I/O.

    | marker | pad | payload | marker | rest |

The first marker, the preamble, gives the delay. The second gives the ratio of the two instruments' clocks. Each new
waveform has its markers inverted, so that a capture of the one before is never taken for it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hwnoise.core.arrays import FloatArray

MARKER_SLOTS = 148
PAD_SLOTS = 8
_CODE = np.random.default_rng(0).permutation(np.resize([-1.0, 1.0], MARKER_SLOTS))
# Only this part is searched for, so that the tail of whatever is next to a marker cannot shift it.
_LEAD, _SOUGHT = 16, 128
# Of a correlation coefficient. Unrelated data reach 0.55, six deviations, once in 1e9 places.
_LEAST_MATCH = 0.55
_CLOCK_TOLERANCE = 2e-3  # crystals agree far better, but a generator may round its rate
_MIDDLE = 0.5


class Position(NamedTuple):
    """Where a frame lies in a trace, in samples."""

    start: float
    slot: float
    match: float


class Window(NamedTuple):
    """The part of each slot whose samples are averaged, in slots from its start."""

    start: float
    width: float


@dataclass(frozen=True)
class Frame:
    payload_slots: int
    marker_drives: tuple[float, float]
    rest_slots: int

    @property
    def payload(self) -> slice:
        return slice(MARKER_SLOTS + PAD_SLOTS, MARKER_SLOTS + PAD_SLOTS + self.payload_slots)

    @property
    def read_slots(self) -> int:
        return int(self.payload.stop) + MARKER_SLOTS

    @property
    def slots(self) -> int:
        return self.read_slots + self.rest_slots

    def drives(self, payload: FloatArray, sign: int) -> FloatArray:
        marker = np.where(sign * _CODE > 0, *self.marker_drives[::-1])
        return np.concatenate([marker, np.full(PAD_SLOTS, _MIDDLE), payload, marker, np.full(self.rest_slots, _MIDDLE)])

    def locate(self, trace: FloatArray, samples_per_slot: float, sign: int) -> Position | None:
        """None if the trace does not hold both markers."""
        from scipy.ndimage import maximum_filter1d

        distance = self.payload.stop * samples_per_slot
        if len(trace) < distance + (_SOUGHT + 1) * samples_per_slot:
            return None
        product, match = _matches(sign * without_overloads(trace), samples_per_slot)
        apart, slack = round(distance), int(_CLOCK_TOLERANCE * distance) + 1
        second_match = maximum_filter1d(match, 2 * slack + 1)[apart:]
        if not second_match.size:
            return None
        both = np.minimum(match[:-apart], second_match)
        if (best := both.max()) < _LEAST_MATCH:
            return None
        guess, near = int(np.argmax(both + match[:-apart])), int(samples_per_slot / 2) + 1
        first = _peak(product, guess, near)
        slot = (_peak(product, guess + apart, slack + near) - first) / self.payload.stop
        return Position(first - _LEAD * slot, slot, float(best))

    def read(self, trace: FloatArray, position: Position, window: Window) -> FloatArray:
        """The mean of a finite trace in each slot's window. A sample at its edge counts in part."""
        opens = position.start + (np.arange(self.read_slots) + window.start) * position.slot
        width, level = window.width * position.slot, trace.mean()
        sums = np.interp([opens, opens + width], np.arange(len(trace) + 1), np.r_[0.0, np.cumsum(trace - level)])
        return np.asarray(level + (sums[1] - sums[0]) / width)


def windows(position: Position) -> list[Window]:
    """Those worth trying, widest first. At this position each holds whole samples."""
    found: dict[tuple[int, int], None] = {}
    for share in (1.0, 0.75, 0.5, 0.25):
        width = max(1, round(share * position.slot))
        for shift in (0, 1, -1, 2, -2, 3, -3):  # of the window's middle, in eighths of a slot
            found[round(position.start + (0.5 + shift / 8) * position.slot - width / 2), width] = None
    return [Window((first - position.start) / position.slot, width / position.slot) for first, width in found]


def without_overloads(trace: FloatArray) -> FloatArray:
    finite = trace[np.isfinite(trace)]
    return np.clip(trace, finite.min(), finite.max()) if finite.size else np.zeros_like(trace)


def _matches(trace: FloatArray, samples_per_slot: float) -> tuple[FloatArray, FloatArray]:
    """The code's product with the trace at each sample, and its correlation coefficient."""
    from scipy.ndimage import uniform_filter1d
    from scipy.signal import oaconvolve

    length = int(_SOUGHT * samples_per_slot)
    code = _CODE[_LEAD + ((np.arange(length) + 0.5) / samples_per_slot).astype(np.int64)]
    code, trace = code - code.mean(), trace - trace.mean()
    product = oaconvolve(trace, code[::-1], "valid")
    # Noise that averages out within a slot should not lower the match.
    smooth = uniform_filter1d(trace, max(1, round(samples_per_slot / 2)))
    sums = np.cumsum(np.pad([smooth, smooth**2], ((0, 0), (1, 0))), axis=1)
    total, squares = sums[:, length:] - sums[:, :-length]
    # The floor keeps rounding errors in a flat stretch from looking like a match.
    spread = np.maximum(squares - total**2 / length, 1e-6 * length * smooth.var() + np.finfo(float).tiny)
    return product, product / (np.sqrt(spread) * np.linalg.norm(code))


def _peak(values: FloatArray, guess: int, reach: int) -> float:
    """The highest place near `guess`, between samples by a parabola."""
    first = max(guess - reach, 0)
    top = first + int(np.argmax(values[first : guess + reach + 1]))
    if not 0 < top < len(values) - 1:
        return float(top)
    before, at, after = values[top - 1 : top + 2]
    return top + float(np.clip((after - before) / (2 * (2 * at - before - after) or 1.0), -0.5, 0.5))
