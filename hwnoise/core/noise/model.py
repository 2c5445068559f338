"""The noise model: one definition for the sampler, the estimator and the predictor."""

from typing import Annotated, Literal, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from hwnoise.core.arrays import FloatArray, IntArray, finite_array
from hwnoise.core.errors import InputError
from hwnoise.core.noise.drift import Drift
from hwnoise.core.noise.response import Linear, Response, Table
from hwnoise.core.noise.structure import Structure
from hwnoise.core.settings import Floats, Integers, NonNegative, Positive, Settings

Term = Literal[
    "additive_uncorrelated", "additive_correlated", "multiplicative_uncorrelated", "multiplicative_correlated", "shot"
]
TERMS: tuple[Term, ...] = get_args(Term)
MOST_CHANNELS = 1 << 28
_PROFILES = ("additive_profile", "multiplicative_profile", "shot_profile")


class PrivateVariances(NamedTuple):
    """Given the shared gain g, a channel's own noise has the variance additive + multiplicative (g x)² + shot |x|."""

    additive: FloatArray
    multiplicative: FloatArray
    shot: FloatArray


class NoiseModel(Settings):
    """The noise of a row of analog neurons. One whose clean signal above dark is x_i puts out

        y_i = x_i (1 + √(2 D_M^C) u)(1 + √(2 D_M^U) u_i) + √(2 D_A^C) v + √(2 D_A^U) v_i + √(shot |x_i|) w_i

    with independent unit Gaussians, new at each shot; u and v are shared by all channels. A field holds D, per
    reading: its variance is 2 D. Only `shot` is a plain variance per unit of signal.

    The whole path is: drive + drive noise → `response` → `gain` → `crosstalk` → settling → x → the noise above,
    plus `structure` → + `dark_offset` → `clip` → `adc_bits`. By default each step does nothing.
    """

    additive_uncorrelated: NonNegative = 0.0
    additive_correlated: NonNegative = 0.0
    multiplicative_uncorrelated: NonNegative = 0.0
    multiplicative_correlated: NonNegative = 0.0
    shot: NonNegative = 0.0
    split_known: bool = True
    """False where only totals could be measured. They stand in the uncorrelated fields; see `extremes`."""

    additive_profile: Floats | None = None
    """Each channel's factor on `additive_uncorrelated`. The next two do the same for their terms."""
    multiplicative_profile: Floats | None = None
    shot_profile: Floats | None = None
    structure: tuple[Structure, ...] = ()
    drift: dict[Term, Drift] = Field(default_factory=dict)

    feeds: Integers | None = None
    """The drive of each channel. None: drive i feeds channel i."""
    idle_drives: Annotated[int, Field(ge=0, le=MOST_CHANNELS)] = 0
    """How many more drives follow the last one that feeds a channel."""
    drive_noise: NonNegative = 0.0
    """D of each drive's own noise, in drive units."""
    response: Response = Field(default_factory=Linear)
    gain: Floats | None = None
    crosstalk: Floats | None = None
    """A number: the share of each neighbour's signal that a channel also reads. Or the matrix (to, from) itself."""
    settle_readings: Positive | None = None
    """The time constant with which the signal follows a new drive."""
    dark_offset: Floats | None = None
    clip: tuple[float, float] | None = None
    """The lowest and the highest reading, dark offset included."""
    adc_bits: Annotated[int, Field(ge=1, le=32)] | None = None

    channels: Annotated[int, Field(ge=1, le=MOST_CHANNELS)] | None = None
    span: tuple[float, float] | None = None
    """The signals above dark that every channel can reach. None: the model acts on activations as they are."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in ("clip", "span"):
            if (ends := getattr(self, name)) and not ends[0] < ends[1]:
                raise InputError(f"{name} must be (low, high) with low < high, not {ends}")
        if self.idle_drives and self.feeds is None:
            raise InputError("idle_drives needs feeds")
        if self.adc_bits and not self.clip:
            raise InputError("adc_bits needs clip, the range of the converter")
        for name in (*_PROFILES, "gain", "dark_offset"):
            if (values := getattr(self, name)) is not None and values.ndim > 1:
                raise InputError(f"{name} must be one number, or one for each channel, not of shape {values.shape}")
        for name in (*_PROFILES, "feeds"):
            if (values := getattr(self, name)) is not None and values.min() < 0:
                raise InputError(f"{name} cannot be negative")
        if self.crosstalk is not None and self.crosstalk.shape not in ((), self.crosstalk.shape[:1] * 2):
            raise InputError(f"crosstalk must be a number or a square matrix, not of shape {self.crosstalk.shape}")
        if len(set((counts := self._channel_counts()).values())) > 1:
            raise InputError(f"the model's parts have different channel counts: {counts}")
        return self

    def _channel_counts(self) -> dict[str, int]:
        counts = {name: len(value) for name, value in self if isinstance(value, np.ndarray) and value.ndim}
        counts |= {f"structure[{index}]": part.channels for index, part in enumerate(self.structure)}
        if isinstance(self.response, Table) and self.response.signal.ndim == 2:
            counts["response"] = len(self.response.signal)
        return counts | ({"channels": self.channels} if self.channels else {})

    @property
    def width(self) -> int | None:
        """The channel count that `channels` or any per-channel part fixes. None: the model fits any."""
        return next(iter(self._channel_counts().values()), None)

    def require_width(self, channels: int) -> None:
        if self.width not in (None, channels):
            raise InputError(f"the noise model has {self.width} channels, not {channels}")

    def extremes(self) -> tuple["NoiseModel", ...]:
        """The model itself; or, if the split is unknown, each total as wholly uncorrelated or wholly correlated."""
        if self.split_known:
            return (self,)
        additive = self.additive_uncorrelated + self.additive_correlated
        multiplicative = self.multiplicative_uncorrelated + self.multiplicative_correlated
        return tuple(
            self.replace(
                additive_uncorrelated=additive * (1 - offset_shared),
                additive_correlated=additive * offset_shared,
                multiplicative_uncorrelated=multiplicative * (1 - gain_shared),
                multiplicative_correlated=multiplicative * gain_shared,
                split_known=True,
            )
            for offset_shared in (0, 1)
            for gain_shared in (0, 1)
        )

    # Second moments, before clipping and quantization.

    def private_variances(self, channels: int) -> PrivateVariances:
        self.require_width(channels)
        variances = (2 * self.additive_uncorrelated, 2 * self.multiplicative_uncorrelated, self.shot)
        profiles = (getattr(self, name) for name in _PROFILES)
        return PrivateVariances(
            *(
                np.full(channels, variance if profile is None else variance * profile)
                for variance, profile in zip(variances, profiles, strict=True)
            )
        )

    def private_variance(self, signal: FloatArray) -> FloatArray:
        """The variance that no other channel shares, for signals as (..., channel)."""
        additive, multiplicative, shot = self.private_variances(signal.shape[-1])
        return additive + multiplicative * (1 + 2 * self.multiplicative_correlated) * signal**2 + shot * np.abs(signal)

    def drive_deviation(self, signal: FloatArray) -> FloatArray:
        """What one standard deviation of its drive's noise adds to each channel, to first order, before crosstalk."""
        slope = self.response.slope(self.drive_for(signal)) * (1.0 if self.gain is None else self.gain)
        return np.asarray(np.sqrt(2 * self.drive_noise) * slope)

    def variance(self, signal: ArrayLike) -> FloatArray:
        """The diagonal of `covariance`, for signals as (..., channel), without any channel-by-channel matrix."""
        x = np.atleast_1d(finite_array(signal, "signal")).astype(np.float64)
        total = self.private_variance(x) + 2 * self.additive_correlated + 2 * self.multiplicative_correlated * x**2
        for part in self.structure:
            total = total + part.variance() * (x**2 if part.follows_signal else 1.0)
        if self.drive_noise and self.crosstalk is None:
            total = total + self.drive_deviation(x) ** 2
        elif self.drive_noise:
            for index in np.ndindex(x.shape[:-1]):
                total[index] += (self._drive_mixing(x[index]) ** 2).sum(axis=0)
        return total

    def covariance(self, signal: ArrayLike) -> FloatArray:
        """The covariance (channel, channel) of one shot, for a signal above dark (channel,)."""
        x = finite_array(signal, "signal", ["channel"]).astype(np.float64)
        total = np.diag(self.private_variance(x)) + 2 * self.additive_correlated
        total += 2 * self.multiplicative_correlated * np.outer(x, x)
        for part in self.structure:
            mixing = part.mixing()
            total += (mixing @ mixing.T).toarray() * (np.outer(x, x) if part.follows_signal else 1.0)
        if self.drive_noise:
            from_drives = self._drive_mixing(x)
            total += from_drives.T @ from_drives
        return np.asarray(total)

    def _drive_mixing(self, x: FloatArray) -> FloatArray:
        feeds = self.drive_of_channel(x.size)
        return self.mix((feeds == np.arange(feeds.max() + 1)[:, None]) * self.drive_deviation(x))

    # From drive to signal, and back.

    def drive_of_channel(self, channels: int) -> IntArray:
        return np.arange(channels) if self.feeds is None else self.feeds

    def mix(self, signal: FloatArray) -> FloatArray:
        """Apply the crosstalk along the last axis."""
        if self.crosstalk is None:
            return signal
        if self.crosstalk.ndim:
            # Not a matrix product: the rounding of BLAS depends on how many rows come at once.
            return np.asarray(np.einsum("...j,ij->...i", signal, self.crosstalk))
        mixed = signal.astype(np.float64)
        mixed[..., 1:] += self.crosstalk * signal[..., :-1]
        mixed[..., :-1] += self.crosstalk * signal[..., 1:]
        return mixed

    def unmix(self, signal: FloatArray) -> FloatArray:
        """Undo the crosstalk along the last axis."""
        if self.crosstalk is None:
            return signal
        from scipy.linalg import solve_banded

        columns = signal.reshape(-1, signal.shape[-1]).T
        try:
            if self.crosstalk.ndim:
                return np.linalg.solve(self.crosstalk, columns).T.reshape(signal.shape)
            bands = np.outer([self.crosstalk, 1.0, self.crosstalk], np.ones(len(columns)))
            return np.asarray(solve_banded((1, 1), bands, columns).T.reshape(signal.shape))
        except np.linalg.LinAlgError as error:
            raise InputError("the crosstalk matrix is singular, so no drive can be found for a signal") from error

    def signal(self, drive: FloatArray) -> FloatArray:
        """The settled, clean signal above dark (..., channel) for drives as (..., drive)."""
        signal = self.response(drive if self.feeds is None else drive[..., self.feeds])
        return self.mix(signal if self.gain is None else signal * self.gain)

    def drive_for(self, signal: FloatArray) -> FloatArray:
        """The drive that each channel needs to give `signal`, or to come nearest to it."""
        wanted = self.unmix(signal)
        return self.response.inverse(wanted if self.gain is None else wanted / np.where(self.gain, self.gain, 1.0))

    def on_device(self, channels: int) -> "NoiseModel":
        """The model with its channel count attached, and the span that its response and `clip` allow."""
        self.require_width(channels)
        if self.span:
            return self.replace(channels=channels)
        ends = self.response(self.response.branch()) * (1.0 if self.gain is None else self.gain)
        return self.replace(channels=channels, span=self.span_within(np.broadcast_to(ends, (2, channels))))

    def span_within(self, ends: FloatArray) -> tuple[float, float] | None:
        """The range in which any pattern can be reached, if each channel's own signal lies between `ends` (2, channel).

        With crosstalk that is narrower than the range of even patterns: a channel beside a bright one is never dark.
        """
        own = np.sort(ends, axis=0)
        reach = self.mix(own)
        if self.crosstalk is not None and (live := own[1] > own[0]).any():
            # The sums of the positive and of the negative entries in each row of the inverse.
            net = self.unmix(np.ones(live.size))
            if self.crosstalk.ndim:
                gross = np.abs(self.unmix(np.eye(live.size))).sum(axis=0)
            else:
                gross = NoiseModel(crosstalk=-np.abs(self.crosstalk)).unmix(np.ones(live.size))
            plus, minus = (gross + net)[live] / 2, (gross - net)[live] / 2
            if np.all((plus > minus) & (minus > -1e-9)):
                low, high = reach[0].min(), reach[1].max()
                for _ in range(50):
                    low = ((own[0, live] + minus * high) / plus).max()
                    high = ((own[1, live] + minus * low) / plus).min()
                if high - low > np.ptp(reach) / 10:
                    reach = np.where(live, [[low], [high]], 0.0)
        if self.clip:
            dark = 0.0 if self.dark_offset is None else self.dark_offset
            reach = np.clip(reach, self.clip[0] - dark, self.clip[1] - dark)
        return _common_span(reach[0], reach[1])


def _common_span(lows: FloatArray, highs: FloatArray) -> tuple[float, float] | None:
    """The range within every live channel's own; or, where they have none in common, the range around them all."""
    live = highs > lows
    if not live.any():
        return None
    low, high = lows[live].max(), highs[live].min()
    return (float(low), float(high)) if low < high else (float(lows[live].min()), float(highs[live].max()))
