"""Measures what `calibrate` needs."""

import functools
import time
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.calibration.measuring.goals import Goal
from hwnoise.calibration.measuring.plans import complete_plan, probes_of
from hwnoise.core.device import Device, MatrixDevice, Planned, require_device
from hwnoise.core.errors import InputError
from hwnoise.core.plan import Plan
from hwnoise.core.probes import ProbePlan
from hwnoise.core.products.recording import MatrixRecording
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
    writes: int | None = None,
    precision: float | None = None,
    time_budget_s: float | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool | None = None,
) -> Recording | MatrixRecording:
    """Measure the dark, then `repeats` readings of each pattern: by default the device's own plan, or ours.

    Between our patterns come short probes, which return to the dark and to a reference, and set random patterns.

    Parameters
    ----------
    device
        An open device.
    patterns
        Drives in 0..1, as (pattern, drive) or as one level for each pattern. Only these are then set.
    repeats, dark_repeats
        The readings of each pattern (200) and of the dark (twice as many).
    writes
        On a device that multiplies, and without `patterns`: how many matrices to write, some twice. Random vectors
        follow each, some `repeats` times, and the result is a `MatrixRecording`.
    precision, time_budget_s
        The patterns are measured over and over until the first of the two is reached; 0.05 is ±5% at 95% confidence.
        How long that will take is logged after the first pass.
    out, resume, overwrite
        Each finished pattern is in the file `out` before the next is measured. `resume` continues such a file.
    progress
        Whether to show a progress bar. None: only for a long run.

    Examples
    --------
    >>> import hwnoise as hn
    >>> hn.acquire(hn.Emulator(4, hn.NoiseModel(shot=1e-3), rng=0)).probes
    Probes(7 dark, 8 reference, 53 random; 50 repeats each)
    """
    require_device(device)
    if patterns is None and hasattr(device, "program") and hasattr(device, "signed_weights"):
        from hwnoise.calibration.products.acquisition import acquire_products

        return acquire_products(
            cast("MatrixDevice", device),
            writes=writes,
            repeats=repeats,
            out=out,
            resume=resume,
            overwrite=overwrite,
            progress=progress,
            dark_repeats=dark_repeats,
            precision=precision,
            time_budget_s=time_budget_s,
        )
    if writes is not None:
        raise InputError("writes is for a device that multiplies, and cannot be given with patterns")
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
