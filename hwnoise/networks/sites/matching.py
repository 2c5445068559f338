"""Whether a calibration belongs to a device. Nothing here drives it."""

import numpy as np

from hwnoise.core.calibration import Calibration, Hardware, noise_of
from hwnoise.core.device import Device, Snapshot, require_device
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.response import Linear
from hwnoise.core.provenance import Conditions

_MEANING_OF_A_DRIVE = (
    "channels",
    "limits",
    "hold",
    "load",
    "mode",
    "bits",
    "regions",
    "slots",
    "slot_s",
    "swing",
    "signed_weights",
)


def model_for(device: Device, calibration: Hardware) -> NoiseModel:
    """The model with the device's span and channels, if the device can run a network by it. Needs no open device."""
    require_device(device)
    noise = noise_of(calibration)
    if noise.width not in (None, device.channels):
        raise InputError(f"the calibration has {noise.width} channels, but the device has {device.channels}")
    if device.drives < device.channels:
        raise InputError(
            f"a network needs a drive for each channel, but the device has {device.drives} for {device.channels}: "
            "calibrate and run it with one detector channel for each drive"
        )
    feeds = noise.drive_of_channel(device.channels)
    if feeds.max() >= device.drives or np.bincount(feeds).max() > 1:
        raise InputError("by the calibration, the channels do not each have a drive of their own on this device")
    if isinstance(calibration, Calibration) and noise.gain is None and noise.response == Linear():
        raise InputError("the calibration has no response, since its recording has no drives: make one with acquire")
    noise = noise if noise.span and noise.channels else noise.on_device(device.channels)
    if noise.span is None:
        raise InputError("by the calibration, no channel answers to its drive")
    return noise


def require_same_conditions(snapshot: Snapshot, calibration: Hardware) -> None:
    if not isinstance(calibration, Calibration):
        return
    provenance = calibration.provenance
    found = provenance.mismatches(Conditions(**{name: getattr(snapshot, name) for name in Conditions.model_fields}))
    if provenance.snapshot:
        found += _instrument_changes(provenance.snapshot, snapshot)
    if found:
        raise InputError(f"the calibration is not for this device, where {'; '.join(found)}. Calibrate it again")


def _instrument_changes(then: Snapshot, now: Snapshot) -> list[str]:
    if any(part.driver == "emulator" for part in (*then.instruments, *now.instruments)):
        return []
    if not (then.instruments and now.instruments):
        return []
    if len(then.instruments) != len(now.instruments):
        return [f"there are {len(now.instruments)} instruments, not {len(then.instruments)}"]
    rehearsal = now.virtual and not then.virtual
    found = []
    for number, (old, new) in enumerate(zip(then.instruments, now.instruments, strict=True), 1):
        if old.driver != new.driver:
            found.append(f"instrument {number} is a {new.driver}, not a {old.driver}")
            continue
        if old.identity != new.identity and not rehearsal:
            found.append(f"the identity of instrument {number} is {new.identity!r}, not {old.identity!r}")
        found += [
            f"instrument {number} has {name} = {new.settings.get(name)!r:.60}, not {old.settings.get(name)!r:.60}"
            for name in _MEANING_OF_A_DRIVE
            if old.settings.get(name) != new.settings.get(name)
        ]
    return found
