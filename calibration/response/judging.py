"""The verdict on a fitted response: the terms for what it misses, its problems, and how long it lasts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from hwnoise.calibration.response.curves import Response
from hwnoise.calibration.response.lifetime import lifetime_of
from hwnoise.calibration.response.misses import ProbeErrors, changing_share, find_miss
from hwnoise.calibration.results.wording import percent
from hwnoise.core.calibration import Problem
from hwnoise.core.estimate import Estimate
from hwnoise.core.held_out import HeldOut
from hwnoise.core.noise.miss import Miss
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.recording import Recording

# A miss is a problem from this share of the range on, if it also makes the error of one reading this much larger.
_LARGE, _WORSE = 0.005, 1.1
_LARGE_WITHOUT_PROBES = 0.02
_SHOWN_CHANNELS, _SHOWN_PATTERNS = 8, 100


@dataclass(frozen=True)
class Judged:
    noise: NoiseModel
    held_out: HeldOut | None = None
    problems: tuple[Problem, ...] = ()
    parameters: dict[str, tuple[Estimate, ...]] = field(default_factory=dict)


def judged(response: Response | None, noise: NoiseModel, recordings: Sequence[Recording]) -> Judged:
    """`noise` with the terms for what the response misses on random patterns."""
    if response is None:
        return Judged(noise)
    problems = list(_problems(response))
    if (errors := ProbeErrors.of(response, noise)) is None:
        if response.miss > _LARGE_WITHOUT_PROBES and not response.matrix_device:
            found = f"The response misses the measured means by {percent(response.miss)} of the largest signal (rms)."
            effect = "A run will miss by as much, and predictions do not hold that."
            advice = "Measure with the default plan, whose random patterns trace the response and check it."
            problems.append(Problem(code="response_misses", message=f"{found} {effect} {advice}"))
        return Judged(noise, None, tuple(problems), response.parameters or {})

    ranges, usable = np.ptp(errors.ends, axis=0), errors.usable
    size = float(np.sum(usable * ranges**2))
    miss, share, missed = find_miss(errors, noise), 0.0, 0.0
    noise_rms = float(np.sqrt(np.sum(usable * noise.variance(errors.signal)) / size))
    if miss:
        share = changing_share(errors, miss, response.seen.distinct)
        missed = float(np.sqrt(np.sum(usable * miss.sd_at(errors.signal) ** 2) / size))
        parts = {"pattern_error": 1 - share, "setting_error": share}
        noise = noise.replace(**{name: miss.scaled(part) for name, part in parts.items() if part})
        if missed > _LARGE and np.hypot(missed, noise_rms) > _WORSE * noise_rms and not response.matrix_device:
            problems.append(_large_miss(miss, missed, noise_rms, share))
    live = np.flatnonzero(usable.any(axis=0))
    shown = live[np.unique(np.linspace(0, live.size - 1, _SHOWN_CHANNELS).astype(np.int64))]
    drive = response.seen.drive[np.ix_(errors.rows, response.path.drive_of_channel(ranges.size)[shown])]
    held_out = HeldOut(
        patterns=np.unique(response.seen.distinct[errors.rows]).size,
        miss=missed,
        changing_share=share,
        noise=noise_rms,
        lifetime=lifetime_of(response, noise, recordings[0]),
        channels=shown,
        drive=drive[:_SHOWN_PATTERNS].round(4),
        error=(errors.error[:_SHOWN_PATTERNS, shown] / ranges[shown]).round(6),
    )
    return Judged(noise, held_out, tuple(problems), response.parameters or {})


def _problems(response: Response) -> Iterator[Problem]:
    if response.matrix_device:
        yield Problem(
            code="matrix_device",
            message="Every channel follows a weighted sum of many drives: this is a matrix device. "
            "Its channels cannot be set one by one, so a network placed on them loses most of its range. Make it a "
            "MatrixDevice, whose weights can be programmed, or calibrate hn.Products(measured, inputs=drives).",
        )
    if response.parameters == {}:
        yield Problem(
            code="function_misses",
            message="The function given as response fits clearly worse than a free curve. The model holds the free "
            "curve, and the function's parameters are not given. Check that it has a gain and an offset, and that "
            "its defaults are near the true values.",
        )


def _large_miss(miss: Miss, missed: float, noise_rms: float, changing: float) -> Problem:
    shared = miss.loadings is not None and np.sum(miss.loadings**2) > np.count_nonzero(miss.sd) / 2
    if changing > 0.5 and shared:
        cause = "It changes when a pattern is set again, in all channels together: look for a source that drifts."
    elif changing > 0.5:
        cause = "It changes when a pattern is set again: look for hysteresis, slow settling or drift."
    elif shared:
        cause = (
            "It is the same each time, and the channels share it: look for a supply or a source that sags under load."
        )
    else:
        cause = (
            "It is the same each time: look for crosstalk that is not linear, coarse drives, or a response that is "
            "sharper than the patterns resolve."
        )
    found = (
        f"On random patterns that it was not fitted to, the response misses by {percent(missed)} of the range (rms), "
        f"beside noise of {percent(noise_rms)}."
    )
    effect = "The twin and predictions hold this error, and averaging does not lower it."
    return Problem(code="response_misses", message=f"{found} {effect} {cause}")
