"""How much to measure for a wanted precision, or within a time budget."""

import logging
import math
from datetime import timedelta
from typing import Annotated

from pydantic import Field

from hwnoise.calibration.calibrating import calibrate
from hwnoise.core.device import Device, Paced
from hwnoise.core.errors import InputError
from hwnoise.core.plan import Plan
from hwnoise.core.recording import Recording
from hwnoise.core.settings import Positive, Settings

MOST_PASSES, MOST_READINGS = 400, 1 << 28
_log = logging.getLogger(__name__)


class Goal(Settings):
    precision: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The half-width of the 95% interval over the value, for each term and total that is clearly above zero."""
    time_budget_s: Positive | None = None

    def fitted(self, plan: Plan, device: Device) -> Plan:
        """The plan with fewer repeats, if one pass of it would overrun the budget."""
        if self.time_budget_s is None or not isinstance(device, Paced):
            return plan
        while (needed_s := device.duration_s(plan)) > self.time_budget_s:
            if plan.repeats == 2:
                raise InputError(
                    f"a time budget of {self.time_budget_s:g} s is too short: the patterns take {needed_s:.3g} s even "
                    "with 2 repeats. Allow more time, or plan fewer patterns"
                )
            dark_repeats = plan.dark_repeats and max(plan.dark_repeats * 4 // 5, 2)
            plan = plan.replace(repeats=max(plan.repeats * 4 // 5, 2), dark_repeats=dark_repeats)
        _log.info("One pass of %d repeats should take %s.", plan.repeats, _clock(needed_s))
        return plan

    @staticmethod
    def pass_duration_s(plan: Plan, device: Device, measured_s: float) -> float:
        """The measured time falls short after a resume, and the device's own forecast may be optimistic."""
        return max(measured_s, device.duration_s(plan.replace(dark_repeats=0)) if isinstance(device, Paced) else 0.0)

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
