"""The default plan, and the order in which patterns are measured."""

import numpy as np

from hwnoise.calibration.measuring.probing import default_probes
from hwnoise.core.arrays import FloatArray
from hwnoise.core.device import Device, Paced, Planned, checked_drive
from hwnoise.core.errors import InputError
from hwnoise.core.plan import Plan
from hwnoise.core.probes import ProbePlan

# Close together near zero, where additive, shot and multiplicative noise part ways.
_LEVELS = np.array([0.0, 0.03, 0.08, 0.15, 0.25, 0.35, 0.45, 0.55, 0.65, 0.75, 0.85, 0.93, 1.0])
_CODE_LEVELS = (0.15, 0.65)  # among the levels, so that crosstalk shows without interpolating the response
_MOST_SINGLED_DRIVES = 8


def default_patterns(drives: int) -> FloatArray:
    """Even levels, which trace the response, and uneven patterns, which show which drive feeds which channel.

    Up to 8 drives are raised one at a time, which gives the whole crosstalk matrix. Of more, each spells its number in
    binary, and again inverted, which takes only 2 log2(drives) patterns.
    """
    if 1 < drives <= _MOST_SINGLED_DRIVES:
        raised = np.eye(drives, dtype=np.int64)
    else:
        bits = (np.arange(drives) >> np.arange((drives - 1).bit_length())[:, None]) & 1
        raised = np.concatenate([bits, 1 - bits])
    return balanced(np.concatenate([np.repeat(_LEVELS[:, None], drives, axis=1), np.take(_CODE_LEVELS, raised)]))


def balanced(patterns: FloatArray) -> FloatArray:
    """The same patterns in an order in which their level follows neither time nor its square."""
    level = patterns.mean(axis=1) - patterns.mean()
    time = np.linspace(-1, 1, len(patterns))
    trends = np.stack([time, time**2 - np.mean(time**2)])
    # The seed is fixed so that a resumed run gets the same order.
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(len(patterns)), (64, 1)), axis=1)
    return np.asarray(patterns[orders[np.argmin(((level[orders] @ trends.T) ** 2).sum(axis=1))]])


def complete_plan(device: Device, plan: Plan | None = None) -> Plan:
    """`plan`, or else the device's own, with its patterns as (pattern, drive) and its dark and probes filled in."""
    plan = plan or (device.plan if isinstance(device, Planned) else None) or Plan()
    if plan.patterns is None:
        patterns = default_patterns(device.drives)
    else:
        patterns = (
            np.repeat(plan.patterns[:, None], device.drives, axis=1) if plan.patterns.ndim == 1 else plan.patterns
        )
        patterns = checked_drive(patterns, device.drives)
        patterns = balanced(patterns) if plan.order == "balanced" else patterns
    if plan.dark_repeats and not device.has_dark:
        raise InputError(
            "the plan asks for dark readings, but the device cannot go dark: give its sources a dark level"
        )
    dark_repeats = 2 * plan.repeats * device.has_dark if plan.dark_repeats is None else plan.dark_repeats
    probes = plan.patterns is None if plan.probes is None else plan.probes
    if probes is True:
        probes = default_probes(device.drives, len(patterns), plan.repeats, with_dark=dark_repeats > 0)
    return Plan(patterns=patterns, repeats=plan.repeats, dark_repeats=dark_repeats, probes=probes)


def probes_of(plan: Plan) -> ProbePlan | None:
    """The probes of a complete plan."""
    return plan.probes if isinstance(plan.probes, ProbePlan) else None


def duration_s(device: Paced, plan: Plan) -> float:
    """How long a complete plan should take, with its probes."""
    total = device.duration_s(plan.replace(probes=False))
    if probes := probes_of(plan):
        total += device.duration_s(Plan(patterns=probes.drive, repeats=probes.repeats, dark_repeats=0))
    return total
