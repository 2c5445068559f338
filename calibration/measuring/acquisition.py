"""Measures what `calibrate` needs."""

import functools
import time
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.calibration.measuring.goals import Goal
from hwnoise.calibration.measuring.plans import complete_plan, probes_of
from hwnoise.core.device import Device, Planned, require_device
from hwnoise.core.plan import Plan
from hwnoise.core.probes import ProbePlan
from hwnoise.core.recording import Recording
from hwnoise.io.atomic import PathLike, sole_writer
from hwnoise.io.importing.recordings import reading_errors
from hwnoise.io.native.netcdf import finished_part, read_planned
from hwnoise.io.recorder import record


def acquire(
    device: Device,
    patterns: ArrayLike | None = None,
    *,
    repeats: int | None = None,
    dark_repeats: int | None = None,
    precision: float | None = None,
    time_budget_s: float | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool | None = None,
) -> Recording:
    """Measure the dark, then `repeats` readings of each pattern: by default the device's own plan, or ours.

    With `out`, each finished pattern is on the disk before the next is measured, and `resume` continues such a file.
    With `precision` (0.05 is ±5% at 95% confidence) or `time_budget_s`, the patterns are measured over and over until
    the first of the two is reached. How long that will take is logged after the first pass.
    """
    require_device(device)
    started = time.monotonic()
    goal = Goal(precision=precision, time_budget_s=time_budget_s)
    given = {"patterns": patterns, "repeats": repeats, "dark_repeats": dark_repeats}
    own = (device.plan if isinstance(device, Planned) else None) or Plan()
    if patterns is not None and probes_of(own):
        own = own.replace(probes=None)  # their places were among other patterns
    plan = complete_plan(device, own.replace(**{name: value for name, value in given.items() if value is not None}))
    plan = goal.fitted(plan, device)
    assert plan.patterns is not None
    one_pass, passes, probes = plan.patterns, 1, probes_of(plan)
    with sole_writer(out):
        if resume and out is not None and Path(out).exists():
            passes, probes = _as_planned(out, len(one_pass))
        measure = functools.partial(
            record,
            device,
            repeats=plan.repeats,
            dark_repeats=plan.dark_repeats or 0,
            probes=probes,
            out=out,
            progress=progress,
        )
        recording = measure(np.tile(one_pass, (passes, 1)), resume=resume, overwrite=overwrite)
        pass_s = goal.pass_duration_s(plan, device, (time.monotonic() - started) / passes)
        seen: dict[str, tuple[int, float]] = {}
        while more := goal.more_passes(recording, passes, pass_s, time.monotonic() - started, seen):
            passes += more
            recording = measure(np.tile(one_pass, (passes, 1)), extends=recording, overwrite=True)
        return recording


def _as_planned(out: PathLike, patterns: int) -> tuple[int, ProbePlan | None]:
    """The passes and probes of an interrupted run. It may already have been lengthened to meet a goal."""
    with reading_errors(out):
        fields, _ = read_planned(out)
        planned = len(fields["readings"])
        probes = finished_part(fields, planned).probes
    return max(planned // patterns, 1), probes.plan if probes else None
