"""Whether a device's error is still what its calibration says."""

import numpy as np

from hwnoise.calibration.upkeep.sampling import model_to_test, patterns_within, settled_readings, spans_of
from hwnoise.core.arrays import FloatArray, Seed
from hwnoise.core.calibration import Calibration
from hwnoise.core.device import Device
from hwnoise.core.errors import DeviceError
from hwnoise.core.held_out import GROWN, Verification
from hwnoise.core.noise.model import NoiseModel
from hwnoise.emulator import Emulator

PATTERNS, REPEATS = 16, 12
_TRIALS, _LEAST_TRIALS, _MOST_VALUES = 99, 39, 1 << 26
_MARGIN = 1.1  # on the twin's largest squared error, for the calibration's own uncertainty
_ONE_CHANNEL_GROWN = 2.0


def verify(cal: Calibration, device: Device, *, rng: Seed = None) -> Verification:
    """The twin takes the same test 99 times. The device fails if its error, in all or on one channel, is above each of
    those, and has grown enough to matter. So noise that the model holds raises about 2% false alarms at most.
    """
    noise, generator = model_to_test(cal, device), np.random.default_rng(rng)
    trials = int(np.clip(_MOST_VALUES // (PATTERNS * REPEATS * device.channels), _LEAST_TRIALS, _TRIALS))
    measured = _squared_errors(device, noise, generator)
    twins = np.array(
        [_squared_errors(Emulator(noise=noise, rng=each), noise, each) for each in generator.spawn(trials)]
    )
    widths, expected = np.ptp(spans_of(noise), axis=0), twins.mean(axis=0)
    live = widths > 0
    # A curve's table is not finer than this, so a device without noise is not held to more.
    scale = expected[live] + (5e-4 * widths[live]) ** 2
    ratios, chance = measured[live] / scale, twins[:, live] / scale
    moved = ratios > max(_MARGIN * chance.max(), _ONE_CHANNEL_GROWN**2)
    grown = ratios.mean() > max(_MARGIN * chance.mean(axis=1).max(), GROWN**2)
    worst_first = np.argsort(-ratios)[: moved.sum()]
    return Verification(
        holds=not (grown or moved.any()),
        error=float(np.sqrt(measured[live].sum() / np.sum(widths**2))),
        expected=float(np.sqrt(expected[live].sum() / np.sum(widths**2))),
        moved_channels=tuple(np.flatnonzero(live)[worst_first].tolist()),
        readings=PATTERNS * (REPEATS + noise.settling_readings),
    )


def _squared_errors(device: Device, noise: NoiseModel, rng: np.random.Generator) -> FloatArray:
    """Each channel's mean squared error of one reading. An overload counts as an error of the whole span."""
    drive = patterns_within(noise, device.drives, PATTERNS, rng)
    errors = noise.path.signal_for(settled_readings(device, noise, drive, REPEATS)) - noise.signal(drive)[:, None]
    present = ~np.isnan(errors)
    if not present.any():
        raise DeviceError("the device returned only NaN")
    squares = np.where(np.isinf(errors), np.ptp(spans_of(noise), axis=0), errors) ** 2
    return np.asarray(np.sum(squares, axis=(0, 1), where=present) / np.maximum(present.sum(axis=(0, 1)), 1))
