"""A long run in blocks of samples, with the calibration verified before each and refreshed if it no longer holds."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Calibration
from hwnoise.core.device import Device
from hwnoise.io.atomic import PathLike
from hwnoise.networks.outputs import Distribution, Votes
from hwnoise.networks.running.results import Run, RunCheck


def block_files(out: PathLike | None, samples: int, every: int) -> dict[int, Path | None]:
    """By each block's first sample. The first block goes to `out`, and the others beside it."""
    first = None if out is None else Path(out)
    return {
        start: first.with_name(f"{first.stem}.from{start}{first.suffix}") if first and start else first
        for start in range(0, samples, every)
    }


def run_verified(
    run_block: Callable[[FloatArray, Calibration, int], Run],
    inputs: FloatArray,
    device: Device,
    calibration: Calibration,
    every: int,
) -> Run:
    """`run_block` gets a block's samples, the calibration for them, and the number of the first."""
    checks, shares, parts = [], [], []
    for start in range(0, len(inputs), every):
        checks.append(RunCheck(start, calibration.verify(device)))
        calibration = calibration.refresh(device) if checks[-1].refreshed else calibration
        last = run_block(inputs[start : start + every], calibration, start)
        shares.append(last._votes.shares)
        parts.append(last._distribution)
    mean, votes = np.concatenate([part.mean for part in parts]), Votes(np.concatenate(shares), last.repeats)
    variance = np.concatenate([part.known_variance() for part in parts]) if last.repeats > 1 else None
    clipped = float(np.average([part.clipped for part in parts], weights=[len(part.mean) for part in parts]))
    whole = Distribution(mean, variance, lambda: votes, "measured", clipped, last.repeats)
    result = Run(whole, last._selection, inputs, last.layers, last.repeats, last.snapshot, last.started_utc)
    result.checks = tuple(checks)
    return result
