"""How well a calibration holds: on patterns that it did not fit, and as time passes."""

from hwnoise.core.settings import Floats, Integers, Settings

GROWN = 1.2
"""A calibration holds while the error of one reading is within this factor of what it was."""


class Lifetime(Settings):
    """How long it takes drift to make the error of one reading `GROWN` times what it was when calibrated."""

    readings: float
    seconds: float | None = None
    at_least: bool = False
    """True if no drift was seen: the lifetime is then only the length of the recording."""

    def __str__(self) -> str:
        time = f"{float(f'{self.readings:.2g}'):,.0f} readings"
        if self.seconds is not None:
            time = f"{float(f'{self.seconds:.2g}'):,g} s ({time})"
        return f"{'at least' if self.at_least else 'about'} {time}"


class HeldOut(Settings):
    """Each random pattern, predicted by the fit to all other patterns. Sizes are rms, over each channel's range."""

    patterns: int
    miss: float
    """What the model misses of a pattern's mean, beyond the noise in that mean."""
    changing_share: float
    """The share of the miss's variance that changes when a pattern is set again."""
    noise: float
    """Of one reading."""
    lifetime: Lifetime | None = None
    channels: Integers
    """The few channels that `drive` and `error` show."""
    drive: Floats
    error: Floats
    """Measured less predicted, over the channel's range, as (pattern, channel)."""


class Verification(Settings):
    """Whether a device's error on a few new patterns is still what its calibration says."""

    holds: bool
    error: float
    """The rms error of one reading, over each channel's span."""
    expected: float
    """The same, from the calibration's twin."""
    moved_channels: tuple[int, ...] = ()
    """The channels whose own error has clearly grown."""
    readings: int

    def __bool__(self) -> bool:
        return self.holds

    def __str__(self) -> str:
        sizes = f"the error is {self.error:.2%} of the span, where {self.expected:.2%} is expected"
        if self.holds:
            return f"The calibration holds: {sizes}."
        moved = ", ".join(map(str, self.moved_channels[:8])) + ", ..." * (len(self.moved_channels) > 8)
        where = f" It has grown most on the channels {moved}." if moved else ""
        return f"The calibration no longer holds: {sizes}.{where} Refresh it, or calibrate again."

    __repr__ = __str__
