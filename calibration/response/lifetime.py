"""How long a calibration lasts, from the returns to the reference pattern."""

import numpy as np

from hwnoise.calibration.response.curves import Response
from hwnoise.calibration.response.smoothers import TINY
from hwnoise.core.held_out import GROWN, Lifetime
from hwnoise.core.noise.drift import Drift
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.probes import Role
from hwnoise.core.recording import Recording

_LEAST_RETURNS = 5
_STEADY = 2.5  # returns that scatter by chance, with no course, rarely have so much more variance than their steps show


def lifetime_of(response: Response, noise: NoiseModel, recording: Recording) -> Lifetime | None:
    """Drift is taken to go on as a random walk within the recording's length, and beyond it at a steady rate."""
    seen = response.seen
    rows = np.flatnonzero((seen.role == Role.REFERENCE) & (seen.run == 0))
    live = seen.usable[rows].all(axis=0)
    if rows.size < _LEAST_RETURNS or not live.any():
        return None
    # Drift that levels off is part of the calibrated error, and so is no reason to calibrate again.
    steady, wandering = np.zeros((2, live.sum()))
    for term in noise.terms:
        drift, variance_of_term = term.drift or Drift(), term.variance(seen.signal[rows[0]])[live]
        growing = sum(wander.fraction for wander in drift.wanders if wander.growing)
        steady += (1 - growing) * variance_of_term
        wandering += (drift.slow_fraction - growing) * variance_of_term
    scale = np.sqrt(steady + (1e-4 * np.abs(seen.signal[:, live]).max(axis=0)) ** 2 + TINY)
    levels, times = seen.signal[np.ix_(rows, live)] / scale, seen.first_reading[rows].astype(np.float64)
    length, scatter = float(np.ptp(times)), float(np.mean(np.diff(levels, axis=0) ** 2)) / 2
    chance = float(np.mean((seen.half_step[np.ix_(rows - seen.patterns, live)] / scale) ** 2))
    chance += float(np.mean(wandering / scale**2))
    first, second = np.triu_indices(rows.size, 1)
    lags = (times[second] - times[first]) / length
    moved = np.mean((levels[second] - levels[first]) ** 2, axis=1) - 2 * chance
    over_length = float(lags @ moved / (lags @ lags))
    variance = float(levels.var(axis=0, ddof=1).mean())
    drifts = over_length > 0 and (variance > _STEADY * scatter or variance > 2 * _STEADY * chance)
    share = (GROWN**2 - 1) / over_length if drifts else 1.0
    readings = length * min(share, np.sqrt(share))
    pace = recording.interval_s
    if recording.times_s is not None and recording.patterns > 1:
        pace = abs(recording.times_s[-1, 0] - recording.times_s[0, 0]) / np.ptp(recording.first_readings()[0])
    return Lifetime(readings=readings, seconds=readings * pace if pace else None, at_least=not drifts)
