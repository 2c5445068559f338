"""Measures what `calibrate` needs."""

from numpy.typing import ArrayLike

from hwnoise.calibration.plans import complete_plan
from hwnoise.core.device import Device, Planned
from hwnoise.core.plan import Plan
from hwnoise.core.recording import Recording
from hwnoise.io.atomic import PathLike
from hwnoise.io.recorder import record


def acquire(
    device: Device,
    patterns: ArrayLike | None = None,
    *,
    repeats: int | None = None,
    dark_repeats: int | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool | None = None,
) -> Recording:
    given = {"patterns": patterns, "repeats": repeats, "dark_repeats": dark_repeats}
    own = (device.plan if isinstance(device, Planned) else None) or Plan()
    plan = complete_plan(device, own.replace(**{name: value for name, value in given.items() if value is not None}))
    assert plan.patterns is not None
    return record(
        device,
        plan.patterns,
        plan.repeats,
        plan.dark_repeats or 0,
        out=out,
        resume=resume,
        overwrite=overwrite,
        progress=progress,
    )
