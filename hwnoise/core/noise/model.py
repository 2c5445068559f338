"""The noise model: one definition for the sampler, the estimator and the predictor."""

import functools
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from hwnoise.core.arrays import FloatArray, IntArray, finite_array
from hwnoise.core.errors import InputError
from hwnoise.core.noise.detector import Balanced, Compression, Counting, as_detected
from hwnoise.core.noise.drift import Drift
from hwnoise.core.noise.events import Spikes, SpikeTerm, Telegraph, TelegraphTerm, event_terms
from hwnoise.core.noise.miss import Miss, PatternError, SettingError
from hwnoise.core.noise.response import Linear, Response, Table
from hwnoise.core.noise.signal_path import (
    AddDark,
    Amplify,
    ClipToRails,
    Crosstalk,
    Digitize,
    MixDrives,
    Respond,
    RoundDrive,
    SignalPath,
    Step,
)
from hwnoise.core.noise.structure import Structure
from hwnoise.core.noise.terms import (
    FIVE_TERMS,
    DriveNoise,
    OwnGain,
    OwnOffset,
    SharedGain,
    SharedOffset,
    ShotNoise,
    Structured,
    Term,
    UnevenGain,
    UnevenOffset,
)
from hwnoise.core.settings import Floats, Integers, NonNegative, Positive, Settings

TermName = Literal[
    "additive_uncorrelated", "additive_correlated", "multiplicative_uncorrelated", "multiplicative_correlated", "shot"
]
TERMS: tuple[TermName, ...] = get_args(TermName)
MOST_CHANNELS = 1 << 28
_SETTLED_AFTER = 7  # time constants, which leave a thousandth of a step
_LEAST_SPAN = 1e-9  # of the widest channel's
_PROFILES = ("additive_profile", "multiplicative_profile", "shot_profile")


class NoiseModel(Settings):
    """The noise of a row of analog neurons. One whose clean signal above dark is x_i puts out

        y_i = x_i (1 + √(2 D_M^C) u)(1 + √(2 D_M^U) u_i) + √(2 D_A^C) v + √(2 D_A^U) v_i + √(shot |x_i|) w_i

    with independent unit Gaussians, new at each shot; u and v are shared by all channels. A field holds D, per
    reading: its variance is 2 D. Only `shot` is a plain variance per unit of signal.

    The whole path is: drive → `drive_levels` → + drive noise → `drive_crosstalk` → `response` → `gain` →
    `crosstalk` → settling → x → the noise above, and the further terms → + `dark_offset` → `clip` → `adc_bits`.
    By default each step does nothing.

    Examples
    --------
    >>> import hwnoise as hn
    >>> noise = hn.NoiseModel(additive_uncorrelated=0.5, multiplicative_correlated=0.125)
    >>> noise.covariance([2, 4]).tolist()
    [[2.0, 2.0], [2.0, 5.0]]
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
    additive_loadings: Floats | None = None
    """How strongly `additive_correlated` reaches each channel: l in Cov = 2 D l l'. A fit gives them a mean of 1."""
    multiplicative_loadings: Floats | None = None
    structure: tuple[Structure, ...] = ()
    drift: dict[TermName, Drift] = Field(default_factory=dict)
    spikes: tuple[Spikes, ...] = ()
    telegraph: tuple[Telegraph, ...] = ()
    counting: Counting | None = None
    """Makes shot noise Poisson. This and the next two say how the detector shapes the terms above."""
    balanced: Balanced | None = None
    compression: Compression | None = None
    pattern_error: Miss | None = None
    """What the response misses, and misses alike whenever a pattern is set again."""
    setting_error: Miss | None = None
    """What it misses anew at each setting of the drives, as with hysteresis."""

    feeds: Integers | None = None
    """The drive of each channel. None: drive i feeds channel i."""
    idle_drives: Annotated[int, Field(ge=0, le=MOST_CHANNELS)] = 0
    """How many more drives follow the last one that feeds a channel."""
    drive_noise: NonNegative = 0.0
    """D of each drive's own noise, in drive units."""
    drive_levels: Annotated[int, Field(ge=2, le=1 << 24)] | None = None
    """How many even levels from 0 to 1 a drive can take: 256 for 8 bits. None: any value."""
    drive_rounding: Literal["nearest", "down"] = "nearest"
    drive_crosstalk: Floats | None = None
    """Crosstalk K before the response, as between heaters, given like `crosstalk`. With p = `drive_power`, the
    response acts on the effective drive (K · drive ^ p) ^ (1 / p)."""
    drive_power: Literal[1, 2] = 1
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
    channel_spans: Floats | None = None
    """(2, channel): the low and high signal that each channel can reach. Networks use these in place of `span`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in ("clip", "span"):
            if (ends := getattr(self, name)) and not ends[0] < ends[1]:
                raise InputError(f"{name} must be (low, high) with low < high, not {ends}")
        if self.idle_drives and self.feeds is None:
            raise InputError("idle_drives needs feeds")
        if self.adc_bits and not self.clip:
            raise InputError("adc_bits needs clip, the range of the converter")
        spans = self.channel_spans
        if spans is not None and (spans.shape[:-1] != (2,) or np.any(spans[0] > spans[1]) or self.span is None):
            raise InputError("channel_spans must be (low, high) as (2, channel), and needs span")
        for name in ("additive_loadings", "multiplicative_loadings"):
            if (values := getattr(self, name)) is not None and values.ndim != 1:
                raise InputError(f"{name} must have the shape (channel,), not {values.shape}")
        for name in (*_PROFILES, "gain", "dark_offset"):
            if (values := getattr(self, name)) is not None and values.ndim > 1:
                raise InputError(f"{name} must be one number, or one for each channel, not of shape {values.shape}")
        for name in (*_PROFILES, "feeds"):
            if (values := getattr(self, name)) is not None and values.min() < 0:
                raise InputError(f"{name} cannot be negative")
        for name in ("crosstalk", "drive_crosstalk"):
            if (values := getattr(self, name)) is not None and values.shape not in ((), values.shape[:1] * 2):
                raise InputError(f"{name} must be a number or a square matrix, not of shape {values.shape}")
        if self.drive_power != 1 and self.drive_crosstalk is None:
            raise InputError("drive_power needs drive_crosstalk")
        if len(set((counts := self._channel_counts()).values())) > 1:
            raise InputError(f"the model's parts have different channel counts: {counts}")
        return self

    def _channel_counts(self) -> dict[str, int]:
        counts = {name: value.shape[-1] for name, value in self if isinstance(value, np.ndarray) and value.ndim}
        counts |= {f"structure[{index}]": part.channels for index, part in enumerate(self.structure)}
        events = {term.name: term.part.channels for term in event_terms(self.spikes, self.telegraph)}
        counts |= {name: count for name, count in events.items() if count}
        counts |= {name: value.channels for name, value in self if isinstance(value, Miss)}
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

    # The terms and the signal path. All that samples or predicts works from these two.

    @property
    def terms(self) -> tuple[Term, ...]:
        """The sources of noise that are present."""
        return self._terms

    @functools.cached_property
    def _terms(self) -> tuple[Term, ...]:
        return tuple(as_detected(self._plain_terms(), self.counting, self.balanced, self.compression))

    def _plain_terms(self) -> list[Term]:
        def one_of_five(kind: type[Term], *details: Any) -> Term:
            stream = next(number for number, base in enumerate(FIVE_TERMS) if issubclass(kind, base))
            name = TERMS[stream]
            return kind(name, getattr(self, name), *details, drift=self.drift.get(name), stream=stream)

        offsets, gains = self.additive_loadings, self.multiplicative_loadings
        gain_variance = 2 * self.multiplicative_correlated * (1.0 if gains is None else gains**2)
        terms = [
            one_of_five(OwnOffset, self.additive_profile),
            one_of_five(SharedOffset if offsets is None else UnevenOffset, offsets),
            one_of_five(OwnGain, self.multiplicative_profile, gain_variance),
            one_of_five(SharedGain if gains is None else UnevenGain, gains),
            one_of_five(ShotNoise, self.shot_profile),
        ]
        for index, part in enumerate(self.structure):
            name = f"structure[{index}], {'multiplicative' if part.follows_signal else 'additive'} {part.kind}"
            terms.append(Structured(name, 1.0, drift=part.drift, stream=7 + index, part=part))
        terms.append(DriveNoise("drive_noise", self.drive_noise, stream=6, path=self.path, feeds=self.feeds))
        for name, kind in (("pattern_error", PatternError), ("setting_error", SettingError)):
            terms += [] if (miss := getattr(self, name)) is None else [kind(name, 1.0, miss=miss)]
        return [term for term in (*terms, *event_terms(self.spikes, self.telegraph)) if term.intensity]

    @property
    def path(self) -> SignalPath:
        def step(kind: type[Step], *settings: Any) -> list[Step]:
            return [] if settings[-1] is None else [kind(*settings)]

        low, high = self.clip or (0.0, None)
        code = (high - low) / (2**self.adc_bits - 1) if self.adc_bits and high is not None else None
        return SignalPath(
            (
                *step(RoundDrive, self.drive_rounding == "down", self.drive_levels),
                *step(MixDrives, self.drive_power, self.drive_crosstalk),
                Respond(self.response),
                *step(Amplify, self.gain),
                *step(Crosstalk, self.crosstalk),
            ),
            (*step(AddDark, self.dark_offset), *step(ClipToRails, low, high), *step(Digitize, low, code)),
        )

    def is_made_of(self, *kinds: type[Term | Step]) -> bool:
        """Whether it has no other terms and steps. A fast path asks this with those that it supports."""
        path = self.path
        return all(type(part) in kinds for part in (*self.terms, *path.to_signal, *path.to_reading))

    def scaled(
        self, factors: float | Mapping[str, float], drifts: Mapping[str, Drift | None] | None = None
    ) -> "NoiseModel":
        """Each term's variance times its factor; a term without one is switched off. `drifts` replaces their drifts."""
        fields: dict[str, Any] = {"structure": [], "spikes": [], "telegraph": [], "drift": {}, "channels": self.width}
        for term in self._plain_terms():
            factor = factors.get(term.name, 0.0) if isinstance(factors, Mapping) else factors
            drift = term.drift if drifts is None else drifts.get(term.name)
            if isinstance(term, Structured):
                fields["structure"] += [term.scaled(factor).replace(drift=drift)] if factor else []
            elif isinstance(term, SpikeTerm):
                fields["spikes"] += [term.scaled(factor)] if factor else []
            elif isinstance(term, TelegraphTerm):
                fields["telegraph"] += [term.scaled(factor).replace(drift=drift)] if factor else []
            else:
                fields[term.name] = term.scaled(factor)
                fields["drift"] |= {term.name: drift} if drift else {}
        return self.replace(**fields)

    def without_limits(self) -> "NoiseModel":
        """With no clipping and no rounding."""
        return self.replace(clip=None, adc_bits=None, drive_levels=None)

    # Second moments, before clipping and quantization.

    def variance(self, signal: ArrayLike) -> FloatArray:
        """The diagonal of `covariance`, for signals as (..., channel), without any channel-by-channel matrix."""
        x = np.atleast_1d(finite_array(signal, "signal")).astype(np.float64)
        self.require_width(x.shape[-1])
        return sum((term.variance(x) for term in self.terms), np.zeros_like(x))

    def covariance(self, signal: ArrayLike) -> FloatArray:
        """The covariance (channel, channel) of one shot, for a signal above dark (channel,)."""
        x = finite_array(signal, "signal", ["channel"]).astype(np.float64)
        self.require_width(len(x))
        total = np.diag(sum((term.variance(x) for term in self.terms if not term.shared), np.zeros_like(x)))
        for loadings in (term.loadings(x, np.eye(len(x))) for term in self.terms if term.shared):
            total += loadings.T @ loadings
        return total

    # From drive to signal, and back.

    def drive_of_channel(self, channels: int) -> IntArray:
        return np.arange(channels) if self.feeds is None else self.feeds

    @property
    def settling_readings(self) -> int:
        """How many readings of each pattern pass before it has settled."""
        return math.ceil(_SETTLED_AFTER * (self.settle_readings or 0))

    def mix(self, signal: FloatArray) -> FloatArray:
        """Apply the crosstalk along the last axis."""
        return signal if self.crosstalk is None else Crosstalk(self.crosstalk)(signal)

    def unmix(self, signal: FloatArray) -> FloatArray:
        """Undo the crosstalk along the last axis."""
        return signal if self.crosstalk is None else Crosstalk(self.crosstalk).undo(signal)

    def signal(self, drive: FloatArray) -> FloatArray:
        """The settled, clean signal above dark (..., channel) for drives as (..., drive)."""
        return self.path.signal(drive if self.feeds is None else drive[..., self.feeds])

    def drive_for(self, signal: FloatArray) -> FloatArray:
        """The drive that each channel needs to give `signal`, or to come nearest to it."""
        return self.path.drive_for(signal)

    def extreme_signals(self, channels: int) -> FloatArray:
        """The lowest and the highest signal (2, channel) that each channel can give, before crosstalk."""
        ends = self.response(self.response.branch()) * (1.0 if self.gain is None else self.gain)
        return np.broadcast_to([np.minimum(*ends), np.maximum(*ends)], (2, channels))

    def span_ends(self) -> FloatArray:
        """The ends of the span that networks use, the one nearer to dark first: as (2,), or (2, channel).

        A channel whose noise outweighs its span would do more harm than a dead one, so it counts as typically wide.
        """
        return self._span_ends

    @functools.cached_property
    def _span_ends(self) -> FloatArray:
        assert self.span is not None
        if (spans := self.channel_spans) is None:
            return np.array(sorted(self.span, key=abs))
        near, far = np.where(np.abs(spans[0]) <= np.abs(spans[1]), spans, spans[::-1])
        widths = np.abs(far - near)
        useful = widths > np.maximum(2 * np.sqrt(self.variance(near)), _LEAST_SPAN * widths.max())
        typical = np.median(widths[useful]) if useful.any() else np.ptp(self.span)
        return np.array(
            [near, np.where(useful | ~useful.any() & (widths > 0), far, near + np.copysign(typical, far - near))]
        )

    def on_device(self, channels: int) -> "NoiseModel":
        """The model with its channel count attached, and the span that its response and `clip` allow."""
        self.require_width(channels)
        if self.span:
            return self.replace(channels=channels)
        return self.replace(channels=channels, span=self.span_within(self.extreme_signals(channels)))

    def span_within(self, ends: FloatArray) -> tuple[float, float] | None:
        """The range in which any pattern can be reached, if each channel's own signal lies between `ends` (2, channel).

        With crosstalk that is narrower than the range of even patterns: a channel beside a bright one is never dark.
        """
        own = np.sort(ends, axis=0)
        reach = self.mix(own)
        if self.crosstalk is not None and (live := own[1] > own[0]).any():
            plus, minus = (sums[live] for sums in Crosstalk(self.crosstalk).inverse_row_sums(live.size))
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
