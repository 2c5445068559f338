"""The data that every other layer shares."""

from hwnoise.core.calibration import Calibration, Problem
from hwnoise.core.device import Device, Instrument, Snapshot
from hwnoise.core.drift import Drift, Line, Wander
from hwnoise.core.errors import DeviceError, FileError, HwnoiseError, InputError, LimitError
from hwnoise.core.estimate import Estimate
from hwnoise.core.noise import NoiseModel
from hwnoise.core.plan import Plan
from hwnoise.core.recording import Recording
from hwnoise.core.response import Linear, MachZehnder, Saturating, Table
from hwnoise.core.structure import Groups, Mode, Neighbours

__all__ = [
    "Calibration",
    "Device",
    "DeviceError",
    "Drift",
    "Estimate",
    "FileError",
    "Groups",
    "HwnoiseError",
    "InputError",
    "Instrument",
    "LimitError",
    "Line",
    "Linear",
    "MachZehnder",
    "Mode",
    "Neighbours",
    "NoiseModel",
    "Plan",
    "Problem",
    "Recording",
    "Saturating",
    "Snapshot",
    "Table",
    "Wander",
]
