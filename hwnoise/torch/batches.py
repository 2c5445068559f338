"""Data as users hold it, a tensor, a dict or a DataLoader, as batches that a model can be called on."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from hwnoise.core.errors import InputError

_DATASET_BATCH = 32
_LABELS = ("labels", "label")


class Batch(NamedTuple):
    inputs: Any
    """A tensor, a tuple of the model's arguments, or a dict of its keywords."""
    labels: Any = None

    def through(self, model: nn.Module) -> Any:
        """What the model returns. Tensors go to its device first, and are copied, since it may work in place."""
        like = next((parameter for parameter in model.parameters() if parameter.is_floating_point()), None)
        if isinstance(self.inputs, Mapping):
            names = [name for name in self.inputs if name not in _LABELS or _takes(model, name)]
            return model(**{name: _for_model(self.inputs[name], like) for name in names})
        arguments = self.inputs if isinstance(self.inputs, tuple) else (self.inputs,)
        return model(*(_for_model(value, like) for value in arguments))

    def part(self, samples: slice) -> "Batch":
        def cut(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {name: cut(item) for name, item in value.items()}
            if isinstance(value, tuple):
                return tuple(map(cut, value))
            return value[samples] if isinstance(value, torch.Tensor | np.ndarray) and value.ndim else value

        return Batch(cut(self.inputs), cut(self.labels))

    @property
    def samples(self) -> int:
        """The length of the first axis, if all its tensors have the same. Else 0."""
        lengths = {len(tensor) if tensor.ndim else 0 for tensor in self.tensors()}
        return lengths.pop() if len(lengths) == 1 else 0

    def tensors(self) -> list[Any]:
        inputs = self.inputs
        parts = inputs.values() if isinstance(inputs, Mapping) else inputs if isinstance(inputs, tuple) else [inputs]
        return [part for part in parts if isinstance(part, torch.Tensor | np.ndarray)]


def _takes(model: nn.Module, keyword: str) -> bool:
    return keyword in inspect.signature(model.forward).parameters


def _batch(inputs: Any) -> Batch:
    names = [name for name in _LABELS if name in inputs] if isinstance(inputs, Mapping) else []
    return Batch(inputs, inputs[names[0]] if names else None)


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
        yield _batch(data)
        return
    if isinstance(data, Dataset):
        data = DataLoader(data, batch_size=_DATASET_BATCH)
    if isinstance(data, str) or not isinstance(data, Iterable):
        raise InputError(f"x must be a tensor, a dict of tensors or a DataLoader, not {type(data).__name__}")
    empty = True
    for item in data:
        batch, empty = item if isinstance(item, Batch) else _batch(item), False
        if isinstance(item, tuple | list) and item and batch is not item:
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
