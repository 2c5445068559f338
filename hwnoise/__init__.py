"""Measure the noise of analog and photonic neural hardware, and predict what it does to a network."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

# Inside a checkout this folder hides the installed one, which alone holds calibration, drivers and emulator.
__path__ = pkgutil.extend_path(__path__, __name__)

from hwnoise.core import *  # noqa: F403
from hwnoise.core import __all__ as _core_names
from hwnoise.core.version import VERSION

if TYPE_CHECKING:
    from hwnoise.benchfile import open_device as open_device
    from hwnoise.benchfile.virtual import VirtualBench as VirtualBench
    from hwnoise.calibration import acquire as acquire
    from hwnoise.calibration import calibrate as calibrate
    from hwnoise.drivers import Bench as Bench
    from hwnoise.drivers import FunctionDetector as FunctionDetector
    from hwnoise.drivers import FunctionSource as FunctionSource
    from hwnoise.emulator import Emulator as Emulator
    from hwnoise.emulator import Replay as Replay
    from hwnoise.io import load_calibration as load_calibration
    from hwnoise.io import read_recording as read_recording
    from hwnoise.networks import Analog as Analog
    from hwnoise.networks import Conv2d as Conv2d
    from hwnoise.networks import Dense as Dense
    from hwnoise.networks import EchoStateNetwork as EchoStateNetwork
    from hwnoise.networks import Flatten as Flatten
    from hwnoise.networks import MaxPool as MaxPool
    from hwnoise.networks import MeanPool as MeanPool
    from hwnoise.networks import Network as Network
    from hwnoise.networks import Outputs as Outputs
    from hwnoise.networks import ReLU as ReLU
    from hwnoise.networks import Remedy as Remedy
    from hwnoise.networks import Sigmoid as Sigmoid
    from hwnoise.networks import Tanh as Tanh
    from hwnoise.networks import export_onnx as export_onnx
    from hwnoise.networks import load_network as load_network
    from hwnoise.networks import noise_budget as noise_budget
    from hwnoise.networks import noise_tolerance as noise_tolerance
    from hwnoise.networks import place as place
    from hwnoise.networks import predict as predict
    from hwnoise.networks import rank_remedies as rank_remedies
    from hwnoise.networks import run as run
    from hwnoise.networks import simulate as simulate
    from hwnoise.networks import train as train
    from hwnoise.studies import sweep as sweep
else:
    # Loaded on first use: numba alone takes longer to import than everything above.
    _NAMES = {
        "benchfile": "open_device",
        "benchfile.virtual": "VirtualBench",
        "calibration": "acquire calibrate",
        "drivers": "Bench FunctionDetector FunctionSource",
        "emulator": "Emulator Replay",
        "io": "load_calibration read_recording",
        "networks": "Analog Conv2d Dense EchoStateNetwork Flatten MaxPool MeanPool Network Outputs ReLU "
        "Sigmoid Tanh export_onnx load_network place predict run simulate train "
        "Remedy noise_budget noise_tolerance rank_remedies",
        "studies": "sweep",
    }
    _HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}
    __all__ = sorted([*_core_names, *_HOMES])

    def __getattr__(name: str) -> object:
        if name in _NAMES:
            return importlib.import_module(f"hwnoise.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'hwnoise' has no attribute {name!r}")
        return getattr(importlib.import_module(f"hwnoise.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


__version__ = VERSION
