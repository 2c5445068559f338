"""A device's noise in torch's own operations, so that tensors on a GPU stay there."""

import torch

from hwnoise.torch.native.step import NativeStep

__all__ = ["NativeStep", "is_native"]


def is_native(rows: torch.Tensor) -> bool:
    """On the CPU, the emulator's kernels are several times as fast."""
    return not rows.is_cpu
