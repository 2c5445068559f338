"""The way from the functions that take a `Network` to their counterparts for a PyTorch module."""

import sys
from types import ModuleType


def is_module(net: object) -> bool:
    """Without importing torch: whoever holds a module has done that."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(net, torch.nn.Module)


def for_modules() -> ModuleType:
    """It has `simulate`, `predict`, `run`, `noise_budget`, `noise_tolerance` and `rank_remedies`."""
    from hwnoise.torch import analysis

    return analysis
