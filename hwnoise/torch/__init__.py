"""Hardware noise, or the hardware itself, inside any PyTorch model."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError("hwnoise.torch needs: pip install torch", name="torch")

from hwnoise.torch.analysis import rank_layers
from hwnoise.torch.analysis.outputs import ModuleOutputs
from hwnoise.torch.insertion import Inserted, insert, remove
from hwnoise.torch.modules import AnalogNoise, DeviceLayer

__all__ = ["AnalogNoise", "DeviceLayer", "Inserted", "ModuleOutputs", "insert", "rank_layers", "remove"]
