"""A few patterns within a calibration's span, measured on its device."""

import numpy as np

from hwnoise.calibration.measuring.probing import random_patterns
from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Calibration
from hwnoise.core.device import Device, require_device
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.provenance import Conditions


def model_to_test(cal: Calibration, device: Device) -> NoiseModel:
    """The calibration's model, if it says what this device should read. Drives nothing."""
    require_device(device)
    noise = cal.noise
    if cal.matrix is not None or cal.product_evidence is not None:
        raise InputError(
            "a calibration of matrix products cannot be verified or refreshed: calibrate again, and compare"
        )
    if noise.span is None or (cal.evidence.response is None and cal.held_out is None):
        raise InputError("the calibration has no response, since its recording has no drives: make one with acquire")
    drives = int(noise.drive_of_channel(noise.width or 1).max()) + 1 + noise.idle_drives
    if (noise.width, drives) != (device.channels, device.drives):
        raise InputError(
            f"the calibration has {noise.width} channels and {drives} drives, but the device has {device.channels} and "
            f"{device.drives}"
        )
    snapshot = device.snapshot()
    now = Conditions(**{name: getattr(snapshot, name) for name in Conditions.model_fields})
    if found := cal.provenance.mismatches(now):
        raise InputError(f"the calibration is not for this device, where {'; '.join(found)}. Calibrate it again")
    return noise


def spans_of(noise: NoiseModel) -> FloatArray:
    """Each channel's lowest and highest signal, as (2, channel)."""
    assert noise.span is not None
    common = np.array(noise.span)[:, None] + np.zeros(noise.width or 1)
    return common if noise.channel_spans is None else noise.channel_spans


def patterns_within(noise: NoiseModel, drives: int, count: int, rng: np.random.Generator) -> FloatArray:
    """Drives for random signals, as a run would send them. So none lies outside the range that was calibrated."""
    low, high = spans_of(noise)
    drive = np.zeros((count, drives))
    signal = low + (high - low) * random_patterns(count, low.size, rng)
    drive[:, noise.drive_of_channel(low.size)] = noise.drive_for(signal)
    return drive


def settled_readings(device: Device, noise: NoiseModel, drive: FloatArray, repeats: int) -> FloatArray:
    """As (pattern, repeat, channel). An overload counts as the end of the detector's range, if that is known."""
    lead_in = noise.settling_readings
    readings = np.asarray(device.measure(drive, lead_in + repeats), np.float64)[:, lead_in:]
    return np.clip(readings, *noise.clip) if noise.clip else readings
