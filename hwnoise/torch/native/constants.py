"""A model's arrays as tensors, which are sent to each device only once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch


class Constants:
    def __init__(self) -> None:
        self._tensors: dict[Any, torch.Tensor] = {}

    def __call__(self, key: Any, like: torch.Tensor, array: Callable[[], Any]) -> torch.Tensor:
        """Floats take the type of `like`."""
        if (key := (key, like.device, like.dtype)) not in self._tensors:
            values = np.array(array())
            with torch.inference_mode(False):  # they may serve training later
                dtype = like.dtype if values.dtype.kind == "f" else torch.int64
                self._tensors[key] = torch.tensor(values, dtype=dtype, device=like.device)
        return self._tensors[key]


def looked_up(table: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
    """In straight lines through a table (point,) or (point, channel), at shares (..., channel) of its length."""
    place = shares.clamp(0, 1) * (len(table) - 1)
    left = place.detach().long().clamp(0, len(table) - 2)
    columns = () if table.dim() == 1 else (torch.arange(table.shape[1], device=table.device),)
    return torch.lerp(table[left, *columns], table[left + 1, *columns], place - left)
