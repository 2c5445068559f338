"""The data that every other layer shares."""

from hwnoise.core.calibration import Calibration, Problem
from hwnoise.core.device import Device, Instrument, MatrixDevice, Snapshot
from hwnoise.core.errors import DeviceError, FileError, HwnoiseError, InputError, LimitError
from hwnoise.core.estimate import Estimate
from hwnoise.core.held_out import Verification
from hwnoise.core.kernel_cache import ensure_kernel_cache
from hwnoise.core.noise.ageing import Ageing
from hwnoise.core.noise.detector import Balanced, Compression, Counting
from hwnoise.core.noise.drift import Drift, Line, Wander
from hwnoise.core.noise.events import Spikes, Telegraph
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.noise.miss import Miss
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.response import Linear, MachZehnder, Saturating, Table
from hwnoise.core.noise.structure import Groups, Mode, Neighbours
from hwnoise.core.plan import Plan
from hwnoise.core.probes import Probes
from hwnoise.core.recording import Recording

__all__ = [
    "Ageing",
    "Balanced",
    "Calibration",
    "Compression",
    "Counting",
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
    "MatrixDevice",
    "MatrixModel",
    "Miss",
    "Mode",
    "Neighbours",
    "NoiseModel",
    "Plan",
    "Probes",
    "Problem",
    "Recording",
    "Saturating",
    "Snapshot",
    "Spikes",
    "Table",
    "Telegraph",
    "Verification",
    "Wander",
]

ensure_kernel_cache()
