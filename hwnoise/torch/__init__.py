"""Hardware noise, or the hardware itself, inside any PyTorch model."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError("hwnoise.torch needs: pip install torch", name="torch")

from hwnoise.torch.insertion import Inserted, insert, remove
from hwnoise.torch.modules import AnalogNoise, DeviceLayer

__all__ = ["AnalogNoise", "DeviceLayer", "Inserted", "insert", "remove"]
