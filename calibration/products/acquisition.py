"""Measures a device that multiplies: one write of the weights at a time, each stored before the next."""

import logging
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from hwnoise.calibration.products.cells import fit_cells
from hwnoise.calibration.products.plans import MatrixPlan, further_matrices, matrix_plan
from hwnoise.calibration.products.writes import Writes
from hwnoise.core.arrays import FloatArray
from hwnoise.core.device import MatrixDevice, Seekable
from hwnoise.core.errors import DeviceError, FileError, InputError
from hwnoise.core.products.recording import MatrixRecording, VectorRole
from hwnoise.core.progress import progress_bar
from hwnoise.io.atomic import PathLike, sole_writer
from hwnoise.io.importing.recordings import reading_errors
from hwnoise.io.native import matrix_recordings
from hwnoise.io.native.netcdf import InPlaceWriter


def acquire_products(
    device: MatrixDevice,
    *,
    writes: int | None = None,
    repeats: int | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool | None = None,
    **unused: object,
) -> MatrixRecording:
    """See `acquire`. `unused` are its options that do not apply."""
    if given := [name for name, value in unused.items() if value is not None]:
        raise InputError(f"{given[0]} does not apply to a device that multiplies: give writes or repeats")
    if resume and out is None:
        raise InputError("resume needs out, the file of the interrupted run")
    plan = matrix_plan(device, writes, repeats)
    recording, finished = _blank(device, plan), 0
    with sole_writer(out):
        if out is not None and resume and Path(out).exists():
            recording, finished = _resumed(out, recording)
            if finished and isinstance(device, Seekable):
                device.seek(finished * len(plan.inputs))
        elif out is not None:
            matrix_recordings.create(out, recording, 0, overwrite=overwrite)
        _measure(device, recording, plan, finished, out, progress)
        if recording.writes == len(plan.weights) and plan.further_writes and _needs_more(recording):
            logging.getLogger(__name__).info(
                "The cells' curves are sharp, or the cells affect each other: %d more writes follow.",
                plan.further_writes,
            )
            more = further_matrices(plan.further_writes, plan.weights.shape[1:], device.signed_weights)
            recording, finished = _lengthened(recording, more), recording.writes
            if out is not None:
                matrix_recordings.create(out, recording, finished, overwrite=True)
            _measure(device, recording, plan, finished, out, progress)
    return recording


def _needs_more(recording: MatrixRecording) -> bool:
    try:
        return fit_cells(Writes(recording)).misses_much
    except InputError:  # `calibrate` will say why; the readings must not be lost here
        return False


def _blank(device: MatrixDevice, plan: MatrixPlan) -> MatrixRecording:
    return MatrixRecording(
        np.full((len(plan.weights), len(plan.inputs), device.channels), np.nan),
        weights=plan.weights,
        inputs=plan.inputs,
        roles=plan.roles,
        levels=plan.levels,
        signed_weights=bool(device.signed_weights),
        snapshot=device.snapshot() if hasattr(device, "snapshot") else None,
        simultaneous=getattr(device, "simultaneous", True),
        started_utc=datetime.now(UTC).isoformat(),
    )


def _lengthened(recording: MatrixRecording, more: FloatArray) -> MatrixRecording:
    blank = np.full((len(more), *recording.readings.shape[1:]), np.nan)
    readings, weights = np.concatenate([recording.readings, blank]), np.concatenate([recording.weights, more])
    return replace(recording, readings=readings, weights=weights)


def _resumed(out: PathLike, wanted: MatrixRecording) -> tuple[MatrixRecording, int]:
    with reading_errors(out):
        stored, finished = matrix_recordings.read_planned(out)
    for same, what in (
        (stored.weights.shape[1:] == wanted.weights.shape[1:], "the size of the tile has"),
        (stored.snapshot == wanted.snapshot, "the device's settings have"),
        (np.array_equal(stored.weights[: wanted.writes], wanted.weights), "the planned writes have"),
        (np.array_equal(stored.inputs, wanted.inputs), "the repeats have"),
    ):
        if not same:
            raise FileError(f"cannot resume {out}, since {what} changed")
    return stored, finished


def _measure(
    device: MatrixDevice,
    recording: MatrixRecording,
    plan: MatrixPlan,
    finished: int,
    out: PathLike | None,
    progress: bool | None,
) -> None:
    """Fills the readings of the unfinished writes."""
    slots, repeated = None if out is None else InPlaceWriter(out), plan.roles == VectorRole.REPEATED
    bursts = (~repeated, plan.inputs[~repeated], 1), (repeated, plan.inputs[repeated][:: plan.repeats], plan.repeats)
    with progress_bar("writing and measuring", recording.writes, progress, done=finished) as advance:
        for write in range(finished, recording.writes):
            device.program(recording.weights[write].copy())
            for rows, drive, repeats in bursts:
                readings, shape = device.measure(drive.copy(), repeats), (len(drive), repeats, device.channels)
                if np.shape(readings) != shape:
                    raise DeviceError(f"the device returned readings of the shape {np.shape(readings)}, not {shape}")
                recording.readings[write, rows] = np.reshape(readings, (-1, device.channels))
            if slots:
                slots.store(write, readings=recording.readings[write])
                slots.store(write, finished=np.ones(1))
            advance(1)
