"""How much to measure for a wanted precision, or within a time budget."""

import logging
import math
from datetime import timedelta
from typing import Annotated

from pydantic import Field

from hwnoise.calibration.calibrating import calibrate
from hwnoise.calibration.measuring.plans import duration_s, probes_of
from hwnoise.core.device import Device, Paced
from hwnoise.core.errors import InputError
from hwnoise.core.plan import Plan
from hwnoise.core.recording import Recording
from hwnoise.core.settings import Positive, Settings

MOST_PASSES, MOST_READINGS = 400, 1 << 28
_LEAST_REPEATS_WITH_PROBES = 10
_log = logging.getLogger(__name__)


class Goal(Settings):
    precision: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The half-width of the 95% interval over the value, for each term and total that is clearly above zero."""
    time_budget_s: Positive | None = None

    def fitted(self, plan: Plan, device: Device) -> Plan:
        """The plan with fewer repeats, if one pass of it would overrun the budget."""
        if self.time_budget_s is None or not isinstance(device, Paced):
            return plan
        full, probes = plan, probes_of(plan)
        while (needed_s := duration_s(device, plan)) > self.time_budget_s:
            if probes and plan.repeats <= _LEAST_REPEATS_WITH_PROBES:
                _log.warning("The time budget leaves no room for random patterns, so nothing will check the response.")
                return self.fitted(full.replace(probes=False), device)
            if plan.repeats == 2:
                raise InputError(
                    f"a time budget of {self.time_budget_s:g} s is too short: the patterns take {needed_s:.3g} s even "
                    "with 2 repeats. Allow more time, or plan fewer patterns"
                )
            dark_repeats = plan.dark_repeats and max(plan.dark_repeats * 4 // 5, 2)
            plan = plan.replace(repeats=max(plan.repeats * 4 // 5, 2), dark_repeats=dark_repeats)
            if probes:
                fewer = max(probes.repeats * plan.repeats // full.repeats, 2)
                plan = plan.replace(probes=probes.replace(repeats=fewer))
        _log.info("One pass of %d repeats should take %s.", plan.repeats, _clock(needed_s))
        return plan

    @staticmethod
    def pass_duration_s(plan: Plan, device: Device, measured_s: float) -> float:
        """The measured time falls short after a resume, and the device's own forecast may be optimistic."""
        later_pass = plan.replace(dark_repeats=0, probes=False)
        if not isinstance(device, Paced):
            return measured_s
        forecast_s = device.duration_s(later_pass)
        share = forecast_s / max(duration_s(device, plan), 1e-9) if probes_of(plan) else 1.0
        return max(measured_s * share, forecast_s)

    def more_passes(
        self, recording: Recording, done: int, pass_s: float, spent_s: float, seen: dict[str, tuple[int, float]]
    ) -> int:
        """`seen` keeps the passes done and the precision reached when each term was first the least precise."""
        if self.precision is None and self.time_budget_s is None:
            return 0
        limits = {
            "the most that one run takes": min(MOST_PASSES, MOST_READINGS * done // recording.readings.size) - done
        }
        if self.time_budget_s is not None:
            limits["the time budget"] = int((self.time_budget_s - spent_s) / max(pass_s, 1e-6))
        reason, allowed = min(limits.items(), key=lambda limit: limit[1])
        more, state = max(allowed, 0), ""
        if self.precision is not None:
            if (least := _least_precise(recording)) is None:
                _log.warning("Stopping: these readings determine no noise term. Calibrate them to see why.")
                return 0
            name, reached = least
            if reached <= self.precision:
                _log.info("The precision is reached: ±%.2g%% on %s.", 100 * reached, name)
                return 0
            state = f"{name} is known to ±{100 * reached:.2g}%. "
            done_then, reached_then = seen.setdefault(name, (done, reached))
            if done >= 4 * done_then and 0.85 < reached / reached_then < 1.15:
                advice = "Take more dark repeats, or add dim levels." if name.startswith("additive") else "Add levels."
                _log.warning("%sStopping, since more passes do not narrow it. %s", state, advice)
                return 0
            # The margin spares most runs a second forecast.
            needed = math.ceil(done * 1.1 * (reached / self.precision) ** 2) - done
            if needed <= more:
                more, reason = needed, f"±{100 * self.precision:g}%"
        if more:
            _log.info("%sMeasuring %d more passes to reach %s: about %s.", state, more, reason, _clock(more * pass_s))
        elif state:
            _log.warning("%sStopping short of ±%g%%, at %s.", state, 100 * (self.precision or 0), reason)
        return more


def _least_precise(recording: Recording) -> tuple[str, float] | None:
    estimates = calibrate(recording).estimates
    known = {name: estimate for name, estimate in estimates.items() if estimate and estimate.value > 0}
    widths = {
        name: (each.high - each.low) / (2 * each.value) for name, each in known.items() if name != "dark_variance"
    }
    # A term that may be zero can never be known to a fraction of itself.
    clear = {name: width for name, width in widths.items() if known[name].low > known[name].value / 2}
    if clear:
        return max(clear.items(), key=lambda item: item[1])
    return min(widths.items(), key=lambda item: item[1], default=None)


def _clock(seconds: float) -> str:
    return f"{seconds:.2g} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))
