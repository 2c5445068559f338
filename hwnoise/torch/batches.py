"""Data as users hold it, a tensor, a dict or a DataLoader, as batches that a model can be called on."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from hwnoise.core.errors import InputError

_DATASET_BATCH = 32


class Batch(NamedTuple):
    inputs: Any
    """A tensor, a tuple of the model's arguments, or a dict of its keywords."""
    labels: Any = None

    def through(self, model: nn.Module) -> Any:
        """What the model returns. Tensors go to its device first, and are copied, since it may work in place."""
        like = next((parameter for parameter in model.parameters() if parameter.is_floating_point()), None)
        if isinstance(self.inputs, Mapping):
            return model(**{name: _for_model(value, like) for name, value in self.inputs.items()})
        arguments = self.inputs if isinstance(self.inputs, tuple) else (self.inputs,)
        return model(*(_for_model(value, like) for value in arguments))

    def tensors(self) -> list[torch.Tensor]:
        inputs = self.inputs
        parts = inputs.values() if isinstance(inputs, Mapping) else inputs if isinstance(inputs, tuple) else [inputs]
        return [torch.as_tensor(part) for part in parts if isinstance(part, torch.Tensor | np.ndarray)]


def _for_model(value: Any, like: torch.Tensor | None) -> Any:
    if isinstance(value, np.ndarray):
        value = torch.from_numpy(np.array(value))
        value = value.to(like.dtype) if like is not None and value.is_floating_point() else value
    if not isinstance(value, torch.Tensor):
        return value
    return value.detach().to(value.device if like is None else like.device, copy=True)


def batches_of(data: Any) -> Iterator[Batch]:
    """A tensor, a tuple of arguments or a dict is one batch. A loader gives inputs, (inputs, labels) or dicts."""
    if isinstance(data, torch.Tensor | np.ndarray | tuple | Mapping):
        yield Batch(data)
        return
    if isinstance(data, Dataset):
        data = DataLoader(data, batch_size=_DATASET_BATCH)
    if isinstance(data, str) or not isinstance(data, Iterable):
        raise InputError(f"x must be a tensor, a dict of tensors or a DataLoader, not {type(data).__name__}")
    empty = True
    for item in data:
        batch, empty = Batch(item), False
        if isinstance(item, tuple | list) and item:
            batch = Batch(item[0] if len(item) < 3 else tuple(item[:-1]), item[-1] if len(item) > 1 else None)
        if not batch.tensors():
            raise InputError(f"each batch of x must hold tensors, not {item!r:.60}")
        yield batch
    if empty:
        raise InputError("x holds no batches")


def main_tensor(outputs: Any) -> torch.Tensor:
    """Of what a model returns: its `logits`, or else the first tensor that is not a single number, such as a loss."""
    if isinstance(outputs, torch.Tensor):
        return outputs
    if isinstance(outputs, Mapping):
        parts = [outputs["logits"]] if "logits" in outputs else list(outputs.values())
    else:
        parts = list(outputs) if isinstance(outputs, tuple | list) else [getattr(outputs, "logits", None)]
    for part in parts:
        if isinstance(part, torch.Tensor) and part.dim():
            return part
    raise InputError(f"the model returns a {type(outputs).__name__} with no tensor of outputs in it")
